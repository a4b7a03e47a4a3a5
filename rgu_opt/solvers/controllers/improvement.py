"""A controller that is improved node by node, with the weights and the kernels that prove it good.

Each piece is a linear case of a goal, divided by a unit. A state's first nodes are the best
stationary policies for one piece each, and never change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rgu_opt.bellman.answers import SaddlePoint
from rgu_opt.policies.controller import Controller, Nodes
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces, nature_on_nodes
from rgu_opt.solvers.controllers.chain import carry_of
from rgu_opt.solvers.controllers.evaluation import NodeNature
from rgu_opt.solvers.controllers.frontier import Frontier, best_nodes, frontier_of
from rgu_opt.solvers.controllers.node_data import Bundle, NodeData, Proposal, node_workspace
from rgu_opt.solvers.controllers.node_program import solve_nodes
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, spread
from rgu_opt.support.clock import Clock
from rgu_opt.support.threads import on_threads, shares


class NodeImprovement:
    """Holds the controller and its nodes' values, and improves, evaluates and adds nodes."""

    def __init__(
        self, instance: Instance, extremes: Sequence[SaddlePoint], seed: Floats, units: Floats
    ) -> None:
        """`extremes` are per piece. Each state also gets a node that plays the policy `seed`."""
        self.instance, self.units, model, count = instance, units, instance.model, len(extremes)
        self.costs = [
            cost.shifted(-cost.constant) * (1 / unit)
            for (_, cost), unit in zip(linear_pieces(instance), units, strict=True)
        ]
        nodes = Nodes(model, np.full(model.state_count, count + 1))
        memory = np.arange(len(nodes)) - nodes.start[nodes.state]
        policy = np.array([*(extreme.policy for extreme in extremes), seed])[
            spread(memory, nodes.row_start), nodes.origin.rows
        ]
        target = np.repeat(
            (nodes.start[nodes.successor] + memory[nodes.move_node])[:, None], count, axis=1
        )
        self.controller = Controller(
            nodes,
            1.0 * (memory == count),
            policy,
            target,
            np.zeros(target.shape) + np.eye(count)[0],
        )
        self.values, self.centers = (
            np.zeros((len(nodes), count)),
            np.r_[np.eye(count), [np.full(count, 1 / count)]][memory],
        )
        self.ages = np.zeros(len(nodes), dtype=np.int64)
        self.keeps_weights = False  # at a kink. Either choice of duals can stall by itself
        mixture = np.array(
            [extreme.kernel.probability[nodes.origin.entries] for extreme in extremes]
        )
        slots = min(
            max(
                TUNING.most_kernel_numbers
                // min(TUNING.most_numbers, 40 * count * model.entry_count),
                3,
            ),
            TUNING.kernels_per_node,
        )
        self.bundle = Bundle(
            np.zeros((count, slots, mixture.shape[1])),
            np.zeros((len(nodes), count), dtype=np.int64),
            np.zeros((len(nodes), count), dtype=np.int64),
            mixture,
            self.centers.copy(),
        )
        self._bind()

    @property
    def nodes(self) -> Nodes:
        return self.controller.nodes

    def _bind(self) -> None:
        self.nature = nature_on_nodes(self.instance, self.nodes)
        self._natures = [NodeNature(self.nodes, self.nature, cost) for cost in self.costs]
        self.free = np.arange(len(self.nodes)) - self.nodes.start[self.nodes.state] >= len(
            self.costs
        )

    def evaluate(self, accuracy: float, clock: Clock) -> None:
        pairs = zip(self._natures, self.values.T, strict=True)
        self.values = np.array(
            [
                nature.evaluate(self.controller, values.copy(), accuracy, clock)
                for nature, values in pairs
            ]
        ).T

    def frontier(self) -> Frontier:
        return frontier_of(self.nodes, self.values)

    def _node_data(self) -> tuple[NodeData, Frontier]:
        nodes, model, (moves, entry_move) = self.nodes, self.instance.model, self.nodes.base
        # A new node finds its place on the frontier, at fixed weights. From then on others rely
        # on its levels, so it lowers one and keeps the rest. At fixed weights they would oscillate.
        reach = np.where(self.ages > 0, TUNING.price_range, 1.0)[:, None] ** (
            np.arange(len(self.costs)) != self.centers.argmax(axis=1)[:, None]
        )
        carry = np.array([carry_of(cost.model, TUNING.leak)[nodes.state] for cost in self.costs]).T
        by_entry = [
            cost.entry if len(cost.entry) else np.zeros(model.entry_count) for cost in self.costs
        ]
        of_nodes = nodes.state, nodes.row_start, nodes.entry_start, nodes.move_start
        prices = np.ascontiguousarray(self.values), self.centers / reach, self.centers * reach
        of_model = (
            moves.state_start,
            np.array(model.row_start, dtype=np.int64),
            moves.row_start,
            entry_move,
            moves.successor,
        )
        data = NodeData(
            *of_nodes,
            *prices,
            *of_model,
            np.array([cost.row for cost in self.costs]),
            np.array(by_entry),
            self.keeps_weights,
        )
        return data, frontier_of(nodes, self.values * carry)

    def improve(self, accuracy: Floats, clock: Clock, only_new: bool = False) -> None:
        """Each node's program takes turns with nature's responses, to within `accuracy`."""
        (nodes, _, *strategy), (data, frontier) = self.controller, self._node_data()
        policy, target, share = (array.copy() for array in strategy)
        payoff = np.array(
            [
                nature.payoff(self.controller, values, TUNING.leak)
                for nature, values in zip(self._natures, self.values.T, strict=True)
            ]
        )
        proposal = Proposal(
            policy.copy(), target.copy(), share.copy(), payoff, np.zeros(len(nodes))
        )
        active, best = (
            np.flatnonzero(self.free & ~(only_new & (self.ages > 0)) & (accuracy < np.inf)),
            np.zeros(len(nodes)),
        )
        for turn in range(TUNING.most_responses + 1):
            blurred = proposal.policy + TUNING.blur
            levels = np.array(
                [
                    nature.respond(blurred, paid, active)[active]
                    for nature, paid in zip(self._natures, payoff, strict=True)
                ]
            ).T
            change = levels - data.levels[active]
            merit = np.maximum(change * data.high[active], change * data.low[active]).sum(axis=1)
            better = np.zeros(len(nodes), dtype=bool)
            better[active] = (merit < best[active] - 0.01 * accuracy[active]) | (turn == 0)
            best[active] = np.where(better[active], merit, best[active])
            if turn:
                np.copyto(policy, proposal.policy, where=spread(better, nodes.row_start))
                moves = np.flatnonzero(spread(better, nodes.move_start))
                target[moves], share[moves] = proposal.target[moves], proposal.share[moves]
                active = active[best[active] - proposal.least[active] > accuracy[active]]
            if not len(active) or turn == TUNING.most_responses or (turn and clock.expired):
                break
            given = (
                0.1 * accuracy,
                TUNING.most_pivots,
                data,
                frontier,
                self.bundle,
                np.array([nature.response.kernel for nature in self._natures]),
                proposal,
            )
            self._solve_nodes(active, given)
            if not len(active := active[best[active] - proposal.least[active] > accuracy[active]]):
                break
        self.controller = Controller(nodes, self.controller.start, policy, target, share)
        if only_new:
            return
        self.ages += 1
        weights = self.bundle.weights[self.free]
        weights = weights / weights.sum(axis=1, keepdims=True)
        # A piece that a node was made to ignore stays so: nature can send it no mass at all.
        self.centers[self.free] = np.maximum(weights, TUNING.least_weight) * (
            self.centers[self.free] > 0
        )

    def _solve_nodes(self, active: Ints, given: tuple[Any, ...]) -> None:
        pieces, slots = self.bundle.kernels.shape[:2]
        sizes = self.instance.model.most_actions, int(np.diff(self.nodes.move_start).max())

        def solve_share(nodes_part: Any) -> None:
            arguments: Any = *given, node_workspace(pieces, slots, *sizes)
            solve_nodes(active[nodes_part], *arguments)

        on_threads(solve_share, shares(len(active), 100 * len(active) * sizes[1]))

    def add_stationary(self, weights: Floats, policy: Floats) -> None:
        """One more node in each state, which plays this policy for ever."""
        states = np.arange(self.instance.model.state_count)
        self.add_nodes(states, np.tile(weights, (len(states), 1)))
        (nodes, _, played, target, share), last = self.controller, self.nodes.start[1:] - 1
        new = np.isin(np.arange(len(nodes)), last)
        played[spread(new, nodes.row_start)] = policy
        moves = spread(new, nodes.move_start)
        target[moves], share[moves] = last[nodes.successor[moves], None], np.eye(len(weights))[0]
        self.ages[last] = 1

    def recenter(self, weights: Floats) -> None:
        """Give the nodes that were free from the beginning these weights."""
        first_free = self.nodes.start[:-1] + len(self.costs)
        self.centers[first_free] = self.bundle.weights[first_free] = weights
        self.ages[first_free] = 1

    def add_nodes(self, states: Ints, weights: Floats) -> Ints:
        """Each is at first a copy of the best node for its weights. Returns the nodes' sources."""
        nodes, best = self.nodes, best_nodes(self.frontier(), states, weights)[0]
        order = np.argsort(np.r_[nodes.state, states], kind="stable")
        sources, new = np.r_[np.arange(len(nodes)), best][order], order >= len(nodes)
        entries = nodes.copied(sources)[2]
        self.controller = self.controller.copied(sources, np.flatnonzero(~new))
        kernels, count, spare, mixture, duals = self.bundle
        self.values, self.centers = self.values[sources], np.r_[self.centers, weights][order]
        self.ages, duals = self.ages[sources] * ~new, np.r_[duals, weights][order]
        self.bundle = Bundle(
            kernels.take(entries, axis=2),
            count[sources],
            spare[sources],
            mixture.take(entries, axis=1),
            duals,
        )
        self._bind()
        return sources
