"""The rows of a vectorised step, kept in memory while they fit, and else computed anew."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np

from rgu_opt.dynamics.streaming.reach import opening_moves
from rgu_opt.dynamics.streaming.structured_calls import (
    DrawColumns,
    SplitAnswer,
    StateRows,
    StructuredStep,
    ValueColumns,
)
from rgu_opt.model.state_space import StateSpace
from rgu_opt.model.transitions import RowBlock, Transitions
from rgu_opt.support.arrays import Ints, narrowed, runs, spread
from rgu_opt.support.errors import InputError
from rgu_opt.support.progress import Reporter

_ONE_AT_A_TIME = threading.Lock()  # the user's step need not be safe on threads


@dataclass(frozen=True, eq=False)
class BlockCalls:
    """All that it takes to turn some states' rows into blocks."""

    step: StructuredStep
    actions: ValueColumns
    draws: DrawColumns
    law_place: Ints  # of each of the step's laws, among the model's
    following: StateSpace

    def blocks(self, states: Ints, rows: StateRows) -> Iterator[tuple[RowBlock, Any]]:
        """Yield blocks of these states, each with its states' fingerprints."""
        for some, answer in self.step.answers(rows, self.actions, self.draws, True):
            start = rows.start[some.start : some.stop + 1]
            action = rows.action[start[0] : start[-1]]
            yield self._block(states[some], start - start[0], action, answer), answer.fingerprints

    def _block(self, states: Ints, start: Ints, action: Ints, answer: SplitAnswer) -> RowBlock:
        (by_line, by_row), box = answer.fields(), self.following.box
        pattern, law, first = answer.row_pattern, answer.pattern_law, answer.pattern_start
        offset, shift = box.codes(by_line, first[-1]), box.codes(by_row, len(pattern))
        signals, row_signals = answer.signals()
        if not self.following.is_dense:  # a position is no sum then, so no rows share a pattern
            lengths = np.diff(first)[pattern]
            lines, law = runs(first[pattern], lengths), law[pattern]
            first, signals = np.r_[0, np.cumsum(lengths)], {n: s[lines] for n, s in signals.items()}
            offset = np.searchsorted(self.following.codes, offset[lines] + spread(shift, first))
            pattern, shift = np.arange(len(pattern)), 0 * shift
        return RowBlock(
            states=states,
            state_start=start,
            row_action=action,
            row_pattern=pattern.astype(np.int32),
            row_shift=shift.astype(np.int32),
            row_signals={name: narrowed(signal) for name, signal in row_signals.items()},
            pattern_law=self.law_place[law],
            pattern_start=first,
            offset=offset.astype(np.int32),
            signals={name: narrowed(signal) for name, signal in signals.items()},
            opens_move=opening_moves(offset, first),
        )

    def again(self, states: Ints, rows: StateRows, fingerprints: Any) -> list[RowBlock]:
        """Make the blocks anew, and refuse if the step no longer gives what it gave."""
        with _ONE_AT_A_TIME:
            blocks, found = zip(*self.blocks(states, rows), strict=True)
        if not np.array_equal(np.concatenate(found), fingerprints):
            raise InputError(
                "step gives other answers than when the model was built. A large model calls it "
                "again, so leave the values that it reads unchanged, or build the model anew."
            )
        return list(blocks)


def _blocks_again(pickled: bytes, *given: Any) -> list[RowBlock]:
    return cloudpickle.loads(pickled).again(*given)


class StepTransitions(Transitions):
    """The blocks of one step. `build` makes each once, and keeps as many as fit."""

    def __init__(self, space: StateSpace, calls: BlockCalls, states: Ints, rows: StateRows) -> None:
        """`rows` are those of the `states`, which are the ones that have any."""
        self.space, self._calls, self._rows = space, calls, rows
        self._row_of_state = np.full(len(space), -1, dtype=np.int32)
        self._row_of_state[states] = np.arange(len(states))
        self._states, self._members, self._kept = states, list[Ints](), dict[int, RowBlock]()
        self._block_of, self._place_of = np.zeros((2, len(space)), dtype=np.int32)
        self.fingerprints = np.zeros(len(space), dtype=np.uint64)
        self.line_count = 0

    def build(self, room: int, report: Reporter) -> int:
        """Keep blocks while there is `room` in bytes, and return what is left of it."""
        done = 0
        for some in self._calls.step.chunks(self._rows, self._calls.draws):
            for block, found in self._calls.blocks(self._states[some], self._rows.take(some)):
                block_states, place = block.states, len(self._members)
                self._block_of[block_states], self._place_of[block_states] = (
                    place,
                    np.arange(len(block_states)),
                )
                self.fingerprints[block_states] = found
                self.line_count += int(np.diff(block.pattern_start)[block.row_pattern].sum())
                self._members.append(block_states)
                if block.bytes <= room:
                    self._kept[place], room = block, room - block.bytes
            report(done := done + len(some), len(self._states))
        self.part_count = len(self._members)
        return room

    def __reduce__(self) -> Any:
        """The step may be a closure, which pickle cannot take."""
        return _restored, (cloudpickle.dumps(vars(self)),)

    def _arguments(self, states: Ints) -> tuple[Any, ...]:
        return states, self._rows.take(self._row_of_state[states]), self.fingerprints[states]

    def blocks(self, part: int) -> list[RowBlock]:
        if part in self._kept:
            return [self._kept[part]]
        return self._calls.again(*self._arguments(self._members[part]))

    @cached_property
    def _pickled_calls(self) -> bytes:
        return cloudpickle.dumps(self._calls)

    def maker_of(self, part: int) -> Callable[[], list[RowBlock]]:
        return partial(_blocks_again, self._pickled_calls, *self._arguments(self._members[part]))

    def check_unchanged(self) -> None:
        """Refuse if any answer of the step is no longer what it was."""
        for member in self._members:
            self._calls.again(*self._arguments(member))

    def rows_of(self, states: Ints) -> Iterator[RowBlock]:
        order = np.argsort(self._block_of[states], kind="stable")
        places, first = np.unique(self._block_of[states[order]], return_index=True)
        for place, group in zip(places.tolist(), np.split(states[order], first[1:]), strict=False):
            if place in self._kept:
                yield self._kept[place].of_states(self._place_of[group])
            else:
                yield from self._calls.again(*self._arguments(group))


def _restored(pickled: bytes) -> StepTransitions:
    restored = StepTransitions.__new__(StepTransitions)
    vars(restored).update(cloudpickle.loads(pickled))
    return restored
