"""A node's relaxation, and the proof steps that record each change to it.

A strategy i of nature fixes a kernel P_i for every policy, so each policy has an occupancy x_i
under it, and every goal must hold there. With tangents c of the goals:

    maximise    gap
    subject to  the flow equations of P_i, for x_i               for each strategy i
                c . x_i <= limit                                 for each cut of a constraint
                c . x_i + gap <= cutoff                          for each cut of the objective
                low <= x_i(s, u) / (x_0 + ... + x_i)(s, u) <= high     for each i, s and u

Here u is a vertex of an allowed cell of state s. The ratio in the last line is strategy i's
*share*. Under one policy it is the same for all the vertices that a state plays, and they are of
one cell. The relaxation asks only that the share lie in the state's range, and lets cells mix. If
the largest gap is negative, no policy of the node reaches the cutoff. Without an incumbent, the gap
is measured in the constraints instead. `columns.py` has the form that is solved.
"""

from __future__ import annotations

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.componentwise import under_one_kernel
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import least_values
from rgu_opt.checker.steps import RepairedKernel
from rgu_opt.model.mdp import Kernel
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.tree import (
    CellSplit,
    Cut,
    DualBound,
    KeptCuts,
    ShareSplit,
    ShareTightening,
    StepLimit,
    Strategy,
    TreeNode,
)
from rgu_opt.solvers.trees.rectangular import simplex
from rgu_opt.solvers.trees.rectangular.basis import Basis, SimplexWorkspace, simplex_workspace
from rgu_opt.solvers.trees.rectangular.cells import Cells
from rgu_opt.solvers.trees.rectangular.columns import ARTIFICIAL, SLACK, SURPLUS, NodeLP
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.support.arrays import EPSILON, Floats, Ints, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


@dataclass
class TreeContext:
    """What all the nodes of a tree share."""

    instance: Instance
    cells: Cells
    perturbation: float  # the share of the start that is spread over all states
    level: float | None  # the first cutoff, from which the objective's cuts are measured
    cutoff: float | None
    bellman: Bellman
    units: Floats  # per goal: a power of 2
    caps: list[float]  # per goal: on its advantages, or infinite to use its own costs
    clock: Clock
    step_limit: StepLimit | None  # where the occupancy has no fixed mass
    proof_numbers: int = 0

    def allowed(self, goal: int) -> float:
        if goal:
            return self.instance.goals[goal].allowed
        assert self.cutoff is not None
        return self.cutoff

    def unit(self, goal: int) -> float:
        return float(self.units[goal])


class _CutRow(NamedTuple):
    cut: Cut
    costs: Floats
    size: float  # of the terms that went into the costs
    right: float = 0.0  # the limit, where it cannot be spread over the costs


class NodeRelaxation:
    """One node's linear program: its strategies, its cuts and the ranges of its shares."""

    def __init__(self, context: TreeContext) -> None:
        self.context, self.proof, self.bound = context, TreeNode(), -math.inf
        model = context.instance.model
        self.kernels = np.empty((0, len(context.cells.anchors), model.entry_count))
        self.goals: list[tuple[int, ...]] = []  # per strategy: those whose cuts it holds
        # Per strategy: its kernels as the checker takes them, and the one that values come from.
        self._members: list[tuple[list[RepairedKernel], Floats]] = []
        self._rows: list[_CutRow] = []
        self.low, self.high = np.empty((2, model.state_count, 0))
        self.allowed = np.ones(len(context.cells.state), dtype=bool)
        self.basis = Basis(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 0)))
        self._loaded: tuple[NodeLP, SimplexWorkspace, float | None] | None = None

    @property
    def cuts(self) -> list[Cut]:
        return [row.cut for row in self._rows]

    @property
    def flows(self) -> int:
        """The number of flow equations. The cuts' rows come after them."""
        return self.low.size

    def _extend_basis(self, kind: int, rows: Ints) -> None:
        old, missing = self.basis, len(self.kernels) - self.basis.shares.shape[1]
        shares = np.pad(old.shares, ((0, len(rows)), (0, missing)))
        self.basis = Basis(
            np.r_[old.kind, np.full(len(rows), kind)], np.r_[old.which, rows], shares
        )
        self._loaded = None

    def _is_cut_row(self) -> Floats:
        return np.isin(self.basis.kind, (SLACK, SURPLUS)) & (self.basis.which >= self.flows)

    def add_strategy(self, given: Floats, saddle: Floats, goals: tuple[int, ...]) -> int:
        """`given` has a kernel per cell. An ill-scaled goal takes its advantages from `saddle`."""
        bellman = self.context.bellman
        witnessed = [
            bellman.witnessed(Kernel(probability, bellman.model.successor)) for probability in given
        ]
        members = list(map(bellman.member, witnessed))
        kernels = np.array([member.probability for member in members])
        self._members = [*self._members, (members, saddle)]
        states, first = len(self.low), self.flows
        self.basis.which[self._is_cut_row()] += states
        self.low = np.column_stack((self.low, np.full(states, 0.0 if first else 1.0)))
        self.high = np.column_stack((self.high, np.ones(states)))
        self.kernels, self.goals = np.concatenate((self.kernels, [kernels])), [*self.goals, goals]
        self._extend_basis(ARTIFICIAL, first + np.arange(states))
        self.proof.steps.append(Strategy(witnessed))
        self.context.proof_numbers += kernels.size // 4
        return len(self.kernels) - 1

    def add_cut(self, strategy: int, goal: int, dual_point: Floats, anchors: Floats) -> None:
        context, model = self.context, self.context.instance.model
        tangent = context.instance.goals[goal].function.tangent(dual_point)
        values, cap, size = None, 0.0, 0.0
        if context.caps[goal] < math.inf:
            values, advantages = self._advantages(strategy, tangent)
            cap = min(context.caps[goal], float(advantages.max()) + context.unit(goal))
            terms = np.r_[model.criterion.source() * values, tangent.constant]
            base, error = (
                terms.sum(),
                4 * context.bellman.checker.arithmetic.error(np.abs(terms).sum()),
            )
            costs, costliest = base - error + np.minimum(advantages, cap), base + error + cap
        else:
            constant = tangent.constant * model.criterion.unit_mass
            costs = np.tile(tangent.row + constant, (len(anchors), 1))
            if len(tangent.entry):
                costs += sums(self.kernels[strategy] * tangent.entry, model.row_start)
            costliest = float(tangent.feature_bounds()[1][0])
            size = abs(tangent.constant) + tangent.largest_entry_cost
        softened = tangent.entropy > 0 and context.cells.keys is not None
        if softened:
            costs += tangent.entropy * np.log(anchors)
        limit = context.allowed(goal) if goal or context.level is None else context.level
        # The perturbed share of the start costs at most the costliest row.
        limit += context.perturbation * (costliest - limit)
        cut = Cut(
            strategy,
            goal,
            dual_point,
            context.unit(goal),
            anchors if softened else None,
            values,
            cap,
        )
        size += np.abs(costs).max() + abs(limit)
        self._extend_basis(SLACK, np.array([self.flows + len(self._rows)]))
        row = _CutRow(cut, (costs - limit) / cut.unit, size / cut.unit)
        if not model.criterion.unit_mass:
            size += float(np.abs(tangent.row).max())
            row = _CutRow(
                cut, costs / cut.unit, size / cut.unit, (limit - tangent.constant) / cut.unit
            )
        self._rows = [*self._rows, row]
        self.proof.steps.append(cut)
        context.proof_numbers += len(dual_point) + softened * anchors.size

    def _advantages(self, strategy: int, cost: Linear) -> tuple[Floats, Floats]:
        """Optimal values, and per cell and row a little less than the checker's advantage."""
        context, (members, saddle) = self.context, self._members[strategy]
        model, checker = context.instance.model, context.bellman.checker
        fixed = under_one_kernel(model, Kernel(saddle, model.successor))
        values = least_values(fixed, replace(cost, entropy=0.0), context.clock)
        ahead = np.array(
            [checker.advantages(checker.cost(cost), member, values) for member in members]
        )
        ahead -= checker.arithmetic.error((np.abs(ahead) + np.abs(values)[model.row_state]) / 2)
        return values, np.where(context.cells.played_rows, ahead, 0.0)

    def drop_slack_cuts(self) -> None:
        """The oldest that are slack, once there are too many."""
        if len(self._rows) <= TUNING.most_cuts:
            return
        basis, slack = self.basis, self._is_cut_row() & (self.basis.kind == SLACK)
        idle = np.sort(basis.which[slack])[: TUNING.most_cuts // 3]
        kept = np.setdiff1d(np.arange(len(self._rows)), idle - self.flows)
        which = np.where(
            self._is_cut_row(), basis.which - np.searchsorted(idle, basis.which), basis.which
        )
        stays = ~(slack & np.isin(basis.which, idle))
        self.basis = Basis(basis.kind[stays], which[stays], basis.shares[stays])
        self._rows, self._loaded = [self._rows[place] for place in kept], None
        self.proof.steps.append(KeptCuts(kept))

    def loaded(self) -> tuple[NodeLP, SimplexWorkspace]:
        if self._loaded is None or self._loaded[2] != self.context.cutoff:
            lp = self._linear_program()
            self._loaded = lp, simplex_workspace(lp), self.context.cutoff
            simplex.load(lp, self.basis, self._loaded[1])
        return self._loaded[:2]

    def unload(self) -> None:
        self._loaded = None

    def _linear_program(self) -> NodeLP:
        context, cells, cuts = self.context, self.context.cells, self.cuts
        model = context.instance.model
        criterion, source = model.criterion, model.criterion.source()
        if context.perturbation:
            uniform = criterion.source(np.full(model.state_count, 1 / model.state_count))
            source = source + context.perturbation * (uniform - source)
        if restart := criterion.unit_mass and not source.any():
            source = np.eye(1, model.state_count)[0]
        measures_gap = np.array([context.level is None or cut.goal == 0 for cut in cuts])
        drop = (
            0.0
            if context.level is None
            else (1 - context.perturbation) * (context.allowed(0) - context.level)
        )
        right = np.r_[
            np.tile(source, len(self.kernels)),
            measures_gap * drop / context.unit(0) + [row.right for row in self._rows],
        ]
        # The vertices of the cells are as exact as their vertex enumeration.
        terms = model.longest_row + model.most_actions + len(cuts) + len(self.kernels)
        rounding = terms * EPSILON + 2e-13
        return NodeLP(
            state_start=model.state_start,
            row_start=model.row_start,
            successor=model.successor,
            discount=model.criterion.discount,
            mass=1.0 if context.step_limit is None else context.step_limit.steps,
            exact_mass=criterion.unit_mass,
            restart=1.0 * restart,
            cell_start=cells.start,
            vertex_start=cells.vertex_start,
            vertex_cell=cells.vertex_cell,
            cell_state=cells.state,
            vertices=cells.vertices,
            kernels=self.kernels * (criterion.carried_to(model.successor) > 0),
            cut_costs=np.array([row.costs for row in self._rows]),
            cut_strategy=np.array([cut.strategy for cut in cuts]),
            measures_gap=measures_gap,
            cut_size=np.array([row.size for row in self._rows]),
            right=right,
            rounding=rounding,
            allowed=self.allowed,
            low=self.low,
            high=self.high,
        )

    def solve(self, clock: Clock) -> float:
        """Raises `bound`. Returns a proved upper bound on the program's gap, in units."""
        (lp, work), context = self.loaded(), self.context
        gap = simplex.largest_gap(lp, self.basis, work, clock)
        # The duals of the objective's cuts sum to 1 at an optimum, but need not in the proof.
        weight = float(-work.dual[self.flows :] @ lp.measures_gap) * (1 - context.perturbation)
        bound = math.inf if gap < 0 else -math.inf
        if 0 <= gap < math.inf and weight > 1e-9:
            bound = -gap / weight
            if context.cutoff is not None:
                bound = context.cutoff + bound * context.unit(0) - 2 * EPSILON * abs(context.cutoff)
        if bound > self.bound:
            self.bound = bound
            self.proof.steps.append(DualBound(work.dual.copy(), bound))
        return gap

    def mean_share_ranges(self) -> Floats:
        """Per strategy but the first, whose share is 1."""
        return (self.high - self.low).mean(axis=0)[1:]

    def tighten(self, clock: Clock) -> None:
        """Minimise and maximise every share. Two threads take half each, on any number of cores."""
        lp, work = self.loaded()
        open_ = np.argwhere(
            (self.high - self.low > TUNING.narrowest_tightened) & self._has_choice()[:, None]
        )
        sides = [np.column_stack((open_, np.full(len(open_), sign))) for sign in (1, -1)]
        if len(lp.right) < TUNING.lp_rows_for_two_threads:
            found = _tightened(lp, self.basis, work, np.vstack(sides), clock)
        else:
            layer = lp._replace(low=self.low.copy(), high=self.high.copy())
            lane = layer, copy.deepcopy(self.basis), copy.deepcopy(work)
            halves = [np.vstack([side[first::2] for side in sides]) for first in (0, 1)]
            with ThreadPoolExecutor(1) as pool:
                other = pool.submit(_tightened, *lane, halves[1], clock)
                found = _tightened(lp, self.basis, work, halves[0], clock) + other.result()
            np.maximum(self.low, layer.low, out=self.low)
            np.minimum(self.high, layer.high, out=self.high)
        if found and len(
            (step := ShareTightening(*map(np.concatenate, zip(*found, strict=True)))).jobs
        ):
            self.proof.steps.append(step)
            self.context.proof_numbers += step.duals.size

    def _has_choice(self) -> Floats:
        """Per state. With one vertex left, its shares restrict nothing."""
        cells = self.context.cells
        return np.bincount(cells.state, self.allowed * np.diff(cells.vertex_start)) > 1

    def halves(self, split: ShareSplit | CellSplit) -> list[NodeRelaxation]:
        self.unload()
        first, second = halves = [copy.copy(self), copy.copy(self)]
        for half in halves:
            half.proof, half.basis = TreeNode(), copy.deepcopy(self.basis)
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
            start, end = self.context.cells.start[split.state : split.state + 2]
            chosen = np.isin(np.arange(end - start), split.cells)
            first.allowed[start:end] &= chosen
            second.allowed[start:end] &= ~chosen
        self.proof.split, self.proof.halves = split, (first.proof, second.proof)
        self.context.proof_numbers += 4 * len(self.basis.kind) + 200
        return halves


def _tightened(
    lp: NodeLP, basis: Basis, work: SimplexWorkspace, jobs: Ints, clock: Clock
) -> list[ShareTightening]:
    rows, found = len(lp.right), []
    size = max(TUNING.operations_per_batch // rows**3, 1)
    for first in range(0, len(jobs), size):
        if clock.expired:
            break
        part = np.ascontiguousarray(jobs[first : first + size])
        levels, duals = np.empty(len(part)), np.empty((len(part), rows))
        simplex.tighten(lp, basis, work, part, levels, duals)
        gained = np.isfinite(levels)
        found.append(ShareTightening(part[gained], levels[gained], duals[gained]))
    return found
