"""Solving, scoring and describing a plain problem whose horizon is not unrolled.

Where rounding at the size of the largest value would hold the gap open, the checker's own pass,
which charges it state by state, gives the numbers.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rgu_opt.bellman.induction import Induction, kernel_offer
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.induction import InductionReplay
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.parts import ByInduction
from rgu_opt.proofs.scores import Bound, Score, Scored
from rgu_opt.solvers.scoring.scorer import Scorer, StoppingRule
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock

_SAFETY = 1e-13  # of a number from the checker: another machine's may differ in the last digits


def _too_coarse(value: float, roundoff: float) -> bool:
    return roundoff > TUNING.always_refined * abs(value)


def optimal_policy(instance: Instance, clock: Clock) -> tuple[Floats, Bound, Score | None] | None:
    """Return the best policy and the bound, with the policy's score if the same pass gave one."""
    induction, policy = Induction(instance), np.empty(instance.state_start[-1])
    if (found := induction.backwards(policy, clock, optimising=True)) is None:
        return None
    bound = found[0] - found[1]
    if (
        _too_coarse(*found)
        and (finer := InductionReplay(instance, False, clock).bound(kernel_offer)) is not None
    ):
        bound = float(finer - _SAFETY * abs(finer))
    (value, roundoff), score = found, None
    if induction.excess <= roundoff and not _too_coarse(value, 3 * roundoff):
        high = value + induction.excess + 2 * roundoff
        score = Score(high, value, roundoff, instance.model.nominal_kernel, ByInduction())
    return policy, Bound(bound, ByInduction()), score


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
            if _too_coarse(*found) and (finer := replay.guarantee(self._policy)) is not None:
                high = float(finer + _SAFETY * abs(finer))
            self._score = self._score._replace(
                high=high, attained=min(value, high), roundoff=roundoff
            )
        return self._score


class InductionAnalysis:
    """Provides `results.outcome.Analysis` for a horizon that is not unrolled."""

    def __init__(self, instance: Instance, scored: Scored | None) -> None:
        self._instance, self._policy = instance, np.empty(0) if scored is None else scored.policy

    @cached_property
    def fixed_row_count(self) -> int:
        nature = self._instance.nature
        return int(nature.fixed_rows().sum() - nature.model.terminal.sum())

    @cached_property
    def _worst(self) -> Induction:
        (induction := Induction(self._instance)).backwards(self._policy, Clock())
        return induction

    def occupancies(self, goal: int | None) -> Iterator[Occupancy]:
        induction = Induction(self._instance) if goal is None else self._worst
        return induction.forwards(self._policy, goal is not None)

    @cached_property
    def _nominal(self) -> float:
        costs = self._instance.costs_in(range(len(self._instance.by_period)))
        pairs = zip(costs, self.occupancies(None), strict=True)
        return math.fsum(
            cost.value(occupancy) - cost.constant * (now > 0) for (now, cost), occupancy in pairs
        )

    def nominal_level(self, goal: int) -> float:
        return self._nominal

    @cached_property
    def _best_case(self) -> float:
        found = Induction(self._instance).backwards(self._policy, Clock(), sign=-1)
        assert found is not None
        return -found[0]

    def best_case(self, goal: int) -> tuple[float, None]:
        return self._best_case, None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_worst"}
