"""Replays backward induction, for a horizon that is too large to unroll.

    upper(t) = the policy's worst step from upper(t + 1)
    lower(t) = the best step from lower(t + 1), under one kernel of the set

A kernel for each period would make the result as large as the unrolled model. So the checker is
offered one as it goes. The offer is moved into the set like any stored kernel, and nothing rests
on its being a good one.

A step is monotone, and shifts with the values. So if the k periods before this one are like it, and
this step adds at most d to any value, they add at most d (discount + ... + discount^k). The replay
ends as soon as that proves the claim.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import double
from rgu_opt.checker.some_rows import PeriodSteps
from rgu_opt.model.mdp import Kernel
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.periods import alike_periods, costs_backwards, period_policies
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

# For a problem: from a period, its costs and the next period's values, a kernel with its witnesses.
KernelOffer = Callable[[Instance], Callable[[int, Linear, Floats], tuple[Kernel, list[Floats]]]]

_SETTLED = 1e-10  # of the values: what skipping periods may lose, so that it proves the same number


class InductionReplay:
    """Works out a policy's worst case, or the optimum, period by period."""

    def __init__(self, instance: Instance, exact: bool, clock: Clock | None = None) -> None:
        """A replay gives None if the clock expires."""
        self._instance, self._exact, self._clock = instance, exact, clock or Clock()
        self.largest = 0.0  # of the values, over all periods

    def guarantee(self, policy: Any, claim: float = -math.inf) -> Any:
        policies = period_policies(self._instance, policy)

        def step(steps: PeriodSteps, period: int, cost: Linear, values: Any) -> Any:
            return steps.worst_step(cost, policies[period], values)

        return self._replay(step, 1, alike_periods(self._instance, policy), claim)

    def bound(self, offers: KernelOffer, claim: float = math.inf) -> Any:
        instance, offer = self._instance, offers(self._instance)

        def step(steps: PeriodSteps, period: int, cost: Linear, values: Any) -> Any:
            kernel, witnesses = offer(period, cost, double(values))
            return steps.best_step(cost, kernel, witnesses, values, instance.deterministic)

        return self._replay(step, -1, alike_periods(instance), claim)

    def _replay(
        self,
        step: Callable[[PeriodSteps, int, Linear, Any], Any],
        side: int,
        alike: int,
        claim: float,
    ) -> Any:
        instance, rows_alone = self._instance, side < 0 and self._instance.deterministic
        values, nature = np.zeros(instance.model.state_count), None
        for period, cost in costs_backwards(instance):
            if self._clock.expired:
                return None
            if instance.by_period[period] is not nature:
                nature = instance.by_period[period]
                steps = PeriodSteps(nature, instance.model.criterion, rows_alone, self._exact)
            before, values = values, double(step(steps, period, cost, steps.whole.convert(values)))
            if self._exact:  # rationals would grow with every period
                values = np.nextafter(values, side * np.inf) * (values != 0)
            self.largest = max(self.largest, float(np.abs(values).max()))
            if 0 < period < alike:
                first = self._first_values(steps, before, values, period, side)
                if (
                    first is not None
                    and side * (level := _level(steps, cost, first, side)) <= side * claim
                ):
                    self.largest = max(self.largest, float(np.abs(double(first)).max()))
                    return level
        return _level(steps, cost, values, side)

    def _first_values(
        self, steps: PeriodSteps, before: Floats, values: Floats, periods: int, side: int
    ) -> Any:
        """Bound the values after so many more steps like the last. None until they have settled."""
        change, discount = values - before, self._instance.model.criterion.discount
        weight = math.fsum(discount ** np.arange(1, periods + 1))
        if not weight * np.ptp(change) <= _SETTLED * (self.largest + weight * np.abs(change).max()):
            return None
        if not self._exact:
            added = weight * (side * change).max()
            return values + side * (added + 8 * EPSILON * (abs(added) + np.abs(values)))
        rate, convert = Fraction(discount), steps.whole.convert
        whole = periods if rate == 1 else rate * (1 - rate**periods) / (1 - rate)
        return convert(values) + side * whole * (side * (convert(values) - convert(before))).max()


def _level(steps: PeriodSteps, cost: Linear, values: Floats, side: int) -> Any:
    whole = steps.whole
    terms, constant = whole.flow.source * whole.convert(values), whole.convert(cost.constant)
    size = np.abs(terms).sum() + abs(constant) / 4
    return terms.sum() + constant + side * whole.arithmetic.error(size)
