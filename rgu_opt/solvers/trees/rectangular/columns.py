"""A node's relaxation as a linear program with few rows and many implicit columns.

The rows are each strategy's flow equations, and then the cuts. A column is a unit of one state's
occupancy, pooled over the strategies. It plays one vertex of one cell, and divides itself among the
strategies by shares that are each at an end of their range. Share i is x_i / (x_0 + ... + x_i), so
that a new strategy leaves the older shares alone.

For duals v_i of the flow equations and prices y of the cuts, strategy i's part of a column in
state s has the reduced cost

    r_i = vertex . (discount P_i v_i + sum of y c over its cuts) - v_i(s).

The whole column's is linear in each share, so the best shares follow one by one. Each strategy's
occupancy has a known mass, so for *any* duals, with y >= 0,

    objective >= v . source - y . limits + strategies * mass * (least reduced cost of any column).

This is the Lagrangian bound of column generation (Desrosiers and Luebbecke, A Primer in Column
Generation, 2005). It is all that a proof uses, so the simplex method need not be trusted.
"""

import math
from typing import NamedTuple

from rgu_opt.support.arrays import Bools, Floats, Ints
from rgu_opt.support.compiling.loops import helper, inlined
from rgu_opt.support.compiling.primitives import unsigned

# The kinds of column. The last two are artificial: +1 or -1 in one row.
VERTEX, SLACK, GAP, ARTIFICIAL, SURPLUS = range(5)


class NodeLP(NamedTuple):
    """The data from which the program's columns are generated."""

    state_start: Ints
    row_start: Ints
    successor: Ints
    discount: float
    mass: float  # of one strategy's occupancy
    exact_mass: bool  # False: `mass` is only a limit
    # 1 where the flow equations have no source. The sum of the occupancy is then added to the first
    # state's equation, whose right side becomes 1.
    restart: float
    cell_start: Ints  # states + 1 offsets into the cells
    vertex_start: Ints  # cells + 1 offsets into the vertices
    vertex_cell: Ints
    cell_state: Ints
    vertices: Floats  # (vertices, most actions)
    kernels: Floats  # (strategies, most cells, entries), with 0 where the flow stops
    cut_costs: Floats  # (cuts, most cells, rows), less the cut's limit
    cut_strategy: Ints
    measures_gap: Bools  # per cut: whether the gap's column is in it
    cut_size: Floats  # of the terms in its costs
    right: Floats
    rounding: float  # of a reduced cost, relative to its terms
    allowed: Bools  # per cell
    low: Floats  # (states, strategies): the ranges of the shares
    high: Floats


class ShareObjective(NamedTuple):
    """sign * (x_i - level * (x_0 + ... + x_i)) in one state, for strategy i. State -1 means none.

    Where that cannot be negative, the share lies on the side `sign` of `level`.
    """

    state: int
    strategy: int
    sign: float
    level: float


@inlined
def share_cost(share: ShareObjective, strategy: int) -> float:
    """Return a strategy's cost in the objective that tightens one share."""
    if strategy > share.strategy:
        return 0.0
    return share.sign * (1.0 * (strategy == share.strategy) - share.level)


@helper
def _price_actions(
    lp: NodeLP, dual: Floats, share: ShareObjective, cell: int, reduced: Floats
) -> None:
    """Write reduced[strategy, action], for a unit of that strategy's occupancy."""
    states, state = len(lp.cell_start) - 1, lp.cell_state[cell]
    slot, first = cell - lp.cell_start[state], lp.state_start[state]
    strategies, actions = len(lp.kernels), lp.state_start[state + 1] - first
    row_start, successor = lp.row_start, lp.successor
    for strategy in range(strategies):
        kernel, values = lp.kernels[strategy, slot], dual[strategy * states :]
        amount = (share_cost(share, strategy) if share.state == state else 0.0) - values[state]
        amount -= lp.restart * values[0]
        for action in range(actions):
            total = 0.0
            for entry in range(row_start[first + action], row_start[first + action + 1]):
                at = unsigned(entry)
                total += kernel[at] * values[unsigned(successor[at])]
            reduced[strategy, action] = amount + lp.discount * total
    for cut in range(len(lp.cut_strategy)):
        weight = dual[strategies * states + cut]
        if weight != 0:
            costs, line = lp.cut_costs[cut, slot], reduced[lp.cut_strategy[cut]]
            for action in range(actions):
                line[unsigned(action)] -= weight * costs[unsigned(first + action)]


@inlined
def _at_vertex(lp: NodeLP, vertex: int, reduced: Floats, strategy: int, actions: int) -> float:
    total, policy, line = 0.0, unsigned(vertex), unsigned(strategy)
    for action in range(actions):
        at = unsigned(action)
        total += lp.vertices[policy, at] * reduced[line, at]
    return total


@helper
def cheapest_column(
    lp: NodeLP, dual: Floats, share: ShareObjective, state: int, reduced: Floats
) -> tuple[float, int]:
    """The least reduced cost among a state's columns, and its vertex."""
    actions = lp.state_start[state + 1] - lp.state_start[state]
    least, best, low, high = math.inf, -1, lp.low[state], lp.high[state]
    for cell in range(lp.cell_start[state], lp.cell_start[state + 1]):
        if not lp.allowed[cell]:
            continue
        _price_actions(lp, dual, share, cell, reduced)
        for vertex in range(lp.vertex_start[cell], lp.vertex_start[cell + 1]):
            cost = _at_vertex(lp, vertex, reduced, 0, actions)
            for strategy in range(1, len(low)):
                rise = _at_vertex(lp, vertex, reduced, strategy, actions) - cost
                cost += min(low[unsigned(strategy)] * rise, high[unsigned(strategy)] * rise)
            if cost < least:
                least, best = cost, vertex
    return least, best


@helper
def best_shares(
    lp: NodeLP, dual: Floats, share: ShareObjective, vertex: int, reduced: Floats, out: Floats
) -> None:
    """Write the strategies' shares that make a vertex's column the cheapest."""
    state = lp.cell_state[lp.vertex_cell[vertex]]
    actions = lp.state_start[state + 1] - lp.state_start[state]
    _price_actions(lp, dual, share, lp.vertex_cell[vertex], reduced)
    cost, out[0] = _at_vertex(lp, vertex, reduced, 0, actions), 1.0
    for strategy in range(1, len(out)):
        rise = _at_vertex(lp, vertex, reduced, strategy, actions) - cost
        out[strategy] = lp.low[state, strategy] if rise > 0 else lp.high[state, strategy]
        cost += out[strategy] * rise


@helper
def write_column(lp: NodeLP, kind: int, which: int, shares: Floats, out: Floats) -> None:
    """Write one column: of a vertex, or of the slack or the artificial variable of a row."""
    states, strategies = len(lp.cell_start) - 1, len(lp.kernels)
    flows = strategies * states
    for row in range(len(out)):
        out[row] = 1.0 if kind == GAP and row >= flows and lp.measures_gap[row - flows] else 0.0
    if kind != VERTEX:
        if kind != GAP:
            out[which] = -1.0 if kind == SURPLUS else 1.0
        return
    state = lp.cell_state[lp.vertex_cell[which]]
    slot, first = lp.vertex_cell[which] - lp.cell_start[state], lp.state_start[state]
    rest = 1.0
    for strategy in range(strategies - 1, -1, -1):
        mass, base = rest * shares[strategy], strategy * states
        rest -= mass
        out[base + state] += mass
        out[base] += lp.restart * mass
        for row in range(first, lp.state_start[state + 1]):
            played = mass * lp.vertices[which, row - first]
            if played == 0:
                continue
            for entry in range(lp.row_start[row], lp.row_start[row + 1]):
                out[base + lp.successor[entry]] -= (
                    lp.discount * played * lp.kernels[strategy, slot, entry]
                )
            for cut in range(len(lp.cut_strategy)):
                if lp.cut_strategy[cut] == strategy:
                    out[flows + cut] += played * lp.cut_costs[cut, slot, row]


@helper
def lagrangian_bound(lp: NodeLP, dual: Floats, share: ShareObjective, reduced: Floats) -> float:
    """No point with a gap of 0 or more takes `share` below this, whatever the dual is.

    A cut's dual of the wrong sign is set to 0 first.
    """
    states, strategies = len(lp.cell_start) - 1, len(lp.kernels)
    total = size = 0.0
    for row in range(strategies * states):
        total, size = (
            total + dual[row] * lp.right[row],
            max(size, (2 + lp.restart) * abs(dual[row])),
        )
    for row in range(strategies * states, len(dual)):
        dual[row] = min(dual[row], 0.0)
        total += dual[row] * lp.right[row]
        size -= dual[row] * lp.cut_size[row - strategies * states]
    least = math.inf
    for state in range(states):
        least = min(least, cheapest_column(lp, dual, share, state, reduced)[0])
    if not lp.exact_mass:
        least = min(least, 0.0)
    return total + strategies * lp.mass * (least - lp.rounding * (size + abs(share.sign)))
