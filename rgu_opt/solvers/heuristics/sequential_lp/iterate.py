"""A policy, with the linear pieces that describe each goal's worst case near it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.heuristics.sequential_lp.settings import TUNING
from rgu_opt.solvers.scoring.ascent import BadKernel, ascend, random_cost, respond_to
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

_HUGE = 1e130  # in place of an infinite total, so that differences stay numbers


class Piece(NamedTuple):
    """A tangent of one case of one goal. Its worst case is never above the goal's."""

    goal: int
    case: int
    worst: BadKernel

    @property
    def level(self) -> float:
        return min(self.worst.evaluation.high, _HUGE)


class Iterate(NamedTuple):
    """One point of a descent: its policy, its pieces, and the goals' levels."""

    policy: Floats
    pieces: list[Piece]
    levels: Floats  # per goal: exact for linear cases, and else the worst found

    @property
    def bounded(self) -> bool:
        return bool(self.levels.max() < _HUGE)


class Linearizer:
    """Evaluates policies, following each curved goal's bad kernels from one to the next."""

    def __init__(self, instance: Instance, bellman: Bellman, random: np.random.Generator) -> None:
        self._unambiguous, self._bellman, self._random = instance.unambiguous, bellman, random
        self._models = [goal.model for goal in instance.goals]
        self._cases = [goal.function.cases() for goal in instance.goals]
        self.exact = instance.is_piecewise_linear
        self._most_pieces = min(
            max(TUNING.piece_budget // instance.model.state_count, TUNING.least_pieces),
            TUNING.most_pieces,
        )

    def linearize(self, policy: Floats, near: Sequence[Piece], clock: Clock) -> Iterate:
        pieces = []
        for goal, cases in enumerate(self._cases):
            for place, case in enumerate(cases):
                earlier = [piece.worst for piece in near if piece[:2] == (goal, place)]
                if (cost := case.as_linear()) is None:
                    bad_kernels = self._bad_kernels(goal, place, policy, earlier, clock)
                else:
                    start = earlier[0].evaluation.values if earlier else None
                    bad_kernels = [respond_to(self._bellman, case, policy, cost, clock, start)]
                pieces += [Piece(goal, place, worst) for worst in bad_kernels]
        return self._point(policy, pieces)

    def with_pieces_of(self, point: Iterate, trial: Iterate, clock: Clock) -> Iterate:
        """The point, with the tangents that spoilt a step from it."""
        pieces = list(point.pieces)
        for goal, cases in enumerate(self._cases):
            trial_pieces = (piece for piece in trial.pieces if piece.goal == goal)
            _, place, worst = max(trial_pieces, key=lambda piece: piece.level)
            if cases[place].as_linear() is None and len(pieces) < 2 * len(trial.pieces) + 8:
                given = cases[place], point.policy, worst.cost, clock, worst.evaluation.values
                pieces.append(Piece(goal, place, respond_to(self._bellman, *given)))
        return self._point(point.policy, pieces)

    def _point(self, policy: Floats, pieces: list[Piece]) -> Iterate:
        levels = np.full(len(self._cases), -np.inf)
        for piece in pieces:
            levels[piece.goal] = max(levels[piece.goal], piece.level)
        return Iterate(policy, pieces, levels)

    def _bad_kernels(
        self, goal: int, place: int, policy: Floats, earlier: list[BadKernel], clock: Clock
    ) -> list[BadKernel]:
        bellman, case = self._bellman.under(self._models[goal]), self._cases[goal][place]
        starts: list[tuple[Linear, Floats | None]]
        starts = [(worst.cost, worst.evaluation.values) for worst in earlier]
        if not earlier:
            starts.append((case.tangent_at(bellman.occupancy(policy, bellman.center)), None))
        if not self._unambiguous:
            fresh = 1 if earlier else TUNING.first_ascents
            starts += [(random_cost(case, self._random), None) for _ in range(fresh)]
        bad_kernels: list[BadKernel] = []
        for cost, values in starts:
            worst = ascend(
                bellman, case, respond_to(bellman, case, policy, cost, clock, values), clock
            )
            visits = worst.occupancy.of_state
            if all(
                np.abs(visits - other.occupancy.of_state).sum() > 1e-6
                or abs(worst.value - other.value) > 1e-8 * abs(worst.value)
                for other in bad_kernels
            ):
                bad_kernels.append(worst)
            if clock.expired:
                break
        return sorted(bad_kernels, key=lambda worst: -worst.value)[: self._most_pieces]
