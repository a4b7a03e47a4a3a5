"""Names of states and actions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.model.identity import (
    distinct_in_dicts,
    identity,
    is_compound,
    label_of,
    usual_spelling,
)
from rgu_opt.support.arrays import Ints
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, suggestion

_INFERRED = {int}, {float}, {bool}, {str}, {int, float}


class NumberLabel(int):
    """A label that is a whole number. It equals its text too, so no comparison fails in silence."""

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


class DescribedLabel(str):
    """A label with its state's fields as attributes."""


def header_key(name: str) -> str:
    """What is left of a column's name once case and spacing are ignored."""
    words = unicodedata.normalize("NFKC", name).casefold().split()
    return "".join(letter for letter in "".join(words) if letter not in "_-\ufeff")


def by_name(columns: Mapping[str, Any], name: str) -> Any:
    """Look a column up by its exact name, or by the only one that differs in case or spacing."""
    if name in columns:
        return columns[name]
    similar = [other for other in columns if header_key(other) == header_key(name)]
    return columns[similar[0]] if len(similar) == 1 else None


def unused_name(name: str, taken: Container[str]) -> str:
    """A name of ours gives way to the user's, and gets an underscore."""
    while name in taken:
        name += "_"
    return name


def label_between(state: object, substep: int) -> str:
    """Name a state that a substep is given."""
    return f"{label_of(state)} (before substep {substep})"


def _unique_positions(keys: Iterable[Any]) -> dict[Any, int | None]:
    """None for a key that occurs more than once."""
    found: dict[Any, int | None] = {}
    for position, key in enumerate(keys):
        found[key] = None if key in found else position
    return found


class Labels:
    """Distinct labels in order. A count stands for "0", "1", ..., which are not stored."""

    def __init__(
        self,
        kind: str,
        names: Iterable[object] | int,
        objects: Sequence[Any] = (),
        fields: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        """The first labels may stand for the user's own `objects`, and have `fields`."""
        self.kind, self.objects, self.fields = kind, tuple(objects), fields or {}
        self._names = range(names) if isinstance(names, int) else tuple(map(label_of, names))
        if not isinstance(names, int) and len(self._positions) < len(self):
            repeated = (name for i, name in enumerate(self) if self._positions[name] != i)
            raise InputError(
                f"the {kind} labels repeat {listing(repeated)}. Make them distinct, also as text: "
                "in files, 1 and '1' would be one."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Identities hold only within one process."""
        return {name: value for name, value in vars(self).items() if "_positions" not in name}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self)}

    @cached_property
    def texts(self) -> list[str]:
        return list(self)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, position: int | np.integer) -> str:
        return str(self._names[position])

    def __iter__(self) -> Iterator[str]:
        return map(str, self._names)

    @cached_property
    def _object_positions(self) -> dict[Any, int]:
        return {identity(label): position for position, label in enumerate(self.objects)}

    @cached_property
    def _positions_by_parts(self) -> dict[Any, int | None]:
        return _unique_positions(identity(label, typed=False) for label in self.objects)

    @cached_property
    def _positions_as_printed(self) -> dict[Any, int | None]:
        """By the text that `str` gives, which pandas writes into a file."""
        floats = (f"{label}.0" if type(label) is int else str(label) for label in self.objects)
        return _unique_positions(floats)

    @cached_property
    def _positions_by_spelling(self) -> dict[Any, int | None]:
        return _unique_positions(map(usual_spelling, self))

    @cached_property
    def dict_keys(self) -> Any:
        """As `as_given`, but with text for the objects that a dict would take for one another."""
        return (
            self.as_given
            if len(set(self.objects)) == len(self.objects)
            else distinct_in_dicts(self.as_given)
        )

    @cached_property
    def as_given(self) -> list[Any]:
        """As the user gave them: objects, or else text."""
        return [*self.objects, *self.texts[len(self.objects) :]] if self.objects else self.texts

    @cached_property
    def natural(self) -> list[Any]:
        """As the user's functions and simulators take them: a whole number is one."""
        if self.objects:
            return self.as_given
        numbers = [re.fullmatch(r"(0|-?[1-9][0-9]{0,17})|\([a-z]+\)", name) for name in self]
        if all(numbers):  # but for those that we add, such as (end)
            return [
                NumberLabel(number[1]) if number[1] else number[0] for number in numbers if number
            ]
        described = list(map(DescribedLabel, self)) if self.fields else self.texts
        for name, values in self.fields.items():
            for label, value in zip(described, values, strict=False):
                vars(label)[name] = value
        return described

    def column(self, positions: Ints) -> Any:
        """The labels at these positions as a Series, which keeps each the user's own object."""
        pairs = zip(self.as_given, self, strict=True)
        named = (
            text if isinstance(label, Enum) and label_of(label) != text else label
            for label, text in pairs
        )
        cells = pd.Series(np.fromiter(named, object, len(self))[positions], dtype=object)
        return cells.infer_objects() if set(map(type, cells)) in _INFERRED else cells

    def extended(self, more: Iterable[str]) -> Labels:
        return Labels(self.kind, [*self, *more], self.objects, self.fields)

    def reordered(self, order: Sequence[int]) -> Labels:
        fields = {name: [values[k] for k in order] for name, values in self.fields.items()}
        objects = [self.as_given[k] for k in order] if self.objects else ()
        return Labels(self.kind, [self[k] for k in order], objects, fields)

    def with_fields(self, fields: Mapping[str, Sequence[Any]]) -> Labels:
        names = len(self) if isinstance(self._names, range) else self._names
        return Labels(self.kind, names, self.objects, {**self.fields, **fields})

    def find(self, label: object) -> int | None:
        """The position of an object, or of the text that names it. None if there is none."""
        if self.objects:
            with suppress(KeyError, TypeError):
                return self._object_positions[identity(label)]
        if (position := self._positions.get(text := label_of(label))) is not None:
            return position
        if self.objects and isinstance(label, str) and text in self._positions_as_printed:
            return self._positions_as_printed[text]
        if not is_compound(label):
            return self._positions_by_spelling.get(usual_spelling(text)) if "(" in text else None
        if not self.objects:
            return self._positions_by_spelling.get(usual_spelling(text))
        with suppress(KeyError, TypeError):
            # A plain tuple stands for a named one with its parts, and the other way round.
            parts = identity(label, typed=False)
            if (position := self._positions_by_parts[parts]) is not None and parts in (
                identity(label),
                identity(self.objects[position]),
            ):
                return position
        return None

    def places(self, labels: Iterable[object]) -> Ints | None:
        """None unless each is one of these labels, exactly as it is written."""
        found = list(map(self._positions.get, labels))  # type: ignore[arg-type]
        return None if None in found else np.array(found, dtype=np.int64)

    def index(self, label: object) -> int:
        position = self.find(label)
        if position is None:
            name = label_of(label)
            raise InputError(f"unknown {self.kind} {name!r}. {suggestion(name, self)}")
        return position


def with_states_between(states: Labels, between: Sequence[Iterable[str]]) -> Labels:
    """Add the states that each substep is given. They have no fields."""
    if not between:
        return states
    more = [label_between(label, step) for step, each in enumerate(between, 1) for label in each]
    fields = {name: [*field, *[None] * len(more)] for name, field in states.fields.items()}
    return Labels(states.kind, [*states, *more], states.objects, fields)
