"""Names of states and actions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.errors import InputError, listing, suggestion
from rgu_opt.model.arrays import Ints


def as_label(value: object) -> str:
    """Labels are text, and the number 36 (or 36.0) means "36"."""
    if type(value) is str and value.isascii():
        return value.strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    # An accent may be stored with its letter or after it, and both look the same.
    return unicodedata.normalize("NFC", str(value).strip())


def label_of(value: Any) -> str:
    """Of a user's object. It is the same in every process, and with numpy's numbers too."""
    if type(value) is tuple and set(map(type, value)) <= {int}:
        return str(value)
    return as_label(
        _text(value) if isinstance(value, tuple | frozenset) or is_dataclass(value) else value
    )


def _text(value: Any) -> str:
    if isinstance(value, frozenset):
        return "{" + ", ".join(sorted(map(_text, value))) + "}"
    if hasattr(value, "_fields") or is_dataclass(value):
        parts = ", ".join(f"{name}={_text(own)}" for name, own in parts_of(value).items())
        return f"{type(value).__name__}({parts})"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(_text, value)) + "," * (len(value) == 1) + ")"
    return repr(value.item() if isinstance(value, np.generic) else value)


def parts_of(value: Any) -> dict[str, Any]:
    """The fields of a named tuple or a dataclass, and by position those of a tuple."""
    if is_dataclass(value):
        return {own.name: getattr(value, own.name) for own in fields(value)}
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    return {}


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
    """By its exact name, or by the only name that differs in case or spacing. Else None."""
    if name in columns:
        return columns[name]
    similar = [other for other in columns if header_key(other) == header_key(name)]
    return columns[similar[0]] if len(similar) == 1 else None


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
        self._names = range(names) if isinstance(names, int) else tuple(map(as_label, names))
        if not isinstance(names, int) and len(self._positions) < len(self):
            repeated = (name for i, name in enumerate(self) if self._positions[name] != i)
            raise InputError(f"the {kind} labels repeat {listing(repeated)}. Make them distinct.")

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
        return {own: position for position, own in enumerate(self.objects)}

    @cached_property
    def own(self) -> list[Any]:
        """As the user gave them: objects, or else text."""
        return [*self.objects, *self.texts[len(self.objects) :]] if self.objects else self.texts

    @cached_property
    def natural(self) -> list[Any]:
        """As the user's functions and simulators take them: a whole number is one."""
        if self.objects:
            return self.own
        numbers = [re.fullmatch(r"(0|-?[1-9][0-9]{0,17})|\([a-z]+\)", name) for name in self]
        if all(numbers):  # but for those that we add, such as (end)
            return [NumberLabel(own[1]) if own[1] else own[0] for own in numbers if own]
        described = list(map(DescribedLabel, self)) if self.fields else self.texts
        for name, values in self.fields.items():
            for label, value in zip(described, values, strict=False):
                vars(label)[name] = value
        return described

    def extended(self, more: Iterable[str]) -> Labels:
        return Labels(self.kind, [*self, *more], self.objects, self.fields)

    def reordered(self, order: Sequence[int]) -> Labels:
        fields = {name: [values[k] for k in order] for name, values in self.fields.items()}
        objects = [self.own[k] for k in order] if self.objects else ()
        return Labels(self.kind, [self[k] for k in order], objects, fields)

    def with_fields(self, fields: Mapping[str, Sequence[Any]]) -> Labels:
        names = len(self) if isinstance(self._names, range) else self._names
        return Labels(self.kind, names, self.objects, {**self.fields, **fields})

    def find(self, label: object) -> int | None:
        if self.objects:
            with suppress(KeyError, TypeError):
                return self._object_positions[label]
        return self._positions.get(as_label(label))

    def places(self, labels: Iterable[object]) -> Ints | None:
        """None unless each is one of these labels, exactly as it is written."""
        found = list(map(self._positions.get, labels))  # type: ignore[arg-type]
        return None if None in found else np.array(found, dtype=np.int64)

    def index(self, label: object) -> int:
        position = self.find(label)
        if position is None:
            name = as_label(label)
            raise InputError(f"unknown {self.kind} {name!r}. {suggestion(name, self)}")
        return position
