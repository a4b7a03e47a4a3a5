"""A model as a transition table, and a table with more successors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from rgu_opt.formats.columns import CRAAM, RESERVED
from rgu_opt.formats.period_order import keeps_its_order
from rgu_opt.formats.table import read_table
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model.build.rates import rate_lines
from rgu_opt.model.checks import number
from rgu_opt.model.identity import is_compound
from rgu_opt.model.labels import header_key, unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, warn

Extra = Mapping[Any, Iterable[Any]] | Callable[[str, str], Iterable[Any]] | str


def transition_frame(model: Model) -> pd.DataFrame:
    """A line per entry, terminal states' loops included; with scenarios, one for each."""
    if model.time is not None:
        return _rate_frame(model)
    for name, column in _signal_columns(model).items():
        if name != column:
            warn(
                f"a table's column {name!r} has another meaning, so the signal is {column!r} there."
            )
    return _transition_frame(model, _signal_columns(model))


def _rate_frame(model: Model) -> pd.DataFrame:
    if model.scenarios is not None:
        raise InputError("several models of rates make no table. Take each by itself.")
    lines, flows = rate_lines(model)
    if flows:
        warn("a table of rates holds no flows. Give flows again when you read it.")
    states, actions = np.array(list(model.states), object), np.array(list(model.actions), object)
    columns = {"state": states[lines.state], "action": actions[lines.action]}
    columns |= {"next_state": states[lines.successor], "rate": lines.masses["probability"]}
    names = _signal_columns(model)
    return pd.DataFrame(
        columns | {names[n]: signal for n, signal in lines.signals.items() if signal.any()}
    )


def for_a_file(frame: pd.DataFrame) -> pd.DataFrame:
    """A file has no Categorical, so periods whose order rests on one are numbered."""
    for name in frame.select_dtypes("category"):
        warn(f"a file cannot hold the order of {name!r}, so its periods are numbered from 0 there.")
        frame = frame.assign(**{name: frame[name].cat.codes})
    return frame


def _signal_columns(model: Model) -> dict[str, str]:
    """Each signal's column. It gives way to the names that a table reserves."""
    ours = [*(name for name in RESERVED if name != "radius"), *CRAAM]
    taken = set(map(header_key, ours + ([model.period.name] if model.period else [])))
    columns = {}
    for name in dict.fromkeys(name for stage in model.distinct_stages for name in stage.signals):
        clashes = header_key(name) in taken
        columns[name] = unused_name(f"signal_{name}", model.signals) if clashes else name
    return columns


def _transition_frame(model: Model, columns: Mapping[str, str]) -> pd.DataFrame:
    if model.period is not None:
        pairs = zip(model.period_labels, model.by_period, strict=True)
        frames = ((now, model, _lines_by_entry(model, columns)) for now, model in pairs)
        listed = (
            frame[~frame.state.isin(_absent_states(stage))].assign(**{model.period.name: now})
            for now, stage, frame in frames
        )
        frame, name = pd.concat(listed, ignore_index=True), model.period.name
        if not keeps_its_order(model.period_labels.texts):
            frame[name] = pd.Categorical(frame[name], model.period_labels.texts, ordered=True)
        return frame
    return _lines_by_entry(model, columns).reset_index(drop=True)


def _absent_states(stage: Model) -> list[str]:
    return [] if stage.absent is None else list(compress(stage.states.texts, stage.absent))


def _lines_by_entry(model: Model, signal_columns: Mapping[str, str]) -> pd.DataFrame:
    states, actions = np.array(list(model.states), object), np.array(list(model.actions), object)
    rows = model.entry_row
    columns = {
        "state": states[model.row_state[rows]],
        "action": actions[model.row_action[rows]],
        "next_state": states[model.successor],
    }
    if model.nominal_stated or model.scenarios is not None:
        columns["probability"] = model.probability
    if model.lower is not None:
        columns |= {"lower": model.lower, "upper": model.upper}  # type: ignore[dict-item]
    for name, signal in model.signals.items():
        values = np.array(signal.values if signal.per_entry else signal.values[rows])
        values[model.entry_start[list(signal.at_terminal)]] = list(signal.at_terminal.values())
        columns[signal_columns[name]] = values
    frame = pd.DataFrame(columns)
    if (listed := model.scenarios) is None:
        return frame
    ends = model.entry_start[:-1][model.terminal]
    if listed.first_missing(~model.terminal[model.row_state]) is None:
        kernels = listed.by_name(ends).tocoo()
        names = np.array(listed.names.texts, object)[kernels.row]
        each = [frame.iloc[kernels.col].assign(probability=kernels.data, scenario=names)]
    else:
        each = [frame.assign(probability=p, scenario=k) for k, p in enumerate(listed.by_state(), 1)]
    return pd.concat(each).sort_index(kind="stable")


def _wanted(model: Model, extra: Extra) -> Iterable[tuple[int, int]]:
    """Rows, each with a successor."""
    live = np.flatnonzero(~model.terminal[model.row_state]).tolist()
    if isinstance(extra, str) and extra == "siblings":
        successors = (model.successor[model.entries_of(model.row_state[row])] for row in live)
        return [
            (row, t)
            for row, targets in zip(live, successors, strict=True)
            for t in targets.tolist()
        ]
    if callable(extra):
        given = [
            (
                [r],
                extra(
                    model.states.as_given[model.row_state[r]],
                    model.actions.as_given[model.row_action[r]],
                ),
            )
            for r in live
        ]
    elif isinstance(extra, Mapping):
        given = [(_rows(model, key), targets) for key, targets in extra.items()]
    else:
        raise InputError('the successors must be "siblings", a mapping or a function.')
    return [
        (row, model.states.index(target))
        for rows, targets in given
        for target in ([targets] if _is_one_state(targets, model) else targets)
        for row in rows
        if not model.terminal[model.row_state[row]]
    ]


def _is_one_state(targets: Any, model: Model) -> bool:
    if type(targets) not in (tuple, frozenset):
        return isinstance(targets, str) or is_compound(targets) or not isinstance(targets, Iterable)
    members = all(model.states.find(target) is not None for target in targets)
    if model.states.find(targets) is not None and members:
        raise InputError(f"{targets!r:.80} is a state, and also lists states. Write a list.")
    return model.states.find(targets) is not None


def _rows(model: Model, key: Any) -> list[int]:
    if isinstance(key, tuple) and len(key) == 2 and model.states.find(key) is None:
        return [model.row_of(model.states.index(key[0]), key[1])]
    return list(model.rows_of(model.states.index(key)))


def with_successors(model: Model, extra: Extra, signals: Mapping[str, float]) -> Model:
    """Return the model with more successors listed, each of probability 0."""
    if model.period is not None:
        raise InputError(
            "the table varies by period. List the successors in it, with probability 0."
        )
    listed = set(zip(model.entry_row.tolist(), model.successor.tolist(), strict=True))
    new = [pair for pair in dict.fromkeys(_wanted(model, extra)) if pair not in listed]
    rows, targets = np.array(new, dtype=np.int64).reshape(-1, 2).T
    # Numbered columns can be taken for nothing else, whatever the signals are called.
    columns = {name: f"signal{place}" for place, name in enumerate(model.signals)}
    frame = _lines_by_entry(model, columns)
    added = frame.iloc[np.searchsorted(frame.index, model.row_start[rows])].copy()
    added["next_state"] = [model.states[target] for target in targets]
    added = added.assign(
        **{c: 1.0 * (c == "upper") for c in ("probability", "lower", "upper") if c in frame}
    )
    for name in signals:
        model.signal(name)
    for name, signal in model.signals.items():
        if name in signals:
            added[columns[name]] = number(signals[name], f"the value of {name!r}")
        elif signal.per_entry:
            added[columns[name]] = _borrowed(model, name, rows, targets)
    table = read_table(pd.concat([frame, added]), "the transition table")
    wider = model_from_table(
        replace(table, exported=True),
        discount=model.discount,
        initial=dict(zip(model.states, model.initial.tolist(), strict=True))
        if model.initial_stated
        else None,
        terminal=[model.states[state] for state in np.flatnonzero(model.terminal)],
    )
    order = [model.states.index(state) for state in wider.states]
    final = model.final and {name: values[order] for name, values in model.final.items()}
    of_states = {name: values[order] for name, values in model.of_states.items()}
    kept = "notes", "unusable", "aliases", "renamed_labels", "table_options", "exported", "source"
    wider = replace(
        wider,
        states=model.states.reordered(order),
        signals={name: wider.signals[column] for name, column in columns.items()},
        **{name: getattr(model, name) for name in kept},
    )
    if model.actions.objects:
        wider = replace(
            wider, actions=model.actions.reordered(list(map(model.actions.index, wider.actions)))
        )
    return replace(wider, horizon=model.horizon, final=final, of_states=of_states)


def _borrowed(model: Model, name: str, rows: Any, targets: Any) -> Any:
    """The one value that the signal has on all moves from that state to the successor; or else
    on all moves to the successor."""
    live = ~model.terminal[model.row_state[model.entry_row]]
    values, count = pd.Series(model.signals[name].values[live]), model.state_count
    origins, successors = model.row_state[model.entry_row][live], model.successor[live]
    found = np.full(len(rows), np.nan)
    for known, wanted in (
        (origins * count + successors, model.row_state[rows] * count + targets),
        (successors, targets),
    ):
        ends = values.groupby(known).agg(["min", "max"])
        agreed = ends["min"].where(ends["min"] == ends["max"]).reindex(wanted).to_numpy()
        found = np.where(np.isnan(found), agreed, found)
    for place in np.flatnonzero(np.isnan(found))[:1]:
        raise InputError(
            f"{name!r} varies with the next state, and is not known from "
            f"{model.name_row(rows[place])} "
            f"to {model.states[targets[place]]!r}. Give it: signals={{{name!r}: ...}}."
        )
    return found
