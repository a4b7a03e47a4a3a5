"""The parts of a proof that only a run's final answer needs."""

import math
from collections.abc import Sequence

import numpy as np

from rgu_opt.bellman.componentwise import policy_lower_bound, under_one_kernel
from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.clock import Clock, run_is_late
from rgu_opt.model.arrays import Floats
from rgu_opt.problem import Goal, Instance
from rgu_opt.proofs.parts import LagrangianBound, Tangent, Violation
from rgu_opt.proofs.scores import Bound, Score, Scored
from rgu_opt.solvers.settings import TUNING
from rgu_opt.terms.function import Linear, rounded_sum


def lagrangian_cost(goals: Sequence[Goal], tangents: Sequence[Tangent]) -> Linear:
    parts = [
        goals[goal].function.tangent(dual_point).shifted(-goals[goal].allowed * (goal > 0)) * weight
        for goal, weight, dual_point in tangents
    ]
    return rounded_sum(parts, -1)


def finished_bound(instance: Instance, bellman: Bellman, bound: Bound | None) -> Bound | None:
    if bound is None or not isinstance(proof := bound.proof, LagrangianBound) or proof.members:
        return bound
    cost = lagrangian_cost(instance.goals, proof.tangents)
    members = bellman.bounding_kernels(cost, proof.kernel, proof.values)
    bound = bound._replace(proof=proof._replace(members=members))
    if bellman.nature.compiled:
        return bound
    # An outside solver's kernels are only near the set. The bound must hold for those inside it.
    if run_is_late():  # some witnesses are missing, but those of the center need no solver
        members = bellman.bounding_kernels(cost, bellman.center, proof.values)
        bound = bound._replace(proof=proof._replace(members=members))
    try:
        lower = bellman.checked_lower_bound(cost, members, proof.values).bound
    except Uncheckable:
        return None
    if bound.value == math.inf:
        return bound if lower > 0 else None
    return bound._replace(value=min(bound.value, float(lower - 1e-12 * abs(lower))))


def finished_scores(instance: Instance, bellman: Bellman, scored: Scored | None) -> Scored | None:
    """With a proof for each constraint that the policy breaks."""
    if scored is None:
        return scored
    scores, clock = list(scored.scores), Clock(TUNING.violation_seconds)
    for place, goal in enumerate(instance.constraints, 1):
        if scores[place].meets(goal) is False:
            scores[place] = _with_violation(bellman, goal, scored.policy, scores[place], clock)
    return Scored(scored.policy, scores)


def _with_violation(
    bellman: Bellman, goal: Goal, policy: Floats, score: Score, clock: Clock
) -> Score:
    """Where the proof fails, the verdict goes back to "not proved"."""
    dual_point = goal.function.dual_point_at(bellman.occupancy(policy, score.kernel))
    cost, checker = goal.function.tangent(dual_point), bellman.checker
    try:
        played = bellman.member(kernel := bellman.witnessed(score.kernel))
    except Uncheckable:
        return score._replace(roundoff=math.inf)
    if np.abs(played.probability - score.kernel.probability).max() > 1e-6:  # no witness was found
        return score._replace(roundoff=math.inf)
    chain = under_one_kernel(bellman.model, score.kernel._replace(probability=played.probability))
    lower, values = policy_lower_bound(
        chain,
        cost,
        policy,
        lambda own: checker.policy_lower_bound(checker.cost(cost), policy, played, own),
        goal.allowed,
        clock,
    )
    if lower - 1e-13 * abs(lower) > goal.allowed:
        return score._replace(violation=Violation(dual_point, values, kernel))
    return score._replace(roundoff=math.inf)
