"""The order of the periods that a table names, and what may be wrong with it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, warn

_NUMBER = r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?"
_CYCLES = (
    "january february march april may june july august september october november december",
    "monday tuesday wednesday thursday friday saturday sunday",
    "spring summer autumn winter",
)
# Each name's place in its cycle, and the length of that.
_CALENDAR = {"fall": (2, 4), "sept": (8, 12)} | {
    spelling: (place, len(cycle.split()))
    for cycle in _CYCLES
    for place, name in enumerate(cycle.split())
    for spelling in (name, name[:3])
}
_PER_YEAR = {"h": (2,), "q": (4,), "m": (12,), "w": (52, 53)}
_CURE = "number them, or give the column as an ordered Categorical."
_UNEVEN_DATES = 1.5  # the factor by which steps may differ, as months do
_EACH_IS_ONE = "Each value is one period. If that is wrong, add lines for those between."


def in_order(labels: list[str], categories: Sequence[str] | None, column: str) -> list[str]:
    """The periods in the order of time. `categories` is the column's own order, if it has one."""
    if categories is not None:
        if unknown := [label for label in labels if label not in categories]:
            raise InputError(f"the categories of {column!r} lack {listing(unknown, 3)}. Add them.")
        places = sorted(
            map({category: k for k, category in enumerate(categories)}.__getitem__, labels)
        )
        if skipped := sorted(set(range(places[0], places[-1])) - set(places)):
            names = listing((categories[k] for k in skipped), 3)
            warn(f"no line has the {column} {names}, so that period is skipped. Add its lines.")
        return [categories[place] for place in places]
    words = [label for label in labels if not re.fullmatch(_NUMBER, label)]
    if not words:
        _warn_of_gaps(ordered := sorted(labels, key=float), list(map(float, ordered)), column)
        return ordered
    if len(words) < len(labels):
        raise InputError(
            f"the column {column!r} has numbers, and also {listing(words, 3)}. Write numbers only, "
            "and leave the cell blank in a line that holds in every period."
        )
    return _texts_in_order(labels, column)


def _texts_in_order(labels: list[str], column: str) -> list[str]:
    """Texts sort surely only if they differ in one number, or are dates that open with the year."""
    ordered = sorted(
        labels, key=lambda label: re.sub(r"[0-9]+", lambda run: run[0].zfill(20), label)
    )
    varying = _varying_parts(ordered)
    if any(all(word.casefold() in _CALENDAR for word in words) for words in varying):
        if consecutive := next(filter(_follow_the_calendar, (labels, ordered)), None):
            return consecutive
        raise InputError(
            f"the periods of {column!r} come as {listing(labels, 4)}, which do not follow one "
            f"another in the calendar. Sort the lines by time; or {_CURE}"
        )
    alike = len({re.sub(r"[0-9]+", "0", label) for label in labels}) == 1
    # In "T-2", the dash may be a minus sign.
    signed = ordered != labels and any(re.search(r"(?<![0-9])-[0-9]", label) for label in labels)
    if (dates := _dates(ordered)) is not None:
        _warn_of_gaps(ordered, dates, column, _UNEVEN_DATES)
    elif alike and len(varying) == 1 and not signed:
        _warn_of_gaps(ordered, list(map(float, varying[0])), column)
    elif alike and len(varying) == 2 and all(len(word) == 4 for word in varying[0]):
        _warn_of_gaps(ordered, _counted(ordered[0], *varying), column)
    elif len(labels) > 1:
        order = listing(ordered, 4)
        warn(f"the periods of {column!r} are sorted as text: {order}. If that is wrong, {_CURE}")
    return ordered


def _varying_parts(labels: list[str]) -> list[tuple[str, ...]]:
    """The words and numbers in which the labels differ, each across all labels."""
    parts = [re.findall(r"[0-9]+|[^\W\d_]+", label) for label in labels]
    return [words for words in zip(*parts, strict=False) if len(set(words)) > 1]


def _follow_the_calendar(labels: list[str]) -> bool:
    varying = _varying_parts(labels)
    words = next(words for words in varying if all(word.casefold() in _CALENDAR for word in words))
    places = [_CALENDAR[word.casefold()] for word in words]
    numbers = [list(map(int, words)) for words in varying if "".join(words).isdigit()]
    rising = all(number == sorted(number) for number in numbers)
    return rising and all((a + 1) % size == b for (a, size), (b, _) in pairwise(places))


def _counted(example: str, years: Sequence[str], parts: Sequence[str]) -> list[float]:
    """Periods such as 2030Q4, by their number from the first."""
    letter = re.sub(r"[^a-z]", "", example.casefold())[:1]
    lasts, times = _PER_YEAR.get(letter, (max(map(float, parts)),)), [0.0]
    pairs = zip(map(float, years), map(float, parts), strict=True)
    for (year, part), (next_year, next_part) in pairwise(pairs):
        turns = next_year == year + 1 and part in lasts and next_part <= 1
        times.append(times[-1] + (1 if turns or (next_year, next_part) == (year, part + 1) else 2))
    return times


def keeps_its_order(labels: list[str]) -> bool:
    """Whether periods that are listed in this order are read in it, without a Categorical."""
    with warnings.catch_warnings(), suppress(InputError):
        warnings.simplefilter("ignore")
        return in_order(labels, None, "") == labels
    return False


def _dates(labels: list[str]) -> list[float] | None:
    """In seconds, if all are written as 2030-01-31 or 2030-01."""
    if not all(re.match(r"[0-9]{4}-[0-9]{2}\b", label) for label in labels):
        return None
    dates = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True)
    return None if dates.isna().any() else (dates - dates[0]).total_seconds().tolist()


def _warn_of_gaps(
    labels: list[str], times: list[float], column: str, uneven: float | None = None
) -> None:
    """Steps may differ by the factor `uneven`. Without one, whole numbers go up by 1."""
    if not np.isfinite(times).all() or not len(steps := np.diff(np.clip(times, -1e300, 1e300))):
        return
    usual = steps.min() * (uneven or 1.001)
    if uneven is None and not (np.array(times) % 1).any():
        usual = 1.0
    for (before, after), step in zip(pairwise(labels), steps, strict=True):
        if step > usual:
            warn(f"the {column} jumps from {before} to {after}. {_EACH_IS_ONE}")
            return
