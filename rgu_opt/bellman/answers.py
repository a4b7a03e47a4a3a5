"""What robust policy evaluation and robust policy iteration return."""

from typing import NamedTuple

from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Kernel
from rgu_opt.proofs.parts import LagrangianBound, LinearBound, Tangent, WitnessedKernel


class Evaluation(NamedTuple):
    """`values` prove that no kernel exceeds `high`. `kernel` attains about `low + roundoff`."""

    low: float
    high: float
    roundoff: float
    values: Floats
    kernel: Kernel
    multipliers: list[Floats] | None = None

    def linear_bound(self, slopes: Floats) -> LinearBound:
        return LinearBound(slopes, self.values, self.multipliers)


class SaddlePoint(NamedTuple):
    """No policy beats `bound`, as `values` and `kernel` prove."""

    policy: Floats
    worst: Evaluation
    bound: float
    roundoff: float
    values: Floats
    kernel: Kernel
    members: list[WitnessedKernel] | None = None

    def lagrangian_bound(self, tangents: list[Tangent]) -> LagrangianBound:
        return LagrangianBound(tangents, self.kernel, self.values, self.members)
