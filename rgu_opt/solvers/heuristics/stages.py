"""The stages that look for good policies under a rectangular set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rgu_opt.model.criteria.base import UNBOUNDED
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces
from rgu_opt.solvers.bounds.lagrangian import Lagrangian
from rgu_opt.solvers.heuristics.frank_wolfe import FrankWolfe
from rgu_opt.solvers.heuristics.log_sum import LogSumDescent
from rgu_opt.solvers.heuristics.mirror import MirrorOffers, RoundedOptimum
from rgu_opt.solvers.heuristics.priced import PriceSearch
from rgu_opt.solvers.heuristics.quasi_newton import DescentsForProof, suits_quasi_newton
from rgu_opt.solvers.heuristics.sequential_lp.deterministic import (
    restart_swaps,
)
from rgu_opt.solvers.heuristics.sequential_lp.iterate import Linearizer
from rgu_opt.solvers.heuristics.sequential_lp.settings import TUNING
from rgu_opt.solvers.heuristics.sequential_lp.starts import (
    Starts,
    descend,
)
from rgu_opt.solvers.heuristics.sequential_lp.stationary import stationary
from rgu_opt.solvers.heuristics.several_kernels import SoftWorstDescent
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.entropy import entropy_parts

_RANDOMISED = "the policy may randomise"


def _needless(instance: Instance) -> str | None:
    """Why no descent can add to the earlier stages, if that is so."""
    # Only with a discount or a horizon is every occupancy that of a stationary policy.
    if instance.is_convex and instance.model.criterion.contracts:
        return "the problem is convex"
    if not instance.constraints and suits_quasi_newton(instance):
        return "the quasi-Newton search does better"
    return None


def _is_large(instance: Instance) -> bool:
    return instance.model.state_count > TUNING.mirror_from_states


def _is_linear(instance: Instance) -> bool:
    """Whether a randomised policy is wanted, for goals that are each one linear cost."""
    return not instance.deterministic and len(linear_pieces(instance)) == len(instance.goals)


def _has_only_time_to_refine(search: Search) -> bool:
    huge = search.instance.model.entry_count > TUNING.huge_entries
    return huge and _is_linear(search.instance) and search.reached_gap < TUNING.near_gap


class ConvexRepair(Stage):
    """Mends, by a short descent, what the convex program's tolerance has left."""

    name = "repair"

    def declines(self, instance: Instance) -> str | None:
        return None if instance.is_convex else "the problem is not convex"

    def run(self, work: Work, clock: Clock) -> None:
        descend(work.search, work.state(Lagrangian).policy, clock, TUNING.radius_without_ambiguity)


class LogSumSearch(Stage):
    """Looks for the policy whose log-sum guarantee is best, for an entropy on a large model."""

    name = "log-sum search"

    def declines(self, instance: Instance) -> str | None:
        is_alone = not (instance.constraints or instance.deterministic or instance.unambiguous)
        if not (is_alone and _is_large(instance) and entropy_parts(instance.objective.function)):
            return "it is for a robust entropy or divergence alone, on a large model"
        return "the quasi-Newton search does better" if suits_quasi_newton(instance) else None

    def run(self, work: Work, clock: Clock) -> None:
        work.state(LogSumDescent).run(work.state(Lagrangian).unconstrained, clock)


class QuasiNewtonSearch(Stage):
    """Looks for the policy whose guarantee is best, for a goal that curves in every state."""

    name = "quasi-Newton"

    def declines(self, instance: Instance) -> str | None:
        suits = suits_quasi_newton(instance)
        return None if suits else "it is for robust goals that curve in many states"

    def run(self, work: Work, clock: Clock) -> None:
        lagrangian, uniform = work.state(Lagrangian), work.search.instance.model.uniform_policy()
        free = uniform if lagrangian.unconstrained is None else lagrangian.unconstrained
        given = [] if work.start is None else [work.start]
        work.state(DescentsForProof).run([*given, free, lagrangian.policy], clock)


class SeveralKernels(Stage):
    """Descends against several bad kernels at once, for a goal that curves in a few features."""

    name = "several kernels"

    def declines(self, instance: Instance) -> str | None:
        function = instance.objective.function
        is_alone = not (instance.constraints or instance.deterministic or instance.unambiguous)
        is_few = not (function.smooth_in_states or instance.is_piecewise_linear)
        if is_alone and is_few and _is_large(instance) and instance.model.criterion.contracts:
            return None
        return "it is for a robust sum of squares alone, on a large model"

    def run(self, work: Work, clock: Clock) -> None:
        work.state(SoftWorstDescent).run(work.state(Lagrangian).policy, clock)


class PricedPolicies(Stage):
    """Raises the constraints' prices until the best deterministic policy keeps the limits."""

    name = "priced policies"

    def declines(self, instance: Instance) -> str | None:
        if not instance.constraints:
            return "there are no constraints"
        if instance.deterministic:
            return None
        if not (_is_large(instance) and instance.is_piecewise_linear):
            return "it is for deterministic policies, or for linear goals on a large model"
        return _needless(instance)

    def run(self, work: Work, clock: Clock) -> None:
        work.state(PriceSearch).run(clock)


class ConditionalGradient(Stage):
    """Mixes in the actions that gain most, with each goal under its own worst kernel."""

    name = "conditional gradient"

    def declines(self, instance: Instance) -> str | None:
        if not (_is_large(instance) and _is_linear(instance) and instance.constraints):
            return "it is for linear goals and constraints on a large model"
        return _needless(instance)

    def is_due(self, search: Search) -> bool:
        return search.best is not None and not search.over

    def run(self, work: Work, clock: Clock) -> None:
        with np.errstate(all="ignore"):
            work.state(FrankWolfe).run(clock)


class MirrorSearch(Stage):
    """Improves the policy in all states at once, along the natural gradient."""

    name = "mirror descent"

    def declines(self, instance: Instance) -> str | None:
        return _needless(instance) if _is_large(instance) else "the model is small"

    def is_due(self, search: Search) -> bool:
        return not (search.over or _has_only_time_to_refine(search))

    def run(self, work: Work, clock: Clock) -> None:
        if work.search.instance.deterministic:
            work.starts.append(work.state(RoundedOptimum).run(clock))
        else:
            work.starts.append(work.state(MirrorOffers).run(clock))


@dataclass(frozen=True)
class Descents(Stage):
    """Descends from several policies, by linear programs or by swaps of actions."""

    restarts: int = 0

    name = "local search"
    repeats = True

    def declines(self, instance: Instance) -> str | None:
        return _needless(instance)

    def is_due(self, search: Search) -> bool:
        return not (search.over or _has_only_time_to_refine(search))

    def run(self, work: Work, clock: Clock) -> None:
        search, instance, lagrangian = work.search, work.search.instance, work.state(Lagrangian)
        starts, shared = work.state(Starts), lagrangian.policy
        policies, work.starts = [*work.starts, *([] if work.start is None else [work.start])], []

        if not starts.has_shifted_limits:
            policies.append(
                _nearly_feasible(search, lagrangian, part := clock.share(TUNING.first_start_share))
            )
            starts.has_shifted_limits = not part.cut_short
        restarts = TUNING.restarts_without_ambiguity if instance.is_convex else self.restarts
        if _is_large(instance) and instance.deterministic:  # swaps do not get far from a poor start
            starts.add([*policies, shared])
            restarts = 0
        else:
            starts.add([*policies, shared, instance.model.uniform_policy(), *lagrangian.extremes])
        starts.descend_from_each(restarts, clock)


def _nearly_feasible(search: Search, lagrangian: Lagrangian, clock: Clock) -> Floats:
    """Each constraint has a worse kernel than the shared one: tighten it by the difference."""
    linearizer = Linearizer(search.instance, search.bellman, search.random)
    limits = np.array([goal.aim for goal in search.instance.constraints])
    aimed = limits.copy()
    for _ in range(0 if clock.expired else TUNING.limit_shifts):
        excess = (
            linearizer.linearize(search.admissible(lagrangian.policy), [], clock).levels[1:]
            - limits
        )
        if (excess <= 0).all() or excess.max() > UNBOUNDED or clock.expired:
            break
        aimed -= TUNING.shift_factor * np.maximum(excess, 0.0)
        lagrangian.generate_columns(clock.share(TUNING.shift_share), aimed.tolist())
    return lagrangian.policy


class SwapRestarts(Stage):
    """Keeps changing a few actions of the best policy at random, and descends from there."""

    name = "swap restarts"

    def declines(self, instance: Instance) -> str | None:
        if not instance.deterministic:
            return _RANDOMISED
        return "a tree applies" if instance.model.support_complete else None

    def run(self, work: Work, clock: Clock) -> None:
        restart_swaps(work.search, clock)


class Prices(Stage):
    """Estimates what a unit of each limit is worth, at the best policy."""

    name = "prices"

    def declines(self, instance: Instance) -> str | None:
        if not instance.constraints:
            return "there are no constraints"
        return "the policy is deterministic" if instance.deterministic else None

    def is_due(self, search: Search) -> bool:
        late = search.clock.interrupted or search.clock.overdue > TUNING.pricing_seconds
        return search.best is not None and not late

    def run(self, work: Work, clock: Clock) -> None:
        search, instance = work.search, work.search.instance
        assert search.best is not None
        if instance.is_convex and search.settled:
            search.prices = search.weights
            return
        size = instance.model.entry_count * len(instance.goals)
        if size > TUNING.entries_per_second * (TUNING.pricing_seconds + clock.remaining):
            return
        clock = Clock(TUNING.pricing_seconds).within(clock)
        linearizer = Linearizer(instance, search.bellman, search.random)
        point = linearizer.linearize(search.best.policy, [], clock)
        found = None if clock.expired else stationary(search, search.bellman, point, clock)
        search.prices = None if found is None else found.prices
