"""A finite family of the set's kernels, in the checker's numbers, and the goals' costs in each.

It holds all of a set of models. Of shared parameters, it holds the points that it is given.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import distributions, double
from rgu_opt.checker.batch import BatchOffer, BatchSteps, Levels
from rgu_opt.checker.fields import Rejected
from rgu_opt.checker.sets import Member
from rgu_opt.checker.steps import Steps
from rgu_opt.model.arrays import Floats, Ints, offsets, owners, sums
from rgu_opt.model.cells import Vertices
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.moves import Moves, added_up
from rgu_opt.problem import Goal, Instance
from rgu_opt.terms.function import Linear


class Family:
    """The members' entries and chances lie end to end, each member's row by row."""

    def __init__(self, instance: Instance, exact: bool, offer: BatchOffer) -> None:
        self.instance, self.exact, self.offer, model = instance, exact, offer, instance.model
        self.steps = {own.model: BatchSteps(own.model, exact, offer) for own in instance.goals}
        self.arithmetic = self.steps[model].arithmetic
        self.moves, self._move = Moves.of(model)
        if instance.model_names is None:
            self._definition = Steps(model, instance.nature.descriptions, exact)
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

    def __len__(self) -> int:
        return int(self.moves.chance.shape[1])

    def at_parameters(self, parameters: Floats) -> Member:
        """They are moved into the region first."""
        return self._definition.parts[0].inside(self.instance.model.probability, parameters)

    def add(self, probability: Any, size: Any) -> None:
        """Each chance is right to a rounding of its size."""
        model, moves = self.instance.model, self.moves
        self._start = np.r_[self._start, len(self._entry) + model.row_start[1:]]
        self._entry = np.r_[self._entry, np.arange(model.entry_count)]
        self._chance, self._size = np.r_[self._chance, probability], np.r_[self._size, size]
        chance, size = (
            self._added(self._move, own, len(moves.successor)) for own in (probability, size)
        )
        self.moves = moves._replace(
            chance=np.c_[moves.chance, chance], size=np.c_[moves.size, size]
        )

    def _added(self, places: Ints, terms: Any, count: int) -> Any:
        return added_up(places, terms, count) if self.exact else np.bincount(places, terms, count)

    def goal(self, place: int, member: int) -> Goal:
        """On a model that lists the member's entries."""
        listed = self.instance.model_names is not None
        return (self.instance.member(member) if listed else self.instance).goals[place]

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
            own, paid = slice(start[0], start[-1]), convert(linear.entry)
            paid, start = paid[self._entry] if member is None else paid, start - start[0]
            costs = costs + sums(self._chance[own] * paid, start).reshape(shape)
            size = size + sums(self._size[own] * np.abs(paid), start).reshape(shape)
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
        vertices = Vertices.of_policy(policy, goal.model.state_start)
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
        criterion = np.array([models.index(own.model) for own in self.instance.goals])[goals]
        keys, flow = np.unique(criterion * len(self) + members, return_inverse=True)
        ends, groups = np.searchsorted(keys, np.arange(len(models) + 1) * len(self)), []
        for steps, first, last in zip(self.steps.values(), ends, ends[1:], strict=False):
            if last > first:
                moves = self.moves.of_models(keys[first:last] % len(self))
                groups.append((steps, moves, slice(first, last)))
        return Flows(groups, keys % len(self)), flow


class Flows:
    """Of any criteria. The last axis of each array is by flow."""

    def __init__(self, groups: list[tuple[BatchSteps, Moves, slice]], members: Ints) -> None:
        self.groups, self.members = groups, members

    def levels(self, vertices: Vertices, costs: Any) -> Levels:
        found = [
            steps.levels(moves, vertices, np.ascontiguousarray(costs[:, own]))
            for steps, moves, own in self.groups
        ]
        return found[0] if len(found) == 1 else Levels(*map(np.hstack, zip(*found, strict=True)))

    def least_visits(self, vertices: Vertices) -> Any:
        return np.hstack([steps.least_visits(moves, vertices) for steps, moves, _ in self.groups])

    def sure_flow(self, vertices: Vertices) -> tuple[Moves, Any]:
        """With a row for each vertex, and the source."""
        found = [steps.sure_flow(moves) for steps, moves, _ in self.groups]
        source, chance = map(np.hstack, zip(*found, strict=True))
        return self.groups[0][1]._replace(chance=chance).mixed(vertices), source
