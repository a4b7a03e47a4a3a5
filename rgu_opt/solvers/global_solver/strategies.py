"""Nature's rules for a tree: the cells, and the scenarios that play in them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rgu_opt.bellman.componentwise import least_values
from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, spread
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.solvers.global_solver.cells import (
    BestResponse,
    Cells,
    entropy_anchor,
    fitted_cells,
    pure_cells,
)
from rgu_opt.solvers.global_solver.relaxation import NodeRelaxation
from rgu_opt.solvers.local_search.iterate import Linearizer
from rgu_opt.solvers.local_search.stationary import stationary
from rgu_opt.solvers.search import Search

MOST_ROWS = 1000  # states x scenarios
MOST_STRATEGIES = 12
_HUGE = 100.0  # times a goal's unit


class StrategyOracle:
    """A scenario answers every policy as nature answers `point`, the last policy surveyed."""

    def __init__(self, search: Search, policy: Floats, clock: Clock) -> None:
        self._search, self._instance = search, search.instance.with_all_successors
        self.bellman, self._optimising = Bellman(self._instance.nature), search.best is not None
        self._linearizer = Linearizer(self._instance, self.bellman, search.random)
        self._clock, self._affordable_rows = clock, search.scales.affordable_rows(clock)
        self.caps = [search.scales.advantage_cap(goal) for goal in range(len(self._instance.goals))]
        self.point = self._linearizer.linearize(self._cleaned(policy), [], clock)
        self.most_strategies = min(MOST_ROWS // self._instance.model.state_count, MOST_STRATEGIES)
        if self._instance.unambiguous:
            self.most_strategies = 1
        self.weights, self._first = search.weights, self._first_goals()
        self._home: dict[int, Floats] = {}
        self.cells = (
            pure_cells(self._instance.model) if self._instance.deterministic else self._fit(clock)
        )

    def _cleaned(self, policy: Floats) -> Floats:
        return self._search.admissible(self._search.scales.restricted(policy, self._clock))

    def _first_goals(self) -> list[int]:
        """A constraint with room to spare gets its scenario once a node breaks it."""
        limits = np.array([goal.limit for goal in self._instance.goals])
        room = (limits - self.point.levels) / self._search.scales.units
        least = 1e-3 if self._optimising else max(min(room[1:]), 0.0)
        close = [place for place in np.argsort(room).tolist() if place and room[place] <= least]
        return ([0] * self._optimising + close)[: self.most_strategies]

    def _worst(self, goal: int) -> int:
        return int(np.argmax([p.level if p.goal == goal else -np.inf for p in self.point.pieces]))

    def _stance(self, goal: int) -> BestResponse:
        bad = self.point.pieces[self._worst(goal)].bad
        return BestResponse(
            bad.cost, bad.evaluation.values, self._home.get(goal), self._affordable_rows
        )

    def _fit(self, clock: Clock) -> Cells:
        units, given = self._search.scales.units, (self._search, self.bellman, self.point, clock)
        if self._optimising and (found := stationary(*given)) is not None:
            self._home = {goal: found.kernels[self._worst(goal)] for goal in self._first}
            self.weights = np.where(np.isnan(found.prices), self.weights, found.prices)
        stances = [
            (max(self.weights[k], 0.1 * units[0] / units[k]), self._stance(k)) for k in self._first
        ]
        return fitted_cells(self.bellman, stances, self.point.policy, clock.share(0.2))

    def start(self, root: NodeRelaxation) -> None:
        for goal in self._first:
            self.add_strategy(root, goal, self.cells.anchors)
        self._home = {}

    def linearize(self, policy: Floats, clock: Clock) -> Floats:
        """Each goal's worst level found."""
        self.point = self._linearizer.linearize(self._cleaned(policy), self.point.pieces, clock)
        return self.point.levels

    def _steady_where_rare(self, goal: int, stance: BestResponse, kernels: Floats) -> Floats:
        """Where values are huge, every cell gets the saddle point's kernel, which is returned.

        Under any other, some action would have a huge negative advantage there.
        """
        model, nature = self._instance.model, self._instance.nature
        if self.caps[goal] == np.inf:
            return nature.center
        bellman = Bellman(DeterministicNature(nature) if self._instance.deterministic else nature)
        cost = replace(stance.cost, entropy=0.0)
        values = least_values(bellman, cost, self._clock)
        saddle = bellman.saved_kernel().probability
        huge = (1 - model.discount) * np.abs(values) > _HUGE * self._search.scales.units[goal]
        steady = [saddle] * len(kernels)
        if self._instance.deterministic:
            steady = [
                BestResponse(cost, values, None, self._affordable_rows).response(bellman, pure)
                for pure in self.cells.anchors
            ]
        np.copyto(kernels, steady, where=spread(huge, model.entry_start))
        return saddle

    def add_strategy(self, node_: NodeRelaxation, goal: int, anchors: Floats) -> None:
        instance, stance = self._instance, self._stance(goal)
        kernels = np.array([stance.kernel(self.bellman, anchor) for anchor in anchors])
        if stance.home is not None:
            kernels[0] = stance.guarded(self.bellman, stance.home, anchors[0])
        saddle = self._steady_where_rare(goal, stance, kernels)
        every = tuple(range(not self._optimising, len(instance.goals)))
        strategy = node_.add_strategy(kernels, saddle, every if instance.unambiguous else (goal,))
        for own in node_.goals[strategy]:
            occupancy = self.point.pieces[self._worst(own)].bad.occupancy
            dual_point = instance.goals[own].function.dual_point_at(occupancy)
            node_.add_cut(strategy, own, dual_point, entropy_anchor(instance.model, anchors))
