"""Sets that users declare in cvxpy or Pyomo. Each rule runs once per state, to give its form."""

from __future__ import annotations

import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.checks import check_choice
from rgu_opt.model.cone_form import Cone, ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.sets.base import ConstrainedSet, Support
from rgu_opt.sets.entries import Entries, Key
from rgu_opt.sets.polyhedron import Row, form_of
from rgu_opt.sets.representable import (
    INTEGER,
    check_cone_program,
    check_cvxpy,
    check_on_block,
    check_pyomo_block,
)
from rgu_opt.support.deferred import cp, pyo
from rgu_opt.support.errors import InputError, located, warn


class Probabilities:
    """One state's probabilities: `p[action, next_state]`, `p[action]`, or all as `p.vector`.

    `p.nominal` holds the table's numbers in the same way. In Pyomo, `p.block` takes auxiliary
    variables.
    """

    nominal: Probabilities
    block: Any

    def __init__(self, entries: Entries, vector: Any) -> None:
        self._entries, self.vector = entries, vector
        self.actions = tuple(dict.fromkeys(action for action, _ in entries.places))

    def successors(self, action: object) -> tuple[str, ...]:
        """In the order of `p[action]`."""
        keys = self._entries.keys()
        return tuple(keys[place][1] for place in self._entries.of_action(action))

    def keys(self) -> list[Key]:
        """In the order of `p.vector`."""
        return self._entries.keys()

    def __iter__(self) -> Any:
        return iter(self.keys())

    def __contains__(self, key: tuple[object, ...]) -> bool:
        try:
            return bool(self._entries.find(key))
        except InputError:
            return False

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            entries = self._entries.of_action(key)
            return self.vector[entries.start : entries.stop]
        first, *others = (self.vector[place] for place in self._entries.find(key))
        return sum(others, first)


Rule = Callable[[str, Probabilities], Any]


def _constraints(result: Any) -> list[Any]:
    if result is None:
        return []
    # Pyomo writes a range as the tuple (lower, expression, upper).
    single = isinstance(result, tuple) and any(isinstance(x, int | float | None) for x in result)
    # A Pyomo component iterates over its indices, not its constraints.
    whole = isinstance(result, str) or hasattr(result, "ctype")
    if single or whole or not isinstance(result, Iterable):
        return [result]
    return [constraint for item in result for constraint in _constraints(item)]


def _labelled(model: Model, state: int, entries: Entries, vector: Any) -> Probabilities:
    labelled = Probabilities(entries, vector)
    labelled.nominal = Probabilities(entries, model.probability[model.entries_of(state)])
    return labelled


def _cvxpy_form(rule: Rule, model: Model, state: int) -> ConeForm:

    entries = Entries(model, state)
    vector = cp.Variable(entries.size, nonneg=True, name="p")
    constraints = _constraints(rule(model.states[state], _labelled(model, state, entries, vector)))
    if not constraints:
        return form_of([], entries)
    for count, constraint in enumerate(constraints, 1):
        if not isinstance(constraint, cp.Constraint):
            raise InputError(f"the rule gave {constraint!r}. Return cvxpy constraints.")
        with located(f"constraint {count}"):
            check_cvxpy(constraint)
        if not constraint.is_dcp():
            raise InputError(
                f"constraint {count} is not convex by cvxpy's rules: {str(constraint)[:200]}. "
                "Write convex <= concave, or affine == affine."
            )
    # The objective's coefficients mark which columns are the probabilities.
    problem = cp.Problem(cp.Minimize(np.arange(1, entries.size + 1) @ vector), constraints)
    try:
        data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True)[0]
    except (cp.SolverError, cp.error.ParameterError, ValueError) as error:
        raise InputError(f"cvxpy cannot compile the rule: {error}") from None
    dims = data["dims"]
    if getattr(dims, "pnd", None):
        raise InputError("the rule needs a many-sided power cone. Use geo_mean's default form.")
    cones = [Cone("zero", dims.zero), Cone("nonnegative", dims.nonneg)]
    cones += [Cone("second-order", size) for size in dims.soc]
    cones += [Cone("semidefinite", side * (side + 1) // 2, side) for side in dims.psd]
    cones += [Cone("exponential", 3)] * dims.exp + [Cone("power", 3, share) for share in dims.p3d]
    check_cone_program(data, entries.size, sum(cone.size for cone in cones))
    order = np.argsort(np.where(data["c"] > 0, data["c"], np.inf), kind="stable")
    matrix, kept = sparse.csr_array(data["A"][:, order]), tuple(c for c in cones if c.size)
    if not np.isfinite(np.r_[matrix.data, data["b"]]).all():
        raise InputError("the rule has a number that is not finite. Drop that constraint.")
    return ConeForm(entries.size, matrix, data["b"], kept)


def _pyomo_form(rule: Rule, model: Model, state: int) -> ConeForm:
    from pyomo.repn import generate_standard_repn

    entries, block = Entries(model, state), pyo.ConcreteModel()
    block.probability = pyo.Var(range(entries.size))
    vector = list(block.probability.values())
    labelled = _labelled(model, state, entries, vector)
    labelled.block, block.returned = block, pyo.ConstraintList()
    for item in _constraints(rule(model.states[state], labelled)):
        if getattr(item, "ctype", pyo.Expression) not in (pyo.Expression, pyo.Var, pyo.Param):
            check_on_block(item, block)
        elif item is not pyo.Constraint.Skip:
            try:
                block.returned.add(item)
            except ValueError:
                raise InputError(f"the rule gave {item!r}. Return Pyomo inequalities.") from None
    check_pyomo_block(block)
    names: dict[int, Key | str] = dict(zip(map(id, vector), entries.keys(), strict=True))
    variables = list(vector)
    rows: list[Row] = []

    def add(terms: dict[Key | str, float], lower: Any, upper: Any, offset: float = 0.0) -> None:
        ends = [("==", lower)] if lower == upper else [(">=", lower), ("<=", upper)]
        rows.extend(Row(terms, sense, end - offset) for sense, end in ends if end is not None)

    for constraint in block.component_data_objects(pyo.Constraint, active=True):
        body = generate_standard_repn(constraint.body, quadratic=False)
        if not body.is_linear():
            raise InputError(
                f"{str(constraint.expr)[:200]} is not linear. For a convex one, use from_cvxpy."
            )
        for variable in body.linear_vars:
            if id(variable) not in names:
                names[id(variable)] = str(len(names))
                variables.append(variable)
        terms = zip(body.linear_vars, body.linear_coefs, strict=True)
        add({names[id(v)]: c for v, c in terms}, constraint.lb, constraint.ub, body.constant)
    for variable in variables:
        check_on_block(variable, block)
        if not variable.is_continuous():
            raise InputError(f"{variable.name}: {INTEGER}")
        bounds = (variable.value,) * 2 if variable.fixed else variable.bounds
        add({names[id(variable)]: 1.0}, *bounds)
    return form_of(rows, entries)


@dataclass(frozen=True, eq=False, repr=False)
class Declared(ConstrainedSet):
    """Any convex constraints on each state's probabilities.

    `rule(state, p)` is given a state's label and its probabilities, and returns constraints.
    That each action's probabilities are a distribution goes without saying.
    """

    _rule: Rule
    _compile: Callable[[Rule, Model, int], ConeForm]
    _support: Support

    def __post_init__(self) -> None:
        check_choice("support", self._support, ("listed", "all"))
        if not callable(self._rule):
            raise InputError("a declared set needs a function rule(state, p).")

    @classmethod
    def from_cvxpy(cls, rule: Rule, support: Support = "listed") -> Declared:
        """From a rule that gives convex cvxpy constraints."""
        return cls(rule, _cvxpy_form, support)

    @classmethod
    def from_pyomo(cls, rule: Rule, support: Support = "listed") -> Declared:
        """From a rule that gives linear Pyomo constraints."""
        return cls(rule, _pyomo_form, support)

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        waiting = set(np.flatnonzero(~model.terminal).tolist())

        def form(state: int) -> ConeForm:
            with located(f"state {model.states[state]!r}"):
                found = self._compile(self._rule, model, state)
            if state in waiting and not len(found.constant):
                waiting.remove(state)
                if not waiting:
                    warn("the rule gave no constraint in any state. Return or yield them.")
            return found

        return form

    def _follows_support(self) -> bool:
        return True

    def _settings(self) -> dict[str, Any]:
        return {"set": "declared", "rectangular": "s", "support": self._support}

    def __reduce__(self) -> tuple[Any, ...]:
        """The rule is often a lambda, which only cloudpickle can store."""
        import cloudpickle

        try:
            rule = cloudpickle.dumps(self._rule)
        except (pickle.PicklingError, TypeError) as error:
            raise pickle.PicklingError(
                f"the rule of {self!r} cannot be pickled: {error}. Define it at the top level of "
                "a module that can be imported."
            ) from None
        return _unpickled, (rule, self._compile, self._support)

    def __repr__(self) -> str:
        return f"Declared({getattr(self._rule, '__name__', 'rule')})"


class ConvexSet(ConstrainedSet):
    """The base class of a set with a name and parameters of its own.

    Subclass it, usually as a frozen dataclass, and define `constraints`. `sweep` can vary a field
    named `radius`. A field named `support` may be `"listed"`, the default, or `"all"`.
    """

    @abstractmethod
    def constraints(self, state: str, p: Probabilities) -> Any:
        """Return or yield one state's cvxpy constraints, as a rule of `Declared` does."""

    def _declared(self) -> Declared:
        return Declared.from_cvxpy(self.constraints, getattr(self, "support", "listed"))

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        return self._declared()._forms(model)

    def _follows_support(self) -> bool:
        return True

    def _settings(self) -> dict[str, Any]:
        numbers = {k: float(v) for k, v in vars(self).items() if isinstance(v, Real)}
        return self._declared()._settings() | {"name": type(self).__name__} | numbers


def _unpickled(rule: bytes, *others: Any) -> Declared:
    return Declared(pickle.loads(rule), *others)
