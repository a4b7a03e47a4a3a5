"""The stage that solves a shared set's rectangular counterpart, for a policy to start from."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from rgu_opt.problem.building import build_instance
from rgu_opt.problem.instance import Instance
from rgu_opt.sets.base import rectangular_counterpart
from rgu_opt.solvers.schedule import run_stages
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.clock import Clock, WorkClock
from rgu_opt.support.errors import InputError, ModelWarning


def _counterpart(search: Search) -> Work | None:
    """None if the larger set passes a limit of size."""
    instance, stated = search.instance, search.instance.specification
    with suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        wider = rectangular_counterpart(stated.ambiguity, stated.model)
        other = build_instance(stated._replace(ambiguity=wider))
        other = other if instance.only_goal is None else other.alone(instance.only_goal)
        other = replace(other, deterministic=instance.deterministic)
        return Work(
            Search(other, 0.0, search.gaps._replace(relative=max(0.5 * search.gap, 1e-4)), 0, None)
        )
    return None


@dataclass(frozen=True, kw_only=True)
class RectangularStart(Stage):
    """Solves as if each action had a law of its own. Its guarantee holds for one shared law too.

    Around plentiful data the two hardly differ, and this takes only dynamic programming.
    """

    planner: Callable[[Instance], Sequence[Stage]]

    name = "rectangular start"

    def declines(self, instance: Instance) -> str | None:
        if instance.region is None or not instance.region.is_law:
            return "it is for the set Shared"
        if instance.policy_class is not None:
            return "it cannot keep to a class"
        return None if instance.is_piecewise_linear else "a goal is curved"

    def run(self, work: Work, clock: Clock) -> None:
        if (inner := work.state(_counterpart)) is None:
            return
        search, other, before = work.search, inner.search, inner.search.best
        other.clock = clock if other.instance.constraints else clock.limit
        with suppress(InputError):  # under the larger set, a total may be infinite
            run_stages(self.planner(other.instance), inner)
        search.weights = other.weights
        if other.best is not None and other.best is not before:
            policy = search.instance.lifted(other.instance.inverted(other.best.policy))
            search.offer(
                policy, WorkClock(TUNING.first_round + 3 * search.work_done.elapsed, clock.limit)
            )
            work.starts.append(policy)
