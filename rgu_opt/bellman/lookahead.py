"""Finds the visits and the branches with which `checker/lookahead.py` bounds the models' loss.

The search is depth first. It follows a move if the loss still to come there, under a policy that
suits the flows on average, passes a threshold. It leaves a vertex that loses more than another.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.batch import SAFE_SHARE, Lookahead
from rgu_opt.checker.lookahead import MOST_LAYERS
from rgu_opt.policies.moves import Moves
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.compiling.loops import compiled, helper


class _Stack(NamedTuple):
    """Per depth: the branch in hand."""

    masses: Floats  # (depths, flows)
    losses: Floats  # (depths, most vertices): each vertex's own. Infinite once it has been tried
    numbers: Floats  # (depths, 2): the present vertex's loss so far, and the least of the others'
    places: Ints  # (depths, 4): the branch, its state, the next move, and the end of the moves


class Explored(NamedTuple):
    """The loss that one look ahead proves, and the branches that it followed."""

    loss: float
    by_vertex: Floats  # what the root branch of its state loses with it, as far as it was followed
    branches: Ints  # (branches, 3): the parent, the move and the depth. The states come first
    complete: bool  # False: there was no room for more branches


class Explorer:
    """Follows the models forwards from the start, for as long as a branch matters enough."""

    def __init__(self, moves: Moves, source: Floats, order: Ints, acyclic: bool) -> None:
        """`moves` has a row for each vertex, and `order` has successors first."""
        self._moves, self._order = moves._replace(size=moves.chance), order
        self._sweeps = 1 if acyclic else TUNING.lookahead_sweeps
        least, self._place = moves.least()
        self._least, self.visits = least.chance, np.zeros(source.shape)
        least = least._replace(chance=least.chance * SAFE_SHARE, size=least.chance)
        _push(least, order, self._sweeps, source * SAFE_SHARE, self.visits)
        self.visits[self.visits < 1e-200] = 0.0  # underflow would break their inequality

    def explore(self, advantages: Floats, threshold: float) -> Explored:
        moves, states, count = self._moves, len(self.visits), len(self.visits.T)
        advantages, ahead = np.ascontiguousarray(advantages), np.zeros((states, count))
        _losses_ahead(moves, self._order, self._sweeps, advantages, ahead, np.empty((2, count)))
        widest, depths = int(np.diff(moves.state_start).max()), MOST_LAYERS + 2
        stack = _Stack(
            np.empty((depths, count)),
            np.empty((depths, widest)),
            np.empty((depths, 2)),
            np.empty((depths, 4), dtype=np.int64),
        )
        most = TUNING.most_lookahead_numbers // (count * widest)
        branches, by_vertex = (
            np.empty((states + most, 3), dtype=np.int64),
            np.zeros(len(advantages)),
        )
        beyond_least = moves.chance - self._least[self._place]
        given = moves, beyond_least, self.visits, advantages, ahead
        loss, used = _explore(*given, float(threshold), stack, branches, by_vertex)
        return Explored(float(loss), by_vertex, branches[:used], used < len(branches))

    def lookahead(self, advantages: Floats, threshold: float) -> Lookahead:
        parent, move, depth = self.explore(advantages, threshold).branches.T
        place, layers = np.arange(len(depth)), []
        for layer in range(1, depth.max() + 1):
            in_layer = np.flatnonzero(depth == layer)
            layers.append((place[parent[in_layer]], move[in_layer]))
            place[in_layer] = np.arange(len(in_layer))
        return Lookahead(self.visits, layers)


@compiled(seconds=0.7, per_unit=2e-6, work=lambda moves, _, sweeps, *a: moves.chance.size * sweeps)
def _push(moves: Moves, order: Ints, sweeps: int, waiting: Floats, visits: Floats) -> None:
    """Moves mass on, along one row per state. At any stop, visits <= source + visits Q."""
    count = visits.shape[1]
    for _ in range(sweeps):
        for turn in range(len(order) - 1, -1, -1):
            state = order[turn]
            mass = waiting[state]
            for move in range(moves.row_start[state], moves.row_start[state + 1]):
                if moves.successor[move] == state:
                    for k in range(count):
                        mass[k] /= 1 - moves.chance[move, k]
            for move in range(moves.row_start[state], moves.row_start[state + 1]):
                if moves.successor[move] != state:
                    target, chances = waiting[moves.successor[move]], moves.chance[move]
                    for k in range(count):
                        target[k] += mass[k] * chances[k]
            for k in range(count):
                visits[state, k] += mass[k]
                mass[k] = 0.0


@compiled(seconds=0.7, per_unit=2e-6, work=lambda moves, _, sweeps, *a: moves.chance.size * sweeps)
def _losses_ahead(
    moves: Moves, order: Ints, sweeps: int, advantages: Floats, ahead: Floats, work: Floats
) -> None:
    count, losses, best = ahead.shape[1], work[0], work[1]
    for _ in range(sweeps):
        for state in order:
            least = np.inf
            for vertex in range(moves.state_start[state], moves.state_start[state + 1]):
                for k in range(count):
                    losses[k] = advantages[vertex, k]
                for move in range(moves.row_start[vertex], moves.row_start[vertex + 1]):
                    chances, later = moves.chance[move], ahead[moves.successor[move]]
                    for k in range(count):
                        losses[k] += chances[k] * later[k]
                total = 0.0
                for k in range(count):
                    total += losses[k]
                if total < least:
                    least = total
                    for k in range(count):
                        best[k] = losses[k]
            for k in range(count):
                ahead[state, k] = best[k]


@helper
def _product(first: Floats, second: Floats) -> float:
    """With four sums, which the processor can keep going at once."""
    a = b = c = d = 0.0
    whole = len(first) // 4 * 4
    for k in range(0, whole, 4):
        a, b = a + first[k] * second[k], b + first[k + 1] * second[k + 1]
        c, d = c + first[k + 2] * second[k + 2], d + first[k + 3] * second[k + 3]
    for k in range(whole, len(first)):
        a += first[k] * second[k]
    return (a + b) + (c + d)


@helper
def _enter(
    moves: Moves, advantages: Floats, stack: _Stack, depth: int, branch: int, state: int
) -> None:
    first = moves.state_start[state]
    for vertex in range(first, moves.state_start[state + 1]):
        stack.losses[depth, vertex - first] = _product(stack.masses[depth], advantages[vertex])
    stack.numbers[depth, 0] = stack.numbers[depth, 1] = np.inf
    stack.places[depth, 0], stack.places[depth, 1] = branch, state
    stack.places[depth, 2] = stack.places[depth, 3] = 0


@compiled(seconds=1.5, per_unit=2e-4, speedup=1e6)
def _explore(
    moves: Moves,
    beyond_least: Floats,
    visits: Floats,
    advantages: Floats,
    ahead: Floats,
    threshold: float,
    stack: _Stack,
    branches: Ints,
    by_vertex: Floats,
) -> tuple[float, int]:
    """Returns the loss, and the number of branches."""
    used, total, count = len(visits), 0.0, visits.shape[1]
    for root in range(len(visits)):
        branches[root, 0] = branches[root, 1] = branches[root, 2] = 0
        for k in range(count):
            stack.masses[0, k] = visits[root, k]
        depth, played = len(visits) * 0, -1
        _enter(moves, advantages, stack, depth, root, root)
        for vertex in range(moves.state_start[root], moves.state_start[root + 1]):
            by_vertex[vertex] = stack.losses[0, vertex - moves.state_start[root]]
        while depth >= 0:
            numbers, places = stack.numbers[depth], stack.places[depth]
            if places[2] < places[3] and numbers[0] < numbers[1]:
                move, masses = places[2], stack.masses[depth + 1]
                places[2] += 1
                chances = moves.chance[move] if depth else beyond_least[move]
                for k in range(count):
                    masses[k] = stack.masses[depth, k] * chances[k]
                room = used < len(branches) and depth < MOST_LAYERS
                if room and _product(masses, ahead[moves.successor[move]]) > threshold:
                    branches[used, 0], branches[used, 1], branches[used, 2] = (
                        places[0],
                        move,
                        depth + 1,
                    )
                    depth, used = depth + 1, used + 1
                    _enter(moves, advantages, stack, depth, used - 1, moves.successor[move])
                continue
            if depth == 0 and played >= 0:
                by_vertex[played] = numbers[0]
            numbers[1] = min(numbers[0], numbers[1])
            first, losses, best = moves.state_start[places[1]], stack.losses[depth], 0
            for other in range(moves.state_start[places[1] + 1] - first):
                if losses[other] < losses[best]:
                    best = other
            if losses[best] < numbers[1]:
                numbers[0], losses[best] = losses[best], np.inf
                places[2], places[3] = (
                    moves.row_start[first + best],
                    moves.row_start[first + best + 1],
                )
                played = played if depth else first + best
                continue
            depth -= 1
            if depth >= 0:
                stack.numbers[depth, 0] += numbers[1]
        total += stack.numbers[0, 1]
    return total, used
