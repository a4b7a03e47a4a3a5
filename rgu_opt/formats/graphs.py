"""To and from networkx."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.formats.columns import check_signal_names
from rgu_opt.formats.frames import transition_frame
from rgu_opt.model.checks import number
from rgu_opt.model.identity import label_of
from rgu_opt.model.mdp import Model
from rgu_opt.support.deferred import nx, pd
from rgu_opt.support.errors import InputError


def graph_of(model: Model) -> nx.MultiDiGraph:
    """Return a graph with a node for each state and an edge for each transition."""
    graph = nx.MultiDiGraph(discount=model.discount)
    if model.horizon is not None:
        graph.graph |= {"horizon": model.horizon, "period": model.period and model.period.name}
    if model.period is not None:
        graph.graph["periods"] = model.period_labels.texts
    for state, start, end in zip(
        model.states, model.initial.tolist(), model.always_terminal.tolist(), strict=True
    ):
        graph.add_node(state, terminal=end, **({"initial": start} if model.initial_stated else {}))
    lines = transition_frame(model).to_dict("records")
    graph.add_edges_from((line.pop("state"), line.pop("next_state"), line) for line in lines)
    return graph


def _possible_moves(model: Model) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(range(model.state_count))
    for stage in model.distinct_stages:
        possible = stage.probability > 0 if stage.upper is None else stage.upper > 0
        ends = stage.entry_state[possible].tolist(), stage.successor[possible].tolist()
        graph.add_edges_from(zip(*ends, strict=True))
    return graph


def unreachable_states(model: Model) -> list[Any]:
    """List the states to which no policy leads from the start."""
    layers = nx.bfs_layers(_possible_moves(model), np.flatnonzero(model.initial).tolist())
    reached = {state for layer in layers for state in layer}
    return [name for state, name in enumerate(model.states.as_given) if state not in reached]


def closed_classes(model: Model) -> list[list[Any]]:
    """List the smallest sets of states that no action leaves."""
    classes = sorted(map(sorted, nx.attracting_components(_possible_moves(model))))
    return [[model.states.as_given[state] for state in members] for members in classes]


def table_of(graph: Any, slip: float | str, terminal: list[str]) -> pd.DataFrame:
    """Turn a graph into a transition table."""
    if not isinstance(graph, nx.Graph) or not graph.number_of_edges():
        raise InputError("from_networkx takes a networkx graph with at least one edge.")
    if len(set(map(label_of, graph))) < len(graph):
        raise InputError("two nodes have the same text, as 1 and '1' do. Rename one.")
    if any("probability" in data or "lower" in data for *_, data in graph.edges(data=True)):
        if not graph.is_directed() or slip != 0:
            raise InputError("edges with probabilities must be directed, and take no slip.")
        edges = graph.edges(data=True)
        table = pd.DataFrame(
            {**data, "state": label_of(u), "next_state": label_of(v)} for u, v, data in edges
        )
        name, order = graph.graph.get("period"), graph.graph.get("periods")
        if name in table and order and table[name].isin(order).all():
            table[name] = pd.Categorical(table[name], order, ordered=True)
        return table
    return pd.DataFrame(_routes(graph, slip, terminal))


def _numeric(attributes: Iterator[dict[str, Any]], *ignored: object) -> list[str]:
    names = (name for data in attributes for name, value in data.items() if isinstance(value, Real))
    return [name for name in dict.fromkeys(names) if name not in ignored]


def _routes(graph: Any, slip: float | str, terminal: list[str]) -> Iterator[dict[str, Any]]:
    """An action is an edge, whose numbers it pays. A node's numbers are paid on arrival."""
    of_edges = _numeric((data for *_, data in graph.edges(data=True)), slip, "action")
    of_nodes = _numeric((data for _, data in graph.nodes(data=True)), "terminal", "initial")
    check_signal_names(
        name for name in (*of_edges, *of_nodes) if name not in ("count", "terminated")
    )
    for node in graph:
        state, edges = label_of(node), list(graph.edges(node, data=True))
        if state in terminal:
            yield {"state": state, "action": "end", "next_state": state, "probability": 1.0}
            continue
        if not edges:
            raise InputError(f"no edge leaves node {state!r}. Add one, or declare it terminal.")
        names = [label_of(data.get("action", f"to {label_of(v)}")) for _, v, data in edges]
        for place, (_, aim, data) in enumerate(edges):
            where = f"edge {state!r} to {label_of(aim)!r}"
            chance = number(
                data.get(slip) if isinstance(slip, str) else slip, f"the slip of {where}"
            )
            if not 0 <= chance <= 1:
                raise InputError(f"the slip of {where} is {chance:g}. Write a probability.")
            action = names[place] + f" #{names[: place + 1].count(names[place])}" * (
                names.count(names[place]) > 1
            )
            paid = {name: number(data.get(name), f"{name!r} of {where}") for name in of_edges}
            others = list(dict.fromkeys(v for _, v, _ in edges if v != aim)) or [node]
            for target, mass in [(aim, 1 - chance), *((v, chance / len(others)) for v in others)]:
                arrival = {
                    n: number(graph.nodes[target].get(n, 0), f"{n!r} of node {label_of(target)!r}")
                    for n in of_nodes
                }
                signals = {n: paid.get(n, 0.0) + arrival.get(n, 0.0) for n in paid | arrival}
                yield {
                    **signals,
                    "state": state,
                    "action": action,
                    "next_state": label_of(target),
                    "probability": mass,
                }


def terminal_nodes(nodes: dict[Any, Any]) -> list[str]:
    """Any true value marks one. Files hold flags as text, and tables leave NaN for a blank."""
    false = "", "0", "0.0", "false", "no", "nan", "none", "<na>"
    flags = ((node, data.get("terminal")) for node, data in nodes.items())
    return [
        label_of(node) for node, flag in flags if str(flag).strip().lower() not in false and flag
    ]
