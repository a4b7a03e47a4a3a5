"""Trust-region descent from one policy, with an exact penalty for the constraints."""

from collections import deque

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, maxima, minima
from rgu_opt.solvers.local_search.iterate import Iterate, Linearizer
from rgu_opt.solvers.local_search.step import ELASTIC, Move, StepProgram
from rgu_opt.solvers.search import Search

_MOST_STEPS = 300
_WINDOW = 12


class Descent:
    """`limits` are per constraint, and may be tighter than the problem's."""

    def __init__(
        self, search: Search, linearizer: Linearizer, point: Iterate, limits: Floats
    ) -> None:
        self._search, self._linearizer, self._limits = search, linearizer, limits
        self.point = point
        self.best: Iterate | None = None
        self._slack = np.array([goal.tolerance / 2 for goal in search.instance.constraints])
        self._affordable_rows = search.scales.affordable_rows(search.clock)
        self._units = self._measure_units()
        self._penalties = np.ones(len(limits))
        self._record(point)

    def _measure_units(self) -> Floats:
        """Per goal: what a change of policy can do to it, or its own size if that is less."""
        bellman, goals = self._search.bellman, self._search.instance.goals
        start, units = bellman.model.state_start, np.zeros(len(goals))
        widths = self._search.scales.units
        for goal, _, bad in self.point.pieces:
            values = bellman.action_values(bad.cost, bad.evaluation.kernel, bad.evaluation.values)
            ranges = maxima(np.where(self._affordable_rows, values, -np.inf), start)
            ranges -= minima(np.where(self._affordable_rows, values, np.inf), start)
            leverage = float(bad.occupancy.of_state @ ranges)
            size = max(abs(self.point.levels[goal]), abs(goals[goal].limit), 1e-6 * leverage)
            units[goal] = max(units[goal], min(max(leverage, 1e-3 * widths[goal]), size))
        return np.maximum(units, 1e-12 * widths)

    def _breaches(self, levels: Floats) -> Floats:
        return np.maximum(levels[1:] - self._limits - self._slack, 0.0) / self._units[1:]

    def _merit(self, levels: Floats) -> float:
        return float(levels[0] / self._units[0] + self._penalties @ self._breaches(levels))

    def _record(self, point: Iterate) -> None:
        better = self.best is None or point.levels[0] < self.best.levels[0]
        if better and not self._breaches(point.levels).any():
            self.best = point
            if self._linearizer.exact and point.levels[0] < self._search.value:
                self._search.offer(point.policy, self._search.clock)

    def run(self, clock: Clock, radius: float = 0.25) -> None:
        search = self._search
        damping, last_step = np.ones(len(self.point.policy)), np.zeros(len(self.point.policy))
        prices, gains = np.ones(len(self._units)), deque([np.inf], maxlen=_WINDOW)
        for _ in range(_MOST_STEPS):
            search.report()
            if clock.expired or search.settled or radius < 1e-10:
                return
            point, reach = self.point, radius * damping * self._affordable_rows
            program = StepProgram(
                search.bellman, point, reach, self._units, prices, search.random, clock
            )
            move = program.solve(np.r_[point.levels[0], self._limits], clock)
            if move is None:
                radius /= 4
                continue
            prices = move.prices
            self._penalties = np.maximum(2 * prices[1:] + 1e-3, self._penalties / 4)
            self._penalties = np.minimum(self._penalties, ELASTIC)
            merit = self._merit(point.levels)
            promised = merit - self._merit(move.levels)
            size = max(abs(point.levels[0]) / self._units[0], 1e-3)
            stalled = sum(gains) <= size * min(search.gap, 1e-4) / 30
            feasible = not self._breaches(point.levels).any()
            if promised <= (1e-9 * size if feasible else 0.0) or (stalled and feasible):
                return
            if clock.expired:
                return
            trial = self._try(program, move, clock)
            gained = merit - self._merit(trial.levels)
            gains.append(max(gained, 0.0))
            if gained > 0.05 * promised:
                step = trial.policy - point.policy
                damping = np.clip(damping * np.where(step * last_step < 0, 0.5, 1.4), 1 / 64, 1)
                self.point, last_step = trial, step
                radius *= (
                    2.0 if gained > 0.6 * promised else 1.0 if gained > 0.25 * promised else 0.6
                )
            else:
                self.point = self._linearizer.informed(point, trial, clock)
                radius = 0.4 * min(radius, np.abs((move.policy - point.policy) / damping).max())
            radius = min(radius / (4 if stalled else 1), 1.0)

    def _try(self, program: StepProgram, move: Move, clock: Clock) -> Iterate:
        """If curvature breaks a constraint, aim inside it by a little more than it missed."""
        trial = self._linearizer.linearize(move.policy, self.point.pieces, clock)
        self._record(trial)
        if (
            not self._breaches(trial.levels).any()
            or self._breaches(move.levels).any()
            or clock.expired
        ):
            return trial
        missed = np.maximum(trial.levels - move.levels, 0.0)[1:]
        second = program.solve(np.r_[self.point.levels[0], self._limits - 1.2 * missed], clock)
        if second is None:
            return trial
        corrected = self._linearizer.linearize(second.policy, trial.pieces, clock)
        self._record(corrected)
        return min(corrected, trial, key=lambda point: self._merit(point.levels))
