"""When two states, actions or draws are the same, and the text that names each.

Two values are the same if Python finds them equal, with two exceptions at any depth. Named tuples
and enumerations of different types differ, and every NaN is the same as every other.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

_SCALARS = frozenset({int, bool, str, type(None)})
_PLAIN = _SCALARS | {float, np.int64, np.float64, np.bool_}
_TYPED, _NAN = object(), object()  # no value of the user's can hold these


class _EnumKey:
    """A member of an enumeration of numbers or texts. It equals its value, and no other member."""

    def __init__(self, member: Enum) -> None:
        self.member = member

    def __hash__(self) -> int:
        return hash(self.member)

    def __eq__(self, other: object) -> bool:
        return self.member is other.member if isinstance(other, _EnumKey) else self.member == other


def identity(value: Any, typed: bool = True) -> Hashable:
    """A key that is equal for two values just when they are the same.

    Unless it is `typed`, a named tuple has the key of the plain tuple of its parts.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, tuple):
        parts = tuple([item if type(item) in _SCALARS else identity(item, typed) for item in value])
        return (_TYPED, kind, parts) if typed and kind is not tuple else parts
    if isinstance(value, float | np.floating):
        return float(value) if value == value else _NAN
    if isinstance(value, frozenset):
        return frozenset([identity(item, typed) for item in value])
    if isinstance(value, Enum):
        return _EnumKey(value) if isinstance(value, int | float | str) else value
    if is_record(value):
        given = tuple([getattr(value, field.name) for field in fields(value) if field.compare])
        if (keys := identity(given, typed)) != given:
            return _TYPED, kind, keys
    return _NAN if kind.__name__ in ("NAType", "NaTType") else value


def is_record(value: Any) -> bool:
    """Whether it is an instance of a dataclass."""
    return is_dataclass(value) and not isinstance(value, type)


def is_compound(value: Any) -> bool:
    """Whether it is one value that is made of others."""
    return isinstance(value, tuple | frozenset) or is_record(value)


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN, or one of pandas' missing values."""
    return value is None or identity(value) is _NAN


def is_mapping(given: Any) -> bool:
    """Whether it is like a dict or a Series. A state with a field named `items` is not."""
    return callable(getattr(type(given), "items", None)) and not is_compound(given)


def plain(value: Any) -> Any:
    """One of numpy's numbers or texts as Python's own."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def parts_of(value: Any) -> dict[str, Any]:
    """The fields of a named tuple or a dataclass, and by position those of a tuple."""
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    if is_record(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {}


def label_of(value: Any) -> str:
    """The text that names a value in tables and files. The number 36, or 36.0, is "36".

    It is the same in every process, and whether the numbers are Python's or numpy's.
    """
    if type(value) is str and value.isascii():
        return value.strip()
    if type(value) is tuple and set(map(type, value)) <= {int}:
        return str(value)
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    # An accent may be stored with its letter or after it, and both look the same.
    return unicodedata.normalize("NFC", (_text if is_compound(value) else str)(value).strip())


def _text(value: Any) -> str:
    if isinstance(value, frozenset):
        return "{" + ", ".join(sorted(map(_text, value))) + "}"
    if hasattr(value, "_fields") or is_record(value):
        parts = ", ".join(f"{name}={_text(part)}" for name, part in parts_of(value).items())
        return f"{type(value).__name__}({parts})"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(_text, value)) + "," * (len(value) == 1) + ")"
    return repr(value.item() if isinstance(value, np.generic) else value)


def distinct_in_dicts(values: Sequence[Any]) -> Sequence[Any]:
    """The values, with text in the place of those that a dict would wrongly take for one.

    If there are none such, this is the same object.
    """
    if not any(
        issubclass(kind, tuple | Enum | frozenset) or is_dataclass(kind)
        for kind in set(map(type, values))
    ):
        return values
    keys: dict[Any, Any] = {}
    clashing = {value for value in values if keys.setdefault(value, key := identity(value)) != key}
    return (
        [label_of(value) if value in clashing else value for value in values]
        if clashing
        else values
    )


_SPELLINGS = re.compile(
    r"""(?P<quoted>'[^']*'|"[^"]*")|\bnp\.\w+\((?P<wrapped>[^()]*)\)|"""
    r"""\b(?:np\.)?(?P<truth>True|False)_?\b|(?<![\w.])(?P<whole>[0-9]+)\.0\b|\s+"""
)


def usual_spelling(label: str) -> str:
    """The label of a tuple, without what differs between the labels of equal ones.

    That is how a number is written, as in (1.0, True) or (np.int64(1), 1), and the spaces.
    """

    def spelled(found: re.Match[str]) -> str:
        if found["wrapped"]:
            return _SPELLINGS.sub(spelled, found["wrapped"])
        if found["truth"]:
            return str(int(found["truth"] == "True"))
        return found["quoted"] or found["whole"] or ""

    return _SPELLINGS.sub(spelled, label) if label.endswith((")", "}")) else label


class _Lookup(dict[Any, Any]):
    """A dict that asks a function for the keys that it lacks."""

    def __init__(self, missing: Callable[[Any], Any]) -> None:
        self._missing = missing

    def __missing__(self, key: Any) -> Any:
        return self._missing(key)


class Numbering:
    """Gives each distinct value the next number when it is first asked for.

    `by_type[type(value)][value]` is the number too. For a known value without nested parts, it
    runs no Python code, which matters as it is asked once for every transition.
    """

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self.listed: list[Any] = []
        self._numbers: dict[Hashable, int] = {}
        self._nested: dict[Any, tuple[int, Any]] = {}  # by Python's equality, with the first value
        self.by_type = _Lookup(lambda kind: self.by_type.setdefault(kind, _Lookup(self._number)))
        for value in values:
            self(value)

    def __len__(self) -> int:
        return len(self.listed)

    def __call__(self, value: Any) -> int:
        return self.by_type[type(value)][value]

    def _new_number(self, value: Any, key: Hashable) -> int:
        self.listed.append(value)
        return len(self) - 1

    def _number(self, value: Any) -> int:
        if isinstance(value, tuple):
            number, known = self._nested.get(value, (0, None))
            if _of_the_same_types(value, known):
                return number
        if (number := self._numbers.get(key := identity(value), -1)) < 0:
            number = self._numbers[key] = self._new_number(value, key)
        parts = (
            value if isinstance(value, tuple | frozenset) else parts_of(value).values() or [value]
        )
        if set(map(type, parts)) <= _SCALARS or all(map(_equals_only_itself, parts)):
            self.by_type[type(value)][value] = number
        elif isinstance(value, tuple) and len(self._nested) <= len(
            self._numbers
        ):  # NaNs never match
            self._nested.setdefault(value, (number, value))
        return number


def _of_the_same_types(first: Any, second: Any) -> bool:
    """Of a tuple and one that is equal to it: a quick test that they are the same."""
    if type(first) is not type(second):
        return False
    for place, label in enumerate(first):
        if label is second[place] or type(label) in _PLAIN:
            continue
        if not (isinstance(label, tuple) and _of_the_same_types(label, second[place])):
            return False
    return True


def _equals_only_itself(part: Any) -> bool:
    """Whether Python's equality of this part is already the rule above."""
    if isinstance(part, Enum):
        return not isinstance(part, int | float | str)
    return part is None or not (is_compound(part) or is_missing(part))
