"""The bound on all policies, for a stationary run. It is never below the Lagrangian's."""

import numpy as np

from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.controllers.budgets import BudgetSearch, gains_from_memory
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.clock import Clock


class BoundByMemory(Stage):
    """Bounds even the policies with memory, with a worst kernel of its own for each goal."""

    name = "bound by memory"

    def declines(self, instance: Instance) -> str | None:
        if instance.deterministic:
            return "the policy is deterministic"
        if instance.unambiguous or instance.model.criterion.is_average:
            return "the Lagrangian's bound is as good"
        if instance.model.state_count < TUNING.bound_from_states:
            return "the model is small"
        if not (gains_from_memory(instance) and instance.nature.as_rectangular().compiled):
            return "it is for several linear goals under a built-in set, within its size limit"
        return None

    def is_starting(self, work: Work) -> bool:
        return (
            not work.has_state(_budgets) or work.state(_budgets).rounds < TUNING.bound_first_rounds
        )

    def run(self, work: Work, clock: Clock) -> None:
        search = work.search
        most_entries = TUNING.bound_entries_per_second * clock.remaining
        if search.instance.model.entry_count > most_entries and not work.has_state(_budgets):
            clock.fall_short()
            return

        def closed(value: float, bound: float) -> bool:
            near = value - bound <= TUNING.bound_accuracy * (search.value - bound) < np.inf
            return near or search.gaps.closed(search.value, bound)

        with np.errstate(all="ignore"):
            budgets = work.state(_budgets)
            budgets.run(closed, lambda *_: search.report(), clock)
            higher = budgets.ends(0)[1] > search.lower
            if higher and (bound := budgets.bounds(clock.with_grace())[0]):
                search.offer_bound(bound)
        search.with_memory = budgets.ends(0)[0]


def _budgets(search: Search) -> BudgetSearch:
    return BudgetSearch(search, [search.instance], search.clock.limit)
