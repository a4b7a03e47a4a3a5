"""Replays backward induction, for a horizon that is too large to unroll.

    upper(t) = the policy's worst step from upper(t + 1)
    lower(t) = the best step from lower(t + 1), under one kernel of the set

A kernel for each period would make the result as large as the unrolled model. So the checker is
offered one as it goes. The offer is moved into the set like any stored kernel, and nothing rests
on its being a good one.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import double
from rgu_opt.checker.context import described_sets
from rgu_opt.checker.steps import Steps
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.set_description import DescribedSet
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.periods import costs_backwards, period_policies
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

# For a problem: from a period, its costs and the next period's values, a kernel with its witnesses.
KernelOffer = Callable[[Instance], Callable[[int, Linear, Floats], tuple[Kernel, list[Floats]]]]


class InductionReplay:
    """Works out a policy's worst case, or the optimum, period by period."""

    def __init__(self, instance: Instance, exact: bool, clock: Clock | None = None) -> None:
        """A replay gives None if the clock expires."""
        self._instance, self._exact, self._clock = instance, exact, clock or Clock()
        self.largest = 0.0  # of the values, over all periods

    def guarantee(self, policy: Any) -> Any:
        policies = period_policies(self._instance, policy)

        def step(steps: Steps, period: int, cost: Linear, values: Any) -> Any:
            multipliers = [np.empty(0)] * len(steps.parts)
            return steps.worst_step(steps.cost(cost), policies[period], values, multipliers)

        return self._replay(step, 1)

    def bound(self, offers: KernelOffer) -> Any:
        instance, offer = self._instance, offers(self._instance)

        def step(steps: Steps, period: int, cost: Linear, values: Any) -> Any:
            kernel = steps.member(*offer(period, cost, double(values)))
            return steps.best_step(steps.cost(cost), [kernel], values, instance.deterministic)

        return self._replay(step, -1)

    def _replay(self, step: Callable[[Steps, int, Linear, Any], Any], side: int) -> Any:
        instance, rows_alone = self._instance, side < 0 and self._instance.deterministic

        @lru_cache(1)
        def steps_of(nature: DescribedSet) -> Steps:
            model = nature.model.under(instance.model.criterion)
            return Steps(model, described_sets(nature, rows_alone), self._exact)

        values = np.zeros(instance.model.state_count)
        for period, cost in costs_backwards(instance):
            if self._clock.expired:
                return None
            steps = steps_of(instance.by_period[period])
            values = double(step(steps, period, cost, steps.convert(values)))
            if self._exact:  # rationals would grow with every period
                values = np.nextafter(values, side * np.inf) * (values != 0)
            self.largest = max(self.largest, float(np.abs(values).max()))
        terms, constant = steps.flow.source * steps.convert(values), steps.cost(cost).constant
        size = np.abs(terms).sum() + abs(constant) / 4
        return terms.sum() + constant + side * steps.arithmetic.error(size)
