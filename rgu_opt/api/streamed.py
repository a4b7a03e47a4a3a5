"""What the public classes do with a streamed model."""

from __future__ import annotations

import logging
import os
import textwrap
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.api.policies import has_memory, unwrapped
from rgu_opt.checker.kept import family_settings
from rgu_opt.formats.policy_table import read_policy
from rgu_opt.model.mdp import Model
from rgu_opt.model.streamed import DecisionRule, StreamedModel
from rgu_opt.policies.classes import Family, PolicyClass, members_of
from rgu_opt.policies.policy import Policy, policy_on
from rgu_opt.policies.streamed import rules_of, rules_of_weights, with_all_rows
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import whole_of
from rgu_opt.proofs.writer import kept_record
from rgu_opt.solvers.method import Method
from rgu_opt.solvers.streamed.run import METHOD, kept_members
from rgu_opt.solvers.streamed.stages import stages_of
from rgu_opt.support.errors import InputError

_log = logging.getLogger("rgu_opt")


def stored_for(whole: StreamedModel, purpose: str) -> Model:
    """Build the ordinary model that something needs, or refuse that by name and size."""
    if whole.line_count > (most := whole.most_stored()):
        raise InputError(
            f"{purpose} needs the transitions as a table. This model has {whole.size_words}, and "
            f"at most {most:,} can be stored. A larger one takes linear goals and ratios, under a "
            "built-in set with one radius or under Shared, among all policies or a Family."
        )
    _log.info(
        "%s needs the transitions as a table, so all %s are stored", purpose, whole.size_words
    )
    return whole.store()


def needing_a_table(method: str | Method, policies: PolicyClass | None, *given: Any) -> str | None:
    """Name the argument of a solve that has no method on a streamed model, if there is one."""
    if method != "auto":
        return f"the method {getattr(method, 'name', method)!r}"
    if not (policies is None or isinstance(policies, Family)):
        return type(policies).__name__
    return (
        "a policy with memory" if any(has_memory(unwrapped(policy)) for policy in given) else None
    )


def given_rules(outline: Instance, policy: Any) -> list[DecisionRule]:
    """Return a rule for each period, from a policy in any form that `evaluate` takes."""
    whole, like, policy = whole_of(outline), outline.specification.model, unwrapped(policy)
    if isinstance(policy, str | os.PathLike) or hasattr(policy, "columns"):
        model = with_all_rows(whole, like)
        return rules_of_weights(whole, model, read_policy(policy, model))
    return rules_of(whole, like, policy)


def settings_of_family(outline: Instance, family: Family) -> dict[str, Any]:
    """Describe a family as a result on this model does."""
    members = [
        {"kept": kept_record(instance), "shares": s}
        for instance, _, s in kept_members(outline, family)
    ]
    return family_settings(members_of(family)[1], members)


class StreamedPlan:
    """What `solve` would do on a model that is not stored. Print it."""

    def __init__(self, outline: Instance, policies: PolicyClass | None) -> None:
        self._purposes = {name: stage for name, (_, stage) in stages_of(outline).items()}
        if policies is not None:
            self._purposes = {"members": "Each member is scored on the states that it reaches."}
        self._size = whole_of(outline).size_words
        self.method, self.stages, self.declined = METHOD, list(self._purposes), dict[str, str]()

    def __repr__(self) -> str:
        head = f'The method "{self.method}" works on {self._size}, which are not stored.'
        lines = (
            textwrap.fill(
                f"{name}: {purpose}", 96, initial_indent=f"{k:>3}. ", subsequent_indent=" " * 5
            )
            for k, (name, purpose) in enumerate(self._purposes.items(), 1)
        )
        return "\n".join([head, "", "Stages, in their order", *lines])


def from_another_start(instance: Instance, policy: Any, start: Any) -> tuple[Model, Policy]:
    """Return the part of a streamed model that a policy reaches from one state, and the policy."""
    whole, like = whole_of(instance), instance.specification.model
    initial = np.bincount([whole.labels.index(start)], minlength=len(whole.labels)) * 1.0
    moved = replace(whole, by_state=replace(whole.by_state, initial=initial))
    kept, policies = moved.kept(rules_of(whole, like, policy), like)
    return kept.model, policy_on(kept.model, policies.ravel())
