"""From a descent against a list to a policy that is proved against the whole set.

A kernel that is worse than all members joins them, and the descent goes on (an exchange method:
Blankenship and Falk, 1976). Where a constraint's guarantee lies above its worst kernel, the descent
keeps that margin from the limit.
"""

import math

import numpy as np

from rgu_opt.problem.goals import relative_gap
from rgu_opt.proofs.scores import Score, Scored
from rgu_opt.solvers.heuristics.cut_descent import descend
from rgu_opt.solvers.heuristics.linear_model import Evaluated, Evaluator, Limits
from rgu_opt.solvers.heuristics.robust import RobustEvaluator
from rgu_opt.solvers.heuristics.swaps import kicked, swap
from rgu_opt.solvers.scoring.scorer import StoppingRule
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.trees.multi_model.members import Members
from rgu_opt.solvers.trees.multi_model.settings import TUNING
from rgu_opt.support.arrays import Floats, normalised
from rgu_opt.support.clock import Clock


class Incumbents:
    """Improves policies against the listed kernels, and offers them to the search."""

    def __init__(self, search: Search, members: Members) -> None:
        self._search, self._members, instance = search, members, search.instance
        # A descent against a few kernels of a rectangular set would exploit them.
        self._robust = instance.rectangular and not members.complete
        self._evaluator: Evaluator = members
        if self._robust:
            self._evaluator = RobustEvaluator(instance, search.bellman, search.clock.limit)
        self.last: Evaluated | None = None  # where the best descent ended, be it feasible or not
        self._error = 0.0 if members.complete or self._robust else 1.0  # of the last estimate
        self.be_patient(TUNING.first_proof_seconds)

    def be_patient(self, seconds: float) -> None:
        """With more time for each guarantee, the margins so far are too wide."""
        self._proof_seconds, self._margins = seconds, np.zeros(len(self._members.allowed))

    def promises(self, point: Evaluated, level: float) -> bool:
        return point.levels[0] < level and bool((point.levels <= self._members.allowed)[1:].all())

    def improve(self, policy: Floats | None, clock: Clock) -> Floats:
        """Return where the descent ended. Without a policy, it starts near the best so far."""
        search, evaluator, instance = self._search, self._evaluator, self._search.instance
        if policy is None:
            policy = normalised(
                search.random.exponential(size=instance.model.row_count) ** 3, instance.state_start
            )
            if instance.deterministic and self.last is not None:
                policy = kicked(evaluator, self.last.policy, search.random)
        policy = search.admissible(policy)
        for _ in range(TUNING.most_exchanges):
            limits, prices, value = Limits(instance, self._margins), None, search.value
            timer = clock.share(
                1 if self._members.complete or self._robust else TUNING.descent_share
            )
            if instance.deterministic:
                point = swap(evaluator, policy, limits, timer)
            else:
                point, prices = descend(
                    evaluator, policy, limits, max(search.gap, self._error), timer
                )
            if self._margins.any() and not limits.met(point):
                self._margins /= 4
                break
            self._note(point)
            rough, policy = self._error > search.gap, point.policy
            again = self.offer(point) or (rough and self._error <= search.gap)
            if search.best is not None and search.best.policy is policy:
                search.prices = prices
            # A margin that has done its work may be too wide.
            if self._margins.any() and search.value < value:
                again |= value - search.value > TUNING.exchange_gap * search.gap * abs(search.value)
                self._margins /= 4
            if not again or clock.expired or search.settled:
                break
        return policy

    def take_up(self, scored: Scored) -> None:
        """List the worst kernels of a policy that another stage has found."""
        if self.last is None or self.last.policy is not scored.policy:
            known = self._members.at(scored.policy).levels
            for goal, score in enumerate(scored.scores):
                if score.attained > known[goal] + self._slight(score, known[goal]):
                    self._members.add_worst(goal, scored.policy, score)
            self._note(self._evaluator.at(scored.policy))

    def _slight(self, score: Score, level: float) -> float:
        return score.roundoff + TUNING.exchange_gap * self._search.gap * abs(level)

    def _note(self, point: Evaluated) -> None:
        last, limits = self.last, Limits(self._search.instance)
        if last is not None and self._search.instance.region is not None:
            last = self._members.at(last.policy)
        if last is None or limits.rank(point) < limits.rank(last):
            self.last = point

    def offer(self, point: Evaluated, thoroughly: bool = False) -> bool:
        """True if a descent would now end elsewhere, as the list or a margin has changed."""
        search, best = self._search, self._search.best
        self._error = 0.0
        if not self.promises(point, search.value - (2 * best.scores[0].roundoff if best else 0)):
            return False
        if self._members.complete:
            search.offer(point.policy, search.clock)
            if search.best is not best:
                self._note(point)
            return False
        scores = self.score(point.policy, math.inf if thoroughly else self._proof_seconds)
        known = self._members.at(point.policy).levels if self._robust else point.levels
        changed = [
            self._exchange(point.policy, known[goal], goal, score)
            for goal, score in enumerate(scores)
        ]
        if not self._robust:
            self._error = min(
                TUNING.error_factor * relative_gap(scores[0].attained, point.levels[0]), 1.0
            )
        elif search.best is not best:
            self._note(self._evaluator.at(point.policy))
        return any(changed)

    def score(self, policy: Floats, seconds: float) -> list[Score]:
        """It is kept if it is better. Each constraint's proof may branch for so many seconds."""
        search, goals = self._search, self._search.instance.goals
        scorers, scores = [search.scorer(goal, policy) for goal in goals], []
        for place, (goal, scorer) in enumerate(zip(goals, scorers, strict=True)):
            scores.append(scorer.run(StoppingRule(search.gap), search.random, search.clock, False))
            if place and scores[-1].meets(goal) is None:
                stop = StoppingRule(0.0, goal.allowed, goal.allowed)
                scores[-1] = scorer.run(stop, search.random, search.clock.share(0.2, seconds))
        if all(score.meets(goal) for score, goal in zip(scores[1:], goals[1:], strict=True)):
            search.keep(policy, scores, scorers[0])
        return scores

    def _exchange(self, policy: Floats, known: float, goal: int, score: Score) -> bool:
        unmet = goal > 0 and not score.high <= self._members.allowed[goal]
        slight = self._slight(score, 0.0 if unmet else known)
        added = score.attained > known + slight and self._members.add_worst(goal, policy, score)
        if not (unmet and score.high < math.inf):
            return added and not (goal or self._robust)
        if self._robust and self._search.instance.is_piecewise_linear:
            return False
        # The exchange alone would reach the limit from outside, and only in the end.
        margin = TUNING.margin_share * (score.high - known)
        if not added or score.attained <= self._members.allowed[goal]:
            margin = max(margin + score.high - score.attained, 1.5 * self._margins[goal])
        self._margins[goal] = margin
        return True
