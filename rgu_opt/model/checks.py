"""Checks that every way of building a model shares."""

import math
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np

from rgu_opt.model.identity import is_compound, is_mapping, label_of
from rgu_opt.model.labels import Labels
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true, maxima, spread, sums
from rgu_opt.support.errors import InputError, located, suggestion, warn

# The excess keeps sums such as 3 x 0.333333, which is off by exactly 1e-6, on the right side.
SUM_TOLERANCE = 1e-6 * (1 + 1e-6)
_ROUNDING = 1e-12
_LIKE_A_RATE = 0.1
LARGEST_NUMBER = 1e100
LONGEST_HORIZON = 100_000

Initial = Mapping[Any, float] | str | Iterable[float] | None
Namer = Callable[[int], str]


def number(value: object, name: str) -> float:
    """Return a finite number as a float, and refuse anything else by its name."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not {value!r}.")
    if not abs(value.item() if isinstance(value, np.generic) else value) <= LARGEST_NUMBER:  # type: ignore[operator]
        raise InputError(f"{name} must be a finite number of at most {LARGEST_NUMBER:g} in size.")
    return float(value)


def whole_number(value: object, name: str, least: int = 0) -> int:
    """Return an integer of at least `least`, and refuse anything else by its name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def float_array(values: Any, name: str) -> Floats:
    """Return the values as an array of floats, or refuse them by their name."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a rectangular array of numbers.") from None


class NoTiming(InputError):
    """A model in steps has neither a discount nor a horizon."""


def checked_discount(discount: object, horizon: object = None) -> float:
    """Return a valid discount. With a horizon it may be left out."""
    if discount is None:
        if horizon is None:
            raise NoTiming("give a discount, such as 0.95, or a horizon. For neither, write 1.")
        return 1.0
    if not 0 < (value := number(discount, "discount")) <= 1:
        raise InputError(
            f"discount must be above 0 and at most 1, not {value:g}. Write, say, 0.95."
        )
    if value <= _LIKE_A_RATE:
        warn(
            f"a discount of {value:g} weighs each step at {value:.0%} of the one before. If it is "
            f"an interest rate, write the factor 1 / (1 + {value:g}) = {1 / (1 + value):.6f}."
        )
    return value


def checked_confidence(confidence: object) -> float:
    """Return a confidence level, which lies strictly between 0 and 1."""
    if not 0 < (value := number(confidence, "confidence")) < 1:
        raise InputError(f"confidence is {confidence}. Write a fraction such as 0.95.")
    return value


def checked_horizon(horizon: object) -> int | None:
    """Return a valid number of periods, or None if there is no horizon."""
    if horizon is None:
        return None
    if isinstance(horizon, float | np.floating) and float(horizon).is_integer():
        horizon = int(horizon)
    if (periods := whole_number(horizon, "horizon", 1)) > LONGEST_HORIZON:
        raise InputError(
            f"the horizon has {periods:,} periods, and the limit is {LONGEST_HORIZON:,}. Use "
            "longer periods, or no horizon with discount = 1."
        )
    return periods


def check_finite(values: Floats, name: str, where: Namer) -> None:
    """Refuse the first value that is not finite or is too large, and name its place."""
    if values.size and not max(values.max(), -values.min()) <= LARGEST_NUMBER:
        bad = int(np.argmax(~(np.abs(values) <= LARGEST_NUMBER)))
        raise InputError(
            f"{where(bad)}: {name} is {values[bad]:g}. "
            f"Write a finite number, of at most {LARGEST_NUMBER:g} in size."
        )


def check_non_negative(values: Floats, name: str, where: Namer) -> None:
    """Refuse the first value that is negative or not finite, and name its place."""
    check_finite(values, name, where)
    if (bad := first_true(values < 0)) is not None:
        raise InputError(f"{where(bad)}: {name} is negative ({values[bad]:g}). Write 0 or more.")


def checked_masses(values: Floats, name: str, where: Namer) -> Floats:
    """Probabilities. One such as 1 - 0.8 - 0.2 may be a rounding below 0, and counts as 0."""
    if values.min(initial=0.0) < 0:
        values = np.where((values < 0) & (values > -_ROUNDING), 0.0, values)
    check_non_negative(values, name, where)
    return values


def check_row_sums(totals: Floats, normalize: bool, where: Namer) -> None:
    """Refuse probabilities that do not sum to 1, unless they may and can be normalised."""
    if not isinstance(normalize, bool | np.bool_):
        raise InputError(f"normalize cannot be {normalize!r}. Give True or False.")
    wrong = totals <= 0 if normalize else np.abs(totals - 1) > SUM_TOLERANCE
    if (bad := first_true(wrong)) is None:
        return
    others = f" ({wrong.sum()} rows are off)" if wrong.sum() > 1 else ""
    cure = "Correct them, or set normalize = true (--normalize) to rescale every row."
    rest = wrong & (np.abs(totals + totals[bad] - 1) <= SUM_TOLERANCE)
    rest[bad] = False
    if (other := first_true(rest)) is not None:
        # Rescaling would hide that a mistyped label has split one row in two.
        cure = f"The rest may be at {where(other)}, so look for a mistyped label first. {cure}"
    if totals[bad] == 0:
        cure = "Give this action a successor, or leave it out; normalize = true cannot help."
    raise InputError(
        f"{where(bad)}: the probabilities sum to {totals[bad]:.9g}, not 1{others}. {cure}"
    )


def checked_bounds(
    lower: Floats, upper: Floats, row_start: Ints, where: Namer
) -> tuple[Floats, Floats]:
    """Refuse an empty interval set. A row that has no mass to spare becomes one point."""
    upper = np.minimum(upper, np.maximum(lower, 1.0))
    low, high = sums(lower, row_start), sums(upper, row_start)
    for side, totals, excess, cure in (
        ("lower", low, low - 1, "Lower them until they sum to at most 1"),
        ("upper", high, 1 - high, "Look for a mistyped label, or raise them to a sum of 1"),
    ):
        if (bad := first_true(excess > SUM_TOLERANCE)) is not None:
            raise InputError(
                f"{where(bad)}: the interval set is empty, as the {side} bounds sum to "
                f"{totals[bad]:.9g}. {cure}; bounds are never normalised."
            )
    full = (low >= 1) | ((high <= 1) & (maxima(upper - lower, row_start) == 0))
    return _pinned(lower, upper, full, lower, row_start)


def attainable_bounds(lower: Floats, upper: Floats, row_start: Ints) -> tuple[Floats, Floats]:
    """A row whose upper bounds sum to 1 or less must meet them, unless it gains a successor."""
    if (short := sums(upper, row_start) <= 1).any():
        short &= maxima(upper - lower, row_start) > 0
    return _pinned(lower, upper, short, upper, row_start)


def _pinned(
    lower: Floats, upper: Floats, rows: Bools, at: Floats, row_start: Ints
) -> tuple[Floats, Floats]:
    if not rows.any():
        return lower, upper
    only, pinned = (
        at / spread(np.where(rows, sums(at, row_start), 1), row_start),
        spread(rows, row_start),
    )
    return np.where(pinned, only, lower), np.where(pinned, only, upper)


def between_bounds(lower: Floats, upper: Floats, row_start: Ints) -> Floats:
    """The kernel that goes the same fraction of the way up every interval of a row."""
    lower, upper = attainable_bounds(lower, upper, row_start)
    low, high = sums(lower, row_start), sums(upper, row_start)
    fraction = np.clip((1 - low) / np.maximum(high - low, 1e-300), 0, 1)
    return lower + spread(fraction, row_start) * (upper - lower)


def terminal_labels(terminal: object, states: Labels | None = None) -> list[str]:
    """List no label, one, or several. A plain tuple is one label if the `states` have it."""
    several = isinstance(terminal, Iterable) and not isinstance(terminal, str)
    if not several or (is_compound(terminal) and type(terminal) not in (tuple, frozenset)):
        return [] if terminal is None else [label_of(terminal)]
    members = [label_of(label) for label in terminal]  # type: ignore[attr-defined]
    if members and is_compound(terminal) and states and states.find(terminal) is not None:
        if all(states.find(label) is not None for label in members):
            raise InputError(
                f"terminal={terminal!r:.80} is a state, and also lists states. Write a list."
            )
        return [label_of(terminal)]
    return members


def terminal_mask(terminal: object, states: Labels) -> Bools:
    """Mark the states that the user names as terminal."""
    mask = np.zeros(len(states), dtype=bool)
    with located("terminal"):
        for label in terminal_labels(terminal, states):
            mask[states.index(label)] = True
    return mask


def _is_one_state(initial: Any, states: Labels) -> bool:
    """A plain tuple that could be a probability for each state is read as that, with a warning."""
    if not isinstance(initial, tuple) or states.find(initial) is None:
        named = is_compound(initial) and type(initial) is not tuple
        return named or isinstance(initial, str | int | np.integer | np.bool_ | Enum)
    fits = type(initial) is tuple and len(initial) == len(states)
    if fits := fits and all(isinstance(mass, Real) for mass in initial) and sum(initial) == 1:
        warn(f"initial is read as probabilities. For the state {initial}, write {{{initial}: 1}}.")
    return not fits


def start_distribution(initial: Any, states: Labels, own_states: int) -> Floats:
    """States past `own_states` are ours, and a uniform start leaves them out."""
    start = np.zeros(len(states))
    with located("initial"):
        if initial is None or (isinstance(initial, str) and initial == "uniform"):
            if initial is not None and states.find(initial) is not None:
                raise InputError(
                    '"uniform" is also a state. For that state, write {"uniform": 1}; for all '
                    "states alike, give each its probability."
                )
            start[:own_states] = 1 / own_states
        elif _is_one_state(initial, states):
            start[states.index(initial)] = 1.0
        elif is_mapping(initial):
            for label, mass in initial.items():
                start[states.index(label)] += number(mass, f"the probability of {label!r}")
        else:
            given = float_array(initial, "the start")
            if given.shape != (own_states,):
                raise InputError(
                    f"expected {own_states} probabilities, one per state, not shape {given.shape}."
                )
            start[:own_states] = given
        start = checked_masses(start, "the probability", lambda state: f"state {states[state]!r}")
        total = math.fsum(start)
        if abs(total - 1) > SUM_TOLERANCE:
            raise InputError(f"the probabilities sum to {total:.9g}. Make them sum to 1.")
    return start / total


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value that is none of the choices, and list them."""
    if not isinstance(value, str) or value not in choices:
        hint = suggestion("", choices)
        raise InputError(f"{name} cannot be {value!r}. {hint}")
