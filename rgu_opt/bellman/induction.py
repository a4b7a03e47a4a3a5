"""Backward induction on a model that is not unrolled: one Bellman step for each period.

    v(T) = 0,        v(t) = T_t v(t + 1)

Each step's rounding is added to that of the later ones (Puterman, Markov Decision Processes, 1994,
section 4.5; Nilim and El Ghaoui, 2005).

T is monotone, and shifts with v. So if the first k periods are like this one, and d = T v - v,

    T^k (T v)   lies within   T v + (discount + ... + discount^k) [min d, max d].

Once d is constant but for rounding, that gives the first period's values at once, and all those
periods play this one's policy (the turnpike: Puterman, section 6.8).
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.oracles.nature import Nature, RectangularNature
from rgu_opt.oracles.stage import NEGLIGIBLE, VectorisedUpdate
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.periods import alike_periods, costs_backwards, costs_in, period_policies
from rgu_opt.support.arrays import EPSILON, Floats, dot, offsets, runs
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

_PERIODS_PER_TEST = 4  # of whether the values have settled
_SETTLED = 1e-9  # of the value: the most that skipping periods may leave in doubt
_LEAST_VECTORISED_PERIODS = 8  # that share a model, or else its new layout would not pay


class _PeriodValues(NamedTuple):
    values: Floats
    roundoff: float
    excess: float  # by how much the policy's own step may pass the values, less rounding


class Induction:
    """Goes through the periods: backwards for the values, and forwards for the occupancy."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._criterion = instance, instance.model.criterion
        self._bellman = lru_cache(1)(self._new_bellman)
        self._responding = lru_cache(1)(self._new_bellman)  # it leaves the other's memory alone
        self._vectorised, self._uses = (
            lru_cache(1)(self._new_vectorised),
            Counter(instance.by_period),
        )
        self._costs_set: object = None
        # After optimising: by how much the policy's worst case may pass the value, less rounding.
        self.excess = math.inf
        # Per period, after scoring a policy: the next period's values, up to a constant.
        self.ahead: list[Floats] = []

    def _playing(self, nature: Nature) -> RectangularNature:
        playing = nature.as_rectangular()
        return DeterministicNature(playing) if self._instance.deterministic else playing

    def _new_bellman(self, nature: Nature) -> Bellman:
        return Bellman(self._playing(nature), nature.model.under(self._criterion))

    def _new_vectorised(self, nature: Nature) -> VectorisedUpdate | None:
        pays = self._uses[nature] >= _LEAST_VECTORISED_PERIODS
        return self._playing(nature).vectorised() if pays else None

    def backwards(
        self, policy: Floats, clock: Clock, optimising: bool = False, sign: int = 1
    ) -> tuple[float, float] | None:
        """The value of `sign` times the objective, and its rounding. None if time runs out.

        It is the policy's worst case; or, if `optimising`, the optimum, and the policy is written
        into an array of zeros.
        """
        instance, discount = self._instance, self._criterion.discount
        policies = period_policies(instance, policy)
        alike = alike_periods(instance, None if optimising else policy)
        values, roundoff, excess, self.ahead = np.zeros(instance.model.state_count), 0.0, 0.0, []
        for period, cost in costs_backwards(instance):
            if clock.expired:
                return None
            if optimising:
                step = self._update(period, cost, policies[period], values)
            else:
                self.ahead.append(values)
                step = self._respond(period, cost * sign, policies[period], values)
            before, values = values, step.values
            roundoff, excess = step.roundoff + discount * roundoff, step.excess + discount * excess
            if not (1 < period < alike and period % _PERIODS_PER_TEST == 0):
                continue
            if not (span := float(np.ptp(change := values - before))) <= step.roundoff:
                continue
            weight = math.fsum(discount ** np.arange(1, period + 1))
            first = values + weight * float(change.min() + span / 2)
            # The checker takes the same short cut, and its steps have their own rounding.
            allowance = (1 + weight) * (3 * step.roundoff + span)
            # Beside a huge cost that is never met, rounding can hide a change that matters.
            if allowance <= _SETTLED * dot(self._criterion.start, np.abs(first)):
                values, roundoff = first, discount**period * roundoff + allowance
                excess += weight * step.excess
                self.ahead += [before] * period
                for earlier in policies[:period] if optimising else ():
                    earlier[:] = policies[period]
                break
        self.ahead.reverse()
        self.excess = self._criterion.per_step(excess)
        rounding = self._criterion.per_step(roundoff) + 8 * EPSILON * abs(cost.constant)
        return self._criterion.value_of(values) + sign * cost.constant, rounding

    def _respond(self, period: int, cost: Linear, policy: Floats, values: Floats) -> _PeriodValues:
        bellman = self._bellman(self._instance.by_period[period])
        roundoff = bellman.respond(cost, policy, values).roundoff
        return _PeriodValues(bellman.stepped(upper=True), roundoff, 0.0)

    def _update(self, period: int, cost: Linear, policy: Floats, values: Floats) -> _PeriodValues:
        nature = self._instance.by_period[period]
        if not cost.entropy and (vectorised := self._vectorised(nature)) is not None:
            if self._costs_set != (vectorised, cost):
                vectorised.set_costs(cost.row, cost.entry)
                self._costs_set = vectorised, cost
            moving = _largest(values) + cost.largest_entry_cost
            discount = self._criterion.discount
            found = vectorised.update(values if discount == 1 else discount * values, policy)
            if found is not None:
                # Its sums have more terms than a sweep's, and Newton's method stops a little short.
                size = moving + _largest(found) + abs(cost.constant)
                negligible = 2 * NEGLIGIBLE * nature.model.most_actions * (size > 0)
                return _PeriodValues(
                    found, float(12 * step_rounding(nature.model) * size + negligible), 0.0
                )
        roundoff = (bellman := self._bellman(nature)).update(cost, policy, values).roundoff
        return _PeriodValues(
            bellman.stepped(), roundoff, self._excess(period, cost, policy, values)
        )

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
        Periods that repeat the one before have the same objects for their policy and kernel.
        """
        instance, visits = self._instance, self._criterion.source()
        costs = costs_in(instance, range(len(instance.by_period)))
        last: tuple[Any, ...] = (None, None, None)
        criterion, model = self._criterion, instance.model
        assert isinstance(criterion, Horizon)
        for (period, cost), played in zip(costs, period_policies(instance, policy), strict=True):
            nature, ahead = instance.by_period[period], self.ahead[period] if worst else None
            model = (model if cost is last[0] else cost.model).under(
                Horizon(criterion.schedule, criterion.start, period)
            )
            if not (cost is last[0] and ahead is last[1] and np.array_equal(played, last[2])):
                kernel, last = model.nominal_kernel, (cost, ahead, played)
                if ahead is not None:
                    (bellman := self._bellman(nature)).respond(cost, played, ahead)
                    kernel = bellman.kernel
                moves = _played_moves(model, played, kernel)
            yield Occupancy(model, last[2], kernel, visits)
            visits = criterion.discount * (moves @ visits)

    def offer(self, period: int, cost: Linear, values: Floats) -> tuple[Kernel, list[Floats]]:
        """A saddle point's kernel, for the checker's lower bound."""
        bellman = self._bellman(self._instance.by_period[period])
        # A new cost object makes the step forget which actions it could skip.
        bellman.update(replace(cost), np.empty(bellman.model.row_count), values)
        return bellman.kernels_by_action(bellman.saved_kernel())[0]


def kernel_offer(instance: Instance) -> Callable[..., tuple[Kernel, list[Floats]]]:
    """Return the function that suggests nature's kernel in each period to the checker."""
    return Induction(instance).offer


def _played_moves(model: Model, policy: Floats, kernel: Kernel) -> Any:
    """The chain as a sparse matrix from states to next states, which reads the played rows only."""
    rows = np.flatnonzero(policy)
    lengths = model.row_start[rows + 1] - model.row_start[rows]
    entries = runs(model.row_start[rows], lengths)
    start = offsets(lengths)[np.searchsorted(rows, model.state_start)]
    chances = np.repeat(policy[rows], lengths) * kernel.probability[entries]
    return sparse.csc_array((chances, kernel.successor[entries], start), (model.state_count,) * 2)


def _largest(values: Floats) -> float:
    return float(max(values.max(), -values.min()))
