"""A policy that remembers the total so far, as it acts in a simulator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import budget_after
from rgu_opt.policies.agent import drawn_neighbour, no_decision, state_between
from rgu_opt.policies.memories import Memories
from rgu_opt.policies.state_fields import past_of
from rgu_opt.support.arrays import Floats, Ints, runs
from rgu_opt.support.errors import InputError, suggestion


class TailAgent:
    """It keeps track of its budget, of the period, and of the events that the policy knows of."""

    def __init__(
        self, policy: Memories, stages: Sequence[Model], model: Model, numbers: Ints, seed: int
    ) -> None:
        self._policy, self._stages, self._model, self._numbers = policy, stages, model, numbers
        self._random = np.random.default_rng([checks.whole_number(seed, "seed"), *b"agent"])
        self._costs = cache(lambda stage: policy.total.costs(stage, False, 1))
        self._count, self._past = stages[0].state_count, past_of(stages[0])
        self._first = np.flatnonzero(policy.first)
        self._period, self._memory, self._row = 0, -1, -1

    @property
    def memory(self) -> int | None:
        """That with which it last acted."""
        return None if self._memory < 0 else int(self._numbers[self._memory])

    def reset(self, state: Any = None) -> None:
        """Begin a new run, in this state."""
        if state is not None and self._model.grid is None:
            self._model.states.index(state)
        self._period, self._memory = 0, -1

    def _drawn(self, places: Ints, chances: Floats) -> int:
        totals = np.cumsum(chances)
        return int(places[np.searchsorted(totals, self._random.random() * totals[-1], "right")])

    def _stage_of(self, memory: int) -> Model:
        return self._stages[self._policy.groups.step[self._policy.key[memory] // self._count]]

    def act(
        self,
        state: Any,
        events: Iterable[str] | None = None,
        *,
        paid: Any = None,
        between: Iterable[Any] = (),
    ) -> Any:
        """As `Agent.act`.

        `paid` has the last period's signals by name, or the one signal of the total. `between` has
        the states that its substeps began in. Each is needed only where the states do not show it.
        """
        if self._period == self._model.horizon:
            raise InputError(
                f"all {self._period:,} periods are over. Call reset to begin a new run."
            )
        policy, place = self._policy, drawn_neighbour(self._model, None, state, self._random)
        if self._model.always_terminal[place]:
            raise no_decision(label_of(state))
        if self._memory < 0:
            memory = self._first_memory(place)
        else:
            memory = self._next_memory(place, self._bits(events), self._cost(paid), list(between))
        acting = self._with_lines(memory)
        choices = np.arange(*policy.start[acting : acting + 2])
        row, stage = self._drawn(policy.row[choices], policy.share[choices]), self._stage_of(acting)
        self._memory, self._row = memory, row if acting == memory else -1
        chosen, period = stage.actions.natural[stage.row_action[row]], self._period
        self._period += self._model.horizon is not None
        return chosen if stage.grid is None else stage.grid.allowed(state, chosen, period)

    def _with_lines(self, memory: int) -> int:
        """A state that no run is in now has no lines. It acts as in the nearest period that has."""
        key, state = self._policy.key, self._policy.key[memory] % self._count
        if not self._stage_of(memory).terminal[state]:
            return memory
        others = np.flatnonzero(key % self._count == state)
        for other in others[np.argsort(np.abs(key[others] - key[memory]), kind="stable")].tolist():
            if not self._stage_of(other).terminal[state]:
                return other
        raise no_decision(self._stages[0].states[state])

    def _first_memory(self, place: int) -> int:
        stage = self._stages[0]
        copies = np.flatnonzero(stage.original_state == place)
        state = copies[stage.initial[copies].argmax()]
        if not len(candidates := self._first[self._policy.key[self._first] % self._count == state]):
            raise no_decision(stage.states[state])
        return self._drawn(candidates, self._policy.first[candidates])

    def _bits(self, events: Iterable[str] | None) -> int | None:
        if events is None:
            return None
        names = list(self._stages[0].events)
        for name in (told := {events} if isinstance(events, str) else set(events)) - set(names):
            raise InputError(f"the policy knows of no event {name!r}. {suggestion(name, names)}")
        return sum(1 << names.index(name) for name in told)

    def _cost(self, paid: Any) -> float | None:
        """In the total's units."""
        total = self._policy.total
        if paid is None:
            return None if total.signals else 0.0
        if not isinstance(paid, Mapping):
            if len(total.signals) > 1:
                names = ", ".join(f"{name!r}: ..." for name, _ in total.signals)
                raise InputError(f"the total has several signals. Write paid={{{names}}}.")
            paid = {name: paid for name, _ in total.signals}
        terms = [
            w * checks.number(by_name(paid, name) or 0, f"paid {name}") for name, w in total.signals
        ]
        return float(total.in_units(sum(terms), sum(map(abs, terms))))

    def _ways(self, told: list[Any]) -> tuple[Ints, Floats]:
        """The memory after each way through the last period, and what that way pays."""
        policy, memories, paid = self._policy, np.array([self._memory]), np.zeros(1)
        rows = np.array([self._row])
        for step in range(1, self._model.steps_per_period + 1):
            if self._row < 0 or not len(memories):
                return memories[:0], paid[:0]
            stage = self._stage_of(memories[0])
            counts = stage.row_start[rows + 1] - stage.row_start[rows]
            entries = runs(stage.row_start[rows], counts)
            costs, arrived = self._costs(stage)[entries], stage.successor[entries]
            memories = policy.following(stage, np.repeat(memories, counts), costs, arrived)
            kept = (memories >= 0) & ~stage.always_terminal[arrived]
            if step <= len(told) and step < self._model.steps_per_period:
                kept &= stage.original_state[arrived] == state_between(
                    self._model, told[step - 1], step
                )
            memories, paid = memories[kept], (np.repeat(paid, counts) + costs)[kept]
            rows = policy.row[policy.start[memories]]
        return memories, paid

    def _next_memory(
        self, place: int, bits: int | None, cost: float | None, told: list[Any]
    ) -> int:
        policy, stage = self._policy, self._stages[0]
        memories, paid = self._ways(told)
        group, before = divmod(int(policy.key[self._memory]), self._count)
        states, past = policy.key[memories] % self._count, self._past[before] | (bits or 0)
        fits = (stage.original_state[states] == place) & (self._past[states] & past == past)
        if bits is not None and fits.any():
            fits &= self._past[states] == self._past[states][fits].min()
        if cost is not None:
            fits &= np.abs(paid - cost) <= 1e-9 * np.abs(paid).max(initial=0)
        if len(found := np.unique(memories[fits])) == 1:
            return int(found[0])
        if len(found) or cost is None:
            lacking = "between=[...]" if cost is not None else "paid={...}"
            lacking = "events=[...]" if len(set(states[fits].tolist())) > 1 else lacking
            raise InputError(
                f"the move to state {self._model.states[place]!r} does not show all that the "
                f"policy remembers. Say what happened: act(state, {lacking})."
            )
        # The model does not expect this move, or this payment.
        discount = policy.total.discount if policy.rescales else 1.0
        left = budget_after(
            policy.budget[self._memory], policy.groups.scale[group] * cost, discount, 0
        )
        for _ in range(self._model.steps_per_period):
            group = policy.groups.following[group]
        copies = np.flatnonzero(stage.original_state == place)
        state = copies[
            np.where(self._past[copies] & past == past, self._past[copies], 2**20).argmin()
        ]
        if (
            memory := int(policy.at(np.array([group * self._count + state]), np.array([left]))[0])
        ) < 0:
            raise no_decision(stage.states[state])
        return memory
