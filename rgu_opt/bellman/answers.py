"""What robust policy evaluation and robust policy iteration return."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.steps import Envelope
from rgu_opt.model.mdp import Kernel
from rgu_opt.proofs.parts import LagrangianBound, LinearBound, Tangent, WitnessedKernel
from rgu_opt.support.arrays import Floats


class Evaluation(NamedTuple):
    """A policy's worst case for a linear cost.

    `values` prove that no kernel exceeds `high`. `kernel` attains about `low + roundoff`.
    """

    low: float
    high: float
    roundoff: float
    values: Floats
    kernel: Kernel
    multipliers: list[Floats] | None = None
    envelope: Envelope | None = None

    def linear_bound(self, slopes: Floats) -> LinearBound:
        return LinearBound(slopes, self.values, self.multipliers, self.envelope)


class LowerBound(NamedTuple):
    """A bound with the values that prove it. Without a discount, it may be an upper one too."""

    bound: float
    values: Floats
    envelope: Floats | None = None


class SaddlePoint(NamedTuple):
    """No policy beats `bound`, as `values` and `kernel` prove."""

    policy: Floats
    worst: Evaluation
    bound: float
    roundoff: float
    values: Floats
    kernel: Kernel
    members: list[WitnessedKernel] | None = None
    envelope: Envelope | None = None
    # If the bound is minus infinity: a policy that makes the total so, under `kernel`.
    runaway: Floats | None = None

    def closed(self, gap: float) -> bool:
        size = max(abs(self.worst.high), abs(self.bound))
        return self.worst.high - self.bound <= max(gap, TUNING.closed_gap) * size < math.inf

    def lagrangian_bound(self, tangents: list[Tangent]) -> LagrangianBound:
        return LagrangianBound(tangents, self.kernel, self.values, self.members, self.envelope)


def best_of(found: Sequence[SaddlePoint]) -> SaddlePoint:
    """The best policy, with the best bound. Of equals, the first."""
    chosen = min(found, key=lambda point: point.worst.high)
    return max(found, key=lambda point: point.bound)._replace(
        policy=chosen.policy, worst=chosen.worst
    )
