"""Branch and bound over boxes of features, for the worst case of a convex function."""

from __future__ import annotations

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.answers import Evaluation
from rgu_opt.bellman.iteration import evaluate
from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import EPSILON, Floats
from rgu_opt.proofs.parts import BoxNode, FeatureTightening, LinearBound
from rgu_opt.solvers.scoring.ascent import BadKernel, ascend, random_cost, respond_to
from rgu_opt.solvers.scoring.master import KernelMaster, MasterSolution, StateMaster
from rgu_opt.terms.function import FeatureBox, Function

# Of one tree's proof; this also caps its memory.
MOST_NUMBERS = 4_000_000
_MOST_STATES_BY_STATE = 400
_MOST_PRICINGS = 40
_ASCENTS = 4
_WIDE = 1e4
_OCCUPANCY_GAP = 1e-7  # on the range of a state's occupancy


class _Leaf(NamedTuple):
    bound: float
    box: FeatureBox
    node: BoxNode
    height: float  # of the cover's ceiling


def tightened(
    box: FeatureBox, feature: int, direction: int, found: Evaluation
) -> FeatureTightening:
    """Moves one end of the box to the worst case of `direction * feature`."""
    end, slopes = box.upper if direction > 0 else box.lower, np.zeros(len(box.lower))
    end[feature] = np.clip(direction * found.high, box.lower[feature], box.upper[feature])
    slopes[feature] = direction
    return FeatureTightening(feature, direction, found.linear_bound(slopes))


class BoxSearch:
    """`bound` is valid from the start, and falls with every call."""

    def __init__(self, bellman: Bellman, function: Function, policy: Floats, clock: Clock) -> None:
        self._bellman, self._function, self._policy = bellman, function, policy
        self.root, self.roundoff = BoxNode([]), 0.0
        self._leaves: list[tuple[float, int, _Leaf]] = []
        self._order, self._settled = itertools.count(), -math.inf
        self._master: KernelMaster | None = None
        self._numbers_per_ceiling = function.feature_count + bellman.model.state_count
        self._numbers = 0
        self._box = function.whole_box(policy)
        self._queue(self._leaf(self._box, self.root, math.inf))
        tangent = function.tangent_at(bellman.occupancy(policy, bellman.center))
        self.bad = ascend(
            bellman, function, respond_to(bellman, function, policy, tangent, clock), clock
        )
        # Totals whose possible range dwarfs what this policy meets.
        self._ill_scaled = [
            place
            for place, total in function.linear_features()
            if total.largest_cost > _WIDE * total.magnitudes().value(self.bad.occupancy)
        ]

    @property
    def bound(self) -> float:
        return max(self._settled, -self._leaves[0][0]) if self._leaves else self._settled

    @property
    def exhausted(self) -> bool:
        """Whether more work cannot lower the bound."""
        return self.bound == self._settled or self._numbers > MOST_NUMBERS

    def open(self, random: np.random.Generator, clock: Clock) -> None:
        """Find each curved feature's range, and bound the function by its secants there."""
        bellman, function, policy = self._bellman, self._function, self._policy
        box, narrowing = self._box, clock.share(0.8)
        secant_errors = function.secant_errors((box.lower + box.upper) / 2, box)
        wanted = dict.fromkeys([*self._ill_scaled, *np.flatnonzero(secant_errors > 0).tolist()])
        ends, totals = itertools.product(wanted, (1, -1)), dict(function.linear_features())
        extremes: list[BadKernel] = []
        for feature, direction in ends:
            if narrowing.expired or self._numbers > MOST_NUMBERS * 0.8:
                break
            slopes = np.zeros(function.feature_count)
            slopes[feature] = direction
            cost, enough = function.combine(slopes), 0.0 if feature in totals else _OCCUPANCY_GAP
            bad = respond_to(bellman, function, policy, cost, narrowing, absolute_gap=enough)
            self.root.tightenings.append(tightened(box, feature, direction, bad.evaluation))
            self._numbers += self._numbers_per_ceiling
            extremes = heapq.nlargest(_ASCENTS, [*extremes, bad], key=lambda found: found.value)
        slopes = function.secant_slopes(box)
        bad = respond_to(bellman, function, policy, function.combine(slopes), clock)
        self.root.linear_bound = bad.evaluation.linear_bound(slopes)
        self.roundoff, self._leaves = bad.evaluation.roundoff, []
        self._queue(self._leaf(box, self.root, bad.evaluation.high))
        for start in [bad, *extremes]:
            self._climb(start, clock)
        for _ in range(_ASCENTS if function.feature_count > 2 else 0):
            self._climb(
                respond_to(bellman, function, policy, random_cost(function, random), clock), clock
            )

    def refine(self, threshold: float, clock: Clock) -> None:
        """Work on the highest leaf. One that falls to `threshold` is left alone."""
        leaf = heapq.heappop(self._leaves)[2]
        leaf, master_solution = self._tightened(leaf, threshold, clock)
        if leaf.bound <= threshold or clock.expired:
            return self._queue(leaf)
        function, box = self._function, leaf.box
        point = (box.lower + box.upper) / 2 if master_solution is None else master_solution.features
        secant_errors = function.secant_errors(point, box)
        if master_solution is not None:
            self._look_near(master_solution, box, secant_errors, clock)
        if secant_errors.max() <= self.roundoff:
            secant_errors = function.secant_errors((box.lower + box.upper) / 2, box)
        if secant_errors.max() <= self.roundoff:
            self._settled = max(self._settled, leaf.bound)
            return None
        return self._split(leaf, int(secant_errors.argmax()), point)

    def _leaf(self, box: FeatureBox, node: BoxNode, height: float) -> _Leaf:
        bound = self._function.range_on(box)[1]
        bound += 16 * EPSILON * abs(bound)
        if node.linear_bound is not None:
            bound = min(bound, self._under(node.linear_bound, height, box))
        return _Leaf(bound, box, node, height)

    def _under(self, linear_bound: LinearBound, height: float, box: FeatureBox) -> float:
        intercept = self._function.intercept(linear_bound.slopes, box)
        size = np.abs(linear_bound.slopes) @ np.maximum(np.abs(box.lower), np.abs(box.upper))
        return float(height + intercept + 16 * EPSILON * (size + abs(intercept)))

    def _queue(self, leaf: _Leaf) -> None:
        heapq.heappush(self._leaves, (-leaf.bound, next(self._order), leaf))

    def _climb(self, start: BadKernel, clock: Clock) -> None:
        bad = start if clock.expired else ascend(self._bellman, self._function, start, clock)
        self.bad = max(self.bad, start, bad, key=lambda found: found.value)

    def _tightened(
        self, leaf: _Leaf, threshold: float, clock: Clock
    ) -> tuple[_Leaf, MasterSolution | None]:
        function, box, master_solution = self._function, leaf.box, None
        if self._master is None:
            small = self._bellman.model.state_count <= _MOST_STATES_BY_STATE
            kind = (
                StateMaster
                if small and function.feature_count > 3 and not self._ill_scaled
                else KernelMaster
            )
            self._master = kind(self._bellman, function, self._box)
        slopes = function.secant_slopes(box)
        intercept = function.intercept(slopes, box)
        for _ in range(_MOST_PRICINGS):
            master_solution = self._master.master_solution(slopes, box, clock)
            if master_solution is None:
                break
            bound = self._under(master_solution.linear_bound, master_solution.height, box)
            if bound < leaf.bound:
                leaf.node.linear_bound = master_solution.linear_bound
                leaf = _Leaf(bound, box, leaf.node, master_solution.height)
            reach = master_solution.reach + intercept
            must_split = leaf.bound - reach < 0.5 * (reach - threshold)
            if leaf.bound <= threshold or must_split or not master_solution.grew or clock.expired:
                break
        return leaf, master_solution

    def _look_near(
        self, master_solution: MasterSolution, box: FeatureBox, secant_errors: Floats, clock: Clock
    ) -> None:
        """Climb from the program's point if the function seems higher there than at the peak."""
        function = self._function
        estimate = (
            master_solution.reach
            + function.intercept(function.secant_slopes(box), box)
            - secant_errors.sum()
        )
        if estimate <= self.bad.value + 1e-7 * abs(estimate) + self.roundoff:
            return
        lower, upper = (
            master_solution.features + 1e-3 * (end - master_solution.features) for end in box[:2]
        )
        cost = function.combine(function.secant_slopes(FeatureBox(lower, upper, self._policy)))
        found = evaluate(self._bellman, cost, self._policy, clock)
        occupancy = self._bellman.occupancy(self._policy, found.kernel)
        self._climb(BadKernel(function.value(occupancy), occupancy, cost, found), clock)

    def _split(self, leaf: _Leaf, feature: int, point: Floats) -> None:
        box, node = leaf.box, leaf.node
        low, high = box.lower[feature], box.upper[feature]
        kink = self._function.kinks()[feature]
        at = float(kink if low < kink < high else (2 * point[feature] + low + high) / 4)
        if not low < at < high:
            self._settled = max(self._settled, leaf.bound)
            return
        below, above = box.upper.copy(), box.lower.copy()
        below[feature] = above[feature] = at
        node.split, node.halves = (
            (feature, at),
            (BoxNode([], node.linear_bound), BoxNode([], node.linear_bound)),
        )
        node.linear_bound = None
        self._numbers += self._numbers_per_ceiling
        boxes = box._replace(upper=below), box._replace(lower=above)
        for half, part in zip(node.halves, boxes, strict=True):
            self._queue(self._leaf(part, half, leaf.height))
