"""A model's rows, block by block, for models that are never stored as a table.

Rows that differ only in fields that pass through a step share a *pattern*: a line for each draw of
their law. The position of a line's next state is its pattern's offset plus its row's shift, and a
signal is the pattern's part plus the row's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.grouping import outcomes
from rgu_opt.model.noise import NoiseLaw
from rgu_opt.model.state_space import StateSpace
from rgu_opt.support.arrays import Bools, Floats, Ints, offsets, owners, runs, spread


class LawTable(NamedTuple):
    """The lines of every law, end to end. Draws that are numbers rise within each law."""

    start: Ints
    chances: Floats
    draw: Ints  # each line's among those of `named`, or NO_DRAW
    named: tuple[NoiseLaw, ...]

    @property
    def chances_by_draw(self) -> Floats:
        return np.bincount(self.draw[self.draw >= 0], self.chances[self.draw >= 0])

    def with_chances(self, by_draw: Floats) -> LawTable:
        return self._replace(chances=np.where(self.draw >= 0, by_draw[self.draw], self.chances))


@dataclass(frozen=True, eq=False)
class RowBlock:
    """The rows of some states, in one step of a period."""

    states: Ints
    state_start: Ints
    row_action: Ints
    row_pattern: Ints
    row_shift: Ints
    row_signals: Mapping[str, Any]
    pattern_law: Ints
    pattern_start: Ints
    # Per line of the patterns:
    offset: Ints
    signals: Mapping[str, Any]
    opens_move: Bools  # False where it has the next state of the line before

    @property
    def bytes(self) -> int:
        arrays = [value for value in vars(self).values() if isinstance(value, np.ndarray)]
        return sum(a.nbytes for a in (*arrays, *self.signals.values(), *self.row_signals.values()))

    @cached_property
    def _only_length(self) -> int:
        """Of all patterns, or 0 if they differ."""
        lengths = np.diff(self.pattern_start)
        return int(lengths[0]) * bool((lengths == lengths[0]).all())

    def line_start(self, patterns: Ints) -> Ints:
        """The offsets of these patterns into what `lines_of` gives."""
        if self._only_length:
            return np.arange(len(patterns) + 1) * self._only_length
        return offsets(np.diff(self.pattern_start)[patterns])

    def lines_of(self, per_line: Any, patterns: Ints) -> Any:
        """The values of these patterns' lines, end to end."""
        if self._only_length:
            return per_line.reshape(-1, self._only_length).take(patterns, axis=0).ravel()
        return per_line[runs(self.pattern_start[patterns], np.diff(self.pattern_start)[patterns])]

    def of_laws(self, laws: LawTable, per_line: Any) -> Any:
        """From a value for each line of the laws, one for each line of the patterns."""
        if len(laws.start) == 2:
            return np.tile(per_line, len(self.pattern_law))
        return per_line[runs(laws.start[self.pattern_law], np.diff(self.pattern_start))]

    def positions(self, rows: Any) -> Ints:
        """Of the next states of these rows' lines."""
        patterns = self.row_pattern[rows]
        shifts = spread(self.row_shift[rows], self.line_start(patterns))
        return np.add(self.lines_of(self.offset, patterns), shifts, dtype=np.intp)

    def of_states(self, places: Ints) -> RowBlock:
        """The rows of some of its states. It keeps all patterns."""
        counts = np.diff(self.state_start)[places]
        rows = runs(self.state_start[places], counts)
        return replace(
            self,
            states=self.states[places],
            state_start=offsets(counts),
            row_action=self.row_action[rows],
            row_pattern=self.row_pattern[rows],
            row_shift=self.row_shift[rows],
            row_signals={name: signal[rows] for name, signal in self.row_signals.items()},
        )

    def with_distinct_outcomes(self, chances: Floats) -> tuple[RowBlock, Floats]:
        """Join the lines that a stored model would: those that agree in all that they lead to."""
        pattern = owners(self.pattern_start)
        _, _, entry, line, start = outcomes(pattern, 0 * pattern, self.offset, self.signals)
        block = replace(
            self,
            pattern_start=start,
            offset=self.offset[line],
            signals={name: signal[line] for name, signal in self.signals.items()},
            opens_move=np.ones(len(line), dtype=bool),
        )
        return block, np.bincount(entry, chances)


class Transitions(ABC):
    """The rows of one step of a period, whether they are kept in memory or not."""

    space: StateSpace  # the states that the step is given
    part_count: int

    @abstractmethod
    def blocks(self, part: int) -> Sequence[RowBlock]:
        """The blocks of one part. The parts together have the rows of all states that have any."""

    @abstractmethod
    def maker_of(self, part: int) -> Callable[[], Sequence[RowBlock]]:
        """A function that makes those blocks in another process."""

    @abstractmethod
    def rows_of(self, states: Ints) -> Iterator[RowBlock]:
        """Blocks with the rows of just these states."""
