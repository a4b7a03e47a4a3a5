"""An estimate of the ranges of a function's features under a policy, and its gradient.

A guarantee lies above the worst case by the secants' errors, which grow with the square of those
ranges (`scoring/boxes.py`). So a policy that keeps them narrow can be proved better. With N the
visits from state to state under the center, and V = N c a feature's values, nature moves it by
    reach = sum over rows of  occupancy * (its reply to V - center) . V.

The gradient follows from  dN = N dM N  for the chain M. N is dense, which limits the size.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.bellman.operator import Bellman
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, spread, sums
from rgu_opt.support.deferred import linalg
from rgu_opt.terms.function import FeatureBox, Function

_SIDES = np.array([[-1.0], [1.0]])
_STEP = 1e-5  # relative, of the finite differences


class Ranges(NamedTuple):
    """The estimated ranges under one policy, with what their gradient needs."""

    policy: Floats
    visits: Floats  # N
    values: Floats  # (states, curved features)
    ends: Floats  # (3, curved features): the level under the center, and the reach down and up
    gains: Floats  # (2, curved features, rows): of nature's reply, per unit of occupancy
    flows: Floats  # (2, curved features, states): the arrivals that it moves


class RangeEstimator:
    """Estimates how far nature can move each curved feature, without a robust solve for each."""

    def __init__(self, bellman: Bellman, function: Function, curved: Ints, costs: Floats) -> None:
        """`costs` are (rows, curved features)."""
        self._bellman, self._function, self._curved = bellman, function, curved
        self._costs, model = sparse.csr_array(costs), bellman.model
        self._carry = np.broadcast_to(model.criterion.carry, model.state_count)[model.successor]
        self._source, self._bounds = model.criterion.source(), function.feature_bounds()
        self._state = spread(model.row_state, model.row_start)  # per entry

    @staticmethod
    def of(bellman: Bellman, function: Function) -> RangeEstimator | None:
        """None where it does not apply, or would be slow."""
        model, criterion = bellman.model, bellman.criterion
        size = function.feature_count * max(model.entry_count, model.state_count**2 // 30)
        suits = criterion.contracts and criterion.unit_mass and model.support_complete
        if not (suits and function.smooth_in_states and bellman.nature.compiled):
            return None
        if function.black_box or size > TUNING.most_range_numbers:
            return None
        box = function.whole_box(model.uniform_policy())
        curved = np.flatnonzero(function.secant_errors((box.lower + box.upper) / 2, box) > 0)
        costs = [
            function.combine(1.0 * (np.arange(len(box.lower)) == feature)) for feature in curved
        ]
        if not costs or any(len(cost.entry) or cost.entropy or cost.constant for cost in costs):
            return None
        return RangeEstimator(bellman, function, curved, np.array([cost.row for cost in costs]).T)

    def at(self, policy: Floats) -> Ranges:
        model, center = self._bellman.model, self._bellman.center.probability
        count, chance = model.state_count, spread(policy, model.row_start) * self._carry
        chain = np.bincount(self._state * count + model.successor, chance * center, count**2)
        visits = linalg.inv(np.eye(count) - chain.reshape(count, count), check_finite=False)
        played = sparse.csr_array((policy, np.arange(len(policy)), model.state_start))
        values = visits @ (played @ self._costs)
        weight = (self._source @ visits)[self._state] * chance
        gains, flows = (np.empty((2, values.shape[1], size)) for size in (len(policy), count))
        for feature, feature_values in enumerate(values.T):
            ahead = self._carry * feature_values[model.successor]
            for side, gain in enumerate((-ahead, ahead)):
                shift = self._bellman.worst_kernel(policy, gain) - center
                gains[side, feature] = sums(shift * gain, model.row_start)
                flows[side, feature] = np.bincount(model.successor, shift * weight, count)
        reach = _SIDES * np.einsum("sku,uk->sk", flows, values)
        ends = np.r_[[self._source @ values], np.maximum(reach, 0.0)]
        return Ranges(policy, visits, values, ends, gains, flows)

    def box(self, ends: Floats, policy: Floats) -> FeatureBox:
        """An occupancy rises and falls by factors, which a first-order reach understates.

        These factors follow the exact ranges on grids, rings, queues and random models.
        """
        (level, *reach), (lower, upper) = ends, (bound.copy() for bound in self._bounds)
        low, high, curved = lower[self._curved], upper[self._curved], self._curved
        fall, rise = np.array(reach) / (np.abs(level) + 1e-12)
        down, up = np.exp(-fall), (1 + rise / 4) ** 4
        lower[curved] = np.clip(np.where(low >= 0, level * down, level - reach[0]), low, high)
        upper[curved] = np.clip(np.where(low >= 0, level * up, level + reach[1]), low, high)
        return FeatureBox(lower, upper, policy)

    def _secants(self, box: FeatureBox, middle: Floats, features: Floats) -> Floats:
        """Each feature's secant at `features`, less the function at a point inside the box."""
        function = self._function
        rise = function.secant_slopes(box) * (features - middle)
        return (function.secant_errors(middle, box) + rise)[self._curved]

    def gradient(self, found: Ranges, features: Floats) -> Floats:
        """Per row: of the secants' height at these features, as the ranges follow the policy."""
        model, (policy, visits, values, ends, gains, flows) = self._bellman.model, found
        slopes, middle = np.empty(ends.shape), np.mean(self.box(ends, policy)[:2], axis=0)
        for place, step in enumerate(_STEP * np.abs(ends) + 1e-14):
            change = np.eye(3)[place, :, None] * step
            above, below = (
                self._secants(self.box(ends + shift, policy), middle, features)
                for shift in (change, -change)
            )
            slopes[place] = (above - below) / (2 * step)
        occupancy, gain = self._source @ visits, np.tensordot(slopes[1:], gains, 2)
        # The adjoint of each feature's values, and that of the occupancy.
        adjoint = (_SIDES * slopes[1:])[..., None] * flows
        adjoint = (adjoint.sum(axis=0) + np.outer(slopes[0], self._source)) @ visits
        ahead = visits @ sums(policy * gain, model.state_start)
        by_move = (values @ adjoint).T + np.outer(occupancy, ahead)
        by_entry = self._carry * self._bellman.center.probability
        by_entry = by_entry * by_move[self._state, model.successor]
        direct = self._costs.multiply(adjoint.T[model.row_state]).sum(axis=1)
        return occupancy[model.row_state] * gain + sums(by_entry, model.row_start) + direct
