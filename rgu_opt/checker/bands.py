"""Laws whose cumulative chances lie between two bounds, which never fall and end at 1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import Arithmetic, double
from rgu_opt.checker.sets import Definition, Member
from rgu_opt.model.mdp import Model
from rgu_opt.model.set_description import SetDescription
from rgu_opt.support.arrays import EPSILON, Bools, Floats, Ints, sums


def most_in_band(gains: Any, lower: Floats, upper: Floats, convert: Any) -> tuple[Any, Any]:
    """Bound each line's mean over the band, and give the absolute values of the bound's terms.

    The quantile at a level u is no earlier than the first value whose upper bound reaches u, and
    no later than the first whose lower bound does. Its gain is at most the highest between them.
    """
    levels = np.unique(np.r_[0.0, lower, upper])
    windows = zip(
        np.searchsorted(upper, levels[1:]), np.searchsorted(lower, levels[1:]), strict=True
    )
    by_value, bound, size = np.ascontiguousarray(gains.T), 0, 0
    for mass, (first, last) in zip(np.diff(convert(levels)), windows, strict=True):
        term = mass * by_value[first : last + 1].max(axis=0)
        bound, size = bound + term, size + np.abs(term)
    return bound, size


def laws_in_band(laws: Floats, lower: Floats, upper: Floats, convert: Any) -> Any:
    """Move each line into the band. A sum that is near a bound is put on it, so zeros stay 0."""
    cumulative, levels = np.maximum(laws, 0.0).cumsum(axis=1), np.unique(np.r_[0.0, lower, upper])
    nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, cumulative)]
    near = np.abs(nearest - cumulative) <= 4 * len(lower) * EPSILON * nearest
    cumulative = np.maximum.accumulate(np.where(near, nearest, cumulative), axis=1)
    return np.diff(convert(np.clip(cumulative, lower, upper)), axis=1, prepend=0)


class BandDefinition(Definition):
    """Each row has a band of its own, or is fixed."""

    def __init__(self, model: Model, description: SetDescription, arithmetic: Arithmetic) -> None:
        super().__init__(model, description, arithmetic)
        self._first, self._lower, self._upper = description.arrays
        self.positive = np.zeros(model.entry_count, dtype=bool)
        for _, entries, lower, upper in self._bands():
            self.positive[entries] = lower > np.r_[0.0, upper[:-1]]

    def _bands(self) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
        """Each band's rows, their entries, and its bounds."""
        start = self.model.row_start
        for first in np.unique(self._first[self._first >= 0]).tolist():
            rows = np.flatnonzero(self._first == first)
            slots = np.arange(start[rows[0] + 1] - start[rows[0]])
            yield (
                rows,
                start[rows, None] + slots,
                self._lower[first + slots],
                self._upper[first + slots],
            )

    def most(self, gain: Any, multipliers: Floats) -> Any:
        terms = self.center * gain
        bound, size = sums(terms, self.groups), sums(np.abs(terms), self.groups)
        for rows, entries, lower, upper in self._bands():
            if len(used := np.flatnonzero(double(gain[entries] != 0).any(axis=1))):
                found = most_in_band(gain[entries[used]], lower, upper, self.convert)
                bound[rows[used]], size[rows[used]] = found
        return self.by_state(bound + self.arithmetic.error(2 * size))

    def inside(self, kernel: Floats, witness: Floats) -> Member:
        inside = self.center.copy()
        for _, entries, lower, upper in self._bands():
            inside[entries] = laws_in_band(kernel[entries], lower, upper, self.convert)
        return Member(inside, inside)

    def fixed_rows(self) -> Bools:
        return super().fixed_rows() | (self._first < 0)
