"""Robust policy evaluation and robust policy iteration, both stopping on proved bounds."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from rgu_opt.bellman import componentwise
from rgu_opt.bellman.answers import Evaluation, SaddlePoint
from rgu_opt.bellman.operator import Bellman, BellmanStep
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, minima, sums
from rgu_opt.terms.linear import Linear

EVALUATION_GAP = 1e-11
# Steps without a narrower span, once rounding could be the reason.
_PATIENCE = 5
_NEAR_NOISE = 1e4
# Gauss-Seidel sweeps that cost about one factorisation.
_SWEEPS = 16
# Relative widths: one that needs no componentwise values, and one that is always worth a try.
_FINE_ENOUGH, _COARSE = 1e-9, 1e-6


def _swamped(
    bellman: Bellman, cost: Linear, low: float, high: float, step: BellmanStep, gap: float
) -> bool:
    """Whether the interval is held open by the rounding of numbers far larger than its own."""
    level = max(low, -high, 0.0)
    if high - low <= 2 * max(gap, _FINE_ENOUGH) * level:
        return False
    own = abs((low + high) / 2 - cost.constant) / (1 - bellman.model.discount)
    return high - low > _COARSE * level or step.largest > 30 * own


def _wanted_span(step: BellmanStep, gap: float) -> float:
    """A span that closes the gap, or at which rounding takes over."""
    return max(gap * step.size - 2 * step.roundoff, step.roundoff / 2)


class _Stall:
    def __init__(self) -> None:
        self.best, self._count = math.inf, 0

    def seen(self, step: BellmanStep) -> bool:
        if step.span < 0.9 * self.best:
            self.best, self._count = step.span, 0
        elif step.span <= _NEAR_NOISE * step.roundoff:
            self._count += 1
        return self._count >= _PATIENCE


def _settle(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    values: Floats,
    clock: Clock,
    wanted: Callable[[BellmanStep], float],
) -> tuple[Floats, BellmanStep]:
    """Nature's own policy iteration. Cut short, it returns the values that prove most."""
    stall, last, best = _Stall(), math.inf, (math.inf, values)
    while True:
        step = bellman.respond(cost, policy, values)
        enough = wanted(step)
        if step.span <= enough or stall.seen(step):
            return values, step
        if clock.expired:
            return (
                (values, step)
                if step.high <= best[0]
                else (best[1], bellman.respond(cost, policy, best[1]))
            )
        if step.high < best[0]:
            best = step.high, values
        values = bellman.advance(policy, values, step, max(enough / 2, 1e-4 * step.span))
        if bellman.chain.slow and step.span > 0.1 * last:
            drift = bellman.drift(cost, policy, values)
            values = bellman.gauss_seidel(cost, policy, values, drift, _SWEEPS, clock)
        last = step.span


def _best_of_steady_policies(
    bellman: Bellman, cost: Linear, policy: Floats, values: Floats, drift: float, clock: Clock
) -> Floats:
    """In each state the least of `values` and those of playing one action everywhere.

    A corridor is crossed by one action, which iteration would find only a few states at a time.
    """
    model, least = bellman.model, values
    for action in range(len(model.actions)):
        steady = (model.row_action == action).astype(float)
        offered = sums(steady, model.state_start)[model.row_state] > 0
        steady = np.where(offered, steady, policy)
        found, step = _settle(bellman, cost, steady, values, clock, lambda s: _wanted_span(s, 1e-6))
        least = np.minimum(least, found + (step.residual.max() - drift) / (1 - model.discount))
    return least


def evaluate(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    clock: Clock,
    start: Floats | None = None,
    gap: float = EVALUATION_GAP,
    absolute_gap: float = 0.0,
) -> Evaluation:
    found, step = _evaluated(bellman, cost, policy, clock, start, gap)
    if clock.expired or found.high - found.low <= absolute_gap:
        return found
    if not _swamped(bellman, cost, found.low, found.high, step, gap):
        return found
    finer = componentwise.evaluate(bellman, cost, policy, found.values, clock)
    return finer if finer.high < found.high else found


def _evaluated(
    bellman: Bellman, cost: Linear, policy: Floats, clock: Clock, start: Floats | None, gap: float
) -> tuple[Evaluation, BellmanStep]:
    values = np.zeros(bellman.model.state_count) if start is None else start
    values, step = _settle(bellman, cost, policy, values, clock, lambda s: _wanted_span(s, gap))
    if clock.expired and step.high > cost.feature_bounds()[1][0]:
        values = np.zeros_like(values)  # these prove no less than the dearest cost
        step = bellman.respond(cost, policy, values)
    return Evaluation(
        step.low, step.high, step.roundoff, values, bellman.saved_kernel(), step.multipliers
    ), step


def optimise(
    bellman: Bellman,
    cost: Linear,
    clock: Clock,
    start: Floats | None = None,
    gap: float = 1e-8,
    report: Callable[[float], None] = lambda bound: None,
) -> SaddlePoint:
    """Newton steps on both players while they pay, then partial policy iteration.

    Freezing both players can cycle; evaluating each policy robustly, ever more exactly, cannot
    (Ho, Petrik and Wiesemann, JMLR 2021).
    """
    model = bellman.model
    values = start
    if values is None:  # a first step from 0 would find the cheapest rows, and need no kernel
        values = minima(cost.row, model.state_start)
        values = values - (values.max() + values.min()) / 2
    policy, stall = np.empty(model.row_count), _Stall()
    careful, target, best = False, math.inf, None
    for turn in itertools.count():
        step = bellman.update(cost, policy, values)
        enough = _wanted_span(step, gap / 2)
        careful = careful or step.span > 0.7 * stall.best
        if step.span <= enough or stall.seen(step) or clock.expired:
            break
        if best is None or step.low > best[0]:
            best = step.low, values
        report(best[0])
        target = max(min(target / 2, 0.01 * step.span), enough / 4)
        values = bellman.advance(policy, values, step, target / 2)
        if careful:
            wanted = partial(_at_least, target)
            values = _settle(bellman, cost, policy, values, clock, wanted)[0]
        if bellman.chain.slow and careful:
            drift = bellman.drift(cost, policy, values)
            if turn == 2 + 2 * len(model.actions):
                values = _best_of_steady_policies(bellman, cost, policy, values, drift, clock)
            sweeps = _SWEEPS * min(1 + turn // 2, 8)
            values = bellman.gauss_seidel(cost, None, values, drift, sweeps, clock)
    proof_values = values
    if best is not None and best[0] > step.low:
        # Cut short, the last step has the best policy, but not always the best bound.
        proof_values = best[1]
        step = bellman.update(cost, np.empty_like(policy), proof_values)
    kernel = bellman.saved_kernel()
    worst = _evaluated(bellman, cost, policy, clock, values, gap / 2)[0]
    found = SaddlePoint(policy, worst, step.low, step.roundoff, proof_values, kernel)
    if clock.expired or not _swamped(bellman, cost, found.bound, worst.high, step, gap):
        return found
    try:
        finer = componentwise.optimise(bellman, cost, values, clock)
    except Uncheckable:  # a set so thin that no kernel can be placed in it
        return found
    chosen = min(finer, found, key=lambda own: own.worst.high)
    proved = max(finer, found, key=lambda own: own.bound)
    return proved._replace(policy=chosen.policy, worst=chosen.worst)


def _at_least(span: float, step: BellmanStep) -> float:
    return max(span, step.roundoff / 2)
