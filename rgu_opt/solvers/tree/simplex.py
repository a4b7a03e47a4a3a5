"""A primal simplex method for the relaxation. Only `proved` vouches for what it finds.

When a range narrows, the columns outside it stay in the basis as artificial ones. So every
basis is feasible, and every solve starts warm.
"""

import math

import numpy as np

from rgu_opt.ambiguity.loops import inner
from rgu_opt.clock import Clock
from rgu_opt.compiled import compiled, helper, merged
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.solvers.tree.basis import Basis, Work, add_multiple, exchange, factorise
from rgu_opt.solvers.tree.columns import (
    DEPTH,
    OVER,
    POINT,
    SHORT,
    SLACK,
    Aim,
    Table,
    aim_cost,
    best_shares,
    cheapest,
    proved,
    write_column,
)
from rgu_opt.solvers.tree.reference import by_reference

FEASIBLE, DEEPEST, EXTREME = range(3)  # what a run is after
_PIVOTS_PER_FACTORISATION = 400
_STATES_PER_PRICING = 4
_OPERATIONS_PER_CALL = 1_500_000_000
_LOAD, _DEEPEN, _NARROW = range(3)
_NO_JOBS = np.zeros((0, 3), np.int64), np.zeros(0), np.zeros((0, 0))


@merged
def _load(table: Table, basis: Basis, work: Work) -> None:
    """A basis that is singular or far from feasible gives way to an artificial one."""
    rows, flows = len(work.values), len(table.kernels) * (len(table.cell_start) - 1)
    for attempt in range(3):
        for place in range(rows):
            if attempt == 2:
                kind = SHORT if place < flows else SLACK if table.right[place] >= 0 else OVER
                basis.kind[place], basis.which[place] = kind, place
            write_column(
                table,
                basis.kind[place],
                basis.which[place],
                basis.shares[place],
                work.columns[place],
            )
        sound = factorise(table, work)
        for place in range(rows):
            if work.values[place] < -1e-13 and basis.kind[place] == SLACK:
                basis.kind[place], sound = OVER, False
            sound &= work.values[place] > -1e-11
            work.values[place] = max(work.values[place], 0.0)
        if sound:
            return


@merged
def _mark_stale(table: Table, basis: Basis, work: Work) -> None:
    for place in range(len(work.values)):
        stale = basis.kind[place] >= SHORT
        if basis.kind[place] == POINT:
            cell = table.point_cell[basis.which[place]]
            state, stale = table.cell_state[cell], not table.allowed[cell]
            for scenario in range(1, len(table.kernels)):
                share = basis.shares[place, scenario]
                stale |= not table.low[state, scenario] <= share <= table.high[state, scenario]
        work.stale[place] = stale


@merged
def _share_of(
    table: Table, basis: Basis, work: Work, state: int, scenario: int
) -> tuple[float, float]:
    """Its numerator and denominator at the present point."""
    own = pooled = 0.0
    for place in range(len(work.values)):
        if (
            basis.kind[place] == POINT
            and table.cell_state[table.point_cell[basis.which[place]]] == state
        ):
            rest = work.values[place]
            for later in range(scenario + 1, len(table.kernels)):
                rest *= 1 - basis.shares[place, later]
            own, pooled = own + rest * basis.shares[place, scenario], pooled + rest
    return own, pooled


@helper
def _price_basis(table: Table, basis: Basis, work: Work, purpose: int, aim: Aim) -> float:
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
            and table.cell_state[table.point_cell[basis.which[place]]] == aim.state
        ):
            for scenario in range(len(table.kernels)):
                share = basis.shares[place, scenario]
                cost[place] += share * (aim_cost(aim, scenario) - cost[place])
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
    table: Table, work: Work, purpose: int, aim: Aim, tolerance: float
) -> tuple[int, int]:
    """The kind of the column to bring in, which is -1 at an optimum, and which one it is."""
    states = len(table.cell_start) - 1
    flows, kind, which, least = len(table.kernels) * states, -1, 0, -tolerance
    depth = -1.0 * (purpose == DEEPEST)
    for cut in range(len(table.soft)):
        depth -= work.dual[flows + cut] * table.soft[cut]
        if -work.dual[flows + cut] < least:
            kind, which, least = SLACK, flows + cut, -work.dual[flows + cut]
    if depth < least and purpose == DEEPEST:
        kind, least = DEPTH, depth
    for seen in range(states):
        if kind >= 0 and seen >= _STATES_PER_PRICING:
            break
        work.counters[2] = (work.counters[2] + 1) % states
        cost, point = cheapest(table, work.dual, aim, work.counters[2], work.advantages)
        if cost < least:
            kind, which, least = POINT, point, cost
    return kind, which


@merged
def _pivot(table: Table, basis: Basis, work: Work, kind: int, which: int, hold_stale: bool) -> bool:
    column, change = work.vectors[1], work.vectors[0]
    write_column(table, kind, which, work.entering, column)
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
    for scenario in range(len(work.entering)):
        basis.shares[leaving, scenario] = work.entering[scenario]
    exchange(work, leaving, change)
    work.counters[0] += 1
    work.counters[1] += 1
    if work.counters[1] >= _PIVOTS_PER_FACTORISATION + 4 * len(change):
        sound = factorise(table, work)
        for place in range(len(change)):
            work.values[place] = max(work.values[place], 0.0)
        return sound
    return True


@helper
def run(
    table: Table, basis: Basis, work: Work, purpose: int, aim: Aim, margin: float, useless: float
) -> float:
    """Pivot to an optimum, and leave its duals. Returns the aim's last level.

    For an extreme share, the level stays `margin` beyond every share met on the way. The run is
    given up, with NaN, once the level passes `useless`.
    """
    for _ in range(200 + 30 * len(work.values)):
        if purpose == EXTREME:
            own, pooled = _share_of(table, basis, work, aim.state, aim.scenario)
            if pooled > 0 and aim.sign * (own / pooled - aim.level) < 0.5 * margin:
                aim = Aim(aim.state, aim.scenario, aim.sign, own / pooled - aim.sign * margin)
            if aim.sign * (aim.level - useless) < 0:
                return math.nan
        objective = _price_basis(table, basis, work, purpose, aim)
        if purpose == FEASIBLE and objective <= 1e-13:
            return aim.level
        # Reduced costs this small cannot turn the objective's sign.
        tolerance = max(
            abs(objective) * (0.3 if purpose != DEEPEST else 1e-3) / len(table.kernels), 1e-13
        )
        kind, which = _entering(table, work, purpose, aim, tolerance)
        if kind < 0 or work.counters[0] >= work.counters[3]:
            break
        if kind == POINT:
            best_shares(table, work.dual, aim, which, work.advantages, work.entering)
        if not _pivot(table, basis, work, kind, which, purpose != FEASIBLE):
            break
    _price_basis(table, basis, work, purpose, aim)
    _refine(work)
    return aim.level


@merged
def _deepest(table: Table, basis: Basis, work: Work) -> float:
    """Go as far below the soft cuts as can be. The result is positive if there is no point."""
    nothing = Aim(-1, 0, 0.0, 0.0)
    _mark_stale(table, basis, work)
    for purpose in (FEASIBLE, DEEPEST):
        run(table, basis, work, purpose, nothing, 0.0, 0.0)
        left = 0.0
        for place in range(len(work.values)):
            left += work.values[place] * work.stale[place]
        if purpose == DEEPEST or left > 1e-13:
            found = proved(table, work.dual, nothing, work.advantages)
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
    table: Table, basis: Basis, work: Work, wanted: Ints, levels: Floats, duals: Floats
) -> None:
    """Try each (state, scenario, sign) of `wanted`. A level is NaN where nothing was gained."""
    for job in range(len(wanted)):
        state, scenario, sign = wanted[job, 0], wanted[job, 1], 1.0 * wanted[job, 2]
        low, high = table.low[state, scenario], table.high[state, scenario]
        near, far = (low, high) if sign > 0 else (high, low)
        # A wide range gains little at a time, and needs all of it.
        least_gain = (0.003 if high - low > 0.3 else 0.03) * (high - low)
        margin, useless = least_gain / 2 + 1e-9, near + sign * least_gain
        levels[job] = level = run(
            table, basis, work, EXTREME, Aim(state, scenario, sign, far), margin, useless
        )
        if math.isnan(level):
            continue
        aim = Aim(state, scenario, sign, level)
        _shorten(work.dual, duals[job])
        if proved(table, duals[job], aim, work.advantages) < 0:
            if proved(table, work.dual, aim, work.advantages) < 0:
                levels[job] = math.nan
                continue
            for row in range(len(work.dual)):
                duals[job, row] = work.dual[row]
        if sign > 0:
            table.low[state, scenario] = level
        else:
            table.high[state, scenario] = level


@compiled
def _perform(
    task: int, table: Table, basis: Basis, work: Work, wanted: Ints, levels: Floats, duals: Floats
) -> float:
    """One entry for all tasks, so that what they share is compiled once."""
    given = by_reference(table), by_reference(basis), by_reference(work)
    if task == _DEEPEN:
        return _deepest(given[0], given[1], given[2])
    if task == _LOAD:
        _load(given[0], given[1], given[2])
    else:
        _narrow(given[0], given[1], given[2], wanted, levels, duals)
    return 0.0


def load(table: Table, basis: Basis, work: Work) -> None:
    _perform(_LOAD, table, basis, work, *_NO_JOBS)


def _allow_pivots(table: Table, work: Work) -> None:
    """As many as take about a second, since compiled code cannot see the clock."""
    operations = 3 * len(table.right) ** 2 + len(table.kernels) * table.points.size // 4
    work.counters[3] = work.counters[0] + max(_OPERATIONS_PER_CALL // operations, 20)


def deepest(table: Table, basis: Basis, work: Work, clock: Clock) -> float:
    enough = work.counters[0] + 400 + 60 * len(table.right)
    while True:
        _allow_pivots(table, work)
        height = _perform(_DEEPEN, table, basis, work, *_NO_JOBS)
        if not work.counters[3] <= work.counters[0] < enough or clock.expired:
            return height


def narrow(
    table: Table, basis: Basis, work: Work, wanted: Ints, levels: Floats, duals: Floats
) -> None:
    _allow_pivots(table, work)
    _perform(_NARROW, table, basis, work, wanted, levels, duals)
