"""Logged transitions, counted a part at a time so that memory does not grow with the log."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from rgu_opt.formats.columns import Names, usual_column
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.table import Table, check_named_columns, read_parts, warn_if_reversed
from rgu_opt.model.build.from_lines import END, ONLY_ACTION
from rgu_opt.model.build.slips import label_slips, stray_labels
from rgu_opt.model.labels import header_key
from rgu_opt.model.table_options import TableOptions
from rgu_opt.studies.episode_flags import EpisodeFlags, is_flag
from rgu_opt.studies.steps import SHARE, StepPairs
from rgu_opt.support.arrays import Floats, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, warn

KEYS = ["state", "action", "next_state"]
ROW = KEYS[:2]
_LINES_AT_ONCE = 500_000
_MOST_STRAYS = 5


class Tally(NamedTuple):
    """Both frames have the index `KEYS`, in order of appearance."""

    name: str
    counts: pd.Series
    signals: pd.DataFrame  # columns (signal, "sum" | "min" | "max" | "squares")
    options: TableOptions


def tally(
    source: TableSource,
    options: TableOptions,
    terminal: list[str],
    id_column: str | None = None,
    time_column: str | None = None,
    sample: Callable[[Table, str | None], Floats] | None = None,
) -> Tally:
    """Count a log's transitions, and add up their signals.

    With a `sample`, each line counts by the share that this gives it. It is told the column of ids.
    """
    total, name, known = None, "", Names(options, KEYS)
    parts = read_parts(source, "the log", known, _LINES_AT_ONCE)
    for table, following in pairwise(chain(parts, [None])):
        assert table is not None
        if total is None:
            check_named_columns(options, [table])
            table.require("state")
            warn_if_reversed(table)
            renamed, name = _usual_columns(table, known), table.name
            flags = EpisodeFlags.of(table, known)
            pairs = (
                None if "next_state" in table else StepPairs(table, id_column, time_column, flags)
            )
            unused = [
                name
                for name in (id_column, time_column)
                if name and name in table and pairs is None
            ]
            ids = (id_column if id_column in unused else None) if pairs is None else pairs.id_column
        table = replace(table, frame=table.frame.rename(columns=renamed))
        table = table if sample is None else table.with_column(SHARE, sample(table, ids))
        table = replace(table, frame=table.frame.drop(columns=unused))
        if any("done" in header_key(name) for name in renamed):
            table = flags.without_false_ends(table)
        table = table if pairs is None else pairs.transitions(table, following is None)
        if total is None:
            names = [name for name in _signal_names(table) if name != SHARE]
        table = table if "action" in table else table.with_column("action", ONLY_ACTION)
        part = _tallied(table, names, terminal)
        if total is not None:  # a signal may have been left out since
            part = _merged(pd.concat([total, part], join="inner"))
        total, names = part, [name for name in names if name in part.columns.unique(0)]
    assert total is not None
    total = total[total["count", "sum"] > 0]
    if total.empty:
        raise InputError(f"{name}: no transition leaves a state that is not terminal. Log some.")
    counts = total["count", "sum"]
    for kind, keys in ("state", ("state", "next_state")), ("action", ("action",)):
        uses = pd.concat([counts.groupby(level=key, sort=False).sum() for key in keys])
        uses = uses.groupby(level=0, sort=False).max().to_dict()
        for slip in chain(label_slips(uses, kind), islice(stray_labels(uses, kind), _MOST_STRAYS)):
            warn(f"{name}: {slip}")
    return Tally(name, counts, total.drop(columns="count", level=0), options)


def _usual_columns(table: Table, known: Names) -> dict[str, str]:
    """Those that count the line's moves, or end a run, under other tools' names."""
    renamed, unread = {}, [name for name in table.other_columns if not known.is_named(name)]
    for column in ("count", "terminated"):
        if column in table or (name := usual_column(column, unread)) is None:
            continue
        whole = (table.numbers_or_nan(name) % 1 == 0).all()
        if not (whole if column == "count" else is_flag(table, name)):
            continue
        if usual_column(column, unread, 1) is None:
            warn(
                f"{table.name}: {name!r} is a signal. If it is the {column}, pass --column "
                f"{column}={name}."
            )
        else:
            renamed[name] = column
            warn(
                f"{table.name}: {name!r} is read as {column}. If it is a signal, pass --column "
                f"{name}={name}."
            )
    return renamed


def _signal_names(table: Table) -> list[str]:
    if "probability" in table:
        raise InputError(
            f"{table.name}: has probabilities, so it is a model. Solve it, or give counts."
        )
    names = table.other_columns
    texts = [name for name in names if _is_text(table, name)]
    if "action" not in table:
        if texts:
            raise InputError(
                f"{table.name}: no column 'action'. If it is {texts[0]!r}, pass --column "
                f"action={texts[0]}. If the log has no actions, pass --ignore {texts[0]}."
            )
        warn(
            f"{table.name}: no column 'action', so this is a Markov chain. If it has one, pass "
            "--column action=YOURS."
        )
    if texts:
        warn(
            f"{table.name}: left out {', '.join(map(repr, texts))}, which is not numbers. Write "
            "plain numbers to keep a column as a signal, or name it in --ignore."
        )
    return [name for name in names if name not in texts]


def _is_text(table: Table, column: str) -> bool:
    with suppress(InputError):  # its numbers are ambiguous, which `_tallied` reports
        return table.is_text(column)
    return False


def _merged(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.groupby(level=KEYS, sort=False).agg(
        {column: column[1].replace("squares", "sum") for column in frame.columns}
    )


def _tallied(table: Table, signals: list[str], terminal: list[str]) -> pd.DataFrame:
    codes, labels = map(list, zip(*map(table.labels, KEYS), strict=True))
    weights = table.numbers("count") if "count" in table else np.ones(len(table))
    if (bad := first_true((weights < 0) | (weights % 1 != 0))) is not None:
        raise InputError(
            f"{table.where(bad)}: count is {weights[bad]:g}. Write a whole number, 0 or more."
        )
    weights = np.rint(weights * table.numbers(SHARE)) if SHARE in table else weights
    if "terminated" in table:
        diverted = table.flags("terminated") & ~np.isin(labels[2], terminal)[codes[2]]
        if END in labels[0]:
            raise InputError(
                f"{table.name}: {END!r} is our name for the end of a run. Rename that state."
            )
        labels[2] = list(dict.fromkeys([*labels[2], END]))
        codes[2] = np.where(diverted, labels[2].index(END), codes[2])
    kept = ~np.isin(labels[0], terminal)[codes[0]] & (weights > 0)
    columns = {("count", "sum"): weights[kept]}
    for name in signals:
        try:
            values = table.only(kept).numbers(name)
        except InputError as error:
            warn(f"{error} Until then, the column {name!r} is left out.")
            continue
        columns |= {
            (name, "sum"): values * weights[kept],
            (name, "squares"): values**2 * weights[kept],
            (name, "min"): values,
            (name, "max"): values,
        }
    index = pd.MultiIndex(labels, [code[kept] for code in codes], names=KEYS)
    return _merged(pd.DataFrame(columns, index=index))
