"""The stages for a policy that remembers its budget. They serve a sweep's other limits too."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces
from rgu_opt.proofs.parts import LagrangianBound
from rgu_opt.solvers.controllers.averages import RestartingControllers
from rgu_opt.solvers.controllers.budgets import BudgetSearch, gains_from_memory
from rgu_opt.solvers.finishing import final_bound
from rgu_opt.solvers.schedule import run_stages
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.clock import Clock


def _without_gain(instance: Instance) -> str | None:
    if len(linear_pieces(instance)) < 2:
        return "memory gains nothing with one linear goal"
    return None if gains_from_memory(instance) else "the model is too large for a controller"


def _stationary_work(_: Search) -> dict[Search, Work]:
    return {}


@dataclass(frozen=True)
class StationaryStart(Stage):
    """Solves among stationary policies first, for a policy to start from and to fall back on."""

    most_work: float = math.inf  # of the whole run, after which it takes no more turns

    name = "stationary start"

    def is_due(self, search: Search) -> bool:
        return search.best is None or search.work_done.elapsed < self.most_work

    def run(self, work: Work, clock: Clock) -> None:
        searches, inner = [work.search, *work.other_limits], work.state(_stationary_work)
        only_stage = not gains_from_memory(work.search.instance)
        for done, search in enumerate(searches):
            part = clock.share(1 / (len(searches) - done))
            if search not in inner:
                inner[search] = Work(other := search.among_all(clock, search.gap))
                other.best = search.best if search.best and not search.best.controller else None
            if only_stage or not (done and part.expired):
                self._solve(search, inner[search], part)

    def _solve(self, search: Search, inner: Work, clock: Clock) -> None:
        """The Lagrangian bound holds for all policies, and a tree's would not."""
        other = inner.search
        other.clock = clock
        run_stages(self.inner, inner)
        if other.best is not None:
            search.adopt(other.best)
        if (bound := final_bound(other)) is not None and isinstance(bound.proof, LagrangianBound):
            search.offer_bound(bound)


class _MemoryStage(Stage):
    """It runs while any of the limits has a gap."""

    def is_due(self, search: Search) -> bool:
        return not search.clock.expired

    def run(self, work: Work, clock: Clock) -> None:
        if not work.settled:
            with np.errstate(all="ignore"):
                self.run_on([work.search, *work.other_limits], work, clock)

    @abstractmethod
    def run_on(self, searches: list[Search], work: Work, clock: Clock) -> None: ...


class _Growing:
    """The controller in hand, and the estimates of each limit at its last proof."""

    def __init__(self, _: Search) -> None:
        self.budgets: BudgetSearch | None = None
        self.proved: list[tuple[float, float]] = []


class Budgets(_MemoryStage):
    """Grows a controller whose memory is the budget that is left, and bounds all policies."""

    name = "controller"

    def declines(self, instance: Instance) -> str | None:
        if instance.model.criterion.is_average:
            return "the goals are long-run averages"
        return _without_gain(instance)

    def run_on(self, searches: list[Search], work: Work, clock: Clock) -> None:
        first, growing = searches[0], work.state(_Growing)
        if growing.budgets is None:
            growing.budgets = BudgetSearch(
                first, [search.instance for search in searches], clock.limit
            )
        budgets, nearly = growing.budgets, first.gaps._replace(relative=0.97 * first.gaps.relative)
        budgets.run(
            nearly.closed,
            lambda value, bound: first.report(min(value, first.value), max(bound, first.lower)),
            clock,
        )
        if growing.proved == (ends := [budgets.ends(place) for place in range(len(searches))]):
            return
        growing.proved, finishing = ends, clock.with_grace()
        for place, (search, bound) in enumerate(
            zip(searches, budgets.bounds(finishing), strict=True)
        ):
            if bound is not None:
                search.offer_bound(bound)
            if (scored := budgets.policy(place, finishing)) is not None:
                search.adopt(scored)
                search.prices = budgets.prices(place) if search.best is scored else search.prices


def _restarting(_: Search) -> dict[Search, RestartingControllers]:
    return {}


class RestartingBudgets(_MemoryStage):
    """Grows a discounted controller whose memory restarts now and then, for a long-run average."""

    name = "restarting controller"

    def declines(self, instance: Instance) -> str | None:
        if not instance.model.criterion.is_average:
            return "the goals are not long-run averages"
        return _without_gain(instance)

    def run_on(self, searches: list[Search], work: Work, clock: Clock) -> None:
        known = work.state(_restarting)
        for done, search in enumerate(searches):
            if search not in known:
                known[search] = RestartingControllers(search)
            known[search].run(clock.share(1 / (len(searches) - done)))
