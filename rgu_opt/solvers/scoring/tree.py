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
from rgu_opt.certificate.proofs import Ceiling, Cover, Narrowing
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import EPSILON, Floats
from rgu_opt.solvers.scoring.ascent import Peak, ascend, push, random_cost
from rgu_opt.solvers.scoring.hull import Hull, HullByState, Probe
from rgu_opt.utility.function import Box, Function

# Of one tree's proof; this also caps its memory.
MOST_NUMBERS = 4_000_000
_MOST_STATES_BY_STATE = 400
_MOST_PRICINGS = 40
_ASCENTS = 4
_WIDE = 1e4
_OCCUPANCY_GAP = 1e-7  # on the range of a state's occupancy


class _Leaf(NamedTuple):
    bound: float
    box: Box
    cover: Cover
    height: float  # of the cover's ceiling


def narrowed(box: Box, feature: int, direction: int, found: Evaluation) -> Narrowing:
    """Moves one end of the box to the worst case of `direction * feature`."""
    end, slopes = box.upper if direction > 0 else box.lower, np.zeros(len(box.lower))
    end[feature] = np.clip(direction * found.high, box.lower[feature], box.upper[feature])
    slopes[feature] = direction
    return Narrowing(feature, direction, found.ceiling(slopes))


class Tree:
    """`bound` is valid from the start, and falls with every call."""

    def __init__(self, bellman: Bellman, function: Function, policy: Floats, clock: Clock) -> None:
        self._bellman, self._function, self._policy = bellman, function, policy
        self.root, self.noise = Cover([]), 0.0
        self._leaves: list[tuple[float, int, _Leaf]] = []
        self._order, self._settled = itertools.count(), -math.inf
        self._hull: Hull | None = None
        self._numbers_per_ceiling = function.feature_count + bellman.model.state_count
        self._numbers = 0
        self._box = function.whole_box(policy)
        self._queue(self._leaf(self._box, self.root, math.inf))
        tangent = function.tangent_at(bellman.occupancy(policy, bellman.center))
        self.peak = ascend(
            bellman, function, push(bellman, function, policy, tangent, clock), clock
        )
        # Totals whose possible range dwarfs what this policy meets.
        self._wide = [
            place
            for place, total in function.linear_features()
            if total.largest_cost > _WIDE * total.magnitudes().value(self.peak.occupancy)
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
        errors = function.errors((box.lower + box.upper) / 2, box)
        wanted = dict.fromkeys([*self._wide, *np.flatnonzero(errors > 0).tolist()])
        ends, totals = itertools.product(wanted, (1, -1)), dict(function.linear_features())
        extremes: list[Peak] = []
        for feature, direction in ends:
            if narrowing.expired or self._numbers > MOST_NUMBERS * 0.8:
                break
            slopes = np.zeros(function.feature_count)
            slopes[feature] = direction
            cost, enough = function.combine(slopes), 0.0 if feature in totals else _OCCUPANCY_GAP
            peak = push(bellman, function, policy, cost, narrowing, absolute_gap=enough)
            self.root.narrowings.append(narrowed(box, feature, direction, peak.evaluation))
            self._numbers += self._numbers_per_ceiling
            extremes = heapq.nlargest(_ASCENTS, [*extremes, peak], key=lambda found: found.value)
        slopes = function.cover(box)
        peak = push(bellman, function, policy, function.combine(slopes), clock)
        self.root.ceiling = peak.evaluation.ceiling(slopes)
        self.noise, self._leaves = peak.evaluation.noise, []
        self._queue(self._leaf(box, self.root, peak.evaluation.high))
        for start in [peak, *extremes]:
            self._climb(start, clock)
        for _ in range(_ASCENTS if function.feature_count > 2 else 0):
            self._climb(
                push(bellman, function, policy, random_cost(function, random), clock), clock
            )

    def refine(self, threshold: float, clock: Clock) -> None:
        """Work on the highest leaf. One that falls to `threshold` is left alone."""
        leaf = heapq.heappop(self._leaves)[2]
        leaf, probe = self._tightened(leaf, threshold, clock)
        if leaf.bound <= threshold or clock.expired:
            return self._queue(leaf)
        function, box = self._function, leaf.box
        point = (box.lower + box.upper) / 2 if probe is None else probe.features
        errors = function.errors(point, box)
        if probe is not None:
            self._look_near(probe, box, errors, clock)
        if errors.max() <= self.noise:
            errors = function.errors((box.lower + box.upper) / 2, box)
        if errors.max() <= self.noise:
            self._settled = max(self._settled, leaf.bound)
            return None
        return self._split(leaf, int(errors.argmax()), point)

    def _leaf(self, box: Box, cover: Cover, height: float) -> _Leaf:
        bound = self._function.span(box)[1]
        bound += 16 * EPSILON * abs(bound)
        if cover.ceiling is not None:
            bound = min(bound, self._under(cover.ceiling, height, box))
        return _Leaf(bound, box, cover, height)

    def _under(self, ceiling: Ceiling, height: float, box: Box) -> float:
        excess = self._function.excess(ceiling.slopes, box)
        size = np.abs(ceiling.slopes) @ np.maximum(np.abs(box.lower), np.abs(box.upper))
        return float(height + excess + 16 * EPSILON * (size + abs(excess)))

    def _queue(self, leaf: _Leaf) -> None:
        heapq.heappush(self._leaves, (-leaf.bound, next(self._order), leaf))

    def _climb(self, start: Peak, clock: Clock) -> None:
        peak = start if clock.expired else ascend(self._bellman, self._function, start, clock)
        self.peak = max(self.peak, start, peak, key=lambda found: found.value)

    def _tightened(self, leaf: _Leaf, threshold: float, clock: Clock) -> tuple[_Leaf, Probe | None]:
        function, box, probe = self._function, leaf.box, None
        if self._hull is None:
            small = self._bellman.model.state_count <= _MOST_STATES_BY_STATE
            kind = HullByState if small and function.feature_count > 3 and not self._wide else Hull
            self._hull = kind(self._bellman, function, self._box)
        slopes = function.cover(box)
        excess = function.excess(slopes, box)
        for _ in range(_MOST_PRICINGS):
            probe = self._hull.probe(slopes, box, clock)
            if probe is None:
                break
            bound = self._under(probe.ceiling, probe.height, box)
            if bound < leaf.bound:
                leaf.cover.ceiling = probe.ceiling
                leaf = _Leaf(bound, box, leaf.cover, probe.height)
            reach = probe.reach + excess
            must_split = leaf.bound - reach < 0.5 * (reach - threshold)
            if leaf.bound <= threshold or must_split or not probe.grew or clock.expired:
                break
        return leaf, probe

    def _look_near(self, probe: Probe, box: Box, errors: Floats, clock: Clock) -> None:
        """Climb from the program's point if the function seems higher there than at the peak."""
        function = self._function
        estimate = probe.reach + function.excess(function.cover(box), box) - errors.sum()
        if estimate <= self.peak.value + 1e-7 * abs(estimate) + self.noise:
            return
        lower, upper = (probe.features + 1e-3 * (end - probe.features) for end in box[:2])
        cost = function.combine(function.cover(Box(lower, upper, self._policy)))
        found = evaluate(self._bellman, cost, self._policy, clock)
        occupancy = self._bellman.occupancy(self._policy, found.kernel)
        self._climb(Peak(function.value(occupancy), occupancy, cost, found), clock)

    def _split(self, leaf: _Leaf, feature: int, point: Floats) -> None:
        box, cover = leaf.box, leaf.cover
        low, high = box.lower[feature], box.upper[feature]
        kink = self._function.kinks()[feature]
        at = float(kink if low < kink < high else (2 * point[feature] + low + high) / 4)
        if not low < at < high:
            self._settled = max(self._settled, leaf.bound)
            return
        below, above = box.upper.copy(), box.lower.copy()
        below[feature] = above[feature] = at
        cover.split, cover.halves = (
            (feature, at),
            (Cover([], cover.ceiling), Cover([], cover.ceiling)),
        )
        cover.ceiling = None
        self._numbers += self._numbers_per_ceiling
        boxes = box._replace(upper=below), box._replace(lower=above)
        for half, part in zip(cover.halves, boxes, strict=True):
            self._queue(self._leaf(part, half, leaf.height))
