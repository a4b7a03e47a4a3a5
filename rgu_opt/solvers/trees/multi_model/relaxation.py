"""The bound of one node: the weights that make `checker/model_tree.py` prove most.

At given weights each flow finds its best policy. Its occupancy is a column of a linear program,
whose duals are the next weights (Dantzig and Wolfe, 1960). The program also has a column for each
vertex of a state, with what the flows lose there on the visits that every policy makes.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.lookahead import Explored, Explorer
from rgu_opt.checker.batch import Levels
from rgu_opt.checker.lookahead import loss_at
from rgu_opt.policies.cells import CellVertices, Ties
from rgu_opt.proofs.tree import WeightedBound, Weighting
from rgu_opt.solvers.heuristics.minimax import Unknowns
from rgu_opt.solvers.trees.multi_model.cuts import Cuts, KernelCut
from rgu_opt.solvers.trees.multi_model.members import Members
from rgu_opt.solvers.trees.multi_model.settings import TUNING
from rgu_opt.support.arrays import Floats, added_up, minima, normalised, owners, pure_at, sums
from rgu_opt.support.clock import Clock

_ROUNDING = 1e-12  # of the terms of a bound, which the checker adds up in another order
_NO_BRANCHES = 1e100  # as a threshold for looking ahead
_SURE = 1 - 1e-6  # of a loss


class _Priced(NamedTuple):
    """At some weights. Each flow's costs are divided by its mass."""

    weights: Floats
    mass: Floats  # per flow
    levels: Levels
    floor: float  # the bound without the loss
    bound: float


class Relaxation:
    """Bounds one node, by letting each listed kernel have a policy of its own there."""

    def __init__(
        self,
        members: Members,
        vertices: CellVertices,
        ties: Ties,
        cuts: Cuts,
        known: dict[KernelCut, float],
    ) -> None:
        """`known` has weights to start from."""
        self._members, self.vertices, self.ties, self.cuts = members, vertices, ties, cuts
        self._model, self._owner = members.instance.model, owners(vertices.state_start)
        self._columns: list[Floats] = []  # occupancies, (rows, flows)
        self._shares: Floats | None = None  # of those, (columns, flows)
        self._solved: tuple[Floats, Levels] | None = None
        self._of_cuts: tuple[Levels, Floats] | None = None
        size = len(members.listed.moves.successor) * self._model.state_count * cuts.flow_count
        cyclic = members.batches.of[self._model].largest_component > 1
        contracts = all(steps.model.criterion.contracts for steps, _, _ in cuts.flows.groups)
        self.tight = (
            size <= TUNING.least_visits_within
            and cyclic
            and contracts
            and not members.instance.deterministic
        )
        weights = np.array([known.get(cut, 0.0) for cut in cuts.each])
        if not weights[cuts.goal == 0].any():
            weights = cuts.minimax.worst_weights(np.zeros(len(weights))) * (cuts.goal == 0)
        self.best = self._last = self._priced(cuts.minimax.admissible(weights))
        self._loss: str | float = "visits" if self.tight else _NO_BRANCHES
        self.infeasible: _Priced | None = None

    @cached_property
    def _explorer(self) -> Explorer:
        return self._members.batches.explorer(*self.cuts.flows.sure_flow(self.vertices))

    @cached_property
    def sure_visits(self) -> Floats:
        """(states, flows)"""
        return self.cuts.flows.least_visits(self.vertices) if self.tight else self._explorer.visits

    @property
    def _separable(self) -> bool:
        """Then the flows' best policies do not depend on the weights."""
        return len(self.cuts.each) == self.cuts.flow_count

    def _priced(self, weights: Floats) -> _Priced:
        cuts = self.cuts
        mass = np.bincount(cuts.flow, weights, cuts.flow_count)
        typical = np.bincount(cuts.goal, weights)[cuts.goal] + 1e-50  # for a flow without weight
        direction = np.where(mass[cuts.flow] > 0, weights, typical)
        direction = direction / np.bincount(cuts.flow, direction)[cuts.flow]
        if self._solved is None or not np.array_equal(direction, self._solved[0]):
            costs = added_up(cuts.flow, (cuts.costs * direction).T, cuts.flow_count).T
            self._solved = direction, cuts.flows.levels(self.vertices, costs)
            policy = self._solved[1].policy
            self._columns.append(cuts.visits(policy)[self._model.row_state] * policy)
        levels, used = self._solved[1], mass > 0
        terms = np.r_[(mass * (levels.least - levels.roundoff))[used], weights * cuts.constants]
        terms = np.r_[terms, -weights * self._members.allowed[cuts.goal]]
        floor = float(terms.sum() - _ROUNDING * np.abs(terms).sum())
        if not math.isfinite(floor):
            return _Priced(weights, mass, levels, -math.inf, -math.inf)
        loss = loss_at(
            self.sure_visits * mass, levels.advantages, self.vertices.state_start, self.ties
        )
        return _Priced(weights, mass, levels, floor, floor + _SURE * float(loss))

    @property
    def bound(self) -> float:
        return self.best.bound if self.infeasible is None else math.inf

    def proof(self, weighting: Weighting | None) -> WeightedBound:
        """It reuses the given weighting if that has not changed."""
        weights = (self.infeasible or self.best).weights
        cuts, weights = [cut.proof for cut in self.cuts.used(weights)], weights[weights > 0]
        same = weighting is not None and list(map(id, cuts)) == list(map(id, weighting.cuts))
        if weighting is None or not (same and np.allclose(weights, weighting.weights, 1e-14, 0)):
            weighting = Weighting(cuts, weights)
        return WeightedBound(weighting, self._loss, self.bound)

    def advantages(self, levels: Levels) -> Floats:
        """(vertices, cuts), over the values of the flows' policies."""
        if self._separable:
            return levels.advantages[:, self.cuts.flow]
        if self._of_cuts is None or self._of_cuts[0] is not levels:
            self._of_cuts = levels, self.vertices.means(self.cuts.advantages(levels.policy))
        return self._of_cuts[1]

    def _levels_of(self, occupancy: Floats) -> Floats:
        return (
            np.einsum("rc,rc->c", occupancy[:, self.cuts.flow], self.cuts.costs)
            + self.cuts.constants
        )

    def occupancy(self) -> Floats:
        """(rows, flows): the relaxation's optimum."""
        if self._shares is None:
            return self._columns[-1]
        return np.einsum("jrf,jf->rf", self._columns[: len(self._shares)], self._shares)

    def _program(self) -> tuple[Floats, Unknowns]:
        cuts, start, last = self.cuts, self.ties.start, self._last
        losses = self.sure_visits[:, cuts.flow][self._owner] * self.advantages(last.levels)
        losses, owner = self.ties.pooled(losses), owners(start)
        spare = (
            TUNING.candidate_weight
            * np.bincount(cuts.goal, last.weights)[cuts.goal]
            / len(cuts.each)
        )
        conflict = minima(losses @ (last.weights + spare), start) - np.minimum.reduceat(
            losses, start[:-1]
        ) @ (last.weights + spare)
        free = np.zeros(len(conflict), dtype=bool)
        free[np.argsort(-conflict)[: TUNING.most_states_in_program]] = True
        free = (free & (conflict > 0))[owner]
        levels = np.array([self._levels_of(column) for column in self._columns])
        base = levels[-1] + (pure_at(-(losses @ (last.weights + spare)), start) * ~free) @ losses
        flows = np.arange(0 if self._separable else cuts.flow_count)
        differences = (levels - levels[-1])[:, None] * (cuts.flow == flows[:, None])
        effects = np.r_[differences.reshape(-1, len(base)), losses[free]]
        group = np.r_[np.tile(flows, len(levels)), cuts.flow_count + owner[free]]
        return base, Unknowns(effects, group, 0.0, np.inf, 1.0)

    def rules_out(self, weights: Floats) -> bool:
        """Whether these weights, on constraints alone, prove that no policy meets them."""
        if (ray := self._priced(self.cuts.minimax.admissible(weights))).bound > 1e-100:
            self.infeasible = ray
        return self.infeasible is not None

    def tighten(self, target: float, rounds: int, gap: float, clock: Clock) -> None:
        """Until the bound reaches the target, or a round promises less than a share of the rest."""
        mended = False
        for turn in range(rounds):
            if self.bound >= target or self._last.floor == -math.inf or (turn and clock.expired):
                return
            if not self.cuts.minimax.has_choice and self._all_linear:
                return
            (base, columns), cuts = self._program(), self.cuts
            limits = np.r_[self.best.bound, self._members.allowed[1:]]
            sizes = np.maximum(np.abs(cuts.minimax.levels(base) - limits), 1e-3 * np.abs(limits))
            if (
                found := cuts.minimax.solve(base, columns, limits, sizes + (sizes == 0), clock)
            ) is None:
                return
            hoped = float(cuts.minimax.levels(base + found.amounts @ columns.effects)[0])
            if not self._separable:
                self._shares = found.amounts[: len(self._columns) * cuts.flow_count].reshape(
                    -1, cuts.flow_count
                )
            if not found.feasible:
                if self.rules_out(found.weights * (cuts.goal > 0)):
                    return
                if (mended := not mended) and not self._separable:
                    continue  # its column may make the program feasible, at sensible prices
            self._last = self._priced(cuts.minimax.admissible(found.weights))
            self.best = max(self.best, self._last, key=lambda priced: priced.bound)
            enough = gap * abs(self.best.bound)
            if rounds < TUNING.root_rounds and target < math.inf:
                enough = max(enough, TUNING.least_round_gain * (target - self.best.bound))
            if not self._add_tangents(enough) and (
                self._separable or (found.feasible and hoped - self.best.bound <= enough)
            ):
                return

    @property
    def _all_linear(self) -> bool:
        return all(map(self._members.is_linear, range(len(self._members.allowed))))

    def _add_tangents(self, enough: float) -> bool:
        """Where a curved goal lies above its cuts at the relaxation's optimum."""
        if self._all_linear:
            return False
        cuts, start, occupancy = self.cuts, self._model.state_start, self.occupancy()
        weights, levels, added, gain = self._last.weights, self._levels_of(occupancy), [], 0.0
        for goal, member in dict.fromkeys(cut.proof[:2] for cut in cuts.each):
            matching = (cuts.goal == goal) & (cuts.member == member)
            if not self._members.is_linear(goal):
                visits = np.maximum(occupancy[:, cuts.flow[matching][0]], 0.0)
                cut = self._members.cut(
                    goal, member, normalised(visits + 1e-300, start), sums(visits, start)
                )
                rise = visits @ cut.costs + cut.constant - levels[matching].max()
                if rise > 1e-10 * abs(levels[matching].max()):
                    unmet = goal > 0 and levels[matching].max() + rise > self._members.allowed[goal]
                    added.append(cut)
                    gain += (
                        math.inf
                        if unmet and not weights[matching].any()
                        else rise * weights[matching].sum()
                    )
        if gain <= enough:
            return False
        self.cuts, self._solved, self._of_cuts = (
            self._members.selected(cuts.each + added),
            None,
            None,
        )
        self.best, self._last = (
            priced._replace(weights=np.r_[priced.weights, np.zeros(len(added))])
            for priced in (self.best, self._last)
        )
        return True

    def look_ahead(self, threshold: float) -> Explored:
        explored = self._explorer.explore(self.best.levels.advantages * self.best.mass, threshold)
        if (bound := self.best.floor + _SURE * explored.loss) > self.best.bound:
            self.best, self._loss = self.best._replace(bound=bound), threshold
        return explored
