"""Finds the states that the start can reach, and the lines of their transitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.dynamics import calls
from rgu_opt.dynamics.calls import Answers, Block, call_text
from rgu_opt.dynamics.description import (
    Dynamics,
    PeriodStep,
    asked,
    in_period,
    law_of_row,
    listed_actions,
)
from rgu_opt.dynamics.laws import law_of
from rgu_opt.dynamics.plain_numbers import PlainNumberCheck
from rgu_opt.dynamics.repeatability import check_repeatable
from rgu_opt.dynamics.splitting import Splits
from rgu_opt.dynamics.twins import StateNumbering, check_twins
from rgu_opt.dynamics.vectorised import with_arrays
from rgu_opt.model.formula import nominal_of, nominal_values
from rgu_opt.model.identity import Numbering, identity
from rgu_opt.model.user_functions import is_function, takes_period
from rgu_opt.support.arrays import Floats, Ints, offsets
from rgu_opt.support.errors import InputError, located

MOST_LINES = 100_000_000
_MOST_LINES_IF_COMPLETED = 1_000_000
_MOST_TWINS = 1000  # that are compared
# Few lines at a time dive into a space that has no end, and so find its limit soon.
_LINES_PER_BATCH, _LINES_PER_VECTOR = 512, 250_000


class TooManyLines(InputError):
    """The model has more transitions than may be stored."""


class StepLines:
    """The rows and lines of one step of a period, in the order of the calls."""

    def __init__(self, step: PeriodStep, dynamics: Dynamics, periods: int) -> None:
        self.step, self.states, self.actions = step, StateNumbering(), Numbering()
        self.blocks: list[Block] = []
        # For each period, or for all if none differs: its runs of blocks, and the states asked for.
        self.spans: list[list[tuple[int, int]]] = [[] for _ in range(periods)]
        self.begun: list[set[int]] = [set() for _ in range(periods)]
        self.successors: list[Any] = []  # among the next step's states
        self.signals: list[tuple[int, dict[str, Floats]]] = []  # with each part's number of lines
        self.own_chances: list[Any] = []
        self.count, self._own_counts = 0, list[int]()
        self._last_offer: tuple[int, ...] = ()
        self._call: Callable[..., Answers] = calls.with_noise
        if step.law is None and step.noise is None:
            self._call = calls.with_own_chances
        self._checked_call = self._call
        if dynamics.vectorised:
            self._call = partial(with_arrays, returns_its_type=not dynamics.then)
            self._checked_call = partial(self._call, check=PlainNumberCheck())
        self._listed = partial(listed_actions, self.actions)
        self.offered = None if is_function(step.actions) else self._listed(step.actions)

    def behaviour(self, state: Any) -> list[Any]:
        """Where each of the state's calls leads."""
        step, found = self.step, list[Any]()
        for period in range(len(self.spans)):
            function, noise = in_period(step.function, period), in_period(step.noise, period)
            for action in self.offered or in_period(step.actions, period)(state):
                law = step.law or (noise and law_of(noise(state, action)))
                block, code = Block([state], [action], law), Numbering()
                answers = self._call(function, [block], code)
                paid = answers.signals
                paid = paid if isinstance(paid, dict) else calls.signal_arrays(paid, str)
                found.append(
                    (action, law and law.chances.tolist(), list(map(nominal_of, answers.chances)))
                )
                found.append([identity(code.listed[k], typed=False) for k in answers.successor])
                found.append(
                    {name: nominal_values(amounts).tolist() for name, amounts in paid.items()}
                )
        return found

    def add_rows(self, blocks: list[Block], state: Any, actions: Any, noise: Any) -> int:
        """Add the state's rows to the blocks, and return about how many lines they have."""
        law, offered = self.step.law, self.offered
        if offered is None:
            offered = asked("actions", actions, state, then=self._listed)
        if noise is not None:
            laws = [law_of_row(self.step.laws, noise, state, action) for action in offered]
            if any(law is not laws[0] for law in laws):
                blocks += (Block([state], [a], law) for a, law in zip(offered, laws, strict=True))
                self._last_offer = ()
                return sum(len(law.draws) for law in laws)
            law = laws[0]
        offer = (-1,) if offered is self.offered else tuple(map(self.actions, offered))
        if blocks and offer == self._last_offer and blocks[-1].law is law:
            blocks[-1].states.append(state)  # type: ignore[attr-defined]
        else:
            blocks.append(Block([state], offered, law))
        self._last_offer = offer
        return len(offered) * (4 if law is None else len(law.draws))

    def call(self, function: Callable[..., Any], blocks: list[Block], code: Numbering) -> None:
        """Call the step for the blocks, and keep its answers. `code` numbers the next states."""
        self.blocks += blocks
        answers, first = self._checked_call(function, blocks, code), self.count
        self.successors.append(np.asarray(answers.successor, dtype=np.int32))
        self.own_chances += answers.chances
        self._own_counts += answers.counts
        self.count += len(answers.successor)
        if not isinstance(paid := answers.signals, dict):
            paid = calls.signal_arrays(paid, lambda line: self.where(first + line))
        self.signals.append((len(answers.successor), paid))
        if len(self.successors).bit_count() == 1:  # batches 1, 2, 4, and so on
            check_repeatable(partial(self._call, function, code=code), blocks, answers, paid)

    def line_start(self) -> Ints:
        """The offsets of the rows into the lines."""
        sizes = [(len(law.draws), len(s) * len(a)) for s, a, law in self.blocks if law]
        return offsets(np.repeat(*np.array(sizes).T) if sizes else np.array(self._own_counts))

    def where(self, line: int) -> str:
        if self._own_counts:
            line = int(np.searchsorted(self.line_start(), line, "right")) - 1
        return f"{self.step.place or 'step'}, for {call_text(*calls.nth_call(self.blocks, line))}"


class Exploration:
    """Follows all runs from the start, through each step of each period."""

    def __init__(
        self,
        dynamics: Dynamics,
        horizon: int | None,
        report: Callable[[int, int], None],
        most_lines: int,
    ) -> None:
        self._dynamics, self._horizon, self._report = dynamics, horizon, report
        periods = horizon or 1 if dynamics.varies else 1
        self.steps = [StepLines(step, dynamics, periods) for step in dynamics.steps()]
        self._first, self.states = self.steps[0], self.steps[0].states
        self._ended: dict[int, bool] = {}  # whether each state is terminal, once it has been asked
        self._expanded, self._most_lines = 0, most_lines
        self.splits = None if dynamics.grid is None else Splits(dynamics.grid, self.states)

    def run(self, starts: Iterable[Any]) -> None:
        """Follow the runs from these states, to the horizon if there is one."""
        layer = list(map(self.states, starts))
        if self._horizon is None:
            self._expand(0, layer, None, diving=True)
        else:
            self._to_the_horizon(0, layer, ())
        check_twins(self.states.twins[:_MOST_TWINS], self._behaviour)
        for step in self.steps[1:]:
            check_twins(step.states.twins[:_MOST_TWINS], step.behaviour)

    def _behaviour(self, state: Any) -> list[Any]:
        return [] if self._dynamics.is_terminal(state) else self._first.behaviour(state)

    @property
    def _lines(self) -> int:
        return sum(step.count for step in self.steps)

    def outlast_the_runs(self) -> bool:
        """If all runs end before the horizon, their last lines stand in for the later periods.

        Where those states then have other actions, they get lines of their own. True if so.
        """
        if not takes_period(self._dynamics.actions):
            return False
        live = [
            [k for k in sorted(begun) if not self._is_terminal(k)] for begun in self._first.begun
        ]
        last = max(period for period, states in enumerate(live) if states)
        periods = range(last, len(live))
        offers = [
            [identity(tuple(self.offered(self.states.listed[k], now))) for now in periods]
            for k in live[last]
        ]
        if all(len(set(offer)) == 1 for offer in offers) or any(() in offer for offer in offers):
            return False
        self._to_the_horizon(last + 1, [], live[last])
        return True

    def complete(self) -> bool:
        """Follow runs from every state found so far, begun in every period.

        False if that is too much work, or if a function fails where no run was meant to be.
        """
        known, begun = range(len(self.states)), self._first.begun
        self._most_lines = min(_MOST_LINES_IF_COMPLETED, self._most_lines)
        if self._lines * len(known) * len(begun) > self._most_lines * sum(map(len, begun)):
            return False
        with suppress(InputError):
            self._to_the_horizon(0, [], known)
            return True
        return False

    def offered(self, state: Any, period: int) -> list[Any]:
        """The state's actions. None at all if they cannot be asked for."""
        if self._first.offered is not None:
            return self._first.offered
        with suppress(Exception):
            return list(in_period(self._dynamics.actions, period)(state))
        return []

    def _to_the_horizon(self, first: int, layer: list[int], in_every_period: Iterable[int]) -> None:
        arrivals = self.steps[-1].successors
        for period in range(first, self._horizon or 0):
            calls_before = len(arrivals)
            if period == 0 or self._dynamics.varies:
                layer = list(dict.fromkeys([*layer, *in_every_period]))
            self._expand_new(0, layer, period)
            layer = np.unique(np.concatenate([[], *arrivals[calls_before:]])).astype(int).tolist()
            layer = layer if self.splits is None else self.splits.neighbours_of(layer)
            if not (layer or self._dynamics.varies):
                break

    @property
    def terminal(self) -> list[bool]:
        """Whether each state ends the process."""
        return list(map(self._is_terminal, range(len(self.states))))

    def _is_terminal(self, place: int) -> bool:
        if place not in self._ended:
            state = self.states.listed[place]
            self._ended[place] = asked("terminal", self._dynamics.is_terminal, state)
        return self._ended[place]

    def _expand_new(self, step: int, states: list[int], period: int | None) -> None:
        begun = self.steps[step].begun[(period or 0) * self._dynamics.varies]
        begun.update(new := [place for place in states if place not in begun])
        self._expand(step, new, period, diving=False)

    def _expand(self, step: int, waiting: list[int], period: int | None, diving: bool) -> None:
        """When `diving`, the states that are found are expanded too, the newest first."""
        dynamics, this_step = self._dynamics, self.steps[step]
        function, actions, noise = (in_period(given, period) for given in this_step.step[1:4])
        size = _LINES_PER_VECTOR if dynamics.vectorised else _LINES_PER_BATCH
        first_block, following = len(this_step.blocks), (step + 1) % len(self.steps)
        places = f"period {period}" * dynamics.varies, this_step.step.place
        while waiting:
            blocks, lines, known = list[Block](), 0, len(self.states)
            with located(", ".join(filter(None, places))):
                while waiting and lines < size:
                    place = waiting.pop()
                    if step or not self._is_terminal(place):
                        lines += this_step.add_rows(
                            blocks, this_step.states.listed[place], actions, noise
                        )
                    self._expanded += not step
                self._check_size(self._lines + lines)
                if blocks:
                    code = self.steps[following].states
                    this_step.call(
                        function, blocks, code if following or self.splits is None else self.splits
                    )
            if blocks and following:
                self._expand_new(following, np.unique(this_step.successors[-1]).tolist(), period)
            if not step:
                waiting += range(known, len(self.states)) if diving else ()
                self._check_size(self._lines + self._lines_ahead(waiting))
                self._report(self._expanded, self._expanded + len(waiting))
        this_step.spans[(period or 0) * dynamics.varies].append(
            (first_block, len(this_step.blocks))
        )

    def _lines_ahead(self, waiting: list[int]) -> int:
        """A lower bound on the lines that these states will add; 0 while far from the limit."""
        law = self._first.step.law
        each = len(self._first.offered or [0]) * (len(law.draws) if law else 1)
        if self._lines + each * len(waiting) <= self._most_lines:
            return 0
        return each * sum(not self._is_terminal(place) for place in waiting)

    def _check_size(self, lines: int) -> None:
        if len(listed := self.states.listed) > self._dynamics.most_states:
            stride = 1 + len(listed) // 100_000
            raise self._dynamics.too_many_states(
                listed[: len(listed) // 2 : stride], listed[::stride]
            )
        if lines > self._most_lines:
            cure = "" if self._dynamics.vectorised else " A vectorised step has no such limit."
            raise TooManyLines(
                f"the model passes the limit of {self._most_lines:,} transitions, with "
                f"{len(listed):,} states so far. Use fewer states, actions or draws, or "
                f"substeps.{cure}"
            )
