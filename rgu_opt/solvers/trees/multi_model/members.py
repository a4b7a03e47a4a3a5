"""A list of the set's kernels, a policy's levels in each, and the goals' tangents there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from rgu_opt.bellman.batch_offer import Batches
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.kernel_list import KernelList
from rgu_opt.checker.model_tree import MOST_POINTS
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.policies.policy import nth_actions
from rgu_opt.proofs.parts import WitnessedKernel
from rgu_opt.proofs.scores import Score
from rgu_opt.proofs.tree import ModelCut
from rgu_opt.solvers.heuristics.linear_model import LinearModel
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.trees.multi_model.cuts import Cuts, KernelCut, Point
from rgu_opt.solvers.trees.multi_model.settings import TUNING
from rgu_opt.support.arrays import Floats, normalised, spread, sums
from rgu_opt.terms.function import NOTHING


class Members:
    """A set of models, or the worst kernels met so far. It provides `Evaluator`."""

    def __init__(self, search: Search) -> None:
        self.instance = instance = search.instance
        self.batches, self._search = Batches(instance, search.clock.limit), search
        self.complete = instance.model_names is not None or instance.unambiguous
        self.listed = KernelList(instance, False, self.batches)
        self.points: list[Floats | list[WitnessedKernel]] = []
        self.allowed = np.array([goal.allowed for goal in instance.goals])
        self.allowed[0] = 0.0
        self._offsets = None
        if instance.objective.risk.is_regret:
            self._offsets = search.shared.own_ranges()[1]
        self._linear = [goal.function.as_linear() for goal in instance.goals]
        self._linear = [None if cost is None or cost.entropy else cost for cost in self._linear]
        self._tables, self._cuts = dict[int, Floats](), dict[tuple[int, int], KernelCut]()
        self._last: Cuts | None = None
        if instance.parameters is not None:
            self.add_point(instance.parameters.start)
        elif instance.rectangular and not self._add_kernels([search.bellman.center]):
            raise Uncheckable("a set so thin that no kernel can be placed in it")

    @property
    def bounds_objective(self) -> bool:
        """A regret has no bound unless a policy is known for each model."""
        return self._offsets is None or bool(np.isfinite(self._offsets).all())

    def is_linear(self, goal: int) -> bool:
        return self._linear[goal] is not None

    def add_worst(self, goal: int, policy: Floats, score: Score) -> bool:
        """If there is room."""
        numbers = len(self.listed) * self.instance.model.entry_count
        if len(self.listed) >= MOST_POINTS or numbers >= TUNING.most_listed_numbers:
            return False
        if score.choice is not None:
            self.add_point(score.choice)
            return True
        # The actions that are not played get nature's answers too, for the policies nearby.
        stated, model = self.instance.goals[goal], self.instance.model
        bellman = self._search.bellman.under(stated.model)
        cost = stated.function.tangent_at(occupancy := bellman.occupancy(policy, score.kernel))
        paid = sums(
            policy * (cost.row_cost(policy) + cost.expected_entry_cost(occupancy.kernel)),
            model.state_start,
        )
        answers = bellman.answers(cost, policy, np.nan_to_num(bellman.chain.values(paid)))
        played = (
            [policy > 0]
            if len(answers) == 1
            else [
                spread(sums(policy * pure, model.state_start) > 0, model.state_start)
                for pure in nth_actions(model)
            ]
        )
        if not self.instance.deterministic and bellman.nature.row_by_row() is not bellman.nature:
            played = [policy >= 0]  # its rows cannot be joined with others
        return self._add_kernels(
            [
                answer._replace(
                    probability=np.where(
                        rows[model.entry_row], score.kernel.probability, answer.probability
                    )
                )
                for answer, rows in zip(answers, played, strict=True)
            ]
        )

    def _add_kernels(self, kernels: list[Kernel]) -> bool:
        try:
            if (
                len(kernels) == 1
                and self.instance.deterministic
                and not self._search.bellman.joins_rows
            ):
                kernels = kernels * self.instance.model.most_actions
            witnessed, context = (
                self._search.bellman.all_witnessed(kernels),
                self.listed.context(len(kernels)),
            )
            repaired = [context.member(*kernel) for kernel in witnessed]
        except (Rejected, Uncheckable):
            return False
        if any(
            np.abs(new.probability - old.probability).max() > 1e-7
            for new, old in zip(repaired, kernels, strict=True)
        ):
            return False
        self.listed.add_joined(repaired)
        self.points.append(witnessed)
        self._tables.clear()
        return True

    def add_point(self, point: Floats) -> None:
        self.listed.add(*self.listed.at_parameters(point)[:2])
        self.points.append(point)
        self._tables.clear()

    def _offset(self, goal: int) -> Floats:
        if goal or self._offsets is None or not self.bounds_objective:
            return np.zeros(len(self.listed))
        return self._offsets

    def _table(self, goal: int) -> Floats:
        if goal not in self._tables:
            linear = self._linear[goal]
            assert linear is not None
            self._tables[goal] = self.listed.costs(linear)
        return self._tables[goal]

    def _occupancy(self, goal: int, member: int, policy: Floats, visits: Floats) -> Occupancy:
        model = self.listed.goal(goal, member).model
        return Occupancy(model, policy, self.listed.kernel(member, model), np.maximum(visits, 0.0))

    def at(self, policy: Floats) -> Point:
        listed, goals = self.listed, self.instance.goals
        played, rows = np.repeat(policy[:, None], len(listed), axis=1), np.flatnonzero(policy)
        visits = {
            model: batch.visits(listed.moves, played) for model, batch in self.batches.of.items()
        }
        by_member = np.empty((len(goals), len(listed)))
        for place, (goal, linear) in enumerate(zip(goals, self._linear, strict=True)):
            goal_visits = visits[goal.model]
            if linear is not None:
                of_row = goal_visits[goal.model.row_state[rows]].T * policy[rows]
                by_member[place] = (self._table(place)[:, rows] * of_row).sum(
                    axis=1
                ) + linear.constant
                continue
            for k in range(len(listed)):
                occupancy = self._occupancy(place, k, policy, goal_visits[:, k])
                by_member[place, k] = listed.goal(place, k).function.value(occupancy)
        by_member[0] -= self._offset(0)
        levels = [goal.risk.of(levels) for goal, levels in zip(goals, by_member, strict=True)]
        return Point(policy, visits, by_member, np.array(levels))

    def ratios(self, point: Point) -> Floats:
        """Per goal: its ratio, under the weights that are worst for its excess. Else NaN."""
        found = np.full(len(point.levels), np.nan)
        for place, goal in enumerate(self.instance.goals):
            if goal.ratio is not None:
                weights = goal.risk.worst_weights(point.by_member[place])
                of_row = point.visits[goal.model][goal.model.row_state].T * point.policy
                below = weights @ (self.listed.costs(goal.ratio.denominator) * of_row).sum(axis=1)
                found[place] = goal.ratio.allowed + point.levels[place] / (
                    below + goal.ratio.denominator.constant
                )
        return found

    def cut(self, goal: int, member: int, policy: Floats, visits: Floats) -> KernelCut:
        """It touches the goal at this occupancy."""
        if (linear := self._linear[goal]) is not None:
            if (goal, member) not in self._cuts:
                costs, constant = (
                    self._table(goal)[member],
                    linear.constant - self._offset(goal)[member],
                )
                self._cuts[goal, member] = KernelCut(
                    ModelCut(goal, member, NOTHING, None), costs.copy(), constant
                )
            return self._cuts[goal, member]
        function, anchor = self.listed.goal(goal, member).function, None
        dual_point = function.dual_point_at(self._occupancy(goal, member, policy, visits))
        if (tangent := function.tangent(dual_point)).entropy and not self.instance.deterministic:
            anchor = normalised(np.maximum(policy, 1e-9), self.instance.state_start)
        costs, constant = self.listed.costs(tangent, member, anchor)[0], tangent.constant
        return KernelCut(
            ModelCut(goal, member, dual_point, anchor), costs, constant - self._offset(goal)[member]
        )

    def worst_cuts(
        self, point: Point, spare: int = TUNING.spare_members, crossed: bool = False
    ) -> list[KernelCut]:
        """Of the members that each goal's risk counts, and of the next worst.

        If `crossed`, each goal gets the members of all, so that a bound can trade them off there.
        """
        chosen, count, goals = [], point.by_member.shape[1], self.instance.goals
        if len(self.listed.moves.successor) > TUNING.large:
            spare = min(spare, TUNING.spare_members_if_large)
        cheap = self.listed.moves.chance.size <= TUNING.all_members_within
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

    def linearised(self, point: Point, held: Sequence[KernelCut]) -> LinearModel:
        cuts = self.selected([*held, *self.worst_cuts(point)])
        given = cuts.each, cuts.minimax, cuts.levels_at(point), *cuts.first_order_at(point)
        return LinearModel(self.instance, point, *given)

    def cut_levels(self, model: LinearModel, point: Point) -> Floats:
        cuts = (
            self._last
            if self._last and self._last.each is model.cuts
            else Cuts(self.listed, self.batches, list(model.cuts))
        )
        return cuts.levels_at(point)

    def deciding_cuts(self, point: Point) -> list[KernelCut]:
        return self.worst_cuts(point, 0)

    def completing(self, cuts: Iterable[KernelCut], others: list[KernelCut]) -> list[KernelCut]:
        """From the `others`, those of the goals that the `cuts` may not cover."""
        goals = {
            cut.proof.goal
            for cut in cuts
            if self.instance.goals[cut.proof.goal].risk.weights is None
        }
        return [cut for cut in others if cut.proof.goal not in goals]

    def selected(self, cuts: Iterable[KernelCut]) -> Cuts:
        cuts = list(dict.fromkeys(cuts))
        if self._last is None or set(cuts) != set(self._last.each):
            self._last = Cuts(self.listed, self.batches, cuts)
        return self._last
