"""Sums and maxima of convex functions.

A tangent of a sum is the weighted sum of tangents, and any mixture of tangents lies below a
maximum (Boyd and Vandenberghe, Convex Optimization, 2004, section 3.2). A maximum's worst case is
the largest of its cases' worst cases, so the cases are scored one by one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.support.arrays import Floats, normalised
from rgu_opt.support.deferred import cp
from rgu_opt.terms.function import (
    ConicProgram,
    ConicTerm,
    FeatureBox,
    Function,
    Linear,
    combination,
    rounded_sum,
)


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]


class _Compound(Function):
    """Its features and dual points are those of its children, side by side."""

    def __init__(self, children: Sequence[Function]) -> None:
        self.children = list(children)
        features = _slices([child.feature_count for child in children])
        self._with_features = list(zip(children, features, strict=True))
        self._dual_points = _slices([child.dual_size for child in children])
        self.feature_count, self.dual_size = features[-1].stop, self._dual_points[-1].stop
        self.black_box = any(child.black_box for child in children)
        self.smooth_in_states = any(child.smooth_in_states for child in children)

    def _dual_points_at(self, occupancy: Occupancy) -> list[Floats]:
        return [child.dual_point_at(occupancy) for child in self.children]

    def _mixed_tangent(self, weights: Floats, dual_point: Floats) -> Linear:
        parts = zip(self.children, self._dual_points, weights, strict=True)
        return rounded_sum(
            [child.tangent(dual_point[duals]) * w for child, duals, w in parts if w > 0], -1
        )

    def _spans(self, box: FeatureBox) -> Floats:
        return np.array([child.range_on(box.part(span)) for child, span in self._with_features])

    def features(self, occupancy: Occupancy) -> Floats:
        return np.concatenate([child.features(occupancy) for child in self.children])

    def combine(self, slopes: Floats) -> Linear:
        used = [pair for pair in self._with_features if slopes[pair[1]].any()]
        parts = [child.combine(slopes[span]) for child, span in used or self._with_features[:1]]
        return rounded_sum(parts, 1)

    def linear_features(self) -> list[tuple[int, Linear]]:
        return [
            (span.start + place, feature)
            for child, span in self._with_features
            for place, feature in child.linear_features()
        ]

    def feature_bounds(self) -> tuple[Floats, Floats]:
        lower, upper = zip(*(child.feature_bounds() for child in self.children), strict=True)
        return np.concatenate(lower), np.concatenate(upper)

    def kinks(self) -> Floats:
        return np.concatenate([child.kinks() for child in self.children])


class Sum(_Compound):
    """With positive weights. Build it by `weighted_sum`."""

    def __init__(self, weights: Sequence[float], children: Sequence[Function]) -> None:
        super().__init__(children)
        self.weights = np.array(weights)
        self._parts = [(w, *pair) for w, pair in zip(weights, self._with_features, strict=True)]

    def value(self, occupancy: Occupancy) -> float:
        return math.fsum(w * child.value(occupancy) for w, child, _ in self._parts)

    def dual_point_at(self, occupancy: Occupancy) -> Floats:
        return np.concatenate(self._dual_points_at(occupancy))

    def lowest_dual_point(self, occupancy: Occupancy, added: Linear | None) -> Floats:
        linear = self.children[0].as_linear()  # `weighted_sum` puts it first, with a weight of 1
        return np.concatenate(
            [
                child.lowest_dual_point(occupancy, linear and linear * (1 / weight))
                for weight, child, _ in self._parts
            ]
        )

    def tangent(self, dual_point: Floats) -> Linear:
        return self._mixed_tangent(self.weights, dual_point)

    def conic(self, program: ConicProgram) -> ConicTerm:
        forms = [child.conic(program) for child in self.children]
        expression = sum(w * form.expression for w, form in zip(self.weights, forms, strict=True))
        return ConicTerm(expression, lambda: np.concatenate([form.dual_point() for form in forms]))

    def curves(self, features: Floats, policy: Floats) -> Floats | None:
        parts = []
        for weight, child, span in self._parts:
            if (found := child.curves(features[span], policy)) is None:
                return None
            parts.append(weight * found)
        return np.concatenate(parts)

    def range_on(self, box: FeatureBox) -> tuple[float, float]:
        low, high = self.weights @ self._spans(box)
        return low, high

    def secant_slopes(self, box: FeatureBox) -> Floats:
        return np.concatenate(
            [w * child.secant_slopes(box.part(span)) for w, child, span in self._parts]
        )

    def intercept(self, slopes: Floats, box: FeatureBox) -> float:
        return sum(
            w * child.intercept(slopes[span] / w, box.part(span)) for w, child, span in self._parts
        )

    def secant_errors(self, features: Floats, box: FeatureBox) -> Floats:
        parts = [
            w * child.secant_errors(features[span], box.part(span))
            for w, child, span in self._parts
        ]
        return np.concatenate(parts)

    def case_count(self) -> int:
        return math.prod(child.case_count() for child in self.children)

    def case(self, index: int) -> Function:
        chosen = []
        for weight, child, _ in self._parts:
            index, child_case = divmod(index, child.case_count())
            chosen.append((weight, child.case(child_case)))
        return weighted_sum(chosen)


def weighted_sum(parts: Sequence[tuple[float, Function]]) -> Function:
    """Linear parts, whose weights alone may be negative, merge into one."""
    flat: list[tuple[float, Function]] = []
    for weight, part in parts:
        nested = part._parts if isinstance(part, Sum) else [(1.0, part, None)]
        flat += [(weight * inner, child) for inner, child, _ in nested]
    curved = [(weight, part) for weight, part in flat if part.as_linear() is None]
    linear = [(weight, found) for weight, part in flat if (found := part.as_linear()) is not None]
    kept: list[tuple[float, Function]] = [(1.0, combination(linear))] if linear else []
    kept += curved
    if len(kept) == 1 and kept[0][0] == 1:
        return kept[0][1]
    return Sum([weight for weight, _ in kept], [part for _, part in kept])


class Maximum(_Compound):
    """The largest of several terms. Its dual point ends with a weight for each of them."""

    def __init__(self, model: Model, *children: Function) -> None:
        super().__init__(children)
        self.dual_size += len(children)

    def value(self, occupancy: Occupancy) -> float:
        return max(child.value(occupancy) for child in self.children)

    def dual_point_at(self, occupancy: Occupancy) -> Floats:
        largest = np.argmax([child.value(occupancy) for child in self.children])
        return np.concatenate(
            [*self._dual_points_at(occupancy), np.arange(len(self.children)) == largest]
        )

    def tangent(self, dual_point: Floats) -> Linear:
        count = len(self.children)
        return self._mixed_tangent(
            normalised(dual_point[-count:], np.array([0, count])), dual_point
        )

    def conic(self, program: ConicProgram) -> ConicTerm:

        forms = [child.conic(program) for child in self.children]
        scale, top = program.magnitude(self), cp.Variable()
        caps = [program.require(form.expression / scale <= top) for form in forms]

        def dual_point() -> Floats:
            weights = np.array([cap.dual_value for cap in caps], dtype=float).ravel()
            return np.concatenate([*(form.dual_point() for form in forms), weights])

        return ConicTerm(scale * top, dual_point)

    def range_on(self, box: FeatureBox) -> tuple[float, float]:
        low, high = self._spans(box).max(axis=0)
        return low, high

    def _contenders(self, box: FeatureBox) -> list[tuple[Function, slice]]:
        """The children that can be the largest somewhere on the box."""
        spans = self._spans(box)
        leader = spans[:, 0].argmax()
        able = spans[:, 1] > spans[leader, 0]
        able[leader] = True
        return [self._with_features[child] for child in np.flatnonzero(able)]

    def secant_slopes(self, box: FeatureBox) -> Floats:
        slopes = np.zeros(self.feature_count)
        (child, span), *rivals = self._contenders(box)
        if not rivals:
            slopes[span] = child.secant_slopes(box.part(span))
        return slopes

    def intercept(self, slopes: Floats, box: FeatureBox) -> float:
        def with_largest(child: Function, largest: slice) -> float:
            others = slopes.copy()
            others[largest] = 0
            return child.intercept(slopes[largest], box.part(largest)) + box.highest(-others)

        return max(with_largest(*contender) for contender in self._contenders(box))

    def secant_errors(self, features: Floats, box: FeatureBox) -> Floats:
        secant_errors, contenders = np.zeros(self.feature_count), self._contenders(box)
        for child, span in contenders:
            part = box.part(span)
            secant_errors[span] = child.secant_errors(features[span], part)
            if len(contenders) > 1:
                secant_errors[span] += (
                    np.abs(child.secant_slopes(part)) * (part.upper - part.lower) / 2
                )
        return secant_errors

    def case_count(self) -> int:
        return sum(child.case_count() for child in self.children)

    def case(self, index: int) -> Function:
        for child in self.children:
            if index < child.case_count():
                return child.case(index)
            index -= child.case_count()
        raise IndexError(index)
