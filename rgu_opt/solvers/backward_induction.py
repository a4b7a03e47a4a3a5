"""Solving and describing a plain problem whose horizon is not unrolled."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rgu_opt.bellman.induction import Induction, kernel_offer
from rgu_opt.checker.induction import InductionReplay
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.periods import costs_in
from rgu_opt.proofs.parts import ByInduction
from rgu_opt.proofs.scores import Bound, Score, Scored
from rgu_opt.solvers.scoring.induction import SAFETY, is_too_coarse
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock


def optimal_policy(instance: Instance, clock: Clock) -> tuple[Floats, Bound, Score | None] | None:
    """Return the best policy and the bound, with the policy's score if the same pass gave one."""
    induction = Induction(instance)
    policy = np.zeros(sum(nature.model.row_count for nature in instance.by_period))
    if (found := induction.backwards(policy, clock, optimising=True)) is None:
        return None
    bound = found[0] - found[1]
    if (
        is_too_coarse(*found)
        and (finer := InductionReplay(instance, False, clock).bound(kernel_offer)) is not None
    ):
        bound = float(finer - SAFETY * abs(finer))
    (value, roundoff), score = found, None
    if induction.excess <= roundoff and not is_too_coarse(value, 3 * roundoff):
        high = value + induction.excess + 2 * roundoff
        score = Score(high, value, roundoff, instance.model.nominal_kernel, ByInduction())
    return policy, Bound(bound, ByInduction()), score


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
        costs = costs_in(self._instance, range(len(self._instance.by_period)))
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
