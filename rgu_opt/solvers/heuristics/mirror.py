"""Mirror descent, for models too large for a linear program at each step.

    policy <- policy * exp(-step * sum over goals of price * share of the visits * advantage)

Each goal has its own worst kernel, and its own visits under it. The prices are those at which the
first-order levels keep the limits. All states move at once, however seldom they are visited, as in
the natural policy gradient (Kakade, 2001). A step is kept if it lowers an exact penalty.
"""

from collections.abc import Callable

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.heuristics.robust import RobustEvaluator, RobustPoint
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, maxima, normalised, pure_at, spread
from rgu_opt.support.clock import Clock, WorkClock


class MirrorOffers:
    """A mirror descent that offers its best policies to the search. It can be stopped and go on."""

    def __init__(self, search: Search, bellman: Bellman | None = None) -> None:
        self._search, self._descending, self._proving = search, 0.0, 0.0
        self._timer, self._offered = WorkClock(), np.zeros(0)
        self._descent = _MirrorDescent(
            search.instance, bellman or search.bellman, search.clock.limit, self._found
        )

    def _found(self, policy: Floats, level: float) -> bool:
        effort = TUNING.mirror_offer_effort * (self._descending + self._timer.elapsed)
        if level < self._search.value and self._proving <= effort:
            timer = WorkClock()
            self._offer(policy)
            self._proving += timer.elapsed
        return self._search.settled

    def _offer(self, policy: Floats) -> None:
        search = self._search
        search.offer(
            policy, search.clock.share(0.5) if search.instance.constraints else search.clock
        )

    def run(self, clock: Clock) -> Floats:
        """Return the last policy that was offered, or else the last iterate."""
        search, self._timer = self._search, WorkClock()
        best = self._descent.run(search.gap, clock)
        self._descending += self._timer.elapsed
        plain = normalised(best * (best > TUNING.mirror_dust), search.instance.state_start)
        for candidate in () if best is self._offered else (plain, best):
            if not search.over and (search.best is None or search.best.policy is not plain):
                self._offer(candidate)
        self._offered = best
        return plain


class RoundedOptimum:
    """A deterministic policy near the randomised optimum.

    The busiest states that randomise are fixed first, and the others then make up for it (a dive).
    """

    def __init__(self, search: Search) -> None:
        instance, self._gap = search.instance, max(search.gap, TUNING.rounding_gap)
        bellman = Bellman(instance.nature, instance.model)
        self._descent = _MirrorDescent(instance, bellman, search.clock.limit, lambda *_: False)

    def run(self, clock: Clock) -> Floats:
        """Stopped early, it rounds the policy as it is."""
        self._descent.run(self._gap, clock)
        return self._descent.dive(clock)


class _MirrorDescent:
    """`found` is given each policy that meets the limits, and beats those before."""

    def __init__(
        self,
        instance: Instance,
        bellman: Bellman,
        clock: Clock,
        found: Callable[[Floats, float], bool],
    ) -> None:
        """`found` returns True to end the descent."""
        self._evaluator = RobustEvaluator(instance.unrestricted, bellman, clock, TUNING.mirror_gap)
        self._found, self._free = found, np.ones(instance.model.row_count, dtype=bool)
        self._model, self._start = instance.model, instance.state_start
        self._aims = np.array([goal.aim for goal in instance.goals])
        self._best: Floats | None = None
        self._value, self._done = np.inf, False
        self._gains: list[float] = []  # of the last steps
        self._dives_left = TUNING.dive_rounds

    def _at(self, policy: Floats, clock: Clock) -> RobustPoint:
        levels = (point := self._evaluator.at(policy)).levels
        if levels[0] < self._value and (levels <= self._aims)[1:].all() and not clock.limit.expired:
            self._best, self._value, self._done = policy, levels[0], self._found(policy, levels[0])
        return point

    def _move_to(self, point: RobustPoint) -> None:
        """Per goal and row: the gradient, and the advantage times the goal's share of visits."""
        levels, goal = self._evaluator.cut_levels(None, point), self._evaluator.goal
        top = [
            np.where(goal == place, levels, -np.inf).argmax() for place in range(len(point.levels))
        ]
        visits, advantages = (array.T[top] for array in self._evaluator.first_order(point))
        shares = (visits + 1e-12) / (visits + 1e-12).sum(axis=1, keepdims=True)
        self._point, self._visits = point, visits.sum(axis=0)[self._start[:-1]]
        self._slopes, self._moves = (
            visits * advantages,
            shares / shares.sum(axis=0) * advantages * self._free,
        )

    def _stepped(self, logits: Floats, direction: Floats) -> Floats:
        logits = logits - direction
        logits = np.maximum(
            logits - spread(maxima(logits, self._start), self._start), -TUNING.logit_range
        )
        return normalised(np.exp(logits), self._start)

    def _priced(
        self, point: RobustPoint, slopes: Floats, moves: Floats, prices: Floats, room: Floats
    ) -> Floats:
        """The next policy. Each price in turn is moved until its constraint just holds."""
        logits = np.log(point.policy)
        for goal in list(range(1, len(prices))) * min(len(prices) - 1, TUNING.price_rounds):
            low, high, price = 0.0, np.inf, prices[goal] or self._least[goal]
            for _ in range(TUNING.price_bisections):
                prices[goal] = price
                if slopes[goal] @ self._stepped(logits, prices @ moves) > room[goal]:
                    low = price
                else:
                    high = price
                if high <= self._least[goal] or low >= self._most[goal] or high < 1.002 * low:
                    break
                price = 2 * low if high == np.inf else high / 2 if low == 0 else np.sqrt(low * high)
            prices[goal] = min(high, self._most[goal])
        return self._stepped(logits, prices @ moves)

    def _begin(self, clock: Clock) -> None:
        """From the uniform policy, which leads to better optima than a sharp one does."""
        self._move_to(self._at(self._model.uniform_policy(), clock))
        self._sizes = sizes = np.abs(self._slopes).sum(axis=1) / self._model.most_actions + 1e-100
        self._prices, self._step, self._errors = sizes[0] / sizes, 1 / sizes[0], 0 * sizes
        self._least, self._most, self._steps = 1e-6 * self._prices, 1e4 * self._prices, [self._step]
        self._gains = [np.inf] * TUNING.mirror_patience

    @np.errstate(all="ignore")
    def run(self, gap: float, clock: Clock) -> Floats:
        if not self._gains:
            self._begin(clock)
        while not (self._done or clock.expired) and np.isfinite(self._point.levels).all():
            self._gains = [*self._gains[1:], self._advance(clock)]
            self._done |= sum(self._gains) <= TUNING.mirror_gain * gap * abs(self._point.levels[0])
        return self._point.policy if self._best is None else self._best

    def _advance(self, clock: Clock) -> float:
        """One step, which is kept if it gains. Returns the gain."""
        point, slopes, prices = self._point, self._slopes, self._prices
        # From far outside, a step goes only part of the way.
        most = np.minimum.reduceat(slopes * self._free, self._start[:-1], axis=1).sum(axis=1)
        room = np.maximum(self._aims - point.levels - self._errors, most / 2)
        policy = self._priced(point, slopes, self._step * self._moves, prices, room)
        trial, predicted = self._at(policy, clock), point.levels + slopes @ policy
        before, hoped, reached = (
            reached[0] + 1.5 * prices[1:] @ np.maximum(reached - self._aims, 0.0)[1:]
            for reached in (point.levels, predicted, trial.levels)
        )
        self._errors = np.maximum(1.3 * (trial.levels - predicted), 0.0) + 1e-7 * self._sizes
        if reached < before:
            self._steps.append(self._step)
            self._step *= 1.5 if before - reached > 0.3 * (before - hoped) else 1.0
            self._move_to(trial)
            return float(before - reached)
        self._step, self._errors = self._step / 2, np.nan_to_num(self._errors) / 3
        return 0.0

    @np.errstate(all="ignore")
    def dive(self, clock: Clock) -> Floats:
        state, step = self._model.row_state, float(np.median(self._steps))
        for left in range(self._dives_left, 0, -1):
            policy, self._dives_left = self._point.policy, left
            mixing = self._visits * (1 - maxima(policy, self._start))
            order = np.argsort(-mixing)
            if clock.expired or not mixing.max() > 1e-6 * self._visits.sum():
                break
            count = 1 + int(
                np.searchsorted(
                    np.cumsum(mixing[order]), max(TUNING.dive_batch, 1 / left) * mixing.sum()
                )
            )
            fixed, pure = np.isin(state, order[:count]), pure_at(policy, self._start)
            self._free &= ~fixed
            self._move_to(
                self._at(
                    self._stepped(np.where(fixed, 100 * pure, np.log(policy)), 0 * policy), clock
                )
            )
            self._step = max(self._step, step)
            for _ in range(2):
                self._advance(clock)

        return pure_at(self._point.policy, self._start)
