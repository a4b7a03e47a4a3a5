"""Nature's response where each state sets shared parameters for itself.

In a state, the policy's payoff is a constant plus slopes . t, which `region.py` maximises.
"""

from typing import NamedTuple

from rgu_opt.model.region import Region
from rgu_opt.oracles.compiled.region import highest_in_part
from rgu_opt.oracles.compiled.steps import conclude, payoff, restore
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.compiling.loops import compiled, inlined


class Directions(NamedTuple):
    """The terms of each entry's probability, and the parts of the region that each state uses."""

    term_start: Ints  # entries + 1 offsets into the terms
    parameter: Ints
    amount: Floats
    nominal: Floats  # per entry
    use_start: Ints  # states + 1 offsets into the uses
    part: Ints  # per use


class RoundingSizes(NamedTuple):
    """What a bound's rounding is charged on. It is more than the checker charges."""

    rate: float
    reach: Floats  # per parameter
    of_shift: Floats  # per part
    of_price: Floats


class StatewiseWorkspace(NamedTuple):
    slopes: Floats  # per parameter
    point: Floats
    region: Floats


@inlined
def _add_slopes(
    stage: StageGame, terms: Directions, reach: Floats, row: int, weight: float, slopes: Floats
) -> tuple[float, float]:
    """Returns the row's weighted nominal payoff, and the size of the terms."""
    mean = size = 0.0
    for entry in range(stage.row_start[row], stage.row_start[row + 1]):
        mean += terms.nominal[entry] * weight * payoff(stage, entry)
    for entry in range(stage.row_start[row], stage.row_start[row + 1]):
        gain = weight * payoff(stage, entry)
        size += terms.nominal[entry] * abs(gain)
        for term in range(terms.term_start[entry], terms.term_start[entry + 1]):
            slopes[terms.parameter[term]] += terms.amount[term] * (gain - mean)
            size += abs(terms.amount[term]) * (abs(gain) + abs(mean)) * reach[terms.parameter[term]]
    return mean, size


@inlined
def _move_row(
    stage: StageGame, terms: Directions, row: int, point: Floats, kernel: Floats
) -> float:
    """Write the row at these parameters, and return its expected payoff."""
    first, last, left = stage.row_start[row], stage.row_start[row + 1], 1.0
    for entry in range(first, last):
        kernel[entry] = 0.0
        for term in range(terms.term_start[entry], terms.term_start[entry + 1]):
            kernel[entry] += terms.amount[term] * point[terms.parameter[term]]
        left -= kernel[entry]
    left, total, value = 0.0 if abs(left) < 1e-9 else left, 0.0, 0.0
    for entry in range(first, last):
        kernel[entry] = max(kernel[entry] + left * terms.nominal[entry], 0.0)
        total += kernel[entry]
    for entry in range(first, last):
        kernel[entry] /= total
        value += kernel[entry] * payoff(stage, entry)
    return value


@compiled(seconds=5.0, per_unit=5e-5, speedup=2000)
def respond_by_state(
    states: Ints,
    work: StatewiseWorkspace,
    stage: StageGame,
    terms: Directions,
    region: Region,
    sizes: RoundingSizes,
    policy: Floats,
    response: Response,
    duals: Floats,
) -> None:
    """`duals` gets the price and the shift of each use."""
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        for use in range(terms.use_start[state], terms.use_start[state + 1]):
            for i in range(region.start[terms.part[use]], region.start[terms.part[use] + 1]):
                work.slopes[i] = 0.0
        upper = size = lower = 0.0
        for row in range(first, last):
            if policy[row] > 0:
                mean, row_size = _add_slopes(
                    stage, terms, sizes.reach, row, policy[row], work.slopes
                )
                upper, size = upper + mean + policy[row] * stage.row_cost[row], size + row_size
        for use in range(terms.use_start[state], terms.use_start[state + 1]):
            part = terms.part[use]
            price, shift, bound = highest_in_part(
                region, part, work.slopes, work.point, work.region
            )
            duals[2 * use], duals[2 * use + 1], upper = price, shift, upper + bound
            size += abs(shift) * sizes.of_shift[part] + price * sizes.of_price[part]
        for row in range(first, last):
            if policy[row] > 0:
                value = _move_row(stage, terms, row, work.point, response.kernel)
                response.row_value[row], response.moved[row] = stage.row_cost[row] + value, True
                lower += policy[row] * response.row_value[row]
            else:
                restore(stage, response, row)
        response.upper[state] = max(upper + sizes.rate * size, lower)
        conclude(stage, response, state, lower)
