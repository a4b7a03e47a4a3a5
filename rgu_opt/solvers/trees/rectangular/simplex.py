"""A primal simplex method for a node's linear program, which `columns.py` defines.

It has three objectives: the sum of the artificial columns, the gap, and one share. A share is a
ratio, so it is minimised by Dinkelbach's method: minimise x_i - level * (x_0 + ... + x_i), and move
the level past each point met (Dinkelbach, On Nonlinear Fractional Programming, 1967).

When a range shrinks, the columns outside it stay in the basis as artificial ones. So every basis is
feasible, and every solve starts warm. Only `lagrangian_bound` vouches for what is found.
"""

import math
from typing import Any

import numpy as np

from rgu_opt.solvers.trees.rectangular.basis import (
    LAST_PRICED_STATE,
    PIVOT_LIMIT,
    PIVOTS,
    PIVOTS_SINCE_FACTORISATION,
    Basis,
    SimplexWorkspace,
    exchange,
    factorise,
    solve_for,
)
from rgu_opt.solvers.trees.rectangular.columns import (
    ARTIFICIAL,
    GAP,
    SLACK,
    SURPLUS,
    VERTEX,
    NodeLP,
    ShareObjective,
    best_shares,
    cheapest_column,
    lagrangian_bound,
    share_cost,
    write_column,
)
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.clock import Clock
from rgu_opt.support.compiling.loops import compiled, helper, inlined
from rgu_opt.support.compiling.primitives import add_multiple, by_reference
from rgu_opt.support.work import PIVOT_OPERATION, count_work

_FEASIBILITY, _GAP, _SHARE = range(3)  # the objectives
_LOAD, _MAXIMISE_GAP, _TIGHTEN = range(3)  # the tasks
_NO_JOBS = np.zeros((0, 3), np.int64), np.zeros(0), np.zeros((0, 0))
_ZERO = 1e-13  # of a variable, or of a reduced cost
# Compiled code reads these as constants.
_PIVOTS_PER_FACTORISATION = TUNING.pivots_per_factorisation
_STATES_PER_PRICING = TUNING.states_per_pricing
_WIDE_RANGE = TUNING.wide_range
_GAIN_IF_WIDE, _GAIN_IF_NARROW = TUNING.least_gain_if_wide, TUNING.least_gain_if_narrow


@inlined
def _state_of(lp: NodeLP, basis: Basis, place: int) -> int:
    """-1 for a column that is no vertex."""
    return lp.cell_state[lp.vertex_cell[basis.which[place]]] if basis.kind[place] == VERTEX else -1


@helper
def _load(lp: NodeLP, basis: Basis, work: SimplexWorkspace) -> None:
    """A basis that is singular or far from feasible gives way to an artificial one."""
    rows, flows = len(work.values), len(lp.kernels) * (len(lp.cell_start) - 1)
    for attempt in range(3):
        for place in range(rows):
            if attempt == 2:
                kind = ARTIFICIAL if place < flows else SLACK if lp.right[place] >= 0 else SURPLUS
                basis.kind[place], basis.which[place] = kind, place
            write_column(
                lp, basis.kind[place], basis.which[place], basis.shares[place], work.column
            )
            for row in range(rows):
                work.matrix[row, place] = work.column[row]
        sound = factorise(lp, work)
        for place in range(rows):
            if work.values[place] < -_ZERO and basis.kind[place] == SLACK:
                basis.kind[place], sound = SURPLUS, False
            sound &= work.values[place] > -100 * _ZERO
            work.values[place] = max(work.values[place], 0.0)
        if sound:
            return


@helper
def _mark_artificial(lp: NodeLP, basis: Basis, work: SimplexWorkspace) -> None:
    for place in range(len(work.values)):
        artificial, state = basis.kind[place] >= ARTIFICIAL, _state_of(lp, basis, place)
        if state >= 0:
            artificial = not lp.allowed[lp.vertex_cell[basis.which[place]]]
            for strategy in range(1, len(lp.kernels)):
                share = basis.shares[place, strategy]
                artificial |= not lp.low[state, strategy] <= share <= lp.high[state, strategy]
        work.artificial[place] = artificial


@helper
def _present_share(
    lp: NodeLP, basis: Basis, work: SimplexWorkspace, state: int, strategy: int
) -> tuple[float, float]:
    """Its numerator and its denominator."""
    amount = pooled = 0.0
    for place in range(len(work.values)):
        if _state_of(lp, basis, place) == state:
            rest = work.values[place]
            for later in range(strategy + 1, len(lp.kernels)):
                rest *= 1 - basis.shares[place, later]
            amount, pooled = amount + rest * basis.shares[place, strategy], pooled + rest
    return amount, pooled


@helper
def _compute_duals(
    lp: NodeLP, basis: Basis, work: SimplexWorkspace, objective: int, share: ShareObjective
) -> float:
    """Returns the objective's value."""
    total = 0.0
    for row in range(len(work.dual)):
        work.dual[row] = 0.0
    for place in range(len(work.cost)):
        cost = 1.0 if objective == _FEASIBILITY and work.artificial[place] else 0.0
        if objective == _GAP and basis.kind[place] == GAP:
            cost = -1.0
        elif objective == _SHARE and _state_of(lp, basis, place) == share.state:
            for strategy in range(len(lp.kernels)):
                cost += basis.shares[place, strategy] * (share_cost(share, strategy) - cost)
        work.cost[place] = cost
        if cost != 0:
            add_multiple(work.dual, cost, work.inverse[place])
            total += cost * work.values[place]
    return total


@helper
def _refine_duals(work: SimplexWorkspace) -> None:
    """One step of iterative refinement."""
    residual = work.dual_residual
    for place in range(len(residual)):
        residual[place] = work.cost[place]
    for row in range(len(residual)):
        add_multiple(residual, -work.dual[row], work.matrix[row])
    for place in range(len(residual)):
        add_multiple(work.dual, residual[place], work.inverse[place])


@helper
def _entering(
    lp: NodeLP, work: SimplexWorkspace, objective: int, share: ShareObjective, tolerance: float
) -> tuple[int, int]:
    """The kind of the column to bring in, which is -1 at an optimum, and which one it is."""
    states, counters = len(lp.cell_start) - 1, work.counters
    flows, kind, which, least = len(lp.kernels) * states, -1, 0, -tolerance
    gap_cost = -1.0
    for cut in range(len(lp.cut_strategy)):
        gap_cost -= work.dual[flows + cut] * lp.measures_gap[cut]
        if -work.dual[flows + cut] < least:
            kind, which, least = SLACK, flows + cut, -work.dual[flows + cut]
    if objective == _GAP and gap_cost < least:
        kind, least = GAP, gap_cost
    for priced in range(states):
        if kind >= 0 and priced >= _STATES_PER_PRICING:
            break
        counters[LAST_PRICED_STATE] = state = (counters[LAST_PRICED_STATE] + 1) % states
        cost, vertex = cheapest_column(lp, work.dual, share, state, work.reduced)
        if cost < least:
            kind, which, least = VERTEX, vertex, cost
    return kind, which


@helper
def _leaving(work: SimplexWorkspace, hold_artificials: bool) -> int:
    """Harris's ratio test: of the places that tie up to rounding, the largest pivot. -1 if none."""
    coordinates, ratio, largest = work.coordinates, math.inf, 0.0
    for place in range(len(coordinates)):
        largest = max(largest, abs(coordinates[place]))
    leaving, pivot = -1, 1e-10 * largest
    for place in range(len(coordinates)):
        held = hold_artificials and work.artificial[place]
        size = abs(coordinates[place]) if held else coordinates[place]
        if size > pivot:
            ratio = min(ratio, (work.values[place] + _ZERO) / size)
    for place in range(len(coordinates)):
        held = hold_artificials and work.artificial[place]
        size = abs(coordinates[place]) if held else coordinates[place]
        if size > pivot and work.values[place] <= ratio * size:
            leaving, pivot = place, size
    return leaving


@helper
def _pivot(
    lp: NodeLP, basis: Basis, work: SimplexWorkspace, kind: int, which: int, hold_artificials: bool
) -> bool:
    """False if no place can leave, or the basis has become singular."""
    values, coordinates, counters = work.values, work.coordinates, work.counters
    write_column(lp, kind, which, work.shares, work.column)
    solve_for(work, work.column, coordinates)
    leaving = _leaving(work, hold_artificials)
    if leaving < 0:
        return False
    step = max(values[leaving] / coordinates[leaving], 0.0)
    for place in range(len(values)):
        values[place] = max(values[place] - step * coordinates[place], 0.0)
        work.matrix[place, leaving] = work.column[place]
    values[leaving], work.artificial[leaving] = step, False
    basis.kind[leaving], basis.which[leaving] = kind, which
    for strategy in range(len(work.shares)):
        basis.shares[leaving, strategy] = work.shares[strategy]
    exchange(work, leaving)
    counters[PIVOTS] += 1
    counters[PIVOTS_SINCE_FACTORISATION] += 1
    if counters[PIVOTS_SINCE_FACTORISATION] < _PIVOTS_PER_FACTORISATION + 4 * len(values):
        return True
    sound = factorise(lp, work)
    for place in range(len(values)):
        values[place] = max(values[place], 0.0)
    return sound


@helper
def _minimise(
    lp: NodeLP,
    basis: Basis,
    work: SimplexWorkspace,
    objective: int,
    share: ShareObjective,
    margin: float,
    useless: float,
) -> float:
    """Pivot to an optimum, and leave its duals. Returns the share's last level.

    That level stays `margin` beyond every share met on the way. The run is given up, with NaN,
    once it passes `useless`.
    """
    for _ in range(200 + 30 * len(work.values)):
        if objective == _SHARE:
            amount, pooled = _present_share(lp, basis, work, share.state, share.strategy)
            if pooled > 0 and share.sign * (amount / pooled - share.level) < 0.5 * margin:
                level = amount / pooled - share.sign * margin
                share = ShareObjective(share.state, share.strategy, share.sign, level)
            if share.sign * (share.level - useless) < 0:
                return math.nan
        value = _compute_duals(lp, basis, work, objective, share)
        if objective == _FEASIBILITY and value <= _ZERO:
            return share.level
        # Reduced costs this small cannot turn the objective's sign, or change the gap by 0.1%.
        tolerance = abs(value) * (1e-3 if objective == _GAP else 0.3) / (len(lp.kernels) * lp.mass)
        kind, which = _entering(lp, work, objective, share, max(tolerance, _ZERO))
        if kind < 0 or work.counters[PIVOTS] >= work.counters[PIVOT_LIMIT]:
            break
        if kind == VERTEX:
            best_shares(lp, work.dual, share, which, work.reduced, work.shares)
        if not _pivot(lp, basis, work, kind, which, objective != _FEASIBILITY):
            break
    _compute_duals(lp, basis, work, objective, share)
    _refine_duals(work)
    return share.level


@helper
def _maximise_gap(lp: NodeLP, basis: Basis, work: SimplexWorkspace) -> float:
    """The two phases. The result is negative if the program has no point."""
    no_share = ShareObjective(-1, 0, 0.0, 0.0)
    _mark_artificial(lp, basis, work)
    for objective in (_FEASIBILITY, _GAP):
        _minimise(lp, basis, work, objective, no_share, 0.0, 0.0)
        infeasibility = 0.0
        for place in range(len(work.values)):
            infeasibility += work.values[place] * work.artificial[place]
        if objective == _GAP or infeasibility > _ZERO:
            bound = lagrangian_bound(lp, work.dual, no_share, work.reduced)
            if bound > 0 or objective == _GAP:
                return -bound
    return math.inf


@helper
def _proves(lp: NodeLP, work: SimplexWorkspace, share: ShareObjective, dual: Floats) -> bool:
    """Write a dual that proves the share's level, in 21 bits if it can: those pack smaller."""
    for row in range(len(dual)):
        fraction, exponent = math.frexp(work.dual[row])
        dual[row] = math.ldexp(np.rint(fraction * 2.0**21), exponent - 21)
    if lagrangian_bound(lp, dual, share, work.reduced) >= 0:
        return True
    for row in range(len(dual)):
        dual[row] = work.dual[row]
    return lagrangian_bound(lp, dual, share, work.reduced) >= 0


@helper
def _tighten(
    lp: NodeLP, basis: Basis, work: SimplexWorkspace, jobs: Ints, levels: Floats, duals: Floats
) -> None:
    for job in range(len(jobs)):
        state, strategy, sign = jobs[job, 0], jobs[job, 1], 1.0 * jobs[job, 2]
        low, high = lp.low[state, strategy], lp.high[state, strategy]
        near, far = (low, high) if sign > 0 else (high, low)
        least_gain = (_GAIN_IF_WIDE if high - low > _WIDE_RANGE else _GAIN_IF_NARROW) * (high - low)
        margin, useless = least_gain / 2 + 1e-9, near + sign * least_gain
        share = ShareObjective(state, strategy, sign, far)
        level = _minimise(lp, basis, work, _SHARE, share, margin, useless)
        share = ShareObjective(state, strategy, sign, level)
        proved = not math.isnan(level) and _proves(lp, work, share, duals[job])
        levels[job] = level if proved else math.nan
        if proved and sign > 0:
            lp.low[state, strategy] = level
        elif proved:
            lp.high[state, strategy] = level


def _operations_per_pivot(lp: NodeLP) -> int:
    return 3 * len(lp.right) ** 2 + len(lp.kernels) * lp.vertices.size // 4


def _expected_operations(
    task: int, lp: NodeLP, basis: Basis, work: SimplexWorkspace, jobs: Ints, *_: Floats
) -> int:
    return _operations_per_pivot(lp) * (len(lp.right) + 5 * len(jobs))


@compiled(seconds=10.0, per_unit=1e-6, work=_expected_operations, speedup=math.inf)
def _perform(
    task: int,
    lp: NodeLP,
    basis: Basis,
    work: SimplexWorkspace,
    jobs: Ints,
    levels: Floats,
    duals: Floats,
) -> float:
    """One entry for all tasks, so that what they share is compiled once."""
    given = by_reference(lp), by_reference(basis), by_reference(work)
    if task == _MAXIMISE_GAP:
        return _maximise_gap(given[0], given[1], given[2])
    if task == _LOAD:
        _load(given[0], given[1], given[2])
    else:
        _tighten(given[0], given[1], given[2], jobs, levels, duals)
    return 0.0


def _perform_in_part(
    task: int, lp: NodeLP, basis: Basis, work: SimplexWorkspace, *jobs: Any
) -> float:
    """Work on the task for a limited number of pivots, and count them."""
    operations, before = _operations_per_pivot(lp), int(work.counters[PIVOTS])
    work.counters[PIVOT_LIMIT] = before + max(TUNING.operations_per_call // operations, 20)
    found = _perform(task, lp, basis, work, *jobs)
    count_work(PIVOT_OPERATION * operations * int(work.counters[PIVOTS] - before))
    return found


def load(lp: NodeLP, basis: Basis, work: SimplexWorkspace) -> None:
    """Set the workspace up for this program and basis."""
    _perform(_LOAD, lp, basis, work, *_NO_JOBS)


def largest_gap(lp: NodeLP, basis: Basis, work: SimplexWorkspace, clock: Clock) -> float:
    """Solve the node's program, and return its gap as the duals left in `work` bound it."""
    counters = work.counters
    enough = counters[PIVOTS] + 400 + 60 * len(lp.right)
    while True:
        gap = _perform_in_part(_MAXIMISE_GAP, lp, basis, work, *_NO_JOBS)
        if not counters[PIVOT_LIMIT] <= counters[PIVOTS] < enough or clock.expired:
            return gap


def tighten(
    lp: NodeLP, basis: Basis, work: SimplexWorkspace, jobs: Ints, levels: Floats, duals: Floats
) -> None:
    """A job is (state, strategy, sign). Its level is NaN where nothing was gained."""
    _perform_in_part(_TIGHTEN, lp, basis, work, jobs, levels, duals)
