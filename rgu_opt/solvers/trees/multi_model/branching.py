"""A tree over policies, whose nodes let each member of a list have a policy of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgu_opt.policies.cells import PolicyCells
from rgu_opt.proofs.scores import Bound
from rgu_opt.proofs.tree import ModelTreeProof, TreeNode, WeightedBound, Weighting
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.tree import BestFirst
from rgu_opt.solvers.trees.multi_model.cuts import KernelCut, Point
from rgu_opt.solvers.trees.multi_model.incumbents import Incumbents
from rgu_opt.solvers.trees.multi_model.members import Members
from rgu_opt.solvers.trees.multi_model.relaxation import Relaxation
from rgu_opt.solvers.trees.multi_model.settings import TUNING
from rgu_opt.solvers.trees.multi_model.splits import best_split, candidate
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock, WorkClock


@dataclass
class _Node:
    cells: PolicyCells
    bound: float
    weights: dict[KernelCut, float]  # its parent's, and 0 for further cuts that may help
    weighting: Weighting | None = None
    proof: TreeNode = field(default_factory=TreeNode)
    visits: int = 0


class MultiModelTree(BestFirst[_Node]):
    """Splits the policies where the listed kernels disagree about the best action."""

    def __init__(self, search: Search, members: Members, incumbents: Incumbents) -> None:
        self._search, self._members, self._incumbents = search, members, incumbents
        self._model, self._space, self.gap = (
            search.instance.model,
            search.instance.space,
            search.gap,
        )
        self._numbers, self._seconds_descending, self._threshold = 0, 0.0, 0.1
        self._standing: tuple[Any, list[KernelCut]] = None, []
        self._prices, self._priced_nodes, self._priced_gains = dict[KernelCut, float](), 0, 0
        self._descent_effort = TUNING.descent_effort
        if (
            search.instance.deterministic
            and not self._space.chains
            and (np.diff(self._space.start) > 1).sum() > TUNING.many_groups
        ):
            self._descent_effort = TUNING.descent_effort_if_hopeless
        self.node_count = 0
        super().__init__(_Node(self._space.cells, -math.inf, {}))

    @property
    def _target(self) -> float:
        """Nodes whose bounds reach this can wait. No bound passes what a kernel attains."""
        if (best := self._search.best) is None:
            return math.inf
        high, attained, roundoff = best.scores[0][:3]
        room = max(self.gap * abs(high), self._search.gaps.absolute)
        room = min(room, max(self.gap * abs(high - room), self._search.gaps.absolute))
        return min(high - 0.99 * room, attained - 0.5 * room, attained - 2 * roundoff)

    @property
    def finished(self) -> bool:
        if not self._open or self._numbers > TUNING.most_proof_numbers:
            return True
        return self._open[0][0] >= (
            self._target
            if self._stuck == -math.inf or self._search.best is None
            else min(self._stuck, self._target)
        )

    @property
    def lower(self) -> float:
        return self._least

    def _offer_bound(self) -> None:
        bound = self._least
        if bound == math.inf or (bound > -math.inf and self._members.bounds_objective):
            proof = ModelTreeProof(list(self._members.points), bound, self._pruned(bound))
            self._search.offer_bound(Bound(bound, proof))

    def root(self, clock: Clock) -> Floats:
        """Bounds all policies, with more care than a node gets. Returns its candidate."""
        node = self._open[0][2]
        found = [self._relaxed(node, TUNING.root_rounds, clock)]
        found += self._at_prices(found[0])
        for relaxation in found:
            threshold = lacking = self._first_threshold(relaxation)
            while (
                threshold > 1e-9 * lacking and relaxation.bound < self._target and not clock.expired
            ):
                before, timer = relaxation.bound, WorkClock()
                complete = relaxation.look_ahead(threshold := threshold / 2).complete
                gain = (relaxation.bound - before) / (self._target - before)
                if not complete or timer.elapsed > (gain / 5 + 0.01) * clock.remaining:
                    break
        self._record(node, max(found, key=lambda relaxation: relaxation.bound))
        self._open[0] = node.bound, 0, node
        self._offer_bound()
        return candidate(self._search, found[0], node.cells)

    def root_by_one_kernel(self, member: int, weights: Floats, clock: Clock) -> Floats:
        """Bounds all policies under one listed kernel. Returns better weights of the goals."""
        node, nothing = self._open[0][2], np.empty(0)
        cuts = [self._members.cut(goal, member, nothing, nothing) for goal in range(len(weights))]
        given = self._members.selected(cuts), dict(zip(cuts, weights, strict=True))
        relaxation = Relaxation(self._members, *self._space.vertices(node.cells), *given)
        if self._search.instance.constraints and relaxation.bound < self._target:
            relaxation.tighten(self._target, TUNING.node_rounds, 0.01 * self.gap, clock)
        self._record(node, relaxation)
        self._open[0] = node.bound, 0, node
        self._offer_bound()
        return np.bincount(relaxation.cuts.goal, relaxation.best.weights)

    def _standing_cuts(self) -> list[KernelCut]:
        """Those of the best policy so far."""
        members, last = self._members, self._incumbents.last
        if self._standing[0] != (id(last), len(members.listed)) or not self._standing[1]:
            point = members.at(self._model.uniform_policy() if last is None else last.policy)
            self._standing = (
                (id(last), len(members.listed)),
                members.worst_cuts(point, 1, crossed=True),
            )
            if last is not None and np.isfinite(point.levels).all():
                (model := members.linearised(point, [])).weigh({})
                radii = np.full(
                    len(self._space.start) - 1, 1.0 if members.instance.deterministic else 0.01
                )
                step = (
                    model.step(radii, members.allowed, self._search.clock)
                    if model.minimax.has_choice
                    else None
                )
                self._prices = (
                    {} if step is None or not step[1].feasible else model.known(step[1].weights)
                )
        return self._standing[1]

    def _relaxed(self, node: _Node, rounds: int, clock: Clock) -> Relaxation:
        cuts = self._members.selected([*self._standing_cuts(), *node.weights])
        relaxation = Relaxation(
            self._members, *self._space.vertices(node.cells), cuts, node.weights
        )
        relaxation.tighten(self._target, rounds, 0.01 * self.gap, clock)
        return relaxation

    def _at_prices(self, other: Relaxation) -> list[Relaxation]:
        """At the best policy's weights. The program cannot see what looking ahead adds there."""
        hopeful = self._priced_nodes < TUNING.priced_tries * (1 + self._priced_gains)
        members = {cut.proof.member for cut in self._prices}
        if other.tight or len(members) < 2 or not other.bound < self._target < math.inf:
            return []
        if not hopeful and self.node_count % TUNING.priced_tries:
            return []
        self._priced_nodes += hopeful
        cuts = self._members.selected(
            [*self._prices, *self._members.completing(self._prices, other.cuts.each)]
        )
        return [Relaxation(self._members, other.vertices, other.ties, cuts, self._prices)]

    def _looked_ahead(self, relaxation: Relaxation, lacking: float) -> Relaxation:
        if self._first_threshold(relaxation):
            branches = len(relaxation.look_ahead(self._threshold * lacking).branches)
            numbers = (
                (branches - self._model.state_count)
                * relaxation.cuts.flow_count
                * self._model.most_actions
            )
            factor = 1.2 if numbers > TUNING.lookahead_numbers else 0.8
            self._threshold = min(max(self._threshold * factor, 1e-6), 1.0)
        return relaxation

    def _first_threshold(self, relaxation: Relaxation) -> float:
        """For looking ahead. It is 0 where that cannot help."""
        lacking, flows = self._target - relaxation.bound, np.count_nonzero(relaxation.best.mass)
        return lacking if 0 < lacking < math.inf and flows > 1 and not relaxation.tight else 0.0

    def _record(self, node: _Node, relaxation: Relaxation) -> None:
        weights = relaxation.best.weights
        node.weights = dict(zip(relaxation.cuts.used(weights), weights[weights > 0], strict=True))
        if relaxation.bound > node.bound:
            step = relaxation.proof(node.weighting)
            if step.weighting is not None and step.weighting is not node.weighting:
                self._numbers += (
                    sum(
                        2 + len(cut.dual_point) + self._model.row_count * (cut.anchor is not None)
                        for cut in step.weighting.cuts
                    )
                    // 2
                )
            node.bound, node.weighting, node.proof.steps = step.bound, step.weighting, [step]

    def _process(self, node: _Node, clock: Clock) -> list[_Node]:
        self.node_count, self._numbers, node.visits = (
            self.node_count + 1,
            self._numbers + 5,
            node.visits + 1,
        )
        if node.cells.empty:
            node.proof.steps = [WeightedBound(None, None, math.inf)]
            return []
        relaxation = self._relaxed(node, TUNING.node_rounds, clock)
        lacking = self._target - max(relaxation.bound, node.bound)
        for priced in self._at_prices(self._looked_ahead(relaxation, lacking)):
            if self._looked_ahead(priced, lacking).bound > relaxation.bound:
                relaxation, self._priced_gains = priced, self._priced_gains + 1
        self._record(node, relaxation)
        if self._search.best is not None and self._members.bounds_objective:
            self._search.report(bound=max(self._search.lower, min(self._least, node.bound)))
        if node.bound >= self._target:
            return [] if node.bound == math.inf else [node]
        point = self._members.at(candidate(self._search, relaxation, node.cells))
        split = best_split(self._search, node.cells, relaxation, point, self._target)
        changed = self._try(point, split is None, clock)
        worst = self._members.worst_cuts(self._members.at(point.policy) if changed else point, 0)
        node.weights = dict.fromkeys(worst, 0.0) | node.weights
        if split is not None:
            halves = [
                _Node(self._space.narrowed(cells), node.bound, node.weights, node.weighting)
                for cells in node.cells.halves(split)
            ]
            node.proof.split, node.proof.halves = split, tuple(half.proof for half in halves)
            return halves
        if node.visits < 4 or node.bound >= self._target:
            return [node]
        self._stuck = min(self._stuck, node.bound)
        return []

    def _try(self, point: Point, last_chance: bool, clock: Clock) -> bool:
        """As an incumbent, and as the start of a descent. True if the list has grown."""
        search, members, timer = self._search, self._members, WorkClock()
        effort, count = self._seconds_descending / search.work_done.elapsed, len(members.listed)
        last = self._incumbents.last
        known = math.inf if last is None or search.instance.rectangular else last.levels[0]
        promising = self._incumbents.promises(point, min(self._target, known))
        if last_chance or members.complete or (promising and effort < TUNING.exchange_effort):
            self._incumbents.offer(point, last_chance)
        if effort < (TUNING.exchange_effort if promising else self._descent_effort):
            turn = promising or search.random.random() > 1.6 * self._descent_effort
            self._incumbents.improve(
                point.policy if turn else None,
                WorkClock(TUNING.descent_effort * max(search.work_done.elapsed, 3.0), clock.limit),
            )
        self._seconds_descending += timer.elapsed
        return len(members.listed) > count
