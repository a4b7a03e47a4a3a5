"""The stages of a solve on a streamed model.

Passes minimise the objective plus the priced constraints over all actions, and each proves a bound.
The prices come from the best mixture of the policies so far (Dantzig and Wolfe, 1960). The usual
solvers then work on the few actions that those policies play.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.streamed.iteration import PassSolver
from rgu_opt.bellman.streamed.passes import Passes
from rgu_opt.checker.passes import laws_at
from rgu_opt.model.streamed import DecisionRule
from rgu_opt.policies.given import checked_weights
from rgu_opt.policies.streamed import Decisions
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.specification import Specification
from rgu_opt.problem.streamed import excess_expressions, has_passes, kept_instance, signal_costs
from rgu_opt.proofs.parts import PassBound
from rgu_opt.proofs.scores import Bound
from rgu_opt.sets.base import AmbiguitySet, rectangular_counterpart
from rgu_opt.sets.nominal import Nominal
from rgu_opt.solvers import run
from rgu_opt.solvers.plan import best_method
from rgu_opt.solvers.streamed.prices import PriceMaster
from rgu_opt.solvers.streamed.search import KeptOutcome, StreamedSearch
from rgu_opt.support.arrays import Floats, normalised
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import located
from rgu_opt.terms.expression import Expression

_PASS_GAP = 2e-7  # without constraints, passes go this far whatever gap is asked for
_MOST_PRICES, _MOST_LAWS = 40, 4
_PASS_SHARE = {True: 0.5, False: 0.85}  # of the time, if kept actions are to be solved, or not


class Candidate(NamedTuple):
    """A policy, with the level of the objective and each constraint's excess over its limit."""

    rules: list[DecisionRule]
    periods: Sequence[Decisions]
    levels: Floats


def scored(stated: Specification, rules: list[DecisionRule], request: run.Request) -> KeptOutcome:
    """Score a policy on the part of the model that it reaches."""
    instance, policies = kept_instance(stated, rules)
    for period, period_policy in enumerate(policies if len(policies) > 1 else ()):
        with located(f"period {period}"):
            checked_weights(instance.specification.model, period_policy)
    return KeptOutcome(instance, run.evaluate(instance, instance.lifted(policies.ravel()), request))


class StreamedStages:
    """Runs `stages` in their order."""

    def __init__(self, search: StreamedSearch, passes: Passes) -> None:
        self._search, self._solver = search, PassSolver(search.outline, passes)
        self._outline, self._stated = search.outline, search.outline.specification
        self._candidates: list[Candidate] = []
        self._wanted: list[Candidate] = []  # those whose actions are kept
        self._weights = np.eye(len(self._outline.goals))[0]
        self._for_passes = self._stated
        if not self._outline.rectangular:
            wider = rectangular_counterpart(self._stated.ambiguity, self._stated.model)
            self._for_passes = self._stated._replace(
                ambiguity=wider if has_passes(wider) else Nominal()
            )

    def run(self, start: list[DecisionRule] | None) -> None:
        search = self._search
        if start is not None:
            with search.stage("given policy"):
                found = scored(self._stated, start, search.inner(0.3, search.request.gap))
                search.offer(found, ())
                self._wanted.append(Candidate(start, (), _levels(found)))
        clock = search.clock.share(_PASS_SHARE[len(stages := stages_of(self._outline)) > 1])
        for name, (stage, _) in stages.items():
            if not search.settled and not search.clock.interrupted:
                with search.stage(name):
                    stage(self, clock)

    def _priced(
        self, weights: Floats, ambiguity: AmbiguitySet, law: Floats | None, clock: Clock
    ) -> Sequence[Decisions]:
        """Minimise the weighted goals over all actions, and offer the bound if it holds."""
        search, outline = self._search, self._outline
        holds = outline.rectangular or law is not None
        laws = search.whole.laws if law is None else laws_at(outline, law)
        gap = (
            search.request.gap / 20 if outline.constraints or not outline.rectangular else _PASS_GAP
        )

        def report(bound: float) -> None:
            search.report(bound if holds and weights[0] else -math.inf)

        found = self._solver.minimise(
            signal_costs(outline, weights),
            laws,
            ambiguity,
            min(gap, search.request.gap / 5, 1e-4),
            clock,
            report,
        )
        if found is not None and holds:
            level = found.bound if weights[0] else math.inf if found.bound > 0 else -math.inf
            search.offer_bound(Bound(level, PassBound(weights, found.values, law)))
        return () if found is None else found.periods

    def _candidate(self, periods: Sequence[Decisions]) -> Candidate:
        search, rules = self._search, [period.rule(self._search.whole) for period in periods]
        found = scored(self._for_passes, rules, search.inner(0.9, min(search.request.gap, 1e-6)))
        if self._outline.rectangular:
            search.offer(found, periods)
        return Candidate(rules, periods, _levels(found))

    def price(self, clock: Clock) -> None:
        search, weights, prices = self._search, self._weights, None
        for _ in range(_MOST_PRICES):
            periods = self._priced(weights, self._for_passes.ambiguity, None, clock)
            if not periods or search.lower == math.inf:
                break
            last = self._candidate(periods)
            if len(weights) == 1 or not np.isfinite(last.levels).all():
                self._wanted.append(last)
                break
            prices = prices or PriceMaster(last.levels, self._outline.unambiguous)
            self._candidates.append(last)
            following = prices.after(weights, last.levels, min(search.request.gap, 1e-3) / 10)
            if following is None or search.over or clock.expired:
                break
            weights = following
        if prices is not None:
            search.prices = self._weights = prices.best_weights
            self._wanted += (self._candidates[place] for place in prices.useful())

    def against_one_law(self, clock: Clock) -> None:
        search, goals = self._search, excess_expressions(self._outline)
        joined = sum(
            (goal * weight for goal, weight in zip(goals, self._weights, strict=True)), Expression()
        )
        alone = self._stated._replace(objective=joined, sign=1, constraints=())
        rules, clock = self._wanted[-1].rules if self._wanted else None, search.clock.share(0.5)
        for _ in range(_MOST_LAWS if rules else 0):
            assert rules is not None
            worst, before = scored(alone, rules, search.inner(0.1, 1.0)).outcome.best, search.lower
            if worst is None or (law := worst.scores[0].choice) is None:
                return
            if not (periods := self._priced(self._weights, Nominal(), law, clock)):
                return
            if not search.lower - before > search.request.gap / 10 * abs(search.lower):
                return
            rules = [period.rule(search.whole) for period in periods]
            self._wanted.insert(0, Candidate(rules, periods, np.full(len(goals), np.inf)))

    def solve_kept_actions(self, _: Clock) -> None:
        search, wanted = (
            self._search,
            list({id(candidate): candidate for candidate in self._wanted}.values()),
        )
        if not wanted:
            return
        instance, policies = kept_instance(
            self._stated, [r for candidate in wanted for r in candidate.rules]
        )
        start = instance.specification.model.state_start
        policies = np.array([normalised(policy, start) for policy in policies]).reshape(
            len(wanted), -1
        )
        instance = problem_among(instance, self._outline.deterministic)
        first = min(
            range(len(wanted)),
            key=lambda k: (max(wanted[k].levels[1:], default=0) > 0, wanted[k].levels[0]),
        )
        request = search.inner(1.0, search.request.gap / 2)
        if search.request.time_limit == "auto":
            request = replace(request, may_stall=True)
        # This is the value at which the gap to the bound of all actions is met.
        gap, lower = min(search.request.gap, 0.5), search.lower
        enough = lower + 0.999 * gap * abs(lower) if math.isfinite(lower) else -math.inf
        found = run.solve(
            instance, best_method(instance), instance.lifted(policies[first]), request, enough
        )
        known = next(
            (candidate.periods for candidate in (wanted[first], *wanted) if candidate.periods), ()
        )
        search.offer(KeptOutcome(instance, found), known)
        search.stalled = found.stopped == "stalled"
        if found.stopped == "time limit":
            search.clock.fall_short()


StageMethod = Callable[[StreamedStages, Clock], None]


def stages_of(outline: Instance) -> dict[str, tuple[StageMethod, str]]:
    """Return the stages that suit a streamed problem, by name, each with its purpose."""
    stages: dict[str, tuple[StageMethod, str]] = {
        "passes": (
            StreamedStages.price,
            "Passes over all rows find the best action in each state, and a bound. Each constraint "
            "gets a price. Each policy is scored on the states that it reaches.",
        )
    }
    if not outline.rectangular:
        stages["passes under one law"] = (
            StreamedStages.against_one_law,
            "The best policy under the worst law found bounds all policies.",
        )
    if outline.constraints or not outline.rectangular or outline.deterministic:
        stages["kept actions"] = (
            StreamedStages.solve_kept_actions,
            "The usual plan runs on the actions that the best of those policies play.",
        )
    return stages


def _levels(found: KeptOutcome) -> Floats:
    assert found.outcome.best is not None
    limits = [0.0, *(goal.allowed for goal in found.instance.constraints)]
    return np.array([score.high for score in found.outcome.best.scores]) - limits
