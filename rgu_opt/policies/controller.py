"""A policy with memory, as flat arrays: a finite-state controller.

A *node* is a state with one value of the memory. It has a copy of each of the state's rows, entries
and moves. A move is a row and a next state, and the memory may depend on nothing finer.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.origin import Origin
from rgu_opt.policies.moves import Moves
from rgu_opt.support.arrays import Floats, Ints, offsets, owners, runs, spread


class Nodes:
    """The pairs of a state and a memory, in the order of their states."""

    def __init__(self, model: Model, counts: Ints, moves: tuple[Moves, Ints] | None = None) -> None:
        """`counts` are per state. `moves` are the model's, if they are known."""
        self.model, self.start = model, offsets(counts)
        self.state, self.base = owners(self.start), moves or Moves.of(model)
        self.origin = Origin([model], 0 * self.state, self.state)
        self.row_start, self.entry_start = (
            self.origin.state_start,
            self.origin.row_start[self.origin.state_start],
        )
        listed, first = self.base[0], self.base[0].row_start[model.state_start]
        self.move_start = offsets(np.diff(first)[self.state])
        self.move = runs(first[self.state], np.diff(self.move_start))  # the model's own
        self.successor, self.row_moves = (
            listed.successor[self.move],
            offsets(np.diff(listed.row_start)[self.origin.rows]),
        )
        shift = self.move_start[:-1] - first[self.state]
        self.entry_move = self.base[1][self.origin.entries] + spread(shift, self.entry_start)

    def __len__(self) -> int:
        return len(self.state)

    @cached_property
    def move_row(self) -> Ints:
        return owners(self.row_moves)

    @cached_property
    def move_node(self) -> Ints:
        return owners(self.move_start)

    def by_move(self, by_entry: Floats) -> Floats:
        return np.bincount(self.entry_move, by_entry, len(self.move))

    def copied(self, sources: Ints) -> tuple[Nodes, Ints, Ints, Ints]:
        """Copies of these nodes, with the rows, the entries and the moves that they are from."""
        nodes = Nodes(
            self.model,
            np.bincount(self.state[sources], minlength=self.model.state_count),
            self.base,
        )
        rows, entries, moves = (
            runs(start[sources], np.diff(start)[sources])
            for start in (self.row_start, self.entry_start, self.move_start)
        )
        return nodes, rows, entries, moves


class Controller(NamedTuple):
    """Each node's actions, and the nodes to which it passes after each move."""

    nodes: Nodes
    start: Floats  # per node: its chance, if the run starts in its state
    policy: Floats  # per row
    target: Ints  # (moves, any number): the nodes that may follow
    share: Floats  # their chances

    @staticmethod
    def without_memory(model: Model, policy: Floats) -> Controller:
        nodes = Nodes(model, np.ones(model.state_count, dtype=np.int64))
        return Controller(
            nodes,
            np.ones(len(nodes)),
            policy,
            nodes.successor[:, None],
            np.ones((len(nodes.move), 1)),
        )

    def ahead(self, values: Floats) -> Floats:
        """Per move: the mean value of the node that follows."""
        return np.einsum("mw,mw->m", self.share, values[self.target])

    def edges(self) -> tuple[Ints, Ints]:
        """From node to node, under any kernel."""
        move, place = np.nonzero((self.share > 0) & (self.policy[self.nodes.move_row] > 0)[:, None])
        return self.nodes.move_node[move], self.target[move, place]

    def copied(self, sources: Ints, renamed: Ints) -> Controller:
        """Of copies of these nodes. `renamed` has the copy that stands for each present node."""
        nodes, rows, _, moves = self.nodes.copied(sources)
        return Controller(
            nodes,
            self.start[sources],
            self.policy[rows],
            renamed[self.target[moves]],
            self.share[moves],
        )
