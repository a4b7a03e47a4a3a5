"""What an exploration has found, as one line for each transition."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, is_dataclass
from enum import Enum
from itertools import chain
from typing import Any

import numpy as np

from rgu_opt.dynamics.description import NO_CHANCE, Dynamics
from rgu_opt.dynamics.exploration import Exploration, StepLines
from rgu_opt.dynamics.laws import MOST_DRAWS, Law
from rgu_opt.model import checks
from rgu_opt.model.build.from_lines import Lines
from rgu_opt.model.formula import nominal_values, numbers_or_formulas
from rgu_opt.model.identity import is_missing, label_of
from rgu_opt.model.labels import Labels, with_states_between
from rgu_opt.model.noise import NO_DRAW, NoiseLaw, law_offsets
from rgu_opt.support.arrays import Floats, Ints, first_true, offsets, runs, spread
from rgu_opt.support.errors import InputError, warn


def _sorted(objects: list[Any]) -> Ints:
    """Their own order, within each type if need be; or else that in which they were found."""
    keys = [astuple(label) if is_dataclass(label) else label for label in objects]  # type: ignore[arg-type]
    kinds = {kind: place for place, kind in enumerate(dict.fromkeys(map(type, keys)))}
    for key in (keys.__getitem__, lambda k: (kinds[type(keys[k])], keys[k])):
        with suppress(TypeError):
            return np.array(sorted(range(len(keys)), key=key))
    return np.arange(len(keys))


def labels_of(kind: str, objects: list[Any], fields: Any = None) -> Labels:
    """Name the user's objects."""
    names = list(map(label_of, objects))
    for name in names:
        if " at 0x" in name and re.search(" at 0x[0-9a-fA-F]+>", name):
            raise InputError(
                f"the {kind} {name} has no name that lasts. Give its class a __repr__."
            )
    uses = Counter(names)
    names = [
        f"{type(label).__name__}.{label.name}"
        if uses[name] > 1 and isinstance(label, Enum)
        else name
        for label, name in zip(objects, names, strict=True)
    ]
    return Labels(kind, names, objects, fields)


def fields_of(dynamics: Dynamics, states: list[Any]) -> dict[str, Sequence[Any]]:
    """Return each field's value in each of the states."""
    each = list(map(dynamics.fields_of, states))
    names = dict.fromkeys(name for paid in each for name in paid)
    if dynamics.field_names is not None and not names:
        raise InputError(
            f"fields names {len(dynamics.field_names)} parts, and the state {label_of(states[0])} "
            "has another number. Name each."
        )
    columns = {name: [paid.get(name) for paid in each] for name in names}
    return {
        name: cells
        if set(map(type, cells)) == {int}
        else [None if is_missing(c) else c for c in cells]
        for name, cells in columns.items()
    }


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def lines_of(dynamics: Dynamics, found: Exploration) -> tuple[Lines, Ints]:
    """List the lines step by step. The states between substeps follow the user's.

    Also returns where each state of the exploration has gone.
    """
    steps = found.steps
    orders = [_sorted(step.states.listed) for step in steps]
    first_state, first_line = (
        offsets(np.array(sizes))
        for sizes in (list(map(len, orders)), [step.count for step in steps])
    )
    places = [
        (np.argsort(order) + k).astype(np.int32)
        for order, k in zip(orders, first_state[:-1], strict=True)
    ]
    objects = [
        [step.states.listed[k] for k in order] for step, order in zip(steps, orders, strict=True)
    ]
    states, actions, successors, chances = [], [], [], []
    for lines, place, following in zip(steps, places, [*places[1:], places[0]], strict=True):
        expanded = [lines.states(state) for block in lines.blocks for state in block.states]
        counts = [len(block.actions) for block in lines.blocks for _ in block.states]
        codes = ([*map(lines.actions, block.actions)] * len(block.states) for block in lines.blocks)
        start = lines.line_start()
        states.append(spread(place[np.repeat(expanded, counts)], start))
        actions.append(spread(np.fromiter(chain.from_iterable(codes), np.int32), start))
        after = np.concatenate(lines.successors)
        # A next value that is not yet split between its neighbours is marked by a sign.
        successors.append(
            -1 - after if found.splits is not None and lines is steps[-1] else following[after]
        )
        chances.append(_chances(lines, start, dynamics.discount_rate is not None))

    def where(line: int) -> str:
        step = int(np.searchsorted(first_line, line, "right")) - 1
        return steps[step].where(line - int(first_line[step]))

    signals, shown = (
        _signals(steps, dynamics.discount_rate is None),
        labels_of("state", objects[0], fields_of(dynamics, objects[0])),
    )
    return Lines(
        states=with_states_between(shown, [labels_of("state", states) for states in objects[1:]]),
        actions=labels_of("action", steps[0].actions.listed),
        terminal=np.pad(np.array(found.terminal)[orders[0]], (0, first_state[-1] - len(shown))),
        state=_joined(states),
        action=_joined(actions),
        successor=_joined(successors),
        masses={"probability": _joined(chances)},
        signals=signals,
        at_terminal={name: {} for name in signals},
        scenario=None,
        scenario_names=Labels("scenario", 0),
        where=where,
        substep=None if len(steps) == 1 else spread(np.arange(len(steps)), first_state),
        **_noise_parts(steps, found.splits is None),
    ), places[0]


def _chances(step: StepLines, start: Ints, in_time: bool) -> Floats:
    if step.step.law is not None:
        return np.tile(step.step.law.stated_chances, len(start) - 1)
    laws = [(law, len(states) * len(actions)) for states, actions, law in step.blocks if law]
    if laws:
        return np.concatenate([np.tile(law.stated_chances, rows) for law, rows in laws])
    chances = numbers_or_formulas(step.own_chances)
    if in_time:
        return chances
    totals = np.add.reduceat(nominal_values(chances), start[:-1])
    if (row := first_true(~(np.abs(totals - 1) <= checks.SUM_TOLERANCE))) is not None:
        raise InputError(
            f"{step.where(start[row])}: the chances sum to {totals[row]:.9g}, not 1. Each outcome "
            "is (chance, next_state, signals)."
        )
    return chances


def used_laws(steps: Sequence[StepLines]) -> list[Law]:
    """List the distinct laws of the noises, in the order in which they were met."""
    laws = (block.law for step in steps for block in step.blocks)
    return list({id(law): law for law in laws if law and law is not NO_CHANCE}.values())


def named_laws(laws: Sequence[Law]) -> tuple[NoiseLaw, ...]:
    """Name the laws and their draws. There are none if no set could speak of them."""
    if sum(len(law.draws) for law in laws) <= MOST_DRAWS:
        with suppress(InputError):  # two draws have one text
            return tuple(
                NoiseLaw(
                    f"law {k}" * (len(laws) > 1),
                    Labels("draw", law.draws, law.draws),
                    law.observations,
                )
                for k, law in enumerate(laws, 1)
            )
    return ()


def _noise_parts(steps: Sequence[StepLines], has_a_line_per_draw: bool) -> dict[str, Any]:
    """The fields of `Lines` that say which draw of which law each line has."""
    laws = used_laws(steps)
    if laws and has_a_line_per_draw and len(steps) == 1 and steps[0].step.law is not None:
        draws = Labels("draw", laws[0].draws, laws[0].draws)
        return {"laws": (NoiseLaw("", draws, laws[0].observations),)}
    if not (named := named_laws(laws)):
        return {}
    first, draws_by_step = dict(zip(map(id, laws), law_offsets(named).tolist(), strict=False)), []
    for step in steps:
        sizes = [
            (first[id(law)], len(law.draws), len(s) * len(a))
            for s, a, law in step.blocks
            if law and id(law) in first
        ]
        blocks = np.array(sizes, dtype=np.int64).reshape(-1, 3)
        drawn = runs(*np.repeat(blocks[:, :2], blocks[:, 2], axis=0).T)
        draws_by_step.append(drawn if sizes else np.full(step.count, NO_DRAW))
    return {
        "laws": named,
        "draw": _joined(draws_by_step).astype(np.int32),
        "law_chances": np.concatenate([law.chances for law in laws]),
    }


def _signals(steps: Sequence[StepLines], are_expected: bool) -> dict[str, Floats]:
    """A step need not return the signals of the others."""
    each = [_signals_of(step, are_expected) for step in steps]
    return {
        name: _joined(
            [paid.get(name, np.zeros(s.count)) for paid, s in zip(each, steps, strict=True)]
        )
        for name in dict.fromkeys(chain.from_iterable(each))
    }


def _signals_of(step: StepLines, are_expected: bool) -> dict[str, Floats]:
    """Unless all signals `are_expected` in all lines, a missing one is no slip."""
    signals = {}
    for name in dict.fromkeys(name for _, paid in step.signals for name in paid):
        parts = [
            paid[name] if name in paid else np.ma.masked_all(count) for count, paid in step.signals
        ]
        if any(type(part) is not np.ndarray and np.ma.is_masked(part) for part in parts):
            line = int(np.argmax(np.concatenate(list(map(np.ma.getmaskarray, parts)))))
            if are_expected:
                warn(
                    f"{step.where(line)}: there is no signal {name!r}. It counts as 0 wherever it "
                    "is left out."
                )
            parts = [np.ma.filled(part, 0.0) for part in parts]
        signals[str(name)] = np.asarray(np.concatenate(parts))
        checks.check_finite(nominal_values(signals[str(name)]), name, step.where)
    return signals


def truncation_notes(laws: Sequence[Law]) -> tuple[str, ...]:
    """Warn of the law that has lost most of its tails, and return that as a note."""
    law = max(laws, key=lambda law: law.lost, default=None)
    if law is None or not law.lost:
        return ()
    note = (
        f"the noise is truncated to the draws {law.draws[0]} to {law.draws[-1]}. The others have "
        f"a chance of {law.lost:.2g}, which is lost, and these are rescaled"
    )
    warn(f"{note}. To cut it elsewhere, give {{draw: chance}}.")
    return (note,)
