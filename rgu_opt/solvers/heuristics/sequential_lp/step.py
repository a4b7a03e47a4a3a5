"""One step's linear program, in the change from the old policy to a new one.

A *piece* is a linear function's worst case. To first order, its values V change by D, where

    D(s) >= new(s) . q(p) - V(s) + discount * old(s) . p D      for every kernel p of the state.

The program minimises the objective's largest piece, keeps each constraint's within its limit, and
limits the change of each probability. Nature supplies the kernels whose rows matter, as in Kelley's
cutting-plane method (1960). So all tied worst kernels count at once, which is where gradient steps
would zigzag.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.bellman.operator import Bellman
from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.model.cone_form import row_sums
from rgu_opt.model.mdp import Kernel
from rgu_opt.solvers.heuristics.sequential_lp.iterate import Iterate, Piece
from rgu_opt.solvers.heuristics.sequential_lp.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, minima, normalised, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.linear_program import LinearProgram


class Move(NamedTuple):
    """The policy that a step proposes, with its predicted levels and its prices."""

    policy: Floats
    levels: Floats  # per goal, as predicted
    prices: Floats  # per goal: the multipliers, in units; the objective's is 1


class StepProgram:
    """Columns: the move, each piece's D, and one level per goal; all divided by the reach.

    An action whose reach is 0 stays as it is.
    """

    def __init__(
        self,
        bellman: Bellman,
        point: Iterate,
        reach: Floats,
        units: Floats,
        prices: Floats,
        random: np.random.Generator,
        clock: Clock,
    ) -> None:
        model = bellman.model
        self._bellman, self._point, self._reach, self._units = bellman, point, reach, units
        self._radius, self._program = float(reach.max()), LinearProgram()
        self._coupled = len(point.pieces) * model.state_count <= TUNING.most_coupled
        # An average has no source to weigh the changes by, so its occupancy does.
        self._coupled &= bellman.criterion.contracts or not bellman.criterion.unit_mass
        self._entropy_slope = np.log(np.maximum(point.policy, reach / 8) + (reach == 0))
        self._gains = [self._gain(p, p.worst.evaluation.kernel) for p in point.pieces]
        self._states = self._open_states(prices, random)
        self._rows = self._open_rows(prices)
        self._by_state = row_sums(model.state_start)
        self._cuts: list[tuple[int, Floats, Ints, int]] = []  # piece, kernel, states, first row
        self._build(clock)

    def _gain(self, piece: Piece, kernel: Kernel) -> tuple[Floats, Floats]:
        """Under a kernel and in units: each row's advantage, and each state's value."""
        model, policy, cost = self._bellman.model, self._point.policy, piece.worst.cost
        values = self._bellman.under(cost.model).action_values(
            cost, kernel, piece.worst.evaluation.values
        )
        values /= self._units[piece.goal]
        of_state = sums(policy * values, model.state_start)
        advantage = values - spread(of_state, model.state_start)
        advantage += cost.entropy / self._units[piece.goal] * self._entropy_slope
        advantage *= self._reach > 0
        return np.clip(advantage, -TUNING.largest_coefficient, TUNING.largest_coefficient), of_state

    def _blend(self, weights: Floats) -> Floats:
        return weights @ np.array([gain[0] for gain in self._gains])

    def _priced_advantages(self, prices: Floats) -> Floats:
        point, start = self._point, self._bellman.model.state_start
        tops = [p.level >= point.levels[p.goal] for p in point.pieces]
        blend = self._blend(np.array([prices[p.goal] for p in point.pieces]) * tops)
        return blend - spread(sums(point.policy * blend, start), start)

    def _open_rows(self, prices: Floats) -> Ints:
        """Of very many actions, each state's likeliest and those that could gain most."""
        model = self._bellman.model
        is_open = np.isin(model.row_state, self._states)
        if is_open.sum() > TUNING.most_open_rows:
            few = max(TUNING.most_open_rows // (2 * len(self._states)), 4)
            leading = np.arange(model.row_count) - model.state_start[model.row_state] < few
            kept = np.zeros(model.row_count, dtype=bool)
            for key in (-self._point.policy, self._priced_advantages(prices)):
                kept[np.lexsort((key, model.row_state))[leading]] = True
            is_open &= kept
        return np.flatnonzero(is_open)

    def _open_states(self, prices: Floats, random: np.random.Generator) -> Ints:
        """On a large model, those that mix or could gain most, and some others."""
        model, point = self._bellman.model, self._point
        most = max(2 * TUNING.most_open_states // max(len(point.pieces), 2), 50)
        if self._coupled or model.state_count <= most:
            return np.arange(model.state_count)
        blend = self._priced_advantages(prices)
        regret = minima(np.where(point.policy < 1 - 1e-9, blend, np.inf), model.state_start)
        ranked = np.argsort(regret)
        others = random.choice(ranked[most * 3 // 4 :], most // 4, replace=False)
        return np.sort(np.r_[ranked[: most * 3 // 4], others])

    def _build(self, clock: Clock) -> None:
        model, point, program = self._bellman.model, self._point, self._program
        rows, states, goals = self._rows, self._states, len(point.levels)
        policy, reach = point.policy[rows], self._reach[rows]
        down, up = np.minimum(reach, policy), np.minimum(reach, 1 - policy)
        program.add_columns(np.zeros(len(rows)), -down / self._radius, up / self._radius)
        program.add_columns(np.zeros(len(point.pieces) * len(states)), -np.inf, np.inf)
        self._first_level = program.column_count
        lowest = np.r_[-np.inf, np.zeros(goals - 1)]
        program.add_columns(np.r_[1.0, np.full(goals - 1, TUNING.largest_penalty)], lowest, np.inf)
        self._weights = np.zeros((len(point.pieces), program.column_count))
        for place, piece in enumerate(point.pieces):
            weights = (
                piece.worst.cost.model.criterion.source()
                if self._coupled
                else piece.worst.occupancy.of_state
            )
            self._weights[place, self._changes(place)] = weights[states]
        totals = self._weights.copy()
        totals[np.arange(len(totals)), [self._first_level + p.goal for p in point.pieces]] = -1
        program.add_rows(totals, -np.inf, np.inf)
        simplex = self._by_state[states][:, rows]
        simplex.resize((len(states), program.column_count))
        program.add_rows(simplex, 0, 0)
        blurred = normalised(point.policy + self._reach / model.most_actions, model.state_start)
        for place, piece in enumerate(point.pieces):
            if clock.expired:
                return
            self._cut(place, piece.worst.evaluation.kernel, None)
            kernel = self._response(piece, blurred, piece.worst.evaluation.values)
            if not np.array_equal(kernel.probability, piece.worst.evaluation.kernel.probability):
                self._cut(place, kernel, None)

    def _response(self, piece: Piece, policy: Floats, values: Floats) -> Kernel:
        bellman = self._bellman.under(piece.worst.cost.model)
        bellman.respond(piece.worst.cost, policy, values)
        return bellman.kernel

    def _changes(self, place: int) -> slice:
        first = len(self._rows) + place * len(self._states)
        return slice(first, first + len(self._states))

    def _cut(self, place: int, kernel: Kernel, primal: Floats | None) -> int:
        """Add a kernel's rows: all of them, or those that `primal` breaks."""
        model, states, rows = self._bellman.model, self._states, self._rows
        advantage, of_state = self._gain(self._point.pieces[place], kernel)
        places, first = np.arange(len(states)), self._changes(place).start
        blocks = [
            (np.ones(len(states)), places, first + places),
            (
                -advantage[rows],
                np.searchsorted(states, model.row_state[rows]),
                np.arange(len(rows)),
            ),
        ]
        if self._coupled:
            flow = FlowEquations(self._point.pieces[place].worst.cost.model)
            weights, origin, target = flow.transient_moves(self._point.policy, kernel)
            blocks.append((-weights, origin, first + target))
        data, row, column = map(np.concatenate, zip(*blocks, strict=True))
        shape = len(states), self._program.column_count
        matrix = sparse.csr_array((data, (row, column)), shape=shape)
        least = np.minimum(of_state - self._gains[place][1], 0.0)[states] / self._radius
        if primal is not None:
            broken = np.flatnonzero(matrix @ primal < least - 1e-6)
            matrix, least, states = matrix[broken], least[broken], states[broken]
        self._cuts.append((place, kernel.probability.copy(), states, self._program.row_count))
        self._program.add_rows(matrix, least, np.inf)
        return len(least)

    def solve(self, limits: Floats, clock: Clock) -> Move | None:
        """`limits` are per goal; the objective's is its present level."""
        if clock.expired:
            return None
        point, program, scale = self._point, self._program, self._units * self._radius
        for place, piece in enumerate(point.pieces):
            room = (limits[piece.goal] - piece.level) / scale[piece.goal]
            program.set_row_bounds(place, -np.inf, min(max(room, -1e12), 1e12))
        for remaining in reversed(range(TUNING.cut_rounds)):
            if (optimum := program.solve(clock)) is None:
                return None
            policy = point.policy.copy()
            policy[self._rows] += self._radius * optimum.primal[: len(self._rows)]
            policy = normalised(policy * (policy > 1e-14), self._bellman.model.state_start)
            if not remaining or clock.expired or not self._separate(policy, optimum.primal):
                break
        assert optimum is not None
        self._dual = optimum.dual
        goals = np.array([piece.goal for piece in point.pieces])
        levels = np.full(len(limits), -np.inf)
        changes = (self._weights @ optimum.primal) * scale[goals]
        np.maximum.at(levels, goals, [piece.level for piece in point.pieces] + changes)
        duals = np.maximum(-optimum.dual[: len(goals)], 0.0)
        return Move(self._greedy_where_unvisited(policy, duals), levels, np.bincount(goals, duals))

    def stationary_kernel(self, place: int) -> Floats:
        """The mixture of a piece's tied worst kernels against which the last move was best."""
        model = self._bellman.model
        total = 1e-12 * self._point.pieces[place].worst.evaluation.kernel.probability
        for piece, kernel, states, first in self._cuts:
            if piece == place:
                weights = np.zeros(model.state_count)
                weights[states] = np.maximum(self._dual[first : first + len(states)], 0.0)
                total = total + spread(weights, model.entry_start) * kernel
        return normalised(total, model.row_start)

    def _separate(self, policy: Floats, primal: Floats) -> int:
        added = 0
        for place, piece in enumerate(self._point.pieces):
            goal, values = piece.goal, piece.worst.evaluation.values
            if self._coupled:
                values = values + primal[self._changes(place)] * self._radius * self._units[goal]
            added += self._cut(place, self._response(piece, policy, values), primal)
        return added

    def _greedy_where_unvisited(self, policy: Floats, duals: Floats) -> Floats:
        """The program cannot see those states, yet a later step may want to enter them."""
        start, point = self._bellman.model.state_start, self._point
        visited = np.any([piece.worst.occupancy.of_state > 1e-14 for piece in point.pieces], axis=0)
        if visited.all():
            return policy
        blend = np.where(self._reach > 0, self._blend(duals), np.inf)
        greedy = normalised((blend <= spread(minima(blend, start), start)).astype(float), start)
        eased = point.policy + self._radius * (greedy - point.policy)
        return np.where(spread(visited, start), policy, eased)
