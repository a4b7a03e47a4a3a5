"""Cuts: the tangents of the goals in the members of a list of kernels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.batch_offer import Batches
from rgu_opt.checker.kernel_list import KernelList
from rgu_opt.model.mdp import Model
from rgu_opt.proofs.tree import ModelCut
from rgu_opt.solvers.heuristics.minimax import Minimax
from rgu_opt.support.arrays import EPSILON, Floats


@dataclass(eq=False)
class KernelCut:
    """A plane below one goal under one listed kernel, as a cost for each row."""

    proof: ModelCut
    costs: Floats  # per row
    constant: float  # less the member's own optimum, for a regret


class Point(NamedTuple):
    """A policy, with its visits and the goals' levels under each listed kernel."""

    policy: Floats
    visits: dict[Model, Floats]  # by a goal's model: (states, members)
    by_member: Floats  # (goals, members)
    levels: Floats  # per goal: their risk


class Cuts:
    """Some cuts, and the flows that they need: see `checker/batch.py`."""

    def __init__(self, listed: KernelList, batches: Batches, each: list[KernelCut]) -> None:
        self._instance, self._batches, self.each = listed.instance, batches, each
        self.goal, self.member = np.array([cut.proof[:2] for cut in each]).T
        costs = np.array([cut.costs for cut in each]).T
        # The checker rounds their weighted sums down by less than this.
        self.costs = np.ascontiguousarray(costs - 4 * (len(each) + 4) * EPSILON * np.abs(costs))
        self.constants = np.array([cut.constant for cut in each])
        self.flows, self.flow = listed.flows(self.goal, self.member)
        self.flow_count = len(self.flows.members)

    @cached_property
    def minimax(self) -> Minimax:
        risks = [goal.risk for goal in self._instance.goals]
        return Minimax(risks, self.goal, self.member)

    def used(self, weights: Floats) -> list[KernelCut]:
        return [self.each[place] for place in np.flatnonzero(weights)]

    def visits(self, policies: Floats) -> Floats:
        """(states, flows), from a policy for each flow."""
        batches = self._batches.of
        return np.hstack(
            [
                batches[steps.model].visits(moves, np.ascontiguousarray(policies[:, places]))
                for steps, moves, places in self.flows.groups
            ]
        )

    def advantages(self, policies: Floats) -> Floats:
        """(rows, cuts), over the values of each flow's policy."""
        found = np.empty(self.costs.shape)
        for steps, moves, places in self.flows.groups:
            cuts = np.flatnonzero((self.flow >= places.start) & (self.flow < places.stop))
            batch, costs = self._batches.of[steps.model], self.costs.take(cuts, 1)
            moves = moves.of_models(self.flow[cuts] - places.start)
            values = batch.values(moves, policies.take(self.flow[cuts], 1), costs)
            found[:, cuts] = batch.advantages(moves, costs, values)
        return found

    def _visits_at(self, point: Point) -> Floats:
        """(rows, cuts): those of each row's state."""
        parts = [
            point.visits[steps.model][:, self.flows.members[places]]
            for steps, _, places in self.flows.groups
        ]
        return np.hstack(parts)[:, self.flow][self._instance.model.row_state]

    def levels_at(self, point: Point) -> Floats:
        return point.policy @ (self._visits_at(point) * self.costs) + self.constants

    def first_order_at(self, point: Point) -> tuple[Floats, Floats]:
        """Visits and advantages, whose product is the gradient (Kakade and Langford, 2002)."""
        policies = np.repeat(point.policy[:, None], self.flow_count, axis=1)
        return self._visits_at(point), self.advantages(policies)
