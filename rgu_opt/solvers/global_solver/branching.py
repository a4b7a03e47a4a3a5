"""Best-first branch and bound, to a cutoff just short of the best policy."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import replace

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, normalised
from rgu_opt.proofs.tree import DualBound, Node, TreeProof
from rgu_opt.results.outcome import Bound
from rgu_opt.solvers.global_solver.cells import entropy_anchor
from rgu_opt.solvers.global_solver.relaxation import NodeRelaxation, TreeContext
from rgu_opt.solvers.global_solver.relaxed_solution import RelaxedSolution
from rgu_opt.solvers.global_solver.strategies import StrategyOracle
from rgu_opt.solvers.local_search.starts import descend
from rgu_opt.solvers.search import Search

MOST_NUMBERS = 4_000_000  # of the proof; this also caps the memory
_MOST_CUT_ROUNDS = 40
_THINNING = 1e-4
_LEAST_BREACH = 1e-9  # in a goal's units: well above the simplex method's tolerance


class BranchAndBound:
    """With no feasible policy known, it looks for one, or for a proof that there is none."""

    def __init__(
        self, search: Search, policy: Floats, gap: float, clock: Clock, thin: bool = False
    ) -> None:
        """A `thin` spill narrows shares less well, but hardly loosens the constraints."""
        self._search, self._gap, self._rules = (
            search,
            max(gap, 1e-9),
            StrategyOracle(search, policy, clock),
        )
        self._optimising, self._pure = search.best is not None, search.instance.deterministic
        self._order, self._stuck, self._descending = itertools.count(), math.inf, 0.0
        cutoff = self._cutoff()
        perturbation = self._spill(cutoff) * (_THINNING if thin else 1)
        scales, rules = search.scales, self._rules
        units, caps = 2.0 ** np.log2(scales.units).round(), rules.caps
        given = search.instance.with_all_successors, rules.cells, perturbation, cutoff, cutoff
        self._frame = TreeContext(*given, rules.bellman, units, caps, clock)
        root = NodeRelaxation(self._frame)
        self._rules.start(root)
        self._root, self._open = root.node, [(root.bound, 0, root)]

    def _cutoff(self) -> float | None:
        if not self._optimising or (best := self._search.best) is None:
            return None
        high, attained, roundoff = best.scores[0][:3]
        room = max(self._gap * abs(high), self._search.gaps.absolute)
        return min(high - 0.98 * room, attained - 0.5 * room, attained - 2 * roundoff)

    def _spill(self, cutoff: float | None) -> float:
        """Shares are ratios of occupancies, and narrow only if those cannot vanish."""
        instance, units, caps = self._search.instance, self._search.scales.units, self._rules.caps
        stretch = np.where(np.isfinite(caps), caps / units, 1.0)  # the dearest cost, in units
        perturbation = 1e-7 / np.sqrt(stretch.max())
        if cutoff is not None:
            reach = np.r_[1.0, self._rules.weights[1:]] @ (units * stretch)
            perturbation = min(
                max(0.05 * (self._search.value - cutoff) / reach, 1e-10 / stretch.max()), 1e-3
            )
        spread_already = instance.model.initial.min() * instance.model.state_count >= perturbation
        return 0.0 if spread_already or instance.unambiguous else float(perturbation)

    @property
    def lower(self) -> float:
        least = min(self._stuck, self._open[0][0] if self._open else math.inf)
        if self._frame.cutoff is None:
            return math.inf if least == math.inf else -math.inf
        return min(least, self._frame.cutoff)

    @property
    def closed(self) -> bool:
        return self.lower == self._frame.cutoff

    @property
    def stuck_on_spill(self) -> bool:
        """Whether it may be the spill that keeps a leaf open."""
        return self._frame.perturbation > 0 and self._stuck < (
            math.inf if self._frame.cutoff is None else self._frame.cutoff
        )

    @property
    def finished(self) -> bool:
        """Whether more work can prove no more."""
        if self._frame.numbers > MOST_NUMBERS or self._optimising != (
            self._search.best is not None
        ):
            return True
        if not self._open or not self._optimising:
            return not self._open
        return self._open[0][0] >= min(self._stuck, self._frame.allowed(0))

    def grow(self, clock: Clock) -> None:
        while not (clock.expired or self.finished):
            for part in self._work_on(heapq.heappop(self._open)[2], clock):
                part.unload()
                heapq.heappush(self._open, (part.bound, -next(self._order), part))
        frame, root = self._frame, _pruned(self._root, self.lower)
        proof = TreeProof(
            frame.cells.counts,
            frame.cells.keys,
            frame.perturbation,
            frame.level,
            frame.cutoff,
            root,
        )
        self._search.offer_bound(Bound(self.lower, proof))

    def _work_on(self, node_: NodeRelaxation, clock: Clock) -> list[NodeRelaxation]:
        """Cut, narrow and add scenarios while that pays, and then split. Returns what is open."""
        frame, cut_rounds, narrowing, last_depth = self._frame, 0, True, math.inf
        while not clock.expired and frame.numbers <= MOST_NUMBERS:
            depth = node_.solve(clock)
            if self._optimising:
                self._search.report(bound=max(self._search.lower, min(self.lower, node_.bound)))
            if node_.bound >= (math.inf if frame.cutoff is None else frame.cutoff):
                return []
            if clock.expired:
                break
            reading = RelaxedSolution(node_, depth)
            error = reading.dishonesty
            if cut_rounds < _MOST_CUT_ROUNDS and self._add_cuts(node_, reading):
                cut_rounds += 1
                continue
            narrowing = narrowing or depth < 0.9 * last_depth
            honest = error < (0.5 if narrowing else 2.0) * depth
            if (honest or self._pure) and self._confront(node_, reading, honest, clock):
                return [node_]
            if narrowing and error > 0.02 * depth and len(node_.kernels) > 1:
                narrowing, last_depth = _narrows(node_, clock), depth
                cut_rounds = max(cut_rounds - 5, 0)
                continue
            if (error > 1e-3 * depth or self._pure) and (split := reading.split()) is not None:
                return node_.halves(split)
            if cut_rounds >= _MOST_CUT_ROUNDS and self._add_cuts(node_, reading):
                return [node_]
            if self._enforces(node_, reading, clock) or self._improves(reading, clock):
                return [node_]
            self._stuck = min(self._stuck, node_.bound)
            return []
        return [node_]

    def _enforces(self, node_: NodeRelaxation, reading: RelaxedSolution, clock: Clock) -> bool:
        """With nothing left to split, a breach counts however small it is beside the depth."""
        if self._add_cuts(node_, reading, _LEAST_BREACH):
            return True
        levels = self._rules.linearize(reading.policy, clock)
        for goal in range(1, len(levels)):
            missed = reading.shortfall(goal, levels[goal]) - max(reading.held[goal], 0.0)
            if missed > _LEAST_BREACH:
                return self._add_strategy(node_, reading, goal)
        return False

    def _add_cuts(
        self, node_: NodeRelaxation, reading: RelaxedSolution, breach: float = math.inf
    ) -> bool:
        """Where a curved goal lies well above its cuts, or a constraint is off by `breach`."""
        instance, wanted = self._frame.instance, []
        for strategy, goals in enumerate(node_.goals):
            for goal in goals:
                function = instance.goals[goal].function
                linear = function.as_linear()
                if linear is not None and (linear.entropy == 0 or self._pure):
                    continue
                occupancy = reading.occupancy(strategy)
                value, dual_point = function.value(occupancy), function.dual_point_at(occupancy)
                if self._pure:  # no deterministic policy has the mixture's entropy, or any
                    value = replace(function.tangent(dual_point), entropy=0.0).value(occupancy)
                least = max(0.1 * reading.depth, 0.2 * reading.dishonesty, 1e-12)
                if reading.shortfall(goal, value) > (min(least, breach) if goal else least):
                    wanted.append((strategy, goal, dual_point, occupancy.policy))
        if wanted:
            node_.drop_idle_cuts()
        for strategy, goal, dual_point, policy in wanted:
            near = normalised(policy + 1e-7, instance.model.state_start)
            far = entropy_anchor(instance.model, self._frame.cells.anchors)
            node_.add_cut(strategy, goal, dual_point, np.where(reading.used_cells(), near, far))
        return bool(wanted)

    def _confront(
        self, node_: NodeRelaxation, reading: RelaxedSolution, honest: bool, clock: Clock
    ) -> bool:
        """The optimum is nearly a policy. Either it is better, or nature has a better answer."""
        search, frame = self._search, self._frame
        levels = self._rules.linearize(reading.policy, clock)
        goals = range(not self._optimising, len(levels))
        if all(levels[goal] <= frame.allowed(goal) for goal in goals):
            search.offer(self._rules.point.policy, clock.share(0.2))
            search.sharpen(clock.share(0.2))
        if self._improves(reading, clock, effort=0.1):
            return True
        missed, goal = max((reading.shortfall(g, levels[g]) - reading.held[g], g) for g in goals)
        worth_it = honest and missed > max(0.1 * reading.depth, 2 * reading.dishonesty)
        return worth_it and self._add_strategy(node_, reading, goal)

    def _add_strategy(self, node_: NodeRelaxation, reading: RelaxedSolution, goal: int) -> bool:
        """Nature's answer to the policy last surveyed, if there is room for it."""
        if len(node_.kernels) >= self._rules.most_strategies:
            return False
        anchors = self._frame.cells.anchors
        if not self._pure:
            anchors = np.where(reading.used_cells(), reading.policy, anchors)
        self._rules.add_strategy(node_, goal, anchors)
        return True

    def _improves(self, reading: RelaxedSolution, clock: Clock, effort: float = 0.4) -> bool:
        """Whether there is a better policy, after a descent if those are within their `effort`."""
        search, frame = self._search, self._frame
        if self._descending < effort * search.clock.elapsed:
            timer = clock.share(effort)
            descend(search, reading.policy, timer, radius=0.05)
            self._descending += timer.elapsed
        if self._optimising != (search.best is not None):
            return True
        if (cutoff := self._cutoff()) is not None and cutoff < frame.allowed(0):
            frame.cutoff = cutoff
            return True
        return False


def _narrows(node_: NodeRelaxation, clock: Clock) -> bool:
    """One round, and whether another seems worth it. Wide ranges shrink slowly at first."""
    before = (node_.high - node_.low).mean(axis=0)[1:]
    node_.narrow(clock)
    shrink = 1 - (node_.high - node_.low).mean(axis=0)[1:] / np.maximum(before, 1e-300)
    return bool((shrink > np.where(before > 0.3, 0.003, 0.04))[before > 1e-7].any())


def _pruned(root: Node, bound: float) -> Node:
    """A copy without the steps that `bound` does not need."""
    copy = Node()
    pending = [(root, copy)]
    while pending:
        node, kept = pending.pop()
        for step in node.steps:
            if not isinstance(step, DualBound) or step.bound >= bound:
                kept.steps.append(step)
                if isinstance(step, DualBound):
                    break
        else:
            kept.split, kept.halves = node.split, tuple(Node() for _ in node.halves)
            pending += zip(node.halves, kept.halves, strict=True)
    return copy
