"""Which of nature's changes hurt most, and so where more data would help most."""

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.model.arrays import Floats, spread, sums
from rgu_opt.model.occupancy import Kernel
from rgu_opt.results.solution import Solution


def losses_by_entry(solution: Solution) -> Floats:
    """(goals, entries): what the change in each probability costs each goal.

    It is the row's occupancy in the worst case, times the change, times the outcome's nominal
    value above the row's mean. For a linear goal these add up to the worst case less the nominal.
    """
    instance, best = solution._instance, solution._outcome.best
    assert best is not None
    model, bellman, losses = instance.model, Bellman(instance.nature), []
    nominal, start = Kernel(model.probability, model.successor), model.row_start
    for goal, score in zip(instance.goals, best.scores, strict=True):
        worst = bellman.occupancy(best.policy, score.kernel)
        cost = goal.function.tangent_at(worst)
        paid = best.policy * (cost.row_cost(best.policy) + cost.expected_entry_cost(nominal))
        paid = sums(paid, model.state_start)
        bellman.chain.load(best.policy, nominal)
        values = bellman.chain.correction(paid, 1e-10 * np.ptp(paid))
        payoff = model.discount * values[score.kernel.successor]
        payoff += cost.entry if len(cost.entry) else 0.0
        payoff -= spread(sums(model.probability * payoff, start), start)
        change = score.kernel.probability - model.probability
        losses.append(spread(worst.of_row, start) * change * payoff)
    return np.array(losses)
