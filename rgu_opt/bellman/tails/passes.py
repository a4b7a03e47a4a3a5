"""A payoff's values on a grid of budgets, from above and below, as the checker replays them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.settings import TUNING
from rgu_opt.bellman.tails.backup import Backup, SlotStore
from rgu_opt.bellman.tails.loops import Collected
from rgu_opt.checker.tails.levels import StartValues
from rgu_opt.checker.tails.lookups import (
    BudgetGrid,
    Ending,
    Payoff,
    ValueTable,
    looked_up,
    split_budgets,
)
from rgu_opt.checker.tails.passes import NO_VALUES, start_values, stopping_values
from rgu_opt.model.running_total import FINEST_BUDGET, LARGEST_WHOLE
from rgu_opt.policies.memories import Groups, Memories
from rgu_opt.problem.tails.goals import EXCESS
from rgu_opt.problem.tails.product import Layer, RunGraph
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.proofs.tails import GridPass
from rgu_opt.support.arrays import Floats, Ints, normalised, offsets, owners
from rgu_opt.support.clock import Clock
from rgu_opt.support.work import ARRAY_NUMBER, count_work


class GridValues(NamedTuple):
    """One pass. `start` is None if its values prove nothing."""

    grids: Sequence[BudgetGrid]  # without their ends
    tables: list[ValueTable]
    start: StartValues | None
    choices: list[Layer]  # of an upper pass with a free policy: a node for each point

    def proof(self, loops: bool) -> GridPass:
        assert self.start is not None
        values = self.tables[0].value if loops else None
        return GridPass(self.start.payoff.ending.offsets, self.grids, values)


def on_lattice(timeline: Timeline, budgets: Floats) -> Floats:
    """Round budgets so that whole costs subtract from them exactly."""
    if not timeline.total.is_whole:
        return budgets
    return np.rint(np.clip(budgets, -LARGEST_WHOLE, LARGEST_WHOLE) / FINEST_BUDGET) * FINEST_BUDGET


def grid_of(nodes: Ints, points: Floats, count: int) -> BudgetGrid:
    """Put points in order, and drop those that repeat."""
    count_work(12 * ARRAY_NUMBER * len(points))
    order = np.lexsort((points, nodes))
    nodes, points = nodes[order], points[order] + 0.0
    new = np.r_[True, (np.diff(nodes) != 0) | (np.diff(points) != 0)][: len(nodes)]
    return BudgetGrid(np.searchsorted(nodes[new], np.arange(count + 1)), points[new])


def first_grids(
    timeline: Timeline, product: RunGraph, ending: Ending, known: Floats | None
) -> list[BudgetGrid]:
    """Points from where a tail is sure to be paid to where it need not be. `known` are by memory.

    A small problem gets evenly spaced ones between them too.
    """
    offsets, has_chance = ending.offsets, bool((ending.pays > EXCESS).any())
    pairs = zip(timeline.steps, product.layers, strict=True)
    moves = sum(
        int(np.diff(step.stage.row_start)[layer.row].sum()) + 8 * len(layer.state)
        for step, layer in pairs
    )
    work = (
        TUNING.first_grid_moves
        / (10 if timeline.loops else 1)
        / (1 if timeline.natures[0].compiled else 300)
    )
    shares, grids = (
        np.linspace(0, 1, min(int(work / moves), TUNING.most_first_points))[1:-1, None],
        [],
    )
    for now, layer in enumerate(product.layers):
        points = np.zeros((1, len(layer.state)))
        if len(offsets):
            least, most, sure = (end[layer.state] for end in timeline.ranges[now])
            below = least - timeline.total.is_whole - offsets.max()
            points = np.array([below, most - offsets.min(), sure - offsets.min()])
            points = np.where(np.isfinite(points), points, -offsets.min())
            between = points[0] + shares * (points[2] - points[0])
            points = np.r_[points, np.rint(between) if timeline.total.is_whole else between]
            if has_chance and not timeline.total.is_whole:
                # The lowest point stands for all lower budgets. A run may end just at the least
                # total, and so not pass it.
                size = np.abs(points[:3]).max(axis=0)
                points = np.r_[points, points[:1] - np.maximum(1e-9 * size, 1e-100)]
        if known is not None and product.memories is not None:
            points = np.r_[points, known[None, product.memories[now]]]
        nodes = np.resize(np.arange(len(layer.state)), points.size)
        grids.append(grid_of(nodes, on_lattice(timeline, points.ravel()), len(layer.state)))
    return grids


def memory_grids(policy: Memories, product: RunGraph) -> list[BudgetGrid]:
    """Give each node one point, which is the budget that the policy remembers there."""
    assert product.memories is not None
    return [
        BudgetGrid(np.arange(len(memory) + 1), policy.budget[memory]) for memory in product.memories
    ]


class GridPasses:
    """Works out values on one timeline and one graph."""

    def __init__(self, timeline: Timeline, product: RunGraph, store: SlotStore) -> None:
        self.timeline, self.product, self.store = timeline, product, store
        self.tolerance = TUNING.first_sweep_tolerance  # relative, of a step that repeats
        self.most_sweeps = TUNING.first_endless_sweeps
        self.slack = TUNING.slack_in_falling_values

    def backup(self, now: int, grid: BudgetGrid, side: int) -> Backup:
        """The two sides of a step that repeats may run at once, so each has slots of its own."""
        layer, store = (
            self.product.layers[now],
            self.store.twin if side < 0 and self.timeline.loops else self.store,
        )
        return Backup(self.timeline, store, now, layer, owners(grid.start), grid.point)

    def run(
        self,
        grids: Sequence[BudgetGrid],
        payoff: Payoff,
        side: int,
        clock: Clock,
        guess: ValueTable | None = None,
    ) -> GridValues | None:
        """None if the time runs out. A step that repeats starts from the `guess`."""
        if not self.timeline.loops:
            return self._backwards(grids, payoff, side, clock)
        backup = self.backup(0, grid := grids[0].on_side(side), side)
        table = ValueTable(*grid, self._first_values(grid, payoff, side, guess))
        settle = self._settled_for_ever if self.timeline.is_endless else self._settled
        if (found := self._step(backup, table, payoff, side, clock)) is None:
            return None
        table, found, rise = settle(backup, table, found, payoff, side, clock)
        if rise == np.inf:
            return GridValues(grids, [table], None, [])
        start = start_values(self.timeline, self.product, payoff, side, table, rise)
        return GridValues(
            grids,
            [table],
            start,
            [chosen_layer(backup, found.share)] if self._chooses(side) else [],
        )

    def _chooses(self, side: int) -> bool:
        """Such a pass only finds a policy, and proves nothing."""
        return side > 0 and self.product.memories is None

    def _backwards(
        self, grids: Sequence[BudgetGrid], payoff: Payoff, side: int, clock: Clock
    ) -> GridValues | None:
        tables, choices = [NO_VALUES], list[Layer]()
        for now in reversed(range(len(grids))):
            backup = self.backup(now, grid := grids[now].on_side(side), side)
            if (found := self._step(backup, tables[-1], payoff, side, clock)) is None:
                return None
            tables.append(ValueTable(*grid, found.value))
            choices += [chosen_layer(backup, found.share)] if self._chooses(side) else []
        start = start_values(self.timeline, self.product, payoff, side, tables[-1], 0.0)
        return GridValues(grids, tables[:0:-1], start, choices[::-1])

    def _tie_break(self, payoff: Payoff, side: int) -> float:
        least, most = self.timeline.whole_range
        width = most - least if 0 < most - least < np.inf else 1e3
        return (
            self._chooses(side)
            * TUNING.tie_break
            * (payoff.ending.slope + payoff.ending.jump / width)
        )

    def _step(
        self, backup: Backup, ahead: ValueTable, payoff: Payoff, side: int, clock: Clock
    ) -> Collected | None:
        tie_break = self._tie_break(payoff, side)
        return backup.run(
            ahead, payoff, side, clock, "shares" if self._chooses(side) else "values", tie_break
        )

    def _settled(
        self,
        backup: Backup,
        table: ValueTable,
        found: Collected,
        payoff: Payoff,
        side: int,
        clock: Clock,
    ) -> tuple[ValueTable, Collected, float]:
        """Under a discount: the last values, their step, and its largest residual."""
        size = 0.0
        for _ in range(int(TUNING.most_sweeps_per_step * self.timeline.repetitions)):
            change, size = side * (found.value - table.value), max(size, np.abs(found.value).max())
            moved = max(change.max(), np.abs(change).mean() / self.slack)
            if not moved * self.timeline.repetitions > self.tolerance * size:
                break
            new = table._replace(value=found.value.copy())
            backup.sweep_bands(new, payoff, side, clock, self._tie_break(payoff, side))
            if (step := self._step(backup, new, payoff, side, clock)) is None:
                break
            table, found = new, step
        return table, found, float((side * (found.value - table.value)).max())

    def _settled_for_ever(
        self,
        backup: Backup,
        table: ValueTable,
        found: Collected,
        payoff: Payoff,
        side: int,
        clock: Clock,
    ) -> tuple[ValueTable, Collected, float]:
        """Without one. A value that passes the checker and is near its step is left as it is.

        The residual is 0 if they all pass, and else infinite.
        """
        best, size = (table, found, np.inf), 0.0
        for sweep in range(10, 10 + self.most_sweeps):
            change, size = side * (found.value - table.value), max(size, np.abs(found.value).max())
            fails = side * (found.enough - table.value) > 0
            slack = np.maximum(
                8 * np.abs(found.value - found.enough), self.tolerance * size / sweep
            )
            moving = fails | (-change > slack)
            if self._chooses(side):  # on an idle cycle, its values rise for ever
                moving, fails = np.abs(change) * sweep > max(self.tolerance, 1e-6) * size, fails[:0]
            best = (
                (table, found, np.inf if fails.any() else 0.0)
                if best[2] or not fails.any()
                else best
            )
            table = table._replace(
                value=np.where(moving | self._chooses(side), found.value, table.value)
            )
            if not moving.any() or (step := self._step(backup, table, payoff, side, clock)) is None:
                break
            found = step
        return best

    def _first_values(
        self, grid: BudgetGrid, payoff: Payoff, side: int, guess: ValueTable | None
    ) -> Floats:
        if guess is None:
            return stopping_values(payoff, grid.point, side)
        if len(guess.point) == len(grid.point):
            return guess.value
        budgets, infinity = split_budgets(grid.point)
        return looked_up(guess, payoff.ending, owners(grid.start), budgets, side, infinity)[0]


def chosen_layer(backup: Backup, shares: Floats) -> Layer:
    """Return a layer with a node for each query, which plays these shares of its choices."""
    start = offsets(np.diff(backup.layer.start)[backup.nodes])
    played = np.flatnonzero(shares > TUNING.least_share)
    query = np.searchsorted(start, played, "right") - 1
    played_rows, layer = (
        played + (backup.layer.start[backup.nodes] - start[:-1])[query],
        backup.layer,
    )
    start = np.searchsorted(played, start)
    share = normalised(shares[played], start) if len(played) else shares
    return Layer(
        layer.state[backup.nodes],
        start,
        layer.row[played_rows],
        share,
        layer.first[played_rows],
        layer.successor,
    )


def greedy_policy(timeline: Timeline, upper: GridValues) -> Memories:
    """Return the policy of an upper pass, which has a memory for each point, and no start yet."""
    assert upper.start is not None
    ending, count, parts = upper.start.payoff.ending, timeline.steps[0].stage.state_count, []
    for now, (table, layer) in enumerate(zip(upper.tables, upper.choices, strict=True)):
        cut = table.point.copy()
        if ending.slope and not ending.jump and len(cut):
            # From its cut on, a point's value and the charge for rounding up are the lesser evil.
            gain = np.maximum(-np.diff(table.value), 0.0) / ending.slope
            cut[1:] = np.minimum(np.maximum(cut[1:] - gain, cut[:-1]), cut[1:])
        memories = now * count + layer.state, table.point, cut, np.diff(layer.start)
        parts.append((*memories, layer.row, layer.share))
    key, budget, cut, counts, row, share = map(np.concatenate, zip(*parts, strict=True))
    places, each = np.arange(len(timeline.steps)), timeline.model.steps_per_period
    groups = Groups(
        places * (timeline.model.horizon is not None),
        np.array([timeline.scale(now) for now in places.tolist()]),
        np.r_[places[1:], places[-1] - (each - 1) * timeline.is_truncated],
    )
    rest = key, budget, cut, np.zeros(len(key)), offsets(counts), row, share
    return Memories(timeline.total, timeline.loops, groups, *rest)
