"""What the replays of one result's proofs share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.checker.arithmetic import distributions
from rgu_opt.checker.batch import BatchOffer
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.induction import KernelOffer
from rgu_opt.checker.passes import BlockOffer
from rgu_opt.checker.shared import SharedReplay
from rgu_opt.checker.tails.passes import StepOffer
from rgu_opt.checker.weighted import SplitOffer
from rgu_opt.model.mdp import Model
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import Floats, sums


class Offers(NamedTuple):
    """The solvers' help with proofs that would be too large to store. None of it is trusted."""

    kernels: KernelOffer
    batch: Callable[[Instance], BatchOffer]
    split: SplitOffer
    block: BlockOffer
    step: StepOffer


class Replay:
    """One problem's certificate, the arithmetic to check it in, and the sizes that were met."""

    def __init__(self, instance: Instance, exact: bool, offers: Offers, certificate: Field) -> None:
        self.instance, self.exact = instance, exact
        self.offers, self.certificate = offers, certificate
        self.unrestricted: Replay | None = None  # whose proof the bound has used
        self.claim = math.nan  # that is being checked. A replay may stop once it has proved it
        self._contexts: dict[Model, CheckContext] = {}

    def of(self, instance: Instance) -> Replay:
        return Replay(instance, self.exact, self.offers, self.certificate)

    def context(self, goal: int = 0) -> CheckContext:
        if (model := self.instance.goals[goal].model) not in self._contexts:
            self._contexts[model] = CheckContext(self.instance, self.exact, model)
        return self._contexts[model]

    @cached_property
    def shared(self) -> SharedReplay:
        """The replays under a set that all states share."""
        offer = self.offers.batch(self.instance)
        return SharedReplay(self.instance, self.exact, offer, self.certificate)

    def policy(self, weights: Floats) -> Any:
        """Check that a policy without memory counts, and convert it to the arithmetic."""
        instance, start = self.instance, self.instance.state_start
        if weights.min() < 0 or np.abs(sums(weights, start) - 1).max() > 1e-6:
            raise Rejected("the policy is no distribution")
        if instance.deterministic and ((weights > 0) & (weights < 1)).any():
            raise Rejected("the policy is not deterministic")
        if (state := instance.first_outside(weights)) is not None:
            raise Rejected(f"the policy leaves its class in state {instance.model.states[state]!r}")
        return distributions(self.context().convert(weights), start)

    def largest(self, goal: int) -> float:
        """The size of the numbers in a goal's proof, which sets its rounding."""
        stated, shared = self.instance.goals[goal], vars(self).get("shared")
        function, ends = stated.function, (0.0, 0.0)
        if stated.model.criterion.unit_mass:
            ends = function.range_on(function.whole_box(self.instance.model.uniform_policy()))
        costs = (total.largest_cost for _, total in function.linear_features())
        largest = max(self.context(goal).largest, shared.largest if shared else 0.0)
        return max(largest, float(np.abs(ends).max()), *costs)
