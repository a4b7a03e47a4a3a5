"""Sweeps for sets in which every row moves alone."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from rgu_opt.compiled.loops import compiled
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.oracles.compiled.steps import (
    OUT_OF_REACH,
    Response,
    StageGame,
    Workspace,
    conclude,
    restore,
    soft_minimum,
    value_rows,
)
from rgu_opt.sets.base import Nature

# (stage, the set's data, row, reply, scratch) -> the value attained, and a bound on the worst.
# It writes the row's whole kernel, or leaves the row at the center.
WorstRow = Callable[[StageGame, Any, int, Response, Workspace], tuple[float, float]]


class Sweeps(NamedTuple):
    respond: Callable[..., None]
    update: Callable[..., None]


def row_sweeps(worst_row: WorstRow) -> Sweeps:
    def respond(
        states: Ints,
        work: Workspace,
        stage: StageGame,
        data: Any,
        policy: Floats,
        response: Response,
    ) -> None:
        for state in states:
            lower = upper = 0.0
            for row in range(stage.state_start[state], stage.state_start[state + 1]):
                if policy[row] > 0:
                    attained, bound = worst_row(stage, data, row, response, work)
                    response.row_value[row] = attained
                    lower += policy[row] * attained
                    upper += policy[row] * bound
                else:
                    restore(stage, response, row)
            response.upper[state] = upper
            conclude(stage, response, state, lower)

    def update(
        states: Ints,
        work: Workspace,
        stage: StageGame,
        data: Any,
        entropy: float,
        policy: Floats,
        response: Response,
    ) -> None:
        for state in states:
            first, last = stage.state_start[state], stage.state_start[state + 1]
            cheapest = value_rows(stage, response, state, False)
            best = worst_row(stage, data, cheapest, response, work)[0]
            response.row_value[cheapest] = best
            for row in range(first, last):
                # A row that loses under a known kernel needs no worst case. One that ties does.
                if row != cheapest and response.row_value[row] <= best + OUT_OF_REACH * entropy:
                    response.row_value[row] = worst_row(stage, data, row, response, work)[0]
                    best = min(best, response.row_value[row])
            values = response.row_value[first:last]
            conclude(stage, response, state, soft_minimum(values, entropy, policy[first:last]))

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

    def respond(self, stage: StageGame, states: Ints, policy: Floats, response: Response) -> None:
        self.sweep(self.sweeps.respond, states, stage, self.data, policy, response)

    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        self.sweep(self.sweeps.update, states, stage, self.data, entropy, policy, response)
