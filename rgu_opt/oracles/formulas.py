"""Kernels whose chances are formulas in named parameters.

A point is each parameter's share of the way through its range. On a box of points, the enclosure
of `model/enclosure.py` makes the kernels affine: in the box's own sides, and in one remainder for
each entry. A state chooses its remainders for itself, so all states can use the same few numbers.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from rgu_opt.model.enclosure import Tape
from rgu_opt.model.formula import are_formulas
from rgu_opt.model.formulas import hull_of, values_between
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.region import NO_BALL, Region, RegionPart
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.affine import AffineParameters, SharedParameters
from rgu_opt.support.arrays import (
    EPSILON,
    Bools,
    Floats,
    Ints,
    normalised,
    spread,
    sums,
)


def _box(center: Floats, lower: Floats, upper: Floats) -> Region:
    return Region.of(RegionPart(center, lower, upper, np.ones(len(center)), 0.0, NO_BALL, False))


class FormulaParameters(SharedParameters):
    """`chances` has a formula or a number for each of the model's entries."""

    def __init__(self, model: Model, chances: Floats) -> None:
        self.model, self._entries = model, np.flatnonzero(are_formulas(chances))
        self._tape = tape = Tape(chances[self._entries])
        self.names = Labels("parameter", [parameter.name for parameter in tape.parameters])
        self._width = np.diff(tape.box, axis=0)[0]
        above = np.array([parameter.nominal - parameter.low for parameter in tape.parameters])
        self.start = np.divide(above, self._width, 0 * above, where=self._width > 0).clip(0, 1)
        self.region = _box(self.start, 0 * above, 1.0 * (self._width > 0))
        self.stride = float(np.sqrt(len(above))) / 2

    def values_at(self, point: Floats) -> Floats:
        return values_between(self._tape, point)

    def probabilities(self, parameters: Floats) -> Floats:
        chances = np.array(self.model.probability)
        chances[self._entries] = self._tape.values(self.values_at(parameters))
        return normalised(chances, self.model.row_start)

    def _centred(self, gain: Floats) -> Floats:
        start = self.model.row_start
        return (gain - spread(sums(self.model.probability * gain, start), start))[self._entries]

    def _jacobian(self, point: Floats) -> Floats:
        return self._tape.gradients(self.values_at(point)) * self._width

    def pull_back(self, parameters: Floats, gradient: Floats) -> Floats:
        return self._centred(gradient) @ self._jacobian(parameters)

    def project(self, parameters: Floats) -> Floats:
        return np.clip(parameters, self.region.lower, self.region.upper)

    def slopes_by_state(self, gain: Floats, point: Floats) -> Floats:
        found = np.zeros((self.model.state_count, len(point)))
        terms = self._centred(gain)[:, None] * self._jacobian(point)
        np.add.at(found, self.model.entry_state[self._entries], terms)
        return found

    def curvature(self, gain: Floats, region: Region) -> Floats:
        """It is what the remainders lose if that parameter is fixed at its middle."""
        ends, weights = (
            self.values_at(np.array([region.lower, region.upper])),
            np.abs(self._centred(gain)),
        )
        levels = []
        for fixed in np.eye(len(self._width) + 1, len(self._width), dtype=bool):
            found = self._tape.enclosure(*np.where(fixed, ends.mean(axis=0), ends))
            levels.append(weights @ np.fmin(found.remainder, 1.0))
        return np.maximum(levels[-1] - np.array(levels[:-1]), 0.0)

    def on_box(self, region: Region) -> tuple[AffineParameters, Region]:
        model, entries, count = self.model, self._entries, len(self._width)
        found = self._tape.enclosure(*self.values_at(np.array([region.lower, region.upper])))
        is_useless = ~(found.remainder < 0.5)  # a chance is from 0 to 1 in any case
        center, slopes = (
            np.where(is_useless, 0.5, found.center),
            found.slopes * ~is_useless[:, None],
        )
        shift = center - model.probability[entries]
        remainder = np.where(is_useless, 0.5, found.remainder) + 2 * EPSILON * np.abs(shift)
        state = model.entry_state[entries]
        place = np.arange(len(entries)) - np.searchsorted(state, state)
        # The parameters are the sides, then a 1 for the shift to the box's center, then remainders.
        size = count + 2 + int(place.max())
        rows = np.c_[
            np.broadcast_to(np.arange(count + 1), (len(entries), count + 1)), count + 1 + place
        ]
        amounts = np.c_[np.nan_to_num(slopes), shift, remainder].ravel()
        directions = sparse.csc_array(
            (amounts, (rows.ravel(), np.repeat(entries, count + 2))), (size, model.entry_count)
        )
        shifted = 1.0 * (np.arange(size) == count)
        sides = _box(shifted, 2 * shifted - 1, np.ones(size))
        project = partial(np.clip, a_min=sides.lower, a_max=sides.upper)
        return AffineParameters(model, directions, sides, Labels("parameter", size), project), sides

    def chance_ranges(self) -> tuple[Floats, Floats]:
        lower, upper = np.tile(self.model.probability, (2, 1))
        lower[self._entries], upper[self._entries] = hull_of(self._tape, *self._tape.box)
        return lower, upper

    @cached_property
    def fixed_rows(self) -> Bools:
        moving = np.bincount(self.model.entry_row[self._entries], minlength=self.model.row_count)
        return (moving == 0) | (np.diff(self.model.row_start) == 1) | ~self._width.any()

    def description(self, states: Ints) -> SetDescription:
        return SetDescription("formulas", states, True, [self._entries, self._tape], precision=1e-9)  # type: ignore[list-item]
