"""The size of the numbers that good policies meet, by which the inner programs are scaled.

A linear program cannot tell costs of 1e-3 apart beside one of 1e12, nor see a chance of 1e-10.
So each total of a signal has a *size*, learnt from the policies found. Where its largest cost is
far above that, the total is *ill-scaled*, and programs get its capped advantages instead:

    total of c  =  source . h  +  total of (c + discount P h - h),   for any h.

With optimal values for h, the cost of a rare event moves to the choice that risks it, and is of
ordinary size there. An advantage that is still huge marks an action to avoid, and capping it
changes nothing that a good policy does. No proof rests on these estimates.
(This is potential-based reward shaping: Ng, Harada and Russell, 1999.)
"""

import copy
import math
from collections.abc import Callable

import numpy as np

from rgu_opt.bellman.componentwise import under_one_kernel
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import least_values
from rgu_opt.model.mdp import Kernel
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.problem.goals import RELATIVE_TOLERANCE, TOLERANCE_AT_ZERO
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.settings import TUNING
from rgu_opt.support.arrays import Bools, Floats, normalised, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Function, Linear


class Scales:
    """Learns each goal's unit from good policies, and caps the costs that are far above it."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._goals = instance, instance.goals
        self.totals = [
            [cost for _, cost in goal.function.linear_features()] for goal in self._goals
        ]
        self._sizes: dict[Linear, float] = {}  # of the ill-scaled totals only
        self._endless: dict[Linear, float] = {}  # of the totals for ever, which have no range
        self._units: Floats | None = None
        self._affordable_rows: Bools | None = None

    def learn(self, goal: int, met: Callable[[Linear], float], level: float) -> bool:
        """From a good policy: the mean size of each total's costs, and the goal's level.

        True if a size has changed.
        """
        if goal:
            level = self._goals[goal].limit or TOLERANCE_AT_ZERO / RELATIVE_TOLERANCE
        before, linear = (
            self._sizes | self._endless,
            self._goals[goal].function.as_linear() is not None,
        )
        for total in self.totals[goal]:
            size = (
                max(met(total), abs(level) * bool(goal and linear))
                or abs(level)
                or _least_cost(total)
            )
            present = self._sizes.get(total, total.largest_cost)
            if not total.model.criterion.unit_mass:
                known = self._endless.get(total, 0.0)
                if not known / TUNING.scaled_range <= size <= known * TUNING.scaled_range:
                    self._endless[total] = size or 1.0
            elif total.largest_cost <= TUNING.ill_scaled * size:
                self._sizes.pop(total, None)
            elif not present / TUNING.misjudged_size <= size <= present * TUNING.misjudged_size:
                self._sizes[total] = size
        if changed := self._sizes | self._endless != before:
            self._units = self._affordable_rows = None
        return changed

    def ill_scaled(self, function: Function) -> bool:
        return any(total in self._sizes for _, total in function.linear_features())

    def may_be_huge(self, function: Function) -> bool:
        return any(self._size(total) < math.inf for _, total in function.linear_features())

    def _size(self, total: Linear) -> float:
        """Infinite for a total whose own range will do."""
        if total.model.criterion.unit_mass:
            return self._sizes.get(total, math.inf)
        return self._endless.get(total, total.largest_cost * total.model.state_count or 1.0)

    @property
    def any_ill_scaled(self) -> bool:
        return bool(self._sizes)

    def cap(self, total: Linear) -> float:
        return TUNING.advantage_cap * self._size(total)

    def span(self, function: Function) -> tuple[float, float]:
        """The range of the function's values that matters."""
        box = function.whole_box(self._instance.model.uniform_policy())
        for place, total in function.linear_features():
            reach = TUNING.scaled_range * self._size(total)
            box.lower[place] = max(box.lower[place], total.constant - reach)
            box.upper[place] = min(box.upper[place], total.constant + reach)
        return function.range_on(box)

    @property
    def units(self) -> Floats:
        """Per goal: the width of that range. Positive."""
        if self._units is None:
            spans = (self.span(goal.function) for goal in self._goals)
            self._units = np.array([abs(high - low) or abs(high) or 1.0 for low, high in spans])
        return self._units

    def advantage_cap(self, goal: int) -> float:
        """As `cap`, for a tangent of a whole goal."""
        ill_scaled = self.ill_scaled(self._goals[goal].function)
        return (
            TUNING.advantage_cap / TUNING.scaled_range * float(self.units[goal])
            if ill_scaled
            else math.inf
        )

    def _orientation(self, total: Linear, least: Callable[[Linear], Floats]) -> tuple[int, Floats]:
        """The sign under which the huge costs can be avoided, and the optimal values under it."""
        model, found = total.model, []
        for sign in (1, -1):
            values = least(Linear(model, total.row, total.entry) * sign)
            found.append((abs(model.criterion.value_of(values)), sign, values))
            if found[-1][0] <= TUNING.ill_scaled * self._sizes[total]:
                break
        return min(found, key=lambda pair: pair[0])[1:]

    def capped_costs(self, total: Linear, kernel: Kernel, clock: Clock) -> Floats:
        """Per row: costs of ordinary size with the same total, for all good policies."""
        if total not in self._sizes:
            costs = total.row + total.expected_entry_cost(kernel)
            return np.clip(costs, -self.cap(total), self.cap(total))
        model = total.model
        bellman = under_one_kernel(model, kernel)
        sign, values = self._orientation(total, lambda cost: least_values(bellman, cost, clock))
        advantages = bellman.action_values(total * sign, kernel, values) - values[model.row_state]
        base = model.criterion.value_of(values)
        least = 0.0 if model.criterion.contracts else -self.cap(total)  # an average is in them
        return sign * (base + np.clip(advantages, least, self.cap(total)))

    def affordable_rows(self, clock: Clock) -> Bools:
        """False for the actions that no good policy plays, as a huge cost would follow."""
        if self._affordable_rows is None:
            model = self._instance.model
            affordable = np.ones(model.row_count, dtype=bool)
            for total in self._sizes:
                affordable &= self._affordable(total, clock)
            none_left = sums(1.0 * affordable, model.state_start) == 0
            self._affordable_rows = affordable | spread(none_left, model.state_start)
        return self._affordable_rows

    def keeping(self, rows: Bools, clock: Clock) -> "Scales":
        """A copy for which no other row is affordable."""
        other, both = copy.copy(self), self.affordable_rows(clock) & rows
        start = self._instance.model.state_start
        other._affordable_rows = np.where(spread(sums(1.0 * both, start) > 0, start), both, rows)
        return other

    def _affordable(self, total: Linear, clock: Clock) -> Bools:
        model, nature = total.model, self._instance.nature.as_rectangular()
        robust, alone = Bellman(nature, model), Bellman(DeterministicNature(nature), model)
        sign, values = self._orientation(total, lambda cost: least_values(robust, cost, clock))
        alone.update(cost := total * sign, np.empty(model.row_count), values)
        advantages = alone.action_values(cost, alone.kernel, values) - values[model.row_state]
        return advantages <= np.maximum(self.cap(total), 100 * np.abs(values)[model.row_state])

    def restricted(self, policy: Floats, clock: Clock) -> Floats:
        """The policy without those actions."""
        if not self._sizes:
            return policy
        start, affordable = self._instance.model.state_start, self.affordable_rows(clock)
        kept = spread(sums(policy * affordable, start) > 0, start)
        return normalised(np.where(kept, policy, 1.0) * affordable, start)


def _least_cost(total: Linear) -> float:
    sizes = np.abs(np.r_[total.row, total.entry])
    return float(sizes[sizes > 0].min(initial=total.largest_cost))
