"""Compares each number that a result claims with what its proof gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW, distributions
from rgu_opt.checker.batch import BatchOffer
from rgu_opt.checker.best_case import best_case, optimistic_bound
from rgu_opt.checker.bounds import bounded
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.controller import ControllerReplay
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.guarantees import guaranteed, violated
from rgu_opt.checker.induction import InductionReplay, KernelOffer
from rgu_opt.checker.kept import shares_of, stated_part
from rgu_opt.checker.model_tree import ModelTreeReplay
from rgu_opt.checker.passes import BlockOffer, PassReplay
from rgu_opt.checker.shared import SharedReplay
from rgu_opt.checker.tails.passes import StepOffer
from rgu_opt.checker.weighted import SplitOffer, bounded_with_memory
from rgu_opt.model.mdp import Model
from rgu_opt.policies.adaptive import controller_from, is_adaptive
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import member_instance
from rgu_opt.support.arrays import Floats, sums

# Of the claim itself: the last digits, in which two machines may differ.
_ROUNDING = 1e-14
_NEGLIGIBLE = 1e-140  # solvers ignore gains below 1e-150, and allow for that
# Release 0.1.0 took small numbers for rounding. Up to the default absolute gap, its results keep
# that benefit.
FIRST_RELEASE_ROUNDING = 1e-9


class Offers(NamedTuple):
    """The solvers' help with proofs that would be too large to store. None of it is trusted."""

    kernels: KernelOffer
    batch: Callable[[Instance], BatchOffer]
    split: SplitOffer
    block: BlockOffer
    step: StepOffer


class Claims:
    """Replays the proof of each claim, and raises `Rejected` unless it proves that number."""

    def __init__(
        self,
        instance: Instance,
        exact: bool,
        first_release: bool,
        offers: Offers,
        certificate: Field,
    ) -> None:
        self._instance, self._exact, self._first_release = instance, exact, first_release
        self._offers, self._certificate = offers, certificate
        self._unrestricted: Claims | None = None  # whose proof the bound has used
        self._contexts, self._shared = dict[Model, CheckContext](), None
        self._guaranteed, self._violated, self._bounded = guaranteed, violated, bounded
        if instance.adaptive:
            self._guaranteed, self._violated = (
                self._guaranteed_with_memory,
                self._violated_with_memory,
            )
        if instance.is_optimistic:
            self._guaranteed = best_case
        if not instance.rectangular:
            self._shared = replay = SharedReplay(
                instance, exact, offers.batch(instance), certificate
            )
            self._guaranteed, self._violated, self._bounded = (
                replay.guaranteed,
                replay.violated,
                replay.bounded,
            )

    def _context(self, goal: int) -> CheckContext:
        if (model := self._instance.goals[goal].model) not in self._contexts:
            self._contexts[model] = CheckContext(self._instance, self._exact, model)
        return self._contexts[model]

    def of(self, instance: Instance) -> Claims:
        return Claims(instance, self._exact, self._first_release, self._offers, self._certificate)

    def policy(self, weights: Floats) -> Any:
        start = self._instance.state_start
        if weights.min() < 0 or np.abs(sums(weights, start) - 1).max() > 1e-6:
            raise Rejected("the policy is no distribution")
        if self._instance.deterministic and ((weights > 0) & (weights < 1)).any():
            raise Rejected("the policy is not deterministic")
        if (state := self._instance.first_outside(weights)) is not None:
            raise Rejected(
                f"the policy leaves its class in state {self._instance.model.states[state]!r}"
            )
        return distributions(self._context(0).convert(weights), start)

    def policy_from(self, data: Any) -> Any:
        """A controller with one memory is an ordinary policy too, and may have either's proof."""
        instance = self._instance
        if not instance.adaptive:
            return self.policy(instance.weights_of(data))
        if not is_adaptive(data):
            raise Rejected("the policy lacks its three tables")
        found = controller_from(data, instance.model, instance.specification.model.period_labels)
        return ControllerReplay(instance, found, self._exact)

    def _without_memory(self, policy: Any) -> Any:
        if not isinstance(policy, ControllerReplay):
            return policy
        if len(policy.controller.nodes) > self._instance.model.state_count:
            raise Rejected("the proof is of a policy without memory")
        return self.policy(policy.controller.policy)

    def _guaranteed_with_memory(
        self, context: CheckContext, goal: int, policy: Any, proof: Field
    ) -> Any:
        if proof["kind"].data != "memory" or not isinstance(policy, ControllerReplay):
            return guaranteed(context, goal, self._without_memory(policy), proof)
        found, context.largest = policy.guaranteed(self._instance, goal, proof), policy.largest
        return found

    def _violated_with_memory(
        self, context: CheckContext, goal: int, policy: Any, proof: Field
    ) -> Any:
        if proof.get("case") is None:
            return violated(context, goal, self._without_memory(policy), proof)
        return policy.violated(goal, proof)

    def _by_induction(self, proof: Field, replay: Callable[[InductionReplay], Any]) -> Any:
        proof["kind"].one_of("induction")
        self._context(0).function(0)
        found = replay(induction := InductionReplay(self._instance, self._exact))
        self._context(0).largest = induction.largest
        return found

    def worst_case(self, goal: int, policy: Any, proof: Field, claim: Field) -> None:
        (context := self._context(goal)).largest = 0.0
        if self._instance.by_period:
            proved = self._by_induction(proof, lambda replay: replay.guarantee(policy))
        else:
            proved = self._guaranteed(context, goal, policy, proof)
        self._compare(goal, proved, claim.number(), 1)

    def within_limit(self, goal: int, policy: Any, proof: Field) -> None:
        stated = self._instance.goals[goal]
        level = self._guaranteed(self._context(goal), goal, policy, proof)
        if not level <= stated.allowed + self._forgiven(goal, stated.allowed):
            raise Rejected(f"it is not proved to meet {stated.name!r}")

    def violation(self, goal: int, policy: Any, proof: Field) -> None:
        allowed = self._instance.goals[goal].allowed
        if (
            proof.data is None
            or not self._violated(self._context(goal), goal, policy, proof) > allowed
        ):
            raise Rejected("no stored kernel breaks it")

    def least(self, proof: Field) -> Any:
        """Of the objective over all policies that count. Infinite if none is feasible."""
        instance, context = self._instance, self._context(0)
        if instance.is_optimistic:
            return optimistic_bound(context, proof)
        if instance.specification.kept is not None:
            return self._least_of_all_rows(proof)
        if instance.by_period:
            return self._by_induction(proof, lambda replay: replay.bound(self._offers.kernels))
        if instance.policy_class is not None and proof["kind"].data == "unrestricted":
            self._unrestricted = self.of(instance.unrestricted)
            return self._unrestricted.least(self._certificate["unrestricted"])
        if proof["kind"].data == "memory" and not instance.policy_class:
            found, context.largest = bounded_with_memory(
                instance, proof, self._exact, self._offers.split
            )
            return found
        if instance.adaptive:  # a tree speaks of stationary policies only
            proof["kind"].one_of("lagrangian")
        if instance.rectangular and (proof["kind"].data == "models" or instance.policy_class):
            proof["kind"].one_of("models")
            return ModelTreeReplay(context, proof, self._offers.batch(instance), float).bound()
        return self._bounded(context, proof)

    def _least_of_all_rows(self, proof: Field) -> Any:
        """On a streamed model, a proof about the kept rows alone bounds nothing."""
        instance, context = self._instance, self._context(0)
        if instance.only_goal is not None:
            raise Rejected("a streamed model has no bound on a constraint alone")
        if (
            proof["kind"].one_of("passes" if instance.policy_class is None else "members")
            == "passes"
        ):
            if self._exact:
                raise Uncheckable("a pass over a streamed model in exact arithmetic")
            found = (replay := PassReplay(instance, proof, self._offers.block)).bound()
            context.largest = replay.largest
            return found
        levels = []
        for member in self._certificate["members"]:
            part = stated_part(instance.unrestricted, member["kept"])
            alone = member_instance(part, shares_of(part, member))
            claims = Claims(alone, self._exact, False, self._offers, member)
            levels.append(claims.least(member["bound"]))
            context.largest = max(context.largest, claims._largest(0))
        return min(levels)

    def bound(self, proof: Field, claim: Field) -> None:
        self._context(0).largest = 0.0
        proved, model = self.least(proof), self._instance.model
        if self._exact and proof["kind"].data == "tree" and not model.criterion.unit_mass:
            # In doubles, rounding is charged for the longest run, so rationals may prove far more.
            stated = self._instance.objective.sign * claim.number()
            proved = min(proved, self._context(0).convert(stated))
        self._compare(0, proved, claim.number(), -1)

    def infeasibility(self, proof: Field) -> None:
        if not self._instance.constraints or self.least(proof) != math.inf:
            raise Rejected("the certificate does not rule out every policy")

    def leniency(self, goal: int, claim: float) -> float:
        """How much weaker than its proof an honest claim may be. A weaker claim is still true."""
        if self._unrestricted is not None and not goal:
            return self._unrestricted.leniency(goal, claim)
        rate = 1e-9 + 100 * self._context(goal).precision
        return rate * self._largest(goal) + 1e-7 * abs(claim) + _NEGLIGIBLE

    def _largest(self, goal: int) -> float:
        function = self._instance.goals[goal].function
        ends = function.range_on(function.whole_box(self._instance.model.uniform_policy()))
        if not self._instance.goals[goal].model.criterion.unit_mass:
            ends = 0.0, 0.0
        costs = (total.largest_cost for _, total in function.linear_features())
        largest = max(self._context(goal).largest, self._shared.largest if self._shared else 0.0)
        return max(largest, float(np.abs(ends).max()), *costs)

    def _forgiven(self, goal: int, claim: float) -> float:
        linear = all(goal.function.as_linear() for goal in self._instance.goals)
        if self._first_release and not (self._exact and linear):
            # That release allowed less for rounding than the steps now charge.
            limit = abs(self._instance.goals[goal].limit)
            most = 1e-8 * max(abs(claim), limit) + FIRST_RELEASE_ROUNDING * (limit == 0)
            return min(1e-13 * max(self._largest(goal), abs(claim)), most) + 4 * UNDERFLOW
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
