"""Replays the proof of one goal's worst case under the policy.

A goal f depends on features u that are linear in the occupancy. On a box of them, for any slopes,

    max over kernels of f <= intercept(slopes, box) + max over kernels of slopes . u,

and one Bellman step bounds the last term. The boxes of a tree hold all features that can occur, so
its highest leaf bounds the worst case (Falk and Soland, 1969). A linear goal needs one leaf.
The root may add a bound that couples the features (`quadratic.py`, `divergence.py`).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import double
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.divergence import ReferenceChain, cost_above_entropy
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.next_states import NextStateLaws, has_next_state_laws
from rgu_opt.checker.quadratic import MOST_STATES, Multipliers, QuadraticForm
from rgu_opt.checker.walk import leaves
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.support.arrays import EPSILON
from rgu_opt.terms.entropy import entropy_parts
from rgu_opt.terms.function import FeatureBox, Function


def guaranteed(context: CheckContext, goal: int, policy: Any, proof: Field) -> Any:
    """Return the level that the proof shows the goal cannot pass, under any kernel."""
    function = context.function(goal)
    if proof["kind"].one_of("covers", "occupancy") == "occupancy":
        if context.exact:
            raise Uncheckable("an occupancy's residual in exact arithmetic")
        return _under_one_kernel(context, function, policy, proof)
    by_cases = proof["by_cases"].one_of(True, False)
    trees = proof["covers"].items(function.case_count() if by_cases else 1)
    if context.exact and not by_cases:
        raise Uncheckable("so many linear pieces in exact arithmetic")
    cases = [function.case(k) for k in range(len(trees))] if by_cases else [function]
    return max(
        _BoxTreeReplay(context, case, policy, proof["ceilings"]).highest(
            steps, case.whole_box(policy)
        )
        for case, steps in zip(cases, trees, strict=True)
    )


class _BoxTreeReplay:
    def __init__(
        self, context: CheckContext, function: Function, policy: Any, linear_bounds: Field
    ) -> None:
        self._context, self._function, self._policy = context, function, policy
        self._linear_bounds, self._heights = list(linear_bounds), dict[int, tuple[Any, Any]]()
        self._coupled, self._has_split = math.inf, False

    def _linear_bound(self, place: Field) -> tuple[Any, Any]:
        """Slopes, and a bound on their product with the features."""
        if (index := place.index(len(self._linear_bounds))) not in self._heights:
            field, slopes = self._linear_bounds[index], np.zeros(self._function.feature_count)
            features = field["features"].indices(len(slopes))
            slopes[features] = field["slopes"].numbers(len(features))
            context = self._context
            cost, values = (
                context.cost(self._function.combine(slopes)),
                context.values(field["values"]),
            )
            given = context.multipliers(field["multipliers"]), context.envelope(field, True)
            height = context.upper_bound(cost, self._policy, values, *given).bound
            if height == math.inf:
                raise Rejected(f"the values of {field.path} break their inequalities")
            self._heights[index] = slopes, height
        return self._heights[index]

    def highest(self, steps: Field, box: FeatureBox) -> Any:
        if self._function.as_linear() is not None:
            slopes, height = self._linear_bound(steps.items(1)[0][1])
            if slopes[0] != 1:
                raise Rejected("the linear bound is of another function")
            return height
        if self._context.exact:
            raise Uncheckable("a tree of boxes in exact arithmetic")
        replays = {"narrow": self._narrow, "split": self._split}
        replays |= {"divergence": self._divergence, "quadratic": self._quadratic}
        highest = max(
            self._leaf(leaf_box, step[1]) for leaf_box, step in leaves(steps, box, replays)
        )
        return min(highest, self._coupled)

    def _next_state_laws(self) -> NextStateLaws:
        if self._has_split or self._coupled < math.inf or not has_next_state_laws(self._context):
            raise Rejected("a bound on the whole tree stands where it does not hold")
        return NextStateLaws(self._context, self._policy)

    def _divergence(self, box: FeatureBox, step: Field) -> list[FeatureBox]:
        context, laws = self._context, self._next_state_laws()
        if (parts := entropy_parts(self._function)) is None:
            raise Rejected("the log-sum bound is for an entropy under a discount")
        count, record = context.model.state_count, step[1]
        sizes = zip(ReferenceChain._fields, (count, len(laws.centre), count), strict=True)
        reference = ReferenceChain(*(record[name].numbers(size) for name, size in sizes))
        cost = context.cost(cost_above_entropy(laws, parts, reference))
        values, none = context.values(step[1]["values"]), [np.empty(0)] * len(context.parts)
        self._coupled = context.upper_bound(cost, self._policy, values, none).bound
        return [box]

    def _quadratic(self, box: FeatureBox, step: Field) -> list[FeatureBox]:
        function, count, laws = (
            self._function,
            self._context.model.state_count,
            self._next_state_laws(),
        )
        if count > MOST_STATES or function.curves(box.lower, self._policy) is None:
            raise Rejected("the quadratic bound is for a sum of curves, on a model of modest size")
        parabolas = (step[1][key].numbers(len(box.lower)) for key in ("slopes", "curvatures"))
        given = Multipliers(step[1]["weights"].numbers(count), *parabolas)
        self._coupled = QuadraticForm(laws, function, box).bound(given)
        if self._coupled == math.inf:
            raise Rejected(f"the multipliers of {step.path} make no concave quadratic")
        return [box]

    def _split(self, box: FeatureBox, step: Field) -> list[FeatureBox]:
        self._has_split = True
        feature, at = step[1].index(self._function.feature_count), step[2].number()
        return [_clipped(box, feature, 1, at), _clipped(box, feature, -1, -at)]

    def _narrow(self, box: FeatureBox, step: Field) -> list[FeatureBox]:
        feature, direction = step[1].index(self._function.feature_count), step[2].one_of(1, -1)
        slopes, height = self._linear_bound(step[3])
        if slopes[feature] != direction or np.count_nonzero(slopes) > 1:
            raise Rejected("a range is tightened by the bound of another feature")
        return [_clipped(box, feature, direction, height)]

    def _leaf(self, box: FeatureBox, linear_bound: Field) -> float:
        bound = self._function.range_on(box)[1]
        if linear_bound.data is not None:
            slopes, height = self._linear_bound(linear_bound)
            intercept = self._function.intercept(slopes, box)
            size = np.abs(slopes) @ np.abs(box[:2]).max(axis=0) + abs(intercept)
            bound = min(bound, height + intercept + self._context.doubt(8 * EPSILON * size))
        if not (math.isfinite(bound) and (box.bounded or self._context.model.criterion.unit_mass)):
            raise Rejected("a box has no finite bound")
        return float(bound)


def _clipped(box: FeatureBox, feature: int, direction: int, height: float) -> FeatureBox:
    """Where direction * feature <= height. If nowhere, one face of the box."""
    lower, upper = box.lower.copy(), box.upper.copy()
    (upper if direction > 0 else lower)[feature] = np.clip(
        direction * height, lower[feature], upper[feature]
    )
    return FeatureBox(lower, upper, box.policy)


def _under_one_kernel(
    context: CheckContext, function: Function, policy: Any, proof: Field
) -> float:
    """A residual r in the flow equations puts the occupancy within |r|, summed over all steps."""
    model, kernel = context.model, double(context.kernel(proof["kernel"]).probability)
    if context.in_differences:
        raise Rejected("without a discount or a horizon, a residual bounds no occupancy")
    if not context.holds_one_kernel():
        raise Rejected("the proof is for one kernel, and the set has more")
    visits = np.maximum(proof["occupancy"].numbers(model.state_count), 0.0)
    if not visits.sum() > 0:
        raise Rejected("the occupancy is 0")
    occupancy = Occupancy(
        model, double(policy), Kernel(kernel, model.successor), visits / visits.sum()
    )
    arrivals = np.bincount(model.successor, occupancy.flow, model.state_count)
    flow = context.flow
    residual = flow.source + flow.carry * arrivals - occupancy.of_state
    distance = flow.accumulated(np.abs(residual).sum() + context.arithmetic.rate)
    (lower, upper), features = function.feature_bounds(), function.features(occupancy)
    reach = distance * (upper - lower) / (flow.later_mass or 1)
    context.largest = max(context.largest, flow.accumulated(float(np.abs([lower, upper]).max())))
    below, above = (np.clip(features + side * reach, lower, upper) for side in (-1, 1))
    box = FeatureBox(below, above, occupancy.policy)
    if (node := proof.get("cover")) is None:
        return function.range_on(box)[1]
    return _BoxTreeReplay(context, function, policy, proof["ceilings"]).highest(node, box)


def violated(context: CheckContext, goal: int, policy: Any, proof: Field) -> Any:
    """A level that the goal reaches under a kernel of the set."""
    function = context.function(goal)
    cost = context.cost(function.tangent(proof["contact"].numbers(function.dual_size)))
    kernel, values = context.kernel(proof["kernel"]), context.values(proof["values"])
    return context.policy_lower_bound(cost, policy, kernel, values, context.envelope(proof)).bound
