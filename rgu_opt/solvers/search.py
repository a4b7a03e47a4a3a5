"""One run's best policy and best bound. Every stage reports to it, and it does the proving."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.problem.goals import Goal, relative_gap
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.parts import LagrangianBound
from rgu_opt.proofs.scores import BestLevel, Bound, Score, Scored
from rgu_opt.results.outcome import Gaps, MemberLevels, Progress, StageStatistics, Stop
from rgu_opt.solvers.scales import Scales
from rgu_opt.solvers.scoring.registry import scoring_of
from rgu_opt.solvers.scoring.scorer import PolicyScoring, Scorer, StoppingRule
from rgu_opt.solvers.scoring.shared import SharedScoring
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stall import Stall
from rgu_opt.support.arrays import Bools, Floats, pure_at
from rgu_opt.support.clock import Clock, WorkClock


class Search:
    """Scores the policies that stages offer, and keeps the best one and the best bound."""

    def __init__(
        self,
        instance: Instance,
        seconds: float,
        gaps: Gaps,
        seed: int,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        nature, self.random = instance.nature, np.random.default_rng(seed)
        if instance.deterministic and nature.rectangular:
            nature = DeterministicNature(nature.as_rectangular())
        self._bellman = Bellman(nature, instance.model) if nature.rectangular else None
        self.shared = SharedScoring(instance)  # unused if the set is rectangular
        self.instance, self.clock, self.scales = instance, Clock(seconds), Scales(instance)
        self.gaps, self.gap = gaps, gaps.relative
        self.best: Scored | None = None
        self.bound: Bound | None = None
        self.enough = -math.inf  # a value that meets the gap, by a bound that is known elsewhere
        self.weights = np.eye(len(instance.goals))[0]  # of the goals, in the best Lagrangian
        self.prices: Floats | None = None  # per goal
        self.unrestricted: Bound | None = None  # beside a class: the bound on all policies
        self.hints: list[Floats] = []  # policies to start from
        self.members: MemberLevels | None = None  # of a family of policies
        self.with_memory: float | None = None  # about what a policy with memory reaches
        self.without_memory: float | None = None  # beside a tail: what forgetting the total costs
        self.alone: list[BestLevel] | None = None  # per constraint, if no policy meets them all
        self.work_done, self._timer = WorkClock(), Clock()  # both since the run began
        self.statistics: dict[str, StageStatistics] = {}
        self.may_stall = self.stalled = False  # whether a gap that stops falling ends the rounds
        self._stall: Stall | None = None
        # The policies that may yet turn out best, once their objective is scored more exactly.
        self._contenders: list[tuple[Scored, Scorer]] = []
        self._progress, self._reported = progress, 0.0
        self.history: list[dict[str, Any]] = []  # a method's own record of its iterations
        self._trace: list[Progress] = []

    def sibling(self, clock: Clock, alone: int | None = None) -> Search:
        """A search that starts from nothing: of the same problem, or for one goal `alone`."""
        other = copy.copy(self)
        other.clock, other.best, other.bound = clock, None, None
        other._contenders, other.history, other.statistics = [], [], {}
        other.may_stall, other._stall = self.may_stall and alone is None, None
        if alone is not None:
            other.instance, other.weights = (
                replace(self.instance.alone(alone), adaptive=False),
                np.ones(1),
            )
            other._bellman = self._bellman and self._bellman.under(other.instance.model)
            other.shared, other.hints = SharedScoring(other.instance), []
            other._progress, other._trace, other.scales = None, [], Scales(other.instance)
            other.enough = -math.inf
            other.gaps = self.gaps._replace(absolute=0.0)  # that one is in the objective's units
        return other

    def among_all(self, clock: Clock, gap: float) -> Search:
        """A silent search among all policies, whatever this one's class."""
        other = Search(self.instance.unrestricted, 0.0, self.gaps._replace(relative=gap), 0, None)
        other.clock, other.shared = clock, self.shared
        return other

    def among_rows(self, rows: Bools, clock: Clock) -> Search:
        """A silent sibling, whose descents play no other rows."""
        other = self.sibling(clock)
        other._progress, other._trace = None, []
        if self._bellman is not None:  # no other descent asks which rows it may play
            other.scales = self.scales.keeping(rows, clock)
        return other

    @property
    def bellman(self) -> Bellman:
        """Of a rectangular set only."""
        assert self._bellman is not None
        return self._bellman

    @property
    def feasible(self) -> bool:
        """Only a method that returns a policy of its own can hold one that is not."""
        return self.best is not None and self.best.meets(self.instance.constraints)

    @property
    def value(self) -> float:
        return math.inf if self.best is None else self.best.scores[0].high

    @property
    def lower(self) -> float:
        return -math.inf if self.bound is None else self.bound.value

    @property
    def reached_gap(self) -> float:
        return relative_gap(self.value, self.lower) if self.feasible else math.inf

    @property
    def settled(self) -> bool:
        return self.lower == math.inf or (
            self.feasible
            and (self.value <= self.enough or self.gaps.closed(self.value, self.lower))
        )

    @property
    def over(self) -> bool:
        return self.settled or self.clock.expired

    def why_stopped(self, converged: bool) -> Stop:
        if converged:
            return "converged"
        if self.clock.interrupted:
            return "interrupted"
        if self.stalled and not self.clock.expired:
            return "stalled"
        return "time limit" if self.clock.expired or self.clock.cut_short else "method finished"

    @contextmanager
    def until_stalled(self) -> Iterator[Clock]:
        """Yield the run's clock. If the run may stall, a gap that stops falling expires it."""
        if not self.may_stall:
            yield self.clock
            return
        self._stall = stall = Stall(self.clock, self.instance.model.entry_count)
        self.report()
        yield stall.clock
        self.stalled, self._stall = stall.clock.expired, None

    def offer_bound(self, bound: Bound) -> None:
        if bound.value > self.lower:
            self.bound = bound
            if isinstance(bound.proof, LagrangianBound):
                goals, weights, _ = zip(*bound.proof.tangents, strict=True)
                self.weights = np.bincount(goals, weights, len(self.weights))
        self.report()

    def scoring(self, policy: Floats) -> PolicyScoring:
        return scoring_of(self.instance, policy, self._bellman, self.shared)

    def scorer(self, goal: Goal, policy: Floats) -> Scorer:
        return self.scoring(policy).scorer(goal)

    def admissible(self, policy: Floats) -> Floats:
        """The policy, or a near one among those that count."""
        instance = self.instance
        if instance.policy_class is None:
            return pure_at(policy, instance.state_start) if instance.deterministic else policy
        inside = instance.first_outside(policy) is None
        return policy if inside else instance.space.rounded(policy, instance.deterministic)

    def offer(
        self,
        policy: Floats,
        clock: Clock,
        known: Mapping[int, Score] | None = None,
        score_all: bool = False,
    ) -> list[Score]:
        """Keep the policy if it is proved feasible and better. Returns its constraints' scores.

        `known` has the scores that some of the goals already have. Unless it must `score_all`, it
        stops at the first constraint that is not met.
        """
        policy = self.admissible(policy)
        scores, constraints, feasible = [], self.instance.constraints, True
        for place, goal in enumerate(constraints, 1):
            if known and place in known and known[place].meets(goal):
                scores.append(known[place])
                continue
            stop = StoppingRule(
                self.gap * TUNING.constraint_scoring_gap,
                low_enough=goal.allowed,
                too_high=goal.allowed,
            )
            scores.append(
                self.scorer(goal, policy).run(
                    stop, self.random, clock.share(TUNING.constraint_scoring_share)
                )
            )
            feasible = feasible and bool(scores[-1].meets(goal))
            if not (feasible or score_all):
                break
        if feasible:
            scorer = self.scorer(self.instance.objective, policy)
            stop = StoppingRule(
                self.gap * TUNING.objective_scoring_gap,
                too_high=self.value,
                report=lambda *_: self.report(),
            )
            score = scorer.run(stop, self.random, clock, branching=False)
            self._keep(Scored(policy, [score, *scores]), scorer)
        self.report()
        return scores

    def keep(self, policy: Floats, scores: list[Score], scorer: Scorer) -> None:
        """As `offer`, for a policy that is proved feasible. `scorer` is its objective's."""
        self._keep(Scored(policy, scores), scorer)
        self.report()

    def adopt(self, scored: Scored) -> None:
        """Keep a policy that is scored already, if it is feasible and better."""
        better = not self.feasible or scored.scores[0].high < self.value
        if better and scored.scores[0].high < math.inf and scored.meets(self.instance.constraints):
            self.best = scored

    def rescale(self) -> None:
        """Measure the objective by what the best policy meets in its worst case."""
        assert self.best is not None
        worst = self.bellman.occupancy(self.best.policy, self.best.scores[0].kernel)
        self.scales.learn(0, lambda total: total.magnitudes().value(worst), self.value)

    def _keep(self, scored: Scored, scorer: Scorer) -> None:
        if self.value >= scored.scores[0].high < math.inf:
            self.best = scored
        rivals = [pair for pair in self._contenders if pair[1] is not scorer] + [(scored, scorer)]
        rivals.sort(key=lambda pair: pair[0].scores[0].attained)
        hopeful = [pair for pair in rivals if pair[0].scores[0].attained < self.value]
        leader = [pair for pair in hopeful[TUNING.contenders :] if pair[0] is self.best]
        self._contenders = hopeful[: TUNING.contenders] + leader

    def _next_to_score(self, done: set[Scorer]) -> tuple[Scored, Scorer] | None:
        """The policy that may turn out best, unless the best one's proof has far more to gain.

        A new policy's proof starts from nothing, so a slight advantage is not worth the change.
        """
        first = self._contenders[0]
        for scored, scorer in self._contenders:
            high, attained = scored.scores[0][:2]
            advantage = attained - first[0].scores[0].attained
            worth_more = high - attained > TUNING.contender_advantage * advantage
            if scored is self.best and scorer not in done and worth_more:
                return scored, scorer
        return None if first[1] in done else first

    def refine_scores(self, clock: Clock) -> None:
        """Close the interval between `attained` and `value`, for the most promising policy."""
        done: set[Scorer] = set()
        enough = self.lower + 0.5 * self.gap * abs(self.lower) if self.bound else -math.inf
        while self._contenders and not (clock.expired or self.settled):
            if (chosen := self._next_to_score(done)) is None:
                return
            scored, scorer = chosen
            done.add(scorer)
            stop = StoppingRule(
                self.gap * TUNING.objective_scoring_gap,
                low_enough=enough,
                too_high=self.value,
                report=lambda attained, high: self.report(value=min(high, self.value)),
            )
            score = scorer.run(stop, self.random, clock)
            if self.best is not None and self.best.policy is scored.policy:
                self.best = None  # its proof has grown, so the old score no longer matches it
            self._keep(Scored(scored.policy, [score, *scored.scores[1:]]), scorer)

    def finish_scoring(self) -> None:
        """Score the best policy a little further, for more digits."""
        for scored, scorer in self._contenders:
            if scored is self.best:
                score = scorer.run(
                    StoppingRule(TUNING.finest_gap),
                    self.random,
                    WorkClock(
                        min(
                            TUNING.finest_gap_seconds,
                            max(self.work_done.elapsed, TUNING.brief_seconds),
                        ),
                        self.clock,
                    ),
                )
                self.best = Scored(scored.policy, [score, *scored.scores[1:]])
                self._keep(self.best, scorer)
                return

    def _now(self, value: float, bound: float) -> Progress:
        gap = relative_gap(value, bound) if math.isfinite(value - bound) else None
        sign = self.instance.objective.sign
        high, low = (sign * end if math.isfinite(end) else None for end in (value, bound))
        return Progress(self._timer.elapsed, high, low, gap)

    def report(self, value: float | None = None, bound: float | None = None) -> None:
        """Tell the user of the best value and bound, or of those that work in hand will prove."""
        value = self.value if value is None else value
        bound = self.lower if bound is None else bound
        if self._stall is not None:
            self._stall.observe(value - bound)
        now = self._now(value, bound)
        last = self._trace[-1] if self._trace else Progress(0.0, None, None, None)
        if now[1:] != last[1:] and now.seconds > TUNING.history_spacing * last.seconds:
            self._trace.append(now)
        if (
            self._progress is not None
            and now.seconds >= self._reported + TUNING.seconds_between_reports
        ):
            self._reported = now.seconds
            self._progress(now)

    def final_trace(self) -> list[dict[str, Any]]:
        return [point._asdict() for point in (*self._trace, self._now(self.value, self.lower))]
