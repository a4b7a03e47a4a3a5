"""Runs of a policy under the user's own step, for a model on a grid. They prove nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.policies.policy import Policy
from rgu_opt.results.result import Result
from rgu_opt.terms.expression import atoms_of

_STEPS, _LEAST_EPISODES = 40_000, 12  # of the summary's estimate
_LONGEST = 2000

_notes: WeakKeyDictionary[Result, str] = WeakKeyDictionary()


class TruePeriod(NamedTuple):
    """One period of a run. Its signals include the final payments, if it is the last."""

    state: Any
    action: Any
    next_state: Any
    signals: dict[str, float]


def true_run(
    model: Model, agent: Any, draws: Iterator[Any], random: Random, start: Any = None
) -> Iterator[TruePeriod]:
    """Yield a period for each of the `draws`, until the run ends. A draw of None is random."""
    assert model.grid is not None
    axes, truth = model.grid
    state, period = truth.start(random) if start is None else start, 0
    paid: Any = None
    agent.reset()
    while period != model.horizon and not truth.has_ended(state):
        if (draw := next(draws, draws)) is draws:
            return
        action = agent.act(state, paid=paid)
        after, paid = truth.period(state, action, period, random, draw)
        period += 1
        if model.final and (period == model.horizon or truth.has_ended(after)):
            around = [
                (model.states.find(neighbour), share) for neighbour, share in axes.neighbours(after)
            ]
            for name, values in model.final.items():
                last = sum(share * values[state] for state, share in around if state is not None)
                paid[name] = paid.get(name, 0.0) + model.discount * last
        yield TruePeriod(state, action, after, paid)
        state = after


def true_totals(
    model: Model, agent: Any, random: Random, periods: int
) -> tuple[dict[str, float], int]:
    """Return the discounted totals of one run of at most so many periods, and its length."""
    totals, length = dict[str, float](), 0
    for length, period in enumerate(true_run(model, agent, iter([None] * periods), random), 1):
        for name, paid in period.signals.items():
            totals[name] = totals.get(name, 0.0) + model.discount ** (length - 1) * paid
    return totals, length


def grid_note(result: Result) -> str | None:
    """Say that the proof is of the grid, and what the true step gives beside it."""
    model = result.instance.specification.model
    if model.grid is None:
        return None
    if result not in _notes:
        sizes = " and ".join(
            f"{len(point):,} points of {name}" for name, point in model.grid.axes.points.items()
        )
        _notes[result] = f"The proof is of the model on {sizes}, and not of the continuous one."
        if result.policy is not None:
            with suppress(Exception):  # the step may take arrays only, or leave the grid's states
                _notes[result] += _estimates(result, model)
    return _notes[result]


def _estimates(result: Result, model: Model) -> str:
    stated, criterion = result.instance.specification, result.instance.model.criterion
    goals = (
        stated.objective,
        *(
            constraint.expression + (constraint.denominator or 0)
            for constraint in stated.constraints
        ),
    )
    atoms = {
        a.text: a
        for goal in goals
        for a in atoms_of(goal)
        if a.measure in ("total", "mean") and not a.discount
    }
    periods = model.horizon or min(criterion.steps_to_simulate(1e-3), _LONGEST)
    random, agent, runs, steps = Random(0), result.policy.agent(), list[dict[str, float]](), 0
    most = _STEPS if isinstance(result.policy, Policy) else _STEPS // 10  # memory is slower
    while atoms and (steps < most or len(runs) < _LEAST_EPISODES):
        totals, length = true_totals(model, agent, random, periods)
        runs.append(totals)
        steps += length + 1
    weight, parts = math.fsum(model.discount ** np.arange(periods)), []
    for text, atom in atoms.items():
        levels = np.array([by_name(run, atom.arguments[0]) or 0.0 for run in runs]) / weight ** (
            atom.measure == "mean"
        )
        parts.append(
            f"{text} is about {levels.mean():.4g} (standard error "
            f"{levels.std(ddof=1) / len(runs) ** 0.5:.2g})"
        )
    return f" Simulated under the true step, with no ambiguity, {'; '.join(parts)}." * bool(parts)
