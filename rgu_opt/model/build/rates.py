"""From rates to steps, by uniformisation (Puterman, Markov Decision Processes, 1994, chapter 11).

Steps come at a rate L that no row passes anywhere in the parameters' box. An event has the chance
rate / L, and the rest of a step leads nowhere. With a discount rate a, a step is discounted by
L / (L + a). A flow pays its rate over L + a in each step, and an event's signals are discounted
once.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.build.from_lines import Lines, model_parts
from rgu_opt.model.formula import are_formulas, nominal_values
from rgu_opt.model.formulas import ranges_of, summed
from rgu_opt.model.grouping import group
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import FLOW, ContinuousTime, Model
from rgu_opt.support.arrays import Floats, first_true
from rgu_opt.support.errors import InputError

NO_HORIZON = (
    "a horizon in continuous time has no method here. Use a discount_rate, end the process in "
    "terminal states, or model the periods with from_dynamics."
)


def checked_discount_rate(rate: object) -> float:
    """Return a valid discount rate. None is 0."""
    if (value := 0.0 if rate is None else checks.number(rate, "discount_rate")) < 0:
        raise InputError(f"discount_rate is negative ({value:g}). Write 0 for none, or 0.03, say.")
    return value


def uniformised(
    lines: Lines, flows: Mapping[str, Any], discount_rate: float, least_rate: float = 0.0
) -> tuple[Lines, ContinuousTime]:
    """Turn lines whose probability is a rate into those of steps. `flows` are by line too."""
    rates, (row, first) = lines.masses["probability"], group(lines.state, lines.action)
    nominal = nominal_values(rates)
    if (bad := first_true(~((nominal >= 0) & (nominal <= checks.LARGEST_NUMBER)))) is not None:
        raise InputError(f"{lines.where(bad)}: the rate is {nominal[bad]:g}. Write 0 or more.")
    ranges_of(rates, 0.0 - 1e-12 * nominal.max(), lambda line: f"{lines.where(line)}: the rate")
    totals: Any = np.bincount(row, nominal)
    if are_formulas(rates).any():
        totals = summed(rates, row, totals.copy)
    fastest = ranges_of(totals, -np.inf, lambda place: f"{lines.where(first[place])}: the rate")[
        1
    ].max()
    # The margin keeps the rest of a step above 0, whatever the rounding.
    time = ContinuousTime(max(float(fastest) * (1 + 2**-20), least_rate) or 1.0, discount_rate)

    def with_idle_steps(values: Any, idle: Any = None) -> Any:
        return np.concatenate([values, values[first] if idle is None else idle])

    signals = {
        name: with_idle_steps(signal * time.discount, np.zeros(len(first)))
        for name, signal in lines.signals.items()
    }
    for name, given_flow in flows.items():
        signals[FLOW + name] = flow = with_idle_steps(given_flow)
        signals[name] = signals.get(name, 0.0) + flow / time.steps_per_time
    origin = with_idle_steps(np.arange(len(rates)))
    steps = replace(
        lines,
        state=lines.state[origin],
        action=lines.action[origin],
        successor=with_idle_steps(lines.successor, lines.state[first]),
        masses={"probability": with_idle_steps(rates / time.rate, 1 - totals / time.rate)},
        signals=signals,
        at_terminal={name: lines.at_terminal.get(name, {}) for name in signals},
        where=lambda line: lines.where(origin[line]),
        counts=None,
    )
    return steps, time


def flows_and_events(model: Model, name: str) -> tuple[Floats, Floats]:
    """Return, for each entry, a signal's rate of flow, and what its event pays."""
    assert model.time is not None
    paid = model.entry_signal(name)
    flow = model.entry_signal(FLOW + name) if FLOW + name in model.signals else 0.0 * paid
    return flow, (paid - flow / model.time.steps_per_time) / model.time.discount


def rate_lines(model: Model) -> tuple[Lines, dict[str, Floats]]:
    """Return a model's events at their nominal rates, and each line's flows."""
    assert model.time is not None
    parts = {name: flows_and_events(model, name) for name in model.shown_signals}
    idle = model.successor == model.entry_state
    for _, paid in parts.values():
        idle &= paid == 0
    # A row without events keeps its idle line, at a rate of 0.
    alone = (np.diff(model.row_start) == 1)[model.entry_row]
    kept = np.flatnonzero(~model.terminal[model.entry_state] & (alone | ~idle))
    lines = Lines(
        states=model.states,
        actions=model.actions,
        terminal=model.terminal,
        state=model.entry_state[kept],
        action=model.row_action[model.entry_row[kept]],
        successor=model.successor[kept],
        masses={"probability": (model.time.rate * model.probability * ~idle)[kept]},
        signals={name: paid[kept] for name, (_, paid) in parts.items()},
        at_terminal={name: model.signals[name].at_terminal for name in parts},
        scenario=None,
        scenario_names=Labels("scenario", 0),
        where=lambda line: model.name_row(model.entry_row[kept[line]]),
    )
    return lines, {
        name: flow[kept] for name, (flow, _) in parts.items() if FLOW + name in model.signals
    }


def at_one_rate(models: list[Model]) -> list[Model]:
    """Return models in continuous time with their steps at the same rate, so that they stack."""
    times = [model.time for model in models if model.time is not None]
    if times and (len(times) < len(models) or len({time.discount_rate for time in times}) > 1):
        raise InputError("give all models rates, with the same discount_rate; or none of them.")
    if len(set(times)) < 2:
        return models
    rate, changed = max(time.rate for time in times) * (1 + 2**-18), []
    for model in models:
        lines, time = uniformised(*rate_lines(model), times[0].discount_rate, rate)
        parts: dict[str, Any] = model_parts(lines, False) | {"formulas": None}
        changed.append(replace(model, **parts, time=time, discount=time.discount))
    return changed
