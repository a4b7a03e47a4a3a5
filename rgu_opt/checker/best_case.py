"""Replays the proofs for a nature who helps. They are the usual ones, for the negated cost.

A policy's level is shown by one kernel of the set. No policy does better if one step, in which
nature answers each action with the state's whole budget, stays below the values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.steps import Cost, Envelope, Proved, Steps
from rgu_opt.policies.policy import nth_actions


def highest_level(steps: Steps, cost: Cost, values: Any, envelope: Envelope | None) -> Proved:
    """No policy costs more, under any kernel. The sets must need no multipliers."""
    none = [np.empty(0)] * len(steps.parts)

    def step(paid: Cost, ahead: Any, _: object) -> Any:
        policies = map(steps.convert, nth_actions(steps.model))
        return np.max([steps.worst_step(paid, policy, ahead, none) for policy in policies], axis=0)

    return steps.proved(cost, step, values, 1, envelope)


def _negated_cost(context: CheckContext) -> Cost:
    cost = context.function(0).as_linear()
    if cost is None or cost.entropy or any(part.multiplier_count for part in context.parts):
        raise Rejected("a nature who helps has no proof for this goal or this set")
    return context.cost(cost * -1)


def best_case(context: CheckContext, goal: int, policy: Any, proof: Field) -> Any:
    """Return a level that the policy's best case is proved to reach."""
    proof["kind"].one_of("best_case")
    given = (
        context.kernel(proof["kernel"]),
        context.values(proof["values"]),
        context.envelope(proof),
    )
    return -context.policy_lower_bound(_negated_cost(context), policy, *given).bound


def optimistic_bound(context: CheckContext, proof: Field) -> Any:
    """Return a level that no policy's best case beats."""
    proof["kind"].one_of("optimistic")
    values, envelope = context.values(proof["values"]), context.envelope(proof)
    return -highest_level(context, _negated_cost(context), values, envelope).bound
