"""Scoring for a nature who helps: the negated cost's worst case, and a kernel that shows it."""

from __future__ import annotations

import math

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import evaluate
from rgu_opt.proofs.parts import BestCase
from rgu_opt.proofs.scores import Score
from rgu_opt.solvers.scoring.reached import level_reached
from rgu_opt.solvers.scoring.scorer import Scorer, StoppingRule
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


class BestCaseScorer(Scorer):
    """Its score's kernel is the most favourable one found."""

    def __init__(self, bellman: Bellman, cost: Linear, policy: Floats) -> None:
        self._bellman, self._negated, self._policy = bellman, cost * -1, policy

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        bellman, cost, clock = self._bellman, self._negated, clock.with_grace()
        found = evaluate(bellman, cost, self._policy, clock)
        kernel = bellman.witnessed(found.kernel)
        low, reached = level_reached(bellman, cost, self._policy, kernel, math.inf, clock)
        attained = min(-found.low - found.roundoff, -low)
        return Score(-low, attained, found.roundoff, found.kernel, BestCase(reached))
