"""Replays the proofs under a set that all states share.

Under a set of models, a guarantee bounds each model's level, and takes their risk. A regret also
needs each model's own optimum: from below for a guarantee, and from above for a bound. Under shared
parameters, a tree of boxes covers the region, and each state chooses its own point of a box.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import distributions
from rgu_opt.checker.batch import BatchOffer
from rgu_opt.checker.bounds import bounded
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.guarantees import guaranteed, violated
from rgu_opt.checker.kernel_list import KernelList
from rgu_opt.checker.model_tree import ModelTreeReplay
from rgu_opt.checker.walk import leaves
from rgu_opt.model.region import Region
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of, within_region
from rgu_opt.support.arrays import sums


class SharedReplay:
    """Proves guarantees, breaches and bounds under a set of models or shared parameters."""

    def __init__(
        self, instance: Instance, exact: bool, offer: BatchOffer, certificate: Field
    ) -> None:
        self._instance, self._exact, self._offer = instance, exact, offer
        self._certificate, self.largest = certificate, 0.0
        self._optimum_from_below, self._optimum_from_above = (
            cache(self._own_bound),
            cache(self._own_level),
        )

    def _replayed(self, part: Instance, goal: int, replay: Any, *given: Any) -> Any:
        """On one model, or on one box."""
        context = CheckContext(part, self._exact, part.goals[goal].model)
        found = replay(context, *given)
        self.largest = max(self.largest, context.largest)
        return found

    def _own_optimum(self, member: int) -> tuple[Instance, Field]:
        if (proofs := self._certificate.get("own_optima")) is None:
            raise Rejected("the certificate lacks the models' own optima")
        return member_of(self._instance, member), proofs[member]

    def _own_bound(self, member: int) -> Any:
        instance, proof = self._own_optimum(member)
        if (
            proof.get("bound") is None
            or not abs(found := self._replayed(instance, 0, bounded, proof["bound"])) < math.inf
        ):
            raise Rejected("a model's own optimum has no bound")
        return found

    def _own_level(self, member: int) -> Any:
        instance, proof = self._own_optimum(member)
        weights, start = proof["policy"].numbers(instance.model.row_count), instance.state_start
        if weights.min() < 0 or np.abs(sums(weights, start) - 1).max() > 1e-6:
            raise Rejected("a model's own policy is no distribution")
        policy = distributions(CheckContext(instance, self._exact).convert(weights), start)
        proofs = enumerate(proof["guarantees"].items(len(instance.goals)))
        level, *others = (
            self._replayed(instance, k, guaranteed, k, policy, each) for k, each in proofs
        )
        if not all(
            high <= goal.allowed for high, goal in zip(others, instance.constraints, strict=True)
        ):
            raise Rejected("a model's own policy is not proved to meet the constraints")
        return level

    def _risk(self, goal: int, levels: list[Any]) -> Any:
        found = self._instance.goals[goal].risk.exactly(levels)
        return found if self._exact else float(found)

    def guaranteed(self, context: CheckContext, goal: int, policy: Any, proof: Field) -> Any:
        instance, stated = self._instance, self._instance.goals[goal]
        context.function(goal)
        if instance.model_names is None:
            return self._over_boxes(goal, policy, proof)
        proof["kind"].one_of("models")
        if (each := proof.get("each")) is not None:
            proofs = enumerate(each.items(len(instance.model_names)))
            levels = [
                self._replayed(member_of(instance, k), goal, guaranteed, goal, policy, entry)
                for k, entry in proofs
            ]
        elif (listed := KernelList(instance, self._exact, self._offer)).scores_at_once(stated):
            highs, roundoff = listed.highest(stated, policy)
            levels, self.largest = highs.tolist(), max(self.largest, 1e10 * roundoff.max())
        else:
            raise Rejected("this goal needs a proof in each model")
        if stated.risk.is_regret:
            below = map(self._optimum_from_below, range(len(levels)))
            levels = [
                Fraction(level) - Fraction(least)
                for level, least in zip(levels, below, strict=True)
            ]
        return self._risk(goal, levels)

    def _over_boxes(self, goal: int, policy: Any, proof: Field) -> Any:
        def halves(region: Region, step: Field) -> list[Region]:
            return list(region.halves(step[1].index(len(region.center)), step[2].number()))

        instance, _ = self._instance, proof["kind"].one_of("parameters")
        assert instance.region is not None
        return max(
            self._replayed(within_region(instance, region), goal, guaranteed, goal, policy, step[1])
            for region, step in leaves(proof["steps"], instance.region, {"split": halves})
        )

    def violated(self, context: CheckContext, goal: int, policy: Any, proof: Field) -> Any:
        instance = self._instance
        if instance.model_names is None:
            return violated(context, goal, policy, proof)
        levels = [-math.inf] * len(instance.model_names)
        for step in proof["each"]:
            member = step[0].index(len(levels))
            levels[member] = self._replayed(
                member_of(instance, member), goal, violated, goal, policy, step[1]
            )
        return self._risk(goal, levels)

    def bounded(self, context: CheckContext, proof: Field) -> Any:
        proof["kind"].one_of("models")
        return ModelTreeReplay(context, proof, self._offer, self._optimum_from_above).bound()
