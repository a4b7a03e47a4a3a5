"""Scoring under a set that is not rectangular, by projected gradient ascent on its parameters.

    parameters <- project(parameters + step * gradient / |gradient|)

The step grows while it gains, and shrinks when it fails. The kernels found are attained values.
Nothing is proved.
"""

import math
from collections.abc import Sequence

import numpy as np

from rgu_opt.bellman.chain import Chain
from rgu_opt.bellman.gradients import exact_gradient
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Kernel
from rgu_opt.oracles.nature import Nature
from rgu_opt.proofs.scores import Score
from rgu_opt.solvers.scoring.scorer import Scorer, StoppingRule
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.terms.function import Function


def ascend_parameters(
    nature: Nature, function: Function, policy: Floats, starts: Sequence[Floats], clock: Clock
) -> Score:
    chain, kernels, found = Chain(nature.model), nature.parameterisation(), []
    for point in starts:
        here, step = (
            exact_gradient(chain, function, policy, kernels.probabilities(point)),
            kernels.stride,
        )
        for _ in range(TUNING.most_projected_steps):
            slope = kernels.pull_back(point, here.kernel)
            trial = kernels.project(
                point + step * slope / max(float(np.linalg.norm(slope)), 1e-150)
            )
            if np.linalg.norm(trial - point) <= 1e-6 * kernels.stride or clock.expired:
                break
            there = exact_gradient(chain, function, policy, kernels.probabilities(trial))
            if there.value > here.value:
                point, here, step = trial, there, TUNING.step_growth * step
            else:
                step /= TUNING.step_shrinkage
        found.append((here.value, point))
    value, point = max(found, key=lambda pair: pair[0])
    kernel = Kernel(kernels.probabilities(point), nature.model.successor)
    return Score(math.inf, value, 1e-10 * abs(value), kernel, None)


class ParametricScorer(Scorer):
    def __init__(self, nature: Nature, function: Function, policy: Floats) -> None:
        self._nature, self._function, self._policy = nature, function, policy
        self._score: Score | None = None

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        if self._score is None:
            kernels = self._nature.parameterisation()
            moves = (
                3
                * kernels.stride
                * random.normal(size=(TUNING.scattered_starts, len(kernels.start)))
            )
            starts = [kernels.start, *(kernels.project(kernels.start + move) for move in moves)]
            self._score = ascend_parameters(
                self._nature, self._function, self._policy, starts, clock
            )
        return self._score
