"""The public Problem."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rgu_opt.api.mdp import MDP
from rgu_opt.api.polyhedra import Polyhedron
from rgu_opt.errors import InputError, located
from rgu_opt.files import PathLike
from rgu_opt.formats.expressions import constraint_list, parse_expression
from rgu_opt.model.arrays import Floats, first_true
from rgu_opt.model.checks import number
from rgu_opt.model.policy import policy_weights
from rgu_opt.oracles.compiled.nominal import Nominal
from rgu_opt.problem import Instance, build_instance
from rgu_opt.results.solution import Solution
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.registry import SETS, implied_set
from rgu_opt.solvers import run
from rgu_opt.solvers.registry import choose
from rgu_opt.solvers.search import Method
from rgu_opt.terms.expression import Constraint, Expression, as_expression

Constraints = Iterable[Constraint | str] | Mapping[str, Constraint | str] | Constraint | str


class Problem:
    """Optimise the worst case of a utility over stationary policies.

    The objective, and each constraint separately, face the worst kernel in `ambiguity`.
    Expressions may be objects, or text as in a model file.

    A constraint holds up to 1e-8 of its limit, or up to 1e-12 if the limit is 0. `tolerance` sets
    another absolute floor, for all constraints.
    """

    def __init__(
        self,
        mdp: MDP,
        *,
        minimize: Expression | str | None = None,
        maximize: Expression | str | None = None,
        subject_to: Constraints = (),
        ambiguity: AmbiguitySet | None = None,
        tolerance: float | None = None,
    ) -> None:
        if tolerance is not None and (tolerance := number(tolerance, "tolerance")) < 0:
            raise InputError(f"tolerance is negative ({tolerance:g}). Write 0 or more.")
        if not isinstance(mdp, MDP):
            raise InputError("a Problem needs an MDP, from MDP.from_table or MDP.from_arrays.")
        objective = maximize if minimize is None else minimize
        if objective is None or not (minimize is None or maximize is None):
            raise InputError('give exactly one of minimize= and maximize=, such as total("cost").')
        if ambiguity is None:
            stated = mdp._model.nominal_stated
            ambiguity = Nominal() if stated else SETS[str(implied_set(mdp._model))]()
        if not isinstance(ambiguity, AmbiguitySet):
            raise InputError(f"ambiguity cannot be {ambiguity!r}. Give a set, such as L1(0.2).")
        if isinstance(objective, str):
            objective = parse_expression(objective)
        self._mdp, self._objective = mdp, as_expression(objective)
        self._constraints, sign = constraint_list(subject_to), -1 if minimize is None else 1
        self._instance = build_instance(
            mdp._model, ambiguity, self._objective, sign, self._constraints, tolerance
        )
        self._tolerance = tolerance
        self._overrides: dict[str, Any] = {}
        self._files: list[str] = []
        self._notes: list[str] = []  # the caveats of a fitted model

    @property
    def mdp(self) -> MDP:
        return self._mdp

    @property
    def ambiguity(self) -> AmbiguitySet | None:
        ambiguity = self._instance.ambiguity
        return None if ambiguity._settings()["set"] == "none" else ambiguity

    def solve(
        self,
        *,
        time_limit: float | None = 60.0,
        gap: float = 1e-4,
        absolute_gap: float = run.ABSOLUTE_GAP,
        method: str | Method = "auto",
        start: Any = None,
        deterministic: bool = False,
        seed: int = 0,
        progress: run.Reporter = False,
    ) -> Solution:
        """The best policy found, with proved bounds; also on the time limit or Ctrl-C.

        A result is optimal within the relative `gap`, or within `absolute_gap` in the objective's
        own units. `start` is a policy, in any form that `evaluate` takes; if it is feasible, the
        result is no worse. With `deterministic`, only such policies count, for the bound too.
        `progress` is True, to print to stderr, or a function of a `Progress`.
        """
        request = run.Request(time_limit, gap, absolute_gap, seed, progress, self._overrides)
        weights = None if start is None else self._weights(start)
        instance = self._restricted(deterministic)
        return Solution(instance, run.solve(instance, choose(method, instance), weights, request))

    def evaluate(
        self,
        policy: Any,
        *,
        time_limit: float | None = 60.0,
        gap: float = 1e-4,
        absolute_gap: float = run.ABSOLUTE_GAP,
        seed: int = 0,
        progress: run.Reporter = False,
    ) -> Solution:
        """The worst case of a policy, until `attained` and `value` are within `gap`.

        `policy` is a `Policy`, {state: action}, {state: {action: probability}}, an array of
        states by actions, or a path or DataFrame with state, action and maybe probability.
        """
        request = run.Request(time_limit, gap, absolute_gap, seed, progress, self._overrides)
        return Solution(
            self._instance, run.evaluate(self._instance, self._weights(policy), request)
        )

    def certify(
        self,
        policy: Any,
        *,
        time_limit: float | None = 60.0,
        gap: float = 1e-4,
        absolute_gap: float = run.ABSOLUTE_GAP,
        deterministic: bool = False,
        seed: int = 0,
        progress: run.Reporter = False,
    ) -> Solution:
        """As `evaluate`, with a `bound` and a `gap`; and in `better`, a better policy if found."""
        request = run.Request(time_limit, gap, absolute_gap, seed, progress, self._overrides)
        instance, weights = self._restricted(deterministic), self._weights(policy)
        if deterministic and (mixed := first_true((weights > 0) & (weights < 1))) is not None:
            raise InputError(
                f"the policy randomises at {instance.model.name_row(mixed)}. Give a "
                "deterministic one, or compare it with all policies."
            )
        return Solution(instance, run.certify(instance, weights, request))

    def to_pyomo(self, *, deterministic: bool = False) -> Any:
        """The exact, non-convex model, with the variables `policy[state, action]`.

        It needs a polyhedral set and piecewise-linear terms. Once it is solved, pass it wherever
        a policy is taken.
        """
        from rgu_opt.solvers.pyomo_solver.model import pyomo_model

        return pyomo_model(self._restricted(deterministic))

    def _restricted(self, deterministic: bool) -> Instance:
        if not isinstance(deterministic, bool):
            raise InputError(f"deterministic cannot be {deterministic!r}. Give True or False.")
        return replace(self._instance, deterministic=True) if deterministic else self._instance

    def _weights(self, policy: Any) -> Floats:
        if isinstance(policy, str | os.PathLike) and str(policy).lower().endswith(".json"):
            from rgu_opt.formats.results import recorded_policy

            recorded = recorded_policy(policy)
            with located(str(policy)):
                return policy_weights(self._instance.model, recorded)
        if isinstance(policy, str | os.PathLike) or hasattr(policy, "columns"):
            from rgu_opt.formats.policy_table import read_policy

            return read_policy(policy, self._instance.model)
        if hasattr(policy, "component_objects"):
            from rgu_opt.solvers.pyomo_solver.model import policy_of

            return policy_of(policy, self._instance.model)
        return policy_weights(self._instance.model, policy)

    def __repr__(self) -> str:
        objective, *constraints = self._instance.statement
        subject = f" subject to {', '.join(constraints)}" if constraints else ""
        return f"Problem({objective}{subject}; ambiguity {self.ambiguity}; {self._mdp})"


def load(path: PathLike, **overrides: Any) -> Problem:
    """The problem in a model file, or in a bare table. Keywords override the file's keys."""
    from rgu_opt.formats.model_file import read_model

    declared = read_model(path, overrides, Polyhedron)
    with located(str(path)):
        problem = Problem(
            MDP(declared.model),
            minimize=declared.minimize,
            maximize=declared.maximize,
            subject_to=declared.constraints,
            ambiguity=declared.ambiguity,
            tolerance=declared.tolerance,
        )
    problem._overrides = {key: _plain(value) for key, value in overrides.items()}
    problem._files, problem._notes = declared.files, declared.notes
    return problem


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else str(value)
