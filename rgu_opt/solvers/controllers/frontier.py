"""The nodes of each state that some weights make the best, and the search among them."""

from typing import NamedTuple

import numpy as np

from rgu_opt.policies.controller import Nodes
from rgu_opt.support.arrays import Bools, Floats, Ints
from rgu_opt.support.compiling.loops import compiled, helper, inlined


class Frontier(NamedTuple):
    """The nodes of each state among which a move chooses, with their values."""

    start: Ints  # offsets of the states into the next two
    node: Ints
    values: Floats  # (places, pieces)
    ordered: bool  # True: with two pieces, each state's lie along a convex curve


def frontier_of(nodes: Nodes, values: Floats) -> Frontier:
    """Keep each state's lower hull if there are two pieces, and else all its nodes."""
    if values.shape[1] != 2:
        return Frontier(nodes.start, np.arange(len(nodes)), np.ascontiguousarray(values), False)
    order, kept = (
        np.lexsort((values[:, 1], values[:, 0], nodes.state)),
        np.zeros(len(nodes), dtype=bool),
    )
    _lower_hulls(nodes.start, values[order], kept, np.empty(len(nodes), dtype=np.int64))
    return Frontier(np.r_[0, np.cumsum(kept)][nodes.start], order[kept], values[order[kept]], True)


@compiled(seconds=0.5, per_unit=3e-6)
def _lower_hulls(start: Ints, points: Floats, kept: Bools, stack: Ints) -> None:
    """Andrew's monotone chain, on the part that falls."""
    for state in range(len(start) - 1):
        size = 0
        for place in range(start[state], start[state + 1]):
            x, y = points[place, 0], points[place, 1]
            if size and y >= points[stack[size - 1], 1]:
                continue
            while size > 1:
                a, b = stack[size - 2], stack[size - 1]
                if (points[b, 0] - points[a, 0]) * (y - points[a, 1]) > (
                    points[b, 1] - points[a, 1]
                ) * (x - points[a, 0]):
                    break
                size -= 1
            stack[size] = place
            size += 1
        for place in range(size):
            kept[stack[place]] = True


@inlined
def cheapest(frontier: Frontier, state: int, weights: Floats) -> tuple[int, float]:
    """Return the place of a state's best node for the weights, and its weighted value."""
    first, last, values = frontier.start[state], frontier.start[state + 1] - 1, frontier.values
    while frontier.ordered and first < last:
        middle = (first + last) // 2
        if weights[0] * (values[middle + 1, 0] - values[middle, 0]) < weights[1] * (
            values[middle, 1] - values[middle + 1, 1]
        ):
            first = middle + 1
        else:
            last = middle
    best, least, count = first, np.inf, len(weights)
    a, b, c = weights[0], weights[1], weights[count - 1] * (count > 2)  # unrolled, for speed
    for place in range(first, last + 1):
        value = a * values[place, 0] + b * values[place, 1] + c * values[place, count - 1]
        for piece in range(2, count - 1):
            value += weights[piece] * values[place, piece]
        if value < least:
            best, least = place, value
    return best, least


@helper
def _null_vector(system: Floats) -> None:
    """Of all rows but the last, which receives it. Gauss-Jordan elimination."""
    count = len(system) - 1
    for column in range(count + 1):
        row, size = -1, 1e-13
        for other in range(column, count):
            if abs(system[other, column]) > size:
                row, size = other, abs(system[other, column])
        if row < 0:
            for k in range(count + 1):
                system[count, k] = -system[k, column] if k < column else 1.0 * (k == column)
            return
        pivot = system[row, column]
        for k in range(count + 1):
            kept = system[row, k] / pivot
            system[row, k] = system[column, k]
            system[column, k] = kept
        for other in range(count):
            factor = system[other, column] * (other != column)
            for k in range(count + 1):
                system[other, k] -= factor * system[column, k]


@helper
def add_to_mixture(
    frontier: Frontier, places: Ints, shares: Floats, place: int, share: float, system: Floats
) -> None:
    """One slot per piece is enough, by Caratheodory's reduction: it raises no piece's mean."""
    count, free = len(places), -1
    for slot in range(count):
        if shares[slot] > 0 and places[slot] == place:
            shares[slot] += share
            return
        if free < 0 and shares[slot] == 0:
            free = slot
    if free < 0:
        for slot in range(count + 1):
            chosen = places[slot] if slot < count else place
            system[0, slot] = 1.0
            for piece in range(1, count):
                system[piece, slot] = frontier.values[chosen, piece] - frontier.values[place, piece]
        _null_vector(system)
        change, rise, step = system[count], 0.0, np.inf
        for slot in range(count):
            rise += change[slot] * (frontier.values[places[slot], 0] - frontier.values[place, 0])
        sign = -1.0 if rise > 0 else 1.0
        for slot in range(count + 1):
            held = shares[slot] if slot < count else share
            if sign * change[slot] < 0 and held < step * abs(change[slot]):
                free, step = slot, held / abs(change[slot])
        for slot in range(count):
            shares[slot] = max(shares[slot] + step * sign * change[slot], 0.0)
        share = max(share + step * sign * change[count], 0.0)
    if free < count:
        places[free], shares[free] = place, share


@compiled(seconds=0.7, per_unit=3e-5, work=lambda frontier, states, *others: len(states))
def _each_cheapest(
    frontier: Frontier, states: Ints, weights: Floats, nodes: Ints, values: Floats
) -> None:
    for line in range(len(states)):
        place, values[line] = cheapest(frontier, states[line], weights[line])
        nodes[line] = frontier.node[place]


def best_nodes(frontier: Frontier, states: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Return the best node of each state for its weights, and that node's weighted value."""
    nodes, values = np.empty(len(states), dtype=np.int64), np.empty(len(states))
    _each_cheapest(
        frontier, np.array(states, dtype=np.int64), np.array(weights, order="C"), nodes, values
    )
    return nodes, values
