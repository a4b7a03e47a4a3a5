"""The labels of a state's copies after events, and which of a policy's labels holds in each copy.

A policy may come from a problem that follows fewer events, or the same ones in another order. So
its labels are read for what they say, and are not compared as text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rgu_opt.model.conditions import names_in, parsed_condition
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Ints
from rgu_opt.support.errors import InputError

_AFTER, _AND = " (after ", " and "


class UnfollowedEvents(InputError):
    """A policy depends on events that the problem does not follow."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(
            f"the policy knows whether {names[0]!r} has happened, and this problem does not follow "
            f"that. Add the constraint probability({names[0]}) <= 1, or use compare."
        )
        self.names = list(names)


def label_after(state: str, events: Iterable[str], is_condition: Callable[[str], bool]) -> str:
    """The label of a state's copy in which these events have happened.

    A condition is in brackets, or else "a and b" could be one event or two.
    """
    names = (f"({name})" if is_condition(name) else name for name in events)
    return f"{state}{_AFTER}{_AND.join(names)})"


def event_bits(model: Model, names: Iterable[str]) -> list[int]:
    """Each event's bit in the model's `past`."""
    bits = {name: 1 << place for place, name in enumerate(model.events)}
    if unknown := [name for name in names if by_name(bits, name) is None]:
        raise UnfollowedEvents(unknown)
    return [by_name(bits, name) for name in names]


def _event_named(text: str, signals: dict[str, bool]) -> str | None:
    """The event that a part of a label stands for: a signal, or a condition in brackets."""
    if by_name(signals, text):
        return text
    is_bracketed = text.startswith("(") and text.endswith(")")
    condition = parsed_condition(text[1:-1]) if is_bracketed else None
    is_known = condition is not None and all(by_name(signals, n) for n in names_in(condition))
    return text[1:-1] if is_known else None


def _event_names(text: str, model: Model) -> list[str] | None:
    """The events that "a and b" lists. A signal's own name may have an "and" in it."""
    signals = dict.fromkeys(
        (*model.signals, *model.original.of_states, *model.renamed_labels), True
    )
    signals |= {name: True for name in model.events if parsed_condition(name) is None}
    words = text.split(_AND)
    for count in range(len(words), 0, -1):
        if (name := _event_named(_AND.join(words[:count]), signals)) is not None:
            rest = _event_names(_AND.join(words[count:]), model) if words[count:] else []
            if rest is not None:
                return [name, *rest]
    return None


def state_and_past(model: Model, label: object) -> tuple[int, int]:
    """The user's state that a policy's label is of, and the bits of the events that it names."""
    states = model.original.states
    if (state := states.find(label)) is not None:
        return state, 0
    parts = f" {label_of(label)}".removesuffix(")").split(_AFTER)  # the state's text may be empty
    for count in range(1, len(parts)):
        state = states.find(_AFTER.join(parts[:count]))
        if state is not None and (names := _event_names(_AFTER.join(parts[count:]), model)):
            return state, sum(set(event_bits(model, names)))
    return states.index(label), 0


def label_in_force(model: Model, state: Ints, past: Ints) -> Ints:
    """Return, for each of the model's states, the position of the label that it acts by, or -1.

    The labels are given as by `state_and_past`. A copy looks only at the events that some label
    names. If no label has just those, the one without events holds.
    """
    count = model.original.state_count
    position = np.full((int(past.max(initial=0)) + 1, count), -1)
    position[past, state] = np.arange(len(state))
    known = (0 if model.past is None else model.past) & int(np.bitwise_or.reduce(past, initial=0))
    original = model.original_state
    exact = np.where(
        known < len(position), position[np.minimum(known, len(position) - 1), original], -1
    )
    return np.where(exact >= 0, exact, position[0, original])
