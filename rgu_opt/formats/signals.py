"""Signal columns, of the transition table and of a separate one."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from rgu_opt.formats.table import Table, repeated_column
from rgu_opt.model.build.from_lines import Lines
from rgu_opt.model.build.stacking import agreed_marks
from rgu_opt.model.identity import is_missing
from rgu_opt.model.labels import Labels, header_key
from rgu_opt.support.arrays import Floats, Ints, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, located


def signal_columns(table: Table) -> tuple[dict[str, Floats], dict[str, str]]:
    """The columns of numbers; and the others, with the error to give if one is used."""
    signals, unusable = {}, {name: repeated_column(table, name) for name in table.repeated}
    for column in table.other_columns + (["radius"] if "radius" in table else []):
        try:
            signals[column] = table.numbers(column)
        except InputError as error:
            unusable[column] = str(error)
    if "count" in table:
        unusable["count"] = f"{table.name}: 'count' is reserved. Rename it to use it as a signal."
    return signals, unusable


def blank_label(labels: Labels) -> str | None:
    """The label that a blank cell stands for, if just one of the user's objects is saved as one."""
    if not any(labels.find(blank) is not None for blank in (None, "", np.nan)):
        return None
    blank = [k for k, label in enumerate(labels.objects) if is_missing(label) or not labels[k]]
    return labels[blank[0]] if len(blank) == 1 else None


def known_codes(table: Table, column: str, labels: Labels) -> Ints:
    """Each line's position in `labels`. An unknown label is an error at its line."""
    codes, names = table.labels(column, blank_label(labels))
    found = np.array([-1 if (place := labels.find(name)) is None else place for name in names], int)
    if (bad := first_true(found[codes] < 0)) is not None:
        with located(table.where(bad)):
            labels.index(names[codes[bad]])
    return found[codes]


def joined_signals(lines: Lines, table: Table) -> tuple[Lines, dict[str, str]]:
    """Add the signals of a separate table to the lines.

    `table` is keyed by state, by state and action, or by transition; and maybe by scenario.
    """
    table.require("state", *(["action"] if "next_state" in table else []))
    state = known_codes(table, "state", lines.states)
    live, ended = table.only(~lines.terminal[state]), table.only(lines.terminal[state])
    if not len(live):
        raise InputError(f"{table.name}: has only terminal states. Add lines for the others.")
    signals, unusable = signal_columns(live)
    if not signals and not unusable:
        raise InputError(f"{table.name}: has no signal column. Add one, such as cost.")
    for name in list(signals):
        for other in (signal for signal in lines.signals if header_key(signal) == header_key(name)):
            unusable[name] = unusable[other] = (
                f"{table.name}: the transition table has {name!r} too. Keep one."
            )
    wanted = {
        "state": (lines.state, lines.states),
        "action": (lines.action, lines.actions),
        "next_state": (lines.successor, lines.states),
    }
    if lines.scenario is not None:
        wanted["scenario"] = lines.scenario, lines.scenario_names
    keys = {column: pair for column, pair in wanted.items() if column in table}
    given = pd.MultiIndex.from_arrays([known_codes(live, key, keys[key][1]) for key in keys])
    first = np.flatnonzero(~given.duplicated())
    origin = first[given[first].get_indexer(given)]
    for name, values in signals.items():
        if (bad := first_true(values != values[origin])) is not None:
            unusable[name] = (
                f"{live.where(bad)}: {name} contradicts {live.where(origin[bad])}. Keep one line "
                f"per {' and '.join(keys)}, or add the action or next_state column that differs."
            )
    found = given[first].get_indexer(
        pd.MultiIndex.from_arrays([codes for codes, _ in keys.values()])
    )
    if (bad := first_true(found < 0)) is not None:
        key = ", ".join(
            f"{column} {labels[codes[bad]]!r}" for column, (codes, labels) in keys.items()
        )
        missing = f"{table.name}: no line for {key}. Add one: a missing signal is never 0."
        unusable = dict.fromkeys(signals, missing) | unusable
    signals = {name: values for name, values in signals.items() if name not in unusable}
    ends, at_terminal = state[lines.terminal[state]], dict(lines.at_terminal)
    for name in signals:
        totals = np.bincount(ends, np.nan_to_num(ended.numbers_or_nan(name), posinf=0, neginf=0))
        at_terminal[name] = {int(end): float(totals[end]) for end in ends}
    joined = {name: values[first][found] for name, values in signals.items()}
    kept = {name: values for name, values in lines.signals.items() if name not in unusable}
    return replace(lines, signals=kept | joined, at_terminal=at_terminal), unusable


def signals_of_states(table: Table, states: Labels) -> dict[str, Floats]:
    """Read a table that is keyed by state alone. A state that it leaves out gets 0."""
    if "action" in table:
        return {}
    if "scenario" in table and len(names := (scenario := table.labels("scenario"))[1]) > 1:
        each = (table.only(scenario[0] == place) for place in range(len(names)))
        return agreed_marks([signals_of_states(table, states) for table in each])
    state, found = known_codes(table, "state", states), {}
    for column in table.other_columns:
        with suppress(InputError):  # it is raised again if the column is used
            if not table.is_text(column):
                found[column] = np.zeros(len(states))
                found[column][state] = np.nan_to_num(table.numbers_or_nan(column))
    return found
