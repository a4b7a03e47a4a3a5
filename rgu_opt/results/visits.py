"""Where a policy goes: its occupancy as a table, and the states that it never reaches."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.labels import unused_name
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.policies.policy import period_key, stages_of
from rgu_opt.results.result import Result
from rgu_opt.support.arrays import Bools, Floats, spread
from rgu_opt.support.deferred import pd
from rgu_opt.support.digraph import reached_from


def _objects(items: Any) -> Any:
    return np.fromiter(items, object, len(items))


def _parts(result: Result, goal: int | None) -> Iterator[pd.DataFrame]:
    for occupancy in result.analysis.occupancies(goal):
        model, visits = occupancy.model, occupancy.of_row
        if occupancy.endless is not None:
            visits = np.where(
                occupancy.endless[model.row_state] & (occupancy.policy > 0), np.inf, visits
            )
        weights = model.period_weights[model.row_state]
        visits = np.where(weights > 0, visits, 0.0) * weights
        columns = {"state": model.original_state[model.row_state], "action": model.row_action}
        if isinstance(criterion := model.criterion, Horizon):
            periods = np.broadcast_to(criterion.period, model.state_count)[model.row_state]
            columns, visits = (
                {"period": periods} | columns,
                visits * (periods < criterion.schedule.periods),
            )
        yield pd.DataFrame(columns | {"occupancy": visits})[visits > 0]


def occupancy_frame(result: Result, goal: int | None) -> pd.DataFrame:
    """Tabulate the occupancy under a goal's worst kernel, or with None the nominal one."""
    model, frame = result.instance.specification.model, pd.concat(_parts(result, goal))
    frame = frame.groupby(list(frame.columns[:-1]), as_index=False).sum()
    state = frame["state"].to_numpy()
    named = {
        "state": model.states.as_given,
        "action": model.actions.as_given,
        "period": list(map(period_key, model.period_labels)),
    }
    frame = frame.assign(
        **{name: _objects(labels)[frame[name]] for name, labels in named.items() if name in frame}
    )
    for name, field in model.states.fields.items():
        frame[unused_name(name, frame)] = _objects(field)[state]
    return frame.infer_objects()


def reached_states(result: Result) -> Bools:
    """Mark the policy's states that a run may visit, under some kernel of the set."""
    assert result.policy is not None
    stages, instance = stages_of(result.policy), result.instance
    reached = now = stages[0].model.initial > 0
    if instance.set_settings["support"] == "all":
        return np.ones_like(reached)
    for period, model, weights in stages:
        used = spread(weights > 0, model.row_start) & (
            (model.probability > 0) | (not instance.unambiguous)
        )
        if period == "":
            return reached_from(now, model.entry_state[used], model.successor[used])
        for _ in range(model.steps_per_period):
            reached, moves = reached | now, used & now[model.entry_state]
            now = np.bincount(model.successor[moves], minlength=len(now)) > 0
    return reached


def stretches(
    result: Result, goal: int | None, horizon: int
) -> Iterator[tuple[Model, Floats, Kernel, int]]:
    """Each has a model, a policy, a kernel, and the number of steps for which they hold."""
    instance, best = result.instance, result.outcome.best
    assert best is not None
    if instance.by_period:
        for occupancy in islice(result.analysis.occupancies(goal), horizon):
            yield occupancy.model, occupancy.policy, occupancy.kernel, 1
    else:
        model, policy = instance.model, instance.lifted(instance.inverted(best.policy))
        kernel = model.nominal_kernel if goal is None else best.scores[goal].kernel
        yield model, policy, kernel, horizon
