"""The compiled loops around nature's own sweep, which serve every set.

A *query* is a node with a budget. It borrows a *slot*, which is a copy of its state. `fill` writes
each move's payoff into the slot, nature's sweep plays the game there, and `collect` reads it off.
"""

import math
from typing import NamedTuple

from rgu_opt.checker.tails.lookups import PAYOFF_ROUNDING, Ending, ValueTable
from rgu_opt.model.running_total import budget_after, last_at_most
from rgu_opt.oracles.stage import NEGLIGIBLE, Response, StageGame
from rgu_opt.problem.tails.goals import EXCESS, FROM
from rgu_opt.problem.tails.product import Layer
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.compiling.loops import compiled, inlined
from rgu_opt.support.compiling.primitives import unsigned

_ROUNDING = 4 * PAYOFF_ROUNDING  # more than the checker charges


class Queries(NamedTuple):
    """Those of one call, with their places among all the step's queries."""

    place: Ints
    node: Ints
    budget: Floats
    slot: Ints
    moves: int


class StepCosts(NamedTuple):
    """The step's own model, with what its entries pay."""

    state_start: Ints
    row_start: Ints
    cost: Floats
    linear: Floats  # empty if there is none
    discount: Floats  # per state
    scale: float
    slack: float  # of a budget's update, with the side's sign
    side: int
    tie_break: float  # a slight weight on the total, which decides where no tail is at stake


class Collected(NamedTuple):
    """What `collect` writes. An array that is empty is not wanted."""

    value: Floats
    enough: Floats  # for a run without end: the value that would just pass the checker
    start: Ints  # per query: its offset into the next three
    share: Floats
    row_value: Floats  # with the shares
    kernel: Floats


@inlined
def _at_end(ending: Ending, budget: float, is_line: bool, side: int) -> float:
    paid = size = 0.0
    for term in range(len(ending.pays)):
        passed = -(budget + ending.offsets[term])
        if ending.pays[term] == EXCESS:
            payment = passed if is_line else max(passed, 0.0)
        else:
            happens = passed > 0 or (passed == 0 and ending.pays[term] == FROM)
            payment = 1.0 if happens and not is_line else 0.0
        paid, size = (
            paid + ending.weights[term] * payment,
            size + ending.weights[term] * abs(payment),
        )
    return paid + side * _ROUNDING * size


@inlined
def _charged(value: float, charge: float, side: int) -> float:
    """A value that is not charged stays as it is, so that a cycle at no cost is exact."""
    if charge == 0:
        return value
    return value + side * (charge + _ROUNDING * (abs(value) + abs(charge)))


@inlined
def _between(
    points: Floats, values: Floats, ending: Ending, left: int, last: int, budget: float, side: int
) -> float:
    """As `looked_up`, for a budget that hits no point."""
    point, value, right = points[unsigned(left)], values[unsigned(left)], unsigned(left + 1)
    if side < 0:
        charge = ending.slope * budget
        if point > -math.inf:
            charge = ending.slope * (budget - point) + ending.jump
        value = _charged(value, charge, -1)
        return value if value > values[right] else values[right]
    if point > budget:
        value = _charged(value, ending.slope * (point - budget), 1)
        return max(value, ending.ceiling * (1 + _ROUNDING))
    if left == last or ending.jump > 0:
        return value
    other = _charged(values[right], ending.slope * (points[right] - budget), 1)
    return value if value < other else other


@inlined
def _fill_row(
    step: StepCosts,
    ending: Ending,
    ahead: ValueTable,
    budget: float,
    discount: float,
    begin: int,
    following: Ints,
    hints: Ints,
    payoffs: Floats,
) -> float:
    """Return the size of the row's largest payoff. The last three arrays are the row's own."""
    (start, points, values), side, size = ahead, step.side, 0.0
    is_top, is_line, is_exact = budget == math.inf, budget == -math.inf, step.slack == 0
    budget, is_plain = 0.0 if is_top or is_line else budget, not (is_top or is_line)
    costs, linear, scale, tie_break = (
        step.cost[begin:],
        step.linear[begin:],
        step.scale,
        step.tie_break,
    )
    for move in range(len(payoffs)):
        cost, node = scale * costs[move], following[move]
        left = budget - cost if is_exact else budget_after(budget, cost, discount, step.slack)
        if node < 0:
            value = 0.0 if is_top else _at_end(ending, left, is_line, side)
        else:
            first, last = start[unsigned(node)], start[unsigned(node + 1)] - 1
            if is_plain:
                # A state's budgets come in order, so the last place found is seldom far off.
                near = min(max(hints[move], first), last)
                near += (near < last) & (points[unsigned(min(near + 1, last))] <= left)
                if points[unsigned(near)] == left:
                    value = values[unsigned(near)]
                else:
                    if points[unsigned(near)] > left:
                        near = last_at_most(points, first, near, left)
                    elif near < last and points[unsigned(near + 1)] <= left:
                        near = last_at_most(points, near + 1, last + 1, left)
                    value = values[unsigned(near)]
                    if points[unsigned(near)] != left:
                        value = _between(points, values, ending, near, last, left, side)
                hints[move] = near
            else:
                value = values[last] if is_top else _charged(values[first], ending.slope * left, -1)
        paid = tie_break * cost + (linear[move] if len(linear) else 0.0)
        payoffs[move] = value = _charged(discount * value, side * paid, side)
        size = abs(value) if abs(value) > size else size
    return size


@compiled(seconds=2.0, per_unit=1e-5, work=lambda queries, *_: queries.moves, speedup=1000)
def fill(
    queries: Queries,
    layer: Layer,
    step: StepCosts,
    ending: Ending,
    ahead: ValueTable,
    game: StageGame,
    policy: Floats,
    hints: Ints,
    sizes: Floats,
) -> None:
    """Write each slot's payoffs, its policy if it has one, and the size of its largest payoff."""
    for query in range(len(queries.slot)):
        node, slot, budget = queries.node[query], queries.slot[query], queries.budget[query]
        state, size = layer.state[node], 0.0
        rows = game.state_start[slot] - step.state_start[state]
        if len(layer.share):
            for row in range(game.state_start[slot], game.state_start[slot + 1]):
                policy[row] = 0.0
        for choice in range(layer.start[node], layer.start[node + 1]):
            row, first = layer.row[choice], layer.first[choice]
            if len(layer.share):
                policy[row + rows] = layer.share[choice]
            begin, end = step.row_start[row], step.row_start[row + 1]
            payoffs = game.entry_cost[game.row_start[row + rows] : game.row_start[row + rows + 1]]
            following, discount = layer.successor[first:], step.discount[state]
            filled = _fill_row(
                step, ending, ahead, budget, discount, begin, following, hints[begin:end], payoffs
            )
            size = max(size, filled)
        sizes[slot] = size


@inlined
def _extreme(game: StageGame, response: Response, row: int, side: int) -> float:
    """The row's payoff that is furthest to the side, of those that can happen, times the side."""
    found = -math.inf
    for entry in range(game.row_start[row], game.row_start[row + 1]):
        if game.center[entry] > 0 or response.kernel[entry] > 0:
            found = max(found, side * game.entry_cost[entry])
    return found


@compiled(seconds=1.0, work=lambda queries, *_: 8 * len(queries.slot))
def collect(
    queries: Queries,
    layer: Layer,
    step: StepCosts,
    game: StageGame,
    response: Response,
    policy: Floats,
    sizes: Floats,
    rate: float,
    stops: Floats,
    found: Collected,
) -> None:
    """Values are moved to the side by `rate` times their size.

    With `stops`, runs have no end. Where one may stay for ever, its value then need not pass its
    extreme payoff, so that a cycle at no cost settles.
    """
    side, is_free = step.side, len(layer.share) == 0
    for query in range(len(queries.slot)):
        node, slot, place = queries.node[query], queries.slot[query], queries.place[query]
        rows = game.state_start[slot] - step.state_start[layer.state[node]]
        value = side * (response.lower[slot] if is_free or side < 0 else response.upper[slot])
        size = max(sizes[slot], abs(stops[place]) if len(stops) else 0.0)
        margin = rate * size + NEGLIGIBLE * (size > 0)
        moved, enough = value + margin, value + margin / 2
        if len(stops) and not (is_free and side > 0):
            moved = enough = -math.inf
            for choice in range(layer.start[node], layer.start[node + 1]):
                row = layer.row[choice] + rows
                signed = side * response.row_value[row] if is_free else value
                most = max(_extreme(game, response, row, side), side * stops[place])
                moved = max(moved, min(signed + margin, most))
                enough = max(enough, min(signed + margin / 2, most))
        found.value[place] = side * moved
        if len(found.enough):
            found.enough[place] = side * enough
        if len(found.start):
            at = found.start[place]
            for choice in range(layer.start[node], layer.start[node + 1]):
                row = layer.row[choice] + rows
                if len(found.share):
                    found.share[at], found.row_value[at] = policy[row], response.row_value[row]
                    at += 1
                    continue
                for entry in range(game.row_start[row], game.row_start[row + 1]):
                    found.kernel[at], at = response.kernel[entry], at + 1
