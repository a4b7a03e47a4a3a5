"""Names of states and actions."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.errors import InputError, listing, suggestion
from rgu_opt.model.arrays import Ints


def as_label(value: object) -> str:
    """Labels are text, and the number 36 (or 36.0) means "36"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    # An accent may be stored with its letter or after it, and both look the same.
    return unicodedata.normalize("NFC", str(value).strip())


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

    def __init__(self, kind: str, names: Iterable[object] | int) -> None:
        self.kind = kind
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

    def find(self, label: object) -> int | None:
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
