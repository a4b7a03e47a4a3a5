"""The stage that closes the gap under a rectangular set, by a sequence of trees."""

from __future__ import annotations

import math
from contextlib import suppress

from rgu_opt.checker.fields import Uncheckable
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.bounds.lagrangian import Lagrangian
from rgu_opt.solvers.heuristics.quasi_newton import suits_quasi_newton
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.solvers.trees.rectangular.branching import BranchAndBound
from rgu_opt.solvers.trees.rectangular.settings import TUNING
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock, WorkClock


class SpatialTree(Stage):
    """Branches on the policy's probabilities, with a linear program at each node."""

    name = "tree"
    repeats = True

    def declines(self, instance: Instance) -> str | None:
        model = instance.model
        entries = (
            model.entry_count if model.support_complete else model.row_count * model.state_count
        )
        rows = model.state_count * (1 if instance.unambiguous else 2)
        size = max(entries, model.row_count * model.most_actions)
        if rows > TUNING.most_lp_rows or size > TUNING.most_entries:
            return "the model is too large"
        if instance.is_convex:
            return "the problem is convex"
        if not instance.has_one_criterion:
            return "the goals have different criteria"
        return "a goal curves in too many states" if suits_quasi_newton(instance) else None

    def run(self, work: Work, clock: Clock) -> None:
        # A set so thin that no kernel can be placed in it, or runs whose length has no limit.
        with suppress(Uncheckable):
            work.state(_Trees).grow(work.state(Lagrangian).policy, clock)


class _Trees:
    """A sequence of trees.

    Without an incumbent, a tree finds one or proves that there is none. With one, a low cutoff
    tightens the shares far better, so each tree aims at a gap only a few times smaller.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._factor, self._failed_gap = search, TUNING.first_gap_factor, 0.0
        self._tiny = search.instance.model.row_count <= TUNING.few_rows
        self._tree: BranchAndBound | None = None
        self._retry = False
        self._given_up_at: float | None = None  # the value at which no tree could prove more
        self._work, self._work_before = 0.0, 0.0  # of the tree in hand, and of the run before it

    def grow(self, guess: Floats, clock: Clock) -> None:
        search = self._search
        if self._is_outdated():
            self._tree = None
        while not (search.settled or search.value == self._given_up_at or clock.expired):
            if search.best is None and not search.instance.constraints:
                return
            timer, tree = WorkClock(), self._tree or self._new_tree(guess)
            tree.grow(clock)
            self._work += timer.elapsed
            if tree.finished or self._is_too_slow():
                self._tree = None
                search.refine_scores(clock.share(TUNING.rescoring_share))
                self._learn_from(tree)

    def _new_tree(self, guess: Floats) -> BranchAndBound:
        search = self._search
        self._value, self._reached, self._aim = (
            search.value,
            min(search.reached_gap, 1.0),
            search.gap,
        )
        self._bound, self._work, self._work_before = search.lower, 0.0, search.work_done.elapsed
        if search.best is not None:
            search.rescale()
            aim = max(self._reached / self._factor, math.sqrt(self._failed_gap * self._reached))
            at_once = (aim < 2 * search.gap or self._tiny) and not self._failed_gap
            self._aim = search.gap if at_once or search.instance.unambiguous else aim
        policy = search.admissible(guess) if search.best is None else search.best.policy
        self._tree = BranchAndBound(search, policy, self._aim, search.clock.limit, self._retry)
        return self._tree

    def _is_outdated(self) -> bool:
        """Whether the tree has proved nothing, and a clearly better policy has been found since.

        Nature's first strategies answer the incumbent, and those to a poor one tighten little.
        """
        search = self._search
        if self._tree is None or self._value == math.inf or self._tree.lower > self._bound:
            return False
        return self._value - search.value > TUNING.outdated_gain * (search.value - search.lower)

    def _is_too_slow(self) -> bool:
        """Whether the tree has had much work, and is not half way to its aim."""
        if self._tiny or self._value == math.inf:
            return False
        half_way = self._search.reached_gap < math.sqrt(self._aim * self._reached)
        patience = max(TUNING.least_tree_work, TUNING.slow_tree_effort * self._work_before)
        return self._work > patience and not half_way

    def _learn_from(self, tree: BranchAndBound) -> None:
        search = self._search
        if self._value == math.inf and search.best is not None:
            self._retry = False
            return
        quick = self._work < max(
            TUNING.quick_tree_work, TUNING.quick_tree_effort * self._work_before
        )
        self._factor = (
            TUNING.gap_factor_after_quick_tree if quick else TUNING.gap_factor_after_slow_tree
        )
        gained = (tree.closed and search.reached_gap < self._reached) or search.value != self._value
        if tree.stuck_on_perturbation and not self._retry:
            self._retry = True
        elif search.best is None:
            self._given_up_at = search.value
        elif not gained:
            self._failed_gap = self._aim
            near = min(search.reached_gap, 1.0) < TUNING.closest_retry * self._aim
            if near or search.instance.unambiguous:
                self._given_up_at, self._failed_gap = search.value, 0.0
