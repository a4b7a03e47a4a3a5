"""Robust policy evaluation and robust policy iteration, both stopping on proved bounds.

Evaluation is nature's own policy iteration: respond to the values, and then solve the chain of
that kernel. Optimisation alternates an update of both players with

    v <- v + (I - discount P)^-1 (T v - v),

for the policy and kernel of that update. This is Newton's method (Pollatschek and Avi-Itzhak,
1969), and it can cycle. After some setbacks, steps are halved. After more, each policy is evaluated
robustly, ever more exactly. That is partial policy iteration, which converges (Ho, Petrik and
Wiesemann, JMLR 2021).
"""

import math
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

import numpy as np

from rgu_opt.bellman import componentwise
from rgu_opt.bellman.answers import Evaluation, SaddlePoint, best_of
from rgu_opt.bellman.operator import Bellman, BellmanStep
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.support.arrays import Floats, minima, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


def _rounding_dominates(
    bellman: Bellman, cost: Linear, low: float, high: float, step: BellmanStep, gap: float
) -> bool:
    """Whether the interval is held open by the rounding of numbers far larger than its own."""
    level = max(low, -high, 0.0)
    if high - low <= 2 * max(gap, TUNING.fine_enough) * level:
        return False
    size_of_value = bellman.criterion.accumulated(abs((low + high) / 2 - cost.constant))
    return (
        high - low > TUNING.always_refined * level
        or step.largest > TUNING.far_larger * size_of_value
    )


def _wanted_span(step: BellmanStep, gap: float) -> float:
    """A span that closes the gap, or at which rounding takes over."""
    return max(gap * step.size - 2 * step.roundoff, step.roundoff / 2)


class _Plateau:
    def __init__(self, cost: Linear) -> None:
        self.best, self._count, self._cost, self._first = math.inf, 0, cost, 0.0

    def seen(self, step: BellmanStep) -> bool:
        self._first = self._first or step.largest + self._cost.largest_cost
        if step.largest > TUNING.divergence * self._first:
            return True
        if step.span < TUNING.progress * self.best:
            self.best, self._count = step.span, 0
        elif step.span <= TUNING.near_roundoff * step.roundoff:
            self._count += 1
        return self._count >= TUNING.patience


class _Repeats:
    """With a discount very near 1, a solve can lose all digits and lead back to earlier values."""

    def __init__(self) -> None:
        self._visits = Counter[int]()

    def seen(self, values: Floats) -> bool:
        """Whether they have come back so often that the sweeps have had their chance too."""
        self._visits[key := hash(values.tobytes())] += 1
        return self._visits[key] > TUNING.first_steps + TUNING.most_setbacks


class _Setbacks:
    """Since the residual last halved: the steps that gained too little on the last but one.

    While better choices spread over a slow chain, the residual's span hardly falls. Its mean does.
    """

    def __init__(self) -> None:
        self._sizes, self.count = deque([math.inf] * TUNING.first_steps), 0
        self.size = self._mark = math.inf

    def seen(self, residual: Floats) -> bool:
        self.size = float(np.abs(residual - residual.mean()).mean())
        self._sizes.append(self.size)
        waiting = self._sizes.popleft() == math.inf
        failed = not waiting and self.size > TUNING.newton_progress * self._sizes[-3]
        if waiting or self.size < self._mark / 2:
            self._mark, self.count = self.size, 0
        self.count += failed
        return failed


def _iterate_nature(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    values: Floats,
    clock: Clock,
    wanted: Callable[[BellmanStep], float],
) -> tuple[Floats, BellmanStep]:
    """Nature's own policy iteration. Cut short, it returns the values that prove most."""
    stall, setbacks, best = _Plateau(cost), _Setbacks(), (math.inf, values)
    repeats = _Repeats()
    while True:
        step = bellman.respond(cost, policy, values)
        enough = wanted(step)
        if step.span <= enough or stall.seen(step):
            return values, step
        if clock.expired or repeats.seen(values):
            return (
                (values, step)
                if step.high <= best[0]
                else (best[1], bellman.respond(cost, policy, best[1]))
            )
        if step.high < best[0]:
            best = step.high, values
        values = bellman.advance(
            policy, values, step.residual, max(enough / 2, TUNING.kernel_accuracy * step.span)
        )
        if (
            bellman.chain.slow
            and setbacks.seen(step.residual)
            and setbacks.count > TUNING.most_setbacks
        ):
            drift = bellman.drift(cost, policy, values)
            values = bellman.gauss_seidel(cost, policy, values, drift, TUNING.sweeps, clock)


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


class _PolicyIteration:
    """What is done between two updates of all states."""

    def __init__(self, bellman: Bellman, cost: Linear, policy: Floats, clock: Clock) -> None:
        self._bellman, self._cost, self._policy, self._clock = bellman, cost, policy, clock
        self._setbacks, self._target = _Setbacks(), math.inf
        self._slow_rounds, self._span = 0, math.inf

    def advance(self, values: Floats, residual: Floats, enough: float) -> Floats:
        """On a slow chain, further steps update only the states whose choices may change."""
        bellman, setbacks, unseen = self._bellman, self._setbacks, np.zeros(len(values))
        while True:
            last, self._span = self._span, float(np.ptp(residual))
            # Near the end, the residual is squared by each step whose solve is accurate enough.
            accuracy = (self._span / last) ** 2 if self._span < last < math.inf else 1.0
            target = max(min(accuracy, TUNING.policy_accuracy) * self._span, enough / 4)
            before, values = values, bellman.advance(self._policy, values, residual, target / 2)
            damped = setbacks.seen(residual) and setbacks.count > TUNING.undamped_setbacks
            if setbacks.count > TUNING.most_setbacks:
                self._target = max(min(self._target / 2, target), enough / 4)
                return self._safeguarded(values)
            if damped:
                return (before + values) / 2
            if not (bellman.chain.slow and bellman.model.support_complete) or self._clock.expired:
                return values
            unseen += bellman.spreads(change := values - before)
            states = np.flatnonzero(unseen > max(TUNING.unseen_change * setbacks.size, enough / 4))
            if not 0 < len(states) < TUNING.updated_share * len(values) or target <= enough:
                return values
            unseen[states] = 0.0
            residual = bellman.update_some(self._cost, self._policy, values, change, states)

    def _safeguarded(self, values: Floats) -> Floats:
        """The policy's worst case. Sweeps then spread better choices along any corridor."""
        bellman, cost, policy, clock = self._bellman, self._cost, self._policy, self._clock
        wanted = partial(_at_least, self._target)
        values = _iterate_nature(bellman, cost, policy, values, clock, wanted)[0]
        if not (bellman.chain.slow or bellman.nature.compiled):
            return values
        self._slow_rounds += 1
        drift = bellman.drift(cost, policy, values)
        if self._slow_rounds == len(bellman.model.actions):
            values = _best_of_constant_policies(bellman, cost, policy, values, drift, clock)
        sweeps = TUNING.sweeps * min(self._slow_rounds, TUNING.most_sweep_batches)
        return bellman.gauss_seidel(cost, None, values, drift, sweeps, clock)


def evaluate(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    clock: Clock,
    start: Floats | None = None,
    gap: float = TUNING.evaluation_gap,
    absolute_gap: float = 0.0,
) -> Evaluation:
    """Find and prove a policy's worst case, with a discount or a horizon."""
    found, step = _evaluated(bellman, cost, policy, clock, start, gap, absolute_gap)
    if clock.expired or found.high - found.low <= absolute_gap:
        return found
    if not _rounding_dominates(bellman, cost, found.low, found.high, step, gap):
        return found
    finer = componentwise.evaluate(bellman, cost, policy, found.values, clock)
    return finer if finer.high < found.high else found


def _evaluated(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    clock: Clock,
    start: Floats | None,
    gap: float,
    absolute_gap: float = 0.0,
) -> tuple[Evaluation, BellmanStep]:
    values = np.zeros(bellman.model.state_count) if start is None else start
    if bellman.criterion.layers is not None:
        values = bellman.backward_induction(cost, policy, clock)
    values, step = _iterate_nature(
        bellman, cost, policy, values, clock, lambda s: max(_wanted_span(s, gap), absolute_gap / 2)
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
    """Find the best worst case by robust policy iteration, with a discount or a horizon.

    `most_rounds` are of the refinement state by state, where that is needed.
    """
    model = bellman.model
    values = start
    if bellman.criterion.layers is not None:
        values = bellman.backward_induction(cost, None, clock)
    elif values is None:  # a first step from 0 would find the cheapest rows, and need no kernel
        values = minima(cost.row, model.state_start)
        values = values - (values.max() + values.min()) / 2
    policy, stall, best = np.empty(model.row_count), _Plateau(cost), None
    improvement = _PolicyIteration(bellman, cost, policy, clock)
    while True:
        step = bellman.update(cost, policy, values)
        enough = _wanted_span(step, gap / 2)
        if step.span <= enough or stall.seen(step) or clock.expired:
            break
        if best is None or step.low > best[0]:
            best = step.low, values
        report(best[0])
        values = improvement.advance(values, step.residual, enough)
    proof_values = values
    if best is not None and best[0] > step.low:
        # Cut short, the last step has the best policy, but not always the best bound.
        proof_values = best[1]
        step = bellman.update(cost, np.empty_like(policy), proof_values)
    kernel = bellman.saved_kernel()
    is_exact = bellman.nature.exact_if_pure and not cost.entropy and proof_values is values
    if is_exact and step.span <= enough and np.count_nonzero(policy) == model.state_count:
        worst = Evaluation(step.low, step.high, step.roundoff, values, kernel, None)
    else:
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
