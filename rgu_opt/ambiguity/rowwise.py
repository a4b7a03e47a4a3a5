"""Sweeps for sets in which every row moves alone."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from rgu_opt.ambiguity.base import Nature
from rgu_opt.ambiguity.loops import (
    OUT_OF_REACH,
    Reply,
    Scratch,
    Stage,
    conclude,
    restore,
    soft_minimum,
    value_rows,
)
from rgu_opt.compiled import compiled
from rgu_opt.model.arrays import Floats, Ints

# (stage, the set's data, row, reply, scratch) -> the value attained, and a bound on the worst.
# It writes the row's whole kernel, or leaves the row at the center.
WorstRow = Callable[[Stage, Any, int, Reply, Scratch], tuple[float, float]]


class Sweeps(NamedTuple):
    respond: Callable[..., None]
    update: Callable[..., None]


def row_sweeps(worst_row: WorstRow) -> Sweeps:
    def respond(
        states: Ints, scratch: Scratch, stage: Stage, data: Any, policy: Floats, reply: Reply
    ) -> None:
        for state in states:
            lower = upper = 0.0
            for row in range(stage.state_start[state], stage.state_start[state + 1]):
                if policy[row] > 0:
                    attained, bound = worst_row(stage, data, row, reply, scratch)
                    reply.row_value[row] = attained
                    lower += policy[row] * attained
                    upper += policy[row] * bound
                else:
                    restore(stage, reply, row)
            reply.upper[state] = upper
            conclude(stage, reply, state, lower)

    def update(
        states: Ints,
        scratch: Scratch,
        stage: Stage,
        data: Any,
        entropy: float,
        policy: Floats,
        reply: Reply,
    ) -> None:
        for state in states:
            first, last = stage.state_start[state], stage.state_start[state + 1]
            cheapest = value_rows(stage, reply, state, False)
            best = worst_row(stage, data, cheapest, reply, scratch)[0]
            reply.row_value[cheapest] = best
            for row in range(first, last):
                # A row that loses under a known kernel needs no worst case. One that ties does.
                if row != cheapest and reply.row_value[row] <= best + OUT_OF_REACH * entropy:
                    reply.row_value[row] = worst_row(stage, data, row, reply, scratch)[0]
                    best = min(best, reply.row_value[row])
            values = reply.row_value[first:last]
            conclude(stage, reply, state, soft_minimum(values, entropy, policy[first:last]))

    return Sweeps(compiled(respond), compiled(update))


class CompiledNature(Nature):
    """A subclass provides `sweeps`, and sets the `data` that they are given."""

    compiled = True
    data: Any

    @property
    @abstractmethod
    def sweeps(self) -> Sweeps:
        """Never stored on the instance: compiled loops do not survive pickling."""

    def row_by_row(self) -> Nature:
        uncoupled = copy.copy(self)
        uncoupled.coupled = False
        vars(uncoupled).pop("descriptions", None)
        return uncoupled

    def respond(self, stage: Stage, states: Ints, policy: Floats, reply: Reply) -> None:
        self.sweep(self.sweeps.respond, states, stage, self.data, policy, reply)

    def update(
        self, stage: Stage, states: Ints, entropy: float, policy: Floats, reply: Reply
    ) -> None:
        self.sweep(self.sweeps.update, states, stage, self.data, entropy, policy, reply)
