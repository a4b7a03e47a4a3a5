"""Trust-region descent under a rectangular set. `step.py` has each step's linear program."""

from collections import deque

import numpy as np

from rgu_opt.solvers.heuristics.sequential_lp.iterate import Iterate, Linearizer
from rgu_opt.solvers.heuristics.sequential_lp.settings import TUNING
from rgu_opt.solvers.heuristics.sequential_lp.step import Move, StepProgram
from rgu_opt.solvers.heuristics.trust_region import Trial, TrustRegionDescent, penalties_for
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, maxima, minima
from rgu_opt.support.clock import Clock


class Descent(TrustRegionDescent[Iterate]):
    """One descent. Its `limits` are per constraint, and may be tighter than the problem's."""

    def __init__(
        self, search: Search, linearizer: Linearizer, point: Iterate, limits: Floats
    ) -> None:
        self._search, self._linearizer, self._limits = search, linearizer, limits
        super().__init__(point, np.arange(len(point.policy) + 1))
        self.best: Iterate | None = None
        constraints = search.instance.constraints
        self._slack = np.array([(goal.allowed - goal.aim) / 2 for goal in constraints])
        self._affordable_rows = search.scales.affordable_rows(search.clock)
        self._units = self._measure_units()
        self._penalties = np.ones(len(limits))
        self._prices, self._gains = np.ones(len(self._units)), deque([np.inf], TUNING.stall_steps)
        self._record(point)
        self.is_done = search.settled

    def _measure_units(self) -> Floats:
        """Per goal: what a change of policy can do to it, or its own size if that is less."""
        bellman, goals = self._search.bellman, self._search.instance.goals
        start, units = bellman.model.state_start, np.zeros(len(goals))
        widths = self._search.scales.units
        for goal, _, worst in self.point.pieces:
            values = bellman.under(worst.cost.model).action_values(
                worst.cost, worst.evaluation.kernel, worst.evaluation.values
            )
            ranges = maxima(np.where(self._affordable_rows, values, -np.inf), start)
            ranges -= minima(np.where(self._affordable_rows, values, np.inf), start)
            leverage = float(worst.occupancy.of_state @ ranges)
            size = max(abs(self.point.levels[goal]), abs(goals[goal].limit), 1e-6 * leverage)
            units[goal] = max(units[goal], min(max(leverage, 1e-3 * widths[goal]), size))
        return np.maximum(units, 1e-12 * widths)

    def _violations(self, levels: Floats) -> Floats:
        return np.maximum(levels[1:] - self._limits - self._slack, 0.0) / self._units[1:]

    def _merit(self, levels: Floats) -> float:
        return float(levels[0] / self._units[0] + self._penalties @ self._violations(levels))

    def _record(self, point: Iterate) -> None:
        better = self.best is None or point.levels[0] < self.best.levels[0]
        if better and not self._violations(point.levels).any():
            self.best = point
            if self._linearizer.exact and point.levels[0] < self._search.value:
                self._search.offer(point.policy, self._search.clock)

    def _attempt(self, reach: Floats, clock: Clock) -> Trial[Iterate] | None:
        search, point, reach = self._search, self.point, reach * self._affordable_rows
        program = StepProgram(
            search.bellman, point, reach, self._units, self._prices, search.random, clock
        )
        if (move := program.solve(np.r_[point.levels[0], self._limits], clock)) is None:
            return None
        self._prices, penalties = move.prices, penalties_for(move.prices[1:], self._penalties)
        self._penalties = np.clip(penalties, TUNING.least_penalty, TUNING.largest_penalty)
        merit = self._merit(point.levels)
        predicted = merit - self._merit(move.levels)
        size = max(abs(point.levels[0]) / self._units[0], 1e-3)
        stalled = sum(self._gains) <= size * min(search.gap, TUNING.stall_gap) * TUNING.stall_gain
        feasible = not self._violations(point.levels).any()
        if predicted <= 1e-9 * size * feasible or (stalled and feasible) or clock.expired:
            self.is_done = True
            return None
        trial = self._try(program, move, clock)
        self._gains.append(max(gained := merit - self._merit(trial.levels), 0.0))
        search.report()
        self.is_done = search.settled or stalled
        return Trial(trial, trial.policy - point.policy, gained / predicted)

    def _learn_from(self, rejected: Iterate, clock: Clock) -> None:
        self.point = self._linearizer.with_pieces_of(self.point, rejected, clock)

    def _try(self, program: StepProgram, move: Move, clock: Clock) -> Iterate:
        """If curvature breaks a constraint, a second-order correction aims inside it."""
        trial = self._linearizer.linearize(move.policy, self.point.pieces, clock)
        self._record(trial)
        if (
            not self._violations(trial.levels).any()
            or self._violations(move.levels).any()
            or clock.expired
        ):
            return trial
        missed = np.maximum(trial.levels - move.levels, 0.0)[1:]
        second = program.solve(
            np.r_[self.point.levels[0], self._limits - TUNING.back_off_factor * missed], clock
        )
        if second is None:
            return trial
        corrected = self._linearizer.linearize(second.policy, trial.pieces, clock)
        self._record(corrected)
        return min(corrected, trial, key=lambda point: self._merit(point.levels))
