"""The goals under a rectangular set's own worst kernels. Each case of each goal is a cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.answers import Evaluation
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import evaluate
from rgu_opt.policies.policy import rows_by_action
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.heuristics.linear_model import LinearModel
from rgu_opt.solvers.heuristics.minimax import Minimax
from rgu_opt.solvers.heuristics.ranges import RangeEstimator, Ranges
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.scoring.ascent import ascend, respond_to
from rgu_opt.support.arrays import Floats, maxima, offsets, owners, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


class _Worst(NamedTuple):
    level: float
    cost: Linear  # the case, or its tangent
    evaluation: Evaluation
    ranges: Ranges | None = None


class RobustPoint(NamedTuple):
    """A policy, with each goal's level and each case's worst kernel."""

    policy: Floats
    levels: Floats  # per goal: exact for linear cases, and else the worst found
    worst: list[_Worst]  # per cut


class RobustEvaluator:
    """An `Evaluator` under a rectangular set. It starts from its last values and kernels."""

    def __init__(
        self,
        instance: Instance,
        bellman: Bellman,
        clock: Clock,
        gap: float = TUNING.evaluation_gap,
        for_proof: bool = False,
    ) -> None:
        """With `for_proof`, a curved case's level is about what its secants will prove."""
        self.instance, self._clock, self._gap = instance, clock, gap
        cases = [goal.function.cases() for goal in instance.goals]
        self._start = offsets(np.array(list(map(len, cases))))
        self.goal, self._cases = (
            owners(self._start),
            [case for of_goal in cases for case in of_goal],
        )
        self._bellmen = [bellman.under(instance.goals[place].model) for place in self.goal]
        self._minimax = Minimax([goal.risk for goal in instance.goals], self.goal, 0 * self.goal)
        self._last: list[_Worst] = []
        self._estimators = [
            RangeEstimator.of(*pair) if for_proof and not instance.unambiguous else None
            for pair in zip(self._bellmen, self._cases, strict=True)
        ]

    @property
    def estimates_ranges(self) -> bool:
        return any(self._estimators)

    def at(self, policy: Floats) -> RobustPoint:
        found = []
        for place, (bellman, case) in enumerate(zip(self._bellmen, self._cases, strict=True)):
            last = self._last[place] if self._last else None
            values = last.evaluation.values if last and np.isfinite(last.level) else None
            if (cost := case.as_linear()) is not None:
                evaluation = evaluate(bellman, cost, policy, self._clock, values, self._gap)
                found.append(_Worst(evaluation.high, cost, evaluation))
                continue
            if (estimator := self._estimators[place]) is not None:
                box = estimator.box((ranges := estimator.at(policy)).ends, policy)
                cost = case.combine(slopes := case.secant_slopes(box))
                evaluation = evaluate(bellman, cost, policy, self._clock, values, self._gap)
                found.append(
                    _Worst(evaluation.high + case.intercept(slopes, box), cost, evaluation, ranges)
                )
                continue
            kernel = last.evaluation.kernel if last else bellman.center
            cost = case.tangent_at(bellman.occupancy(policy, kernel))
            worst = respond_to(bellman, case, policy, cost, self._clock, values, self._gap)
            worst = ascend(bellman, case, worst, self._clock, TUNING.ascent_gap)
            found.append(_Worst(worst.value, worst.cost, worst.evaluation))
        self._last = found
        point = RobustPoint(policy, np.empty(0), found)
        return point._replace(levels=maxima(self.cut_levels(None, point), self._start))

    def cut_levels(self, model: LinearModel | None, point: RobustPoint) -> Floats:
        return np.array([worst.level for worst in point.worst])

    def first_order(self, point: RobustPoint) -> tuple[Floats, Floats]:
        """(rows, cuts): the visits to a row's state, and its advantage once nature answers it."""
        model, policy, visits, advantages = self.instance.model, point.policy, [], []
        for place, (_, cost, found, ranges) in enumerate(point.worst):
            bellman = self._bellmen[place]
            occupancy = bellman.occupancy(policy, kernel := found.kernel)
            visits.append(occupancy.of_state)
            if not policy.all():
                answers = bellman.answers(cost, policy, found.values)
                kernel = answers[0]._replace(
                    probability=rows_by_action(model, [answer.probability for answer in answers])
                )
            values = bellman.action_values(cost, kernel, found.values)
            if not self.instance.deterministic:
                values += cost.row_cost(np.maximum(policy, 1e-9)) - cost.row
            if ranges is not None and (estimator := self._estimators[place]) is not None:
                slopes = estimator.gradient(ranges, self._cases[place].features(occupancy))
                values += slopes / (occupancy.of_state + 1e-12)[model.row_state]
            advantages.append(values - sums(policy * values, model.state_start)[model.row_state])
        return np.array(visits).T[model.row_state], np.array(advantages).T

    def linearised(self, point: RobustPoint, held: Sequence[Any]) -> LinearModel:
        cuts, levels = range(len(self.goal)), self.cut_levels(None, point)
        return LinearModel(
            self.instance, point, cuts, self._minimax, levels, *self.first_order(point)
        )

    def deciding_cuts(self, point: RobustPoint) -> list[Any]:
        return []
