"""Vertex descent, on the parameters theta of a softmax policy.

    d = argmin over |d| <= 1 of  max over the near-worst vertices P of  grad f(theta, P) . d
    theta <- theta + step * d / |d|

A vertex is near-worst if it is within a window of the worst. The window shrinks until a direction
descends (Chen, Wen, Hu and Huang, NeurIPS 2024, Algorithm 2).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rgu_opt.model.checks import check_choice, whole_number
from rgu_opt.problem.building import with_all_successors
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.method import DISCOUNTED, NO_CLASS, RANDOMISED, RECTANGULAR
from rgu_opt.solvers.paper.gradient_method import GradientMethod, Iterates, check_positive
from rgu_opt.solvers.paper.parameters import SoftmaxPolicy
from rgu_opt.solvers.paper.settings import TUNING
from rgu_opt.solvers.paper.vertex_descent.direction import by_cvxpy, by_subgradient, slope_along
from rgu_opt.solvers.paper.vertex_descent.pool import VertexPool, VertexValues
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import InputError

MOST_ENUMERATED = 100_000
MOST_NUMBERS = 50_000_000


@dataclass(frozen=True)
class VertexDescent(GradientMethod):
    """A softmax policy descends against all near-worst vertices at once."""

    iterations: int = 500
    vertices: Literal["auto", "enumerate", "generate"] = "auto"
    direction: Literal["cvxpy", "subgradient"] = "cvxpy"
    subgradient_steps: int = 2000
    steps: Literal["line-search", "schedule"] = "line-search"
    first_step: float | None = None  # the schedule is first_step * 2 / (k + 2)
    gradient_bound: float | None = None  # None: the worst vertex's gradient, at each step
    box: float = 20.0  # of the softmax parameters
    penalty: float = 5.0  # of a violation, with each goal scaled to a range of 1

    name = "vertex-descent"
    _requirements = RECTANGULAR, NO_CLASS, DISCOUNTED, RANDOMISED

    def __post_init__(self) -> None:
        whole_number(self.iterations, "iterations", 1)
        whole_number(self.subgradient_steps, "subgradient_steps", 1)
        check_choice("vertices", self.vertices, ("auto", "enumerate", "generate"))
        check_choice("direction", self.direction, ("cvxpy", "subgradient"))
        check_choice("steps", self.steps, ("line-search", "schedule"))
        for name in ("box", "penalty"):
            check_positive(name, getattr(self, name))
        for name in ("first_step", "gradient_bound"):
            check_positive(name, 1 if getattr(self, name) is None else getattr(self, name))

    def _every_vertex(self, instance: Instance) -> Floats | None:
        most = min(MOST_ENUMERATED, MOST_NUMBERS // instance.model.entry_count)
        product = None
        if self.vertices == "enumerate":
            if (product := instance.vertices.product()).count > most:
                raise InputError(
                    f"the set has about 10^{len(str(product.count)) - 1} vertices, and the limit "
                    f'for this model is {most:,}. Use vertices="generate".'
                )
        elif self.vertices == "auto":
            product = instance.vertices.product_within(
                max(min(TUNING.enumerated_if_automatic, most), 1)
            )
        return None if product is None else product.kernels(range(product.count))

    def _descend(self, search: Search, start: Floats, clock: Clock) -> Floats:
        instance = with_all_successors(search.instance)
        pool = VertexPool(instance, self._every_vertex(instance), search.random)
        return _VertexSteps(self, search, pool, start).run(clock)


class _Direction(NamedTuple):
    unit: Floats
    slope: float
    window: float  # sigma
    kept: int


class _VertexSteps:
    def __init__(
        self, settings: VertexDescent, search: Search, pool: VertexPool, start: Floats
    ) -> None:
        instance = search.instance
        self._settings, self._pool, self._iterates = settings, pool, Iterates(search, start)
        self._softmax = SoftmaxPolicy(instance.model, start, settings.box)
        units = search.scales.units
        self._weights = np.r_[1.0, settings.penalty * units[0] / units[1:]]
        self._limits = (
            np.array([goal.limit for goal in instance.constraints])
            - TUNING.limit_margin * units[1:]
        )

    def _merit(self, scored: VertexValues) -> float:
        levels = scored.levels
        return float(levels[0] + self._weights[1:] @ np.maximum(levels[1:] - self._limits, 0.0))

    def run(self, clock: Clock) -> Floats:
        settings, softmax = self._settings, self._softmax
        theta, first = softmax.start, settings.first_step or softmax.stride
        scored, step = self._pool.score(softmax.probabilities(theta), clock), first
        raises = TUNING.penalty_raises
        for turn in range(settings.iterations + 1):
            if settings.steps == "schedule":
                step = first * 2 / (turn + 2)
            way = self._direction(theta, scored, step)
            columns = {"step": step, "window": way.window, "kept": way.kept, "slope": way.slope}
            self._iterates.add(
                scored.policy, scored.levels, vertices=len(scored.kernels), **columns
            )
            if turn == settings.iterations or clock.expired:
                break
            if way.slope >= 0 or step < TUNING.least_step:
                if self._iterates.met_constraints or not raises:
                    break
                self._weights[1:] *= TUNING.penalty_factor
                step, raises = first, raises - 1
                continue
            moved = softmax.project(theta + step * way.unit)
            trial = self._pool.score(softmax.probabilities(moved), clock)
            gain = self._merit(scored) - self._merit(trial)
            if settings.steps == "schedule" or gain >= -TUNING.accepted_gain * step * way.slope:
                theta, scored = moved, trial
                step = min(
                    step * (2.0 if gain >= -TUNING.doubling_gain * step * way.slope else 1.0),
                    2 * first,
                )
            else:
                scored, step = self._pool.refreshed(scored), step / 2
        return self._iterates.best

    def _near_worst(
        self, theta: Floats, scored: VertexValues, window: float
    ) -> list[tuple[Floats, Floats]]:
        """Per goal: the gradients within `window` of its part of the merit, and how far within."""
        found = []
        for goal, (values, weight) in enumerate(zip(scored.values, self._weights, strict=True)):
            heights = weight * (values - (self._limits[goal - 1] if goal else 0.0))
            top = max(heights.max(), 0.0) if goal else heights.max()
            order = np.argsort(-heights, axis=None)[: TUNING.most_near_worst]
            order = order[heights.flat[order] >= top - window]
            gradients, shortfalls = np.empty((0, len(theta))), top - heights.flat[order]
            if len(order):
                direct = self._pool.gradients(scored, goal, *np.unravel_index(order, values.shape))
                gradients = weight * self._softmax.pull_back(theta, direct)
            if goal:  # the penalty's flat side
                gradients, shortfalls = np.vstack((gradients, 0 * theta)), np.r_[shortfalls, top]
            found.append((gradients, shortfalls))
        return found

    def _direction(self, theta: Floats, scored: VertexValues, step: float) -> _Direction:
        settings = self._settings
        worst = sum(
            gradients[shortfalls.argmin()]
            for gradients, shortfalls in self._near_worst(theta, scored, 0.0)
        )
        size = float(np.linalg.norm(worst))
        window = 2 * step * (settings.gradient_bound or size)
        near, kept = self._near_worst(theta, scored, window), -1
        best = _Direction(0 * theta, 0.0, window, 0)
        for _ in range(TUNING.window_shrinkings):
            groups = [gradients[shortfalls <= window] for gradients, shortfalls in near]
            if kept != (kept := sum(map(len, groups))):
                if settings.direction == "cvxpy":
                    unit = by_cvxpy(groups)
                else:
                    unit = by_subgradient(groups, settings.subgradient_steps)
                unit = unit / max(float(np.linalg.norm(unit)), 1e-300)
                if (slope := slope_along(groups, unit)) < best.slope:
                    best = _Direction(unit, slope, window, kept)
            if -step * best.slope >= TUNING.least_gain_per_window * window:
                break
            window *= TUNING.window_factor
        return best
