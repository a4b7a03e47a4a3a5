"""Mirror descent, for models too large for a linear program at each step.

    policy <- policy * exp(-step * sum over goals of price * share of the visits * advantage)

Each goal has its own worst kernel, and its own visits under it. The prices are those at which the
first-order levels keep the limits. All states move at once, however seldom they are visited, as in
the natural policy gradient (Kakade, 2001). A step is kept if it lowers an exact penalty.
"""

from collections.abc import Callable

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, maxima, normalised, spread
from rgu_opt.problem import Instance
from rgu_opt.solvers.first_order.robust import RobustEvaluator, RobustPoint
from rgu_opt.solvers.first_order.settings import TUNING
from rgu_opt.solvers.search import Search


def descend_by_mirror(search: Search, bellman: Bellman, policy: Floats, clock: Clock) -> Floats:
    """It offers its best policies, and returns the last of them, or where it has ended."""
    timer, proving = Clock(), 0.0

    def found(own: Floats, level: float) -> bool:
        nonlocal proving
        if level < search.value and proving <= TUNING.mirror_offer_effort * timer.elapsed:
            proving -= timer.elapsed
            search.offer(own, search.clock.share(TUNING.mirror_offer_effort))
            proving += timer.elapsed
        return search.settled

    best = mirror_optimum(search.instance, bellman, policy, search.gap, clock, found)
    plain = normalised(best * (best > TUNING.mirror_dust), search.instance.state_start)
    for own in plain, best:
        if not search.over and (search.best is None or search.best.policy is not plain):
            search.offer(own, search.clock.share(TUNING.mirror_offer_effort))
    return plain


def mirror_optimum(
    instance: Instance,
    bellman: Bellman,
    policy: Floats,
    gap: float,
    clock: Clock,
    found: Callable[[Floats, float], bool] = lambda policy, level: False,
) -> Floats:
    """Among all policies, whatever the instance's class."""
    with np.errstate(all="ignore"):
        return _MirrorDescent(
            RobustEvaluator(instance.unrestricted, bellman, clock, TUNING.mirror_gap), found
        ).run(policy, gap, clock)


class _MirrorDescent:
    """`found` is given each policy that meets the limits, and beats those before."""

    def __init__(self, evaluator: RobustEvaluator, found: Callable[[Floats, float], bool]) -> None:
        """`found` returns True to end the descent."""
        self._evaluator, self._found, instance = evaluator, found, evaluator.instance
        self._model, self._start = instance.model, instance.state_start
        self._aims = np.array([goal.aim for goal in instance.goals])
        self._best: Floats | None = None
        self._value, self._done = np.inf, False

    def _at(self, policy: Floats, clock: Clock) -> RobustPoint:
        levels = (point := self._evaluator.at(policy)).levels
        if levels[0] < self._value and (levels <= self._aims)[1:].all() and not clock.expired:
            self._best, self._value, self._done = policy, levels[0], self._found(policy, levels[0])
        return point

    def _slopes(self, point: RobustPoint) -> tuple[Floats, Floats]:
        """(goals, rows): the gradients, and the advantages times the goals' shares of visits."""
        levels, goal = self._evaluator.cut_levels(None, point), self._evaluator.goal
        top = [np.where(goal == own, levels, -np.inf).argmax() for own in range(len(point.levels))]
        visits, advantages = (own.T[top] for own in self._evaluator.first_order(point))
        shares = (visits + 1e-12) / (visits + 1e-12).sum(axis=1, keepdims=True)
        return visits * advantages, shares / shares.sum(axis=0) * advantages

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

    def run(self, policy: Floats, gap: float, clock: Clock) -> Floats:
        policy = self._stepped(
            np.log(policy + TUNING.first_blur / self._model.most_actions), 0 * policy
        )
        point = self._at(policy, clock)
        slopes, moves = self._slopes(point)
        sizes = np.abs(slopes).sum(axis=1) / self._model.most_actions + 1e-100
        prices, step, errors = sizes[0] / sizes, 1 / sizes[0], np.zeros(len(sizes))
        self._least, self._most, gains = (
            1e-6 * prices,
            1e4 * prices,
            [np.inf] * TUNING.mirror_patience,
        )
        while not (clock.expired or self._done) and np.isfinite(point.levels).all():
            room = self._aims - point.levels - errors
            # From far outside, a step goes only part of the way.
            most = np.minimum.reduceat(slopes, self._start[:-1], axis=1).sum(axis=1)
            policy = self._priced(point, slopes, step * moves, prices, np.maximum(room, most / 2))
            trial, predicted = self._at(policy, clock), point.levels + slopes @ policy
            before, hoped, reached = (
                own[0] + 1.5 * prices[1:] @ np.maximum(own - self._aims, 0.0)[1:]
                for own in (point.levels, predicted, trial.levels)
            )
            missed = trial.levels - predicted
            errors = np.maximum(1.3 * missed, 0.0) + 1e-7 * sizes
            gains = [*gains[1:], max(before - reached, 0.0)]
            if reached < before:
                step *= 1.5 if before - reached > 0.3 * (before - hoped) else 1.0
                slopes, moves = self._slopes(point := trial)
            else:
                step, errors = step / 2, errors / 3
            if sum(gains) <= TUNING.mirror_gain * gap * abs(point.levels[0]):
                break
        return point.policy if self._best is None else self._best
