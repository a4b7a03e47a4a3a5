"""The explicit model files of PRISM and of bmdp-tool."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError
from rgu_opt.files import PathLike, reading
from rgu_opt.formats.sheets import MOST_BYTES, RESERVED
from rgu_opt.formats.table import Table
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model.checks import terminal_labels
from rgu_opt.model.labels import header_key
from rgu_opt.model.mdp import Model

MOST_LABELS = 1000
_WHOLE = r"([0-9]{1,9})"
_DIGITS = r"(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400})"
_REAL = rf"([-+]?{_DIGITS}(?:[eE][-+]?[0-9]{{1,3}})?(?:/[1-9][0-9]{{0,300}})?)"


class _Line(NamedTuple):
    file: PathLike
    number: int
    text: str

    def fields(self, pattern: str, example: str) -> tuple[Any, ...]:
        """A space in `pattern` stands for any white space, which the text has as single spaces."""
        if (found := re.fullmatch(pattern, self.text)) is None:
            raise self.fault(f"cannot read {self.text[:60]!r}. Write {example}")
        return found.groups()

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.file}, line {self.number}: {message}.")

    def state(self, text: str, count: int) -> int:
        if int(text) >= count:
            raise self.fault(f"there is no state {text}. Number the {count} states from 0")
        return int(text)


def _lines(path: PathLike) -> Iterator[_Line]:
    with reading(path, MOST_BYTES) as file:
        for number, text in enumerate(file, 1):
            if (text := " ".join(text.split())) and not text.startswith("#"):
                yield _Line(path, number, text)


def _next(lines: Iterator[_Line], path: PathLike) -> _Line:
    if (line := next(lines, None)) is None:
        raise InputError(f"{path} ends too early. Export it again.")
    return line


def _real(text: str) -> float:
    numerator, _, denominator = text.partition("/")
    return float(numerator) / float(denominator or 1)


def _check_count(path: PathLike, stated: str, found: int) -> None:
    if int(stated) != found:
        raise InputError(
            f"{path} announces {int(stated):,} lines, and has {found:,}. Export it again."
        )


def _frame(path: PathLike, records: list[tuple[Any, ...]]) -> pd.DataFrame:
    if not records:
        raise InputError(f"{path} has no transitions. Export it again.")
    columns = ["line", "state", "choice", "next_state", "lower", "upper", "action"]
    return pd.DataFrame(records, columns=columns).set_index("line")


def _prism_transitions(path: PathLike) -> tuple[pd.DataFrame, int, str]:
    """Also the number of states, and the pattern of a line's state, choice and successor."""
    lines, records = _lines(path), []
    example = "the numbers of states, choices and transitions"
    states, choices, stated = _next(lines, path).fields(f"{_WHOLE}(?: {_WHOLE})? {_WHOLE}", example)
    keys = f"{_WHOLE} {_WHOLE} {_WHOLE}" if choices else f"{_WHOLE}() {_WHOLE}"
    pattern = rf"{keys} (?:{_REAL}|\[ ?{_REAL} ?, ?{_REAL} ?\])(?: (\S+))?"
    example = f"state, {'choice, ' * bool(choices)}successor, and a probability or [lower,upper]"
    for line in lines:
        state, choice, target, sure, lower, upper, name = line.fields(pattern, example)
        ends = line.state(state, int(states)), int(choice or 0), line.state(target, int(states))
        records.append((line.number, *ends, _real(sure or lower), _real(sure or upper), name or ""))
    _check_count(path, stated, len(records))
    frame = _frame(path, records)
    # PRISM lets choices share a name, or have none. Their numbers then tell them apart.
    named = (
        frame.groupby(["state", "choice"]).action.transform("first")
        if choices
        else frame.action.str[:0]
    )
    clash = frame.choice.groupby([frame.state, named]).transform("nunique") > 1
    numbers = frame.choice.astype(str)
    frame["action"] = named.where(~clash, named + "#" + numbers).where(named != "", numbers)
    twice = frame.groupby(["state", "action"]).choice.transform("nunique") > 1
    frame["action"] = frame.action.where(~twice, frame.action + "#" + numbers)
    return frame, int(states), keys


def _prism_labels(path: Path, states: int) -> dict[str, list[int]]:
    lines = _lines(path)
    first = _next(lines, path)
    first.fields(r'(?:[0-9]{1,9}="[^"]+" ?)+', 'the labels, as in 0="init" 1="goal"')
    names = {int(number): name for number, name in re.findall(r'([0-9]+)="([^"]+)"', first.text)}
    if len(names) > MOST_LABELS:
        raise first.fault(f"there are {len(names):,} labels. Keep at most {MOST_LABELS:,}")
    labels: dict[str, list[int]] = {name: [] for name in names.values()}
    for line in lines:
        state, numbers = line.fields(
            rf"{_WHOLE} ?: ?((?:[0-9]{{1,9}}(?: |$))*)", "a state's labels, as in 3: 0 2"
        )
        for number in map(int, numbers.split()):
            if number not in names:
                raise line.fault(f"label {number} is not on the first line. Add it there")
            labels[names[number]].append(line.state(state, states))
    return labels


def _prism_rewards(path: Path, frame: pd.DataFrame, keys: str, columns: list[str]) -> Any:
    """Per transition. What the file does not list is 0, as in PRISM."""
    lines, given = _lines(path), {}
    (stated,) = _next(lines, path).fields(rf"(?:[0-9]{{1,9}} ){{1,2}}{_WHOLE}", "the counts")
    wanted = list(zip(*(frame[column].tolist() for column in columns), strict=True))
    known = set(wanted)
    for line in lines:
        *key, reward = line.fields(
            rf"{keys} {_REAL}(?: \S+)?", f"{', '.join(columns)} and the reward"
        )
        if (place := tuple(int(part or 0) for part in key)) not in known or place in given:
            raise line.fault("this is not in the .tra file, or has a reward already. Correct it")
        given[place] = _real(reward)
    _check_count(path, stated, len(given))
    return np.array([given.get(key, 0.0) for key in wanted])


def model_from_prism(path: PathLike, **settings: Any) -> Model:
    """The .lab, .srew and .trew files are those beside it with the same stem."""
    frame, states, keys = _prism_transitions(path)
    beside = {suffix: Path(path).with_suffix(suffix) for suffix in (".lab", ".srew", ".trew")}
    labels = _prism_labels(beside[".lab"], states) if beside[".lab"].is_file() else {}
    kinds = (".srew", _WHOLE, ["state"]), (".trew", keys, ["state", "choice", "next_state"])
    rewards = [
        _prism_rewards(beside[suffix], frame, pattern, columns)
        for suffix, pattern, columns in kinds
        if beside[suffix].is_file()
    ]
    if rewards:
        frame["reward"] = sum(rewards)
    if (starts := labels.pop("init", None)) and settings.get("initial") is None:
        settings["initial"] = dict.fromkeys(starts, 1 / len(set(starts)))
    return _labelled_model(path, frame, labels, settings)


def model_from_bmdp(path: PathLike, **settings: Any) -> Model:
    """Its terminal states end the process, and have the label `reach`."""
    lines, header, records = _lines(path), list[int](), []
    while len(header) < 3 or len(header) < 3 + header[2]:
        line = _next(lines, path)
        line.fields(
            r"[0-9]{1,9}(?: [0-9]{1,9})*",
            "the numbers of states, actions and terminal states, and then those states",
        )
        header += map(int, line.text.split())
    if len(header) > 3 + header[2]:
        raise line.fault("there are more terminal states than announced. Correct their number")
    (states, actions, _), goals = header[:3], [line.state(str(s), header[0]) for s in header[3:]]
    pattern, example = (
        f"{_WHOLE} {_WHOLE} {_WHOLE} {_REAL} {_REAL}",
        "state, action, successor, lower and upper",
    )
    for line in lines:
        state, action, target, lower, upper = line.fields(pattern, example)
        if int(action) >= actions:
            raise line.fault(f"there is no action {action}. Number the {actions} actions from 0")
        ends = line.state(state, states), int(action), line.state(target, states)
        records.append((line.number, *ends, _real(lower), _real(upper), str(int(action))))
    settings["terminal"] = [*terminal_labels(settings.get("terminal", ())), "reach"]
    return _labelled_model(path, _frame(path, records), {"reach": goals}, settings)


def _labelled_model(
    path: PathLike, frame: pd.DataFrame, labels: dict[str, list[int]], settings: dict[str, Any]
) -> Model:
    """Each label gives two signals: 1 in its states, and 1 on entering them."""
    named = terminal_labels(settings.get("terminal", ()))
    terminal = settings["terminal"] = [str(s) for name in named for s in labels.get(name, [name])]
    frame, signals, unusable = frame.drop(columns="choice"), {}, {}
    for name, states in labels.items():
        taken = header_key(name) in map(header_key, (*RESERVED, "reward"))
        name, inside = f"label_{name}" if taken else name, frame.state.isin(states)
        signals[f"enter_{name}"] = 1.0 * (frame.next_state.isin(states) & ~inside)
        signals[name] = 1.0 * inside
        if not states:
            del signals[name], signals[f"enter_{name}"]
            unusable[name] = unusable[f"enter_{name}"] = f"{path}: no state has the label {name!r}."
        elif set(map(str, states)) <= set(terminal):
            del signals[name]
            unusable[name] = (
                f"the states of {name!r} are terminal, and pay nothing. Use enter_{name}."
            )
    if (frame.lower == frame.upper).all():
        frame = frame.drop(columns="upper").rename(columns={"lower": "probability"})
    frame = pd.concat([frame, pd.DataFrame(signals, index=frame.index)], axis=1)
    model = model_from_table(Table(str(path), frame, False, " "), **settings)
    return replace(model, unusable={**model.unusable, **unusable})
