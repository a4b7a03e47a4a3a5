"""A tree over policies, whose nodes let each member of a family have a policy of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats
from rgu_opt.model.cells import Cells
from rgu_opt.proofs.scores import Bound
from rgu_opt.proofs.tree import ModelTreeProof, TreeNode, WeightedBound, Weighting
from rgu_opt.solvers.multi_model.cuts import Cut, Members, Point
from rgu_opt.solvers.multi_model.incumbents import Incumbents
from rgu_opt.solvers.multi_model.relaxation import Relaxation
from rgu_opt.solvers.multi_model.settings import TUNING
from rgu_opt.solvers.multi_model.splits import best_split, candidate
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.tree import BestFirst


@dataclass
class _Node:
    cells: Cells
    bound: float
    weights: dict[Cut, float]  # its parent's, and 0 for further cuts that may help
    weighting: Weighting | None = None
    proof: TreeNode = field(default_factory=TreeNode)
    visits: int = 0


class FamilyTree(BestFirst[_Node]):
    def __init__(self, search: Search, members: Members, incumbents: Incumbents) -> None:
        self._search, self._members, self._incumbents = search, members, incumbents
        self._model, self.gap = search.instance.model, search.gap
        self._numbers, self._seconds_descending, self._threshold = 0, 0.0, 0.1
        self._standing: tuple[Point | None, list[Cut]] = None, []
        self.node_count = 0
        super().__init__(_Node(Cells.whole(self._model.state_start), -math.inf, {}))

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
        relaxation = self._relaxed(node, TUNING.root_rounds, clock)
        threshold = lacking = self._first_threshold(relaxation)
        while (
            threshold
            and relaxation.bound < self._target
            and not clock.expired
            and self._search.best
        ):
            before, timer = relaxation.bound, Clock()
            if not relaxation.look_ahead(threshold := threshold / 2).complete:
                break
            gain = (relaxation.bound - before) / (self._target - before)
            if timer.elapsed > (gain / 5 + 0.01) * clock.remaining or threshold < 1e-9 * lacking:
                break
        self._record(node, relaxation)
        self._open[0] = node.bound, 0, node
        self._offer_bound()
        return candidate(self._search, relaxation)

    def _standing_cuts(self) -> list[Cut]:
        """Those of the best policy so far."""
        last = self._incumbents.last or self._members.at(self._model.uniform_policy())
        if self._standing[0] is not last:
            self._standing = (
                last,
                self._members.worst_cuts(self._members.at(last.policy), 1, crossed=True),
            )
        return self._standing[1]

    def _relaxed(self, node: _Node, rounds: int, clock: Clock) -> Relaxation:
        cuts = self._members.selected([*self._standing_cuts(), *node.weights])
        relaxation = Relaxation(self._members, node.cells.vertices(), cuts, node.weights)
        relaxation.tighten(self._target, rounds, 0.01 * self.gap, clock)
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
        if lacking := self._first_threshold(relaxation):
            branches = len(relaxation.look_ahead(self._threshold * lacking).branches)
            numbers = (
                (branches - self._model.state_count)
                * relaxation.cuts.flow_count
                * self._model.most_actions
            )
            self._threshold = min(
                max(self._threshold * (1.2 if numbers > TUNING.lookahead_numbers else 0.8), 1e-6),
                1.0,
            )
        self._record(node, relaxation)
        if self._search.best is not None and self._members.bounds_objective:
            self._search.report(bound=max(self._search.lower, min(self._least, node.bound)))
        if node.bound >= self._target:
            return [] if node.bound == math.inf else [node]
        point = self._members.at(candidate(self._search, relaxation))
        split = best_split(self._search, node.cells, relaxation, point, self._target)
        changed = self._try(point, split is None, clock)
        worst = self._members.worst_cuts(self._members.at(point.policy) if changed else point, 0)
        node.weights = dict.fromkeys(worst, 0.0) | node.weights
        if split is not None:
            halves = [
                _Node(own, node.bound, node.weights, node.weighting)
                for own in node.cells.halves(split)
            ]
            node.proof.split, node.proof.halves = split, tuple(own.proof for own in halves)
            return halves
        if node.visits < 4 or node.bound >= self._target:
            return [node]
        self._stuck = min(self._stuck, node.bound)
        return []

    def _try(self, point: Point, last_chance: bool, clock: Clock) -> bool:
        """As an incumbent, and as the start of a descent. True if the family has grown."""
        search, members, timer = self._search, self._members, Clock()
        effort, count = self._seconds_descending / search.clock.elapsed, len(members.family)
        known = math.inf if (last := self._incumbents.last) is None else last.levels[0]
        promising = self._incumbents.promises(point, min(self._target, known))
        if last_chance or members.complete or (promising and effort < TUNING.exchange_effort):
            self._incumbents.offer(point)
        if effort < (TUNING.exchange_effort if promising else TUNING.descent_effort):
            self._incumbents.improve(point.policy, search.clock.share(TUNING.descent_effort))
        self._seconds_descending += timer.elapsed
        return len(members.family) > count
