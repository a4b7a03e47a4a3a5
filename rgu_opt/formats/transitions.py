"""A model from a table with one line per transition."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.formats.columns import Names, usual_column
from rgu_opt.formats.formula_cells import named_parameters, warn_of_unused, with_nominal_cells
from rgu_opt.formats.periods import (
    column_named,
    holding_in,
    labels_or_blanks,
    period_column,
    split_off_periods,
    with_final_payments,
)
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.signals import joined_signals, signal_columns, signals_of_states
from rgu_opt.formats.table import Table, check_named_columns, read_table, warn_if_reversed
from rgu_opt.formats.table_layouts import block_advice, in_long_form
from rgu_opt.model import checks
from rgu_opt.model.build.from_lines import END, Lines, model_parts
from rgu_opt.model.build.rates import NO_HORIZON, checked_discount_rate, uniformised
from rgu_opt.model.build.slips import label_slips, likeness, twin_of, twins
from rgu_opt.model.build.stages import staged_model
from rgu_opt.model.formula import Parameter
from rgu_opt.model.identity import is_compound
from rgu_opt.model.labels import Labels, unused_name
from rgu_opt.model.mdp import FLOW, Model
from rgu_opt.model.noise import NO_DRAW, NoiseLaw
from rgu_opt.model.parameter_points import parameters_of
from rgu_opt.model.periods import with_horizon
from rgu_opt.model.table_options import TableOptions
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, close_match, listing, suggestion, warn

_WANTED = "state", "action", "next_state", "probability"
_MOST_SUSPECTS = 5
_NUMBER = re.compile(r"-?[0-9]{1,18}")


def model_from_table(
    source: TableSource | Table,
    *,
    discount: float | None = None,
    initial: checks.Initial = None,
    terminal: Iterable[object] | str = (),
    signals: TableSource | Table | None = None,
    normalize: bool = False,
    horizon: int | None = None,
    period: str | None = None,
    final: Any = None,
    noise: str | None = None,
    law: str | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Iterable[str] | str = (),
    encoding: str | None = None,
    parameters: Any = (),
    flows: TableSource | Table | None = None,
    discount_rate: float | None = None,
) -> Model:
    """Read and check a transition table. `MDP.from_table` describes the arguments."""
    options, named = TableOptions.of(columns, ignore, encoding), named_parameters(parameters)
    whole = read_table(source, "the transition table", options, _WANTED)
    rates = None if "probability" in whole or "lower" in whole else column_named(whole, "rate")
    if rates is None:
        discount = checks.checked_discount(discount, checks.checked_horizon(horizon) or period)
        if flows is not None or discount_rate is not None:
            raise InputError(
                f"{whole.name}: flows and discount_rate are for a table of rates, and this one has "
                "no column 'rate' in place of 'probability'. Give signals and a discount."
            )
    else:
        _check_rate_settings(whole, discount, horizon or period, signals, noise or normalize)
        whole, signals = whole.renamed(rates, "probability"), flows
    declared = _terminal_labels(terminal, whole)
    extra = None if signals is None else read_table(signals, "the signals table", options)
    if final is None:
        check_named_columns(options, [whole] if extra is None else [whole, extra])
    whole = in_long_form(whole, declared, Names(options), period)
    column, periods, extra_periods = None, np.empty(0, int), np.empty(0, int)
    if period is not None:
        column = period_column(period, [whole] if extra is None else [whole, extra])
        whole, periods = split_off_periods(whole, column)
        if extra is not None:
            extra, extra_periods = split_off_periods(extra, column)
    codes, origins = whole.labels("state")
    live = ~pd.Index(origins, dtype=object).isin(declared)[codes]
    if not live.any():
        raise InputError(f"{whole.name}: every state is terminal, so there is nothing to decide.")
    table, formulas, faults = with_nominal_cells(whole.only(live), named)
    targets, target_names = table.labels("next_state")
    states = _ordered("state", [*origins, *target_names])
    ends = checks.terminal_mask(declared, states)
    every_state = _coded(codes, origins, states)
    state, successor = every_state[live], _coded(targets, target_names, states)
    codes, action_names = table.labels("action")
    actions = _ordered("action", action_names)
    scenario, scenario_names = table.labels("scenario") if "scenario" in table else (None, [])
    values, unusable = signal_columns(table)
    values, unusable = {n: formulas.get(n, value) for n, value in values.items()}, unusable | faults
    lines = Lines(
        states=states,
        actions=actions,
        terminal=ends,
        state=state,
        action=_coded(codes, action_names, actions),
        successor=successor,
        masses={name: formulas.get(name, masses) for name, masses in _masses(table).items()},
        signals=values,
        at_terminal={name: _at_terminal(whole, name, every_state, live) for name in values},
        scenario=scenario,
        scenario_names=Labels("scenario", scenario_names),
        where=table.where,
        counts=np.nan_to_num(table.numbers_or_nan("count")) if "count" in table else None,
    )
    if noise is not None:
        lines = _with_draws(lines, table, noise, law)
    elif law is not None:
        raise InputError(
            "law says which law a line's draw has. Name the column of draws too: noise."
        )
    ended = _with_endings(lines, table)
    if not whole.exported:
        _warn_of_slips(ended, table, Names(options))
    start = checks.start_distribution(initial, ended.states, len(states))
    shared: dict[str, Any] = {
        "discount": discount,
        "initial": start,
        "initial_stated": initial is not None,
    }
    shared |= {"table_options": options, "exported": whole.exported}

    def stage(now: int, select: Callable[[Lines], Lines]) -> Model:
        selected, reasons, of_states = select(lines), unusable, {}
        if rates is not None:
            return _in_time(
                ended, extra, named, discount_rate, shared | {"source": table.name}, unusable
            )
        if extra is not None:
            more = extra if column is None else extra.only(holding_in(now, extra_periods))
            selected, others = joined_signals(selected, more)
            reasons, of_states = unusable | others, signals_of_states(more, ended.states)
        selected = replace(
            select(ended), signals=selected.signals, at_terminal=selected.at_terminal
        )
        parts = model_parts(selected, normalize) | shared
        return Model(**parts, source=table.name, unusable=reasons, of_states=of_states)

    if column is None:
        with _naming_the_blocks(table, normalize):
            model = stage(0, lambda whole: whole)
    else:
        model = staged_model(
            column, lambda now: np.flatnonzero(holding_in(now, periods[live])), ended, stage
        )
    warn_of_unused(named, parameters_of(model))
    return with_final_payments(with_horizon(model, horizon), final)


def _check_rate_settings(
    table: Table, discount: Any, timed: Any, signals: Any, others: Any
) -> None:
    if timed is not None:
        raise InputError(NO_HORIZON)
    if discount not in (None, 1):
        raise InputError(
            f"{table.name}: has rates, and no steps to discount. Give discount_rate "
            "(--discount-rate) in place of discount."
        )
    if signals is not None:
        raise InputError(
            f"{table.name}: has rates. Its own columns are paid at each event. Give what is paid "
            "per unit of time as flows (--flows), in place of signals."
        )
    if others or "scenario" in table:
        raise InputError(
            f"{table.name}: a table of rates takes no noise, scenarios or normalize. Make the "
            "uncertain rates parameters, or join several models with MDP.from_models."
        )


def _in_time(
    lines: Lines,
    table: Table | None,
    parameters: Mapping[str, Parameter],
    discount_rate: float | None,
    shared: dict[str, Any],
    unusable: dict[str, str],
) -> Model:
    """`table` has the flows."""
    flows, of_states = dict[str, Any](), {}
    if table is not None:
        if "next_state" in table:
            raise InputError(f"{table.name}: a flow has no next_state. Key it by state and action.")
        table, formulas, faults = with_nominal_cells(table, parameters)
        # The number of each line's own flows goes along, to find their formulas by.
        numbered = (
            table.with_column(FLOW, np.arange(len(table), dtype=float)) if formulas else table
        )
        joined, others = joined_signals(replace(lines, signals={}), numbered)
        flows, unusable = dict(joined.signals), unusable | others | faults
        if formulas:
            if FLOW in unusable:
                raise InputError(unusable[FLOW].replace(FLOW, "a flow"))
            line = flows.pop(FLOW).astype(np.int64)
            flows = {
                name: formulas[name][line] if name in formulas else flow
                for name, flow in flows.items()
            }
        of_states = signals_of_states(table, lines.states)
        of_states = {name: state for name, state in of_states.items() if name not in lines.signals}
    steps, time = uniformised(lines, flows, checked_discount_rate(discount_rate))
    parts: dict[str, Any] = model_parts(steps, False) | shared | {"discount": time.discount}
    return Model(**parts, time=time, of_states=of_states).without_signals(unusable)


def _terminal_labels(terminal: Any, table: Table) -> list[str]:
    """A tuple is looked up among the table's states, which may spell it otherwise."""
    terminal = list(terminal) if isinstance(terminal, Iterator) else terminal
    declared = checks.terminal_labels(terminal)
    if not declared or not (is_compound(terminal) or any("(" in name for name in declared)):
        return declared
    names = (label for c in ("state", "next_state") if c in table for label in table.labels(c)[1])
    states = Labels("state", dict.fromkeys(names))
    declared = checks.terminal_labels(terminal, states)
    return [label if (place := states.find(label)) is None else states[place] for label in declared]


@contextmanager
def _naming_the_blocks(table: Table, normalize: bool) -> Iterator[None]:
    """A table without `period` may hold several periods, or models, one below the other."""
    try:
        yield
    except InputError as error:
        if "probabilities sum to" in str(error):
            raise InputError(f"{error}{block_advice(table)}") from None
        raise
    if normalize and (advice := block_advice(table)):
        warn(f"{table.name}: normalize takes the mean of several blocks of lines.{advice}")


def _ordered(kind: str, names: list[str]) -> Labels:
    """In order of appearance, unless all are whole numbers."""
    names = list(dict.fromkeys(names))
    numbered = all(map(_NUMBER.fullmatch, names))
    return Labels(kind, sorted(names, key=int) if numbered else names)


def _coded(codes: Ints, names: list[str], labels: Labels) -> Ints:
    places = labels.places(names)
    return (np.array(list(map(labels.index, names))) if places is None else places)[codes]


def _masses(table: Table) -> dict[str, Floats]:
    bounded = "lower" in table or "upper" in table
    table.require(*(("lower", "upper") if bounded else ("probability",)))
    if bounded and "scenario" in table:
        raise InputError(f"{table.name}: has both scenarios and bounds. Keep one kind of set.")
    return {
        name: table.numbers(name) for name in ("probability", "lower", "upper") if name in table
    }


def _labelled_column(table: Table, name: object, role: str) -> tuple[Ints, list[str]]:
    if not isinstance(name, str) or (column := column_named(table, name)) is None:
        hint = suggestion(str(name), table.other_columns)
        raise InputError(f"{table.name}: no column {name!r} for the {role}. {hint}")
    return labels_or_blanks(table, column)


def _with_draws(lines: Lines, table: Table, noise: object, law: object) -> Lines:
    """The columns stay signals too."""
    codes, names = _labelled_column(table, noise, "noise")
    if lines.scenario is not None:
        raise InputError(f"{table.name}: has both scenarios and a noise. Keep one kind of set.")
    if not (named := np.array([*map(bool, names), False])[codes]).any():
        raise InputError(f"{table.name}: the column {noise!r} is blank. Name each line's draw.")
    owner, law_names = (0 * codes, [""]) if law is None else _labelled_column(table, law, "law")
    laws, draw = list[NoiseLaw](), np.full(len(codes), NO_DRAW)
    for place in np.unique(owner[named]).tolist():
        owned = named & (owner == place)
        draws = _ordered("draw", [names[k] for k in np.unique(codes[owned])])
        places = np.array([draws.find(text) or 0 for text in names])
        draw[owned] = sum(len(other.draws) for other in laws) + places[codes[owned]]
        laws.append(NoiseLaw([*law_names, ""][place], draws))
    return replace(lines, laws=tuple(laws), draw=draw)


def _at_terminal(whole: Table, column: str, state: Ints, live: Bools) -> dict[int, float]:
    """What the table says at each terminal state, summed over its actions."""
    if live.all():
        return {}
    dropped = whole.only(~live)
    keys = zip(state[~live].tolist(), map(str, dropped.frame["action"]), strict=True)
    totals: dict[int, float] = {}
    for (end, _), value in dict(zip(keys, dropped.numbers_or_nan(column), strict=True)).items():
        totals[end] = totals.get(end, 0.0) + (float(value) if np.isfinite(value) else 0.0)
    return totals


def _with_endings(lines: Lines, table: Table) -> Lines:
    """Make states without lines terminal where that is safe, and honour `terminated`."""
    count, ending = len(lines.states), np.zeros(len(table), dtype=bool)
    if "terminated" in table:
        ending = table.flags("terminated")
    rowless = (np.bincount(lines.state, minlength=count) == 0) & ~lines.terminal
    if (bad := first_true(rowless[lines.successor] & ~ending)) is not None:
        stuck = [
            lines.states[s] for s in np.unique(lines.successor[rowless[lines.successor] & ~ending])
        ]
        if not table.craam:
            raise InputError(_no_rows(lines, table, bad, rowless, stuck))
        warn(f"{table.name}: state {listing(stuck)} has no rows, and is taken as terminal.")
    terminal = lines.terminal | rowless
    diverted = ending & ~terminal[lines.successor]
    if not diverted.any():
        return replace(lines, terminal=terminal)
    return replace(
        lines,
        states=lines.states.extended([unused_name(END, lines.states.texts)]),
        terminal=np.append(terminal, True),
        successor=np.where(diverted, count, lines.successor),
    )


def _warn_of_slips(lines: Lines, table: Table, names: Names) -> None:
    """Typing slips that leave a valid model, though hardly the one that was meant."""
    warn_if_reversed(table)
    selected = (name for name in table.other_columns if not names.is_named(name))
    if "terminated" not in table and (done := usual_column("terminated", selected)):
        warn(
            f"{table.name}: {done!r} is a signal. To end the process, name it terminated "
            f"(--column terminated={done})."
        )
    for labels in lines.states, lines.actions:
        for slip in label_slips(labels, labels.kind):
            warn(f"{table.name}: {slip}")
    # A slip in a one-line row makes a state that is never entered, and robs another of an action.
    entered = np.bincount(lines.successor, minlength=len(lines.states)) > 0
    for state in np.flatnonzero(~entered & ~lines.terminal)[:_MOST_SUSPECTS]:
        name, selected = lines.states[state], lines.state == state
        rivals = entered & ~lines.terminal
        rivals[lines.state[np.isin(lines.action, lines.action[selected])]] = False
        near = close_match(name, (lines.states[s] for s in np.flatnonzero(rivals)))
        if (
            near
            and likeness(near) != likeness(name)
            and re.sub(r"\d", "", near) != re.sub(r"\d", "", name)
        ):
            place = table.where(int(np.argmax(selected)))
            warn(f"{place}: nothing leads to state {name!r}. Did you mean {near!r}?")


def _no_rows(lines: Lines, table: Table, line: int, rowless: Bools, stuck: list[str]) -> str:
    name = lines.states[lines.successor[line]]
    listed = [lines.states[s] for s in np.flatnonzero(~rowless)]
    if twin := twin_of(name, listed):
        return (
            f"{table.where(line)}: next state {name!r} has no rows of its own. {twins(twin, name)}"
        )
    near = close_match(name, listed)
    return (
        f"{table.where(line)}: next state {name!r} has no rows of its own. "
        + (f"Did you mean {near!r}? Otherwise add" if near else "Add")
        + f" its rows, or declare it terminal: terminal = [{listing(stuck)}] (flag: --terminal)."
    )
