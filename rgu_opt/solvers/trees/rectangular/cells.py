"""Divides each state's simplex of policies into cells. A strategy has one kernel in each cell.

Nature sees the policy before she moves, and under a shared budget she attacks the actions that it
plays. One fixed kernel would let the relaxation escape to the actions that it leaves alone. With a
kernel per cell, nature follows it there.

    cell j = {policy : keys[j] . policy >= keys[k] . policy for all k}

So any keys cover the simplex. Good keys are the action values under each cell's kernel, for then a
cell is where its kernel is the worst of those known. They are rounded to integers, so that the
checker can find the cells' vertices exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.oracles.deterministic import nth_actions
from rgu_opt.oracles.polytope.double_description import TooManyRays, polytope_vertices
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.support.arrays import (
    Bools,
    Floats,
    Ints,
    minima,
    normalised,
    offsets,
    owners,
    spread,
    sums,
)
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

_KEY_RANGE = 2**12


class BestResponse(NamedTuple):
    """Nature's answer to any policy, for fixed costs and values."""

    cost: Linear
    values: Floats
    at_incumbent: Floats | None  # her kernel in the incumbent's cell, if one is given
    affordable: Bools  # per row. False: no good policy plays it

    def response(self, bellman: Bellman, policy: Floats) -> Floats:
        bellman.respond(self.cost, normalised(policy, bellman.model.state_start), self.values)
        return bellman.kernel.probability.copy()

    def kernel(self, bellman: Bellman, policy: Floats) -> Floats:
        # A trace of every action lets her move the rows that cost her nothing.
        return self.guarded(
            bellman, self.response(bellman, policy + TUNING.trace * self.affordable), policy
        )

    def guarded(self, bellman: Bellman, kernel: Floats, policy: Floats) -> Floats:
        """With the actions of huge cost attacked too, or the relaxation would escape to them."""
        if self.affordable.all():
            return kernel
        model = bellman.model
        attacks = [self.response(bellman, pure) for pure in nth_actions(model)]
        slight = kernel + TUNING.unaffordable_budget * (np.mean(attacks, axis=0) - kernel)
        # Where the rows move alone, a full attack costs her nothing.
        full = self.response(bellman, policy + TUNING.trace)
        rows = (self.rows(bellman, policy, slopes) for slopes in (full, slight))
        free = np.greater_equal(*(sums(policy * row, model.state_start) for row in rows))
        return np.where(spread(free, model.entry_start), full, slight)

    def rows(self, bellman: Bellman, policy: Floats, kernel: Floats) -> Floats:
        values = bellman.action_values(
            self.cost, Kernel(kernel, bellman.model.successor), self.values
        )
        if self.cost.entropy:
            values += self.cost.entropy * np.log(entropy_anchor(bellman.model, policy))
        start = bellman.model.state_start
        usual = spread(minima(np.where(self.affordable, values, np.inf), start), start)
        return np.where(self.affordable, values, usual)


def entropy_anchor(model: Model, policy: Floats) -> Floats:
    """Return the policy at which a cell's tangent of policy entropy touches."""
    return normalised(policy + TUNING.entropy_trace, model.state_start)


class Cells:
    """Each state's cells, with the vertices and an inner policy of each."""

    def __init__(
        self, model: Model, anchors: Floats, keys: Ints | None, vertices: list[list[Floats]]
    ) -> None:
        """`anchors` and `keys` are (most cells, rows). No keys: each cell is one pure action."""
        self.model, self.anchors, self.keys = model, anchors, keys
        self.counts = np.array(list(map(len, vertices)))
        self.start = offsets(self.counts)
        self.state = owners(self.start)
        flat = [corners for vertex in vertices for corners in vertex]
        self.vertex_start = offsets(np.array(list(map(len, flat))))
        self.vertex_cell = owners(self.vertex_start)
        self.vertices = np.vstack(
            [np.pad(c, ((0, 0), (0, model.most_actions - c.shape[1]))) for c in flat]
        )

    @cached_property
    def played_rows(self) -> Bools:
        """(most cells, rows): whether some policy of the cell plays the row."""
        model, cell = self.model, self.vertex_cell
        played = np.zeros((len(self.anchors), model.row_count), dtype=bool)
        vertices, actions = np.nonzero(self.vertices)
        state = self.state[cell[vertices]]
        played[cell[vertices] - self.start[state], model.state_start[state] + actions] = True
        return played


def pure_cells(model: Model) -> Cells:
    """Return a cell for each action, as a tree over deterministic policies needs."""
    vertices = [list(np.eye(count)[:, None]) for count in np.diff(model.state_start)]
    return Cells(model, np.array(list(nth_actions(model))), None, vertices)


def _cell_vertices(keys: Ints) -> list[Floats]:
    """Per cell. They are the vertices of the region above all the planes `keys`.

    Empty if rounding leaves them in doubt.
    """
    count, actions = keys.shape
    planes = keys / _KEY_RANGE
    free = planes[:, :-1] - planes[:, -1:]
    simplex = np.vstack((-np.eye(actions - 1), np.ones((1, actions - 1))))
    matrix = np.block([[simplex, np.zeros((actions, 1))], [free, -np.ones((count, 1))]])
    found, clear = polytope_vertices(matrix, np.r_[np.zeros(actions - 1), 1.0, -planes[:, -1]])
    if not clear:
        return []
    vertices = np.column_stack((found[:, :-1], 1 - found[:, :-1].sum(axis=1)))
    vertices[vertices < 1e-13] = 0.0
    vertices /= vertices.sum(axis=1, keepdims=True)
    heights = vertices @ planes.T
    return [vertices[top] for top in (heights >= heights.max(axis=1, keepdims=True) - 1e-11).T]


class _CellFitter:
    """Starts from one cell, and adds one in each state where nature could gain most from it."""

    def __init__(
        self, bellman: Bellman, answers: Sequence[tuple[float, BestResponse]], policy: Floats
    ) -> None:
        self._bellman, self._answers, self._policy = bellman, answers, policy
        self._model = model = bellman.model
        self._affordable, start = answers[0][1].affordable, model.state_start
        first = self._action_values(
            policy,
            lambda a: a.kernel(bellman, policy) if a.at_incumbent is None else a.at_incumbent,
        )
        gain = first - self._action_values(policy, lambda _: bellman.nature.center)
        first += TUNING.incumbent_cell_bonus * spread(sums(policy * gain, start), start)
        self._base, self._size = spread(minima(first, start), start), np.abs(first).max()
        self._anchors, self._planes = [policy], [first - self._base]  # per cell
        self._keys = np.zeros((TUNING.most_cells, model.row_count), dtype=np.int64)
        self._vertices = [[np.eye(count)] for count in np.diff(start)]
        choices = sums(1.0 * self._affordable, start) > 1
        divisible = choices & (np.diff(start) <= TUNING.most_actions_to_divide)
        self._growing = set(np.flatnonzero(divisible).tolist())

    def _action_values(self, policy: Floats, kernel: Callable[[BestResponse], Floats]) -> Floats:
        """Weighted over the goals."""
        each = [
            w * response.rows(self._bellman, policy, kernel(response))
            for w, response in self._answers
        ]
        return np.sum(each, axis=0)

    def _plane_at(self, policy: Floats) -> Floats:
        return self._action_values(policy, lambda a: a.kernel(self._bellman, policy)) - self._base

    def _trial_policies(self) -> Floats:
        """Policy n plays vertex n of each growing state's cells. The error peaks at a vertex."""
        model, policy = self._model, self._policy
        corners = {s: np.unique(np.vstack(self._vertices[s]), axis=0) for s in self._growing}
        trials = np.tile(policy, (max(map(len, corners.values())), 1))
        for state, corner in corners.items():
            trials[: len(corner), model.rows_of(state)] = corner
        weights = (trial * self._affordable + 1e-200 * policy for trial in trials)
        return np.array([normalised(weight, model.state_start) for weight in weights])

    def _relative_errors(self, trials: Floats, planes: Floats) -> Floats:
        """(trials, states): nature's gain that the cells miss, weighted less at a poor policy."""
        start = self._model.state_start
        true = sums(planes * trials, start)
        known = np.max([sums(plane * trials, start) for plane in self._planes], axis=0)
        usual_range = np.median(np.ptp(true, axis=0)[list(self._growing)])
        scale = 0.1 * usual_range + 1e-9 * self._size + 1e-200
        return (true - known) / (np.maximum(known - true.min(axis=0), 0) + scale)

    def _divide(self, state: int) -> bool:
        """By all the planes so far. False if that gives too many vertices, or an empty cell."""
        rows = self._model.rows_of(state)
        planes = np.array(self._planes)[:, rows]
        planes -= planes[0]
        keys = np.rint(planes / (np.abs(planes).max() or 1.0) * _KEY_RANGE).astype(np.int64)
        try:
            cells = _cell_vertices(keys)
        except TooManyRays:
            return False
        if (
            fits := bool(cells)
            and all(map(len, cells))
            and sum(map(len, cells)) <= TUNING.most_vertices
        ):
            self._vertices[state], self._keys[: len(keys), rows] = cells, keys
        return fits

    def fit(self, clock: Clock) -> Cells:
        model, rows = self._model, np.arange(self._model.row_count)
        while self._growing and len(self._anchors) < TUNING.most_cells and not clock.expired:
            trials = self._trial_policies()
            planes = np.array([self._plane_at(trial) for trial in trials if not clock.expired])
            if clock.expired:
                break
            errors = self._relative_errors(trials, planes)
            worst = errors.argmax(axis=0)[model.row_state]
            self._anchors.append(trials[worst, rows])
            self._planes.append(planes[worst, rows])
            wanted = errors.max(axis=0) > TUNING.least_relative_error
            self._growing = {s for s in sorted(self._growing) if wanted[s] and self._divide(s)}
        most = max(map(len, self._vertices))
        return Cells(model, np.array(self._anchors[:most]), self._keys[:most], self._vertices)


def fitted_cells(
    bellman: Bellman, answers: Sequence[tuple[float, BestResponse]], policy: Floats, clock: Clock
) -> Cells:
    """Divide each state's policies into cells that suit the incumbent.

    `answers` are nature's against each goal, with the goal's weight.
    """
    return _CellFitter(bellman, answers, policy).fit(clock)
