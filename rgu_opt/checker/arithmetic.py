"""Doubles, or rationals in arrays of objects. The checker's formulas serve both.

In doubles, every sum is charged `rate` times the absolute values of its own terms. So rounding
costs in proportion to the numbers that a step meets, and a certificate gains nothing by choosing
large ones.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import EPSILON, Ints, spread, sums

UNDERFLOW = 1e-290  # below this, rounding is no longer relative

_to_fractions = np.frompyfunc(Fraction, 1, 1)


def rational(numbers: Any) -> Any:
    """Convert numbers to exact fractions."""
    return _to_fractions(np.asarray(numbers).astype(object))


def double(numbers: Any) -> Any:
    """Convert numbers, which may be fractions, to doubles."""
    return np.asarray(numbers, dtype=float)[()]


def step_rounding(model: Model) -> float:
    """Return the rounding of one Bellman step, relative to the absolute values of its terms."""
    return (model.longest_row + model.most_actions + 8) * EPSILON / 2


class Arithmetic:
    """The kind of numbers that a check uses, and the rounding error that it charges a sum."""

    def __init__(self, model: Model, exact: bool) -> None:
        self.exact, self.convert = exact, rational if exact else double
        self.rate = step_rounding(model)

    def error(self, size: Any) -> Any:
        """What a sum is charged, if its terms' absolute values add up to `size`."""
        return 0 if self.exact else self.rate * size + UNDERFLOW * (size > 0)

    def shortfall(self, masses: Any, start: Ints) -> Any:
        """1 less each segment's sum, with all its digits even where the sum is nearly 1."""
        if self.exact:
            return 1 - sums(masses, start)
        coarse = np.rint(masses * 2.0**30) / 2.0**30  # these add up exactly
        return (1 - sums(coarse, start)) - sums(masses - coarse, start)


def distributions(weights: Any, start: Ints) -> Any:
    """Each segment divided by its sum, which must be positive."""
    return weights / spread(sums(weights, start), start)


def crossing(keys: Any, masses: Any, start: Ints, budget: Any, otherwise: Any) -> Any:
    """Find each segment's key at which the masses, from the highest key down, pass the budget.

    The result only chooses a multiplier, and any choice is valid. Exact keys are sorted exactly:
    two huge ones may round to the same double, and choosing the lower would weaken the bound.
    """
    order, masses, budget = -keys, double(masses), double(budget)
    found, lengths = np.array(otherwise), np.diff(start)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        places = start[alike, None] + np.arange(length)
        places = np.take_along_axis(places, np.argsort(order[places], axis=1), axis=1)
        passed = masses[places].cumsum(axis=1) > budget[alike, None]
        first = places[np.arange(len(alike)), passed.argmax(axis=1)]
        found[alike] = np.where(passed.any(axis=1), keys[first], found[alike])
    return found
