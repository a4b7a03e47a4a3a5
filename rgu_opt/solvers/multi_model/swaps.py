"""Descent among deterministic policies: many swaps of actions at once, and then one or two.

The cuts' first-order models rank the swaps, and the best are evaluated. Without constraints, the
first kind improves each state against the members' values, weighted by their visits to it (Su and
Petrik, UAI 2023).
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, Ints, pure_at
from rgu_opt.solvers.multi_model.cuts import Cut, Members, Point
from rgu_opt.solvers.multi_model.descent import Limits, LinearModel
from rgu_opt.solvers.multi_model.settings import TUNING

Merit = Callable[[Floats], Floats]  # of the goals' levels


def swap(members: Members, policy: Floats, limits: Limits, clock: Clock) -> Point:
    """The best policy met. The penalties rise until it meets the limits."""
    best = point = members.at(pure_at(policy, members.instance.state_start))
    held, known, factor, rises = list[Cut](), dict[Cut, float](), TUNING.first_penalty, 0
    state, radii = members.instance.model.row_state, np.ones(members.instance.model.state_count)
    penalties = None
    while not clock.expired and np.isfinite(point.levels).all():
        model = LinearModel(members, members.selected([*held, *members.worst_cuts(point)]), point)
        weights = model.first_weights(known)
        if model.cuts.minimax.has_choice:
            if (
                step := model.step(model.promising_rows(weights), radii, limits.aims, clock)
            ) is None:
                break
            known, held = (
                dict(zip(model.cuts.each, step[1].weights, strict=True)),
                model.cuts.used(step[1].weights),
            )
            weights = model.first_weights(known)
        if penalties is None or not limits.met(best):
            prices = np.bincount(model.cuts.goal, weights)
            penalties = prices if penalties is None else np.maximum(prices, penalties)
        merit = partial(limits.merit, penalties=factor * penalties)
        level, completed = float(merit(point.levels)), model.completed(point.policy, weights)
        for rows in _proposals(model, state, weights, merit):
            policy = np.where(np.isin(state, state[rows]), 0.0, completed)
            policy[rows] = 1.0
            best = min(best, trial := members.at(policy), key=limits.rank)
            if merit(trial.levels) < level - 1e-13 * abs(level) or clock.expired:
                point = trial
                break
        else:
            if limits.met(point) or (rises := rises + 1) > TUNING.penalty_rises:
                break
            factor *= 10
    return best


def _proposals(model: LinearModel, state: Ints, weights: Floats, merit: Merit) -> Iterator[Ints]:
    """Rows to play, in distinct states."""

    def change(effects: Floats, levels: Floats = model.levels) -> Floats:
        risks = model.cuts.minimax.levels
        return merit(risks(levels + effects)) - merit(risks(levels))

    slopes, rows = (
        model.slopes,
        np.flatnonzero((model.point.policy == 0) & model.slopes.any(axis=1)),
    )
    alone, weighted = change(slopes[rows]), slopes[rows] @ weights
    order = np.argsort(np.minimum(alone, weighted), kind="stable")
    # Many at once: all that the weights favour, for as long as the first-order merit falls.
    favoured = rows[np.argsort(weighted, kind="stable")[: np.count_nonzero(weighted < 0)]]
    favoured = favoured[np.sort(np.unique(state[favoured], return_index=True)[1])]
    if len(favoured) > 1:
        changes = change(np.cumsum(slopes[favoured], axis=0))
        count = int(changes.argmin()) + 1
        while count > 1 and changes[count - 1] < 0:
            yield favoured[:count]
            count //= 3
    repairs = rows[np.argsort(alone, kind="stable")[: TUNING.paired_swaps // 3]]
    rows = np.unique(np.r_[rows[order[: TUNING.paired_swaps]], repairs])
    first, second = (rows[side] for side in np.triu_indices(len(rows)))
    fitting = (first == second) | (state[first] != state[second])
    first, second = first[fitting], second[fitting]
    changes = change(slopes[first] + slopes[second] * (first != second)[:, None])
    for pair in np.argsort(changes, kind="stable")[: TUNING.swaps_tried]:
        yield np.unique([first[pair], second[pair]])
