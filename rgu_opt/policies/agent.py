"""A policy that acts in a simulator, one step at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rgu_opt.model.checks import whole_number
from rgu_opt.model.labels import label_between
from rgu_opt.model.mdp import Model
from rgu_opt.policies.grid import PolicyStage
from rgu_opt.support.arrays import Ints, runs
from rgu_opt.support.errors import InputError, listing, suggestion


class Agent:
    """Acts by a policy, and keeps track of the period and of the events that it knows of."""

    def __init__(
        self, stages: Sequence[PolicyStage], tables: Sequence[Any], by_period: bool, seed: int
    ) -> None:
        """`tables` has each period's probabilities, by state and action."""
        self._stages, self._tables, self._by_period = stages, tables, by_period
        # A stream of its own, or a simulator with the same seed would toss the same coins.
        self._random = np.random.default_rng([whole_number(seed, "seed"), *b"agent"])
        self._period, self._past = 0, 0
        self._expected: Ints | None = None  # where the last action may lead. None before the first
        model = stages[0].model
        pasts = (
            ()
            if model.past is None
            else zip(model.original_state.tolist(), model.past.tolist(), strict=True)
        )
        self._copies = {pair: place for place, pair in enumerate(pasts)}

    def reset(self, state: Any = None) -> None:
        """Begin a new run, in this state."""
        if state is not None and self._stages[0].model.grid is None:
            self._stages[0].model.original.states.index(state)
        self._period, self._past, self._expected = 0, 0, None

    def act(
        self,
        state: Any,
        events: Iterable[str] | None = None,
        *,
        paid: Any = None,
        between: Iterable[Any] = (),
    ) -> Any:
        """The action in the state that the run is now in. Call it once for each step.

        `events` names those that happened on the last move. It is needed only where the states
        do not show that. `paid` and `between` are for policies with memory, and are ignored here.
        """
        if self._period == len(self._stages):
            raise InputError(
                f"all {self._period:,} periods are over. Call reset to begin a new run."
            )
        model, table = self._stages[self._period].model, self._tables[self._period]
        place = drawn_neighbour(model.original, table, state, self._random)
        if model.past is not None:
            self._past |= self._happened(model, place, events)
            place = self._copies.get((place, self._past), place)
        if (action := drawn_action(table, place, self._random)) is None:
            raise no_decision(model.states[place])
        chosen = model.actions.natural[action]
        if model.grid is not None and not isinstance(state, str):
            chosen = model.grid.allowed(state, chosen, self._period)
        self._period += self._by_period
        if model.past is None:
            return chosen
        rows = [row for row in model.rows_of(place) if model.row_action[row] == action]
        ends = model.row_start[rows[0] : rows[0] + 2] if rows else (0, 0)
        self._expected = model.successor[slice(*ends)]
        while (hidden := model.between[self._expected]).any():
            first, last = (model.entry_start[np.unique(self._expected[hidden]) + k] for k in (0, 1))
            later = model.successor[runs(first, last - first)]
            self._expected = np.r_[self._expected[~hidden], later]
        return chosen

    def _happened(self, model: Model, state: int, events: Iterable[str] | None) -> int:
        assert model.past is not None
        names, told = list(model.events), 0
        for name in [events] if isinstance(events, str) else events or ():
            if name not in names:
                raise InputError(
                    f"the policy knows of no event {name!r}. {suggestion(name, names)}"
                )
            told |= 1 << names.index(name)
        copies = np.flatnonzero(model.initial) if self._expected is None else self._expected
        pasts = model.past[copies[model.original_state[copies] == state]]
        if events is None and len(set(pasts.tolist())) > 1:
            raise InputError(
                f"the move to state {model.states[state]!r} does not show whether {listing(names)} "
                "happened. Say so: act(state, events=[...])."
            )
        # After a move that the model rules out, what has happened in all of the state's copies has.
        pasts = pasts if len(pasts) else model.past[model.original_state == state]
        return told | int(np.bitwise_and.reduce(pasts))


def acting_neighbours(model: Model, table: Any, state: Any) -> list[tuple[int, float]]:
    """List the grid's states around a continuous one that have a decision, with their shares."""
    assert model.grid is not None
    places = [
        (model.states.find(neighbour), share)
        for neighbour, share in model.grid.axes.neighbours(state)
    ]
    acting = [
        (state, share)
        for state, share in places
        if state is not None and (table is None or table.indptr[state] < table.indptr[state + 1])
    ]
    total = sum(share for _, share in acting)
    return [(state, share / total) for state, share in acting]


def drawn_neighbour(model: Model, table: Any, state: Any, random: np.random.Generator) -> int:
    """Return a state's place. One off the grid stands for a neighbour, which is drawn."""
    if (
        model.grid is None
        or isinstance(state, str)
        or not (around := acting_neighbours(model, table, state))
    ):
        return model.states.index(state)
    left = random.random()
    return next(
        (neighbour for neighbour, share in around if (left := left - share) < 0), around[-1][0]
    )


def drawn_action(table: Any, state: int, random: np.random.Generator) -> int | None:
    """Draw from a sparse table by state and action. Return None if the state has no decision."""
    rows = slice(*table.indptr[state : state + 2])
    if rows.stop - rows.start == 1:
        return int(table.indices[rows.start])
    if not len(chances := np.cumsum(table.data[rows])):
        return None
    return int(
        table.indices[rows][np.searchsorted(chances, random.random() * chances[-1], "right")]
    )


def state_between(model: Model, given: Any, step: int) -> int:
    """Find the state before a substep: as the user's step returned it, or by its own label."""
    if isinstance(given, str) and (place := model.states.find(given)) and model.between[place]:
        return place
    return model.states.index(label_between(given, step))


def no_decision(state: str) -> InputError:
    """The error for an agent that is asked to act where the run has ended."""
    return InputError(f"state {state!r} has no decision now. If the run has ended, call reset.")
