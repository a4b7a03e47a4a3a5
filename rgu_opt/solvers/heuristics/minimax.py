"""The linear program over cuts: least risk of the objective, within the limits of the others.

With caps on the members' weights, a risk is the least  t + sum of cap * max(level - t, 0)  over t
(Rockafellar and Uryasev, 2000). The duals of the cuts are weights that the risks allow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.risk import Risk
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints, added_up
from rgu_opt.support.clock import Clock
from rgu_opt.support.linear_program import LinearProgram


class Unknowns(NamedTuple):
    """Unknowns that move the cuts' levels. Those of each group sum to `total`."""

    effects: Floats  # (columns, cuts)
    group: Ints
    lower: Floats | float
    upper: Floats | float
    total: float
    cost: Floats | float = 0.0  # beside the objective's risk


class Optimum(NamedTuple):
    """The program's solution, with the weights of the cuts and the prices of the goals."""

    amounts: Floats  # per column
    weights: Floats  # per cut
    prices: Floats  # per goal: the sum of its weights
    feasible: bool


class _GoalCuts(NamedTuple):
    risk: Risk
    cuts: Ints
    members: Ints
    place: Ints  # of each cut among the members
    caps: Floats


class Minimax:
    """Knows each cut's goal and model, and so how the cuts' levels make the goals' levels."""

    def __init__(self, risks: Sequence[Risk], goal: Ints, member: Ints) -> None:
        self.goal, self._goals = goal, list[_GoalCuts]()
        # Each cut is a share of a line. A mean of linear goals takes one line in all.
        self._line, self._share = np.empty(len(goal), dtype=np.int64), np.ones(len(goal))
        line_goal, excess, self._caps = list[int](), list[int](), list[tuple[int, float]]()
        for place, risk in enumerate(risks):
            cuts = np.flatnonzero(goal == place)
            members, inverse = np.unique(member[cuts], return_inverse=True)
            caps = risk.caps(members[-1] + 1)[members]
            self._goals.append(_GoalCuts(risk, cuts, members, inverse, caps))
            merged = risk.name == "mean" and len(cuts) == len(members)
            self._line[cuts] = len(line_goal) + np.arange(len(cuts)) * (not merged)
            self._share[cuts] = caps[inverse] if merged else 1.0
            line_goal += [place] * (1 if merged else len(cuts))
            if merged or risk.weights is None:
                excess += [-1] * (len(line_goal) - len(excess))
            else:
                excess += (len(self._caps) + inverse).tolist()
                self._caps += [(place, cap) for cap in caps.tolist()]
        self._line_goal, self._excess = np.array(line_goal), np.array(excess)
        self.has_choice = len(line_goal) > 1  # False: only one set of weights is allowed

    def levels(self, of_cuts: Floats) -> Floats:
        """The last axis is by cut, and becomes one by goal."""
        found = []
        for risk, cuts, members, place, caps in self._goals:
            grouped = of_cuts[..., cuts]
            if risk.weights is None:
                found.append(grouped.max(axis=-1))
                continue
            order = np.argsort(place, kind="stable")
            first = np.searchsorted(place[order], np.arange(len(members)))
            grouped = np.maximum.reduceat(grouped[..., order], first, axis=-1)
            caps = caps[order := np.argsort(-grouped, axis=-1)]
            weights = np.clip(1 - (np.cumsum(caps, axis=-1) - caps), 0, caps)
            found.append((weights * np.take_along_axis(grouped, order, -1)).sum(axis=-1))
        return np.stack(found, axis=-1)

    def worst_weights(self, of_cuts: Floats) -> Floats:
        """Those that give each goal its level. Each goal's sum to 1."""
        weights = np.zeros(len(of_cuts))
        for _, cuts, _, place, caps in self._goals:
            order = np.argsort(-of_cuts[cuts], kind="stable")
            order = order[np.sort(np.unique(place[order], return_index=True)[1])]
            caps = caps[place[order]]
            weights[cuts[order]] = np.clip(1 - (np.cumsum(caps) - caps), 0, caps)
        return weights

    def admissible(self, weights: Floats) -> Floats:
        """As the checker will move them. Where there are caps, they add up to more than enough."""
        weights = weights / (weights[self._goals[0].cuts].sum() or weights.max() or 1.0)
        weights = np.where(weights > 1e-60, np.minimum(weights, 1e60), 0.0)
        for risk, cuts, members, place, caps in self._goals:
            if risk.weights is None or not (total := weights[cuts].sum()):
                continue
            order = np.argsort(-np.bincount(place, weights[cuts]), kind="stable")
            order = order[: np.searchsorted(np.cumsum(caps[order]), 1 + 1e-9) + 1]
            weights[cuts] += 1e-30 * total * np.isin(place, order)
            masses = np.bincount(place, weights[cuts])
            used, factor = masses > 0, np.zeros(len(masses))
            factor[used] = risk.admissible(masses[used], members[used]) * total / masses[used]
            scaled = weights[cuts] * factor[place]
            weights[cuts] = np.where(scaled > 0, np.maximum(scaled, 1e-99), 0.0)
        return weights

    def solve(
        self, base: Floats, columns: Unknowns, limits: Floats, sizes: Floats, clock: Clock
    ) -> Optimum | None:
        """`limits` and `sizes` are per goal. The objective's limit is any level near its own."""
        count, goals, lines = len(columns.group), len(self._goals), len(self._line_goal)
        factor, most = self._share / sizes[self.goal], TUNING.largest_coefficient
        block = np.r_[columns.effects, [base - limits[self.goal]]].T * factor[:, None]
        block = np.clip(np.nan_to_num(added_up(self._line, block, lines)), -most, most)
        line, column = np.nonzero(block[:, :-1])
        group = np.unique(columns.group, return_inverse=True)[1]
        groups, capped = int(group.max(initial=-1)) + 1, np.flatnonzero(self._excess >= 0)
        # Then come each goal's t, its excess over its limit, and the members' excesses over t.
        t, over, excess, each = count, count + goals, count + 2 * goals, np.arange(goals)
        of_goal, caps = np.array(self._caps).reshape(-1, 2).T
        parts = [
            (block[line, column], line, column),
            (-np.ones(lines), np.arange(lines), t + self._line_goal),
            (-np.ones(len(capped)), capped, excess + self._excess[capped]),
            (np.ones(goals), lines + each, t + each),
            (-np.ones(goals), lines + each, over + each),
            (caps, lines + of_goal.astype(np.int64), excess + np.arange(len(caps))),
            (np.ones(count), lines + goals + group, np.arange(count)),
        ]
        data, *places = map(np.concatenate, zip(*parts, strict=True))
        cost, lower, upper = np.zeros((3, excess + len(caps)))
        cost[:t], cost[over], cost[over + 1 : excess] = columns.cost / sizes[0], 1.0, TUNING.penalty
        lower[:t], lower[t : over + 1], upper[:t], upper[t:] = (
            columns.lower,
            -np.inf,
            columns.upper,
            np.inf,
        )
        program, totals = LinearProgram(), np.full(groups, columns.total)
        program.add_columns(cost, lower, upper)
        matrix = sparse.csr_array((data, tuple(places)), (lines + goals + groups, len(cost)))
        ends = (
            np.r_[np.full(lines + goals, -np.inf), totals],
            np.r_[-block[:, -1], np.zeros(goals), totals],
        )
        program.add_rows(matrix, *ends)
        if (found := program.solve(clock)) is None:
            return None
        weights = np.maximum(-found.dual[self._line], 0.0) * factor * sizes[0]
        feasible = not (found.primal[over + 1 : excess] > 1e-9).any()
        return Optimum(found.primal[:count], weights, np.bincount(self.goal, weights), feasible)
