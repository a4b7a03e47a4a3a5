"""What a solver may ask about the way that payments add up.

Under every criterion, a policy's value is linear in its occupancy measure x, which solves

    x(t) = source(t) + discount * sum over s and a of x(s) policy(a | s) P(t | s, a).

For any values v, with the Bellman residual d = T v - v, the value is source . v + x . d. So a
criterion need only give the source and say how much mass the states can hold.
(Puterman, Markov Decision Processes, 1994, sections 6.6 and 6.9.)
"""

from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any

from rgu_opt.model.arrays import Floats


class Criterion(ABC):
    discount: float  # the weight of the next step's value
    mass: float  # the sum of an occupancy over all states

    @abstractmethod
    def source(self, start: Floats | None = None) -> Floats:
        """The right side of the flow equations: for the model's start, or for another."""

    @abstractmethod
    def value_of(self, values: Floats) -> float:
        """source . values"""

    @abstractmethod
    def bound(self, stepped: Floats, residual: float) -> float:
        """From T v and the largest of T v - v, an upper bound. From the least, a lower bound."""

    @abstractmethod
    def accumulated(self, per_step: Any) -> Any:
        """What an amount adds up to, if it is paid at every step."""

    @abstractmethod
    def per_step(self, total: Any) -> Any:
        """The inverse of `accumulated`."""

    @property
    @abstractmethod
    def total_weight(self) -> Fraction:
        """Exactly: total(c) is this multiple of occupancy . c."""

    @abstractmethod
    def occupancy_range(self) -> tuple[Floats, Floats]:
        """Per state: the least and the most that it can hold."""

    @abstractmethod
    def steps_until(self, share: float) -> int:
        """After this many steps, at most `share` of the occupancy is still to come."""
