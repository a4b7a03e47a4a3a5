"""A model from a model checker's transitions, labels and rewards."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.formats.columns import RESERVED
from rgu_opt.formats.table import Table
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model.checks import terminal_labels
from rgu_opt.model.conditions import holds, parsed_condition
from rgu_opt.model.grouping import group
from rgu_opt.model.labels import header_key
from rgu_opt.model.mdp import Model
from rgu_opt.model.table_options import TableOptions
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, suggestion, warn
from rgu_opt.support.files import PathLike

MOST_LABELS = 1000
_COLUMNS = "line", "state", "choice", "next_state", "lower", "upper", "action"

StatesByLabel = dict[str, list[int]]


def frame_of(path: PathLike, records: list[tuple[Any, ...]]) -> pd.DataFrame:
    """Make a table of a file's transitions, indexed by their line numbers."""
    if not records:
        raise InputError(f"{path} has no transitions. Export it again.")
    return pd.DataFrame(records, columns=_COLUMNS[: len(records[0])]).set_index("line")


def action_names(state: pd.Series, choice: pd.Series, given: pd.Series) -> pd.Series:
    """Choices may share a name, or have none. Their numbers then tell them apart."""
    row, first = group(state.to_numpy(), choice.to_numpy())
    owner, number = state.to_numpy()[first], choice.to_numpy()[first]
    names, numbers = given.to_numpy(dtype=object)[first], pd.Categorical(number)
    texts = numbers.categories.astype(str).to_numpy(dtype=object)[numbers.codes]
    for turn in range(2):
        alike = group(owner, pd.factorize(names)[0])[0]
        clash, unnamed = np.bincount(alike)[alike] > 1, (names == "") & (turn == 0)
        names[clash & ~unnamed] += "#" + texts[clash & ~unnamed]
        names[unnamed] = texts[unnamed]
    return pd.Series(names[row], index=state.index, dtype=object)


def _free_name(name: str, prefix: str, taken: Iterable[str]) -> str:
    keys = set(map(header_key, taken))
    while header_key(name) in keys:
        name = f"{prefix}_{name}"
    return name


def reward_name(name: str) -> str:
    """Return the signal's name for a reward. It differs only where we use the name ourselves."""
    return _free_name(name, "reward", RESERVED)


def _states_named(text: str, labels: StatesByLabel, frame: pd.DataFrame) -> Iterable[object]:
    """The states of a label or of a condition on labels, or else one state's number."""

    def marks(label: str) -> Any:
        if label not in labels:
            hint = suggestion(label, labels) if labels else "Give a state's number."
            raise InputError(f"terminal: no state has the label {label[:60]!r}. {hint}")
        return np.isin(states, labels[label])

    if text in labels or text.strip().isdecimal():
        return labels.get(text, [text])
    states = np.union1d(frame.state, frame.next_state)
    condition = parsed_condition(text)
    return states[marks(text) if condition is None else holds(condition, marks)].tolist()


def labelled_model(
    path: PathLike,
    frame: pd.DataFrame,
    rewards: Mapping[str, Any],
    labels: StatesByLabel,
    settings: dict[str, Any],
    flows: Mapping[str, Any] | None = None,
) -> Model:
    """Each label gives two signals: 1 in its states, and 1 on entering them. `init` starts.

    A label whose name a reward has is renamed, and `probability` finds it by its own name too.
    In continuous time, `flows` has the rewards of each line's state, which are per unit of time.
    """
    starts, averaged = labels.pop("init", None), None
    if starts and settings.get("initial") is None:
        settings["initial"] = dict.fromkeys(starts, 1 / len(set(starts)))
        if len(set(starts)) > 1:
            averaged = (
                f"{len(set(starts)):,} states are initial, and the results are their mean. PRISM "
                "and Storm give the range over them"
            )
            warn(f"{path}: {averaged}. To choose the start, give initial = {starts[0]}, say.")
    named = terminal_labels(settings.get("terminal", ()))
    terminal = [str(state) for name in named for state in _states_named(name, labels, frame)]
    settings["terminal"] = terminal
    signals = {reward_name(name): values for name, values in rewards.items()}
    frame, taken = frame.drop(columns="choice"), [*RESERVED, "reward", *signals]
    unusable, marked, renamed = {}, {}, dict[str, str]()
    for label, states in labels.items():
        name, inside = _free_name(label, "label", taken), frame.state.isin(states)
        renamed |= {label: name} if name != label else {}
        entering = _free_name(f"enter_{name}", "label", [*taken, *labels])
        signals[entering] = 1.0 * (frame.next_state.isin(states) & ~inside)
        signals[name], marked[name] = 1.0 * inside, states
        if not states:
            del signals[name], signals[entering]
            unusable[name] = unusable[entering] = f"{path}: no state has the label {name!r}."
        elif len(states) <= len(terminal) and set(map(str, states)) <= set(terminal):
            del signals[name]
            unusable[name] = (
                f"the states of {name!r} are terminal, and pay nothing. Use probability({name}), "
                f"or {entering}."
            )
    if (frame.lower == frame.upper).all():
        frame = frame.drop(columns="upper").rename(columns={"lower": "probability"})
    if flows is not None:
        if "lower" in frame:
            raise InputError(
                f"{path}: a rate is an interval. Write it as a table, with parameters."
            )
        flowing = {reward_name(name): flow for name, flow in flows.items()}
        flowing |= {name: signals.pop(name) for name in marked if name in signals}
        by_state = pd.DataFrame({"state": frame.state, **flowing}).drop_duplicates("state")
        if flowing:
            settings["flows"] = Table(
                str(path), by_state, False, " ", tuple(by_state), exported=True
            )
        frame = frame.rename(columns={"probability": "rate"})
        signals = {
            "reward_rate" if name == "rate" else name: signal for name, signal in signals.items()
        }
    frame = pd.concat([frame, pd.DataFrame(signals, index=frame.index)], axis=1)
    table = Table(str(path), frame, False, " ", tuple(frame.columns), exported=True)
    ignored = set(map(header_key, TableOptions.of(ignore=settings.get("ignore")).ignore))
    dropped = [name for name in signals if header_key(name) in ignored]
    model = model_from_table(replace(table, frame=frame.drop(columns=dropped)), **settings)
    numbers = np.array(model.states.texts, dtype=np.int64)
    of_states = {name: 1.0 * np.isin(numbers, states) for name, states in marked.items()}
    model = model if averaged is None else model.with_note(averaged)
    return model.each_stage(
        lambda model: replace(
            model,
            unusable={**model.unusable, **unusable},
            of_states={**(model.of_states if flows is None else {}), **of_states},
            renamed_labels=renamed,
        )
    )
