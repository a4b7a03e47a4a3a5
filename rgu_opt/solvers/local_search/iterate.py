"""A policy, with the linear pieces that describe each goal's worst case near it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.problem import Instance
from rgu_opt.solvers.scoring.ascent import BadKernel, ascend, random_cost, respond_to
from rgu_opt.terms.linear import Linear

_FIRST_ASCENTS = 6
_PIECE_BUDGET = 600  # pieces x states, for one curved case


class Piece(NamedTuple):
    """A tangent of one case of one goal. Its worst case is never above the goal's."""

    goal: int
    case: int
    bad: BadKernel

    @property
    def level(self) -> float:
        return self.bad.evaluation.high


class Iterate(NamedTuple):
    policy: Floats
    pieces: list[Piece]
    levels: Floats  # per goal: exact for linear cases, and else the worst found


class Linearizer:
    """Evaluates policies, following each curved goal's bad kernels from one to the next."""

    def __init__(self, instance: Instance, bellman: Bellman, random: np.random.Generator) -> None:
        self._unambiguous, self._bellman, self._random = instance.unambiguous, bellman, random
        self._cases = [goal.function.cases() for goal in instance.goals]
        self.exact = instance.is_piecewise_linear
        self._most_pieces = min(max(_PIECE_BUDGET // instance.model.state_count, 4), 40)

    def linearize(self, policy: Floats, near: Sequence[Piece], clock: Clock) -> Iterate:
        pieces = []
        for goal, cases in enumerate(self._cases):
            for place, case in enumerate(cases):
                earlier = [piece.bad for piece in near if piece[:2] == (goal, place)]
                if (cost := case.as_linear()) is None:
                    bad_kernels = self._bad_kernels(goal, place, policy, earlier, clock)
                else:
                    start = earlier[0].evaluation.values if earlier else None
                    bad_kernels = [respond_to(self._bellman, case, policy, cost, clock, start)]
                pieces += [Piece(goal, place, bad) for bad in bad_kernels]
        return self._point(policy, pieces)

    def informed(self, point: Iterate, trial: Iterate, clock: Clock) -> Iterate:
        """The point, with the tangents that spoilt a step from it."""
        pieces = list(point.pieces)
        for goal, cases in enumerate(self._cases):
            own = (piece for piece in trial.pieces if piece.goal == goal)
            _, place, bad = max(own, key=lambda piece: piece.level)
            if cases[place].as_linear() is None and len(pieces) < 2 * len(trial.pieces) + 8:
                given = cases[place], point.policy, bad.cost, clock, bad.evaluation.values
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
        bellman, case = self._bellman, self._cases[goal][place]
        starts: list[tuple[Linear, Floats | None]]
        starts = [(bad.cost, bad.evaluation.values) for bad in earlier]
        if not earlier:
            starts.append((case.tangent_at(bellman.occupancy(policy, bellman.center)), None))
        if not self._unambiguous:
            fresh = 1 if earlier else _FIRST_ASCENTS
            starts += [(random_cost(case, self._random), None) for _ in range(fresh)]
        bad_kernels: list[BadKernel] = []
        for cost, values in starts:
            bad = ascend(
                bellman, case, respond_to(bellman, case, policy, cost, clock, values), clock
            )
            visits = bad.occupancy.of_state
            if all(
                np.abs(visits - other.occupancy.of_state).sum() > 1e-6
                or abs(bad.value - other.value) > 1e-8 * abs(bad.value)
                for other in bad_kernels
            ):
                bad_kernels.append(bad)
            if clock.expired:
                break
        return sorted(bad_kernels, key=lambda bad: -bad.value)[: self._most_pieces]
