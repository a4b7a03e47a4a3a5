"""Bad kernels for a convex function. They are attained values, not guarantees."""

from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.answers import Evaluation
from rgu_opt.bellman.iteration import EVALUATION_GAP, evaluate
from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.terms.function import Function
from rgu_opt.terms.linear import Linear

_MOST_STEPS = 50


class BadKernel(NamedTuple):
    """`evaluation` is the worst case of `cost`, and `occupancy` is under its kernel."""

    value: float
    occupancy: Occupancy
    cost: Linear
    evaluation: Evaluation


def respond_to(
    bellman: Bellman,
    function: Function,
    policy: Floats,
    cost: Linear,
    clock: Clock,
    start: Floats | None = None,
    gap: float = EVALUATION_GAP,
    absolute_gap: float = 0.0,
) -> BadKernel:
    """The function under the worst kernel for `cost`."""
    evaluation = evaluate(bellman, cost, policy, clock, start, gap, absolute_gap)
    occupancy = bellman.occupancy(policy, evaluation.kernel)
    return BadKernel(function.value(occupancy), occupancy, cost, evaluation)


def ascend(
    bellman: Bellman, function: Function, bad: BadKernel, clock: Clock, gap: float = EVALUATION_GAP
) -> BadKernel:
    """Push along the tangent while that helps. The result's cost is a tangent."""
    policy = bad.occupancy.policy
    for _ in range(_MOST_STEPS):
        tangent = function.tangent_at(bad.occupancy)
        before, bad = (
            bad,
            respond_to(bellman, function, policy, tangent, clock, bad.evaluation.values, gap),
        )
        if bad.value - before.value <= 10 * gap * abs(bad.value) or clock.expired:
            break
    return bad


def random_cost(function: Function, random: np.random.Generator) -> Linear:
    lower, upper = function.feature_bounds()
    width = np.where(upper > lower, upper - lower, 1.0)
    return function.combine(random.standard_normal(len(width)) / width)
