"""Branch and bound over the tails' thresholds, on a grid of budgets that is refined as it goes.

Each round takes the box with the least bound. It prices the rows there, makes a lower and an upper
pass, and refines the grid if that is what holds the gap open. One pass serves all thresholds that
differ by a common shift, so with one tail it serves them all.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.bellman.tails.backup import SlotStore, StepOffers
from rgu_opt.bellman.tails.passes import GridPasses, GridValues, first_grids, on_lattice
from rgu_opt.bellman.tails.refinement import GridRefinement
from rgu_opt.checker.fields import Rejected
from rgu_opt.checker.tails.levels import budgets_for
from rgu_opt.checker.tails.lookups import BudgetGrid, Payoff, ValueTable
from rgu_opt.checker.tails.passes import BudgetReplay
from rgu_opt.problem.tails.goals import TailGoals
from rgu_opt.problem.tails.problem import MOST_BUDGETS
from rgu_opt.problem.tails.product import RunGraph
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.solvers.tails.boxes import PricedPass, ThresholdBoxes
from rgu_opt.solvers.tails.mixing import Mixing, best_mixture
from rgu_opt.solvers.tails.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.clock import Clock
from rgu_opt.support.threads import on_threads, shares


def is_accepted(passes: GridPasses, found: GridValues, clock: Clock) -> bool:
    """Say whether a pass proves its values. For runs without end, the checker decides.

    There a cycle at no cost needs exact equalities, which no allowance for rounding can promise.
    """
    if found.start is None or not passes.timeline.is_endless:
        return found.start is not None
    (start, point, value), (product, payoff, side) = found.tables[0], found.start[:3]
    replay = BudgetReplay(passes.timeline, product, payoff, side, StepOffers())
    try:
        return not clock.limit.expired and replay.run([BudgetGrid(start, point)], value) is not None
    except Rejected:
        return False


class ThresholdSearch(ABC):
    """A subclass turns upper passes into guarantees. `value` is its best one."""

    def __init__(
        self, timeline: Timeline, goals: TailGoals, product: RunGraph, store: SlotStore
    ) -> None:
        self.timeline, self.goals, self.passes = (
            timeline,
            goals,
            GridPasses(timeline, product, store),
        )
        self.boxes, self.value, self.is_finished = ThresholdBoxes(timeline, goals), math.inf, False
        self.grids: Sequence[BudgetGrid] = ()
        self.thresholds: Floats | None = None  # of the best guarantee
        self._remembered: Floats | None = None  # by memory: budgets for the first grid
        self._refinement: Callable[[Clock], None] | None = None  # it waits for the next round
        self._last: dict[int, ValueTable] = {}  # by side, of the first step
        self._tried, self._trials, self._rounds = set[Any](), 0, 0  # tried: since the last progress
        self._cuts, self._random = TUNING.first_cuts, np.random.default_rng(0)
        self._has_prices = sum(row.is_random for row in goals.rows) > 1
        self._constants = np.array(
            [row.constant - (row.limit + row.allowed) / 2 for row in goals.rows]
        )
        self._direct = np.array([row.direct for row in goals.rows])

    @property
    def lower(self) -> float:
        return self.boxes.lower

    @abstractmethod
    def _payments(self, thresholds: Floats) -> Floats:
        """(cases, rows, known policies): about each row's expected payments at the thresholds."""

    @abstractmethod
    def _take(self, upper: GridValues, prices: Floats, thresholds: Floats, clock: Clock) -> None:
        """Learn from an upper pass, and try for a better guarantee at any of the thresholds."""

    def _levels(self, low: Floats, high: Floats) -> Floats:
        """(cases, rows, known policies): each row less its limit, relaxed over a box."""
        direct = np.maximum(low, -1e30) @ self._direct.T
        return (self._constants + direct)[..., None] + self._payments(high)

    def _mixed(self, boxes: Ints, relaxed: bool) -> list[Mixing]:
        high = self.boxes.thresholds(boxes)
        return list(
            map(best_mixture, self._levels(self.boxes.ends[boxes, 0] if relaxed else high, high))
        )

    def _weak_boxes(self, most: int, share: float = TUNING.weak_share) -> Ints:
        bounds, lower = self.boxes.bounds, self.lower
        gap = self.value - lower if math.isfinite(self.value - lower) else 0.0
        order = np.argsort(bounds, kind="stable")[:most]
        return order[bounds[order] <= lower + share * gap]

    def _cut_boxes(self, clock: Clock) -> bool:
        """Split weak boxes for as long as that promises more than a pass does."""
        was_cut, is_plain = False, len(self.goals.rows) == 1
        for _ in range(TUNING.cutting_rounds):
            if clock.limit.expired or self.lower == math.inf:
                break
            boxes = self._weak_boxes(TUNING.boxes_at_once if is_plain else TUNING.programs_at_once)
            relaxed, exact = (
                np.array([mixing.level for mixing in self._mixed(boxes, k)]) for k in (True, False)
            )
            with np.errstate(invalid="ignore"):
                gains = (
                    np.minimum(exact, self.value) - relaxed >= relaxed - self.boxes.bounds[boxes]
                )
                losses = np.nan_to_num(
                    np.diff(self.boxes.ends[boxes], axis=1)[:, 0] @ self._direct[0], posinf=np.inf
                )
                gains |= losses > TUNING.widest_box * (self.value - self.boxes.bounds[boxes])
            gains |= np.isinf(self.boxes.ends[boxes]).any(axis=(1, 2)) & (relaxed < self.value)
            if not (gains[0] and self.boxes.split(boxes[gains])):
                break
            was_cut = True
        return was_cut

    def _offsets(self, thresholds: Floats) -> Floats:
        """Budgets count from the first threshold."""
        return thresholds - on_lattice(self.timeline, thresholds[:1])

    def _pass(self, payoff: Payoff, clock: Clock, side: int) -> GridValues | None:
        # Without a discount, a cycle at no cost would keep whatever value it is started from.
        is_warm = self.timeline.loops and not self.timeline.is_endless
        guess = self._last.get(side) if is_warm else None
        if (found := self.passes.run(self.grids, payoff, side, clock, guess)) is not None:
            self._last[side] = found.tables[0]
        return found

    def advance(self, clock: Clock) -> None:
        """Make one round. What it has not proved when the clock expires is lost."""
        refine, self._refinement = self._refinement, None
        if refine is not None:
            refine(clock)
        if (chosen := self._next_pass()) is None:
            self.is_finished = True
            return
        (low, at), promised, prices = chosen
        payoff, gap = Payoff.of(self.goals, prices, self._offsets(at)), self.value - self.lower
        if not self.grids:
            product = self.passes.product
            self.grids = first_grids(self.timeline, product, payoff.ending, self._remembered)
        passes = partial(self._pass, payoff, clock)
        at_once = (
            self.timeline.loops
            and self.timeline.natures[0].compiled
            and len(shares(2, 16 * self.point_count)) > 1
        )
        upper, lower = on_threads(passes, [1, -1]) if at_once else (passes(1), None)
        if upper is not None and upper.start is not None:
            self._take(upper, prices, self._candidates(at), clock)
        if upper is None or (lower := lower or passes(-1)) is None:
            return
        if lower.start is not None and is_accepted(self.passes, lower, clock):
            self.boxes.add(PricedPass(prices, lower.start, lower.proof(self.timeline.loops)))
        self._tried.add(_key(prices, payoff.ending.offsets))
        if lower.start is None or upper.start is None:
            self._sweep_longer()
            return
        if self._cut_boxes(clock):
            self._tried.clear()
            self._take(upper, prices, self._candidates(at), clock)
        reached = prices @ (self._constants + self._direct @ np.maximum(low, -1e30))
        gained = promised - reached - upper.start.at_thresholds(at[None])[0]
        self._refinement = partial(self._refine, lower, upper, at, gained, prices[0])
        if self.value - self.lower < (1 - TUNING.least_gain) * gap:
            self._tried, self._trials = set(), 0

    def _sweep_longer(self) -> None:
        """Without a discount, values may need many sweeps to settle."""
        if self.passes.most_sweeps < TUNING.most_endless_sweeps:
            self.passes.most_sweeps *= 2
            self._tried.clear()

    def _next_pass(self) -> tuple[Floats, float, Floats] | None:
        """A box, the level that the known policies promise there, and the prices of the rows."""
        box, self._rounds = self._weak_boxes(1), self._rounds + 1
        ends = np.array([self.boxes.ends[box[0], 0], self.boxes.thresholds(box)[0]])
        if not self._last:
            return ends, math.inf, np.eye(len(self.goals.rows))[0]
        # The weakest box may hold no good policy, so the best one's thresholds have turns too.
        is_turn = self._has_prices and self.thresholds is not None and self._rounds % 3 == 0
        for tried in [np.array([self.thresholds] * 2)] * is_turn + [ends]:
            _, _, promised, prices = best_mixture(self._levels(tried[:1], tried[1:])[0])
            if _key(prices, self._offsets(tried[1])) not in self._tried:
                return tried, promised, prices
        if not self._has_prices or self._trials == TUNING.price_trials:
            return None
        # Under ambiguity, the prices that are best for policies need not be best for the bound.
        known, gap = self.boxes.best_prices(int(box[0])), self.value - self.lower
        if not (known[0] and known[1:].any()):
            worth = (
                gap / abs(promised) if math.isfinite(gap) and promised and not prices[0] else 1.0
            )
            known = np.r_[1.0, worth * prices[1:]]
        spread, self._trials = 1.5 * 0.75**self._trials, self._trials + 1
        return (
            ends,
            -math.inf,
            known * np.exp(np.r_[0, self._random.normal(0, spread, len(known) - 1)]),
        )

    def _refine(
        self,
        lower: GridValues,
        upper: GridValues,
        at: Floats,
        gained: float,
        price: float,
        clock: Clock,
    ) -> None:
        """`gained` is how far the new policy has beaten the known ones, at the pass's prices."""
        assert lower.start is not None and upper.start is not None
        payoff, starts = lower.start.payoff, [at[None]]
        if len(at) == 1:
            starts.append(
                self.boxes.thresholds(
                    self._weak_boxes(4 * TUNING.boxes_at_once, TUNING.refined_share)
                )
            )
            starts += [] if self.thresholds is None else [self.thresholds[None]]
        ending = payoff.ending
        at, counted = np.concatenate(starts), np.ones(len(at), dtype=bool)
        high, low = (budgets_for(at, ending.offsets, counted, side) for side in (-1, 1))
        apart = float(np.mean(upper.start.at(low) - lower.start.at(high)))
        budgets = np.unique(np.r_[low, high])
        size, gap = float(np.abs(upper.tables[0].value).max()), self.value - self.lower
        if not apart > 0 or self.lower == math.inf:
            return
        is_discounted = self.timeline.loops and not self.timeline.is_endless
        finest = TUNING.finest_sweeps * (self.timeline.repetitions if is_discounted else 10.0)
        wanted = max(TUNING.sweep_share * apart / (size or 1.0), finest)
        if self.timeline.loops and wanted < self.passes.tolerance / 2:
            self.passes.tolerance, self._tried = wanted, set()
        is_fine = price and apart < TUNING.least_grid_share * gap < math.inf
        if (self._has_prices and (gained > apart or is_fine)) or (
            points := self.point_count
        ) > MOST_BUDGETS / 2:
            return
        refinement = GridRefinement(self.passes, payoff, lower, upper, apart / self._cuts)
        if (grids := refinement.grids(budgets, clock)) is None:
            return
        growth = sum(len(grid.point) for grid in grids) / points
        if growth * points > MOST_BUDGETS:
            self._cuts, self._tried = self._cuts / 4, set()
            return
        can_cut_more = growth < TUNING.least_growth and self._cuts < TUNING.most_cuts
        self._cuts *= 3 if can_cut_more else 0.5 if growth > TUNING.most_growth else 1
        if growth > 1:
            self.grids, self._tried = grids, set()

    @property
    def point_count(self) -> int:
        return sum(len(grid.point) for grid in self.grids)

    def _candidates(self, at: Floats) -> Floats:
        """Thresholds at which a guarantee may be best: first those of the weakest boxes."""
        order = np.argsort(bounds := self.boxes.bounds, kind="stable")[: 8 * TUNING.boxes_at_once]
        found = [at[None], self.boxes.thresholds(order[bounds[order] < self.value])]
        return np.concatenate(found if self.thresholds is None else [self.thresholds[None], *found])


def _key(prices: Floats, offsets: Floats) -> tuple[str, ...]:
    return tuple(f"{number:.9g}" for number in (*prices, *offsets))
