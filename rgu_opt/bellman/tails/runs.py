"""The runs of a given policy under one strategy of nature, which may depend on the budget."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.bellman.settings import TUNING
from rgu_opt.bellman.tails.backup import Backup, SlotStore
from rgu_opt.bellman.tails.passes import GridValues
from rgu_opt.checker.tails.lookups import looked_up, paid_at_end
from rgu_opt.model.running_total import budget_after
from rgu_opt.problem.tails.product import ENDED, RunGraph
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.support.arrays import Floats, Ints, offsets, owners, runs, spread
from rgu_opt.support.clock import Clock
from rgu_opt.support.work import ARRAY_NUMBER, count_work


class PointMoves(NamedTuple):
    """The moves from some points. A point is a node with a budget that nature keeps in mind."""

    start: Ints  # per point: its offset into the moves
    entry: Ints
    chance: Floats
    target: Ints  # a point of the next step, or `ENDED`
    gain: Floats  # what nature gains for each unit of probability on the entry

    def of_points(self, points: Ints) -> PointMoves:
        counts = self.start[points + 1] - self.start[points]
        moves = runs(self.start[points], counts)
        return PointMoves(offsets(counts), *(each[moves] for each in self[1:]))


class Runs:
    """Nature plays what is worst for an upper pass. Without one, she plays her set's center."""

    def __init__(
        self,
        timeline: Timeline,
        product: RunGraph,
        upper: GridValues | None = None,
        budget: float = 0.0,
    ) -> None:
        self.timeline, self._product, self._upper, self._store = (
            timeline,
            product,
            upper,
            SlotStore(),
        )
        self.points, self.mass = product.roots, product.weights / product.weights.sum()
        if upper is not None and upper.start is not None:
            self._payoff, budgets = upper.start.payoff, np.full(len(self.points), budget)
            self.points = looked_up(upper.tables[0], self._payoff.ending, self.points, budgets, 1)[
                1
            ]

    @cached_property
    def _all_moves(self) -> PointMoves:
        count = len(self._upper.tables[0].point if self._upper else self._product.layers[0].state)
        return self._moves(0, np.arange(count))

    def moves(self, now: int, points: Ints) -> PointMoves:
        if self.timeline.loops:
            return self._all_moves.of_points(points)
        different, place = np.unique(points, return_inverse=True)
        return self._moves(now, different).of_points(place)

    def _moves(self, now: int, points: Ints) -> PointMoves:
        timeline, step, layer = self.timeline, self.timeline.steps[now], self._product.layers[now]
        table = None if self._upper is None else self._upper.tables[now]
        layer = layer.of_nodes(points if table is None else owners(table.start)[points])
        begins, entries, following = layer.moves(step.stage)
        start, share, target = (
            begins[layer.start],
            spread(layer.share, begins),
            following.astype(np.int64),
        )
        if self._upper is None or table is None:
            return PointMoves(
                start, entries, share * step.nature.center[entries], target, 0 * share
            )
        ahead, budgets, payoff = (
            self._upper.tables[timeline.after(now)],
            table.point[points],
            self._payoff,
        )
        backup = Backup(timeline, self._store, now, layer, np.arange(len(points)), budgets)
        found = backup.run(ahead, payoff, 1, Clock(), "kernel")
        assert found is not None
        discount = spread(timeline.discounts(step.stage)[layer.state], start)
        costs = timeline.scale(now) * timeline.costs(step, 1)[entries]
        left, live = (
            budget_after(spread(budgets, start), costs, discount, timeline.total.slack),
            target >= 0,
        )
        gain = paid_at_end(payoff.ending, left, 0, 1)
        gain[live], target[live] = looked_up(ahead, payoff.ending, target[live], left[live], 1)
        linear = timeline.linear_costs(now, payoff.linear, 1)
        gain = discount * gain + (linear[entries] if len(linear) else 0.0)
        return PointMoves(start, entries, share * found.kernel, target, share * gain)

    def flows(self, discount: float, clock: Clock) -> Iterator[tuple[Floats, Floats]]:
        """Per step and entry: the chance of the move, and nature's gain from more of it.

        Each step is discounted against the one before. A step that repeats gives one sum.
        What comes after the clock has expired is left out.
        """
        points, mass = self.points, self.mass
        if self.timeline.loops:
            mass = self._visits(discount, clock)
            points, mass = np.flatnonzero(mass), mass[mass != 0]
        for now, step in enumerate(self.timeline.steps):
            if not len(points) or (now and clock.expired):
                yield np.zeros(step.stage.entry_count), np.zeros(step.stage.entry_count)
                continue
            start, entry, chance, target, gain = self.moves(now, points)
            weights, count = spread(mass, start), step.stage.entry_count
            yield (
                np.bincount(entry, weights * chance, count),
                np.bincount(entry, weights * gain, count),
            )
            live = (target != ENDED) & (chance > 0)
            mass = discount * np.bincount(target[live], (weights * chance)[live])
            points, mass = np.flatnonzero(mass), mass[mass != 0]

    def _visits(self, discount: float, clock: Clock) -> Floats:
        start, _, chance, target, _ = self._all_moves
        live, count = target != ENDED, len(start) - 1
        flow = sparse.csr_array(
            (discount * chance[live], (target[live], owners(start)[live])), (count, count)
        )
        visits = mass = np.bincount(self.points, self.mass, count)
        for _ in range(TUNING.most_run_steps):
            visits = visits + (mass := flow @ mass)
            count_work(ARRAY_NUMBER * flow.nnz / 2)
            if mass.sum() < 1e-7 or clock.expired:
                break
        return visits

    def walk(self, random: np.random.Generator, count: int, steps: int) -> Iterator[Ints]:
        """Yield each run's entry, step by step. One that has ended stays in its last state."""
        points, timeline = random.choice(self.points, count, p=self.mass), self.timeline
        states = np.zeros(count, dtype=np.int64)
        for now in range(steps if timeline.loops else min(steps, len(timeline.steps))):
            if not len(live := np.flatnonzero(points != ENDED)):
                return
            stage, moves = (
                timeline.steps[now * (not timeline.loops)].stage,
                self.moves(now, points[live]),
            )
            totals = np.r_[0.0, np.cumsum(moves.chance)]
            first, last = totals[moves.start[:-1]], totals[moves.start[1:]]
            drawn = np.minimum(
                first + random.random(len(live)) * (last - first), np.nextafter(last, 0)
            )
            taken = np.searchsorted(totals, drawn, "right") - 1
            entries = stage.entry_start[states].astype(np.int64)
            entries[live], points[live] = moves.entry[taken], moves.target[taken]
            states = stage.successor[entries]
            yield entries
