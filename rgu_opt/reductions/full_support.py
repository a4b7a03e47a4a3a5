"""Full support: nature may move mass to successors that the table does not list.

The reduced model lists more entries, each of probability 0, so that every oracle can keep to listed
entries. Listing every state would take states x actions x states numbers. But when signals ignore
the next state, the unlisted successors that nature wants are those of highest value. So most sets
need only a few *spare* entries per row, which are pointed at those states before each sweep.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.reductions.base import Reduction
from rgu_opt.support.arrays import Floats, Ints, frozen, offsets, spread
from rgu_opt.support.compiling.loops import compiled
from rgu_opt.support.errors import InputError

MOST_SPARE_ENTRIES = 50_000_000


class FullSupport(Reduction):
    """Lists more successors for each row. It changes no row, so a policy stays as it is."""

    purpose = ""

    def __init__(self, wanted: Callable[[Model], Any]) -> None:
        """Each row gets `wanted` more entries, or as many as it has unlisted successors."""
        self._wanted = wanted

    def apply(self, model: Model) -> Model:
        wide = {stage: self._widened(stage) for stage in model.distinct_stages}
        if all(model is widened for model, widened in wide.items()):
            return model
        self.purpose = "Actions gain successors that the model does not list, for the set to reach."
        return model.with_stages([wide[stage] for stage in model.by_period])

    def _widened(self, model: Model) -> Model:
        wanted = np.broadcast_to(self._wanted(model), model.row_count)
        return _widened(model, wanted) if wanted.any() else model


def _widened(model: Model, wanted: Ints) -> Model:
    distinct = np.empty(model.row_count, dtype=np.int64)
    _count_distinct(model.row_start, model.successor, np.full(model.state_count, -1), distinct)
    unlisted = np.where(model.terminal[model.row_state], 0, model.state_count - distinct)
    spare = np.minimum(wanted, unlisted)
    if not spare.any():
        return model
    if spare.sum() > max(MOST_SPARE_ENTRIES, model.entry_count):
        raise InputError(
            f'support = "all" needs {spare.sum():,} more transitions for this set, and the limit '
            f"is {MOST_SPARE_ENTRIES:,}. List the possible successors with probability 0, or use "
            "an unweighted l1, linf, interval or contamination set."
        )
    row_start = offsets(np.diff(model.row_start) + spare)
    listed = np.arange(model.entry_count) + spread(offsets(spare)[:-1], model.row_start)

    def padded(values: Any, fill: float) -> Any:
        if values is None:
            return None
        result = np.full((*values.shape[:-1], row_start[-1]), fill, dtype=values.dtype)
        result[..., listed] = values
        return result

    successor = padded(model.successor, 0)
    incomplete = model.name_row(int(np.argmax(spare > 0)))
    varying = {
        name: f'support = "all" cannot be used with {name!r}, which varies with the next state: '
        f"its value is unknown for the successors that {incomplete} does not list. List every "
        'successor (probability 0 will do; keep_zeros=True for arrays), or use support = "listed".'
        for name, signal in model.signals.items()
        if signal.per_entry
    }
    wide = replace(
        model,
        row_start=row_start,
        successor=successor,
        probability=padded(model.probability, 0),
        lower=padded(model.lower, 0),
        upper=padded(model.upper, 1),
        scenarios=model.scenarios and model.scenarios.moved_to(listed, row_start),
        signals={name: signal for name, signal in model.signals.items() if name not in varying},
        unusable={**model.unusable, **varying},
        spare=spare,
        noise=None,
        counts=None,
        support_complete=bool(np.all((spare == unlisted) | (spare == 0))),
    )
    point_spare_entries(wide, successor, np.zeros(model.state_count))
    # Rows that now hold every successor keep them in place.
    return replace(wide, spare=np.where(spare < unlisted, spare, 0))


def point_spare_entries(model: Model, successor: Ints, values: Floats) -> None:
    """Point each row's spare entries at the unlisted successors of the highest value."""
    assert model.spare is not None
    ranking = np.argsort(-values, kind="stable")
    _point(model.row_start, model.spare, frozen(ranking), np.full(len(values), -1), successor)


@compiled(seconds=0.3, per_unit=1e-6)
def _count_distinct(row_start: Ints, successor: Ints, seen: Ints, distinct: Ints) -> None:
    for row in range(len(distinct)):
        distinct[row] = 0
        for entry in range(row_start[row], row_start[row + 1]):
            distinct[row] += seen[successor[entry]] != row
            seen[successor[entry]] = row


@compiled(seconds=0.3, per_unit=1e-6)
def _point(row_start: Ints, spare: Ints, ranking: Ints, seen: Ints, successor: Ints) -> None:
    for row in range(len(spare)):
        first_spare = row_start[row + 1] - spare[row]
        for entry in range(row_start[row], first_spare):
            seen[successor[entry]] = row
        rank = 0
        for entry in range(first_spare, row_start[row + 1]):
            while seen[ranking[rank]] == row:
                rank += 1
            successor[entry] = ranking[rank]
            rank += 1
