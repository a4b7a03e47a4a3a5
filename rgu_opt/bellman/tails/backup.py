"""One Bellman step at many budgets, on a few copies of the model that the budgets take in turn."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from rgu_opt.bellman.settings import TUNING
from rgu_opt.bellman.tails.loops import Collected, Queries, StepCosts, collect, fill
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.checker.tails.lookups import Payoff, ValueTable
from rgu_opt.checker.tails.passes import stopping_values
from rgu_opt.model.mdp import Kernel
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.problem.tails.product import Layer
from rgu_opt.problem.tails.timeline import Step, Timeline
from rgu_opt.support.arrays import Floats, Ints, frozen, offsets
from rgu_opt.support.clock import Clock, run_is_late
from rgu_opt.support.threads import on_threads, shares
from rgu_opt.support.work import ARRAY_NUMBER, count_work

_NO_NUMBERS, _NO_PLACES = np.empty(0), np.empty(0, dtype=np.int64)
_CHECKERS_MARGIN = 1e-12  # for nature's sweeps on curved sets, which stop near their optimum


class Slots:
    """Nature on copies of the states, with the arrays that her sweeps use."""

    def __init__(self, nature: RectangularNature, copies: int = 1) -> None:
        self.nature, self.copies, model = nature, copies, nature.model
        by_row, by_state = np.zeros((3, model.row_count)), np.zeros((4, model.state_count))
        layout = model.state_start, model.row_start, model.successor, nature.center
        self.game = StageGame(*layout, by_row[0], np.zeros(model.entry_count), by_state[0])
        kernel = nature.working_kernel(nature.center)
        self.response = Response(kernel, by_row[0] > 0, by_row[1], by_state[1], by_state[2])
        self.policy, self.sizes = by_row[2], by_state[3]
        self.hints = np.zeros(model.entry_count // copies, dtype=np.int64)

    def play(self, slots: Ints, is_free: bool) -> None:
        """Find a saddle point in these slots, or nature's response to their policy."""
        nature, response = self.nature, self.response
        if not is_free:
            nature.respond(self.game, slots, frozen(self.policy), response)
            return
        for _ in range(1 if nature.compiled else TUNING.most_conic_updates):
            before = response.lower[slots]
            nature.update(self.game, slots, 0.0, self.policy, response)
            if (
                nature.compiled
                or run_is_late()
                or np.allclose(before, response.lower[slots], 1e-10, 0)
            ):
                return


class SlotStore:
    """Keeps each nature's slots, which grow with the grid."""

    def __init__(self, timelines: int = 1) -> None:
        self._entries, self._known = TUNING.slot_entries // timelines, dict[Any, Slots]()
        self._is_twin = False

    @cached_property
    def twin(self) -> SlotStore:
        """Another store, which shares no nature with this one."""
        other = SlotStore()
        other._entries, other._is_twin = self._entries, True
        return other

    def of(self, timeline: Timeline, step: Step, wanted: int) -> Slots:
        stage, entries = step.stage, self._entries // len(timeline.natures)
        most = (entries if step.nature.compiled else TUNING.conic_slot_entries) // stage.entry_count
        copies = max(min(1 << 2 * (wanted.bit_length() + 1 >> 1), most), 1)
        if (known := self._known.get(step.nature)) is None or known.copies < min(copies, wanted):
            states = np.repeat(np.arange(stage.state_count), copies)
            nature = (
                step.nature
                if copies == 1 and not self._is_twin
                else timeline.on_copies(step, states)
            )
            known = self._known[step.nature] = Slots(nature, copies)
        return known


class Backup:
    """The queries of one step: nodes of a layer, each with a budget."""

    def __init__(
        self,
        timeline: Timeline,
        store: SlotStore,
        now: int,
        layer: Layer,
        nodes: Ints,
        budgets: Floats,
    ) -> None:
        self._timeline, self._now, self._step = timeline, now, timeline.steps[now]
        self.layer, self.nodes, self.budgets = Layer(*map(frozen, layer)), nodes, budgets
        stage, self._states = self._step.stage, layer.state[nodes]
        self._moves = np.diff(offsets(np.diff(stage.row_start)[layer.row])[layer.start])[nodes]
        self._slots = store.of(timeline, self._step, int(np.bincount(self._states).max(initial=1)))
        # Each thread has states of its own, and so slots of its own.
        work = np.cumsum(np.bincount(self._states, self._moves))
        threads = (
            len(shares(len(nodes), int(self._moves.sum()))) if self._step.nature.compiled else 1
        )
        thread = (work * threads // (work.max(initial=0) + 1)).astype(np.int64)[self._states]
        self._calls = [
            self._calls_of(np.flatnonzero(thread == number)) for number in range(threads)
        ]

    def _calls_of(self, places: Ints) -> list[Queries]:
        """A state's queries take turns in its slots."""
        places, copies = places[np.argsort(self._states[places], kind="stable")], self._slots.copies
        states = self._states[places]
        turn, copy = np.divmod(np.arange(len(places)) - np.searchsorted(states, states), copies)
        order = np.argsort(turn, kind="stable")
        places, slots = places[order], (states * copies + copy)[order]
        done, each = (
            offsets(self._moves[places]),
            (places, self.nodes[places], self.budgets[places], slots),
        )
        opens = np.diff(turn[order], prepend=-1) | np.diff(
            done[:-1] // TUNING.moves_in_a_call, prepend=-1
        )
        count_work(10 * ARRAY_NUMBER * len(places))
        ends = pairwise([*np.flatnonzero(opens).tolist(), len(places)])
        return [
            Queries._make([*(column[a:b] for column in each), int(done[b] - done[a])])
            for a, b in ends
        ]

    @cached_property
    def bands(self) -> list[Queries]:
        """Calls that each take a narrow band of budgets, from the lowest to the highest."""
        order, size = np.argsort(self.budgets, kind="stable"), TUNING.moves_in_a_band
        count = min(int(self._moves.sum()) // size, TUNING.most_bands) * self._step.nature.compiled
        parts = np.array_split(order, count) if count >= TUNING.least_bands else []
        return [queries for part in parts for queries in self._calls_of(np.sort(part))]

    def run(
        self,
        ahead: ValueTable,
        payoff: Payoff,
        side: int,
        clock: Clock,
        wanted: Literal["values", "shares", "kernel"] = "values",
        tie_break: float = 0.0,
    ) -> Collected | None:
        """None if the time runs out. Shares are per choice, and a kernel is per move."""
        count = len(self.nodes)
        found = _only_values(np.empty(count))._replace(
            enough=np.empty(count * self._timeline.is_endless)
        )
        if wanted != "values":
            start = offsets(
                self._moves if wanted == "kernel" else np.diff(self.layer.start)[self.nodes]
            )
            names = ["kernel"] if wanted == "kernel" else ["share", "row_value"]
            found = found._replace(start=start, **{name: np.empty(start[-1]) for name in names})
        work = self._work(ahead, payoff, side, tie_break, found, clock.limit)
        return found if not clock.expired and all(on_threads(work, self._calls)) else None

    def sweep_bands(
        self, table: ValueTable, payoff: Payoff, side: int, clock: Clock, tie_break: float
    ) -> None:
        """Improve a repeating step's values in place: band by band upwards, and then downwards.

        Budgets drift one way for many steps, so this does the work of many steps (Gauss-Seidel).
        """
        work = self._work(table, payoff, side, tie_break, _only_values(table.value), clock.limit)
        work([*self.bands, *self.bands[::-1]])

    def _work(
        self,
        ahead: ValueTable,
        payoff: Payoff,
        side: int,
        tie_break: float,
        found: Collected,
        limit: Clock,
    ) -> Callable[[list[Queries]], bool]:
        timeline, step, slots, layer = self._timeline, self._step, self._slots, self.layer
        costs = StepCosts(
            step.stage.state_start,
            step.stage.row_start,
            timeline.costs(step, side),
            timeline.linear_costs(self._now, payoff.linear, side),
            timeline.discounts(step.stage),
            timeline.scale(self._now),
            side * timeline.total.slack,
            side,
            tie_break,
        )
        rate = 8 * step_rounding(step.stage) + 4 * slots.nature.precision + timeline.kernel_error
        rate, stops = rate + _CHECKERS_MARGIN * (not timeline.is_fixed), _NO_NUMBERS
        if timeline.is_endless:
            rate = max(4 * rate, TUNING.endless_margin)
            stops = stopping_values(payoff, self.budgets, side)
        given = layer, costs, payoff.ending, ValueTable(*map(frozen, ahead)), slots.game
        played = layer, costs, slots.game, slots.response, slots.policy, slots.sizes

        def work(calls: list[Queries]) -> bool:
            for call in calls:
                if limit.expired:
                    return False
                fill(call, *given, slots.policy, slots.hints, slots.sizes)
                slots.play(call.slot, not len(layer.share))
                collect(call, *played, rate, stops, found)
            return True

        return work


def _only_values(values: Floats) -> Collected:
    return Collected(values, _NO_NUMBERS, _NO_PLACES, _NO_NUMBERS, _NO_NUMBERS, _NO_NUMBERS)


class StepOffers:
    """Suggests kernels and multipliers to the checker. See `checker.tails.passes.StepOffer`."""

    def kernel(self, nature: Any, policy: Any, payoffs: Floats) -> tuple[Kernel, list[Floats]]:
        found = nature.center
        if not isinstance(nature, FixedNature):
            slots = Slots(nature)
            slots.game.entry_cost[:], slots.policy[:] = payoffs, 0.0 if policy is None else policy
            slots.play(np.arange(nature.model.state_count), policy is None)
            found = slots.response.kernel
        return Kernel(found, nature.model.successor), nature.all_witnesses(found)

    def multipliers(self, nature: Any, gains: Floats) -> list[Floats]:
        return nature.all_multipliers(lambda: gains)
