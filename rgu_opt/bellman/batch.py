"""Policy evaluation and policy iteration in many models at once.

The models share their moves, and are the last axis of every array, so the inner loops run over
them. Strong components are solved in turn, successors first, by Gaussian elimination. That needs no
pivoting, as the matrices are diagonally dominant. With a large component, each model gets the
solver of `chain.py` instead. Without a discount, one very near 1 stands in.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.settings import TUNING
from rgu_opt.linalg.chain import Chain
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.policies.cells import CellVertices
from rgu_opt.policies.moves import Moves
from rgu_opt.support.arrays import Floats, Ints, offsets
from rgu_opt.support.clock import Clock
from rgu_opt.support.compiling.loops import compiled, helper
from rgu_opt.support.digraph import strong_components


class _Components(NamedTuple):
    state_start: Ints
    row_start: Ints
    successor: Ints
    carry: Floats
    order: Ints  # the states, successors first
    place: Ints  # of each state in that order
    component_start: Ints  # offsets into that order


class Batch:
    """Solves for the values, the visits and the optima of many models, under one criterion."""

    def __init__(self, model: Model, moves: Moves) -> None:
        criterion, count = model.criterion, model.state_count
        self._model, self._moves, self._source = model, moves, criterion.source()
        carry = np.broadcast_to(criterion.carry, count) * 1.0
        self._mass = 1.0  # of the visits that `Chain` scales to 1
        if not criterion.contracts:
            leak = TUNING.batch_leaks[criterion.unit_mass]
            self._model, carry = (
                model.under(Discounted(1 - leak, model.initial)),
                carry * (1 - leak),
            )
            self._mass = 1.0 if criterion.unit_mass else 1 / leak
            self._source = self._model.criterion.source() if criterion.unit_mass else self._source
        self._stopped = carry == 0
        component = strong_components(moves.origin, moves.successor, count)
        self.order, sizes = np.argsort(component, kind="stable"), np.bincount(component)
        self._layout = _Components(
            *moves[:3], carry, self.order, np.argsort(self.order), offsets(sizes)
        )
        self.largest_component = int(sizes.max())
        self._by_chain = (
            self.largest_component > TUNING.batch_dense_states and self._model.criterion.shifts
        )
        self._tie = TUNING.batch_ties[self._by_chain or not criterion.contracts]

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self._moves.as_model(self._model, np.zeros(len(self._moves.successor))))

    def _loaded(self, moves: Moves, policy: Floats, flow: int) -> Chain:
        kernel = Kernel(moves.chance[:, flow].copy(), self._chain.model.successor)
        self._chain.load(policy[:, flow].copy(), kernel)
        return self._chain

    def _solved(self, moves: Moves, policy: Floats, right: Floats, transposed: bool) -> Floats:
        size = self.largest_component
        work = np.empty(
            (size, size + 1, min(right.shape[1], max(TUNING.batch_numbers // size**2, 8)))
        )
        _solve(self._layout, moves.chance, policy, right, transposed, work)
        return right

    def values(self, moves: Moves, policy: Floats, costs: Floats) -> Floats:
        """(states, flows), from a policy and costs of (rows, flows)."""
        right = np.add.reduceat(policy * costs, moves.state_start[:-1])
        if not self._by_chain:
            return self._solved(moves, policy, right, False)
        for flow in range(right.shape[1]):
            right[:, flow] = self._loaded(moves, policy, flow).values(right[:, flow].copy())
        return right

    def visits(self, moves: Moves, policy: Floats) -> Floats:
        right = np.repeat(self._source[:, None], policy.shape[1], axis=1)
        if not self._by_chain:
            return self._solved(moves, policy, right, True)
        for flow in range(right.shape[1]):
            right[:, flow] = self._mass * self._loaded(moves, policy, flow).state_occupancy()
        return right * ~self._stopped[:, None]

    def advantages(self, moves: Moves, costs: Floats, values: Floats) -> Floats:
        """(rows, flows)"""
        ahead = moves.chance * (self._layout.carry[:, None] * values)[moves.successor]
        return costs + np.add.reduceat(ahead, moves.row_start[:-1]) - values[self._model.row_state]

    def level(self, values: Floats) -> Floats:
        return self._source @ values

    def optimum(
        self, moves: Moves, vertices: CellVertices, costs: Floats, clock: Clock
    ) -> tuple[Floats, Floats]:
        """Each flow's best values over the vertices, and its policy."""
        shape = len(self.order), costs.shape[1]
        values, policy, choice = np.zeros(shape), np.zeros(costs.shape), np.full(shape, -1)
        work, changed = (
            np.empty((2, self._model.most_actions + 3, shape[1])),
            np.empty(shape[1], dtype=bool),
        )
        given = self._layout, vertices, moves.chance, costs, self._tie
        for turn in range(TUNING.most_batch_iterations):
            _improve(*given, values, choice, policy, changed, work)
            if self.largest_component == 1 or not changed.any() or (turn and clock.expired):
                break
            if changed.all():
                values = self.values(moves, policy, costs)
            else:
                flows = np.flatnonzero(changed)
                values[:, flows] = self.values(
                    moves.of_models(flows), policy.take(flows, 1), costs.take(flows, 1)
                )
        return values, policy


@helper
def _action_values(
    layout: _Components, chance: Floats, costs: Floats, values: Floats, state: int, work: Floats
) -> None:
    """Per action: in `work[0]` what it pays and gets elsewhere, in `work[1]` its chance to stay."""
    for row in range(layout.state_start[state], layout.state_start[state + 1]):
        paid, stay = (
            work[0, row - layout.state_start[state]],
            work[1, row - layout.state_start[state]],
        )
        for k in range(len(paid)):
            paid[k], stay[k] = costs[row, k], 0.0
        for move in range(layout.row_start[row], layout.row_start[row + 1]):
            after = layout.successor[move]
            carry, chances, ahead = layout.carry[after], chance[move], values[after]
            if after == state:
                for k in range(len(paid)):
                    stay[k] = carry * chances[k]
            else:
                for k in range(len(paid)):
                    paid[k] += carry * chances[k] * ahead[k]


@compiled(seconds=1.5, per_unit=2e-6)
def _improve(
    layout: _Components,
    vertices: CellVertices,
    chance: Floats,
    costs: Floats,
    tie: float,
    values: Floats,
    choice: Ints,
    policy: Floats,
    changed: Any,
    work: Floats,
) -> None:
    """One Gauss-Seidel sweep. A choice changes only for a gain beyond a tie."""
    count, last = len(changed), work.shape[1] - 1
    paid, stay, best, present, chosen = (
        work[0, last],
        work[1, last],
        work[0, last - 1],
        work[1, last - 1],
        work[0, last - 2],
    )
    for k in range(count):
        changed[k] = False
    for state in layout.order:
        first = layout.state_start[state]
        _action_values(layout, chance, costs, values, state, work)
        for k in range(count):
            best[k], present[k], chosen[k] = np.inf, np.inf, vertices.state_start[state]
        for vertex in range(vertices.state_start[state], vertices.state_start[state + 1]):
            for k in range(count):
                paid[k], stay[k] = 0.0, 0.0
            for place in range(vertices.start[vertex], vertices.start[vertex + 1]):
                share, action = vertices.share[place], vertices.row[place] - first
                for k in range(count):
                    paid[k] += share * work[0, action, k]
                    stay[k] += share * work[1, action, k]
            for k in range(count):
                value = paid[k] / (1 - stay[k])
                if value < best[k]:
                    best[k], chosen[k] = value, vertex
                if choice[state, k] == vertex:
                    present[k] = value
        for k in range(count):
            if choice[state, k] >= 0 and not best[k] < present[k] - tie * abs(present[k]):
                values[state, k] = present[k]
                continue
            vertex = int(chosen[k])
            values[state, k], choice[state, k], changed[k] = best[k], vertex, True
            for row in range(first, layout.state_start[state + 1]):
                policy[row, k] = 0.0
            for place in range(vertices.start[vertex], vertices.start[vertex + 1]):
                policy[vertices.row[place], k] = vertices.share[place]


@helper
def _eliminate(system: Floats, size: int, count: int) -> None:
    """Column `size` holds the right sides, and gets the solutions."""
    for pivot in range(size):
        for line in range(pivot + 1, size):
            factor, used = system[line, pivot], False
            for k in range(count):
                used |= factor[k] != 0
            if not used:
                continue
            for k in range(count):
                factor[k] /= system[pivot, pivot, k]
            for column in range(pivot + 1, size + 1):
                target, source = system[line, column], system[pivot, column]
                for k in range(count):
                    target[k] -= factor[k] * source[k]
    for line in range(size - 1, -1, -1):
        found = system[line, size]
        for column in range(line + 1, size):
            factor, source = system[line, column], system[column, size]
            for k in range(count):
                found[k] -= factor[k] * source[k]
        for k in range(count):
            found[k] /= system[line, line, k]


@helper
def _along_moves(
    layout: _Components,
    chance: Floats,
    policy: Floats,
    found: Floats,
    part: int,
    skipped: int,
    step: int,
    system: Floats,
) -> None:
    """Step 0 builds the system for values, and 1 that for visits. Step 2 passes visits on."""
    first, last = layout.component_start[part], layout.component_start[part + 1]
    count = min(system.shape[2], found.shape[1] - skipped)
    for line in range(last - first):
        state = layout.order[first + line]
        for row in range(layout.state_start[state], layout.state_start[state + 1]):
            shares, used = policy[row, skipped:], False
            for k in range(count):
                used |= shares[k] != 0
            for move in range(layout.row_start[row], layout.row_start[row + 1] if used else 0):
                after = layout.successor[move]
                column, carry, chances = (
                    layout.place[after] - first,
                    layout.carry[after],
                    chance[move, skipped:],
                )
                if column >= 0 and step < 2:
                    target = system[column, line] if step else system[line, column]
                    for k in range(count):
                        target[k] -= carry * shares[k] * chances[k]
                elif column < 0 and step != 1:
                    target = found[after, skipped:] if step else system[line, last - first, 0:]
                    source = found[state if step else after, skipped:]
                    for k in range(count):
                        target[k] += carry * shares[k] * chances[k] * source[k]


@compiled(
    seconds=2.0,
    per_unit=2e-6,
    work=lambda *a: a[1].size + a[3].size * len(a[5]) ** 2 / 3,
    speedup=4e3,
)
def _solve(
    layout: _Components,
    chance: Floats,
    policy: Floats,
    found: Floats,
    transposed: bool,
    system: Floats,
) -> None:
    """`found` holds the right sides at first."""
    parts = len(layout.component_start) - 1
    for skipped in range(0, found.shape[1], system.shape[2]):
        count = min(system.shape[2], found.shape[1] - skipped)
        for turn in range(parts):
            part = parts - 1 - turn if transposed else turn
            first = layout.component_start[part]
            size = layout.component_start[part + 1] - first
            for line in range(size):
                for column in range(size):
                    for k in range(count):
                        system[line, column, k] = line == column
                for k in range(count):
                    system[line, size, k] = found[layout.order[first + line], skipped + k]
            _along_moves(layout, chance, policy, found, part, skipped, int(transposed), system)
            _eliminate(system, size, count)
            for line in range(size):
                for k in range(count):
                    found[layout.order[first + line], skipped + k] = system[line, size, k]
            if transposed and parts > 1:
                _along_moves(
                    layout, chance, policy, found, part, skipped, 1 + int(transposed), system
                )
