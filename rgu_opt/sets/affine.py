"""Kernels that are affine in a few parameters which all states share. Not rectangular."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rgu_opt.errors import InputError
from rgu_opt.model import checks
from rgu_opt.model.arrays import Bools, Floats, first_true, maxima, normalised, spread, sums
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.model.parameters import Parameterisation
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.sets.base import AmbiguitySet, Nature


def _not_rectangular() -> NoReturn:
    raise InputError(
        "an AffineKernel ties the states together, so it cannot be combined with other sets or "
        'split by state. Use it alone, with the method "descent-ascent".'
    )


class _Affine(Parameterisation):
    def __init__(self, model: Model, directions: Floats, box: Floats | None, radius: float) -> None:
        self._model, self.directions, self._box, self._radius = model, directions, box, radius
        self.region = np.array([radius]) if box is None else box
        self.start = self.project(np.zeros(len(directions)))
        self.stride = radius if box is None else float(np.linalg.norm(box[1] - box[0])) / 2

    def lowest(self) -> Floats:
        """Each probability's least value over the parameters."""
        if self._box is None:
            return self._model.probability - self._radius * np.linalg.norm(self.directions, axis=0)
        return self._model.probability + (self._box[:, :, None] * self.directions).min(axis=0).sum(
            axis=0
        )

    def probabilities(self, parameters: Floats) -> Floats:
        return normalised(
            self._model.probability + parameters @ self.directions, self._model.row_start
        )

    def pull_back(self, parameters: Floats, gradient: Floats) -> Floats:
        return self.directions @ gradient

    def project(self, parameters: Floats) -> Floats:
        if self._box is not None:
            return np.clip(parameters, *self._box)
        length = float(np.linalg.norm(parameters))
        return parameters * (self._radius / length if length > self._radius else 1.0)


class AffineNature(FixedNature):
    """Its sweeps are those of the nominal kernel, and prove nothing about the set."""

    kind = "affine"
    shared_parameters: _Affine

    def form(self, state: int) -> ConeForm:
        _not_rectangular()

    def fixed_rows(self) -> Bools:
        moved = np.abs(self.shared_parameters.directions).max(axis=0)
        return maxima(moved, self.model.row_start) == 0

    def parameters(self) -> list[Floats]:
        shared = self.shared_parameters
        return [shared.directions, shared.lowest(), shared.region]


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

    _by_constraints = True  # so that a combination asks for its forms, and is refused

    def __post_init__(self) -> None:
        if (self.box is None) == (self.radius is None):
            raise InputError("give an AffineKernel exactly one of box=(lower, upper) and radius=.")
        if self.radius is not None and checks.number(self.radius, "radius") < 0:
            raise InputError(f"radius is negative ({self.radius}). Write 0 or more.")

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        _not_rectangular()

    def _nature(self, model: Model) -> Nature:
        directions = self._per_entry(model)
        drift = np.abs(sums(directions, model.row_start)).max(axis=0)
        if (row := first_true(~(drift <= checks.SUM_TOLERANCE))) is not None:
            raise InputError(
                f"{model.name_row(row)}: a direction does not sum to 0 over the listed successors. "
                "Take from one what it gives to another, and list each successor that it moves."
            )
        nature = AffineNature(model)
        affine = _Affine(model, directions, self._bounds(len(directions)), self.radius or 0.0)
        if (entry := first_true(affine.lowest() < -1e-12)) is not None:
            raise InputError(
                f"{model.name_row(model.entry_row[entry])}: some parameters make a probability "
                "negative. Shrink the box, the radius or the direction."
            )
        nature.shared_parameters = affine
        return nature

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
