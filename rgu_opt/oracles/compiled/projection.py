"""Euclidean projection onto a box, or onto a ball of a distance that is a sum over entries.

    minimise |p - point|^2 / 2   subject to   sum of d(p_e, center_e) <= budget,  each row sums to 1

Each d may have a weight, which multiplies its price.

With a price on the distance and a shift per row, each entry has its own one-dimensional problem:
the proximal step of d. A search on the shift makes the row sum to 1, and one on the price meets
the budget (Parikh and Boyd, Proximal Algorithms, 2014, section 6.2).
"""

import math

import numpy as np

from rgu_opt.support.arrays import EPSILON, Floats, Ints
from rgu_opt.support.compiling.loops import compiled, helper, inlined, variant
from rgu_opt.support.compiling.primitives import exp, expm1, log, sqrt

# The distances: |p - c|, (p - c)^2 / 2, p log(p / c) - p + c, and c log(c / p) - c + p.
L1_DISTANCE, L2_DISTANCE, KL_DISTANCE, LIKELIHOOD_DISTANCE = range(4)
_MOST_STEPS = 200


@inlined
def _l1_prox(target: float, center: float, price: float) -> tuple[float, float, float]:
    change = max(math.copysign(max(abs(target - center) - price, 0.0), target - center), -center)
    return center + change, 1.0 * (change != 0 and change > -center), abs(change)


@inlined
def _l2_prox(target: float, center: float, price: float) -> tuple[float, float, float]:
    point = max((target + price * center) / (1 + price), 0.0)
    return point, (point > 0) / (1 + price), (point - center) ** 2 / 2


@helper
def _kl_distance(center: float, ratio: float) -> float:
    """p log(p / center) - p + center, at p = center * exp(ratio). Near 0, its terms cancel."""
    if abs(ratio) < 1e-3:
        return center * ratio**2 * (1 / 2 + ratio * (1 / 3 + ratio * (1 / 8 + ratio / 30)))
    if abs(ratio) > 1:
        return center * exp(ratio) * (ratio - 1) + center
    return center * ((ratio - 1) * expm1(ratio) + ratio)


@helper
def _kl_prox(target: float, center: float, price: float) -> tuple[float, float, float]:
    """Newton's method from above on u = log(p / center), for which p + price * u = target."""
    if center == 0 or price == 0:
        point = max(target, 0.0) if center > 0 else 0.0
        distance = _kl_distance(center, log(point / center)) if point > 0 else center
        return point, 1.0 * (point > 0), distance
    ratio = min(log(max(target / center, 1.0)), target / price)
    point = center * exp(ratio)
    for _ in range(800):
        step = (point + price * ratio - target) / (point + price)
        ratio -= step
        point = center * exp(ratio)
        if step <= 1e-8:
            break
    return point, point / (point + price), _kl_distance(center, ratio)


@helper
def _likelihood_prox(target: float, center: float, price: float) -> tuple[float, float, float]:
    """The positive root of p^2 + (price - target) p = price * center."""
    half = (target - price) / 2
    if center == 0 or price == 0:
        point = max(2 * half, 0.0)
        rate = 1.0 * (point > 0)
    else:
        root = sqrt(half * half + price * center)
        point = half + root if half > 0 else price * center / (root - half)
        rate = point / (2 * root)
    if center == 0:
        return point, rate, point
    point = max(point, 1e-300)
    return point, rate, _kl_distance(point, log(center / point))


@inlined
def _prox(distance: int, target: float, center: float, price: float) -> tuple[float, float, float]:
    """The p >= 0 that minimises (p - target)^2 / 2 + price * d; its slope in the target; and d."""
    if distance == L1_DISTANCE:
        return _l1_prox(target, center, price)
    if distance == L2_DISTANCE:
        return _l2_prox(target, center, price)
    if distance == KL_DISTANCE:
        return _kl_prox(target, center, price)
    return _likelihood_prox(target, center, price)


@inlined
def _next_shift(shift: float, excess: float, slope: float, low: float, high: float) -> float:
    proposal = shift + excess / slope
    return proposal if low < proposal < high else (low + high) / 2


@inlined
def _weight(weights: Floats | None, entry: int) -> float:
    return 1.0 if weights is None else weights[entry]


@helper
def _onto_row(
    distance: int,
    weights: Floats | None,
    first: int,
    point: Floats,
    center: Floats,
    price: float,
    out: Floats,
) -> float:
    """Returns the row's distance. Its weights begin at `first`."""
    low, high = math.inf, -math.inf
    for entry in range(len(point)):
        entry_price = price * _weight(weights, first + entry)
        low = min(low, point[entry] - center[entry] - entry_price)
        high = max(high, point[entry] - center[entry] + entry_price)
    shift, total, spent = (low + high) / 2, 1.0, 0.0
    for _ in range(_MOST_STEPS):
        total = slope = spent = 0.0
        for entry in range(len(point)):
            weight, target = _weight(weights, first + entry), point[entry] - shift
            out[entry], rate, part = _prox(distance, target, center[entry], price * weight)
            total, slope, spent = total + out[entry], slope + rate, spent + weight * part
        low, high = (shift, high) if total > 1 else (low, shift)
        if abs(total - 1) <= 1e-14 or high - low <= 4 * EPSILON * abs(shift):
            break
        shift = _next_shift(shift, total - 1, slope, low, high)
    for entry in range(len(point)):
        out[entry] = out[entry] / total if total > 0 else center[entry]
    return spent


@helper
def _onto_rows(
    distance: int,
    weights: Floats | None,
    start: Ints,
    point: Floats,
    center: Floats,
    price: float,
    out: Floats,
) -> float:
    spent = 0.0
    for row in range(len(start) - 1):
        entries = slice(start[row], start[row + 1])
        spent += _onto_row(
            distance, weights, start[row], point[entries], center[entries], price, out[entries]
        )
    return spent


@compiled(seconds=2.5, per_unit=1e-3)
def onto_balls(
    distance: int,
    weights: Floats | None,
    groups: Ints,
    row_start: Ints,
    center: Floats,
    budgets: Floats,
    point: Floats,
    out: Floats,
) -> None:
    """Project each group of rows onto its ball.

    `groups` are offsets into the rows, and `budgets` are per row.
    """
    for group in range(len(groups) - 1):
        start, budget = row_start[groups[group] : groups[group + 1] + 1], budgets[groups[group]]
        spent = _onto_rows(distance, weights, start, point, center, 0.0, out)
        low, high, price = 0.0, math.inf, 0.01
        over, under, side = sqrt(spent) - sqrt(budget), 0.0, 0
        for _ in range(_MOST_STEPS if spent > budget > 0 else 0):  # the Illinois method
            spent = max(_onto_rows(distance, weights, start, point, center, price, out), 0.0)
            miss = sqrt(spent) - sqrt(budget)
            if miss > 0:
                low, over, under, side = price, miss, under / (2 if side > 0 else 1), 1
            else:
                high, under, over, side = price, miss, over / (2 if side < 0 else 1), -1
            if abs(miss) <= 1e-13 or high - low <= 1e-13 * low:
                break
            price = 4 * price if high == math.inf else low + (high - low) * over / (over - under)
        if spent > budget or budget == 0:
            share = budget / spent if budget > 0 else 0.0
            for entry in range(start[0], start[-1]):
                out[entry] = center[entry] + share * (out[entry] - center[entry])


onto_weighted_balls = variant(onto_balls, "weighted")


def onto_box(point: Floats, lower: Floats, upper: Floats, row_start: Ints) -> Floats:
    """Return the nearest kernel whose rows are distributions within the bounds."""
    out = np.empty(len(point))
    _onto_box(row_start, np.array(lower), np.array(upper), np.array(point), out)
    return out


@compiled(seconds=0.6, per_unit=2e-5)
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
