"""Compares each number that a result claims with what its proof gives."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW, distributions
from rgu_opt.checker.bounds import bounded
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.guarantees import guaranteed, violated
from rgu_opt.model.arrays import Floats, sums
from rgu_opt.problem import Instance

# Of the claim itself: the last digits, in which two machines may differ.
_ROUNDING = 1e-14
_NEGLIGIBLE = 1e-140  # solvers ignore gains below 1e-150, and allow for that
# Release 0.1.0 took small numbers for rounding. Up to the default absolute gap, its results keep
# that benefit.
FIRST_RELEASE_ROUNDING = 1e-9


class Claims:
    def __init__(self, instance: Instance, exact: bool, first_release: bool) -> None:
        self._instance, self._exact, self._first_release = instance, exact, first_release

    @cached_property
    def _context(self) -> CheckContext:
        return CheckContext(self._instance, self._exact)

    def alone(self, goal: int) -> Claims:
        return Claims(self._instance.alone(goal), self._exact, self._first_release)

    def policy(self, weights: Floats) -> Any:
        start = self._instance.model.state_start
        if weights.min() < 0 or np.abs(sums(weights, start) - 1).max() > 1e-6:
            raise Rejected("the policy is no distribution")
        if self._instance.deterministic and ((weights > 0) & (weights < 1)).any():
            raise Rejected("the policy is not deterministic")
        return distributions(self._context.convert(weights), start)

    def worst_case(self, goal: int, policy: Any, proof: Field, claim: Field) -> None:
        self._context.largest = 0.0
        self._compare(goal, guaranteed(self._context, goal, policy, proof), claim.number(), 1)

    def within_limit(self, goal: int, policy: Any, proof: Field) -> None:
        stated = self._instance.goals[goal]
        level = guaranteed(self._context, goal, policy, proof)
        if not level <= stated.allowed + self._forgiven(goal, stated.allowed):
            raise Rejected(f"it is not proved to meet {stated.name!r}")

    def violation(self, goal: int, policy: Any, proof: Field) -> None:
        allowed = self._instance.goals[goal].allowed
        if proof.data is None or not violated(self._context, goal, policy, proof) > allowed:
            raise Rejected("no stored kernel breaks it")

    def bound(self, proof: Field, claim: Field) -> None:
        self._context.largest = 0.0
        self._compare(0, bounded(self._context, proof), claim.number(), -1)

    def infeasibility(self, proof: Field) -> None:
        if bounded(self._context, proof) != math.inf:
            raise Rejected("the certificate does not rule out every policy")

    def leniency(self, goal: int, claim: float) -> float:
        """How much weaker than its proof an honest claim may be. A weaker claim is still true."""
        rate = 1e-9 + 100 * self._context.precision
        return rate * self._largest(goal) + 1e-7 * abs(claim) + _NEGLIGIBLE

    def _largest(self, goal: int) -> float:
        function = self._instance.goals[goal].function
        ends = function.range_on(function.whole_box(self._instance.model.uniform_policy()))
        costs = (total.largest_cost for _, total in function.linear_features())
        return max(self._context.largest, float(np.abs(ends).max()), *costs)

    def _forgiven(self, goal: int, claim: float) -> float:
        linear = all(own.function.as_linear() for own in self._instance.goals)
        if self._first_release and not (self._exact and linear):
            # That release allowed less for rounding than the steps now charge.
            limit = abs(self._instance.goals[goal].limit)
            most = 1e-8 * max(abs(claim), limit) + FIRST_RELEASE_ROUNDING * (limit == 0)
            return min(1e-13 * max(self._largest(goal), abs(claim)), most) + 4 * UNDERFLOW
        return 0.0 if self._exact else _ROUNDING * abs(claim) + 4 * UNDERFLOW

    def _compare(self, goal: int, proved: Any, claim: float, side: int) -> None:
        """`side` is 1 where a larger number claims less, in the minimising sign."""
        sign = self._instance.goals[goal].sign
        slack, shown = side * (self._context.convert(sign * claim) - proved), sign * float(proved)
        if not slack >= -self._forgiven(goal, claim):
            raise Rejected(f"the certificate proves only {shown!r}")
        if slack > self.leniency(goal, claim):
            raise Rejected(f"the certificate is of another number, {shown!r}")
