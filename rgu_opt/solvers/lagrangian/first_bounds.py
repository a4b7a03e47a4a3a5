"""Constraints and general utilities: the Lagrangian for a bound, local search for a policy."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Floats
from rgu_opt.model.checks import whole_number
from rgu_opt.solvers.search import Method, Search

if TYPE_CHECKING:
    from rgu_opt.solvers.lagrangian.bound import Lagrangian

_SHIFTS = 5
_PRICING_SECONDS = 0.5
_ENTRIES_PER_SECOND = 8e6  # that setting up a step's program gets through


def first_bounds(search: Search, start: Floats | None) -> Lagrangian:
    """Simple policies first, so that an early stop has one to return."""
    from rgu_opt.solvers.lagrangian.bound import Lagrangian  # cvxpy is slow to import

    clock, lagrangian = search.clock, Lagrangian(search)
    # Scoring linear goals ends by itself, and is wasted if it is cut short.
    scoring = 0.8 if search.instance.is_piecewise_linear else 0.04
    # One constraint is met by its own optimum, if by anything. Several may need a compromise.
    if search.best is None and len(search.instance.constraints) > 1:
        search.offer(search.instance.model.uniform_policy(), clock.share(scoring))
    if start is not None and not search.instance.is_piecewise_linear:
        search.offer(start, clock.share(0.1))  # so that its score is sharpened with the others
    lagrangian.each_goal_alone(clock.share(0.4))
    for place, policy in enumerate(lagrangian.extremes):
        if not search.over or (search.best is None and not place):
            search.offer(policy, clock.share(scoring))
    if search.best is None and len(search.instance.constraints) == 1 and not search.over:
        search.offer(search.instance.model.uniform_policy(), clock.share(scoring))
    budget = clock.share(0.8 if search.instance.unambiguous else 0.3)
    if search.scales.any_ill_scaled:  # mixtures find the sizes by which the program is scaled
        lagrangian.generate_columns(budget.share(0.3), most=3)
    lagrangian.alternate(budget)
    if search.instance.unambiguous and not search.over:
        search.offer(lagrangian.policy, clock.share(0.5))
    lagrangian.generate_columns(budget)
    search.cut_short |= budget.expired
    if not search.over:
        search.offer(lagrangian.policy, clock.share(max(scoring, 0.1)))
    return lagrangian


def _nearly_feasible(search: Search, lagrangian: Lagrangian, clock: Clock) -> Floats:
    """Each constraint has a worse kernel than the shared one: tighten it by the difference."""
    from rgu_opt.solvers.local_search.iterate import Linearizer

    linearizer = Linearizer(search.instance, search.bellman, search.random)
    limits = np.array([goal.limit for goal in search.instance.constraints])
    aimed = limits.copy()
    for _ in range(0 if clock.expired else _SHIFTS):
        excess = (
            linearizer.linearize(search.admissible(lagrangian.policy), [], clock).levels[1:]
            - limits
        )
        if (excess <= 0).all() or clock.expired:
            break
        aimed -= 1.1 * np.maximum(excess, 0.0)
        lagrangian.generate_columns(clock.share(0.4), aimed.tolist())
    return lagrangian.policy


def search_locally(
    search: Search, lagrangian: Lagrangian, start: Floats | None, restarts: int, clock: Clock
) -> None:
    from rgu_opt.solvers.local_search.starts import descend, descend_from_each, random_policies

    if search.over:
        return None
    shared = lagrangian.policy
    if search.instance.unambiguous and not search.instance.deterministic:
        return descend(search, shared, clock, radius=0.01)
    first = [] if start is None else [start]
    first += [_nearly_feasible(search, lagrangian, clock.share(0.2)), shared]
    others = [search.instance.model.uniform_policy(), *lagrangian.extremes]
    policies = itertools.chain(first, others, random_policies(search, restarts))
    return descend_from_each(search, policies, clock)


def estimate_prices(search: Search) -> None:
    """The objective's gain per unit of each limit, at the best policy."""
    from rgu_opt.solvers.local_search.iterate import Linearizer
    from rgu_opt.solvers.local_search.stationary import stationary

    instance, best = search.instance, search.best
    if (
        best is None
        or not instance.constraints
        or instance.deterministic
        or search.clock.interrupted
        or search.clock.overdue > _PRICING_SECONDS
    ):
        return
    if instance.unambiguous and search.settled:
        search.prices = search.weights
        return
    work = instance.model.entry_count * len(instance.goals)
    if work > _ENTRIES_PER_SECOND * (_PRICING_SECONDS + search.clock.remaining):
        return
    clock = Clock(_PRICING_SECONDS).within(search.clock)
    point = Linearizer(instance, search.bellman, search.random).linearize(best.policy, [], clock)
    found = None if clock.expired else stationary(search, search.bellman, point, clock)
    search.prices = None if found is None else found.prices


@dataclass(frozen=True)
class LocalSearch(Method):
    """Descents from the Lagrangian's policies, and from `restarts` random ones."""

    restarts: int = 6

    name = "local"

    def __post_init__(self) -> None:
        whole_number(self.restarts, "restarts")

    def _run(self, search: Search, start: Floats | None) -> None:
        lagrangian = first_bounds(search, start)
        exact = search.instance.objective.function.as_linear() is not None
        search_locally(
            search, lagrangian, start, self.restarts, search.clock.share(1 if exact else 0.5)
        )
        search.polish()
        estimate_prices(search)


@dataclass(frozen=True)
class ConvexProgram(Method):
    """Without ambiguity: one convex program, whose duals dynamic programming turns into proof."""

    name = "convex"

    def _run(self, search: Search, start: Floats | None) -> None:
        if not search.instance.unambiguous:
            raise InputError('the method "convex" needs a model without ambiguity. Use "auto".')
        search_locally(search, first_bounds(search, start), start, 0, search.clock)
        estimate_prices(search)
