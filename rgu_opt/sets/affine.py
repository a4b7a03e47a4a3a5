"""Kernels that are affine in a few parameters which all states share. Not rectangular."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model import checks
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.region import L2_BALL, NO_BALL, Region, RegionPart
from rgu_opt.oracles.affine import AffineNature, AffineParameters
from rgu_opt.oracles.compiled.box import IntervalNature
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.reductions.base import Reduction
from rgu_opt.sets.base import AmbiguitySet, support_of
from rgu_opt.support.arrays import Floats, first_true, spread, sums
from rgu_opt.support.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class AffineKernel(AmbiguitySet):
    """The nominal kernel plus `sum(parameter[i] * directions[i])`.

    `directions` are names of columns of the transition table, or an array (parameters, S, A, S).
    The parameters lie in `box`, a pair (lower, upper), or in a Euclidean ball of `radius`.
    They are the same in all states and periods.
    """

    directions: Any
    box: tuple[Any, Any] | None = None
    radius: float | None = None

    def __post_init__(self) -> None:
        if (self.box is None) == (self.radius is None):
            raise InputError("give an AffineKernel exactly one of box=(lower, upper) and radius=.")
        if self.radius is not None and checks.number(self.radius, "radius") < 0:
            raise InputError(f"radius is negative ({self.radius}). Write 0 or more.")

    def _nature(self, model: Model) -> AffineNature:
        directions = model.sparse_per_entry(
            lambda model: sparse.csr_array(self._checked(model)), 0.0
        )
        region = self._region(count := directions.shape[0])
        named = isinstance(self.directions, list | tuple) and isinstance(self.directions[0], str)
        names = Labels(
            "parameter", self.directions if named and len(set(self.directions)) == count else count
        )
        parameters = AffineParameters(model, directions, region, names, partial(_projected, region))
        if model.origin is not None:
            return AffineNature(parameters)
        dense = self._per_entry(model)
        return AffineNature(parameters, [dense, self._lowest(model, dense)])

    def _checked(self, model: Model) -> Floats:
        directions = self._per_entry(model)
        drift = np.abs(sums(directions, model.row_start)).max(axis=0)
        if (row := first_true(~(drift <= checks.SUM_TOLERANCE))) is not None:
            raise InputError(
                f"{model.name_row(row)}: a direction does not sum to 0 over the listed successors. "
                "Take from one what it gives to another, and list each successor that it moves."
            )
        if (entry := first_true(self._lowest(model, directions) < -1e-12)) is not None:
            raise InputError(
                f"{model.name_row(model.entry_row[entry])}: some parameters make a probability "
                "negative. Shrink the box, the radius or the direction."
            )
        return directions

    def _lowest(self, model: Model, directions: Floats) -> Floats:
        """Each probability's least value over the parameters."""
        if (box := self._bounds(len(directions))) is None:
            return model.probability - (self.radius or 0.0) * np.linalg.norm(directions, axis=0)
        return model.probability + (box[:, :, None] * directions).min(axis=0).sum(axis=0)

    def _region(self, count: int) -> Region:
        ones, radius = np.ones(count), float(self.radius or 0.0)
        if (box := self._bounds(count)) is not None:
            return Region.of(
                RegionPart(np.clip(0 * ones, *box), box[0], box[1], ones, 0.0, NO_BALL, False)
            )
        ball = L2_BALL if radius else NO_BALL
        return Region.of(
            RegionPart(0 * ones, -radius * ones, radius * ones, ones, radius**2, ball, False)
        )

    def _state_by_state(self, model: Model) -> AmbiguitySet:
        return IntervalsAround(self)

    def _bounds(self, count: int) -> Floats | None:
        if self.box is None:
            return None
        ends = [checks.float_array(end, "box") for end in self.box] if np.iterable(self.box) else []
        if len(ends) == 2 and all(end.shape in ((), (count,)) for end in ends):
            box = np.array([np.broadcast_to(end, count) for end in ends])
            if np.isfinite(box).all() and (box[0] <= box[1]).all():
                return box
        raise InputError(f"box must be (lower, upper), each a number or {count} numbers, in order.")

    def _per_entry(self, model: Model) -> Floats:
        given = [self.directions] if isinstance(self.directions, str) else self.directions
        if isinstance(given, list | tuple) and given and all(isinstance(n, str) for n in given):
            signals = map(model.signal, given)
            return np.array(
                [s.values if s.per_entry else spread(s.values, model.row_start) for s in signals]
            )
        array = checks.float_array(given, "directions")
        shape = model.state_count, len(model.actions), model.state_count
        if array.shape[1:] != shape or not len(array):
            raise InputError(
                f"directions has shape {array.shape}. Give one array of shape {shape} per "
                "parameter, or a list of column names."
            )
        rows = model.entry_row
        return array[:, model.row_state[rows], model.row_action[rows], model.successor]

    def _settings(self) -> dict[str, Any]:
        region = "box" if self.radius is None else "ball"
        return {"set": "affine", "within": region, "rectangular": "non", "support": "listed"}

    def __repr__(self) -> str:
        return f"AffineKernel(box={self.box}, radius={self.radius})"


def _projected(region: Region, point: Floats) -> Floats:
    if region.balls[0] == NO_BALL:
        return np.clip(point, region.lower, region.upper)
    return point * min(1.0, region.upper[0] / max(float(np.linalg.norm(point)), 1e-300))


@dataclass(frozen=True, eq=False)
class IntervalsAround(AmbiguitySet):
    """Each probability lies in the range that it has under shared parameters."""

    shared: AmbiguitySet

    def _listing(self, every: bool) -> Reduction:
        return support_of(self.shared, every)

    def _is_of_rates(self) -> bool:
        return self.shared._is_of_rates()

    def _nature(self, model: Model) -> Nature:
        if self.shared._leaves_alone(model):
            return FixedNature(model)
        nature = self.shared._nature(model)
        assert isinstance(nature, AffineNature)
        lower, upper = nature.parameters.chance_ranges()
        lower, upper = np.clip(lower, 0, nature.center), np.clip(upper, nature.center, 1)
        return IntervalNature(model, *checks.attainable_bounds(lower, upper, model.row_start))

    def _settings(self) -> dict[str, Any]:
        return {"set": "intervals around a shared set", "rectangular": "sa", "support": "listed"}
