"""A `step` that takes arrays: many states, actions and draws in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.dynamics.calls import FORM, Answers, Block, failure, nth_call
from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Ints
from rgu_opt.model.labels import parts_of


def _like(model: Any, parts: Iterable[tuple[Any, ...]]) -> Iterable[Any]:
    """An object of this kind from each tuple of fields."""
    if is_dataclass(model) or hasattr(model, "_fields"):
        return starmap(type(model), parts)
    return parts if isinstance(model, tuple) else map(itemgetter(0), parts)


def _columns(value: Any) -> list[Any]:
    return list(parts_of(value).values()) or [value]


def _arrays(objects: Sequence[Any], places: Ints) -> Any:
    """One object like these, with an array in each field."""
    columns = zip(
        *(objects if isinstance(objects[0], tuple) else map(_columns, objects)), strict=True
    )
    (joined,) = _like(objects[0], [tuple(np.array(own).take(places) for own in columns)])
    return joined


def with_arrays(
    step: Callable[..., Any], blocks: Sequence[Block], code: Mapping[Any, int]
) -> Answers:
    lists: list[list[Any]] = [[], [], []]
    places: list[list[Ints]] = [[], [], []]
    for states, actions, law in blocks:
        assert law is not None
        parts = states, actions, law.draws
        grid = np.indices(tuple(map(len, parts)), dtype=np.intp).reshape(3, -1)
        for own, listed, placed, axis in zip(parts, lists, places, grid, strict=True):
            placed.append(axis + len(listed) if listed else axis)
            listed += own
    lines = [np.concatenate(own) for own in places]

    def called(first: int, last: int) -> Any:
        return step(*(_arrays(own, at[first:last]) for own, at in zip(lists, lines, strict=True)))

    first, last = 0, len(lines[0])
    try:
        answer = called(first, last)
    except Exception as error:
        while last - first > 2:  # one line alone would hide that `step` cannot take arrays
            middle = (first + last) // 2
            try:
                called(first, middle)
                first = middle
            except Exception:
                last = middle
        raise failure(
            "the vectorised step", _failing(called, first, last, blocks), error
        ) from error
    try:
        state, signals = answer
        if len(columns := _columns(state)) != len(_columns(lists[0][0])):
            raise ValueError("the next state has other fields")
        columns = [np.broadcast_to(own, last) for own in columns]
        signals = {name: np.broadcast_to(own, last).astype(float) for name, own in signals.items()}
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"step returned something else than arrays like its own ({error}). {FORM}."
        ) from None
    key = np.zeros(last, dtype=np.int64)
    for column in columns:
        key = _refined(key, column)
    key = key if key.max() < 8 * last else pd.factorize(key)[0]
    example = np.full(key.max() + 1, -1, dtype=np.int32)  # per key: a line that has it
    example[key] = np.arange(last, dtype=np.int32)
    used = np.flatnonzero(example >= 0)
    distinct = zip(*(own[example[used]].tolist() for own in columns), strict=True)
    example[used] = list(map(code.__getitem__, _like(lists[0][0], distinct)))
    return Answers(example.take(key), signals)


def _failing(
    called: Callable[[int, int], Any], first: int, last: int, blocks: Sequence[Block]
) -> Any:
    try:
        called(last - 1, last)
    except Exception:
        first = last - 1
    return nth_call(blocks, first)


def _refined(key: Ints, column: Any) -> Ints:
    """A number per line that tells apart all that `key` does, and the column's values."""
    if column.dtype.kind in "iu" and (width := int(column.max()) - int(column.min()) + 1) < 2**24:
        codes = np.subtract(column, column.min(), dtype=np.int64, casting="unsafe")
    else:
        codes, found = pd.factorize(column, use_na_sentinel=False)
        width = len(found)
    return (pd.factorize(key)[0] if key.max() >= 2**36 else key) * width + codes
