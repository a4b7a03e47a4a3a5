"""A policy's levels in each member of a family, and the tangents of the goals there."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.batch_offer import Batches
from rgu_opt.checker.family import Family
from rgu_opt.checker.model_tree import MOST_POINTS
from rgu_opt.model.arrays import EPSILON, Floats, normalised
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.proofs.scores import Score
from rgu_opt.proofs.tree import ModelCut
from rgu_opt.solvers.multi_model.minimax import Minimax
from rgu_opt.solvers.multi_model.settings import TUNING
from rgu_opt.solvers.search import Search
from rgu_opt.terms.function import NOTHING


@dataclass(eq=False)
class Cut:
    proof: ModelCut
    costs: Floats  # per row
    constant: float  # less the member's own optimum, for a regret


class Point(NamedTuple):
    policy: Floats
    visits: dict[Model, Floats]  # by a goal's model: (states, members)
    by_member: Floats  # (goals, members)
    levels: Floats  # per goal: their risk


class Members:
    """A set of models, or the worst kernels that a search has met so far."""

    def __init__(self, search: Search) -> None:
        self.instance = instance = search.instance
        self.batches, self.complete = (
            Batches(instance, search.clock),
            instance.model_names is not None,
        )
        self.family = Family(instance, False, self.batches)
        self.points: list[Floats] = []  # the members' parameters
        self.allowed = np.array([goal.allowed for goal in instance.goals])
        self.allowed[0] = 0.0
        self._offsets = None
        if instance.objective.risk.is_regret:
            self._offsets = search.shared.own_ranges()[1]
        self._linear = [goal.function.as_linear() for goal in instance.goals]
        self._linear = [None if own is None or own.entropy else own for own in self._linear]
        self._tables, self._cuts = dict[int, Floats](), dict[tuple[int, int], Cut]()
        self._last: Cuts | None = None
        if instance.parameters is not None:
            self._add(instance.parameters.start)

    @property
    def bounds_objective(self) -> bool:
        """A regret has no bound unless a policy is known for each model."""
        return self._offsets is None or bool(np.isfinite(self._offsets).all())

    def is_linear(self, goal: int) -> bool:
        return self._linear[goal] is not None

    def add_worst(self, score: Score) -> bool:
        """If there is room."""
        assert score.choice is not None
        numbers = len(self.family) * self.instance.model.entry_count
        if room := len(self.family) < MOST_POINTS and numbers < TUNING.most_family_numbers:
            self._add(score.choice)
        return room

    def _add(self, point: Floats) -> None:
        self.family.add(*self.family.at_parameters(point)[:2])
        self.points.append(point)
        self._tables.clear()

    def _offset(self, goal: int) -> Floats:
        if goal or self._offsets is None or not self.bounds_objective:
            return np.zeros(len(self.family))
        return self._offsets

    def _table(self, goal: int) -> Floats:
        if goal not in self._tables:
            linear = self._linear[goal]
            assert linear is not None
            self._tables[goal] = self.family.costs(linear)
        return self._tables[goal]

    def _occupancy(self, goal: int, member: int, policy: Floats, visits: Floats) -> Occupancy:
        model = self.family.goal(goal, member).model
        return Occupancy(model, policy, self.family.kernel(member, model), np.maximum(visits, 0.0))

    def at(self, policy: Floats) -> Point:
        family, goals = self.family, self.instance.goals
        played, rows = np.repeat(policy[:, None], len(family), axis=1), np.flatnonzero(policy)
        visits = {own: batch.visits(family.moves, played) for own, batch in self.batches.of.items()}
        by_member = np.empty((len(goals), len(family)))
        for place, (goal, linear) in enumerate(zip(goals, self._linear, strict=True)):
            own = visits[goal.model]
            if linear is not None:
                of_row = own[goal.model.row_state[rows]].T * policy[rows]
                by_member[place] = (self._table(place)[:, rows] * of_row).sum(
                    axis=1
                ) + linear.constant
                continue
            for k in range(len(family)):
                occupancy = self._occupancy(place, k, policy, own[:, k])
                by_member[place, k] = family.goal(place, k).function.value(occupancy)
        by_member[0] -= self._offset(0)
        levels = [goal.risk.of(own) for goal, own in zip(goals, by_member, strict=True)]
        return Point(policy, visits, by_member, np.array(levels))

    def cut(self, goal: int, member: int, policy: Floats, visits: Floats) -> Cut:
        """It touches the goal at this occupancy."""
        if (linear := self._linear[goal]) is not None:
            if (goal, member) not in self._cuts:
                costs, constant = (
                    self._table(goal)[member],
                    linear.constant - self._offset(goal)[member],
                )
                self._cuts[goal, member] = Cut(
                    ModelCut(goal, member, NOTHING, None), costs.copy(), constant
                )
            return self._cuts[goal, member]
        function, anchor = self.family.goal(goal, member).function, None
        dual_point = function.dual_point_at(self._occupancy(goal, member, policy, visits))
        if (tangent := function.tangent(dual_point)).entropy and not self.instance.deterministic:
            anchor = normalised(np.maximum(policy, 1e-9), self.instance.state_start)
        costs, constant = self.family.costs(tangent, member, anchor)[0], tangent.constant
        return Cut(
            ModelCut(goal, member, dual_point, anchor), costs, constant - self._offset(goal)[member]
        )

    def worst_cuts(
        self, point: Point, spare: int = TUNING.spare_members, crossed: bool = False
    ) -> list[Cut]:
        """Of the members that each goal's risk counts, and of the next worst.

        If `crossed`, each goal gets the members of all, so that a bound can trade them off there.
        """
        chosen, count, goals = [], point.by_member.shape[1], self.instance.goals
        if len(self.family.moves.successor) > TUNING.large:
            spare = min(spare, TUNING.spare_members_if_large)
        cheap = self.family.moves.chance.size <= TUNING.all_members_within
        for place, goal in enumerate(goals):
            order, needed = np.argsort(-point.by_member[place], kind="stable"), 1
            if cheap and self.is_linear(place):
                needed = count
            elif goal.risk.weights is not None:
                needed += int(np.searchsorted(np.cumsum(goal.risk.caps(count)[order]), 1 + 1e-9))
            chosen.append(order[: needed + spare])
        return [
            self.cut(place, member, point.policy, point.visits[goal.model][:, member])
            for place, goal in enumerate(goals)
            for member in np.unique(np.concatenate(chosen) if crossed else chosen[place]).tolist()
        ]

    def selected(self, cuts: Iterable[Cut]) -> Cuts:
        cuts = list(dict.fromkeys(cuts))
        if self._last is None or set(cuts) != set(self._last.each):
            self._last = Cuts(self, cuts)
        return self._last


class Cuts:
    """Some cuts, and the flows that they need: see `checker/batch.py`."""

    def __init__(self, members: Members, each: list[Cut]) -> None:
        self._members, self.each = members, each
        self.goal, self.member = np.array([cut.proof[:2] for cut in each]).T
        costs = np.array([cut.costs for cut in each]).T
        # The checker rounds their weighted sums down by less than this.
        self.costs = np.ascontiguousarray(costs - 4 * (len(each) + 4) * EPSILON * np.abs(costs))
        self.constants = np.array([cut.constant for cut in each])
        self.flows, self.flow = members.family.flows(self.goal, self.member)
        self.flow_count = len(self.flows.members)

    @cached_property
    def minimax(self) -> Minimax:
        risks = [goal.risk for goal in self._members.instance.goals]
        return Minimax(risks, self.goal, self.member)

    def used(self, weights: Floats) -> list[Cut]:
        return [self.each[place] for place in np.flatnonzero(weights)]

    def visits(self, policies: Floats) -> Floats:
        """(states, flows), from a policy for each flow."""
        batches = self._members.batches.of
        return np.hstack(
            [
                batches[steps.model].visits(moves, np.ascontiguousarray(policies[:, own]))
                for steps, moves, own in self.flows.groups
            ]
        )

    def advantages(self, policies: Floats) -> Floats:
        """(rows, cuts), over the values of each flow's policy."""
        found = np.empty(self.costs.shape)
        for steps, moves, own in self.flows.groups:
            cuts = np.flatnonzero((self.flow >= own.start) & (self.flow < own.stop))
            batch, costs = self._members.batches.of[steps.model], self.costs.take(cuts, 1)
            moves = moves.of_models(self.flow[cuts] - own.start)
            values = batch.values(moves, policies.take(self.flow[cuts], 1), costs)
            found[:, cuts] = batch.advantages(moves, costs, values)
        return found

    def _visits_at(self, point: Point) -> Floats:
        """(rows, cuts): those of each row's state."""
        parts = [
            point.visits[steps.model][:, self.flows.members[own]]
            for steps, _, own in self.flows.groups
        ]
        return np.hstack(parts)[:, self.flow][self._members.instance.model.row_state]

    def levels_at(self, point: Point) -> Floats:
        return point.policy @ (self._visits_at(point) * self.costs) + self.constants

    def first_order_at(self, point: Point) -> tuple[Floats, Floats]:
        """Visits and advantages, whose product is the gradient (Kakade and Langford, 2002)."""
        policies = np.repeat(point.policy[:, None], self.flow_count, axis=1)
        return self._visits_at(point), self.advantages(policies)
