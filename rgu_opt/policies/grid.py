"""A policy's actions, laid out by the fields of its states."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.identity import distinct_in_dicts, identity, label_of
from rgu_opt.model.labels import unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Floats
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, suggestion

_LEAST_SHOWN = 5e-7


class Mixture(str):
    """Several actions with their probabilities, in words."""

    likeliest: str


class PolicyStage(NamedTuple):
    """A policy's probabilities in one period, with that period's model."""

    period: int | str  # empty without a horizon
    model: Model
    weights: Floats

    def choice(self, state: int) -> Any:
        """The action, or a mixture in words."""
        model = self.model
        rows = [row for row in model.rows_of(state) if self.weights[row] >= _LEAST_SHOWN]
        if len(rows) == 1:
            return model.actions.as_given[model.row_action[rows[0]]]
        rows.sort(key=lambda row: -self.weights[row])
        words = Mixture(
            ", ".join(f"{model.action_of(r)} ({100 * self.weights[r]:.4g}%)" for r in rows)
        )
        words.likeliest = model.action_of(rows[0])
        return words


def field_values(stage: PolicyStage) -> dict[str, Sequence[Any]]:
    """Return each field's value in each of the user's states."""
    states = stage.model.original.states
    found = {unused_name("state", states.fields): states.natural}
    if stage.period != "":
        found[unused_name("period", states.fields)] = [stage.period] * len(states)
    return {
        name: distinct_in_dicts(values) for name, values in (found | dict(states.fields)).items()
    }


def places(
    stage: PolicyStage, names: Sequence[str], fixed: Mapping[str, Any]
) -> Iterator[tuple[tuple[Any, ...], int]]:
    """The states with a decision that have all these fields, each with its values of them."""
    fields = field_values(stage)
    for name in (*names, *fixed):
        if name not in fields:
            raise InputError(f"there is no field {name!r}. {suggestion(name, fields)}")
    states = np.flatnonzero(stage.model.original.deciding).tolist()
    for name, wanted in fixed.items():
        states = [
            s for s in states if fields[name][s] == wanted or label_of(fields[name][s]) == wanted
        ]
    for state in states:
        if None not in (key := tuple(fields[name][state] for name in names)):
            yield key, state


def in_order(values: Any) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    with suppress(TypeError):
        return sorted(distinct)
    return distinct


def action_grid(
    stages: Sequence[PolicyStage], axes: Sequence[Any], fixed: Mapping[str, Any]
) -> pd.DataFrame:
    """Tabulate the actions against the fields on the axes, where the others are `fixed`."""
    names, cells = list(map(str, axes)), dict[tuple[Any, ...], tuple[Any, PolicyStage, int]]()
    for stage in stages:
        for key, state in places(stage, names, fixed):
            shown, *other = cells.setdefault(key, (choice := stage.choice(state), stage, state))
            if identity(shown) != identity(choice):
                raise InputError(_depends_on_more(names, key, (stage, state), other))
    if not cells:
        raise InputError(
            f"no state with a decision has these fields: {', '.join(names)} and {dict(fixed)}."
        )
    rows, columns = in_order(key[0] for key in cells), in_order(key[1:] for key in cells)
    grid = [[cells.get((row, *column), [None])[0] for column in columns] for row in rows]
    across = pd.Index(
        [(*column, "action")[0] for column in columns], name=(*names, None)[1], tupleize_cols=False
    )
    return pd.DataFrame(grid, pd.Index(rows, name=names[0], tupleize_cols=False), across, object)


def _depends_on_more(names: list[str], key: tuple[Any, ...], *pair: Any) -> str:
    first, second = (
        {n: values[state] for n, values in field_values(stage).items()} for stage, state in pair
    )
    name = next(n for n in reversed(first) if first[n] != second[n])
    at = " and ".join(f"{n} is {label_of(value)}" for n, value in zip(names, key, strict=True))
    value = f"{name}={first[name]!r}" if name.isidentifier() else f"**{{{name!r}: {first[name]!r}}}"
    return f"where {at}, the action depends on {name} too. Fix it, as in pivot(..., {value})."
