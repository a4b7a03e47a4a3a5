"""One node's linear program, against the kernels that nature has played there.

A *strategy* is an action, and a next node for each of its moves. The program mixes strategies, to
    minimise  sum over pieces of  high * (rise of its worst level) - low * (fall of it).
So a node keeps its levels unless a trade at prices outside [low, high] pays (bounded policy
iteration: Poupart and Boutilier, 2003). The revised simplex method finds the best strategy for its
duals move by move. The duals are the node's weights, and each piece's mixture of the kernels.
"""

from typing import NamedTuple

import numpy as np

from rgu_opt.compiled.loops import compiled, helper, inlined
from rgu_opt.compiled.primitives import by_reference
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.solvers.adaptive.frontier import Frontier, add_to_mixture, cheapest

_STRATEGY, _SLACK, _RISE, _FALL = range(4)
_TOLERANCE = 1e-9  # of the ratio test
_SAME_WEIGHT = 0.01


class NodeData(NamedTuple):
    # Per node.
    state: Ints
    node_row: Ints
    node_entry: Ints
    node_move: Ints
    levels: Floats  # (nodes, pieces), as are the next two
    low: Floats
    high: Floats
    # Of the model.
    state_start: Ints
    row_start: Ints
    row_move: Ints
    entry_move: Ints
    successor: Ints  # per move
    row_cost: Floats  # (pieces, rows)
    entry_cost: Floats  # (pieces, entries)
    keeps_weights: bool


class Bundle(NamedTuple):
    kernels: Floats  # (pieces, slots, entries)
    used: Ints  # (nodes, pieces): the slots in use
    spare: Ints  # the slot for the next kernel
    mixture: Floats  # (pieces, entries)
    weights: Floats  # (nodes, pieces)


class Proposal(NamedTuple):
    policy: Floats
    target: Ints
    share: Floats
    payoff: Floats  # (pieces, entries)
    least: Floats  # per node: the program's optimum


class NodeWorkspace(NamedTuple):
    piece: Ints  # per cut: a piece and one of its kernels
    slot: Ints
    mass: Floats  # (cuts, moves)
    paid: Floats  # (cuts, actions)
    duals: Floats  # per cut, and last that of the shares' sum
    inverse: Floats
    basis: Ints  # (rows, 2): a kind of variable, and its action, cut or piece
    chosen: Ints  # (rows, moves): the next nodes of the strategies in the basis
    priced: Ints  # per move: the best next node at the last pricing
    arrival: Floats  # per piece
    column: Floats
    direction: Floats
    system: Floats  # (pieces + 1, pieces + 1)
    low: Floats  # per piece: the prices in use
    high: Floats
    kept_duals: Floats


def node_workspace(pieces: int, slots: int, actions: int, moves: int) -> NodeWorkspace:
    rows = pieces * slots + 1
    return NodeWorkspace(
        np.zeros(rows, dtype=np.int64),
        np.zeros(rows, dtype=np.int64),
        np.zeros((rows, moves)),
        np.zeros((rows, actions)),
        np.zeros(rows),
        np.zeros((rows, rows)),
        np.zeros((rows, 2), dtype=np.int64),
        np.zeros((rows, moves), dtype=np.int64),
        np.zeros(moves, dtype=np.int64),
        np.zeros(pieces),
        np.zeros(rows),
        np.zeros(rows),
        np.zeros((pieces + 1, pieces + 1)),
        np.zeros(pieces),
        np.zeros(pieces),
        np.zeros(rows),
    )


@helper
def _load(data: NodeData, bundle: Bundle, fresh: Floats, node: int, work: NodeWorkspace) -> int:
    """Adds the fresh kernels, and returns the number of cuts."""
    state, first, cuts = data.state[node], data.node_entry[node], 0
    row, last = data.state_start[state], data.state_start[state + 1]
    entry, move = data.row_start[row], data.row_move[row]
    size = data.row_start[last] - entry
    for piece in range(len(fresh)):
        known = False
        for slot in range(bundle.used[node, piece]):
            apart = 0.0
            for e in range(first, first + size):
                apart += abs(bundle.kernels[piece, slot, e] - fresh[piece, e])
            known |= apart < 1e-7
        if not known:
            slot = bundle.spare[node, piece]
            for e in range(first, first + size):
                bundle.kernels[piece, slot, e] = fresh[piece, e]
            bundle.used[node, piece] = max(bundle.used[node, piece], slot + 1)
        for slot in range(bundle.used[node, piece]):
            work.piece[cuts], work.slot[cuts] = piece, slot
            work.duals[cuts] = data.low[node, piece] / bundle.used[node, piece]
            for m in range(data.row_move[last] - move):
                work.mass[cuts, m] = 0.0
            for own in range(row, last):
                paid = data.row_cost[piece, own] - data.levels[node, piece]
                for e in range(data.row_start[own], data.row_start[own + 1]):
                    chance = bundle.kernels[piece, slot, first + e - entry]
                    work.mass[cuts, data.entry_move[e] - move] += chance
                    paid += chance * data.entry_cost[piece, e]
                work.paid[cuts, own - row] = paid + 3 * _TOLERANCE * slot  # against ties
            cuts += 1
    return cuts


@helper
def _price(
    data: NodeData, frontier: Frontier, node: int, action: int, cuts: int, work: NodeWorkspace
) -> float:
    """The action's best strategy at the duals, which it leaves in `priced`."""
    row = data.state_start[data.state[node]]
    first, total = data.row_move[row], 0.0
    for cut in range(cuts):
        total += work.duals[cut] * work.paid[cut, action]
    for move in range(data.row_move[row + action], data.row_move[row + action + 1]):
        for piece in range(len(work.arrival)):
            work.arrival[piece] = 1e-14 * data.low[node, piece]  # it decides where no mass arrives
        for cut in range(cuts):
            work.arrival[work.piece[cut]] += (
                max(work.duals[cut], 0.0) * work.mass[cut, move - first]
            )
        work.priced[move - first], value = cheapest(frontier, data.successor[move], work.arrival)
        total += value
    return total


@helper
def _direction(
    data: NodeData,
    frontier: Frontier,
    node: int,
    kind: int,
    index: int,
    cuts: int,
    work: NodeWorkspace,
) -> None:
    """Of a variable that enters the basis."""
    row = data.state_start[data.state[node]]
    first = data.row_move[row]
    for cut in range(cuts):
        if kind == _STRATEGY:
            level = work.paid[cut, index]
            for move in range(
                data.row_move[row + index] - first, data.row_move[row + index + 1] - first
            ):
                level += work.mass[cut, move] * frontier.values[work.priced[move], work.piece[cut]]
            work.column[cut] = level
        elif kind == _SLACK:
            work.column[cut] = cut == index
        else:
            work.column[cut] = (work.piece[cut] == index) * (1.0 if kind == _FALL else -1.0)
    work.column[cuts] = kind == _STRATEGY
    for i in range(cuts + 1):
        total = 0.0
        for j in range(cuts + 1):
            total += work.inverse[i, j] * work.column[j]
        work.direction[i] = total


@helper
def _pivot(kind: int, index: int, leaving: int, cuts: int, moves: int, work: NodeWorkspace) -> None:
    for j in range(cuts + 1):
        work.inverse[leaving, j] /= work.direction[leaving]
    for i in range(cuts + 1):
        factor = work.direction[i]
        if i != leaving and factor != 0:
            for j in range(cuts + 1):
                work.inverse[i, j] -= factor * work.inverse[leaving, j]
    work.basis[leaving, 0], work.basis[leaving, 1] = kind, index
    for move in range(moves if kind == _STRATEGY else 0):
        work.chosen[leaving, move] = work.priced[move]


@inlined
def _update_duals(cuts: int, work: NodeWorkspace) -> None:
    for j in range(cuts + 1):
        work.duals[j] = 0.0
    for i in range(cuts + 1):
        kind, index = work.basis[i, 0], work.basis[i, 1]
        if kind >= _RISE:
            cost = work.high[index] if kind == _RISE else -work.low[index]
            for j in range(cuts + 1):
                work.duals[j] -= cost * work.inverse[i, j]


@helper
def _entering(
    data: NodeData, frontier: Frontier, node: int, cuts: int, enough: float, work: NodeWorkspace
) -> tuple[int, int]:
    """A variable's kind and index. The kind is -1 at the optimum."""
    kind, index, best = -1, 0, -1e-8
    for piece in range(len(work.arrival)):
        weight = 0.0
        for cut in range(cuts):
            weight += work.duals[cut] * (work.piece[cut] == piece)
        if work.high[piece] - weight < best:
            kind, index, best = _RISE, piece, work.high[piece] - weight
        if weight - work.low[piece] < best:
            kind, index, best = _FALL, piece, weight - work.low[piece]
    for cut in range(cuts):
        if work.duals[cut] < best:
            kind, index, best = _SLACK, cut, work.duals[cut]
    # The actions in the basis are priced first, as the others seldom gain.
    state, best = data.state[node], -enough
    for turn in range(2):
        if kind >= 0:
            break
        for action in range(data.state_start[state + 1] - data.state_start[state]):
            used = False
            for i in range(cuts + 1):
                used |= work.basis[i, 0] == _STRATEGY and work.basis[i, 1] == action
            if used == (turn == 0):
                reduced = _price(data, frontier, node, action, cuts, work) + work.duals[cuts]
                if reduced < best:
                    kind, index, best = _STRATEGY, action, reduced
    return kind, index


@helper
def _leaving(cuts: int, work: NodeWorkspace) -> int:
    """Harris's ratio test: the largest pivot among the rows that block at about the same step."""
    step, leaving, pivot = np.inf, -1, _TOLERANCE
    for i in range(cuts + 1):
        if work.direction[i] > _TOLERANCE:
            step = min(step, (max(work.inverse[i, cuts], 0.0) + _TOLERANCE) / work.direction[i])
    for i in range(cuts + 1):
        if work.direction[i] > pivot and work.inverse[i, cuts] <= step * work.direction[i]:
            leaving, pivot = i, work.direction[i]
    return leaving


@helper
def _restart(data: NodeData, bundle: Bundle, node: int) -> None:
    """Keeps only the last mixture of each piece."""
    for piece in range(len(bundle.mixture)):
        bundle.used[node, piece] = bundle.spare[node, piece] = 1
        for e in range(data.node_entry[node], data.node_entry[node + 1]):
            bundle.kernels[piece, 0, e] = bundle.mixture[piece, e]


@helper
def _solve(
    data: NodeData,
    frontier: Frontier,
    node: int,
    cuts: int,
    enough: float,
    most: int,
    work: NodeWorkspace,
) -> bool:
    """Whether it found the optimum.

    The right side is 1 in the last row, so the inverse's last column holds the solution.
    """
    state, moves = data.state[node], data.node_move[node + 1] - data.node_move[node]
    index, best = 0, np.inf
    for action in range(data.state_start[state + 1] - data.state_start[state]):
        value = _price(data, frontier, node, action, cuts, work)
        if value < best:
            index, best = action, value
    for i in range(cuts + 1):
        work.basis[i, 0], work.basis[i, 1] = _SLACK, i
        for j in range(cuts + 1):
            work.inverse[i, j] = i == j
    # First that strategy enters, and then each piece's rise or fall, at its highest cut.
    kind, leaving, pieces = _STRATEGY, cuts, len(work.arrival)
    for turn in range(most):
        if 0 < turn <= pieces:
            index, leaving = turn - 1, -1
            for cut in range(cuts):
                if work.piece[cut] == index and (
                    leaving < 0 or work.inverse[cut, cuts] < work.inverse[leaving, cuts]
                ):
                    leaving = cut
            kind = _RISE if work.inverse[leaving, cuts] < 0 else _FALL
        elif turn > pieces:
            kind, index = _entering(data, frontier, node, cuts, enough, work)
            if kind < 0:
                return abs(work.duals[cuts]) < np.inf
        _direction(data, frontier, node, kind, index, cuts, work)
        if turn > pieces:
            leaving = _leaving(cuts, work)
            if leaving < 0:
                break
        _pivot(kind, index, leaving, cuts, moves, work)
        _update_duals(cuts, work)
    return False


@helper
def _keep_weights(
    data: NodeData,
    frontier: Frontier,
    node: int,
    cuts: int,
    enough: float,
    most: int,
    work: NodeWorkspace,
) -> None:
    """At a kink, many duals are optimal. The bound needs those that the node was added for."""
    moved = False
    for piece in range(len(work.low)):
        weight, center = 0.0, np.sqrt(work.low[piece] * work.high[piece])
        for cut in range(cuts):
            weight += work.duals[cut] * (work.piece[cut] == piece)
        moved |= abs(weight - center) > _SAME_WEIGHT * center + _TOLERANCE
        work.low[piece] = work.high[piece] = center
    if moved and data.keeps_weights:
        for cut in range(cuts + 1):
            work.kept_duals[cut] = work.duals[cut]
        solved = _solve(data, frontier, node, cuts, enough, most, work)
        if not (solved and work.duals[cuts] <= work.kept_duals[cuts] + enough):
            for cut in range(cuts + 1):
                work.duals[cut] = work.kept_duals[cut]


@helper
def _write_duals(data: NodeData, bundle: Bundle, node: int, cuts: int, work: NodeWorkspace) -> None:
    """And frees a slot: one without weight, or else by merging the two lightest."""
    first, last, cut = data.node_entry[node], data.node_entry[node + 1], 0
    for piece in range(len(work.arrival)):
        count, weight = bundle.used[node, piece], 0.0
        for slot in range(count):
            work.duals[cut + slot] = max(work.duals[cut + slot], 0.0) + 1e-300
            weight += work.duals[cut + slot]
        bundle.weights[node, piece] = weight
        for e in range(first, last):
            bundle.mixture[piece, e] = 0.0
        for slot in range(count):
            share = work.duals[cut + slot] / weight
            for e in range(first, last if share > 1e-14 else first):
                bundle.mixture[piece, e] += share * bundle.kernels[piece, slot, e]
        light, lighter = -1, -1
        for turn in range(count):
            slot = (bundle.spare[node, piece] + 1 + turn) % count
            if lighter < 0 or work.duals[cut + slot] < work.duals[cut + lighter] - 1e-14:
                light, lighter = lighter, slot
            elif light < 0 or work.duals[cut + slot] < work.duals[cut + light]:
                light = slot
        bundle.spare[node, piece] = count if count < bundle.kernels.shape[1] else lighter
        if count == bundle.kernels.shape[1] and work.duals[cut + lighter] > 1e-14:
            share = work.duals[cut + lighter] / (
                work.duals[cut + lighter] + work.duals[cut + light]
            )
            for e in range(first, last):
                change = bundle.kernels[piece, lighter, e] - bundle.kernels[piece, light, e]
                bundle.kernels[piece, light, e] += share * change
        cut += count


@helper
def _write_strategy(
    data: NodeData, frontier: Frontier, found: Proposal, node: int, cuts: int, work: NodeWorkspace
) -> None:
    state, slots = data.state[node], found.share.shape[1]
    row, total = data.state_start[state], 0.0
    first, shift = data.row_move[row], data.node_entry[node] - data.row_start[row]
    for i in range(cuts + 1):
        work.column[i] = work.inverse[i, cuts] * (
            work.basis[i, 0] == _STRATEGY and work.inverse[i, cuts] > 1e-10
        )
        total += work.column[i]
    for action in range(data.state_start[state + 1] - row):
        played = 0.0
        for i in range(cuts + 1):
            played += work.column[i] * (work.basis[i, 1] == action)
        found.policy[data.node_row[node] + action] = played / total
        for move in range(
            data.row_move[row + action] - first, data.row_move[row + action + 1] - first
        ):
            target, share = (
                found.target[data.node_move[node] + move],
                found.share[data.node_move[node] + move],
            )
            for slot in range(slots):
                target[slot], share[slot] = work.priced[move], 1.0 * (slot == 0 and played == 0)
            for i in range(cuts + 1):
                if work.column[i] > 0 and work.basis[i, 1] == action:
                    chance = work.column[i] / played
                    add_to_mixture(
                        frontier, target, share, work.chosen[i, move], chance, work.system
                    )
        for e in range(data.row_start[row + action], data.row_start[row + action + 1]):
            move = data.node_move[node] + data.entry_move[e] - first
            for piece in range(len(work.arrival)):
                payoff = data.entry_cost[piece, e]
                for slot in range(slots):
                    payoff += (
                        found.share[move, slot] * frontier.values[found.target[move, slot], piece]
                    )
                found.payoff[piece, e + shift] = payoff
    for move in range(data.node_move[node], data.node_move[node + 1]):
        for slot in range(slots):
            found.target[move, slot] = frontier.node[found.target[move, slot]]


@compiled(seconds=6.0, per_unit=2e-2, work=lambda active, *others: len(active))
def solve_nodes(
    active: Ints,
    enough: Floats,
    most_pivots: int,
    given: NodeData,
    candidates: Frontier,
    kernels: Bundle,
    fresh: Floats,
    proposal: Proposal,
    workspace: NodeWorkspace,
) -> None:
    """`enough` is per node: a gain that does not count."""
    data, frontier, bundle = by_reference(given), by_reference(candidates), by_reference(kernels)
    found, work = by_reference(proposal), by_reference(workspace)
    for node in active:
        found.least[node] = np.nan
        for _ in range(2):
            cuts = _load(data, bundle, fresh, node, work)
            for piece in range(len(fresh)):
                work.low[piece], work.high[piece] = data.low[node, piece], data.high[node, piece]
            if _solve(data, frontier, node, cuts, enough[node], most_pivots, work):
                found.least[node] = -work.duals[cuts]
                _write_strategy(data, frontier, found, node, cuts, work)
                _keep_weights(data, frontier, node, cuts, enough[node], most_pivots, work)
                _write_duals(data, bundle, node, cuts, work)
                break
            _restart(data, bundle, node)
