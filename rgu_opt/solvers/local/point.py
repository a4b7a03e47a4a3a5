"""A policy, with the linear pieces that describe each goal's worst case near it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.problem import Instance
from rgu_opt.solvers.scoring.ascent import Peak, ascend, push, random_cost
from rgu_opt.utility.linear import Linear

_FIRST_ASCENTS = 6
_PIECE_BUDGET = 600  # pieces x states, for one curved case


class Piece(NamedTuple):
    """A tangent of one case of one goal. Its worst case is never above the goal's."""

    goal: int
    case: int
    peak: Peak

    @property
    def level(self) -> float:
        return self.peak.evaluation.high


class Point(NamedTuple):
    policy: Floats
    pieces: list[Piece]
    levels: Floats  # per goal: exact for linear cases, and else the worst found


class Surveyor:
    """Evaluates policies, following each curved goal's bad kernels from one to the next."""

    def __init__(self, instance: Instance, bellman: Bellman, random: np.random.Generator) -> None:
        self._certain, self._bellman, self._random = instance.certain, bellman, random
        self._cases = [goal.function.cases() for goal in instance.goals]
        self.exact = instance.is_piecewise_linear
        self._most_pieces = min(max(_PIECE_BUDGET // instance.model.state_count, 4), 40)

    def survey(self, policy: Floats, near: Sequence[Piece], clock: Clock) -> Point:
        pieces = []
        for goal, cases in enumerate(self._cases):
            for place, case in enumerate(cases):
                earlier = [piece.peak for piece in near if piece[:2] == (goal, place)]
                if (cost := case.as_linear()) is None:
                    peaks = self._peaks(goal, place, policy, earlier, clock)
                else:
                    start = earlier[0].evaluation.values if earlier else None
                    peaks = [push(self._bellman, case, policy, cost, clock, start)]
                pieces += [Piece(goal, place, peak) for peak in peaks]
        return self._point(policy, pieces)

    def informed(self, point: Point, trial: Point, clock: Clock) -> Point:
        """The point, with the tangents that spoilt a step from it."""
        pieces = list(point.pieces)
        for goal, cases in enumerate(self._cases):
            own = (piece for piece in trial.pieces if piece.goal == goal)
            _, place, peak = max(own, key=lambda piece: piece.level)
            if cases[place].as_linear() is None and len(pieces) < 2 * len(trial.pieces) + 8:
                given = cases[place], point.policy, peak.cost, clock, peak.evaluation.values
                pieces.append(Piece(goal, place, push(self._bellman, *given)))
        return self._point(point.policy, pieces)

    def _point(self, policy: Floats, pieces: list[Piece]) -> Point:
        levels = np.full(len(self._cases), -np.inf)
        for piece in pieces:
            levels[piece.goal] = max(levels[piece.goal], piece.level)
        return Point(policy, pieces, levels)

    def _peaks(
        self, goal: int, place: int, policy: Floats, earlier: list[Peak], clock: Clock
    ) -> list[Peak]:
        bellman, case = self._bellman, self._cases[goal][place]
        starts: list[tuple[Linear, Floats | None]]
        starts = [(peak.cost, peak.evaluation.values) for peak in earlier]
        if not earlier:
            starts.append((case.tangent_at(bellman.occupancy(policy, bellman.center)), None))
        if not self._certain:
            fresh = 1 if earlier else _FIRST_ASCENTS
            starts += [(random_cost(case, self._random), None) for _ in range(fresh)]
        peaks: list[Peak] = []
        for cost, values in starts:
            peak = ascend(bellman, case, push(bellman, case, policy, cost, clock, values), clock)
            visits = peak.occupancy.of_state
            if all(
                np.abs(visits - other.occupancy.of_state).sum() > 1e-6
                or abs(peak.value - other.value) > 1e-8 * abs(peak.value)
                for other in peaks
            ):
                peaks.append(peak)
            if clock.expired:
                break
        return sorted(peaks, key=lambda peak: -peak.value)[: self._most_pieces]
