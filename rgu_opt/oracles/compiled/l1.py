"""The L1 ball: sum of |p - center| <= radius, over a row or over all rows of a state.

Nature moves mass radius / 2. In a row she takes it from the successors of least payoff, the
donors, and gives it to the successor of highest payoff, the receiver. So a row's value q_a is
concave and piecewise linear in the mass moved, with one segment per donor, whose slope is the
receiver's payoff less the donor's.

- A response is a fractional knapsack over the segments of the played rows.
- An update is water-filling: max over p of min over a of q_a(p). A common level rises under the
  rows until the budget is gone. The policy plays the rows at that level in inverse proportion to
  their slopes, which leaves nature no gain from shifting budget between them.

(Ho, Petrik and Wiesemann, Partial Policy Iteration for L1-Robust MDPs, JMLR 2021.)
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.compiled.loops import compiled, helper, inlined
from rgu_opt.compiled.primitives import log, unsigned
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.model.cone_form import ConeForm, row_sums
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.heap import make_heap, pop_heap
from rgu_opt.oracles.compiled.nature import BallNature, Sweeps
from rgu_opt.oracles.compiled.projection import L1_DISTANCE
from rgu_opt.oracles.compiled.steps import conclude, payoff, restore, soft_minimum, value_rows
from rgu_opt.oracles.stage import NEGLIGIBLE, Response, StageGame

# A row during water-filling: not read yet, above the level, or rising with it.
_UNREAD, _ABOVE, _RISING = range(3)


class L1Workspace(NamedTuple):
    # Per entry of the state: the segments that are left, in heaps by slope.
    slopes: Floats
    donors: Ints
    # Per action.
    receiver: Ints
    segments_left: Ints
    phase: Ints
    slope: Floats  # of the segment that the row is on
    rise_left: Floats  # until the row's next event. As a difference, it stays exact for tiny slopes


@helper
def _list_segments(
    stage: StageGame, response: Response, row: int, weight: float, slopes: Floats, donors: Ints
) -> tuple[int, int]:
    """Put the row at the center and value it. Returns its receiver, and its count of segments."""
    first, last = stage.row_start[row], stage.row_start[row + 1]
    receiver, highest, total = first, -math.inf, 0.0
    for entry in range(first, last):
        at = unsigned(entry)
        value = payoff(stage, entry)
        slopes[unsigned(entry - first)] = value
        response.kernel[at] = stage.center[at]
        total += stage.center[at] * value
        receiver = entry if value > highest else receiver
        highest = max(highest, value)
    count = 0
    for entry in range(first, last):
        slope = weight * (highest - slopes[unsigned(entry - first)])
        slopes[unsigned(count)], donors[unsigned(count)] = slope, entry
        count += (slope > NEGLIGIBLE) & (stage.center[unsigned(entry)] > 0)
    response.moved[row] = True
    response.row_value[row] = stage.row_cost[row] + total
    return receiver, count


@inlined
def _move(
    stage: StageGame, response: Response, row: int, donor: int, receiver: int, mass: float
) -> None:
    response.kernel[donor] -= mass
    response.kernel[receiver] += mass
    response.row_value[row] += mass * (payoff(stage, receiver) - payoff(stage, donor))


@helper
def _worst_row(
    stage: StageGame, radii: Floats, row: int, response: Response, work: L1Workspace
) -> tuple[float, float]:
    slopes, donors = work.slopes, work.donors
    receiver, count = _list_segments(stage, response, row, 1.0, slopes, donors)
    make_heap(slopes, donors, count)
    budget = radii[row] / 2
    while count > 0 and budget > 0:
        mass = min(budget, stage.center[donors[0]])
        _move(stage, response, row, donors[0], receiver, mass)
        budget -= mass
        count = pop_heap(slopes, donors, count)
    return response.row_value[row], response.row_value[row]


@compiled(seconds=2.0)
def _respond(
    states: Ints,
    work: L1Workspace,
    stage: StageGame,
    radii: Floats,
    policy: Floats,
    response: Response,
) -> None:
    slopes, donors = work.slopes, work.donors
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        count = 0
        for row in range(first, last):
            if policy[row] > 0:
                work.receiver[row - first], found = _list_segments(
                    stage, response, row, policy[row], slopes[count:], donors[count:]
                )
                count += found
            else:
                restore(stage, response, row)
        make_heap(slopes, donors, count)
        budget = radii[first] / 2
        while count > 0 and budget > 0:
            row = first
            while stage.row_start[row + 1] <= donors[0]:
                row += 1
            mass = min(budget, stage.center[donors[0]])
            _move(stage, response, row, donors[0], work.receiver[row - first], mass)
            budget -= mass
            count = pop_heap(slopes, donors, count)
        total = 0.0
        for row in range(first, last):
            if policy[row] > 0:
                total += policy[row] * response.row_value[row]
        response.upper[state] = total
        conclude(stage, response, state, total)


@inlined
def _next_event(work: L1Workspace, actions: int) -> tuple[int, float]:
    """The action whose event comes first, and the budget that a unit of rise takes until then."""
    action, rate = 0, 0.0
    for other in range(actions):
        action = other if work.rise_left[other] < work.rise_left[action] else action
        rate += 1 / work.slope[other] if work.phase[other] == _RISING else 0.0
    return action, rate


@inlined
def _pass_event(
    stage: StageGame,
    response: Response,
    first: int,
    action: int,
    base: float,
    level: float,
    entropy: float,
    work: L1Workspace,
) -> bool:
    """The level has reached a row, or the end of its segment. False if no segment is left.

    Under entropy a row on a segment of slope g sits at its value less entropy * log(g), so it
    waits above the level each time that its slope falls.
    """
    row = first + action
    offset = stage.row_start[row] - stage.row_start[first]
    slopes, donors, wait = work.slopes[offset:], work.donors[offset:], 0.0
    if work.phase[action] == _UNREAD:
        work.receiver[action], count = _list_segments(stage, response, row, 1.0, slopes, donors)
        make_heap(slopes, donors, count)
        wait = response.row_value[row] - base - level
    elif work.phase[action] == _RISING:
        _move(stage, response, row, donors[0], work.receiver[action], stage.center[donors[0]])
        count = pop_heap(slopes, donors, work.segments_left[action])
    else:
        count = work.segments_left[action]
    work.segments_left[action] = count
    if count == 0:
        work.phase[action], work.rise_left[action] = _ABOVE, math.inf
        return False
    if entropy > 0 and work.phase[action] != _ABOVE:
        wait += entropy * log(work.slope[action] / slopes[0])
        work.phase[action], work.rise_left[action] = _ABOVE, max(wait, 0.0)
    else:
        work.phase[action], work.rise_left[action] = _RISING, stage.center[donors[0]] * slopes[0]
    work.slope[action] = slopes[0]
    return True


@inlined
def _stop_within_segments(
    stage: StageGame, response: Response, first: int, actions: int, work: L1Workspace
) -> None:
    for action in range(actions):
        if work.phase[action] == _RISING:
            row = first + action
            donor = work.donors[stage.row_start[row] - stage.row_start[first]]
            kept = min(max(work.rise_left[action] / work.slope[action], 0.0), stage.center[donor])
            _move(stage, response, row, donor, work.receiver[action], stage.center[donor] - kept)


@helper
def _water_fill(
    stage: StageGame,
    response: Response,
    state: int,
    budget: float,
    entropy: float,
    work: L1Workspace,
) -> int:
    """Raise a common level under a state's rows, from event to event, until the budget is gone.

    Without entropy, a row that runs out of segments caps the level, and is returned. Else -1.
    """
    first = stage.state_start[state]
    actions = stage.state_start[state + 1] - first
    base = response.row_value[value_rows(stage, response, state, True)]
    # Under entropy, a row's first event depends on its slopes, which are read only when it is near.
    early = entropy * log(min(stage.widest, 1e300) + NEGLIGIBLE) if entropy > 0 else 0.0
    for action in range(actions):
        work.phase[action], work.slope[action] = _UNREAD, 1.0
        work.rise_left[action] = response.row_value[first + action] - base - early
    capping_row, level = -1, 0.0
    while capping_row < 0:
        action, rate = _next_event(work, actions)
        if work.rise_left[action] == math.inf:
            break
        exhausted = rate > 0 and rate * work.rise_left[action] >= budget
        rise = budget / rate if exhausted else work.rise_left[action]
        budget, level = budget - rate * rise, level + rise
        for other in range(actions):
            work.rise_left[other] -= rise
        if exhausted:
            break
        can_rise = _pass_event(stage, response, first, action, base, level, entropy, work)
        if not can_rise and entropy == 0:
            capping_row = first + action
    _stop_within_segments(stage, response, first, actions, work)
    return capping_row


@compiled(seconds=4.0)
def _update(
    states: Ints,
    work: L1Workspace,
    stage: StageGame,
    radii: Floats,
    entropy: float,
    policy: Floats,
    response: Response,
) -> None:
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        capping_row = _water_fill(stage, response, state, radii[first] / 2, entropy, work)
        value = soft_minimum(response.row_value[first:last], entropy, policy[first:last])
        conclude(stage, response, state, value)
        if entropy > 0:
            continue
        total = 0.0
        for row in range(first, last):
            rising = work.phase[row - first] == _RISING
            if capping_row >= 0:
                policy[row] = row == capping_row
            else:
                policy[row] = 1 / work.slope[row - first] if rising else 0.0
            total += policy[row]
        for row in range(first, last):
            policy[row] /= total


_BY_ROW, _BY_STATE = row_sweeps(_worst_row, seconds=2.0), Sweeps(_respond, _update)


class L1Nature(BallNature):
    kind = "l1"

    @property
    def sweeps(self) -> Sweeps:
        return _BY_STATE if self.coupled else _BY_ROW

    def workspace(self) -> L1Workspace:
        entries, actions = self.model.most_entries, self.model.most_actions
        per_entry = np.empty(entries), np.empty(entries, np.int64)
        return L1Workspace(*per_entry, *np.empty((3, actions), np.int64), *np.empty((2, actions)))

    def project(self, point: Floats) -> Floats:
        return self.onto_ball(L1_DISTANCE, self.radii, point)

    def form(self, state: int) -> ConeForm:
        """w >= max(center - p, 0) is the mass given up, which is half the distance."""
        center = self.center[self.model.entries_of(state)]
        groups, radii = self.budgets(state)
        identity = sparse.eye_array(len(center))
        rows = [[-identity, -identity], [None, -identity], [None, row_sums(groups)]]
        constant = np.r_[-center, np.zeros(len(center)), np.minimum(radii / 2, len(center))]
        form = ConeForm.single(len(center), "nonnegative", sparse.block_array(rows), constant)
        return form.within(1)
