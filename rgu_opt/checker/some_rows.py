"""One period's Bellman steps, which ask the set only about the rows that matter.

In a ball or a box, a row may stay where it is, whatever the other rows do, and then it uses no
budget. So nature's best response to a policy is that on the played rows alone. And a kernel is in
the set if its moved rows are in the set of those rows, and the others stay.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.checker.arithmetic import UNDERFLOW
from rgu_opt.checker.context import described_sets
from rgu_opt.checker.steps import Cost, Steps
from rgu_opt.model.criteria.base import Criterion
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.set_description import DescribedSet
from rgu_opt.support.arrays import Bools, Floats, Ints, offsets, runs, sums
from rgu_opt.terms.function import Linear

# The sets to which that applies, and what each of their arrays has a number for.
_ARRAYS = dict.fromkeys(("l1", "l2", "kl", "likelihood", "linf", "contamination"), ("row",)) | {
    "weighted l1": ("row", "entry"),
    "interval": ("entry", "entry"),
    "fixed": (),
}
_MOST_ROWS = 0.6  # of the model's. With more, the whole model's step is as quick


class _SomeRows(NamedTuple):
    rows: Ints
    entries: Ints
    steps: Steps


class PeriodSteps:
    """The steps of one period's model and set."""

    def __init__(
        self, nature: DescribedSet, criterion: Criterion, rows_alone: bool, exact: bool
    ) -> None:
        self._model, self._sets = nature.model.under(criterion), described_sets(nature, rows_alone)
        self.whole = Steps(self._model, self._sets, exact)
        is_plain = len(self._sets) == 1 and self._sets[0].kind in _ARRAYS
        self._has_parts = is_plain and self._model.support_complete and not exact
        self._last: _SomeRows | None = None
        self._cost, self._staying = lru_cache(1)(self.whole.cost), lru_cache(1)(self._paid_staying)

    def worst_step(self, cost: Linear, policy: Any, values: Any) -> Any:
        """Per state: no kernel of the set makes the policy's step cost more."""
        none = [np.empty(0)] * len(self._sets)
        if (part := self._part(policy > 0)) is None:
            return self.whole.worst_step(self._cost(cost), policy, values, none)
        return part.steps.worst_step(self._cost_on(part, cost), policy[part.rows], values, none)

    def best_step(
        self,
        cost: Linear,
        kernel: Kernel,
        witnesses: list[Floats],
        values: Any,
        deterministic: bool,
    ) -> Any:
        """Per state: under the kernel, no policy's step costs less."""
        model, whole = self._model, self.whole
        moved = np.logical_or.reduceat(
            kernel.probability != model.probability, model.row_start[:-1]
        )
        if (part := self._part(moved)) is None:
            member = whole.member(kernel, witnesses)
            return whole.best_step(self._cost(cost), [member], values, deterministic)
        on_part = Kernel(kernel.probability[part.entries], part.steps.model.successor)
        member, found = part.steps.member(on_part, witnesses), self._if_staying(cost, values)
        found[part.rows] = part.steps.action_values(self._cost_on(part, cost), member, values)
        return whole.best_of(found, cost.entropy * (not deterministic))

    def _cost_on(self, part: _SomeRows, cost: Linear) -> Cost:
        row, entry, entropy, constant = self._cost(cost)
        return Cost(row[part.rows], entry[part.entries], entropy, constant)

    def _part(self, is_needed: Bools) -> _SomeRows | None:
        """The model of these rows, and of one row of each state that has none of them."""
        model = self._model
        if not self._has_parts or is_needed.mean() > _MOST_ROWS:
            return None
        is_needed[model.state_start[:-1]] |= ~np.logical_or.reduceat(
            is_needed, model.state_start[:-1]
        )
        rows = np.flatnonzero(is_needed)
        if self._last is None or not np.array_equal(rows, self._last.rows):
            lengths = np.diff(model.row_start)[rows]
            entries, (description,) = runs(model.row_start[rows], lengths), self._sets
            places = [rows if each == "row" else entries for each in _ARRAYS[description.kind]]
            arrays = [array[at] for array, at in zip(description.arrays, places, strict=True)]
            part = replace(
                model,
                state_start=np.searchsorted(rows, model.state_start),
                row_start=offsets(lengths),
                successor=model.successor[entries],
                probability=model.probability[entries],
            )
            self._last = _SomeRows(
                rows, entries, Steps(part, [replace(description, arrays=arrays)])
            )
        return self._last

    @cached_property
    def _at_rest(self) -> tuple[Any, Any]:
        """The chances of the rows that stay, and what each may be off by, as sparse matrices."""
        model = self._model
        member = self.whole.member(model.nominal_kernel, [np.empty(0)])
        off = self.whole.arithmetic.rate * member.size + member.doubt
        layout, shape = (model.successor, model.row_start), (model.row_count, model.state_count)
        return tuple(sparse.csr_array((data, *layout), shape) for data in (member.probability, off))

    def _paid_staying(self, cost: Linear) -> Floats:
        """Per row that stays: its expected cost, rounded down."""
        (chances, off), (row, entry) = self._at_rest, self._cost(cost)[:2]
        start, error = self._model.row_start, self.whole.arithmetic.error
        paid = row + sums(chances.data * entry, start)
        return paid - 2 * sums(off.data * np.abs(entry), start) - error(np.abs(row))

    def _if_staying(self, cost: Linear, values: Floats) -> Floats:
        """Per row that stays: its action value, rounded down."""
        (chances, off), future = self._at_rest, self.whole.flow.carry * values
        size = np.abs(future)
        error = off @ size + UNDERFLOW * size.any()
        return self._staying(cost) + chances @ future - error
