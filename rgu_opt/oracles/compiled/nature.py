"""Nature on a set whose best responses are compiled sweeps over the states."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.projection import onto_balls, onto_weighted_balls
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import Bools, Floats, Ints, frozen
from rgu_opt.support.threads import on_threads, shares
from rgu_opt.support.work import LOOP_CALL, THREAD, count_work

_UPDATED_SHARE = 0.4  # of the rows, about: an update rules the others out cheaply
_ENTRIES_PER_ROW = 7  # that take as long as a row's own work


class Sweeps(NamedTuple):
    """Both take (states, workspace, stage, the set's data, ...) and then nature's own arguments."""

    respond: Callable[..., None]
    update: Callable[..., None]


def sweep(
    loop: Callable[..., None],
    workspace: Callable[[], Any],
    states: Ints,
    stage: StageGame,
    *arguments: Any,
    effort: float = 1.0,
) -> None:
    """Run a loop over the states: on several threads, each with a workspace, if that pays.

    `effort` is its work for a state, as a multiple of what the loop is said to take.
    """
    size = len(stage.center) + _ENTRIES_PER_ROW * len(stage.row_cost)
    entries = 0 if stage.feedback else size * len(states) // len(stage.future)
    parts = [states[part] for part in shares(len(states), entries)]
    before = THREAD.tally.work + LOOP_CALL
    on_threads(lambda part: loop(part, workspace(), stage, *arguments), parts)
    # The loop has counted all the model's entries.
    count_work((THREAD.tally.work - before) * (effort * len(states) / len(stage.future) - 1))


def played_share(policy: Floats) -> float:
    """Estimate the share of the rows that a response reads, from a few of them."""
    sample = policy[:: len(policy) // 499 + 1]
    return 0.05 + np.count_nonzero(sample) / len(sample)


class CompiledNature(RectangularNature):
    """The base of the built-in sets. A subclass supplies its sweeps and their data."""

    compiled = True
    data: Any  # what its sweeps are given

    @property
    @abstractmethod
    def sweeps(self) -> Sweeps:
        """Never stored on the instance: loops do not survive pickling."""

    @abstractmethod
    def workspace(self) -> Any:
        """The arrays that its sweeps need for one state. Loops cannot allocate."""

    def row_by_row(self) -> RectangularNature:
        uncoupled = copy.copy(self)
        uncoupled.coupled = False
        vars(uncoupled).pop("descriptions", None)
        return uncoupled

    def respond(self, stage: StageGame, states: Ints, policy: Floats, response: Response) -> None:
        arguments, effort = (self.data, policy, response), played_share(policy)
        sweep(self.sweeps.respond, self.workspace, states, stage, *arguments, effort=effort)

    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        arguments = self.data, entropy, policy, response
        sweep(self.sweeps.update, self.workspace, states, stage, *arguments, effort=_UPDATED_SHARE)


class BallNature(CompiledNature):
    """A set with a radius around the nominal kernel."""

    def __init__(self, model: Model, radii: Floats, coupled: bool) -> None:
        """`radii` are per row. The rows of a state that share a budget all hold it."""
        super().__init__(model)
        self.data = self.radii = radii
        self.coupled = coupled

    def budgets(self, state: int) -> tuple[Ints, Floats]:
        """Offsets of the groups of a state's entries that share a radius, and those radii."""
        start, radii = self.model.local_start(state), self.radii[self.model.rows_of(state)]
        return (start[[0, -1]], radii[:1]) if self.coupled else (start, radii)

    def onto_ball(
        self, distance: int, budgets: Floats, point: Floats, weights: Floats | None = None
    ) -> Floats:
        """`project`, for one of the distances of `projection.py`. `budgets` are in its units."""
        model, nearest = self.model, np.empty(len(point))
        groups = np.array(model.state_start) if self.coupled else np.arange(model.row_count + 1)
        loop = onto_balls if weights is None else onto_weighted_balls
        loop(
            distance, weights, groups, model.row_start, self.center, budgets, frozen(point), nearest
        )
        return nearest

    def arrays(self) -> list[Floats]:
        return [self.radii]

    def fixed_rows(self) -> Bools:
        return (self.radii == 0) | (np.diff(self.model.row_start) == 1)
