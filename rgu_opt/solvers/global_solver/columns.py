"""The scenario relaxation as a linear program with few rows and many implicit columns.

Rows are each scenario's flow equations, then the cuts. A column is one state playing one vertex
of a cell of its simplex, in every scenario at once, with each share at an end of its range.
Share i is x_i / (x_0 + ... + x_i), so that a new scenario leaves the older shares alone.
"""

import math
from typing import NamedTuple

import numpy as np

from rgu_opt.compiled.loops import helper, inlined
from rgu_opt.model.arrays import Bools, Floats, Ints

# What a place in the basis holds.
POINT, SLACK, DEPTH, SHORT, OVER = range(5)


class NodeLP(NamedTuple):
    state_start: Ints
    row_start: Ints
    successor: Ints
    discount: float
    cell_start: Ints  # states + 1 offsets into the cells
    point_start: Ints  # cells + 1 offsets into the points
    point_cell: Ints
    cell_state: Ints
    points: Floats  # (points, most actions)
    kernels: Floats  # (scenarios, most cells, entries)
    costs: Floats  # (cuts, most cells, rows); a cut says that its mean cost is at most 0
    cut_strategy: Ints
    soft: Bools  # per cut: whether the depth is measured against it
    largest_cost: Floats  # per cut
    right: Floats
    rounding: float  # of a reduced cost, relative to its terms
    allowed: Bools  # per cell
    low: Floats  # (states, scenarios)
    high: Floats


class ShareObjective(NamedTuple):
    """Minimise sign * (x_i - level * (x_0 + ... + x_i)) in a state; or nothing, with state -1."""

    state: int
    strategy: int
    sign: float
    level: float


@inlined
def share_cost(objective_: ShareObjective, strategy: int) -> float:
    if strategy > objective_.strategy:
        return 0.0
    return objective_.sign * (1.0 * (strategy == objective_.strategy) - objective_.level)


@helper
def advantages(
    lp: NodeLP, dual: Floats, objective_: ShareObjective, cell: int, out: Floats
) -> None:
    """out[scenario, action]: the reduced cost of a unit of that scenario's occupancy."""
    states, state = len(lp.cell_start) - 1, lp.cell_state[cell]
    slot, first = cell - lp.cell_start[state], lp.state_start[state]
    strategies, actions = len(lp.kernels), lp.state_start[state + 1] - first
    for strategy in range(strategies):
        kernel, values = lp.kernels[strategy, slot], dual[strategy * states :]
        own = (share_cost(objective_, strategy) if objective_.state == state else 0.0) - values[
            state
        ]
        for action in range(actions):
            total = 0.0
            for entry in range(lp.row_start[first + action], lp.row_start[first + action + 1]):
                at = np.uint64(entry)
                total += kernel[at] * values[np.uint32(lp.successor[at])]
            out[strategy, action] = own + lp.discount * total
    for cut in range(len(lp.soft)):
        weight = dual[strategies * states + cut]
        if weight != 0:
            costs, line = lp.costs[cut, slot], out[lp.cut_strategy[cut]]
            for action in range(actions):
                line[np.uint64(action)] -= weight * costs[np.uint64(first + action)]


@inlined
def _mean(lp: NodeLP, point: int, values: Floats, strategy: int, actions: int) -> float:
    total = 0.0
    for action in range(actions):
        at = np.uint64(action)
        total += lp.points[np.uint64(point), at] * values[np.uint64(strategy), at]
    return total


@helper
def cheapest(
    lp: NodeLP, dual: Floats, objective_: ShareObjective, state: int, work: Floats
) -> tuple[float, int]:
    """The least reduced cost among a state's columns, and its point."""
    actions = lp.state_start[state + 1] - lp.state_start[state]
    least, best, low, high = math.inf, -1, lp.low[state], lp.high[state]
    for cell in range(lp.cell_start[state], lp.cell_start[state + 1]):
        if not lp.allowed[cell]:
            continue
        advantages(lp, dual, objective_, cell, work)
        for point in range(lp.point_start[cell], lp.point_start[cell + 1]):
            cost = _mean(lp, point, work, 0, actions)
            for strategy in range(1, len(low)):
                rise = _mean(lp, point, work, strategy, actions) - cost
                cost += min(low[np.uint64(strategy)] * rise, high[np.uint64(strategy)] * rise)
            if cost < least:
                least, best = cost, point
    return least, best


@helper
def best_shares(
    lp: NodeLP, dual: Floats, objective_: ShareObjective, point: int, work: Floats, out: Floats
) -> None:
    state = lp.cell_state[lp.point_cell[point]]
    actions = lp.state_start[state + 1] - lp.state_start[state]
    advantages(lp, dual, objective_, lp.point_cell[point], work)
    cost, out[0] = _mean(lp, point, work, 0, actions), 1.0
    for strategy in range(1, len(out)):
        rise = _mean(lp, point, work, strategy, actions) - cost
        out[strategy] = lp.low[state, strategy] if rise > 0 else lp.high[state, strategy]
        cost += out[strategy] * rise


@helper
def write_column(lp: NodeLP, kind: int, which: int, shares: Floats, out: Floats) -> None:
    states, strategies = len(lp.cell_start) - 1, len(lp.kernels)
    for row in range(len(out)):
        out[row] = 1.0 * (
            kind == DEPTH and row >= strategies * states and lp.soft[row - strategies * states]
        )
    if kind != POINT:
        if kind != DEPTH:
            out[which] = -1.0 if kind == OVER else 1.0
        return
    state = lp.cell_state[lp.point_cell[which]]
    slot, first = lp.point_cell[which] - lp.cell_start[state], lp.state_start[state]
    rest = 1.0
    for strategy in range(strategies - 1, -1, -1):
        mass, base = rest * shares[strategy], strategy * states
        rest -= mass
        out[base + state] += mass
        for row in range(first, lp.state_start[state + 1]):
            played = mass * lp.points[which, row - first]
            if played == 0:
                continue
            for entry in range(lp.row_start[row], lp.row_start[row + 1]):
                moved = lp.discount * played * lp.kernels[strategy, slot, entry]
                out[base + lp.successor[entry]] -= moved
            for cut in range(len(lp.soft)):
                if lp.cut_strategy[cut] == strategy:
                    out[strategies * states + cut] += played * lp.costs[cut, slot, row]


@helper
def proved(lp: NodeLP, dual: Floats, objective_: ShareObjective, work: Floats) -> float:
    """No point of the relaxation takes the aim below this, whatever the dual is.

    Each scenario's occupancy sums to 1, so the least reduced cost is paid once for each.
    """
    states, strategies = len(lp.cell_start) - 1, len(lp.kernels)
    total = size = 0.0
    for row in range(strategies * states):
        total, size = total + dual[row] * lp.right[row], max(size, 2 * abs(dual[row]))
    for row in range(strategies * states, len(dual)):
        dual[row] = min(dual[row], 0.0)
        total += dual[row] * lp.right[row]
        size -= dual[row] * lp.largest_cost[row - strategies * states]
    least = math.inf
    for state in range(states):
        least = min(least, cheapest(lp, dual, objective_, state, work)[0])
    return total + strategies * (least - lp.rounding * (size + abs(objective_.sign)))
