"""The objective and the constraints as data: each is minimised, or at most its limit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.model.risk import WORST_CASE, Risk
from rgu_opt.support.arrays import EPSILON, Ints, first_true
from rgu_opt.support.errors import InputError, located
from rgu_opt.terms.composition import function_of
from rgu_opt.terms.expression import Constraint, Expression, atoms_of, constant_of, is_convex
from rgu_opt.terms.function import NOTHING, Function, Linear, combination
from rgu_opt.terms.tails import has_tail

RELATIVE_TOLERANCE = 1e-8  # of a constraint's limit
TOLERANCE_AT_ZERO = 1e-12  # a limit of 0 has no size to be relative to
_NO_EXCESS = 1e-130  # what the proof of 0 <= 0 may be charged for underflow


class RatioLimit(NamedTuple):
    """numerator / denominator <= limit, which means numerator - limit * denominator <= 0."""

    numerator: Linear
    denominator: Linear  # never negative
    limit: float
    tolerance: float  # of the ratio. One of the excess would grow as the denominator shrinks

    @property
    def allowed(self) -> float:
        return self.limit + self.tolerance

    def excess(self, level: float) -> Linear:
        return combination([(1.0, self.numerator), (-level, self.denominator)])

    def value(self, occupancy: Occupancy) -> float:
        below = self.denominator.value(occupancy)
        return self.numerator.value(occupancy) / below if below > 0 else math.nan


@dataclass(frozen=True, eq=False)
class Goal:
    """The objective or a constraint. `function` is `sign` times what the user wrote."""

    name: str
    function: Function
    sign: int
    model: Model  # under this goal's criterion
    limit: float = 0.0
    tolerance: float = 0.0
    ratio: RatioLimit | None = None  # then `function` is its excess, and `limit` is 0
    expression: Expression | None = None  # of `function`
    # Over a set of models. For a regret, `sign` is 1 and `function` is the objective to minimise.
    risk: Risk = WORST_CASE

    def on(self, model: Model, entries: Ints) -> Goal:
        """In one model of a set, which lists only these entries."""
        if (linear := self.function.as_linear()) is not None:
            function: Function = linear.on(model, entries)
        else:
            assert self.expression is not None
            function = function_of(self.expression, model)
        if (ratio := self.ratio) is not None:
            above, below = (cost.on(model, entries) for cost in ratio[:2])
            ratio = ratio._replace(numerator=above, denominator=below)
        return replace(self, function=function, model=model, ratio=ratio, risk=WORST_CASE)

    @property
    def stated_tolerance(self) -> float:
        return (self.ratio or self).tolerance

    @property
    def stated_limit(self) -> float:
        return self.sign * (self.limit if self.ratio is None else self.ratio.limit) + 0.0

    @property
    def aim(self) -> float:
        """What a search should keep to, which leaves the tolerance for rounding."""
        if self.ratio is None:
            return self.limit
        sizes = self.ratio.denominator.by_entry()
        least = float(sizes[sizes > 0].min(initial=sizes.max()))
        return -(RELATIVE_TOLERANCE * abs(self.ratio.limit) or TOLERANCE_AT_ZERO) * least

    @property
    def fine_enough(self) -> float:
        """An absolute error that does no harm. A ratio needs one, as its excess is near 0."""
        return 0.0 if self.ratio is None else -self.aim / 4

    @property
    def allowed(self) -> float:
        """A constraint holds up to this level, and bounds cover all such policies."""
        return self.limit + self.tolerance


def relative_gap(value: float, bound: float) -> float:
    """Return the distance of the two numbers, over the size of the larger."""
    if math.isinf(value) or math.isinf(bound):
        return math.inf
    return 0.0 if value == bound else abs(value - bound) / max(abs(value), abs(bound))


def tolerance_of(constraint: Constraint, floor: float | None) -> float:
    """A constant beside the terms counts as part of the limit."""
    beside = constant_of(constraint.expression) if constraint.denominator is None else 0.0
    size = abs(constraint.limit - beside)
    if floor is None:
        floor = 0.0 if size else TOLERANCE_AT_ZERO
    return max(RELATIVE_TOLERANCE * size + 256 * EPSILON * abs(constraint.limit), floor)


def is_maximum_of_linear(goal: Goal) -> bool:
    """Say whether the goal is linear, or the largest of several linear cases."""
    return all((cost := case.as_linear()) and not cost.entropy for case in goal.function.cases())


def verb_of(sign: int) -> str:
    """Return the word for an objective's sign."""
    return "minimize" if sign > 0 else "maximize"


def relaxed_goal(goal: Goal, model: Model) -> Goal:
    """A discounted chance is at most the true one. Of other goals, nothing is kept."""
    cost, relaxed = goal.function.as_linear(), Linear.flat(model, goal.limit)
    if model.criterion.unit_mass and cost is not None and cost.by_entry().min() >= 0:
        scale = float(model.criterion.total_weights(model.discount).scale) * (1 - 4 * EPSILON)
        relaxed = Linear(
            model, np.zeros(model.row_count), cost.by_entry() * scale, 0, cost.constant
        )
    return replace(goal, function=relaxed, model=model)


def checked_function(expression: Expression, model: Model) -> Function:
    """Bind an expression to the model, and refuse one whose values could overflow."""
    found = function_of(expression, model)
    if has_tail(expression):
        for atom in (atom for atom in atoms_of(expression) if atom.measure == "total"):
            checked_function(Expression.of(atom), model)
        return found
    size = max((cost.largest_cost for _, cost in found.linear_features()), default=0.0)
    if model.criterion.unit_mass:
        linear = found.as_linear() is not None
        low, high = found.range_on(found.whole_box(NOTHING if linear else model.uniform_policy()))
        size = high - low
    if not size <= 1e120:
        raise InputError(f"{expression} can exceed 1e120. Rescale its signals.")
    return found


def constraint_goal(given: Constraint, model: Model, floor: float | None) -> Goal:
    """Turn a constraint into a function that must be at most a limit."""
    name, limit = given.name or str(given), given.sign * given.limit
    with located(f"constraint {name!r}"):
        function, tolerance = (
            checked_function(given.expression * given.sign, model),
            tolerance_of(given, floor),
        )
        if given.denominator is None:
            signed = given.expression * given.sign
            return Goal(name, function, given.sign, model, limit, tolerance, None, signed)
        above, below = function.as_linear(), checked_function(given.denominator, model).as_linear()
        assert above is not None and below is not None
        if (entry := first_true(below.by_entry() < 0)) is not None or below.constant < 0:
            place = "" if entry is None else f" at {model.name_row(model.entry_row[entry])}"
            raise InputError(
                f"the divisor {given.denominator} has a negative part{place}. Divide by a term "
                "that is never negative."
            )
        ratio = RatioLimit(above, below, limit, tolerance)
        return Goal(name, ratio.excess(ratio.allowed), given.sign, model, 0.0, _NO_EXCESS, ratio)


def check_curvature(objective: Expression, sign: int) -> None:
    """Refuse an objective that is not convex when it is minimised."""
    if is_convex(objective * sign):
        return
    verb, other = verb_of(sign), verb_of(-sign)
    cure = f"Write {other} instead, or {verb} {-objective}."
    if "square(" in str(objective) and any(atom.measure == "total" for atom in atoms_of(objective)):
        cure = (
            "square(total(...)) is the square of an expectation, so no variance can be written "
            "with it. For the risk of a run's total, use cvar, quantile or excess."
        )
    elif not is_convex(objective * -sign):
        cure = "Minimize convex terms less concave ones, as in total(cost) - state_entropy()."
    raise InputError(f"cannot {verb} {objective}, which is {objective.curvature}. {cure}")
