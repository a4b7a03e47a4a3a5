"""The stages of a solve in which a goal, or the policy, depends on the total so far."""

from __future__ import annotations

import heapq
import math

import numpy as np

from rgu_opt.bellman.tails.backup import SlotStore
from rgu_opt.checker.tails.claims import timelines_inside
from rgu_opt.policies.memories import Memories
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.scores import Bound, Score, Scored
from rgu_opt.proofs.tails import TailBound, TailGuarantee, TailMemberBounds
from rgu_opt.results.outcome import Gaps, MemberLevels
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING as RUN_TUNING
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.solvers.tails.analysis import TailAnalysis, memories_of
from rgu_opt.solvers.tails.policies import PolicySearch
from rgu_opt.solvers.tails.scoring import TailScorer, risk_of, worst_point
from rgu_opt.solvers.tails.settings import TUNING
from rgu_opt.support.arrays import Floats, normalised, pure_at, spread, sums
from rgu_opt.support.clock import Clock, WorkClock

_NO_ROWS = np.empty(0)
_ROUGHLY = Gaps(1e-2, 1e-9)


def _store(search: Search) -> SlotStore:
    assert search.instance.tails is not None
    return SlotStore(1 if search.instance.rectangular else len(search.instance.tails.covering) + 2)


def _finer(gaps: Gaps, share: float = 0.5) -> Gaps:
    return Gaps(share * gaps.relative, share * gaps.absolute)


def _short_clock(search: Search, clock: Clock) -> Clock:
    """For a stage that finishes the result."""
    effort = TUNING.scoring_share * search.work_done.elapsed + RUN_TUNING.brief_seconds
    return WorkClock(effort, clock)


def scored_for_tails(search: Search, policy: Floats | Memories, clock: Clock) -> Scored:
    """Score every goal under a given policy, with or without memory."""
    given = (
        Scored(_NO_ROWS, [], memories=policy)
        if isinstance(policy, Memories)
        else Scored(policy, [])
    )
    scorer = TailScorer(search.instance, memories_of(search.instance, given), _store(search))
    gaps = _finer(search.gaps, RUN_TUNING.objective_scoring_gap)
    return given._replace(scores=scorer.run(gaps, clock))


class BudgetSearches:
    """The searches of one solve: on the set itself, or around it and inside it."""

    def __init__(self, search: Search) -> None:
        problem = search.instance.tails
        assert problem is not None
        self._search, self._problem, self._store = search, problem, _store(search)
        self.main = PolicySearch(problem.rectangular, problem.goals, self._store)
        self._heuristics = [self.main]
        self._point: Floats | None = None  # of shared parameters, at which the bound is taken
        self._inside = [self.main] * search.instance.rectangular
        self._scored: dict[PolicySearch, Memories] = {}  # the last policy of each that was scored
        if search.instance.model_names is not None:
            self._heuristics.append(PolicySearch(problem.nominal, problem.goals, self._store))

    def run(self, clock: Clock) -> None:
        search, turn, gaps = self._search, TUNING.first_turn, self._search.gaps
        gaps = gaps if search.instance.rectangular else _finer(gaps)
        while not (search.settled or clock.expired):
            waiting = [
                search
                for search in dict.fromkeys([*self._heuristics, *self._inside])
                if not (
                    search.is_finished
                    or search.lower == math.inf
                    or gaps.closed(search.value, search.lower)
                )
            ]
            if not waiting and self._inside:
                return
            for candidate in waiting:
                self._take_turn(candidate, gaps, WorkClock(turn, clock), clock)
            self._offer_from_models(WorkClock(turn * len(self._problem.covering), clock))
            turn *= RUN_TUNING.round_growth
            if not self._inside and (self.main.policy or not waiting or turn > 1):
                self._look_inside()

    def _take_turn(
        self, policy_search: PolicySearch, gaps: Gaps, turn: Clock, clock: Clock
    ) -> None:
        search, instance = self._search, self._search.instance
        while not (
            policy_search.is_finished
            or turn.expired
            or search.settled
            or gaps.closed(policy_search.value, policy_search.lower)
        ):
            policy_search.advance(clock)
            if (
                policy_search.policy is not None
                and [policy_search.timeline] == self._problem.covering
            ):
                kernel, pairs = (
                    instance.model.nominal_kernel,
                    zip(policy_search.levels, policy_search.proofs, strict=True),
                )
                choice = None if instance.model_names is None else np.ones(1)
                scores = [
                    Score(x, -math.inf, 0.0, kernel, TailGuarantee([p]), choice=choice)
                    for x, p in pairs
                ]
                search.adopt(Scored(_NO_ROWS, scores, memories=policy_search.policy))
            if policy_search in self._inside:
                level = risk_of(instance.objective.risk, [each.lower for each in self._inside], -1)
                if level > search.lower:
                    cases = [each.boxes.proof() for each in self._inside]
                    search.offer_bound(Bound(level, TailBound(cases, self._point)))
            search.report()
            if policy_search.lower == math.inf:
                return

    def _look_inside(self) -> None:
        main, problem = self.main, self._problem
        if main.policy is not None and problem.has_parameters:
            self._point = worst_point(self._search.instance, 0, main.policy, main.proofs[0])
        timelines = timelines_inside(problem, self._point)
        self._inside = [
            PolicySearch(timeline, problem.goals, self._store) for timeline in timelines
        ]

    def _offer_from_models(self, clock: Clock) -> None:
        """Score in every model the policies that are best for the mean, the hull and the worst."""
        search = self._search
        if search.instance.model_names is None:
            return
        worst = sorted(self._inside, key=lambda search: -search.lower)[:1]
        for candidate in (*self._heuristics, *worst):
            if (
                candidate.policy is not None
                and candidate.policy is not self._scored.get(candidate)
                and not search.over
            ):
                found = scored_for_tails(
                    search, candidate.policy, WorkClock(10 * clock.remaining + 1, clock.limit)
                )
                if found.scores[0].high < math.inf:
                    self._scored[candidate] = candidate.policy
                search.adopt(found)


class BudgetGridSearch(Stage):
    """Adds the total so far to the state, as a budget on a grid, and branches on the thresholds.

    The grid is refined where runs go. Constraints are priced, and kept by a mixture of policies.
    """

    name = "budget grid"

    def run(self, work: Work, clock: Clock) -> None:
        search, searches = work.search, work.state(BudgetSearches)
        if work.grids and not searches.main.grids:
            searches.main.grids = work.grids
        whole, search.clock = search.clock, clock
        try:
            with search.until_stalled() as outer:
                searches.run(outer)
        finally:
            search.clock = whole
        work.grids = searches.main.grids


class TailRescoring(Stage):
    """Scores the best policy on a grid of its own, which gives each goal its tightest level."""

    name = "rescoring"

    def is_due(self, search: Search) -> bool:
        return search.best is not None

    def run(self, work: Work, clock: Clock) -> None:
        search, best = work.search, work.search.best
        assert best is not None
        scores, policy = best.scores, memories_of(search.instance, best)
        # No policy that keeps the limits beats the bound, so nature attains that much at least.
        scores = [scores[0]._replace(attained=max(scores[0].attained, search.lower)), *scores[1:]]
        if search.bound and isinstance(proof := search.bound.proof, TailBound):
            choice = scores[0].choice
            scores[0] = scores[0]._replace(choice=proof.point if choice is None else choice)
        is_open = search.instance.constraints or not search.settled
        if not clock.expired and (is_open or not search.instance.rectangular):
            scorer = TailScorer(search.instance, policy, _store(search), scores)
            scores = scorer.run(_finer(search.gaps, 0.01), _short_clock(search, clock))
        search.best = best._replace(scores=scores)


class WithoutMemory(Stage):
    """Scores the best policy as it would be without its memory, to say what that memory gains."""

    name = "without memory"

    def is_due(self, search: Search) -> bool:
        return (
            search.best is not None
            and search.best.memories is not None
            and not search.clock.expired
        )

    def run(self, work: Work, clock: Clock) -> None:
        search, best, clock = work.search, work.search.best, _short_clock(work.search, clock)
        assert best is not None
        instance, levels = search.instance, []
        for policy in _forgetful(instance, best, clock.share(0.5)):
            scorer = TailScorer(instance, memories_of(instance, Scored(policy, [])), _store(search))
            found = Scored(policy, scorer.run(_finer(_ROUGHLY, 0.1), clock))
            verdicts = [
                score.meets(goal)
                for score, goal in zip(found.scores[1:], instance.constraints, strict=True)
            ]
            if False in verdicts:
                levels.append(math.inf)
            elif all(verdicts) and (_ROUGHLY.closed(*found.scores[0][:2]) or not clock.cut_short):
                levels.append(found.scores[0].high)
        search.without_memory = min(levels, default=None)


def _forgetful(instance: Instance, best: Scored, clock: Clock) -> list[Floats]:
    """The mean over the memories that runs reach, and its likeliest actions."""
    policy = best.memories
    assert instance.tails is not None and policy is not None
    stages, count, parts = instance.tails.stages, instance.model.state_count, []
    step = spread(policy.groups.step[policy.key // count], policy.start)
    flows = TailAnalysis(instance, best).flows(None, clock)
    for now, (stage, flow) in enumerate(zip(stages, flows, strict=True)):
        elsewhere = np.bincount(policy.row[step == now], policy.share[step == now], stage.row_count)
        by_row = sums(flow, stage.row_start)
        is_visited = spread(sums(by_row, stage.state_start) > 1e-200, stage.state_start)
        parts.append(normalised(np.where(is_visited, by_row, elsewhere), stage.state_start))
    mixed = np.concatenate(parts)
    pure = pure_at(mixed, instance.state_start)
    return [pure, mixed] if instance.constraints and (pure != mixed).any() else [pure]


class TailMembers(Stage):
    """Scores the members of the family. The one with the least bound is always refined next."""

    name = "members"

    def run(self, work: Work, clock: Clock) -> None:
        search, instance, store = work.search, work.search.instance, work.state(_store)
        assert instance.tails is not None
        space, count, gaps = instance.space, instance.space.members.shape[0], _finer(search.gaps)
        lows, highs = np.full((2, count, len(instance.goals)), np.nan)
        waiting, scorers = (
            [(-math.inf, 0, place) for place in range(count)],
            dict[int, TailScorer](),
        )
        bounds = [(-math.inf, 0, TailBound([], None))] * count
        while (
            waiting
            and not clock.expired
            and not gaps.closed(search.value, min(waiting[0][0], search.value))
        ):
            _, rounds, place = heapq.heappop(waiting)
            if place not in scorers:
                scorers[place] = TailScorer(
                    instance, instance.tails.without_memory(space.member(place)), store
                )
            scorer = scorers[place]
            undecided = [goal for goal in range(len(instance.goals)) if scorer.is_open(goal)]
            went_on = [
                scorer.goals[goal].advance(Gaps(0.0, 0.0) if goal else gaps, clock)
                for goal in (0, *undecided)
            ]
            scores = [goal.score() for goal in scorer.goals]
            highs[place], lows[place] = np.array([score[:2] for score in scores]).T
            search.adopt(Scored(space.member(place), scores))
            broken = next((goal for goal, score in enumerate(scores) if score.violation), 0)
            bounds[place] = (
                math.inf if broken else scores[0].attained,
                broken,
                scorer.goals[broken].lower_proof(),
            )
            if any(went_on) and bounds[place][0] < search.value:
                heapq.heappush(waiting, (bounds[place][0], rounds + 1, place))
            else:
                del scorers[place]
        search.members = MemberLevels(lows, highs, lows)
        proof = TailMemberBounds([bound[1:] for bound in bounds])
        search.offer_bound(Bound(min(bound[0] for bound in bounds), proof))
