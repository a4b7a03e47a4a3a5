"""The first memory: a mixture of nodes in each state of the start that keeps the limits."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.policies.controller import Nodes
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces
from rgu_opt.solvers.controllers.frontier import best_nodes, frontier_of
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.solvers.heuristics.minimax import Minimax, Unknowns
from rgu_opt.support.arrays import Floats, normalised, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import optimize


class Start(NamedTuple):
    """The chance of starting in each node, and the level and the prices that this gives."""

    shares: Floats  # per node
    level: float  # of the objective. Infinite if no mixture keeps the limits
    prices: Floats  # per piece


def best_start(instance: Instance, nodes: Nodes, values: Floats, prices: Floats) -> Start:
    """Column generation, from these prices. `values` are (nodes, pieces), in the goals' units."""
    goal, states = (
        np.array([place for place, _ in linear_pieces(instance)]),
        np.flatnonzero(instance.model.initial),
    )
    sources = np.array(
        [cost.model.criterion.source()[states] for _, cost in linear_pieces(instance)]
    ).T
    constants, frontier = (
        np.array([cost.constant for _, cost in linear_pieces(instance)]),
        frontier_of(nodes, values),
    )
    minimax = Minimax([goal.risk for goal in instance.goals], goal, 0 * goal)
    limits = np.array([goal.aim - 1e-10 * abs(goal.aim) for goal in instance.goals])
    picks, columns, amounts = [], [], np.ones(1)
    for goal_weights in (*np.eye(len(goal)), prices):
        picks.append(best_nodes(frontier, states, sources * (goal_weights + 1e-12 * prices))[0])
        columns.append((sources * values[picks[-1]]).sum(axis=0) + constants)
    levels = minimax.levels(np.array(columns))
    limits[0], amounts = levels[-1, 0], np.eye(len(picks))[-1]
    sizes = 0.01 * np.maximum(np.abs(limits), 1e-3 * np.abs(levels - limits).min(axis=0))
    sizes = np.where(sizes > 0, sizes, 0.01 * np.abs(levels).max(axis=0) + 1e-100)
    for _ in range(TUNING.most_start_columns):
        unknowns = Unknowns(
            np.array(columns) - columns[len(goal)],
            np.zeros(len(picks), dtype=np.int64),
            0.0,
            np.inf,
            1.0,
        )
        if (found := minimax.solve(columns[len(goal)], unknowns, limits, sizes, Clock())) is None:
            break
        amounts, prices = np.maximum(found.amounts, 0.0), found.weights
        pick = best_nodes(frontier, states, sources * (prices + 1e-14 * prices.max()))[0]
        column, reached = (sources * values[pick]).sum(axis=0) + constants, amounts @ columns
        if prices @ (reached - column) <= 1e-9 * (prices @ np.abs(reached)):
            break
        picks, columns = [*picks, pick], [*columns, column]
    amounts = amounts / amounts.sum()
    shares = np.bincount(
        np.concatenate(picks[: len(amounts)]), np.repeat(amounts, len(states)), len(nodes)
    )
    shares[nodes.start[:-1]] += sums(shares, nodes.start) == 0
    levels = minimax.levels(amounts @ columns[: len(amounts)])
    feasible = all(
        level <= constraint.allowed
        for level, constraint in zip(levels[1:], instance.constraints, strict=True)
    )
    return Start(shares, float(levels[0]) if feasible else np.inf, prices)


def start_in_each_state(
    instance: Instance, nodes: Nodes, values: Floats, prices: Floats
) -> Floats | None:
    """Mix each state's nodes so as to keep the limits from there, unless that is very dear.

    `values` are levels per step. Each goal's level is an unknown, and each excess another.
    """
    goal, count = (
        np.array([place for place, _ in linear_pieces(instance)]),
        instance.model.state_count,
    )
    aims = np.array([cost.constant - instance.goals[k].aim for k, cost in linear_pieces(instance)])
    levels = values + aims
    units = np.array([np.abs(levels[:, goal == k]).max() or 1.0 for k in range(goal.max() + 1)])
    members = sparse.csr_array((np.ones(len(nodes)), np.arange(len(nodes)), nodes.start))
    by_piece = sparse.vstack([members.multiply(scaled) for scaled in (levels / units[goal]).T])
    excess = sparse.kron(np.eye(len(units))[goal], sparse.eye_array(count))
    weights = np.bincount(goal, prices) * units
    weights[1:] = TUNING.restart_price_range * weights[1:] + 1e-3 * weights[0]
    least = np.r_[np.zeros(len(nodes)), np.full(count, -np.inf), np.zeros(excess.shape[1] - count)]
    found = optimize.linprog(
        np.r_[np.zeros(len(nodes)), np.repeat(weights / weights.max(), count)],
        sparse.hstack([by_piece, -excess]),
        np.zeros(by_piece.shape[0]),
        sparse.hstack([members, sparse.csr_array((count, excess.shape[1]))]),
        np.ones(count),
        np.c_[least, np.full(len(least), np.inf)],
    )
    return normalised(found.x[: len(nodes)], nodes.start) if found.success else None
