"""The policies of one node of a tree: in each state, the mixtures of a few vertices.

At the root, a state's vertices are its actions. A split either divides them in two groups, which
covers all deterministic policies, or divides the range of one probability, which covers all.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rgu_opt.support.arrays import Bools, Floats, Ints, added_up, offsets, spread, sums

WHOLE = 2**40  # ranges end at multiples of its inverse, so that every vertex is exact
MOST_CAPPED = 6  # actions of one state with an upper limit. Each may double its vertices

Ranges = tuple[tuple[int, ...], tuple[int, ...]]  # a state's least and most probabilities


class ActionSplit(NamedTuple):
    """The first half keeps these of the state's actions, by position. The second has the others."""

    state: int
    actions: list[int]


class ProbabilitySplit(NamedTuple):
    """The action's probability is at most `at / WHOLE` in the first half, and else at least."""

    state: int
    action: int
    at: int


class CellVertices(NamedTuple):
    """A sparse matrix of vertices by rows."""

    state_start: Ints  # offsets of the states into the vertices
    start: Ints  # offsets of the vertices into the next two
    row: Ints
    share: Floats

    @staticmethod
    def of_policy(policy: Floats, state_start: Ints) -> CellVertices:
        rows = np.flatnonzero(policy > 0)
        start = np.searchsorted(rows, state_start)
        return CellVertices(np.arange(len(state_start)), start, rows, policy[rows])

    @property
    def pure(self) -> bool:
        return len(self.row) == len(self.start) - 1

    def means(self, by_row: Floats) -> Floats:
        """From an array whose first axis is by row, that by vertex."""
        if self.pure:
            return by_row[self.row]
        return np.add.reduceat(by_row[self.row] * self.share[:, None], self.start[:-1])

    def by_row(self, weights: Floats, row_count: int) -> Floats:
        """From weights on the vertices, those that they put on the rows."""
        return np.bincount(self.row, spread(weights, self.start) * self.share, row_count)


class Ties(NamedTuple):
    """The vertices of groups of states that must choose alike."""

    shared: Ints | None  # per vertex of a state: its group's. None: each state is a group
    start: Ints  # offsets of the groups into theirs

    def pooled(self, by_vertex: Floats) -> Floats:
        return (
            by_vertex if self.shared is None else added_up(self.shared, by_vertex, self.start[-1])
        )

    def by_state(self, by_group: Floats) -> Floats:
        return by_group if self.shared is None else by_group[self.shared]


class PolicyCells(NamedTuple):
    """The actions that each state may still play, and the ranges of their probabilities."""

    state_start: Ints
    allowed: Bools  # per row
    ranges: Mapping[int, Ranges]  # of the states whose probabilities were split

    @staticmethod
    def whole(state_start: Ints) -> PolicyCells:
        return PolicyCells(state_start, np.ones(state_start[-1], dtype=bool), {})

    @property
    def empty(self) -> bool:
        if self.ranges:
            return any(sum(low) > WHOLE or sum(high) < WHOLE for low, high in self.ranges.values())
        return not sums(self.allowed, self.state_start).all()

    def ranges_of(self, state: int) -> Ranges:
        count = int(self.state_start[state + 1] - self.state_start[state])
        return self.ranges.get(state, ((0,) * count, (WHOLE,) * count))

    def can_split(self, state: int, action: int) -> bool:
        ranges = enumerate(zip(*self.ranges_of(state), strict=True))
        return sum(low < high < WHOLE or a == action for a, (low, high) in ranges) <= MOST_CAPPED

    def halves(self, split: ActionSplit | ProbabilitySplit) -> list[PolicyCells]:
        """One tree has splits of one kind."""
        state = split.state
        if isinstance(split, ActionSplit):
            played, kept = np.zeros((2, len(self.allowed)), dtype=bool)
            played[self.state_start[state] : self.state_start[state + 1]] = True
            kept[self.state_start[state] + np.array(split.actions, dtype=np.int64)] = True
            return [self._replace(allowed=self.allowed & ~out) for out in (played & ~kept, kept)]
        (lower, upper), place = self.ranges_of(state), split.action
        at = min(max(split.at, lower[place]), upper[place])
        raised, lowered = ((*end[:place], at, *end[place + 1 :]) for end in (lower, upper))
        parts = (lower, lowered), (raised, upper)
        return [self._replace(ranges={**self.ranges, state: part}) for part in parts]

    def vertices(self) -> CellVertices:
        """Of cells that are not empty."""
        if not self.ranges:
            rows = np.flatnonzero(self.allowed)
            state_start = np.searchsorted(rows, self.state_start)
            return CellVertices(state_start, np.arange(len(rows) + 1), rows, np.ones(len(rows)))
        counts, parts, done = np.diff(self.state_start), [], 0
        for state in sorted(self.ranges):
            first, (lengths, actions, shares) = self.state_start[state], _listed(self.ranges[state])
            parts += [_pure(done, first)] * int(first > done) + [(lengths, first + actions, shares)]
            counts[state], done = len(lengths), self.state_start[state + 1]
        parts.append(_pure(done, self.state_start[-1]))
        lengths, rows, shares = map(np.concatenate, zip(*parts, strict=True))
        return CellVertices(offsets(counts), offsets(lengths), rows, shares)


def _pure(first: int, last: int) -> tuple[Ints, Ints, Floats]:
    return np.ones(last - first, dtype=np.int64), np.arange(first, last), np.ones(last - first)


def _corners(lower: tuple[int, ...], upper: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """At a vertex, all probabilities but one are at an end of their ranges."""
    capped = [a for a in range(len(lower)) if lower[a] < upper[a] < WHOLE]
    for count in range(len(capped) + 1):
        for full in combinations(capped, count):
            point = [upper[a] if a in full else low for a, low in enumerate(lower)]
            if (left := WHOLE - sum(point)) >= 0:
                fits = (a for a, count in enumerate(point) if count + left <= upper[a])
                yield from ((*point[:a], point[a] + left, *point[a + 1 :]) for a in fits)


@lru_cache(2**14)
def corners(ranges: Ranges) -> Floats:
    """Return the vertices of the distributions within the ranges, as (vertices, actions)."""
    return np.array(sorted(set(_corners(*ranges)), reverse=True)) / WHOLE


@lru_cache(2**14)
def _listed(ranges: Ranges) -> tuple[Ints, Ints, Floats]:
    vertex, action = np.nonzero(found := corners(ranges))
    return np.bincount(vertex), action, found[vertex, action]
