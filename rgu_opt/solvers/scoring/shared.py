"""Scoring under a set that all states share. Under a set of models it is exact."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from rgu_opt.bellman.batch_offer import Batches
from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.kernel_list import KernelList
from rgu_opt.model.mdp import Kernel
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import goal_in, member_of
from rgu_opt.proofs.parts import Guarantee, ModelGuarantees
from rgu_opt.proofs.scores import BestLevel, Score
from rgu_opt.solvers.scoring.rectangular import RectangularScorer
from rgu_opt.solvers.scoring.scorer import Scorer, StoppingRule
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.clock import Clock, run_is_late

_ROUNDING = 1e-13  # of a level and an own optimum, whose difference has fewer digits


class SharedScoring:
    """What the scorers of one run have in common."""

    def __init__(self, instance: Instance) -> None:
        self.instance, self.own_optima = instance, list[BestLevel]()
        self.worst_points, self._bellmen = list[Floats](), dict[int, Bellman]()

    @cached_property
    def listed(self) -> KernelList:
        return KernelList(self.instance, False, Batches(self.instance))

    def in_model(self, goal: Goal, member: int) -> tuple[Bellman, Goal]:
        if member not in self._bellmen:
            model = member_of(self.instance, member)
            self._bellmen[member] = Bellman(model.nature, model.model)
        member_goal = goal_in(self.instance, goal, member)
        return self._bellmen[member].under(member_goal.model), member_goal

    def own_ranges(self) -> tuple[Floats, Floats]:
        """Per model: below its own optimum, and above it. Infinite where nothing is proved."""
        lower = np.array(
            [-math.inf if bound is None else bound.value for _, bound in self.own_optima]
        )
        upper = np.array([best.scores[0].high if best else math.inf for best, _ in self.own_optima])
        lower[lower == math.inf] = -math.inf
        return lower - _ROUNDING * np.abs(lower), upper + _ROUNDING * np.abs(upper)


class ModelsScorer(Scorer):
    """Scores a policy in each model, and combines the levels by the goal's risk."""

    def __init__(self, shared: SharedScoring, goal: Goal, policy: Floats) -> None:
        self._shared, self._goal, self._policy = shared, goal, policy
        self._score: Score | None = None

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        if self._score is not None:
            return self._score
        score = self._risk(*self.levels(random, clock))
        self._score = None if clock.expired else score
        return score

    def levels(
        self, random: np.random.Generator, clock: Clock
    ) -> tuple[Floats, Floats, Floats, ModelGuarantees | None]:
        """Per model: the guarantee, the level and the allowance for rounding."""
        shared, goal, policy = self._shared, self._goal, self._policy
        if shared.listed.scores_at_once(goal):
            highs, roundoff = shared.listed.highest(goal, policy)
            return highs + roundoff, highs - roundoff / 2, 2 * roundoff, ModelGuarantees(None)
        found = np.tile([math.inf, -math.inf, 0.0], (len(shared.listed), 1))
        proofs = []
        for member in range(len(found)):
            bellman, member_goal = shared.in_model(goal, member)
            scorer = RectangularScorer(
                bellman, member_goal.function, policy, member_of(shared.instance, member)
            )
            score = scorer.run(StoppingRule(1e-9), random, clock)
            found[member] = score[:3]
            proofs += [score.proof] if isinstance(score.proof, Guarantee) else []
            if run_is_late():
                break
        highs, levels, roundoff = found.T
        return (
            highs,
            levels,
            roundoff,
            ModelGuarantees(proofs) if len(proofs) == len(found) else None,
        )

    def _risk(
        self, highs: Floats, levels: Floats, roundoff: Floats, proof: ModelGuarantees | None
    ) -> Score:
        risk, nature = self._goal.risk, self._shared.instance.nature
        assert isinstance(nature, ModelsNature)
        if risk.is_regret:
            lower, upper = self._shared.own_ranges()
            highs, levels = highs + _ROUNDING * np.abs(highs) - lower, levels - upper
        weights = risk.worst_weights(np.where(highs == math.inf, math.inf, levels))
        finite = np.abs(highs[np.isfinite(highs)])
        summing = 0.0 if risk.weights is None else 8 * len(highs) * EPSILON * finite.max(initial=0)
        high = risk.of(highs) + summing if len(finite) == len(highs) else math.inf
        worst = int(np.where(weights > 0, levels, -math.inf).argmax())
        kernel = Kernel(nature.probabilities(worst), nature.model.successor)
        allowance = summing + float(roundoff[weights > 0].max())
        return Score(high, risk.of(levels), allowance, kernel, proof, choice=weights)
