"""The one trust-region loop. Each descent brings its own local model of the merit.

    merit = objective + sum over constraints of penalty * max(level - limit, 0)

A step's linear program predicts a gain in merit, and an evaluation measures the true one. Their
ratio decides whether the step is kept, and how the radius changes (Fletcher's Sl1QP; Nocedal and
Wright, Numerical Optimization, 2006, section 18.5).
"""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, maxima, sums
from rgu_opt.support.clock import Clock

Point = TypeVar("Point")


class Trial(NamedTuple, Generic[Point]):
    """A step that was tried."""

    point: Point
    change: Floats  # of each probability
    ratio: float  # of the true gain to the predicted one


class TrustRegionDescent(ABC, Generic[Point]):
    """The probabilities come in groups. One that turns back gets a smaller part of the radius."""

    def __init__(self, point: Point, group_start: Ints) -> None:
        self.point, self._group_start = point, group_start
        self.is_done = False  # True: no step is worth trying any more

    @abstractmethod
    def _attempt(self, reach: Floats, clock: Clock) -> Trial[Point] | None:
        """Try the best step within each group's reach. None: try again with less, unless done."""

    @abstractmethod
    def _learn_from(self, rejected: Point, clock: Clock) -> None:
        """Add to the local model what spoiled a step."""

    def run(self, clock: Clock, radius: float) -> None:
        start = self._group_start
        damping, last_change = np.ones(len(start) - 1), np.zeros(start[-1])
        for _ in range(TUNING.most_steps):
            if self.is_done or clock.expired or radius < TUNING.least_radius:
                return
            if (trial := self._attempt(radius * damping, clock)) is None:
                radius *= TUNING.rejection_factor
            elif trial.ratio > TUNING.accepted_gain:
                turns_back = sums(trial.change * last_change, start) < 0
                damping *= np.where(turns_back, 0.5, TUNING.damping_recovery)
                damping = np.clip(damping, TUNING.least_damping, 1.0)
                factor = next(f for least, f in TUNING.radius_factors if trial.ratio > least)
                self.point, last_change, radius = trial.point, trial.change, min(radius * factor, 1)
            else:
                self._learn_from(trial.point, clock)
                length = float((maxima(np.abs(trial.change), start) / damping).max())
                radius = TUNING.rejection_factor * min(radius, length)


def penalties_for(prices: Floats, last: Floats) -> Floats:
    """Return penalties above the program's prices, which makes them exact. They fall slowly."""
    return np.maximum(2 * prices, last / 4)
