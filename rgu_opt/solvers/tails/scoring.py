"""A given policy's worst case: the same search as for the best policy, on that policy's graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from rgu_opt.bellman.tails.backup import SlotStore
from rgu_opt.bellman.tails.passes import GridPasses, GridValues
from rgu_opt.bellman.tails.runs import Runs
from rgu_opt.checker.tails.claims import timelines_inside
from rgu_opt.checker.tails.levels import StartValues, budgets_for, goal_level
from rgu_opt.checker.tails.lookups import Payoff, ValueTable
from rgu_opt.model.risk import Risk
from rgu_opt.oracles.compiled.region import highest_points
from rgu_opt.policies.controller import Controller
from rgu_opt.policies.memories import GivenPolicy, Memories
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.tails.goals import EXCESS, TailGoals
from rgu_opt.problem.tails.product import RunGraph, policy_product
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.proofs.scores import Score
from rgu_opt.proofs.tails import TailBound, TailGuarantee, ThresholdGuarantee
from rgu_opt.results.outcome import CONVERGED, Gaps
from rgu_opt.solvers.tails.search import ThresholdSearch, is_accepted
from rgu_opt.solvers.tails.settings import TUNING
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock, WorkClock

_JUST_BELOW = 2.0**-10  # of a whole unit
_PROBED = Gaps(0.03, 0.0)  # from this gap on, a guarantee shows which parameters hurt


class ScoringSearch(ThresholdSearch):
    """Bounds one goal under one policy. `proof` is that of `value`."""

    def __init__(
        self,
        timeline: Timeline,
        goals: TailGoals,
        policy: Memories,
        product: RunGraph,
        store: SlotStore,
    ) -> None:
        super().__init__(timeline, goals, product, store)
        self.proof: ThresholdGuarantee | None = None
        self._upper: StartValues | None = None
        if policy.total == goals.total and goals.terms:
            self._remembered = policy.budget
            if len(goals.terms) == 1 and goals.terms[0].threshold is None:
                self.thresholds = policy.budget[policy.first.argmax()][None]

    def _payments(self, thresholds: Floats) -> Floats:
        found = np.zeros((len(thresholds), len(self.goals.rows), 1))
        found[:, -1, 0] = 1e20 if self._upper is None else self._upper.at_thresholds(thresholds)
        return found

    def _take(self, upper: GridValues, prices: Floats, thresholds: Floats, clock: Clock) -> None:
        if prices[-1] != 1 or upper.start is None:
            return
        self._upper = upper.start
        pairs = zip(thresholds, upper.start.at_thresholds(thresholds).tolist(), strict=True)
        levels = [goal_level(self.goals, *pair) for pair in pairs]
        if (level := min(levels)) < self.value and is_accepted(self.passes, upper, clock):
            self.value, self.thresholds = level, thresholds[levels.index(level)]
            self.proof = ThresholdGuarantee(self.thresholds, upper.proof(self.timeline.loops))


def risk_of(risk: Risk, levels: Sequence[float], side: int) -> float:
    """Combine the levels of several timelines, rounded to the side."""
    if math.inf in levels:
        return math.inf
    if risk.weights is None:
        return max(levels)
    return float(risk.exactly(levels)) + side * 1e-14 * max(
        map(abs, np.nan_to_num(levels, neginf=0.0))
    )


def worst_runs(
    timeline: Timeline, goals: TailGoals, policy: Memories, proof: ThresholdGuarantee
) -> Runs:
    """Return the policy's runs under the strategy of nature that its guarantee allows for.

    Among whole totals, a run that ends just at the threshold counts too, or nature would let it go.
    """
    product, (offsets, grids, values) = policy_product(timeline, policy), proof.upper
    lowered = offsets - _JUST_BELOW * goals.total.is_whole * (goals.pays == EXCESS)
    payoff = Payoff.of(goals, np.eye(len(goals.rows))[-1], lowered)
    guess = None if values is None else ValueTable(*grids[0], values)
    upper = GridPasses(timeline, product, SlotStore()).run(grids, payoff, 1, Clock(), guess)
    budget = budgets_for(proof.thresholds[None], offsets, payoff.ending.weights > 0, 1)[0]
    return Runs(timeline, product, upper if upper and upper.start else None, float(budget))


def worst_point(
    instance: Instance, goal: int, policy: Memories, proof: ThresholdGuarantee
) -> Floats | None:
    """Return the shared parameters that do most of what nature does if each step may differ."""
    problem, shared = instance.tails, instance.parameters
    if problem is None or shared is None or len(set(problem.natures)) > 1:
        return None
    runs = worst_runs(problem.rectangular, problem.goals.alone(goal), policy, proof)
    discount = instance.model.criterion.discount if runs.timeline.loops else 1.0
    slopes = shared.pull_back(
        shared.start, reduce(np.add, (gains for _, gains in runs.flows(discount, Clock())))
    )
    return highest_points(shared.region, slopes[None])[0]


class GoalScorer:
    """One goal under one policy, on all the timelines that its risk needs."""

    def __init__(self, scorer: TailScorer, goal: int, known: Score | None) -> None:
        problem, self._scorer, self._goal = scorer.problem, scorer, goal
        self._goals, self._risk = problem.goals.alone(goal), scorer.instance.goals[goal].risk
        self._known = known
        self._point: Floats | None = None
        self._covering, self._inside = list[ScoringSearch](), list[ScoringSearch]()

    def _search(self, timeline: Timeline) -> ScoringSearch:
        scorer = self._scorer
        return ScoringSearch(
            timeline, self._goals, scorer.policy, scorer.product(timeline), scorer.store
        )

    @property
    def high(self) -> float:
        found = risk_of(self._risk, [search.value for search in self._covering] or [math.inf], 1)
        return found if self._known is None else min(found, self._known.high)

    @property
    def proved_low(self) -> float:
        levels = [min(search.lower, search.value) for search in self._inside]
        return risk_of(self._risk, levels, -1) if levels and math.inf not in levels else -math.inf

    @property
    def low(self) -> float:
        return max(self.proved_low, -math.inf if self._known is None else self._known.attained)

    def advance(self, gaps: Gaps, clock: Clock) -> bool:
        """Make a round where the interval is widest. False if no round would help."""
        if gaps.closed(self.high, self.low):
            return False
        if not self._covering:
            problem = self._scorer.problem
            self._covering = [self._search(timeline) for timeline in problem.covering]
            self._inside = [] if problem.has_parameters else self._covering
        first, values = self._covering[0], np.array([search.value for search in self._covering])
        counted = self._risk.worst_weights(np.nan_to_num(values)) > 0
        searches = [
            search
            for search, counts in zip(self._covering, counted, strict=True)
            if counts or search.value == math.inf
        ]
        if (
            not self._inside
            and first.proof is not None
            and (
                first.is_finished
                or _PROBED.closed(first.value, first.lower)
                or gaps.closed(first.value, first.lower)
            )
        ):
            scorer = self._scorer
            self._point = worst_point(scorer.instance, self._goal, scorer.policy, first.proof)
            self._inside = [self._search(timelines_inside(scorer.problem, self._point)[0])]
        searches += self._inside * (self._inside is not self._covering)
        if not (
            searches := [
                search
                for search in searches
                if not (search.is_finished or gaps.closed(search.value, search.lower))
            ]
        ):
            return False
        max(
            searches, key=lambda search: (search.value == math.inf, search.value - search.lower)
        ).advance(clock)
        return True

    def lower_proof(self) -> TailBound:
        return TailBound(
            [search.boxes.proof() for search in self._inside]
            or [None] * len(self._scorer.problem.covering),
            self._point,
        )

    def score(self) -> Score:
        instance, high, low = self._scorer.instance, self.high, self.low
        proofs = [search.proof for search in self._covering if search.proof is not None]
        proof = (
            self._known.proof if self._known and self._known.high == high else TailGuarantee(proofs)
        )
        breach = (
            self.lower_proof()
            if self._goal and self.proved_low > instance.goals[self._goal].allowed
            else None
        )
        choice = self._known.choice if self._known and self._point is None else self._point
        if instance.model_names is not None:
            levels = np.nan_to_num([search.value for search in self._covering] or [0.0])
            choice = self._risk.worst_weights(levels)
            choice = self._known.choice if self._known and self._known.high == high else choice
        kernel = instance.model.nominal_kernel
        return Score(high, min(low, high), 0.0, kernel, proof, breach, None, choice)


class TailScorer:
    """All the goals under one policy. `known` are scores that are proved already."""

    def __init__(
        self, instance: Instance, policy: Memories, store: SlotStore, known: Sequence[Score] = ()
    ) -> None:
        assert instance.tails is not None
        self.instance, self.problem, self.policy, self.store = (
            instance,
            instance.tails,
            policy,
            store,
        )
        self._products: dict[Timeline, RunGraph] = {}
        self.goals = [
            GoalScorer(self, goal, known[goal] if known else None)
            for goal in range(len(instance.goals))
        ]

    def product(self, timeline: Timeline) -> RunGraph:
        if timeline not in self._products:
            self._products[timeline] = policy_product(timeline, self.policy)
        return self._products[timeline]

    def is_open(self, goal: int) -> bool:
        """Whether a constraint is neither proved nor disproved."""
        scorer = self.goals[goal]
        return bool(goal) and scorer.low <= self.instance.goals[goal].allowed < scorer.high

    def run(self, gaps: Gaps, clock: Clock) -> list[Score]:
        """Close each goal's interval, and decide each constraint. The goals take turns."""
        waiting = list(range(len(self.goals)))
        while waiting and not clock.expired:
            waiting = [
                goal
                for goal in waiting
                if self.goals[goal].advance(Gaps(0.0, 0.0) if self.is_open(goal) else gaps, clock)
            ]
        return [goal.score() for goal in self.goals]


def levels_on(
    instance: Instance, timelines: Sequence[Timeline], policy: GivenPolicy, clock: Clock
) -> Floats:
    """Return each goal's level on each timeline. It is NaN where no estimate was close."""
    problem, store = instance.tails, SlotStore(len(timelines))
    assert problem is not None and not isinstance(policy, Controller)
    memories = policy if isinstance(policy, Memories) else problem.without_memory(policy)
    levels = np.full((len(timelines), len(instance.goals)), math.nan)
    for place, timeline in enumerate(timelines):
        product = policy_product(timeline, memories)
        for goal in range(len(instance.goals)):
            search = ScoringSearch(timeline, problem.goals.alone(goal), memories, product, store)
            turn = WorkClock(TUNING.work_for_a_model, clock.share(2 / (len(levels) - place)))
            while not (
                search.is_finished or turn.expired or CONVERGED.closed(search.value, search.lower)
            ):
                search.advance(turn)
            levels[place, goal] = (
                search.value
                if _PROBED.closed(search.value, search.lower)
                or CONVERGED.closed(search.value, search.lower)
                else math.nan
            )
    return levels
