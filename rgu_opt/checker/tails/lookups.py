"""What a run pays at its end, and what values on a grid of budgets prove between its points.

A value falls as the budget rises: with a slope of at most `slope`, and by jumps of at most `jump`
in all. It need not be convex, so nothing is interpolated. Any one point p gives a bound at y:

    V(y) <= V(p) + slope (p - y)^+           for a chance, only if p <= y
    V(y) >= V(p) - slope (y - p)^+ - jump [y > p]

Lower values have two more points. At plus infinity no tail is paid. At minus infinity each excess
(X - y)^+ is taken as X - y, which makes the value a line in y, and its point holds that line at 0.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.running_total import located_in
from rgu_opt.problem.tails.goals import EXCESS, FROM, LinearTerms, TailGoals
from rgu_opt.support.arrays import EPSILON, Floats, Ints
from rgu_opt.support.work import ARRAY_CALL, ARRAY_NUMBER, count_work

PAYOFF_ROUNDING = 16 * EPSILON  # relative to the absolute values of a payoff's terms


class Ending(NamedTuple):
    """A run that ends with the budget y has passed term k's threshold by -(y + offsets[k])."""

    pays: Ints
    weights: Floats
    offsets: Floats
    slope: float
    jump: float
    ceiling: float  # the most that can be paid, if that is one chance and nothing else


class Payoff(NamedTuple):
    """A weighted sum of rows, without their constants and thresholds."""

    linear: LinearTerms
    ending: Ending

    @staticmethod
    def of(goals: TailGoals, prices: Floats, offsets: Floats) -> Payoff:
        priced = list(zip(prices.tolist(), goals.rows, strict=True))
        linear = tuple((p * weight, atom) for p, row in priced if p for weight, atom in row.linear)
        weights = prices @ np.array([row.weights for row in goals.rows])
        slope, jump = (
            float(weights[kind].sum()) for kind in (goals.pays == EXCESS, goals.pays > EXCESS)
        )
        ceiling = -np.inf if linear or slope or not jump else jump
        return Payoff(linear, Ending(goals.pays, weights, np.array(offsets), slope, jump, ceiling))


class BudgetGrid(NamedTuple):
    """Each node of a layer has a rising run of budgets."""

    start: Ints
    point: Floats

    def with_ends(self) -> BudgetGrid:
        """With minus and plus infinity around each node's points."""
        start = self.start + 2 * np.arange(len(self.start))
        point = np.zeros(start[-1])
        point[start[:-1]], point[start[1:] - 1] = -np.inf, np.inf
        point[point == 0] = self.point
        return BudgetGrid(start, point)

    def on_side(self, side: int) -> BudgetGrid:
        return self if side > 0 else self.with_ends()


class ValueTable(NamedTuple):
    start: Ints
    point: Floats
    value: Floats


def split_budgets(points: Floats) -> tuple[Floats, Ints]:
    """Return the budgets with 0 at the infinite points, and the sign of those infinities."""
    infinite = np.isinf(points)
    return np.where(infinite, 0.0, points), (np.sign(points) * infinite).astype(np.int64)


def paid_at_end(ending: Ending, budget: Floats, infinity: Any, side: int) -> Floats:
    """Return what runs that end with these budgets pay, rounded to the side."""
    paid, size = np.zeros((2, len(budget)))
    for pays, weight, offset in zip(*ending[:3], strict=True):
        passed = -(budget + offset)
        if pays == EXCESS:
            payment = np.where(infinity, passed * (infinity < 0), np.maximum(passed, 0.0))
        else:
            payment = 1.0 * ((passed >= 0 if pays == FROM else passed > 0) & (infinity == 0))
        paid, size = paid + weight * payment, size + weight * np.abs(payment)
    return paid + side * PAYOFF_ROUNDING * size


def looked_up(
    table: ValueTable,
    ending: Ending,
    nodes: Ints,
    budget: Floats,
    side: int,
    infinity: Any = 0,
    base: Any = 0.0,
) -> tuple[Floats, Ints]:
    """Bound each node's value at a budget, less `base`. Return the points that did it too."""
    count_work(12 * (ARRAY_CALL + ARRAY_NUMBER * len(nodes)))
    first, last = table.start[nodes], table.start[nodes + 1] - 1
    left = located_in(table.start, table.point, nodes, budget).clip(first, last)
    right = left if side > 0 and ending.jump else np.minimum(left + 1, last)
    if np.any(infinity):
        left, right = (
            np.select([infinity < 0, infinity > 0], [first, last], place) for place in (left, right)
        )

    def bound_by(place: Ints) -> Floats:
        point, value = table.point[place], table.value[place] - base
        apart = np.maximum(side * (point - budget), 0.0)
        if side > 0:
            charge = ending.slope * apart
            found = value + charge + PAYOFF_ROUNDING * (np.abs(value) + charge)
            return np.where(apart > 0, np.maximum(found, ending.ceiling - base), found)
        is_line = point == -np.inf
        charge = ending.slope * np.where(is_line, budget, apart)
        charge = charge + ending.jump * ((apart > 0) & ~is_line)
        return value - charge - PAYOFF_ROUNDING * (np.abs(value) + np.abs(charge))

    by_left, by_right = bound_by(left), bound_by(right)
    is_right = side * by_right < side * by_left
    return np.where(is_right, by_right, by_left), np.where(is_right, right, left)
