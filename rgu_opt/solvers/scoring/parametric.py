"""Bad kernels of a set that is not rectangular. They are attained values, not guarantees."""

import math

import numpy as np

from rgu_opt.bellman.gradients import exact_gradient
from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.model.occupancy import Kernel
from rgu_opt.proofs.parts import Guarantee
from rgu_opt.results.outcome import Score
from rgu_opt.terms.function import Function

_MOST_STEPS = 60


def worst_found(
    bellman: Bellman, function: Function, policy: Floats, starts: list[Floats], clock: Clock
) -> Score:
    """Projected ascent, with a step that halves when it fails."""
    shared = bellman.nature.shared_parameters
    assert shared is not None
    bad_kernels = []
    for point in starts:
        here = exact_gradient(bellman, function, policy, shared.probabilities(point))
        reach = shared.stride
        for _ in range(_MOST_STEPS):
            slope = shared.pull_back(point, here.kernel)
            trial = shared.project(
                point + reach * slope / max(float(np.linalg.norm(slope)), 1e-150)
            )
            if np.linalg.norm(trial - point) <= 1e-6 * shared.stride or clock.expired:
                break
            there = exact_gradient(bellman, function, policy, shared.probabilities(trial))
            if there.value > here.value:
                point, here, reach = trial, there, 1.5 * reach
            else:
                reach /= 4
        bad_kernels.append((here.value, point))
    value, point = max(bad_kernels, key=lambda bad: bad[0])
    kernel = Kernel(shared.probabilities(point), bellman.model.successor)
    return Score(math.inf, value, 1e-10 * abs(value), kernel, Guarantee(False, []))


def scattered(bellman: Bellman, count: int, random: np.random.Generator) -> list[Floats]:
    shared = bellman.nature.shared_parameters
    assert shared is not None
    moves = 3 * shared.stride * random.normal(size=(count, len(shared.start)))
    return [shared.start, *(shared.project(shared.start + move) for move in moves)]
