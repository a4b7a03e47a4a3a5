"""From the values at the start to a goal's level, and to bounds on boxes of thresholds.

A payment can only fall as its threshold rises. So on a box from a to b, a priced sum of rows is at
least its constants, plus its direct weights at a, plus its least expected payment at b.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rgu_opt.checker.tails.lookups import (
    PAYOFF_ROUNDING,
    Payoff,
    ValueTable,
    looked_up,
    split_budgets,
)
from rgu_opt.problem.tails.goals import EXCESS, TailGoals
from rgu_opt.problem.tails.product import RunGraph
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.support.arrays import EPSILON, Floats

_LOOKUPS_AT_ONCE = 1_000_000
_PAST_UNDERFLOW = 1e-150  # tiny prices lose their digits, so a smaller excess proves nothing


class StartValues(NamedTuple):
    """What one pass proves of a payoff: from above if `side` is 1, and from below if it is -1."""

    product: RunGraph
    payoff: Payoff
    side: int
    table: ValueTable  # of the first step
    constant: float  # what is paid before any move, and the charge for values that do not settle

    def at(self, budgets: Floats) -> Floats:
        """The expected payoff of runs that start with each of these budgets."""
        roots, weights = self.product.roots, self.product.weights / self.product.weights.sum()
        found, most = [np.empty(0)], _LOOKUPS_AT_ONCE // len(roots) + 1
        for first in range(0, len(budgets), most):
            budget, infinity = split_budgets(np.repeat(budgets[first : first + most], len(roots)))
            nodes = np.resize(roots, len(budget))
            values = looked_up(self.table, self.payoff.ending, nodes, budget, self.side, infinity)
            terms = values[0].reshape(-1, len(roots)) * weights
            size = np.abs(terms).sum(axis=1) + abs(self.constant)
            error = (len(roots) + 8) * EPSILON * size
            found.append(terms.sum(axis=1) + self.constant + self.side * error)
        return np.concatenate(found)

    def at_thresholds(self, thresholds: Floats) -> Floats:
        """For (cases, terms). The budget suits the term that is worst off."""
        ending = self.payoff.ending
        return self.at(budgets_for(thresholds, ending.offsets, ending.weights > 0, self.side))


def budgets_for(thresholds: Floats, offsets: Floats, counted: Floats, side: int) -> Floats:
    """Return the budgets at which no counted term's threshold is on the wrong side."""
    if not counted.any():
        return np.zeros(len(thresholds))
    given, offsets = thresholds[:, counted], offsets[counted]
    with np.errstate(invalid="ignore"):
        part = (found := given - offsets) - given
        lost = (given - (found - part)) - (offsets + part)  # exactly, by Knuth's two-sum
    found = np.where(side * lost < 0, np.nextafter(found, -side * np.inf), found)
    return side * (side * found).min(axis=1)


def _as_decimal(levels: Floats) -> Floats:
    """Three tenths are 0.3, though 3 * 0.1 is not."""
    return np.array([float(f"{level:.15g}") for level in levels.tolist()])


def goal_level(goals: TailGoals, thresholds: Floats, payments: float) -> float:
    """Return a lone goal's guarantee, given a bound on its expected payments at the thresholds."""
    first, *chances = goals.rows
    fixed = zip(goals.terms, thresholds.tolist(), strict=True)
    if any(term.threshold not in (None, threshold) for term, threshold in fixed):
        return math.inf
    direct = first.direct * thresholds
    if chances:
        level = first.constant + direct.sum(keepdims=True)
        level = _as_decimal(level) if goals.total.is_whole else level
        return float(level[0]) if payments <= chances[0].allowed else math.inf
    size = abs(first.constant) + np.abs(direct).sum() + abs(payments)
    return float(first.constant + direct.sum() + payments + PAYOFF_ROUNDING * size)


def narrowed_boxes(timeline: Timeline, goals: TailGoals, boxes: Floats) -> Floats:
    """Return the part of each box, (boxes, 2, terms), in which some best thresholds lie.

    A whole total has whole quantiles. Without ambiguity, a cvar's best threshold is one of them.
    """
    least, most = goals.ranges(*timeline.whole_range)
    low, high = np.maximum(boxes[:, 0], least), np.minimum(boxes[:, 1], most)
    whole = is_whole_threshold(timeline, goals)
    return np.stack([np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)], 1)


def is_whole_threshold(timeline: Timeline, goals: TailGoals) -> Floats:
    """Mark the terms for which only whole thresholds need to be tried."""
    free = np.array([term.threshold is None for term in goals.terms], dtype=bool)
    return free & goals.total.is_whole & ((goals.pays != EXCESS) | timeline.is_fixed)


def _least_on(slopes: Floats, boxes: Floats) -> tuple[Floats, Floats]:
    """Of slopes . z on each box, and the size of its terms."""
    ends = np.where(slopes > 0, boxes[:, 0], np.where(slopes < 0, boxes[:, 1], 0.0))
    return (slopes * ends).sum(axis=1), np.abs(ends)


def box_bounds(goals: TailGoals, prices: Floats, lower: StartValues, boxes: Floats) -> Floats:
    """Bound the objective on each narrowed box. The objective's price is 1, or else 0."""
    ending, rows = lower.payoff.ending, goals.rows
    constants = prices * np.array([(row.constant, -row.allowed) for row in rows]).T
    direct = prices @ np.array([row.direct for row in rows])
    paid, ends = _least_on(direct, boxes)
    if lower.payoff.linear or ending.weights.any():
        expected = lower.at_thresholds(boxes[:, 1])
        size = (direct * ends).sum(axis=1) + np.abs(expected)
        found = paid + expected - PAYOFF_ROUNDING * size
        # Where a threshold may fall for ever, the line below the excess rises as it does.
        slopes = ending.weights * (ending.pays == EXCESS)
        (paid, ends), line = _least_on(direct - slopes, boxes), lower.at(np.array([-np.inf]))
        size = ((direct + slopes) * ends).sum(axis=1) + abs(line) + slopes @ np.abs(ending.offsets)
        found = np.maximum(found, paid + line + slopes @ ending.offsets - PAYOFF_ROUNDING * size)
        found = found + constants.sum() - PAYOFF_ROUNDING * np.abs(constants).sum()
    elif prices[1:].any():
        size = (direct * ends).sum(axis=1) + np.abs(constants).sum()
        found = paid + constants.sum() - PAYOFF_ROUNDING * size
    else:
        found = paid + constants.sum()
        found = _as_decimal(found) if goals.total.is_whole else found
    found = found if prices[0] else np.where(found > _PAST_UNDERFLOW, np.inf, -np.inf)
    return np.where((boxes[:, 0] > boxes[:, 1]).any(axis=1), np.inf, found)


def boxes_after(splits: Floats, count: int) -> Floats:
    """Cut all thresholds up. A split is a box, a term and a place. Its upper half comes last."""
    boxes = np.empty((len(splits) + 1, 2, count))
    boxes[0, 0], boxes[0, 1] = -np.inf, np.inf
    for new, (box, term, at) in enumerate(splits.tolist(), 1):
        boxes[new] = boxes[int(box)]
        boxes[int(box), 1, int(term)] = boxes[new, 0, int(term)] = at
    return boxes
