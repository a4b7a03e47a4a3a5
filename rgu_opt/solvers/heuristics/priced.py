"""The Lagrangian's policies at higher prices, which make up for each goal's own worst kernel."""

import numpy as np

from rgu_opt.bellman.solving import optimise
from rgu_opt.proofs.parts import Tangent
from rgu_opt.solvers.finishing import lagrangian_cost
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock


class PriceSearch:
    """Looks for the least common factor of the prices at which the best policy is feasible."""

    def __init__(self, search: Search) -> None:
        instance, bellman, self._search = search.instance, search.bellman, search
        plain = bellman.occupancy(instance.model.uniform_policy(), bellman.center)
        self._points = [goal.function.dual_point_at(plain) for goal in instance.relaxed_goals]
        units, weights = search.scales.units, search.weights
        known = (weights > 0) & (weights[0] > 0)
        self._prices = np.where(known, weights / (weights[0] or 1), 0.01 * units[0] / units)
        # The factors on either side of the least feasible one, each with its largest excess.
        self._low, self._high = (0.0, np.inf), (np.inf, -np.inf)
        self._factor, self._steps = 1.0, 0
        self._values: Floats | None = None

    def run(self, clock: Clock) -> None:
        search = self._search
        while self._steps < TUNING.price_steps and not (search.settled or clock.expired):
            before, found = self._low, (self._factor, self._excess(clock))
            self._low, self._high = (self._low, found) if found[1] <= 0 else (found, self._high)
            self._steps, self._factor = self._steps + 1, self._next_factor(before)
            if self._high[0] - self._low[0] < TUNING.price_accuracy * self._low[0]:
                self._steps = TUNING.price_steps

    def _next_factor(self, before: tuple[float, float]) -> float:
        """Where the line through two excesses crosses 0, kept well inside the bracket."""
        (low, over), (high, under) = self._low, self._high
        if high < np.inf:
            share = over / (over - under) if np.isfinite(over - under) else 0.5
            return low + (high - low) * min(max(share, 0.1), 0.9)
        falls = before[1] - over if np.isfinite(before[1] - over) else 0.0
        ahead = (
            1.2 * over * (low - before[0]) / falls
            if falls > 0
            else 0.25 * 3 ** (self._steps - 1) * low
        )
        return low + min(max(ahead, 0.02 * low), 3 * low)

    def _excess(self, clock: Clock) -> float:
        """Offer the policy at this factor, and return its largest priced excess over a limit."""
        search, prices = self._search, np.r_[1.0, self._factor * self._prices[1:]]
        tangents = [Tangent(k, prices[k], point) for k, point in enumerate(self._points)]
        cost = lagrangian_cost(search.instance, tangents)
        found = optimise(search.bellman, cost, clock.limit, self._values, TUNING.mirror_gap)
        exact, self._values = search.instance.is_piecewise_linear, found.values
        scoring = clock.limit if exact else search.clock.share(0.5)
        scores = search.offer(found.policy, scoring, score_all=True)
        pairs = zip(scores, search.instance.constraints, strict=True)
        return float(max(self._prices[1:] * [score.high - goal.allowed for score, goal in pairs]))
