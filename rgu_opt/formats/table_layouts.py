"""Transition tables in other layouts, brought to a line per transition with an action."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.formats.columns import Names, usual_column
from rgu_opt.formats.periods import column_named
from rgu_opt.formats.table import Table
from rgu_opt.model.build.from_lines import ONLY_ACTION
from rgu_opt.model.build.slips import twin_of, twins
from rgu_opt.model.checks import SUM_TOLERANCE
from rgu_opt.model.labels import header_key
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError

_PERIOD_NAMES = "period", "age", "year", "month", "week", "day", "time", "t", "stage", "cycle"


def in_long_form(table: Table, terminal: Collection[str], names: Names, period: object) -> Table:
    """Bring a table to one line per transition. `period` names its column of periods, if any."""
    table.require("state")
    if "next_state" not in table and set(table.labels("state")[1]) & set(table.other_columns):
        table = _from_matrix(table, terminal)
    for name in () if "next_state" in table else table.other_columns[:3]:
        if twin := twin_of(name, table.labels("state")[1]):
            raise InputError(f"{table.name}: if this is a matrix, {twins(name, twin)}")
    table.require("next_state")
    column = column_named(table, period) if isinstance(period, str) else None
    if "action" not in table:
        table = _chain(table, column, period is not None and column is None)
    return _with_done(table, terminal, names)


def _from_matrix(table: Table, terminal: Collection[str]) -> Table:
    """A column that is named after a state holds the chances of moving there. A 0 is no move."""
    labels = table.labels("state")[1]
    targets = [name for name in table.other_columns if name in {*labels, *terminal}]
    chances = np.column_stack([table.numbers(name) for name in targets])
    off = np.abs(chances.sum(axis=1) - 1) > SUM_TOLERANCE
    if off.any() and np.allclose(chances.sum(axis=0), 1, 0, SUM_TOLERANCE):
        raise InputError(
            f"{table.name}: the matrix's columns sum to 1, and its rows do not. Transpose it, so "
            "that a row holds the moves from one state."
        )
    others = [name for name in table.other_columns if name not in targets]
    for name in others if off.any() else ():
        rest = table.numbers_or_nan(name)
        if np.allclose(chances.sum(axis=1) + rest, 1, 0, SUM_TOLERANCE):
            raise InputError(
                f"{table.name}: the matrix has a column {name!r}, and no such row. Add the row, "
                "or declare the state terminal."
            )
    listed = chances != 0
    listed[~listed.any(axis=1), 0] = True  # so that its sum is found wrong
    line, place = np.nonzero(listed)
    frame = table.frame.drop(columns=targets).iloc[line]
    moves = {
        "next_state": np.array(targets, dtype=object)[place],
        "probability": chances[line, place],
    }
    return replace(table, frame=frame.assign(**moves), parsed=("probability",))


def _row_sums(table: Table, *others: str | None) -> Any:
    """Of the probabilities, by state, action and scenario, and by the `others` that are columns."""
    names = [name for name in ("state", "action", "scenario", *others) if name and name in table]
    keys = [pd.factorize(table.frame[name])[0] for name in names]
    return pd.Series(table.numbers("probability")).groupby(keys).transform("sum").to_numpy()


def block_advice(table: Table) -> str:
    """Advise on a column within each of whose values the rows sum to 1, if there is one."""
    if "probability" not in table or not ((sums := _row_sums(table)) > 1.5).any():
        return ""
    for name in table.other_columns:
        usual = header_key(name) in _PERIOD_NAMES
        if usual and np.allclose(_row_sums(table, name), 1, 0, 1e-3):
            return f' If {name!r} is the period, say so: period="{name}" (--period {name}).'
    for name in table.other_columns if (sums > 1.5).all() else ():
        if np.allclose(_row_sums(table, name), 1, 0, 1e-3):
            return (
                f" The column {name!r} tells the blocks apart. If it is the period, pass --period "
                f"{name}; if it names models, pass --column scenario={name}."
            )
    return ""


def _chain(table: Table, period: str | None, unchecked: bool) -> Table:
    """Without actions, it is a Markov chain: unless the sums show that some were meant."""
    if "probability" in table and not unchecked:
        totals = _row_sums(table, period)
        if (totals > 1.5).any() and np.allclose(totals, totals.round(), 0, 1e-3):
            state = table.texts("state")[int(np.argmax(totals > 1.5))]
            raise InputError(
                f"{table.name}: no column 'action', though the probabilities of state {state!r} "
                "sum to several times 1. Add it, or name it: --column action=YOURS."
                + block_advice(table)
                * (period is None)
            )
    return table.with_column("action", ONLY_ACTION)


def _with_done(table: Table, terminal: Collection[str], names: Names) -> Table:
    """A flag such as `done` ends the process, unless the table makes sense with it as a signal."""
    unread = (name for name in table.other_columns if not names.is_named(name))
    if "terminated" in table or (done := usual_column("terminated", unread)) is None:
        return table
    flags, (codes, targets) = table.numbers_or_nan(done), table.labels("next_state")
    known = {*table.labels("state")[1], *terminal}
    rowless = np.array([name not in known for name in targets])[codes]
    renamed = "next_state" not in Names()(table.header)
    if np.isin(flags, (0, 1)).all() and (renamed or rowless.any()) and not table.craam:
        return table.with_column("terminated", flags)
    return table
