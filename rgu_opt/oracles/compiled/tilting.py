"""Sweeps for a ball of a smooth divergence D: the L2 and KL sets.

A row tilted by t maximises `p . gain - D(p) / t`. Its gain rises with t at some slope, and its
divergence at t times that slope. Against a policy, each row is tilted in proportion to its
probability, and the common factor is found by Newton's method within a bracket.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from rgu_opt.compiled.loops import compiled, helper, helper_around, inlined
from rgu_opt.model.arrays import EPSILON, Floats, Ints
from rgu_opt.oracles.compiled.by_row import Sweeps, row_sweeps
from rgu_opt.oracles.compiled.steps import (
    NEGLIGIBLE,
    OUT_OF_REACH,
    Response,
    StageGame,
    Workspace,
    conclude,
    payoff,
    restore,
    soft_minimum,
    value_rows,
)

# (gains, center, the highest gain in reach, t, out) -> gain, divergence, slope. `gains` have
# mean 0 under the center, and t may be 0 or infinite.
Tilt = Callable[[Floats, Floats, float, float, Floats], tuple[float, float, float]]

# Of a returned row, and of the bound on it.
PRECISION = 32 * EPSILON
_MOST_STEPS = 120
_NEWTON_STEPS = 10  # after these, every other step halves the bracket
_WEIGHT, _TOP, _TILT, _SLOPE, _GAIN, _FIRST_SLOPE = range(6)  # lines of `Workspace.rows`


class TiltingSweeps(NamedTuple):
    by_row: Sweeps
    by_state: Sweeps


@inlined
def _next_scale(proposal: float, low: float, high: float, step: int) -> float:
    if high == math.inf:
        return min(proposal, 1e4 * low) if proposal > low else 16 * low
    if low < proposal < high and (step < _NEWTON_STEPS or step % 2 == 0):
        return proposal
    return math.sqrt(low) * math.sqrt(high) if low > 0 else high / 1e3


@helper
def _shrink(stage: StageGame, response: Response, row: int, share: float, gain: float) -> None:
    """Keep a share of the row's move: by convexity, at most that share of its divergence."""
    if share < 1:
        for entry in range(stage.row_start[row], stage.row_start[row + 1]):
            response.kernel[entry] += (1 - share) * (stage.center[entry] - response.kernel[entry])
    response.row_value[row] += share * gain


def tilting_sweeps(tilt: Tilt, reaches_zeros: bool) -> TiltingSweeps:
    @helper_around(tilt)
    def tilted(
        stage: StageGame, response: Response, base: int, row: int, amount: float, work: Workspace
    ) -> float:
        """Returns the divergence. Scratch space counts from the row `base`."""
        first, last, offset = stage.row_start[row], stage.row_start[row + 1], stage.row_start[base]
        gains, top = work.entries[0][first - offset : last - offset], work.rows[_TOP]
        given = stage.center[first:last], top[row - base], amount, response.kernel[first:last]
        gain, divergence, slope = tilt(gains, *given)
        work.rows[_GAIN, row - base], work.rows[_SLOPE, row - base] = gain, slope
        work.rows[_TILT, row - base] = amount
        return divergence

    @helper_around(tilt)
    def prepare(
        stage: StageGame, response: Response, base: int, row: int, work: Workspace
    ) -> float:
        """Value the row at the center, and list its gains. Returns its largest payoff."""
        gains, offset = work.entries[0], stage.row_start[base]
        mean, top, size = 0.0, -math.inf, 0.0
        for entry in range(stage.row_start[row], stage.row_start[row + 1]):
            gains[entry - offset] = value = payoff(stage, entry)
            mean += stage.center[entry] * value
            if reaches_zeros or stage.center[entry] > 0:
                top, size = max(top, value), max(size, abs(value))
        for entry in range(stage.row_start[row], stage.row_start[row + 1]):
            gains[entry - offset] -= mean
        response.row_value[row], response.moved[row] = stage.row_cost[row] + mean, True
        work.rows[_TOP, row - base] = top - mean
        tilted(stage, response, base, row, 0.0, work)
        work.rows[_FIRST_SLOPE, row - base] = work.rows[_SLOPE, row - base]
        return size

    @helper_around(tilt)
    def spend(
        stage: StageGame, response: Response, first: int, last: int, budget: float, work: Workspace
    ) -> float:
        """The worst kernel for the rows' weights. Returns how much worse another could be."""
        weight, rows = work.rows[_WEIGHT], work.rows
        ceiling = curvature = size = 0.0
        for place in range(last - first):
            if weight[place] > 0:
                size += weight[place] * prepare(stage, response, first, first + place, work)
                ceiling += weight[place] * rows[_TOP, place]
                curvature += weight[place] ** 2 * rows[_SLOPE, place]
            else:
                restore(stage, response, first + place)
        if budget == 0 or ceiling <= NEGLIGIBLE:
            return max(ceiling, 0.0) if budget > 0 else 0.0
        low, high = budget / ceiling, math.inf  # divergence <= tilt * gain
        scale = max(math.sqrt(2 * budget / max(curvature, 1e-20 * ceiling**2, 1e-300)), low)
        share = gain = 0.0
        for step in range(_MOST_STEPS):
            gain = spent = curvature = 0.0
            for place in range(last - first):
                if weight[place] > 0:
                    spent += tilted(
                        stage, response, first, first + place, scale * weight[place], work
                    )
                    gain += weight[place] * rows[_GAIN, place]
                    curvature += weight[place] ** 2 * rows[_SLOPE, place]
            ceiling = min(ceiling, gain + (budget - spent) / scale)  # weak duality
            share = budget / spent if spent > budget else 1.0
            low, high = (low, scale) if spent > budget else (scale, high)
            if ceiling - share * gain <= 4 * EPSILON * size or high <= low * (1 + 4 * EPSILON):
                break
            # The root of the divergence is nearly linear in the tilt.
            change = 2 * (math.sqrt(budget * spent) - spent) / (scale * curvature)
            scale = _next_scale(scale + change, low, high, step)
        for place in range(last - first):
            if weight[place] > 0:
                _shrink(stage, response, first + place, share, rows[_GAIN, place])
        return max(ceiling - share * gain, 0.0)

    @helper_around(tilt)
    def worst_row(
        stage: StageGame, radii: Floats, row: int, response: Response, work: Workspace
    ) -> tuple[float, float]:
        work.rows[_WEIGHT, 0] = 1.0
        slack = spend(stage, response, row, row + 1, radii[row], work)
        return response.row_value[row], response.row_value[row] + slack

    def respond(
        states: Ints,
        work: Workspace,
        stage: StageGame,
        radii: Floats,
        policy: Floats,
        response: Response,
    ) -> None:
        for state in states:
            first, last = stage.state_start[state], stage.state_start[state + 1]
            for row in range(first, last):
                work.rows[_WEIGHT, row - first] = policy[row]
            slack, total = spend(stage, response, first, last, radii[first], work), 0.0
            for row in range(first, last):
                if policy[row] > 0:
                    total += policy[row] * response.row_value[row]
            response.upper[state] = total + slack
            conclude(stage, response, state, total)

    @helper_around(tilt)
    def lift(
        stage: StageGame,
        response: Response,
        base: int,
        row: int,
        rise: float,
        soft: float,
        work: Workspace,
    ) -> float:
        """Tilt a row until gain + soft * log(tilt) = rise. Returns its divergence."""
        rows, place = work.rows, row - base
        top, amount = rows[_TOP, place], rows[_TILT, place]
        low, high = 0.0, math.inf
        if soft > 0:
            low, high = math.exp(min((rise - top) / soft, 300.0)), math.exp(min(rise / soft, 300.0))
        elif rise >= top or rise <= 0:
            return tilted(stage, response, base, row, math.inf if rise >= top else 0.0, work)
        if high <= 1e-300 or high <= low * (1 + 4 * EPSILON):
            return tilted(stage, response, base, row, high, work)
        if 0 < amount < math.inf:  # a Newton step from the last level's tilt
            miss = rise - rows[_GAIN, place] - (soft * math.log(amount) if soft > 0 else 0.0)
            amount += miss / (rows[_SLOPE, place] + soft / amount)
        if not low < amount < high:
            amount = max(
                min(max(rise, soft) / max(rows[_FIRST_SLOPE, place], 1e-3 * top**2), high), low
            )
        divergence = 0.0
        for step in range(_MOST_STEPS):
            divergence = tilted(stage, response, base, row, amount, work)
            offset = soft * math.log(amount) if soft > 0 else 0.0
            miss, slope = rise - rows[_GAIN, place] - offset, rows[_SLOPE, place]
            low, high = (amount, high) if miss > 0 else (low, amount)
            if abs(miss) <= 16 * EPSILON * (top + abs(offset)) or high <= low * (1 + 4 * EPSILON):
                break
            change = miss / (slope * amount + soft)
            proposal = amount * (math.exp(change) if soft > slope * amount else 1 + change)
            amount = _next_scale(proposal, low, high, step)
        return divergence

    @helper_around(tilt)
    def raise_level(
        stage: StageGame,
        response: Response,
        state: int,
        budget: float,
        soft: float,
        work: Workspace,
    ) -> bool:
        """Lift the rows to one level. True if the policy is then in proportion to their tilts."""
        first, last = stage.state_start[state], stage.state_start[state + 1]
        rows, value = work.rows, response.row_value
        cheapest = value_rows(stage, response, state, True)
        base = value[cheapest]
        for row in range(first, last):
            rows[_WEIGHT, row - first], rows[_TILT, row - first] = row == cheapest, 0.0
        # With the whole budget on the cheapest row, the level is too high, or right.
        spend(stage, response, first, last, budget, work)
        high, alone = value[cheapest] - base, rows[_TILT, cheapest - first]
        rivals = 0
        for row in range(first, last):
            rivals += row != cheapest and value[row] - base <= high + OUT_OF_REACH * soft
        if rivals == 0 or budget == 0:
            return False
        value[cheapest], reach, cap, size = base, high + OUT_OF_REACH * soft, math.inf, 0.0
        for row in range(first, last):
            rows[_WEIGHT, row - first] = value[row] - base <= reach
            if rows[_WEIGHT, row - first] > 0:
                if row != cheapest:
                    size = max(size, prepare(stage, response, first, row, work))
                value[row] = max(value[row], base)
                cap = min(cap, value[row] - base + max(rows[_TOP, row - first], 0.0))
        # A row that is at its top but for rounding caps the level, and must be seen to.
        capped = cap - high <= 64 * EPSILON * (abs(base) + cap + size)
        low, level = 0.0, cap if capped else high
        if soft > 0:
            # Levels count log(tilt), so no first guess is sure to be high enough.
            low, level, high = -math.inf, high + soft * math.log(max(alone, 1e-100)), math.inf
        stride, spent = soft + abs(cap), 0.0
        for step in range(_MOST_STEPS):
            spent = rate = left = 0.0
            for place in range(last - first):
                if rows[_WEIGHT, place] > 0:
                    rise = level - (value[first + place] - base)
                    if soft == 0 and level >= value[first + place] - base + rows[_TOP, place]:
                        rise = math.inf
                    spent += lift(stage, response, first, first + place, rise, soft, work)
                    amount, slope = rows[_TILT, place], rows[_SLOPE, place]
                    rate += amount if soft == 0 else amount**2 * slope / (amount * slope + soft)
                    left = max(left, rows[_TOP, place] - rows[_GAIN, place])
            if spent <= budget and (left <= 8 * EPSILON * size or (soft == 0 and step == 0)):
                break
            low, high = (low, level) if spent > budget else (level, high)
            roundoff = 16 * EPSILON * (abs(level) + soft + cap)
            if abs(spent - budget) <= 1e-14 * budget or high - low <= roundoff:
                break
            change = 2 * (math.sqrt(budget * spent) - spent) / rate
            if soft > 0:
                change = math.log(budget / spent) * spent / rate
            if abs(change) <= roundoff and rate < math.inf and abs(spent - budget) <= 1e-9 * budget:
                break
            if high - low == math.inf:
                level += change if abs(change) < stride else math.copysign(stride, budget - spent)
                stride *= 2
            elif low < level + change < high and (step < _NEWTON_STEPS or step % 2 == 0):
                level += change
            else:
                level = (low + high) / 2
        share = budget / spent if spent > budget else 1.0
        for place in range(last - first):
            if rows[_WEIGHT, place] > 0:
                _shrink(stage, response, first + place, share, rows[_GAIN, place])
        return soft == 0 or spent >= budget * (1 - 1e-9)

    def update(
        states: Ints,
        work: Workspace,
        stage: StageGame,
        radii: Floats,
        entropy: float,
        policy: Floats,
        response: Response,
    ) -> None:
        tilts = work.rows[_TILT]
        for state in states:
            first, last = stage.state_start[state], stage.state_start[state + 1]
            by_tilt = raise_level(stage, response, state, radii[first], entropy, work)
            value = soft_minimum(response.row_value[first:last], entropy, policy[first:last])
            conclude(stage, response, state, value)
            total = 0.0
            for place in range(last - first):
                tilts[place] = min(tilts[place], 1e300)  # a row that can rise no more is played
                total += tilts[place]
            if by_tilt and total > 0:
                for place in range(last - first):
                    share = tilts[place] / total
                    policy[first + place] = share if share > 1e-100 else 0.0

    return TiltingSweeps(row_sweeps(worst_row), Sweeps(compiled(respond), compiled(update)))
