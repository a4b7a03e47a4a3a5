"""A kernel as a table of what differs from the nominal one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.build.from_lines import ONLY_ACTION
from rgu_opt.model.build.rates import flows_and_events
from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.policies.moves import Moves
from rgu_opt.support.arrays import Bools, Floats, Ints, runs

MOST_MOVES_BY_PERIOD = 10_000  # of a horizon that is not unrolled, over all its periods

Columns = dict[str, list[Any]]


def _texts(labels: Labels, places: Ints) -> list[str]:
    return [labels.texts[place] for place in places.tolist()]


def named_moves(model: Model, periods: Labels, entries: Ints, successor: Ints) -> Columns:
    """The period, state, action and next state of some entries, in the user's labels."""
    state, columns, labels = model.entry_state[entries], Columns(), model.states
    if isinstance(criterion := model.criterion, Horizon):
        columns["period"] = _texts(periods, np.broadcast_to(criterion.period, len(labels))[state])
    actions = _texts(model.actions, model.row_action[model.entry_row[entries]])
    for place in np.flatnonzero(model.between[state]):
        actions[place] = ONLY_ACTION
    if criterion.layers is not None and model.origin is not None:
        state, labels = model.origin.state[state], model.origin.models[0].states
    successor = successor if model.origin is None else model.original_successor
    return columns | {
        "state": _texts(labels, state),
        "action": actions,
        "next_state": _texts(model.original.states, successor[entries]),
    }


def _largest_first(shift: Floats, change: Floats) -> Ints:
    return np.lexsort((-change, -np.abs(shift).round(14)))


def pooled(occupancy: Occupancy, best: Kernel | None) -> tuple[Occupancy, Kernel | None]:
    """Models whose signals differ list a move once each. Here its first entry has all of it."""
    model, move = occupancy.model, Moves.of(occupancy.model)[1]
    first = np.unique(move, return_index=True)[1][move]

    def joined(kernel: Kernel) -> Kernel:
        return kernel._replace(probability=np.bincount(first, kernel.probability, len(first)))

    model = replace(model, probability=joined(model.nominal_kernel).probability)
    return replace(occupancy, model=model, kernel=joined(occupancy.kernel)), best and joined(best)


def _is_idle(model: Model) -> Bools:
    idle = model.original_successor == model.original_state[model.entry_state]
    for name in model.shown_signals:
        idle &= flows_and_events(model, name)[1] == 0
    return idle


def _changed_entries(occupancy: Occupancy) -> Ints:
    model, kernel = occupancy.model, occupancy.kernel
    played = np.flatnonzero(occupancy.policy > 0)
    entries = runs(model.row_start[played], np.diff(model.row_start)[played])
    entries = entries[np.abs(kernel.probability[entries] - model.probability[entries]) > 1e-15]
    # With rates, a step that leads nowhere is no event.
    return entries if model.time is None else entries[~_is_idle(model)[entries]]


def _moves(
    occupancy: Occupancy, entries: Ints, periods: Labels, best: Kernel | None, most: int | None
) -> Columns:
    model, kernel = occupancy.model, occupancy.kernel
    unit = 1.0 if model.time is None else model.time.rate
    change = kernel.probability[entries] - model.probability[entries]
    shift = occupancy.of_row[model.entry_row[entries]] * change
    if most is not None and len(entries) > most:  # only those near the top need sorting
        size = np.abs(shift).round(14)
        near = size >= np.partition(size, -most)[-most]
        entries, shift, change = entries[near], shift[near], change[near]
    entries = entries[order := _largest_first(shift, change)[:most]]
    columns = named_moves(model, periods, entries, kernel.successor) | {
        "nominal": (unit * model.probability[entries]).tolist(),
        "worst": (unit * kernel.probability[entries]).tolist(),
        "shift": (shift[order] * unit**model.criterion.unit_mass).tolist(),
    }
    if best is not None:
        same = best.successor[entries] == kernel.successor[entries]
        columns["best"] = (unit * best.probability[entries] * same).tolist()
    return columns


def moved_transitions(
    occupancies: Iterable[Occupancy], periods: Labels, best_case: Kernel | None, by_period: bool
) -> Columns:
    """List the transitions that nature has changed.

    `shift` is the change in probability times the occupancy of the row.
    """
    most = max(MOST_MOVES_BY_PERIOD // len(periods), 1) if by_period else None
    parts, last = [], None
    for occupancy in occupancies:
        if (
            last is None
            or occupancy.kernel is not last.kernel
            or occupancy.policy is not last.policy
        ):
            entries = _changed_entries(last := occupancy)
        parts.append(_moves(occupancy, entries, periods, best_case, most))
    if not by_period:
        return parts[0]
    columns = {name: [cell for part in parts for cell in part[name]] for name in parts[0]}
    change = np.array(columns["worst"]) - np.array(columns["nominal"])
    order = _largest_first(np.array(columns["shift"]), change).tolist()
    return {name: [cells[place] for place in order] for name, cells in columns.items()}
