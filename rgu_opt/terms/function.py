"""The interface of a term, a convex function f of the occupancy on one model; and linear terms.

Bounds on the optimum need f from below. Each *dual point* y names a tangent,

    f(x) >= tangent(y)(x)   for all x,

and any y is valid (the Fenchel-Young inequality). A guarantee needs f from above. Under a fixed
policy, f depends on a few *features* that are linear in x, and on a box of them

    f <= slopes . features + intercept(slopes, box)   for any slopes.

The secant's slopes make this tight as the box shrinks (Falk and Soland, 1969).
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from rgu_opt.model.criteria.base import UNBOUNDED
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.support.arrays import EPSILON, Floats, Ints, accurate_sum, maxima, minima, spread, sums

MOST_CASES = 32


class FeatureBox(NamedTuple):
    """Ranges of a function's features, which are linear in the occupancy of a fixed policy."""

    lower: Floats
    upper: Floats
    policy: Floats

    def part(self, features: slice) -> FeatureBox:
        return FeatureBox(self.lower[features], self.upper[features], self.policy)

    @property
    def bounded(self) -> bool:
        """False until each total without a limit of its own has been given a proved range."""
        return bool(max(self.upper.max(), -self.lower.min()) < UNBOUNDED)

    def highest(self, slopes: Floats) -> float:
        return float(np.maximum(slopes * self.lower, slopes * self.upper).sum())


class ConicProgram(Protocol):
    """A cvxpy program whose unknown is an occupancy."""

    # A function with no exact form adds a check, which says whether its estimate fitted the
    # answer. If not, the program is built again, and its notes are still there.
    checks: list[Callable[[], bool]]
    notes: dict[Function, Any]

    @property
    def of_state(self) -> Any: ...

    @property
    def of_row(self) -> Any: ...

    def linear(self, function: Linear) -> Any: ...

    def require(self, constraint: Any) -> Any:
        """Add a constraint, and return it."""

    def magnitude(self, function: Function) -> float:
        """A positive number to scale the function by."""


class ConicTerm(NamedTuple):
    """A term as a cvxpy expression, with the way to read its dual point after a solve."""

    expression: Any
    dual_point: Callable[[], Floats]  # read from the duals, once the program is solved


class Function(ABC):
    """A convex function of the occupancy, with planes that lie below it and above it."""

    feature_count: int
    dual_size: int
    black_box = False  # its values are Python code's word
    smooth_in_states = False  # it curves in every state's occupancy, so few tangents fit it badly

    @abstractmethod
    def value(self, occupancy: Occupancy) -> float: ...

    @abstractmethod
    def dual_point_at(self, occupancy: Occupancy) -> Floats:
        """The dual point of the tangent at `occupancy`."""

    @abstractmethod
    def tangent(self, dual_point: Floats) -> Linear:
        """Lies below the function everywhere, whatever finite `dual_point` it is given."""

    @abstractmethod
    def conic(self, program: ConicProgram) -> ConicTerm: ...

    @abstractmethod
    def features(self, occupancy: Occupancy) -> Floats: ...

    @abstractmethod
    def combine(self, slopes: Floats) -> Linear:
        """slopes . features, rounded up where its parts may cancel."""

    @abstractmethod
    def feature_bounds(self) -> tuple[Floats, Floats]:
        """Ranges that hold the features of every occupancy."""

    @abstractmethod
    def range_on(self, box: FeatureBox) -> tuple[float, float]:
        """An interval that holds the function's values on the box."""

    @abstractmethod
    def secant_slopes(self, box: FeatureBox) -> Floats:
        """The slopes of a plane that lies close above the function on the box."""

    @abstractmethod
    def intercept(self, slopes: Floats, box: FeatureBox) -> float:
        """No less than function - slopes . features anywhere on the box, for any slopes."""

    @abstractmethod
    def secant_errors(self, features: Floats, box: FeatureBox) -> Floats:
        """Each feature's share of the secant's height above the function at a point."""

    def lowest_dual_point(self, occupancy: Occupancy, added: Linear | None) -> Floats:
        """Where it, plus `added`, is least over all distributions. If unknown, at `occupancy`."""
        return self.dual_point_at(occupancy)

    def curves(self, features: Floats, policy: Floats) -> Floats | None:
        """If it is a sum of one convex curve per feature: their values there."""
        return None

    def linear_features(self) -> list[tuple[int, Linear]]:
        """The features that are totals of signals, each with its place among the features."""
        return []

    def kinks(self) -> Floats:
        """Per feature, the best place to split its range; NaN where none stands out."""
        return np.full(self.feature_count, np.nan)

    def case_count(self) -> int:
        return 1

    def case(self, index: int) -> Function:
        """The function is the largest of its cases."""
        return self

    def cases(self) -> list[Function]:
        """Itself alone, if there are too many to take one by one."""
        count = self.case_count()
        return [self.case(index) for index in range(count)] if count <= MOST_CASES else [self]

    def as_linear(self) -> Linear | None:
        return None

    def tangent_at(self, occupancy: Occupancy) -> Linear:
        return self.tangent(self.dual_point_at(occupancy))

    def whole_box(self, policy: Floats) -> FeatureBox:
        return FeatureBox(*self.feature_bounds(), policy)


def secant_slope(rise: Any, run: Any) -> Any:
    """Return the rise over the run, or 0 where the run is empty."""
    return np.divide(rise, run, out=np.zeros(np.shape(run)), where=run > 0)


NOTHING: Floats = np.empty(0)


@dataclass(frozen=True, eq=False)
class Linear(Function):
    """occupancy . row + flow . entry - entropy * (policy entropy) + constant"""

    model: Model
    row: Floats
    entry: Floats = field(default_factory=lambda: NOTHING)
    entropy: float = 0.0
    constant: float = 0.0
    # If not empty: the exact weights and the costs whose sum `row` and `entry` round.
    summands: tuple[tuple[Fraction, Linear], ...] = ()

    feature_count = 1
    dual_size = 0

    @staticmethod
    def flat(model: Model, constant: float = 0.0) -> Linear:
        return Linear(model, np.zeros(model.row_count), constant=constant)

    def __add__(self, other: Linear) -> Linear:
        entry = self.entry if len(self.entry) else other.entry
        if len(self.entry) and len(other.entry):
            entry = self.entry + other.entry
        entropy, constant = self.entropy + other.entropy, self.constant + other.constant
        return Linear(self.model, self.row + other.row, entry, entropy, constant)

    def __mul__(self, weight: float) -> Linear:
        if weight == 1:
            return self
        weight = float(weight)
        entropy, constant = self.entropy * weight, self.constant * weight
        return Linear(self.model, self.row * weight, self.entry * weight, entropy, constant)

    def by_entry(self) -> Floats:
        """What each move pays in all, without entropy."""
        paid = spread(self.row, self.model.row_start)
        return paid + self.entry if len(self.entry) else paid

    def magnitudes(self) -> Linear:
        """The absolute values of its costs. A multiple of entropy counts as a constant."""
        constant = abs(self.constant) + abs(self.entropy)
        return Linear(self.model, np.abs(self.row), np.abs(self.entry), 0.0, constant)

    def linear_features(self) -> list[tuple[int, Linear]]:
        return [(0, self)]

    def on(self, model: Model, entries: Ints) -> Linear:
        """On a model of the same rows, which lists only these entries."""
        summands = tuple((weight, cost.on(model, entries)) for weight, cost in self.summands)
        entry = self.entry[entries] if len(self.entry) else self.entry
        return replace(self, model=model, entry=entry, summands=summands)

    def shifted(self, amount: float) -> Linear:
        return replace(self, constant=self.constant + float(amount))

    def row_cost(self, policy: Floats) -> Floats:
        """With the entropy of this policy folded in."""
        if self.entropy == 0:
            return self.row
        return self.row + self.entropy * np.log(np.where(policy > 0, policy, 1.0))

    def expected_entry_cost(self, kernel: Kernel) -> Floats | float:
        """Per row."""
        if not len(self.entry):
            return 0.0
        return sums(kernel.probability * self.entry, self.model.row_start)

    @cached_property
    def largest_entry_cost(self) -> float:
        return float(max(self.entry.max(), -self.entry.min())) if len(self.entry) else 0.0

    @cached_property
    def largest_cost(self) -> float:
        """Of one step, without the constant."""
        return float(np.abs(self.row).max()) + self.largest_entry_cost

    def value(self, occupancy: Occupancy) -> float:
        cost = self.row_cost(occupancy.policy) + self.expected_entry_cost(occupancy.kernel)
        return float(occupancy.of_row @ cost) + self.constant

    def dual_point_at(self, occupancy: Occupancy) -> Floats:
        return NOTHING

    def tangent(self, dual_point: Floats) -> Linear:
        return self

    def conic(self, program: ConicProgram) -> ConicTerm:
        return ConicTerm(program.linear(self), lambda: NOTHING)

    def features(self, occupancy: Occupancy) -> Floats:
        return np.array([self.value(occupancy)])

    def combine(self, slopes: Floats) -> Linear:
        return self * slopes[0]

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        low = high = self.row
        if len(self.entry):
            start = self.model.row_start
            low, high = low + minima(self.entry, start), high + maxima(self.entry, start)
        bonus = -self.entropy * math.log(self.model.most_actions)
        least, most = low.min() + min(bonus, 0), high.max() + max(bonus, 0)
        if not self.model.criterion.unit_mass:
            return (
                -UNBOUNDED if least < 0 else self.constant,
                UNBOUNDED if most > 0 else self.constant,
            )
        return least + self.constant, most + self.constant

    def feature_bounds(self) -> tuple[Floats, Floats]:
        return np.array(self._extremes[:1]), np.array(self._extremes[1:])

    def range_on(self, box: FeatureBox) -> tuple[float, float]:
        return float(box.lower[0]), float(box.upper[0])

    def secant_slopes(self, box: FeatureBox) -> Floats:
        return np.ones(1)

    def intercept(self, slopes: Floats, box: FeatureBox) -> float:
        return box.highest(1 - slopes)

    def secant_errors(self, features: Floats, box: FeatureBox) -> Floats:
        return np.zeros(1)

    def curves(self, features: Floats, policy: Floats) -> Floats:
        return features

    def as_linear(self) -> Linear:
        return self


def combination(parts: Sequence[tuple[float | Fraction, Linear]]) -> Linear:
    """The weighted sum, rounded once. So 1e12 - (1e12 - 1e-3) keeps its digits, at any weight."""
    summands = tuple(
        (Fraction(weight) * inner, costs)
        for weight, part in parts
        for inner, costs in part.summands or ((Fraction(1), part),)
    )
    scaled = [part * float(weight) for weight, part in parts]
    whole = sum(scaled[1:], scaled[0])
    rows = [(weight, cost.row) for weight, cost in summands if cost.row.any()]
    entries = [(weight, cost.entry) for weight, cost in summands if len(cost.entry)]
    row = accurate_sum(rows) if len(rows) > 1 else whole.row
    entry = accurate_sum(entries) if len(entries) > 1 else whole.entry
    return replace(whole, row=row, entry=entry, summands=summands)


def rounded_sum(parts: Sequence[Linear], side: int) -> Linear:
    """No less (side 1) or no more (side -1) than the true sum, in which the parts may cancel."""
    whole = sum(parts[1:], parts[0])
    if len(parts) == 1:
        return whole
    sizes = [part.magnitudes() for part in parts]
    return whole + sum(sizes[1:], sizes[0]) * (side * len(parts) * EPSILON)
