"""Backward induction on a model that is not unrolled: one Bellman step for each period.

    v(T) = 0,        v(t) = T_t v(t + 1)

Each step's rounding is added to that of the later ones (Puterman, Markov Decision Processes, 1994,
section 4.5; Nilim and El Ghaoui, 2005).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.periods import costs_backwards, costs_in, period_policies
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


class Induction:
    """Goes through the periods: backwards for the values, and forwards for the occupancy."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._criterion = instance, instance.model.criterion
        self._bellman = lru_cache(1)(self._new_bellman)
        self._responding = lru_cache(1)(self._new_bellman)  # it leaves the other's memory alone
        # After optimising: by how much the policy's worst case may pass the value, less rounding.
        self.excess = math.inf
        self.ahead: list[Floats] = []  # per period: the next period's values, in the last pass

    def _new_bellman(self, nature: Nature) -> Bellman:
        playing = nature.as_rectangular()
        playing = DeterministicNature(playing) if self._instance.deterministic else playing
        return Bellman(playing, nature.model.under(self._criterion))

    def backwards(
        self, policy: Floats, clock: Clock, optimising: bool = False, sign: int = 1
    ) -> tuple[float, float] | None:
        """The value of `sign` times the objective, and its rounding. None if time runs out.

        It is the policy's worst case; or, if `optimising`, the optimum, and the policy is written.
        """
        instance, policies = self._instance, period_policies(self._instance, policy)
        values, roundoff, self.ahead = np.zeros(instance.model.state_count), 0.0, []
        excess = 0.0 if optimising else math.inf
        for period, cost in costs_backwards(instance):
            if clock.expired:
                return None
            self.ahead.append(values)
            bellman = self._bellman(instance.by_period[period])
            step = (bellman.update if optimising else bellman.respond)(
                cost * sign, policies[period], values
            )
            if excess < math.inf:
                excess = self._criterion.discount * excess + self._excess(
                    period, cost, policies[period], values
                )
            values = bellman.stepped(upper=not optimising)
            roundoff = step.roundoff + self._criterion.discount * roundoff
        self.ahead.reverse()
        self.excess = self._criterion.per_step(excess)
        rounding = self._criterion.per_step(roundoff) + 8 * EPSILON * abs(cost.constant)
        return self._criterion.value_of(values) + sign * cost.constant, rounding

    def _excess(self, period: int, cost: Linear, policy: Floats, values: Floats) -> float:
        """The most by which the policy's own step passes the update that has just been made.

        Only the states that randomise need a response, which saves a second pass over the model.
        """
        bellman = self._bellman(nature := self._instance.by_period[period])
        if cost.entropy or not bellman.nature.exact_if_pure:
            return math.inf
        # As np.unique, in a fraction of its time.
        mixed = np.flatnonzero(np.bincount(nature.model.row_state[(policy > 0) & (policy < 1)]))
        if not len(mixed):
            return 0.0
        worst = self._responding(nature).worst_values(cost, policy, values, mixed)
        return max(float((worst - bellman.stepped()[mixed]).max()), 0.0)

    def forwards(self, policy: Floats, worst: bool) -> Iterator[Occupancy]:
        """Each period's part of the occupancy: under the nominal kernel, or the `worst` one.

        The worst one needs a pass `backwards` first, and is overwritten by the next period's.
        """
        instance, visits = self._instance, self._criterion.source()
        costs = costs_in(instance, range(len(instance.by_period)))
        for (period, cost), played in zip(costs, period_policies(instance, policy), strict=True):
            kernel = cost.model.nominal_kernel
            if worst:
                (bellman := self._bellman(instance.by_period[period])).respond(
                    cost, played, self.ahead[period]
                )
                kernel = bellman.kernel
            yield (occupancy := Occupancy(cost.model, played, kernel, visits))
            arrivals = np.bincount(kernel.successor, occupancy.flow, len(visits))
            visits = self._criterion.discount * arrivals

    def offer(self, period: int, cost: Linear, values: Floats) -> tuple[Kernel, list[Floats]]:
        """A saddle point's kernel, for the checker's lower bound."""
        bellman = self._bellman(self._instance.by_period[period])
        # A new cost object makes the step forget which actions it could skip.
        bellman.update(replace(cost), np.empty(bellman.model.row_count), values)
        return bellman.kernels_by_action(bellman.saved_kernel())[0]


def kernel_offer(instance: Instance) -> Callable[..., tuple[Kernel, list[Floats]]]:
    """Return the function that suggests nature's kernel in each period to the checker."""
    return Induction(instance).offer
