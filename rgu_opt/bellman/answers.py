"""What robust policy evaluation and robust policy iteration return."""

from typing import NamedTuple

from rgu_opt.certificate.proofs import Ceiling, Relaxation, Tangent, Witnessed
from rgu_opt.model.arrays import Floats
from rgu_opt.model.occupancy import Kernel


class Evaluation(NamedTuple):
    """`values` prove that no kernel exceeds `high`. `kernel` attains about `low + noise`."""

    low: float
    high: float
    noise: float
    values: Floats
    kernel: Kernel
    multipliers: list[Floats] | None = None

    def ceiling(self, slopes: Floats) -> Ceiling:
        return Ceiling(slopes, self.values, self.multipliers)


class Optimum(NamedTuple):
    """No policy beats `bound`, as `values` and `kernel` prove."""

    policy: Floats
    worst: Evaluation
    bound: float
    noise: float
    values: Floats
    kernel: Kernel
    members: list[Witnessed] | None = None

    def relaxation(self, tangents: list[Tangent]) -> Relaxation:
        return Relaxation(tangents, self.kernel, self.values, self.members)
