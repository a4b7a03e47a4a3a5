"""Storm's DRN files: a header, and then each state with its actions and their successors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice, tee
from typing import Any

import numpy as np

from rgu_opt.formats.explicit.labelled import (
    MOST_LABELS,
    StatesByLabel,
    action_names,
    labelled_model,
    reward_name,
)
from rgu_opt.formats.explicit.lines import (
    REAL,
    WHOLE,
    Line,
    has_rates,
    lines_in,
    next_line,
    real,
)
from rgu_opt.formats.fields import with_fields
from rgu_opt.formats.other_formats import refuse_other_formats
from rgu_opt.formats.sheets import MOST_BYTES
from rgu_opt.model.labels import header_key, unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Bools, Ints, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError
from rgu_opt.support.files import PathLike, reading

_VALUE = rf"(?:{REAL}|\[ ?{REAL} ?, ?{REAL} ?\])"
_REWARDS = r"(?: ?\[((?:[^\[\]]|\[[^\[\]]*\])*)\])?"
_CELL = re.compile(r"\[[^\]]*\]|[^,\s]+")
_VALUATION = re.compile(r"(?m)^[^\S\n]*+state[^\S\n]++([0-9]{1,9})\b.*+\n[^\S\n]*+//\[(.*)\]")
_VARIABLE = re.compile(r"(!?)([^\W\d][\w.\[\]]*)(?:=(?:(-?[0-9]{1,18})|(\S+)))?")
MOST_FIELDS = 200  # with more variables, none is kept
_UNNAMED = "__NOLABEL__"
_BEFORE_COMMENT = re.compile(r'(?:"[^"]*+"|[^/]|/(?!/))*+')
# It cuts each line into the word "state" if that is there, a number if one follows, and the rest.
_OPENING = re.compile(r"\n[^\S\n]*+(state[^\S\n]++)?+([0-9]{1,9}(?![0-9])|)")


def _header(lines: Iterator[Line], path: PathLike) -> dict[str, Line]:
    """Each section's value: on its own line after a colon, or on the next."""
    sections, name = dict[str, Line](), ""
    while (line := next_line(lines, path)).text != "@model":
        if line.text[0] == "@":
            name, _, value = line.text[1:].partition(":")
            sections[name] = line._replace(text=value.strip())
        elif not name:
            raise line.fault(f"cannot read {line.text[:60]!r}. A DRN file opens with @type: MDP")
        else:
            sections[name] = line._replace(
                text=f"{sections[name].text} {line.text}".strip()[:100_000]
            )
    sections["model"] = line
    for name in ("type", "nr_states"):
        if name not in sections:
            raise InputError(f"{path} has no @{name} above @model. Export it again.")
    has_rates(sections["type"], sections["type"].text)
    for name in ("parameters", "placeholders"):
        if name in sections and sections[name].text:
            raise sections[name].fault(
                f"the model has {name}. Give them values, and export it again"
            )
    return sections


class _Body:
    """Lines repeat but for their numbers, so each different rest of a line is parsed once."""

    def __init__(self, text: str, model_line: Line, reward_count: int) -> None:
        self.has_rates = False  # then a state's line may have its exit rate, as in !2.5
        self._reward_count, self._above, self._place = reward_count, model_line, 0
        parts = np.array(_OPENING.split("\n" + text)[1:], dtype=object)
        self._words, self._digits = parts[0::3], parts[1::3]
        self._rest, rests = pd.factorize(parts[2::3])
        self._rests = [" ".join(_BEFORE_COMMENT.findall(rest)[0].split()) for rest in rests]
        self.is_state, numbered = self._words.astype(bool), self._digits.astype(bool)
        self.number = np.full(len(numbered), -1)
        self.number[numbered] = list(map(int, self._digits[numbered]))
        bare = ~numbered & ~self.is_state
        self.is_action = bare & self._rest_is(lambda line: line.partition(" ")[0] == "action")
        skipped = bare & self._rest_is(lambda line: not line)
        self.is_move = ~(self.is_state | self.is_action | skipped)
        self.unreadable = self.is_move & ~(numbered & self._rest_is(lambda line: line[:1] == ":"))

    def _rest_is(self, test: Callable[[str], bool]) -> Bools:
        return np.array(list(map(test, self._rests)))[self._rest]

    def line_numbers(self, places: Any) -> Any:
        return self._above.number + 1 + places

    def at(self, place: int) -> Line:
        opening = f"{self._words[place] or ''}{self._digits[place]}"
        text = " ".join(f"{opening} {self._rests[self._rest[place]]}".split())
        return Line(self._above.file, self.line_numbers(place), text)

    def parsed(self, places: Ints, parse: Callable[[str], Any]) -> tuple[Ints, list[Any]]:
        """Each of these lines' place among the different ones, and what those say."""
        codes, rests = pd.factorize(self._rest[places])
        found = []
        for place, rest in zip(places[np.unique(codes, return_index=True)[1]], rests, strict=True):
            self._place = place
            found.append(parse(self._rests[rest]))
        return codes, found

    @property
    def line(self) -> Line:
        return self.at(self._place)

    def move(self, text: str) -> tuple[float, float]:
        return self._chance(text[1:])

    def _fields(self, text: str, pattern: str, example: str) -> tuple[Any, ...]:
        if (found := re.fullmatch(pattern, text)) is None:
            raise self.line.fault(f"cannot read {self.line.text[:60]!r}. Write {example}")
        return found.groups()

    def _chance(self, text: str) -> tuple[float, float]:
        sure, lower, upper = self._fields(text.strip(), _VALUE, "a number, or [lower, upper]")
        return real(sure or lower), real(sure or upper)

    def _rewards(self, text: str | None) -> tuple[float, ...]:
        if not (cells := _CELL.findall(text or "")):
            return (0.0,) * self._reward_count
        if len(cells) != self._reward_count:
            raise self.line.fault(
                f"there are {len(cells)} rewards, and {self._reward_count} names under "
                "@reward_models. Give one of each"
            )
        ranges = [self._chance(cell) for cell in cells]
        if any(lower != upper for lower, upper in ranges):
            raise self.line.fault("a reward is an interval. Only chances may be: write one number")
        return tuple(lower for lower, _ in ranges)

    def state(self, text: str) -> tuple[tuple[float, ...], list[str]]:
        rewards, labels = self._fields(
            re.sub(r"^ ?![^\s\[]+", "", text) if self.has_rates else text,
            rf"{_REWARDS} ?((?!![0-9])[^\[{{].*)?",
            "state 0 [rewards] labels",
        )
        if " [" in re.sub(r'"[^"]+"', "label", labels or ""):
            raise self.line.fault("rewards follow a label. Write state 0 [rewards] labels")
        return self._rewards(rewards), [
            a or b for a, b in re.findall(r'"([^"]+)"|(\S+)', labels or "")
        ]

    def action(self, text: str) -> tuple[str, tuple[float, ...]]:
        name, rewards = self._fields(text, rf"action([^\[]*){_REWARDS}", "action name [rewards]")
        return "" if name.strip() == _UNNAMED else name.strip(), self._rewards(rewards)


def _check_order(body: _Body, states: int) -> None:
    state, places = np.cumsum(body.is_state) - 1, np.arange(len(body.number))
    last_action, last_state = (
        np.maximum.accumulate(np.where(marks, places, -1))
        for marks in (body.is_action, body.is_state)
    )
    misnumbered = body.is_state & ((body.number != state) | (state >= states))
    astray = body.is_move & (last_action <= last_state) | body.is_action & (state < 0)
    unknown = body.is_move & (body.number >= states)
    if (bad := first_true(misnumbered | astray | body.unreadable | unknown)) is None:
        return
    line = body.at(bad)
    if misnumbered[bad]:
        raise line.fault(f"state {state[bad]} of {states:,} should come next. Number them from 0")
    if astray[bad] or body.unreadable[bad]:
        raise line.fault(
            f"cannot read {line.text[:60]!r}. Write a state, an action below it, and its "
            "successors below that, as in 3 : 0.5"
        )
    line.state(str(body.number[bad]), states)


def _states_by_label(body: _Body, places: Ints, codes: Ints, kinds: list[Any]) -> StatesByLabel:
    labels, members = StatesByLabel(), pd.Series(codes).groupby(codes).indices
    for code, (_, kind_labels) in enumerate(kinds):
        for label in kind_labels:
            labels.setdefault(label, []).extend(members[code].tolist())
        if len(labels) > MOST_LABELS:
            line = body.at(places[members[code][0]])
            raise line.fault(f"there are too many labels. Keep at most {MOST_LABELS:,}")
    return {label: sorted(states) for label, states in labels.items()}


def _reward_names(listed: Line | None, header: str, body: str) -> list[str]:
    """Storm writes each name and then a space, so one without a name shows as a second space."""
    if listed is None:
        return []
    names = listed.text.split()
    if len({header_key(reward_name(name)) for name in names}) < len(names):
        raise listed.fault("two reward models have one name. Rename one")
    written = re.search(r"@reward_models *\n(.*) \n", header)
    if not names or written is None or len(spaced := written[1].split(" ")) != len(names) + 1:
        return names
    first = re.search(rf"(?m)^state [0-9]+ (?=\[){_REWARDS}", body[:100_000])
    if first is None or len(_CELL.findall(first[1] or "")) != len(spaced):
        return names  # the spaces were typed by hand
    return [name or unused_name("reward", names) for name in spaced]


def _valuations(text: str) -> dict[str, dict[str, Any]]:
    """Storm lists a state's variables in a comment below it, as in //[!done & x=3]."""
    fields, parsed = dict[str, dict[str, Any]](), dict[str, tuple[str, Any] | None]()
    for state, listed in _VALUATION.findall(text) if "//[" in text else ():
        for item in listed.split("&"):
            if item not in parsed:
                parsed[item] = _variable(item.strip())
            if (found := parsed[item]) is not None:
                fields.setdefault(found[0], {})[str(int(state))] = found[1]
        if len(fields) > MOST_FIELDS:
            return {}
    return fields


def _variable(text: str) -> tuple[str, Any] | None:
    """None for any other comment."""
    if (found := _VARIABLE.fullmatch(text)) is None:
        return None
    negated, name, whole, other = found.groups()
    return name, int(whole) if whole else other or not negated


def model_from_drn(path: PathLike, **settings: Any) -> Model:
    """Read a DRN file, with its labels and rewards."""
    refuse_other_formats(path)
    with reading(path, MOST_BYTES) as file:
        above, lines = tee(iter(file.readline, ""))
        header = _header(lines_in(lines, path, "//"), path)
        written, text = "".join(islice(above, header["model"].number)), file.read()
    states = int(header["nr_states"].fields(WHOLE, "the number of states")[0])
    names = _reward_names(header.get("reward_models"), written, text)
    body = _Body(text, header["model"], len(names) or 1)
    body.has_rates = has_rates(header["type"], header["type"].text)
    _check_order(body, states)
    heads, actions, moves = map(np.flatnonzero, (body.is_state, body.is_action, body.is_move))
    state_kind, state_kinds = body.parsed(heads, body.state)
    action_kind, action_kinds = body.parsed(actions, body.action)
    move_kind, chances = body.parsed(moves, body.move)
    if not len(moves):
        raise InputError(f"{path} has no transitions. Export it again.")
    owner, choice = np.searchsorted(heads, actions) - 1, np.searchsorted(actions, moves) - 1
    used = int(np.count_nonzero(np.bincount(choice)))
    stated = header["nr_choices"].text if "nr_choices" in header else str(len(actions))
    if len(heads) != states or not stated == str(len(actions)) == str(used):
        raise InputError(
            f"{path} announces {states:,} states and {stated[:20]} choices, and has {len(heads):,} "
            f"and {used:,} with successors. It may have been cut short: export it again."
        )
    given = np.array([name for name, _ in action_kinds], dtype=object)[action_kind]
    number = np.arange(len(actions)) - np.searchsorted(owner, owner)
    named = action_names(*map(pd.Series, (owner, number, given))).to_numpy()
    lower, upper = np.array(chances)[move_kind].T
    columns = {"state": owner[choice], "choice": choice, "next_state": body.number[moves]}
    columns |= {"lower": lower, "upper": upper, "action": named[choice]}
    frame = pd.DataFrame(columns, index=pd.Index(body.line_numbers(moves), name="line"))
    paid = np.array([kind for _, kind in action_kinds])[action_kind]
    of_states, labels = (
        np.array([kind for kind, _ in state_kinds])[state_kind],
        _states_by_label(body, heads, state_kind, state_kinds),
    )
    amounts = (paid if body.has_rates else paid + of_states[owner])[choice]
    names = names or ["reward"] * bool(amounts.any() or of_states.any())
    signals = dict(zip(names, amounts.T, strict=False))
    flows = dict(zip(names, of_states[owner][choice].T, strict=False)) if body.has_rates else None
    model = labelled_model(path, frame, signals, labels, settings, flows)
    return with_fields(model, _valuations(text) or None)
