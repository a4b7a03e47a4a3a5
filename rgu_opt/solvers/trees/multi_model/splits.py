"""Where to split a node. Its candidate is one policy near those of the flows, and the split is in
the state where following the candidate costs them most.
"""

import itertools

import numpy as np

from rgu_opt.policies.cells import WHOLE, ActionSplit, PolicyCells, ProbabilitySplit, corners
from rgu_opt.policies.space import PolicySpace
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.trees.multi_model.cuts import Point
from rgu_opt.solvers.trees.multi_model.relaxation import Relaxation
from rgu_opt.solvers.trees.multi_model.settings import TUNING
from rgu_opt.support.arrays import Floats, owners, pure_at, sums

_NARROWEST = 1e-9  # of a probability's range
_STATES_TRIED = 10


def candidate(search: Search, relaxation: Relaxation, cells: PolicyCells) -> Floats:
    """Return one policy of the node that is near those which the relaxation plays."""
    cuts, vertices, best, ties = (
        relaxation.cuts,
        relaxation.vertices,
        relaxation.best,
        relaxation.ties,
    )
    space, occupancy = search.instance.space, np.maximum(relaxation.occupancy(), 0.0)
    if len(cuts.each) > cuts.flow_count or space.chains:  # they may mix policies, to keep a limit
        mixed = (occupancy + 1e-12 * best.levels.policy) @ (best.mass + 1e-12)
        return space.rounded(np.nan_to_num(mixed), search.instance.deterministic, cells)
    visits = np.add.reduceat(occupancy, space.state_start[:-1])[:, cuts.flow] + 1e-12
    losses = visits[owners(vertices.state_start)] * relaxation.advantages(best.levels)
    choice = pure_at(-np.nan_to_num(ties.pooled(losses @ (best.weights + 1e-9))), ties.start)
    return vertices.by_row(ties.by_state(choice), space.state_start[-1])


def best_split(
    search: Search, cells: PolicyCells, relaxation: Relaxation, point: Point, target: float
) -> ActionSplit | ProbabilitySplit | None:
    """Choose where to split a node whose candidate is `point`. Return None if nothing is left."""
    (errors, apart), space, start = (
        _errors(search, relaxation, point),
        search.instance.space,
        cells.state_start,
    )
    errors, apart = np.bincount(space.group, errors), space.pooled(apart)
    if relaxation.tight and (split := _narrowing(space, cells, relaxation, errors, target)):
        return split
    errors[np.diff(relaxation.ties.start) < 2] = -1.0
    if space.chains and errors.max() >= 0:
        return _threshold(space, cells, space.on_options(point.policy), errors, apart)
    for group in np.argsort(-errors)[:_STATES_TRIED].tolist():
        if errors[group] < 0:
            break
        options = slice(start[group], start[group + 1])
        if search.instance.deterministic:
            return ActionSplit(group, [int(space.on_options(point.policy)[options].argmax())])
        ends = corners(cells.ranges_of(group))
        low, high = ends.min(axis=0), ends.max(axis=0)
        promise = (high - low) * (apart[options] + 0.1 * apart[options].max() + 1e-300)
        for action in np.argsort(-promise).tolist():
            if high[action] - low[action] > _NARROWEST and cells.can_split(group, action):
                return ProbabilitySplit(
                    group, action, int((low[action] + high[action]) / 2 * WHOLE)
                )
    return None


def _threshold(
    space: PolicySpace, cells: PolicyCells, choice: Floats, errors: Floats, apart: Floats
) -> ActionSplit:
    """Each half settles other groups too. The best split settles much error in both."""
    above, below = space.along_chains(np.maximum(errors, 0.0))
    group = int(np.where(errors < 0, -1.0, np.sqrt(above) * np.sqrt(below)).argmax())
    options = slice(space.start[group], space.start[group + 1])
    allowed, played = np.flatnonzero(cells.allowed[options]), int(choice[options].argmax())
    rival = allowed[np.where(allowed == played, -1.0, apart[options][allowed]).argmax()]
    return ActionSplit(group, list(range((played + int(rival) + 1) // 2)))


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
    space: PolicySpace, cells: PolicyCells, relaxation: Relaxation, errors: Floats, target: float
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
    losses, start = relaxation.ties.pooled(losses), relaxation.ties.start
    visits = sums(space.pooled(relaxation.occupancy() @ best.mass), cells.state_start)
    found, reach = [], np.zeros(len(errors))
    for state in np.flatnonzero(np.diff(start) > 1).tolist():
        ends, state_losses = (
            corners(cells.ranges_of(state)),
            losses[start[state] : start[state + 1]],
        )
        state_losses, near, widths = (
            state_losses - state_losses.min(),
            ends[state_losses.argmin()],
            np.ptp(ends, axis=0),
        )
        reach[state] = visits[state] * widths.max()
        for action, side in itertools.product(
            np.flatnonzero(widths > _NARROWEST).tolist(), (1, -1)
        ):
            away = side * (ends[:, action] - near[action])
            slope = (state_losses[away > 0] / away[away > 0]).min(initial=np.inf)
            if away.max() > 0 and slope * away.max() > lacking:
                gain = visits[state] * (away.max() - lacking / slope)
                found.append((gain, state, action, near[action] + side * lacking / slope))
    if not found or not reach.sum() > 0:
        return None
    (gain, state, action, at), other = max(found), int(errors.argmax())
    rival = errors[other] / errors.sum() + reach[other] / reach.sum()
    worthy = gain / reach.sum() >= TUNING.narrowing_worth * rival and cells.can_split(state, action)
    return ProbabilitySplit(state, action, int(at * WHOLE)) if worthy else None
