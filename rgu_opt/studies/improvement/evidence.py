"""A part of a log, as estimates on one problem's model, with their sampling errors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import Floats, Ints, maxima, normalised, spread, sums
from rgu_opt.support.deferred import special
from rgu_opt.terms.expression import Expression, signed_atoms
from rgu_opt.terms.function import Linear

_FEW = 5  # observations


class Errors(NamedTuple):
    """The sampling error of an estimate, by the delta method."""

    deviation: float
    one_more: Floats  # per row: the most by which one more observation could raise it
    unobserved: float  # the most that the rows without observations could add


class Observed(NamedTuple):
    """Per entry of the fitted model: its count, and what is known of each noisy signal."""

    counts: Floats
    shifts: Mapping[str, Floats]  # this part's mean, less the whole log's
    variances: Mapping[str, Floats]  # of one observation


class Assessment(NamedTuple):
    """A policy's estimated level of one linear cost."""

    level: float
    visits: Floats  # per row
    payoffs: Floats  # per entry: the cost, and the next state's value


def _source(model: Model, kind: str) -> Ints:
    """Each row's, or entry's, place in the fitted model. A new one has the place after the last."""
    count = {"row": model.original.row_count, "entry": model.original.entry_count}[kind]
    if model.origin is None:
        return np.arange(count)
    each = model.origin.per_row if kind == "row" else model.origin.per_entry
    return each(lambda model: _source(model, kind), count)


class Evidence:
    """What one part of the log says.

    A row that it hardly shows takes the law of the `whole` log's counts. With its own, a few
    observations could close a cycle that no run leaves.
    """

    def __init__(self, instance: Instance, observed: Observed, whole: Floats) -> None:
        self.instance, self._observed, model = instance, observed, instance.model
        self._rows, self._entries = _source(model, "row"), _source(model, "entry")
        self._start = start = np.r_[model.original.row_start, model.original.entry_count + 1]
        weights, self._totals = np.append(model.original.probability, 1.0), np.zeros(len(start) - 1)
        for counts, least in (np.append(whole, 0.0), 1), (np.append(observed.counts, 0.0), _FEW):
            enough = sums(counts, start) >= least
            weights = np.where(spread(enough, start), counts, weights)
            self._totals = np.where(enough, sums(counts, start), np.minimum(self._totals, _FEW))
        self._law = normalised(weights, start)
        self.kernel = Kernel(self._law[self._entries], model.successor)
        self._chains = {goal.model: chain_of(goal.model) for goal in instance.goals}

    @cached_property
    def row_counts(self) -> Floats:
        """How often the log shows each row of the problem's model."""
        return self._totals[self._rows]

    def _of_signals(self, goal: int, values: Mapping[str, Floats], sizes: bool) -> Floats:
        """Per fitted entry: the signals' values, weighted as in the goal's cost."""
        total, stated = np.zeros(len(self._law)), self.instance.specification
        parts: list[tuple[float, Expression]] = [(stated.sign, stated.objective)]
        if goal:
            given = stated.constraints[goal - 1]
            parts = [(given.sign, given.expression)]
            parts += [
                (-given.sign * given.limit, denominator)
                for denominator in [given.denominator]
                if denominator is not None
            ]
        model = self.instance.goals[goal].model
        for factor, expression in parts:
            for weight, atom in signed_atoms(expression):
                signal_values = (
                    by_name(values, atom.arguments[0])
                    if atom.measure in ("total", "mean")
                    else None
                )
                if signal_values is not None:
                    unit = (
                        model.criterion.accumulated(1.0)
                        if atom.measure == "total" and model.criterion.unit_mass
                        else 1.0
                    )
                    total[:-1] += (abs if sizes else float)(factor * weight * unit) * signal_values
        return total

    def cost(self, goal: int) -> Linear:
        """The goal's cost, with this part's means of the noisy signals."""
        cost = self.instance.goals[goal].function.as_linear()
        assert cost is not None
        if not self._observed.shifts:
            return cost
        shift = self._of_signals(goal, self._observed.shifts, False)[self._entries]
        return cost + Linear(cost.model, 0 * cost.row, shift)

    def assess(self, cost: Linear, policy: Floats) -> Assessment:
        model, chain = cost.model, self._chains[cost.model]
        occupancy = chain.occupancy(policy, self.kernel)
        paid = sums(policy * (cost.row + cost.expected_entry_cost(self.kernel)), model.state_start)
        values = chain.correction(paid, 1e-10 * np.ptp(paid))
        payoffs = cost.by_entry() + (model.criterion.carry * values)[model.successor]
        return Assessment(cost.value(occupancy), occupancy.of_row, payoffs)

    def action_values(self, found: Assessment) -> Floats:
        return sums(self.kernel.probability * found.payoffs, self.instance.model.row_start)

    def noise(self, goal: int) -> Floats:
        """Per fitted row: the signals' variance, at the worst correlation between them."""
        deviations = {
            name: np.sqrt(variance) for name, variance in self._observed.variances.items()
        }
        return sums(self._law * self._of_signals(goal, deviations, True) ** 2, self._start)

    def row_errors(self, found: Assessment, noise: Floats) -> Floats:
        """The standard error of each row's action value."""
        start = self.instance.model.row_start
        centred = found.payoffs - spread(self.action_values(found), start)
        variance = sums(self.kernel.probability * centred**2, start) + noise[self._rows]
        return np.sqrt(variance / np.maximum(self.row_counts, 1))

    def errors(self, goal: int, new: Assessment, base: Assessment | None) -> Errors:
        """Of a level, or of its rise over the `base` policy's."""
        start, count = self.instance.model.row_start, len(self._law)
        effect, visits = spread(new.visits, start) * new.payoffs, new.visits
        if base is not None:
            effect, visits = (
                effect - spread(base.visits, start) * base.payoffs,
                visits - base.visits,
            )
        effect = np.bincount(self._entries, effect, count)
        effect -= spread(sums(self._law * effect, self._start), self._start)
        seen, weight = self._totals > 0, np.bincount(self._rows, visits, len(self._totals))
        variance = sums(self._law * effect**2, self._start) + weight**2 * self.noise(goal)
        harm = maxima(effect, self._start)
        return Errors(
            float(np.sqrt((variance[seen] / self._totals[seen]).sum())),
            (harm * seen / np.maximum(self._totals, 1))[self._rows],
            float(harm[~seen].sum()),
        )

    def margin(self, goal: int, new: Assessment, base: Assessment | None, risk: float) -> float:
        """A normal limit on that error, with room for a harm that the log shows seldom or never.

        An outcome that was never seen may have an expected count of log(1 / risk).
        """
        deviation, one_more, unobserved = self.errors(goal, new, base)
        normal, rare = float(special.ndtri(1 - risk)) * deviation, float(one_more.max())
        return math.hypot(normal, math.log(risk) * rare) + rare / 2 + unobserved
