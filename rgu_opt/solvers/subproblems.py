"""The stages that solve another problem: without the class, of one model, or of one constraint."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of
from rgu_opt.proofs.parts import Unrestricted
from rgu_opt.proofs.scores import BestLevel, Bound
from rgu_opt.results.outcome import CONVERGED, Gaps
from rgu_opt.solvers.finishing import final_bound
from rgu_opt.solvers.scales import Scales
from rgu_opt.solvers.schedule import run_stages
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.clock import Clock, WorkClock, run_is_late
from rgu_opt.support.errors import located

Planner = Callable[[Instance], Sequence[Stage]]


def _needs_tree_without_class(instance: Instance) -> bool:
    free = instance.unrestricted
    return not (free.is_dynamic_program or free.is_convex)


def _among_all(search: Search) -> Work:
    """The search without the class. If that needs a tree, it need not be as exact."""
    least_gap = TUNING.unrestricted_gap if _needs_tree_without_class(search.instance) else 0.0
    return Work(search.among_all(search.clock, max(search.gap, least_gap)))


def _bound_by_all(stages: Sequence[Stage], search: Search, inner: Work, clock: Clock) -> None:
    other = inner.search
    other.clock, inner.start = clock, None if other.best is None else other.best.policy
    run_stages(stages, inner)
    bound, known = final_bound(other), search.unrestricted
    if bound is not None and (known is None or bound.value > known.value):
        search.unrestricted = bound
        search.offer_bound(Bound(bound.value, Unrestricted()))


class WithoutTheClass(Stage):
    """Solves without the class. That bounds the class too, and gives a policy to round into it."""

    name = "without the class"

    def is_due(self, search: Search) -> bool:
        return True

    def run(self, work: Work, clock: Clock) -> None:
        search, instance, inner = work.search, work.search.instance, work.state(_among_all)
        before = inner.search.best
        _bound_by_all(self.inner, search, inner, clock)
        if (best := inner.search.best) is not None and best is not before:
            worst = chain_of(instance.model).occupancy(best.policy, best.scores[0].kernel)
            visits = worst.of_row + 1e-14 * best.policy
            search.hints = [instance.space.rounded(visits, instance.deterministic)]


class BoundWithoutTheClass(Stage):
    """Tightens the bound without the class, on which the price of simplicity rests."""

    name = "bound without the class"

    def is_due(self, search: Search) -> bool:
        return not search.clock.expired

    def run(self, work: Work, clock: Clock) -> None:
        search, other = work.search, work.state(_among_all).search
        effort = max(search.work_done.elapsed, TUNING.brief_seconds)
        if _needs_tree_without_class(search.instance):
            clock = WorkClock(min(effort, TUNING.unrestricted_tree_seconds), clock)
        if not other.settled:
            _bound_by_all(self.inner, search, Work(other), clock)


def own_optima(instance: Instance, planner: Planner, clock: Clock) -> list[BestLevel]:
    """Each model's optimum by itself. Those that get no time have neither a policy nor a bound."""
    names, found = instance.model_names or (), []
    for place, name in enumerate(names):
        if run_is_late():
            found.append(BestLevel(None, None))
            continue
        model = member_of(instance, place)
        # No relative gap closes around an optimum of 0.
        rounding = min(TUNING.own_optimum_rounding * Scales(model).units[0], CONVERGED.absolute)
        search = Search(model, 0.0, Gaps(TUNING.own_optimum_gap, rounding), 0, None)
        search.clock = clock.share(min(2 / (len(names) - place), 1.0))
        with located(f"model {name!r}"):
            run_stages(planner(model), Work(search))
        found.append(BestLevel(search.best, final_bound(search)))
    return found


@dataclass(frozen=True, kw_only=True)
class OwnOptima(Stage):
    """Solves each model by itself, for the optima from which a regret is measured."""

    planner: Planner

    name = "own optima"

    def declines(self, instance: Instance) -> str | None:
        return None if instance.objective.risk.is_regret else "the risk is not regret"

    def is_due(self, search: Search) -> bool:
        return True

    def run(self, work: Work, clock: Clock) -> None:
        work.search.shared.own_optima = own_optima(work.search.instance, self.planner, clock)


@dataclass(frozen=True, kw_only=True)
class EachConstraintAlone(Stage):
    """If no policy is known to keep the limits, finds the best level of each constraint alone."""

    planner: Planner

    name = "each constraint alone"

    def declines(self, instance: Instance) -> str | None:
        if not instance.constraints:
            return "there are no constraints"
        if instance.tails is not None:
            return "a tail has no proof about one constraint alone"
        curved = not all(goal.function.as_linear() for goal in instance.constraints)
        return "memory may lower a maximum further" if instance.adaptive and curved else None

    def is_due(self, search: Search) -> bool:
        return not search.feasible

    def run(self, work: Work, clock: Clock) -> None:
        search, found = work.search, []
        count, seconds = (
            len(search.instance.constraints),
            max(clock.remaining, TUNING.brief_seconds),
        )
        clock = Clock(min(seconds, TUNING.best_level_seconds)).within(clock)
        for goal in range(1, count + 1):
            if clock.expired or search.clock.overdue > TUNING.brief_seconds:
                return
            alone = search.sibling(clock.share(1 / (count + 1 - goal)), alone=goal)
            run_stages(self.planner(alone.instance), Work(alone))
            # A ratio's excess over its limit would mean nothing to the reader.
            level = BestLevel(alone.best, final_bound(alone))
            found.append(BestLevel(None, None) if alone.instance.objective.ratio else level)
            # Where a limit is the best level that can be reached, little else meets it.
            if alone.best is not None and search.best is None and not search.settled:
                scoring = clock.share(TUNING.constraint_scoring_share)
                search.offer(alone.best.policy, scoring, {goal: alone.best.scores[0]})
        search.alone = found
