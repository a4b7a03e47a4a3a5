"""The total that a run has paid so far, and the budget that this leaves below a threshold.

After a step that pays c, a budget y becomes (y - c) / d. The discount d is 1 unless the budget is
kept in the money of the present period.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import EPSILON, Floats, Ints
from rgu_opt.support.compiling.loops import compiled, inlined
from rgu_opt.support.compiling.primitives import unsigned
from rgu_opt.support.errors import InputError

# Whole costs below this, and budgets below it with 20 binary places, subtract without rounding.
LARGEST_WHOLE, FINEST_BUDGET = 2.0**31, 2.0**-20
_MOST_DECIMALS = 6
ROUNDING = 8 * EPSILON  # of a cost or a budget, relative to the absolute values of its terms

Signals = tuple[tuple[str, float], ...]  # each with its weight


def payments(stage: Model, signals: Signals, discount: float, is_last: bool) -> tuple[Any, Any]:
    """Return each entry's weighted payments, with the final ones, and the size of their terms.

    A run that starts in a terminal state gets its final payment on that state's one entry.
    """
    paid, size = np.zeros((2, stage.entry_count))
    for name, weight in signals:
        final, parts = by_name(stage.final or {}, name), []
        if final is None or by_name({**stage.signals, **stage.unusable}, name) is not None:
            parts.append(stage.entry_signal(name))
        if final is not None:
            ended = stage.always_terminal
            ends = discount * (ended[stage.successor] | is_last)
            ends = np.where(stage.terminal[stage.entry_state], ended[stage.entry_state], ends)
            parts.append(final[stage.original_successor] * ends)
        for part in parts:
            paid, size = paid + weight * part, size + np.abs(weight * part)
    return paid, size * (len(signals) + 1) / 2


class RunningTotal(NamedTuple):
    """A weighted sum of signals, of which a high total is bad. It is counted in `unit`s."""

    signals: Signals
    discount: float
    multiple: float = 1.0  # a unit is this over `divisor`, so that 3 tenths come out as 0.3
    divisor: float = 1.0
    is_whole: bool = False  # True: every cost is a whole number of units, and nothing is rounded

    @property
    def unit(self) -> float:
        return self.multiple / self.divisor

    @property
    def slack(self) -> float:
        """By how much a budget's update is rounded, relative to its terms."""
        return 0.0 if self.is_whole else ROUNDING

    def check_known_in(self, model: Model) -> None:
        """Refuse a signal of which the model does not hold what each move really pays."""
        stages = [stage for stage in model.distinct_stages if stage.formulas]
        varying = {
            name: name for stage in stages if stage.formulas for name in stage.formulas.signals
        }
        for name, _ in self.signals:
            if by_name(varying, name):
                raise InputError(
                    f"{name!r} depends on a parameter, and then its tail, or a policy that "
                    "remembers its total, has no method. Use mdp.sample(...) with Models, or put "
                    "the parameter into the chances alone."
                )
            if by_name({name: name for name in model.averaged}, name):
                raise InputError(
                    f"{name!r} is noisy in the log, and the fitted model has only its means, so "
                    "its tail would come out too thin. Put what it depends on into the state, or "
                    "give its observations as the noise of MDP.from_dynamics."
                )

    def in_units(self, amount: Any, size: Any = 0.0) -> Any:
        """An amount that is whole but for rounding counts as whole, as 0.1 + 0.2 is 3 tenths."""
        units = amount * self.divisor / self.multiple
        near = np.abs(units - np.rint(units)) <= ROUNDING * (size / self.unit + np.abs(units))
        return np.where(near & self.is_whole, np.rint(units), units)[()]

    def costs(self, stage: Model, is_last: bool, side: int) -> Floats:
        """Per entry: rounded up if `side` is 1, and down if it is -1."""
        paid, size = payments(stage, self.signals, self.discount, is_last)
        return self.in_units(paid, size) + side * self.slack * size

    def in_whole_units(self, steps: Iterable[tuple[Model, bool]], length: int) -> RunningTotal:
        """With the largest decimal unit of all costs, if they have one and are not discounted."""
        found = [payments(stage, self.signals, 1.0, is_last) for stage, is_last in steps]
        paid, size = map(np.concatenate, zip(*found, strict=True))
        for decimals in range((_MOST_DECIMALS + 1) * (self.discount == 1)):
            units = (whole := self._replace(divisor=10.0**decimals, is_whole=True)).in_units(
                paid, size
            )
            if size.max() * whole.divisor < 2.0**40 and (units == np.rint(units)).all():
                multiple = float(np.gcd.reduce(units.astype(np.int64)) or 1)
                fits = length * np.abs(units).max() / multiple < LARGEST_WHOLE
                return whole._replace(multiple=multiple) if fits else self
        return self


@inlined
def budget_after(budget: Any, cost: Any, discount: Any, slack: float) -> Any:
    """Return the next budget: rounded down if `slack` is positive, and up if it is negative."""
    rounds = (cost != 0) | (discount != 1)
    return (budget - cost - slack * rounds * (abs(budget) + abs(cost))) / discount


@inlined
def last_at_most(points: Floats, first: int, end: int, budget: float) -> int:
    """Return the last place of a rising run whose point is at most the budget, else the first."""
    while end - first > 1:
        middle = (first + end) >> 1
        is_low = points[unsigned(middle)] <= budget
        first, end = (middle if is_low else first), (end if is_low else middle)
    return first


def located_in(start: Ints, points: Floats, segments: Ints, budgets: Floats) -> Ints:
    """Return `last_at_most` for each budget, within its own segment of the points."""
    found = np.empty(len(budgets), dtype=np.int64)
    starts, owned = (np.array(numbers, dtype=np.int64) for numbers in (start, segments))
    _locate(starts, np.array(points, dtype=float), owned, np.array(budgets, dtype=float), found)
    return found


@compiled(seconds=0.4, per_unit=8e-6, work=lambda *given: len(given[-1]))
def _locate(start: Ints, points: Floats, segments: Ints, budgets: Floats, found: Ints) -> None:
    for place in range(len(found)):
        segment = segments[place]
        found[place] = last_at_most(points, start[segment], start[segment + 1], budgets[place])
