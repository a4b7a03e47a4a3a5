"""One node's relaxation: its scenarios, cuts and ranges, and the steps that prove its changes."""

from __future__ import annotations

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.componentwise import least_values, under_one_kernel
from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.steps import RepairedKernel
from rgu_opt.clock import Clock
from rgu_opt.model.arrays import EPSILON, Floats, Ints, sums
from rgu_opt.model.occupancy import Kernel
from rgu_opt.problem import Instance
from rgu_opt.proofs.tree import (
    CellSplit,
    Cut,
    DualBound,
    KeptCuts,
    Node,
    ShareSplit,
    ShareTightening,
    Strategy,
)
from rgu_opt.solvers.global_solver import simplex
from rgu_opt.solvers.global_solver.basis import Basis, Work, workspace
from rgu_opt.solvers.global_solver.cells import Cells
from rgu_opt.solvers.global_solver.columns import OVER, SHORT, SLACK, NodeLP
from rgu_opt.terms.linear import Linear

_MOST_CUTS = 60
_ROWS_FOR_TWO_LANES = 36


@dataclass
class TreeContext:
    """What all the nodes of a tree share."""

    instance: Instance
    cells: Cells
    perturbation: float
    level: float | None
    cutoff: float | None
    bellman: Bellman
    units: Floats  # per goal: a power of 2
    caps: list[float]  # per goal: on its advantages, or infinite to use its own costs
    clock: Clock
    numbers: int = 0  # in the proof

    def allowed(self, goal: int) -> float:
        if goal:
            return self.instance.goals[goal].allowed
        assert self.cutoff is not None
        return self.cutoff

    def unit(self, goal: int) -> float:
        return float(self.units[goal])


class _Row(NamedTuple):
    cut: Cut
    costs: Floats
    size: float  # of the terms that went into the costs


class NodeRelaxation:
    def __init__(self, frame: TreeContext) -> None:
        self.frame, self.node, self.bound = frame, Node(), -math.inf
        model = frame.instance.model
        self.kernels = np.empty((0, len(frame.cells.anchors), model.entry_count))
        self.goals: list[tuple[int, ...]] = []  # per scenario: those whose cuts it holds
        # Per scenario: its kernels as the checker takes them, and the one that values come from.
        self._members: list[tuple[list[RepairedKernel], Floats]] = []
        self._rows: list[_Row] = []
        self.low, self.high = np.empty((2, model.state_count, 0))
        self.allowed = np.ones(len(frame.cells.state), dtype=bool)
        self.basis = Basis(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 0)))
        self._loaded: tuple[NodeLP, Work, float | None] | None = None

    @property
    def cuts(self) -> list[Cut]:
        return [row.cut for row in self._rows]

    @property
    def flows(self) -> int:
        return self.low.size

    def _extend_basis(self, kind: int, rows: Ints) -> None:
        old, missing = self.basis, len(self.kernels) - self.basis.shares.shape[1]
        shares = np.pad(old.shares, ((0, len(rows)), (0, missing)))
        self.basis = Basis(
            np.r_[old.kind, np.full(len(rows), kind)], np.r_[old.which, rows], shares
        )
        self._loaded = None

    def _is_cut_row(self) -> Floats:
        return np.isin(self.basis.kind, (SLACK, OVER)) & (self.basis.which >= self.flows)

    def add_strategy(self, given: Floats, saddle: Floats, goals: tuple[int, ...]) -> int:
        """`given` has a kernel per cell. A wide goal's advantages are measured under `saddle`."""
        bellman = self.frame.bellman
        witnessed = [bellman.witnessed(Kernel(own, bellman.model.successor)) for own in given]
        members = list(map(bellman.member, witnessed))
        kernels = np.array([member.probability for member in members])
        self._members = [*self._members, (members, saddle)]
        states, first = len(self.low), self.flows
        self.basis.which[self._is_cut_row()] += states
        self.low = np.column_stack((self.low, np.full(states, 0.0 if first else 1.0)))
        self.high = np.column_stack((self.high, np.ones(states)))
        self.kernels, self.goals = np.concatenate((self.kernels, [kernels])), [*self.goals, goals]
        self._extend_basis(SHORT, first + np.arange(states))
        self.node.steps.append(Strategy(witnessed))
        self.frame.numbers += kernels.size // 4
        return len(self.kernels) - 1

    def add_cut(self, strategy: int, goal: int, dual_point: Floats, anchors: Floats) -> None:
        frame, model = self.frame, self.frame.instance.model
        tangent = frame.instance.goals[goal].function.tangent(dual_point)
        values, cap, size = None, 0.0, 0.0
        if frame.caps[goal] < math.inf:
            values, advantages = self._advantages(strategy, tangent)
            cap = min(frame.caps[goal], float(advantages.max()) + frame.unit(goal))
            terms = np.r_[(1 - model.discount) * model.initial * values, tangent.constant]
            base, error = (
                terms.sum(),
                4 * frame.bellman.checker.arithmetic.error(np.abs(terms).sum()),
            )
            costs, dearest = base - error + np.minimum(advantages, cap), base + error + cap
        else:
            costs = np.tile(tangent.row + tangent.constant, (len(anchors), 1))
            if len(tangent.entry):
                costs += sums(self.kernels[strategy] * tangent.entry, model.row_start)
            dearest = float(tangent.feature_bounds()[1][0])
            size = abs(tangent.constant) + tangent.largest_entry_cost
        softened = tangent.entropy > 0 and frame.cells.keys is not None
        if softened:
            costs += tangent.entropy * np.log(anchors)
        limit = frame.allowed(goal) if goal or frame.level is None else frame.level
        # The spilt share of the start costs at most the dearest row.
        limit += frame.perturbation * (dearest - limit)
        cut = Cut(
            strategy, goal, dual_point, frame.unit(goal), anchors if softened else None, values, cap
        )
        size += np.abs(costs).max() + abs(limit)
        self._extend_basis(SLACK, np.array([self.flows + len(self._rows)]))
        self._rows = [*self._rows, _Row(cut, (costs - limit) / cut.unit, size / cut.unit)]
        self.node.steps.append(cut)
        frame.numbers += len(dual_point) + softened * anchors.size

    def _advantages(self, strategy: int, cost: Linear) -> tuple[Floats, Floats]:
        """Optimal values, and per cell and row a little less than the checker's advantage."""
        frame, (members, saddle) = self.frame, self._members[strategy]
        model, checker = frame.instance.model, frame.bellman.checker
        fixed = under_one_kernel(model, Kernel(saddle, model.successor))
        values = least_values(fixed, replace(cost, entropy=0.0), frame.clock)
        ahead = np.array(
            [checker.action_values(checker.cost(cost), own, values) for own in members]
        )
        ahead -= checker.arithmetic.error(np.abs(ahead) / 2)
        return values, np.where(frame.cells.played_rows, ahead - values[model.row_state], 0.0)

    def drop_idle_cuts(self) -> None:
        """The oldest that are slack, once there are too many."""
        if len(self._rows) <= _MOST_CUTS:
            return
        basis, slack = self.basis, self._is_cut_row() & (self.basis.kind == SLACK)
        idle = np.sort(basis.which[slack])[: _MOST_CUTS // 3]
        kept = np.setdiff1d(np.arange(len(self._rows)), idle - self.flows)
        which = np.where(
            self._is_cut_row(), basis.which - np.searchsorted(idle, basis.which), basis.which
        )
        stays = ~(slack & np.isin(basis.which, idle))
        self.basis = Basis(basis.kind[stays], which[stays], basis.shares[stays])
        self._rows, self._loaded = [self._rows[place] for place in kept], None
        self.node.steps.append(KeptCuts(kept))

    def loaded(self) -> tuple[NodeLP, Work]:
        if self._loaded is None or self._loaded[2] != self.frame.cutoff:
            lp = self._table()
            self._loaded = lp, workspace(lp), self.frame.cutoff
            simplex.load(lp, self.basis, self._loaded[1])
        return self._loaded[:2]

    def unload(self) -> None:
        self._loaded = None

    def _table(self) -> NodeLP:
        frame, cells, cuts = self.frame, self.frame.cells, self.cuts
        model = frame.instance.model
        start = (1 - frame.perturbation) * model.initial + frame.perturbation / model.state_count
        soft = np.array([frame.level is None or cut.goal == 0 for cut in cuts])
        drop = (
            0.0
            if frame.level is None
            else (1 - frame.perturbation) * (frame.allowed(0) - frame.level)
        )
        right = np.r_[
            np.tile((1 - model.discount) * start, len(self.kernels)), soft * drop / frame.unit(0)
        ]
        # The points of the cells are as exact as their vertex enumeration.
        terms = model.longest_row + model.most_actions + len(cuts) + len(self.kernels)
        rounding = terms * EPSILON + 2e-13
        return NodeLP(
            *(model.state_start, model.row_start, model.successor, model.discount),
            *(cells.start, cells.point_start, cells.point_cell, cells.state, cells.points),
            self.kernels,
            np.array([row.costs for row in self._rows]),
            np.array([cut.strategy for cut in cuts]),
            soft,
            np.array([row.size for row in self._rows]),
            right,
            rounding,
            *(self.allowed, self.low, self.high),
        )

    def solve(self, clock: Clock) -> float:
        """Raises `bound`. Returns how far, in units, the relaxation gets below the soft cuts."""
        (lp, work), frame = self.loaded(), self.frame
        height = simplex.deepest(lp, self.basis, work, clock)
        weight = float(-work.dual[self.flows :] @ lp.soft) * (1 - frame.perturbation)
        bound = math.inf if height > 0 else -math.inf
        if height <= 0 and weight > 1e-9 and math.isfinite(height):
            bound = height / weight
            if frame.cutoff is not None:
                bound = frame.cutoff + bound * frame.unit(0) - 2 * EPSILON * abs(frame.cutoff)
        if bound > self.bound:
            self.bound = bound
            self.node.steps.append(DualBound(work.dual.copy(), bound))
        return -height

    def narrow(self, clock: Clock) -> None:
        """One round over all shares. Two lanes take half each, whatever the number of cores."""
        lp, work = self.loaded()
        open_ = np.argwhere((self.high - self.low > 1e-8) & self._has_choice()[:, None])
        sides = [np.column_stack((open_, np.full(len(open_), sign))) for sign in (1, -1)]
        if len(lp.right) < _ROWS_FOR_TWO_LANES:
            found = _narrowed(lp, self.basis, work, np.vstack(sides), clock)
        else:
            own = lp._replace(low=self.low.copy(), high=self.high.copy())
            lane = own, copy.deepcopy(self.basis), copy.deepcopy(work)
            halves = [np.vstack([side[first::2] for side in sides]) for first in (0, 1)]
            with ThreadPoolExecutor(1) as pool:
                other = pool.submit(_narrowed, *lane, halves[1], clock)
                found = _narrowed(lp, self.basis, work, halves[0], clock) + other.result()
            np.maximum(self.low, own.low, out=self.low)
            np.minimum(self.high, own.high, out=self.high)
        if found and len(
            (step := ShareTightening(*map(np.concatenate, zip(*found, strict=True)))).jobs
        ):
            self.node.steps.append(step)
            self.frame.numbers += step.duals.size

    def _has_choice(self) -> Floats:
        """Per state. With one point left, its shares restrict nothing."""
        cells = self.frame.cells
        return np.bincount(cells.state, self.allowed * np.diff(cells.point_start)) > 1

    def halves(self, split: ShareSplit | CellSplit) -> list[NodeRelaxation]:
        self.unload()
        first, second = halves = [copy.copy(self), copy.copy(self)]
        for half in halves:
            half.node, half.basis = Node(), copy.deepcopy(self.basis)
            half.low, half.high, half.allowed = (
                self.low.copy(),
                self.high.copy(),
                self.allowed.copy(),
            )
        if isinstance(split, ShareSplit):
            first.high[split.state, split.strategy] = second.low[split.state, split.strategy] = (
                split.at
            )
        else:
            start, end = self.frame.cells.start[split.state : split.state + 2]
            chosen = np.isin(np.arange(end - start), split.cells)
            first.allowed[start:end] &= chosen
            second.allowed[start:end] &= ~chosen
        self.node.split, self.node.halves = split, (first.node, second.node)
        self.frame.numbers += 4 * len(self.basis.kind) + 200
        return halves


def _narrowed(
    lp: NodeLP, basis: Basis, work: Work, jobs: Ints, clock: Clock
) -> list[ShareTightening]:
    rows, found = len(lp.right), []
    size = max(20_000_000 // rows**3, 1)  # a few hundredths of a second
    for first in range(0, len(jobs), size):
        if clock.expired:
            break
        part = np.ascontiguousarray(jobs[first : first + size])
        levels, duals = np.empty(len(part)), np.empty((len(part), rows))
        simplex.narrow(lp, basis, work, part, levels, duals)
        gained = np.isfinite(levels)
        found.append(ShareTightening(part[gained], levels[gained], duals[gained]))
    return found
