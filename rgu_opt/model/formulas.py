"""The entries of a model whose chances or signals are formulas, and checks over their whole box."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from rgu_opt.model.checks import SUM_TOLERANCE, Namer
from rgu_opt.model.enclosure import Tape
from rgu_opt.model.formula import Formula, are_formulas
from rgu_opt.support.arrays import Floats, Ints, first_true, sums
from rgu_opt.support.errors import InputError

_MOST_BOXES, _MOST_NODES = 2000, 3_000_000  # in one search for a bad point
_SAMPLES = 12
SLIGHT = 1e-9  # by which rounding may take a chance below 0


class Formulas:
    """Each array has an object for each entry: a formula, or a plain number."""

    def __init__(self, chance: Any, signals: Mapping[str, Any]) -> None:
        self.chance, self.signals = chance, dict(signals)

    @cached_property
    def _joined(self) -> Any:
        return np.concatenate([self.chance, *self.signals.values()])

    @cached_property
    def _places(self) -> Ints:
        return np.flatnonzero(are_formulas(self._joined))

    @cached_property
    def tape(self) -> Tape:
        """Its outputs are the formulas among the chances, and then those of each signal."""
        return Tape(self._joined[self._places])

    @cached_property
    def _numbers(self) -> Floats:
        numbers = self._joined.copy()
        numbers[self._places] = 0.0
        return numbers.astype(float)

    def at(self, point: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The chances and the signals at these values of the tape's parameters."""
        values = self._numbers.copy()
        values[self._places] = self.tape.values(point)
        chance, *signals = values.reshape(-1, len(self.chance))
        return chance, dict(zip(self.signals, signals, strict=True))

    def hashed_as(self) -> Any:
        return self.tape, self._places, self._numbers, list(self.signals)

    def __reduce__(self) -> Any:
        """As a tape, since pickle would recurse once for each term of a long sum."""
        return _restored, (self.tape, self._places, self._numbers, list(self.signals))

    def check(self, row_start: Ints, name_entry: Namer) -> None:
        """Refuse a model that is no MDP somewhere in the box, and name that point."""
        tape, size, (lower, upper) = self.tape, len(self.chance), self.tape.box
        names = ["the chance", *self.signals]
        shares = np.random.default_rng(0).random((_SAMPLES, len(lower)))
        for point in lower + np.r_[shares, shares.round(), [0 * lower, 0 * lower + 1]] * (
            upper - lower
        ):
            totals = sums(self.at(point)[0], row_start)
            if (row := first_true(np.abs(totals - 1) > SUM_TOLERANCE)) is not None:
                raise InputError(
                    f"{name_entry(row_start[row])}: at {point_words(tape, point)}, the chances sum "
                    f"to {totals[row]:.9g}. Write the last one as 1 less the others."
                )
        floors = np.where(self._places < size, -SLIGHT, -np.inf)
        refuse_bad_points(
            tape,
            floors,
            lambda k: f"{name_entry(self._places[k] % size)}: {names[self._places[k] // size]}",
        )


def _restored(tape: Tape, places: Ints, numbers: Floats, names: list[str]) -> Formulas:
    joined = numbers.astype(object)
    joined[places] = np.fromiter(tape.formulas(), object, len(places))
    chance, *signals = joined.reshape(len(names) + 1, -1)
    return Formulas(chance, dict(zip(names, signals, strict=True)))


def point_words(tape: Tape, point: Floats) -> str:
    """Name a value of each parameter."""
    return ", ".join(
        f"{parameter.name} = {x:.6g}" for parameter, x in zip(tape.parameters, point, strict=True)
    )


def refuse_bad_points(tape: Tape, floors: Floats, name: Namer) -> None:
    """Search the box for a point at which an output has no value, or is below its floor.

    It is branch and bound, with the most doubtful box first.
    """
    whole, order = tape.box, count()
    boxes: list[tuple[float, int, Floats, Floats]] = [(0.0, next(order), *whole)]
    for _ in range(max(min(_MOST_BOXES, _MOST_NODES // tape.size), 20)):
        if not boxes:
            return
        _, _, lower, upper = heapq.heappop(boxes)
        found = tape.enclosure(lower, upper)
        doubt = np.where(np.isfinite(found.upper - found.lower), floors - found.lower, np.inf)
        if doubt[worst := int(doubt.argmax())] <= 0:
            continue
        middle, slopes = (lower + upper) / 2, found.slopes[worst]
        for point in np.where(slopes > 0, lower, upper), middle, lower:
            values = tape.values(point)
            if (bad := first_true(~(np.isfinite(values) & (values >= floors)))) is not None:
                fault = f"is {values[bad]:.6g}" if np.isfinite(values[bad]) else "has no value"
                raise InputError(
                    f"{name(bad)} {fault} at {point_words(tape, point)}. Narrow the parameters' "
                    "ranges, or correct the formula."
                )
        width = (upper - lower) / np.maximum(whole[1] - whole[0], 1e-300)
        used = np.abs(tape.gradients(middle)[worst]) > 0
        side = np.arange(len(width)) == np.argmax(width * (used | ~used.any()))
        if not np.isfinite(doubt[worst]) and width[side] < 1e-12:
            raise InputError(
                f"{name(worst)} has no limit near {point_words(tape, middle)}. Narrow the "
                "parameters' ranges, so that no divisor can be 0."
            )
        for ends in (lower, np.where(side, middle, upper)), (np.where(side, middle, lower), upper):
            heapq.heappush(boxes, (-doubt[worst], -next(order), *ends))


def ranges_of(values: Any, floor: float, name: Namer) -> tuple[Floats, Floats]:
    """Return ends that hold each number or formula over the whole box.

    It refuses one that falls below the floor.
    """
    places = np.flatnonzero(are_formulas(values))
    lower, upper = (np.where(are_formulas(values), 0.0, values).astype(float) for _ in range(2))
    if len(places):
        tape = Tape(values[places])
        refuse_bad_points(tape, np.full(len(places), floor), lambda k: name(places[k]))
        lower[places], upper[places] = hull_of(tape, *tape.box)
        if (bad := first_true(~np.isfinite(upper - lower))) is not None:
            raise InputError(f"{name(bad)} could not be bounded. Narrow the parameters' ranges.")
    return lower, upper


def hull_of(tape: Tape, lower: Floats, upper: Floats, halvings: int = 4) -> tuple[Floats, Floats]:
    """Return ends that hold each output on a box. Where it is curved, they come from its parts."""
    found, whole = tape.enclosure(lower, upper), tape.box
    if (
        not halvings
        or (
            found.remainder <= 0.01 * (found.upper - found.lower) + 1e-12 * np.abs(found.center)
        ).all()
    ):
        return found.lower, found.upper
    width, middle = (upper - lower) / np.maximum(whole[1] - whole[0], 1e-300), (lower + upper) / 2
    side = np.arange(len(width)) == width.argmax()
    first = hull_of(tape, lower, np.where(side, middle, upper), halvings - 1)
    second = hull_of(tape, np.where(side, middle, lower), upper, halvings - 1)
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])


def formula_keys(signals: Mapping[str, Any]) -> dict[str, Floats]:
    """Number the different formulas of each signal, so that unlike lines are not joined."""
    keys = {}
    for name, values in signals.items():
        if len(places := np.flatnonzero(are_formulas(values))):
            keys[f"\0formula of {name}"] = marks = np.zeros(len(values))
            marks[places] = 1 + Tape(values[places]).outputs
    return keys


def summed(values: Any, group: Ints, fill: Callable[[], Floats]) -> Any:
    """Add up numbers and formulas by group. `fill` gives the sums where all are numbers."""
    found, parts = fill().astype(object), dict[int, list[Formula | float]]()
    for line in np.flatnonzero(np.isin(group, group[are_formulas(values)])).tolist():
        parts.setdefault(int(group[line]), []).append(values[line])
    for place, part in parts.items():
        found[place] = sum(part)
    return found


def values_between(tape: Tape, shares: Floats) -> Floats:
    """Return the parameters at these shares of their ranges. They never fall as a share rises."""
    lower, upper = tape.box
    return np.where(shares >= 1, upper, np.clip(lower + shares * (upper - lower), lower, upper))
