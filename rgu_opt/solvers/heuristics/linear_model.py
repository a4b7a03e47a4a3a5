"""The goals near one policy, to first order. Each goal is the risk of some *cuts*.

Playing action a in state s changes a cut by the visits to s times the advantage of a (the
performance difference lemma: Kakade and Langford, 2002).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.heuristics.minimax import Minimax, Optimum, Unknowns
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, minima, normalised, pure_at, spread, sums
from rgu_opt.support.clock import Clock


class Evaluated(Protocol):
    """A policy with the level of each goal, as a heuristic sees it."""

    @property
    def policy(self) -> Floats: ...

    @property
    def levels(self) -> Floats:
        """Per goal."""


class Evaluator(Protocol):
    """The goals, under a set's worst kernels or under a list of them."""

    instance: Instance

    def at(self, policy: Floats) -> Evaluated: ...

    def linearised(self, point: Any, held: Sequence[Any]) -> LinearModel:
        """It has the cuts that count at the point, and those that are `held`."""

    def cut_levels(self, model: LinearModel, point: Any) -> Floats: ...

    def deciding_cuts(self, point: Any) -> list[Any]: ...


class Limits:
    """A search aims at `aims`, and accepts levels up to `allowed`. The objective's are unused."""

    def __init__(self, instance: Instance, margins: Floats | float = 0.0) -> None:
        aims, allowed = np.array([(goal.aim, goal.allowed) for goal in instance.goals]).T
        self.aims, self.allowed = aims - margins, aims + 0.9 * (allowed - aims) - margins
        if instance.deterministic:  # nothing lands between the two by design
            self.aims = self.allowed = allowed - margins
        self._sizes = np.maximum(np.abs(self.aims), 1e-100)

    def merit(self, levels: Floats, penalties: Floats) -> Floats:
        return levels[..., 0] + np.maximum(levels - self.aims, 0.0)[..., 1:] @ penalties[1:]

    def met(self, point: Evaluated) -> bool:
        return bool((point.levels <= self.allowed)[1:].all())

    def rank(self, point: Evaluated) -> tuple[float, float]:
        excess = (np.maximum(point.levels - self.allowed, 0.0) / self._sizes)[1:].sum()
        return float(excess), float(point.levels[0])


class LinearModel:
    """The cuts' levels to first order in the policy, by option of the `PolicySpace`."""

    def __init__(
        self,
        instance: Instance,
        point: Evaluated,
        cuts: Sequence[Any],
        minimax: Minimax,
        levels: Floats,
        visits: Floats,
        advantages: Floats,
    ) -> None:
        """`visits` and `advantages` are (rows, cuts)."""
        self.space, self.point, self.cuts, self.minimax = instance.space, point, cuts, minimax
        self.levels, self.choice = levels, self.space.on_options(point.policy)
        self.slopes = self.space.pooled(visits * advantages)
        self._advantages, self._visits = (
            self.space.pooled(advantages),
            self.space.pooled(visits.mean(axis=1)),
        )
        self.weights = np.zeros(len(levels))
        # Per goal: about what a whole step could gain.
        gains = (np.maximum(-self.slopes, 0.0) + np.abs(self.slopes) * self.choice[:, None]).sum(
            axis=0
        )
        gains = np.array([gains[minimax.goal == goal].max() for goal in range(len(point.levels))])
        self.sizes = np.maximum(gains, 1e-6 * np.abs(point.levels))
        self.sizes[self.sizes < 1e-100] = 1.0

    def weigh(self, known: dict[Any, float]) -> None:
        """Take the cuts' weights from an earlier model, or else guess them."""
        weights = np.array([known.get(cut, 0.0) for cut in self.cuts])
        worst = (
            self.minimax.worst_weights(self.levels)
            * (self.sizes[0] / self.sizes)[self.minimax.goal]
        )
        self.weights = weights + worst * (1e-3 if weights.any() else 1.0)

    def known(self, weights: Floats) -> dict[Any, float]:
        return {
            cut: weight for cut, weight in zip(self.cuts, weights.tolist(), strict=True) if weight
        }

    def _promising(self, ties: Floats) -> Ints:
        """The played options, and the best of the others."""
        played, start = self.choice > 0, self.space.start
        hopeful = (self.slopes.min(axis=1) < 0) | spread(sums(1 * played, start) > 1, start)
        others = np.flatnonzero(hopeful & ~played)
        if len(others) > TUNING.most_columns:
            slopes = self.slopes @ self.weights + ties
            lead = (slopes - spread(minima(slopes, start), start))[others]
            others = others[np.argsort(lead + slopes[others])[: TUNING.most_columns]]
        played[others] = True
        return np.flatnonzero(played & spread(sums(1 * played, start) > 1, start))

    def step(
        self, radii: Floats, aims: Floats, clock: Clock, errors: Floats | float = 0.0
    ) -> tuple[Floats, Optimum] | None:
        """The best choice within `radii`, which are per group."""
        # Without this, a state that only slack cuts visit would be left to chance.
        ties = TUNING.tie_breaking * self._visits * (self._advantages @ self.weights)
        options, choice, scale = self._promising(ties), self.choice.copy(), float(radii.max())
        reach = radii[group := self.space.owner[options]]
        ends = -np.minimum(choice[options], reach) / scale, reach / scale
        columns = Unknowns(self.slopes[options] * scale, group, *ends, 0.0, ties[options] * scale)
        limits = np.r_[self.point.levels[0], aims[1:]]
        found = self.minimax.solve(self.levels + errors, columns, limits, self.sizes * scale, clock)
        if found is None:
            return None
        choice[options] += scale * found.amounts
        return normalised(choice * (choice > 1e-14), self.space.start), found

    def completed(self, choice: Floats, weights: Floats) -> Floats:
        """With good options where no cut goes, as these decide whether going there pays."""
        if self.space.chains or not (unreached := self._visits <= 1e-15).any():
            return choice
        return np.where(unreached, pure_at(-(self._advantages @ weights), self.space.start), choice)

    def predicted(self, choice: Floats) -> Floats:
        return self.levels + (choice - self.choice) @ self.slopes
