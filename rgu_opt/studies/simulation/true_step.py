"""Episodes of a model on a grid, under the user's own step."""

from __future__ import annotations

from random import Random
from typing import Any

import numpy as np

from rgu_opt.model.checks import whole_number
from rgu_opt.results.result import Result
from rgu_opt.results.true_runs import true_run
from rgu_opt.studies.simulation.episodes import (
    Simulation,
    check_size,
    summarised,
)
from rgu_opt.support.errors import InputError


def under_the_true_step(result: Result, episodes: int, horizon: Any, seed: int) -> Simulation:
    result.goal_place(None)
    model = result.instance.specification.model
    if model.grid is None:
        raise InputError(
            'the true step is the model\'s own, as it has no grid. Use under="nominal".'
        )
    needed = model.horizon or result.instance.model.criterion.steps_to_simulate(1e-4)
    check_size(
        episodes, horizon := needed if horizon is None else whole_number(horizon, "horizon", 1)
    )
    names = list(dict.fromkeys([*model.signals, *(model.final or ())]))
    totals, plain, ever = (
        np.zeros((len(names), episodes)),
        np.zeros(len(names)),
        np.zeros(len(names)),
    )
    random, agent, lived, ended = Random(seed), result.policy.agent(seed), 0, 0
    for episode in range(episodes):
        periods = list(true_run(model, agent, iter([None] * horizon), random))
        paid = np.array([[period.signals.get(name, 0.0) for period in periods] for name in names])
        totals[:, episode] = paid @ model.discount ** np.arange(len(periods))
        plain, ever, lived = plain + paid.sum(axis=1), ever + paid.any(axis=1), lived + len(periods)
        ended += not periods or model.grid.truth.has_ended(periods[-1].next_state)
    means = {"per_step": plain / max(lived, 1), "ever": ever / episodes}
    return summarised(totals, names, means, horizon, ended, model.discount)
