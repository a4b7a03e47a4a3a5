"""Several models of the same states and actions, as the scenarios of one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.build.from_lines import Lines, model_parts
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Floats, Ints, first_true
from rgu_opt.support.errors import InputError, listing, located


def stacked(models: Sequence[Model], names: Labels) -> Model:
    """Make the models the scenarios of one, in the first one's order of states and actions."""
    first, places = models[0], []
    for name, model in zip(names, models, strict=True):
        with located(f"model {name!r}"):
            places.append(_places(first, model, f"model {names[0]!r}"))
    if not first.stages:
        return _stage(models, places, names)
    stages = []
    for period, period_models in enumerate(zip(*(model.stages for model in models), strict=True)):
        with located(f"period {period}"):
            stages.append(replace(_stage(period_models, places, names), actions=first.actions))
    whole = {name: getattr(first, name) for name in ("horizon", "period", "final", "states")}
    return replace(stages[0], stages=tuple(stages), notes=first.notes, **whole)


def _same_labels(kind: str, wanted: Any, given: Any, other: str) -> None:
    for lacking, verb in (set(wanted) - set(given), "lacks"), (set(given) - set(wanted), "has"):
        if lacking:
            raise InputError(
                f"it {verb} the {kind} {listing(sorted(lacking), 3)}, unlike {other}. Give all "
                f"models the same {kind}s."
            )


def _places(first: Model, model: Model, other: str) -> tuple[Ints, Ints]:
    """Of the model's states and actions, among the first one's."""
    if model.scenarios is not None or not model.nominal_stated:
        raise InputError("it has scenarios, or bounds only. Give models with one kernel each.")
    _same_labels("state", first.states, model.states, other)
    _same_labels("action", first.actions, model.actions, other)
    _same_labels("signal", first.signals, model.signals, other)
    _same_labels("final payment", first.final or (), model.final or (), other)
    for name in "discount", "horizon":
        if getattr(model, name) != getattr(first, name):
            raise InputError(
                f"its {name} is {getattr(model, name)}, and that of {other} is "
                f"{getattr(first, name)}. Give all models the same."
            )
    if len(model.stages) != len(first.stages):
        raise InputError(f"its periods differ from those of {other}. Give all models the same.")
    states, actions = first.states.places(model.states), first.actions.places(model.actions)
    assert states is not None and actions is not None
    by_state = {"start": (first.initial, model.initial)}
    for name, paid in (first.final or {}).items():
        by_state[f"final {name}"] = paid, (model.final or {})[name]
    for name, (wanted, given) in by_state.items():
        if (state := first_true(~np.isclose(wanted[states], given, 1e-12, 0))) is not None:
            raise InputError(
                f"its {name} in state {model.states[state]!r} differs from that of {other}. Give "
                "all models the same, and put what differs into their transitions."
            )
    return states, actions


def agreed_marks(by_model: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    """Signals of states, which mark events. NaN stands where only some of the models have a 0."""
    found = {}
    for name, values in by_model[0].items():
        zero = np.array([of_states.get(name, values * np.nan) == 0 for of_states in by_model])
        found[name] = np.where(zero.all(axis=0) == zero.any(axis=0), values, np.nan)
    return found


def _stage(models: Sequence[Model], places: Sequence[tuple[Ints, Ints]], names: Labels) -> Model:
    first, columns = models[0], []
    for name, model, (states, actions) in zip(names, models, places, strict=True):
        if (odd := first_true(first.terminal[states] != model.terminal)) is not None:
            raise InputError(
                f"state {model.states[odd]!r} is terminal in only one of the models "
                f"{names[0]!r} and {name!r}. Give all models the same terminal states."
            )
        live = ~model.terminal[model.entry_state]
        action = actions[model.row_action[model.entry_row]]
        stacked = states[model.entry_state], action, states[model.successor], model.probability
        columns.append([part[live] for part in (*stacked, *map(model.entry_signal, first.signals))])
    state, action, successor, probability, *signals = map(
        np.concatenate, zip(*columns, strict=True)
    )
    scenario = np.repeat(np.arange(len(models)), [len(column[0]) for column in columns])
    lines = Lines(
        states=first.states,
        actions=first.actions,
        terminal=first.terminal,
        state=state,
        action=action,
        successor=successor,
        masses={"probability": probability},
        signals=dict(zip(first.signals, signals, strict=True)),
        at_terminal={name: signal.at_terminal for name, signal in first.signals.items()},
        scenario=scenario,
        scenario_names=names,
        where=lambda line: f"model {names[scenario[line]]!r}",
    )
    of_states = agreed_marks(
        [
            {name: values[np.argsort(states)] for name, values in model.of_states.items()}
            for model, (states, _) in zip(models, places, strict=True)
        ]
    )
    others: dict[str, Any] = {"lower": None, "upper": None, "noise": None, "source": ""}
    others |= {"released_form": None, "formulas": None}
    others["off_path"] = first.off_path and first.off_path._replace(completed=None)
    whole = replace(first, of_states=of_states, **others, **model_parts(lines, False))
    whole.check_rows_in_every_scenario()
    return whole
