"""Solving and evaluating, from an instance to an outcome."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from rgu_opt.checker.tails.lookups import BudgetGrid
from rgu_opt.model.checks import number, whole_number
from rgu_opt.policies.memories import GivenPolicy
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.scores import Scored
from rgu_opt.results.outcome import Gaps, Outcome, Progress
from rgu_opt.solvers.analysis import analysis_of
from rgu_opt.solvers.certification import certify_policy, score_given, score_in_full
from rgu_opt.solvers.cycles import (
    refuse_infinite_models,
    refuse_infinite_parts,
)
from rgu_opt.solvers.finishing import final_bound, finished_scores
from rgu_opt.solvers.method import Method
from rgu_opt.solvers.paper.descent_ascent.sampling import Sampling
from rgu_opt.solvers.plan import DIAGNOSIS, PREPARATION, best_method, stages_for
from rgu_opt.solvers.schedule import recorded, run_stages
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stage import Work
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import InputError
from rgu_opt.support.threads import one_blas_thread

ABSOLUTE_GAP = 1e-9
DEFAULT_SECONDS = 60.0

# "auto" is the default limit, and lets a run that has stalled end sooner. None is no limit.
TimeLimit = float | Literal["auto"] | None

Reporter = Callable[[Progress], None] | bool


@dataclass(frozen=True)
class Request:
    """What every run is told."""

    time_limit: TimeLimit
    gap: float
    absolute_gap: float = ABSOLUTE_GAP
    seed: int = 0
    progress: Reporter = False
    overrides: dict[str, Any] = field(default_factory=dict)  # of the model file, for the record
    may_stall: bool = False  # True: also with a time limit that is a number

    def __post_init__(self) -> None:
        if isinstance(self.time_limit, str) and self.time_limit != "auto":
            raise InputError(
                f"the time limit must be a number, not {self.time_limit!r}. None is no limit."
            )
        if self.seconds <= 0:
            raise InputError(f"the time limit is {self.time_limit}. Give seconds above 0.")
        if number(self.gap, "gap") < 0:
            raise InputError(f"gap is negative ({self.gap}). Write a fraction such as 1e-4.")
        if number(self.absolute_gap, "absolute_gap") < 0:
            raise InputError(f"absolute_gap is negative ({self.absolute_gap}). Write 0 or more.")
        whole_number(self.seed, "seed")

    @property
    def seconds(self) -> float:
        if self.time_limit == "auto":
            return DEFAULT_SECONDS
        unlimited = self.time_limit is None or self.time_limit == math.inf
        return math.inf if unlimited else number(self.time_limit, "the time limit")

    @property
    def gaps(self) -> Gaps:
        return Gaps(float(self.gap), float(self.absolute_gap))

    @property
    def reporter(self) -> Callable[[Progress], None] | None:
        return _print if self.progress is True else self.progress or None

    def search(self, instance: Instance) -> Search:
        search = Search(instance, self.seconds, self.gaps, self.seed, self.reporter)
        search.may_stall = self.may_stall or self.time_limit == "auto"
        return search

    @contextmanager
    def running(self, instance: Instance) -> Iterator[Search]:
        search = self.search(instance)
        with search.clock.running(), one_blas_thread():
            run_stages(PREPARATION, Work(search))
            yield search

    def record(self) -> dict[str, Any]:
        limit = self.seconds if self.seconds < math.inf else None
        gaps = {"gap": float(self.gap), "absolute_gap": float(self.absolute_gap)}
        time = {"time_limit": limit} | ({"may_stall": True} if self.time_limit == "auto" else {})
        return {**time, **gaps, "seed": int(self.seed), "overrides": self.overrides}


def _print(progress: Progress) -> None:
    print(progress, file=sys.stderr, flush=True)


def _outcome(
    search: Search, method: str, settled: bool, optimising: bool, settings: dict[str, Any]
) -> Outcome:
    instance, history = search.instance, search.history or search.final_trace()
    best, bound = finished_scores(search, search.best), final_bound(search)
    return Outcome(
        best,
        bound,
        analysis_of(instance, best, search.clock.elapsed),
        method,
        search.why_stopped(settled),
        search.clock.elapsed,
        search.gaps,
        optimising,
        settings,
        history,
        search.prices,
        own_optima=search.shared.own_optima,
        unrestricted=search.unrestricted,
        members=search.members,
        with_memory=search.with_memory,
        without_memory=search.without_memory,
        alone=None if search.feasible else search.alone,
        statistics=list(search.statistics.values()),
    )


def _plain(setting: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(setting, Method | Sampling):
        return {name: _plain(value) for name, value in vars(setting).items()}
    if isinstance(setting, np.generic):
        return setting.item()
    return setting if isinstance(setting, int | float | str | None) else repr(setting)


def solve(
    instance: Instance,
    method: Method,
    start: GivenPolicy | None,
    request: Request,
    enough: float = -math.inf,
) -> Outcome:
    """Run the method's plan. The result is no worse than a feasible `start`.

    It also stops once its value is low `enough`.
    """
    with request.running(instance) as search:
        search.enough = enough
        given = None if start is None else _scored_start(search, start)
        stages = stages_for(instance, method)
        run_stages(stages, Work(search, start if isinstance(start, np.ndarray) else None))
        if given is not None:
            search.adopt(given)  # a method that returns a policy of its own may have done worse
        if not (instance.constraints or instance.tails or search.over):
            if not instance.rectangular and not (search.best and search.bound):
                refuse_infinite_models(instance, search.clock)
            elif not search.best:
                refuse_infinite_parts(instance, search.bellman, search.clock)
        run_stages(DIAGNOSIS, Work(search))
        if search.alone is not None and search.best and search.feasible and not search.over:
            run_stages(stages, Work(search, search.best.policy))  # one's optimum met them all
        settings = request.record() | {"method": _plain(method)}
        return _outcome(search, method_name(instance, method), search.settled, True, settings)


def method_name(instance: Instance, method: Method) -> str:
    """The name that a result shows. Policies with memory have one plan, whatever was asked."""
    return "adaptive" if instance.adaptive else method.name


def solve_for_limits(instances: list[Instance], request: Request) -> list[Outcome]:
    """One run among all policies, for instances that differ only in their limits."""
    with request.running(instances[0]) as first:
        searches = [first, *map(request.search, instances[1:])]
        for search in searches:
            search.clock = first.clock
        stages = stages_for(first.instance, best_method(first.instance))
        run_stages(stages, Work(first, other_limits=searches[1:]))
        return [
            _outcome(search, "adaptive", search.settled, True, request.record())
            for search in searches
        ]


def solve_in_turn(instances: Iterable[Instance], request: Request) -> Iterator[Outcome]:
    """Solve problems about the tails of one total. Each starts on the last one's grid."""
    grids: Sequence[BudgetGrid] = ()
    for instance in instances:
        with request.running(instance) as search:
            run_stages(
                stages_for(instance, method := best_method(instance)),
                work := Work(search, grids=grids),
            )
            outcome, grids = (
                _outcome(search, method.name, search.settled, True, request.record()),
                work.grids,
            )
        yield outcome


def _scored_start(search: Search, start: GivenPolicy) -> Scored:
    """It is scored before all else, so that no time limit can lose it."""
    with recorded("given policy", search):
        if search.instance.tails is not None:
            given = score_given(search, start, search.clock.share(TUNING.start_scoring_share))
        elif not isinstance(start, np.ndarray):
            given = score_given(search, start, search.clock)
        else:
            share = 1 if search.instance.is_scored_exactly else TUNING.start_scoring_share
            seconds = max(share * search.clock.remaining, TUNING.brief_seconds)
            policy, clock = search.admissible(start), Clock(seconds).within(search.clock)
            given = Scored(policy, score_in_full(search, policy, clock))
        search.adopt(given)
    return given


def certify(instance: Instance, policy: GivenPolicy, request: Request) -> Outcome:
    """Score a given policy and bound its rivals. A better one that turns up is returned too."""
    with request.running(instance) as search:
        rival = certify_policy(search, policy)

        search.statistics |= rival.statistics
        outcome = _outcome(search, "certification", rival.settled, False, request.record())
    if rival.best is None or not _improves(rival.best, search):
        return outcome
    analysis = analysis_of(instance, rival.best, outcome.seconds)
    better = replace(
        outcome, best=rival.best, analysis=analysis, optimising=True, prices=rival.prices
    )
    return replace(outcome, better=replace(better, method=best_method(instance).name))


def _improves(rival: Scored, search: Search) -> bool:
    """Its guarantee must beat what a kernel really does to the given policy."""
    assert search.best is not None
    if rival.is_policy_of(search.best):
        return False
    given = search.best.scores[0]
    worse = rival.scores[0].high < given.attained - 2 * given.roundoff - 1e-10 * abs(given.attained)
    return not search.feasible or (worse and not search.settled)


def evaluate(instance: Instance, policy: GivenPolicy, request: Request) -> Outcome:
    """Score a given policy, until its guarantee is within the gap of what a kernel attains."""
    with request.running(instance) as search:
        with recorded("given policy", search):
            search.best = score_given(search, policy, search.clock)
        scores = search.best.scores
        closed = all(search.gaps.closed(score.high, score.attained) for score in scores)
        return _outcome(search, "scoring", closed, False, request.record())
