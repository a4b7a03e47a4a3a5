"""Figures. Each function returns a matplotlib Figure, and needs the `plot` extra."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rgu_opt.api.by_model import weights_and_levels
from rgu_opt.api.distribution import chosen_total, tails_of, total_law
from rgu_opt.api.mdp import MDP, model_of
from rgu_opt.api.solution import Solution, result_of
from rgu_opt.model.labels import unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.policies.policy import Policy
from rgu_opt.problem.tails.goals import multiple_of, signals_and_discount
from rgu_opt.results.budgets import NO_MEMORY, budget_lines
from rgu_opt.results.decisions import grid_axes
from rgu_opt.studies.heat_map import draw_amounts, draw_heat_map, short
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.deferred import nx, pd
from rgu_opt.support.errors import InputError, needing
from rgu_opt.terms.expression import constant_of

__all__ = [
    "bounds",
    "distribution",
    "frontier",
    "graph",
    "models",
    "occupancy",
    "policy",
    "tornado",
    "values",
]

_MOST_STATES, _MOST_ACTIONS, _MOST_NODES, _MOST_PERIODS = 30, 10, 60, 200
_MOST_BUDGETS, _MOST_BARS = 600, 60
_BLUE, _ORANGE, _GREY = "#2b6cb0", "#dd6b20", "#a0aec0"
_STYLE = {
    "text.parse_math": False,  # labels are text, whatever dollar signs they hold
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "axes.formatter.useoffset": False,
    "font.size": 10,
}


def _figure(draw: Callable[..., None]) -> Callable[..., Any]:
    subject, _, *others = inspect.signature(draw).parameters.values()
    signature = inspect.Signature([subject, *others])

    def drawn(subject: Any, /, *fields: Any, **fixed: Any) -> Any:
        signature.bind(subject, *fields, **fixed)
        with needing("plot"):
            import matplotlib
            from matplotlib.figure import Figure
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(7.5, 3.6), layout="constrained")
            draw(subject, figure.subplots(), *fields, **fixed)
        return figure

    drawn.__signature__ = signature  # type: ignore[attr-defined]
    return functools.update_wrapper(drawn, draw, ("__name__", "__doc__"), ())


def _visits(solution: Solution) -> tuple[Floats, Floats]:
    """Under the nominal kernel, and under the objective's worst."""
    if not isinstance(solution, Solution) or solution.policy is None:
        raise InputError("this plot needs a result with a policy.")
    result, shown = result_of(solution), slice(_model(solution).shown_count)
    return result.time_in_states(None)[shown], result.time_in_states(0)[shown]


def _model(solution: Solution) -> Model:
    return result_of(solution).instance.specification.model


def _pooled_policy(solution: Solution) -> Floats:
    """(states, actions): the mean over the periods, before any event."""
    assert solution.policy is not None
    if not isinstance(solution.policy, Policy):
        raise InputError("this plot needs a policy without memory. Use plot.policy.")
    model, table = _model(solution), solution.policy.to_array()
    shown = slice(model.shown_count)
    if model.horizon is None:
        return table[shown]
    deciding = np.array(
        [(~stage.terminal | stage.always_terminal)[shown] for stage in model.by_period]
    )
    table = (table[:, shown] * deciding[..., None]).sum(axis=0)
    return table / np.maximum(deciding.sum(axis=0), 1)[:, None]


def _state_axis(solution: Solution, axes: Any, weight: Floats) -> Ints:
    """The heaviest states, in the model's order. A negative weight leaves a state out."""
    states = np.sort(
        np.argsort(-weight, kind="stable")[: min(_MOST_STATES, int((weight >= 0).sum()))]
    )
    axes.set_yticks(range(len(states)), [short(_model(solution).states[s]) for s in states])
    axes.set_ylim(len(states) - 0.5, -0.5)
    axes.figure.set_figheight(1.3 + 0.26 * len(states))
    if len(states) < (weight >= 0).sum():
        axes.set_ylabel(f"the {len(states)} most visited states")
    return states


@_figure
def policy(solution: Solution, axes: Any, /, *fields: Any, **fixed: Any) -> None:
    """Each state's action probabilities. With a horizon, those of each period lie side by side.

    States with fields get a heat map. Choose its two fields, and fix others, as in `Policy.pivot`.
    A policy with memory is shown against its remaining budget.
    """
    visits, model = np.maximum(*_visits(solution)), _model(solution)
    if not isinstance(solution.policy, Policy):
        _by_budget(solution, axes)
        return
    names, where = grid_axes(result_of(solution), fields, fixed)
    try:
        if names:
            draw_heat_map(result_of(solution), axes, names, where)
            return
    except InputError:  # the fields that we chose do not tell the states apart
        if fields or fixed:
            raise
    states = _state_axis(solution, axes, np.where(model.always_terminal[: len(visits)], -1, visits))
    assert solution.policy is not None
    table = solution.policy.to_array()[..., states, :].reshape(-1, len(states), len(model.actions))
    table *= np.array([~stage.terminal[states] for stage in model.by_period])[..., None]
    periods = np.unique(np.linspace(0, len(table) - 1, _MOST_PERIODS).round().astype(int))
    width, table = len(table) / len(periods), table[periods]
    left = width * (np.arange(len(periods))[:, None, None] + table.cumsum(axis=2) - table)
    used, bars = np.flatnonzero(table.max(axis=(0, 1)) > 1e-4), []
    for color, action in enumerate(used):
        period, place = np.nonzero(table[..., action] > 1e-4)
        spans = zip(
            left[period, place, action], width * table[period, place, action], place, strict=True
        )
        corners = [
            [(x, y - 0.4), (x + w, y - 0.4), (x + w, y + 0.4), (x, y + 0.4)] for x, w, y in spans
        ]
        bars.append(
            axes.add_collection(_polygons(corners, facecolor=f"C{color % 10}", linewidth=0))
        )
        for corner in corners if len(used) > _MOST_ACTIONS and model.horizon is None else ():
            if corner[1][0] - corner[0][0] > 0.2:
                axes.text(
                    corner[0][0] + 0.01,
                    corner[0][1] + 0.4,
                    short(model.actions[action]),
                    va="center",
                    color="white",
                )
    axes.set(xlim=(0, model.horizon or 1), xlabel="probability of each action")
    if model.horizon is not None:
        ticks = range(0, model.horizon, math.ceil(model.horizon / 10))
        axes.set_xticks(np.add(ticks, 0.5), [short(model.period_labels[now]) for now in ticks])
        axes.set_xlabel(short(model.period.name) if model.period else "period")
    if len(used) <= _MOST_ACTIONS:
        axes.figure.legend(bars, [short(model.actions[a]) for a in used], loc="outside right upper")


def _by_budget(solution: Solution, axes: Any) -> None:
    """A bar for each state, with the remaining budget along it and the actions' shares across."""
    name, lines = budget_lines(result_of(solution), _MOST_STATES)
    budgets, drawn = (
        np.concatenate([line.budgets for line in lines] or [np.zeros(1)]),
        dict[str, Any](),
    )
    least, actions = (float(np.ptp(budgets)) or 1.0) / 400, _model(solution).actions
    for height, line in enumerate(lines):
        shown = np.unique(np.linspace(0, len(line.budgets) - 1, _MOST_BUDGETS).round().astype(int))
        shown = np.r_[0, shown, -1]
        places, shares = line.budgets[shown], line.shares[shown]
        places[[0, -1]] += -least, least
        tops = height - 0.4 + 0.8 * shares.cumsum(axis=1)
        for action, share, top in zip(line.actions, shares.T, tops.T, strict=True):
            if share.max() > 1e-4:
                color = f"C{actions.index(action) % 10}"
                drawn[action] = axes.fill_between(
                    places, top - 0.8 * share, top, color=color, linewidth=0
                )
    axes.set_yticks(range(len(lines)), [short(line.state) for line in lines])
    axes.set(ylim=(max(len(lines), 1) - 0.5, -0.5), xlabel=name or NO_MEMORY)
    axes.xaxis.set_tick_params(bottom=np.ptp(budgets) > 0, labelbottom=np.ptp(budgets) > 0)
    axes.figure.set_figheight(1.3 + 0.26 * len(lines))
    axes.figure.legend(list(drawn.values()), list(map(short, drawn)), loc="outside right upper")


def _polygons(corners: Any, **style: Any) -> Any:
    from matplotlib.collections import PolyCollection

    return PolyCollection(corners, **style)


@_figure
def values(solution: Solution, axes: Any, /, *fields: Any, goal: Any = None, **fixed: Any) -> None:
    """A heat map of `Solution.values`. Choose its two fields, and fix others, as in `policy`."""
    _visits(solution)
    found, states = solution.values(goal), _model(solution).states
    names, where = grid_axes(result_of(solution), fields, fixed)
    state, period = (unused_name(name, states.fields) for name in ("state", "period"))
    labels, table = found.index.get_level_values(-1), pd.DataFrame()
    places = list(map(states.index, labels))
    for name, field_values in {state: states.texts, **states.fields}.items():
        table[name] = pd.Series([field_values[place] for place in places], dtype=object)
    if found.index.nlevels > 1:
        table[period] = found.index.get_level_values(0)
        where = where if names or period in fixed else {period: table[period][0]} | fixed
    table[amount := unused_name("value", table)] = found.to_numpy()
    names = names or [state]
    if (
        table.dropna(subset=[name for name in names if name in table])
        .duplicated([name for name in (*names, *where) if name in table])
        .any()
    ):
        raise InputError('these fields do not tell the states apart. Draw against "state".')
    draw_amounts(axes, table, amount, names, where or fixed)


@_figure
def occupancy(solution: Solution, axes: Any, /, *fields: Any, **fixed: Any) -> None:
    """The time spent in each state, under the nominal and the worst kernel.

    With one or two fields, it is a heat map under the worst kernel, summed over the other fields.
    """
    nominal, worst = _visits(solution)
    if fields or fixed:
        draw_amounts(axes, solution.occupancy("worst"), "occupancy", list(map(str, fields)), fixed)
        return
    states = _state_axis(solution, axes, np.maximum(nominal, worst))
    axes.barh(np.arange(len(states)) - 0.2, nominal[states], 0.4, color=_GREY, label="nominal")
    axes.barh(np.arange(len(states)) + 0.2, worst[states], 0.4, color=_ORANGE, label="worst case")
    axes.set_xlabel(result_of(solution).instance.model.criterion.occupancy_words)
    axes.figure.legend(loc="outside right upper")


@_figure
def distribution(solution: Solution, axes: Any, /, total: Any = None) -> None:
    """The law of a run's total, nominal and worst, as in `Solution.distribution`.

    If the problem has a tail of that total, the tail is marked, under its goal's worst case.
    """
    result = result_of(solution)
    result.goal_place(None)
    total = chosen_total(result, total)
    signals = signals_and_discount(total, _model(solution))[0]
    tails = [
        tail for tail in tails_of(result) if abs(multiple_of(tail[2].arguments[0], signals)) == 1
    ]
    laws = [("nominal", _GREY, total_law(result, total, None))]
    if not result.instance.unambiguous:
        laws.append(("worst case", _ORANGE, total_law(result, total, tails[0][0] if tails else 0)))
    low, high = (
        f(law.quantile(level) for *_, law in laws) for f, level in ((min, 1e-4), (max, 1 - 1e-4))
    )
    values = np.unique(np.concatenate([law.values for *_, law in laws]).clip(low, high))
    width = max(np.diff(values).min(initial=np.inf), 0.0) if len(values) > 1 else 1.0
    width *= math.ceil((high - low) / _MOST_BARS / width) or 1
    edges = low + width * (np.arange(round((high - low) / width) + 2) - 0.5)
    for label, color, law in laws:
        heights = np.histogram(law.values.clip(low, high), edges, weights=100 * law.chances)[0]
        axes.stairs(heights, edges, fill=True, alpha=0.6, color=color, label=label)
    for _, weight, atom in tails[:1]:
        (inner, number, kind), law = atom.arguments, laws[-1][2]
        sign = multiple_of(inner, signals)
        begins = sign * (number - constant_of(inner)) + constant_of(total)
        if kind in ("cvar", "quantile"):
            is_flipped = (sign < 0) != (kind == "cvar" and weight > 0)
            begins = law.quantile(1 - number if is_flipped else number)
        end = edges[-1] if sign * weight > 0 else edges[0]
        axes.axvspan(begins, end, color=_BLUE, alpha=0.12, linewidth=0, label="the tail")
        axes.axvline(begins, color=_BLUE, linestyle="--")
    axes.set(xlabel=short(str(total)), ylabel="% of runs")
    axes.figure.legend(loc="outside right upper")


@_figure
def models(solution: Solution, axes: Any, /, others: Any = None) -> None:
    """The spread of each goal over the models, or over `others`, as in `Solution.by_model`."""
    _visits(solution)
    (weights, table), figure = weights_and_levels(result_of(solution), others), axes.figure
    stated = result_of(solution).instance.specification.constraints
    figure.delaxes(axes)
    figure.set_figheight(0.6 + 2.0 * table.shape[1])
    for panel, name in zip(
        figure.subplots(table.shape[1], squeeze=False)[:, 0], table, strict=True
    ):
        order = np.argsort(levels := table[name].to_numpy())
        shares = 100 * np.r_[0, np.cumsum(weights[order])]
        panel.step(levels[np.r_[order[0], order]], shares, where="post", color=_BLUE)
        for limit in (
            given.limit for given in stated if name == (given.name or str(given.subject))
        ):
            panel.axvline(limit, color=_ORANGE, linestyle="--", label="limit")
            panel.legend(loc="lower right")
        panel.set(xlabel=short(name), ylabel="% of models at or below", ylim=(0, 103))


@_figure
def frontier(points: pd.DataFrame, axes: Any) -> None:
    """The table from `sweep`. The optimum lies between the value and the bound."""
    if not {"status", "value", "bound", "nominal"} <= set(getattr(points, "columns", ())):
        raise InputError("the frontier is the table that sweep returns.")
    points = points.sort_values(over := points.columns[0])
    axes.fill_between(
        points[over], points.value, points.bound, color=_BLUE, alpha=0.15, linewidth=0
    )
    axes.plot(points[over], points.value, "o-", color=_BLUE, label="guaranteed")
    axes.plot(points[over], points.bound, ":", color=_BLUE, label="best possible")
    axes.plot(points[over], points.nominal, ".--", color=_GREY, label="if the model is exact")
    if "held_out" in points:
        axes.plot(points[over], points["held_out"], "s-", color=_ORANGE, label="on held-out data")
    for status, marker in (("infeasible", "x"), ("unknown", "|"), ("error", "+")):
        if len(at := points[over][points.status == status]):
            where = axes.get_xaxis_transform()
            axes.plot(
                at, np.full(len(at), 0.04), marker, color=_ORANGE, transform=where, label=status
            )
    axes.set(xlabel=over, ylabel=points.attrs.get("objective", "value")[:45])
    axes.figure.legend(loc="outside right upper")


@_figure
def bounds(solution: Solution, axes: Any) -> None:
    """The value and the bound against time; for a gradient method, the worst level found."""
    history = solution.history
    for column, label, color in (
        ("value", "guaranteed", _BLUE),
        ("worst_found", "worst found", _BLUE),
        ("bound", "best possible", _ORANGE),
    ):
        if column in history and history[column].notna().any():
            axes.plot(
                history.seconds,
                history[column],
                ".-",
                drawstyle="steps-post",
                color=color,
                label=label,
            )
    axes.set(xlabel="seconds", ylabel=result_of(solution).instance.statement[0][:45])
    if axes.lines:
        axes.figure.legend(loc="outside right upper")


@_figure
def graph(subject: Solution | MDP, axes: Any) -> None:
    """The states and moves of a model, or those of a policy under the nominal kernel."""

    model = model_of(subject) if isinstance(subject, MDP) else _model(subject)
    visits, played = np.full(model.state_count, 1 / model.state_count), model.uniform_policy()
    if isinstance(subject, Solution):
        visits = _visits(subject)[0]
        played = _pooled_policy(subject)[model.row_state, model.row_action]
    shown = np.sort(np.argsort(-visits, kind="stable")[:_MOST_NODES])
    origin, flow = model.row_state[model.entry_row], played[model.entry_row] * model.probability
    drawn = (
        np.isin(origin, shown)
        & np.isin(model.successor, shown)
        & (flow > 1e-3)
        & (origin != model.successor)
    )
    moves = nx.DiGraph()
    moves.add_nodes_from(shown.tolist())
    for start, end, mass in zip(
        origin[drawn].tolist(), model.successor[drawn].tolist(), flow[drawn], strict=True
    ):
        moves.add_edge(start, end, mass=mass + moves.get_edge_data(start, end, {"mass": 0})["mass"])
    places = (
        nx.circular_layout(moves)
        if len(shown) <= 12
        else nx.kamada_kawai_layout(moves.to_undirected())
    )
    sizes = (0.15 + visits[shown] / (visits.max() or 1)) * (1500 if len(shown) <= 12 else 400)
    widths = [0.4 + 3 * mass for *_, mass in moves.edges(data="mass")]
    nx.draw_networkx_nodes(moves, places, ax=axes, node_size=sizes, node_color="#bee3f8")
    nx.draw_networkx_edges(
        moves,
        places,
        ax=axes,
        width=widths,
        edge_color=_GREY,
        node_size=sizes,
        connectionstyle="arc3,rad=0.12",
    )
    nx.draw_networkx_labels(
        moves, places, {s: short(model.states[s]) for s in moves}, ax=axes, font_size=9
    )
    axes.figure.set_figheight(4.5)
    axes.margins(0.1)
    axes.set_axis_off()
    if len(shown) < model.state_count:
        axes.set_title(f"{len(shown)} of {model.state_count:,} states")


@_figure
def tornado(solution: Solution, axes: Any, /, goal: int | str | None = None) -> None:
    """How far each parameter's range moves the objective, or a constraint by name or position."""
    table, place = solution.sensitivity(), result_of(solution).goal_place(goal)
    name, nominal = list(table.attrs["nominal"].items())[
        min(place, len(table.attrs["nominal"]) - 1)
    ]
    ends = table[[f"{name}, at low", f"{name}, at high"]]
    ends = ends.iloc[np.argsort(np.ptp(ends.to_numpy(), axis=1))[-_MOST_STATES:]]
    for column, label in zip(ends, ("at its low end", "at its high end"), strict=True):
        axes.barh(range(len(ends)), ends[column] - nominal, left=nominal, label=label, alpha=0.8)
    titles = (f"{short(k)}: {table.low[k]:.4g} to {table.high[k]:.4g}" for k in ends.index)
    axes.set_yticks(range(len(ends)), list(titles))
    axes.axvline(nominal, color="black", linewidth=0.8)
    axes.set_xlabel(f"{short(name)}, with the other parameters nominal")
    axes.use_sticky_edges = False
    axes.figure.set_figheight(1.6 + 0.32 * len(ends))
    axes.figure.legend(loc="outside upper center", ncols=2)
