"""The interface of a term: a convex function of the occupancy, on one model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rgu_opt.model.arrays import Floats
from rgu_opt.model.occupancy import Occupancy

if TYPE_CHECKING:
    from rgu_opt.terms.linear import Linear

MOST_CASES = 32


class FeatureBox(NamedTuple):
    """Ranges of a function's features, which are linear in the occupancy of a fixed policy."""

    lower: Floats
    upper: Floats
    policy: Floats

    def part(self, features: slice) -> FeatureBox:
        return FeatureBox(self.lower[features], self.upper[features], self.policy)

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
    expression: Any
    dual_point: Callable[[], Floats]  # read from the duals, once the program is solved


class Function(ABC):
    """From below it is bounded by tangents; from above, by covers of a box of its features."""

    feature_count: int
    dual_size: int
    black_box = False  # its values are Python code's word
    smooth_in_states = False  # it curves in every state's occupancy, so few tangents fit it badly

    @abstractmethod
    def value(self, occupancy: Occupancy) -> float: ...

    @abstractmethod
    def dual_point_at(self, occupancy: Occupancy) -> Floats:
        """The contact of the tangent at `occupancy`."""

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
        """Each feature's share of the cover's height above the function at a point."""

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
    return np.divide(rise, run, out=np.zeros(np.shape(run)), where=run > 0)
