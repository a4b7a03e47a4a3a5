"""Compares the numbers that a result claims about tails with what their proofs give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.steps import Steps
from rgu_opt.checker.tails.levels import (
    StartValues,
    box_bounds,
    boxes_after,
    goal_level,
    narrowed_boxes,
)
from rgu_opt.checker.tails.lookups import BudgetGrid, Payoff
from rgu_opt.checker.tails.passes import BudgetReplay, StepOffer
from rgu_opt.model.running_total import FINEST_BUDGET, LARGEST_WHOLE
from rgu_opt.policies.memories import Memories
from rgu_opt.policies.tail_record import is_tail_policy, memories_from
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.tails.goals import TailGoals
from rgu_opt.problem.tails.problem import MOST_BUDGETS, TailProblem
from rgu_opt.problem.tails.product import RunGraph, free_product, policy_product
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.support.arrays import Floats, offsets, sums
from rgu_opt.support.errors import InputError

MOST_SPLITS, MOST_PASSES = 100_000, 200
_ROUNDING = 1e-14  # of the claim itself: the last digits, in which two machines may differ
_LENIENCY = 1e-5  # how much weaker than its proof an honest claim may be, relative to the values


def timelines_inside(problem: TailProblem, point: Floats | None) -> list[Timeline]:
    """List timelines whose kernels are in the set. Shared parameters are moved into their region.

    Without a point, they stand where a search for the worst would start.
    """
    if not problem.has_parameters:
        return problem.covering
    errors = []

    def kernel(nature: Any) -> Floats:
        steps, model = Steps(nature.model, nature.descriptions), nature.model
        at = nature.parameters.start if point is None else point
        inside, size, _ = steps.parts[0].inside(model.probability, at)
        errors.append(steps.arithmetic.rate * sums(size, model.row_start).max())
        return inside

    timeline = problem.under(kernel)
    timeline.kernel_error = float(max(errors))
    return [timeline]


class TailClaims:
    """It stands in for `Claims` where a goal or the policy depends on the total so far."""

    def __init__(
        self, instance: Instance, exact: bool, offer: StepOffer, certificate: Field
    ) -> None:
        assert instance.tails is not None
        self._instance, self._problem, self._exact = instance, instance.tails, exact
        self._offer, self._certificate, self._largest = offer, certificate, 0.0
        self._known: dict[str, float] = {}

    def of(self, instance: Instance) -> TailClaims:
        if instance.only_goal is not None:
            raise Rejected("a problem with a tail has no proof about one constraint alone")
        other = TailClaims(instance, self._exact, self._offer, self._certificate)
        other._known, other._largest = self._known, self._largest
        return other

    def policy_from(self, data: Any) -> Memories:
        instance = self._instance
        if is_tail_policy(data):
            if instance.policy_class is not None:
                raise Rejected("a policy with memory is not of the family")
            return memories_from(data, self._problem.stages, self._problem.model)
        if instance.first_outside(weights := instance.weights_of(data)) is not None:
            raise Rejected("the policy is not of the family")
        return self._problem.without_memory(weights)

    def _product(self, timeline: Timeline, policy: Memories | None) -> RunGraph:
        try:
            return free_product(timeline) if policy is None else policy_product(timeline, policy)
        except InputError as error:
            raise Rejected(str(error)) from None

    def _replayed(
        self,
        timeline: Timeline,
        product: RunGraph,
        goals: TailGoals,
        prices: Floats,
        side: int,
        proof: Field,
    ) -> StartValues:
        if self._exact:
            raise Uncheckable("the tail of a total, in exact arithmetic")
        given = proof["offsets"].numbers(len(goals.terms))
        if timeline.loops and not timeline.is_endless and given.any():
            raise Rejected("a discount would change the offset of a threshold")
        grids = [grid.on_side(side) for grid in _grids(proof, product, timeline.total.is_whole)]
        values = proof["values"].unpacked(len(grids[0].point)) if timeline.loops else None
        replay = BudgetReplay(timeline, product, Payoff.of(goals, prices, given), side, self._offer)
        if (found := replay.run(grids, values)) is None:
            raise Rejected("its values break their inequalities")
        self._largest = max(self._largest, replay.largest)
        return found

    def _guaranteed(self, goal: int, policy: Memories, proof: Field) -> float:
        proof["kind"].one_of("tail")
        goals, covering, levels = self._problem.goals.alone(goal), self._problem.covering, []
        prices = np.eye(len(goals.rows))[-1]
        for timeline, case in zip(covering, proof["cases"].items(len(covering)), strict=True):
            upper = self._replayed(
                timeline, self._product(timeline, policy), goals, prices, 1, case
            )
            thresholds = case["thresholds"].numbers(len(goals.terms))
            levels.append(goal_level(goals, thresholds, upper.at_thresholds(thresholds[None])[0]))
        return float(self._instance.goals[goal].risk.exactly(levels))

    def _least(self, goal: int | None, policy: Memories | None, proof: Field) -> float:
        """Of one goal's worst case under a policy, or with None of the problem's optimum."""
        proof["kind"].one_of("tail")
        goals = self._problem.goals if goal is None else self._problem.goals.alone(goal)
        point, shared = None, self._instance.parameters
        if (given := proof.get("point")) is not None:
            if shared is None or len(set(self._problem.natures)) > 1:
                raise Rejected("the set has no point that holds in all steps")
            point = given.numbers(len(shared.start))
        inside = timelines_inside(self._problem, point)
        levels = [
            -math.inf if case.data is None else self._on_boxes(timeline, goals, policy, case)
            for timeline, case in zip(inside, proof["cases"].items(len(inside)), strict=True)
        ]
        risk = self._instance.goals[goal or 0].risk
        return math.inf if math.inf in levels else float(risk.exactly(levels))

    def _on_boxes(
        self, timeline: Timeline, goals: TailGoals, policy: Memories | None, proof: Field
    ) -> float:
        count, product = len(goals.terms), self._product(timeline, policy)
        places = proof["places"].numbers()
        boxes = proof["boxes"].indices(MOST_SPLITS, len(places))
        if (boxes > np.arange(len(boxes))).any() or len(boxes) > MOST_SPLITS:
            proof["boxes"].malformed("a list of boxes that exist")
        splits = np.c_[boxes, proof["terms"].indices(count, len(places)), places]
        narrow = narrowed_boxes(timeline, goals, boxes_after(splits, count))
        bounds = np.full(len(narrow), -math.inf)
        if len(passes := list(proof["passes"])) > MOST_PASSES:
            proof["passes"].malformed(f"at most {MOST_PASSES} passes")
        for step in passes:
            prices = step["prices"].numbers(len(goals.rows))
            if prices.min() < 0 or prices[0] not in (0, 1):
                raise Rejected("a price is negative, or the objective's is neither 0 nor 1")
            lower = self._replayed(timeline, product, goals, prices, -1, step)
            bounds = np.fmax(bounds, box_bounds(goals, prices, lower, narrow))
        return float(bounds.min())

    def least(self, proof: Field) -> float:
        """Of the objective over all policies that count. Infinite if none is feasible."""
        family = self._instance.policy_class
        kind = proof["kind"].one_of("tail", *("unrestricted", "tail members") * bool(family))
        if kind != "tail members":
            proof = self._certificate["unrestricted"] if kind == "unrestricted" else proof
            if proof.path not in self._known:
                self._known[proof.path] = self._least(None, None, proof)
            return self._known[proof.path]
        assert family is not None
        levels, goals = [], self._instance.goals
        for place, entry in enumerate(proof["members"].items(family.members.shape[0])):
            goal = entry["goal"].index(len(goals))
            level = self._least(goal, self._problem.without_memory(family.member(place)), entry)
            if goal and not level > goals[goal].allowed:
                raise Rejected(f"member {place} is not shown to break {goals[goal].name!r}")
            levels.append(math.inf if goal else level)
        return min(levels)

    def worst_case(self, goal: int, policy: Memories, proof: Field, claim: Field) -> None:
        self._compare(goal, self._guaranteed(goal, policy, proof), claim.number(), 1)

    def within_limit(self, goal: int, policy: Memories, proof: Field) -> None:
        stated = self._instance.goals[goal]
        if not self._guaranteed(goal, policy, proof) <= stated.allowed:
            raise Rejected(f"it is not proved to meet {stated.name!r}")

    def violation(self, goal: int, policy: Memories, proof: Field) -> None:
        allowed = self._instance.goals[goal].allowed
        if proof.data is None or not self._least(goal, policy, proof) > allowed:
            raise Rejected("no kernel is shown to break it")

    def bound(self, proof: Field, claim: Field) -> None:
        self._compare(0, self.least(proof), claim.number(), -1)

    def infeasibility(self, proof: Field) -> None:
        if not self._instance.constraints or self.least(proof) != math.inf:
            raise Rejected("the certificate does not rule out every policy")

    def leniency(self, goal: int, claim: float) -> float:
        return _LENIENCY * (abs(claim) + self._largest) + 1e-140

    def _compare(self, goal: int, proved: float, claim: float, side: int) -> None:
        sign = self._instance.goals[goal].sign
        if not (slack := side * (sign * claim - proved)) >= -_ROUNDING * abs(claim) - 4 * UNDERFLOW:
            shown = f"only {sign * proved!r}" if math.isfinite(proved) else "nothing"
            raise Rejected(f"the certificate proves {shown}")
        if slack > self.leniency(goal, claim):
            raise Rejected(f"the certificate is of another number, {sign * proved!r}")


def _grids(proof: Field, product: RunGraph, is_whole: bool) -> Sequence[BudgetGrid]:
    """The order of the points does not matter to a proof, as any point gives a valid bound."""
    layers = offsets(np.array([len(layer.state) for layer in product.layers]))
    try:
        counts = proof["counts"].unpacked(layers[-1])
    except InputError:
        raise Rejected("its grid is not of this policy or model") from None
    if not ((counts >= 1) & (counts == np.rint(counts))).all() or counts.sum() > 2 * MOST_BUDGETS:
        proof["counts"].malformed("a number of points for each node, within the limit")
    start = offsets(counts.astype(np.int64))
    points = proof["points"].unpacked(start[-1])
    exact = (points % FINEST_BUDGET == 0) & (np.abs(points) <= LARGEST_WHOLE)
    if is_whole and not exact.all():
        raise Rejected("a budget has too many digits for exact subtraction")
    return [
        BudgetGrid(start[first : end + 1] - start[first], points[start[first] : start[end]])
        for first, end in pairwise(layers)
    ]
