"""The L1 ball: sum of weight * |p - center| <= radius, over a row or over all rows of a state.

A row's value q_a is concave and piecewise linear in the budget spent on it. `l1_segments.py` lists
its segments, with or without weights, and the sweeps here serve both.

- A response is a fractional knapsack over the segments of the played rows.
- An update is water-filling: max over p of min over a of q_a(p). A common level rises under the
  rows until the budget is gone. The policy plays the rows at that level in inverse proportion to
  their slopes, which leaves nature no gain from shifting budget between them.

(Ho, Petrik and Wiesemann, Partial Policy Iteration for L1-Robust MDPs, JMLR 2021.)
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.cone_form import ConeForm, row_sums
from rgu_opt.model.mdp import Model
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.heap import make_heap, pop_heap
from rgu_opt.oracles.compiled.l1_segments import (
    HalfWeights,
    entry_of,
    length_of,
    list_segments,
    room_for,
    spend,
)
from rgu_opt.oracles.compiled.nature import BallNature, Sweeps
from rgu_opt.oracles.compiled.projection import L1_DISTANCE
from rgu_opt.oracles.compiled.short_rows import ShortRowUpdate
from rgu_opt.oracles.compiled.steps import conclude, restore, soft_minimum, value_rows
from rgu_opt.oracles.stage import NEGLIGIBLE, Response, StageGame
from rgu_opt.support.arrays import Floats, Ints, frozen, maxima, minima, spread
from rgu_opt.support.compiling.loops import compiled, helper, inlined, variant
from rgu_opt.support.compiling.primitives import log

# A row during water-filling: not read yet, above the level, or rising with it.
_UNREAD, _ABOVE, _RISING = range(3)

L1Data = tuple[Floats, HalfWeights | None]  # the radii, and the weights


class L1Workspace(NamedTuple):
    # The state's segments that are left, in heaps by slope.
    slopes: Floats
    segments: Ints
    # Per action.
    receiver: Ints
    segments_left: Ints
    phase: Ints
    slope: Floats  # of the segment that the row is on
    rise_left: Floats  # until the row's next event. As a difference, it stays exact for tiny slopes


@helper
def _worst_row(
    stage: StageGame, data: L1Data, row: int, response: Response, work: L1Workspace
) -> tuple[float, float]:
    (radii, weights), slopes, segments = data, work.slopes, work.segments
    receiver, count = list_segments(stage, weights, response, row, 1.0, slopes, segments)
    make_heap(slopes, segments, count)
    budget = radii[row] / 2
    while count > 0 and budget > 0:
        spent = min(budget, length_of(stage, weights, response, segments[0], receiver))
        receiver = spend(stage, weights, response, row, segments[0], receiver, spent)
        budget -= spent
        count = pop_heap(slopes, segments, count)
    return response.row_value[row], response.row_value[row]


@compiled(seconds=2.0)
def _respond(
    states: Ints,
    work: L1Workspace,
    stage: StageGame,
    data: L1Data,
    policy: Floats,
    response: Response,
) -> None:
    (radii, weights), slopes, segments = data, work.slopes, work.segments
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        count = 0
        for row in range(first, last):
            if policy[row] > 0:
                work.receiver[row - first], found = list_segments(
                    stage, weights, response, row, policy[row], slopes[count:], segments[count:]
                )
                count += found
            else:
                restore(stage, response, row)
        make_heap(slopes, segments, count)
        budget = radii[first] / 2
        while count > 0 and budget > 0:
            row = first
            while stage.row_start[row + 1] <= entry_of(weights, segments[0]):
                row += 1
            segment, receiver = segments[0], work.receiver[row - first]
            spent = min(budget, length_of(stage, weights, response, segment, receiver))
            work.receiver[row - first] = spend(
                stage, weights, response, row, segment, receiver, spent
            )
            budget -= spent
            count = pop_heap(slopes, segments, count)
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
    weights: HalfWeights | None,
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
    offset = room_for(weights, stage.row_start[row] - stage.row_start[first])
    slopes, segments, wait = work.slopes[offset:], work.segments[offset:], 0.0
    if work.phase[action] == _UNREAD:
        work.receiver[action], count = list_segments(
            stage, weights, response, row, 1.0, slopes, segments
        )
        make_heap(slopes, segments, count)
        wait = response.row_value[row] - base - level
    elif work.phase[action] == _RISING:
        segment, receiver = segments[0], work.receiver[action]
        length = length_of(stage, weights, response, segment, receiver)
        work.receiver[action] = spend(stage, weights, response, row, segment, receiver, length)
        count = pop_heap(slopes, segments, work.segments_left[action])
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
        length = length_of(stage, weights, response, segments[0], work.receiver[action])
        work.phase[action], work.rise_left[action] = _RISING, length * slopes[0]
    work.slope[action] = slopes[0]
    return True


@inlined
def _stop_within_segments(
    stage: StageGame,
    weights: HalfWeights | None,
    response: Response,
    first: int,
    actions: int,
    work: L1Workspace,
) -> None:
    for action in range(actions):
        if work.phase[action] == _RISING:
            row, receiver = first + action, work.receiver[action]
            segment = work.segments[
                room_for(weights, stage.row_start[row] - stage.row_start[first])
            ]
            length = length_of(stage, weights, response, segment, receiver)
            left = min(max(work.rise_left[action] / work.slope[action], 0.0), length)
            spend(stage, weights, response, row, segment, receiver, length - left)


@helper
def _water_fill(
    stage: StageGame,
    weights: HalfWeights | None,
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
        can_rise = _pass_event(stage, weights, response, first, action, base, level, entropy, work)
        if not can_rise and entropy == 0:
            capping_row = first + action
    _stop_within_segments(stage, weights, response, first, actions, work)
    return capping_row


@compiled(seconds=4.0)
def _update(
    states: Ints,
    work: L1Workspace,
    stage: StageGame,
    data: L1Data,
    entropy: float,
    policy: Floats,
    response: Response,
) -> None:
    radii, weights = data
    for state in states:
        first, last = stage.state_start[state], stage.state_start[state + 1]
        capping_row = _water_fill(stage, weights, response, state, radii[first] / 2, entropy, work)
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
_WEIGHTED_BY_ROW, _WEIGHTED_BY_STATE = (
    Sweeps(*(variant(loop, "weighted") for loop in sweeps)) for sweeps in (_BY_ROW, _BY_STATE)
)


class L1Nature(BallNature):
    """Nature within an L1 ball, who moves mass from the cheapest outcomes to the dearest."""

    kind = "l1"
    exact_if_pure = True

    def __init__(self, model: Model, radii: Floats, coupled: bool) -> None:
        super().__init__(model, radii, coupled)
        self.data = radii, None

    @property
    def sweeps(self) -> Sweeps:
        return _BY_STATE if self.coupled else _BY_ROW

    def workspace(self) -> L1Workspace:
        room, actions = room_for(self.data[1], self.model.most_entries), self.model.most_actions
        heaps = np.empty(room), np.empty(room, np.int64)
        return L1Workspace(*heaps, *np.empty((3, actions), np.int64), *np.empty((2, actions)))

    def vectorised(self) -> ShortRowUpdate | None:
        has_weights = self.data[1] is not None
        return None if has_weights else ShortRowUpdate.of(self.model, self.radii, self.coupled)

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


class WeightedL1Nature(L1Nature):
    """Nature within an L1 ball in which each probability has its own weight."""

    kind = "weighted l1"
    exact_if_pure = False

    def __init__(self, model: Model, radii: Floats, coupled: bool, weights: Floats) -> None:
        """`weights` are per entry."""
        super().__init__(model, radii, coupled)
        self.weights = weights
        rows = model.state_start if coupled else np.arange(model.row_count + 1)
        groups = model.row_start[rows]
        lightest = minima(weights, groups)
        # A power of 2 brings each budget's least weight into [1, 2), and rounds nothing.
        scale = np.ldexp(1.0, 1 - np.frexp(lightest)[1])
        half, order = weights * spread(scale / 2, groups), np.lexsort((weights, model.entry_row))
        self.data = frozen(radii * spread(scale, rows)), HalfWeights(frozen(half), frozen(order))
        # The rounding of a heavy entry takes budget that would move this much more of a light one.
        self.precision *= float((maxima(weights, groups) / lightest).max())

    @property
    def sweeps(self) -> Sweeps:
        return _WEIGHTED_BY_STATE if self.coupled else _WEIGHTED_BY_ROW

    def arrays(self) -> list[Floats]:
        return [self.radii, self.weights]

    def describe(self, states: Ints) -> SetDescription:
        return replace(super().describe(states), precision=self.precision)

    def project(self, point: Floats) -> Floats:
        radii, weights = self.data
        return self.onto_ball(L1_DISTANCE, frozen(radii / 2), point, weights.half)

    def form(self, state: int) -> ConeForm:
        """w >= |p - center|."""
        entries, (groups, radii) = self.model.entries_of(state), self.budgets(state)
        center, weights = self.center[entries], self.weights[entries]
        identity = sparse.eye_array(len(center))
        distances = row_sums(groups) @ sparse.diags_array(weights)
        rows = [[-identity, -identity], [identity, -identity], [None, distances]]
        constant = np.r_[-center, center, np.minimum(radii, 2 * distances.sum(axis=1))]
        form = ConeForm.single(len(center), "nonnegative", sparse.block_array(rows), constant)
        return form.within(1)
