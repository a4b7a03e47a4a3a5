"""Episodes of a model with rates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgu_opt.bellman.trajectories import Simulator
from rgu_opt.model.build.rates import flows_and_events
from rgu_opt.model.checks import number
from rgu_opt.model.labels import by_name
from rgu_opt.reductions.events import visit_marks
from rgu_opt.results.result import Result
from rgu_opt.results.visits import stretches
from rgu_opt.studies.simulation.episodes import (
    STEPS_AT_ONCE,
    EpisodeSums,
    Simulation,
    check_size,
    summarised,
)
from rgu_opt.support.errors import InputError


def in_continuous_time(
    result: Result, under: str | int, episodes: int, horizon: Any, seed: int
) -> Simulation:
    """Each step takes an exponential time, during which the flows run."""
    place, instance, given = (
        result.kernel_place(under),
        result.instance,
        result.instance.specification.model,
    )
    assert given.time is not None
    (rate, discount_rate), ((model, policy, kernel, _),) = given.time, stretches(result, place, 0)
    if horizon is None:
        steps = max(
            1000, *(goal.model.criterion.steps_to_simulate(1e-4) for goal in instance.goals)
        )
        horizon = float(f"{steps / rate:.2g}")
    if not number(horizon, "horizon") > 0:
        raise InputError(f"the horizon is {horizon}. Give a length of time above 0.")
    check_size(episodes, rate * horizon)
    random, sums = np.random.default_rng(seed), EpisodeSums(given, model, episodes)
    walker, nothing = Simulator(model, random, kernel.successor), np.zeros(model.entry_count)
    parts = [
        flows_and_events(model, n) if n in model.signals else (nothing, nothing) for n in sums.names
    ]
    sums.start(slice(None), model, states := walker.starts(episodes))
    going, now, lived, ended = (
        np.arange(episodes),
        np.zeros(episodes),
        0.0,
        int(model.terminal[states].sum()),
    )
    while len(going := going[(now[going] < horizon) & ~model.terminal[states[going]]]):
        steps, here = (
            int(min(max(STEPS_AT_ONCE // len(going), 1), rate * horizon / 8 + 8)),
            states[going],
        )
        entries = walker.walk(policy, kernel.probability, here, steps)
        times = np.c_[
            now[going],
            now[going, None] + random.exponential(1 / rate, entries.shape).cumsum(axis=1),
        ]
        states[going], now[going], live = (
            here,
            times[:, -1],
            ~model.terminal[model.entry_state[entries]],
        )
        happens, clipped = live & (times[:, 1:] <= horizon), np.minimum(times, horizon)
        lasts, worth = np.diff(clipped) * live, np.exp(-discount_rate * clipped)
        weights = -np.diff(worth) / discount_rate * live if discount_rate else lasts
        arrived, worth = model.original_successor[entries], worth[:, 1:] * happens
        ends = happens & given.terminal[arrived]
        lived, ended = lived + lasts.sum(), ended + int(ends.sum())
        for line, (name, (flow, event)) in enumerate(zip(sums.names, parts, strict=True)):
            flowing, paid = flow[entries], event[entries]
            sums.plain[line] += (flowing * lasts + paid * happens).sum()
            visited = (visit_marks(given, name)[arrived] | (paid != 0)) & happens
            sums.ever[line, going] |= (visited | (flowing * lasts != 0)).any(axis=1)
            if (final := by_name(given.final or {}, name)) is not None:
                paid = paid + final[arrived] * ends
            sums.totals[line, going] += (flowing * weights + paid * worth).sum(axis=1)
    means = {"per_time": sums.plain / (lived or 1), "ever": sums.ever.mean(axis=1)}
    return summarised(sums.totals, sums.names, means, horizon, ended, math.exp(-discount_rate))
