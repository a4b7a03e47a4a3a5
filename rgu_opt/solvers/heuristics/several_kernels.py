"""Descent against several bad kernels at once, for a goal that curves in a few features.

Nature can push such features several ways. A descent that sees only one of them walks into another.
So L-BFGS lowers a soft maximum over several, each of which follows the policy by one response.
"""

from __future__ import annotations

import numpy as np

from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.scoring.ascent import BadKernel, ascend, random_cost, respond_to
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, maxima, normalised, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import optimize, special
from rgu_opt.support.threads import one_blas_thread


class SoftWorstDescent:
    """A turn ends between two short descents, each of which begins with fresh ascents."""

    def __init__(self, search: Search) -> None:
        self._search, self._function = search, search.instance.objective.function
        self._policy: Floats | None = None
        self._kernels: list[BadKernel] = []
        self._least, self._offered, self._idle = np.inf, np.inf, 0

    def _renew_kernels(self, policy: Floats, clock: Clock) -> None:
        bellman, function, random = self._search.bellman, self._function, self._search.random
        costs = [kernel.cost for kernel in self._kernels]
        fresh = [random_cost(function, random) for _ in range(TUNING.fresh_ascents)]
        found = [
            respond_to(bellman, function, policy, cost, clock, None, TUNING.mirror_gap)
            for cost in (*costs, *fresh, *(cost * -1 for cost in (*fresh, *costs[:1])))
        ]
        found = [
            ascend(bellman, function, kernel, clock, TUNING.rough_ascent_gap) for kernel in found
        ]
        self._kernels, kept = [], list[Floats]()
        spreads = np.ptp([function.features(kernel.occupancy) for kernel in found], axis=0) + 1e-100
        for kernel in sorted(found, key=lambda kernel: -kernel.value):
            place = function.features(kernel.occupancy) / spreads
            if len(kept) < TUNING.most_kernels and all(np.abs(place - k).max() > 0.1 for k in kept):
                kept.append(place)
                self._kernels.append(kernel)

    def _merit(self, logits: Floats, softness: float, clock: Clock) -> tuple[float, Floats, Floats]:
        """The soft maximum, its gradient in the logits, and the policy."""
        bellman, function, start = (
            self._search.bellman,
            self._function,
            self._search.instance.state_start,
        )
        logits = np.maximum(logits - spread(maxima(logits, start), start), -TUNING.logit_range)
        policy, levels, slopes = normalised(np.exp(logits), start), [], []
        for _, _, cost, last in self._kernels:
            response = respond_to(
                bellman, function, policy, cost, clock, last.values, TUNING.mirror_gap
            )
            kernel, tangent = response.occupancy.kernel, function.tangent_at(response.occupancy)
            values = bellman.action_values(tangent, kernel, bellman.values(tangent, policy, kernel))
            values += tangent.row_cost(policy) - tangent.row
            levels.append(response.value)
            slopes.append(
                response.occupancy.of_row * (values - spread(sums(policy * values, start), start))
            )
        scaled = np.array(levels) / softness
        return float(special.logsumexp(scaled)), special.softmax(scaled) @ slopes / softness, policy

    def _descend(self, policy: Floats, clock: Clock) -> Floats:
        """Each logit is scaled as in the natural gradient."""
        visits = np.mean([kernel.occupancy.of_state for kernel in self._kernels], axis=0)
        weights = spread(visits + 0.1 / len(visits), self._search.instance.state_start)
        scales, logits = (weights * (policy + 0.05)) ** -0.5, np.log(policy)
        nominal = self._function.value(
            self._search.bellman.occupancy(policy, self._search.bellman.center)
        )
        softness = TUNING.softness * abs(self._kernels[0].value - nominal) + 1e-100
        best: list[tuple[float, Floats]] = [(np.inf, policy)]

        def merit(step: Floats) -> tuple[float, Floats]:
            if clock.expired:
                return best[0][0], 0 * step
            level, gradient, tried = self._merit(logits + scales * step / 10, softness, clock)
            best[0] = min(best[0], (level, tried), key=lambda pair: pair[0])
            return level, scales * gradient / 10

        options = {"maxfun": TUNING.soft_evaluations, "maxcor": 20}
        optimize.minimize(merit, 0 * logits, method="L-BFGS-B", jac=True, options=options)
        return best[0][1]

    def run(self, start: Floats, clock: Clock) -> None:
        search, limit = self._search, clock.limit
        with np.errstate(all="ignore"), one_blas_thread():
            if self._policy is None:
                self._policy = 0.9 * start + 0.1 * search.instance.model.uniform_policy()
                self._renew_kernels(self._policy, limit)
            best = None
            while self._idle < TUNING.idle_descents and not clock.expired:
                self._policy = self._descend(self._policy, limit)
                self._renew_kernels(self._policy, limit)
                level = self._kernels[0].value
                self._idle = 0 if level < self._least - search.gap * abs(level) else self._idle + 1
                if level < self._least and not limit.expired:
                    self._least, best = level, self._policy
            if best is not None and self._least < search.value:
                search.offer(best, limit)
