"""Robust policy evaluation and robust policy iteration, both stopping on proved bounds.

Evaluation is nature's own policy iteration: respond to the values, and then solve the chain of
that kernel. Optimisation alternates an update of both players with

    v <- v + (I - discount P)^-1 (T v - v),

for the policy and kernel of that update. This is Newton's method (Pollatschek and Avi-Itzhak,
1969), and it can cycle. Once it stalls, each policy is evaluated robustly, ever more exactly. That
is partial policy iteration, which converges (Ho, Petrik and Wiesemann, JMLR 2021).
"""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from rgu_opt.bellman import componentwise
from rgu_opt.bellman.answers import Evaluation, SaddlePoint, best_of
from rgu_opt.bellman.operator import Bellman, BellmanStep
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, minima, sums
from rgu_opt.terms.function import Linear


def _rounding_dominates(
    bellman: Bellman, cost: Linear, low: float, high: float, step: BellmanStep, gap: float
) -> bool:
    """Whether the interval is held open by the rounding of numbers far larger than its own."""
    level = max(low, -high, 0.0)
    if high - low <= 2 * max(gap, TUNING.fine_enough) * level:
        return False
    own = bellman.criterion.accumulated(abs((low + high) / 2 - cost.constant))
    return high - low > TUNING.always_refined * level or step.largest > TUNING.far_larger * own


def _wanted_span(step: BellmanStep, gap: float) -> float:
    """A span that closes the gap, or at which rounding takes over."""
    return max(gap * step.size - 2 * step.roundoff, step.roundoff / 2)


class _Stall:
    def __init__(self) -> None:
        self.best, self._count = math.inf, 0

    def seen(self, step: BellmanStep) -> bool:
        if step.span < TUNING.progress * self.best:
            self.best, self._count = step.span, 0
        elif step.span <= TUNING.near_roundoff * step.roundoff:
            self._count += 1
        return self._count >= TUNING.patience


def _iterate_nature(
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
        values = bellman.advance(
            policy, values, step, max(enough / 2, TUNING.kernel_accuracy * step.span)
        )
        if bellman.chain.slow and step.span > TUNING.slow_progress * last:
            drift = bellman.drift(cost, policy, values)
            values = bellman.gauss_seidel(cost, policy, values, drift, TUNING.sweeps, clock)
        last = step.span


def _best_of_constant_policies(
    bellman: Bellman, cost: Linear, policy: Floats, values: Floats, drift: float, clock: Clock
) -> Floats:
    """In each state the least of `values` and those of playing one action everywhere.

    A corridor is crossed by one action, which iteration would find only a few states at a time.
    """
    model, least = bellman.model, values
    for action in range(len(model.actions)):
        constant = (model.row_action == action).astype(float)
        offered = sums(constant, model.state_start)[model.row_state] > 0
        constant = np.where(offered, constant, policy)
        found, step = _iterate_nature(
            bellman, cost, constant, values, clock, lambda s: _wanted_span(s, TUNING.start_gap)
        )
        least = np.minimum(least, found + model.criterion.accumulated(step.residual.max() - drift))
    return least


def evaluate(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    clock: Clock,
    start: Floats | None = None,
    gap: float = TUNING.evaluation_gap,
    absolute_gap: float = 0.0,
) -> Evaluation:
    found, step = _evaluated(bellman, cost, policy, clock, start, gap)
    if clock.expired or found.high - found.low <= absolute_gap:
        return found
    if not _rounding_dominates(bellman, cost, found.low, found.high, step, gap):
        return found
    finer = componentwise.evaluate(bellman, cost, policy, found.values, clock)
    return finer if finer.high < found.high else found


def _evaluated(
    bellman: Bellman, cost: Linear, policy: Floats, clock: Clock, start: Floats | None, gap: float
) -> tuple[Evaluation, BellmanStep]:
    values = np.zeros(bellman.model.state_count) if start is None else start
    if bellman.criterion.layers is not None:
        values = bellman.backward_induction(cost, policy, clock)
    values, step = _iterate_nature(
        bellman, cost, policy, values, clock, lambda s: _wanted_span(s, gap)
    )
    if clock.expired and step.high > cost.feature_bounds()[1][0]:
        values = np.zeros_like(values)  # these prove no less than the largest cost
        step = bellman.respond(cost, policy, values)
    return Evaluation(
        step.low, step.high, step.roundoff, values, bellman.saved_kernel(), step.multipliers
    ), step


def optimise(
    bellman: Bellman,
    cost: Linear,
    clock: Clock,
    start: Floats | None = None,
    gap: float = TUNING.gap,
    report: Callable[[float], None] = lambda bound: None,
    most_rounds: int = TUNING.most_refinement_rounds,
) -> SaddlePoint:
    """`most_rounds` are of the refinement state by state, where that is needed."""
    model = bellman.model
    values = start
    if bellman.criterion.layers is not None:
        values = bellman.backward_induction(cost, None, clock)
    elif values is None:  # a first step from 0 would find the cheapest rows, and need no kernel
        values = minima(cost.row, model.state_start)
        values = values - (values.max() + values.min()) / 2
    policy, stall = np.empty(model.row_count), _Stall()
    partial_iteration, target, best = False, math.inf, None
    for turn in itertools.count():
        step = bellman.update(cost, policy, values)
        enough = _wanted_span(step, gap / 2)
        partial_iteration = partial_iteration or step.span > TUNING.newton_progress * stall.best
        if step.span <= enough or stall.seen(step) or clock.expired:
            break
        if best is None or step.low > best[0]:
            best = step.low, values
        report(best[0])
        target = max(min(target / 2, TUNING.policy_accuracy * step.span), enough / 4)
        values = bellman.advance(policy, values, step, target / 2)
        if partial_iteration:
            wanted = partial(_at_least, target)
            values = _iterate_nature(bellman, cost, policy, values, clock, wanted)[0]
        if bellman.chain.slow and partial_iteration:
            drift = bellman.drift(cost, policy, values)
            if turn == 2 + 2 * len(model.actions):
                values = _best_of_constant_policies(bellman, cost, policy, values, drift, clock)
            sweeps = TUNING.sweeps * min(1 + turn // 2, TUNING.most_sweep_batches)
            values = bellman.gauss_seidel(cost, None, values, drift, sweeps, clock)
    proof_values = values
    if best is not None and best[0] > step.low:
        # Cut short, the last step has the best policy, but not always the best bound.
        proof_values = best[1]
        step = bellman.update(cost, np.empty_like(policy), proof_values)
    kernel = bellman.saved_kernel()
    worst = _evaluated(bellman, cost, policy, clock, values, gap / 2)[0]
    found = SaddlePoint(policy, worst, step.low, step.roundoff, proof_values, kernel)
    if clock.expired or not most_rounds:
        return found
    if not _rounding_dominates(bellman, cost, found.bound, worst.high, step, gap):
        return found
    try:
        finer = componentwise.optimise(bellman, cost, values, clock, most_rounds)
    except Uncheckable:  # a set so thin that no kernel can be placed in it
        return found
    return best_of([finer, found])


def _at_least(span: float, step: BellmanStep) -> float:
    return max(span, step.roundoff / 2)
