"""The stages that work against a finite list of the set's kernels, which grows as they go."""

from __future__ import annotations

import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import within_region
from rgu_opt.proofs.scores import Scored
from rgu_opt.solvers.heuristics.linear_model import Limits
from rgu_opt.solvers.heuristics.mirror import MirrorOffers
from rgu_opt.solvers.heuristics.robust import RobustEvaluator
from rgu_opt.solvers.heuristics.swaps import swap
from rgu_opt.solvers.schedule import run_stages
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.solvers.trees.multi_model.branching import MultiModelTree
from rgu_opt.solvers.trees.multi_model.enumeration import MemberSearch
from rgu_opt.solvers.trees.multi_model.incumbents import Incumbents
from rgu_opt.solvers.trees.multi_model.members import Members
from rgu_opt.solvers.trees.multi_model.settings import TUNING
from rgu_opt.solvers.trees.multi_model.worst_point import worst_point
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock, WorkClock


class _Relaxed:
    """The kernels so far, the descents against them, and the tree that they bound."""

    def __init__(self, search: Search) -> None:
        self.members = Members(search)
        self.incumbents = Incumbents(search, self.members)
        self.tree = MultiModelTree(search, self.members, self.incumbents)
        self.candidate: Floats | None = None  # the policy that the root last suggested
        self.rooted_at: tuple[int, object] | None = None  # the kernels and the descent it knew of
        self.restarts = 0
        self.known_best: Scored | None = None
        self.exact = self.members.complete or search.instance.is_scored_exactly


def _statewise_bellman(search: Search) -> Bellman:
    assert search.instance.region is not None
    part = within_region(search.instance, search.instance.region)
    nature = part.nature.as_rectangular()
    return Bellman(DeterministicNature(nature) if part.deterministic else nature, part.model)


def _statewise_mirror(search: Search) -> MirrorOffers:
    return MirrorOffers(search, _statewise_bellman(search))


class _KernelStage(Stage):
    """A model's level may be infinite, so these stages run without numpy's warnings."""

    def run(self, work: Work, clock: Clock) -> None:
        with np.errstate(all="ignore"):
            self.run_on(work.state(_Relaxed), work, clock)

    @abstractmethod
    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None: ...


class BoundByOnePoint(_KernelStage):
    """Bounds all policies by the optimum under the one law, or point, that makes it worst."""

    name = "bound by one point"

    def declines(self, instance: Instance) -> str | None:
        if instance.region is None:
            return "it is for the sets Shared and AffineKernel"
        linear = (goal.function.as_linear() for goal in instance.goals)
        if not all(cost and not cost.entropy for cost in linear):
            return "a goal is not linear"
        return None if instance.has_one_criterion else "the goals have different criteria"

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        search, members = work.search, relaxed.members
        weights = np.r_[1.0, search.weights[1:] / (search.weights[0] or math.inf)]
        for _ in range(2 if search.instance.constraints else 1):  # again, at the point's own prices
            members.add_point(worst_point(search, weights, clock))
            fresh = MultiModelTree(search, members, relaxed.incumbents)
            weights = fresh.root_by_one_kernel(len(members.listed) - 1, weights, clock)
            relaxed.tree = max(relaxed.tree, fresh, key=lambda other: other.lower)
            if search.settled or clock.expired or not weights[0]:
                break


class BoundByKernels(_KernelStage):
    """Bounds the class by a weighted sum of the optima under single kernels of the set."""

    name = "bound by kernels"
    repeats = True

    def is_due(self, search: Search) -> bool:
        """Even past the time limit, a result should have a policy and a bound."""
        lacking = search.best is None or search.bound is None
        return not search.settled and (lacking or not search.over)

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        search, members, last = work.search, relaxed.members, relaxed.incumbents.last
        first, tree = relaxed.candidate is None, relaxed.tree
        if (
            search.best is not None
            and search.best is not relaxed.known_best
            and not members.complete
        ):
            relaxed.incumbents.take_up(search.best)
            last = relaxed.incumbents.last
        relaxed.known_best = search.best
        # A tree takes up better weights by itself. Only new kernels may lift a root above its work.
        known, before = (len(members.listed), id(last)), relaxed.rooted_at
        if before is not None and known[0] == before[0] and (tree.node_count or known == before):
            return
        fresh = MultiModelTree(search, members, relaxed.incumbents) if tree.node_count else tree
        relaxed.candidate = fresh.root(clock)
        relaxed.tree = max(tree, fresh, key=lambda other: other.lower)
        relaxed.rooted_at = None if clock.cut_short else known
        if first:
            relaxed.incumbents.offer(members.at(relaxed.candidate))
            work.starts += [] if work.start is None else [work.start]
        if not tree.node_count:
            work.starts.append(relaxed.candidate)


class ExchangeDescents(_KernelStage):
    """Descends against the worst kernels so far, and adds each worse one that scoring finds."""

    name = "exchange descents"
    repeats = True

    def is_due(self, search: Search) -> bool:
        return not search.settled and (search.best is None or not search.over)

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        search, incumbents = work.search, relaxed.incumbents
        starts, search.hints, work.starts = [*search.hints, *work.starts], [], []
        if not starts and not relaxed.exact and incumbents.last is not None:
            incumbents.be_patient(clock.remaining / 4)
            best = incumbents.last.policy if search.best is None else search.best.policy
            incumbents.improve(best, clock)
        for policy in starts:
            if not search.settled:
                late = search.best is not None and clock.expired
                reached = policy if late else incumbents.improve(policy, clock)
                work.starts += [reached] * clock.expired


@dataclass(frozen=True)
class RandomRestarts(_KernelStage):
    """Runs the same descents from a few random policies."""

    restarts: int = 0

    name = "random restarts"

    def declines(self, instance: Instance) -> str | None:
        return None if self.restarts else "none are asked for"

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        while relaxed.restarts < self.restarts and not (work.search.settled or clock.expired):
            relaxed.incumbents.improve(None, clock)
            relaxed.restarts += 1


class StatewiseDescent(_KernelStage):
    """Looks for a policy that is good even if each state chooses the shared parameters anew.

    With many parameters, branching hardly tightens a guarantee, and then this proves more.
    """

    name = "statewise descent"

    def declines(self, instance: Instance) -> str | None:
        if instance.region is None:
            return "it is for the sets Shared and AffineKernel"
        randomised_class = instance.has_other_policies and not instance.deterministic
        return "the class is one of randomised policies" if randomised_class else None

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        search, region = work.search, work.search.instance.region
        if not search.instance.deterministic:
            work.state(_statewise_mirror).run(clock)
            return
        assert region is not None and relaxed.candidate is not None
        part = within_region(search.instance, region)
        evaluator = RobustEvaluator(part, work.state(_statewise_bellman), clock)
        found = swap(evaluator, relaxed.candidate, Limits(part), clock)
        search.offer(found.policy, search.clock.share(0.5))


class KernelTree(_KernelStage):
    """Branches on the policy's choices, until the optima under single kernels agree on one."""

    name = "kernel tree"
    repeats = True

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        relaxed.tree.grow(clock)


class LastDigits(_KernelStage):
    """Tries briefly to close the tree altogether, as deterministic policies are finitely many."""

    name = "last digits"

    def declines(self, instance: Instance) -> str | None:
        return None if instance.deterministic else "the policy may randomise"

    def is_due(self, search: Search) -> bool:
        return search.settled and search.lower < math.inf

    def run_on(self, relaxed: _Relaxed, work: Work, clock: Clock) -> None:
        if relaxed.exact:
            relaxed.tree.gap = min(TUNING.finest_gap, work.search.gap)
            most = TUNING.finishing_work
            relaxed.tree.grow(
                WorkClock(min(max(work.search.work_done.elapsed, most / 4), most), clock)
            )


def _work_over_actions(search: Search) -> Work:
    return Work(search, search.best.policy if search.best else None)


class TreeOverActions(Stage):
    """Goes on among deterministic policies, with the stages that a class of policies has."""

    name = "tree over actions"

    def declines(self, instance: Instance) -> str | None:
        if not instance.deterministic:
            return "the policy may randomise"
        return None if instance.model.support_complete else "the set reaches unlisted successors"

    def run(self, work: Work, clock: Clock) -> None:
        work.search.clock = clock
        with suppress(Uncheckable):
            run_stages(self.inner, work.state(_work_over_actions))


def _member_search(search: Search) -> MemberSearch:
    return MemberSearch(search, Members(search))


class MemberEnumeration(Stage):
    """Bounds every member of the family of rules, and scores those that could be the best."""

    name = "enumeration"
    repeats = True

    def is_due(self, search: Search) -> bool:
        return search.lower < math.inf

    def run(self, work: Work, clock: Clock) -> None:
        with np.errstate(all="ignore"):
            work.state(_member_search).run(clock)


class MemberTable(Stage):
    """Looks for the worst cases of the members that cannot win, for the table of the family."""

    name = "table of members"

    def is_due(self, search: Search) -> bool:
        return True

    def run(self, work: Work, clock: Clock) -> None:
        effort = TUNING.table_effort * max(work.search.work_done.elapsed, 1)
        with np.errstate(all="ignore"):
            work.state(_member_search).complete_table(WorkClock(effort, clock.share(0.8)))
