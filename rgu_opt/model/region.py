"""Kernels that are affine in a few parameters t which all states share, as plain data.

    P(t) = t . D + (1 - each row's sum of t . D) * the nominal kernel

If t is the law of a noise, D holds the outcomes of each draw, and the second term keeps the rows
that do not depend on the noise. If D holds directions, whose rows sum to 0, it is the nominal
kernel itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rgu_opt.support.arrays import Floats, Ints, offsets

NO_BALL, L1_BALL, L2_BALL, KL_BALL, LIKELIHOOD_BALL, BAND = range(6)


class RegionPart(NamedTuple):
    """Parameters that lie in a box, within a budget of distance from the center.

    They sum to 1 if they are a law. The distance adds up weight * |t - c|, or (t - c)^2, or
    t log(t / c) - t + c, or c log(c / t) - c + t. A `BAND` has no distance, and its box is of the
    cumulative sums. Its bounds never fall, and end at 1.
    """

    center: Floats
    lower: Floats
    upper: Floats
    weights: Floats
    budget: float
    ball: int
    is_law: bool

    @property
    def has_distance(self) -> bool:
        return self.ball not in (NO_BALL, BAND)

    @property
    def reach(self) -> Floats:
        """Per parameter, the largest absolute value that a formula meets."""
        return np.abs([self.center, self.lower, self.upper]).max(axis=0)

    @property
    def distance_size(self) -> float:
        """Of the budget and of the terms in a distance, for the rounding of a bound."""
        known = {L1_BALL: 2 * self.weights, KL_BALL: 40.0, LIKELIHOOD_BALL: 60.0}
        return self.budget + float((known.get(self.ball, 8 * self.reach) * self.reach).sum())


class Region(NamedTuple):
    """The product of some parts, such as one for each law. Their arrays lie end to end."""

    center: Floats
    lower: Floats
    upper: Floats
    weights: Floats
    budgets: Floats  # per part
    balls: Ints
    start: Ints  # the parts' offsets into the parameters
    is_law: bool

    @staticmethod
    def of(*parts: RegionPart) -> Region:
        center, lower, upper, weights = (
            np.concatenate([part[k] for part in parts]) for k in range(4)
        )
        budgets, balls = np.array([part.budget for part in parts]), [part.ball for part in parts]
        start = offsets(np.array([len(part.center) for part in parts]))
        return Region(
            center, lower, upper, weights, budgets, np.array(balls), start, parts[0].is_law
        )

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.start.tolist())]

    @property
    def parts(self) -> list[RegionPart]:
        return [
            RegionPart(
                self.center[span],
                self.lower[span],
                self.upper[span],
                self.weights[span],
                budget,
                ball,
                self.is_law,
            )
            for span, budget, ball in zip(
                self.spans, self.budgets.tolist(), self.balls.tolist(), strict=True
            )
        ]

    def coordinates(self, points: Floats) -> Floats:
        """What `lower` and `upper` bound: the parameters, or in a band their cumulative sums."""
        found = np.array(points)
        for span, ball in zip(self.spans, self.balls, strict=True):
            if ball == BAND:
                found[..., span] = points[..., span].cumsum(axis=-1)
        return found

    def coordinate_slopes(self, slopes: Floats) -> Floats:
        """From slopes in the parameters, those in the `coordinates`."""
        found = np.array(slopes)
        for span, ball in zip(self.spans, self.balls, strict=True):
            if ball == BAND:
                found[..., span] = -np.diff(slopes[..., span], append=slopes[..., span][..., -1:])
            elif self.is_law:
                found[..., span] -= slopes[..., span].mean(axis=-1, keepdims=True)
        return found

    def halves(self, parameter: int, at: float) -> tuple[Region, Region]:
        """The points whose coordinate is at most `at`, and those where it is at least that."""
        lower, upper = self.lower.copy(), self.upper.copy()
        at, part = min(max(at, lower[parameter]), upper[parameter]), self.part_of(parameter)
        first, last = parameter, parameter + 1
        if self.balls[part] == BAND:
            first, last = self.start[part : part + 2]
        lower[parameter:last] = np.maximum(lower[parameter:last], at)
        upper[first : parameter + 1] = np.minimum(upper[first : parameter + 1], at)
        return self._replace(upper=upper), self._replace(lower=lower)

    def part_of(self, parameters: int | Ints) -> Ints:
        return np.searchsorted(self.start[1:], parameters, "right")

    def as_arrays(self) -> list[Floats]:
        """Five arrays for each part. The hash covers them, so their form is frozen."""
        return [
            array for part in self.parts for array in (*part[:4], np.array(part[4:], dtype=float))
        ]

    @staticmethod
    def from_arrays(arrays: Sequence[Floats]) -> Region:
        each = (arrays[first : first + 5] for first in range(0, len(arrays), 5))
        return Region.of(
            *(
                RegionPart(center, lower, upper, weights, float(budget), int(ball), bool(is_law))
                for center, lower, upper, weights, (budget, ball, is_law) in each
            )
        )


def part_uses(region: Region, state: Ints, parameter: Ints, state_count: int) -> tuple[Ints, Ints]:
    """List the pairs of a state and a part that some terms use, in the order of their multipliers.

    Returns each pair's number, state * parts + part, and each term's pair. A lone part counts as
    used by all states.
    """
    if len(region.balls) == 1:
        return np.arange(state_count), state
    return np.unique(state * len(region.balls) + region.part_of(parameter), return_inverse=True)
