"""The worst case by trying every vertex, where a convex function must peak (Proposition 6)."""

import math
from collections.abc import Iterator

import numpy as np

from rgu_opt.bellman.flow import occupancies_of, systems
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Kernel, Occupancy
from rgu_opt.oracles.polytope.vertices import CLEAR_ERROR, Factor, Product
from rgu_opt.terms.function import Function

MOST_VERTICES = 200_000
MOST_STATES = 200
_BATCH = 256


class Enumeration:
    """Each `advance` goes on from where the last one stopped."""

    def __init__(self, model: Model, product: Product, function: Function, policy: Floats) -> None:
        factors, self._error = [], product.error
        for entries, points, _ in product.factors:
            seen = points * (policy[model.entry_row[entries]] > 0)
            distinct = np.unique(seen.round(13), axis=0, return_index=True)[1]
            factors.append(Factor(entries, points[distinct]))
        product = Product(product.base, factors)
        self._model, self._function, self._policy = model, function, policy
        self._batches: Iterator[Floats] = product.batches(_BATCH)
        self.count, self.done = product.count, False
        self.highest, self._lowest = -math.inf, math.inf
        self._peak: Occupancy | None = None
        self._blur = 0.0
        self.kernel = Kernel(product.base, model.successor)

    @property
    def roundoff(self) -> float:
        """For the rounding of the vertices."""
        size = abs(self.highest) + self.highest - self._lowest
        return CLEAR_ERROR * size / (1 - self._model.discount) + self._blur

    def advance(self, clock: Clock) -> None:
        model = self._model
        for kernels in self._batches:
            visits = occupancies_of(model, systems(model, self._policy, kernels))
            for probability, of_state in zip(kernels, visits, strict=True):
                kernel = Kernel(probability, model.successor)
                occupancy = Occupancy(model, self._policy, kernel, of_state)
                value = self._function.value(occupancy)
                self._lowest = min(self._lowest, value)
                if value > self.highest:
                    self.highest, self.kernel, self._peak = value, kernel, occupancy
            if clock.expired:
                return
        if not self.done and self._peak is not None:
            self._blur = self._rise_near(self._peak)
        self.done = True

    def _rise_near(self, bad: Occupancy) -> float:
        """What the vertices' error could add, by moving occupancy from one state to another."""
        model, function = self._model, self._function
        shift, rise = self._error / (1 - model.discount), 0.0
        for step in (shift, -shift):
            nearby = np.maximum(bad.of_state + step * np.eye(model.state_count), 0.0)
            values = (function.value(Occupancy(model, self._policy, bad.kernel, x)) for x in nearby)
            rise += max(values) - self.highest
        return max(rise, 0.0) + self._error * function.tangent_at(bad).largest_entry_cost
