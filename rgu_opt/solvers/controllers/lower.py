"""The bound from the nodes' weights and kernels, and the weights at which it is weakest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgu_opt.bellman.batch_offer import proved_values
from rgu_opt.bellman.interpolation import split_weights
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import optimise
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.steps import RepairedKernel
from rgu_opt.checker.weighted import Split, WeightedProcess, WeightGrid, node_steps
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.mdp import Kernel
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces
from rgu_opt.proofs.parts import MemoryBound, WitnessedKernel
from rgu_opt.proofs.scores import Bound
from rgu_opt.solvers.controllers.frontier import best_nodes
from rgu_opt.solvers.controllers.improvement import NodeImprovement
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, added_up, normalised, spread
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

_NO_WEIGHT, _CURVATURE = 1e-7, 1e-7


def limits_alone(instance: Instance, prices: Floats) -> Floats:
    """Return the prices without the objective's, as a proof of infeasibility needs them."""
    return prices * [goal > 0 for goal, _ in linear_pieces(instance)]


class WeightedValues:
    """The MDP of `checker/weighted.py` for the nodes as they are now, and its values."""

    def __init__(
        self,
        improvement: NodeImprovement,
        prices: Floats,
        start: Floats | None,
        gap: float,
        clock: Clock,
    ) -> None:
        self._instance, nodes, self._frontier = (
            improvement.instance,
            improvement.nodes,
            improvement.frontier(),
        )
        weights = improvement.bundle.weights / improvement.bundle.weights.sum(axis=1, keepdims=True)
        weights[weights < _NO_WEIGHT] = 0.0
        self._nature, self._played = improvement.nature, improvement.controller.policy
        self._kernels = normalised(improvement.bundle.mixture, nodes.origin.row_start)
        guides = best_nodes(self._frontier, nodes.state, weights)[1]
        # Strictly concave, so that the nearest weights win among splits that look as good.
        guides -= _CURVATURE * np.abs(guides).max() * (weights**2).sum(axis=1)
        self._grid = WeightGrid(nodes, weights, guides, improvement.units)
        self._solve(prices, start, gap, clock)

    def _solve(self, prices: Floats, start: Floats | None, gap: float, clock: Clock) -> None:
        successor = self._grid.nodes.successor
        kernels = [RepairedKernel(kernel, successor, kernel, 0.0) for kernel in self._kernels]
        self._process = WeightedProcess(self._instance, self._grid, kernels, False, split_weights)
        model = self._process.steps(prices, 1e-11).model
        # Without a discount, a leak stands in, and the values are plain totals.
        self._per_step = model.criterion.per_step if model.criterion.contracts else float
        if not model.criterion.contracts:
            model = model.under(Discounted(1 - TUNING.leak, model.initial))
        self._bellman, cost = Bellman(FixedNature(model)), Linear(model, self._process.paid)
        if start is not None:
            start = np.r_[start, np.zeros(model.state_count - len(start))]
        found = optimise(self._bellman, cost, clock, start, gap)
        self._policy, self.values = found.policy, found.values
        if model.criterion.shifts:  # they are only relative
            self.values = self.values + model.criterion.accumulated(
                found.bound - model.criterion.value_of(self.values)
            )

    def _estimate(self, instance: Instance, prices: Floats) -> float:
        """Of the bound at these prices, for an instance that may have other limits.

        With no price on the objective, it is of the mean excess over the limits.
        """
        first = self._process.start(prices)[0]
        shifts = [
            cost.constant - instance.goals[goal].allowed * (goal > 0)
            for goal, cost in linear_pieces(instance)
        ]
        total = (
            self._per_step(float((first.chance * self.values[first.target]).sum()))
            + prices @ shifts
        )
        scale = prices[[goal == 0 for goal, _ in linear_pieces(instance)]].sum()
        return float(total / (scale or prices.sum()))

    def best_prices(
        self, instance: Instance, prices: Floats, feasible: bool
    ) -> tuple[float, Floats]:
        """A pattern search from the controller's own."""
        if not feasible and (ray := limits_alone(instance, prices)).any():
            excess, ray = self._climb(instance, ray / ray.sum())
            if excess > 0:
                return math.inf, ray
        return self._climb(instance, prices)

    def _climb(self, instance: Instance, prices: Floats) -> tuple[float, Floats]:
        best = self._estimate(instance, prices), prices
        for factor in TUNING.price_factors:
            for place in np.flatnonzero(prices)[1:]:
                for scale in factor, 1 / factor:
                    for _ in range(4):
                        trial = best[1] * np.where(np.arange(len(prices)) == place, scale, 1.0)
                        if not (level := self._estimate(instance, trial)) > best[0]:
                            break
                        best = level, trial
        return best

    def weakest(self, all_prices: list[Floats]) -> tuple[Ints, Floats, Floats, Floats]:
        """States and weights for new nodes, with the error at each; and the visits to each node.

        The error is by how much the best node lies above the split, where the flow arrives.
        """
        nodes, weights = self._grid[:2]
        guides = best_nodes(self._frontier, nodes.state, weights)[1]
        starts, model = [self._process.start(price) for price in all_prices], self._bellman.model
        first = Split(
            *map(
                np.concatenate,
                zip(
                    *(split._replace(chance=split.chance / (mass or 1)) for split, mass in starts),
                    strict=True,
                ),
            )
        )
        initial = (
            np.bincount(first.target.ravel(), first.chance.ravel(), model.state_count) + 1e-300
        )
        model = model.under(
            model.criterion.on_copies(np.arange(model.state_count), initial / initial.sum())
        )
        policy = (
            self._policy + np.r_[self._played, np.ones(model.row_count - len(self._played))]
        ) / 2
        visits = Bellman(FixedNature(model)).occupancy(policy, model.nominal_kernel).of_state
        flow = (spread(visits, model.state_start) * policy)[nodes.move_row]
        selected, split = np.flatnonzero(flow > 1e-9 / len(flow)), self._process.split
        target, chance = (
            np.r_[split.target[selected], first.target],
            np.r_[split.chance[selected], first.chance],
        )
        flow = np.r_[
            flow[selected], np.full(len(first.target), model.criterion.per_step(1 / len(starts)))
        ]
        masses, state = np.einsum("at,atk->ak", chance, weights[target]), nodes.state[target[:, 0]]
        errors = flow * (
            best_nodes(self._frontier, state, masses)[1] - (chance * guides[target]).sum(axis=1)
        )
        masses[masses < _NO_WEIGHT * masses.sum(axis=1, keepdims=True)] = 0.0
        selected = np.flatnonzero((errors > 0) & (masses.sum(axis=1) > 0))
        cells = np.sort(target[selected, : weights.shape[1]], axis=1) @ (
            len(nodes) + 0.123
        ) ** np.arange(weights.shape[1])
        _, firsts, cell = np.unique(cells, return_index=True, return_inverse=True)
        means = added_up(
            cell,
            masses[selected] * (errors[selected] / masses[selected].sum(axis=1))[:, None],
            len(firsts),
        )
        return (
            state[selected[firsts]],
            means / means.sum(axis=1, keepdims=True),
            means.sum(axis=1),
            visits[: len(nodes)],
        )

    def proved(
        self, instances: list[Instance], all_prices: list[Floats], clock: Clock
    ) -> list[Bound | None]:
        """By the checker's own steps. The instances may differ in their limits."""
        successor = self._nature.model.successor
        kernels = [
            WitnessedKernel(Kernel(kernel, successor), self._nature.all_witnesses(kernel))
            for kernel in self._kernels
        ]
        found: list[Any] = [None] * len(instances)
        try:
            repaired = [
                steps.member(*kernel)
                for steps, kernel in zip(
                    node_steps(self._instance, self._nature, False), kernels, strict=True
                )
            ]
            process = WeightedProcess(self._instance, self._grid, repaired, False, split_weights)
            values, envelope = self.values, None
            for place, (instance, prices) in enumerate(zip(instances, all_prices, strict=True)):
                if not all(goal.model.criterion.contracts for goal in instance.goals):
                    values, envelope = proved_values(
                        process.steps(prices), process.paid, self.values, clock
                    )
                level = float(process.bound(prices, values, envelope, instance))
                proof = MemoryBound(self._grid, kernels, prices, values, envelope)
                found[place] = Bound(
                    level if level == math.inf else level - 1e-13 * abs(level), proof
                )
        except (Rejected, Uncheckable):
            pass
        return found
