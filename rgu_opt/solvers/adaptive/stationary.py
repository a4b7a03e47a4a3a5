"""The bound on all policies, for a stationary run. It is never below the Lagrangian's."""

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.solvers.adaptive.method import BudgetSearch, gains_from_memory
from rgu_opt.solvers.adaptive.settings import TUNING
from rgu_opt.solvers.search import Search


def bound_by_memory(search: Search, before_a_tree: bool) -> None:
    instance = search.instance
    worth_it = instance.model.state_count >= TUNING.bound_from_states and not instance.unambiguous
    if (
        search.over
        or instance.deterministic
        or instance.model.criterion.is_average  # there the Lagrangian's is as good
        or not (worth_it and gains_from_memory(instance) and search.bellman.nature.compiled)
    ):
        return
    clock = search.clock.share(
        TUNING.bound_share if before_a_tree else TUNING.bound_share_without_tree
    )

    def closed(value: float, bound: float) -> bool:
        near = value - bound <= TUNING.bound_accuracy * (search.value - bound) < np.inf
        return near or search.gaps.closed(search.value, bound)

    with np.errstate(all="ignore"):
        budgets = BudgetSearch(search, [instance], clock)
        budgets.run(closed, lambda *_: search.report(), clock)
        if budgets.ends(0)[1] > search.lower and (
            bound := budgets.bounds(Clock(max(clock.remaining, 1.0)))[0]
        ):
            search.offer_bound(bound)
    search.with_memory = budgets.ends(0)[0]
