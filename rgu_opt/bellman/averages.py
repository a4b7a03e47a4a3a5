"""Robust evaluation and optimisation of a long-run average.

The values v of the game with a discount very near 1 have an undiscounted residual d = T v - v that
is nearly the average itself, in every state and on periodic chains too (Blackwell, Discrete Dynamic
Programming, 1962). Where that average is the same from all states, the ends of d are the bounds.
Where it is not, the least envelope of d gives the bound from the start.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rgu_opt.bellman import iteration
from rgu_opt.bellman.answers import Evaluation, LowerBound, SaddlePoint, best_of
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.players import (
    Player,
    nature_against,
    policy_against,
    settled,
    without_leaks,
    without_trickles,
)
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.steps import Envelope, Proved
from rgu_opt.linalg.settings import LEAKS
from rgu_opt.linalg.settings import TUNING as CHAIN_TUNING
from rgu_opt.model.mdp import Kernel
from rgu_opt.support.arrays import EPSILON, Floats, minima
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

Solved = TypeVar("Solved", Evaluation, SaddlePoint)
# The checker's step, from costs, values and their envelope.
Check = Callable[[Linear, Floats, Floats | None], Proved]


def _needs_envelope(cost: Linear, values: Floats, residual: Floats) -> bool:
    """An envelope gains at most the residual's span, and takes many times as long as a step."""
    model, span, size = cost.model, np.ptp(residual), np.abs(residual).max()
    flat = TUNING.flat_residual * size
    if model.state_count > CHAIN_TUNING.dense_states:
        # Where values lie far apart, their rounding alone bends the residual.
        rounding = 100 * step_rounding(model) * np.ptp(values)
        flat = max(flat, min(rounding, TUNING.always_refined * size))
    if span > flat and model.entry_count > TUNING.costly_envelope_entries:
        # An average near 0, such as a constraint's at its limit, is no measure of the costs.
        paid = cost.row + cost.expected_entry_cost(model.nominal_kernel)
        typical = np.median(np.abs(minima(paid, model.state_start)))
        flat = max(TUNING.closed_gap * size, TUNING.fine_enough * typical)
    return bool(span > flat)


def proved(
    cost: Linear,
    values: Floats,
    side: int,
    player: Callable[[], Player],
    check: Check,
    clock: Clock,
) -> LowerBound:
    """Prove a bound on an average from some values: an upper one if `side` is 1, else a lower."""
    model = cost.model
    values = values - values[model.initial.argmax()]
    bound, residual = check(cost, values, None)
    found = LowerBound(float(bound), values)
    if _needs_envelope(cost, values, residual):
        majorant = player().majorant(model, np.zeros(model.entry_count), side * residual)

        def excess() -> Floats | None:
            past = side * check(Linear.flat(model), side * majorant.values, None).stepped
            past = np.maximum(past, side * residual - majorant.values)
            return np.maximum(past, 0.0) if (past > 0).any() else None

        with suppress(Rejected):  # a chance so small that the chain's equations overflow
            settled(majorant, excess, clock)
            bound = check(cost, values, envelope := side * majorant.values).bound
            if side * bound < side * found.bound:
                found = LowerBound(float(bound), values, envelope)
    return found._replace(bound=found.bound + side * 4 * EPSILON * abs(found.bound))


def _from_discounted(
    bellman: Bellman, cost: Linear, policy: Floats, found: Evaluation, clock: Clock
) -> Evaluation:
    kernel = found.kernel._replace(probability=without_leaks(bellman, found.kernel.probability))
    high, values, envelope = proved(
        cost,
        found.values,
        1,
        lambda: nature_against(bellman, policy, kernel.probability),
        lambda paid, *ahead: bellman.checked_upper_bound(paid, policy, *ahead)[0],
        clock,
    )
    multipliers, whole = None, None
    if envelope is not None or not bellman.nature.compiled:
        # An outside solver may give other multipliers each time, so the bound is that of these.
        last, multipliers, whole = bellman.checked_upper_bound(cost, policy, values, envelope)
        high = max(high, float(last.bound))
    occupancy = bellman.occupancy(policy, kernel)
    attained, roundoff = (
        min(cost.value(occupancy), high),
        1e-13 * cost.magnitudes().value(occupancy),
    )
    return Evaluation(attained - roundoff, high, roundoff, values, kernel, multipliers, whole)


def _nearly_undiscounted(
    nearly: Bellman,
    cost: Linear,
    solve: Callable[[Linear, Floats | None], Solved],
    start: Floats | None,
    clock: Clock,
) -> Solved:
    """A discounted solve, repeated with each move repaid what the discount took from the last.

    In a large model the values lie far apart, and even a slight discount would bend the residual.
    """
    model, leak = nearly.model, nearly.criterion.per_step(1.0)
    found = solve(cost := replace(cost, model=model), start)
    bend, limit = leak * np.ptp(found.values), TUNING.one_gain_bend * cost.largest_cost
    while TUNING.flat_residual * cost.largest_cost / 1e3 < bend < limit and not clock.expired:
        repaid = Linear(model, np.zeros(model.row_count), leak * found.values[model.successor])
        again = solve(cost + repaid, found.values)
        bend, limit = leak * np.ptp(again.values - found.values), bend / 10
        found = again if bend < limit else found
    return found


def evaluate(
    bellman: Bellman, cost: Linear, policy: Floats, clock: Clock, start: Floats | None, gap: float
) -> Evaluation:
    """Find and prove the worst long-run average of one policy."""
    found = []
    for leak in LEAKS[::-1]:
        nearly = bellman.discounted(leak)

        def solve(paid: Linear, values: Floats | None, nearly: Bellman = nearly) -> Evaluation:
            return iteration.evaluate(nearly, paid, policy, clock, values, gap)

        evaluation = _nearly_undiscounted(nearly, cost, solve, start, clock)
        found.append(_from_discounted(bellman, cost, policy, evaluation, clock))
        # The values that prove most need not come with the kernel that attains most.
        worst = max(found, key=lambda evaluation: evaluation.low)
        best = min(found, key=lambda evaluation: evaluation.high)
        best = best._replace(low=min(worst.low, best.high), kernel=worst.kernel)
        if best.high - best.low <= max(gap, TUNING.fine_enough) * abs(best.high) or clock.expired:
            break
    return best


def _saddle_point(bellman: Bellman, cost: Linear, game: SaddlePoint, clock: Clock) -> SaddlePoint:
    worst = _from_discounted(bellman, cost, game.policy, game.worst, clock)
    chosen = without_trickles(bellman, without_leaks(bellman, game.kernel.probability))
    kernel = Kernel(chosen, game.kernel.successor)
    checker, members = bellman.lower_bound_checker, bellman.kernels_by_action(kernel)
    try:
        played = [checker.member(*member) for member in members]
    except Uncheckable:  # a set so thin that no kernel can be placed in it
        return SaddlePoint(game.policy, worst, -np.inf, 0.0, worst.values, kernel)

    def check(paid: Linear, values: Floats, envelope: Floats | None) -> Proved:
        whole = None if envelope is None else Envelope(envelope)
        return checker.lower_bound(checker.cost(paid), played, values, bellman.deterministic, whole)

    def player() -> Player:
        return policy_against(bellman.model, game.policy, bellman.joined(played))

    bound, values, envelope = proved(cost, game.values, -1, player, check, clock)
    whole = None if envelope is None else Envelope(envelope)
    return SaddlePoint(game.policy, worst, bound, worst.roundoff, values, kernel, members, whole)


def optimise(
    bellman: Bellman, cost: Linear, clock: Clock, start: Floats | None, gap: float
) -> SaddlePoint:
    found = []
    for leak in LEAKS:
        nearly = bellman.discounted(leak)

        def solve(paid: Linear, values: Floats | None, nearly: Bellman = nearly) -> SaddlePoint:
            rounds = TUNING.game_refinement_rounds
            return iteration.optimise(nearly, paid, clock, values, gap, most_rounds=rounds)

        game = _nearly_undiscounted(nearly, cost, solve, start, clock)
        found.append(_saddle_point(bellman, cost, game, clock))
        best, start = best_of(found), game.values
        if best.closed(gap) or clock.expired:
            break
    return best
