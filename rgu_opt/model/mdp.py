"""The MDP. A state owns a run of rows (its actions); a row owns a run of entries (outcomes)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.errors import InputError, suggestion
from rgu_opt.hashing import NOT_HASHED
from rgu_opt.model.arrays import Bools, Floats, Ints, frozen, maxima, minima, normalised, owners
from rgu_opt.model.criteria.base import Criterion
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.labels import Labels, as_label, header_key


class Signal(NamedTuple):
    """A column of numbers: per entry if it varies with the next state, else per row."""

    values: Floats
    per_entry: bool
    # Terminal rows hold 0. What the user wrote there is kept for use as a target occupancy.
    at_terminal: Mapping[int, float]

    @staticmethod
    def from_entries(values: Floats, row_start: Ints, at_terminal: Mapping[int, float]) -> Signal:
        highest = maxima(values, row_start)
        if np.array_equal(highest, minima(values, row_start)):
            return Signal(frozen(highest), False, at_terminal)
        return Signal(frozen(values), True, at_terminal)


class Kernel(NamedTuple):
    """Per entry. Successors differ from the model's only at spare entries."""

    probability: Floats
    successor: Ints


@dataclass(frozen=True, eq=False)
class Model:
    states: Labels
    actions: Labels
    state_start: Ints  # states + 1 offsets into the rows
    row_start: Ints  # rows + 1 offsets into the entries
    row_action: Ints
    successor: Ints
    probability: Floats  # the nominal kernel
    signals: Mapping[str, Signal]
    discount: float
    initial: Floats
    initial_stated: bool = field(metadata=NOT_HASHED)
    terminal: Bools  # a terminal state has one row, of one entry, to itself
    source: str = field(default="", metadata=NOT_HASHED)
    lower: Floats | None = None
    upper: Floats | None = None
    scenarios: Floats | None = None  # (most scenarios of any state, entries), padded by repeats
    partial_scenario_row: int | None = None  # a row that lacks one of its state's scenarios
    nominal_stated: bool = True  # False: `probability` is the middle of the bounds or scenarios
    spare: Ints | None = None  # per row, trailing entries that stand for unlisted successors
    support_complete: bool = True  # False: the spare entries are re-pointed before each sweep
    # Columns that are no signal, and why.
    unusable: Mapping[str, str] = field(default_factory=dict, metadata=NOT_HASHED)

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(value, np.ndarray):
                object.__setattr__(self, item.name, frozen(value))

    @property
    def state_count(self) -> int:
        return len(self.state_start) - 1

    @property
    def row_count(self) -> int:
        return len(self.row_start) - 1

    @property
    def entry_count(self) -> int:
        return len(self.successor)

    @cached_property
    def criterion(self) -> Criterion:
        return Discounted(self.discount, self.initial)

    @property
    def nominal_kernel(self) -> Kernel:
        return Kernel(self.probability, self.successor)

    @cached_property
    def row_state(self) -> Ints:
        return frozen(owners(self.state_start))

    @cached_property
    def entry_row(self) -> Ints:
        return frozen(owners(self.row_start))

    @cached_property
    def entry_start(self) -> Ints:
        """States + 1 offsets into the entries."""
        return frozen(self.row_start[self.state_start])

    @cached_property
    def longest_row(self) -> int:
        return int(np.diff(self.row_start).max())

    @cached_property
    def most_actions(self) -> int:
        return int(np.diff(self.state_start).max())

    @cached_property
    def most_entries(self) -> int:
        """Of any one state."""
        return int(np.diff(self.entry_start).max())

    def rows_of(self, state: int) -> range:
        return range(self.state_start[state], self.state_start[state + 1])

    def entries_of(self, state: int) -> slice:
        return slice(int(self.entry_start[state]), int(self.entry_start[state + 1]))

    def local_start(self, state: int) -> Ints:
        """Offsets of a state's rows into its own entries."""
        start = self.row_start[self.state_start[state] : self.state_start[state + 1] + 1]
        return start - start[0]

    def action_of(self, row: int) -> str:
        return self.actions[self.row_action[row]]

    def row_of(self, state: int, action: object) -> int:
        code = self.actions.find(action)
        for row in self.rows_of(state):
            if self.row_action[row] == code:
                return row
        name = as_label(action)
        hint = suggestion(name, map(self.action_of, self.rows_of(state)))
        raise InputError(f"state {self.states[state]!r} has no action {name!r}. {hint}")

    def name_row(self, row: int) -> str:
        return f"state {self.states[self.row_state[row]]!r}, action {self.action_of(row)!r}"

    def uniform_policy(self) -> Floats:
        return normalised(np.ones(self.row_count), self.state_start)

    def signal(self, name: str) -> Signal:
        """By its exact name, or by the only name that differs in case or spacing."""
        if name in self.signals:
            return self.signals[name]
        key = header_key(name)
        similar = [other for other in self.signals if header_key(other) == key]
        if len(similar) == 1:
            return self.signals[similar[0]]
        for other, reason in self.unusable.items():
            if header_key(other) == key:
                raise InputError(reason)
        place = f" in {self.source}" if self.source else ""
        raise InputError(f"no signal column {name!r}{place}. {suggestion(name, self.signals)}")

    def row_signal(self, name: str, role: str) -> Signal:
        signal = self.signal(name)
        if signal.per_entry:
            varies = maxima(signal.values, self.row_start) > minima(signal.values, self.row_start)
            raise InputError(
                f"column {name!r} is {role}, but varies with the next state at "
                f"{self.name_row(int(np.argmax(varies)))}. Give one number per state and action."
            )
        return signal
