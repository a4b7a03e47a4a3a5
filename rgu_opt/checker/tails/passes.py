"""Replays the Bellman steps on a grid of budgets, in blocks of copies of the states.

With a last step, the values are worked out backwards. A step that repeats comes with stored values
v. Under a discount, their largest residual is charged for every step. Without one, let g be what a
run would pay if it ended now. An upper bound needs T v <= v, strictly wherever v < g, so that no
run stays there for ever. A lower bound is the mirror image.

Kernels and multipliers would be too many to store, so they are offered. Nothing rests on an offer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from rgu_opt.checker.steps import Cost, Steps
from rgu_opt.checker.tails.levels import StartValues
from rgu_opt.checker.tails.lookups import (
    PAYOFF_ROUNDING,
    BudgetGrid,
    Payoff,
    ValueTable,
    looked_up,
    paid_at_end,
    split_budgets,
)
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.running_total import budget_after
from rgu_opt.problem.tails.product import Layer, RunGraph
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.support.arrays import Floats, Ints, maxima, offsets, owners, runs, spread
from rgu_opt.support.threads import on_each

_ENTRIES_AT_ONCE = 150_000
NO_VALUES = ValueTable(np.zeros(1, dtype=np.int64), np.empty(0), np.empty(0))


class StepOffer(Protocol):
    """The solvers' help with one step, in which each entry has a given payoff."""

    def kernel(self, nature: Any, policy: Any, payoffs: Floats) -> tuple[Kernel, list[Floats]]:
        """A kernel that is bad for the policy, or with None for all, and its witnesses."""

    def multipliers(self, nature: Any, gains: Floats) -> list[Floats]: ...


def stopping_values(payoff: Payoff, points: Floats, side: int) -> Floats:
    """Return what a run would pay if it ended at each point, rounded to the side."""
    return paid_at_end(payoff.ending, *split_budgets(points), side)


def start_values(
    timeline: Timeline, product: RunGraph, payoff: Payoff, side: int, table: ValueTable, rise: float
) -> StartValues:
    """`rise` is the largest residual of a step that repeats under a discount."""
    charge = side * timeline.repetitions * rise if rise > 0 else 0.0
    return StartValues(product, payoff, side, table, timeline.paid_at_start(payoff.linear) + charge)


class BudgetReplay:
    """Proves one payoff's values on one side."""

    def __init__(
        self, timeline: Timeline, product: RunGraph, payoff: Payoff, side: int, offer: StepOffer
    ) -> None:
        self._timeline, self._product, self._payoff = timeline, product, payoff
        self._side, self._offer, self.largest = side, offer, 0.0

    def run(self, grids: Sequence[BudgetGrid], values: Floats | None) -> StartValues | None:
        """The grids have their ends, if the side needs them. None if the values prove nothing."""
        timeline, side, table, rise = self._timeline, self._side, NO_VALUES, 0.0
        if values is None:
            for now in reversed(range(len(grids))):
                table = ValueTable(*grids[now], self._step(now, grids[now], table))
        else:
            stepped = side * self._step(0, grids[0], table := ValueTable(*grids[0], values))
            if timeline.is_endless:
                may_stay = side * values >= side * stopping_values(self._payoff, table.point, side)
                if not ((stepped < 0) | ((stepped == 0) & may_stay)).all():
                    return None
            else:
                rise = float((stepped - side * values).max())
        if not (np.isfinite(table.value).all() and rise < math.inf):
            return None
        return start_values(timeline, self._product, self._payoff, side, table, rise)

    def _step(self, now: int, grid: BudgetGrid, ahead: ValueTable) -> Floats:
        """T v at each point; without an end or a discount, T v - v."""
        timeline, layer, nodes = self._timeline, self._product.layers[now], owners(grid.start)
        step, side = timeline.steps[now], self._side
        sizes = offsets(np.diff(step.stage.entry_start)[layer.state[nodes]])
        most = _ENTRIES_AT_ONCE if step.nature.compiled else _ENTRIES_AT_ONCE // 100
        ends = np.unique(np.r_[np.searchsorted(sizes, np.arange(0, sizes[-1], most)), len(nodes)])
        costs = timeline.scale(now) * timeline.costs(step, side)
        linear = timeline.linear_costs(now, self._payoff.linear, side)
        ending = self._payoff.ending
        paid = ending.slope * np.abs(costs).max() + ending.jump + np.abs(linear).max(initial=0)
        self.largest = max(self.largest, float(paid))

        def block(queries: slice) -> Floats:
            base = (
                ahead.value[queries]
                if timeline.is_endless
                else np.zeros(queries.stop - queries.start)
            )
            part = layer.of_nodes(nodes[queries])
            with np.errstate(all="ignore"):
                payoffs = self._payoffs(
                    step.stage, part, grid.point[queries], base, costs, linear, ahead
                )
                return self._expected(now, part, payoffs)

        blocks = list(map(slice, ends[:-1].tolist(), ends[1:].tolist()))
        parts = on_each(block, blocks) if step.nature.compiled else list(map(block, blocks))
        found = np.concatenate([np.empty(0), *parts])
        self.largest = max(
            self.largest, np.abs(found).max(initial=0), np.abs(ahead.value).max(initial=0)
        )
        return found

    def _payoffs(
        self,
        stage: Any,
        part: Layer,
        points: Floats,
        base: Floats,
        costs: Floats,
        linear: Floats,
        ahead: ValueTable,
    ) -> Floats:
        """Per move: all that is paid from it on, less `base`, and rounded to the side."""
        ending, side, timeline = self._payoff.ending, self._side, self._timeline
        begins, entries, following = part.moves(stage)
        each = (*split_budgets(points), base, timeline.discounts(stage)[part.state])
        budget, infinity, base, discount = (spread(column, begins[part.start]) for column in each)
        budget = budget_after(budget, costs[entries], discount, side * timeline.total.slack)
        found, live, ended = np.empty(len(entries)), following >= 0, following < 0
        found[ended] = paid_at_end(ending, budget[ended], infinity[ended], side) - base[ended]
        found[live] = looked_up(
            ahead, ending, following[live], budget[live], side, infinity[live], base[live]
        )[0]
        paid = linear[entries] if len(linear) else 0.0
        return discount * found + paid + side * PAYOFF_ROUNDING / 4 * (np.abs(found) + np.abs(paid))

    def _expected(self, now: int, part: Layer, payoffs: Floats) -> Floats:
        """One step of the game, in a copy of each node's state."""
        step = self._timeline.steps[now]
        nature = self._timeline.on_copies(step, part.state)
        model, policy = nature.model, None
        if len(part.share):
            shift = model.state_start[:-1] - step.stage.state_start[part.state]
            rows: Ints = part.row + spread(shift, part.start)
            played = runs(model.row_start[rows], np.diff(model.row_start)[rows])
            policy = np.bincount(rows, part.share, model.row_count)
            payoffs = np.bincount(played, payoffs, model.entry_count)
        steps, nothing = Steps(model, nature.descriptions), np.zeros(model.state_count)
        cost = Cost(np.zeros(model.row_count), payoffs, 0.0, 0)
        if self._side > 0:
            multipliers = self._offer.multipliers(nature, steps.gains(cost, policy, nothing))
            return steps.worst_step(cost, policy, nothing, multipliers)
        kernel = steps.member(*self._offer.kernel(nature, policy, payoffs))
        if policy is None:
            found = steps.best_step(cost, [kernel], nothing, False)
        else:
            found = steps.policy_step(cost, policy, kernel, nothing)
        return found - self._timeline.kernel_error * maxima(np.abs(payoffs), model.entry_start)
