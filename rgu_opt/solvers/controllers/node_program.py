"""One node's linear program, against the kernels that nature has played there.

A *strategy* is an action, and a next node for each of its moves. The program mixes strategies, to
    minimise  sum over pieces of  high * (rise of its worst level) - low * (fall of it).
So a node keeps its levels unless a trade at prices outside [low, high] pays (bounded policy
iteration: Poupart and Boutilier, 2003). The duals are the node's weights, and each piece's mixture
of the kernels.
"""

import numpy as np

from rgu_opt.solvers.controllers.frontier import Frontier, add_to_mixture
from rgu_opt.solvers.controllers.node_data import Bundle, NodeData, NodeWorkspace, Proposal
from rgu_opt.solvers.controllers.node_simplex import STRATEGY, TOLERANCE, solve_program
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.compiling.loops import compiled, helper
from rgu_opt.support.compiling.primitives import by_reference

_SAME_WEIGHT = 0.01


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
            for other_row in range(row, last):
                paid = data.row_cost[piece, other_row] - data.levels[node, piece]
                for e in range(data.row_start[other_row], data.row_start[other_row + 1]):
                    chance = bundle.kernels[piece, slot, first + e - entry]
                    work.mass[cuts, data.entry_move[e] - move] += chance
                    paid += chance * data.entry_cost[piece, e]
                work.paid[cuts, other_row - row] = paid + 3 * TOLERANCE * slot  # against ties
            cuts += 1
    return cuts


@helper
def _restart(data: NodeData, bundle: Bundle, node: int) -> None:
    """Keeps only the last mixture of each piece."""
    for piece in range(len(bundle.mixture)):
        bundle.used[node, piece] = bundle.spare[node, piece] = 1
        for e in range(data.node_entry[node], data.node_entry[node + 1]):
            bundle.kernels[piece, 0, e] = bundle.mixture[piece, e]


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
        moved |= abs(weight - center) > _SAME_WEIGHT * center + TOLERANCE
        work.low[piece] = work.high[piece] = center
    if moved and data.keeps_weights:
        for cut in range(cuts + 1):
            work.kept_duals[cut] = work.duals[cut]
        solved = solve_program(data, frontier, node, cuts, enough, most, work)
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
) -> bool:
    """It writes nothing, and returns False, if a bad basis has left no mixture of strategies."""
    state, slots = data.state[node], found.share.shape[1]
    row, total = data.state_start[state], 0.0
    first, shift = data.row_move[row], data.node_entry[node] - data.row_start[row]
    for i in range(cuts + 1):
        work.column[i] = work.inverse[i, cuts] * (
            work.basis[i, 0] == STRATEGY and work.inverse[i, cuts] > 1e-10
        )
        total += work.column[i]
    if not 0 < total < np.inf:
        return False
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
    return True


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
    """Solve the program of each active node. A gain below the node's `enough` does not count."""
    data, frontier, bundle = by_reference(given), by_reference(candidates), by_reference(kernels)
    found, work = by_reference(proposal), by_reference(workspace)
    for node in active:
        found.least[node] = np.nan
        for _ in range(2):
            cuts = _load(data, bundle, fresh, node, work)
            for piece in range(len(fresh)):
                work.low[piece], work.high[piece] = data.low[node, piece], data.high[node, piece]
            solved = solve_program(data, frontier, node, cuts, enough[node], most_pivots, work)
            if solved and _write_strategy(data, frontier, found, node, cuts, work):
                found.least[node] = -work.duals[cuts]
                _keep_weights(data, frontier, node, cuts, enough[node], most_pivots, work)
                _write_duals(data, bundle, node, cuts, work)
                break
            _restart(data, bundle, node)
