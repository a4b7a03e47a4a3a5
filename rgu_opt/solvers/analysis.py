"""The figures that a result shows beside its proofs. Most users never ask for some of them."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import evaluate
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.model.risk import WORST_CASE
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.scores import Score, Scored
from rgu_opt.results.outcome import Analysis
from rgu_opt.solvers.backward_induction import InductionAnalysis
from rgu_opt.solvers.controllers.chain import pooled_occupancy
from rgu_opt.solvers.scoring.rectangular import linear_score
from rgu_opt.solvers.scoring.registry import scoring_of
from rgu_opt.solvers.scoring.scorer import StoppingRule
from rgu_opt.solvers.scoring.shared import SharedScoring
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.tails.analysis import TailAnalysis
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock


class PolicyAnalysis:
    """It provides `results.outcome.Analysis`, and works each figure out once."""

    def __init__(self, instance: Instance, scored: Scored | None, run_seconds: float) -> None:
        self._instance, self._scored, self._run_seconds = instance, scored, run_seconds
        self._occupancies: dict[object, Occupancy] = {}

    @cached_property
    def fixed_row_count(self) -> int:
        """Terminal states' rows are not counted, nor those that would take long to decide."""
        with Clock(TUNING.brief_seconds).running():
            fixed = self._instance.nature.fixed_rows()
        return int(fixed.sum() - self._instance.model.terminal.sum())

    def occupancies(self, goal: int | None) -> list[Occupancy]:
        return [self._occupancy(goal or 0, goal is None)]

    def _occupancy(self, goal: int, nominal: bool) -> Occupancy:
        assert self._scored is not None
        model, (policy, scores, controller, _) = self._instance.goals[goal].model, self._scored
        if (key := model if nominal else goal) not in self._occupancies:
            kernel = model.nominal_kernel if nominal else scores[goal].kernel
            if controller is None:
                self._occupancies[key] = chain_of(model).occupancy(policy, kernel)
            else:
                on_nodes = (
                    model.probability[controller.nodes.origin.entries]
                    if nominal
                    else scores[goal].choice
                )
                assert on_nodes is not None
                self._occupancies[key] = pooled_occupancy(controller, model, on_nodes)
        return self._occupancies[key]

    def nominal_level(self, goal: int) -> float:
        """NaN if it is infinite, or out of floating point's reach."""
        stated, occupancy = self._instance.goals[goal], self._occupancy(goal, True)
        if stated.risk.is_regret:
            return math.nan
        if occupancy.endless is not None:
            endless = replace(occupancy, of_state=1.0 * occupancy.endless)
            totals = (replace(cost, constant=0.0) for _, cost in stated.function.linear_features())
            if any(total.magnitudes().value(endless) for total in totals):
                return math.nan
        return (
            (stated.ratio or stated.function).value(occupancy) if occupancy.accurate else math.nan
        )

    def best_case(self, goal: int) -> tuple[float, Kernel] | None:
        return self._best_cases.get(goal)

    @cached_property
    def _best_cases(self) -> dict[int, tuple[float, Kernel]]:
        """The worst case of each linear goal's negative, as far as there is time."""
        instance, found = self._instance, dict[int, tuple[float, Kernel]]()
        if self._scored is None or self._scored.controller is not None:
            return found
        clock = Clock(TUNING.brief_seconds + TUNING.best_case_share * self._run_seconds)
        with clock.running():
            for place, goal in enumerate(instance.goals):
                cost = goal.function.as_linear()
                if cost is None or clock.expired or goal.ratio or goal.risk.is_regret:
                    continue
                negated = replace(goal, function=cost * -1, risk=WORST_CASE)
                best = self._highest(negated, self._scored.policy, clock)
                close = 1e-3 * abs(best.high) + 1e-9 * cost.largest_cost
                if not clock.expired and abs(best.high - best.attained) <= close < math.inf:
                    found[place] = -best.high, best.kernel
        return found

    def _highest(self, goal: Goal, policy: Floats, clock: Clock) -> Score:
        instance, cost = self._instance, goal.function.as_linear()
        assert cost is not None
        if instance.rectangular:
            found = evaluate(Bellman(instance.nature, goal.model), cost, policy, clock, gap=1e-9)
            return linear_score(found)._replace(attained=found.low)
        scorer = scoring_of(instance, policy, None, SharedScoring(instance)).scorer(goal)
        random = np.random.default_rng(0)
        return scorer.run(StoppingRule(1e-4), random, clock.share(1 / (1 + len(instance.goals))))


def analysis_of(instance: Instance, scored: Scored | None, run_seconds: float) -> Analysis:
    """Return the object that works out a result's further figures when they are asked for."""
    if instance.tails is not None:
        return TailAnalysis(instance, scored)
    if instance.by_period:
        return InductionAnalysis(instance, scored)
    return PolicyAnalysis(instance, scored, run_seconds)
