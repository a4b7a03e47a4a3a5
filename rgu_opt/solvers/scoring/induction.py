"""Scoring on a horizon that is not unrolled.

Where rounding at the size of the largest value would hold the gap open, the checker's own pass,
which charges it state by state, gives the numbers.
"""

import math

import numpy as np

from rgu_opt.bellman.induction import Induction
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.induction import InductionReplay
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.parts import ByInduction
from rgu_opt.proofs.scores import Score
from rgu_opt.solvers.scoring.scorer import Scorer, StoppingRule
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock

SAFETY = 1e-13  # of a number from the checker: another machine's may differ in the last digits


def is_too_coarse(value: float, roundoff: float) -> bool:
    """Say whether the allowance for rounding would show in the gap."""
    return roundoff > TUNING.always_refined * abs(value)


class InductionScorer(Scorer):
    """Scores a policy by one Bellman step for each period."""

    def __init__(self, instance: Instance, policy: Floats) -> None:
        self._instance, self._policy = instance, policy
        self._score = Score(math.inf, math.nan, 0.0, instance.model.nominal_kernel, ByInduction())

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        if self._score.high < math.inf:
            return self._score
        if (found := Induction(self._instance).backwards(self._policy, clock)) is not None:
            (value, roundoff), high = found, sum(found)
            replay = InductionReplay(self._instance, False, clock)
            if is_too_coarse(*found) and (finer := replay.guarantee(self._policy)) is not None:
                high = float(finer + SAFETY * abs(finer))
            self._score = self._score._replace(
                high=high, attained=min(value, high), roundoff=roundoff
            )
        return self._score
