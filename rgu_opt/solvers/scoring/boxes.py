"""The worst case of a convex function f under one policy, by branch and bound over its features.

On a box of the features z, for any slopes,

    max f <= intercept(slopes, box) + max over the set of slopes . z,

and the last term is one robust policy evaluation. `master.py` suggests the slopes, and a box is
split on the feature whose secant errs most (Falk and Soland, An Algorithm for Separable Nonconvex
Programming Problems, 1969).
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import deque
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.answers import Evaluation
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import evaluate
from rgu_opt.model.mdp import Kernel
from rgu_opt.proofs.parts import BoxNode, FeatureTightening, LinearBound
from rgu_opt.solvers.scoring.ascent import BadKernel, ascend, random_cost, respond_to
from rgu_opt.solvers.scoring.coupled import CoupledBounds
from rgu_opt.solvers.scoring.master import KernelMaster, MasterSolution, StateMaster
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import FeatureBox, Function


class _Leaf(NamedTuple):
    bound: float
    box: FeatureBox
    node: BoxNode
    height: float  # of the node's linear bound


def tightened(
    box: FeatureBox, feature: int, direction: int, found: Evaluation
) -> FeatureTightening:
    """Moves one end of the box to the worst case of `direction * feature`."""
    end, slopes = box.upper if direction > 0 else box.lower, np.zeros(len(box.lower))
    end[feature] = np.clip(direction * found.high, box.lower[feature], box.upper[feature])
    slopes[feature] = direction
    return FeatureTightening(feature, direction, found.linear_bound(slopes))


class BoxSearch:
    """Bounds a convex function's worst case. `bound` is always valid, and falls with each call."""

    def __init__(self, bellman: Bellman, function: Function, policy: Floats, clock: Clock) -> None:
        self._bellman, self._function, self._policy = bellman, function, policy
        self.root, self.roundoff = BoxNode([]), 0.0
        self._leaves: list[tuple[float, int, _Leaf]] = []
        self._order, self._settled = itertools.count(), -math.inf
        self._master: KernelMaster | None = None
        self._numbers_per_bound = function.feature_count + bellman.model.state_count
        self._numbers, self._coupled = 0, CoupledBounds(bellman, function, policy)
        self._box, self._has_secants = function.whole_box(policy), False
        self._queue(self._leaf(self._box, self.root, math.inf))
        tangent = function.tangent_at(bellman.occupancy(policy, bellman.center))
        self.worst = ascend(
            bellman, function, respond_to(bellman, function, policy, tangent, clock), clock
        )
        # Totals whose possible range dwarfs what this policy meets.
        self._ill_scaled = [
            place
            for place, total in function.linear_features()
            if total.largest_cost
            > TUNING.ill_scaled * total.magnitudes().value(self.worst.occupancy)
            or not bellman.criterion.unit_mass
        ]

    @property
    def bound(self) -> float:
        highest = max(self._settled, -self._leaves[0][0]) if self._leaves else self._settled
        return min(highest, self._coupled.bound)

    @property
    def _ranges_fit(self) -> bool:
        needed = 2 * self._function.feature_count * self._numbers_per_bound
        return needed <= TUNING.most_proof_numbers * TUNING.root_tightening_share

    @property
    def _is_too_large_for_ranges(self) -> bool:
        """A part of the ranges proves less than the log-sum bound does without any."""
        return self._coupled.proof is not None and not self._ranges_fit

    @property
    def exhausted(self) -> bool:
        """Whether more work cannot lower the bound."""
        is_full = self._numbers > TUNING.most_proof_numbers or self._is_too_large_for_ranges
        return is_full or not self._leaves or -self._leaves[0][0] <= self._settled

    @cached_property
    def _ends(self) -> deque[tuple[int, int]]:
        """The features and directions that are still to be bounded. Upper ends matter most."""
        box = self._box
        secant_errors = self._function.secant_errors((box.lower + box.upper) / 2, box)
        curved = [
            feature
            for feature in np.flatnonzero(secant_errors > 0).tolist()
            if feature not in self._ill_scaled
        ]
        first = itertools.product(self._ill_scaled, (1, -1))
        return deque([*first, *((feature, side) for side in (1, -1) for feature in curved)])

    @property
    def _has_ranges(self) -> bool:
        numbers = TUNING.most_proof_numbers * TUNING.root_tightening_share
        return not self._ends or self._numbers > numbers or self._is_too_large_for_ranges

    @property
    def opened(self) -> bool:
        """Among many features, branching gains little until the quadratic bound is done."""
        is_many = self._function.feature_count > TUNING.many_features
        return self._has_secants and not (is_many and self._coupled.can_advance)

    def open(self, random: np.random.Generator, clock: Clock) -> None:
        """Bound the function without branching. Until it is `opened`, another call goes on."""
        if self._has_secants:
            self._couple(clock)
        else:
            self._by_secants(random, clock)
            self._has_secants = self._has_ranges

    def _couple(self, clock: Clock) -> None:
        self._coupled.advance(self._box, self.worst.occupancy.of_state, clock)
        self.root.coupled = self._coupled.proof

    def _by_secants(self, random: np.random.Generator, clock: Clock) -> None:
        """Find each curved feature's range, and bound the function by its secants there."""
        bellman, function, policy = self._bellman, self._function, self._policy
        self._coupled.try_divergence(clock, 0 if self._ranges_fit else TUNING.divergence_rounds)
        self.root.coupled = self._coupled.proof
        box, tightening_clock = self._box, clock.share(TUNING.root_tightening_share)
        totals, extremes = dict(function.linear_features()), list[BadKernel]()
        # Among many features, a range counts for little.
        levels = function.features(self.worst.occupancy) * TUNING.relative_range_gap
        levels *= (many := function.feature_count > TUNING.many_features)
        last: Kernel | None = None
        while not (self._has_ranges or clock.expired or (extremes and tightening_clock.expired)):
            feature, direction = self._ends.popleft()
            slopes = np.zeros(function.feature_count)
            slopes[feature] = direction
            enough = 0.0 if feature in totals else max(TUNING.occupancy_range_gap, levels[feature])
            cost = function.combine(slopes)
            # The last feature's kernel mostly suits its neighbour too.
            start = (
                None if last is None or feature in totals else bellman.values(cost, policy, last)
            )
            worst = respond_to(bellman, function, policy, cost, clock, start, absolute_gap=enough)
            last = worst.evaluation.kernel if many and bellman.criterion.contracts else None
            if clock.expired:
                self._ends.appendleft((feature, direction))
            if worst.evaluation.high < math.inf:
                self.root.tightenings.append(tightened(box, feature, direction, worst.evaluation))
            self._numbers += self._numbers_per_bound
            extremes = heapq.nlargest(
                TUNING.ascents, [*extremes, worst], key=lambda found: found.value
            )
        if not (box.bounded or bellman.criterion.unit_mass):
            self._settled = math.inf if self._has_ranges else self._settled
            return
        slopes, before = function.secant_slopes(box), self._leaves[0][2]
        worst = respond_to(bellman, function, policy, function.combine(slopes), clock)
        leaf = self._leaf(box, self.root, before.height)
        if (height := worst.evaluation.high) < math.inf:
            node = BoxNode([], worst.evaluation.linear_bound(slopes))
            if self.root.linear_bound is None or self._leaf(box, node, height).bound < leaf.bound:
                self.root.linear_bound = node.linear_bound
                leaf = self._leaf(box, self.root, height)
        self.roundoff, self._leaves = worst.evaluation.roundoff, []
        self._queue(leaf)
        for found in [worst, *extremes]:
            self._climb(found, clock)
        for _ in range(TUNING.ascents if function.feature_count > 2 and self._has_ranges else 0):
            self._climb(
                respond_to(bellman, function, policy, random_cost(function, random), clock), clock
            )

    def refine(self, threshold: float, clock: Clock) -> None:
        """Work on the highest leaf. One that falls to `threshold` is left alone."""
        if len(self._leaves) > TUNING.boxes_before_coupling and self._coupled.can_advance:
            return self._couple(clock)
        leaf = heapq.heappop(self._leaves)[2]
        leaf, optimum = self._tightened(leaf, threshold, clock)
        if leaf.bound <= threshold or clock.expired:
            return self._queue(leaf)
        function, box = self._function, leaf.box
        point = (box.lower + box.upper) / 2 if optimum is None else optimum.features
        secant_errors = function.secant_errors(point, box)
        if optimum is not None:
            self._look_near(optimum, box, secant_errors, clock)
        if secant_errors.max() <= self.roundoff:
            secant_errors = function.secant_errors((box.lower + box.upper) / 2, box)
        if secant_errors.max() <= self.roundoff:
            self._settled = max(self._settled, leaf.bound)
            return None
        return self._split(leaf, int(secant_errors.argmax()), point)

    def _leaf(self, box: FeatureBox, node: BoxNode, height: float) -> _Leaf:
        if not (box.bounded or self._bellman.criterion.unit_mass):
            return _Leaf(math.inf, box, node, height)
        bound = self._function.range_on(box)[1]
        bound += 16 * EPSILON * abs(bound)
        if node.linear_bound is not None:
            bound = min(bound, self._under(node.linear_bound, height, box))
        return _Leaf(float(bound), box, node, height)

    def _under(self, linear_bound: LinearBound, height: float, box: FeatureBox) -> float:
        intercept = self._function.intercept(linear_bound.slopes, box)
        size = np.abs(linear_bound.slopes) @ np.maximum(np.abs(box.lower), np.abs(box.upper))
        return float(height + intercept + 16 * EPSILON * (size + abs(intercept)))

    def _queue(self, leaf: _Leaf) -> None:
        heapq.heappush(self._leaves, (-leaf.bound, next(self._order), leaf))

    def _climb(self, start: BadKernel, clock: Clock) -> None:
        worst = start if clock.expired else ascend(self._bellman, self._function, start, clock)
        self.worst = max(self.worst, start, worst, key=lambda found: found.value)

    def _tightened(
        self, leaf: _Leaf, threshold: float, clock: Clock
    ) -> tuple[_Leaf, MasterSolution | None]:
        function, box, optimum = self._function, leaf.box, None
        if self._master is None:
            small = self._bellman.model.state_count <= TUNING.most_states_for_state_columns
            kind = (
                StateMaster
                if small
                and function.feature_count > TUNING.most_features_for_kernel_columns
                and self._bellman.criterion.contracts
                and not self._ill_scaled
                else KernelMaster
            )
            self._master = kind(self._bellman, function, self._box)
        slopes = function.secant_slopes(box)
        intercept = function.intercept(slopes, box)
        for _ in range(TUNING.most_pricings):
            optimum = self._master.solve(slopes, box, clock)
            if optimum is None:
                break
            bound = self._under(optimum.linear_bound, optimum.height, box)
            if bound < leaf.bound:
                leaf.node.linear_bound = optimum.linear_bound
                leaf = _Leaf(bound, box, leaf.node, optimum.height)
            reach = optimum.reach + intercept
            must_split = leaf.bound - reach < TUNING.least_pricing_gain * (reach - threshold)
            if leaf.bound <= threshold or must_split or not optimum.grew or clock.expired:
                break
        return leaf, optimum

    def _look_near(
        self, optimum: MasterSolution, box: FeatureBox, secant_errors: Floats, clock: Clock
    ) -> None:
        """Climb from the program's point, if the function seems to beat the worst found there."""
        function = self._function
        estimate = (
            optimum.reach
            + function.intercept(function.secant_slopes(box), box)
            - secant_errors.sum()
        )
        if estimate <= self.worst.value + 1e-7 * abs(estimate) + self.roundoff:
            return
        lower, upper = (optimum.features + 1e-3 * (end - optimum.features) for end in box[:2])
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
        self._numbers += self._numbers_per_bound
        boxes = box._replace(upper=below), box._replace(lower=above)
        for half, part in zip(node.halves, boxes, strict=True):
            self._queue(self._leaf(part, half, leaf.height))
