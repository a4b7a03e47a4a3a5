"""A `step` that takes arrays: many states, actions and draws in one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.dynamics.calls import FORM, Answers, Block, failure, nth_call
from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Ints
from rgu_opt.model.labels import parts_of


def _like(model: Any, parts: Sequence[Any]) -> Any:
    if is_dataclass(model) or hasattr(model, "_fields"):
        return type(model)(*parts)
    return tuple(parts) if isinstance(model, tuple) else parts[0]


def _columns(value: Any) -> list[Any]:
    return list(parts_of(value).values()) or [value]


def _arrays(objects: Sequence[Any], places: Ints) -> Any:
    """One object like these, with an array in each field."""
    columns = zip(*map(_columns, objects), strict=True)
    return _like(objects[0], [np.array(own)[places] for own in columns])


def with_arrays(
    step: Callable[..., Any], blocks: Sequence[Block], code: Mapping[Any, int]
) -> Answers:
    lists: list[list[Any]] = [[], [], []]
    places: list[list[Ints]] = [[], [], []]
    for states, actions, law in blocks:
        assert law is not None
        parts = states, actions, law.draws
        grid = np.indices(tuple(map(len, parts)), dtype=np.int32).reshape(3, -1)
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
    key = pd.factorize(key)[0]
    example = np.empty(key.max() + 1, dtype=np.int64)
    example[key] = np.arange(last)
    distinct = zip(*(own[example].tolist() for own in columns), strict=True)
    return Answers(
        np.array([code[_like(lists[0][0], own)] for own in distinct], np.int32)[key], signals
    )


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
        codes = column.astype(np.int64) - int(column.min())
    else:
        codes, found = pd.factorize(column, use_na_sentinel=False)
        width = len(found)
    return (pd.factorize(key)[0] if key.max() >= 2**36 else key) * width + codes
