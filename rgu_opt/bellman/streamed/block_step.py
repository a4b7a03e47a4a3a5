"""One Bellman step on one block.

Under any one kernel of the set, a row's value is a lower bound on its worst case. So nature first
answers one row of each pattern, and that law serves all the pattern's rows. Only the rows that may
still be best then get an answer of their own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.transitions import LawTable, RowBlock
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.problem.streamed import BlockKernel, BlockSet
from rgu_opt.sets.base import AmbiguitySet, holds_nominal
from rgu_opt.support.arrays import (
    Bools,
    Floats,
    Ints,
    distinct,
    frozen,
    offsets,
    runs,
    spread,
    sums,
)
from rgu_opt.support.compiling.loops import compiled, inlined
from rgu_opt.support.compiling.primitives import unsigned

_TIE = 1e-13  # of a state's value: a row that gains less is not looked at


class StepRequest(NamedTuple):
    """What a step needs beside the block and the next states' values."""

    weights: Mapping[str, float]  # of the signals
    laws: LawTable
    ambiguity: AmbiguitySet
    is_exact: bool = True  # False: nature keeps to one law for each pattern


class PlayedRows(NamedTuple):
    """Some rows of a policy's chain. A row's moves are its pattern's, shifted."""

    state: Ints
    share: Floats
    pattern: Ints
    shift: Ints
    start: Ints
    offset: Ints
    chance: Floats

    def of_rows(self, rows: Any) -> PlayedRows:
        """It drops the other rows' patterns, if they are many."""
        state, share, pattern, shift = (column[rows] for column in self[:4])
        start, offset, chance = self[4:]
        if len(pattern) < (len(start) - 1) // 2:
            used, pattern = distinct(pattern)
            moves = runs(start[used], lengths := np.diff(start)[used])
            start, offset, chance = offsets(lengths), offset[moves], chance[moves]
        return PlayedRows(state, share, pattern.astype(np.int32), shift, start, offset, chance)


class BlockStep(NamedTuple):
    """Each state's value under the kernel that was played, and the rows that attain it."""

    states: Ints
    values: Floats
    played: list[tuple[Ints, PlayedRows]]  # with each row's action
    largest: float  # of the costs
    precision: float  # of nature's answers


@inlined
def _expected(
    start: Ints, offset: Ints, chance: Floats, table: Floats, pattern: int, shift: int
) -> float:
    total = 0.0
    for move in range(start[unsigned(pattern)], start[unsigned(pattern + 1)]):
        total += chance[unsigned(move)] * table[unsigned(offset[unsigned(move)] + shift)]
    return total


@compiled(seconds=0.4, per_unit=1e-5)
def _best_rows(
    state_start: Ints, rows: PlayedRows, cost: Floats, table: Floats, values: Floats, best: Ints
) -> None:
    """`values` has each row's own cost at first, and `cost` is that of each pattern."""
    for state in range(len(best)):
        best[state] = state_start[state]
        for row in range(state_start[state], state_start[state + 1]):
            pattern = rows.pattern[row]
            ahead = _expected(rows.start, rows.offset, rows.chance, table, pattern, rows.shift[row])
            values[row] += cost[pattern] + ahead
            if values[row] < values[best[state]]:
                best[state] = row


@compiled(seconds=0.3, per_unit=1e-5)
def add_expectations(rows: PlayedRows, table: Floats, found: Floats) -> None:
    """Add each row's expected next value, times its share, to that of its state."""
    for row in range(len(rows.state)):
        pattern, shift = rows.pattern[row], rows.shift[row]
        ahead = _expected(rows.start, rows.offset, rows.chance, table, pattern, shift)
        found[rows.state[row]] += rows.share[row] * ahead


@compiled(seconds=0.3, per_unit=1e-5)
def mark_arrivals(rows: PlayedRows, marks: Bools) -> None:
    """Mark the positions to which the rows lead."""
    for row in range(len(rows.state)):
        for move in range(rows.start[rows.pattern[row]], rows.start[rows.pattern[row] + 1]):
            marks[rows.offset[move] + rows.shift[row]] = True


@compiled(seconds=0.3, per_unit=1e-5)
def _outcome_values(
    start: Ints,
    offset: Ints,
    cost: Floats,
    table: Floats,
    pattern: Ints,
    shift: Ints,
    found: Floats,
) -> None:
    place = 0
    for row in range(len(pattern)):
        for line in range(start[pattern[row]], start[pattern[row] + 1]):
            at = unsigned(line)
            found[unsigned(place)] = cost[at] + table[unsigned(offset[at] + shift[row])]
            place += 1


def _weighted(signals: Mapping[str, Any], weights: Mapping[str, float], count: int) -> Floats:
    terms = [
        np.multiply(signal, weights[n], dtype=float)
        for n, signal in signals.items()
        if n in weights
    ]
    return sum(terms[1:], terms[0]) if terms else np.zeros(count)


class _Answer(NamedTuple):
    rows: Ints
    state_start: Ints
    policy: Floats
    kernel: Floats
    values: Floats


class _BlockGame:
    def __init__(self, block: RowBlock, table: Floats, request: StepRequest) -> None:
        self._set, self._table = BlockSet(block, request.laws, request.ambiguity), frozen(table)
        self.block = block = self._set.block
        self._line_cost = _weighted(block.signals, request.weights, len(block.offset))
        self._row_cost = _weighted(block.row_signals, request.weights, len(block.row_action))
        self._opens, self.precision = np.flatnonzero(block.opens_move), 0.0
        self.patterns, self.laws, self.answers = (
            np.empty(0, dtype=np.int64),
            np.empty(0),
            list[_Answer](),
        )
        self._choose(self._set.chances)
        if not (self._set.is_nominal or self._set.is_coupled):
            self._answer_patterns(holds_nominal(request.ambiguity))
        if request.is_exact and not self._set.is_nominal:
            self._answer_rows()

    def _choose(self, chances: Floats) -> None:
        """Find each state's best row, under these laws of the patterns."""
        block, opens = self.block, self._opens
        start, merged = np.searchsorted(opens, block.pattern_start), np.add.reduceat(chances, opens)
        moves = block.row_pattern, block.row_shift, start, block.offset[opens], merged
        self._rows = PlayedRows(block.states[:0].astype(np.int64), np.empty(0), *moves)
        self._values, self._best = self._row_cost.copy(), np.empty(len(block.states), np.int64)
        cost = sums(chances * self._line_cost, block.pattern_start)
        _best_rows(block.state_start, self._rows, cost, self._table, self._values, self._best)
        self.values = self._values[self._best]

    def _answer(self, rows: Ints, state_start: Ints | None = None) -> _Answer:
        """Nature's answer to each row; or with `state_start`, a saddle point among them."""
        block, patterns = self.block, self.block.row_pattern[rows]
        model = (nature := self._set.nature(patterns, state_start)).model
        outcomes, count = np.empty(model.entry_count), model.state_count
        lines = block.pattern_start, block.offset, self._line_cost, self._table
        _outcome_values(*lines, patterns, block.row_shift[rows], outcomes)
        fixed = model.state_start, model.row_start, model.successor, nature.center
        stage = StageGame(*fixed, frozen(self._row_cost[rows]), frozen(outcomes), np.zeros(count))
        by_row, policy = np.zeros(len(rows)), np.ones(len(rows))
        response = Response(np.array(nature.center), by_row > 0, by_row, *np.zeros((2, count)))
        if state_start is None:
            nature.respond(stage, np.arange(count), frozen(policy), response)
        else:
            nature.update(stage, np.arange(count), 0.0, policy, response)
        self.precision = max(self.precision, nature.precision)
        return _Answer(rows, model.state_start, policy, response.kernel, response.lower)

    def _answer_patterns(self, nominal_is_in_the_set: bool) -> None:
        block = self.block
        example = np.full(len(block.pattern_law), -1)
        if not nominal_is_in_the_set:
            example[block.row_pattern] = np.arange(len(block.row_pattern))
        example[block.row_pattern[self._best]] = self._best
        self.patterns = np.flatnonzero(example >= 0)
        self.laws, chances = self._answer(example[self.patterns]).kernel, self._set.chances.copy()
        chances[block.lines_of(np.arange(len(chances)), self.patterns)] = self.laws
        self._choose(chances)

    def _answer_rows(self) -> None:
        start, first = self.block.state_start, self._answer(self._best)
        rivals = self._values < spread(first.values - _TIE * np.abs(first.values), start)
        rivals[self._best] = True
        counts = np.add.reduceat(rivals, start[:-1], dtype=np.int64)
        self.values, contested = first.values, counts > 1
        self.answers = [first._replace(policy=1.0 * ~contested)]
        if contested.any():
            rows = np.flatnonzero(rivals & spread(contested, start))
            self.answers.append(second := self._answer(rows, offsets(counts[contested])))
            self.values[contested] = second.values

    def played(self) -> list[tuple[Ints, PlayedRows]]:
        block, found = self.block, []
        if not self.answers:
            chosen = self._rows._replace(
                pattern=block.row_pattern[self._best], shift=block.row_shift[self._best]
            )
            chosen = chosen._replace(
                state=block.states.astype(np.int64), share=np.ones(len(self._best))
            )
            return [(block.row_action[self._best], chosen.of_rows(slice(None)))]
        for rows, _, policy, kernel, _ in self.answers:
            patterns = block.row_pattern[rows]
            opens = np.flatnonzero(block.lines_of(block.opens_move, patterns))
            chosen = PlayedRows(
                block.states[np.searchsorted(block.state_start, rows, "right") - 1].astype(
                    np.int64
                ),
                policy,
                np.arange(len(rows), dtype=np.int32),
                block.row_shift[rows],
                offsets(np.diff(self._rows.start)[patterns]),
                block.lines_of(block.offset, patterns)[opens],
                np.add.reduceat(kernel, opens),
            )
            found.append((block.row_action[rows][policy > 0], chosen.of_rows(policy > 0)))
        return found

    @property
    def largest(self) -> float:
        return float(
            sum(max(costs.max(), -costs.min()) for costs in (self._line_cost, self._row_cost))
        )


def step_blocks(blocks: Sequence[RowBlock], table: Floats, request: StepRequest) -> list[BlockStep]:
    """Take one step on each block. `table` has the next states' discounted values, by position."""
    games = (_BlockGame(block, table, request) for block in blocks)
    return [BlockStep(g.block.states, g.values, g.played(), g.largest, g.precision) for g in games]


def block_kernel(
    block: RowBlock,
    table: Floats,
    weights: Mapping[str, float],
    laws: LawTable,
    ambiguity: AmbiguitySet,
) -> BlockKernel:
    """Suggest nature's kernel on a block to the checker."""
    game, rows = _BlockGame(block, table, StepRequest(weights, laws, ambiguity)), []
    first, *contested = game.answers
    if (alone := first.policy > 0).any():
        lines = spread(alone, game.block.line_start(game.block.row_pattern[first.rows]))
        rows.append((first.rows[alone], np.arange(alone.sum() + 1), first.kernel[lines]))
    rows += ((answer.rows, answer.state_start, answer.kernel) for answer in contested)
    return BlockKernel(game.patterns, game.laws, rows)
