"""A run's proofs as plain data. It only copies: the solvers have found all that a proof needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rgu_opt.checker.fields import packed
from rgu_opt.policies.policy import Policy, policy_record
from rgu_opt.policies.texts import policy_digest
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of
from rgu_opt.proofs.linear import (
    Record,
)
from rgu_opt.proofs.registry import proof_record
from rgu_opt.proofs.scores import BestLevel, Bound, Score, Scored


def certificate_record(
    instance: Instance,
    best: Scored | None,
    bound: Bound | None,
    better: Scored | None,
    alone: Sequence[BestLevel] | None,
    own_optima: Sequence[BestLevel] | None,
    unrestricted: Bound | None,
    shown: Sequence[Any],
) -> Record:
    """Write all the proofs of one result.

    `shown` are the policies of `best` and of `better`, as the result has them.
    """
    levels = [_best_level(instance.alone(goal), level) for goal, level in enumerate(alone or (), 1)]
    return (
        {
            "tolerance": [goal.stated_tolerance for goal in instance.constraints],
            **_scores(instance, best, shown[0]),
            "breaches": [_breach(instance, s) for s in (best.scores[1:] if best else ())],
            "bound": _bound(instance, bound),
            "better": None if better is None else _scores(instance, better, shown[1]),
            "best_levels": None if alone is None else levels,
        }
        | _own_optima(instance, own_optima)
        | _policy_class(instance, unrestricted)
        | ({} if instance.specification.kept is None else {"kept": kept_record(instance)})
    )


def kept_record(instance: Instance) -> Record:
    """List the rows of a streamed model that the instance has. An outline has none."""
    kept = instance.specification.kept
    assert kept is not None
    rows = kept.rows() if len(kept.states) else (kept.states, kept.states)
    return dict(zip(("states", "actions"), rows, strict=True))


def member_record(
    kept: Record, shares: Any, alone: Instance, bound: Bound | None, unrestricted: Bound | None
) -> Record:
    """Write one member of a family on a streamed model, with the bound of its own problem."""
    bounds = {"bound": _bound(alone, bound), "unrestricted": _bound(alone, unrestricted)}
    return {"kept": kept, "shares": shares, **bounds}


def _policy_class(instance: Instance, unrestricted: Bound | None) -> Record:
    if instance.policy_class is None or instance.specification.kept is not None:
        return {}
    record = {"unrestricted": _bound(instance, unrestricted)}
    if (members := instance.policy_class.members) is not None:
        listed = {"rows": packed(members.indices), "shares": packed(members.data)}
        record["members"] = {"lengths": np.diff(members.indptr).tolist(), **listed}
    return record


def _own_optima(instance: Instance, optima: Sequence[BestLevel] | None) -> Record:
    records = []
    for place, (best, bound) in enumerate(optima or ()):
        model, scores = member_of(instance, place), best.scores if best else ()
        records.append(
            {
                "policy": None if best is None else best.policy.tolist(),
                "guarantees": [_guarantee(model, score) for score in scores],
                "bound": _bound(model, bound),
            }
        )
    return {"own_optima": records} if records else {}


def _scores(instance: Instance, scored: Scored | None, policy: Any) -> Record:
    if scored is None:
        return {"policy_hash": policy_digest(None), "guarantees": []}
    return {
        "policy_hash": policy_digest(
            policy if isinstance(policy, Policy) else policy_record(policy)
        ),
        "guarantees": [_guarantee(instance, score.ratio or score) for score in scored.scores],
    }


def _best_level(alone: Instance, level: BestLevel) -> Record:
    record = {"policy": None, "guarantee": None, "bound": _bound(alone, level.bound)}
    if level.best is None or not math.isfinite(level.best.scores[0].high):
        return record
    policy, (score,) = level.best[:2]
    guarantee = _guarantee(alone, score)
    return record | {"policy": policy.tolist(), "guarantee": guarantee}


def _guarantee(instance: Instance, score: Score) -> Record:
    if score.proof is None or not math.isfinite(score.high):
        return {"kind": "none"}
    return proof_record(instance, score.proof)


def _breach(instance: Instance, score: Score) -> Record | None:
    return None if score.violation is None else proof_record(instance, score.violation)


def _bound(instance: Instance, bound: Bound | None) -> Record | None:
    if bound is None or bound.value == -math.inf:
        return None
    return {"kind": "solver"} if bound.proof is None else proof_record(instance, bound.proof)
