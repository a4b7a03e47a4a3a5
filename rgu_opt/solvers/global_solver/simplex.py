"""A primal simplex method for the relaxation. Only `proved` vouches for what it finds.

When a range narrows, the columns outside it stay in the basis as artificial ones. So every
basis is feasible, and every solve starts warm.
"""

import math

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.compiled.loops import compiled, helper, merged
from rgu_opt.compiled.reference import by_reference
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.oracles.compiled.steps import inner
from rgu_opt.solvers.global_solver.basis import Basis, Work, add_multiple, exchange, factorise
from rgu_opt.solvers.global_solver.columns import (
    DEPTH,
    OVER,
    POINT,
    SHORT,
    SLACK,
    NodeLP,
    ShareObjective,
    best_shares,
    cheapest,
    proved,
    share_cost,
    write_column,
)

FEASIBLE, DEEPEST, EXTREME = range(3)  # what a run is after
_PIVOTS_PER_FACTORISATION = 400
_STATES_PER_PRICING = 4
_OPERATIONS_PER_CALL = 1_500_000_000
_LOAD, _DEEPEN, _NARROW = range(3)
_NO_JOBS = np.zeros((0, 3), np.int64), np.zeros(0), np.zeros((0, 0))


@merged
def _load(lp: NodeLP, basis: Basis, work: Work) -> None:
    """A basis that is singular or far from feasible gives way to an artificial one."""
    rows, flows = len(work.values), len(lp.kernels) * (len(lp.cell_start) - 1)
    for attempt in range(3):
        for place in range(rows):
            if attempt == 2:
                kind = SHORT if place < flows else SLACK if lp.right[place] >= 0 else OVER
                basis.kind[place], basis.which[place] = kind, place
            write_column(
                lp,
                basis.kind[place],
                basis.which[place],
                basis.shares[place],
                work.columns[place],
            )
        sound = factorise(lp, work)
        for place in range(rows):
            if work.values[place] < -1e-13 and basis.kind[place] == SLACK:
                basis.kind[place], sound = OVER, False
            sound &= work.values[place] > -1e-11
            work.values[place] = max(work.values[place], 0.0)
        if sound:
            return


@merged
def _mark_stale(lp: NodeLP, basis: Basis, work: Work) -> None:
    for place in range(len(work.values)):
        stale = basis.kind[place] >= SHORT
        if basis.kind[place] == POINT:
            cell = lp.point_cell[basis.which[place]]
            state, stale = lp.cell_state[cell], not lp.allowed[cell]
            for strategy in range(1, len(lp.kernels)):
                share = basis.shares[place, strategy]
                stale |= not lp.low[state, strategy] <= share <= lp.high[state, strategy]
        work.stale[place] = stale


@merged
def _share_of(
    lp: NodeLP, basis: Basis, work: Work, state: int, strategy: int
) -> tuple[float, float]:
    """Its numerator and denominator at the present point."""
    own = pooled = 0.0
    for place in range(len(work.values)):
        if basis.kind[place] == POINT and lp.cell_state[lp.point_cell[basis.which[place]]] == state:
            rest = work.values[place]
            for later in range(strategy + 1, len(lp.kernels)):
                rest *= 1 - basis.shares[place, later]
            own, pooled = own + rest * basis.shares[place, strategy], pooled + rest
    return own, pooled


@helper
def _price_basis(
    lp: NodeLP, basis: Basis, work: Work, purpose: int, objective_: ShareObjective
) -> float:
    """Write the duals, and return the objective."""
    cost, objective = work.vectors[2], 0.0
    for row in range(len(work.dual)):
        work.dual[row] = 0.0
    for place in range(len(cost)):
        cost[place] = 1.0 * (purpose == FEASIBLE and work.stale[place])
        if purpose == DEEPEST and basis.kind[place] == DEPTH:
            cost[place] = -1.0
        elif (
            purpose == EXTREME
            and basis.kind[place] == POINT
            and lp.cell_state[lp.point_cell[basis.which[place]]] == objective_.state
        ):
            for strategy in range(len(lp.kernels)):
                share = basis.shares[place, strategy]
                cost[place] += share * (share_cost(objective_, strategy) - cost[place])
        if cost[place] != 0:
            add_multiple(work.dual, cost[place], work.inverse[place])
            objective += cost[place] * work.values[place]
    return objective


@merged
def _refine(work: Work) -> None:
    """One step of iterative refinement of the duals."""
    cost, miss = work.vectors[2], work.vectors[3]
    for place in range(len(cost)):
        miss[place] = cost[place] - inner(work.columns[place], work.dual)
    for place in range(len(cost)):
        add_multiple(work.dual, miss[place], work.inverse[place])


@merged
def _entering(
    lp: NodeLP, work: Work, purpose: int, objective_: ShareObjective, tolerance: float
) -> tuple[int, int]:
    """The kind of the column to bring in, which is -1 at an optimum, and which one it is."""
    states = len(lp.cell_start) - 1
    flows, kind, which, least = len(lp.kernels) * states, -1, 0, -tolerance
    depth = -1.0 * (purpose == DEEPEST)
    for cut in range(len(lp.soft)):
        depth -= work.dual[flows + cut] * lp.soft[cut]
        if -work.dual[flows + cut] < least:
            kind, which, least = SLACK, flows + cut, -work.dual[flows + cut]
    if depth < least and purpose == DEEPEST:
        kind, least = DEPTH, depth
    for seen in range(states):
        if kind >= 0 and seen >= _STATES_PER_PRICING:
            break
        work.counters[2] = (work.counters[2] + 1) % states
        cost, point = cheapest(lp, work.dual, objective_, work.counters[2], work.advantages)
        if cost < least:
            kind, which, least = POINT, point, cost
    return kind, which


@merged
def _pivot(lp: NodeLP, basis: Basis, work: Work, kind: int, which: int, hold_stale: bool) -> bool:
    column, change = work.vectors[1], work.vectors[0]
    write_column(lp, kind, which, work.entering, column)
    ratio, largest = math.inf, 0.0
    for place in range(len(change)):
        change[place] = inner(work.inverse[place], column)
        largest = max(largest, abs(change[place]))
    # Harris's test: of the places that tie up to rounding, the largest pivot.
    for place in range(len(change)):
        size = abs(change[place]) if hold_stale and work.stale[place] else change[place]
        if size > 1e-10 * largest:
            ratio = min(ratio, (work.values[place] + 1e-13) / size)
    leaving, pivot = -1, 1e-10 * largest
    for place in range(len(change)):
        size = abs(change[place]) if hold_stale and work.stale[place] else change[place]
        if size > pivot and work.values[place] <= ratio * size:
            leaving, pivot = place, size
    if leaving < 0:
        return False
    step = max(work.values[leaving] / change[leaving], 0.0)
    for place in range(len(change)):
        work.values[place] = max(work.values[place] - step * change[place], 0.0)
        work.columns[leaving, place] = column[place]
    work.values[leaving], work.stale[leaving] = step, False
    basis.kind[leaving], basis.which[leaving] = kind, which
    for strategy in range(len(work.entering)):
        basis.shares[leaving, strategy] = work.entering[strategy]
    exchange(work, leaving, change)
    work.counters[0] += 1
    work.counters[1] += 1
    if work.counters[1] >= _PIVOTS_PER_FACTORISATION + 4 * len(change):
        sound = factorise(lp, work)
        for place in range(len(change)):
            work.values[place] = max(work.values[place], 0.0)
        return sound
    return True


@helper
def run(
    lp: NodeLP,
    basis: Basis,
    work: Work,
    purpose: int,
    objective_: ShareObjective,
    margin: float,
    useless: float,
) -> float:
    """Pivot to an optimum, and leave its duals. Returns the aim's last level.

    For an extreme share, the level stays `margin` beyond every share met on the way. The run is
    given up, with NaN, once the level passes `useless`.
    """
    for _ in range(200 + 30 * len(work.values)):
        if purpose == EXTREME:
            own, pooled = _share_of(lp, basis, work, objective_.state, objective_.strategy)
            if pooled > 0 and objective_.sign * (own / pooled - objective_.level) < 0.5 * margin:
                objective_ = ShareObjective(
                    objective_.state,
                    objective_.strategy,
                    objective_.sign,
                    own / pooled - objective_.sign * margin,
                )
            if objective_.sign * (objective_.level - useless) < 0:
                return math.nan
        objective = _price_basis(lp, basis, work, purpose, objective_)
        if purpose == FEASIBLE and objective <= 1e-13:
            return objective_.level
        # Reduced costs this small cannot turn the objective's sign.
        tolerance = max(
            abs(objective) * (0.3 if purpose != DEEPEST else 1e-3) / len(lp.kernels), 1e-13
        )
        kind, which = _entering(lp, work, purpose, objective_, tolerance)
        if kind < 0 or work.counters[0] >= work.counters[3]:
            break
        if kind == POINT:
            best_shares(lp, work.dual, objective_, which, work.advantages, work.entering)
        if not _pivot(lp, basis, work, kind, which, purpose != FEASIBLE):
            break
    _price_basis(lp, basis, work, purpose, objective_)
    _refine(work)
    return objective_.level


@merged
def _deepest(lp: NodeLP, basis: Basis, work: Work) -> float:
    """Go as far below the soft cuts as can be. The result is positive if there is no point."""
    nothing = ShareObjective(-1, 0, 0.0, 0.0)
    _mark_stale(lp, basis, work)
    for purpose in (FEASIBLE, DEEPEST):
        run(lp, basis, work, purpose, nothing, 0.0, 0.0)
        left = 0.0
        for place in range(len(work.values)):
            left += work.values[place] * work.stale[place]
        if purpose == DEEPEST or left > 1e-13:
            found = proved(lp, work.dual, nothing, work.advantages)
            if found > 0 or purpose == DEEPEST:
                return found
    return -math.inf


@merged
def _shorten(dual: Floats, out: Floats) -> None:
    """Round to 21 binary digits, which a certificate stores in half the room."""
    for row in range(len(dual)):
        fraction, exponent = math.frexp(dual[row])
        out[row] = math.ldexp(np.rint(fraction * 2.0**21), exponent - 21)


@merged
def _narrow(
    lp: NodeLP, basis: Basis, work: Work, wanted: Ints, levels: Floats, duals: Floats
) -> None:
    """Try each (state, scenario, sign) of `wanted`. A level is NaN where nothing was gained."""
    for job in range(len(wanted)):
        state, strategy, sign = wanted[job, 0], wanted[job, 1], 1.0 * wanted[job, 2]
        low, high = lp.low[state, strategy], lp.high[state, strategy]
        near, far = (low, high) if sign > 0 else (high, low)
        # A wide range gains little at a time, and needs all of it.
        least_gain = (0.003 if high - low > 0.3 else 0.03) * (high - low)
        margin, useless = least_gain / 2 + 1e-9, near + sign * least_gain
        levels[job] = level = run(
            lp, basis, work, EXTREME, ShareObjective(state, strategy, sign, far), margin, useless
        )
        if math.isnan(level):
            continue
        objective_ = ShareObjective(state, strategy, sign, level)
        _shorten(work.dual, duals[job])
        if proved(lp, duals[job], objective_, work.advantages) < 0:
            if proved(lp, work.dual, objective_, work.advantages) < 0:
                levels[job] = math.nan
                continue
            for row in range(len(work.dual)):
                duals[job, row] = work.dual[row]
        if sign > 0:
            lp.low[state, strategy] = level
        else:
            lp.high[state, strategy] = level


@compiled
def _perform(
    task: int, lp: NodeLP, basis: Basis, work: Work, wanted: Ints, levels: Floats, duals: Floats
) -> float:
    """One entry for all tasks, so that what they share is compiled once."""
    given = by_reference(lp), by_reference(basis), by_reference(work)
    if task == _DEEPEN:
        return _deepest(given[0], given[1], given[2])
    if task == _LOAD:
        _load(given[0], given[1], given[2])
    else:
        _narrow(given[0], given[1], given[2], wanted, levels, duals)
    return 0.0


def load(lp: NodeLP, basis: Basis, work: Work) -> None:
    _perform(_LOAD, lp, basis, work, *_NO_JOBS)


def _allow_pivots(lp: NodeLP, work: Work) -> None:
    """As many as take about a second, since compiled code cannot see the clock."""
    operations = 3 * len(lp.right) ** 2 + len(lp.kernels) * lp.points.size // 4
    work.counters[3] = work.counters[0] + max(_OPERATIONS_PER_CALL // operations, 20)


def deepest(lp: NodeLP, basis: Basis, work: Work, clock: Clock) -> float:
    enough = work.counters[0] + 400 + 60 * len(lp.right)
    while True:
        _allow_pivots(lp, work)
        height = _perform(_DEEPEN, lp, basis, work, *_NO_JOBS)
        if not work.counters[3] <= work.counters[0] < enough or clock.expired:
            return height


def narrow(
    lp: NodeLP, basis: Basis, work: Work, wanted: Ints, levels: Floats, duals: Floats
) -> None:
    _allow_pivots(lp, work)
    _perform(_NARROW, lp, basis, work, wanted, levels, duals)
