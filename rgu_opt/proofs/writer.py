"""A run's proofs as plain data, with what a checker needs so as to call no solver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.check import policy_digest
from rgu_opt.checker.fields import packed
from rgu_opt.model.arrays import Floats
from rgu_opt.model.policy import Policy
from rgu_opt.problem import Instance
from rgu_opt.proofs import tree
from rgu_opt.proofs.parts import (
    BoxNode,
    Guarantee,
    LagrangianBound,
    LinearBound,
    Violation,
    WitnessedKernel,
)
from rgu_opt.results.outcome import BestLevel, Bound, Outcome, Scored
from rgu_opt.terms.function import Function

Record = dict[str, Any]


def certificate_record(instance: Instance, outcome: Outcome) -> Record:
    best, better, alone = outcome.best, outcome.better, outcome.alone
    return {
        "tolerance": [goal.tolerance for goal in instance.constraints],
        **_scores(instance, best),
        "breaches": [
            _breach(instance, score.breach) for score in (best.scores[1:] if best else ())
        ],
        "bound": _bound(instance, outcome.bound),
        "better": None if better is None else _scores(instance, better.best),
        "best_levels": None
        if alone is None
        else [_best_level(instance.alone(goal), own) for goal, own in enumerate(alone, 1)],
    }


def _scores(instance: Instance, scored: Scored | None) -> Record:
    if scored is None:
        return {"policy_hash": policy_digest(None), "guarantees": []}
    return {
        "policy_hash": policy_digest(Policy(instance.model, scored.policy).to_dict()),
        "guarantees": [
            _guarantee(instance, goal.function, scored.policy, score.proof)
            for goal, score in zip(instance.goals, scored.scores, strict=True)
        ],
    }


def _best_level(alone: Instance, level: BestLevel) -> Record:
    record = {"policy": None, "guarantee": None, "bound": _bound(alone, level.bound)}
    if level.best is None or not math.isfinite(level.best.scores[0].high):
        return record
    policy, (score,) = level.best
    guarantee = _guarantee(alone, alone.objective.function, policy, score.proof)
    return record | {"policy": policy.tolist(), "guarantee": guarantee}


def _kernel(instance: Instance, witnessed: WitnessedKernel) -> Record:
    """The entries that differ from the nominal kernel."""
    model, (kernel, witnesses) = instance.model, witnessed
    entries = np.flatnonzero(kernel.probability != model.probability)
    record = {"entries": entries.tolist(), "probability": kernel.probability[entries].tolist()}
    if not model.support_complete:
        record["successor"] = kernel.successor[entries].tolist()
    return record | {"witness": [own.tolist() for own in witnesses]}


def _ceiling(
    bellman: Bellman, function: Function, policy: Floats, linear_bound: LinearBound
) -> Record:
    features, (slopes, values, multipliers) = np.flatnonzero(linear_bound.slopes), linear_bound
    if multipliers is None:
        multipliers = bellman.multipliers(function.combine(slopes), policy, values)
    return {
        "features": features.tolist(),
        "slopes": slopes[features].tolist(),
        "values": values.tolist(),
        "multipliers": [own.tolist() for own in multipliers],
    }


def _guarantee(instance: Instance, function: Function, policy: Floats, proof: Guarantee) -> Record:
    if function.black_box or not instance.rectangular:
        return {"kind": "none"}
    bellman = Bellman(instance.nature)
    places: dict[int, int] = {}
    linear_bounds: list[Record] = []

    def steps(case: Function, root: BoxNode) -> Iterator[list[Any]]:
        """Depth first, lower halves first. Leaves may share a ceiling."""

        def place(linear_bound: LinearBound) -> int:
            if id(linear_bound) not in places:
                places[id(linear_bound)] = len(linear_bounds)
                linear_bounds.append(_ceiling(bellman, case, policy, linear_bound))
            return places[id(linear_bound)]

        pending = [root]
        while pending:
            node = pending.pop()
            yield from (
                ["narrow", n.feature, n.direction, place(n.linear_bound)] for n in node.tightenings
            )
            if node.split is None:
                yield ["leaf", None if node.linear_bound is None else place(node.linear_bound)]
            else:
                yield ["split", *node.split]
                pending += reversed(node.halves)

    trees = [
        list(steps(function.case(k) if proof.by_cases else function, root))
        for k, root in enumerate(proof.trees)
    ]
    if proof.occupancy is None:
        return {
            "kind": "covers",
            "by_cases": proof.by_cases,
            "covers": trees,
            "ceilings": linear_bounds,
        }
    return {
        "kind": "occupancy",
        "occupancy": proof.occupancy.tolist(),
        "kernel": _kernel(instance, bellman.witnessed(bellman.center)),
        "cover": trees[0] if trees else None,
        "ceilings": linear_bounds,
    }


def _breach(instance: Instance, breach: Violation | None) -> Record | None:
    if breach is None:
        return None
    record = {"contact": breach.dual_point.tolist(), "values": breach.values.tolist()}
    return record | {"kernel": _kernel(instance, breach.kernel)}


def _bound(instance: Instance, bound: Bound | None) -> Record | None:
    if bound is None or bound.value == -math.inf:
        return None
    if isinstance(bound.proof, tree.TreeProof):
        return _tree(instance.with_all_successors, bound.proof)
    return {"kind": "solver"} if bound.proof is None else _lagrangian(instance, bound.proof)


def _lagrangian(instance: Instance, proof: LagrangianBound) -> Record:
    assert proof.members is not None
    return {
        "kind": "lagrangian",
        "tangents": [{"goal": g, "weight": w, "contact": c.tolist()} for g, w, c in proof.tangents],
        "kernels": [_kernel(instance, kernel) for kernel in proof.members],
        "values": proof.values.tolist(),
    }


def _tree(instance: Instance, proof: tree.TreeProof) -> Record:
    """Depth first, first halves first."""
    model, steps, pending = instance.model, [], [proof.root]
    while pending:
        node = pending.pop()
        steps += [_step(instance, step) for step in node.steps]
        kind = {tree.ShareSplit: "share", tree.CellSplit: "cells"}.get(type(node.split), "leaf")  # type: ignore[arg-type]
        steps.append([kind, *(node.split or ())])
        pending += reversed(node.halves)
    keys = proof.keys
    return {
        "kind": "tree",
        "cells": int(proof.counts.max()),
        "keys": None
        if keys is None
        else [keys[:n, model.rows_of(s)].tolist() for s, n in enumerate(proof.counts)],
        "spill": proof.perturbation,
        "level": proof.level,
        "cutoff": proof.cutoff,
        "steps": steps,
    }


def _step(instance: Instance, step: tree.ProofStep) -> list[Any]:
    match step:
        case tree.Strategy(kernels):
            return ["scenario", [_kernel(instance, kernel) for kernel in kernels]]
        case tree.Cut(strategy, goal, dual_point, unit, anchors, values, cap):
            touching = None if anchors is None else packed(anchors)
            capped = [] if values is None else [{"values": values.tolist(), "cap": cap}]
            return ["cut", strategy, goal, dual_point.tolist(), unit, touching, *capped]
        case tree.KeptCuts(cuts):
            return ["keep", cuts.tolist()]
        case tree.ShareTightening(jobs, levels, duals):
            return ["narrow", *jobs.T.tolist(), levels.tolist(), packed(duals)]
        case tree.DualBound(dual, _):
            return ["floor", packed(dual)]
