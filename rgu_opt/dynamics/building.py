"""From what an exploration found, to a model whose states and actions are the user's objects."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, is_dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.dynamics.calls import failure
from rgu_opt.dynamics.exploration import Dynamics, Exploration
from rgu_opt.errors import InputError, warn
from rgu_opt.model import checks
from rgu_opt.model.arrays import Floats, Ints, first_true, offsets, spread
from rgu_opt.model.from_lines import Lines, model_parts
from rgu_opt.model.labels import Labels, label_of
from rgu_opt.model.mdp import Model, PeriodColumn
from rgu_opt.model.periods import with_horizon
from rgu_opt.model.stages import staged_model
from rgu_opt.model.user_functions import is_function

_SECONDS_BEFORE_A_BAR = 1.0


def _terminal_states(terminal: Any) -> list[Any]:
    """From one state, or several. A plain tuple may be either."""
    several = isinstance(terminal, Iterable) and not (
        isinstance(terminal, str) or hasattr(terminal, "_fields")
    )
    return [*(terminal if several else ()), *[terminal] * (type(terminal) is tuple or not several)]


def terminal_test(terminal: Any) -> Callable[[Any], Any]:
    if is_function(terminal):
        return terminal  # type: ignore[no-any-return]
    try:
        return set(_terminal_states(terminal)).__contains__
    except TypeError:
        raise InputError(
            f"terminal cannot be {terminal!r:.80}. Give states, or a function of one."
        ) from None


def warn_if_never_reached(terminal: Any, states: Labels) -> None:
    if is_function(terminal):
        return
    named, reached = _terminal_states(terminal), set(states.own)
    if type(terminal) is tuple:
        named = [] if terminal in reached else named[:-1]
    if missed := [own for own in named if own not in reached]:
        warn(
            f"the terminal state {missed[0]!r:.80} is never reached. If it should be, write it as "
            f"step returns it: states look like {states.own[-1]!r:.80}."
        )


def _start(initial: Any) -> dict[Any, float]:
    try:
        if hasattr(initial, "items"):
            return dict(initial.items())
        if isinstance(initial, list | set | range) and len(initial):
            return {state: count / len(initial) for state, count in Counter(initial).items()}
        return {initial: 1.0}
    except TypeError:
        raise InputError(
            f"initial cannot be {initial!r:.80}. Give a state, a list of them, or "
            f"{{state: chance}}. "
            "A state must be hashable: use a tuple or a frozen dataclass."
        ) from None


@contextmanager
def _progress_bar(wanted: bool) -> Iterator[Callable[[int, int], None]]:
    clock, bars = Clock(), list[Any]()

    def report(done: int, known: int) -> None:
        if not bars and wanted and clock.elapsed >= _SECONDS_BEFORE_A_BAR:
            from rich import console, progress

            columns = "Exploring states", progress.BarColumn(), progress.MofNCompleteColumn()
            bars.append(
                bar := progress.Progress(
                    *columns, console=console.Console(stderr=True), redirect_stdout=False
                )
            )
            bar.add_task("")
            bar.start()
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done, total=known)

    try:
        yield report
    finally:
        for bar in bars:
            bar.stop()


def model_from_dynamics(
    dynamics: Dynamics, initial: Any, discount: float | None, horizon: int | None, progress: bool
) -> Model:
    horizon, start = checks.checked_horizon(horizon), _start(initial)
    discount = checks.checked_discount(discount, horizon)
    if isinstance(dynamics.actions, Mapping) and start.keys() & dynamics.actions.keys():
        raise InputError(
            "actions is a dict with a state among its keys. For each state's actions, give "
            "that_dict.get; if its keys are the actions, give list(that_dict)."
        )
    if dynamics.varies and horizon is None:
        raise InputError("a function takes a period, and the model has no horizon. Set one.")
    if dynamics.vectorised and dynamics.noise is None:
        raise InputError("a vectorised step needs a noise. For no chance at all, give {0: 1}.")
    with _progress_bar(progress) as report:
        (found := Exploration(dynamics, report)).run(start, horizon)
    if not found.blocks:
        raise InputError("every start is terminal, so there is nothing to decide.")
    lines = _lines(dynamics, found)
    shared: dict[str, Any] = {"discount": discount, "initial_stated": True, "notes": _notes(found)}
    shared["initial"] = checks.start_distribution(start, lines.states, len(lines.states))

    def stage(_: int, select: Callable[[Lines], Lines]) -> Model:
        return Model(**model_parts(select(lines), False), **shared)

    unexpanded = (np.bincount(lines.state, minlength=len(lines.states)) == 0) & ~lines.terminal
    if horizon is None or not (dynamics.varies or unexpanded.any()):
        return with_horizon(stage(0, lambda whole: whole), horizon)
    # The states that are first reached as the horizon ends have no lines.
    rows = offsets(np.array([len(own.states) * len(own.actions) for own in found.blocks]))
    ends = found.line_start()[rows[[0, *(found.period_ends or [len(found.blocks)])]]]
    spans = [span for span in pairwise(ends) if span[0] < span[1]]
    distinct = PeriodColumn("period", Labels("period", len(spans)))
    stages = staged_model(distinct, lambda now: np.arange(*spans[now]), lines, stage).stages
    stages += stages[-1:] * (horizon - len(stages))  # all runs have ended, or nothing varies
    column = PeriodColumn("period", Labels("period", horizon))
    return with_horizon(replace(stages[0], period=column, stages=stages), horizon)


def _sorted(objects: list[Any]) -> Ints:
    """Their own order, within each type if need be; or else that in which they were found."""
    keys = [astuple(own) if is_dataclass(own) else own for own in objects]  # type: ignore[arg-type]
    kinds = {kind: place for place, kind in enumerate(dict.fromkeys(map(type, keys)))}
    for key in (keys.__getitem__, lambda k: (kinds[type(keys[k])], keys[k])):
        with suppress(TypeError):
            return np.array(sorted(range(len(keys)), key=key))
    return np.arange(len(keys))


def _labels(kind: str, objects: list[Any], fields: Any = None) -> Labels:
    names = list(map(label_of, objects))
    if " at 0x" in names[0] and re.search(" at 0x[0-9a-fA-F]+>", names[0]):
        raise InputError(
            f"the {kind} {names[0]} has no name that lasts. Give its class a __repr__."
        )
    return Labels(kind, names, objects, fields)


def _fields(dynamics: Dynamics, states: list[Any]) -> dict[str, Sequence[Any]]:
    each = list(map(dynamics.fields_of, states))
    names = dict.fromkeys(name for own in each for name in own)
    if dynamics.field_names is not None and not names:
        raise InputError(
            f"fields names {len(dynamics.field_names)} parts, and the state {label_of(states[0])} "
            "has another number. Name each."
        )
    return {name: [own.get(name) for own in each] for name in names}


def _lines(dynamics: Dynamics, found: Exploration) -> Lines:
    order, blocks = _sorted(found.states.listed), found.blocks
    objects, place = [found.states.listed[k] for k in order], np.argsort(order).astype(np.int32)
    expanded = [found.states[state] for own in blocks for state in own.states]
    row_state = np.repeat(expanded, [len(own.actions) for own in blocks for _ in own.states])
    codes = ([found.actions[action] for action in own.actions] * len(own.states) for own in blocks)
    row_action, start = (
        np.fromiter(chain.from_iterable(codes), np.int32),
        found.line_start(),
    )
    if dynamics.noise is None:
        chances = np.array(found.own_chances, dtype=float)
    elif found.common_law is not None:
        chances = np.tile(found.common_law.chances, len(row_action))
    else:
        chances = np.concatenate([own.law.chances for own in blocks if own.law])
    signals, law = _signals(found), found.common_law
    if law is None:
        _check_sums(chances, start, found)
    return Lines(
        states=_labels("state", objects, _fields(dynamics, objects)),
        actions=_labels("action", found.actions.listed),
        terminal=np.array([found.ended[k] for k in order.tolist()]),
        state=spread(place[row_state], start),
        action=spread(row_action, start),
        successor=place[np.concatenate(found.successors)],
        masses={"probability": chances},
        signals=signals,
        at_terminal={name: {} for name in signals},
        scenario=None,
        scenario_names=Labels("scenario", 0),
        where=found.where,
        draws=None if law is None else Labels("draw", map(label_of, law.draws)),
    )


def _check_sums(chances: Floats, start: Ints, found: Exploration) -> None:
    totals = np.add.reduceat(chances, start[:-1])
    if (row := first_true(~(np.abs(totals - 1) <= checks.SUM_TOLERANCE))) is not None:
        raise InputError(
            f"{found.where(start[row])}: the chances sum to {totals[row]:.9g}, not 1. Each outcome "
            "is (chance, next_state, signals)."
        )


def _signals(found: Exploration) -> dict[str, Floats]:
    signals = {}
    for name in dict.fromkeys(name for _, own in found.signals for name in own):
        parts = [
            own[name] if name in own else np.ma.masked_all(count) for count, own in found.signals
        ]
        if any(type(own) is not np.ndarray and np.ma.is_masked(own) for own in parts):
            line = int(np.argmax(np.concatenate(list(map(np.ma.getmaskarray, parts)))))
            warn(
                f"{found.where(line)}: there is no signal {name!r}. It counts as 0 wherever it is "
                "left out."
            )
            parts = [np.ma.filled(own, 0.0) for own in parts]
        signals[str(name)] = np.asarray(np.concatenate(parts))
        checks.check_finite(signals[str(name)], name, found.where)
    return signals


def _notes(found: Exploration) -> tuple[str, ...]:
    law = max((own.law for own in found.blocks if own.law), key=lambda own: own.lost, default=None)
    if law is None or not law.lost:
        return ()
    note = (
        f"the noise is truncated to the draws {law.draws[0]} to {law.draws[-1]}. The others have "
        f"a chance of {law.lost:.2g}, which is lost, and these are rescaled"
    )
    warn(f"{note}. To cut it elsewhere, give {{draw: chance}}.")
    return (note,)


def final_by_state(final: Any, states: Labels) -> Any:
    """`final` may be a function from a state to its signals, or map each signal to a function."""

    def asked(function: Callable[[Any], Any]) -> Iterator[Any]:
        for state in states.own:
            try:
                yield function(state)
            except Exception as error:
                raise failure("final", [state], error) from error

    if is_function(final):
        each = list(asked(final))
        if not all(isinstance(own, Mapping) for own in each):
            raise InputError('final must return a state\'s signals, as in {"cost": 5}.')
        return {
            name: [own.get(name, 0.0) for own in each]
            for name in dict.fromkeys(name for own in each for name in own)
        }
    if isinstance(final, Mapping):
        return {name: list(asked(own)) if is_function(own) else own for name, own in final.items()}
    return final
