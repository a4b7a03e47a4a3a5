"""One tree: best-first branch and bound, to a cutoff just below the incumbent's value.

The tree follows only the policies whose objective is at most the cutoff, so

    optimum >= min(cutoff, least bound of any leaf).

A node's relaxation can be too low for three reasons, and each has its remedy:

    a curved goal lies above its tangents         add cuts
    nature has a better strategy than those held  add that strategy
    the strategies' policies differ, or mix cells tighten the shares' ranges, and then branch

(Tawarmalani and Sahinidis, Convexification and Global Optimization, 2002.)
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from rgu_opt.checker.fields import Uncheckable
from rgu_opt.problem.building import with_all_successors
from rgu_opt.proofs.scores import Bound
from rgu_opt.proofs.tree import TreeProof
from rgu_opt.solvers.heuristics.sequential_lp.starts import descend
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.tree import BestFirst
from rgu_opt.solvers.trees.rectangular.cells import entropy_anchor
from rgu_opt.solvers.trees.rectangular.relaxation import NodeRelaxation, TreeContext
from rgu_opt.solvers.trees.rectangular.relaxed_solution import RelaxedSolution
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.solvers.trees.rectangular.step_limit import step_limit
from rgu_opt.solvers.trees.rectangular.strategies import StrategyOracle
from rgu_opt.support.arrays import Floats, normalised
from rgu_opt.support.clock import Clock, WorkClock


@dataclass
class _NodeEffort:
    """What has been tried at the node in hand."""

    cut_rounds: int = 0
    tightening_pays: bool = True
    gap_when_tightened: float = math.inf


class BranchAndBound(BestFirst[NodeRelaxation]):
    """One tree under a rectangular set.

    With no feasible policy known, it looks for one, or for a proof that there is none.
    """

    def __init__(
        self, search: Search, policy: Floats, gap: float, clock: Clock, retry: bool = False
    ) -> None:
        """A `retry` perturbs the start less: it tightens less well, but hardly loosens a limit."""
        self._search, self._gap = search, max(gap, TUNING.finest_gap)
        self._oracle = oracle = StrategyOracle(search, policy, clock)
        self._optimising, self._pure = search.best is not None, search.instance.deterministic
        self._seconds_descending = 0.0
        self._in_hand: tuple[NodeRelaxation, _NodeEffort] | None = None  # when a turn ended
        cutoff, instance, steps = self._cutoff(), with_all_successors(search.instance), None
        if not instance.model.criterion.unit_mass:
            points = [oracle.dual_point(goal) for goal in range(len(instance.goals))]
            if (steps := step_limit(instance, cutoff, points, clock)) is None:
                raise Uncheckable("a tree whose runs have no limit on their length")
        self._context = TreeContext(
            instance=instance,
            cells=oracle.cells,
            perturbation=self._perturbation(cutoff)
            * (TUNING.retry_perturbation_factor if retry else 1),
            level=cutoff,
            cutoff=cutoff,
            bellman=oracle.bellman,
            units=2.0 ** np.log2(search.scales.units).round(),
            caps=oracle.caps,
            clock=clock,
            step_limit=steps,
        )
        root = NodeRelaxation(self._context)
        oracle.add_first_strategies(root)
        super().__init__(root)

    def _cutoff(self) -> float | None:
        if not self._optimising or (best := self._search.best) is None:
            return None
        high, attained, roundoff = best.scores[0][:3]
        room = max(self._gap * abs(high), self._search.gaps.absolute)
        return min(
            high - TUNING.cutoff_below_value * room,
            attained - TUNING.cutoff_below_attained * room,
            attained - 2 * roundoff,
        )

    def _perturbation(self, cutoff: float | None) -> float:
        """Shares are ratios of occupancies, and can be tightened only if those cannot vanish."""
        instance, units, caps = self._search.instance, self._search.scales.units, self._oracle.caps
        if not instance.model.criterion.contracts:
            return 0.0  # what it would cost has no limit, or it would change nothing
        costliest = np.where(np.isfinite(caps), caps / units, 1.0)  # per goal, in units
        share = TUNING.feasibility_perturbation / np.sqrt(costliest.max())
        if cutoff is not None:
            cost = np.r_[1.0, self._oracle.weights[1:]] @ (units * costliest)
            share = TUNING.perturbation_cost * (self._search.value - cutoff) / cost
            share = min(
                max(share, TUNING.least_perturbation / costliest.max()), TUNING.most_perturbation
            )
        spread_already = instance.model.initial.min() * instance.model.state_count >= share
        return 0.0 if spread_already or instance.unambiguous else float(share)

    @property
    def _target(self) -> float:
        """A node whose bound reaches this is closed."""
        return math.inf if self._context.cutoff is None else self._context.cutoff

    @property
    def lower(self) -> float:
        least = self._least
        if self._context.cutoff is None:
            return math.inf if least == math.inf else -math.inf
        return min(least, self._context.cutoff)

    @property
    def closed(self) -> bool:
        return self.lower == self._context.cutoff

    @property
    def stuck_on_perturbation(self) -> bool:
        """Whether it may be the perturbation that keeps a leaf open."""
        return self._context.perturbation > 0 and self._stuck < self._target

    @property
    def _proof_is_full(self) -> bool:
        return self._context.proof_numbers > TUNING.most_proof_numbers

    @property
    def _found_first_incumbent(self) -> bool:
        return not self._optimising and self._search.best is not None

    @property
    def finished(self) -> bool:
        if self._proof_is_full or self._found_first_incumbent or not self._open:
            return True
        return self._optimising and self._open[0][0] >= min(self._stuck, self._target)

    def _offer_bound(self) -> None:
        context, cells = self._context, self._context.cells
        root = self._pruned(self.lower)
        proof = TreeProof(
            cells.model,
            cells.counts,
            cells.keys,
            context.perturbation,
            context.level,
            context.cutoff,
            root,
            context.step_limit,
        )
        self._search.offer_bound(Bound(self.lower, proof))

    def _process(self, node: NodeRelaxation, clock: Clock) -> list[NodeRelaxation]:
        for relaxation in (left := self._strengthened(node, clock)):
            relaxation.unload()
        return left

    def _strengthened(self, node: NodeRelaxation, clock: Clock) -> list[NodeRelaxation]:
        """Strengthen the node while that pays, and then branch."""
        effort = self._in_hand[1] if self._in_hand and self._in_hand[0] is node else _NodeEffort()
        self._in_hand = None
        while not (clock.expired or self._proof_is_full):
            gap = node.solve(clock.limit)
            if self._optimising:
                self._search.report(bound=max(self._search.lower, min(self.lower, node.bound)))
            if node.bound >= self._target:
                return []
            if clock.limit.expired:
                break
            optimum = RelaxedSolution(node, gap)
            if effort.cut_rounds < TUNING.most_cut_rounds and self._add_cuts(node, optimum):
                effort.cut_rounds += 1
                continue
            effort.tightening_pays |= gap < TUNING.resume_tightening_at * effort.gap_when_tightened
            if self._try_as_policy(node, optimum, effort, clock):
                break
            if not self._tighten(node, optimum, effort, clock):
                return self._branch(node, optimum, effort, clock)
        else:
            self._in_hand = node, effort
        return [node]

    def _add_cuts(
        self, node: NodeRelaxation, optimum: RelaxedSolution, violation: float = math.inf
    ) -> bool:
        """Where a curved goal lies well above its tangents, or a constraint by `violation`."""
        instance, wanted = self._context.instance, []
        least = max(
            TUNING.cut_violation_per_gap * optimum.gap,
            TUNING.cut_violation_per_error * optimum.relaxation_error,
            1e-12,
        )
        for strategy, goals in enumerate(node.goals):
            for goal in goals:
                function = instance.goals[goal].function
                linear = function.as_linear()
                if linear is not None and (linear.entropy == 0 or self._pure):
                    continue
                occupancy = optimum.occupancy(strategy)
                value, dual_point = function.value(occupancy), function.dual_point_at(occupancy)
                if self._pure:  # no deterministic policy has the mixture's entropy, or any
                    value = replace(function.tangent(dual_point), entropy=0.0).value(occupancy)
                if optimum.gain_from(goal, value) > (min(least, violation) if goal else least):
                    wanted.append((strategy, goal, dual_point, occupancy.policy))
        if wanted:
            node.drop_slack_cuts()
        for strategy, goal, dual_point, policy in wanted:
            near = normalised(policy + TUNING.trace, instance.model.state_start)
            far = entropy_anchor(instance.model, self._context.cells.anchors)
            node.add_cut(strategy, goal, dual_point, np.where(optimum.used_cells(), near, far))
        return bool(wanted)

    def _try_as_policy(
        self, node: NodeRelaxation, optimum: RelaxedSolution, effort: _NodeEffort, clock: Clock
    ) -> bool:
        """An optimum that is nearly a policy beats the incumbent, or shows nature a new strategy.

        True if the cutoff or the node has changed.
        """
        search, context, error = self._search, self._context, optimum.relaxation_error
        limit = (
            TUNING.nearly_a_policy_while_tightening
            if effort.tightening_pays
            else TUNING.nearly_a_policy
        )
        nearly_a_policy = error < limit * optimum.gap
        if not (nearly_a_policy or self._pure):
            return False
        levels = self._oracle.score(optimum.policy, clock.limit)
        goals = range(not self._optimising, len(levels))
        if all(levels[goal] <= context.allowed(goal) for goal in goals):
            search.offer(self._oracle.iterate.policy, clock.share(TUNING.node_scoring_share))
            search.refine_scores(clock.share(TUNING.node_scoring_share))
        if self._improve_incumbent(optimum, clock, TUNING.descent_effort):
            return True
        gain, goal = max((optimum.gain_from(g, levels[g]) - optimum.errors[g], g) for g in goals)
        enough = max(
            TUNING.strategy_gain_per_gap * optimum.gap, TUNING.strategy_gain_per_error * error
        )
        return nearly_a_policy and gain > enough and self._add_strategy(node, optimum, goal)

    def _tighten(
        self, node: NodeRelaxation, optimum: RelaxedSolution, effort: _NodeEffort, clock: Clock
    ) -> bool:
        """One round of bound tightening, if that is likely to pay."""
        worth_it = optimum.relaxation_error > TUNING.tightening_error_per_gap * optimum.gap
        if not (effort.tightening_pays and worth_it and len(node.kernels) > 1):
            return False
        before = node.mean_share_ranges()
        node.tighten(clock.limit)
        gain = 1 - node.mean_share_ranges() / np.maximum(before, 1e-300)
        least = np.where(
            before > TUNING.wide_range, TUNING.least_gain_if_wide, TUNING.least_round_gain_if_narrow
        )
        effort.tightening_pays = bool(
            (gain > least)[before > 10 * TUNING.narrowest_tightened].any()
        )
        effort.gap_when_tightened = optimum.gap
        effort.cut_rounds = max(effort.cut_rounds - TUNING.cut_rounds_after_tightening, 0)
        return True

    def _branch(
        self, node: NodeRelaxation, optimum: RelaxedSolution, effort: _NodeEffort, clock: Clock
    ) -> list[NodeRelaxation]:
        """With nothing to branch on, the other remedies get a last try before it is a leaf."""
        worth_it = optimum.relaxation_error > TUNING.branching_error_per_gap * optimum.gap
        if (worth_it or self._pure) and (split := optimum.split()) is not None:
            return node.halves(split)
        if (
            (effort.cut_rounds >= TUNING.most_cut_rounds and self._add_cuts(node, optimum))
            or self._enforce_constraints(node, optimum, clock)
            or self._improve_incumbent(optimum, clock, TUNING.descent_effort_when_stuck)
        ):
            return [node]
        self._stuck = min(self._stuck, node.bound)
        return []

    def _enforce_constraints(
        self, node: NodeRelaxation, optimum: RelaxedSolution, clock: Clock
    ) -> bool:
        """Here a violation counts however small it is beside the gap."""
        if self._add_cuts(node, optimum, TUNING.least_violation):
            return True
        levels = self._oracle.score(optimum.policy, clock.limit)
        for goal in range(1, len(levels)):
            gain = optimum.gain_from(goal, levels[goal]) - max(optimum.errors[goal], 0.0)
            if gain > TUNING.least_violation:
                return self._add_strategy(node, optimum, goal)
        return False

    def _add_strategy(self, node: NodeRelaxation, optimum: RelaxedSolution, goal: int) -> bool:
        """Nature's answer to the policy last scored, if there is room for it."""
        if len(node.kernels) >= self._oracle.most_strategies:
            return False
        anchors = self._context.cells.anchors
        if not self._pure:
            anchors = np.where(optimum.used_cells(), optimum.policy, anchors)
        self._oracle.add_strategy(node, goal, anchors)
        return True

    def _improve_incumbent(self, optimum: RelaxedSolution, clock: Clock, effort: float) -> bool:
        """Whether the incumbent has improved. Descends first, if `effort` leaves time for it."""
        search, context = self._search, self._context
        if self._seconds_descending < effort * search.work_done.elapsed:
            timer = WorkClock(effort * max(search.work_done.elapsed, clock.remaining), clock.limit)
            descend(search, optimum.policy, timer, TUNING.descent_radius)
            self._seconds_descending += timer.elapsed
        if self._found_first_incumbent:
            return True
        if (cutoff := self._cutoff()) is not None and cutoff < self._target:
            context.cutoff = cutoff
            return True
        return False
