"""Policy entropy, state entropy, and the divergence from a target occupancy.

    policy entropy = - sum of x(s, a) log(x(s, a) / x(s))
    state entropy  = - sum of x(s) log x(s)
    kl_to(w)       = sum of x(s, a) log(x(s, a) / w(s, a))

Under a fixed policy the first is linear in x. Tangents of the second come from Gibbs' inequality
(Cover and Thomas, Elements of Information Theory, 2006, section 2.6). All three need an occupancy
of mass 1.
"""

from __future__ import annotations

import math

import numpy as np

from rgu_opt.deferred import cp
from rgu_opt.errors import InputError, warn
from rgu_opt.model.arrays import Floats, first_true, x_log_x
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.terms.compound import weighted_sum
from rgu_opt.terms.expression import Atom, Expression
from rgu_opt.terms.function import (
    ConicProgram,
    ConicTerm,
    FeatureBox,
    Function,
    Linear,
    secant_slope,
)
from rgu_opt.terms.linear import column_text

# There is no tangent at 0. One at this occupancy misses the function by about as little.
_LEAST_OCCUPANCY = 1e-14


class StateFunction(Function):
    """Its features are the states' occupancies."""

    smooth_in_states = True

    def __init__(self, model: Model) -> None:
        self.model = model
        self.feature_count = self.dual_size = model.state_count

    def features(self, occupancy: Occupancy) -> Floats:
        return occupancy.of_state

    def combine(self, slopes: Floats) -> Linear:
        return Linear(self.model, slopes[self.model.row_state])

    def feature_bounds(self) -> tuple[Floats, Floats]:
        return self.model.criterion.occupancy_range()


class NegativeStateEntropy(StateFunction):
    """Its dual point is the logarithm of an occupancy, up to a constant."""

    def value(self, occupancy: Occupancy) -> float:
        return float(x_log_x(occupancy.of_state).sum())

    def dual_point_at(self, occupancy: Occupancy) -> Floats:
        return np.log(np.maximum(occupancy.of_state, _LEAST_OCCUPANCY))

    def tangent(self, dual_point: Floats) -> Linear:
        """Gibbs: sum x log x >= sum x log y for any distribution y."""
        slopes = np.maximum(dual_point - dual_point.max(), 2 * math.log(_LEAST_OCCUPANCY))
        return self.combine(slopes - math.log(np.exp(slopes).sum()))

    def conic(self, program: ConicProgram) -> ConicTerm:

        # Scaled by the count, the copy is of order 1, which the exponential cones prefer.
        count = self.feature_count
        copy, top = cp.Variable(count), cp.Variable()
        link = program.require(count * program.of_state - copy == 0)
        cap = program.require(-cp.sum(cp.entr(copy)) / count <= top)

        def dual_point() -> Floats:
            return count * np.ravel(link.dual_value) / max(np.sum(cap.dual_value), 1e-100)

        return ConicTerm(top - math.log(count), dual_point)

    def range_on(self, box: FeatureBox) -> tuple[float, float]:
        low = x_log_x(np.clip(1 / math.e, box.lower, box.upper)).sum()
        high = np.maximum(x_log_x(box.lower), x_log_x(box.upper)).sum()
        return max(low, -math.log(self.feature_count)), min(high, 0.0)

    def secant_slopes(self, box: FeatureBox) -> Floats:
        return secant_slope(x_log_x(box.upper) - x_log_x(box.lower), box.upper - box.lower)

    def intercept(self, slopes: Floats, box: FeatureBox) -> float:
        low, high = (x_log_x(end) - slopes * end for end in (box.lower, box.upper))
        return float(np.maximum(low, high).sum())

    def secant_errors(self, features: Floats, box: FeatureBox) -> Floats:
        secant = x_log_x(box.lower) + self.secant_slopes(box) * (features - box.lower)
        return np.maximum(secant - x_log_x(features), 0.0)


def _negative_policy_entropy(model: Model) -> Linear:
    return Linear(model, np.zeros(model.row_count), entropy=1.0)


def _divergence(model: Model, name: str) -> Function:
    """sum l log(l / w) = -(state entropy) - (policy entropy) - sum l log w"""
    signal = model.row_signal(name, "a target occupancy")
    target = signal.values.copy()
    ends = np.flatnonzero(model.terminal)
    stated = np.array([signal.at_terminal.get(int(state), 0.0) for state in ends])
    left_over = (1 - target.sum() - stated.sum()) / max((stated == 0).sum(), 1)
    target[model.state_start[ends]] = np.where(stated == 0, left_over, stated)
    if (bad := first_true(target <= 0)) is not None:
        cure = "Give every state and action a positive target, however small."
        if model.terminal[model.row_state[bad]]:
            cure = "A terminal state gets what the other targets leave of 1, so leave it some."
        raise InputError(
            f"kl_to({name}) can be infinite, as the target of {model.name_row(bad)} is "
            f"{target[bad]:g}. {cure}"
        )
    if abs(target.sum() - 1) > 1e-3:
        warn(f"the target {name!r} sums to {target.sum():.6g}, but an occupancy sums to 1.")
    cross = Linear(model, -np.log(target), entropy=1.0)
    return weighted_sum([(1.0, cross), (1.0, NegativeStateEntropy(model))])


def policy_entropy() -> Expression:
    """The entropy of the action, averaged over the occupancy of the states. Concave."""
    return Expression.of(Atom("policy_entropy()", _negative_policy_entropy, negated=True))


def state_entropy() -> Expression:
    """The entropy of the states' occupancy. Concave."""
    return Expression.of(Atom("state_entropy()", NegativeStateEntropy, negated=True))


def kl_to(target: str) -> Expression:
    """The divergence of the occupancy from a signal: one number per state and action. Convex."""
    return Expression.of(Atom(column_text("kl_to", target), _divergence, (target,)))
