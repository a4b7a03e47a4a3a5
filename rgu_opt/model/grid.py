"""Continuous fields on a grid. A value is split between its neighbours, which keeps its mean.

Rounding to the nearest point would lose every drift that is less than half a step.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from random import Random
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.identity import is_record, label_of, parts_of
from rgu_opt.support.errors import InputError

_SNAP = 1e-9  # of a step: a value this near to a point is that point


class GridAxes:
    """The points of each continuous field."""

    def __init__(self, points: Any, field_names: Sequence[str] | None) -> None:
        if not isinstance(points, Mapping) or not points:
            raise InputError('grid must map fields to their points, as in {"level": [0, 0.5, 1]}.')
        self.points, self._names = dict[str, list[Any]](), field_names
        for name, given in points.items():
            values = checks.float_array(given, f"the grid of {name!r}")
            if (
                values.ndim != 1
                or len(values) < 2
                or not (np.diff(values) > 0).all()
                or not np.isfinite(values).all()
            ):
                raise InputError(
                    f"the grid of {name!r} needs two or more numbers, in rising order."
                )
            # Or numpy's 0.5650000000000001 would become a state's label.
            listed = np.asarray(given).tolist()
            self.points[str(name)] = [type(point)(f"{point:.15g}") for point in listed]

    def fields_of(self, state: Any) -> dict[str, Any]:
        """The state's continuous fields. A state of another form, such as "failed", has none."""
        if isinstance(state, Real):
            return dict.fromkeys(self.points, state) if len(self.points) == 1 else {}
        parts = parts_of(state)
        if self._names is not None and len(parts) == len(self._names):
            parts = dict(zip(self._names, parts.values(), strict=True))
        return {name: parts[name] for name in self.points if name in parts}

    def _with(self, state: Any, name: str, value: Any) -> Any:
        if isinstance(state, Real):
            return value
        parts = parts_of(state)
        named = self._names is not None and len(parts) == len(self._names)
        key = list(parts)[list(self._names or ()).index(name)] if named else name
        if is_record(state):
            return replace(state, **{key: value})
        values = (parts | {key: value}).values()
        return tuple(values) if type(state) is tuple else type(state)(*values)

    def neighbours(self, state: Any) -> list[tuple[Any, float]]:
        """The states of the grid around this one, each with its share."""
        found = [(state, 1.0)]
        for name, value in self.fields_of(state).items():
            points = self.points[name]
            above = min(max(bisect_left(points, value), 1), len(points) - 1)
            low, high = points[above - 1 : above + 1]
            if not -_SNAP <= (share := (value - low) / (high - low)) <= 1 + _SNAP:
                raise InputError(
                    f"the {name} of state {label_of(state)} is {value:g}, outside its grid from "
                    f"{points[0]:g} to {points[-1]:g}. Widen the grid, or limit the value in step."
                )
            ends = (
                [(low, 1.0)]
                if share <= _SNAP
                else [(high, 1.0)]
                if share >= 1 - _SNAP
                else [(low, 1 - share), (high, share)]
            )
            found = [
                (self._with(point, name, at), mass * part)
                for point, mass in found
                for at, part in ends
            ]
        return found


class TrueDynamics(ABC):
    """The user's own functions, on states that need not be on the grid."""

    @abstractmethod
    def offered(self, state: Any, period: int) -> list[Any]:
        """The state's actions."""

    @abstractmethod
    def has_ended(self, state: Any) -> bool:
        """Whether the state is terminal."""

    @abstractmethod
    def start(self, random: Random) -> Any:
        """Draw a first state."""

    @abstractmethod
    def period(
        self, state: Any, action: Any, period: int, random: Random, draws: Any = None
    ) -> tuple[Any, dict[str, float]]:
        """The next state and the signals. `draws` are recorded ones, in place of random ones."""


class Grid(NamedTuple):
    """What a model on a grid knows of the continuous one."""

    axes: GridAxes
    truth: TrueDynamics

    def allowed(self, state: Any, action: Any, period: int) -> Any:
        """A neighbour's action, or the nearest one that this state offers."""
        offered = self.truth.offered(state, period)
        if action in offered or not offered:
            return action
        if all(isinstance(value, Real) for value in (action, *offered)):
            return min(offered, key=lambda other: abs(other - action))
        return offered[0]
