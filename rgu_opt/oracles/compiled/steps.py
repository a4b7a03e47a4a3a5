"""What every compiled sweep reads and writes, and the small steps that they share."""

import math
from typing import NamedTuple

import numpy as np

from rgu_opt.compiled.loops import helper, inlined
from rgu_opt.model.arrays import EPSILON, Bools, Floats, Ints

# A gain below this is nothing to gain, and its reciprocal stays finite.
NEGLIGIBLE = 1e-150
# An action this many entropy weights behind the best has probability below 1e-17.
OUT_OF_REACH = 40.0


class StageGame(NamedTuple):
    """One step of the game. An entry pays row_cost + entry_cost + future[successor]."""

    state_start: Ints
    row_start: Ints
    successor: Ints
    center: Floats  # a kernel in the set
    row_cost: Floats
    entry_cost: Floats  # empty when there is none
    future: Floats  # discounted values
    # A Gauss-Seidel sweep overwrites `future` with feedback * (value - drift) as it goes.
    feedback: float = 0.0
    drift: float = 0.0
    # Since the reply's last update, no row has risen by less than `rise`, and one that was
    # `safe_lead` above its state's value is still out of play.
    rise: float = 0.0
    safe_lead: float = math.inf
    widest: float = math.inf  # no two payoffs of a row differ by more


class Response(NamedTuple):
    kernel: Floats  # always in the set
    moved: Bools  # per row: False promises that the kernel equals the center there
    row_value: Floats  # at most that under `kernel`; a response fills the played rows only
    lower: Floats  # per state: what `kernel` attains
    upper: Floats  # per state, from a response: what no kernel in the set exceeds


class Workspace(NamedTuple):
    """Room for one state."""

    entries: Floats  # (4, entries)
    order: Ints  # (entries,)
    rows: Floats  # (6, actions)
    marks: Ints  # (3, actions)
    matrices: Floats  # as `Nature.matrix_room` asks


@inlined
def inner(left: Floats, right: Floats) -> float:
    total = 0.0
    for place in range(len(left)):
        total += left[place] * right[place]
    return total


@inlined
def payoff(stage: StageGame, entry: int) -> float:
    """Without the row's cost. Unsigned indices spare numba's test for negative ones."""
    at = np.uint64(entry)
    value = stage.future[np.uint32(stage.successor[at])]
    return value + stage.entry_cost[at] if len(stage.entry_cost) else value


@inlined
def expected(stage: StageGame, kernel: Floats, row: int) -> float:
    total = 0.0
    for entry in range(stage.row_start[row], stage.row_start[row + 1]):
        total += kernel[np.uint64(entry)] * payoff(stage, entry)
    return stage.row_cost[row] + total


@inlined
def conclude(stage: StageGame, response: Response, state: int, value: float) -> None:
    response.lower[state] = value
    if stage.feedback > 0:
        stage.future[state] = stage.feedback * (value - stage.drift)


@inlined
def restore(stage: StageGame, response: Response, row: int) -> None:
    if response.moved[row]:
        response.moved[row] = False
        for entry in range(stage.row_start[row], stage.row_start[row + 1]):
            response.kernel[np.uint64(entry)] = stage.center[np.uint64(entry)]


@inlined
def value_rows(stage: StageGame, response: Response, state: int, at_center: bool) -> int:
    """Value a state's rows, at the center or where they are, and return the cheapest.

    A row that is still out of play is not read, and gets a lower bound instead.
    """
    best, least = stage.state_start[state], math.inf
    out_of_play = response.lower[state] + stage.safe_lead
    for row in range(stage.state_start[state], stage.state_start[state + 1]):
        value = response.row_value[row]
        if value > out_of_play and not (at_center and response.moved[row]):
            response.row_value[row] = value + stage.rise - 4 * EPSILON * abs(value)
            continue
        if at_center:
            restore(stage, response, row)
        kernel = response.kernel if response.moved[row] else stage.center
        response.row_value[row] = value = expected(stage, kernel, row)
        best, least = (row, value) if value < least else (best, least)
    return best


@helper
def soft_minimum(values: Floats, entropy: float, policy: Floats) -> float:
    """The least of policy . values + entropy * sum(policy log policy). Writes that policy."""
    best = 0
    for action in range(len(values)):
        policy[action] = 0.0
        if values[action] < values[best]:
            best = action
    if entropy == 0:
        policy[best] = 1.0
        return values[best]
    total = 0.0
    for action in range(len(values)):
        policy[action] = math.exp((values[best] - values[action]) / entropy)
        total += policy[action]
    for action in range(len(values)):
        policy[action] /= total
    return values[best] - entropy * math.log(total)


@inlined
def _sift(key: Floats, item: Ints, size: int, parent: int) -> None:
    held_key, held_item = key[parent], item[parent]
    child = 2 * parent + 1
    while child < size:
        if child + 1 < size:
            child += key[np.uint64(child + 1)] > key[np.uint64(child)]
        if key[np.uint64(child)] <= held_key:
            break
        key[np.uint64(parent)] = key[np.uint64(child)]
        item[np.uint64(parent)] = item[np.uint64(child)]
        parent, child = child, 2 * child + 1
    key[parent], item[parent] = held_key, held_item


@helper
def make_heap(key: Floats, item: Ints, size: int) -> None:
    """Largest key first. Nature mostly needs a row's first few entries, so a sort would waste."""
    for parent in range(size // 2 - 1, -1, -1):
        _sift(key, item, size, parent)


@helper
def pop_heap(key: Floats, item: Ints, size: int) -> int:
    """Drop the first element, and return the new size."""
    size -= 1
    key[0], item[0] = key[size], item[size]
    _sift(key, item, size, 0)
    return size
