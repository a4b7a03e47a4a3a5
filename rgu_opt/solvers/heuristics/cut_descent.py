"""Trust-region descent among randomised policies, against a list of kernels.

Each step minimises the risk of the cuts' first-order models. A step that curvature spoils is solved
again with the errors that it showed (a second-order correction: Fletcher, 1982).
"""

import math
from typing import Any

import numpy as np

from rgu_opt.solvers.heuristics.linear_model import Evaluated, Evaluator, Limits, LinearModel
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.heuristics.trust_region import Trial, TrustRegionDescent, penalties_for
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock


def descend(
    evaluator: Evaluator, policy: Floats, limits: Limits, gap: float, clock: Clock
) -> tuple[Evaluated, Floats | None]:
    """The best policy met, and the goals' prices if the descent has ended by itself."""
    descent = _CutDescent(evaluator, evaluator.at(policy), limits, gap)
    descent.run(clock, TUNING.first_radius)
    return descent.best, None if clock.expired else descent.prices


class _CutDescent(TrustRegionDescent[Evaluated]):
    def __init__(self, evaluator: Evaluator, point: Evaluated, limits: Limits, gap: float) -> None:
        self._evaluator, self._space = evaluator, evaluator.instance.space
        super().__init__(point, self._space.start)
        self._limits, self._gap, self._penalties = limits, gap, np.zeros(len(point.levels))
        self._held, self._known, self._completions = list[Any](), dict[Any, float](), 0
        self.best = point
        self.prices: Floats | None = None

    def _at(self, choice: Floats) -> Evaluated:
        return self._evaluator.at(self._space.on_rows(choice))

    def _merit(self, levels: Floats) -> float:
        return float(self._limits.merit(levels, self._penalties))

    def _attempt(self, reach: Floats, clock: Clock) -> Trial[Evaluated] | None:
        limits = self._limits
        while np.isfinite(self.point.levels).all():
            point = self.point
            (model := self._evaluator.linearised(point, self._held)).weigh(self._known)
            if (stepped := model.step(reach, limits.aims, clock)) is None:
                break
            weights, self.prices = stepped[1][1:3]
            self._penalties = penalties_for(self.prices, self._penalties)
            choice, merit = model.completed(stepped[0], weights), self._merit(point.levels)
            hoped = merit - self._merit(model.minimax.levels(model.predicted(choice)))
            enough = TUNING.descent_gap * self._gap * abs(point.levels[0]) * math.sqrt(reach.max())
            if hoped > max(enough * limits.met(point), 1e-14 * abs(merit)):
                trial = self._best_trial(model, choice, weights, hoped, reach, clock)
                change = self._space.on_options(trial.policy) - model.choice
                return Trial(trial, change, (merit - self._merit(trial.levels)) / hoped)
            if clock.expired or not self._complete(model, weights):
                break
        else:
            self.prices = None
        self.is_done = True
        return None

    def _best_trial(
        self,
        model: LinearModel,
        choice: Floats,
        weights: Floats,
        hoped: float,
        reach: Floats,
        clock: Clock,
    ) -> Evaluated:
        trials = [self._at(choice)]
        gained = self._merit(self.point.levels) - self._merit(trials[0].levels)
        if gained < 0.7 * hoped and model.minimax.has_choice:
            errors = self._evaluator.cut_levels(model, trials[0]) - model.predicted(choice)
            if (again := model.step(reach, self._limits.aims, clock, errors)) is not None:
                trials.append(self._at(model.completed(again[0], weights)))
        self.best = min(self.best, *trials, key=self._limits.rank)
        self._known = model.known(weights)
        self._held = list(self._known)
        return min(trials, key=lambda trial: self._merit(trial.levels))

    def _complete(self, model: LinearModel, weights: Floats) -> bool:
        """Give the unreached states good actions, and say whether that changed any."""
        choice, self._completions = model.completed(model.choice, weights), self._completions + 1
        if self._completions > TUNING.most_completions or (choice == model.choice).all():
            return False
        completed = self._at(choice)
        self.point, self.best = completed, completed if self.best is self.point else self.best
        return True

    def _learn_from(self, rejected: Evaluated, clock: Clock) -> None:
        self._held += self._evaluator.deciding_cuts(rejected)
