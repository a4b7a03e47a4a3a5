"""What a relaxation's optimum says: a policy, and where it cheats."""

from __future__ import annotations

import numpy as np

from rgu_opt.bellman.flow import occupancies_of, systems
from rgu_opt.model.arrays import Floats, maxima, normalised, spread, sums
from rgu_opt.model.occupancy import Kernel, Occupancy
from rgu_opt.proofs.tree import CellSplit, ShareSplit
from rgu_opt.solvers.global_solver.columns import POINT
from rgu_opt.solvers.global_solver.relaxation import NodeRelaxation


class RelaxedSolution:
    """Errors are first-order estimates, in the units of the depth, of what honesty would cost."""

    def __init__(self, node_: NodeRelaxation, depth: float) -> None:
        self.depth = depth
        self._program, self._cells = node_, node_.frame.cells
        self._model = model = node_.frame.instance.model
        (lp, work), basis, cells = node_.loaded(), node_.basis, self._cells
        used = (basis.kind == POINT) & (work.values > 0)
        self._weight, self._shares = work.values[used], basis.shares[used]
        self._cell = cells.point_cell[basis.which[used]]
        self._state = cells.state[self._cell]
        self._slot = self._cell - cells.start[self._state]
        # Each column's policy, spread over the rows of the whole model.
        self._played = np.zeros((len(self._state), model.row_count + model.most_actions))
        rows = model.state_start[self._state, None] + np.arange(model.most_actions)
        np.put_along_axis(self._played, rows, cells.points[basis.which[used]], axis=1)
        self._played = self._played[:, : model.row_count]
        rest = np.cumprod(1 - self._shares[:, :0:-1], axis=1)[:, ::-1]
        self._pooled = self._weight[:, None] * np.column_stack((rest, np.ones(len(rest))))
        self._mass = self._pooled * self._shares
        self.policy = normalised(self._weight @ self._played, model.state_start)
        prices = np.maximum(-work.dual[node_.flows :], 0.0)
        goals = [cut.goal for cut in node_.cuts]
        self._prices = np.bincount(goals, prices, len(node_.frame.instance.goals))
        values = work.dual[: node_.flows].reshape(len(node_.kernels), -1)
        future = sums(node_.kernels * values[:, None, model.successor], model.row_start)
        self._advantages = model.discount * future - values[:, None, model.row_state]
        for cut in np.flatnonzero(prices):
            self._advantages[lp.cut_strategy[cut]] += prices[cut] * lp.costs[cut]
        self._own = (self._advantages[:, self._slot] * self._played).sum(axis=2).T
        self._by_state = np.arange(model.state_count)[:, None] == self._state
        self._mean_shares = (self._by_state @ self._mass) / np.maximum(
            self._by_state @ self._pooled, 1e-300
        )
        self._cell_costs = cell_costs = sums(self._advantages * self.policy, model.state_start)
        self._visits = self._by_state @ self._mass
        self._holding = self._cells_holding_policy()
        self._honest_costs = np.where(
            self._holding, np.einsum("ijs,si->js", cell_costs, self._visits), np.inf
        )
        self._strays = self._by_state @ ~self._holding[self._slot, self._state]
        self.held = self._held()
        self.dishonesty = max(float(self.held.sum()), 0.0)

    def shortfall(self, goal: int, value: float) -> float:
        """How much of the depth would go if the relaxation knew that the goal is at `value`."""
        frame = self._program.frame
        excess = (value - frame.allowed(goal)) / frame.unit(goal)
        if goal == 0 or frame.level is None:
            return excess + self.depth
        return excess * (self._prices[goal] or 1.0)

    def _held(self) -> Floats:
        """Per goal: the shortfall if the scenarios shared one policy."""
        node_, held = self._program, np.where(self._prices > 0, -np.inf, 0.0)
        for goals, occupancy in zip(node_.goals, self._honest_occupancies(), strict=True):
            for goal in goals:
                value = node_.frame.instance.goals[goal].function.value(occupancy)
                held[goal] = max(held[goal], self.shortfall(goal, value))
        return held

    def _cells_holding_policy(self) -> Floats:
        """(most cells, states). Of pure cells, those of the likeliest action."""
        cells = self._cells
        heights = sums(
            (cells.anchors if cells.keys is None else cells.keys) * self.policy,
            self._model.state_start,
        )
        heights[np.arange(len(heights))[:, None] >= cells.counts] = -np.inf
        return heights >= heights.max(axis=0) - 1e-6

    def _honest_occupancies(self) -> list[Occupancy]:
        """Of the one policy, in each scenario."""
        model, policy = self._model, self.policy
        weights = np.zeros(self._holding.shape)
        np.add.at(weights, (self._slot, self._state), self._weight)
        chosen = np.arange(len(weights))[:, None] == self._honest_costs.argmin(axis=0)
        if self._cells.keys is None:
            policy = (chosen[:, model.row_state] * self._cells.anchors).sum(axis=0)
        weights = np.where(self._strays | (weights.sum(axis=0) == 0), chosen, weights)
        kernels = (
            self._program.kernels * spread(weights / weights.sum(axis=0), model.entry_start)
        ).sum(axis=1)
        visits = occupancies_of(model, systems(model, policy, kernels))
        return [
            Occupancy(model, policy, Kernel(kernel, model.successor), own)
            for kernel, own in zip(kernels, visits, strict=True)
        ]

    def _share_errors(self) -> Floats:
        own = self._own
        earlier = np.cumsum(self._mass * own, axis=1) / np.maximum(self._pooled, 1e-300)
        rise = np.abs(own - np.column_stack((own[:, 0], earlier[:, :-1])))
        astray = np.abs(self._shares - self._mean_shares[self._state])
        # A goal without a price shows no cost, so disagreement itself breaks ties.
        own_rows = self._by_state.T[:, self._model.row_state]
        rise += 1e-6 * np.abs(self._played - self.policy * own_rows).sum(axis=1)[:, None]
        return self._by_state @ (self._pooled * astray * rise)

    def _cell_errors(self) -> Floats:
        """Of playing the mean policy in a cell that holds it, rather than a mixture over cells."""
        start, visits = self._model.state_start, self._visits.sum(axis=1)
        if self._cells.keys is None:
            regret = sums(np.abs(self._advantages).max(axis=(0, 1)), start) + 1e-9
            mixing = 1 - maxima(self.policy, start)
            return visits * mixing * (mixing > 1e-9) * regret
        mixed = (
            self._by_state
            @ (self._weight[:, None] * self._own)
            / np.maximum(visits, 1e-300)[:, None]
        )
        honest = self._cell_costs[:, self._honest_costs.argmin(axis=0), np.arange(len(visits))].T
        change = self._visits * (honest - mixed)
        strayed = self._by_state @ (self._weight * ~self._holding[self._slot, self._state])
        # The duals level what they can, so changes that cancel count a little too.
        errors = (
            np.maximum(change.sum(axis=1), 0.0) + 0.3 * np.abs(change).sum(axis=1) + 1e-7 * strayed
        )
        return errors * (strayed > 1e-9 * visits) * self._several_cells()

    def _several_cells(self) -> Floats:
        return (
            np.bincount(self._cells.state[np.unique(self._cell)], minlength=len(self._visits)) > 1
        )

    def used_cells(self) -> Floats:
        """(most cells, rows): whether the optimum plays in that cell of the row's state."""
        used = np.zeros((len(self._cells.anchors), self._model.state_count), dtype=bool)
        used[self._slot, self._state] = True
        return used[:, self._model.row_state]

    def occupancy(self, strategy: int) -> Occupancy:
        model, kernels = self._model, self._program.kernels[strategy]
        by_slot = np.zeros((len(kernels), model.row_count))
        np.add.at(by_slot, self._slot, self._mass[:, strategy, None] * self._played)
        flow = (by_slot[:, model.entry_row] * kernels).sum(axis=0)
        of_row = by_slot.sum(axis=0)
        of_state = sums(of_row, model.state_start)
        kernel = Kernel(normalised(flow, model.row_start), model.successor)
        return Occupancy(
            model, normalised(of_row, model.state_start), kernel, of_state / (of_state.sum() or 1)
        )

    def split(self) -> ShareSplit | CellSplit | None:
        """None if the optimum is an honest policy of the scenarios."""
        node_, pure = self._program, self._cells.keys is None
        errors = self._share_errors() * (node_.high - node_.low > 1e-9)
        cell_errors = self._cell_errors()
        unexplained = errors.sum() + cell_errors.sum() < 0.3 * self.dishonesty
        if cell_errors.max() > (0.0 if pure or unexplained else max(errors.max(), 1e-14)):
            return self._cell_split(int(cell_errors.argmax()))
        if errors.max() <= 1e-14:
            return None
        at = np.unravel_index(errors.argmax(), errors.shape)
        middle = (node_.low[at] + node_.high[at]) / 2
        mean = np.clip(self._mean_shares[at], node_.low[at], node_.high[at])
        return ShareSplit(int(at[0]), int(at[1]), float((mean + middle) / 2))

    def _cell_split(self, state: int) -> CellSplit:
        """Between the two heaviest cells. Each other cell goes with the nearer."""
        own, count = self._state == state, self._cells.counts[state]
        heavy, light = np.argsort(-np.bincount(self._slot[own], self._weight[own], count))[:2]
        anchors = self._cells.anchors[:count, self._model.rows_of(state)]
        distances = [np.abs(anchors - anchors[slot]).sum(axis=1) for slot in (heavy, light)]
        chosen = distances[0] < distances[1]
        chosen[heavy], chosen[light] = True, False
        return CellSplit(state, np.flatnonzero(chosen).tolist())
