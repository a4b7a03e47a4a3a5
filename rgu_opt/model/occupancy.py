"""The occupancy measure of a policy under a kernel."""

from dataclasses import dataclass
from functools import cached_property

from rgu_opt.model.arrays import Floats, spread
from rgu_opt.model.mdp import Kernel, Model


@dataclass(frozen=True, eq=False)
class Occupancy:
    """Its sum over states, over rows and over entries is the criterion's `mass`."""

    model: Model
    policy: Floats
    kernel: Kernel
    of_state: Floats

    @cached_property
    def of_row(self) -> Floats:
        return self.of_state[self.model.row_state] * self.policy

    @property
    def flow(self) -> Floats:
        return spread(self.of_row, self.model.row_start) * self.kernel.probability
