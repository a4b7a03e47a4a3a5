"""How a policy without memory is scored, for each kind of problem."""

import math

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.steps import Steps
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_entries, within_region
from rgu_opt.proofs.parts import ModelViolations, Violation, WitnessedKernel
from rgu_opt.proofs.scores import Score
from rgu_opt.solvers.scoring.best_case import BestCaseScorer
from rgu_opt.solvers.scoring.induction import InductionScorer
from rgu_opt.solvers.scoring.parametric import ParametricScorer
from rgu_opt.solvers.scoring.reached import level_reached
from rgu_opt.solvers.scoring.rectangular import RectangularScorer
from rgu_opt.solvers.scoring.scorer import PolicyScoring, Scorer
from rgu_opt.solvers.scoring.shared import ModelsScorer, SharedScoring
from rgu_opt.support.arrays import Floats, normalised, sums
from rgu_opt.support.clock import Clock, run_is_late


def scoring_of(
    instance: Instance, policy: Floats, bellman: Bellman | None, shared: SharedScoring
) -> PolicyScoring:
    """Choose the scoring. `bellman` has the operators of a rectangular set, and is else None."""
    if bellman is None:
        kind = _UnderParameters if instance.model_names is None else _UnderModels
        return kind(shared, policy)
    if instance.is_optimistic:
        return _WithNaturesHelp(instance, policy, bellman)
    return (_ByPeriod if instance.by_period else _Rectangular)(instance, policy, bellman)


class _Rectangular(PolicyScoring):
    def __init__(self, instance: Instance, policy: Floats, bellman: Bellman) -> None:
        self._instance, self._policy, self._bellman = instance, policy, bellman

    def scorer(self, goal: Goal) -> Scorer:
        bellman = self._bellman.under(goal.model)
        return RectangularScorer(
            bellman, goal.function, self._policy, self._instance, goal.fine_enough
        )

    def worst_occupancy(self, goal: Goal, score: Score) -> Occupancy:
        return self._bellman.under(goal.model).occupancy(self._policy, score.kernel)

    def violation(self, goal: Goal, score: Score, clock: Clock) -> Violation | None:
        bellman = self._bellman.under(goal.model)
        return _past_the_limit(bellman, goal, self._policy, bellman.witnessed(score.kernel), clock)


class _ByPeriod(_Rectangular):
    def scorer(self, goal: Goal) -> Scorer:
        return InductionScorer(self._instance, self._policy)


class _WithNaturesHelp(_Rectangular):
    def scorer(self, goal: Goal) -> Scorer:
        cost = goal.function.as_linear()
        assert cost is not None
        return BestCaseScorer(Bellman(self._instance.nature, goal.model), cost, self._policy)


class _UnderParameters(PolicyScoring):
    def __init__(self, shared: SharedScoring, policy: Floats) -> None:
        self._shared, self._instance, self._policy = shared, shared.instance, policy

    def scorer(self, goal: Goal) -> Scorer:
        return ParametricScorer(self._instance, goal, self._policy, self._shared.worst_points)

    def worst_occupancy(self, goal: Goal, score: Score) -> Occupancy:
        return chain_of(goal.model).occupancy(self._policy, score.kernel)

    def violation(self, goal: Goal, score: Score, clock: Clock) -> Violation | None:
        assert score.choice is not None and self._instance.region is not None
        bellman = Bellman(within_region(self._instance, self._instance.region).nature, goal.model)
        # The witness is a point of the set itself. A box of formulas has other coordinates.
        bellman.checker = Steps(goal.model, self._instance.nature.descriptions, with_margin=True)
        kernel = WitnessedKernel(score.kernel, [score.choice])
        return _past_the_limit(bellman, goal, self._policy, kernel, clock)


class _UnderModels(PolicyScoring):
    def __init__(self, shared: SharedScoring, policy: Floats) -> None:
        self._shared, self._policy = shared, policy

    def scorer(self, goal: Goal) -> Scorer:
        return ModelsScorer(self._shared, goal, self._policy)

    def worst_occupancy(self, goal: Goal, score: Score) -> Occupancy:
        """It is the models' weighted mean, which has the mean of every linear term."""
        assert score.choice is not None
        model, flow = goal.model, np.zeros(goal.model.entry_count)
        for member in np.flatnonzero(score.choice).tolist():
            bellman = self._shared.in_model(goal, member)[0]
            occupancy = bellman.occupancy(self._policy, bellman.center)
            entries = member_entries(self._shared.instance, member)
            flow[entries] += score.choice[member] * occupancy.flow
        kernel = Kernel(normalised(flow, model.row_start), model.successor)
        return Occupancy(model, self._policy, kernel, sums(flow, model.entry_start))

    def violation(self, goal: Goal, score: Score, clock: Clock) -> ModelViolations | None:
        assert score.choice is not None
        levels, each, members = [-math.inf] * len(score.choice), {}, np.flatnonzero(score.choice)
        enough = goal.allowed if goal.risk.weights is None else math.inf
        # Weights that sum to 1 in doubles may fall short of it, and then one more model counts.
        for member in members.tolist() if goal.risk.weights is None else range(len(levels)):
            bellman, member_goal = self._shared.in_model(goal, member)
            kernel = bellman.witnessed(bellman.center)
            levels[member], each[member] = level_reached(
                bellman, member_goal.function, self._policy, kernel, enough, clock
            )
            if run_is_late():
                break
        return ModelViolations(each) if float(goal.risk.exactly(levels)) > goal.allowed else None


def _past_the_limit(
    bellman: Bellman, goal: Goal, policy: Floats, kernel: WitnessedKernel, clock: Clock
) -> Violation | None:
    level, proof = level_reached(bellman, goal.function, policy, kernel, goal.allowed, clock)
    return proof if level > goal.allowed else None
