"""The fields that describe each state of a table, such as an age and a risk."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.formats.signals import known_codes
from rgu_opt.formats.table import Table, read_table
from rgu_opt.model.identity import is_mapping, is_missing, plain
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import first_true
from rgu_opt.support.errors import InputError, located, warn


def with_fields(model: Model, fields: Any) -> Model:
    """Give the model's states their fields.

    `fields` is a table by state, or a mapping by field. A state that is left out has none.
    """
    if fields is None:
        return model
    if isinstance(fields, Mapping):
        found = {str(name): _by_state(name, field, model.states) for name, field in fields.items()}
    else:
        found = _from_table(read_table(fields, "the table of fields", model.table_options), model)
    states = model.states.with_fields(
        {name: _plain_values(name, values) for name, values in found.items()}
    )
    return model.each_stage(lambda model: replace(model, states=states))


def _plain_values(name: str, values: list[Any]) -> list[Any]:
    """With None for every missing value."""
    for unhashable in (value for value in values if not isinstance(value, Hashable)):
        raise InputError(
            f"field {name!r} has the value {unhashable!r:.60}. Give a number, text or a tuple."
        )
    return [None if is_missing(value) else plain(value) for value in values]


def _by_state(name: str, given: Any, states: Labels) -> list[Any]:
    values: list[Any] = [None] * len(states)
    with located(f"field {name!r}"):
        if not is_mapping(given):
            count = len(states.objects) or len(states)  # those between substeps have none
            if not hasattr(given, "__len__") or len(given) != count:
                raise InputError(f"give one value per state ({count}), or a mapping by state.")
            return [*given, *values[count:]]
        for label, value in given.items():
            values[states.index(label)] = value
    return values


def _from_table(table: Table, model: Model) -> dict[str, list[Any]]:
    table.require("state")
    state = known_codes(table, "state", model.states)
    if (twice := first_true(np.bincount(state)[state] > 1)) is not None:
        name = model.states[state[twice]]
        raise InputError(f"{table.where(twice)}: state {name!r} has several lines. Keep one.")
    found = {}
    for column in table.frame.columns.drop("state"):
        values = np.full(model.state_count, None, dtype=object)
        values[state] = _cells(table, column)
        found[column] = values.tolist()
    if not found:
        raise InputError(f"{table.name}: has no field. Add a column, such as age.")
    return found


def _cells(table: Table, column: str) -> list[Any]:
    """Numbers if all are, and else text. A blank is None."""
    texts, numbers = table.texts(column), table.numbers_or_nan(column).tolist()
    pairs = list(zip(texts, numbers, strict=True))
    words = [bool(text) and (not np.isfinite(number) or text.isalpha()) for text, number in pairs]
    if any(words):
        if 2 * sum(words) <= sum(map(bool, texts)):
            line = words.index(True)
            warn(
                f"{table.where(line)}: {column} is {texts[line]!r}, so the whole field is text. "
                "If it is meant to be numbers, write one, or leave the cell blank."
            )
        return [text or None for text in texts]
    return [
        (int(number) if number.is_integer() else number) if text else None for text, number in pairs
    ]
