"""The point of a region at which a linear function is highest.

At a price of distance, and a shift that keeps a law's sum, each parameter has a closed form:

    t_i = argmax over [lower_i, upper_i] of  (gain_i - shift) t - price * distance_i(t).

Each multiplier is found by cutting planes. Two points lie on either side of its constraint, and the
next multiplier is the one at which they tie. Their mixture meets the constraint exactly (Kelley,
1960).
"""

import numpy as np

from rgu_opt.model.region import (
    BAND,
    KL_BALL,
    L1_BALL,
    L2_BALL,
    LIKELIHOOD_BALL,
    Region,
    RegionPart,
)
from rgu_opt.oracles.compiled.band_law import worst_law_in_band
from rgu_opt.oracles.compiled.likely_law import worst_likely_law
from rgu_opt.support.arrays import Floats
from rgu_opt.support.compiling.loops import compiled, helper, inlined
from rgu_opt.support.compiling.primitives import exp, log

_MOST_CUTS = 70
_TIE = 2e-15  # of the sizes of the terms


@helper
def _distance(region: RegionPart, point: Floats) -> float:
    total = 0.0
    for i in range(len(point)):
        change = point[i] - region.center[i]
        if region.ball == L1_BALL:
            total += region.weights[i] * abs(change)
        elif region.ball == L2_BALL:
            total += change * change
        elif region.ball == KL_BALL:
            total += (point[i] * log(point[i] / region.center[i]) if point[i] > 0 else 0.0) - change
        elif region.ball == LIKELIHOOD_BALL:
            center = region.center[i]
            total += (center * log(center / max(point[i], 1e-300)) if center > 0 else 0.0) + change
    return total


@helper
def _sums(gain: Floats, point: Floats) -> tuple[float, float, float]:
    """Of the gains, of their absolute values, and of the point itself."""
    value, size, total = 0.0, 0.0, 0.0
    for i in range(len(point)):
        value += gain[i] * point[i]
        size += abs(gain[i] * point[i])
        total += point[i]
    return value, size, total


@helper
def _mix(first: Floats, second: Floats, share: float, found: Floats) -> None:
    share = min(max(share, 0.0), 1.0)
    for i in range(len(found)):
        found[i] = first[i] + share * (second[i] - first[i]) if share < 1 else second[i]


@helper
def _unconstrained(
    region: RegionPart, gain: Floats, price: float, shift: float, found: Floats
) -> None:
    for i in range(len(found)):
        net, best = gain[i] - shift, region.center[i]
        if price > 0 and region.ball == L2_BALL:
            best += net / (2 * price)
        elif price > 0 and region.ball == KL_BALL:
            best *= exp(min(net / price, 700.0))
        elif price > 0 and region.ball == LIKELIHOOD_BALL:
            best = best * price / (price - net) if net < price else region.upper[i]
        elif abs(net) > price * region.weights[i]:
            best = region.upper[i] if net > 0 else region.lower[i]
        found[i] = min(max(best, region.lower[i]), region.upper[i])


@helper
def _at_price(region: RegionPart, gain: Floats, price: float, found: Floats, work: Floats) -> float:
    """Returns the shift."""
    if not region.is_law:
        _unconstrained(region, gain, price, 0.0, found)
        return 0.0
    short, full, shift = work[0][: len(gain)], work[1][: len(gain)], 0.0
    _mix(region.lower, region.lower, 0.0, short)
    _mix(region.upper, region.upper, 0.0, full)
    low, _, low_sum = _sums(gain, short)
    high, _, high_sum = _sums(gain, full)
    low, high = low - price * _distance(region, short), high - price * _distance(region, full)
    for _ in range(_MOST_CUTS):
        if high_sum - low_sum < 1e-14:
            break
        shift = (high - low) / (high_sum - low_sum)
        _unconstrained(region, gain, price, shift, found)
        value, size, total = _sums(gain, found)
        paid = price * _distance(region, found)
        if value - paid - low - shift * (total - low_sum) <= _TIE * (size + paid + abs(shift)):
            break
        if total > 1:
            high, high_sum = value - paid, total
        else:
            low, low_sum = value - paid, total
        _mix(found, found, 0.0, full if total > 1 else short)
    _mix(short, full, (1 - low_sum) / (high_sum - low_sum) if high_sum > low_sum else 0.0, found)
    return shift


@helper
def _by_cutting_planes(
    region: RegionPart, gain: Floats, found: Floats, work: Floats
) -> tuple[float, float, float]:
    count = len(gain)
    near, far, price = work[2][:count], work[3][:count], 0.0
    shift = _at_price(region, gain, price, found, work)
    far_distance = _distance(region, found)
    if far_distance > region.budget:
        _mix(found, found, 0.0, far)
        _at_price(region, work[4][:count], 1.0, near, work)
        near_distance, high = _distance(region, near), _sums(gain, far)[0]
        low = _sums(gain, near)[0]
        for _ in range(_MOST_CUTS):
            if not far_distance > near_distance:
                break
            price = max(high - low, 0.0) / (far_distance - near_distance)
            shift = _at_price(region, gain, price, found, work)
            value, size, _ = _sums(gain, found)
            distance = _distance(region, found)
            if value - low - price * (distance - near_distance) <= _TIE * (size + price):
                break
            if distance > region.budget:
                high, far_distance = value, distance
            else:
                low, near_distance = value, distance
            _mix(found, found, 0.0, far if distance > region.budget else near)
        spare, apart = region.budget - near_distance, far_distance - near_distance
        _mix(near, far, spare / apart if apart > 0 else 0.0, found)
    _unconstrained(region, gain, price, shift, far)
    value, _, total = _sums(gain, far)
    bound = value + shift * (1 - total) + price * (region.budget - _distance(region, far))
    return price, shift, bound


@inlined
def _in_box(region: RegionPart, point: Floats) -> bool:
    inside = True
    for i in range(len(point)):
        inside &= region.lower[i] <= point[i] <= region.upper[i]
    return inside


@helper
def highest_in_part(
    region: Region, place: int, gains: Floats, point: Floats, work: Floats
) -> tuple[float, float, float]:
    """Write one part of the point. Return its price, its shift, and the bound that they prove."""
    columns = slice(region.start[place], region.start[place + 1])
    gain, found, ball = gains[columns], point[columns], region.balls[place]
    part = RegionPart(
        region.center[columns],
        region.lower[columns],
        region.upper[columns],
        region.weights[columns],
        region.budgets[place],
        ball,
        region.is_law,
    )
    if ball == BAND:
        return 0.0, 0.0, worst_law_in_band(gain, part.lower, part.upper, found)
    if ball == LIKELIHOOD_BALL:
        _, bound, price = worst_likely_law(gain, part.center, part.budget, found)
        if _in_box(part, found):
            return price, bound, bound
    return _by_cutting_planes(part, gain, found, work)


def region_workspace(region: Region) -> Floats:
    """Return the arrays that `highest_in_part` works in. The last stays 0."""
    return np.zeros((5, np.diff(region.start).max()))


@compiled(seconds=3.0, per_unit=3e-4, work=lambda _, gains, *others: gains.size, speedup=1500)
def _highest(region: Region, gains: Floats, points: Floats, work: Floats) -> None:
    for line in range(len(gains)):
        for place in range(len(region.balls)):
            highest_in_part(region, place, gains[line], points[line], work)


def highest_points(region: Region, gains: Floats) -> Floats:
    """Return the point of the region at which each line of `gains` is highest."""
    points = np.empty(gains.shape)
    _highest(region, np.array(gains, order="C"), points, region_workspace(region))
    return points
