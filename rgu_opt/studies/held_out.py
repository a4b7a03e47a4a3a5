"""A policy's levels on data that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from rgu_opt.api.mdp import MDP, model_of
from rgu_opt.api.problem import problem_from
from rgu_opt.api.replay import played_periods
from rgu_opt.api.solution import result_of
from rgu_opt.dynamics.empirical import Empirical, plain_values
from rgu_opt.formats.table import read_table
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.identity import label_of
from rgu_opt.model.mdp import Model
from rgu_opt.model.periods import with_timing_of
from rgu_opt.model.table_options import TableOptions
from rgu_opt.problem.specification import Specification
from rgu_opt.sets.laws import noise_of
from rgu_opt.sets.nominal import Nominal
from rgu_opt.studies.logs import tally
from rgu_opt.support.arrays import Floats, normalised, spread, sums
from rgu_opt.support.errors import InputError, ModelWarning, listing, located

_SECONDS = 10.0


class HeldOut:
    """Other draws of a model's noise, another log, or another model."""

    def __init__(self, given: Any, model: Model) -> None:
        """It refuses at once what it can, so that no solve is wasted."""
        self._model: Model | None = None
        self._record: list[Any] = []
        given = as_pandas(given)
        with located("held_out"):
            if isinstance(given, str | PathLike) and model.noise is not None:
                given = _column_of_draws(given, model)
            if isinstance(given, MDP):
                self._model = model_of(given)
            elif isinstance(given, str | PathLike) or (
                model.noise is None and hasattr(given, "columns")
            ):
                self._model = _with_log(model, given)
            elif len(noise_of(model).laws) == 1:
                seen = given if isinstance(given, Empirical) else Empirical(given)
                self._model = _with_counts(model, _counts_of(model, seen))
            else:
                self._record = plain_values(given, "held-out draws")
        self._like = model

    def levels(self, stated: Specification, policy: Any) -> list[float | None]:
        """The objective's level, and then each constraint's."""

        def evaluated(model: Model) -> Any:
            other = stated._replace(model=model, ambiguity=Nominal(), policy_class=None)
            return problem_from(other).evaluate(policy, time_limit=_SECONDS)

        with warnings.catch_warnings(), located("held_out"):
            warnings.simplefilter("ignore", ModelWarning)
            model = self._model
            if model is None:  # a run shows which law each draw is of
                played = played_periods(
                    stated.model, evaluated(stated.model).policy, self._record, None, 0
                )
                draws = [draw for period in played for draw in period.draws]
                model = _with_counts(
                    self._like, np.bincount(draws, minlength=noise_of(self._like).start[-1])
                )
            found = result_of(evaluated(with_timing_of(stated.model, model)))
        return [found.nominal, *(constraint.nominal for constraint in found.constraints)]


def _counts_of(model: Model, seen: Empirical) -> Floats:
    draws = noise_of(model).laws[0].draws
    counts = np.zeros(len(draws))
    for value, share in seen.items():
        if (place := draws.find(value)) is not None:
            counts[place] = share
        elif share:
            raise InputError(
                f"the model rules out the value {label_of(value)}. It has {listing(draws)}. Widen "
                "the noise's support, or correct the data."
            )
    return counts


def _with_counts(model: Model, counts: Floats) -> Model:
    """A law without counts stays as it is."""

    def of_entries(stage: Model) -> Floats:
        assert stage.noise is not None
        return counts @ stage.noise.outcomes(stage.entry_count)

    return _with_frequencies(model, of_entries)


def _with_frequencies(model: Model, counts_of: Callable[[Model], Floats]) -> Model:
    def changed(stage: Model) -> Model:
        counts, start = counts_of(stage), stage.row_start
        weights = np.where(spread(sums(counts, start) > 0, start), counts, stage.probability)
        return replace(stage, probability=normalised(weights, start), nominal_stated=True)

    return model.each_stage(changed)


def _with_log(model: Model, source: Any) -> Model:
    """A row that the log lacks keeps the model's law."""
    if model.substep is not None:
        raise InputError("a log does not show the states between substeps. Give the draws.")
    if model.stages:
        raise InputError("a log cannot stand for a model that varies by period. Give an MDP.")
    ends = [model.states[state] for state in np.flatnonzero(model.terminal)]
    counts = np.zeros(model.entry_count)
    for (state, action, target), count in tally(source, model.table_options, ends).counts.items():
        row = model.row_of(model.states.index(state), action)
        entries = np.arange(*model.row_start[row : row + 2])
        if not len(entries := entries[model.successor[entries] == model.states.index(target)]):
            raise InputError(
                f"the model rules out the move from {model.name_row(row)} to {target!r}. List it "
                "as possible, or correct the log."
            )
        counts[entries] += count * normalised(
            model.probability[entries], np.array([0, len(entries)])
        )
    return _with_frequencies(model, lambda _: counts)


def _column_of_draws(path: Any, model: Model) -> Any:
    """A table of one column has draws. Any other is a log."""
    table = read_table(
        path, "the held-out data", TableOptions.of(None, (), model.table_options.encoding)
    )
    return table.texts(table.frame.columns[0]) if table.frame.shape[1] == 1 else path
