"""A linear cost above an entropy, by the log-sum inequality. It needs no ranges of occupancies.

Let M be any chain, y any positive vector, and x the occupancy under the chain P. Applied to the
arrivals in each state, the inequality (Cover and Thomas, 2006, theorem 2.7.1) gives

    (1 - discount) sum x log(x / y) <= sum x (discount KL(P | M) + log(arrivals of y under M / y)).

KL is that of each state's law of the next state, and the last term is 0 if y is M's occupancy.
For any values w, KL(P | M) is at most the state's largest KL + w . P, less w . P. That is linear.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from rgu_opt.checker.next_states import NextStateLaws
from rgu_opt.support.arrays import EPSILON, Floats, sums, x_log_x
from rgu_opt.terms.function import Linear, rounded_sum

LEAST_VISITS = 1e-100


class ReferenceChain(NamedTuple):
    """The vector y, the chances of M by move, and the values w. Any of them is valid."""

    visits: Floats
    centre: Floats
    tilt: Floats


def divergence_terms(centre: Floats, chances: Floats) -> Floats:
    """Return p log(p / m) - p + m for each move, rounded up."""
    terms = np.array([x_log_x(chances), -chances * np.log(centre), -chances, centre])
    return terms.sum(axis=0) + 8 * EPSILON * np.abs(terms).sum(axis=0)


def cost_above_entropy(
    laws: NextStateLaws, parts: tuple[Linear, float], given: ReferenceChain
) -> Linear:
    """Return a cost that is no less than `linear + weight * sum x log x`, under any kernel."""
    (linear, weight), flow, model = parts, laws.steps.flow, laws.steps.model
    laws, visits = laws.around(given.centre), np.clip(given.visits, LEAST_VISITS, 1.0)
    tilt = given.tilt[laws.target] - given.tilt[laws.origin]
    largest = laws.highest(partial(divergence_terms, laws.centre), tilt)
    largest += 1 - sums(laws.centre, laws.start)
    moved = np.bincount(laws.target, visits[laws.origin] * laws.centre, model.state_count)
    excess = np.log(np.maximum(flow.source + flow.discount * moved, 1e-250) / visits)
    terms = np.bincount(laws.target, minlength=model.state_count) + np.diff(laws.start) ** 2 + 8
    size = terms + np.abs(excess) + np.abs(largest) + np.abs(np.log(visits))
    per_step = flow.discount * largest + excess + 4 * EPSILON * size
    by_state = weight * (np.log(visits) + flow.accumulated(per_step))
    by_move = weight * flow.accumulated(flow.discount * (4 * EPSILON * np.abs(tilt) - tilt))
    cost = Linear(model, by_state[model.row_state], by_move[laws.move_of_entry])
    return rounded_sum([linear, cost], 1)
