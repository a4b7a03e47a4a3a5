"""Euclidean projection onto a ball of a distance that is a sum over entries.

With a price on the distance and a shift per row, each entry has its own one-dimensional
problem. A search on the shift makes the row sum to 1, and one on the price meets the radius.
"""

import math
from collections.abc import Callable

import numpy as np

from rgu_opt.compiled.loops import compiled, helper_around, inlined
from rgu_opt.model.arrays import EPSILON, Floats, Ints

# (target, center, price) -> the p >= 0 that minimises (p - target)^2 / 2 + price * distance,
# its derivative in the target, and its distance.
Pull = Callable[[float, float, float], tuple[float, float, float]]

_MOST_STEPS = 200


@inlined
def _next_shift(shift: float, excess: float, slope: float, low: float, high: float) -> float:
    proposal = shift + excess / slope
    return proposal if low < proposal < high else (low + high) / 2


def ball_projection(pull: Pull) -> Callable[..., None]:
    @helper_around(pull)
    def onto_row(point: Floats, center: Floats, price: float, out: Floats) -> float:
        """Returns the distance."""
        low, high = math.inf, -math.inf
        for entry in range(len(point)):
            low = min(low, point[entry] - center[entry] - price)
            high = max(high, point[entry] - center[entry] + price)
        shift, total, distance = (low + high) / 2, 1.0, 0.0
        for _ in range(_MOST_STEPS):
            total = slope = distance = 0.0
            for entry in range(len(point)):
                out[entry], rate, part = pull(point[entry] - shift, center[entry], price)
                total, slope, distance = total + out[entry], slope + rate, distance + part
            low, high = (shift, high) if total > 1 else (low, shift)
            if abs(total - 1) <= 1e-14 or high - low <= 4 * EPSILON * abs(shift):
                break
            shift = _next_shift(shift, total - 1, slope, low, high)
        for entry in range(len(point)):
            out[entry] = out[entry] / total if total > 0 else center[entry]
        return distance

    @helper_around(pull)
    def onto_rows(start: Ints, point: Floats, center: Floats, price: float, out: Floats) -> float:
        distance = 0.0
        for row in range(len(start) - 1):
            own = slice(start[row], start[row + 1])
            distance += onto_row(point[own], center[own], price, out[own])
        return distance

    def project(
        groups: Ints, row_start: Ints, center: Floats, budgets: Floats, point: Floats, out: Floats
    ) -> None:
        """`groups` are offsets into the rows, and `budgets` are per row."""
        for group in range(len(groups) - 1):
            start, budget = row_start[groups[group] : groups[group + 1] + 1], budgets[groups[group]]
            spent = onto_rows(start, point, center, 0.0, out)
            low, high, price = 0.0, math.inf, 0.01
            over, under, side = math.sqrt(spent) - math.sqrt(budget), 0.0, 0
            for _ in range(_MOST_STEPS if spent > budget > 0 else 0):  # the Illinois method
                spent = max(onto_rows(start, point, center, price, out), 0.0)
                miss = math.sqrt(spent) - math.sqrt(budget)
                if miss > 0:
                    low, over, under, side = price, miss, under / (2 if side > 0 else 1), 1
                else:
                    high, under, over, side = price, miss, over / (2 if side < 0 else 1), -1
                if abs(miss) <= 1e-13 or high - low <= 1e-13 * low:
                    break
                price = (
                    4 * price if high == math.inf else low + (high - low) * over / (over - under)
                )
            if spent > budget or budget == 0:
                share = budget / spent if budget > 0 else 0.0
                for entry in range(start[0], start[-1]):
                    out[entry] = center[entry] + share * (out[entry] - center[entry])

    return compiled(project)


def onto_box(point: Floats, lower: Floats, upper: Floats, row_start: Ints) -> Floats:
    out = np.empty(len(point))
    _onto_box(row_start, np.array(lower), np.array(upper), np.array(point), out)
    return out


@compiled
def _onto_box(row_start: Ints, lower: Floats, upper: Floats, point: Floats, out: Floats) -> None:
    for row in range(len(row_start) - 1):
        low, high = math.inf, -math.inf
        for entry in range(row_start[row], row_start[row + 1]):
            low, high = (
                min(low, point[entry] - upper[entry]),
                max(high, point[entry] - lower[entry]),
            )
        shift = (low + high) / 2
        for _ in range(_MOST_STEPS):
            total = free = 0.0
            for entry in range(row_start[row], row_start[row + 1]):
                out[entry] = min(max(point[entry] - shift, lower[entry]), upper[entry])
                total += out[entry]
                free += lower[entry] < out[entry] < upper[entry]
            low, high = (shift, high) if total > 1 else (low, shift)
            if abs(total - 1) <= 4 * EPSILON or high - low <= 4 * EPSILON * abs(shift):
                break
            shift = _next_shift(shift, total - 1, free, low, high)
