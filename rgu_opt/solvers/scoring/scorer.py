"""What scoring offers under every set, whether or not it is rectangular."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from rgu_opt.checker.fields import Uncheckable
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.goals import Goal
from rgu_opt.proofs.parts import ControllerViolation, ModelViolations, Violation
from rgu_opt.proofs.scores import Score, Scored
from rgu_opt.solvers.scoring.ratio import worst_ratio
from rgu_opt.support.clock import Clock

Breach = Violation | ModelViolations | ControllerViolation


@dataclass(frozen=True)
class StoppingRule:
    """Scoring stops at the first of these."""

    gap: float
    low_enough: float = -math.inf  # the guarantee has fallen to this
    too_high: float = math.inf  # a kernel attains more than this
    report: Callable[[float, float], None] = lambda attained, bound: None


class Scorer(ABC):
    """The worst case of one function under one policy."""

    @abstractmethod
    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        """The worst kernel found, and what is proved. Each call goes on from the last one."""


class PolicyScoring(ABC):
    """The goals under one policy. Each kind of set has one, and so has a policy with memory."""

    @abstractmethod
    def scorer(self, goal: Goal) -> Scorer:
        """A scorer that starts from nothing."""

    @abstractmethod
    def worst_occupancy(self, goal: Goal, score: Score) -> Occupancy:
        """The occupancy under the score's worst kernel."""

    @abstractmethod
    def violation(self, goal: Goal, score: Score, clock: Clock) -> Breach | None:
        """A proof that the score's worst kernel breaks the goal's limit, if one is found."""

    def finished(
        self, constraints: Sequence[Goal], scored: Scored, random: np.random.Generator, clock: Clock
    ) -> Scored:
        """Add a proof for each constraint that the policy breaks, and each ratio's worst case."""

        def quickly_scored(goal: Goal) -> Score:
            return self.scorer(goal).run(StoppingRule(0.0), random, clock, branching=False)

        scores = list(scored.scores)
        for place, goal in enumerate(constraints, 1):
            if scores[place].meets(goal) is False:
                scores[place] = self._with_violation(goal, scores[place], clock)
            if goal.ratio is not None:
                occupancy = partial(self.worst_occupancy, goal)
                ratio = worst_ratio(goal, scores[place], quickly_scored, occupancy, clock)
                scores[place] = scores[place]._replace(ratio=ratio)
        return scored._replace(scores=scores)

    def _with_violation(self, goal: Goal, score: Score, clock: Clock) -> Score:
        """Where the proof fails, the verdict goes back to "not proved"."""
        with suppress(Uncheckable):
            if (proof := self.violation(goal, score, clock)) is not None:
                return score._replace(violation=proof)
        return score._replace(roundoff=math.inf)
