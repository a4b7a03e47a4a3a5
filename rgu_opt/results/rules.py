"""A policy of a class as a rule: thresholds, a choice by group, or a family's table."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.model.labels import unused_name
from rgu_opt.policies.classes import combinations
from rgu_opt.policies.grid import PolicyStage
from rgu_opt.policies.state_fields import StateFields, numbered
from rgu_opt.results.result import Result
from rgu_opt.support.arrays import Floats, Ints

Columns = dict[str, list[Any]]


def rule_table(result: Result) -> tuple[str, Columns]:
    """Return a caption and a table for the rule of a class's policy."""
    instance, best = result.instance, result.outcome.best
    if (settings := instance.space.settings)["kind"] == "family":
        return "The members of the family.", _members(result)
    assert best is not None
    fields = StateFields(instance.model, instance.specification.model)
    if settings["kind"] == "monotone":
        return _thresholds(result, fields, best.policy)
    states = np.flatnonzero(fields.choosing)
    states = states[np.unique(instance.space.group[states], return_index=True)[1]]
    stage, columns = (
        PolicyStage("", instance.model, best.policy),
        _named(fields, settings["by"], states),
    )
    return "The rule.", _sorted(
        _with(columns, "action", list(map(stage.choice, states.tolist()))), len(columns)
    )


def _with(columns: Columns, name: str, cells: list[Any]) -> Columns:
    """A field or a parameter may have that name already."""
    return columns | {unused_name(name, columns): cells}


def _named(fields: StateFields, names: list[str], states: Ints) -> Columns:
    return {name: [fields.value(name, state) for state in states] for name in names}


def _sorted(columns: Columns, keys: int) -> Columns:
    def key(line: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        return [
            (0, value) if isinstance(value, int | float) else (1, str(value))
            for value in line[:keys]
        ]

    lines = sorted(zip(*columns.values(), strict=True), key=key)
    return {name: [line[place] for line in lines] for place, name in enumerate(columns)}


def _thresholds(result: Result, fields: StateFields, policy: Floats) -> tuple[str, Columns]:
    """Along the field with the most values, for each combination of the others."""
    space, model = result.instance.space, result.instance.model
    signs = dict.fromkeys(space.settings["increasing"], 1) | dict.fromkeys(
        space.settings["decreasing"], -1
    )
    ordered = np.isin(model.row_action, list(map(model.actions.index, space.settings["order"])))
    states = np.flatnonzero(ordered[model.state_start[:-1]] & ~model.terminal & fields.known(signs))
    along = max(signs, key=lambda name: len(set(fields.codes(name)[states])))
    others = [name for name in (*signs, *fields.other_names(signs)) if name != along]
    others = [name for name in others if len(set(fields.codes(name)[states])) > 1]
    past = fields.past * (result.instance.formulation.policy_model.past is not None)
    states = states[past[states] == fields.past[states]]  # the other copies decide nothing
    kinds = np.array(fields.kinds(signs))[model.original_state]
    line = numbered([past[states], kinds[states], *(fields.codes(name)[states] for name in others)])
    order = np.lexsort((signs[along] * fields.ranks(along)[states], line))
    states, line = states[order], line[order]
    # A line without a choice needs no rule.
    states = states[chosen := np.isin(line, line[fields.choosing[states]])]
    line = np.unique(line[chosen], return_inverse=True)[1]
    firsts, ranks = (
        states[np.unique(line, return_index=True)[1]],
        space.chosen_ranks(space.on_options(policy))[space.group[states]],
    )
    columns = _named(fields, others, firsts)
    if len(set(kinds[firsts])) > 1:
        columns = _with(columns, "type", kinds[firsts].tolist())
    if past.any():
        events = list(enumerate(model.events))
        met = [", ".join(name for bit, name in events if bits >> bit & 1) for bits in past[firsts]]
        columns = _with(columns, "after", met)
    keys, word = len(columns), "from" if signs[along] > 0 else "up to"
    for rank in sorted({*ranks.tolist(), 1} - {0})[: len(space.settings["order"]) - 1]:
        lines, first = np.unique(line[ranks >= rank], return_index=True)
        found = dict(zip(lines.tolist(), states[ranks >= rank][first].tolist(), strict=True))
        cells = [
            fields.value(along, found[line]) if line in found else None
            for line in range(len(firsts))
        ]
        columns[f"{space.settings['order'][rank]} {word} {along}"] = cells
    lowest = space.settings["order"][0]
    caption = f"The rule: take the last action whose threshold is met, and else {lowest}."
    return caption, _sorted(columns, keys)


def _members(result: Result) -> Columns:
    instance, levels = result.instance, result.outcome.members
    grid = instance.space.settings["parameters"]
    members = combinations(grid)
    columns: Columns = {name: [member[name] for member in members] for name in grid}
    if levels is None:
        return columns
    limits = np.array([goal.allowed for goal in instance.constraints])
    broken, meets = (
        (levels.worst_found[:, 1:] > limits).any(axis=1),
        (levels.proved[:, 1:] <= limits).all(axis=1),
    )
    columns[f"{instance.objective.name}, worst found"] = (
        instance.objective.sign * levels.worst_found[:, 0]
    ).tolist()
    for place, given in enumerate(instance.specification.constraints, 1):
        found = levels.worst_found if given.denominator is None else levels.ratios
        columns[f"{given.name or given.subject}, worst found"] = (
            given.sign * found[:, place]
        ).tolist()
    best = np.inf if result.value is None else instance.objective.sign * result.value
    verdicts = np.select(
        [
            np.arange(len(members)) == result.member,
            broken,
            levels.worst_found[:, 0] >= best * (1 - 1e-9 * np.sign(best)),
            meets & (levels.proved[:, 0] < best * (1 - 1e-4 * np.sign(best))),
            meets & np.isfinite(levels.proved[:, 0]),
        ],
        ["returned", "breaks a limit", "no better", "better", "about as good"],
        "not decided",
    )
    return _with(columns, "verdict", verdicts.tolist())
