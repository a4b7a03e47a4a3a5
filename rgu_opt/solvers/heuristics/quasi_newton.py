"""The policy with the best guarantee that secants can prove, for a goal that curves in every state.

L-BFGS moves the policy's logits, with the limits in an augmented Lagrangian. The estimate is smooth
where the worst case is not, and has many local optima. So it starts again from near the best.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.heuristics.robust import RobustEvaluator
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, maxima, normalised, spread
from rgu_opt.support.clock import Clock, WorkClock
from rgu_opt.support.deferred import optimize
from rgu_opt.support.threads import one_blas_thread
from rgu_opt.terms.entropy import entropy_parts


class _OutOfTimeError(Exception):
    """It ends the minimiser's run."""


def suits_quasi_newton(instance: Instance) -> bool:
    """Whether a goal curves in so many states that its guarantee rests on secants."""
    few = instance.model.state_count < TUNING.quasi_newton_from_states
    if few or instance.deterministic or instance.is_piecewise_linear or instance.unambiguous:
        return False
    bellman = Bellman(instance.nature, instance.model)
    return RobustEvaluator(instance, bellman, Clock(), for_proof=True).estimates_ranges


class DescentsForProof:
    """A sequence of descents, each of which ends with a proof. A turn ends between two of them."""

    def __init__(self, search: Search) -> None:
        self._search, self._descent = search, _QuasiNewton(search)
        self._offered, self._idle, self._count, self._has_begun = np.inf, 0, 0, False
        self._is_polished = True

    def run(self, starts: list[Floats], clock: Clock) -> None:
        """The first start is proved as it is."""
        search, descent, random, limit = (
            self._search,
            self._descent,
            self._search.random,
            clock.limit,
        )
        if not self._has_begun:
            self._has_begun = True
            instance = search.instance
            if instance.constraints or not entropy_parts(instance.objective.function):
                self._prove(starts[0], clock)
            else:  # the log-sum bound is quick, and rescoring can go on from it
                search.offer(starts[0], WorkClock(TUNING.first_proof_seconds, limit))
        while self._idle < TUNING.idle_restarts and not (search.settled or clock.expired):
            if descent.late(limit, 2.0):
                return clock.fall_short()
            before, is_given = descent.level, self._count < len(starts)
            start = starts[self._count] if is_given else descent.best
            logits = np.log((starts[0] if start is None else start) + TUNING.least_probability)
            # Noise breaks the symmetry that a diffuse policy has.
            noise = TUNING.first_noise if is_given else random.uniform(*TUNING.restart_noise)
            logits *= 1.0 if is_given else random.uniform(*TUNING.restart_memory)
            descent.run(logits + noise * random.standard_normal(len(logits)), limit)
            gained = descent.level < before - search.gap * abs(descent.level)
            self._idle, self._count = 0 if gained else self._idle + 1, self._count + 1
            if descent.best is not None and descent.level < self._offered:
                self._offered = descent.level
                self._prove(descent.best, clock)
                self._is_polished = bool(search.instance.constraints)
            if not (self._is_polished or self._count < len(starts) or descent.late(limit, 4.0)):
                self._polish(clock)

        return None

    def _polish(self, clock: Clock) -> None:
        """The quadratic bound lies between the secants' and the worst case. So does this level."""
        assert self._descent.best is not None
        self._is_polished, descent = True, _QuasiNewton(self._search, TUNING.worst_case_share)
        descent.run(np.log(self._descent.best), clock.limit)
        if descent.best is not None:
            self._prove(descent.best, clock)

    def _prove(self, policy: Floats, clock: Clock) -> None:
        """A proof may take the time that its root needs. Only constraints branch."""
        free = not self._search.instance.constraints
        seconds = max(clock.remaining, clock.elapsed, TUNING.least_proof_seconds)
        self._search.offer(policy, clock.limit if free else WorkClock(seconds, clock.limit))


class _QuasiNewton:
    def __init__(self, search: Search, worst_case_share: float = 0.0) -> None:
        instance, self._report, self._share = search.instance, search.report, worst_case_share
        self._worst_case = RobustEvaluator(
            instance, search.bellman, search.clock.limit, TUNING.mirror_gap
        )
        self._evaluator = RobustEvaluator(
            instance, search.bellman, search.clock.limit, TUNING.mirror_gap, for_proof=True
        )
        self._start, self._aims = instance.state_start, np.array([g.aim for g in instance.goals])
        self._sizes: Floats | None = None
        self._prices, self._excess = np.zeros((2, len(self._evaluator.goal)))
        self.best: Floats | None = None  # of those that seem to meet the limits
        self.level = np.inf
        self._seconds = np.inf  # of the quickest evaluation

    def late(self, clock: Clock, proofs: float) -> bool:
        """Whether the time that is left is needed for so many proofs."""
        by_size = TUNING.proof_evaluations_per_state * (len(self._start) - 1)
        needed = proofs * max(TUNING.evaluations_per_proof, by_size) * self._seconds
        return clock.expired or clock.remaining < min(needed, clock.elapsed) * (needed < np.inf)

    def _merit(self, logits: Floats, clock: Clock) -> tuple[float, Floats]:
        evaluator, goal = self._evaluator, self._evaluator.goal
        logits = logits - spread(maxima(logits, self._start), self._start)
        policy = normalised(np.exp(np.maximum(logits, -TUNING.logit_range)), self._start)
        timer, point = Clock(), evaluator.at(policy)
        self._seconds = min(self._seconds, timer.elapsed)
        if self.late(clock, 1.0) or not np.isfinite(point.levels).all():
            raise _OutOfTimeError
        levels = evaluator.cut_levels(None, point)
        slopes = np.multiply(*evaluator.first_order(point))
        if self._share:
            other, found = self._worst_case, self._worst_case.at(policy)
            levels = levels + self._share * (other.cut_levels(None, found) - levels)
            slopes = slopes + self._share * (np.multiply(*other.first_order(found)) - slopes)
        if (level := levels[goal == 0].max()) < self.level and (point.levels <= self._aims)[
            1:
        ].all():
            self.best, self.level = policy, level
        self._report()
        if self._sizes is None:
            self._sizes = policy @ np.abs(slopes) + 1e-3 * np.abs(levels) + 1e-100
        sizes, top = self._sizes, int(np.where(goal == 0, levels, -np.inf).argmax())
        excess = (levels - self._aims[goal]) / sizes + TUNING.limit_margin
        self._excess = np.where(goal > 0, excess, 0.0)
        weights = np.maximum(self._prices + TUNING.augmentation * self._excess, 0.0)
        merit = levels[top] / sizes[0] + weights @ weights / (2 * TUNING.augmentation)
        weights = weights / sizes
        weights[top] = 1 / sizes[0]
        return float(merit), policy * (slopes @ weights)

    def run(self, logits: Floats, clock: Clock) -> None:
        rounds = TUNING.price_updates if self._evaluator.goal.any() else 1
        options = {"maxfun": TUNING.most_evaluations // rounds, "maxcor": 30, "ftol": 1e-7}
        with suppress(_OutOfTimeError), np.errstate(all="ignore"), one_blas_thread():
            for _ in range(rounds):
                logits = optimize.minimize(
                    self._merit, logits, (clock,), "L-BFGS-B", jac=True, options=options
                ).x
                self._prices = np.maximum(self._prices + TUNING.augmentation * self._excess, 0.0)
