"""The policies of a class, as the solvers and the checker take them.

States fall into *groups*, each of which makes one choice among its *options*. An option is a row
in each of its states. Along a *chain* of groups, the rank of the chosen option never falls.
Without a class, each state is a group and each row an option.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.policies.cells import CellVertices, PolicyCells, Ties
from rgu_opt.support.arrays import (
    Bools,
    Floats,
    Ints,
    added_up,
    first_true,
    maxima,
    minima,
    normalised,
    offsets,
    owners,
    pure_at,
    runs,
    sums,
)

_SAME = 1e-12  # probabilities that differ by no more than this share are tied
_MOST_ORDERED_PAIRS = 2_000_000


class Chains(NamedTuple):
    """Several chains, end to end."""

    groups: Ints
    chain: Ints  # per place: it rises from each chain to the next


@dataclass(frozen=True, eq=False)
class PolicySpace:
    """A class as data: groups of states that choose alike, their order, or a list of members."""

    state_start: Ints
    group: Ints  # per state
    start: Ints  # offsets of the groups into the options, which are in the order of their ranks
    option: Ints  # per row. It is -1 for an action that another state of the group lacks
    rank: Ints  # per option
    chains: tuple[Chains, ...] = ()
    members: Any = None  # of a family: its only policies, sparse, (members, rows)
    settings: dict[str, Any] = field(default_factory=dict)  # the class, as a result states it
    parameters: dict[str, list[Any]] | None = None  # of a family, as the user gave them

    @staticmethod
    def whole(state_start: Ints) -> PolicySpace:
        rows = np.arange(state_start[-1])
        return PolicySpace(
            state_start, np.arange(len(state_start) - 1), state_start, rows, 0 * rows
        )

    @cached_property
    def owner(self) -> Ints:
        """Each option's group."""
        return owners(self.start)

    @cached_property
    def _untied(self) -> bool:
        """Then groups are states, and options are rows."""
        return np.array_equal(self.option, np.arange(len(self.option)))

    @cached_property
    def _listed(self) -> tuple[Ints, Ints]:
        """Each state's rows in the order of its options, and the states' offsets into those."""
        rows, state = np.flatnonzero(self.option >= 0), owners(self.state_start)
        return rows[np.lexsort((self.option[rows], state[rows]))], offsets(
            np.diff(self.start)[self.group]
        )

    def pooled(self, by_row: Floats) -> Floats:
        """The sums by option, over the first axis."""
        if self._untied:
            return by_row
        rows = self._listed[0]
        return added_up(self.option[rows], by_row[rows], len(self.rank))

    def on_options(self, policy: Floats) -> Floats:
        """The mean over each group."""
        return policy if self._untied else self.pooled(policy) / np.bincount(self.group)[self.owner]

    def on_rows(self, by_option: Floats) -> Floats:
        return (
            by_option if self._untied else np.where(self.option >= 0, by_option[self.option], 0.0)
        )

    def chosen_ranks(self, by_option: Floats) -> Ints:
        """Per group, of a deterministic policy."""
        return self.rank[pure_at(by_option, self.start) > 0]

    def member(self, place: int) -> Floats:
        return self.members[[place]].toarray()[0]

    def nearest_member(self, policy: Floats) -> int:
        return int((self.members.power(2).sum(axis=1) - 2 * (self.members @ policy)).argmin())

    def first_outside(self, policy: Floats) -> int | None:
        """A state in which the policy leaves the class. A chain takes it to be deterministic."""
        if self.members is not None:
            alike = self.member(self.nearest_member(policy))
        else:
            alike = self.on_rows(self.on_options(policy))
        # Relative, as even the smallest chance can change a long-run average.
        apart = np.abs(policy - alike) > _SAME * np.maximum(policy, alike)
        if (state := first_true(maxima(1 * apart, self.state_start) > 0)) is not None:
            return state
        ranks = self.chosen_ranks(self.on_options(policy))
        for groups, chain in self.chains:
            if (
                place := first_true((np.diff(ranks[groups]) < 0) & (np.diff(chain) == 0))
            ) is not None:
                return first_true(self.group == groups[place + 1])
        return None

    def _envelope(self, ranks: Ints, allowed: Bools, side: int) -> Ints:
        """The least monotone choice at or above these ranks; for `side` -1, the highest below.

        A group that has no such choice gets a rank beyond all others.
        """
        beyond, signed_rank, ranks = int(self.rank.max()) + 1, side * self.rank, side * ranks
        while True:
            before = ranks = minima(
                np.where(allowed & (signed_rank >= ranks[self.owner]), signed_rank, beyond),
                self.start,
            )
            for groups, chain in self.chains if ranks.max() < beyond else ():
                groups, lift, ranks = (
                    groups[::side],
                    side * chain[::side] * 3 * beyond,
                    ranks.copy(),
                )
                ranks[groups] = np.maximum.accumulate(ranks[groups] + lift) - lift
            if np.array_equal(before, ranks):
                return side * ranks

    def narrowed(self, cells: PolicyCells) -> PolicyCells:
        """Without the options that no monotone policy of the cells can choose."""
        if not self.chains:
            return cells
        ends = np.zeros_like(self.start[1:]), np.full(len(self.start) - 1, self.rank.max())
        low, high = (
            self._envelope(end, cells.allowed, side)
            for end, side in zip(ends, (1, -1), strict=True)
        )
        inside = (self.rank >= low[self.owner]) & (self.rank <= high[self.owner])
        return cells._replace(allowed=cells.allowed & inside)

    @cached_property
    def cells(self) -> PolicyCells:
        """Those of all its policies. Their states are the groups."""
        return self.narrowed(PolicyCells.whole(self.start))

    def vertices(self, cells: PolicyCells) -> tuple[CellVertices, Ties]:
        """Each state gets those of its group."""
        corners = cells.vertices()
        if self._untied:
            return corners, Ties(None, corners.state_start)
        counts, (rows, first) = np.diff(corners.state_start)[self.group], self._listed
        vertex = runs(corners.state_start[self.group], counts)
        lengths = np.diff(corners.start)[vertex]
        places, state = (
            runs(corners.start[vertex], lengths),
            np.repeat(owners(offsets(counts)), lengths),
        )
        rows = rows[first[state] + corners.row[places] - self.start[self.group[state]]]
        return CellVertices(offsets(counts), offsets(lengths), rows, corners.share[places]), Ties(
            vertex, corners.state_start
        )

    def _at_ranks(self, ranks: Ints) -> Floats:
        return 1.0 * (self.rank == ranks[self.owner])

    def _range(self, allowed: Bools) -> tuple[Ints, Ints]:
        return minima(np.where(allowed, self.rank, self.rank.max()), self.start), maxima(
            self.rank * allowed, self.start
        )

    def rounded(self, mass: Floats, pure: bool, cells: PolicyCells | None = None) -> Floats:
        """A policy of the class near an occupancy, or a policy. It keeps to narrowed `cells`."""
        if self.members is not None:
            return self.member(self.nearest_member(normalised(mass + 1e-300, self.state_start)))
        allowed, mass = (cells or self.cells).allowed, self.pooled(mass)
        if not pure:
            return self.on_rows(
                normalised(mass + 1e-300 * (sums(mass, self.start) == 0)[self.owner], self.start)
            )
        choice = pure_at(np.where(allowed, mass, -1.0), self.start)
        if self.chains:
            # Seldom visited groups may pull all others along, so some are given no say.
            wanted, ends, weights = (
                self.chosen_ranks(choice),
                self._range(allowed),
                sums(mass, self.start),
            )
            found = [
                self._at_ranks(
                    self._envelope(
                        np.where(weights >= share * weights.max(), wanted, end), allowed, side
                    )
                )
                for share in (1e-9, 0.03)
                for end, side in zip(ends, (1, -1), strict=True)
            ]
            choice = max(found, key=lambda vertex: vertex @ mass)
        return self.on_rows(choice)

    def moved(self, choice: Floats, options: Ints) -> Floats:
        """A deterministic choice that takes these options in turn, and changes little else."""
        if not self.chains:
            choice = np.where(np.isin(self.owner, self.owner[options]), 0.0, choice)
            choice[options] = 1.0
            return choice
        ranks = self.chosen_ranks(choice)
        for group, rank in zip(self.owner[options], self.rank[options], strict=True):
            side, ranks[group] = 1 if rank > ranks[group] else -1, rank
            ranks = self._envelope(ranks, self.cells.allowed, side)
        return self._at_ranks(ranks)

    @cached_property
    def _later(self) -> Any:
        """Sparse, (groups, groups): each one and those above it, or the nearest of them."""
        count = len(self.start) - 1
        pairs = [
            np.c_[groups[:-1], groups[1:]][np.diff(chain) == 0] for groups, chain in self.chains
        ]
        low, high = np.concatenate([np.c_[0:count, 0:count], *pairs]).T
        later, size = sparse.csr_array((np.ones(len(low)), (low, high)), (count, count)), 0
        while size < later.nnz <= _MOST_ORDERED_PAIRS / 2 ** len(self.chains):
            size, later = later.nnz, later @ later
            later.data[:] = 1.0
        return later

    def along_chains(self, by_group: Floats) -> tuple[Floats, Floats]:
        """The sums over each group and those above it, and over it and those below."""
        return self._later @ by_group, self._later.T @ by_group

    def move_effects(self, choice: Floats, slopes: Floats) -> Floats:
        """From what each option would change by itself, what `moved` changes for it."""
        if not self.chains:
            return slopes
        effects, ranks = np.zeros(slopes.shape), self.chosen_ranks(choice)
        for rank in np.unique(self.rank).tolist():
            ranked = np.flatnonzero(self.rank == rank)
            groups, alone = self.owner[ranked], np.zeros((len(ranks), slopes.shape[1]))
            alone[groups] = slopes[ranked]
            up, down = (
                self._later @ (alone * (ranks < rank)[:, None]),
                self._later.T @ (alone * (ranks > rank)[:, None]),
            )
            effects[ranked] = np.where((ranks < rank)[groups, None], up[groups], down[groups])
        return effects
