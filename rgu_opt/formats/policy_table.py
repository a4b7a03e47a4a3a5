"""A policy from a table of state, action and, optionally, probability."""

from __future__ import annotations

import numpy as np

from rgu_opt.errors import InputError, listing, located
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.signals import known_codes
from rgu_opt.formats.table import read_table
from rgu_opt.model.arrays import Floats
from rgu_opt.model.checks import check_non_negative
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy import checked_weights


def read_policy(source: TableSource, model: Model) -> Floats:
    table = read_table(source, "the policy")
    table.require("state", "action")
    if "probability" not in table and table.resembling("probability"):
        table.require("probability")
    table = table.only(~model.terminal[known_codes(table, "state", model.states)])
    states, (codes, actions) = known_codes(table, "state", model.states), table.labels("action")
    masses = table.numbers("probability") if "probability" in table else np.ones(len(table))
    check_non_negative(masses, "probability", table.where)
    if "probability" not in table and len(np.unique(states)) < len(states):
        twice = listing(model.states[state] for state in np.flatnonzero(np.bincount(states) > 1))
        raise InputError(
            f"{table.name}: state {twice} has several lines. Keep one, or add a probability column."
        )
    weights = np.zeros(model.row_count)
    for line, (state, code) in enumerate(zip(states.tolist(), codes.tolist(), strict=True)):
        try:
            weights[model.row_of(state, actions[code])] += masses[line]
        except InputError as error:
            raise InputError(f"{table.where(line)}: {error}") from None
    with located(table.name):
        return checked_weights(model, weights)
