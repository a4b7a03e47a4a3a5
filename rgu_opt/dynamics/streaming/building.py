"""From the user's dynamics to a streamed model."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np

from rgu_opt.dynamics import exploration
from rgu_opt.dynamics.description import NO_CHANCE, Dynamics
from rgu_opt.dynamics.ends import Start
from rgu_opt.dynamics.laws import Law
from rgu_opt.dynamics.lines import fields_of, labels_of, named_laws, truncation_notes
from rgu_opt.dynamics.streaming.blocks import BlockCalls, StepTransitions
from rgu_opt.dynamics.streaming.reach import (
    Reach,
    StepReach,
    joined_columns,
    physical_memory,
    start_answer,
)
from rgu_opt.dynamics.streaming.structured_calls import DrawColumns, StateRows, ValueColumns
from rgu_opt.model import checks
from rgu_opt.model.identity import parts_of
from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import NO_DRAW
from rgu_opt.model.state_space import NotStreamable, SpaceLabels, StateBox, StateSpace
from rgu_opt.model.streamed import StreamedModel
from rgu_opt.model.transitions import LawTable
from rgu_opt.reductions.draws import rising_order
from rgu_opt.support.arrays import Ints, narrowed, offsets, spread
from rgu_opt.support.errors import InputError, quietly
from rgu_opt.support.hashing import digest_of
from rgu_opt.support.progress import progress_bar

MOST_KEPT_BYTES = 2**30  # of blocks that are not computed again in each pass
MOST_DECISIONS = 2**31  # periods x states
_BYTES_PER_STORED_LINE = 110

_log = logging.getLogger("rgu_opt")


def streamed_model(
    dynamics: Dynamics,
    start: Start,
    discount: float,
    horizon: int | None,
    progress: bool,
    finish: Callable[[Model], Model],
    stored: Callable[[], Model],
) -> StreamedModel:
    """Explore the dynamics without storing their transitions. `stored` would store them."""
    first = ValueColumns(start[0], "states")
    with progress_bar("Exploring states", progress) as report:
        (reach := Reach(dynamics, report)).run(
            start_answer(first.structure, first.columns), horizon
        )
        spaces, ordered = zip(*map(_in_order, reach.steps), strict=True)
        if len(spaces[0]) * (horizon or 0) > MOST_DECISIONS:
            raise InputError(
                f"a policy for {horizon:,} periods of {len(spaces[0]):,} states passes the limit "
                f"of {MOST_DECISIONS:,} decisions. Shorten the horizon, or use none."
            )
        laws, steps, room = _laws_in_order(reach.steps, ordered), [], MOST_KEPT_BYTES
        places, actions = {id(law): k for k, law in enumerate(laws)}, list[list[Any]]()
        for place, (step, (states, rows)) in enumerate(zip(reach.steps, ordered, strict=True)):
            assert step.calls is not None
            used = _by_first_use(rows.action)
            actions.append([step.actions.listed[k] for k in used])
            renumbered = np.zeros(len(step.actions), dtype=np.int64)
            renumbered[used] = np.arange(len(used))
            calls = BlockCalls(
                step.calls,
                ValueColumns(actions[-1], "actions"),
                DrawColumns(step.laws),
                np.array([places[id(law)] for law in step.laws]),
                spaces[(place + 1) % len(spaces)],
            )
            rows = rows._replace(action=narrowed(renumbered)[rows.action])
            steps.append(StepTransitions(spaces[place], calls, states, rows))
            room = steps[-1].build(room, report)
            _log.info(
                "%s: a draw's effect depends on %s", step.step.place or "step", _core_words(step)
            )
    by_state = finish(_by_state(dynamics, reach, spaces[0], actions[0], start, discount, horizon))
    dynamics.is_terminal.check(by_state.states)
    has_rows = np.bincount(ordered[0][0], minlength=len(spaces[0])) > 0
    lines = sum(step.line_count for step in steps)
    fields = [
        [axis.astype(str).tolist() if axis.dtype.kind == "U" else axis for axis in space.box.axes]
        for space in spaces
    ]
    transitions = [(step.space.codes, step.fingerprints.view(np.int64)) for step in steps]
    ends = by_state.initial, by_state.terminal, by_state.final
    whole = StreamedModel(
        steps=steps,
        by_state=by_state,
        has_rows=has_rows,
        laws=_law_table(laws),
        signals=tuple(dict.fromkeys(name for step in reach.steps for name in step.signals)),
        row_count=len(ordered[0][1].action),
        line_count=lines,
        fingerprint=digest_of([fields, by_state.states[0], transitions, ends]),
        notes=truncation_notes(laws),
        store=_Storing(steps, stored),
        most_stored=_most_stored,
    )
    _log.info("the model has %s, which are not stored", whole.size_words)
    return whole


class _Storing:
    """Builds the ordinary model, once, for what has no method on a streamed one."""

    def __init__(self, steps: Sequence[StepTransitions], stored: Callable[[], Model]) -> None:
        self._steps, self._stored = steps, stored

    def __getstate__(self) -> tuple[Any, ...]:
        return self._steps, cloudpickle.dumps(self._stored)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._steps, self._stored = state[0], cloudpickle.loads(state[1])

    @cached_property
    def _model(self) -> Model:
        for step in self._steps:
            step.check_unchanged()
        with quietly():
            return self._stored()

    def __call__(self) -> Model:
        return self._model


def _most_stored() -> int:
    return int(min(exploration.MOST_LINES, physical_memory() / _BYTES_PER_STORED_LINE))


def _core_words(step: StepReach) -> str:
    assert step.calls is not None and step.states.box is not None
    count = len(step.states.box.axes)
    fields = len(step.calls.core - {count})
    return f"{fields} of the {count} fields" + " and on the action" * (count in step.calls.core)


def _in_order(step: StepReach) -> tuple[StateSpace, tuple[Ints, StateRows]]:
    """The step's states in the least box, and the rows of those that have any."""
    if step.states.box is None or not step.expanded:
        raise NotStreamable("no state has a decision")
    columns, parts = joined_columns(step.states.found), step.expanded
    box = StateBox.around(step.states.box.structure, columns)
    space = StateSpace(box, np.sort(box.codes(dict(enumerate(columns)), len(columns[0]))))
    columns = joined_columns([part.columns for part in parts])
    rows = StateRows(
        columns,
        offsets(np.concatenate([np.diff(part.start) for part in parts])),
        *joined_columns([part[2:] for part in parts]),
    )
    order = np.argsort(codes := box.codes(dict(enumerate(columns)), len(columns[0])))
    step.states, step.expanded = _only_its_box(step.states, box), []
    return space, (np.searchsorted(space.codes, codes[order]), rows.take(order))


def _only_its_box(states: Any, box: StateBox) -> Any:
    """What the search needed is freed."""
    emptied = type(states)()
    emptied.box = box
    return emptied


def _by_first_use(codes: Ints) -> list[int]:
    """The order depends on the states' order alone, and not on how they were found."""
    first = np.full(int(codes.max()) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return np.argsort(first, kind="stable")[: np.count_nonzero(first < len(codes))].tolist()


def _laws_in_order(steps: Sequence[StepReach], rows: Sequence[tuple[Ints, StateRows]]) -> list[Law]:
    pairs = zip(steps, rows, strict=True)
    used = {id(s.laws[k]): s.laws[k] for s, (_, rows) in pairs for k in _by_first_use(rows.law)}
    return sorted(used.values(), key=lambda law: law is NO_CHANCE)


def _law_table(laws: Sequence[Law]) -> LawTable:
    named, orders = (
        named_laws([law for law in laws if law is not NO_CHANCE]),
        [rising_order(law.draws) for law in laws],
    )
    start = offsets(np.array(list(map(len, orders))))
    draw = np.concatenate(orders) + spread(start[:-1], start)
    draw[start[len(named)] :] = NO_DRAW
    chances = np.concatenate([law.chances[k] for law, k in zip(laws, orders, strict=True)])
    return LawTable(start, chances, draw, named)


def _field_of(names: Sequence[str] | None, name: str, state: Any) -> Any:
    parts = parts_of(state)
    return parts[name] if names is None else [*parts.values(), state][names.index(name)]


def _by_state(
    dynamics: Dynamics,
    reach: Reach,
    space: StateSpace,
    actions: list[Any],
    start: Start,
    discount: float,
    horizon: int | None,
) -> Model:
    names = fields_of(dynamics, space.objects([0]))
    labels = SpaceLabels(space, {n: partial(_field_of, dynamics.field_names, n) for n in names})
    initial, terminal, count = np.zeros(len(space)), np.zeros(len(space), dtype=bool), len(space)
    for state, mass in zip(*start, strict=True):
        initial[labels.index(state)] += checks.number(
            mass, f"initial: the probability of {state!r}"
        )
    if ended := joined_columns(reach.ended):
        codes = space.box.codes(dict(enumerate(ended)), len(ended[0]))
        terminal[np.searchsorted(space.codes, codes)] = True
    states = np.arange(count + 1)
    model = Model(
        states=labels,
        actions=labels_of("action", actions),
        state_start=states,
        row_start=states,
        row_action=np.broadcast_to(0, count),
        successor=states[:-1],
        probability=np.broadcast_to(1.0, count),
        signals={},
        discount=discount,
        initial=checks.start_distribution(initial, labels, count),
        initial_stated=True,
        terminal=terminal,
    )
    return replace(model, horizon=horizon)
