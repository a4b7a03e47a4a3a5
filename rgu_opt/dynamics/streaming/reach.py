"""Finds the states that a large model can reach, level by level, without making their objects."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from rgu_opt.dynamics.description import (
    Dynamics,
    PeriodStep,
    asked,
    law_of_row,
    listed_actions,
)
from rgu_opt.dynamics.laws import Law
from rgu_opt.dynamics.streaming.structured_calls import (
    DrawColumns,
    SplitAnswer,
    StateRows,
    StructuredStep,
    ValueColumns,
)
from rgu_opt.model.identity import Numbering
from rgu_opt.model.state_space import NotStreamable, StateBox, objects_of
from rgu_opt.model.structure import Structure
from rgu_opt.model.user_functions import is_function
from rgu_opt.support.arrays import Bools, Ints, narrowed, offsets
from rgu_opt.support.compiling.loops import compiled
from rgu_opt.support.errors import InputError, located
from rgu_opt.support.progress import Reporter

MOST_STATES = 30_000_000  # with those between substeps
_BYTES_PER_STATE = 400  # that a solve takes at the most
_MOST_MARKS = 2**29  # the largest box in which each point gets one
_STATES_AT_ONCE = 2_000_000
_OBJECTS_AT_ONCE = 100_000


def physical_memory() -> float:
    """Return this machine's memory in bytes, or infinity where the system does not say."""
    if "SC_PHYS_PAGES" not in getattr(os, "sysconf_names", ()):
        return np.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@compiled(seconds=0.3, per_unit=5e-6)
def _mark(pattern: Ints, shift: Ints, start: Ints, offset: Ints, seen: Bools, new: Ints) -> int:
    count = 0
    for row in range(len(pattern)):
        for move in range(start[pattern[row]], start[pattern[row] + 1]):
            code = offset[move] + shift[row]
            if not seen[code]:
                seen[code], new[count] = True, code
                count += 1
    return count


@compiled(seconds=0.3, per_unit=1e-5)
def _insert(pattern: Ints, shift: Ints, start: Ints, offset: Ints, seen: Ints, new: Ints) -> int:
    """As `_mark`, for a hash table of codes, in which -1 is a free slot."""
    count, size = 0, len(seen)
    for row in range(len(pattern)):
        for move in range(start[pattern[row]], start[pattern[row] + 1]):
            code = offset[move] + shift[row]
            slot = code % size * 2654435761 % size
            while seen[slot] != code and seen[slot] >= 0:
                slot = slot + 1 if slot + 1 < size else 0
            if seen[slot] < 0:
                seen[slot] = new[count] = code
                count += 1
    return count


def _hash_table(codes: Ints, size: int) -> Ints:
    table, none = np.full(size | 1, -1), np.zeros(1, dtype=np.int64)
    _insert(none, none, np.array([0, len(codes)]), codes, table, np.empty(len(codes), np.int64))
    return table


def opening_moves(offset: Ints, pattern_start: Ints) -> Bools:
    """Mark the lines whose next state is not that of the line before, in their pattern."""
    opens = np.ones(len(offset), dtype=bool)
    np.not_equal(offset[1:], offset[:-1], out=opens[1:])
    opens[pattern_start[:-1]] = True
    return opens


class FoundStates:
    """The states that one step is given. Its box grows with them."""

    def __init__(self) -> None:
        self.box: StateBox | None = None
        self.count, self.found, self._waiting = 0, list[list[Any]](), list[list[Any]]()
        self._seen: Any = None  # a mark for each point of the box, or else a hash table of codes

    def _make_room(self, structure: Structure, columns: dict[int, Any]) -> StateBox:
        if self.box is None:
            box = StateBox.around(structure, [columns[k] for k in range(len(columns))])
        elif structure != self.box.structure:
            raise NotStreamable("the states are not all of one form")
        elif (box := self.box.holding(columns)) is self.box:
            return box
        codes = [box.codes(dict(enumerate(columns)), len(columns[0])) for columns in self.found]
        self.box, self._seen = box, np.concatenate([np.empty(0, dtype=np.int64), *codes])
        if box.size > _MOST_MARKS:
            self._seen = _hash_table(self._seen, 3 * self.count + 3)
        else:
            known, self._seen = self._seen, np.zeros(box.size, dtype=bool)
            self._seen[known] = True
        return box

    def add(self, answer: SplitAnswer) -> None:
        """Note the next states of an answer."""
        by_line, by_row = answer.fields()
        if not (by_line or by_row):
            raise NotStreamable("a state has no fields")
        box, pattern = self._make_room(answer.structure, by_line | by_row), answer.row_pattern
        offset, shift = (
            box.codes(by_line, answer.pattern_start[-1]),
            box.codes(by_row, len(pattern)),
        )
        opens = np.flatnonzero(opening_moves(offset, answer.pattern_start))
        start, offset = np.searchsorted(opens, answer.pattern_start), offset[opens]
        new = np.empty(min(int(np.diff(start)[pattern].sum()), box.size), dtype=np.int64)
        if self._seen.dtype != bool and 1.5 * (needed := self.count + len(new)) > len(self._seen):
            self._seen = _hash_table(self._seen[self._seen >= 0], 3 * needed)
        loop = _mark if self._seen.dtype == bool else _insert
        new = new[: loop(pattern, shift, start, offset, self._seen, new)]
        if len(new):
            self.found.append(columns := box.columns(new, narrowed))
            self._waiting.append(columns)
            self.count += len(new)

    def take_waiting(self, most: float) -> list[Any]:
        """The columns of about so many of the newest states that wait. Empty if none does."""
        taken = []
        while self._waiting and most > 0:
            taken.append(self._waiting.pop())
            most -= len(taken[-1][0])
        return joined_columns(taken)


def joined_columns(parts: Sequence[Sequence[Any]]) -> list[Any]:
    """Join the parts of each column."""
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


class StepReach:
    """One step's states, with the actions and the laws of those that have been expanded."""

    def __init__(self, step: PeriodStep) -> None:
        self.step, self.states, self.actions = step, FoundStates(), Numbering()
        self.calls: StructuredStep | None = None
        self.expanded: list[StateRows] = []
        self.signals: dict[str, None] = {}
        self.laws: list[Law] = [] if step.law is None else [step.law]
        self._law_places: dict[int, int] = {}
        self._offers: dict[Any, Ints] = {}
        self._columns: tuple[ValueColumns, DrawColumns] | None = None

    def _offer(self, given: Any) -> Ints:
        if isinstance(given, list | tuple):
            key: Any = tuple(given), tuple(map(type, given))
        else:
            key = given if isinstance(given, range) else None
        try:
            return self._offers[key]
        except (KeyError, TypeError):
            codes = np.array(list(map(self.actions, listed_actions(self.actions, given))))
        return codes if key is None else self._offers.setdefault(key, codes)

    def _law_place(self, state: Any, action: Any) -> int:
        step = self.step
        try:
            law = step.laws.known(step.noise(state, action))
        except Exception:  # the slow way then names the fault
            law = None
        law = law or law_of_row(step.laws, step.noise, state, action)
        if (place := self._law_places.setdefault(id(law), len(self.laws))) == len(self.laws):
            self.laws.append(law)
        return place

    def rows_of(self, columns: list[Any]) -> StateRows:
        """Ask the user's functions for each state's actions and laws."""
        step, count = self.step, len(columns[0])
        by_state = is_function(step.actions)
        if not (by_state or step.noise):
            offer = narrowed(self._offer(step.actions))
            start, action = np.arange(count + 1) * len(offer), np.tile(offer, count)
            return StateRows(columns, start, action, np.zeros(len(action), dtype=np.int8))
        assert self.states.box is not None
        offers, laws, read = (
            list[Ints](),
            list[Ints](),
            partial(asked, "actions", step.actions, then=self._offer),
        )
        for first in range(0, count, _OBJECTS_AT_ONCE):
            some = [column[first : first + _OBJECTS_AT_ONCE] for column in columns]
            states = objects_of(self.states.box.structure, some)
            by_place = (
                list(map(read, states)) if by_state else [self._offer(step.actions)] * len(states)
            )
            offers += by_place
            if step.noise is not None:
                each = chain.from_iterable(map(repeat, states, map(len, by_place)))
                actions = map(self.actions.listed.__getitem__, np.concatenate(by_place).tolist())
                laws.append(narrowed(np.fromiter(map(self._law_place, each, actions), np.int64)))
        action = narrowed(np.concatenate(offers))
        law = np.concatenate(laws) if laws else np.zeros(len(action), dtype=np.int8)
        return StateRows(columns, offsets(np.fromiter(map(len, offers), np.int64)), action, law)

    def columns(self) -> tuple[ValueColumns, DrawColumns]:
        """Those of all the actions and all the laws that are known."""
        known = self._columns
        if known is None or (len(known[0].values), len(known[1].start) - 1) != (
            len(self.actions),
            len(self.laws),
        ):
            known = ValueColumns(list(self.actions.listed), "actions"), DrawColumns(self.laws)
        self._columns = known
        return known


class Reach:
    """Expands all the states of one level, step by step, and then those of the next."""

    def __init__(self, dynamics: Dynamics, report: Reporter) -> None:
        self._dynamics, self._report, self._done = dynamics, report, 0
        self.steps = [StepReach(step) for step in dynamics.steps()]
        self.ended: list[list[Any]] = []  # the columns of the terminal states

    def run(self, start: SplitAnswer, horizon: int | None) -> None:
        """`start` has the first states as its next ones."""
        self.steps[0].states.add(start)
        places = range(len(self.steps))
        for _ in range(horizon or 0):
            for place in places:
                self._expand_some(place, math.inf)
        # The earliest step goes first. So a model that is too large shows that before the user's
        # functions have been asked about all the states between substeps.
        while horizon is None and any(
            self._expand_some(place, _OBJECTS_AT_ONCE * 3 if place else math.inf)
            for place in places
        ):
            pass
        self._live(self.steps[0].states.take_waiting(math.inf))

    def _expand_some(self, place: int, most: float) -> bool:
        """Expand about so many of one step's waiting states. False if none was waiting."""
        if not (waiting := self.steps[place].states.take_waiting(most)):
            return False
        columns = waiting if place else self._live(waiting)
        with located(self.steps[place].step.place):
            for first in range(0, len(columns[0]) if columns else 0, _STATES_AT_ONCE):
                self._expand(place, [column[first : first + _STATES_AT_ONCE] for column in columns])
        return True

    def _live(self, columns: list[Any]) -> list[Any]:
        if columns and not (is_terminal := self._dynamics.is_terminal).is_never:
            box = self.steps[0].states.box
            assert box is not None
            states = objects_of(box.structure, columns)
            ends = np.array([asked("terminal", is_terminal, state) for state in states])
            self.ended.append([column[ends] for column in columns])
            return [] if ends.all() else [column[~ends] for column in columns]
        return columns

    def _expand(self, place: int, columns: list[Any]) -> None:
        reach, following = self.steps[place], self.steps[(place + 1) % len(self.steps)]
        if reach.calls is None:
            assert reach.states.box is not None
            reach.calls = StructuredStep(
                reach.step.function, reach.states.box.structure, reach.step.place
            )
            reach.calls.named_like = reach.calls.structure if len(self.steps) == 1 else None
        reach.expanded.append(rows := reach.rows_of(columns))
        actions, draws = reach.columns()
        for states in reach.calls.chunks(rows, draws):
            for _, answer in reach.calls.answers(rows.take(states), actions, draws, False):
                following.states.add(answer)
                reach.signals |= dict.fromkeys(chain(*answer.signals()))
                self._check_size()
            self._done += len(states)
            self._report(self._done, sum(step.states.count for step in self.steps))

    def _check_size(self) -> None:
        if (first := self.steps[0].states).count > self._dynamics.most_states:
            assert first.box is not None
            stride, columns = 1 + first.count // 100_000, joined_columns(first.found)
            states = objects_of(first.box.structure, [column[::stride] for column in columns])
            raise self._dynamics.too_many_states(states[: len(states) // 2], states)
        most = int(min(MOST_STATES, physical_memory() / _BYTES_PER_STATE))
        if (count := sum(step.states.count for step in self.steps)) > most:
            between = f", {count - first.count:,} of them between substeps" * (count > first.count)
            raise InputError(
                f"the model has {count:,} or more states{between}. That takes over "
                f"{count * _BYTES_PER_STATE / 2**30:.0f} GB, and the limit here is {most:,} "
                "states. Drop a field, or give one fewer values."
            )


def start_answer(structure: Structure, columns: Sequence[Any]) -> SplitAnswer:
    """Return the states of the start as the answer of a step that leads to them all."""
    none, start = np.zeros(1, dtype=np.int64), np.array([0, len(columns[0])])
    return SplitAnswer(structure, none, none, start, dict(enumerate(columns)), {}, None)
