"""Replays the proof of one goal's worst case under the policy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgu_opt.certificate.arithmetic import double
from rgu_opt.certificate.fields import Field, Rejected, Uncheckable
from rgu_opt.certificate.setting import Setting
from rgu_opt.model.arrays import EPSILON
from rgu_opt.model.occupancy import Kernel, Occupancy
from rgu_opt.utility.function import Box, Function


def guaranteed(setting: Setting, goal: int, policy: Any, proof: Field) -> Any:
    function = setting.function(goal)
    if proof["kind"].one_of("covers", "occupancy") == "occupancy":
        return _under_one_kernel(setting, function, policy, proof)
    by_cases = proof["by_cases"].one_of(True, False)
    covers = proof["covers"].items(function.case_count() if by_cases else 1)
    if setting.exact and not by_cases:
        raise Uncheckable("so many linear pieces in exact arithmetic")
    cases = [function.case(k) for k in range(len(covers))] if by_cases else [function]
    return max(
        _Cover(setting, case, policy, proof["ceilings"]).highest(steps, case.whole_box(policy))
        for case, steps in zip(cases, covers, strict=True)
    )


class _Cover:
    def __init__(self, setting: Setting, function: Function, policy: Any, ceilings: Field) -> None:
        self._setting, self._function, self._policy = setting, function, policy
        self._ceilings, self._heights = list(ceilings), dict[int, tuple[Any, Any]]()

    def _ceiling(self, place: Field) -> tuple[Any, Any]:
        """Slopes, and a bound on their product with the features."""
        if (index := place.index(len(self._ceilings))) not in self._heights:
            field, slopes = self._ceilings[index], np.zeros(self._function.feature_count)
            features = field["features"].indices(len(slopes))
            slopes[features] = field["slopes"].numbers(len(features))
            setting = self._setting
            cost, values = (
                setting.cost(self._function.combine(slopes)),
                setting.values(field["values"]),
            )
            multipliers = setting.multipliers(field["multipliers"])
            self._heights[index] = (
                slopes,
                setting.ceiling(cost, self._policy, values, multipliers).bound,
            )
        return self._heights[index]

    def highest(self, steps: Field, box: Box) -> Any:
        function, highest = self._function, -math.inf
        if function.as_linear() is not None:
            slopes, height = self._ceiling(steps.items(1)[0][1])
            if slopes[0] != 1:
                raise Rejected("the ceiling is of another function")
            return height
        pending = [box]
        for step in steps:
            if not pending:
                steps.malformed("one tree")
            box, kind = pending.pop(), step[0].one_of("narrow", "split", "leaf")
            if kind == "leaf":
                highest = max(highest, self._leaf(box, step[1]))
                continue
            feature = step[1].index(function.feature_count)
            if kind == "split":
                at = step[2].number()
                pending += [_clipped(box, feature, -1, -at), _clipped(box, feature, 1, at)]
                continue
            direction, (slopes, height) = step[2].one_of(1, -1), self._ceiling(step[3])
            if slopes[feature] != direction or np.count_nonzero(slopes) > 1:
                raise Rejected("a range is narrowed by the ceiling of another feature")
            pending.append(_clipped(box, feature, direction, height))
        if pending:
            raise Rejected("the cover leaves a box without a bound")
        return highest

    def _leaf(self, box: Box, ceiling: Field) -> float:
        bound = self._function.span(box)[1]
        if ceiling.data is not None:
            slopes, height = self._ceiling(ceiling)
            excess = self._function.excess(slopes, box)
            size = np.abs(slopes) @ np.abs(box[:2]).max(axis=0) + abs(excess)
            bound = min(bound, height + excess + self._setting.doubt(8 * EPSILON * size))
        if not math.isfinite(bound):
            raise Rejected("a box has no finite bound")
        return float(bound)


def _clipped(box: Box, feature: int, direction: int, height: float) -> Box:
    """Where direction * feature <= height. If nowhere, one face of the box."""
    lower, upper = box.lower.copy(), box.upper.copy()
    (upper if direction > 0 else lower)[feature] = np.clip(
        direction * height, lower[feature], upper[feature]
    )
    return Box(lower, upper, box.policy)


def _under_one_kernel(setting: Setting, function: Function, policy: Any, proof: Field) -> float:
    """A residual r in the flow equations puts the occupancy within |r| / (1 - discount)."""
    model, kernel = setting.model, double(setting.kernel(proof["kernel"]).probability)
    if not setting.holds_one_kernel():
        raise Rejected("the proof is for one kernel, and the set has more")
    visits = np.maximum(proof["occupancy"].numbers(model.state_count), 0.0)
    if not visits.sum() > 0:
        raise Rejected("the occupancy is 0")
    occupancy = Occupancy(
        model, double(policy), Kernel(kernel, model.successor), visits / visits.sum()
    )
    arrivals = np.bincount(model.successor, occupancy.flow, model.state_count)
    residual = (1 - model.discount) * model.initial + model.discount * arrivals - occupancy.of_state
    distance = (np.abs(residual).sum() + setting.arithmetic.rate) / (1 - model.discount)
    (lower, upper), features = function.limits(), function.features(occupancy)
    reach = distance * (upper - lower) / model.discount
    setting.largest = max(
        setting.largest, float(np.abs([lower, upper]).max()) / (1 - model.discount)
    )
    below, above = (np.clip(features + side * reach, lower, upper) for side in (-1, 1))
    box = Box(below, above, occupancy.policy)
    if (cover := proof.get("cover")) is None:
        return function.span(box)[1]
    return _Cover(setting, function, policy, proof["ceilings"]).highest(cover, box)


def breached(setting: Setting, goal: int, policy: Any, proof: Field) -> Any:
    """A level that the goal reaches under a kernel of the set."""
    function = setting.function(goal)
    cost = setting.cost(function.tangent(proof["contact"].numbers(function.contact_size)))
    kernel, values = setting.kernel(proof["kernel"]), setting.values(proof["values"])
    return setting.policy_floor(cost, policy, kernel, values).bound
