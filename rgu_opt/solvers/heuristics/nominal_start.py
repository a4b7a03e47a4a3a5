"""The stage that solves the problem under one kernel, for a policy that the result must match."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import under_kernel
from rgu_opt.solvers.bounds.lagrangian import Lagrangian
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.solvers.schedule import run_stages
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.clock import Clock


def _without_ambiguity(search: Search) -> Work:
    instance = search.instance
    nominal = under_kernel(instance, np.arange(instance.model.entry_count), instance.nature.center)
    # Near an optimum of 0, as when a target can be met, no relative gap closes.
    enough = TUNING.nominal_gap * (search.value - search.lower) if search.feasible else 0.0
    gaps = search.gaps._replace(
        relative=TUNING.nominal_gap, absolute=np.nan_to_num(enough, posinf=0)
    )
    return Work(Search(nominal, 0.0, gaps, 0, None))


@dataclass(frozen=True, kw_only=True)
class NominalStart(Stage):
    """Solves without ambiguity, and tries that policy, if the Lagrangian has not found it."""

    planner: Callable[[Instance], Sequence[Stage]]

    name = "nominal start"

    def declines(self, instance: Instance) -> str | None:
        if instance.unambiguous or instance.is_piecewise_linear or instance.deterministic:
            return "it is for curved goals under ambiguity"
        return None if instance.model.support_complete else "nature may add successors"

    def run(self, work: Work, clock: Clock) -> None:
        if work.state(Lagrangian).nominal is not None:
            return
        other = (inner := work.state(_without_ambiguity)).search
        other.clock, before = clock, other.best
        inner.start = None if before is None else before.policy
        run_stages(self.planner(other.instance), inner)
        if other.best is not None and other.best is not before:
            work.search.offer(other.best.policy, work.search.clock)
            work.starts.append(other.best.policy)
