"""The global solver: first bounds, local search, and then trees until the gap closes."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

from rgu_opt.checker.fields import Uncheckable
from rgu_opt.model.arrays import Floats
from rgu_opt.model.checks import whole_number
from rgu_opt.problem import Instance
from rgu_opt.solvers.lagrangian.first_bounds import estimate_prices, first_bounds, search_locally
from rgu_opt.solvers.search import Method, Search

_MOST_ENTRIES = 400_000
_FEW_ROWS = 16  # then a tree costs little more than its cells, so the first aims at the gap


@dataclass(frozen=True)
class Global(Method):
    """Branch and bound, after local search with `restarts` random starts."""

    restarts: int = 3

    name = "global"

    def __post_init__(self) -> None:
        whole_number(self.restarts, "restarts")

    def _run(self, search: Search, start: Floats | None) -> None:
        clock, small = search.clock, _suits_a_tree(search.instance)
        exact = search.instance.objective.function.as_linear() is not None
        lagrangian = first_bounds(search, start)
        budget = clock.share(0.25 if small else 0.95 if exact else 0.5)
        search_locally(search, lagrangian, start, self.restarts, budget)
        search.sharpen(clock.share(0.3 if small else 0.95))
        if small and not search.over:
            with suppress(Uncheckable):  # a set so thin that no kernel can be placed in it
                _grow_trees(search, lagrangian.policy)
        search.polish()
        estimate_prices(search)


def _suits_a_tree(instance: Instance) -> bool:
    from rgu_opt.solvers.global_solver.strategies import MOST_ROWS

    model = instance.model
    entries = model.entry_count if model.support_complete else model.row_count * model.state_count
    rows = model.state_count * (1 if instance.unambiguous else 2)
    convex = instance.unambiguous and not instance.deterministic
    size = max(entries, model.row_count * model.most_actions)
    return rows <= MOST_ROWS and size <= _MOST_ENTRIES and not convex


def _grow_trees(search: Search, guess: Floats) -> None:
    """A low cutoff narrows the shares far better, so each tree aims a few times nearer."""
    from rgu_opt.solvers.global_solver.branching import BranchAndBound

    clock = search.clock
    for thin in (False, True):
        if search.best is None and not search.over:
            (
                tree := BranchAndBound(search, search.admissible(guess), search.gap, clock, thin)
            ).grow(clock)
            if not tree.stuck_on_spill:
                break
    direct = search.instance.model.row_count <= _FEW_ROWS
    stride, failed, thin = 8.0, 0.0, False
    while search.best is not None and not search.over:
        search.rescale()
        reached, value = min(search.reached_gap, 1.0), search.value
        gap = max(reached / stride, math.sqrt(failed * reached))
        if ((gap < 2 * search.gap or direct) and not failed) or search.instance.unambiguous:
            gap = search.gap
        timer = clock.share(0.5)
        tree = BranchAndBound(search, search.best.policy, gap, clock, thin)
        tree.grow(timer)
        if not tree.finished and (direct or search.reached_gap < math.sqrt(gap * reached)):
            search.sharpen(clock.share(0.2))
            tree.grow(clock)
        search.cut_short |= not tree.finished
        search.sharpen(clock.share(0.5))
        stride = 5.0 if timer.elapsed < clock.remaining / 30 else 2.0
        if tree.stuck_on_spill and not thin:
            thin = True
        elif not (tree.closed and search.reached_gap < reached) and search.value == value:
            failed = gap
            if min(search.reached_gap, 1.0) < 1.3 * gap or search.instance.unambiguous:
                return
