"""Linear solves with the chain of one policy and one kernel, where no discount ends every run.

    a horizon     the chain has no cycle, and the flow equations have one solution
    a total       the transient states have expected visits, and the recurrent ones infinitely many
    an average    each recurrent class has the chance of entering it, spread as in the long run

A class's long-run distribution is in proportion to the visits between two of one of its states
(Puterman, Markov Decision Processes, 1994, appendix A).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rgu_opt.linalg.chain import Chain
from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.linalg.settings import LEAKS, TUNING
from rgu_opt.linalg.transient import TransientSystem
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.support.arrays import Bools, Floats, Ints, spread, sums
from rgu_opt.support.digraph import recurrent_states, strong_components


class _Jumps(NamedTuple):
    """The moves between different states."""

    weight: Floats
    origin: Ints
    target: Ints


class UndiscountedChain:
    """Solves with a chain under a horizon, a total or an average. It has `Chain`'s interface."""

    slow = False

    def __init__(self, model: Model) -> None:
        self.model = model
        self._last: tuple[tuple[Floats, ...], Occupancy] | None = None

    def load(self, policy: Floats, kernel: Kernel, values: Floats | None = None) -> None:
        model, count, self._last = self.model, self.model.state_count, None
        self._loaded, self._moves = (policy, kernel), FlowEquations(model).moves(policy, kernel)
        away = kernel.successor != model.entry_state
        self._leaving = sums(
            spread(policy, model.row_start) * kernel.probability * away, model.entry_start
        )
        self._jumps = _Jumps(*(move[self._moves[1] != self._moves[2]] for move in self._moves))
        self._recurrent = np.zeros(count, dtype=bool)
        if model.criterion.layers is None:
            live = np.broadcast_to(model.criterion.carry, count) > 0
            edges = FlowEquations(model).edges(policy, kernel)
            self._component = strong_components(*edges, count)
            self._recurrent = recurrent_states(self._component, *edges) & live
        self._transient = self._stopping_at(self._recurrent)

    def _stopping_at(self, ends: Bools) -> TransientSystem:
        going = ~ends[self._jumps.origin]
        weight, origin, target = (jump[going] for jump in self._jumps)
        return TransientSystem(weight, origin, target, self._leaving * ~ends)

    def future(self, values: Floats) -> Floats:
        weight, origin, target = self._moves
        return np.bincount(origin, weight * values[target], len(values))

    def values(self, costs: Floats) -> Floats:
        """Their totals until a recurrent state. Of an average, the totals of their excess."""
        if self.model.criterion.shifts:
            nearly = Chain(self.model.under(Discounted(1 - LEAKS[0], self.model.initial)))
            nearly.load(*self._loaded)
            return nearly.correction(costs, 1e-11 * np.ptp(costs))
        return self._transient.solve(costs * ~self._recurrent)[0]

    def correction(self, residual: Floats, target: float) -> Floats:
        return self.values(residual)

    def occupancy(self, policy: Floats, kernel: Kernel) -> Occupancy:
        """The last one is kept, for each goal asks for that of the same policy in turn."""
        given = policy, kernel.probability, kernel.successor
        if self._last is None or not all(map(np.array_equal, given, self._last[0])):
            found = self._occupancy(policy, kernel)
            self._last = tuple(np.array(array) for array in given), found  # callers reuse theirs
        return replace(self._last[1], policy=policy, kernel=kernel)

    def _occupancy(self, policy: Floats, kernel: Kernel) -> Occupancy:
        self.load(policy, kernel)
        model, criterion, recurrent = self.model, self.model.criterion, self._recurrent
        start = model.initial if criterion.shifts else criterion.source()
        visits, accurate = self._transient.solve(start, transposed=True)
        visits = np.maximum(visits, 0.0)
        if not recurrent.any():
            return Occupancy(model, policy, kernel, visits, None, accurate)
        entered = np.bincount(self._component, visits * recurrent)[self._component]
        if not criterion.unit_mass:
            visits = np.where(recurrent, TUNING.endless_visits * entered, visits)
            return Occupancy(model, policy, kernel, visits, entered > 0, accurate)
        shares = entered * self._within_classes()
        one_class = len(np.unique(self._component[entered > 0])) == 1
        return Occupancy(
            model,
            policy,
            kernel,
            shares / shares.sum(),
            None,
            accurate or one_class,
            visits * ~recurrent,
        )

    def _within_classes(self) -> Floats:
        """A rare anchor makes the solve inexact, but only by a factor, which is divided out."""
        (weight, origin, target), component = self._jumps, self._component
        anchors = np.zeros(len(component), dtype=bool)
        anchors[np.unique(component, return_index=True)[1]] = True
        anchors &= self._recurrent
        sent = np.bincount(target, weight * anchors[origin], len(component))
        between = self._stopping_at(anchors | ~self._recurrent).solve(sent, transposed=True)[0]
        leaving = self._leaving
        between = np.maximum(between, 0.0)
        between[anchors] = np.where(leaving > 0, between / np.where(leaving > 0, leaving, 1), 1)[
            anchors
        ]
        return between / np.maximum(np.bincount(component, between)[component], 1e-300)


def chain_of(model: Model) -> Chain | UndiscountedChain:
    """Return the solver of chains that suits the model's criterion."""
    discounted = model.criterion.contracts and model.criterion.shifts
    return Chain(model) if discounted else UndiscountedChain(model)
