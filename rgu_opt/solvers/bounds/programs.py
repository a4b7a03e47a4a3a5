"""The convex program in the occupancy x: under one kernel, or over mixtures of known occupancies.

    minimise  f(x) + penalty * violation   subject to   g_k(x) <= limit_k + violation

Its answers are suggestions. Policies are scored, and its duals are priced by dynamic programming
(Dantzig and Wolfe, Decomposition Principle for Linear Programs, 1960).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.model.cone_form import row_sums
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.goals import Goal
from rgu_opt.proofs.parts import Tangent
from rgu_opt.solvers.bounds.settings import TUNING
from rgu_opt.solvers.conic import solve_within
from rgu_opt.solvers.scales import Scales
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import cp
from rgu_opt.terms.function import Function, Linear


class ProgramSolution(NamedTuple):
    """A program's optimal occupancy, and its duals as weighted tangents."""

    of_row: Floats
    tangents: list[Tangent]  # none is the objective's if the constraints cannot be met
    level: float  # the most that pricing these tangents can prove
    transient_visits: Floats | float = 0.0

    @property
    def feasible(self) -> bool:
        return any(tangent.goal == 0 for tangent in self.tangents)


class OccupancyProgram(ABC):
    model: Model

    def __init__(self, scales: Scales) -> None:
        self._scales = scales
        self._constraints: list[Any] = []
        self.checks: list[Callable[[], bool]] = []
        self.notes: dict[Function, Any] = {}

    @property
    @abstractmethod
    def of_state(self) -> Any: ...

    @property
    @abstractmethod
    def of_row(self) -> Any: ...

    @abstractmethod
    def linear(self, function: Linear) -> Any: ...

    @abstractmethod
    def _range(self, function: Function) -> tuple[float, float]: ...

    @abstractmethod
    def _own_constraints(self) -> list[Any]: ...

    def transient_visits(self) -> Floats | float:
        return 0.0

    def require(self, constraint: Any) -> Any:
        self._constraints.append(constraint)
        return constraint

    def magnitude(self, function: Function) -> float:
        return float(np.abs(self._range(function)).max()) or 1.0

    def solve(
        self, goals: Sequence[Goal], limits: Sequence[float], clock: Clock
    ) -> ProgramSolution | None:
        """None if the solver fails."""
        solved, broken = self._fitted(goals, limits, True, clock)
        if broken > TUNING.least_violation:
            feasibility, broken = self._fitted(goals, limits, False, clock)
            return feasibility if broken > TUNING.least_violation / 10 else solved
        return solved

    def _fitted(
        self, goals: Sequence[Goal], limits: Sequence[float], optimising: bool, clock: Clock
    ) -> tuple[ProgramSolution | None, float]:
        best: tuple[ProgramSolution | None, float] = None, 0.0
        for _ in range(TUNING.most_quadratic_models):
            self.checks = []
            if (found := self._solve(goals, limits, optimising, clock))[0] is None:
                break
            best, fits = found, [check() for check in self.checks]
            if all(fits) or clock.expired:
                break
        return best

    def _solve(
        self, goals: Sequence[Goal], limits: Sequence[float], optimising: bool, clock: Clock
    ) -> tuple[ProgramSolution | None, float]:
        self._constraints = self._own_constraints()
        violation = cp.Variable(nonneg=True)
        forms = {k: goal.function.conic(self) for k, goal in enumerate(goals) if k or optimising}
        ranges = {k: self._range(goals[k].function) for k in forms}
        units = {
            k: max(high - low, 1e-9 * self._scales.units[k]) for k, (low, high) in ranges.items()
        }
        caps = {
            k: self.require((forms[k].expression - limit) / units[k] <= violation)
            for k, limit in enumerate(limits, 1)
        }
        cost = violation
        if optimising:
            cost = (forms[0].expression - ranges[0][0]) / units[
                0
            ] + TUNING.violation_penalty * violation
        problem = cp.Problem(cp.Minimize(cost), self._constraints)
        if not solve_within(problem, clock):
            return None, 0.0
        unit, level = (units[0], ranges[0][0]) if optimising else (1.0, 0.0)
        weights = {k: float(np.sum(cap.dual_value)) * unit / units[k] for k, cap in caps.items()}
        weights = ({0: 1.0} if optimising else {}) | weights
        tangents = [Tangent(k, w, forms[k].dual_point()) for k, w in weights.items() if w > 0]
        if not all(np.isfinite(tangent.dual_point).all() for tangent in tangents):
            return None, 0.0
        solved = ProgramSolution(
            np.maximum(self.of_row.value, 0.0),
            tangents,
            level + unit * problem.value,
            self.transient_visits(),
        )
        return solved, float(violation.value)


class FlowProgram(OccupancyProgram):
    """The program over all occupancies of one kernel."""

    def __init__(self, model: Model, kernel: Kernel, scales: Scales, clock: Clock) -> None:
        super().__init__(scales)
        self.model, self._kernel = model, kernel
        self._costs = cache(lambda total: scales.capped_costs(total, kernel, clock))
        # Of order 1, so that the solvers' absolute tolerances mean the same at any size.
        self._visits = cp.Variable(model.row_count, nonneg=True)
        # A sum written out in each action's cone would grow with the square of their number.
        self._totals = cp.Variable(model.state_count)
        self._summed = row_sums(model.state_start) @ self._visits == self._totals

    @cached_property
    def of_row(self) -> Any:
        return self._visits / self.model.state_count

    @cached_property
    def of_state(self) -> Any:
        return row_sums(self.model.state_start) @ self.of_row

    @cached_property
    def _negative_policy_entropy(self) -> Any:
        model = self.model
        return cp.sum(cp.rel_entr(self._visits, self._totals[model.row_state])) / model.state_count

    def linear(self, function: Linear) -> Any:
        cost = self._costs(function)
        middle = float(np.median(cost)) * self.model.criterion.unit_mass
        if self._scales.ill_scaled(function):  # most rows may be capped
            middle = float(cost[np.abs(cost).argmin()])
        expression = (cost - middle) @ self.of_row + (middle + function.constant)
        if function.entropy:
            if not any(constraint is self._summed for constraint in self._constraints):
                self.require(self._summed)
            expression += function.entropy * self._negative_policy_entropy
        return expression

    def _range(self, function: Function) -> tuple[float, float]:
        return self._scales.span(function)

    def _own_constraints(self) -> list[Any]:
        flow = FlowEquations(self.model)
        count = self.model.state_count
        balance = flow.over_rows(self._kernel) @ self._visits == count * flow.source
        sourceless = self.model.criterion.unit_mass and not flow.source.any()
        return [balance, cp.sum(self._visits) == count] if sourceless else [balance]


class Column:
    """An occupancy that remembers its values."""

    def __init__(self, occupancy: Occupancy) -> None:
        self.occupancy = occupancy
        self.value = cache(lambda function: function.value(occupancy))
        self.magnitude = cache(lambda total: total.magnitudes().value(occupancy))


class MixtureProgram(OccupancyProgram):
    """The program over mixtures of some occupancies: the master of Dantzig and Wolfe."""

    def __init__(self, columns: Sequence[Column], scales: Scales, first: float = 0.0) -> None:
        """The first column gets a weight of at least `first`."""
        super().__init__(scales)
        self._first = first
        self.model, self.columns = columns[0].occupancy.model, list(columns)
        self.weights = cp.Variable(len(columns), nonneg=True)
        self.capped = np.zeros(len(columns), dtype=bool)  # these look better than they are

    @cached_property
    def of_row(self) -> Any:
        return np.array([column.occupancy.of_row for column in self.columns]).T @ self.weights

    @cached_property
    def of_state(self) -> Any:
        return np.array([column.occupancy.of_state for column in self.columns]).T @ self.weights

    def linear(self, function: Linear) -> Any:
        """With policy entropy this overestimates, by convexity."""
        values = np.array([column.value(function) for column in self.columns]) - function.constant
        cap = self._scales.cap(function)
        self.capped |= np.abs(values) > cap
        values = np.clip(values, -cap, cap)
        middle = values[np.abs(values).argmin()]
        return (values - middle) @ self.weights + (middle + function.constant)

    def transient_visits(self) -> Floats:
        """Per row. They decide which recurrent class a run enters, and are in no average."""
        visits = np.zeros(self.model.row_count)
        for weight, column in zip(self.weights.value, self.columns, strict=True):
            if (transient := column.occupancy.transient_visits) is not None and weight > 1e-12:
                visits += weight * transient[self.model.row_state] * column.occupancy.policy
        return visits

    def magnitude_met(self, total: Linear) -> float:
        """The mean size of a total's costs under the mixture found."""
        sizes = np.minimum(
            [column.magnitude(total) for column in self.columns], self._scales.cap(total)
        )
        return float(np.where(self.weights.value > 1e-9, self.weights.value, 0.0) @ sizes)

    def _range(self, function: Function) -> tuple[float, float]:
        if self._scales.may_be_huge(function):
            return self._scales.span(function)
        values = [column.value(function) for column in self.columns]
        return min(values), max(values)

    def _own_constraints(self) -> list[Any]:
        return [cp.sum(self.weights) == 1] + [self.weights[0] >= self._first] * (self._first > 0)
