"""The problem as plain data. Below the edge everything is minimised, and constraints are <=."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.errors import InputError, located, warn
from rgu_opt.hashing import digest_of
from rgu_opt.model.arrays import EPSILON, normalised, sums
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Kernel, Occupancy
from rgu_opt.sets.base import AmbiguitySet, Nature, bind
from rgu_opt.terms.compound import function_of
from rgu_opt.terms.expression import Constraint, Expression
from rgu_opt.terms.function import Function

if TYPE_CHECKING:
    from rgu_opt.oracles.polytope.vertices import VertexFinder

_JUDGING_SECONDS = 0.5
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
    size = abs(constraint.limit - constraint.expression._constant)
    if floor is None:
        floor = 0.0 if size else TOLERANCE_AT_ZERO
    return max(RELATIVE_TOLERANCE * size + 256 * EPSILON * abs(constraint.limit), floor)


@dataclass(frozen=True, eq=False)
class Instance:
    ambiguity: AmbiguitySet
    nature: Nature
    objective: Goal
    constraints: tuple[Goal, ...]
    statement: tuple[str, ...]  # the objective and the constraints, as text
    rebuild: Callable[[], Instance]
    deterministic: bool = False  # True: only such policies count
    tolerance_given: bool = False

    @property
    def rectangular(self) -> bool:
        return self.nature.shared_parameters is None

    @property
    def model(self) -> Model:
        return self.nature.model

    @property
    def goals(self) -> tuple[Goal, ...]:
        return self.objective, *self.constraints

    @cached_property
    def fixed_row_count(self) -> int:
        """Terminal states' rows are not counted, nor those that would take long to judge."""
        with Clock(_JUDGING_SECONDS).running():
            return int(self.nature.fixed_rows().sum() - self.model.terminal.sum())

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
        whole = self.rebuild()
        pairs = zip(whole.constraints, self.constraints, strict=True)
        constraints = tuple(replace(new, tolerance=old.tolerance) for new, old in pairs)
        return replace(whole, constraints=constraints, deterministic=self.deterministic)

    def with_tolerances(self, tolerance: Callable[[Goal], float]) -> Instance:
        constraints = tuple(replace(goal, tolerance=tolerance(goal)) for goal in self.constraints)
        return replace(self, constraints=constraints)

    def alone(self, goal: int) -> Instance:
        """One goal as the objective, with no constraints."""
        return replace(
            self,
            objective=self.goals[goal],
            constraints=(),
            rebuild=lambda: self.with_all_successors.alone(goal),
        )

    @cached_property
    def vertices(self) -> VertexFinder:
        from rgu_opt.oracles.polytope.vertices import VertexFinder

        return VertexFinder(self.nature)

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
            kernel = Kernel(model.probability, model.successor)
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
            "ambiguity": self.ambiguity._settings(),
            "rows": self.live_row_count,
            verb: expression,
            "subject_to": constraints,
            "deterministic": self.deterministic,
        }


def build_instance(
    model: Model,
    ambiguity: AmbiguitySet,
    objective: Expression,
    sign: int,
    constraints: Sequence[Constraint],
    tolerance: float | None,
    every_successor: bool = False,
) -> Instance:
    """`sign` is 1 to minimise and -1 to maximise. `tolerance` is the least that any limit gets."""
    verb = "minimize" if sign > 0 else "maximize"
    _check_curvature(objective, sign)
    with located("ambiguity"):
        nature = bind(ambiguity, model, every_successor)

    def function(expression: Expression, sign: int) -> Function:
        found = function_of(expression * sign, nature.model)
        low, high = found.range_on(found.whole_box(nature.model.uniform_policy()))
        if not high - low <= 1e120:
            raise InputError(f"{expression} can exceed 1e120. Rescale its signals.")
        return found

    with located(verb):
        first = Goal(str(objective), function(objective, sign), sign)
    others = []
    for given in constraints:
        name, limit = given.name or str(given), given.sign * given.limit
        with located(f"constraint {name!r}"):
            own = function(given.expression, given.sign)
        others.append(Goal(name, own, given.sign, limit, _tolerance(given, tolerance)))
    statement = f"{verb} {objective}", *map(str, constraints)
    rebuild = partial(
        build_instance, model, ambiguity, objective, sign, constraints, tolerance, True
    )
    instance = Instance(
        ambiguity, nature, first, tuple(others), statement, rebuild, False, tolerance is not None
    )
    if not model.initial_stated and not instance.is_dynamic_program:
        raise InputError(
            "with constraints or a nonlinear objective the best policy depends on the start. Give "
            f'initial = "uniform", or initial = {{ "{model.states[0]}" = 1.0 }} (flag: --initial).'
        )
    if ambiguity._settings()["set"] != "none" and not nature.can_move():
        warn(
            "nature can move no row, so this is the nominal model. Use a positive radius, and "
            'list other successors with probability 0 or set support = "all".'
        )
    return instance


def _check_curvature(objective: Expression, sign: int) -> None:
    if (objective * sign)._convex:
        return
    verb, other = ("minimize", "maximize") if sign > 0 else ("maximize", "minimize")
    cure = f"Write {other} instead, or {verb} {-objective}."
    if not (objective * -sign)._convex:
        cure = "Minimize convex terms less concave ones, as in total(cost) - state_entropy()."
    raise InputError(f"cannot {verb} {objective}, which is {objective.curvature}. {cure}")
