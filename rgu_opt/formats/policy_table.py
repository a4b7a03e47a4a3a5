"""A policy from a table of state and action, and optionally period and probability."""

from __future__ import annotations

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, listing, located
from rgu_opt.formats.periods import column_named, holding_in, split_off_periods
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.signals import known_codes
from rgu_opt.formats.table import Table, read_table
from rgu_opt.model.arrays import Floats
from rgu_opt.model.checks import checked_masses
from rgu_opt.model.given_policy import checked_weights, policy_weights
from rgu_opt.model.mdp import Model, PeriodColumn


def read_policy(source: TableSource, model: Model) -> Floats:
    if isinstance(source, pd.DataFrame) and all(model.actions.find(c) is not None for c in source):
        return policy_weights(model, source.fillna(0).to_dict("index"))  # states by actions
    table = read_table(
        source, "the policy", model.table_options, ("state", "action", "probability")
    )
    table.require("state", "action")
    if "probability" not in table and table.resembling("probability") not in (None, "period"):
        table.require("probability")
    names = ["period", *([model.period.name] if model.period else [])]
    named = next((name for name in names if column_named(table, name)), "period")
    if model.horizon is None:
        if column_named(table, named) and table.frame.duplicated(["state", "action"]).any():
            raise InputError(
                f"{table.name}: the policy has periods, and the model has no horizon. Set one."
            )
        return _in_one_period(table, model)
    table, places = split_off_periods(table, PeriodColumn(named, model.period_labels))
    weights = []
    for now, (label, stage) in enumerate(zip(model.period_labels, model.by_period, strict=True)):
        with located(f"period {label}"):
            weights.append(_in_one_period(table.only(holding_in(now, places)), stage))
    return np.concatenate(weights)


def _in_one_period(table: Table, model: Model) -> Floats:
    table = table.only(~model.terminal[known_codes(table, "state", model.states)])
    states = known_codes(table, "state", model.states)
    masses = table.numbers("probability") if "probability" in table else np.ones(len(table))
    masses = checked_masses(masses, "probability", table.where)
    if "probability" not in table and len(np.unique(states)) < len(states):
        twice = listing(model.states[state] for state in np.flatnonzero(np.bincount(states) > 1))
        raise InputError(
            f"{table.name}: state {twice} has several lines. Keep one, or add a probability column."
        )
    with located(table.name):
        return checked_weights(model, weights_by_row(table, model, masses))


def weights_by_row(table: Table, model: Model, masses: Floats) -> Floats:
    states, (codes, actions) = known_codes(table, "state", model.states), table.labels("action")
    weights = np.zeros(model.row_count)
    for line, (state, code) in enumerate(zip(states.tolist(), codes.tolist(), strict=True)):
        try:
            weights[model.row_of(state, actions[code])] += masses[line]
        except InputError as error:
            raise InputError(f"{table.where(line)}: {error}") from None
    return weights
