"""The fitted table: which transitions it lists, their signals, and its set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.formats.table import read_table
from rgu_opt.model.build.from_lines import END
from rgu_opt.model.build.slips import twin_of, twins
from rgu_opt.model.identity import is_compound, label_of
from rgu_opt.model.table_options import TableOptions
from rgu_opt.sets.base import Support
from rgu_opt.sets.confidence import intervals, l1_radii, likelihood_radii
from rgu_opt.studies.logged_signals import dependence, fill_signal
from rgu_opt.studies.logs import KEYS, ROW, Tally
from rgu_opt.support.arrays import Floats
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, close_match, listing

MOST_LINES = 10_000_000
_MOST_LINES_IF_AUTOMATIC = 1_000_000
THIN_COUNT = 100  # a row with fewer observations may owe its looks to luck
_COVERED_ACTIONS = 4  # among so many well-observed actions, Chernoff's radius covers the luckiest


class Estimate(NamedTuple):
    """The fitted transition table, and the evidence for each of its rows."""

    table: pd.DataFrame
    evidence: pd.DataFrame
    never_tried: list[tuple[str, str]]
    terminal: list[str]
    support: Support
    claim: str
    kind: str  # of set
    confidence: float
    signal_notes: list[str]
    files: list[str]


def estimate(
    log: Tally,
    possible: Any,
    terminal: list[str],
    kind: str,
    confidence: float,
    fixed: bool,
    more_rows: pd.DataFrame | None = None,
) -> Estimate:
    """Turn a log's counts into a table, with a set of this kind and confidence.

    The kind "listed" is the likelihood set with a line for every possible successor.
    `more_rows` has states and actions to list even if the log lacks them.
    """
    seen = log.counts.rename("count").reset_index()
    ended = END in set(seen.next_state) - set(seen.state)
    terminal = list(dict.fromkeys(terminal + [END] * ended))
    everything = isinstance(possible, str) and possible == "all"
    lines = seen[KEYS] if everything else _allowed(log, seen, possible, terminal)
    if more_rows is not None:
        lines = _with_rows(lines, more_rows)
    states = list(dict.fromkeys([*seen.state, *lines.state, *lines.next_state, *terminal]))
    actions, rows = list(dict.fromkeys(lines.action)), lines[ROW].drop_duplicates()
    if stuck := sorted(set(states) - set(rows.state) - set(terminal)):
        if twin := twin_of(stuck[0], states):
            raise InputError(
                f"{log.name}: nothing was logged from state {stuck[0]!r}. {twins(twin, stuck[0])}"
            )
        near = close_match(stuck[0], rows.state.unique())
        raise InputError(
            f"{log.name}: nothing was logged from state {listing(stuck)}. "
            + (f"Did you mean {near!r}? Otherwise declare" if near else "Declare")
            + " it terminal (one --terminal each), or list its actions and successors as possible "
            "(--possible)."
        )
    keys = {name: dependence(log, name) for name in log.signals.columns.unique(0)}
    size = len(rows) * len(states) if everything else len(lines)
    by_row = all(key is not None and "next_state" not in key for key in keys.values())
    if kind == "auto":
        kind = "l1" if size > _MOST_LINES_IF_AUTOMATIC else "interval"
    compact = (
        everything
        and kind in ("l1", "likelihood")
        and by_row
        and set(terminal) <= set(seen.next_state)
    )
    if everything and not compact:
        if size > MOST_LINES:
            raise InputError(
                f"listing every successor takes {size:,} lines, and the limit is {MOST_LINES:,}. "
                "Say which are possible (--possible), or use the l1 set and ignore the signals "
                "that vary with the next state."
            )
        lines = rows.merge(pd.DataFrame({"next_state": states}), how="cross")
    table = lines.merge(seen, on=KEYS, how="left").fillna({"count": 0})
    order = {"state": states, "action": actions, "next_state": states}
    table = table.sort_values(
        KEYS, key=lambda c: c.map({n: k for k, n in enumerate(order[c.name])}), ignore_index=True
    )
    grouped = table.groupby(ROW, sort=False)["count"]
    hits, counts = table["count"].to_numpy(), grouped.transform("sum").to_numpy()
    successors = (
        np.full(len(table), len(states)) if compact else grouped.transform("size").to_numpy()
    )
    table["count"] = hits.astype(np.int64)
    table["probability"] = np.where(counts > 0, hits / np.maximum(counts, 1), 1 / successors)
    # The risk is shared among all pairs, as the data decide which of them were tried.
    live = [state for state in states if state not in terminal]
    risk = (1 - confidence) / (len(live) * len(actions))
    if kind == "l1":
        width = table["radius"] = l1_radii(counts, successors, risk, fixed)
    elif kind != "interval":
        choices = table.groupby("state", sort=False)["action"].transform("nunique").to_numpy()
        table["radius"] = radii = likelihood_of_rows(counts, choices, confidence)
        width = likelihood_width(table["probability"].to_numpy(), radii) * (successors > 1)
    else:
        lower, upper = intervals(hits, counts, risk / successors.max(), fixed)
        table["lower"], table["upper"] = np.where(successors > 1, lower, 1.0), upper
        width = table.upper - table.lower
    evidence = table[ROW].assign(
        count=table["count"], seen=hits > 0, possible=successors, width=width
    )
    evidence = evidence.groupby(ROW, sort=False).agg(
        {"count": "sum", "seen": "sum", "possible": "max", "width": "max"}
    )
    notes = [note for name, key in keys.items() for note in fill_signal(table, log, name, key)]
    tried = set(zip(seen.state, seen.action, strict=True))
    return Estimate(
        table,
        evidence.sort_values("count", kind="stable").reset_index(),
        [(state, action) for state in live for action in actions if (state, action) not in tried],
        [state for state in terminal if compact or state in set(table.next_state)],
        "all" if compact else "listed",
        _claim(confidence, possible, fixed, kind),
        kind,
        confidence,
        notes,
        [],
    )


def likelihood_of_rows(counts: Floats, choices: Floats, confidence: float) -> Floats:
    """Return each row's likelihood radius. `choices` is the number of actions in its state.

    The optimum picks the action that looks best, and so the chance of error is divided among them.
    """
    rivals = np.where(counts < THIN_COUNT, choices, np.maximum(choices / _COVERED_ACTIONS, 1))
    return likelihood_radii(counts, (1 - confidence) / rivals)


def likelihood_width(probability: Floats, radii: Floats) -> Floats:
    """Return about how wide a range each probability has, within its row's likelihood radius."""
    return np.minimum(np.sqrt(8 * radii * probability * (1 - probability)) + radii, 1.0)


def _with_rows(lines: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """A new row may lead wherever its state's others do, or anywhere if the state is new too."""
    new = rows.merge(lines[ROW].drop_duplicates(), how="left", indicator=True)
    new = new.loc[new.pop("_merge") == "left_only"]
    anywhere = lines[["next_state"]].drop_duplicates()
    return pd.concat(
        [
            lines,
            new.merge(lines[["state", "next_state"]].drop_duplicates()),
            new[~new.state.isin(lines.state)].merge(anywhere, how="cross"),
        ]
    )


def _claim(confidence: float, possible: Any, fixed: bool, kind: str) -> str:
    """The confidence covers sampling error, not a successor that the table lacks."""
    word = possible if isinstance(possible, str) else None
    if word == "all":
        condition, missed = "every state that can be reached is in the model", "state"
    elif word == "seen":
        condition, missed = "every move that can happen was seen in the log", "move"
    else:
        condition, missed = "every move that can happen is listed as possible", None
    if fixed and kind != "likelihood":
        condition += ", and each row's count was fixed beforehand"
    risk = f"a rare {missed} that the log missed" if missed else "a move or state left off the list"
    promise = "the set holds the true kernel at"
    if kind == "likelihood":
        promise = "each goal's true level is covered at about"
    return (
        f"Fitted: {promise} {100 * confidence:g}% confidence, provided that {condition}. The "
        f"confidence does not cover {risk}."
    )


def _stated(possible: Any, options: TableOptions, states: set[str]) -> pd.DataFrame:
    """An empty action stands for every action tried in the state."""
    if not isinstance(possible, Mapping):
        table = read_table(possible, "the possible successors", options, KEYS)
        table.require("state", "next_state")
        table.labels("state"), table.labels("next_state")
        return pd.DataFrame({key: table.texts(key) for key in KEYS})

    def is_state(value: Any) -> bool:
        plain = type(value) in (tuple, list, set, frozenset) or not is_compound(value)
        several = plain and isinstance(value, Iterable) and not isinstance(value, str)
        return not several or label_of(value) in states

    lines = [
        (*map(label_of, (key, "") if is_state(key) or len(key) != 2 else key), label_of(target))
        for key, targets in possible.items()
        for target in ([targets] if is_state(targets) else targets)
    ]
    return pd.DataFrame(lines, columns=KEYS, dtype=str)


def _allowed(log: Tally, seen: pd.DataFrame, possible: Any, terminal: list[str]) -> pd.DataFrame:
    if isinstance(possible, str) and possible == "seen":
        return seen[KEYS]
    stated = _stated(possible, log.options, {*seen.state, *seen.next_state})
    stated = stated[~stated.state.isin(terminal)]
    acting = stated[stated.action != ""]
    rows = pd.concat([seen[ROW], acting[ROW]]).drop_duplicates()
    shared = rows.merge(stated[stated.action == ""].drop(columns="action"), on="state")
    lines = pd.concat([shared, acting]).drop_duplicates()
    missing = seen.merge(lines, on=KEYS, how="left", indicator=True).query("_merge == 'left_only'")
    for state, action, target in missing[KEYS].to_numpy()[:1]:
        raise InputError(
            f"{log.name} has a move from state {state!r} by {action!r} to {target!r}, which is not "
            "listed as possible. List it, or correct the log."
        )
    return lines
