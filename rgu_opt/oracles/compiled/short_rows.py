"""The Bellman update across many states at once, for rows with few successors.

A loop over three successors spends most of its time on starting and ending. So states of like shape
are put in blocks, and the innermost loop runs over a block's states, which the compiler vectorises
(the sliced ELLPACK layout: Kreutzer et al., 2014).

An L1 ball then needs no sorting. Let g be how far each payoff lies below its row's highest, and b
half the radius. By duality, the row's worst value is the least of one line for each successor j:

    q(b) = min over j of  q(0) + sum over k of p_k max(g_k - g_j, 0) + b g_j.

If the rows of a state share b, its value u solves  sum over rows of q^-1(u) = b.  The sum is
convex and piecewise linear, so Newton's method falls onto u from the best row's q(b). Each iterate
bounds the worst case of the policy that plays each row in proportion to 1 / g_j, for its line j.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.oracles.stage import NEGLIGIBLE
from rgu_opt.support.arrays import EPSILON, Floats, Ints, frozen, maxima, offsets, owners, sums
from rgu_opt.support.compiling.loops import compiled, inlined
from rgu_opt.support.compiling.primitives import unsigned
from rgu_opt.support.threads import on_threads, shares

_LANES = 64  # states in a block
_LONGEST_ROW = 8
_MOST_PADDING = 2.5  # the layout's entries, over the model's
_NO_ACTION = 1e150  # the cost of a row that only pads a block


class _Blocks(NamedTuple):
    """Within a block, the arrays go by action, then by successor, and last by state."""

    actions: Ints  # per block: the most of any of its states
    length: Ints  # per block: of its longest row
    row_start: Ints
    entry_start: Ints
    state: Ints  # per lane. The last block repeats a state to fill up
    first_row: Ints  # per lane, in the model
    last_row: Ints
    successor: Ints
    probability: Floats  # 0 where an entry only pads its row


class ShortRowUpdate:
    """The minimax step of a model, without ambiguity or in an L1 ball."""

    def __init__(self, model: Model, radii: Floats | None, coupled: bool, order: Ints) -> None:
        self._model, self._coupled = model, coupled
        actions, length = (size[order].reshape(-1, _LANES).max(axis=1) for size in _shapes(model))
        first, last = model.state_start[order], model.state_start[order + 1] - 1
        # A slot is one action of one block, and a line is one successor of one slot.
        slot_start = offsets(actions)
        block = owners(slot_start)
        action = (np.arange(len(block)) - slot_start[block])[:, None]
        rows = first.reshape(-1, _LANES)[block] + action
        self._rows = np.minimum(rows, last.reshape(-1, _LANES)[block])
        self._is_padding = (rows > self._rows).ravel()
        line_start = offsets(length[block])
        slot = owners(line_start)
        place = (np.arange(len(slot)) - line_start[slot])[:, None]
        entries = model.row_start[self._rows][slot] + place
        self._entries = np.minimum(entries, model.row_start[self._rows + 1][slot] - 1).ravel()
        state, first, last = (numbers.astype(np.int32) for numbers in (order, first, last))
        self._blocks = _Blocks(
            actions,
            length,
            slot_start * _LANES,
            line_start[slot_start] * _LANES,
            state,
            first,
            last,
            model.successor[self._entries].astype(np.int32, copy=False),
            model.probability[self._entries] * (entries.ravel() == self._entries),
        )
        self._budgets = None if radii is None else np.minimum(radii / 2, model.most_actions)
        if self._budgets is not None:
            self._budgets = self._budgets[self._rows.ravel()]
        self._row_cost, self._entry_cost = np.empty(0), np.empty(0)
        self._parts = shares(len(actions), len(self._entries) * (4 if radii is not None else 1))
        lines = 8 + 2 * int((actions * length).max()) + 2 * int(actions.max())
        self._work = {part.start: np.empty((lines, _LANES)) for part in self._parts}

    @staticmethod
    def of(model: Model, radii: Floats | None, coupled: bool) -> ShortRowUpdate | None:
        """None unless the rows are short, and alike enough to fill the blocks."""
        if model.longest_row > _LONGEST_ROW or not model.support_complete:
            return None
        actions, length = _shapes(model)
        order = np.argsort((actions * (_LONGEST_ROW + 1) + length).astype(np.int32), kind="stable")
        order = np.pad(order, (0, -len(order) % _LANES), "edge")
        sizes = [size[order].reshape(-1, _LANES).max(axis=1) for size in (actions, length)]
        if _LANES * (sizes[0] @ sizes[1]) > _MOST_PADDING * model.entry_count:
            return None
        return ShortRowUpdate(model, radii, coupled, order)

    def set_costs(self, row_cost: Floats, entry_cost: Floats) -> None:
        if len(entry_cost) and self._budgets is None:
            row_cost = row_cost + sums(self._model.probability * entry_cost, self._model.row_start)
        elif self._budgets is not None:
            has_costs = len(entry_cost) > 0
            self._entry_cost = entry_cost[self._entries] if has_costs else np.empty(0)
        self._row_cost = np.where(self._is_padding, _NO_ACTION, row_cost[self._rows.ravel()])

    def update(self, future: Floats, policy: Floats) -> Floats | None:
        values, future = np.empty(len(future)), frozen(future)

        def run(part: slice) -> bool:
            given = part.start, part.stop, self._blocks, self._work[part.start], self._row_cost
            if self._budgets is None:
                return _update_nominal(*given, future, policy, values)
            ball = self._entry_cost, self._budgets, self._coupled
            return _update_in_ball(*given, *ball, future, policy, values)

        return values if all(on_threads(run, self._parts)) else None


def _shapes(model: Model) -> tuple[Ints, Ints]:
    """Per state: its number of actions, and the length of its longest row."""
    return np.diff(model.state_start), maxima(np.diff(model.row_start), model.state_start)


def _entries_in(first: int, last: int, blocks: _Blocks, *_: object) -> int:
    return int(blocks.entry_start[last] - blocks.entry_start[first])


@inlined
def _keep_least(found: Floats, action: int, best: Floats, choice: Floats) -> None:
    if action == 0:
        for lane in range(_LANES):
            best[lane], choice[lane] = np.inf, 0.0
    for lane in range(_LANES):
        value, least, chosen = found[lane], best[lane], choice[lane]
        choice[lane] = max(chosen, action * (1.0 if value < least else 0.0))
        best[lane] = min(value, least)


@inlined
def _play_choices(
    blocks: _Blocks, block: int, best: Floats, choice: Floats, policy: Floats, values: Floats
) -> None:
    state, first_row = blocks.state[block * _LANES :], blocks.first_row[block * _LANES :]
    for lane in range(_LANES):
        values[unsigned(state[lane])] = best[lane]
        policy[unsigned(first_row[lane] + int(choice[lane]))] = 1.0


@compiled(seconds=1.0, per_unit=1e-6, work=_entries_in)
def _update_nominal(
    first: int,
    last: int,
    blocks: _Blocks,
    work: Floats,
    row_cost: Floats,
    future: Floats,
    policy: Floats,
    values: Floats,
) -> bool:
    best, choice, found, ahead = work[0], work[1], work[2], work[3]
    for block in range(first, last):
        at = blocks.entry_start[block]
        for action in range(blocks.actions[block]):
            cost = row_cost[blocks.row_start[block] + action * _LANES :]
            for k in range(blocks.length[block]):
                successor, chance = blocks.successor[at:], blocks.probability[at:]
                at += _LANES
                if blocks.length[block] == 1:  # its chances are 1, and reading them is dear
                    for lane in range(_LANES):
                        found[lane] = cost[lane] + future[unsigned(successor[lane])]
                    continue
                for lane in range(_LANES):
                    ahead[lane] = future[unsigned(successor[lane])]
                for lane in range(_LANES):
                    so_far = found[lane] if k else cost[lane]
                    found[lane] = so_far + chance[lane] * ahead[lane]
            _keep_least(found, action, best, choice)
        _play_choices(blocks, block, best, choice, policy, values)
    return True


@inlined
def _row_lines(
    blocks: _Blocks,
    at: int,
    length: int,
    cost: Floats,
    entry_cost: Floats,
    future: Floats,
    top: Floats,
    nominal: Floats,
    slopes: Floats,
    heights: Floats,
) -> None:
    """Write the slope of each of a row's lines, and its height at a budget of 0."""
    for lane in range(_LANES):
        top[lane], nominal[lane] = -np.inf, cost[lane]
    for k in range(length):
        here, payoff = at + k * _LANES, slopes[k]
        successor, chance = blocks.successor[here:], blocks.probability[here:]
        for lane in range(_LANES):
            payoff[lane] = future[unsigned(successor[lane])]
        if len(entry_cost):
            paid = entry_cost[here:]
            for lane in range(_LANES):
                payoff[lane] += paid[lane]
        for lane in range(_LANES):
            top[lane] = payoff[lane] if payoff[lane] > top[lane] else top[lane]
            nominal[lane] += chance[lane] * payoff[lane]
    for k in range(length):
        slope, height = slopes[k], heights[k]
        for lane in range(_LANES):
            slope[lane], height[lane] = top[lane] - slope[lane], nominal[lane]
    for k in range(length):
        steep, chance = slopes[k], blocks.probability[at + k * _LANES :]
        for j in range(length):
            if j != k:
                slope, height = slopes[j], heights[j]
                for lane in range(_LANES):
                    excess = steep[lane] - slope[lane]
                    height[lane] += chance[lane] * (excess if excess > 0 else 0.0)


@inlined
def _newton_step(
    actions: int,
    length: int,
    budget: Floats,
    work: Floats,
    rates: Floats,
    heights: Floats,
    trial: Floats,
    shares: Floats,
) -> bool:
    """Lower the values that nature's budget cannot reach to within rounding. False if none."""
    best, level, need, spent, total, is_open = work[0], work[2], work[3], work[4], work[5], work[6]
    for lane in range(_LANES):
        level[lane] = best[lane] - 8 * EPSILON * abs(best[lane])
        spent[lane] = total[lane] = 0.0
    for action in range(actions):
        weight = trial[action]
        for lane in range(_LANES):
            need[lane] = weight[lane] = 0.0
        for line in range(action * length, (action + 1) * length):
            rate, height = rates[line], heights[line]
            for lane in range(_LANES):
                amount, held, kept = (
                    (level[lane] - height[lane]) * rate[lane],
                    need[lane],
                    weight[lane],
                )
                weight[lane] = rate[lane] if amount > held else kept
                need[lane] = amount if amount > held else held
        for lane in range(_LANES):
            spent[lane] += need[lane]
            total[lane] += weight[lane]
    count = 0
    for lane in range(_LANES):
        count += spent[lane] > budget[lane] * (1 + 8 * EPSILON)
    if count == 0:
        return False
    for lane in range(_LANES):
        excess, held = spent[lane] - budget[lane], best[lane]
        share = 1 / total[lane]
        is_open[lane] = share if excess > 0 else 0.0
        best[lane] = level[lane] - excess * share if excess > 0 else held
    for action in range(actions):
        weight, played = trial[action], shares[action]
        for lane in range(_LANES):
            new, old = weight[lane] * is_open[lane], played[lane]
            played[lane] = new if is_open[lane] > 0 else old
    return True


@compiled(seconds=4.0, per_unit=1e-5, work=_entries_in, speedup=2500)
def _update_in_ball(
    first: int,
    last: int,
    blocks: _Blocks,
    work: Floats,
    row_cost: Floats,
    entry_cost: Floats,
    budgets: Floats,
    coupled: bool,
    future: Floats,
    policy: Floats,
    values: Floats,
) -> bool:
    best, choice, found, top, nominal = work[0], work[1], work[2], work[3], work[4]
    for block in range(first, last):
        actions, length = blocks.actions[block], blocks.length[block]
        lines, row = actions * length, blocks.row_start[block]
        slopes, heights = work[8:], work[8 + lines :]
        for action in range(actions):
            line, here = action * length, row + action * _LANES
            at = blocks.entry_start[block] + line * _LANES
            cost, budget = row_cost[here:], budgets[here:]
            _row_lines(
                blocks,
                at,
                length,
                cost,
                entry_cost,
                future,
                top,
                nominal,
                slopes[line:],
                heights[line:],
            )
            for lane in range(_LANES):
                found[lane] = np.inf
            for j in range(line, line + length):
                slope, height = slopes[j], heights[j]
                for lane in range(_LANES):
                    reached, least = height[lane] + budget[lane] * slope[lane], found[lane]
                    found[lane] = reached if reached < least else least
            _keep_least(found, action, best, choice)
        if not coupled:
            _play_choices(blocks, block, best, choice, policy, values)
            continue
        trial, shares = work[8 + 2 * lines :], work[8 + 2 * lines + actions :]
        for line in range(lines):  # from here on, the slopes are their reciprocals
            slope = slopes[line]
            for lane in range(_LANES):
                rate = 1 / slope[lane]
                slope[lane] = rate if slope[lane] > NEGLIGIBLE else 0.0
        for action in range(actions):
            played = shares[action]
            for lane in range(_LANES):
                played[lane] = 1.0 if choice[lane] == action else 0.0
        steps = 0
        while _newton_step(actions, length, budgets[row:], work, slopes, heights, trial, shares):
            steps += 1
            if steps > lines + 8:
                return False
        _play_shares(blocks, block, actions, best, shares, policy, values)
    return True


@inlined
def _play_shares(
    blocks: _Blocks,
    block: int,
    actions: int,
    best: Floats,
    shares: Floats,
    policy: Floats,
    values: Floats,
) -> None:
    """The last actions go first, so a row that only pads is overwritten by the true last one."""
    at = block * _LANES
    state, first_row, last_row = blocks.state[at:], blocks.first_row[at:], blocks.last_row[at:]
    for action in range(actions - 1, -1, -1):
        played = shares[action]
        for lane in range(_LANES):
            share = played[lane]
            share = 1.0 if share > 1 - 2 * EPSILON else share
            policy[unsigned(min(first_row[lane] + action, last_row[lane]))] = share
    for lane in range(_LANES):
        values[unsigned(state[lane])] = best[lane]
