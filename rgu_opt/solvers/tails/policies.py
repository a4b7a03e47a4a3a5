"""The search among all policies. Constraints are kept by a mixture that is drawn at the start.

Each upper pass gives a policy for every threshold. Its rows are scored apart, as each faces a worst
kernel of its own, and a linear program mixes the policies found (column generation).
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from rgu_opt.bellman.tails.backup import SlotStore
from rgu_opt.bellman.tails.passes import GridPasses, GridValues, greedy_policy, memory_grids
from rgu_opt.checker.tails.levels import budgets_for, goal_level
from rgu_opt.checker.tails.lookups import Payoff, ValueTable, looked_up
from rgu_opt.policies.memories import Memories, mixture
from rgu_opt.problem.tails.goals import TailGoals
from rgu_opt.problem.tails.product import RunGraph, free_product, policy_product
from rgu_opt.problem.tails.timeline import Timeline
from rgu_opt.proofs.tails import ThresholdGuarantee
from rgu_opt.solvers.tails.mixing import best_mixture
from rgu_opt.solvers.tails.search import ThresholdSearch, is_accepted
from rgu_opt.solvers.tails.settings import TUNING
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock


def _like(passes: GridPasses, product: RunGraph) -> GridPasses:
    other = GridPasses(passes.timeline, product, passes.store)
    other.tolerance, other.most_sweeps = passes.tolerance, passes.most_sweeps
    return other


def _guess(product: RunGraph, by_memory: Floats | None) -> ValueTable | None:
    if by_memory is None or product.memories is None:
        return None
    values = by_memory[product.memories[0]]
    return ValueTable(np.arange(len(values) + 1), values, values)


class KnownPolicy:
    """The policy of one upper pass, with each row's values at the start."""

    def __init__(self, passes: GridPasses, goals: TailGoals, upper: GridValues) -> None:
        assert upper.start is not None
        self._passes, self._goals, self.source = passes, goals, upper.start
        self._upper: GridValues | None = upper
        self.offsets, self.last_used = upper.start.payoff.ending.offsets, 0
        self._rows = [k for k, row in enumerate(goals.rows) if row.is_random]
        self._known: dict[bytes, Floats] = {}
        self.values: dict[int, Floats] = {}  # per row and by memory, in the first step
        if self._rows in ([], [0]):  # then the pass is the objective's own
            self.values[0] = upper.tables[0].value + upper.start.constant * passes.timeline.loops

    @cached_property
    def policy(self) -> Memories:
        assert self._upper is not None
        policy, self._upper = greedy_policy(self._passes.timeline, self._upper), None
        return policy

    def score(self, offsets: Floats, clock: Clock) -> bool:
        """Work out each row's values for thresholds with these offsets. False if that fails."""
        if self.values and np.array_equal(offsets, self.offsets):
            return True
        timeline, policy = self._passes.timeline, self.policy
        is_first = policy.key < timeline.steps[0].stage.state_count
        product = policy_product(timeline, policy._replace(first=1.0 * is_first))
        assert product.memories is not None
        passes, grids, values = _like(self._passes, product), memory_grids(policy, product), {}
        for row in self._rows:
            payoff = Payoff.of(self._goals, np.eye(len(self._goals.rows))[row], offsets)
            found = passes.run(grids, payoff, 1, clock)
            if found is None or found.start is None:
                return False
            values[row] = np.zeros(is_first.sum())
            values[row][product.memories[0]] = (
                found.tables[0].value + found.start.constant * timeline.loops
            )
        self.values, self.offsets, self._known = values, offsets, {}
        return True

    def budgets(self, thresholds: Floats) -> Floats:
        return budgets_for(thresholds, self.offsets, np.ones(len(self.offsets), bool), 1)

    def payments(self, thresholds: Floats) -> Floats:
        """(cases, rows)."""
        keys = [threshold.tobytes() for threshold in thresholds]
        if new := [place for place, key in enumerate(keys) if key not in self._known]:
            found = self._payments(self.budgets(thresholds[new]))
            self._known |= {keys[place]: policy for place, policy in zip(new, found, strict=True)}
        return np.array([self._known[key] for key in keys])

    def _payments(self, budgets: Floats) -> Floats:
        found, timeline = np.zeros((len(budgets), len(self._goals.rows))), self._passes.timeline
        if self._rows in ([], [0]) and self._upper is not None:
            found[:, 0] = self.source.at(budgets)
            return found
        states, count = np.flatnonzero(timeline.initial), len(budgets)
        budgets = np.repeat(budgets, len(states))
        memories = self.policy.at(np.resize(states, len(budgets)), budgets)
        for row, values in self.values.items():
            payoff = Payoff.of(self._goals, np.eye(len(self._goals.rows))[row], self.offsets)
            table = ValueTable(
                np.arange(len(values) + 1), self.policy.budget[: len(values)], values
            )
            levels = looked_up(table, payoff.ending, memories, budgets, 1)[0].reshape(count, -1)
            found[:, row] = levels @ timeline.initial[states]
            found[:, row] += timeline.paid_at_start(payoff.linear) * (not timeline.loops)
        return found


class PolicySearch(ThresholdSearch):
    """`policy` is the best one so far. `levels` and `proofs` are of each goal under it."""

    def __init__(self, timeline: Timeline, goals: TailGoals, store: SlotStore) -> None:
        super().__init__(timeline, goals, free_product(timeline), store)
        self.policy: Memories | None = None
        self.levels, self.proofs, self._columns = (
            list[float](),
            list[ThresholdGuarantee](),
            list[KnownPolicy](),
        )

    def _payments(self, thresholds: Floats) -> Floats:
        if not self._columns:
            return np.full((len(thresholds), len(self.goals.rows), 1), 1e20)
        return np.stack([column.payments(thresholds) for column in self._columns], axis=-1)

    def _take(self, upper: GridValues, prices: Floats, thresholds: Floats, clock: Clock) -> None:
        assert upper.start is not None
        if not (self._columns and self._columns[-1].source is upper.start):
            self._add(KnownPolicy(self.passes, self.goals, upper), clock)
        if not self._columns:
            return
        levels = self._levels(thresholds, thresholds)
        alone = np.where((levels[:, 1:] <= 0).all(axis=1), levels[:, 0], np.inf).min(axis=1)
        priced = np.argsort((prices @ levels).min(axis=1), kind="stable")[:2].tolist()
        cases = {
            int(alone.argmin()),
            *(priced + list(range(min(len(levels), 5)))) * self._has_prices,
        }
        mixings = {case: best_mixture(levels[case]) for case in sorted(cases)}
        for mixing in mixings.values():
            for place in np.flatnonzero(mixing.weights):
                self._columns[place].last_used = self._rounds
        level, weights, _, _ = mixings[case := min(mixings, key=lambda place: mixings[place].level)]
        gap = self.value - self.lower if math.isfinite(self.value - self.lower) else 0.0
        if level < self.value - TUNING.least_gain * gap - 1e-12 * abs(level):
            self._prove(weights, thresholds[case], clock)

    def _add(self, column: KnownPolicy, clock: Clock) -> None:
        """All columns are scored for the new one's offsets, so only a few outlast a change."""
        column.last_used, kept = self._rounds, TUNING.most_columns * self._has_prices
        if self._columns and not np.array_equal(column.offsets, self._columns[-1].offsets):
            kept = min(kept, len(self.goals.rows) + 1)
        is_quantile = not self._has_prices and len(self.goals.rows) > 1
        older = sorted(self._columns, key=lambda policy: -policy.last_used)[: kept + is_quantile]
        self._columns = [
            policy for policy in (*older, column) if policy.score(column.offsets, clock)
        ]
        if column not in self._columns:
            self._sweep_longer()

    def _prove(self, weights: Floats, thresholds: Floats, clock: Clock) -> None:
        timeline, stage = self.timeline, self.timeline.steps[0].stage
        columns = [self._columns[place] for place in np.flatnonzero(weights)]
        budget = float(columns[0].budgets(thresholds[None])[0])
        branches = [column.policy.starting_with(budget, stage.state_count) for column in columns]
        policy = mixture(branches, weights[weights > 0], stage.state_count)
        passes = _like(self.passes, product := policy_product(timeline, policy))
        grids, levels, proofs = memory_grids(policy, product), [], []
        passes.slack = math.inf  # it starts from the values that the mixture was chosen by
        for goal, stated in enumerate(self.goals.stated):
            alone, terms = self.goals.alone(goal), self.goals.terms_of(goal)
            payoff = Payoff.of(alone, np.eye(len(alone.rows))[-1], columns[0].offsets[terms])
            row = max(place for place, row in enumerate(self.goals.rows) if row.goal == goal)
            known = timeline.loops and row in columns[0].values
            guess = np.concatenate([column.values[row] for column in columns]) if known else None
            found = passes.run(grids, payoff, 1, clock, _guess(product, guess))
            if found is None or found.start is None or not is_accepted(passes, found, clock):
                self._sweep_longer()
                return
            at = thresholds[terms]
            levels.append(goal_level(alone, at, found.start.at_thresholds(at[None])[0]))
            proofs.append(ThresholdGuarantee(at, found.proof(timeline.loops)))
            if goal and not levels[-1] <= stated.allowed:
                # Values that had not settled were a little too low, so the next mixture aims lower.
                self._constants[row] += 2 * np.nan_to_num(levels[-1] - stated.limit, posinf=0.0)
                return
        if levels[0] < self.value:
            assert product.memories is not None
            policy = policy.reaching(np.concatenate(product.memories))
            self.policy = policy.with_every_state(stage) if timeline.is_endless else policy
            self.value, self.levels, self.proofs, self.thresholds = (
                levels[0],
                levels,
                proofs,
                thresholds,
            )
