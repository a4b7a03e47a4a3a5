"""From a descent against a family to a policy that is proved against the whole set.

A kernel that is worse than all members joins them, and the descent goes on (an exchange method:
Blankenship and Falk, 1976). Where a constraint's guarantee lies above its worst kernel, the descent
keeps that margin from the limit.
"""

import math

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.problem import relative_gap
from rgu_opt.proofs.scores import Score
from rgu_opt.solvers.multi_model.cuts import Members, Point
from rgu_opt.solvers.multi_model.descent import Limits, descend
from rgu_opt.solvers.multi_model.settings import TUNING
from rgu_opt.solvers.multi_model.swaps import swap
from rgu_opt.solvers.scoring.scorer import StoppingRule
from rgu_opt.solvers.search import Search


class Incumbents:
    def __init__(self, search: Search, members: Members) -> None:
        self._search, self._members = search, members
        self.last: Point | None = None  # where the best descent ended, be it feasible or not
        self._error = 0.0 if members.complete else 1.0  # relative, of the family's last estimate
        self.be_patient(TUNING.first_proof_seconds)

    def be_patient(self, seconds: float) -> None:
        """With more time for each guarantee, the margins so far are too wide."""
        self._proof_seconds, self._margins = seconds, np.zeros(len(self._members.allowed))

    def promises(self, point: Point, level: float) -> bool:
        return point.levels[0] < level and bool((point.levels <= self._members.allowed)[1:].all())

    def improve(self, policy: Floats, clock: Clock) -> None:
        search, members = self._search, self._members
        for _ in range(TUNING.most_exchanges):
            limits, prices, value = Limits(members, self._margins), None, search.value
            timer = clock.share(1 if members.complete else TUNING.descent_share)
            if search.instance.deterministic:
                point = swap(members, policy, limits, timer)
            else:
                point, prices = descend(
                    members, policy, limits, max(search.gap, self._error), timer
                )
            if self._margins.any() and not limits.met(point):
                self._margins /= 4
                return
            plain = Limits(members, 0 * self._margins)
            if self.last is None or plain.rank(point) < plain.rank(members.at(self.last.policy)):
                self.last = point
            rough, policy = self._error > search.gap, point.policy
            again = self.offer(point) or (rough and self._error <= search.gap)
            if search.best is not None and search.best.policy is policy:
                search.prices = prices
            # A margin that has done its work may be too wide.
            if self._margins.any() and search.value < value:
                again |= value - search.value > TUNING.exchange_gap * search.gap * abs(search.value)
                self._margins /= 4
            if not again or clock.expired or search.settled:
                return

    def offer(self, point: Point) -> bool:
        """True if the family or a margin has changed."""
        search, best, goals = self._search, self._search.best, self._search.instance.goals
        self._error = 0.0
        if not self.promises(point, search.value - (2 * best.scores[0].roundoff if best else 0)):
            return False
        if self._members.complete:
            search.offer(point.policy, search.clock)
            return False
        scorers, scores = [search.scorer(goal, point.policy) for goal in goals], []
        for place, (goal, scorer) in enumerate(zip(goals, scorers, strict=True)):
            scores.append(scorer.run(StoppingRule(search.gap), search.random, search.clock, False))
            if place:
                stop = StoppingRule(0.0, goal.allowed, goal.allowed)
                scores[-1] = scorer.run(
                    stop, search.random, search.clock.share(0.5, self._proof_seconds)
                )
        if all(own.meets(goal) for own, goal in zip(scores[1:], goals[1:], strict=True)):
            search.keep(point.policy, scores, scorers[0])
        self._error = min(
            TUNING.error_factor * relative_gap(scores[0].attained, point.levels[0]), 1.0
        )
        return (
            sum(self._exchange(point.levels[goal], goal, own) for goal, own in enumerate(scores))
            > 0
        )

    def _exchange(self, known: float, goal: int, score: Score) -> bool:
        unmet = goal > 0 and not score.high <= self._members.allowed[goal]
        slight = score.roundoff + TUNING.exchange_gap * self._search.gap * abs(known) * (not unmet)
        added = score.attained > known + slight and self._members.add_worst(score)
        if not (unmet and score.high < math.inf):
            return added and not goal
        # The exchange alone would reach the limit from outside, and only in the end.
        margin = TUNING.margin_share * (score.high - known)
        if not added or score.attained <= self._members.allowed[goal]:
            margin = max(margin + score.high - score.attained, 1.5 * self._margins[goal])
        self._margins[goal] = margin
        return True
