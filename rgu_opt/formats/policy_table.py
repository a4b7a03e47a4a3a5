"""A policy from a table of state and action, and optionally period and probability."""

from __future__ import annotations

import numpy as np

from rgu_opt.formats.periods import column_named, holding_in, split_off_periods
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.signals import blank_label, known_codes
from rgu_opt.formats.table import Table, read_table
from rgu_opt.model.checks import checked_masses
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.mdp import Model, PeriodColumn
from rgu_opt.policies.event_copies import state_and_past
from rgu_opt.policies.given import checked_weights, policy_weights, weights_by_label
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, located


def read_policy(source: TableSource, model: Model) -> Floats:
    """Read a policy's table, as a probability for each row of the model."""
    source = as_pandas(source)
    if isinstance(source, pd.DataFrame) and _is_by_action(source, model):
        return policy_weights(model, source.fillna(0).to_dict("index"))  # states by actions
    table = read_table(
        source, "the policy", model.table_options, ("state", "action", "probability")
    )
    table.require("state", "action")
    if "memory" in table and table.numbers_or_nan("memory").any():
        raise InputError(
            f"{table.name}: a policy with memory has three tables, and this is one. Give the "
            "policy itself, or its result file."
        )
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


def _is_by_action(frame: pd.DataFrame, model: Model) -> bool:
    """Whether its columns are actions. Those may be named like ours, but hold numbers only."""
    numbers = all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
    ours = {"state", "action"} <= set(frame) and not numbers
    return not ours and all(model.actions.find(column) is not None for column in frame)


def _in_one_period(table: Table, model: Model) -> Floats:
    states, codes = _known_states(table, model)
    table = table.only(live := ~model.terminal[states[codes, 0]])
    codes = codes[live]
    masses = table.numbers("probability") if "probability" in table else np.ones(len(table))
    masses = checked_masses(masses, "probability", table.where)
    _, first, counts = np.unique(states[codes], return_index=True, return_counts=True, axis=0)
    if "probability" not in table and (counts > 1).any():
        twice = listing(table.texts("state")[line] for line in first[counts > 1])
        raise InputError(
            f"{table.name}: state {twice} has several lines. Keep one, or add a probability column."
        )
    action, names = table.labels("action", blank_label(model.actions))
    actions = np.array(
        [-1 if code is None else code for code in map(model.actions.find, names)], int
    )
    weights, bad = weights_by_label(model, states, codes, actions[action], masses)
    if bad is not None:
        with located(table.where(bad)):
            model.row_of(states[codes[bad], 0], names[action[bad]])
    with located(table.name):
        return checked_weights(model, weights)


def _known_states(table: Table, model: Model) -> tuple[Ints, Ints]:
    """The distinct labels as by `state_and_past`, and each line's position among them."""
    codes, names = table.labels("state", blank_label(model.original.states))
    found = []
    for code, name in enumerate(names):
        try:
            found.append(state_and_past(model, name))
        except InputError:
            with located(table.where(int(np.argmax(codes == code)))):
                raise
    return np.array(found, dtype=np.int64).reshape(-1, 2), codes


def weights_by_row(table: Table, model: Model, masses: Floats) -> Floats:
    """Place the masses of the table's lines on the model's rows."""
    states, (codes, actions) = known_codes(table, "state", model.states), table.labels("action")
    weights = np.zeros(model.row_count)
    for line, (state, code) in enumerate(zip(states.tolist(), codes.tolist(), strict=True)):
        try:
            weights[model.row_of(state, actions[code])] += masses[line]
        except InputError as error:
            raise InputError(f"{table.where(line)}: {error}") from None
    return weights
