"""Calls of the user's `step`, whose answers are gathered as arrays."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, product, starmap
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.dynamics.laws import Law
from rgu_opt.model.build.from_lines import ONLY_ACTION
from rgu_opt.model.formula import Formula, numbers_or_formulas
from rgu_opt.model.identity import Numbering, label_of
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.errors import InputError

FORM = 'Return (next_state, {"cost": ...})'
_OWN_FORM = 'Without noise, return a list of (chance, next_state, {"cost": ...})'


class Block(NamedTuple):
    """Rows that share a law: each of the states with each of the actions."""

    states: Sequence[Any]
    actions: Sequence[Any]
    law: Law | None


class Answers(NamedTuple):
    """What `step` returned, line by line in the order of the blocks."""

    successor: list[int] | Ints
    signals: Sequence[Any] | dict[str, Floats]  # each line's mapping, or an array for each signal
    chances: Sequence[Any] = ()  # where `step` gives its own
    counts: Sequence[int] = ()  # and then, per row, its number of lines


def call_text(*arguments: Any) -> str:
    """Name a call of `step` by its arguments, for a message."""
    pairs = zip(("state", "action", "draw"), arguments, strict=False)
    return ", ".join(
        f"{name} {label_of(argument)[:200]}"
        for name, argument in pairs
        if argument is not ONLY_ACTION
    )


def failure(what: str, arguments: Sequence[Any], error: Exception) -> InputError:
    """Return the error for a function of the user's that raised one on these arguments."""
    if isinstance(error, InputError):
        return InputError(f"in {what}, for {call_text(*arguments)}, {error}")
    return InputError(f"{what} failed for {call_text(*arguments)}: {type(error).__name__}: {error}")


def arguments_of(blocks: Sequence[Block]) -> Iterator[tuple[Any, ...]]:
    """Yield the arguments of each call that the blocks need, in order."""
    return chain.from_iterable(
        product(states, actions, *([] if law is None else [law.draws]))
        for states, actions, law in blocks
    )


def nth_call(blocks: Sequence[Block], place: int) -> tuple[Any, ...]:
    """Return the arguments of the call at this place in that order."""
    return next(islice(arguments_of(blocks), place, None))


def _each_answer(step: Callable[..., Any], blocks: Sequence[Block]) -> Iterator[tuple[Any, Any]]:
    """With its arguments. Read each at once: `step` may refill the same dict or list."""
    for arguments in arguments_of(blocks):
        try:
            answer = step(*arguments)
            answer = list(answer) if isinstance(answer, Iterator) else answer
        except Exception as error:
            raise failure("step", arguments, error) from error
        yield arguments, answer


def _is_pair(answer: Any) -> bool:
    return isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping)


def _refuse(arguments: Sequence[Any], answer: Any, cure: str) -> InputError:
    return InputError(f"for {call_text(*arguments)}, step returned {answer!r:.200}. {cure}.")


def number_of(code: Numbering, arguments: Sequence[Any], state: Any) -> int:
    """Number the state that a call returned, or refuse it and name the call."""
    try:
        return code(state)
    except InputError as error:
        raise InputError(f"for {call_text(*arguments)}, {error}") from None
    except (TypeError, ValueError):
        cure = "A state must be hashable: use a tuple or a frozen dataclass"
        raise _refuse(arguments, state, cure) from None


def with_noise(step: Callable[..., Any], blocks: Sequence[Block], code: Numbering) -> Answers:
    """Call `step` for each draw of the noise. `code` numbers each state as it is first met."""
    with suppress(Exception):  # the slow way then names the fault, if it is one
        return _with_the_same_signals(step, blocks, code)
    successors, signals = [], []
    for arguments, answer in _each_answer(step, blocks):
        if not _is_pair(answer):
            raise _refuse(arguments, answer, FORM)
        successors.append(number_of(code, arguments, answer[0]))
        signals.append(dict(answer[1]))
    return Answers(successors, signals)


def _with_the_same_signals(
    step: Callable[..., Any], blocks: Sequence[Block], code: Numbering
) -> Answers:
    """The usual case, in few operations per call. Raises unless all calls have the same signals."""
    names = list(step(*nth_call(blocks, 0))[1].keys())
    successors, values, width, read = [], list[Any](), len(names), itemgetter(*names)
    keep = values.append if width == 1 else values.extend
    numbers = code.by_type
    for state, signals in starmap(step, arguments_of(blocks)):
        successors.append(numbers[type(state)][state])
        keep(read(signals))
        if len(signals) != width:
            raise KeyError("another signal")
    table = np.frombuffer(struct.pack(f"{len(values)}d", *values)).reshape(-1, width)
    return Answers(successors, dict(zip(names, table.T, strict=True)))


def with_own_chances(step: Callable[..., Any], blocks: Sequence[Block], code: Numbering) -> Answers:
    """Call a `step` that lists its outcomes with their chances, and gather its answers."""
    successors, signals, chances, counts = [], [], [], []
    for arguments, answer in _each_answer(step, blocks):
        for chance, state, payments in (outcomes := outcomes_of(arguments, answer)):
            successors.append(number_of(code, arguments, state))
            signals.append(dict(payments))
            chances.append(chance)
        counts.append(len(outcomes))
    return Answers(successors, signals, chances, counts)


def outcomes_of(arguments: Sequence[Any], answer: Any) -> Sequence[Any]:
    """Read the answer of a step without noise, as a list of (chance, next state, signals)."""
    answer = list(answer) if isinstance(answer, Iterator) else answer
    if _is_pair(answer):
        law = answer[0] if isinstance(answer[0], Mapping) else None
        answer = [(1.0, *answer)] if law is None else [(p, to, answer[1]) for to, p in law.items()]
    if isinstance(answer, list | tuple) and answer:
        for outcome in answer:
            if not (
                isinstance(outcome, tuple | list)
                and len(outcome) == 3
                and isinstance(outcome[0], Real | Formula)
                and isinstance(outcome[2], Mapping)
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
                name: np.asarray(array("d", numbers))
                for name, numbers in zip(names, lists, strict=True)
            }
    found: dict[str, Any] = {}
    for name in dict.fromkeys(chain.from_iterable(signals)):
        values = [signal.get(name, 0.0) for signal in signals]
        for line, value in enumerate(values):
            if isinstance(value, Formula):
                continue
            if not isinstance(value, Real | np.bool_) or not -1e300 < value < 1e300:  # type: ignore[operator]
                raise InputError(f"{where(line)}: {name} is {value!r:.60}. Return a finite number.")
        found[name] = np.ma.array(
            numbers_or_formulas(values), mask=[name not in signal for signal in signals]
        )
    return found
