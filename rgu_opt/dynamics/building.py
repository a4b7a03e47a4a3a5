"""From the user's dynamics to a model whose states and actions are the user's objects."""

from __future__ import annotations

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.dynamics import exploration
from rgu_opt.dynamics.description import Dynamics
from rgu_opt.dynamics.ends import Start, start_of
from rgu_opt.dynamics.exploration import Exploration, TooManyLines
from rgu_opt.dynamics.lines import lines_of, truncation_notes, used_laws
from rgu_opt.dynamics.splitting import UsersDynamics, start_on_grid
from rgu_opt.dynamics.streaming.building import streamed_model
from rgu_opt.model import checks
from rgu_opt.model.build.rates import uniformised
from rgu_opt.model.build.stages import model_of_lines
from rgu_opt.model.grid import Grid
from rgu_opt.model.mdp import FLOW, Model, OffPath
from rgu_opt.model.state_space import NotStreamable
from rgu_opt.model.streamed import StreamedModel
from rgu_opt.model.user_functions import takes_period
from rgu_opt.support.arrays import Bools, Ints, offsets
from rgu_opt.support.errors import InputError
from rgu_opt.support.progress import progress_bar

MOST_LINES_IF_STREAMABLE = 5_000_000  # past this, storing them does not pay

_log = logging.getLogger("rgu_opt")


def model_from_dynamics(
    dynamics: Dynamics,
    initial: Any,
    discount: float | None,
    horizon: int | None,
    progress: bool,
    finish: Callable[[Model], Model],
) -> Model | StreamedModel:
    """Explore the dynamics from the start, and build their model.

    `finish` adds what is given by state: the final payments and the fields.
    """
    horizon, start = checks.checked_horizon(horizon), start_of(initial)
    discount = checks.checked_discount(discount, horizon)
    if isinstance(dynamics.actions, Mapping) and any(
        action in dynamics.actions for action in start[0]
    ):
        raise InputError(
            "actions is a dict with a state among its keys. For each state's actions, give "
            "that_dict.get; if its keys are the actions, give list(that_dict)."
        )
    if dynamics.varies and horizon is None:
        raise InputError("a function takes a period, and the model has no horizon. Set one.")
    if dynamics.grid is not None:
        grid = Grid(dynamics.grid, UsersDynamics(dynamics, start))
        start, finish = start_on_grid(dynamics.grid, start), partial(_on_grid, grid, finish)
    given = dynamics, start, discount, horizon, progress, finish
    stored = partial(_stored_model, *given, exploration.MOST_LINES)
    if not dynamics.vectorised:
        return stored()
    try:
        if dynamics.varies or dynamics.grid is not None:
            raise NotStreamable("a function takes a period" if dynamics.varies else "it has a grid")
        with suppress(TooManyLines):
            return _stored_model(*given, min(MOST_LINES_IF_STREAMABLE, exploration.MOST_LINES))
        return streamed_model(*given, stored)
    except NotStreamable as error:
        reason = str(error)
    _log.info("the transitions are stored, as %s", reason)
    try:
        return stored()
    except TooManyLines as error:
        raise InputError(f"{error} They must all be stored, as {reason}.") from None


def _on_grid(grid: Grid, finish: Callable[[Model], Model], model: Model) -> Model:
    return finish(model).each_stage(lambda model: replace(model, grid=grid))


def _stored_model(
    dynamics: Dynamics,
    start: Start,
    discount: float,
    horizon: int | None,
    progress: bool,
    finish: Callable[[Model], Model],
    most_lines: int,
) -> Model:
    with progress_bar("Exploring states", progress) as report:
        (found := Exploration(dynamics, horizon, report, most_lines)).run(start[0])
        if not found.steps[0].blocks:
            raise InputError("every start is terminal, so there is nothing to decide.")
        model = _model(dynamics, found, start, discount, horizon)
        dynamics.is_terminal.check(model.states)
        model = finish(model)
        with suppress(InputError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if found.outlast_the_runs():
                longer = finish(_model(dynamics, found, start, discount, horizon))
                model = longer.each_stage(partial(replace, released_form=partial(replace, model)))
        if not any(
            stage.absent is not None and stage.absent.any() for stage in model.distinct_stages
        ):
            return model
        completed, offered = None, _offered(dynamics, found, model)
        with suppress(InputError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if found.complete():
                completed = finish(_model(dynamics, found, start, discount, horizon))
    return model.each_stage(lambda model: replace(model, off_path=OffPath(offered, completed)))


def _model(
    dynamics: Dynamics, found: Exploration, start: Start, discount: float, horizon: int | None
) -> Model:
    (lines, places), named = lines_of(dynamics, found), defaultdict[str, float](float)
    for state, mass in zip(*start, strict=True):
        label = lines.states[lines.states.index(found.states.listed[found.states(state)])]
        named[label] += checks.number(mass, f"initial: the probability of {state!r}")
    shared = {
        "discount": discount,
        "initial_stated": True,
        "notes": truncation_notes(used_laws(found.steps)),
        "initial": checks.start_distribution(named, lines.states, len(lines.states)),
    }
    if dynamics.discount_rate is not None:
        flows = {
            n.removeprefix(FLOW): signal
            for n, signal in lines.signals.items()
            if n.startswith(FLOW)
        }
        events = {
            name: signal for name, signal in lines.signals.items() if not name.startswith(FLOW)
        }
        lines, time = uniformised(replace(lines, signals=events), flows, dynamics.discount_rate)
        shared |= {"time": time, "discount": time.discount}
    periods = _lines_by_period(found) if dynamics.varies else ()
    if found.splits is None:
        return model_of_lines(lines, horizon, shared, periods)
    return model_of_lines(lines, horizon, shared, periods, partial(found.splits.split, places))


def _lines_by_period(found: Exploration) -> list[Ints]:
    """Until all runs have ended."""
    first, periods = 0, [list[Ints]() for _ in found.steps[0].spans]
    for step in found.steps:
        rows = offsets(np.array([len(block.states) * len(block.actions) for block in step.blocks]))
        ends = first + step.line_start()[rows]
        for parts, spans in zip(periods, step.spans, strict=True):
            parts += (np.arange(ends[begin], ends[end]) for begin, end in spans if begin < end)
        first += step.count
    return [np.concatenate(period) for period in periods if period]


def _offered(dynamics: Dynamics, found: Exploration, model: Model) -> tuple[Any, ...]:
    """Per period, the actions of the states that have no lines in it."""

    def table(period: int, absent: Bools) -> Any:
        pairs = [
            (state, action)
            for state in np.flatnonzero(absent).tolist()
            for action in map(
                model.actions.find, found.offered(model.states.as_given[state], period)
            )
            if action is not None
        ]
        places = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
        return sparse.csr_array((np.ones(len(pairs)), places), (len(absent), len(model.actions)))

    absent = [stage.terminal & ~model.always_terminal & ~model.between for stage in model.by_period]
    if takes_period(dynamics.actions):
        return tuple(map(table, range(len(absent)), absent))
    return (table(0, np.all(absent, axis=0)),) * len(absent)
