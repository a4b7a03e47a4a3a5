"""A polyhedron as a table with one line per coefficient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.table import Table, read_table
from rgu_opt.model.table_options import PLAIN, TableOptions
from rgu_opt.sets.entries import Key
from rgu_opt.sets.polyhedron import SENSES, Row
from rgu_opt.support.arrays import Floats
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError

_OWN = "constraint", "outcome", "variable", "coefficient", "sense", "limit"
COLUMNS = "state", "constraint", "action", "next_state", *_OWN[1:]
# A spreadsheet takes a cell that starts with = for a formula.
_SENSES = SENSES | {"le": "<=", "ge": ">=", "eq": "=="}


def read_rows(source: TableSource, options: TableOptions = PLAIN) -> dict[str, list[Row]]:
    """Read each state's linear constraints from their table."""
    table = read_table(
        source, "the polyhedron's table", options, ("state", "action", "next_state"), _OWN
    )
    table.require("state", "constraint", "action", "next_state", "coefficient", "sense", "limit")
    for column in ("outcome", "variable"):
        if column not in table and table.resembling(column):
            table.require(column)
    for column in ("state", "constraint"):
        table.labels(column)
    states, names, actions, targets, outcomes, variables = map(table.texts, COLUMNS[:6])
    senses, limits = [sense.lower() for sense in table.texts("sense")], _limits(table)
    lines: dict[tuple[str, str], list[int]] = {}
    for line, pair in enumerate(zip(states, names, strict=True)):
        lines.setdefault(pair, []).append(line)
    coefficients = table.numbers("coefficient").tolist()
    rows: dict[str, list[Row]] = {}
    for (state, name), constraint_lines in lines.items():
        terms: dict[Key | str, float] = {}
        for line in constraint_lines:
            if not (bool(actions[line]) == bool(targets[line]) != bool(variables[line])):
                raise InputError(
                    f"{table.where(line)}: fill in either action and next_state, or variable."
                )
            if senses[line] and senses[line] not in _SENSES:
                raise InputError(
                    f"{table.where(line)}: sense is {senses[line]!r}. Write <=, >= or eq."
                )
            key = variables[line] or tuple(
                filter(None, (actions[line], targets[line], outcomes[line]))
            )
            terms[key] = terms.get(key, 0.0) + coefficients[line]
        sense = {_SENSES[senses[line]] for line in constraint_lines if senses[line]}
        limit = set(limits[constraint_lines][~np.isnan(limits[constraint_lines])].tolist())
        if len(sense) != 1 or len(limit) != 1:
            raise InputError(
                f"{table.where(constraint_lines[0])}: constraint {name!r} of state {state!r} needs "
                "one sense and one limit. Write them on one of its lines, or the same on each."
            )
        rows.setdefault(state, []).append(
            Row(terms, sense.pop(), limit.pop(), table.where(constraint_lines[0]))
        )
    return rows


def _limits(table: Table) -> Floats:
    filled, limits = np.array(list(map(bool, table.texts("limit")))), np.full(len(table), np.nan)
    limits[filled] = table.only(filled).numbers("limit")
    return limits


def rows_frame(rows: Mapping[str, Sequence[Row]]) -> pd.DataFrame:
    """Write each state's linear constraints as such a table."""
    lines = []
    for state, constraints in rows.items():
        for count, row in enumerate(constraints, 1):
            sense = "eq" if row.sense == "==" else row.sense
            for key, value in (row.coefficients or {"none": 0.0}).items():
                name = ("", "", "", key) if isinstance(key, str) else (*key, "", "")[:4]
                lines.append((state, count, *name, value, sense, row.limit))
    frame = pd.DataFrame(lines, columns=COLUMNS)
    return frame.drop(columns=[c for c in ("outcome", "variable") if (frame[c] == "").all()])
