"""Finds the strategies of nature that a tree's relaxations hold.

A strategy gives a kernel of the set for each cell of each state. Any such choice is valid. A good
one is found from a policy's worst case: keep that evaluation's values v, and in each cell take

    the kernel that maximises  anchor . q(kernel, v),

where the anchor is a policy inside the cell. This is one step of nature's policy iteration, so it
answers nearby policies almost as she would.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import least_values
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.problem.building import with_all_successors
from rgu_opt.solvers.heuristics.sequential_lp.iterate import Linearizer
from rgu_opt.solvers.heuristics.sequential_lp.stationary import stationary
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.trees.rectangular.cells import (
    BestResponse,
    Cells,
    entropy_anchor,
    fitted_cells,
    pure_cells,
)
from rgu_opt.solvers.trees.rectangular.relaxation import NodeRelaxation
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.support.arrays import Floats, spread
from rgu_opt.support.clock import Clock, WorkClock


class StrategyOracle:
    """Finds nature's strategies, from the worst case of `iterate`, the last policy scored."""

    def __init__(self, search: Search, policy: Floats, clock: Clock) -> None:
        self._search, self._instance = search, with_all_successors(search.instance)
        self.bellman, self._optimising = (
            Bellman(self._instance.nature, self._instance.model),
            search.best is not None,
        )
        self._linearizer = Linearizer(self._instance, self.bellman, search.random)
        self._clock, self._affordable_rows = clock, search.scales.affordable_rows(clock)
        self.caps = [search.scales.advantage_cap(goal) for goal in range(len(self._instance.goals))]
        self.iterate = self._linearizer.linearize(self._usable(policy), [], clock)
        self.most_strategies = min(
            TUNING.most_lp_rows // self._instance.model.state_count, TUNING.most_strategies
        )
        if self._instance.unambiguous:
            self.most_strategies = 1
        self.weights, self._root_goals = search.weights, self._active_goals()
        # An optimal policy sits on a tie between several worst kernels. Per goal, this is their
        # mixture against which no small change of the policy gains. Any one of them alone would
        # leave the relaxation a direction of descent.
        self._saddle_kernels: dict[int, Floats] = {}
        self.cells = (
            pure_cells(self._instance.model)
            if self._instance.deterministic
            else self._fitted_cells(clock)
        )

    def _usable(self, policy: Floats) -> Floats:
        return self._search.admissible(self._search.scales.restricted(policy, self._clock))

    def _active_goals(self) -> list[int]:
        """A constraint with room to spare gets its strategy once a node breaks it."""
        limits = np.array([goal.limit for goal in self._instance.goals])
        room = (limits - self.iterate.levels) / self._search.scales.units
        least = TUNING.active_constraint_slack if self._optimising else max(min(room[1:]), 0.0)
        close = [place for place in np.argsort(room).tolist() if place and room[place] <= least]
        return ([0] * self._optimising + close)[: self.most_strategies]

    def _worst_piece(self, goal: int) -> int:
        return int(np.argmax([p.level if p.goal == goal else -np.inf for p in self.iterate.pieces]))

    def dual_point(self, goal: int) -> Floats:
        """Of the goal's tangent at its worst case."""
        occupancy = self.iterate.pieces[self._worst_piece(goal)].worst.occupancy
        return self._instance.goals[goal].function.dual_point_at(occupancy)

    def _answer(self, goal: int) -> BestResponse:
        worst = self.iterate.pieces[self._worst_piece(goal)].worst
        return BestResponse(
            worst.cost,
            worst.evaluation.values,
            self._saddle_kernels.get(goal),
            self._affordable_rows,
        )

    def _fitted_cells(self, clock: Clock) -> Cells:
        units, given = self._search.scales.units, (self._search, self.bellman, self.iterate, clock)
        if self._optimising and (found := stationary(*given)) is not None:
            self._saddle_kernels = {
                goal: found.kernels[self._worst_piece(goal)] for goal in self._root_goals
            }
            self.weights = np.where(np.isnan(found.prices), self.weights, found.prices)
        answers = [
            (max(self.weights[k], TUNING.least_goal_weight * units[0] / units[k]), self._answer(k))
            for k in self._root_goals
        ]
        return fitted_cells(
            self.bellman, answers, self.iterate.policy, WorkClock(TUNING.cells_work, clock)
        )

    def add_first_strategies(self, root: NodeRelaxation) -> None:
        for goal in self._root_goals:
            self.add_strategy(root, goal, self.cells.anchors)
        self._saddle_kernels = {}

    def score(self, policy: Floats, clock: Clock) -> Floats:
        """Each goal's worst level found."""
        self.iterate = self._linearizer.linearize(self._usable(policy), self.iterate.pieces, clock)
        return self.iterate.levels

    def _fix_where_ill_scaled(self, goal: int, answer: BestResponse, kernels: Floats) -> Floats:
        """Where values are huge, every cell gets the saddle point's kernel, which is returned.

        Under any other, some action would have a huge negative advantage there.
        """
        model, nature = self._instance.model, self.bellman.nature
        if self.caps[goal] == np.inf:
            return nature.center
        bellman = Bellman(
            DeterministicNature(nature) if self._instance.deterministic else nature, model
        )
        cost = replace(answer.cost, entropy=0.0)
        values = least_values(bellman, cost, self._clock)
        saddle = bellman.saved_kernel().probability
        huge = (
            model.criterion.per_step(np.abs(values))
            > TUNING.ill_scaled_value * self._search.scales.units[goal]
        )
        fixed = [saddle] * len(kernels)
        if self._instance.deterministic:
            fixed = [
                BestResponse(cost, values, None, self._affordable_rows).response(bellman, pure)
                for pure in self.cells.anchors
            ]
        np.copyto(kernels, fixed, where=spread(huge, model.entry_start))
        return saddle

    def add_strategy(self, node: NodeRelaxation, goal: int, anchors: Floats) -> None:
        instance, answer = self._instance, self._answer(goal)
        kernels = np.array([answer.kernel(self.bellman, anchor) for anchor in anchors])
        if answer.at_incumbent is not None:
            kernels[0] = answer.guarded(self.bellman, answer.at_incumbent, anchors[0])
        saddle = self._fix_where_ill_scaled(goal, answer, kernels)
        # Without a discount, a flow that is not held to every goal can stray far at no cost.
        every = tuple(range(not self._optimising, len(instance.goals)))
        goals = every if instance.unambiguous or not instance.model.criterion.contracts else (goal,)
        strategy = node.add_strategy(kernels, saddle, goals)
        for goal_row in node.goals[strategy]:
            node.add_cut(
                strategy,
                goal_row,
                self.dual_point(goal_row),
                entropy_anchor(instance.model, anchors),
            )
