"""The problem as plain data. Below the edge everything is minimised, and constraints are <=."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.region import Region
from rgu_opt.oracles.affine import AffineNature, SharedParameters
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.oracles.polytope.vertices import VertexFinder
from rgu_opt.policies.given import policy_weights
from rgu_opt.policies.policy import Policy, policy_on
from rgu_opt.policies.space import PolicySpace
from rgu_opt.problem.formulation import Formulation
from rgu_opt.problem.goals import (
    Goal,
    relaxed_goal,
    tolerance_of,
    verb_of,
)
from rgu_opt.problem.specification import Specification
from rgu_opt.problem.tails.problem import TailProblem
from rgu_opt.reductions.events import Events
from rgu_opt.sets.base import settings_of
from rgu_opt.support.arrays import Floats, Ints, first_true, offsets

Derived = TypeVar("Derived")


@dataclass(frozen=True, eq=False)
class Instance:
    """The problem as the solvers and the checker take it, on the reduced model."""

    specification: Specification
    formulation: Formulation
    objective: Goal
    constraints: tuple[Goal, ...]
    deterministic: bool = False  # True: only such policies count
    only_goal: int | None = None  # which of the specification's goals is the objective, if alone
    policy_class: PolicySpace | None = None  # only its policies count
    adaptive: bool = False  # True: policies with memory count too
    stated: Instance | None = None  # the same problem before a class changed its form
    tails: TailProblem | None = None  # if a goal or the policy depends on the total so far

    @property
    def nature(self) -> Nature:
        return self.formulation.nature

    @property
    def by_period(self) -> tuple[Nature, ...]:
        """Not empty if a horizon is not unrolled. `model` and `objective` are then the first
        period's, and a policy holds the rows of one period after another.
        """
        return self.formulation.by_period

    @cached_property
    def state_start(self) -> Ints:
        """The offsets of the states into a policy's rows."""
        if not self.by_period:
            return self.model.state_start
        return offsets(
            np.concatenate([np.diff(nature.model.state_start) for nature in self.by_period])
        )

    @property
    def is_discounted(self) -> bool:
        return all(isinstance(goal.model.criterion, Discounted) for goal in self.goals)

    @property
    def has_one_criterion(self) -> bool:
        return all(goal.model is self.model for goal in self.goals)

    @cached_property
    def relaxed_goals(self) -> tuple[Goal, ...]:
        """All under the objective's criterion, and no higher than the true ones."""
        return tuple(
            g if g.model is self.model else relaxed_goal(g, self.model) for g in self.goals
        )

    def goals_to_add(self, places: Iterable[int]) -> tuple[Goal, ...]:
        """The goals as a weighted sum of those at `places` must take them."""
        goals = [self.goals[place] for place in places]
        alike = len({goal.model for goal in goals}) == 1 and all(
            goal.model is self.model or goal.function.as_linear() for goal in goals
        )
        return self.goals if alike else self.relaxed_goals

    @property
    def rectangular(self) -> bool:
        return self.nature.rectangular

    @property
    def is_optimistic(self) -> bool:
        """Whether nature helps, so that a policy's level is its best case."""
        return self.specification.nature == "best"

    @property
    def set_settings(self) -> dict[str, Any]:
        return settings_of(self.specification.ambiguity)

    @cached_property
    def statement(self) -> tuple[str, ...]:
        """The objective and the constraints, as text."""
        given = self.specification
        return f"{verb_of(given.sign)} {given.objective}", *map(str, given.constraints)

    @property
    def model(self) -> Model:
        return self.objective.model

    @property
    def goals(self) -> tuple[Goal, ...]:
        return self.objective, *self.constraints

    @property
    def live_row_count(self) -> int:
        return self.model.row_count - int(self.model.terminal.sum())

    @cached_property
    def unambiguous(self) -> bool:
        """Whether the set is known to hold one kernel only."""
        natures = {self.nature, *self.by_period}
        return self.rectangular and all(nature.surely_fixed_rows().all() for nature in natures)

    @property
    def model_names(self) -> Labels | None:
        """Of a finite set of models."""
        return self.nature.names if isinstance(self.nature, ModelsNature) else None

    @property
    def parameters(self) -> SharedParameters | None:
        """Those that all states share."""
        return self.nature.parameters if isinstance(self.nature, AffineNature) else None

    @property
    def region(self) -> Region | None:
        return None if self.parameters is None else self.parameters.region

    def with_limits_of(self, other: Specification) -> Instance:
        """It differs from this one's only in limits that are not of a ratio."""
        constraints = tuple(
            goal
            if goal.ratio
            else replace(
                goal,
                name=given.name or str(given),
                limit=given.sign * given.limit,
                tolerance=tolerance_of(given, other.tolerance),
            )
            for goal, given in zip(self.constraints, other.constraints, strict=True)
        )
        return replace(self, specification=other, constraints=constraints, stated=None)

    def with_tolerances(self, tolerance: Callable[[Goal], float]) -> Instance:
        constraints = tuple(replace(goal, tolerance=tolerance(goal)) for goal in self.constraints)
        return replace(self, constraints=constraints)

    def weights_of(self, policy: Any) -> Floats:
        """A policy in any of the forms that Python holds, on the rows of the reduced model."""
        return self.lifted(
            self.without_idle_copies(policy_weights(self.formulation.event_model, policy))
        )

    def without_idle_copies(self, policy: Floats) -> Floats:
        """From the rows of the formulation's `event_model`, to those of its `policy_model`."""
        for reduction in self.formulation.reductions:
            policy = reduction.invert(policy) if isinstance(reduction, Events) else policy
        return policy

    @cached_property
    def space(self) -> PolicySpace:
        return self.policy_class or PolicySpace.whole(self.state_start)

    @cached_property
    def unrestricted(self) -> Instance:
        return replace(self, deterministic=False, policy_class=None, adaptive=False)

    @property
    def has_memory(self) -> bool:
        """Whether policies with memory count."""
        return self.adaptive or (self.tails is not None and self.policy_class is None)

    @property
    def has_other_policies(self) -> bool:
        """Whether fewer policies count than the randomised stationary ones, or more."""
        return self.has_memory or self.deterministic or self.policy_class is not None

    @cached_property
    def derived(self) -> dict[object, Any]:
        """The problems and figures that were worked out from this one, for later use."""
        return {}

    def first_outside(self, policy: Floats) -> int | None:
        """A state in which the policy is not of those that count."""
        if not len(policy):  # it remembers the total
            return None if self.has_memory else 0
        if self.deterministic and (row := first_true((policy > 0) & (policy < 1))) is not None:
            return int(np.searchsorted(self.state_start, row, "right")) - 1
        return None if self.policy_class is None else self.policy_class.first_outside(policy)

    def alone(self, goal: int) -> Instance:
        """One goal as the objective, with no constraints."""
        return replace(self, objective=self.goals[goal], constraints=(), only_goal=goal)

    def labelled(self, policy: Floats) -> Policy:
        """A policy of the reduced model, as one of the user's."""
        return policy_on(self.formulation.policy_model, self.inverted(policy))

    def inverted(self, policy: Floats) -> Floats:
        for reduction in reversed(self.formulation.reductions):
            policy = reduction.invert(policy)
        return policy

    def lifted(self, policy: Floats) -> Floats:
        """The inverse of `inverted`."""
        for reduction in self.formulation.reductions:
            policy = reduction.lift(policy)
        return policy

    def with_ratio_at(self, goal: int, level: float) -> Instance:
        constraints, ratio = list(self.constraints), self.goals[goal].ratio
        assert ratio is not None
        constraints[goal - 1] = replace(constraints[goal - 1], function=ratio.excess(level))
        return replace(self, constraints=tuple(constraints))

    @cached_property
    def vertices(self) -> VertexFinder:
        return VertexFinder(self.nature.as_rectangular())

    @cached_property
    def is_piecewise_linear(self) -> bool:
        """Then scoring a policy is exact, and takes a few robust evaluations."""
        return all(case.as_linear() for goal in self.goals for case in goal.function.cases())

    @property
    def is_scored_exactly(self) -> bool:
        """At any size, and with no tree."""
        return self.is_piecewise_linear and self.region is None

    @property
    def is_convex(self) -> bool:
        """Then it is one convex program in the occupancy."""
        return self.unambiguous and self.has_one_criterion and not self.has_other_policies

    @property
    def is_dynamic_program(self) -> bool:
        linear = self.objective.function.as_linear() is not None
        plain = not (self.constraints or self.class_settings or self.tails)
        return linear and plain and self.rectangular

    @property
    def class_settings(self) -> dict[str, Any]:
        return (
            {"kind": "adaptive"}
            if self.adaptive
            else self.policy_class.settings
            if self.policy_class
            else {}
        )


def kept_with_instance(derive: Callable[[Instance], Derived]) -> Callable[[Instance], Derived]:
    """Have a function of an instance work its answer out once, and keep it with the instance."""

    @wraps(derive)
    def kept(instance: Instance) -> Derived:
        if derive.__name__ not in instance.derived:
            instance.derived[derive.__name__] = derive(instance)
        return instance.derived[derive.__name__]

    return kept
