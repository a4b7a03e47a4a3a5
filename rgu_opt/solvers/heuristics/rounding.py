"""Drops the randomisation that gains less than the requested gap allows.

Few would toss a coin to replace a pump one time in ten thousand. The slight actions are banned,
and the others' probabilities are tuned again so that the constraints still hold.
"""

import numpy as np

from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.heuristics.sequential_lp.starts import descend
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stage import Stage, Work
from rgu_opt.support.arrays import normalised, pure_at
from rgu_opt.support.clock import Clock, WorkClock


class Rounding(Stage):
    """Drops the slight randomisation that gains less than the requested gap allows."""

    name = "rounding"

    def declines(self, instance: Instance) -> str | None:
        if instance.class_settings or instance.deterministic:
            return "it is for randomised stationary policies"
        linear = (case.as_linear() for goal in instance.goals for case in goal.function.cases())
        return None if all(cost and not cost.entropy for cost in linear) else "a goal is curved"

    def is_due(self, search: Search) -> bool:
        if search.best is None or search.clock.overdue > 0 or search.clock.interrupted:
            return False
        return search.feasible and not np.isin(search.best.policy, (0, 1)).all()

    def run(self, work: Work, clock: Clock) -> None:
        _drop_slight_randomisation(work.search)


def _drop_slight_randomisation(search: Search) -> None:
    instance, best = search.instance, search.best
    assert best is not None
    limit = Clock(TUNING.brief_seconds + search.clock.remaining).within(search.clock)
    clock = WorkClock(
        TUNING.brief_seconds + TUNING.rounding_share * search.work_done.elapsed, limit
    )
    size = instance.model.entry_count * len(instance.goals)
    if size > TUNING.rounding_entries_per_second * clock.remaining:
        return
    likeliest, tried = pure_at(best.policy, instance.state_start) > 0, [best.policy > 0]
    for least in TUNING.least_probabilities:
        kept = likeliest | (best.policy >= least)
        if clock.expired or any(np.array_equal(kept, other) for other in tried):
            continue
        tried.append(kept)
        trial, policy = (
            search.among_rows(kept, clock),
            normalised(best.policy * kept, instance.state_start),
        )
        trial.offer(policy, clock)
        can_tune = instance.rectangular and kept.sum() > likeliest.sum()
        if trial.best is not None and not (
            instance.rectangular or _good_enough(trial.value, search)
        ):
            trial.refine_scores(clock)
        if can_tune and not _good_enough(trial.value, search):
            descend(trial, policy, clock, TUNING.rounding_radius)
        if _good_enough(trial.value, search):
            search.best = trial.best
            return


def _good_enough(value: float, search: Search) -> bool:
    """An optimal result must stay so."""
    if search.settled:
        return search.gaps.closed(value, search.lower)
    return value <= search.value or search.gaps.closed(value, search.value)
