"""A cover of each state's simplex by cells, in each of which nature plays one kernel.

Nature sees the policy before she moves. One fixed kernel would let the relaxation escape to the
rows that it leaves alone; a kernel per cell follows it there. Cell j is where `keys[j] . policy`
is largest, so any keys give a cover.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import (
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
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Kernel
from rgu_opt.oracles.deterministic import nth_actions
from rgu_opt.oracles.polytope.double_description import TooManyRays, vertices
from rgu_opt.terms.linear import Linear

MOST_CELLS = 12
MOST_POINTS = 150  # of one state
_MOST_ACTIONS_TO_DIVIDE = 40  # with more, two cells have too many vertices already
_KEY_RANGE = 2**12
# Of nature's gain in a state: what the best policy's cell may lose so as to reach past the ties.
_HOME_BONUS = 0.05
_LEAST_URGENCY = 0.003
_GUARD = 2e-5  # the share of nature's budget that is kept for the actions of huge cost


class BestResponse(NamedTuple):
    """Nature answers any policy as if its cost and its values were these."""

    cost: Linear
    values: Floats
    home: Floats | None  # her kernel near the best policy: one that makes it stationary
    affordable: Bools  # per row. False: no good policy plays it

    def response(self, bellman: Bellman, policy: Floats) -> Floats:
        bellman.respond(self.cost, normalised(policy, bellman.model.state_start), self.values)
        return bellman.kernel.probability.copy()

    def kernel(self, bellman: Bellman, policy: Floats) -> Floats:
        # A trace of every action lets her move the rows that cost her nothing.
        return self.guarded(
            bellman, self.response(bellman, policy + 1e-7 * self.affordable), policy
        )

    def guarded(self, bellman: Bellman, kernel: Floats, policy: Floats) -> Floats:
        """With the actions of huge cost attacked too, or the relaxation would escape to them."""
        if self.affordable.all():
            return kernel
        model = bellman.model
        attacks = [self.response(bellman, pure) for pure in nth_actions(model)]
        slight = kernel + _GUARD * (np.mean(attacks, axis=0) - kernel)
        # Where the rows move alone, a full attack costs her nothing.
        full = self.response(bellman, policy + 1e-7)
        rows = (self.rows(bellman, policy, own) for own in (full, slight))
        free = np.greater_equal(*(sums(policy * own, model.state_start) for own in rows))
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
    """Where a cell's tangent of policy entropy touches."""
    return normalised(policy + 1e-3, model.state_start)


class Cells:
    def __init__(
        self, model: Model, anchors: Floats, keys: Ints | None, points: list[list[Floats]]
    ) -> None:
        """`anchors` and `keys` are (most cells, rows). No keys: each cell is one pure action."""
        self.model, self.anchors, self.keys = model, anchors, keys
        self.counts = np.array(list(map(len, points)))
        self.start = offsets(self.counts)
        self.state = owners(self.start)
        flat = [corners for own in points for corners in own]
        self.point_start = offsets(np.array(list(map(len, flat))))
        self.point_cell = owners(self.point_start)
        self.points = np.vstack(
            [np.pad(c, ((0, 0), (0, model.most_actions - c.shape[1]))) for c in flat]
        )

    @cached_property
    def played_rows(self) -> Bools:
        """(most cells, rows): whether some policy of the cell plays the row."""
        model, cell = self.model, self.point_cell
        played = np.zeros((len(self.anchors), model.row_count), dtype=bool)
        points, actions = np.nonzero(self.points)
        state = self.state[cell[points]]
        played[cell[points] - self.start[state], model.state_start[state] + actions] = True
        return played


def pure_cells(model: Model) -> Cells:
    points = [list(np.eye(count)[:, None]) for count in np.diff(model.state_start)]
    return Cells(model, np.array(list(nth_actions(model))), None, points)


def _corners(keys: Ints) -> list[Floats]:
    """Per cell. They are the vertices of the region above all the planes `keys`.

    Empty if rounding leaves them in doubt.
    """
    count, actions = keys.shape
    planes = keys / _KEY_RANGE
    free = planes[:, :-1] - planes[:, -1:]
    simplex = np.vstack((-np.eye(actions - 1), np.ones((1, actions - 1))))
    matrix = np.block([[simplex, np.zeros((actions, 1))], [free, -np.ones((count, 1))]])
    found, clear = vertices(matrix, np.r_[np.zeros(actions - 1), 1.0, -planes[:, -1]])
    if not clear:
        return []
    points = np.column_stack((found[:, :-1], 1 - found[:, :-1].sum(axis=1)))
    points[points < 1e-13] = 0.0
    points /= points.sum(axis=1, keepdims=True)
    heights = points @ planes.T
    return [points[top] for top in (heights >= heights.max(axis=1, keepdims=True) - 1e-11).T]


def fitted_cells(
    bellman: Bellman, stances: Sequence[tuple[float, BestResponse]], policy: Floats, clock: Clock
) -> Cells:
    """Start from one cell, and add one wherever nature's weighted answer gains most."""
    model, start = bellman.model, bellman.model.state_start

    def weighted(at: Floats, kernel: Callable[[BestResponse], Floats]) -> Floats:
        return np.sum(
            [w * stance.rows(bellman, at, kernel(stance)) for w, stance in stances], axis=0
        )

    def answer(at: Floats) -> Floats:
        return weighted(at, lambda stance: stance.kernel(bellman, at))

    first = weighted(policy, lambda s: s.kernel(bellman, policy) if s.home is None else s.home)
    gain = first - weighted(policy, lambda _: bellman.nature.center)
    first += _HOME_BONUS * spread(sums(policy * gain, start), start)
    base = spread(minima(first, start), start)
    anchors, values = [policy], [first - base]
    points = [[np.eye(len(model.rows_of(state)))] for state in range(model.state_count)]
    keys = np.zeros((MOST_CELLS, model.row_count), dtype=np.int64)
    affordable, actions = stances[0][1].affordable, np.diff(start)
    choices = sums(1.0 * affordable, start) > 1
    growing = set(np.flatnonzero(choices & (actions <= _MOST_ACTIONS_TO_DIVIDE)).tolist())
    while growing and len(anchors) < MOST_CELLS and not clock.expired:
        corners = {state: np.unique(np.vstack(points[state]), axis=0) for state in growing}
        trials = np.tile(policy, (max(map(len, corners.values())), 1))
        for state, own in corners.items():
            trials[: len(own), model.rows_of(state)] = own
        trials = np.array([normalised(own * affordable + 1e-200 * policy, start) for own in trials])
        found = np.array([answer(trial) - base for trial in trials if not clock.expired])
        if clock.expired:
            break
        true = sums(found * trials, start)
        held = np.max([sums(planes * trials, start) for planes in values], axis=0)
        error = true - held
        scale = (
            0.1 * np.median(np.ptp(true, axis=0)[list(growing)])
            + 1e-9 * np.abs(first).max()
            + 1e-200
        )
        # An error matters less at a policy that is poor anyway.
        urgency = error / (np.maximum(held - true.min(axis=0), 0) + scale)
        rows = np.arange(model.row_count)
        chosen = urgency.argmax(axis=0)[model.row_state]
        anchors.append(trials[chosen, rows])
        values.append(found[chosen, rows])
        for state in sorted(growing):
            own = np.array(values)[:, model.rows_of(state)]
            own -= own[0]
            rounded = np.rint(own / (np.abs(own).max() or 1.0) * _KEY_RANGE).astype(np.int64)
            try:
                parts = _corners(rounded) if urgency[:, state].max() > _LEAST_URGENCY else []
            except TooManyRays:
                parts = []
            if parts and all(map(len, parts)) and sum(map(len, parts)) <= MOST_POINTS:
                points[state], keys[: len(own), model.rows_of(state)] = parts, rounded
            else:
                growing.remove(state)
    most = max(map(len, points))
    return Cells(model, np.array(anchors[:most]), keys[:most], points)
