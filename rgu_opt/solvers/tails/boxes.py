"""The boxes into which the thresholds are cut, each with the best bound of any pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rgu_opt.checker.tails.claims import MOST_SPLITS
from rgu_opt.checker.tails.levels import (
    StartValues,
    box_bounds,
    boxes_after,
    is_whole_threshold,
    narrowed_boxes,
)
from rgu_opt.model.running_total import FINEST_BUDGET
from rgu_opt.problem.tails.goals import TailGoals
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.proofs.tails import GridPass, ThresholdBound
from rgu_opt.support.arrays import Floats, Ints

_MOST_PASSES = 40


class PricedPass(NamedTuple):
    prices: Floats
    lower: StartValues
    proof: GridPass


class ThresholdBoxes:
    """`ends` has each box as it is narrowed, (boxes, 2, terms)."""

    def __init__(self, timeline: Timeline, goals: TailGoals) -> None:
        self._timeline, self._goals, self.passes = timeline, goals, list[PricedPass]()
        self._splits = np.empty((0, 3))
        self._whole = boxes_after(self._splits, len(goals.terms))
        self.ends, self._bounds = narrowed_boxes(timeline, goals, self._whole), np.empty((0, 1))
        self._is_whole = is_whole_threshold(timeline, goals)
        self._direct = np.array([term.direct for term in goals.terms])
        # A quantile's limit may be passed by its tolerance, which a policy should not use up.
        self._tolerances = np.zeros(len(goals.terms))
        for place, term in enumerate(goals.terms):
            if term.chance is not None and term.goal and not goals.total.is_whole:
                stated = goals.stated[term.goal]
                self._tolerances[place] = 0.75 * (stated.allowed - stated.limit) / term.direct

    @property
    def bounds(self) -> Floats:
        return self._bounds.max(axis=0, initial=-math.inf)

    @property
    def lower(self) -> float:
        return float(self.bounds.min())

    def best_prices(self, box: int) -> Floats:
        if not self.passes:
            return np.zeros(len(self._goals.rows))
        return self.passes[int(self._bounds[:, box].argmax())].prices

    def _bounds_by(self, priced: PricedPass, ends: Floats) -> Floats:
        return box_bounds(self._goals, priced.prices, priced.lower, ends)

    def add(self, new: PricedPass) -> None:
        """A pass that is the best for no box is dropped, as are those that do least."""
        self.passes = [new, *self.passes]
        self._bounds = np.r_[self._bounds_by(new, self.ends)[None], self._bounds]
        kept = np.unique(self._bounds.argmax(axis=0))
        if len(kept) > _MOST_PASSES:
            needed = self._needed()
            kept = np.union1d(needed, kept[: max(_MOST_PASSES - len(needed), 0)])
        self.passes, self._bounds = [self.passes[place] for place in kept], self._bounds[kept]

    def _needed(self) -> Ints:
        """Few passes that prove the least bound in every box."""
        covers, chosen = self._bounds >= self.lower, list[int]()
        while covers.shape[1]:
            chosen.append(int(covers.sum(axis=1).argmax()))
            covers = covers[:, ~covers[chosen[-1]]]
        return np.array(chosen)

    def proof(self) -> ThresholdBound | None:
        if self.lower == -math.inf:
            return None
        passes = (self.passes[place] for place in self._needed())
        return ThresholdBound(self._splits, [(step.prices, step.proof) for step in passes])

    def thresholds(self, boxes: Ints) -> Floats:
        """The upper corner of each box, or a finite point where it has none."""
        low, high = self.ends[boxes].transpose(1, 0, 2)
        with np.errstate(invalid="ignore"):
            high = high - self._tolerances
            return np.where(
                high < np.inf, high, np.where(low > -np.inf, low + np.abs(low) + 1, 0.0)
            )

    def split(self, boxes: Ints) -> bool:
        """Halve each box along its most costly side, at a round number. False if none can be."""
        low, high = self.ends[boxes].transpose(1, 0, 2)
        with np.errstate(invalid="ignore"):
            finest = 1e-12 * np.nan_to_num(np.abs(high), posinf=0.0) + 1e-100
            finest += 4 * FINEST_BUDGET * self._timeline.total.is_whole
            losses = np.where(high - low > finest, self._direct * (high - low), 0.0)
        can = losses.any(axis=1)
        if not can.any() or len(self._splits) + len(boxes) > MOST_SPLITS:
            return False
        boxes, terms = boxes[can], losses[can].argmax(axis=1)
        at = np.array([_middle(*pair) for pair in self.ends[boxes, :, terms].tolist()])
        at = np.where(
            self._is_whole[terms],
            np.floor(np.minimum(at, self.ends[boxes, 1, terms] - 1)) + 0.5,
            at,
        )
        halves = self._whole[boxes]
        self._whole[boxes, 1, terms] = halves[np.arange(len(at)), 0, terms] = at
        changed = np.r_[boxes, len(self._whole) + np.arange(len(at))]
        self._whole, self._splits = (
            np.r_[self._whole, halves],
            np.r_[self._splits, np.c_[boxes, terms, at]],
        )
        self.ends = narrowed_boxes(self._timeline, self._goals, self._whole)
        self._bounds = np.c_[self._bounds, self._bounds[:, boxes]]
        for bounds, step in zip(self._bounds, self.passes, strict=True):
            bounds[changed] = self._bounds_by(step, self.ends[changed])
        return True


def _middle(low: float, high: float) -> float:
    """A number with few binary digits, so that thresholds fall on whole totals where they can."""
    if low == -math.inf:
        return 0.0 if high > 0 else math.floor(2 * high - 1)
    if high == math.inf:
        return 0.0 if low < 0 else math.ceil(2 * low + 1)
    step = 2.0 ** math.floor(math.log2((high - low) / 2))
    return round((low + high) / 2 / step) * step
