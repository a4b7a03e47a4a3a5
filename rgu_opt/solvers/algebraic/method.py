"""Solving the Pyomo model with an outside solver, whose bound we cannot check."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from rgu_opt.errors import InputError, warn
from rgu_opt.model.arrays import Floats
from rgu_opt.solution.outcome import Bound
from rgu_opt.solvers.search import Method, Search

# Of the objective's size: about the tolerance that solvers work to.
_SOLVER_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Pyomo(Method):
    """`solver` is "scip", or a name that Pyomo's SolverFactory knows. Its policy is rescored."""

    solver: str = "scip"

    name = "pyomo"

    def __post_init__(self) -> None:
        if not isinstance(self.solver, str):
            raise InputError(f'solver cannot be {self.solver!r}. Give a name, such as "scip".')

    def _run(self, search: Search, start: Floats | None) -> None:
        from rgu_opt.solvers.algebraic.model import policy_of, pyomo_model
        from rgu_opt.solvers.local.starts import descend

        instance, clock = search.instance, search.clock
        top = pyomo_model(instance)
        if start is not None:
            search.offer(start, clock.share(0.1))
        budget = clock.share(0.9)
        solved, claim = _solve(self.solver, top, min(budget.remaining, 1e7), search.gap / 2)
        search.cut_short |= budget.expired
        if solved:
            policy = policy_of(top, instance.model, strict=False)
            scores = search.offer(policy, clock)
            if not all(s.meets(goal) for s, goal in zip(scores, instance.constraints, strict=True)):
                descend(search, policy, clock, radius=1e-3)  # it met them to its own tolerance only
        if claim is None or math.isinf(claim):
            # Its word is not enough to call a problem infeasible.
            from rgu_opt.solvers.lagrangian import Lagrangian

            return Lagrangian(search).each_goal_alone(clock)
        bound = instance.objective.sign * claim - _SOLVER_TOLERANCE * abs(claim)
        if bound > search.value + _SOLVER_TOLERANCE * instance.objective.spread:
            return warn(f"{self.solver} gave a bound that a policy beats, so it is left out.")
        return search.raise_bound(Bound(min(bound, search.value), 0.0, None))


def _solve(name: str, top: Any, seconds: float, gap: float) -> tuple[bool, float | None]:
    """Whether a solution was loaded, and the solver's bound."""
    import pyomo.environ as pyo
    from pyomo.contrib.solver.common.factory import SolverFactory

    name = "scip_direct" if name == "scip" else name
    factory = SolverFactory if name in SolverFactory else pyo.SolverFactory
    if name not in factory or not (solver := factory(name)).available():
        cure = "pip install 'rgu-opt[scip]'" if name == "scip_direct" else "Install it, or use scip"
        raise InputError(f"Pyomo cannot find the solver {name!r}. {cure}.")
    try:
        if factory is not SolverFactory:
            results = solver.solve(top, load_solutions=False, timelimit=math.ceil(seconds))
            if len(results.solution):
                top.solutions.load_from(results)
            # This interface does not say whether its bound is a global one.
            return len(results.solution) > 0, None
        options = {"time_limit": seconds} | ({"rel_gap": gap} if "rel_gap" in solver.config else {})
        results = solver.solve(
            top, load_solutions=False, raise_exception_on_nonoptimal_result=False, **options
        )
    except Exception as error:
        raise InputError(
            f"{name} cannot solve the model: {error}. It must take non-convex quadratic rows."
        ) from None
    if solved := results.incumbent_objective is not None:
        results.solution_loader.load_vars()
    bound = results.objective_bound
    return solved, None if bound is None or abs(bound) >= 1e19 else bound
