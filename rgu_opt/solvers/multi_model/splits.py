"""Where to split a node. Its candidate is one policy near those of the flows, and the split is in
the state where following the candidate costs them most.
"""

import itertools

import numpy as np

from rgu_opt.model.arrays import Floats, normalised, owners, pure_at, sums
from rgu_opt.model.cells import WHOLE, ActionSplit, Cells, ProbabilitySplit, corners
from rgu_opt.solvers.multi_model.cuts import Point
from rgu_opt.solvers.multi_model.relaxation import Relaxation
from rgu_opt.solvers.multi_model.settings import TUNING
from rgu_opt.solvers.search import Search

_NARROWEST = 1e-9  # of a probability's range
_STATES_TRIED = 10


def candidate(search: Search, relaxation: Relaxation) -> Floats:
    cuts, vertices, best = relaxation.cuts, relaxation.vertices, relaxation.best
    start, occupancy = search.instance.state_start, np.maximum(relaxation.occupancy(), 0.0)
    if len(cuts.each) > cuts.flow_count:  # they may mix policies, so as to keep a limit
        mixed = (occupancy + 1e-12 * best.levels.policy) @ (best.mass + 1e-12)
        return search.admissible(normalised(mixed, start))
    visits = np.add.reduceat(occupancy, start[:-1])[:, cuts.flow] + 1e-12
    losses = visits[owners(vertices.state_start)] * relaxation.advantages(best.levels)
    return vertices.by_row(
        pure_at(-(losses @ (best.weights + 1e-9)), vertices.state_start), start[-1]
    )


def best_split(
    search: Search, cells: Cells, relaxation: Relaxation, point: Point, target: float
) -> ActionSplit | ProbabilitySplit | None:
    """`point` is the candidate. None if nothing is left to split."""
    (errors, apart), start = _errors(search, relaxation, point), cells.state_start
    if relaxation.tight and (split := _narrowing(cells, relaxation, errors, target)):
        return split
    errors[np.diff(relaxation.vertices.state_start) < 2] = -1.0
    for state in np.argsort(-errors)[:_STATES_TRIED].tolist():
        if errors[state] < 0:
            break
        rows = slice(start[state], start[state + 1])
        if search.instance.deterministic:
            return ActionSplit(state, [int(point.policy[rows].argmax())])
        ends = corners(cells.ranges_of(state))
        low, high = ends.min(axis=0), ends.max(axis=0)
        promise = (high - low) * (apart[rows] + 0.1 * apart[rows].max() + 1e-300)
        for action in np.argsort(-promise).tolist():
            if high[action] - low[action] > _NARROWEST and cells.can_split(state, action):
                return ProbabilitySplit(
                    state, action, int((low[action] + high[action]) / 2 * WHOLE)
                )
    return None


def _errors(search: Search, relaxation: Relaxation, point: Point) -> tuple[Floats, Floats]:
    """Per state, what the bound misses there; and per row, how far the flows must move."""
    cuts, model, units = relaxation.cuts, search.instance.model, search.scales.units
    weights, start, state = relaxation.best.weights, model.state_start, model.row_state
    prices = np.bincount(cuts.goal, weights)
    unmet = (point.levels > [goal.allowed for goal in search.instance.goals]) & (prices == 0)
    prices[unmet] = (units[0] / units)[unmet]
    worst = cuts.minimax.worst_weights(cuts.levels_at(point))
    weights = weights + TUNING.candidate_weight * prices[cuts.goal] * worst
    occupancy = np.maximum(relaxation.occupancy(), 0.0)
    visits = np.add.reduceat(occupancy, start[:-1])
    unsure = np.clip(1 - relaxation.sure_visits / np.maximum(visits, 1e-300), 0.05, 1)
    moved = ((visits[state] * point.policy[:, None] - occupancy) * unsure[state])[:, cuts.flow]
    gains, apart = moved * cuts.advantages(relaxation.best.levels.policy), np.abs(moved) @ weights
    errors = np.nan_to_num(np.abs(np.add.reduceat(gains, start[:-1])) @ weights)
    ties = sums(apart, start) + 1e-3 * visits.sum(axis=1) + 1e-9
    return errors + 1e-9 * (errors.max() or 1.0) * ties, apart


def _narrowing(
    cells: Cells, relaxation: Relaxation, errors: Floats, target: float
) -> ProbabilitySplit | None:
    """A split whose far half the loss alone closes, if it is worth more than the best other.

    It helps where the flows agree too, as a narrower cell makes more of all visits sure.
    """
    best, start, lacking = (
        relaxation.best,
        relaxation.vertices.state_start,
        target - relaxation.bound,
    )
    losses = ((relaxation.sure_visits * best.mass)[owners(start)] * best.levels.advantages).sum(
        axis=1
    )
    visits = sums(relaxation.occupancy() @ best.mass, cells.state_start)
    found, reach = [], np.zeros(len(errors))
    for state in np.flatnonzero(np.diff(start) > 1).tolist():
        ends, own = corners(cells.ranges_of(state)), losses[start[state] : start[state + 1]]
        own, near, widths = own - own.min(), ends[own.argmin()], np.ptp(ends, axis=0)
        reach[state] = visits[state] * widths.max()
        for action, side in itertools.product(
            np.flatnonzero(widths > _NARROWEST).tolist(), (1, -1)
        ):
            away = side * (ends[:, action] - near[action])
            slope = (own[away > 0] / away[away > 0]).min(initial=np.inf)
            if away.max() > 0 and slope * away.max() > lacking:
                gain = visits[state] * (away.max() - lacking / slope)
                found.append((gain, state, action, near[action] + side * lacking / slope))
    if not found or not reach.sum() > 0:
        return None
    (gain, state, action, at), other = max(found), int(errors.argmax())
    rival = errors[other] / errors.sum() + reach[other] / reach.sum()
    worthy = gain / reach.sum() >= TUNING.narrowing_worth * rival and cells.can_split(state, action)
    return ProbabilitySplit(state, action, int(at * WHOLE)) if worthy else None
