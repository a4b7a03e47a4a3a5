"""The parts of a proof that only a run's final answer needs."""

import math
from collections.abc import Sequence

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import attained_at_least
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.checker.steps import Envelope
from rgu_opt.clock import Clock, run_is_late
from rgu_opt.model.arrays import Floats
from rgu_opt.problem import Goal, Instance
from rgu_opt.proofs.parts import LagrangianBound, Tangent, Violation
from rgu_opt.proofs.scores import Bound, Score, Scored
from rgu_opt.solvers.scoring.ratio import worst_ratio
from rgu_opt.solvers.settings import TUNING
from rgu_opt.terms.function import Linear, rounded_sum


def lagrangian_cost(instance: Instance, tangents: Sequence[Tangent]) -> Linear:
    goals = instance.goals_to_add(tangent.goal for tangent in tangents)
    parts = [
        goals[goal].function.tangent(dual_point).shifted(-goals[goal].allowed * (goal > 0)) * weight
        for goal, weight, dual_point in tangents
    ]
    return rounded_sum(parts, -1)


def finished_bound(instance: Instance, bellman: Bellman, bound: Bound | None) -> Bound | None:
    if bound is None or not isinstance(proof := bound.proof, LagrangianBound) or proof.members:
        return bound
    if bound.value == -math.inf:
        return None
    cost = lagrangian_cost(instance, proof.tangents)
    bellman = bellman.under(cost.model)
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
        own = bellman.under(goal.model)
        if scores[place].meets(goal) is False:
            scores[place] = _with_violation(own, goal, scored.policy, scores[place], clock)
        if goal.ratio is not None:
            ratio = worst_ratio(own, goal, scored.policy, scores[place], clock)
            scores[place] = scores[place]._replace(ratio=ratio)
    return Scored(scored.policy, scores)


def _with_violation(
    bellman: Bellman, goal: Goal, policy: Floats, score: Score, clock: Clock
) -> Score:
    """Where the proof fails, the verdict goes back to "not proved"."""
    dual_point = goal.function.dual_point_at(bellman.occupancy(policy, score.kernel))
    cost = goal.function.tangent(dual_point)
    try:
        played = bellman.member(kernel := bellman.witnessed(score.kernel))
    except Uncheckable:
        return score._replace(roundoff=math.inf)
    if np.abs(played.probability - score.kernel.probability).max() > 1e-6:  # no witness was found
        return score._replace(roundoff=math.inf)
    lower, values, envelope = attained_at_least(bellman, cost, policy, played, goal.allowed, clock)
    whole = None if envelope is None else Envelope(envelope)
    if lower - 1e-13 * abs(lower) > goal.allowed:
        return score._replace(violation=Violation(dual_point, values, kernel, whole))
    return score._replace(roundoff=math.inf)
