"""The L1 ball. Nature moves mass from a row's cheapest successors to its dearest one."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.compiled.loops import compiled, helper, inlined
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.model.cone_form import ConeForm, row_sums
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import Sweeps, row_sweeps
from rgu_opt.oracles.compiled.projection import ball_projection
from rgu_opt.oracles.compiled.steps import (
    NEGLIGIBLE,
    Response,
    StageGame,
    Workspace,
    conclude,
    make_heap,
    payoff,
    pop_heap,
    restore,
    soft_minimum,
    value_rows,
)
from rgu_opt.sets.ball import Ball, BallNature
from rgu_opt.sets.base import Nature


@helper
def _donors(
    stage: StageGame, response: Response, row: int, weight: float, gain: Floats, donor: Ints
) -> tuple[int, int]:
    """Put the row at the center and value it. List what each entry gains by going to the top."""
    first, last = stage.row_start[row], stage.row_start[row + 1]
    top, highest, total = first, -math.inf, 0.0
    for entry in range(first, last):
        at = np.uint64(entry)
        value = payoff(stage, entry)
        gain[np.uint64(entry - first)] = value
        response.kernel[at] = stage.center[at]
        total += stage.center[at] * value
        top = entry if value > highest else top
        highest = max(highest, value)
    count = 0
    for entry in range(first, last):
        worth = weight * (highest - gain[np.uint64(entry - first)])
        gain[np.uint64(count)], donor[np.uint64(count)] = worth, entry
        count += (worth > NEGLIGIBLE) & (stage.center[np.uint64(entry)] > 0)
    response.moved[row] = True
    response.row_value[row] = stage.row_cost[row] + total
    return top, count


@inlined
def _move(
    stage: StageGame, response: Response, row: int, donor: int, top: int, mass: float
) -> None:
    response.kernel[donor] -= mass
    response.kernel[top] += mass
    response.row_value[row] += mass * (payoff(stage, top) - payoff(stage, donor))


@helper
def _worst_row(
    stage: StageGame, radii: Floats, row: int, response: Response, work: Workspace
) -> tuple[float, float]:
    gain, donor = work.entries[0], work.order
    top, count = _donors(stage, response, row, 1.0, gain, donor)
    make_heap(gain, donor, count)
    budget = radii[row] / 2
    while count > 0 and budget > 0:
        mass = min(budget, stage.center[donor[0]])
        _move(stage, response, row, donor[0], top, mass)
        budget -= mass
        count = pop_heap(gain, donor, count)
    return response.row_value[row], response.row_value[row]


@compiled
def _respond(
    states: Ints,
    work: Workspace,
    stage: StageGame,
    radii: Floats,
    policy: Floats,
    response: Response,
) -> None:
    """A fractional knapsack over the donors of all played rows."""
    gain, donor, tops = work.entries[0], work.order, work.marks[0]
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        count = 0
        for row in range(first, last):
            if policy[row] > 0:
                top, found = _donors(stage, response, row, policy[row], gain[count:], donor[count:])
                tops[row - first] = top
                count += found
            else:
                restore(stage, response, row)
        make_heap(gain, donor, count)
        budget = radii[first] / 2
        while count > 0 and budget > 0:
            row = first
            while stage.row_start[row + 1] <= donor[0]:
                row += 1
            mass = min(budget, stage.center[donor[0]])
            _move(stage, response, row, donor[0], tops[row - first], mass)
            budget -= mass
            count = pop_heap(gain, donor, count)
        total = 0.0
        for row in range(first, last):
            if policy[row] > 0:
                total += policy[row] * response.row_value[row]
        response.upper[state] = total
        conclude(stage, response, state, total)


_UNSEEN, _WAITING, _MOVING = 0, 1, 2


@helper
def _raise_level(
    stage: StageGame, response: Response, state: int, budget: float, entropy: float, work: Workspace
) -> int:
    """Raise a common level under a state's rows until the budget is gone.

    A row that gives from a donor of gain g sits at `value - entropy * log(g)`, and takes 1/g of
    budget per unit of level. `wait` is the rise left until a row's next event; kept as a
    difference, it stays exact for tiny gains. Without entropy, a row that runs out of donors
    caps the level, and is returned. Otherwise the result is -1.
    """
    first = stage.state_start[state]
    actions = stage.state_start[state + 1] - first
    wait, slope = work.rows[0], work.rows[1]
    tops, counts, phase = work.marks[0], work.marks[1], work.marks[2]
    base = response.row_value[value_rows(stage, response, state, True)]
    # With entropy, a row's first event depends on its gains, which are read only when it is near.
    earliest = entropy * math.log(min(stage.widest, 1e300) + NEGLIGIBLE) if entropy > 0 else 0.0
    for action in range(actions):
        phase[action], slope[action] = _UNSEEN, 1.0
        wait[action] = response.row_value[first + action] - base - earliest
    capped, level = -1, 0.0
    while True:
        action, rate = 0, 0.0
        for other in range(actions):
            action = other if wait[other] < wait[action] else action
            rate += 1 / slope[other] if phase[other] == _MOVING else 0.0
        if wait[action] == math.inf:
            break
        spent = rate > 0 and rate * wait[action] >= budget
        rise = budget / rate if spent else wait[action]
        budget, level = budget - rate * rise, level + rise
        for other in range(actions):
            wait[other] -= rise
        if spent:
            break
        row = first + action
        offset = stage.row_start[row] - stage.row_start[first]
        gain, donor = work.entries[0][offset:], work.order[offset:]
        if phase[action] == _WAITING:
            phase[action], wait[action] = _MOVING, stage.center[donor[0]] * slope[action]
            continue
        head_start = 0.0
        if phase[action] == _UNSEEN:
            tops[action], counts[action] = _donors(stage, response, row, 1.0, gain, donor)
            make_heap(gain, donor, counts[action])
            head_start = response.row_value[row] - base - level if entropy > 0 else 0.0
        else:
            _move(stage, response, row, donor[0], tops[action], stage.center[donor[0]])
            counts[action] = pop_heap(gain, donor, counts[action])
        phase[action] = _WAITING
        if counts[action] == 0:
            wait[action] = math.inf
            if entropy == 0:
                capped = row
                break
        elif entropy == 0:
            slope[action] = gain[0]
            phase[action], wait[action] = _MOVING, stage.center[donor[0]] * gain[0]
        else:
            wait[action] = max(head_start + entropy * math.log(slope[action] / gain[0]), 0.0)
            slope[action] = gain[0]
    for action in range(actions):
        if phase[action] == _MOVING:
            row = first + action
            entry = work.order[stage.row_start[row] - stage.row_start[first]]
            left = min(max(wait[action] / slope[action], 0.0), stage.center[entry])
            _move(stage, response, row, entry, tops[action], stage.center[entry] - left)
    return capped


@compiled
def _update(
    states: Ints,
    work: Workspace,
    stage: StageGame,
    radii: Floats,
    entropy: float,
    policy: Floats,
    response: Response,
) -> None:
    slope, phase = work.rows[1], work.marks[2]
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        capped = _raise_level(stage, response, state, radii[first] / 2, entropy, work)
        value = soft_minimum(response.row_value[first:last], entropy, policy[first:last])
        conclude(stage, response, state, value)
        if entropy > 0:
            continue
        # Playing the rows at the level in inverse proportion to their slopes leaves nature no
        # gain from shifting budget between them.
        total = 0.0
        for row in range(first, last):
            if capped >= 0:
                policy[row] = row == capped
            else:
                policy[row] = 1 / slope[row - first] if phase[row - first] == _MOVING else 0.0
            total += policy[row]
        for row in range(first, last):
            policy[row] /= total


@inlined
def _pull(target: float, center: float, price: float) -> tuple[float, float, float]:
    change = max(math.copysign(max(abs(target - center) - price, 0.0), target - center), -center)
    return center + change, 1.0 * (change != 0 and change > -center), abs(change)


_BY_ROW, _BY_STATE = row_sweeps(_worst_row), Sweeps(_respond, _update)


class L1Nature(BallNature):
    kind = "l1"
    projection = staticmethod(ball_projection(_pull))

    @property
    def sweeps(self) -> Sweeps:
        return _BY_STATE if self.coupled else _BY_ROW

    def form(self, state: int) -> ConeForm:
        """w >= max(center - p, 0) is the mass given up, which is half the distance."""
        center = self.center[self.model.entries_of(state)]
        groups, radii = self.budgets(state)
        identity = sparse.eye_array(len(center))
        rows = [[-identity, -identity], [None, -identity], [None, row_sums(groups)]]
        constant = np.r_[-center, np.zeros(len(center)), np.minimum(radii / 2, len(center))]
        form = ConeForm.single(len(center), "nonnegative", sparse.block_array(rows), constant)
        return form.within(1)


class L1(Ball):
    """Kernels within an L1 distance of the nominal one, which moves mass `radius / 2`.

    `radius` is a number, a column's name, a mapping by state or (state, action), or an array.
    With `rectangular="s"` the actions of a state share it; with "sa" each has it to itself.
    `support="all"` lets nature reach states that the table does not list.
    """

    _name = "l1"

    def _nature(self, model: Model) -> Nature:
        return L1Nature(model, self._radii(model), self._coupled)

    def _spare_needed(self, model: Model) -> Any:
        return 1
