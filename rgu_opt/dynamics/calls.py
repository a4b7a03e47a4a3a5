"""Calls of the user's `step`, whose answers are gathered as arrays."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product, starmap
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.dynamics.laws import Law
from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.model.labels import label_of

FORM = 'Return (next_state, {"cost": ...})'
_OWN_FORM = 'Without noise, return a list of (chance, next_state, {"cost": ...})'


class Block(NamedTuple):
    """Rows that share a law: each of the states with each of the actions."""

    states: Sequence[Any]
    actions: Sequence[Any]
    law: Law | None


class Answers(NamedTuple):
    """Per line, in the order of the blocks."""

    successor: list[int] | Ints
    signals: Sequence[Any] | dict[str, Floats]  # each line's mapping, or an array for each signal
    chances: Sequence[Any] = ()  # where `step` gives its own
    counts: Sequence[int] = ()  # and then, per row, its number of lines


def call_text(*arguments: Any) -> str:
    pairs = zip(("state", "action", "draw"), arguments, strict=False)
    return ", ".join(f"{name} {label_of(own)[:200]}" for name, own in pairs)


def failure(what: str, arguments: Sequence[Any], error: Exception) -> InputError:
    return InputError(f"{what} failed for {call_text(*arguments)}: {type(error).__name__}: {error}")


def arguments_of(blocks: Sequence[Block]) -> Iterator[tuple[Any, ...]]:
    return chain.from_iterable(
        product(states, actions, *([] if law is None else [law.draws]))
        for states, actions, law in blocks
    )


def nth_call(blocks: Sequence[Block], place: int) -> tuple[Any, ...]:
    return next(own for count, own in enumerate(arguments_of(blocks)) if count == place)


def _returned(step: Callable[..., Any], blocks: Sequence[Block]) -> list[Any]:
    found: list[Any] = []
    try:
        found.extend(starmap(step, arguments_of(blocks)))  # it keeps what came before an error
    except Exception as error:
        raise failure("step", nth_call(blocks, len(found)), error) from error
    return found


def _is_pair(answer: Any) -> bool:
    return isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping)


def _refuse(arguments: Sequence[Any], answer: Any, cure: str) -> InputError:
    return InputError(f"for {call_text(*arguments)}, step returned {answer!r:.200}. {cure}.")


def _unhashable(state: Any) -> bool:
    try:
        hash(state)
    except TypeError:
        return True
    return False


def _check_states(arguments: Iterator[Any], states: Sequence[Any]) -> None:
    for own, state in zip(arguments, states, strict=False):
        if _unhashable(state):
            raise _refuse(own, state, "A state must be hashable: use a tuple or a frozen dataclass")


def with_noise(
    step: Callable[..., Any], blocks: Sequence[Block], code: Mapping[Any, int]
) -> Answers:
    """`code` numbers each state as it is first asked for."""
    found = _returned(step, blocks)
    with suppress(TypeError, ValueError):
        signals = [own for _, own in found]
        if isinstance(signals[0], Mapping):
            return Answers([code[state] for state, _ in found], signals)
    for arguments, answer in zip(arguments_of(blocks), found, strict=True):
        if not _is_pair(answer):
            raise _refuse(arguments, answer, FORM)
    _check_states(arguments_of(blocks), [state for state, _ in found])
    raise InputError("step returned states that cannot be compared. Use numbers and text in them.")


def with_own_chances(
    step: Callable[..., Any], blocks: Sequence[Block], code: Mapping[Any, int]
) -> Answers:
    def listed(*arguments: Any) -> Any:
        answer = step(*arguments)
        return list(answer) if isinstance(answer, Iterator) else answer

    answers = zip(arguments_of(blocks), _returned(listed, blocks), strict=True)
    rows = list(starmap(_outcomes, answers))
    chances, states, signals = zip(*chain.from_iterable(rows), strict=True)
    try:
        return Answers(list(map(code.__getitem__, states)), signals, chances, list(map(len, rows)))
    except TypeError:
        pairs = zip(arguments_of(blocks), rows, strict=True)
        _check_states((own for own, lines in pairs for _ in lines), states)
        raise


def _outcomes(arguments: Sequence[Any], answer: Any) -> Sequence[Any]:
    if _is_pair(answer):
        law = answer[0] if isinstance(answer[0], Mapping) else None
        answer = [(1.0, *answer)] if law is None else [(p, to, answer[1]) for to, p in law.items()]
    if isinstance(answer, list | tuple) and answer:
        for own in answer:
            if not (
                isinstance(own, tuple | list)
                and len(own) == 3
                and isinstance(own[0], Real)
                and isinstance(own[2], Mapping)
            ):
                break
        else:
            # States 0 and 1 would pass for chances, if they came first.
            swapped = all(type(p) is int and type(to) is float for p, to, _ in answer)
            if not (swapped and len(answer) > 1):
                return answer
    raise _refuse(arguments, answer, _OWN_FORM)


def signal_arrays(signals: Sequence[Any], where: Callable[[int], str]) -> dict[str, Floats]:
    """A signal that some lines leave out is masked there."""
    with suppress(KeyError, TypeError, ValueError, OverflowError, IndexError):
        if sum(map(len, signals)) == len(names := list(signals[0])) * len(signals):
            lists = (list(map(itemgetter(name), signals)) for name in names)
            return {
                name: np.asarray(array("d", own)) for name, own in zip(names, lists, strict=True)
            }
    if (
        bad := next((k for k, own in enumerate(signals) if not isinstance(own, Mapping)), None)
    ) is not None:
        raise InputError(f"{where(bad)}: its signals are {signals[bad]!r:.60}. {FORM}.")
    found: dict[str, Any] = {}
    for name in dict.fromkeys(chain.from_iterable(signals)):
        values = [own.get(name, 0.0) for own in signals]
        for line, value in enumerate(values):
            if not isinstance(value, Real | np.bool_) or not -1e300 < value < 1e300:  # type: ignore[operator]
                raise InputError(f"{where(line)}: {name} is {value!r:.60}. Return a finite number.")
        found[name] = np.ma.array(values, float, mask=[name not in own for own in signals])
    return found
