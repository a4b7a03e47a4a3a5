"""The problem as plain data. Below the edge everything is minimised, and constraints are <=."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.errors import InputError, located, warn
from rgu_opt.hashing import digest_of
from rgu_opt.model.arrays import EPSILON, Floats, normalised, sums
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.model.policy import Policy
from rgu_opt.oracles.nature import Nature
from rgu_opt.oracles.polytope.vertices import VertexFinder
from rgu_opt.reductions.base import Reduction
from rgu_opt.sets.base import AmbiguitySet, nature_of, settings_of, support_of
from rgu_opt.terms.composition import function_of
from rgu_opt.terms.expression import Constraint, Expression, constant_of, is_convex
from rgu_opt.terms.function import Function

RELATIVE_TOLERANCE = 1e-8  # of a constraint's limit
TOLERANCE_AT_ZERO = 1e-12  # a limit of 0 has no size to be relative to


@dataclass(frozen=True, eq=False)
class Goal:
    """The objective or a constraint. `function` is `sign` times what the user wrote."""

    name: str
    function: Function
    sign: int
    limit: float = 0.0
    tolerance: float = 0.0

    @property
    def allowed(self) -> float:
        """A constraint holds up to this level, and bounds cover all such policies."""
        return self.limit + self.tolerance


def relative_gap(value: float, bound: float) -> float:
    if math.isinf(value) or math.isinf(bound):
        return math.inf
    return 0.0 if value == bound else abs(value - bound) / max(abs(value), abs(bound))


def _tolerance(constraint: Constraint, floor: float | None) -> float:
    """A constant beside the terms counts as part of the limit."""
    size = abs(constraint.limit - constant_of(constraint.expression))
    if floor is None:
        floor = 0.0 if size else TOLERANCE_AT_ZERO
    return max(RELATIVE_TOLERANCE * size + 256 * EPSILON * abs(constraint.limit), floor)


class Specification(NamedTuple):
    """The problem as the user states it. Other processes can be sent it."""

    model: Model
    ambiguity: AmbiguitySet
    objective: Expression
    sign: int  # 1 to minimise, and -1 to maximise
    constraints: Sequence[Constraint]
    tolerance: float | None  # the least that any limit gets


@dataclass(frozen=True, eq=False)
class Instance:
    """The problem as the solvers and the checker take it, on the reduced model."""

    specification: Specification
    reduction: Reduction
    nature: Nature
    objective: Goal
    constraints: tuple[Goal, ...]
    deterministic: bool = False  # True: only such policies count
    only_goal: int | None = None  # which of the specification's goals is the objective, if alone

    @property
    def rectangular(self) -> bool:
        return self.nature.rectangular

    @property
    def set_settings(self) -> dict[str, Any]:
        return settings_of(self.specification.ambiguity)

    @cached_property
    def statement(self) -> tuple[str, ...]:
        """The objective and the constraints, as text."""
        given = self.specification
        return f"{_verb(given.sign)} {given.objective}", *map(str, given.constraints)

    @property
    def model(self) -> Model:
        return self.nature.model

    @property
    def goals(self) -> tuple[Goal, ...]:
        return self.objective, *self.constraints

    @property
    def live_row_count(self) -> int:
        return self.model.row_count - int(self.model.terminal.sum())

    @cached_property
    def unambiguous(self) -> bool:
        """Whether the set is known to hold one kernel only."""
        return bool(self.nature.surely_fixed_rows().all())

    @cached_property
    def with_all_successors(self) -> Instance:
        """The same problem with an entry for every successor in reach, as forms need."""
        if self.model.support_complete:
            return self
        whole = build_instance(self.specification, all_successors=True)
        whole = whole if self.only_goal is None else whole.alone(self.only_goal)
        pairs = zip(whole.constraints, self.constraints, strict=True)
        constraints = tuple(replace(new, tolerance=old.tolerance) for new, old in pairs)
        return replace(whole, constraints=constraints, deterministic=self.deterministic)

    def with_tolerances(self, tolerance: Callable[[Goal], float]) -> Instance:
        constraints = tuple(replace(goal, tolerance=tolerance(goal)) for goal in self.constraints)
        return replace(self, constraints=constraints)

    def among(self, deterministic: bool) -> Instance:
        if not isinstance(deterministic, bool):
            raise InputError(f"deterministic cannot be {deterministic!r}. Give True or False.")
        return replace(self, deterministic=True) if deterministic else self

    def alone(self, goal: int) -> Instance:
        """One goal as the objective, with no constraints."""
        return replace(self, objective=self.goals[goal], constraints=(), only_goal=goal)

    def labelled(self, policy: Floats) -> Policy:
        """A policy of the reduced model, as one of the user's."""
        return Policy(self.specification.model, self.reduction.invert(policy))

    @cached_property
    def vertices(self) -> VertexFinder:
        return VertexFinder(self.nature.as_rectangular())

    @cached_property
    def is_piecewise_linear(self) -> bool:
        """Then scoring a policy is exact, and takes a few robust evaluations."""
        return all(case.as_linear() for goal in self.goals for case in goal.function.cases())

    @property
    def is_dynamic_program(self) -> bool:
        linear = self.objective.function.as_linear() is not None
        return linear and not self.constraints and self.rectangular

    @cached_property
    def digest(self) -> str:
        """Of the model, the set and the goals: all that the checker is given."""
        goals = [(goal.tolerance, self._samples(goal.function)) for goal in self.goals]
        return digest_of([self.model, self.nature.descriptions, self.statement, goals])

    def _samples(self, function: Function) -> list[str]:
        """Python code cannot be hashed, so its values at a few fixed points stand in for it."""
        model, samples = self.model, []
        for turn in range(4 * function.black_box):
            weights = 1.1 + np.sin((turn + 1) * np.arange(1, model.row_count + 1) ** 2.0)
            of_state = sums(weights, model.state_start) / weights.sum()
            kernel = model.nominal_kernel
            point = Occupancy(model, normalised(weights, model.state_start), kernel, of_state)
            samples.append(f"{function.value(point):.8g}")
        return samples

    def record(self) -> dict[str, Any]:
        """The problem as a result file states it."""
        model, (objective, *constraints) = self.model, self.statement
        verb, expression = objective.split(" ", 1)
        starts = {model.states[s]: float(model.initial[s]) for s in np.flatnonzero(model.initial)}
        return {
            "states": model.state_count,
            "discount": model.discount,
            "initial": "uniform" if np.ptp(model.initial) == 0 else starts,
            "ambiguity": self.set_settings,
            "rows": self.live_row_count,
            verb: expression,
            "subject_to": constraints,
            "deterministic": self.deterministic,
        }


def _verb(sign: int) -> str:
    return "minimize" if sign > 0 else "maximize"


def build_instance(specification: Specification, all_successors: bool = False) -> Instance:
    model, ambiguity, objective, sign, constraints, tolerance = specification
    _check_curvature(objective, sign)
    with located("ambiguity"):
        reduction = support_of(ambiguity, model, all_successors)
        nature = nature_of(ambiguity, reduction.apply(model))

    def function(expression: Expression, sign: int) -> Function:
        found = function_of(expression * sign, nature.model)
        low, high = found.range_on(found.whole_box(nature.model.uniform_policy()))
        if not high - low <= 1e120:
            raise InputError(f"{expression} can exceed 1e120. Rescale its signals.")
        return found

    with located(_verb(sign)):
        first = Goal(str(objective), function(objective, sign), sign)
    others = []
    for given in constraints:
        name, limit = given.name or str(given), given.sign * given.limit
        with located(f"constraint {name!r}"):
            own = function(given.expression, given.sign)
        others.append(Goal(name, own, given.sign, limit, _tolerance(given, tolerance)))
    instance = Instance(specification, reduction, nature, first, tuple(others))
    if not model.initial_stated and not instance.is_dynamic_program:
        raise InputError(
            "with constraints or a nonlinear objective the best policy depends on the start. Give "
            f'initial = "uniform", or initial = {{ "{model.states[0]}" = 1.0 }} (flag: --initial).'
        )
    if instance.set_settings["set"] != "none" and not nature.can_move():
        warn(
            "nature can move no row, so this is the nominal model. Use a positive radius, and "
            'list other successors with probability 0 or set support = "all".'
        )
    return instance


def _check_curvature(objective: Expression, sign: int) -> None:
    if is_convex(objective * sign):
        return
    verb, other = _verb(sign), _verb(-sign)
    cure = f"Write {other} instead, or {verb} {-objective}."
    if not is_convex(objective * -sign):
        cure = "Minimize convex terms less concave ones, as in total(cost) - state_entropy()."
    raise InputError(f"cannot {verb} {objective}, which is {objective.curvature}. {cure}")
