"""Finds the states that the start can reach, and the lines of their transitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rgu_opt.dynamics import calls
from rgu_opt.dynamics.calls import Answers, Block, call_text, failure
from rgu_opt.dynamics.laws import law_of
from rgu_opt.dynamics.repeatability import check_repeatable
from rgu_opt.dynamics.vectorised import with_arrays
from rgu_opt.errors import InputError, located
from rgu_opt.model.arrays import Floats, Ints, offsets
from rgu_opt.model.labels import parts_of
from rgu_opt.model.user_functions import is_function, takes_period

MOST_LINES = 100_000_000
# Few lines at a time dive into a space that has no end, and so find its limit soon.
_LINES_PER_BATCH, _LINES_PER_VECTOR = 512, 250_000


@dataclass(frozen=True)
class Dynamics:
    step: Callable[..., Any]
    actions: Any
    noise: Any
    is_terminal: Callable[[Any], Any]
    vectorised: bool
    most_states: int
    field_names: Sequence[str] | None

    def fields_of(self, state: Any) -> dict[str, Any]:
        parts = parts_of(state)
        if self.field_names is None:
            return parts
        values = list(parts.values()) or [state]
        return (
            dict(zip(self.field_names, values, strict=True))
            if len(values) == len(self.field_names)
            else {}
        )

    @cached_property
    def varies(self) -> bool:
        return any(map(takes_period, (self.step, self.actions, self.noise)))


class Numbering(dict[Any, int]):
    """A key gets the next number when it is first asked for."""

    def __init__(self) -> None:
        self.listed: list[Any] = []

    def __missing__(self, key: Any) -> int:
        self[key] = number = len(self.listed)
        self.listed.append(key)
        return number


class Exploration:
    """Rows and lines are listed in the order of the calls."""

    def __init__(self, dynamics: Dynamics, report: Callable[[int, int], None]) -> None:
        self._dynamics, self._report = dynamics, report
        self.states, self.actions = Numbering(), Numbering()
        self.ended: dict[int, bool] = {}  # whether each state is terminal, once it has been asked
        self.blocks: list[Block] = []
        self.period_ends: list[int] = []  # the number of blocks after each period
        self.successors: list[Any] = []
        self.signals: list[tuple[int, dict[str, Floats]]] = []  # with each part's number of lines
        self.own_chances: list[Any] = []
        self.own_counts: list[int] = []
        self._lines = self._expanded = 0
        noise, actions = dynamics.noise, dynamics.actions
        self.common_law = None if noise is None or is_function(noise) else law_of(noise)
        self._offered = None if is_function(actions) else self._listed(actions)

    def run(self, starts: Iterable[Any], horizon: int | None) -> None:
        layer = [self.states[state] for state in starts]
        if horizon is None:
            self._expand(layer, None, diving=True)
        for period in range(horizon or 0):
            known, calls_before = len(self.states), len(self.successors)
            self._expand(layer, period, diving=False)
            if self._dynamics.varies:
                self.period_ends.append(len(self.blocks))
                layer = (
                    np.unique(np.concatenate([[], *self.successors[calls_before:]]))
                    .astype(int)
                    .tolist()
                )
            elif not (layer := list(range(known, len(self.states)))):
                break
        for place in range(len(self.states)):
            self._is_terminal(place)

    def _is_terminal(self, place: int) -> bool:
        if place not in self.ended:
            self.ended[place] = _asked(
                "terminal", self._dynamics.is_terminal, self.states.listed[place]
            )
        return self.ended[place]

    def _expand(self, waiting: list[int], period: int | None, diving: bool) -> None:
        """When `diving`, the states that are found are expanded too, the newest first."""
        dynamics, listed = self._dynamics, self.states.listed
        step, actions, noise = (
            partial(own, period=period) if takes_period(own) else own
            for own in (dynamics.step, dynamics.actions, dynamics.noise)
        )
        size = _LINES_PER_VECTOR if dynamics.vectorised else _LINES_PER_BATCH
        call = calls.with_own_chances if noise is None else calls.with_noise
        call = with_arrays if dynamics.vectorised else call
        while waiting:
            blocks, lines, known = list[Block](), 0, len(listed)
            with located(f"period {period}" if dynamics.varies else ""):
                while waiting and lines < size:
                    if not self._is_terminal(place := waiting.pop()):
                        lines += self._add_rows(blocks, listed[place], actions, noise)
                    self._expanded += 1
                self._check_size(self._lines + lines)
                if blocks:
                    self.blocks += blocks
                    self._keep(answers := call(step, blocks, self.states))
                    if len(self.successors).bit_count() == 1:  # batches 1, 2, 4, and so on
                        again = partial(call, step, code=self.states)
                        check_repeatable(again, blocks, answers, self.signals[-1][1])
            waiting += range(known, len(listed)) if diving else ()
            self._check_size(self._lines + self._lines_ahead(waiting))
            self._report(self._expanded, self._expanded + len(waiting))

    def _listed(self, actions: Any) -> list[Any]:
        try:
            listed = [own.item() if isinstance(own, np.generic) else own for own in actions]
            listed = sorted(listed, key=str) if isinstance(actions, set | frozenset) else listed
            distinct = len({self.actions[own] for own in listed})
        except TypeError:
            distinct = -1
        if distinct < 0 or isinstance(actions, str):
            raise InputError(
                f"the actions cannot be {actions!r:.80}. List numbers, text or tuples."
            )
        if not 0 < len(listed) == distinct:
            raise InputError(
                f"the actions are {listed!r:.80}. List one or more, each once; or make the state "
                "terminal."
            )
        return listed

    def _add_rows(self, blocks: list[Block], state: Any, actions: Any, noise: Any) -> int:
        """Returns about how many lines they have."""
        law, offered = self.common_law, self._offered
        if offered is None:
            offered = _asked("actions", actions, state, then=self._listed)
        if law is None and noise is not None:
            for action in offered:
                law = _asked("noise", noise, state, action, then=law_of)
                blocks.append(Block([state], [action], law))
        elif blocks and blocks[-1].actions == offered:
            blocks[-1].states.append(state)  # type: ignore[attr-defined]
        else:
            blocks.append(Block([state], offered, law))
        return len(offered) * (4 if law is None else len(law.draws))

    def _keep(self, answers: Answers) -> None:
        self.successors.append(np.asarray(answers.successor, dtype=np.int32))
        self.own_chances += answers.chances
        self.own_counts += answers.counts
        self._lines += len(answers.successor)
        if isinstance(answers.signals, dict):
            self.signals.append((len(answers.successor), answers.signals))
        else:
            first = self._lines - len(answers.successor)
            arrays = calls.signal_arrays(answers.signals, lambda line: self.where(first + line))
            self.signals.append((len(answers.successor), arrays))

    def line_start(self) -> Ints:
        """The offsets of the rows into the lines."""
        if self._dynamics.noise is None:
            return offsets(np.array(self.own_counts))
        sizes = [
            (len(law.draws), len(states) * len(actions))
            for states, actions, law in self.blocks
            if law
        ]
        return offsets(np.repeat(*np.array(sizes).T))

    def where(self, line: int) -> str:
        if self._dynamics.noise is None:
            line = int(np.searchsorted(self.line_start(), line, "right")) - 1
        return f"step, for {call_text(*calls.nth_call(self.blocks, line))}"

    def _lines_ahead(self, waiting: list[int]) -> int:
        """A lower bound on the lines that these states will add; 0 while far from the limit."""
        each = len(self._offered or [0]) * (len(self.common_law.draws) if self.common_law else 1)
        if self._lines + each * len(waiting) <= MOST_LINES:
            return 0
        return each * sum(not self._is_terminal(place) for place in waiting)

    def _check_size(self, lines: int) -> None:
        most = self._dynamics.most_states
        if len(self.states) > most:
            raise InputError(
                f"the model passes the limit of {most:,} states (max_states). {self._growth()} "
                "Bound it in step, with min or max, or by rounding; or end the process there."
            )
        if lines > MOST_LINES:
            raise InputError(
                f"the model passes the limit of {MOST_LINES:,} transitions, with "
                f"{len(self.states):,} states so far. Use fewer states, actions or draws."
            )

    def _growth(self) -> str:
        """The field that gained most values while the later half of the states was found."""
        listed, stride = self.states.listed, 1 + len(self.states) // 100_000
        early, late = (
            _values(self._dynamics, listed[:end:stride]) for end in (len(listed) // 2, None)
        )
        name = max(
            late, key=lambda own: (len(late[own]) / (len(early.get(own, ())) or 1), len(late[own]))
        )
        subject = "The state" if not name else f"The field {name!r}"
        try:
            return f"{subject} keeps growing: it runs from {min(late[name])} to {max(late[name])}."
        except TypeError:
            return f"{subject} keeps taking new values."


def _values(dynamics: Dynamics, states: Sequence[Any]) -> dict[Any, set[Any]]:
    found: dict[Any, set[Any]] = {}
    for state in states:
        for name, value in (dynamics.fields_of(state) or {"": state}).items():
            found.setdefault(name, set()).add(value)
    return found


def _asked(what: str, function: Callable[..., Any], *arguments: Any, then: Any = bool) -> Any:
    """`then` checks the answer, and converts it."""
    try:
        answer = function(*arguments)
        return then(list(answer) if isinstance(answer, Iterator) else answer)
    except InputError as error:
        raise InputError(f"{call_text(*arguments)}: {error}") from None
    except Exception as error:
        raise failure(what, arguments, error) from error
