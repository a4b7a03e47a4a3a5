"""A policy that remembers its budget, as the plain data of a result file, and the way back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import RunningTotal
from rgu_opt.policies.event_copies import label_in_force, state_and_past
from rgu_opt.policies.memories import Groups, Memories
from rgu_opt.support.arrays import Floats, Ints, first_true, normalised, offsets, owners, runs
from rgu_opt.support.errors import InputError

_PARTS = "total", "groups", "memories", "choices"
_MOST_KEYS = 200_000_000  # groups times states


def is_tail_policy(policy: Any) -> bool:
    """Say whether this is a policy that remembers its budget, or the record of one."""
    if isinstance(policy, dict):
        parts = map(policy.get, _PARTS) if len(policy) == len(_PARTS) else [None]
        return all(isinstance(part, dict) for part in parts) and "signals" in policy["total"]
    return hasattr(type(policy), "remembered_total")


def chosen_actions(policy: Memories, stages: Sequence[Model]) -> Ints:
    """Return the action of each choice."""
    step = policy.groups.step[policy.key // stages[0].state_count][owners(policy.start)]
    found, order = np.empty(len(step), dtype=np.int64), np.argsort(step, kind="stable")
    parts = np.split(order, np.searchsorted(step[order], np.arange(1, len(stages))))
    for stage, part in zip(stages, parts, strict=True):
        found[part] = stage.row_action[policy.row[part]]
    return found


def tail_record(policy: Memories, stages: Sequence[Model]) -> dict[str, Any]:
    """Return the policy by label. Budgets are in the total's units, so that no digit is lost."""
    stage, total = stages[0], policy.total
    group, state = np.divmod(policy.key, stage.state_count)
    states, actions = stage.states.texts, stage.actions.texts
    return {
        "total": total._asdict() | {"signals": dict(total.signals), "rescales": policy.rescales},
        "groups": {name: column.tolist() for name, column in policy.groups._asdict().items()},
        "memories": {
            "group": group.tolist(),
            "state": [states[place] for place in state.tolist()],
            **{name: getattr(policy, name).tolist() for name in ("budget", "cut", "first")},
        },
        "choices": {
            "memory": owners(policy.start).tolist(),
            "action": [actions[code] for code in chosen_actions(policy, stages).tolist()],
            "probability": policy.share.tolist(),
        },
    }


class _RecordTable:
    """One table of a record. Its readers refuse what does not fit."""

    def __init__(self, record: Mapping[str, Any], name: str) -> None:
        self._table, self._name = record[name], name
        lengths = {
            len(column) if isinstance(column, list) else 0 for column in self._table.values()
        }
        if len(lengths) != 1 or 0 in lengths:
            raise InputError(f"the table {name!r} needs columns of one length. Save it anew.")
        self.count = lengths.pop()

    def _cells(self, column: str) -> list[Any]:
        if column not in self._table:
            raise InputError(f"the table {self._name!r} has no column {column!r}. Save it anew.")
        return self._table[column]

    def numbers(self, column: str, least: float = -1e200, most: float = 1e200) -> Floats:
        found = checks.float_array(self._cells(column), column)
        if found.shape != (self.count,) or not ((found >= least) & (found <= most)).all():
            raise InputError(f"{column} must be numbers from {least:g} to {most:g}. Correct it.")
        return found

    def places(self, column: str, count: int) -> Ints:
        if ((found := self.numbers(column, 0, count - 1)) != found.round()).any():
            raise InputError(f"{column} must be whole numbers. Correct it.")
        return found.astype(np.int64)

    def codes(self, column: str, number: Callable[[Any], int]) -> Ints:
        if set(map(type, cells := self._cells(column))) != {str}:
            raise InputError(f"{column} must be labels, as text. Correct it.")
        known = {cell: number(cell) for cell in dict.fromkeys(cells)}
        return np.array([known[cell] for cell in cells], dtype=np.int64)


def _total_from(given: Mapping[str, Any]) -> tuple[RunningTotal, bool]:
    names = "discount", "multiple", "divisor"
    discount, multiple, divisor = (checks.number(given.get(k), f"the total's {k}") for k in names)
    flags = given.get("is_whole"), given.get("rescales")
    plain = isinstance(given["signals"], dict) and set(map(type, flags)) == {bool}
    if not (plain and min(discount, multiple, divisor) > 1e-100 and discount <= 1):
        raise InputError("the policy's total is damaged. Save it anew.")
    signals = tuple(
        (str(k), checks.number(weight, "a weight")) for k, weight in given["signals"].items()
    )
    return RunningTotal(signals, discount, multiple, divisor, bool(flags[0])), bool(flags[1])


def _groups_from(table: _RecordTable, stages: Sequence[Model], model: Model) -> Groups:
    steps = table.places("step", 2**31)
    if steps.max() + 1 != len(stages):
        raise InputError(
            f"the policy has {steps.max() + 1:,} steps, and the problem {len(stages):,}. Use the "
            "horizon that it was found for."
        )
    groups = Groups(steps, table.numbers("scale", 0, 1), table.places("following", table.count))
    in_order = (steps[groups.following] == np.minimum(steps + 1, len(stages) - 1)).all()
    if not in_order or table.count * model.state_count > _MOST_KEYS:
        raise InputError("the policy's groups are too many, or out of order. Save it anew.")
    return groups


def memories_from(policy: Any, stages: Sequence[Model], model: Model) -> Memories:
    """Read a policy on the steps of a reduced model. It may know of fewer events than that does."""
    record, stage = policy if isinstance(policy, dict) else policy.to_dict(), stages[0]
    count, (total, rescales) = stage.state_count, _total_from(record["total"])
    total.check_known_in(model)
    groups = _groups_from(_RecordTable(record, "groups"), stages, model)
    listed, choices, labels = (
        _RecordTable(record, "memories"),
        _RecordTable(record, "choices"),
        dict[Any, int](),
    )
    label = listed.codes(
        "state", lambda label: labels.setdefault(state_and_past(stage, label), len(labels))
    )
    in_force = label_in_force(stage, *np.array(list(labels), dtype=np.int64).T)
    # Each state gets a copy of the memories of the label that it acts by.
    states = np.argsort(in_force, kind="stable")
    first, last = (np.searchsorted(in_force[states], label, side) for side in ("left", "right"))
    line, state = owners(offsets(last - first)), states[runs(first, last - first)]
    key, cut = listed.places("group", len(groups.step))[line] * count + state, listed.numbers("cut")
    order = np.lexsort((cut[line], key))
    key, line = key[order], line[order]

    memory, share = (
        choices.places("memory", listed.count),
        choices.numbers("probability", 0, 1 + 1e-6),
    )
    played = np.flatnonzero(share)[np.argsort(memory[share > 0], kind="stable")]
    first, last = (np.searchsorted(memory[played], line, side) for side in ("left", "right"))
    lines, start = played[runs(first, last - first)], offsets(last - first)
    step, state = groups.step[key // count], key % count
    totals = np.bincount(owners(start), share[lines], len(key))
    _check_sums(totals, state, stage, "its actions")
    actions = choices.codes(
        "action", lambda action: -1 if (k := stage.actions.find(action)) is None else k
    )
    rows = _rows_of(stages, step[owners(start)], state[owners(start)], actions[lines])

    chance = listed.numbers("first", 0, 1 + 1e-6)[line] * (step == 0)
    totals = np.bincount(state, chance, count)
    _check_sums(totals[starts := np.flatnonzero(stage.initial)], starts, stage, "its first memory")
    chance = chance / np.where(totals > 0, totals, 1.0)[state]
    each = key, listed.numbers("budget")[line], cut[line], chance
    return Memories(total, rescales, groups, *each, start, rows, normalised(share[lines], start))


def _check_sums(totals: Floats, states: Ints, stage: Model, what: str) -> None:
    if (bad := first_true(np.abs(totals - 1) > checks.SUM_TOLERANCE)) is not None:
        raise InputError(
            f"in state {stage.states[states[bad]]!r}, the chances of {what} sum to "
            f"{totals[bad]:.9g}. Make them sum to 1."
        )


def _rows_of(stages: Sequence[Model], steps: Ints, states: Ints, actions: Ints) -> Ints:
    """A state without a decision has one row, whatever its action is called."""
    rows, places = (
        np.empty(len(steps), dtype=np.int64),
        {stage: k for k, stage in enumerate(stages)},
    )
    kind = np.array([places[stage] for stage in stages])[steps]
    for stage, place in places.items():
        of_kind, width = np.flatnonzero(kind == place), len(stage.actions) + 1
        keys = stage.row_state * width + stage.row_action
        order, wanted = np.argsort(keys), states[of_kind] * width + actions[of_kind]
        found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        deciding = stage.deciding[states[of_kind]]
        if (bad := first_true(deciding & (keys[found] != wanted))) is not None:
            raise InputError(
                f"the policy takes an action that state {stage.states[states[of_kind][bad]]!r} "
                "does not allow. Give one that it does."
            )
        rows[of_kind] = np.where(deciding, found, stage.state_start[states[of_kind]])
    return rows
