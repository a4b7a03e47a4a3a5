"""Logged transitions, counted a part at a time so that memory does not grow with the log."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, warn
from rgu_opt.formats.sheets import Names, TableSource
from rgu_opt.formats.table import Table, read_parts
from rgu_opt.formats.transitions import END
from rgu_opt.model.arrays import first_true

KEYS = ["state", "action", "next_state"]
ROW = KEYS[:2]
_LINES_AT_ONCE = 500_000


class Tally(NamedTuple):
    """Both frames have the index `KEYS`, in order of appearance."""

    name: str
    counts: pd.Series
    signals: pd.DataFrame  # columns (signal, "sum" | "min" | "max")


def tally(
    source: TableSource, columns: Mapping[str, str], ignore: Collection[str], terminal: list[str]
) -> Tally:
    total, names, name = None, None, ""
    for table in read_parts(source, "the log", Names((), columns), _LINES_AT_ONCE):
        table.require(*KEYS)
        if names is None:
            names, name = _signal_names(table, ignore), table.name
        part = _tallied(table, names, terminal)
        total = part if total is None else _merged(pd.concat([total, part]))
    assert total is not None
    total = total[total["count", "sum"] > 0]
    if total.empty:
        raise InputError(f"{name}: no transition leaves a state that is not terminal. Log some.")
    return Tally(name, total["count", "sum"], total.drop(columns="count", level=0))


def _signal_names(table: Table, ignore: Collection[str]) -> list[str]:
    table.require(*ignore)
    if "probability" in table:
        raise InputError(
            f"{table.name}: has probabilities, so it is a model. Solve it, or give counts."
        )
    names = [name for name in table.other_columns if name not in ignore]
    if texts := [name for name in names if table.is_text(name)]:
        warn(
            f"{table.name}: left out {', '.join(map(repr, texts))}, which is not numbers. Write "
            "plain numbers to keep a column as a signal, or name it in --ignore."
        )
    return [name for name in names if name not in texts]


def _merged(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.groupby(level=KEYS, sort=False).agg(
        {column: column[1] for column in frame.columns}
    )


def _tallied(table: Table, signals: list[str], terminal: list[str]) -> pd.DataFrame:
    codes, labels = map(list, zip(*map(table.labels, KEYS), strict=True))
    weights = table.numbers("count") if "count" in table else np.ones(len(table))
    if (bad := first_true((weights < 0) | (weights % 1 != 0))) is not None:
        raise InputError(
            f"{table.where(bad)}: count is {weights[bad]:g}. Write a whole number, 0 or more."
        )
    if "terminated" in table:
        diverted = table.flags("terminated") & ~np.isin(labels[2], terminal)[codes[2]]
        codes[2], labels[2] = np.where(diverted, len(labels[2]), codes[2]), [*labels[2], END]
    kept = ~np.isin(labels[0], terminal)[codes[0]] & (weights > 0)
    columns = {("count", "sum"): weights[kept]}
    for name in signals:
        values = table.only(kept).numbers(name)
        columns |= {
            (name, "sum"): values * weights[kept],
            (name, "min"): values,
            (name, "max"): values,
        }
    index = pd.MultiIndex(labels, [own[kept] for own in codes], names=KEYS)
    return _merged(pd.DataFrame(columns, index=index))
