"""Local search among deterministic policies: change one or two states' actions at a time.

To first order, playing action a in state s changes a goal by x(s) (Q(s, a) - V(s)), with its robust
values (the performance difference lemma: Kakade and Langford, 2002). The most promising changes are
then scored exactly.
"""

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.solvers.local_search.iterate import Iterate, Linearizer
from rgu_opt.solvers.local_search.settings import TUNING
from rgu_opt.solvers.search import Search


def descend_by_swaps(search: Search, policy: Floats, clock: Clock) -> None:
    model, goals = search.instance.model, search.instance.goals
    linearizer = Linearizer(search.instance, search.bellman, search.random)
    allowed, units = np.array([goal.allowed for goal in goals])[1:], search.scales.units
    weights, affordable = (
        TUNING.swap_penalty * units[0] / units[1:],
        search.scales.affordable_rows(clock),
    )

    def merit(levels: Floats) -> Floats:
        return levels[..., 0] + np.maximum(levels[..., 1:] - allowed, 0.0) @ weights

    point = linearizer.linearize(search.admissible(policy), [], clock)
    while not (clock.expired or search.settled):
        if (point.levels[1:] <= allowed).all() and point.levels[0] < search.value:
            search.offer(point.policy, clock)
        changes = _first_order_changes(search, point)
        rows = np.flatnonzero((point.policy == 0) & affordable)
        promise = np.minimum(
            changes[rows] @ search.weights,
            merit(point.levels + changes[rows]) - merit(point.levels),
        )
        rows = rows[np.argsort(promise)[: TUNING.paired_swaps]]
        first, second = (rows[side] for side in np.triu_indices(len(rows)))
        both = changes[first] + changes[second] * (first != second)[:, None]
        fitting = (first == second) | (model.row_state[first] != model.row_state[second])
        ranked = np.flatnonzero(fitting)[np.argsort(merit(point.levels + both[fitting]))]
        for pair in ranked[: TUNING.swaps_tried]:
            swapped = _swapped(search, point.policy, np.array([first[pair], second[pair]]))
            trial = linearizer.linearize(swapped, point.pieces, clock)
            if merit(trial.levels) < merit(point.levels) - 1e-12 * units[0]:
                point = trial
                break
            if clock.expired:
                return
        else:
            return


def _swapped(search: Search, policy: Floats, rows: Ints) -> Floats:
    owner = search.instance.model.row_state
    policy = np.where(np.isin(owner, owner[rows]), 0.0, policy)
    policy[rows] = 1.0
    return policy


def _first_order_changes(search: Search, point: Iterate) -> Floats:
    """Per row and goal: the state's occupancy times the row's robust advantage."""
    model, columns = search.instance.model, []
    for goal in range(len(point.levels)):
        worst = max((p for p in point.pieces if p.goal == goal), key=lambda p: p.level).worst
        bellman = search.bellman.under(worst.cost.model)
        bellman.update(worst.cost, np.empty(model.row_count), worst.evaluation.values)
        values = bellman.action_values(worst.cost, bellman.kernel, worst.evaluation.values)
        advantage = values - values[point.policy > 0][model.row_state]
        columns.append(worst.occupancy.of_state[model.row_state] * advantage)
    return np.column_stack(columns)
