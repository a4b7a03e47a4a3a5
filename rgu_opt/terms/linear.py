"""Linear terms, less a multiple of policy entropy: what dynamic programming solves exactly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.errors import InputError
from rgu_opt.model.arrays import EPSILON, Floats, accurate_sum, maxima, minima, sums
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Kernel, Occupancy
from rgu_opt.terms.expression import Atom, Expression
from rgu_opt.terms.function import ConicProgram, ConicTerm, FeatureBox, Function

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

    def magnitudes(self) -> Linear:
        """The absolute values of its costs. A multiple of entropy counts as a constant."""
        constant = abs(self.constant) + abs(self.entropy)
        return Linear(self.model, np.abs(self.row), np.abs(self.entry), 0.0, constant)

    def linear_features(self) -> list[tuple[int, Linear]]:
        return [(0, self)]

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
        return low.min() + min(bonus, 0) + self.constant, high.max() + max(bonus, 0) + self.constant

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
    rows = [(weight, own.row) for weight, own in summands if own.row.any()]
    entries = [(weight, own.entry) for weight, own in summands if len(own.entry)]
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


def _per_step(model: Model, name: str) -> Linear:
    signal = model.signal(name)
    if signal.per_entry:
        return Linear(model, np.zeros(model.row_count), signal.values.copy())
    return Linear(model, signal.values.copy())


def _total(model: Model, name: str) -> Linear:
    return combination([(1 / (1 - Fraction(model.discount)), _per_step(model, name))])


def column_text(term: str, name: Any) -> str:
    if not isinstance(name, str):
        raise InputError(
            f'{term}() takes the name of a signal column, as in {term}("cost"), not '
            f"{type(name).__name__}. Arrays become signals in MDP.from_arrays(signals=...)."
        )
    return f"{term}({name if name.isidentifier() else repr(name)})"


def per_step(signal: str) -> Expression:
    """The signal's mean under the occupancy measure: (1 - discount) times its `total`."""
    return Expression.of(Atom(column_text("per_step", signal), _per_step, (signal,), affine=True))


def total(signal: str) -> Expression:
    """The expected discounted sum of a signal."""
    return Expression.of(Atom(column_text("total", signal), _total, (signal,), affine=True))
