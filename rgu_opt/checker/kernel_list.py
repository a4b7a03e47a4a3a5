"""A finite list of the set's kernels, in the checker's numbers, and the goals' costs in each.

It holds all of a set of models. Of another set, it holds the kernels that it is given.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import distributions, double
from rgu_opt.checker.batch import BatchOffer, BatchSteps, Levels
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.sets import Definition, Member
from rgu_opt.checker.steps import RepairedKernel, Steps
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.policies.cells import CellVertices
from rgu_opt.policies.moves import Moves
from rgu_opt.policies.policy import rows_by_action
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of
from rgu_opt.support.arrays import Floats, Ints, added_up, offsets, owners, sums
from rgu_opt.terms.function import Linear


class KernelList:
    """The members' entries and chances lie end to end, each member's row by row."""

    def __init__(self, instance: Instance, exact: bool, offer: BatchOffer) -> None:
        self.instance, self.exact, self.offer, model = instance, exact, offer, instance.model
        self.steps = {goal.model: BatchSteps(goal.model, exact, offer) for goal in instance.goals}
        self.arithmetic = self.steps[model].arithmetic
        self.moves, self._move = Moves.of(model)
        if instance.model_names is None:
            self._entry, self._start = np.empty(0, dtype=np.int64), np.zeros(1, dtype=np.int64)
            self._chance = self._size = self.arithmetic.convert(np.empty(0))
            self.moves = self.moves._replace(size=self.moves.chance)
            return
        kernels: Any = instance.nature.descriptions[0].arrays[0]
        self._entry, member, count = kernels.indices, owners(kernels.indptr), kernels.shape[0]
        self._start = offsets(np.bincount(member * model.row_count + model.entry_row[self._entry]))
        self._chance = self._size = distributions(
            self.arithmetic.convert(kernels.data), self._start
        )
        place, size = self._move[self._entry] * count + member, len(self.moves.successor) * count
        chance = self._added(place, self._chance, size)
        self.moves = self.moves._replace(chance=chance.reshape(-1, count))

    @cached_property
    def _definition(self) -> Definition:
        return Steps(self.instance.model, self.instance.nature.descriptions, self.exact).parts[0]

    def __len__(self) -> int:
        return int(self.moves.chance.shape[1])

    def at_parameters(self, parameters: Floats) -> Member:
        """They are moved into the region first."""
        return self._definition.inside(self.instance.model.probability, parameters)

    def context(self, count: int) -> CheckContext:
        """For reading a member of a rectangular set from so many kernels.

        A deterministic policy plays one row of a state. So a member may join the rows of several
        kernels, or give each row the state's whole budget.
        """
        instance, models = self.instance, list(self.steps)
        if not instance.model.support_complete:
            raise Rejected("a list of kernels needs every successor listed")
        if count not in (1, instance.model.most_actions if instance.deterministic else 1):
            raise Rejected("a member of the list joins a wrong number of kernels")
        model = min(models, key=lambda model: model.criterion.contracts)
        return CheckContext(instance, self.exact, model, instance.deterministic and count == 1)

    def add_joined(self, kernels: list[RepairedKernel]) -> None:
        """Action n's rows are from kernel n."""
        model = self.instance.model
        probability, size, doubt = (
            rows_by_action(
                model, [np.broadcast_to(kernel[part], model.entry_count) for kernel in kernels]
            )
            for part in (0, 2, 3)
        )
        if doubt.any():
            if self.exact:
                raise Uncheckable("a list from a set in conic form, in exact arithmetic")
            size = size + 4 * doubt / self.arithmetic.rate
        self.add(probability, size)

    def add(self, probability: Any, size: Any) -> None:
        """Each chance is right to a rounding of its size."""
        model, moves = self.instance.model, self.moves
        self._start = np.r_[self._start, len(self._entry) + model.row_start[1:]]
        self._entry = np.r_[self._entry, np.arange(model.entry_count)]
        self._chance, self._size = np.r_[self._chance, probability], np.r_[self._size, size]
        chance, size = (
            self._added(self._move, amounts, len(moves.successor))
            for amounts in (probability, size)
        )
        self.moves = moves._replace(
            chance=np.c_[moves.chance, chance], size=np.c_[moves.size, size]
        )

    def _added(self, places: Ints, terms: Any, count: int) -> Any:
        return added_up(places, terms, count) if self.exact else np.bincount(places, terms, count)

    def goal(self, place: int, member: int) -> Goal:
        """On a model that lists the member's entries."""
        listed = self.instance.model_names is not None
        return (member_of(self.instance, member) if listed else self.instance).goals[place]

    def _start_of(self, member: int) -> Ints:
        rows = self.instance.model.row_count
        return self._start[member * rows : (member + 1) * rows + 1]

    def kernel(self, member: int, model: Model) -> Kernel:
        """`model` is that of one of its `goal`s."""
        start = self._start_of(member)
        return Kernel(double(self._chance[start[0] : start[-1]]), model.successor)

    def costs(self, linear: Linear, member: int | None = None, policy: Any = None) -> Any:
        """(members, rows), rounded down, and without the constant.

        With a `member`, `linear` is of its `goal`. Entropy counts by the logarithms of `policy`.
        """
        if not np.isfinite(linear.feature_bounds()).all():
            raise Rejected("a tangent is not finite")
        convert, shape = (
            self.arithmetic.convert,
            (len(self) if member is None else 1, len(linear.row)),
        )
        costs = np.broadcast_to(convert(linear.row), shape)
        size = np.abs(costs)
        if len(linear.entry):
            start = self._start if member is None else self._start_of(member)
            entries, paid = slice(start[0], start[-1]), convert(linear.entry)
            paid, start = paid[self._entry] if member is None else paid, start - start[0]
            costs = costs + sums(self._chance[entries] * paid, start).reshape(shape)
            size = size + sums(self._size[entries] * np.abs(paid), start).reshape(shape)
        if linear.entropy and policy is not None:
            logs = linear.entropy * np.log(np.where(policy > 0, policy, 1.0))
            costs, size = costs + logs, size + np.abs(logs) + abs(linear.entropy) * (policy < 1)
        return costs - self.arithmetic.error(size)

    def scores_at_once(self, goal: Goal) -> bool:
        linear = all(case.as_linear() for case in goal.function.cases())
        return linear and goal.model.criterion.contracts

    def highest(self, goal: Goal, policy: Any) -> tuple[Any, Floats]:
        """Per member: a level that the policy does not pass, and its `Levels.roundoff`."""
        steps, found = self.steps[goal.model], []
        vertices = CellVertices.of_policy(policy, goal.model.state_start)
        for case in goal.function.cases():
            linear = case.as_linear()
            assert linear is not None
            gains = np.ascontiguousarray(self.costs(linear * -1, None, policy).T)
            levels, constant = (
                steps.levels(self.moves, vertices, gains),
                steps.convert(linear.constant),
            )
            rounding = self.arithmetic.error(np.abs(levels.least) + abs(constant)) / 4
            found.append((constant - levels.least + rounding, levels.roundoff + rounding))
        highs, roundoffs = zip(*found, strict=True)
        return np.max(highs, axis=0), np.max(roundoffs, axis=0)

    def flows(self, goals: Ints, members: Ints) -> tuple[Flows, Ints]:
        """Those that some pairs of a goal and a member need, and each pair's flow."""
        models = list(self.steps)
        criterion = np.array([models.index(goal.model) for goal in self.instance.goals])[goals]
        keys, flow = np.unique(criterion * len(self) + members, return_inverse=True)
        ends, groups = np.searchsorted(keys, np.arange(len(models) + 1) * len(self)), []
        for steps, first, last in zip(self.steps.values(), ends, ends[1:], strict=False):
            if last > first:
                moves = self.moves.of_models(keys[first:last] % len(self))
                groups.append((steps, moves, slice(first, last)))
        return Flows(groups, keys % len(self)), flow


class Flows:
    """Pairs of a kernel and a criterion, each with its own occupancy. They are the last axis."""

    def __init__(self, groups: list[tuple[BatchSteps, Moves, slice]], members: Ints) -> None:
        self.groups, self.members = groups, members

    def levels(self, vertices: CellVertices, costs: Any) -> Levels:
        found = [
            steps.levels(moves, vertices, np.ascontiguousarray(costs[:, flows]))
            for steps, moves, flows in self.groups
        ]
        return found[0] if len(found) == 1 else Levels(*map(np.hstack, zip(*found, strict=True)))

    def least_visits(self, vertices: CellVertices) -> Any:
        return np.hstack([steps.least_visits(moves, vertices) for steps, moves, _ in self.groups])

    def sure_flow(self, vertices: CellVertices) -> tuple[Moves, Any]:
        """With a row for each vertex, and the source."""
        found = [steps.sure_flow(moves) for steps, moves, _ in self.groups]
        source, chance = map(np.hstack, zip(*found, strict=True))
        return self.groups[0][1]._replace(chance=chance).mixed(vertices), source
