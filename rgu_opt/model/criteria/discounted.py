"""Discounted totals, with a discount g below 1 and the start distribution r.

The occupancy x = (1 - g) sum over n of g^n Pr(state at step n) sums to 1, and its source is
(1 - g) r. For any values v, with d = T v - v, the value lies in

    (1 - g) r . T v + g [min d, max d].

These are MacQueen's bounds (Puterman, Markov Decision Processes, 1994, section 6.6).
"""

import math
from fractions import Fraction
from typing import Any

from rgu_opt.model.arrays import Floats, dot
from rgu_opt.model.criteria.base import Criterion


class Discounted(Criterion):
    mass = 1.0

    def __init__(self, discount: float, start: Floats) -> None:
        self.discount, self._start = discount, start

    def source(self, start: Floats | None = None) -> Floats:
        return self.per_step(self._start if start is None else start)

    def value_of(self, values: Floats) -> float:
        return self.per_step(dot(self._start, values))

    def bound(self, stepped: Floats, residual: float) -> float:
        return self.value_of(stepped) + self.discount * residual

    def accumulated(self, per_step: Any) -> Any:
        return per_step / (1 - self.discount)

    def per_step(self, total: Any) -> Any:
        return (1 - self.discount) * total

    @property
    def total_weight(self) -> Fraction:
        return 1 / (1 - Fraction(self.discount))

    def occupancy_range(self) -> tuple[Floats, Floats]:
        return self.source(), self.source() + self.discount

    def steps_until(self, share: float) -> int:
        return math.ceil(math.log(share) / math.log(self.discount))
