"""A run for a policy with memory: rounds of improvement, each with a bound and some new nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.solving import evaluate, optimise
from rgu_opt.policies.controller import Controller
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces
from rgu_opt.proofs.scores import Bound, Scored
from rgu_opt.solvers.controllers.evaluation import ControllerScoring
from rgu_opt.solvers.controllers.improvement import NodeImprovement
from rgu_opt.solvers.controllers.lower import WeightedValues, limits_alone
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.solvers.controllers.start import Start, best_start, start_in_each_state
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, Ints, sums
from rgu_opt.support.clock import Clock, WorkClock
from rgu_opt.support.digraph import reached_from


def gains_from_memory(instance: Instance) -> bool:
    """Whether the method applies: to a long-run average, through `averages.py`."""
    model = instance.model
    size = (len(linear_pieces(instance)) + 2) * len(linear_pieces(instance)) * model.entry_count
    fits = model.support_complete and not instance.by_period and size <= TUNING.most_numbers
    return len(linear_pieces(instance)) > 1 and instance.rectangular and fits


class _Upper(NamedTuple):
    controller: Controller
    values: Floats  # (nodes, pieces), in the goals' units
    start: Start


class BudgetSearch:
    """Grows a controller and its bound together, round by round.

    It serves one or more instances that differ only in their limits. Its numbers are estimates.
    """

    def __init__(self, search: Search, instances: list[Instance], clock: Clock) -> None:
        self._search, self._instances, instance = search, instances, search.instance
        extremes = [
            optimise(search.bellman, cost, clock.share(0.5), gap=1e-9)
            for _, cost in linear_pieces(instance)
        ]
        seed = extremes[0].policy if search.best is None else search.best.policy
        levels = np.array(
            [
                [
                    evaluate(search.bellman, cost, policy, clock, gap=1e-4).high
                    for _, cost in linear_pieces(instance)
                ]
                for policy in (seed, *(extreme.policy for extreme in extremes))
            ]
        )
        levels[~np.isfinite(levels)] = math.nan
        spans = np.nan_to_num(np.fmax.reduce(levels) - np.fmin.reduce(levels))
        sizes = np.nan_to_num(np.abs(levels[0]))
        units = np.where(sizes > 0, np.clip(spans, 1e-3 * sizes, 30 * sizes), spans + (spans == 0))
        self._improvement = NodeImprovement(
            instance, extremes, seed, 2.0 ** np.log2(units).round().clip(-300, 300)
        )
        self._upper: list[_Upper | None] = [None] * len(instances)
        self._lower: list[tuple[float, Floats, WeightedValues | None]] = [
            (-math.inf, units, None)
        ] * len(instances)
        self._prices, self._size = [1 / units] * len(instances), max(sizes[0] / units[0], 1e-3)
        self._visits: Floats | None = None
        self._waiting = list(range(len(instances)))  # those whose gap is open
        self._gaps, self.rounds = [math.inf] * TUNING.patience, 0  # of the last rounds
        self._gap, self._seconds_needed = 0.1, 0.0  # the second for a round and its proofs
        self._last: WeightedValues | None = None  # the bound of the last round

    def ends(self, place: int) -> tuple[float, float]:
        upper = self._upper[place]
        return math.inf if upper is None else upper.start.level, self._lower[place][0]

    def run(
        self,
        closed: Callable[[float, float], bool],
        report: Callable[[float, float], None],
        clock: Clock,
    ) -> None:
        """Whole rounds, so that it can go on later. Only the time limit stops one midway."""
        if not self.rounds:
            self._improvement.evaluate(1e-6 * self._size, clock.limit)
            self._first_nodes(WorkClock(max(clock.remaining, TUNING.first_work), clock.limit))
        while self._waiting and not (clock.expired if self.rounds else clock.limit.expired):
            if clock.limit.remaining < self._seconds_needed:
                clock.limit.fall_short()
                return
            self._round(clock.limit)
            report(*self.ends(0))
            self._waiting = [
                place
                for place in self._waiting
                if self.ends(place)[1] < math.inf and not closed(*self.ends(place))
            ]
            if not self._is_progressing():
                self._waiting = []

    def _round(self, clock: Clock) -> None:
        """Add nodes where the last bound was weakest, improve all nodes, and bound anew."""
        waiting, values, timer = self._waiting, None, Clock()
        if self._last is not None:
            aims = [self._prices[place] for place in waiting] + [
                limits_alone(self._instances[place], self._prices[place])
                for place in waiting
                if self.ends(place)[0] == math.inf
            ]
            values = self._refine(self._last, aims)
        self._improve(self._gap, clock)
        starts, bounding = self._starts(waiting), Clock()
        lower = WeightedValues(self._improvement, starts[0].prices, values, 1e-3 * self._gap, clock)
        for place, start in zip(waiting, starts, strict=True):
            level, prices = lower.best_prices(
                self._instances[place], start.prices, start.level < math.inf
            )
            if level > self._lower[place][0] and not clock.expired:
                self._lower[place] = level, prices, lower
        self._last, self.rounds = lower, self.rounds + 1
        self._seconds_needed = timer.elapsed + TUNING.finishing_time * bounding.elapsed

    def _is_progressing(self) -> bool:
        improvement, ends = self._improvement, map(self.ends, self._waiting)
        apart = [(high - low) / improvement.units[0] / self._size for high, low in ends]
        self._gap = min(max([*apart, 1e-9]), 0.1)
        self._gaps = gaps = [*self._gaps[1:], sum(apart)]
        slow = not gaps[-1] < TUNING.progress * gaps[-TUNING.stalled_rounds]
        if slow and not self.rounds % TUNING.stalled_rounds:
            improvement.keeps_weights = not improvement.keeps_weights
        searching = sum(apart) == math.inf and self.rounds < TUNING.rounds_without_policy
        return searching or gaps[-1] < TUNING.progress * gaps[0]

    def _improve(self, gap: float, clock: Clock) -> None:
        """New nodes go first. Once they may lead to each other, they gain many steps at once."""
        improvement, accuracy = self._improvement, self._accuracy(TUNING.accuracy * gap)
        residual = TUNING.evaluation_accuracy * gap * self._size / self._steps
        passes = TUNING.rounds_of_new_nodes if len(improvement.units) == 2 else 1
        for _ in range(0 if improvement.ages.all() else passes):
            improvement.improve(accuracy, clock, only_new=True)
            improvement.evaluate(residual, clock)
        improvement.ages = np.maximum(improvement.ages, 1)
        accuracy[self._unvisited] = np.inf
        improvement.improve(accuracy, clock)
        improvement.evaluate(residual, clock)

    @property
    def _steps(self) -> float:
        """By how much a step's error counts in a level."""
        return (
            1.0
            if all(goal.model.criterion.contracts for goal in self._instances[0].goals)
            else 30.0
        )

    @property
    def _unvisited(self) -> Any:
        visits = self._visits
        return [] if visits is None else visits < TUNING.least_visits * visits.mean()

    def _accuracy(self, relative: float) -> Floats:
        """Per node. One that is seldom visited may be further off."""
        count, visits = len(self._improvement.nodes), self._visits
        factor = (
            np.ones(count)
            if visits is None
            else np.clip((count * visits / visits.sum() + 1e-9) ** -0.5, 0.5, 10)
        )
        weights = self._prices[0] * self._improvement.units
        return relative * self._size / self._steps * max(weights[0] / weights.sum(), 0.02) * factor

    def _starts(self, places: list[int]) -> list[Start]:
        improvement, found = self._improvement, []
        values = improvement.values * improvement.units
        for place in places:
            found.append(
                start := best_start(
                    self._instances[place], improvement.nodes, values, self._prices[place]
                )
            )
            self._prices[place] = start.prices
            if start.level < self.ends(place)[0] or self.ends(place)[0] == math.inf:
                self._upper[place] = _Upper(
                    improvement.controller._replace(start=start.shares), values, start
                )
        return found

    def _first_nodes(self, clock: Clock) -> None:
        """The best stationary policies for some weights: the limits' prices, and others around."""
        improvement, model = self._improvement, self._search.instance.model
        count, places = len(improvement.units), list(range(len(self._instances)))

        def center() -> Floats:
            prices = [_shares(start.prices * improvement.units) for start in self._starts(places)]
            # Beside a chance, a discounted goal's mass at the start is small.
            masses = [cost.model.criterion.per_step(1.0) for cost in improvement.costs]
            return _shares((np.mean(prices, axis=0) + 0.01) * masses)

        steps = [0 * improvement.units] * TUNING.price_updates + [
            side * step * direction
            for step in TUNING.first_steps[:: 1 if count == 2 else 2]
            for side in (1, -1)
            for direction in np.eye(count)[count == 2 :]
        ]
        weights, tried, bellman = center(), list[Floats](), self._search.bellman
        met = np.arange(model.state_count)
        if model.state_count > TUNING.everywhere_up_to and model.criterion.contracts:
            visits = bellman.occupancy(model.uniform_policy(), bellman.center).of_state
            met = np.flatnonzero(visits > TUNING.least_visits * visits.mean())
        few = 10 * len(met) < model.state_count
        for step in steps[: None if few else max(self._room // model.entry_count // 2, 0)]:
            weights = weights if step.any() else center()
            moved = _shares(weights * np.exp(step))
            if any(np.ptp(np.log(moved / other)) < min(TUNING.first_steps) / 2 for other in tried):
                continue
            if self._search.instance.has_one_criterion and not (clock.expired or few):
                cost = reduce(add, map(mul, improvement.costs, moved.tolist()))
                found = optimise(self._search.bellman, cost, clock, gap=1e-4)
                improvement.add_stationary(moved, found.policy)
                improvement.evaluate(1e-4 * self._size / self._steps, clock)
            else:
                improvement.add_nodes(met, np.tile(moved, (len(met), 1)))
            tried.append(moved)
        improvement.recenter(center())

    @property
    def _room(self) -> int:
        """For more entries."""
        return TUNING.most_numbers // len(self._improvement.units) - int(
            self._improvement.nodes.entry_start[-1]
        )

    def _refine(self, lower: WeightedValues, prices: list[Floats]) -> Floats:
        """Add nodes, and return values from which to start the next bound."""
        improvement, nodes = self._improvement, self._improvement.nodes
        states, weights, errors, self._visits = lower.weakest(prices)
        order = np.argsort(-errors)
        count = min(
            int(np.searchsorted(np.cumsum(errors[order]), TUNING.refined_share * errors.sum())) + 1,
            int(TUNING.growth * len(nodes)),
        )
        entries = np.cumsum(np.diff(self._search.instance.model.entry_start)[states[order[:count]]])
        order = order[:count][entries <= self._room]
        if not len(order):
            return lower.values[: len(nodes)]
        sources = improvement.add_nodes(states[order], weights[order])
        self._visits = np.where(
            improvement.ages == 0,
            np.maximum(self._visits[sources], self._visits.mean()),
            self._visits[sources],
        )
        guides = (improvement.values * improvement.centers).sum(axis=1)
        shortfall = (improvement.values * improvement.centers).sum(axis=1)[
            improvement.ages > 0
        ] - lower.values[: len(nodes)]
        return np.where(
            improvement.ages > 0,
            lower.values[sources],
            guides - (sums(shortfall, nodes.start) / np.diff(nodes.start))[improvement.nodes.state],
        )

    def bounds(self, clock: Clock) -> list[Bound | None]:
        found: list[Bound | None] = [None] * len(self._instances)
        for lower in {entry[2] for entry in self._lower}:
            places = [place for place, entry in enumerate(self._lower) if entry[2] is lower]
            proved = (
                []
                if lower is None
                else lower.proved(
                    [self._instances[place] for place in places],
                    [self._lower[place][1] for place in places],
                    clock,
                )
            )
            for place, bound in zip(places, proved, strict=False):
                found[place] = bound
        return found

    def policy(self, place: int, clock: Clock) -> Scored | None:
        """Evaluated exactly, with its first memory chosen anew, and proved."""
        if (upper := self._upper[place]) is None or upper.start.level == math.inf:
            return None
        instance, (controller, sources) = (
            self._instances[place],
            _reachable(self._instances[place], upper),
        )
        scoring = ControllerScoring(instance, controller)
        values = np.array(
            [
                scoring.values(cost, clock, upper.values[sources, k])
                for k, (_, cost) in enumerate(linear_pieces(instance))
            ]
        ).T
        scoring.controller = controller._replace(
            start=best_start(instance, controller.nodes, values, upper.start.prices).shares
        )
        return scoring.with_all_proofs(scoring.scored(clock), clock)

    def policy_from_each_state(self, shifts: Floats) -> tuple[Controller, Floats] | None:
        """As if each piece's level were higher by its shift. With its values."""
        if (upper := self._upper[0]) is None:
            return None
        instance, controller = self._instances[0], upper.controller
        levels = instance.model.criterion.per_step(upper.values) + shifts
        start = start_in_each_state(instance, controller.nodes, levels, upper.start.prices)
        if start is None:
            return None
        upper = upper._replace(controller=controller._replace(start=start))
        controller, sources = _reachable(instance, upper)
        return controller, upper.values[sources]

    def prices(self, place: int) -> Floats:
        """Per goal."""
        return np.bincount(
            [goal for goal, _ in linear_pieces(self._instances[place])], self._prices[place]
        )


def _shares(weights: Floats) -> Floats:
    return weights / weights.sum()


def _reachable(instance: Instance, upper: _Upper) -> tuple[Controller, Ints]:
    """Without the nodes that no run meets. Each state's first is the safest, as a fallback."""
    controller, nodes, model = upper.controller, upper.controller.nodes, instance.model
    piece = min(
        next((k for k, (goal, _) in enumerate(linear_pieces(instance)) if goal), 1),
        len(linear_pieces(instance)) - 1,
    )
    safest, ended = nodes.start[:-1] + piece, model.terminal[nodes.state]
    first = controller.start * model.initial[nodes.state] > 0
    first[safest] = True
    kept = reached_from(first, *controller.edges()) & ~ended
    kept[safest] = True
    sources = np.flatnonzero(kept)
    sources = sources[
        np.lexsort(
            (
                upper.values[sources, piece],
                sources != safest[nodes.state[sources]],
                nodes.state[sources],
            )
        )
    ]
    renamed = np.zeros(len(nodes), dtype=np.int64)
    renamed[sources] = np.arange(len(sources))
    smaller = controller.copied(sources, np.where(kept, renamed, renamed[safest[nodes.state]]))
    start = smaller.start * (model.initial > 0)[smaller.nodes.state]
    start[smaller.nodes.start[:-1]] += np.maximum(1 - sums(start, smaller.nodes.start), 0.0)
    return smaller._replace(start=start), sources
