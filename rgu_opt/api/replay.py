"""A policy's run on recorded draws of the noise."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.dynamics.empirical import plain_values
from rgu_opt.model.checks import whole_number
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.policies.policy import Policy
from rgu_opt.results.true_runs import true_run
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, located


class Played(NamedTuple):
    """One period of a replay, with each step's entry. Draws count across all the model's laws."""

    run: int
    period: int
    stage: Model
    entries: list[int]
    draws: list[int]
    ends: bool


class _EntryFinder:
    """Finds the entry to which a recorded value leads in a row."""

    def __init__(self, stage: Model, random: np.random.Generator) -> None:
        if (noise := stage.noise) is None:
            raise InputError(
                "the model has no noise to replay. Give from_dynamics a noise, or name the table's "
                'column of draws: noise = "demand".'
            )
        self._stage, self._noise, self._random = stage, noise, random
        steps = [0] if stage.substep is None else stage.substep[stage.entry_state[noise.entry]]
        self._noisy_steps = np.unique(steps).tolist()
        self._by_entry = sparse.csc_array(noise.outcomes(stage.entry_count))

    def by_step(self, value: Any) -> list[Any]:
        """One period's record as a value for each step. It lists those that have a noise."""
        if len(noisy := self._noisy_steps) == 1:
            return [value] * self._stage.steps_per_period
        if not isinstance(value, tuple) or len(value) != len(noisy):
            raise InputError(
                f"a period has {len(noisy)} noises, and the record has {label_of(value)}. Give a "
                "tuple for each period, with a draw for each step that has a noise."
            )
        given = dict(zip(noisy, value, strict=True))
        return [given.get(step) for step in range(self._stage.steps_per_period)]

    def __call__(self, row: int, value: Any) -> tuple[int, int]:
        """The entry, and the draw, which is -1 if the row has no noise."""
        stage, noise, listed = self._stage, self._noise, self._by_entry
        ends = listed.indptr[stage.row_start[row] : stage.row_start[row + 1] + 1]
        entries = np.arange(stage.row_start[row], stage.row_start[row + 1])
        draw, chances = -1, stage.probability[entries]
        if ends[0] < ends[-1]:
            draws = listed.indices[ends[0] : ends[-1]]
            law = int(np.searchsorted(noise.start, draws[0], "right")) - 1
            if (place := noise.laws[law].draws.find(value)) is None:
                raise InputError(
                    f"the model rules out the value {label_of(value)} in {stage.name_row(row)}. It "
                    f"has {listing(noise.laws[law].draws)}. Widen the noise's support, or correct "
                    "the data."
                )
            draw = int(noise.start[law]) + place
            entries, chances = (
                np.repeat(entries, np.diff(ends)),
                listed.data[ends[0] : ends[-1]] * (draws == draw),
            )
        return int(self._random.choice(entries, p=chances / chances.sum())), draw


def _paid(stage: Model, name: str, entries: list[int]) -> float:
    if (signal := stage.signals.get(name)) is None:
        return 0.0
    return float(signal.values[entries if signal.per_entry else stage.entry_row[entries]].sum())


def played_periods(
    model: Model, policy: Any, record: list[Any], start: Any, seed: int
) -> Iterator[Played]:
    """Yield a period for each recorded value. When a run ends, the next begins from the start."""
    random, agent = np.random.default_rng(whole_number(seed, "seed")), policy.agent(seed=seed)
    first = None if start is None else model.states.index(start)
    if first is not None and model.terminal[first]:
        raise InputError(
            f"a run that starts in state {model.states[first]!r} has ended. Start elsewhere."
        )
    chances = model.initial * ~model.terminal
    outcomes, run, state, period = dict[Model, _EntryFinder](), -1, None, 0
    for place, value in enumerate(record):
        if state is None:
            state = (
                int(random.choice(len(chances), p=chances / chances.sum()))
                if first is None
                else first
            )
            run, period = run + 1, 0
            agent.reset(model.states[state])
            told: dict[str, Any] = {}
        stage = model.by_period[period if model.horizon else 0]
        with located(f"position {place} of the record"):
            row = stage.row_of(state, agent.act(model.states[state], **told))
            if stage not in outcomes:
                outcomes[stage] = _EntryFinder(stage, random)
            entries, draws = list[int](), list[int]()
            for candidates in outcomes[stage].by_step(value):
                entry, draw = outcomes[stage](row, candidates)
                entries, draws = [*entries, entry], draws + [draw] * (draw >= 0)
                row = stage.state_start[state := int(stage.successor[entry])]
        if not isinstance(policy, Policy):
            between = [stage.states[state] for state in stage.successor[entries[:-1]]]
            told = {
                "paid": {n: _paid(stage, n, entries) for n in stage.signals},
                "between": between,
            }
        period += 1
        ends = bool(model.always_terminal[state]) or period == model.horizon
        yield Played(run, period - 1, stage, entries, draws, ends)
        state = None if ends else state


def replay(model: Model, policy: Any, draws: Any, start: Any, seed: int) -> pd.DataFrame:
    """Tabulate a line for each recorded draw. See `Solution.replay`."""
    if not (record := plain_values(draws, "recorded draws")):
        raise InputError("there are no recorded draws. Give one or more.")
    if model.grid is not None:
        return _off_the_grid(model, policy, record, start, whole_number(seed, "seed"))
    played = list(played_periods(model, policy, record, start, seed))
    rows = [period.stage.entry_row[period.entries[0]] for period in played]
    after = np.array([period.stage.successor[period.entries[-1]] for period in played])
    signals = {}
    for name in dict.fromkeys([*model.signals, *(model.final or ())]):
        paid = np.array([_paid(period.stage, name, period.entries) for period in played])
        if (final := (model.final or {}).get(name)) is not None:
            paid += final[after] * [period.ends for period in played]
        signals[name] = paid
    pairs = list(zip(played, rows, strict=True))
    ours = {
        "run": [period.run for period in played],
        "period": [period.period for period in played],
        "state": model.states.column(
            np.array([played.stage.row_state[row] for played, row in pairs])
        ),
        "action": model.actions.column(
            np.array([played.stage.row_action[row] for played, row in pairs])
        ),
        "draw": record,
        "next_state": model.states.column(after),
    }
    return pd.DataFrame(
        {unused_name(name, signals): member for name, member in ours.items()} | signals
    )


def _off_the_grid(
    model: Model, policy: Any, record: list[Any], start: Any, seed: int
) -> pd.DataFrame:
    """The user's own step takes each draw, whether the model lists it or not."""
    draws, random, agent, lines = iter(record), Random(seed), policy.agent(seed=seed), list[Any]()
    for run in range(len(record)):
        for period, played in enumerate(true_run(model, agent, draws, random, start)):
            ours = {"run": run, "period": period, "state": played.state, "action": played.action}
            ours |= {"draw": record[len(lines)], "next_state": played.next_state}
            lines.append(
                {unused_name(name, played.signals): x for name, x in ours.items()} | played.signals
            )
    return pd.DataFrame(lines)
