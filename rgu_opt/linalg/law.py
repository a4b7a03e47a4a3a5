"""The law of a run's total on a Markov chain, by following all runs at once.

Runs that have the same point and total are one. Where they become too many, those with nearly the
same total are joined at their mean, and then the lightest are sampled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.support.arrays import Floats, Ints, spread, thinned

_MOST_MOVES = 20_000_000  # over all steps
_LEAST_RUNS, _MOST_RUNS, _BINS = 5000, 300_000, 4096
_FULL_STEPS = 400
_NEGLIGIBLE = 1e-10
_LEVEL_TOLERANCE = 1e-9  # relative, as for a proved quantile

# From a step and some points: their offsets into their moves, and each move's chance, next point
# (negative once the run has ended) and payment, which is discounted to the start.
MovesAt = Callable[[int, Ints], tuple[Ints, Floats, Ints, Floats]]


class TotalLaw(NamedTuple):
    """The values are in rising order."""

    values: Floats
    chances: Floats
    is_exact: bool

    @staticmethod
    def mixed(parts: Sequence[tuple[float, TotalLaw]]) -> TotalLaw:
        values = np.concatenate([law.values for _, law in parts])
        chances = np.concatenate([weight * law.chances for weight, law in parts])
        _, values, chances = _joined(np.zeros(len(values), dtype=np.int64), values, chances, 1e-12)
        return TotalLaw(values, chances, all(law.is_exact for _, law in parts))

    def negated(self) -> TotalLaw:
        return self._replace(values=-self.values[::-1], chances=self.chances[::-1])

    def quantile(self, level: float) -> float:
        place = int(np.searchsorted(np.cumsum(self.chances), level * (1 - _LEVEL_TOLERANCE)))
        return float(self.values[min(place, len(self.values) - 1)])

    def excess(self, threshold: float) -> float:
        return float(self.chances @ np.maximum(self.values - threshold, 0.0))

    def cvar(self, level: float) -> float:
        """Of the highest values."""
        return (threshold := self.quantile(1 - level)) + self.excess(threshold) / level

    def above(self, threshold: float, or_at: bool) -> float:
        near = 1e-12 * (abs(threshold) + np.abs(self.values)) * (-1 if or_at else 1)
        passed = self.values - threshold - near
        return float(self.chances[passed >= 0 if or_at else passed > 0].sum())


def _joined(
    points: Ints, totals: Floats, mass: Floats, share: float
) -> tuple[Ints, Floats, Floats]:
    """Join runs whose totals fall into one bin, which is that share of their range."""
    width = max(share * np.ptp(totals), 1e-13 * np.abs(totals).max()) or 1.0
    order = np.lexsort((bins := np.rint(totals / width), points))
    points, bins, totals, mass = points[order], bins[order], totals[order], mass[order]
    first = np.flatnonzero(np.r_[True, (np.diff(points) != 0) | (np.diff(bins) != 0)])
    whole, apart = (
        np.add.reduceat(mass, first),
        totals - spread(totals[first], np.r_[first, len(mass)]),
    )
    return points[first], totals[first] + np.add.reduceat(mass * apart, first) / whole, whole


def law_of_total(points: Ints, mass: Floats, moves: MovesAt, steps: int, ends: bool) -> TotalLaw:
    """Follow runs from these points. Unless all of them `ends` by then, the rest is left out."""
    totals, ended, is_exact = np.zeros(len(points)), list[tuple[Floats, Floats]](), True
    for now in range(steps):
        start, chance, target, paid = moves(now, points)
        per_step = _MOST_MOVES * len(points) / (min(steps, _FULL_STEPS) * len(chance))
        # Later steps keep fewer runs, so that the work grows only as the log of their number.
        most = int(np.clip(per_step, _LEAST_RUNS, _MOST_RUNS) * min(1, 4 * _FULL_STEPS / (now + 1)))
        totals, mass = spread(totals, start) + paid, spread(mass, start) * chance
        live, done = (mass > _NEGLIGIBLE**2 * (not ends)) & (target >= 0), (mass > 0) & (target < 0)
        ended.append((totals[done], mass[done]))
        points, totals, mass = target[live], totals[live], mass[live]
        if mass.sum() < _NEGLIGIBLE * (not ends) or not len(mass):
            break
        points, totals, mass = _joined(points, totals, mass, 1e-12)
        if len(mass) > most:
            points, totals, mass = _joined(points, totals, mass, 1 / _BINS)
            kept, mass = thinned(mass, most)
            points, totals, is_exact = points[kept], totals[kept], False
    is_exact = is_exact and mass.sum() < _NEGLIGIBLE
    values, chances = map(np.concatenate, zip(*ended, (totals, mass), strict=True))
    share = 1e-12 if is_exact else 1 / (4 * _BINS)
    _, values, chances = _joined(np.zeros(len(values), dtype=np.int64), values, chances, share)
    return TotalLaw(values, chances / chances.sum(), bool(is_exact))
