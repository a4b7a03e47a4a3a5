"""What a node's optimum says: a policy, how far it is from being one, and where to branch.

The optimum is a set of columns, each a state playing one vertex of a cell. Its policy is their
weighted mean in each state. It is not a true policy where the columns of a state

    have different shares, so that the strategies play different mixtures of them; or
    lie in different cells, so that nature answers their mean with the wrong kernel.

Each state's part of the error is estimated to first order, by the reduced costs, and the worst
one is split. All errors are in the units of the node's gap.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.proofs.tree import CellSplit, ShareSplit
from rgu_opt.solvers.trees.rectangular.columns import VERTEX
from rgu_opt.solvers.trees.rectangular.relaxation import NodeRelaxation
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.support.arrays import Bools, Floats, Ints, maxima, normalised, spread, sums

_NO_ERROR = 1e-14


class _Columns(NamedTuple):
    """The columns that the optimum uses. Every array but the last has one line for each."""

    weight: Floats
    state: Ints
    cell: Ints  # counted within the state
    played: Floats  # its vertex, in the rows of the whole model
    shares: Floats  # per strategy
    pooled: Floats  # per strategy i: x_0 + ... + x_i
    mass: Floats  # per strategy i: x_i
    by_state: Bools  # (states, columns): multiplying by it sums each state's columns


def _used_columns(node: NodeRelaxation) -> _Columns:
    (_, work), basis = node.loaded(), node.basis
    cells, model = node.context.cells, node.context.instance.model
    used = (basis.kind == VERTEX) & (work.values > 0)
    weight, shares, vertex = work.values[used], basis.shares[used], basis.which[used]
    state = cells.state[cells.vertex_cell[vertex]]

    played = np.zeros((len(state), model.row_count + model.most_actions))
    rows = model.state_start[state, None] + np.arange(model.most_actions)
    np.put_along_axis(played, rows, cells.vertices[vertex], axis=1)

    left_by_later = np.cumprod(1 - shares[:, :0:-1], axis=1)[:, ::-1]
    pooled = weight[:, None] * np.column_stack((left_by_later, np.ones(len(state))))
    return _Columns(
        weight=weight,
        state=state,
        cell=cells.vertex_cell[vertex] - cells.start[state],
        played=played[:, : model.row_count],
        shares=shares,
        pooled=pooled,
        mass=pooled * shares,
        by_state=np.arange(model.state_count)[:, None] == state,
    )


def _reduced_costs(node: NodeRelaxation, cut_prices: Floats) -> Floats:
    """(strategies, most cells, rows): of a unit of a strategy's occupancy of a row."""
    (lp, work), model = node.loaded(), node.context.instance.model
    values = work.dual[: node.flows].reshape(len(node.kernels), -1)
    future = sums(lp.kernels * values[:, None, model.successor], model.row_start)
    reduced = (
        lp.discount * future - values[:, None, model.row_state] - lp.restart * values[:, None, :1]
    )
    for cut in np.flatnonzero(cut_prices):
        reduced[lp.cut_strategy[cut]] += cut_prices[cut] * lp.cut_costs[cut]
    return reduced


class RelaxedSolution:
    """Reads a node's optimum as a policy, and measures the errors that branching can remove."""

    def __init__(self, node: NodeRelaxation, gap: float) -> None:
        self.gap = gap
        self._node, self._cells, self._model = node, node.context.cells, node.context.instance.model
        self._columns = columns = _used_columns(node)
        self.policy = normalised(columns.weight @ columns.played, self._model.state_start)

        cut_prices = np.maximum(-node.loaded()[1].dual[node.flows :], 0.0)
        goals = [cut.goal for cut in node.cuts]
        self._goal_prices = np.bincount(goals, cut_prices, len(node.context.instance.goals))
        self._reduced = _reduced_costs(node, cut_prices)

        # Per goal: the part of the gap that would go if all strategies played `policy`.
        self.errors = self._errors_of_one_policy()
        self.relaxation_error = max(float(self.errors.sum()), 0.0)

    def gain_from(self, goal: int, value: float) -> float:
        """How much of the gap would go if the relaxation knew that the goal is at `value`."""
        context = self._node.context
        excess = (value - context.allowed(goal)) / context.unit(goal)
        if goal == 0 or context.level is None:
            return excess + self.gap
        return excess * (self._goal_prices[goal] or 1.0)

    def used_cells(self) -> Bools:
        """(most cells, rows): whether the optimum plays in that cell of the row's state."""
        used = np.zeros((len(self._cells.anchors), self._model.state_count), dtype=bool)
        used[self._columns.cell, self._columns.state] = True
        return used[:, self._model.row_state]

    def occupancy(self, strategy: int) -> Occupancy:
        """As the relaxation has it, with a policy of the strategy's own."""
        model, kernels, columns = self._model, self._node.kernels[strategy], self._columns
        by_cell = np.zeros((len(kernels), model.row_count))
        np.add.at(by_cell, columns.cell, columns.mass[:, strategy, None] * columns.played)
        flow, of_row = (by_cell[:, model.entry_row] * kernels).sum(axis=0), by_cell.sum(axis=0)
        of_state = sums(of_row, model.state_start)
        if model.criterion.unit_mass:
            of_state = of_state / (of_state.sum() or 1)
        kernel = Kernel(normalised(flow, model.row_start), model.successor)
        return Occupancy(model, normalised(of_row, model.state_start), kernel, of_state)

    def split(self) -> ShareSplit | CellSplit | None:
        """None if the optimum is a true policy against the strategies."""
        node, pure = self._node, self._cells.keys is None
        share_errors = self._share_errors() * (node.high - node.low > TUNING.narrowest_split)
        cell_errors = self._mixing_errors() if pure else self._cell_errors()
        explained = share_errors.sum() + cell_errors.sum()
        cells_first = pure or explained < TUNING.unexplained_error * self.relaxation_error
        if cell_errors.max() > (0.0 if cells_first else max(share_errors.max(), _NO_ERROR)):
            return self._cell_split(int(cell_errors.argmax()))
        if share_errors.max() <= _NO_ERROR:
            return None
        at = np.unravel_index(share_errors.argmax(), share_errors.shape)
        middle = (node.low[at] + node.high[at]) / 2
        mean = np.clip(self._mean_shares[at], node.low[at], node.high[at])
        return ShareSplit(int(at[0]), int(at[1]), float((mean + middle) / 2))

    @cached_property
    def _visits(self) -> Floats:
        """(states, strategies)"""
        return self._columns.by_state @ self._columns.mass

    @cached_property
    def _mean_shares(self) -> Floats:
        """(states, strategies)"""
        return self._visits / np.maximum(self._columns.by_state @ self._columns.pooled, 1e-300)

    @cached_property
    def _column_costs(self) -> Floats:
        """(columns, strategies): the reduced cost of each column's vertex."""
        return (self._reduced[:, self._columns.cell] * self._columns.played).sum(axis=2).T

    @cached_property
    def _policy_costs(self) -> Floats:
        """(strategies, most cells, states): the reduced cost of `policy` under each cell."""
        return sums(self._reduced * self.policy, self._model.state_start)

    @cached_property
    def _holds_policy(self) -> Bools:
        """(most cells, states). Of pure cells, those of the likeliest action."""
        cells = self._cells
        planes = cells.anchors if cells.keys is None else cells.keys
        heights = sums(planes * self.policy, self._model.state_start)
        heights[np.arange(len(heights))[:, None] >= cells.counts] = -np.inf
        return heights >= heights.max(axis=0) - 1e-6

    @cached_property
    def _policy_cell(self) -> Ints:
        """Per state: the cheapest cell that holds `policy`."""
        costs = np.einsum("ijs,si->js", self._policy_costs, self._visits)
        return np.where(self._holds_policy, costs, np.inf).argmin(axis=0)

    @cached_property
    def _in_wrong_cell(self) -> Bools:
        """Per column: whether its cell does not hold `policy`."""
        return ~self._holds_policy[self._columns.cell, self._columns.state]

    def _errors_of_one_policy(self) -> Floats:
        node, errors = self._node, np.where(self._goal_prices > 0, -np.inf, 0.0)
        for goals, occupancy in zip(node.goals, self._true_occupancies(), strict=True):
            for goal in goals:
                value = node.context.instance.goals[goal].function.value(occupancy)
                errors[goal] = max(errors[goal], self.gain_from(goal, value))
        return errors

    def _true_occupancies(self) -> list[Occupancy]:
        """Of `policy`, against each strategy. On the border of cells, their kernels are mixed."""
        model, policy, columns = self._model, self.policy, self._columns
        chosen = np.arange(len(self._holds_policy))[:, None] == self._policy_cell
        if self._cells.keys is None:
            policy = (chosen[:, model.row_state] * self._cells.anchors).sum(axis=0)
        weights = np.zeros(chosen.shape)
        np.add.at(weights, (columns.cell, columns.state), columns.weight)
        unusable = columns.by_state @ self._in_wrong_cell | (weights.sum(axis=0) == 0)
        weights = np.where(unusable, chosen, weights)
        weights = spread(weights / weights.sum(axis=0), model.entry_start)
        kernels = (self._node.kernels * weights).sum(axis=1)
        if model.criterion.contracts:
            return FlowEquations(model).occupancies(policy, kernels)
        bellman = self._node.context.bellman
        return [bellman.occupancy(policy, Kernel(kernel, model.successor)) for kernel in kernels]

    def _share_errors(self) -> Floats:
        """(states, strategies): each column's distance from the mean share, times its cost."""
        columns, costs = self._columns, self._column_costs
        earlier = np.cumsum(columns.mass * costs, axis=1) / np.maximum(columns.pooled, 1e-300)
        slope = np.abs(costs - np.column_stack((costs[:, 0], earlier[:, :-1])))
        # A goal without a price shows no cost, so disagreement itself breaks ties.
        own_rows = columns.by_state.T[:, self._model.row_state]
        slope += 1e-6 * np.abs(columns.played - self.policy * own_rows).sum(axis=1)[:, None]
        distance = np.abs(columns.shares - self._mean_shares[columns.state])
        return columns.by_state @ (columns.pooled * distance * slope)

    def _mixing_errors(self) -> Floats:
        """Per state, among deterministic policies: the cost of mixing actions at all."""
        start = self._model.state_start
        regret = sums(np.abs(self._reduced).max(axis=(0, 1)), start) + 1e-9
        mixing = 1 - maxima(self.policy, start)
        return self._visits.sum(axis=1) * mixing * (mixing > 1e-9) * regret

    def _cell_errors(self) -> Floats:
        """Per state: the cost of playing `policy` in its own cell, not a mixture over cells."""
        columns, visits = self._columns, self._visits.sum(axis=1)
        mixed = columns.by_state @ (columns.weight[:, None] * self._column_costs)
        mixed /= np.maximum(visits, 1e-300)[:, None]
        true = self._policy_costs[:, self._policy_cell, np.arange(len(visits))].T
        change = self._visits * (true - mixed)
        misplaced = columns.by_state @ (columns.weight * self._in_wrong_cell)
        # The duals level what they can, so changes that cancel count a little too.
        errors = np.maximum(change.sum(axis=1), 0.0)
        errors = (
            errors + TUNING.cancelling_cell_errors * np.abs(change).sum(axis=1) + 1e-7 * misplaced
        )
        several_cells = self.used_cells()[:, self._model.state_start[:-1]].sum(axis=0) > 1
        return errors * (misplaced > 1e-9 * visits) * several_cells

    def _cell_split(self, state: int) -> CellSplit:
        """Between the two heaviest cells. Each other cell goes with the nearer."""
        columns, count = self._columns, self._cells.counts[state]
        of_state = columns.state == state
        heavy, light = np.argsort(
            -np.bincount(columns.cell[of_state], columns.weight[of_state], count)
        )[:2]
        anchors = self._cells.anchors[:count, self._model.rows_of(state)]
        distances = [np.abs(anchors - anchors[cell]).sum(axis=1) for cell in (heavy, light)]
        chosen = distances[0] < distances[1]
        chosen[heavy], chosen[light] = True, False
        return CellSplit(state, np.flatnonzero(chosen).tolist())
