"""The user's description of how states move, with every step of a period in one form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.dynamics.calls import call_text, failure
from rgu_opt.dynamics.ends import Terminal
from rgu_opt.dynamics.laws import KnownLaws, Law
from rgu_opt.model.build.from_lines import ONLY_ACTION
from rgu_opt.model.grid import GridAxes
from rgu_opt.model.identity import Numbering, parts_of, plain
from rgu_opt.model.user_functions import is_function, takes_period
from rgu_opt.support.errors import InputError, located

# The law of a vectorised step that has no noise. Its one draw is never passed on.
NO_CHANCE = Law([0], np.ones(1))


@dataclass(frozen=True)
class Substep:
    """A later part of a period: `step(state, draw)`, with the `noise` of that draw.

    It is given what the step before it returned. `noise` is as in `from_dynamics`, but a function
    takes the state alone. Without a noise it is `step(state)`.
    """

    step: Callable[..., Any]
    noise: Any = None

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise InputError("a Substep needs a function of the state and the draw.")


class PeriodStep(NamedTuple):
    """The first step of a period, or a substep. Its functions all take a state and an action."""

    place: str  # names it in messages. Empty for the first
    function: Callable[..., Any]
    actions: Any
    noise: Any  # a function, or None
    law: Law | None  # if all rows have the same
    laws: KnownLaws


@dataclass(frozen=True)
class Dynamics:
    """What `from_dynamics` was given."""

    step: Callable[..., Any]
    actions: Any
    noise: Any
    then: Sequence[Substep]
    is_terminal: Terminal
    vectorised: bool
    most_states: int
    field_names: Sequence[str] | None
    grid: GridAxes | None = None
    discount_rate: float | None = None  # if it is in continuous time: then its chances are rates

    def fields_of(self, state: Any) -> dict[str, Any]:
        parts = parts_of(state)
        if self.field_names is None:
            return parts
        values = list(parts.values()) or [state]
        fits = len(values) == len(self.field_names)
        return dict(zip(self.field_names, values, strict=True)) if fits else {}

    @cached_property
    def varies(self) -> bool:
        later = (function for substep in self.then for function in (substep.step, substep.noise))
        return any(map(takes_period, (self.step, self.actions, self.noise, *later)))

    def steps(self) -> list[PeriodStep]:
        """Equal laws of different steps stay apart, unless they are one object."""
        given = [("", self.step, self.actions, self.noise)]
        for place, substep in enumerate(self.then, 1):
            noise = _without(1, substep.noise) if is_function(substep.noise) else substep.noise
            given.append((f"substep {place}", _without(1, substep.step), [ONLY_ACTION], noise))
        steps, laws = [], KnownLaws()
        for name, function, actions, noise in given:
            law, laws = None, laws.for_another_step()
            if noise is None and self.vectorised:
                function, law = _without(2, function), NO_CHANCE
            elif noise is not None and not is_function(noise):
                with located(name):
                    noise, law = None, laws(noise, partial(_same, noise))
            steps.append(PeriodStep(name, function, actions, noise, law, laws))
        return steps

    def too_many_states(self, early: Sequence[Any], late: Sequence[Any]) -> InputError:
        """It names the field that has gained most values between two samples of the states."""
        before, after = self._values(early), self._values(late)
        name = max(
            after,
            key=lambda name: (
                len(after[name]) / (len(before.get(name, ())) or 1),
                len(after[name]),
            ),
        )
        subject = f"The field {name!r}" if name else "The state"
        try:
            growth = f"keeps growing: it runs from {min(after[name])} to {max(after[name])}"
        except TypeError:
            growth = "keeps taking new values"
        return InputError(
            f"the model passes the limit of {self.most_states:,} states (max_states). {subject} "
            f"{growth}. Bound it in step, with min or max, or by rounding; or end the process "
            "there. If the model is meant to be this large, raise max_states."
        )

    def _values(self, states: Sequence[Any]) -> dict[Any, set[Any]]:
        found: dict[Any, set[Any]] = {}
        for state in states:
            for name, value in (self.fields_of(state) or {"": state}).items():
                found.setdefault(name, set()).add(value)
        return found


def _same(value: Any) -> Any:
    return value


def _without(place: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, called with one more argument at this place, which it is not given."""

    def timeless(*given: Any) -> Any:
        return function(*given[:place], *given[place + 1 :])

    def timed(*given: Any, period: int) -> Any:
        return function(*given[:place], *given[place + 1 :], period=period)

    return timed if takes_period(function) else timeless


def in_period(function: Any, period: int | None) -> Any:
    """Fix a function's `period`, if it takes one."""
    return partial(function, period=period) if takes_period(function) else function


def asked(what: str, function: Callable[..., Any], *arguments: Any, then: Any = bool) -> Any:
    """Call a function of the user's. `then` checks the answer, and converts it."""
    try:
        answer = function(*arguments)
        return then(list(answer) if isinstance(answer, Iterator) else answer)
    except InputError as error:
        raise InputError(f"{call_text(*arguments)}: {error}") from None
    except Exception as error:
        raise failure(what, arguments, error) from error


def law_of_row(laws: KnownLaws, noise: Any, state: Any, action: Any) -> Law:
    """Ask a noise function for the law of one state and action."""
    read = partial(laws, ask_again=partial(noise, state, action))
    return asked("noise", noise, state, action, then=read)


def listed_actions(numbering: Numbering, actions: Any) -> list[Any]:
    """Check and number the actions of one state."""
    try:
        listed = list(map(plain, actions))
        listed = sorted(listed, key=str) if isinstance(actions, set | frozenset) else listed
        distinct = len(set(map(numbering, listed)))
    except TypeError:
        distinct = -1
    if distinct < 0 or isinstance(actions, str):
        raise InputError(f"the actions cannot be {actions!r:.80}. List numbers, text or tuples.")
    if not 0 < len(listed) == distinct:
        raise InputError(
            f"the actions are {listed!r:.80}. List one or more, each once; or make the state "
            "terminal."
        )
    return listed
