"""Picks the cheapest valid way to bound a function's worst case, and runs it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rgu_opt.bellman.answers import Evaluation
from rgu_opt.bellman.iteration import evaluate
from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import EPSILON, Floats
from rgu_opt.model.occupancy import Kernel
from rgu_opt.problem import Instance
from rgu_opt.proofs.parts import BoxNode, Guarantee
from rgu_opt.results.outcome import Score
from rgu_opt.solvers.scoring.boxes import BoxSearch, tightened
from rgu_opt.solvers.scoring.enumeration import MOST_STATES, MOST_VERTICES, Enumeration
from rgu_opt.terms.function import MOST_CASES, FeatureBox, Function

_FEW_VERTICES = 2000


@dataclass(frozen=True)
class StoppingRule:
    """Scoring stops at the first of these."""

    gap: float
    low_enough: float = -math.inf  # the guarantee has fallen to this
    too_high: float = math.inf  # a kernel attains more than this
    report: Callable[[float, float], None] = lambda attained, bound: None


def _linear_cover(found: Evaluation) -> BoxNode:
    return BoxNode([], found.linear_bound(np.ones(1)))


def linear_score(found: Evaluation) -> Score:
    attained = min(found.low + found.roundoff, found.high)
    return Score(
        found.high, attained, found.roundoff, found.kernel, Guarantee(True, [_linear_cover(found)])
    )


class Scorer:
    """One function under one policy. Each `run` goes on from where the last one stopped."""

    def __init__(
        self, bellman: Bellman, function: Function, policy: Floats, instance: Instance
    ) -> None:
        self._bellman, self._function, self._policy = bellman, function, policy
        self._instance = instance
        self._cases = function.cases()
        self._unambiguous = instance.unambiguous and any(
            case.as_linear() is None for case in self._cases
        )
        self._parts: list[Evaluation | BoxSearch] = []
        self._unopened: list[BoxSearch] = []
        self._cut_short = True  # the linear cases may not have had the time to settle

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        if self._unambiguous:
            return self._under_one_kernel(clock)
        if not self._parts:
            self._parts = [self._begin(case, clock) for case in self._cases]
            self._unopened = [part for part in self._parts if isinstance(part, BoxSearch)]
        else:
            self._resume(clock)
        self._cut_short = self._cut_short and clock.expired
        if self._function.black_box and (exact := self._by_enumeration(stop, clock, branching)):
            return exact
        while not clock.expired:
            attained, highest = self._worst_found()[0], max(self._parts, key=_bound)
            stop.report(attained, _bound(highest))
            if not isinstance(highest, BoxSearch) or highest.exhausted or attained > stop.too_high:
                break
            close = attained + max(stop.gap * abs(attained), 3 * highest.roundoff)
            threshold = max(min(close, stop.too_high), stop.low_enough)
            if highest.bound <= threshold:
                break
            if highest in self._unopened:
                highest.open(random, clock.share(1 / len(self._unopened)))
                self._unopened.remove(highest)
            elif branching:
                highest.refine(threshold, clock)
            else:
                break
        attained, kernel = self._worst_found()
        trees = [
            part.root if isinstance(part, BoxSearch) else _linear_cover(part)
            for part in self._parts
        ]
        proof = Guarantee(self._function.case_count() <= MOST_CASES, trees)
        roundoff = max(part.roundoff for part in self._parts)
        return Score(max(map(_bound, self._parts)), attained, roundoff, kernel, proof)

    @cached_property
    def _enumeration(self) -> Enumeration | None:
        model = self._bellman.model
        if model.state_count > MOST_STATES:
            return None
        product = self._instance.vertices.product_within(100 * MOST_VERTICES)
        if product is None:
            return None
        enumeration = Enumeration(model, product, self._function, self._policy)
        return enumeration if enumeration.count <= MOST_VERTICES else None

    def _by_enumeration(self, stop: StoppingRule, clock: Clock, patient: bool) -> Score | None:
        """Boxes fit an opaque function badly, so its vertices are the cheaper way."""
        if self._worst_found()[0] > stop.too_high or (found := self._enumeration) is None:
            return None
        if patient or found.count <= _FEW_VERTICES:
            found.advance(clock.share(0.8))
        if not found.done:
            return None
        high, proof = found.highest + found.roundoff, Guarantee(False, [])
        return Score(high, found.highest, found.roundoff, found.kernel, proof)

    def _begin(self, case: Function, clock: Clock) -> Evaluation | BoxSearch:
        if (cost := case.as_linear()) is not None:
            return evaluate(self._bellman, cost, self._policy, clock)
        return BoxSearch(self._bellman, case, self._policy, clock)

    def _resume(self, clock: Clock) -> None:
        for place, (case, part) in enumerate(zip(self._cases, self._parts, strict=True)):
            if self._cut_short and isinstance(part, Evaluation) and (cost := case.as_linear()):
                found = evaluate(self._bellman, cost, self._policy, clock, part.values)
                self._parts[place] = min(found, part, key=_bound)

    def _worst_found(self) -> tuple[float, Kernel]:
        found = [
            (part.bad.value, part.bad.occupancy.kernel)
            if isinstance(part, BoxSearch)
            else (min(part.low + part.roundoff, part.high), part.kernel)
            for part in self._parts
        ]
        return max(found, key=lambda pair: pair[0])

    def _under_one_kernel(self, clock: Clock) -> Score:
        """A residual r in the flow equations puts the occupancy within |r| / (1 - discount)."""
        model, function, kernel = self._bellman.model, self._function, self._bellman.center
        occupancy = self._bellman.occupancy(self._policy, kernel)
        arrivals = np.bincount(kernel.successor, occupancy.flow, model.state_count)
        inflow = (1 - model.discount) * model.initial + model.discount * arrivals
        rounding = EPSILON * (8 + np.bincount(kernel.successor, minlength=model.state_count))
        residual = np.abs(inflow - occupancy.of_state).sum() + rounding @ inflow
        distance = (residual + 4 * step_rounding(model)) / (1 - model.discount)
        (lower, upper), features = function.feature_bounds(), function.features(occupancy)
        reach = distance * (upper - lower) / model.discount + 8 * EPSILON * np.abs(features)
        below, above = (np.clip(features + side * reach, lower, upper) for side in (-1, 1))
        box, tightenings = FeatureBox(below, above, self._policy), []
        for place, total in function.linear_features():
            # The reach grows with the largest cost, which the policy may never meet.
            for direction in (1, -1) if reach[place] > 1e-9 * abs(features[place]) else ():
                found = evaluate(self._bellman, total * direction, self._policy, clock)
                tightenings.append(tightened(box, place, direction, found))
        value, high = function.value(occupancy), function.range_on(box)[1]
        high = max(high, value) + 16 * EPSILON * abs(high)
        proof = Guarantee(False, [BoxNode(tightenings)] if tightenings else [], occupancy.of_state)
        return Score(high, value, high - value, kernel, proof)


def _bound(part: Evaluation | BoxSearch) -> float:
    return part.bound if isinstance(part, BoxSearch) else part.high
