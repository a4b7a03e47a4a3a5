"""A policy in a few lines: state by state, as a grid of its fields, or in short."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.identity import distinct_in_dicts, label_of
from rgu_opt.model.labels import unused_name
from rgu_opt.policies.grid import Mixture, field_values, places
from rgu_opt.policies.policy import Policy, stages_of
from rgu_opt.results.budgets import NO_MEMORY, budget_lines
from rgu_opt.results.result import Result
from rgu_opt.results.rules import rule_table
from rgu_opt.results.visits import reached_states
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.errors import InputError

MOST_LISTED, _MOST_VISITED, _SPELLS_SHOWN = 30, 10, 6
_MOST_GRID_LINES, _MOST_GRID_COLUMNS, _MOST_GRIDS = 45, 25, 12
NEVER_REACHED = "never reached"


class Section(NamedTuple):
    """A table of texts with its caption, for the summary or for a page."""

    caption: str
    rows: list[tuple[str, ...]]  # the first is the heading
    whole: bool = False  # True: it shows all of the policy


def decisions(policy: Policy, state: int) -> str:
    """Periods in a row with the same action are joined."""
    played = [
        (stage.period, label_of(stage.choice(state)))
        for stage in stages_of(policy)
        if not stage.model.terminal[state]
    ]
    if played and played[0][0] == "":
        return played[0][1]
    spells = [
        (list(spell), text) for text, spell in itertools.groupby(played, lambda pair: pair[1])
    ]
    texts = [
        f"{spell[0][0]}{f' to {spell[-1][0]}' * (len(spell) > 1)}: {text}"
        for spell, text in spells[:_SPELLS_SHOWN]
    ]
    return "; ".join(texts) + "; ..." * (len(spells) > _SPELLS_SHOWN)


def deciding_states(result: Result) -> Ints:
    stages = dict.fromkeys(result.instance.formulation.policy_model.by_period)
    return np.flatnonzero(np.any([stage.deciding for stage in stages], axis=0))


def most_visited(result: Result, most: int) -> Ints:
    """Of the states with a decision; in their own order."""
    states = deciding_states(result)
    if len(states) <= most:
        return states
    visits = result.time_in_states(None)[result.instance.formulation.policy_model.original_state]
    return np.sort(states[np.argsort(-visits[states], kind="stable")[:most]])


def grid_axes(
    result: Result, given: Sequence[Any] = (), fixed: Any = None
) -> tuple[list[str], dict[str, Any]]:
    """The two fields with the most values, and the others fixed where most time is spent.

    There are no axes unless the states have fields, and two of those or the period vary.
    """
    assert result.policy is not None
    stages, model = stages_of(result.policy), result.instance.specification.model
    fields = {name: distinct_in_dicts(field) for name, field in model.states.fields.items()}
    fields = {name: field for name, field in fields.items() if len(set(field) - {None}) > 1}
    state, period = (unused_name(name, model.states.fields) for name in ("state", "period"))
    counts = {name: len(set(field)) for name, field in fields.items()}
    counts |= {period: len(stages)} if len(stages) > 1 else {}
    widest = sorted(counts, key=lambda name: -counts[name])
    axes = list(map(str, given)) or [
        name for name in counts if name in [n for n in widest if n not in (fixed or {})][:2]
    ]
    if not given and (len(axes) < 2 or not fields):
        return [], {}
    rest = [
        name
        for name in fields
        if name not in axes and name not in (fixed or {}) and state not in axes
    ]
    time: Counter[tuple[Any, ...]] = Counter()
    if rest:
        weights = result.time_in_states(None) * (np.diff(model.state_start) > 1)
        for place, weight in enumerate(weights.tolist()):
            time[tuple(fields[name][place] for name in rest)] += weight
    busiest = dict(
        zip(rest, max(time, key=lambda key: (None not in key, time[key]), default=()), strict=True)
    )
    first = {period: stages[0].period} if period in counts and period not in axes else {}
    return axes, first | busiest | dict(fixed or {})


def fixed_text(fixed: dict[str, Any]) -> str:
    """Say in words which values some fields are held at."""
    return " and ".join(f"{name} is {label_of(value)}" for name, value in fixed.items())


def unreached_cells(
    result: Result, axes: Sequence[str], fixed: dict[str, Any]
) -> set[tuple[Any, ...]]:
    """Return the cells of a policy's grid in which no state is ever reached."""
    assert result.policy is not None
    model, reached = result.instance.formulation.policy_model, reached_states(result)
    reached = np.bincount(model.original_state, reached) > 0
    cells: list[set[tuple[Any, ...]]] = [set(), set()]
    for stage in stages_of(result.policy):
        for key, state in places(stage, axes, fixed):
            cells[int(reached[state])].add(key)
    return cells[0] - cells[1]


def further_grids(result: Result) -> Iterator[Section]:
    """Yield the policy's grid at the other values of a third field, such as the weekday."""
    if not isinstance(result.policy, Policy) or len((shown := grid_axes(result))[1]) != 1:
        return
    ((name, value),), fields = shown[1].items(), result.instance.specification.model.states.fields
    others = dict.fromkeys(distinct_in_dicts(fields.get(name, ())))
    for other in others if len(others) <= _MOST_GRIDS else ():
        if other not in (None, value):
            yield from _grid(result, shown[0], {name: other})


def _grid(result: Result, axes: list[str], fixed: dict[str, Any]) -> Iterator[Section]:
    assert result.policy is not None
    stages = stages_of(result.policy)
    fields, given = field_values(stages[0]), result.instance.specification.model.states.fields
    sizes = [len(set(fields[name])) if name in given else len(stages) for name in axes]
    if not axes or max(sizes) > _MOST_GRID_LINES or min(sizes) > _MOST_GRID_COLUMNS:
        return
    axes = axes[::-1] if sizes[1] > _MOST_GRID_COLUMNS else axes
    try:
        grid, unreached = result.policy.pivot(*axes, **fixed), unreached_cells(result, axes, fixed)
    except InputError:  # the fields do not tell the states apart
        return
    rows, mixed = [(f"{axes[0]} \\ {axes[1]}", *map(label_of, grid.columns))], False
    for row, choices in zip(grid.index, grid.to_numpy(), strict=True):
        cells = []
        for column, choice in zip(grid.columns, choices, strict=True):
            text = "" if choice is None else label_of(choice)
            if isinstance(choice, Mixture):
                text, mixed = f"{choice.likeliest}*", True
            cells.append(f"({text})" if (row, column) in unreached else text)
        rows.append((label_of(row), *cells))
    caption = (
        f"The action by {axes[0]} and {axes[1]}"
        + f", where {fixed_text(fixed)}" * bool(fixed)
        + "."
    )
    caption += f" States in brackets are {NEVER_REACHED}." * bool(unreached)
    yield Section(
        caption + " A star marks the likeliest of several." * mixed, rows, not (fixed or mixed)
    )


def _by_action(result: Result) -> Section:
    model = result.instance.specification.model
    time: Floats = np.zeros(len(model.actions))
    for occupancy in result.analysis.occupancies(None):
        counted = (
            occupancy.model.deciding
            if occupancy.endless is None
            else occupancy.model.deciding & ~occupancy.endless
        )
        time += np.bincount(
            occupancy.model.row_action,
            occupancy.of_row * counted[occupancy.model.row_state],
            len(time),
        )
    shares = time / (time.sum() or 1)
    shown = [
        action
        for action in np.argsort(-shares, kind="stable")[:_MOST_VISITED]
        if shares[action] > 5e-5
    ]
    rows = [(model.actions[action], f"{shares[action]:.2%}") for action in shown]
    return Section("", [("Action", "Share of the decisions"), *rows])


def policy_sections(
    result: Result,
    others: dict[str, Policy] | None = None,
    most: int = MOST_LISTED,
    most_lines: int = 0,
) -> list[Section]:
    """Return the tables that show a result's policy.

    `others` are policies by name, to list side by side in the place of this one.

    `most` counts states, and also the lines of a rule unless `most_lines` does.
    """
    assert result.policy is not None
    if not isinstance(result.policy, Policy):
        return [_by_budget(result, most // 3)]
    rules = [] if result.instance.policy_class is None else [_rule(result, most_lines or most)]
    if rules and rules[0].whole and not others:
        return rules
    return rules + _by_state(result, others, most)


def _by_budget(result: Result, most: int) -> Section:
    name, lines = budget_lines(result, most)
    rows: list[tuple[str, ...]] = [
        ("State", "Range of the memory", "The likeliest action, as that rises")
    ]
    for state, budgets, actions, shares in lines:
        likeliest = shares.argmax(axis=1)
        first, *changes = np.flatnonzero(np.diff(likeliest, prepend=-1)).tolist()
        # Of changes that would print at the same number, only the last one lasts.
        lasting = {f"{budgets[k]:.4g}": actions[likeliest[k]] for k in changes}
        spells = itertools.groupby(
            [("", actions[likeliest[first]]), *lasting.items()], itemgetter(1)
        )
        texts = [f"from {next(spell)[0]}: {action}" for action, spell in spells][1:]
        texts = [
            actions[likeliest[first]],
            *texts[: _SPELLS_SHOWN - 1],
            *["..."] * (len(texts) >= _SPELLS_SHOWN),
        ]
        rows.append((state, f"{budgets[0]:.4g} to {budgets[-1]:.4g}", "; ".join(texts)))
    caption = f"The policy remembers {name or NO_MEMORY}. These states are among the most visited."
    return Section(caption, rows if name else [row[::2] for row in rows])


def _rule(result: Result, most: int) -> Section:
    caption, columns = rule_table(result)
    lines, blank = list(zip(*columns.values(), strict=True)), "never"
    if (parameters := result.parameters) is not None:
        order, sign = (
            ["better", "returned", "about as good", "not decided", "no better"],
            result.instance.objective.sign,
        )
        if result.outcome.members is not None:
            lines.sort(
                key=lambda line: ([*order, line[-1]].index(line[-1]), sign * line[len(parameters)])
            )
        chosen = ", ".join(
            f"{name} = {label_of(parameter)}" for name, parameter in parameters.items()
        )
        caption, blank = f"The rule has {chosen}. The family's members, best first.", "None"
    if len(lines) > most:
        caption += f" These are the first {most} of {len(lines):,} lines."

    def text(cell: Any) -> str:
        return (
            blank if cell is None else f"{cell:.7g}" if isinstance(cell, float) else label_of(cell)
        )

    rows = [tuple(map(text, line)) for line in lines[:most]]
    return Section(caption, [tuple(columns), *rows], len(lines) <= most or parameters is not None)


def _by_state(result: Result, others: dict[str, Policy] | None, most: int) -> list[Section]:
    assert result.policy is not None
    model, grids = result.instance.formulation.policy_model, list(_grid(result, *grid_axes(result)))
    states, reached, sections = deciding_states(result), reached_states(result), grids
    if grids and grids[0].whole and model.origin is None and not others:
        return grids
    caption = ""
    if len(states) > most:
        unreached = int((~reached[states]).sum())
        caption = (
            f"The most visited of {len(states):,} states"
            + f", of which {unreached:,} are {NEVER_REACHED}" * bool(unreached)
            + "."
        )
        states, sections = most_visited(result, most // 3), grids or [_by_action(result)]
    policies = others or {"Action, by period" if model.horizon else "Action": result.policy}
    rows = [
        (
            model.states[state] + f" ({NEVER_REACHED})" * (not reached[state]),
            *(decisions(policy, state) for policy in policies.values()),
        )
        for state in states.tolist()
    ]
    return [*sections, Section(caption, [("State", *policies), *rows])]
