"""Events: the chance that something ever happens is the total of "it happens for the first time".

A state gets a copy for each set of events that can have happened on the way to it. The first copies
are the original states, in their order and with their labels. So an event that ends the run adds no
state (Baier and Katoen, Principles of Model Checking, 2008, section 10.3).
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.conditions import holds, is_condition, names_in, parsed_condition
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Event, Model
from rgu_opt.model.origin import Origin
from rgu_opt.policies.event_copies import label_after
from rgu_opt.reductions.base import MOST_COPIED_ENTRIES, Reduction, copied_model
from rgu_opt.support.arrays import Bools, Floats, Ints, dot
from rgu_opt.support.digraph import reached_from
from rgu_opt.support.errors import InputError

MOST_EVENTS = 8


def visit_marks(model: Model, name: str) -> Bools:
    """The states in which a signal happens by a visit alone.

    For a column of the transition table, these are the terminal states whose own lines have it.
    """
    if (values := by_name(model.of_states, name)) is None:
        values, signal = np.zeros(model.state_count), by_name(model.signals, name)
        written = {} if signal is None else signal.at_terminal
        values[list(written)] = list(written.values())
    return values != 0


def _state_marks(model: Model, name: str) -> Floats | None:
    return by_name(model.of_states, model.renamed_labels.get(name, name))


def _condition(model: Model, name: str) -> ast.expr | None:
    """A signal's own name comes first, also if it has an "and" in it."""
    taken = {**model.signals, **model.unusable, **model.of_states, **model.renamed_labels}
    return parsed_condition(name) if by_name(taken, name) is None else None


def _names_of(model: Model, name: str) -> list[str]:
    return [name] if (condition := _condition(model, name)) is None else names_in(condition)


def _alternatives(model: Model, name: str) -> list[str]:
    """The parts of "a or b". Each happens in its own way: on a visit, or on a move."""
    condition = _condition(model, name)
    if not (isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.Or)):
        return [name]
    parts = (
        ast.unparse(value) if is_condition(value) else names_in(value)[0]
        for value in condition.values
    )
    return [alternative for part in parts for alternative in _alternatives(model, part)]


def on_arrival(model: Model, name: str) -> Bools:
    """The states in which an event happens by a visit alone."""
    return np.logical_or.reduce([_on_a_visit(model, part) for part in _alternatives(model, name)])


def _on_a_visit(model: Model, name: str) -> Bools:

    def marks(signal: str) -> Bools:
        return visit_marks(model, model.renamed_labels.get(signal, signal))

    if (condition := _condition(model, name)) is None:
        return marks(name)
    of_moves = [
        marks(signal) for signal in names_in(condition) if _state_marks(model, signal) is None
    ]
    # Of the signals of moves, a state says something only if it is terminal and has one.
    return holds(condition, marks) & (np.any(of_moves, axis=0) if of_moves else True)


def _on_moves(model: Model, name: str) -> Bools | None:
    """None if it is of states alone."""

    def marks(signal: str) -> Bools:
        return model.entry_signal(signal) != 0

    if all(_state_marks(model, signal) is not None for signal in _names_of(model, name)):
        return None
    if (condition := _condition(model, name)) is None:
        return marks(name)
    if any(_state_marks(model, signal) is not None for signal in names_in(condition)):
        raise InputError(
            f"{name!r} needs a signal of states and one of moves at once, and a run's last state "
            "has no move. Join them with or, or give the whole event a signal of its own."
        )
    if model.substep is not None or model.time is not None:
        raise InputError(
            f"with substeps or rates, {name!r} can join only signals of states. Give the whole "
            "event a signal of its own."
        )
    return holds(condition, marks)


class Events(Reduction):
    """A set of events is a number, with one bit for each."""

    purpose = "Each state has a copy for each set of events that may have happened before it."

    def __init__(self, names: Sequence[str], only_chances: bool, arrivals: Sequence[Model]) -> None:
        """With `only_chances`, nothing else is paid, and once all have happened nothing matters.

        `arrivals` say, for each period, in which of the next states the events happen.
        """
        if len(names) > MOST_EVENTS:
            raise InputError(
                f"the problem has {len(names)} different events, and the limit is {MOST_EVENTS}. "
                "Join some into one signal."
            )
        self._names, self._only_chances = list(names), only_chances
        self._arrivals = arrivals
        self._stages: Sequence[Model] = ()
        self._has_copies = False
        self.shown = True  # False: users' policies leave the copies out

    def apply(self, model: Model) -> Model:
        for name in (signal for event in self._names for signal in _names_of(model, event)):
            if by_name(model.final or {}, name) is not None:
                raise InputError(
                    f"probability({name}) cannot count a final payment. Put the event in a signal "
                    "of states, which counts in the last state too."
                )
            for stage in model.distinct_stages:
                if (marks := by_name(stage.of_states, name)) is not None and np.isnan(marks).any():
                    raise InputError(
                        f"{name!r} happens in state {model.states[np.isnan(marks).argmax()]!r} in "
                        "only some of the models. Put it into their transitions, or make it agree."
                    )
        stages = model.by_period
        pairs = list(zip(stages, self._arrivals, strict=True))
        happening = {pair: self._on_moves(*pair) for pair in dict.fromkeys(pairs)}
        at_start = self._in_states(stages[0]) * ~stages[0].terminal
        reached = self._reachable(model, happening, at_start)
        first, originals = reached.argmax(axis=0), np.arange(model.state_count)
        reached[first, originals] = False
        past, state = map(np.concatenate, zip((first, originals), np.nonzero(reached), strict=True))
        place = np.zeros((2 ** len(self._names), model.state_count), dtype=np.int32)
        place[past, state] = np.arange(len(state))

        extra = list(zip(past[model.state_count :], state[model.state_count :], strict=True))
        labels = [self._label(model, *pair) for pair in extra]
        states = model.states.extended(labels) if extra else model.states
        initial = np.bincount(place[at_start, originals], model.initial, len(state))

        def flagged(stage: Model, now: Ints) -> Model:
            origin = Origin([stage], np.zeros(len(state), dtype=int), state)
            before = np.repeat(past, np.diff(origin.row_start[origin.state_start]))
            target, now = (
                origin.per_entry(lambda _: stage.successor),
                origin.per_entry(lambda _: now),
            )
            successor = place[(before | now) * ~model.always_terminal[target], target]
            events = {
                name: Event(
                    1.0 * ((now & ~before) >> bit & 1),
                    dot(model.initial, self._in_states(stages[0]) >> bit & 1),
                )
                for bit, name in enumerate(self._names)
            }
            copies = copied_model(origin, states=states, successor=successor, initial=initial)
            return replace(copies, events=events, past=past)

        made = {pair: flagged(pair[0], now) for pair, now in happening.items()}
        self._stages = [made[pair] for pair in pairs]
        all_happened = all(bits == len(place) - 1 for bits, _ in extra)
        self._has_copies = bool(extra)
        self.shown = bool(extra) and not (self._only_chances and all_happened)
        return model.with_stages(self._stages)

    def _label(self, model: Model, past: int, state: int) -> str:
        names = (name for bit, name in enumerate(self._names) if past >> bit & 1)
        return label_after(model.states[state], names, lambda name: bool(_condition(model, name)))

    def _in_states(self, stage: Model) -> Ints:
        """The events that happen on arriving in each state."""
        found = np.zeros(stage.state_count, dtype=np.int64)
        for bit, name in enumerate(self._names):
            found |= on_arrival(stage, name) << bit
        return found

    def _on_moves(self, stage: Model, following: Model) -> Ints:
        found = self._in_states(following)[stage.successor]
        for bit, name in enumerate(self._names):
            for part in _alternatives(stage, name):
                if (marks := _on_moves(stage, part)) is not None:
                    found |= marks << bit
        return found * ~stage.terminal[stage.entry_state]

    def _reachable(self, model: Model, happening: dict[Any, Ints], at_start: Ints) -> Bools:
        """(sets of events, states). A state that the start cannot reach gets a copy too."""
        count, pasts = model.state_count, np.arange(2 ** len(self._names))[:, None]
        if (size := len(pasts) * sum(map(len, happening.values()))) > MOST_COPIED_ENTRIES:
            raise InputError(
                f"remembering {len(self._names)} events takes up to {size:,} transitions, and the "
                f"limit is {MOST_COPIED_ENTRIES:,}. Use fewer events, or a total for each."
            )
        origins, targets = [], []
        for (stage, _), now in happening.items():
            after = (pasts | now) * ~model.always_terminal[stage.successor]
            origins.append((pasts * count + stage.entry_state).ravel())
            targets.append((after * count + stage.successor).ravel())
        new: Any
        reached, new = np.zeros((len(pasts), count), dtype=bool), model.initial > 0
        for _ in range(2):
            reached[at_start[new], np.flatnonzero(new)] = True
            edges = np.concatenate(origins), np.concatenate(targets)
            reached = reached_from(reached.ravel(), *edges).reshape(reached.shape)
            if not (new := ~reached.any(axis=0)).any():
                break
        return reached

    def invert(self, policy: Floats) -> Floats:
        if self.shown or not self._has_copies:
            return policy
        parts = np.split(policy, np.cumsum([stage.row_count for stage in self._stages])[:-1])
        pairs = zip(parts, self._stages, strict=True)
        return np.concatenate([part[: model.original.row_count] for part, model in pairs])

    def lift(self, policy: Floats) -> Floats:
        if self.shown:
            return policy
        parts = np.split(
            policy, np.cumsum([stage.original.row_count for stage in self._stages])[:-1]
        )
        pairs = zip(parts, self._stages, strict=True)
        return np.concatenate([part[model.origin.rows] for part, model in pairs if model.origin])
