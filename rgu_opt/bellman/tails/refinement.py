"""Refines a grid of budgets where runs go.

The gap between the upper and the lower value at the start is at most the sum of all lookups' own
errors, each weighted by the chance that a run makes it. Those runs follow the policy that is best
for the lower values, and the kernel that is worst for the upper ones. So cells are cut where that
weighted error is large. A cut into n pieces divides it by n, which makes n its square root.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.bellman.settings import TUNING
from rgu_opt.bellman.tails.backup import Backup
from rgu_opt.bellman.tails.loops import Collected
from rgu_opt.bellman.tails.passes import GridPasses, GridValues, chosen_layer, grid_of, on_lattice
from rgu_opt.checker.tails.lookups import BudgetGrid, Payoff, ValueTable, looked_up
from rgu_opt.model.running_total import budget_after, located_in
from rgu_opt.support.arrays import Floats, Ints, owners, runs, spread, sums, thinned
from rgu_opt.support.clock import Clock
from rgu_opt.support.work import ARRAY_NUMBER, count_work


class Arrivals(NamedTuple):
    """Moves into a layer's nodes. Their budgets are rounded down in `low`, and up in `high`."""

    source: Ints
    node: Ints
    low: Floats
    high: Floats
    mass: Floats


class GridRefinement:
    """`threshold` is the weighted error from which a cell is cut."""

    def __init__(
        self,
        passes: GridPasses,
        payoff: Payoff,
        lower: GridValues,
        upper: GridValues,
        threshold: float,
    ) -> None:
        self._passes, self._timeline, self._payoff = passes, passes.timeline, payoff
        self._lower, self._upper, self._threshold = lower.tables, upper.tables, threshold
        self._grids = lower.grids

    def grids(self, budgets: Floats, clock: Clock) -> list[BudgetGrid] | None:
        """For runs that start with any of these budgets. None if the time runs out."""
        product, grids = self._passes.product, list(self._grids)
        start = np.repeat(on_lattice(self._timeline, budgets), len(product.roots))
        nodes, mass = (np.resize(array, len(start)) for array in (product.roots, product.weights))
        arrivals = Arrivals(0 * nodes, nodes, start, start, mass / len(budgets))
        if self._timeline.loops:
            return self._of_one_step(arrivals, clock)
        for now in range(len(grids)):
            grids[now] = self._cut(now, arrivals)
            places, share = _neighbours(grids[now], arrivals)
            mass = np.bincount(places, share, len(grids[now].point))
            if now + 1 == len(grids) or not len(points := np.flatnonzero(mass)):
                break
            most = max(TUNING.least_sampled_moves, TUNING.sampled_moves_per_point * len(mass))
            width = 1 if product.memories else TUNING.actions_in_doubt
            stage = self._timeline.steps[now].stage
            kept, kept_mass = thinned(
                mass[points], most * stage.row_count // (width * stage.entry_count) + 1
            )
            mass[points := points[kept]] = kept_mass
            if (moves := self._moves(now, grids[now], points, clock)) is None:
                return None
            arrivals = moves._replace(mass=moves.mass * mass[moves.source])
        return grids

    def _of_one_step(self, first: Arrivals, clock: Clock) -> list[BudgetGrid] | None:
        grid, count = self._grids[0], len(self._grids[0].point)
        if (moves := self._moves(0, grid, np.arange(count), clock)) is None:
            return None
        places, share = _neighbours(grid, moves)
        flow = sparse.csr_array((share, (places, np.tile(moves.source, 2))), (count, count))
        visits = mass = np.bincount(*_neighbours(grid, first), count)
        for _ in range(TUNING.most_flow_steps):
            visits = visits + (mass := flow @ mass)
            count_work(ARRAY_NUMBER * flow.nnz / 4)
            if mass.sum() < TUNING.least_flow:
                break
        moves = moves._replace(mass=moves.mass * visits[moves.source])
        return [self._cut(0, Arrivals(*map(np.concatenate, zip(first, moves, strict=True))))]

    def _moves(self, now: int, grid: BudgetGrid, points: Ints, clock: Clock) -> Arrivals | None:
        """From some points of a grid. Each mass is a discounted chance."""
        timeline, payoff, store = self._timeline, self._payoff, self._passes.store
        step, later, layer = (
            timeline.steps[now],
            timeline.after(now),
            self._passes.product.layers[now],
        )
        nodes, budgets = owners(grid.start)[points], grid.point[points]
        if len(layer.share):
            layer = layer.of_nodes(nodes)
        else:
            backup = Backup(timeline, store, now, layer, nodes, budgets)
            if (found := backup.run(self._lower[later], payoff, -1, clock, "shares")) is None:
                return None
            upper = looked_up(self._upper[now], payoff.ending, nodes, budgets, 1)[0]
            layer = chosen_layer(backup, _with_rivals(found, upper))
        backup = Backup(timeline, store, now, layer, np.arange(len(nodes)), budgets)
        if (found := backup.run(self._upper[later], payoff, 1, clock, "kernel")) is None:
            return None
        begins, entries, following = layer.moves(step.stage)
        mass = found.kernel * spread(layer.share, begins)
        visited = np.flatnonzero((mass > 0) & (following >= 0))
        query, entries = owners(begins[layer.start])[visited], entries[visited]
        discount = timeline.discounts(step.stage)[layer.state[query]]
        low, high = (
            budget_after(
                budgets[query],
                timeline.scale(now) * timeline.costs(step, side)[entries],
                discount,
                side * timeline.total.slack,
            )
            for side in (1, -1)
        )
        count_work(30 * ARRAY_NUMBER * len(visited))
        return Arrivals(
            points[query], following[visited].astype(np.int64), low, high, mass[visited] * discount
        )

    def _cut(self, now: int, arrivals: Arrivals) -> BudgetGrid:
        """The grid, with more points in the cells whose weighted error passes the threshold."""
        table, grid, ending = self._lower[now], self._grids[now], self._payoff.ending
        _, node, low, high, mass = arrivals
        finite = ValueTable(*grid, table.value[np.isfinite(table.point)])
        above = looked_up(finite, ending, node, low, 1)[0]
        below = looked_up(table, ending, node, high, -1)[0]
        error = mass * np.maximum(above - below - 1e-11 * np.abs(above), 0.0)
        # Lower values that are still flat show no error, so the upper ones are asked too.
        values = table.value.copy()
        values[np.isfinite(table.point)] = self._upper[now].value
        above = looked_up(self._upper[now], ending, node, low, 1)[0]
        below = looked_up(table._replace(value=values), ending, node, high, -1)[0]
        error = (error + mass * np.maximum(above - below - 1e-8 * np.abs(above), 0.0)) / 2
        cell = located_in(table.start, table.point, node, low)
        errors = np.bincount(cell, error, len(table.point))
        worst = np.zeros(len(errors))
        np.maximum.at(worst, cell, error)
        # The move with the largest error gets a point of its own, and the others line up with it.
        coarse = np.flatnonzero((errors[cell] > self._threshold) & (error == worst[cell]))
        cell, first = np.unique(cell[coarse], return_index=True)
        coarse, left, right = coarse[first], table.point[cell], table.point[cell + 1]
        pieces = np.minimum(np.ceil(np.sqrt(errors[cell] / self._threshold)), TUNING.most_pieces)
        is_open = np.isinf(right - left)
        left, right = (np.where(is_open, low[coarse], end) for end in (left, right))
        width = np.where(is_open, 1.0, (right - left) / pieces)
        width = np.ceil(width) if self._timeline.total.is_whole else width
        below, above = (
            np.floor(apart / width).astype(np.int64)
            for apart in (low[coarse] - left, right - low[coarse])
        )
        counts = np.maximum(below + above + 1, 1)
        points = np.repeat(low[coarse], counts) + runs(-below, counts) * np.repeat(width, counts)
        nodes = np.repeat(node[coarse], counts)
        if (
            ending.jump
        ):  # a chance may jump between a budget that is rounded down and one rounded up
            nodes, points = np.r_[nodes, node[coarse]], np.r_[points, high[coarse]]
        if not len(points):
            return grid
        points = np.r_[grid.point, on_lattice(self._timeline, points)]
        return grid_of(np.r_[owners(grid.start), nodes], points, len(grid.start) - 1)


def _with_rivals(lower: Collected, upper: Floats) -> Floats:
    """The best actions' shares, mixed with those of others that the values do not rule out yet."""
    target = lower.value + TUNING.doubt * (upper - lower.value)
    leads = np.maximum(spread(target, lower.start) - lower.row_value, 0.0)
    total = spread(sums(leads, lower.start), lower.start)
    leads = leads / np.where(total > 0, total, 1.0)
    return lower.share + leads * (leads > TUNING.least_lead)


def _neighbours(grid: BudgetGrid, arrivals: Arrivals) -> tuple[Ints, Floats]:
    """Each mass is shared between the points on either side, and the nearer one gets more."""
    left = located_in(*grid, arrivals.node, arrivals.low)
    right = np.minimum(left + 1, grid.start[arrivals.node + 1] - 1)
    width = grid.point[right] - grid.point[left]
    far = np.clip((arrivals.low - grid.point[left]) / np.where(width > 0, width, np.inf), 0, 1)
    return np.r_[left, right], np.r_[arrivals.mass * (1 - far), arrivals.mass * far]
