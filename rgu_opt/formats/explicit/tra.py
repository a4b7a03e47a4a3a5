"""The .tra files of PRISM and of Storm, with the labels and rewards that lie beside them.

PRISM's files open with their counts. Storm's open with the type of the model, and have no counts.
"""

from __future__ import annotations

import glob
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.formats.explicit.labelled import (
    MOST_LABELS,
    StatesByLabel,
    action_names,
    frame_of,
    labelled_model,
)
from rgu_opt.formats.explicit.lines import (
    REAL,
    WHOLE,
    Line,
    check_count,
    has_rates,
    lines_of,
    next_line,
    opening_comments,
    real,
)
from rgu_opt.formats.other_formats import refuse_other_formats
from rgu_opt.model.mdp import Model
from rgu_opt.support.deferred import pd
from rgu_opt.support.files import PathLike, unzipped_name

_ANY_STATE = 10**9
_OF_STATES = "srew", "rews", "state.rew"


class _TransitionLines(NamedTuple):
    frame: pd.DataFrame
    states: int
    keys: str  # the pattern of a line's state, choice and successor
    start: dict[int, float]
    counted: bool  # the files are PRISM's
    in_time: bool | None  # whether it holds rates. None if it does not say


def _by_transition(lines: Iterator[Line], has_choices: bool) -> Iterator[Line]:
    """PRISM's row form has a line for each choice, as in 0 0.5:1 0.5:2 name."""
    choices: Counter[str] = Counter()
    for line in lines:
        if ":" not in line.text or not re.match(r"[0-9]+ [^ :]+:[0-9]", line.text):
            yield line
            continue
        state, *cells = line.text.split()
        action = [] if ":" in cells[-1] else [cells.pop()]
        origin = f"{state} {choices[state]}" if has_choices else state
        choices[state] += 1
        for chance, *target in (cell.split(":") for cell in cells):
            parts = origin, *target[:1], chance, *(target[1:] or action)
            yield line._replace(text=" ".join(parts))


def _transitions(path: PathLike) -> _TransitionLines:
    in_time = None
    for comment in opening_comments(path):
        if found := re.fullmatch(r"# ?Transitions \((\w+)\)", comment.text):
            in_time = has_rates(comment, found[1])
    lines, records, start = lines_of(path), [], dict[int, float]()
    first = next_line(lines, path)
    if counted := not re.fullmatch(r"[A-Za-z ]{2,20}", first.text):
        example = "the numbers of states, choices and transitions"
        states, choices, stated = first.fields(f"{WHOLE}(?: {WHOLE})? {WHOLE}", example)
    else:
        in_time = has_rates(first, first.text)
        states, choices, stated = _ANY_STATE, "mdp" in first.text.lower(), None
    keys = f"{WHOLE} {WHOLE} {WHOLE}" if choices else f"{WHOLE}() {WHOLE}"
    pattern = rf"{keys} (?:{REAL}|\[ ?{REAL} ?, ?{REAL} ?\])(?: (\S+))?"
    example = f"state, {'choice, ' * bool(choices)}successor, and a probability or [lower,upper]"
    for line in _by_transition(lines, bool(choices)):
        if line.text[0] == "-":
            state, mass = line.fields(rf"-(?: -)? {WHOLE}(?: -| {REAL})?", "a start, as in - - 0 1")
            start[line.state(state, int(states))] = real(mass or "1")
            continue
        state, choice, target, sure, lower, upper, name = line.fields(pattern, example)
        ends = line.state(state, int(states)), int(choice or 0), line.state(target, int(states))
        records.append((line.number, *ends, real(sure or lower), real(sure or upper), name or ""))
    if counted and int(stated) != len(records) + len(start):
        check_count(path, stated, len(records))
    frame = frame_of(path, records)
    given = frame.action if choices else frame.action.str[:0]
    frame["action"] = action_names(frame.state, frame.choice, given)
    return _TransitionLines(frame, int(states), keys, start, counted, in_time)


def _prism_labels(path: Path, states: int) -> StatesByLabel:
    lines = lines_of(path)
    first = next_line(lines, path)
    first.fields(r'(?:[0-9]{1,9}="[^"]+" ?)+', 'the labels, as in 0="init" 1="goal"')
    names = {int(number): name for number, name in re.findall(r'([0-9]+)="([^"]+)"', first.text)}
    if len(names) > MOST_LABELS:
        raise first.fault(f"there are {len(names):,} labels. Keep at most {MOST_LABELS:,}")
    labels: StatesByLabel = {name: [] for name in names.values()}
    for line in lines:
        state, numbers = line.fields(
            rf"{WHOLE} ?: ?((?:[0-9]{{1,9}}(?: |$))*)", "a state's labels, as in 3: 0 2"
        )
        for number in map(int, numbers.split()):
            if number not in names:
                raise line.fault(f"label {number} is not on the first line. Add it there")
            labels[names[number]].append(line.state(state, states))
    return labels


def _storm_labels(path: Path, states: int) -> StatesByLabel:
    lines, labels = lines_of(path, "//"), StatesByLabel()
    next_line(lines, path).fields("#DECLARATION", "#DECLARATION, then the labels, and then #END")
    while (line := next_line(lines, path)).text != "#END":
        labels |= {name: [] for name in line.text.split()}
        if len(labels) > MOST_LABELS:
            raise line.fault(f"there are too many labels. Keep at most {MOST_LABELS:,}")
    for line in lines:
        state, names = line.fields(rf"{WHOLE}(?: (.*))?", "a state and its labels, as in 3 goal")
        for name in (names or "").split():
            if name not in labels:
                raise line.fault(f"the label {name[:60]!r} is not declared. Add it above #END")
            labels[name].append(line.state(state, states))
    return labels


def _rewards(path: Path, moves: _TransitionLines, by_state: bool) -> Any:
    """Per transition. What the file does not list is 0, as in PRISM."""
    keys, columns = (
        (WHOLE, ["state"]) if by_state else (moves.keys, ["state", "choice", "next_state"])
    )
    lines, given, stated = lines_of(path), dict[tuple[int, ...], list[tuple[Line, float]]](), None
    if moves.counted:
        (stated,) = next_line(lines, path).fields(rf"(?:[0-9]{{1,9}} ){{1,2}}{WHOLE}", "the counts")
    sharing: dict[tuple[int, ...], list[int]] = {}  # the transitions that have each key
    for place, key in enumerate(zip(*(moves.frame[c].tolist() for c in columns), strict=True)):
        sharing.setdefault(key, []).append(place)
    for line in lines:
        *parts, reward = line.fields(
            rf"{keys} {REAL}(?: \S+)?", f"{', '.join(columns)} and the reward"
        )
        listed = given.setdefault(key := tuple(int(part or 0) for part in parts), [])
        if len(listed) >= (key in sharing if by_state else len(sharing.get(key, ()))):
            raise line.fault("this is not in the .tra file, or has a reward already. Correct it")
        listed.append((line, real(reward)))
    if stated is not None:
        check_count(path, stated, sum(map(len, given.values())))
    rewards, chances = np.zeros(len(moves.frame)), moves.frame[["lower", "upper"]].to_numpy()
    for key, listed in given.items():
        places = sharing[key]
        if by_state:
            rewards[places] = listed[0][1]
            continue
        # A chain has a line for each of its actions, and two of them may have the same ends.
        if len(listed) < len(places) and np.ptp(chances[places], axis=0).any():
            raise listed[0][0].fault(
                f"the .tra file has {len(places)} transitions between these states, and this does "
                "not say which one it rewards. List a reward for each, in their order, 0 included"
            )
        rewards[places[: len(listed)]] = [reward for _, reward in listed]
    return rewards


def _reward_name(path: Path) -> str | None:
    names = (
        re.fullmatch(r'# ?Reward structure:? "(.+)"', line.text) for line in opening_comments(path)
    )
    return next((found[1] for found in names if found), None)


def _beside(path: PathLike, pattern: str) -> list[tuple[Path, re.Match[str]]]:
    """The files whose name is this one's stem, and then the pattern. Of a pair, the unzipped."""
    stem, found = Path(unzipped_name(path)).stem, {}
    for other in sorted(Path(path).parent.glob(f"{glob.escape(stem)}*"), reverse=True):
        if other.is_file() and (
            match := re.fullmatch(pattern, unzipped_name(other.name)[len(stem) :])
        ):
            found[match[0]] = other, match
    return sorted(found.values(), key=lambda pair: pair[0])


def model_from_tra(path: PathLike, **settings: Any) -> Model:
    """Read a .tra file, and the files of labels and rewards that share its name."""
    refuse_other_formats(path)
    moves, labels, rewards, aliases = _transitions(path), {}, dict[str, Any](), {}
    in_time = settings.get("discount_rate") is not None if moves.in_time is None else moves.in_time
    flows = dict[str, Any]() if in_time else None
    for file, _ in _beside(path, r"\.lab"):
        labels = (_prism_labels if moves.counted else _storm_labels)(file, moves.states)
    for file, match in _beside(
        path, r"([1-9][0-9]{0,2})?\.(srew|trew|rews|rewt|state\.rew|trans\.rew)"
    ):
        number, name = match[1], _reward_name(file)
        if number and _beside(
            Path(path).with_name(f"{Path(unzipped_name(file)).stem}.tra"), r"\.tra"
        ):
            continue  # it belongs to another model, such as m1.tra beside m.tra
        if name and not number:
            aliases[name] = "reward"
        signal = (name or f"reward{number}") if number else "reward"
        paid = flows if flows is not None and match[2] in _OF_STATES else rewards
        paid[signal] = paid.get(signal, 0) + _rewards(file, moves, match[2] in _OF_STATES)
    if settings.get("initial") is None and not labels.get("init"):
        if set(moves.start.values()) == {1.0}:  # each of several starts is marked as sure
            labels["init"] = list(moves.start)
        else:
            settings["initial"] = moves.start or {int(moves.frame.state.min()): 1.0}
    model = labelled_model(path, moves.frame, rewards, labels, settings, flows)
    return model.each_stage(lambda model: replace(model, aliases=aliases))
