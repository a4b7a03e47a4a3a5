"""Many states as numbers. Each is a point of a box, which has an axis for each innermost field."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.model.identity import label_of, plain
from rgu_opt.model.labels import Labels
from rgu_opt.model.structure import Structure, leaves_of, structure_of
from rgu_opt.support.arrays import Floats, Ints, distinct

_AT_ONCE = 50_000  # states that are made together
# A table over the whole box needs no search. It is used unless the box is far larger than this.
_SMALL_BOX, _MOST_POINTS_PER_STATE = 4_000_000, 12


class NotStreamable(Exception):
    """The model's transitions must be stored. The message says why, to follow "as"."""


def _is_range(axis: Any) -> bool:
    return axis.dtype.kind == "i" and int(axis[-1]) - int(axis[0]) + 1 == len(axis)


class StateBox:
    """A point's *code* counts through the box, the last field fastest. It is a sum over fields."""

    def __init__(self, structure: Structure, axes: Sequence[Any]) -> None:
        """Each axis has a field's values, in their order."""
        self.structure, self.axes, lengths = structure, tuple(axes), list(map(len, axes))
        self.size = math.prod(lengths)
        if self.size >= 2**62:
            raise NotStreamable("the fields' values have too many combinations to number")
        self.strides = [math.prod(lengths[field + 1 :]) for field in range(len(axes))]

    @staticmethod
    def around(structure: Structure, columns: Sequence[Any]) -> StateBox:
        """The least box that holds these states."""
        return StateBox(structure, [_axis_of(distinct(column)[0], 0) for column in columns])

    def holding(self, columns: Mapping[int, Any]) -> StateBox:
        """This box; or if some fields have values outside it, a larger one with room to spare."""
        axes = list(self.axes)
        for field, values in columns.items():
            axis = axes[field]
            if (axis.dtype.kind == "U") != (values.dtype.kind == "U"):
                raise NotStreamable("a field has both numbers and texts")
            whole = _is_range(axis) and values.dtype.kind in "bi"
            if whole and axis[0] <= values.min() and values.max() <= axis[-1]:
                continue
            joined = np.union1d(axis, distinct(values)[0])
            if len(joined) > len(axis) or joined.dtype.kind != axis.dtype.kind:
                axes[field] = _axis_of(joined, len(joined) // 4 * (len(joined) > 32))
        same = all(new is old for new, old in zip(axes, self.axes, strict=True))
        return self if same else StateBox(self.structure, axes)

    def codes(self, columns: Mapping[int, Any], count: int) -> Ints:
        """The part of the code that these fields give."""
        codes, start = np.zeros(count, dtype=np.int64), 0
        for field, values in columns.items():
            axis, stride = self.axes[field], self.strides[field]
            if _is_range(axis):
                start += int(axis[0]) * stride if axis[0] else 0
                codes += np.multiply(values, stride, dtype=np.int64, casting="unsafe")
            else:
                codes += stride * np.searchsorted(axis, values)
        return codes - np.int64((start + 2**63) % 2**64 - 2**63) if start else codes

    def columns(self, codes: Ints, in_type: Callable[[Any], Any] = np.asarray) -> list[Any]:
        pairs = zip(map(in_type, self.axes), self.strides, strict=True)
        return [axis[codes // stride % len(axis)] for axis, stride in pairs]


def _axis_of(values: Any, spare: int) -> Any:
    """Whole numbers with few gaps become a range, in which a value's place needs no search."""
    if values.dtype.kind not in "biufU" or (values != values).any():
        raise NotStreamable("a field has values that are neither numbers nor texts")
    if values.dtype.kind not in "iu":
        return values
    low, high = int(values[0]), int(values[-1])
    if high - low >= 1.5 * len(values):
        return values.astype(np.int64)
    return np.arange(low - spare * (low < 0), high + spare + 1)


def objects_of(structure: Structure, columns: Sequence[Any]) -> list[Any]:
    """Make the user's states from a column for each field."""
    return structure.each_filled([column.tolist() for column in columns], len(columns[0]))


class StateSpace:
    """Some points of a box, in the order of their codes. A state's *position* is its place in a
    table of values: its code, unless the box is too sparse for that.
    """

    def __init__(self, box: StateBox, codes: Ints) -> None:
        self.box, self.codes = box, codes
        self.is_dense = box.size <= min(_SMALL_BOX + _MOST_POINTS_PER_STATE * len(codes), 2**31 - 1)
        self.table_size = box.size if self.is_dense else len(codes)

    def __len__(self) -> int:
        return len(self.codes)

    def table(self, values: Floats) -> Floats:
        """The states' values, by position."""
        if self.table_size == len(self):
            return values
        table = np.zeros(self.table_size, values.dtype)
        table[self.codes] = values
        return table

    def by_state(self, table: Any) -> Any:
        """The inverse of `table`."""
        return table if self.table_size == len(self) else table[self.codes]

    def states_at(self, positions: Ints) -> Ints:
        dense = self.table_size > len(self)
        return np.searchsorted(self.codes, positions) if dense else positions

    def objects(self, states: Any) -> list[Any]:
        return objects_of(self.box.structure, self.box.columns(self.codes[states]))

    @cached_property
    def _codes_of_values(self) -> list[dict[Any, int]]:
        pairs = zip(self.box.axes, self.box.strides, strict=True)
        return [
            {point: k * stride for k, point in enumerate(axis.tolist())} for axis, stride in pairs
        ]

    def find(self, state: Any) -> int | None:
        """A plain tuple and a named one stand for each other."""
        structure = self.box.structure
        with suppress(KeyError, TypeError):
            if structure_of(state).named_like(structure) == structure:
                pairs = zip(self._codes_of_values, leaves_of(state), strict=True)
                code = sum(known[plain(value)] for known, value in pairs)
                if (place := int(self.codes.searchsorted(code))) < len(self):
                    return place if self.codes[place] == code else None
        return None


class _MadeWhenAsked(Sequence[Any]):
    """Something about each state of a space."""

    def __init__(self, space: StateSpace, of: Callable[[Any], Any] | None = None) -> None:
        self._space, self.of = space, of

    def __len__(self) -> int:
        return len(self._space)

    def __getitem__(self, place: Any) -> Any:
        if not isinstance(place, slice):
            return self._made([place])[0]
        return self._made(place)

    def _made(self, states: Any) -> list[Any]:
        objects = self._space.objects(states)
        return objects if self.of is None else list(map(self.of, objects))

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _AT_ONCE):
            yield from self._made(slice(first, first + _AT_ONCE))


class SpaceLabels(Labels):
    """The labels of a space. Its objects, texts and fields are made only when they are read."""

    def __init__(self, space: StateSpace, fields: Mapping[str, Callable[[Any], Any]]) -> None:
        """`fields` has the function that gives each field's value in a state."""
        made: Any = _MadeWhenAsked(space)
        self.kind, self.space, self.objects = "state", space, made
        self.fields = {name: _MadeWhenAsked(space, field) for name, field in fields.items()}
        self._names = _MadeWhenAsked(space, label_of)  # type: ignore[assignment]
        self.as_given = self.natural = self.dict_keys = made

    def find(self, label: object) -> int | None:
        if (place := self.space.find(label)) is None and isinstance(label, str):
            return self._positions.get(label)
        return place

    def with_fields(self, fields: Mapping[str, Sequence[Any]]) -> Labels:
        other = SpaceLabels(self.space, {})
        other.fields = {**self.fields, **fields}
        return other

    def part(self, states: Ints) -> Labels:
        """The ordinary labels of some of the states."""
        objects = self.space.objects(states)
        fields = {
            name: list(map(field.of, objects))
            if isinstance(field, _MadeWhenAsked) and field.of is not None
            else [field[k] for k in states.tolist()]
            for name, field in self.fields.items()
        }
        return Labels("state", objects, objects, fields)
