"""Exact gradients of a function of the occupancy, in the policy and in the kernel.

Each is right up to a constant per state or row, which no move within the simplices feels.
"""

from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.model.arrays import Floats, spread, sums
from rgu_opt.model.occupancy import Kernel
from rgu_opt.terms.function import Function

# Entropy's slope at a probability of 0 is taken here.
LEAST_PROBABILITY = 1e-12


class Gradient(NamedTuple):
    value: float
    policy: Floats  # per row
    kernel: Floats  # per entry


def exact_gradient(
    bellman: Bellman, function: Function, policy: Floats, probability: Floats
) -> Gradient:
    model = bellman.model
    occupancy = bellman.occupancy(policy, Kernel(probability, model.successor))
    cost = function.tangent_at(occupancy)
    paid = cost.row_cost(np.maximum(policy, LEAST_PROBABILITY))
    mean = sums(policy * (paid + cost.expected_entry_cost(occupancy.kernel)), model.state_start)
    values = bellman.chain.correction(mean, 1e-11 * np.ptp(mean))
    payoff = model.discount * (values - values.mean())[model.successor]
    if len(cost.entry):
        payoff += cost.entry
    action_values = paid + sums(probability * payoff, model.row_start)
    return Gradient(
        function.value(occupancy),
        occupancy.of_state[model.row_state] * action_values,
        spread(occupancy.of_row, model.row_start) * payoff,
    )
