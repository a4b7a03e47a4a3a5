"""The nesting of tuples and dataclasses in a value, around its innermost fields: its *leaves*."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.identity import is_record, parts_of, plain

_NUMBERS = {bool, int, float}


class Structure(NamedTuple):
    """The type and the parts of a nested value. That of a leaf has neither."""

    kind: Any = None  # the type of tuple or dataclass. None for a leaf
    parts: tuple[Structure, ...] = ()
    names: tuple[str, ...] = ()

    @property
    def _is_flat_tuple(self) -> bool:
        flat = all(part.kind is None for part in self.parts)
        return flat and self.kind is not None and issubclass(self.kind, tuple)

    def fits_all(self, values: Sequence[Any]) -> bool:
        """A quick test that all the values have this structure. It may miss that they do."""
        if self._is_flat_tuple:
            if set(map(type, values)) != {self.kind} or set(map(len, values)) != {len(self.parts)}:
                return False
            values = list(chain.from_iterable(values))
        elif self.kind is not None:
            return False
        return not any(
            issubclass(kind, tuple) or is_dataclass(kind) for kind in set(map(type, values))
        )

    def leaves_of_each(self, values: Sequence[Any]) -> Iterable[Sequence[Any]]:
        return values if self._is_flat_tuple else map(leaves_of, values)

    def filled(self, leaves: Iterator[Any]) -> Any:
        """A value of this structure, from the next of these leaves."""
        if self.kind is None:
            return next(leaves)
        parts = [part.filled(leaves) for part in self.parts]
        if self.kind is tuple:
            return tuple(parts)
        if issubclass(self.kind, tuple):
            return self.kind(*parts)
        return self.kind(**dict(zip(self.names, parts, strict=True)))

    def each_filled(self, columns: list[list[Any]], count: int) -> list[Any]:
        """`count` values, from a column for each leaf."""
        lines = zip(*columns, strict=True) if columns else [()] * count
        if self._is_flat_tuple:
            return list(lines if self.kind is tuple else starmap(self.kind, lines))
        return [self.filled(iter(line)) for line in lines]

    def named_like(self, other: Structure) -> Structure:
        """With the other's type wherever one of the two is a plain tuple of as many parts."""
        if self.kind is None or len(self.parts) != len(other.parts) or other.kind is None:
            return self
        parts = tuple(map(Structure.named_like, self.parts, other.parts))
        return (other if tuple in (self.kind, other.kind) else self)._replace(parts=parts)


def _is_nested(value: Any) -> bool:
    return isinstance(value, tuple) or is_record(value)


def structure_of(value: Any) -> Structure:
    """Return how the value is nested."""
    if not _is_nested(value):
        return Structure()
    parts = parts_of(value)
    return Structure(type(value), tuple(map(structure_of, parts.values())), tuple(parts))


def leaves_of(value: Any) -> list[Any]:
    """Return the value's innermost fields, in order."""
    if not _is_nested(value):
        return [value]
    return [leaf for part in parts_of(value).values() for leaf in leaves_of(part)]


def column_of(values: Sequence[Any]) -> Any:
    """One array of all the values. numpy would turn a mixture of numbers and texts into texts."""
    if not (kinds := set(map(type, values))) <= _NUMBERS:
        kinds = set(map(type, values := list(map(plain, values))))
    if all(issubclass(kind, int | float) for kind in kinds) or kinds == {str}:
        return np.array(values)
    return np.fromiter(values, object, len(values))
