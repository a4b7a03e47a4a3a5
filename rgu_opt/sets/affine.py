"""Kernels that are affine in a few parameters which all states share. Not rectangular."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rgu_opt.errors import InputError
from rgu_opt.model import checks
from rgu_opt.model.arrays import Floats, first_true, spread, sums
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.affine import AffineNature, AffineParameters
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.base import AmbiguitySet


@dataclass(frozen=True, eq=False, repr=False)
class AffineKernel(AmbiguitySet):
    """The nominal kernel plus `sum(parameter[i] * directions[i])`.

    `directions` are names of columns of the transition table, or an array (parameters, S, A, S).
    The parameters lie in `box`, a pair (lower, upper), or in a Euclidean ball of `radius`.
    Only descent-ascent solves it, and `value` and `bound` are None.
    """

    directions: Any
    box: tuple[Any, Any] | None = None
    radius: float | None = None

    def __post_init__(self) -> None:
        if (self.box is None) == (self.radius is None):
            raise InputError("give an AffineKernel exactly one of box=(lower, upper) and radius=.")
        if self.radius is not None and checks.number(self.radius, "radius") < 0:
            raise InputError(f"radius is negative ({self.radius}). Write 0 or more.")

    def _nature(self, model: Model) -> Nature:
        directions = self._per_entry(model)
        drift = np.abs(sums(directions, model.row_start)).max(axis=0)
        if (row := first_true(~(drift <= checks.SUM_TOLERANCE))) is not None:
            raise InputError(
                f"{model.name_row(row)}: a direction does not sum to 0 over the listed successors. "
                "Take from one what it gives to another, and list each successor that it moves."
            )
        affine = AffineParameters(
            model, directions, self._bounds(len(directions)), self.radius or 0.0
        )
        if (entry := first_true(affine.lowest() < -1e-12)) is not None:
            raise InputError(
                f"{model.name_row(model.entry_row[entry])}: some parameters make a probability "
                "negative. Shrink the box, the radius or the direction."
            )
        return AffineNature(model, affine)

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
