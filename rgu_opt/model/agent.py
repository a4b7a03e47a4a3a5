"""A policy that acts in a simulator, one step at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rgu_opt.errors import InputError, listing, suggestion
from rgu_opt.model.checks import whole_number
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy_grid import PolicyStage


class Agent:
    """It keeps track of the period, and of the events that the policy knows of."""

    def __init__(self, stages: Sequence[PolicyStage], by_period: bool, seed: int) -> None:
        self._stages, self._by_period = stages, by_period
        # A stream of its own, or a simulator with the same seed would toss the same coins.
        self._random = np.random.default_rng([whole_number(seed, "seed"), *b"agent"])
        self._period, self._past = 0, 0
        self._last: tuple[Model, int] | None = None  # the row that was last played
        model = stages[0].model
        pasts = (
            ()
            if model.past is None
            else zip(model.original_state.tolist(), model.past.tolist(), strict=True)
        )
        self._copies = {pair: place for place, pair in enumerate(pasts)}

    def reset(self, state: Any = None) -> None:
        """Begin a new run, in this state."""
        if state is not None:
            self._stages[0].model.original.states.index(state)
        self._period, self._past, self._last = 0, 0, None

    def act(self, state: Any, events: Iterable[str] | None = None) -> Any:
        """The action in the state that the run is now in. Call it once for each step.

        `events` names those that happened on the last move. It is needed only where the states
        do not show that.
        """
        if self._period == len(self._stages):
            raise InputError(
                f"all {self._period:,} periods are over. Call reset to begin a new run."
            )
        _, model, weights = self._stages[self._period]
        place = model.original.states.index(state)
        if model.terminal[place]:
            raise InputError(
                f"state {model.states[place]!r} has no decision now. If the run has ended, call "
                "reset."
            )
        if model.past is not None:
            self._past |= self._happened(model, place, events)
            place = self._copies.get((place, self._past), place)
        rows = model.rows_of(place)
        chances = np.cumsum(weights[rows.start : rows.stop])
        row = rows[int(np.searchsorted(chances, self._random.random() * chances[-1], "right"))]
        self._period, self._last = self._period + self._by_period, (model, row)
        return model.actions.natural[model.row_action[row]]

    def _happened(self, model: Model, state: int, events: Iterable[str] | None) -> int:
        assert model.past is not None
        names, told = list(model.events), 0
        for name in [events] if isinstance(events, str) else events or ():
            if name not in names:
                raise InputError(
                    f"the policy knows of no event {name!r}. {suggestion(name, names)}"
                )
            told |= 1 << names.index(name)
        copies = np.flatnonzero(model.initial)
        if self._last is not None:
            before, row = self._last
            copies = before.successor[before.row_start[row] : before.row_start[row + 1]]
        pasts = model.past[copies[model.original_state[copies] == state]]
        if events is None and len(set(pasts.tolist())) > 1:
            raise InputError(
                f"the move to state {model.states[state]!r} does not show whether {listing(names)} "
                "happened. Say so: act(state, events=[...])."
            )
        return told | (int(np.bitwise_and.reduce(pasts)) if len(pasts) else 0)
