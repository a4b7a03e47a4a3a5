"""Where runs begin and end, from the forms in which the user may say so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rgu_opt.dynamics.calls import failure
from rgu_opt.model.identity import Numbering, identity, is_compound, is_mapping, label_of
from rgu_opt.model.labels import Labels
from rgu_opt.model.user_functions import is_function
from rgu_opt.support.errors import InputError, warn

Start = tuple[list[Any], list[Any]]  # states, and their chances


class _NoStates:
    """The default of `terminal`. An empty tuple, or None, could be a state."""

    def __repr__(self) -> str:
        return "no states"


NO_STATES: Any = _NoStates()


class Terminal:
    """The states that end the process: one, several, or those for which a function is true.

    A plain tuple or a frozenset may be one state or several. It is read as whichever the model
    has. An empty one, and None, name no state.
    """

    def __init__(self, given: Any) -> None:
        self._given: Any = list(given) if isinstance(given, Iterator) else given
        self._members: list[Any] = []
        self._whole: list[Any] = []
        if is_function(given) or given is NO_STATES or given is None:
            pass
        elif type(given) in (tuple, frozenset):
            self._members, self._whole = list(given), [given] * bool(given)
        elif isinstance(given, Iterable) and not (isinstance(given, str) or is_compound(given)):
            self._members = list(self._given)
        else:
            self._members = [given]
        try:
            self._keys = {identity(state) for state in self._members + self._whole}
            self._parts = {identity(state, typed=False) for state in self._members + self._whole}
        except TypeError:
            raise InputError(
                f"terminal cannot be {given!r:.80}. Give states, or a function of one."
            ) from None

    @property
    def is_never(self) -> bool:
        return not (self._keys or is_function(self._given))

    def __call__(self, state: Any) -> Any:
        if is_function(self._given):
            return self._given(state)
        if not self._keys or (parts := identity(state, typed=False)) not in self._parts:
            return False
        # As in `Labels.find`, a plain tuple and a named one stand for each other.
        return (key := identity(state)) in self._keys or parts in self._keys or key == parts

    def check(self, states: Labels) -> None:
        """Once the states are known: that the argument has one reading, and names them."""

        def found(value: Any) -> bool:
            place = states.find(value)
            return place is not None and self(states.as_given[place])

        given = self._given
        if given is None or (type(given) in (tuple, frozenset) and not given):
            if (place := states.find(given)) is not None and states.as_given[place] == given:
                warn(
                    f"terminal={given!r} names no state. Write [] to say so; or if the state "
                    f"{label_of(given)} ends the process, write [{given!r}]."
                )
        elif any(map(found, self._whole)):
            if any(map(found, self._members)):
                raise InputError(
                    f"terminal={given!r:.80} is a state, and also lists states. Write "
                    f"[{given!r:.80}] for the one, or {self._members!r:.80} for the others."
                )
        elif missed := [member for member in self._members if not found(member)]:
            warn(
                f"the terminal state {missed[0]!r:.80} is never reached. If it should be, write it "
                f"as step returns it: states look like {states.objects[-1]!r:.80}."
            )


def start_of(initial: Any) -> Start:
    """The states of the start, and their chances. Repeats in a list count."""
    try:
        if is_mapping(initial):
            return [state for state, _ in initial.items()], [mass for _, mass in initial.items()]
        initial = (
            initial.tolist()
            if isinstance(initial, np.ndarray) and initial.dtype.kind != "f"
            else initial
        )
        listed = initial if isinstance(initial, list | set | range) and len(initial) else [initial]
        counts = Counter(map(states := Numbering(), listed))
        return states.listed, [count / len(listed) for count in counts.values()]
    except TypeError:
        raise InputError(
            f"initial cannot be {initial!r:.80}. Give a state, a list of them, or "
            "{state: chance}. A state must be hashable: use a tuple or a frozen dataclass."
        ) from None


def final_by_state(final: Any, states: Labels) -> Any:
    """Work out the final payments of each state.

    `final` may be a function from a state to its signals, or map each signal to a function.
    """

    def asked(function: Callable[[Any], Any]) -> Iterator[Any]:
        for state in states.objects:
            try:
                answer = function(state)
            except Exception as error:
                raise failure("final", [state], error) from error
            yield dict(answer) if isinstance(answer, Mapping) else answer  # it may be refilled

    if is_function(final):
        each = list(asked(final))
        if not all(isinstance(paid, Mapping) for paid in each):
            raise InputError('final must return a state\'s signals, as in {"cost": 5}.')
        return {
            name: [paid.get(name, 0.0) for paid in each]
            for name in dict.fromkeys(name for paid in each for name in paid)
        }
    if isinstance(final, Mapping):
        return {
            name: list(asked(given)) if is_function(given) else given
            for name, given in final.items()
        }
    return final
