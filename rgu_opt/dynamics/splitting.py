"""Next states with continuous fields: split between their neighbours on a grid, or taken as is."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain
from random import Random
from typing import Any

import cloudpickle
import numpy as np

from rgu_opt.dynamics.calls import outcomes_of
from rgu_opt.dynamics.description import NO_CHANCE, Dynamics, PeriodStep, in_period
from rgu_opt.dynamics.ends import Start
from rgu_opt.model.build.from_lines import Lines
from rgu_opt.model.formula import nominal_of
from rgu_opt.model.grid import GridAxes, TrueDynamics
from rgu_opt.model.identity import Numbering, label_of
from rgu_opt.model.user_functions import is_function
from rgu_opt.support.arrays import Ints, offsets, runs
from rgu_opt.support.errors import InputError


class Splits(Numbering):
    """Numbers the next states as `step` returns them, and their neighbours among `states`."""

    def __init__(self, axes: GridAxes, states: Numbering) -> None:
        self._axes, self._states, self._around = axes, states, list[list[tuple[int, float]]]()
        super().__init__()

    def _new_number(self, value: Any, key: Hashable) -> int:
        self._around.append(
            [(self._states(neighbour), share) for neighbour, share in self._axes.neighbours(value)]
        )
        return super()._new_number(value, key)

    def neighbours_of(self, numbers: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(neighbour for k in numbers for neighbour, _ in self._around[k]))

    def split(self, place: Ints, lines: Lines) -> Lines:
        """Give each line to a next value's neighbours. `place` is each state's among the lines'."""
        state, share = np.array(list(chain.from_iterable(self._around))).T
        start = offsets(np.array(list(map(len, self._around))))
        unsplit, number = lines.successor < 0, np.maximum(-1 - lines.successor, 0)
        counts = np.where(unsplit, np.diff(start)[number], 1)
        line, at = np.repeat(np.arange(len(counts)), counts), runs(start[number], counts)
        shares = np.where(unsplit[line], share[at], 1.0)
        return replace(
            lines,
            state=lines.state[line],
            action=lines.action[line],
            successor=np.where(unsplit[line], place[state[at].astype(int)], lines.successor[line]),
            masses={"probability": lines.masses["probability"][line] * shares},
            signals={name: signal[line] for name, signal in lines.signals.items()},
            where=lambda place: lines.where(int(line[place])),
            draw=None if lines.draw is None else lines.draw[line],
            share=shares if (shares < 1).any() else None,
        )


def start_on_grid(axes: GridAxes, start: Start) -> Start:
    """Split each first state between its neighbours. It checks that they have the grid's fields."""
    if missing := axes.points.keys() - {
        name for state in start[0] for name in axes.fields_of(state)
    }:
        raise InputError(
            f"grid names the field {min(missing)!r}, which the state {label_of(start[0][0])} "
            "lacks. Name a field of your states. For plain tuples, give their names as "
            "fields=[...]."
        )
    pairs = [
        (neighbour, mass * share)
        for state, mass in zip(*start, strict=True)
        for neighbour, share in axes.neighbours(state)
    ]
    return [state for state, _ in pairs], [mass for _, mass in pairs]


class UsersDynamics(TrueDynamics):
    """Runs the user's functions with the nominal laws and parameters."""

    def __init__(self, dynamics: Dynamics, start: Start) -> None:
        self._dynamics, self._start = dynamics, start

    def __reduce__(self) -> Any:
        """The functions may be closures, which pickle cannot take."""
        return _restored, (cloudpickle.dumps((self._dynamics, self._start)),)

    @cached_property
    def _steps(self) -> list[PeriodStep]:
        return self._dynamics.steps()

    @cached_property
    def _in_periods(self) -> dict[int, list[tuple[Any, ...]]]:
        return {}

    def _functions(self, period: int) -> list[tuple[Any, ...]]:
        period *= self._dynamics.varies
        if period not in self._in_periods:
            self._in_periods[period] = [
                tuple(in_period(f, period) for f in step[1:4]) for step in self._steps
            ]
        return self._in_periods[period]

    def offered(self, state: Any, period: int) -> list[Any]:
        actions = self._functions(period)[0][1]
        return list(actions(state) if is_function(actions) else actions)

    def has_ended(self, state: Any) -> bool:
        return not self._dynamics.is_terminal.is_never and bool(self._dynamics.is_terminal(state))

    def start(self, random: Random) -> Any:
        return random.choices(*self._start)[0]

    def period(
        self, state: Any, action: Any, period: int, random: Random, draws: Any = None
    ) -> tuple[Any, dict[str, float]]:
        paid: dict[str, float] = {}
        noisy = (bool(step.noise or step.law) and step.law is not NO_CHANCE for step in self._steps)
        recorded = None if draws is None else iter(draws if sum(noisy) > 1 else [draws])
        for step, (function, _, noise) in zip(self._steps, self._functions(period), strict=True):
            law = step.law or (noise and step.laws(noise(state, action), lambda: None))
            if not law:
                outcomes = outcomes_of((state, action), function(state, action))
                _, state, signals = random.choices(
                    outcomes, [nominal_of(outcome[0]) for outcome in outcomes]
                )[0]
            elif recorded is None or law is NO_CHANCE:
                state, signals = function(
                    state, action, random.choices(law.draws, law.chances.tolist())[0]
                )
            else:
                state, signals = function(state, action, next(recorded))
            for name, signal in signals.items():
                paid[name] = paid.get(name, 0.0) + float(nominal_of(signal))
        return state, paid


def _restored(pickled: bytes) -> UsersDynamics:
    return UsersDynamics(*cloudpickle.loads(pickled))
