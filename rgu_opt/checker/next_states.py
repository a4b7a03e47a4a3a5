"""The laws of the next state that nature can choose, in each state, once the policy is fixed.

A convex curve that is 0 at the centre of a range lies below the higher of its two secants from
there. So a sum of such curves is at most the highest of some linear functions, one for each choice
of sides, and one Bellman step bounds each of those.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from rgu_opt.checker.steps import Cost, Steps
from rgu_opt.support.arrays import EPSILON, Floats, normalised, offsets, sums

_MOST_SUCCESSORS = 40  # of a state. Each takes two Bellman steps
_MOST_SIDES = 6  # the widest ranges of a state have two secants, and the others one

Curves = Callable[[Floats], Floats]  # of each move's chance: convex, and 0 at the centre


def has_next_state_laws(steps: Steps) -> bool:
    """Say whether the occupancy has mass 1, and a step needs no solver's multipliers."""
    model = steps.model
    if steps.in_differences or steps.exact or not model.support_complete:
        return False
    if any(part.multiplier_count for part in steps.parts):
        return False
    moves = np.unique(model.entry_state.astype(np.int64) * model.state_count + model.successor)
    return bool(np.bincount(moves // model.state_count).max() <= _MOST_SUCCESSORS)


class NextStateLaws:
    """Each move from a state to a state has a range of chances, and a `centre` in it."""

    def __init__(self, steps: Steps, policy: Floats) -> None:
        model, self.steps, self.policy = steps.model, steps, policy
        count = model.state_count
        keys = model.entry_state.astype(np.int64) * count + model.successor
        moves, self.move_of_entry = np.unique(keys, return_inverse=True)
        self.origin, self.target = np.divmod(moves, count)
        self.start = offsets(np.bincount(self.origin, minlength=count))
        self._slot = np.arange(len(moves)) - self.start[self.origin]
        lower, upper = np.empty((2, len(moves)))
        for slot in range(self._slot.max() + 1):
            in_slot = self._slot == slot
            lower[in_slot] = -self._most(-1.0 * in_slot)[self.origin[in_slot]]
            upper[in_slot] = self._most(1.0 * in_slot)[self.origin[in_slot]]
        lower, upper = np.clip(lower, 0, 1), np.clip(upper, 1e-100, 1)
        width = np.maximum(upper - lower, 0) + 1e-100
        share = np.clip((1 - sums(lower, self.start)) / sums(width, self.start), 1e-3, 1)
        self.centre = normalised(lower + share[self.origin] * width, self.start)
        self.lower, self.upper = np.minimum(lower, self.centre), np.maximum(upper, self.centre)

    def dearest_step(self, cost: Cost) -> Floats:
        """Per state: no kernel makes one step cost more."""
        none = [np.empty(0)] * len(self.steps.parts)
        return self.steps.worst_step(cost, self.policy, np.zeros(len(self.start) - 1), none)

    def _most(self, slopes: Floats) -> Floats:
        rows = np.zeros(self.steps.model.row_count)
        return self.dearest_step(Cost(rows, slopes[self.move_of_entry], 0.0, 0.0))

    def around(self, centre: Floats) -> Self:
        """The same laws with another centre, which need not sum to 1."""
        other = copy.copy(self)
        other.centre = np.clip(centre, np.maximum(self.lower, self.centre / 1000), self.upper)
        return other

    def planes(self, curves: Curves) -> Iterator[tuple[Floats, Floats]]:
        """The slopes and levels, per move, of planes whose highest lies above the curves' sum."""
        ends = np.array([self.lower, self.upper])
        heights = np.array([curves(end) for end in ends])
        runs, width = ends - self.centre, ends[1] - ends[0]
        sides = np.divide(heights, runs, out=np.zeros(runs.shape), where=runs != 0)
        across = np.divide(heights[1] - heights[0], width, out=0 * width, where=width > 0)
        rank = np.empty(len(width), dtype=np.int64)
        # In single precision, a replay whose last digits differ has the same order.
        rank[np.lexsort((-heights.max(axis=0).astype(np.float32), self.origin))] = self._slot
        is_split, place = rank < _MOST_SIDES, np.minimum(rank, _MOST_SIDES - 1)
        for choice in itertools.product((False, True), repeat=place.max() + 1):
            slopes = np.where(is_split, np.where(np.array(choice)[place], *sides), across)
            yield slopes, np.where(is_split, -slopes * self.centre, heights[0] - slopes * ends[0])

    def highest(self, curves: Curves, tilt: Floats | float = 0.0) -> Floats:
        """Per state: a bound on the sum of the curves of its chances, plus `tilt . chances`."""
        found = np.full(len(self.start) - 1, -np.inf)
        for slopes, levels in self.planes(curves):
            size = sums((np.abs(slopes) + np.abs(tilt)) * self.upper + np.abs(levels), self.start)
            plane = self._most(slopes + tilt) + sums(levels, self.start)
            found = np.maximum(found, plane + (_MOST_SUCCESSORS + 8) * EPSILON * size)
        return found
