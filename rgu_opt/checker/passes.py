"""Replays a bound on a streamed model, by a pass of its own over all rows.

The argument is that of `bounds.py`: weights on the goals, one kernel of the set, and one Bellman
step. The kernel is offered block by block, and is moved into the set like any stored one.

Every cost and every value is first lowered by a few roundings of its own size. Chances are never
negative, so that covers the rounding of all the sums that follow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.steps import Steps
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.streamed import StreamedModel
from rgu_opt.model.transitions import LawTable, RowBlock
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import BlockKernel, BlockSet, signal_costs, whole_of
from rgu_opt.sets.base import AmbiguitySet, bind, holds_nominal
from rgu_opt.sets.nominal import Nominal
from rgu_opt.support.arrays import EPSILON, Floats, Ints, minima, runs, spread, sums
from rgu_opt.support.errors import quietly
from rgu_opt.support.threads import on_each

# From a block, the next values, the signals' weights, the laws and the set, a kernel.
BlockOffer = Callable[[RowBlock, Floats, Mapping[str, float], LawTable, AmbiguitySet], BlockKernel]


def pass_rounding(whole: StreamedModel) -> float:
    """Return the rounding of one step, relative to the absolute values of its terms."""
    return (int(np.diff(whole.laws.start).max()) + len(whole.signals) + 24) * EPSILON


def laws_at(instance: Instance, point: Floats) -> LawTable:
    """Return the laws of one point of a shared set, which is first moved into the set."""
    whole = whole_of(instance)
    with quietly():
        nature = bind(instance.specification.ambiguity, replace(whole.outline, horizon=None))
    steps = Steps(nature.model, nature.descriptions)
    if len(point) != steps.parts[0].witness_count:
        raise Rejected("the law is of another set")
    return whole.laws.with_chances(steps.member(nature.model.nominal_kernel, [point]).probability)


class PassReplay:
    """Proves a lower bound on a streamed problem."""

    def __init__(self, instance: Instance, proof: Field, offer: BlockOffer) -> None:
        self._instance, self._proof, self._offer = instance, proof, offer
        self._whole = whole = whole_of(instance)
        self._weights = proof["weights"].numbers(len(instance.goals))
        if self._weights.min() < 0 or self._weights[0] not in (0, 1):
            raise Rejected("a goal's weight is negative, or the objective's is neither 0 nor 1")
        self._costs, self._rate = signal_costs(instance, self._weights), pass_rounding(whole)
        self._laws, self._ambiguity = whole.laws, instance.specification.ambiguity
        if not instance.rectangular:
            self._laws, self._ambiguity = laws_at(instance, proof["law"].numbers()), Nominal()
        self.largest = self._costs.size

    def bound(self) -> float:
        """It is infinite if no policy meets the limits."""
        model, costs, start = (
            self._instance.specification.model,
            self._costs,
            self._whole.by_state.initial,
        )
        if model.horizon is not None:
            stepped, drift = costs.final, 0.0
            for _ in range(model.horizon):
                stepped = self._period(stepped, model.discount)
        else:
            is_average, values = (
                self._instance.model.criterion.is_average,
                self._proof["values"].numbers(len(start)),
            )
            values = values if is_average else np.where(self._whole.has_rows, values, costs.final)
            stepped = self._period(values, model.discount)
            least = float(self._lowered(stepped - values).min())
            drift = least if is_average else least * model.discount / (1 - model.discount)
            stepped = 0 * stepped if is_average else stepped
        terms = (start * stepped)[start > 0]
        size = np.abs(terms).sum() + abs(drift) + costs.size + np.abs(costs.final).max()
        level = math.fsum([*terms, drift, costs.constant]) - 16 * EPSILON * size
        if not abs(level) < math.inf:
            raise Rejected("a number overflows")
        return level if self._weights[0] else math.inf if level > 0 else -math.inf

    def _lowered(self, numbers: Any) -> Floats:
        return numbers - (self._rate * np.abs(numbers) + UNDERFLOW * (numbers != 0))

    def _period(self, values: Floats, discount: float) -> Floats:
        """No policy's step from these values costs less. A state without rows keeps its value."""
        whole, ahead = self._whole, discount * values
        for step, transitions in reversed(list(enumerate(whole.steps))):
            self.largest = max(self.largest, float(np.abs(ahead).max()))
            table = whole.space_after(step).table(self._lowered(ahead))
            ahead = np.full(len(transitions.space), -np.inf) if step else values.copy()
            on_each(partial(self._part, step, table, ahead), range(transitions.part_count))
        return ahead

    def _part(self, step: int, table: Floats, found: Floats, part: int) -> None:
        with np.errstate(all="ignore"):
            for block in self._whole.steps[step].blocks(part):
                found[block.states] = minima(self._row_values(block, table), block.state_start)

    def _cost(self, signals: Mapping[str, Any], count: int) -> Floats:
        total = np.zeros(count)
        for name in signals.keys() & self._costs.signals.keys():
            total += self._lowered(
                np.multiply(signals[name], self._costs.signals[name], dtype=float)
            )
        return total

    def _row_values(self, given: RowBlock, table: Floats) -> Floats:
        within = BlockSet(given, self._laws, self._ambiguity)
        block, chances = within.block, within.chances
        line_cost = self._cost(block.signals, len(block.offset))
        row_cost = self._cost(block.row_signals, len(block.row_action))
        if within.is_nominal:
            return row_cost + _expected(block, chances, line_cost, table)
        kernel = self._offer(given, table, self._costs.signals, self._laws, self._ambiguity)
        members = _LawRepair(within)
        if len(kernel.patterns):
            if within.is_coupled:
                raise Rejected("rows that share a budget cannot each spend it")
            chances = chances.copy()
            lines = runs(
                block.pattern_start[kernel.patterns], np.diff(block.pattern_start)[kernel.patterns]
            )
            chances[lines] = members(kernel.patterns, None, kernel.laws)
        if not (
            holds_nominal(self._ambiguity) or np.isin(block.row_pattern, kernel.patterns).all()
        ):
            raise Rejected("a row is left at a law that may be outside the set")
        values, answered = (
            _expected(block, chances, line_cost, table),
            np.zeros(len(block.states), bool),
        )
        for rows, state_start, laws in kernel.rows:
            state = np.searchsorted(block.state_start, rows, "right") - 1
            block_states = state[state_start[:-1]]
            if (
                answered[block_states].any()
                or (np.diff(block_states) <= 0).any()
                or (state != spread(block_states, state_start)).any()
            ):
                raise Rejected("a state's budget is spent twice")
            answered[block_states], patterns = True, block.row_pattern[rows]
            outcomes = block.lines_of(line_cost, patterns) + table[block.positions(rows)]
            values[rows] = sums(
                members(patterns, state_start, laws) * outcomes, block.line_start(patterns)
            )
        size = max(table.max(), -table.min()) + np.abs(line_cost).max()
        return row_cost + values - (2 * self._rate + members.doubt) * size


class _LawRepair:
    """Moves laws into a block's set. `doubt` is how far, in L1, a row may yet be from it."""

    def __init__(self, within: BlockSet) -> None:
        self._within, self.doubt = within, 0.0

    def __call__(self, patterns: Ints, state_start: Ints | None, laws: Floats) -> Floats:
        model = (nature := self._within.nature(patterns, state_start)).model
        found = Steps(model, nature.descriptions).member(
            Kernel(laws, model.successor), [np.empty(0)]
        )
        self.doubt = max(self.doubt, float(sums(found.doubt, model.row_start).max()))
        return found.probability


def _expected(block: RowBlock, chances: Floats, line_cost: Floats, table: Floats) -> Floats:
    """Each row's expected cost and next value, without the row's own cost."""
    opens = np.flatnonzero(block.opens_move)
    first, merged = np.searchsorted(opens, block.pattern_start), np.add.reduceat(chances, opens)
    lengths, found = (
        np.diff(first),
        sums(chances * line_cost, block.pattern_start)[block.row_pattern],
    )
    # The rows whose patterns have equally many moves make one dense table.
    order = np.argsort(
        of_row := lengths.astype(np.min_scalar_type(lengths.max()))[block.row_pattern],
        kind="stable",
    )
    counts, offset = np.bincount(of_row), block.offset[opens].astype(np.intp)
    for length, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
        if len(rows):
            patterns = np.flatnonzero(lengths == length)
            moves = first[patterns, None] + np.arange(length)
            local_pattern = (np.cumsum(lengths == length) - 1)[block.row_pattern[rows]]
            places = offset[moves].take(local_pattern, axis=0)
            places += block.row_shift[rows, None]
            found[rows] += np.einsum(
                "ij,ij->i", merged[moves].take(local_pattern, axis=0), table.take(places)
            )
    return found
