"""The column that says in which period a line holds, and the table of final payments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.formats.period_order import in_order
from rgu_opt.formats.signals import known_codes, signal_columns
from rgu_opt.formats.table import Table, read_table
from rgu_opt.model.checks import LONGEST_HORIZON
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import Labels, by_name
from rgu_opt.model.mdp import Model, PeriodColumn
from rgu_opt.model.periods import with_final
from rgu_opt.support.arrays import Bools, Ints, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, located, suggestion

EVERY_PERIOD = -1


def labels_or_blanks(table: Table, column: str) -> tuple[Ints, list[str]]:
    """Each line's code, which is -1 for a blank. A number is read as one: 2030.0 is 2030."""
    codes, _ = pd.factorize(table.frame[column])
    lines = table.only(
        np.isin(np.arange(len(table)), np.unique(codes, return_index=True)[1]) & (codes >= 0)
    )
    pairs = zip(lines.texts(column), lines.numbers_or_nan(column).tolist(), strict=True)
    names = [label_of(number) if np.isfinite(number) else text for text, number in pairs]
    blank = np.array([not name for name in names] + [True])
    return np.where(blank[codes], EVERY_PERIOD, codes), names


def column_named(table: Table, name: str) -> str | None:
    """Find a further column of the table by its name, as loosely as headers are matched."""
    return by_name({column: column for column in table.other_columns}, name)


def period_column(name: object, tables: list[Table]) -> PeriodColumn:
    """Return the periods in their order, from whichever of the tables have that column."""
    if not isinstance(name, str):
        raise InputError(f'period cannot be {name!r}. Give a column\'s name, such as "year".')
    having = [(table, column) for table in tables if (column := column_named(table, name))]
    if not having:
        hint = suggestion(name, (column for table in tables for column in table.other_columns))
        raise InputError(f"{tables[0].name}: no column {name!r} for the period. {hint}")
    seen = list(
        dict.fromkeys(label for source in having for label in labels_or_blanks(*source)[1] if label)
    )
    if not 0 < len(seen) <= LONGEST_HORIZON:
        raise InputError(
            f"{having[0][0].name}: the column {name!r} names {len(seen):,} periods. Give it from 1 "
            f"to {LONGEST_HORIZON:,}; or drop period, and set a horizon."
        )
    categories = next(filter(None, (_categories(*source) for source in having)), None)
    with located(having[0][0].name):
        return PeriodColumn(
            having[0][1], Labels("period", in_order(seen, categories, having[0][1]))
        )


def _categories(table: Table, column: str) -> list[str] | None:
    """Those of an ordered Categorical, in its order."""
    kind = table.frame[column].dtype
    if not (isinstance(kind, pd.CategoricalDtype) and kind.ordered):
        return None
    listed = replace(table, frame=pd.DataFrame({column: kind.categories}))
    return labels_or_blanks(listed, column)[1]


def split_off_periods(table: Table, period: PeriodColumn) -> tuple[Table, Ints]:
    """The table without that column, and each line's place among the periods."""
    if (column := column_named(table, period.name)) is None:
        return table, np.full(len(table), EVERY_PERIOD)
    codes, names = labels_or_blanks(table, column)
    places = np.array(
        [period.labels.find(name) if name else EVERY_PERIOD for name in names] + [EVERY_PERIOD]
    )
    if (bad := first_true(np.equal(places, None)[codes])) is not None:  # type: ignore[call-overload]
        hint = suggestion(names[codes[bad]], period.labels)
        raise InputError(f"{table.where(bad)}: there is no period {names[codes[bad]]!r}. {hint}")
    return replace(table, frame=table.frame.drop(columns=column)), places[codes].astype(int)


def holding_in(period: int, places: Ints) -> Bools:
    """Mark the lines that hold in a period: its own, and those of every period."""
    return (places == period) | (places == EVERY_PERIOD)


def with_final_payments(model: Model, final: Any) -> Model:
    """Add the payments that are made as a run ends.

    `final` is a table by state, or a mapping by signal. A state that is left out pays 0.
    """
    if final is None or isinstance(final, Mapping):
        return model if final is None else with_final(model, final)
    table = read_table(final, "the table of final payments", model.table_options)
    table.require("state")
    for column in ("action", "next_state"):
        if column in table:
            raise InputError(
                f"{table.name}: final payments are by state. Remove the column {column!r}."
            )
    state = known_codes(table, "state", model.states)
    if (twice := first_true(np.bincount(state)[state] > 1)) is not None:
        name = model.states[state[twice]]
        raise InputError(f"{table.where(twice)}: state {name!r} has several lines. Keep one.")
    amounts, unusable = signal_columns(table)
    if not amounts and not unusable:
        raise InputError(f"{table.name}: has no signal column. Add one, such as cost.")
    payments = {
        name: np.bincount(state, amount, model.state_count) for name, amount in amounts.items()
    }
    model = model.each_stage(lambda model: model.without_signals(unusable))
    return with_final(model, payments) if payments else model
