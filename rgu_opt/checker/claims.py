"""Compares each number that a result claims with what its proof gives."""

from __future__ import annotations

import math
from typing import Any

from rgu_opt.checker.arithmetic import UNDERFLOW
from rgu_opt.checker.controller import ControllerReplay
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.registry import proved_bound, proved_guarantee, proved_violation
from rgu_opt.checker.replay import Replay
from rgu_opt.policies.adaptive import controller_from, is_adaptive
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import Floats

# Of the claim itself: the last digits, in which two machines may differ.
_ROUNDING = 1e-14
_NEGLIGIBLE = 1e-140  # solvers ignore gains below 1e-150, and allow for that
# Release 0.1.0 took small numbers for rounding. Up to the default absolute gap, its results keep
# that benefit.
FIRST_RELEASE_ROUNDING = 1e-9


class Claims:
    """Replays the proof of each claim, and raises `Rejected` unless it proves that number."""

    def __init__(self, replay: Replay, first_release: bool) -> None:
        self._replay, self._first_release = replay, first_release
        self._instance, self._exact, self._context = replay.instance, replay.exact, replay.context

    def of(self, instance: Instance) -> Claims:
        return Claims(self._replay.of(instance), self._first_release)

    def policy(self, weights: Floats) -> Any:
        return self._replay.policy(weights)

    def policy_from(self, data: Any) -> Any:
        """A controller with one memory is an ordinary policy too, and may have either's proof."""
        instance = self._instance
        if not instance.adaptive:
            return self.policy(instance.weights_of(data))
        if not is_adaptive(data):
            raise Rejected("the policy lacks its three tables")
        found = controller_from(data, instance.model, instance.specification.model.period_labels)
        return ControllerReplay(instance, found, self._exact)

    def _begin(self, goal: int, claim: Field) -> None:
        self._context(goal).largest = 0.0
        self._replay.claim = self._instance.goals[goal].sign * claim.number()

    def worst_case(self, goal: int, policy: Any, proof: Field, claim: Field) -> None:
        self._begin(goal, claim)
        self._compare(goal, proved_guarantee(self._replay, goal, policy, proof), claim.number(), 1)

    def within_limit(self, goal: int, policy: Any, proof: Field) -> None:
        stated = self._instance.goals[goal]
        level = proved_guarantee(self._replay, goal, policy, proof)
        if not level <= stated.allowed + self._forgiven(goal, stated.allowed):
            raise Rejected(f"it is not proved to meet {stated.name!r}")

    def violation(self, goal: int, policy: Any, proof: Field) -> None:
        allowed = self._instance.goals[goal].allowed
        if proof.data is None or not proved_violation(self._replay, goal, policy, proof) > allowed:
            raise Rejected("no stored kernel breaks it")

    def bound(self, proof: Field, claim: Field) -> None:
        self._begin(0, claim)
        proved, model = proved_bound(self._replay, proof), self._instance.model
        if self._exact and proof["kind"].data == "tree" and not model.criterion.unit_mass:
            # In doubles, rounding is charged for the longest run, so rationals may prove far more.
            stated = self._instance.objective.sign * claim.number()
            proved = min(proved, self._context(0).convert(stated))
        self._compare(0, proved, claim.number(), -1)

    def infeasibility(self, proof: Field) -> None:
        if not self._instance.constraints or proved_bound(self._replay, proof) != math.inf:
            raise Rejected("the certificate does not rule out every policy")

    def leniency(self, goal: int, claim: float) -> float:
        """How much weaker than its proof an honest claim may be. A weaker claim is still true."""
        replay = self._replay if goal else self._replay.unrestricted or self._replay
        rate = 1e-9 + 100 * replay.context(goal).precision
        return rate * replay.largest(goal) + 1e-7 * abs(claim) + _NEGLIGIBLE

    def _forgiven(self, goal: int, claim: float) -> float:
        linear = all(goal.function.as_linear() for goal in self._instance.goals)
        if self._first_release and not (self._exact and linear):
            # That release allowed less for rounding than the steps now charge.
            limit = abs(self._instance.goals[goal].limit)
            most = 1e-8 * max(abs(claim), limit) + FIRST_RELEASE_ROUNDING * (limit == 0)
            return min(1e-13 * max(self._replay.largest(goal), abs(claim)), most) + 4 * UNDERFLOW
        return 0.0 if self._exact else _ROUNDING * abs(claim) + 4 * UNDERFLOW

    def _compare(self, goal: int, proved: Any, claim: float, side: int) -> None:
        """`side` is 1 where a larger number claims less, in the minimising sign."""
        sign = self._instance.goals[goal].sign
        slack, shown = (
            side * (self._context(goal).convert(sign * claim) - proved),
            sign * float(proved),
        )
        if not slack >= -self._forgiven(goal, claim):
            raise Rejected(
                f"the certificate proves {f'only {shown!r}' if math.isfinite(shown) else 'nothing'}"
            )
        if slack > self.leniency(goal, claim):
            raise Rejected(f"the certificate is of another number, {shown!r}")
