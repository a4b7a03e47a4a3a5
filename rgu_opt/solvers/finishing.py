"""The parts of a proof that only a run's final answer needs."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import attained_at_least
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.checker.steps import Envelope
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.parts import (
    LagrangianBound,
    ModelViolations,
    Tangent,
    Violation,
    WitnessedKernel,
)
from rgu_opt.proofs.scores import Bound, Score, Scored
from rgu_opt.solvers.scoring.ratio import worst_ratio
from rgu_opt.solvers.scoring.scorer import StoppingRule
from rgu_opt.solvers.scoring.shared import SharedScoring
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.support.arrays import Floats, normalised, sums
from rgu_opt.support.clock import Clock, run_is_late
from rgu_opt.terms.function import Linear, rounded_sum


def lagrangian_cost(instance: Instance, tangents: Sequence[Tangent]) -> Linear:
    """Return the weighted sum of the tangents less their limits, rounded down."""
    goals = instance.goals_to_add(tangent.goal for tangent in tangents)
    parts = [
        goals[goal].function.tangent(dual_point).shifted(-goals[goal].allowed * (goal > 0)) * weight
        for goal, weight, dual_point in tangents
    ]
    return rounded_sum(parts, -1)


def final_bound(search: Search) -> Bound | None:
    """Return the search's bound, with the witnesses that the checker needs for its kernels."""
    if not search.instance.rectangular:
        return search.bound
    return _finished_bound(search.instance, search.bellman, search.bound)


def _finished_bound(instance: Instance, bellman: Bellman, bound: Bound | None) -> Bound | None:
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


def finished_scores(search: Search, scored: Scored | None) -> Scored | None:
    """Add a proof for each constraint that the policy breaks, and each ratio's worst case."""
    if scored is None or scored.controller is not None or search.instance.tails is not None:
        return scored
    policy, scores, clock = scored.policy, list(scored.scores), Clock(TUNING.violation_seconds)

    def quickly_scored(goal: Goal) -> Score:
        return search.scorer(goal, policy).run(StoppingRule(0.0), search.random, clock, False)

    for place, goal in enumerate(search.instance.constraints, 1):
        if scores[place].meets(goal) is False:
            scores[place] = _with_violation(search, goal, policy, scores[place], clock)
        if goal.ratio is not None:
            occupancy = partial(worst_occupancy, search, goal, policy)
            ratio = worst_ratio(goal, scores[place], quickly_scored, occupancy, clock)
            scores[place] = scores[place]._replace(ratio=ratio)
    return Scored(policy, scores)


def worst_occupancy(search: Search, goal: Goal, policy: Floats, score: Score) -> Occupancy:
    """Return the occupancy under the worst kernel of a score.

    Over a set of models it is their weighted mean, which has the mean of every linear term.
    """
    if search.instance.rectangular:
        return search.bellman.under(goal.model).occupancy(policy, score.kernel)
    if search.instance.model_names is None:
        return chain_of(goal.model).occupancy(policy, score.kernel)
    assert score.choice is not None
    model, flow = goal.model, np.zeros(goal.model.entry_count)
    for member in np.flatnonzero(score.choice).tolist():
        bellman = search.shared.in_model(goal, member)[0]
        occupancy = bellman.occupancy(policy, bellman.center)
        flow[search.instance.entries_of(member)] += score.choice[member] * occupancy.flow
    kernel = Kernel(normalised(flow, model.row_start), model.successor)
    return Occupancy(model, policy, kernel, sums(flow, model.entry_start))


def _with_violation(
    search: Search, goal: Goal, policy: Floats, score: Score, clock: Clock
) -> Score:
    """Where the proof fails, the verdict goes back to "not proved"."""
    instance, unproved = search.instance, score._replace(roundoff=math.inf)
    proof: Violation | ModelViolations
    try:
        if instance.model_names is not None:
            lower, proof = _levels_reached(search.shared, goal, policy, score, clock)
        elif instance.region is not None:
            assert score.choice is not None
            bellman = Bellman(instance.within(instance.region).nature, goal.model)
            kernel = WitnessedKernel(score.kernel, [score.choice])
            lower, proof = _level_reached(bellman, goal, policy, kernel, goal.allowed, clock)
        else:
            bellman = search.bellman.under(goal.model)
            kernel = bellman.witnessed(score.kernel)
            lower, proof = _level_reached(bellman, goal, policy, kernel, goal.allowed, clock)
    except Uncheckable:
        return unproved
    return score._replace(violation=proof) if lower > goal.allowed else unproved


def _level_reached(
    bellman: Bellman,
    goal: Goal,
    policy: Floats,
    kernel: WitnessedKernel,
    enough: float,
    clock: Clock,
) -> tuple[float, Violation]:
    dual_point = goal.function.dual_point_at(bellman.occupancy(policy, kernel.kernel))
    cost, played = goal.function.tangent(dual_point), bellman.member(kernel)
    if np.abs(played.probability - kernel.kernel.probability).max() > 1e-6:
        raise Uncheckable("a kernel for which no witness was found")
    lower, values, envelope = attained_at_least(bellman, cost, policy, played, enough, clock)
    whole = None if envelope is None else Envelope(envelope)
    return lower - 1e-13 * abs(lower), Violation(dual_point, values, kernel, whole)


def _levels_reached(
    shared: SharedScoring, goal: Goal, policy: Floats, score: Score, clock: Clock
) -> tuple[float, ModelViolations]:
    assert score.choice is not None
    levels, each, members = [-math.inf] * len(score.choice), {}, np.flatnonzero(score.choice)
    enough = goal.allowed if goal.risk.weights is None else math.inf
    # Weights that sum to 1 in doubles may fall short of it, and then one more model counts.
    for member in members.tolist() if goal.risk.weights is None else range(len(levels)):
        bellman, member_goal = shared.in_model(goal, member)
        kernel = bellman.witnessed(bellman.center)
        levels[member], each[member] = _level_reached(
            bellman, member_goal, policy, kernel, enough, clock
        )
        if run_is_late():
            break
    return float(goal.risk.exactly(levels)), ModelViolations(each)
