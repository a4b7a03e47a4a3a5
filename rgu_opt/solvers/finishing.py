"""The parts of a proof that only a run's final answer needs."""

import math
from collections.abc import Sequence

from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.parts import (
    LagrangianBound,
    Tangent,
)
from rgu_opt.proofs.scores import Bound, Scored
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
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
    scoring, clock = search.scoring(scored.policy), Clock(TUNING.violation_seconds)
    return scoring.finished(search.instance.constraints, scored, search.random, clock)
