"""Replays a branch-and-bound tree. docs/global-solver.md derives the bound.

At a node, each strategy i of nature has values v_i, and each cut a price y >= 0. Every policy of
the node that reaches the cutoff then satisfies

    0 >= sum of v_i . source - y . limits + strategies * (least reduced cost of any column).

So the node is empty if the right side is positive. The same inequality tightens a share's range.
This is weak duality, and needs no optimal dual (Neumaier and Shcherbina, Safe Bounds in Linear and
Mixed-Integer Linear Programming, 2004).

A *point* is a vertex of a cell, and a column is a point with each share at an end of its range. A
stored dual holds the v_i, and then -y. The file calls a strategy a "scenario", and the perturbation
"spill". Its "level" is the tree's first cutoff, from which the objective's cuts are measured.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.checker.arithmetic import UNDERFLOW, distributions, double, step_rounding
from rgu_opt.checker.cells import cell_vertices
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.steps import Cost, RepairedKernel
from rgu_opt.checker.walk import leaves
from rgu_opt.policies.policy import nth_actions
from rgu_opt.support.arrays import EPSILON, Bools, Floats, spread, sums
from rgu_opt.terms.linear import steps_less

_MOST_CELLS, _LARGEST_KEY, _MOST_STRATEGIES, _MOST_CUTS = 64, 2**20, 64, 4096
# Of a reduced cost's terms. In exact mode, doubles only pick the columns within this of the least.
_DOUBT = 1e-10


class _ReplayedStrategy(NamedTuple):
    played: list[RepairedKernel]  # per cell
    kernels: Any  # their probabilities: (cells, entries)
    moves: Any  # (points, states), in doubles: discount * P - I


class _ReplayedCut(NamedTuple):
    strategy: int
    costs: Any  # (cells, rows)
    at_points: Floats
    right: Any
    against_cutoff: Any  # the derivative of `right` in the cutoff
    size: float  # of the terms that went into `costs` and `right`


@dataclass(frozen=True)
class _ReplayedNode:
    """Its policies are those of the allowed cells whose shares lie in the ranges."""

    strategies: tuple[_ReplayedStrategy, ...]
    cuts: tuple[_ReplayedCut, ...]
    low: Floats  # (strategies, states)
    high: Floats
    allowed: Bools  # per point
    bound: Any


class TreeReplay:
    """Goes through the tree's steps in order, and finds the least bound of its leaves."""

    def __init__(self, context: CheckContext, proof: Field) -> None:
        self._context, self._proof, model, convert = context, proof, context.model, context.convert
        perturbation, self._level, self._cutoff = (
            proof["spill"].number(),
            *(proof[key].number_or_none() for key in ("level", "cutoff")),
        )
        if not 0 <= perturbation < 1 or (self._level is None) != (self._cutoff is None):
            proof.malformed(
                "a tree with a spill in [0, 1), and both a level and a cutoff or neither"
            )
        self._perturbation, self.size = convert(perturbation), abs(self._cutoff or 0.0)
        self._inflow = context.flow.source
        if perturbation:
            if context.in_differences:
                proof.malformed("a tree without a spill, as there is no discount or horizon")
            self._inflow = self._inflow + self._perturbation * (
                context.flow.uniform_source() - self._inflow
            )
        # An average has no source. That its occupancy sums to 1 joins the first state's equation.
        self._restart = int(context.flow.kind == "average")
        self._inflow = self._inflow + self._restart * (np.arange(model.state_count) == 0)
        self._unit_mass = model.criterion.unit_mass
        self._mass = 1 if self._unit_mass else self._most_steps(proof["mass"])
        self._read_cells()

    def _most_steps(self, field: Field) -> Any:
        """Expected, of any policy that the tree follows, under any kernel.

        One step per action bounds the total of (1 - weight * a goal's tangent) for all policies at
        once, and the tangent's own total is within the goal's limit.
        """
        context, model, goals = self._context, self._context.model, self._context.instance.goals
        goal, weight = (
            field["goal"].index(len(goals), self._cutoff is None),
            field["weight"].number(),
        )
        if weight < 0:
            raise Rejected("the limit on steps has a negative weight")
        function = context.function(goal)
        paid = function.tangent(field["contact"].numbers(function.dual_size))
        cost, values = context.cost(steps_less(paid, weight)), context.values(field["values"])
        for pure, entry in zip(
            nth_actions(model), field["multipliers"].items(model.most_actions), strict=True
        ):
            proved = context.upper_bound(
                cost, context.convert(pure), values, context.multipliers(entry)
            )
            if proved.bound == math.inf:
                raise Rejected("the limit on steps is not proved")
        limit = context.convert(weight) * context.convert(
            goals[goal].allowed if goal else self._cutoff
        )
        return max(
            proved.bound + limit + context.arithmetic.error(abs(proved.bound) + abs(limit)), 0
        )

    def _read_cells(self) -> None:
        model, keys = self._context.model, self._proof.get("keys")
        if keys is None and not self._context.instance.deterministic:
            raise Rejected("the tree covers deterministic policies only")
        self._points: list[tuple[int, int, tuple[int, ...]]] = []  # state, cell, vertex
        for state, state_keys in enumerate(
            [None] * model.state_count if keys is None else keys.items(model.state_count)
        ):
            size = len(model.rows_of(state))
            if state_keys is None:
                self._points += [
                    (state, a, tuple(int(a == b) for b in range(size))) for a in range(size)
                ]
                continue
            planes = [key.indices(_LARGEST_KEY, size, -_LARGEST_KEY).tolist() for key in state_keys]
            if not 0 < len(planes) <= _MOST_CELLS:
                state_keys.malformed(f"from 1 to {_MOST_CELLS} cells")
            self._points += [
                (state, k, ray) for k in range(len(planes)) for ray in cell_vertices(planes, k)
            ]
        self._state, self._cell = np.array([point[:2] for point in self._points]).T
        self._slots, self._pure = (
            self._proof["cells"].index(
                max(_MOST_CELLS, model.most_actions) + 1, int(self._cell.max()) + 1
            ),
            keys is None,
        )
        triples = [
            (share / sum(ray), place, cell * model.row_count + model.state_start[state] + action)
            for place, (state, cell, ray) in enumerate(self._points)
            for action, share in enumerate(ray)
        ]
        data, *where = zip(*triples, strict=True)
        self._plays = sparse.csr_array(
            (data, where), shape=(len(self._points), self._slots * model.row_count)
        )

    def bound(self) -> Any:
        nothing = np.empty((0, self._context.model.state_count))
        allowed = np.ones(len(self._points), dtype=bool)
        root = _ReplayedNode((), (), nothing, nothing, allowed, -math.inf)
        replays = {  # by the step's name in the file
            "scenario": self._add_strategy,
            "cut": self._add_cut,
            "keep": self._keep_cuts,
            "narrow": self._tighten,
            "floor": self._dual_bound,
            "share": self._split_share,
            "cells": self._split_cells,
        }
        least = min(node.bound for node, _ in leaves(self._proof["steps"], root, replays))
        if self._cutoff is None:
            return math.inf if least == math.inf else -math.inf
        return min(least, self._cutoff)

    def _add_strategy(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        context, model = self._context, self._context.model
        if len(node.strategies) == _MOST_STRATEGIES:
            step.malformed(f"one of at most {_MOST_STRATEGIES} scenarios")
        played = list(map(context.kernel, step[1].items(self._slots)))
        kernels = np.array([kernel.probability for kernel in played])
        rows = np.arange(self._slots)[:, None] * model.row_count + model.entry_row
        where = rows.ravel(), np.tile(model.successor, self._slots)
        shape = self._plays.shape[1], model.state_count
        carried = double(kernels) * model.criterion.carried_to(model.successor)
        moves = self._plays @ sparse.csr_array((carried.ravel(), where), shape=shape)
        moves -= sparse.eye_array(model.state_count, format="csr")[self._state]
        ones = np.ones(model.state_count)
        low, high = (
            np.vstack((node.low, ones * (not node.strategies))),
            np.vstack((node.high, ones)),
        )
        return [
            replace(
                node,
                strategies=(*node.strategies, _ReplayedStrategy(played, kernels, moves)),
                low=low,
                high=high,
            )
        ]

    def _add_cut(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        context, model, goals = self._context, self._context.model, self._context.instance.goals
        strategy, goal = (
            step[1].index(len(node.strategies)),
            step[2].index(len(goals), self._level is None),
        )
        function, unit = context.function(goal), context.convert(step[4].number())
        if not 1e-130 < unit < 1e130:
            raise Rejected("a cut has a unit that is not positive, or of an extreme size")
        cost = context.cost(function.tangent(step[3].numbers(function.dual_size)))
        if not self._unit_mass:  # no constant can be spread over the steps
            limit = context.convert(goals[goal].allowed if goal else self._cutoff)
            costs = (
                cost.row + sums(node.strategies[strategy].kernels * cost.entry, model.row_start)
            ) / unit
            terms = (
                np.abs(cost.row).max() + np.abs(cost.entry).max() + abs(limit) + abs(cost.constant)
            )
            right, size = (limit - cost.constant) / unit, float(terms / unit)
            return self._with_cut(node, strategy, costs, right, (goal == 0) / unit, size)
        if len(step.data) > 6:
            costs, costliest = self._capped_advantages(cost, node.strategies[strategy], step[6])
            terms = 0
        else:
            moving = sums(node.strategies[strategy].kernels * cost.entry, model.row_start)
            costs = cost.row + cost.constant + moving
            costliest = (spread(cost.row, model.row_start) + cost.entry).max() + cost.constant
            terms = abs(cost.constant)
        if cost.entropy and not self._pure:  # Gibbs: sum p log p >= sum p log q
            anchors = np.maximum(step[5].unpacked(self._slots, model.row_count), 1e-100)
            costs = costs + cost.entropy * np.log(distributions(anchors, model.state_start))
        limit = context.convert(goals[goal].allowed if goal else self._level)
        terms += np.abs(costs).max() + abs(limit) + abs(self._perturbation * costliest)
        costs = (costs - limit - self._perturbation * (costliest - limit)) / unit
        slope = (1 - self._perturbation) / unit * (goal == 0)
        right = 0 if goal else slope * (context.convert(self._cutoff) - limit)
        size = float(terms / unit + abs(right))
        return self._with_cut(node, strategy, costs, right, slope, size)

    def _with_cut(
        self, node: _ReplayedNode, strategy: int, costs: Any, right: Any, slope: Any, size: float
    ) -> list[_ReplayedNode]:
        cut = _ReplayedCut(strategy, costs, self._plays @ double(costs).ravel(), right, slope, size)
        return [replace(node, cuts=(*node.cuts, cut))]

    def _capped_advantages(
        self, cost: Cost, strategy: _ReplayedStrategy, field: Field
    ) -> tuple[Any, Any]:
        """Costs of ordinary size that total no more than `cost`, and the largest of them.

        For any values h, the flow equations make the total of c equal to source . h
        plus the total of the advantages c + discount P h - h. Capping those only lowers it.
        """
        context = self._context
        values, cap = context.values(field["values"]), context.convert(field["cap"].number())
        ahead = np.array([context.advantages(cost, kernel, values) for kernel in strategy.played])
        used = self._plays.sum(axis=0).reshape(ahead.shape) > 0
        advantages = np.minimum(np.where(used, ahead, 0), cap)
        terms = np.r_[context.flow.source * values, cost.constant]
        base = terms.sum() - context.arithmetic.error(np.abs(terms).sum())
        return base + advantages, base + cap

    def _keep_cuts(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        return [replace(node, cuts=tuple(node.cuts[k] for k in step[1].indices(len(node.cuts))))]

    def _split_share(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        at = step[2].index(len(node.strategies), 1), step[1].index(node.low.shape[1])
        low, high = node.low.copy(), node.high.copy()
        low[at] = high[at] = np.clip(step[3].number(), low[at], high[at])
        return [replace(node, high=high), replace(node, low=low)]

    def _split_cells(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        here = self._state == step[1].index(node.low.shape[1])
        first = np.isin(self._cell, step[2].indices(self._slots))
        return [replace(node, allowed=node.allowed & ~(here & gone)) for gone in (~first, first)]

    def _duals(self, node: _ReplayedNode, field: Field, count: int) -> Floats:
        if not node.strategies or len(node.cuts) > _MOST_CUTS:
            field.malformed(f"after a scenario, and at most {_MOST_CUTS:,} cuts")
        duals = field.unpacked(count, node.low.size + len(node.cuts))
        duals[:, node.low.size :] = np.minimum(duals[:, node.low.size :], 0.0)
        return duals

    def _dual_bound(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        (dual,) = self._duals(node, step[1], 1)
        height = self._least(node, dual, None)
        convert = self._context.convert
        prices = -convert(dual[node.low.size :])
        weight = sum(
            price * cut.against_cutoff for price, cut in zip(prices, node.cuts, strict=True)
        )
        bound = math.inf if height > 0 else -math.inf
        if self._cutoff is not None and math.isfinite(height) and UNDERFLOW < weight < math.inf:
            size = np.abs(dual).max() - dual[node.low.size :] @ [cut.size for cut in node.cuts]
            self.size = max(self.size, float(min(convert(size) / weight, 1e200)))
            if height <= 0:
                bound = convert(self._cutoff) + height / weight
                bound -= self._context.doubt(EPSILON * abs(self._cutoff))
        return [replace(node, bound=max(node.bound, bound))]

    def _tighten(self, node: _ReplayedNode, step: Field) -> list[_ReplayedNode]:
        node = replace(node, low=node.low.copy(), high=node.high.copy())
        states = step[1].indices(node.low.shape[1])
        strategies = step[2].indices(len(node.strategies), len(states), 1)
        signs, levels = step[3].indices(2, len(states), -1), step[4].numbers(len(states))
        duals = self._duals(node, step[5], len(states))
        for state, strategy, sign, level, dual in zip(
            states, strategies, signs.tolist(), levels, duals, strict=True
        ):
            if sign == 0 or not self._least(node, dual, (state, strategy, sign, level)) >= 0:
                name = self._context.model.states[state]
                raise Rejected(f"{step.path} does not prove its range for state {name!r}")
            tightened = np.clip(level, node.low[strategy, state], node.high[strategy, state])
            (node.low if sign > 0 else node.high)[strategy, state] = tightened
        return [node]

    def _least(
        self, node: _ReplayedNode, dual: Floats, share: tuple[int, int, int, float] | None
    ) -> Any:
        """A lower bound on sign * (x_i - level * (x_0 + ... + x_i)) in the share's state.

        Without a share, a lower bound on 0. Each strategy's occupancy sums to 1, or else to
        at most the limit on steps.
        """
        count, convert = len(node.strategies), self._context.convert
        values, prices = dual[: node.low.size].reshape(count, -1), -dual[node.low.size :]
        reduced = np.array(
            [
                strategy.moves @ value
                for strategy, value in zip(node.strategies, values, strict=True)
            ]
        )
        reduced -= self._restart * values[:, :1]
        size = (2 + self._restart) * np.abs(values).max() + (share is not None)
        for cut, price in zip(node.cuts, prices, strict=True):
            if price:
                reduced[cut.strategy] += price * cut.at_points
                size += price * cut.size
        if share is not None:
            reduced[:, self._state == share[0]] += _share_costs(share, count, float)[:, None]
        costs = np.where(
            node.allowed,
            _at_best_shares(reduced, node.low[:, self._state], node.high[:, self._state]),
            np.inf,
        )
        if not (math.isfinite(least := costs.min()) and size < math.inf):
            return math.inf if not node.allowed.any() else -math.inf
        values, prices = convert(values), convert(prices)
        if self._context.exact:
            close = np.flatnonzero(costs <= least + _DOUBT * size + UNDERFLOW).tolist()
            least = min(self._exact_cost(node, values, prices, share, point) for point in close)
        rate = 2 * step_rounding(self._context.model) + EPSILON * (len(node.cuts) + count)
        least -= self._context.doubt(rate * size)
        if not self._unit_mass:
            least = self._mass * min(least, 0) - self._context.doubt(rate * size)
        rights = sum(price * cut.right for price, cut in zip(prices, node.cuts, strict=True))
        return (values * self._inflow).sum() - rights + count * least

    def _exact_cost(
        self, node: _ReplayedNode, values: Any, prices: Any, share: Any, point: int
    ) -> Any:
        context, model, (state, cell, ray) = self._context, self._context.model, self._points[point]
        policy, entries = (
            np.array([Fraction(share, sum(ray)) for share in ray]),
            model.entries_of(state),
        )
        played, reduced = (
            spread(policy, model.local_start(state)),
            -values[:, state] - self._restart * values[:, 0],
        )
        for place, strategy in enumerate(node.strategies):
            flow = played * strategy.kernels[cell, entries]
            reduced[place] += (
                flow * (context.flow.carry * values[place])[model.successor[entries]]
            ).sum()
        for cut, price in zip(node.cuts, prices, strict=True):
            if price:
                reduced[cut.strategy] += (
                    price * (policy * cut.costs[cell, model.rows_of(state)]).sum()
                )
        if share is not None and share[0] == state:
            reduced += _share_costs(share, len(reduced), Fraction)
        return _at_best_shares(
            reduced, context.convert(node.low[:, state]), context.convert(node.high[:, state])
        )


def _share_costs(share: tuple[int, int, int, float], count: int, number: Any) -> Any:
    _, strategy, sign, level = share
    return np.array(
        [sign * (int(k == strategy) - number(level)) * int(k <= strategy) for k in range(count)]
    )


def _at_best_shares(reduced: Any, low: Any, high: Any) -> Any:
    """The cost of a unit of pooled occupancy is linear in each share, so least at its ends."""
    cost = reduced[0]
    for strategy in range(1, len(reduced)):
        rise = reduced[strategy] - cost
        cost = cost + np.minimum(low[strategy] * rise, high[strategy] * rise)
    return cost
