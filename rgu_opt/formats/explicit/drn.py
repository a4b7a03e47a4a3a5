"""Storm's DRN files: a header, and then each state with its actions and their successors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError
from rgu_opt.files import PathLike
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
    check_model_type,
    lines_of,
    next_line,
    real,
)
from rgu_opt.model.mdp import Model

_VALUE = rf"(?:{REAL}|\[ ?{REAL} ?, ?{REAL} ?\])"
_REWARDS = r"(?: ?\[((?:[^\[\]]|\[[^\[\]]*\])*)\])?"
_UNNAMED = "__NOLABEL__"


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
    for name in ("type", "nr_states"):
        if name not in sections:
            raise InputError(f"{path} has no @{name} above @model. Export it again.")
    check_model_type(sections["type"], sections["type"].text)
    for name in ("parameters", "placeholders"):
        if name in sections and sections[name].text:
            raise sections[name].fault(
                f"the model has {name}. Give them values, and export it again"
            )
    return sections


class _Body:
    """Lines repeat but for their numbers, so what follows a number is parsed once."""

    def __init__(self, reward_count: int) -> None:
        self._reward_count, self.line = reward_count, Line("", 0, "")
        self.state, self.action = cache(self._state), cache(self._action)
        self.chance = cache(self._chance)

    def _fields(self, text: str, pattern: str, example: str) -> tuple[Any, ...]:
        if (found := re.fullmatch(pattern, text)) is None:
            raise self.line.fault(f"cannot read {self.line.text[:60]!r}. Write {example}")
        return found.groups()

    def _chance(self, text: str) -> tuple[float, float]:
        sure, lower, upper = self._fields(text.strip(), _VALUE, "a number, or [lower, upper]")
        return real(sure or lower), real(sure or upper)

    def _rewards(self, text: str | None) -> tuple[float, ...]:
        if not (cells := re.findall(r"\[[^\]]*\]|[^,\s]+", text or "")):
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

    def _state(self, text: str) -> tuple[tuple[float, ...], list[str]]:
        rewards, labels = self._fields(
            text, rf"{_REWARDS} ?([^\[{{!].*)?", "state 0 [rewards] labels"
        )
        return self._rewards(rewards), [
            a or b for a, b in re.findall(r'"([^"]+)"|(\S+)', labels or "")
        ]

    def _action(self, text: str) -> tuple[str, tuple[float, ...]]:
        name, rewards = self._fields(text, rf"([^\[]*){_REWARDS}", "action name [rewards]")
        return "" if name.strip() == _UNNAMED else name.strip(), self._rewards(rewards)


def model_from_drn(path: PathLike, **settings: Any) -> Model:
    header = _header(lines := lines_of(path, "//"), path)
    states = int(header["nr_states"].fields(WHOLE, "the number of states")[0])
    # One reward model may have no name.
    names = header["reward_models"].text.split() if "reward_models" in header else []
    body, labels, state, first_choice = _Body(len(names) or 1), StatesByLabel(), -1, 0
    moves, choices, paid, of_states = [], list[tuple[int, int, str]](), [], []
    for line in lines:
        body.line, (word, _, rest) = line, line.text.partition(" ")
        if word == "state":
            number, _, rest = rest.partition(" ")
            if number != str(state := state + 1) or state >= states:
                raise line.fault(
                    f"state {state} of {states:,} should come next. Number them from 0"
                )
            (rewards, own), first_choice = body.state(rest), len(choices)
            of_states.append(rewards)
            for label in own:
                labels.setdefault(label, []).append(state)
            if len(labels) > MOST_LABELS:
                raise line.fault(f"there are too many labels. Keep at most {MOST_LABELS:,}")
        elif word == "action" and state >= 0:
            name, rewards = body.action(rest)
            choices.append((state, len(choices) - first_choice, name))
            paid.append(rewards)
        else:
            target, _, chance = line.text.partition(":")
            if (
                not (target := target.strip()).isdecimal()
                or len(target) > 9
                or len(choices) == first_choice
            ):
                raise line.fault(
                    f"cannot read {line.text[:60]!r}. Write a state, an action below it, and its "
                    "successors below that, as in 3 : 0.5"
                )
            moves.append(
                (
                    line.number,
                    state,
                    len(choices) - 1,
                    line.state(target, states),
                    *body.chance(chance),
                )
            )
    frame = frame_of(path, moves)
    stated = header["nr_choices"].text if "nr_choices" in header else str(len(choices))
    if state + 1 != states or not stated == str(len(choices)) == str(frame.choice.nunique()):
        raise InputError(
            f"{path} announces {states:,} states and {stated[:20]} choices, and has {state + 1:,} "
            f"and {frame.choice.nunique():,} with successors. It may have been cut short: "
            "export it again."
        )
    named = action_names(*(own for _, own in pd.DataFrame(choices).items()))
    frame["action"] = named.to_numpy()[frame.choice]
    amounts = np.array(paid)[frame.choice] + np.array(of_states)[frame.state]
    signals = dict(zip(names or ["reward"] * bool(amounts.any()), amounts.T, strict=False))
    return labelled_model(path, frame, signals, labels, settings)
