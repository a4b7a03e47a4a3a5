"""A model for each period, from lines that hold in some periods only."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.build.from_lines import STAY, Lines, model_parts
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model, OffPath, PeriodColumn
from rgu_opt.model.periods import with_horizon
from rgu_opt.support.arrays import Ints, offsets
from rgu_opt.support.errors import InputError, located


def staged_model(
    period: PeriodColumn,
    holding: Callable[[int], Ints],
    lines: Lines,
    stage: Callable[[int, Callable[[Lines], Lines]], Model],
) -> Model:
    """Build a model for each period, and return the first, which holds them all.

    `holding` lists a period's lines. `stage` builds a period's model. It is given the means to
    select those lines.
    """
    stages: list[Model] = []
    for now, label in enumerate(period.labels):
        with located(f"{period.name} {label}"):
            built = stage(now, partial(_in_period, kept=holding(now)))
        built = replace(built, absent=built.terminal & ~lines.terminal)
        stages.append(_sharing(built, stages[-1]) if stages else built)
    # A stage without terminal states has one action fewer, and it is the last.
    actions = next(
        (stage.actions for stage in stages if stage.actions.find(STAY) is not None), lines.actions
    )
    shape = len(lines.states), len(actions)
    chosen = 1.0 if lines.substep is None else lines.substep[lines.state] == 0
    chosen = np.ones(len(lines.state)) * chosen
    listed = sparse.csr_array((chosen, (lines.state, lines.action)), shape)
    listed.eliminate_zeros()
    off_path = OffPath((listed,) * len(stages))
    stages = [replace(stage, actions=actions, off_path=off_path) for stage in stages]
    return replace(stages[0], period=period, stages=tuple(stages))


def model_of_lines(
    lines: Lines,
    horizon: int | None,
    shared: dict[str, Any],
    periods: Sequence[Ints] = (),
    finished: Callable[[Lines], Lines] = lambda lines: lines,
) -> Model:
    """Build the model of a dynamics' lines. `shared` has its other fields.

    `periods` lists the lines of each of the first periods, if they differ. The last of them
    holds from then on. `finished` is a last change to each period's lines.
    """

    def stage(_: int, select: Callable[[Lines], Lines]) -> Model:
        return Model(**model_parts(finished(select(lines)), False), **shared)

    # The states that are first reached as the horizon ends have no lines.
    unexpanded = (np.bincount(lines.state, minlength=len(lines.states)) == 0) & ~lines.terminal
    if horizon is None or not (len(periods) or unexpanded.any()):
        return with_horizon(stage(0, lambda whole: whole), horizon)
    periods = periods or [np.arange(len(lines.state))]
    distinct = PeriodColumn("period", Labels("period", len(periods)))
    stages = staged_model(distinct, periods.__getitem__, lines, stage).stages
    assert stages[0].off_path is not None
    off_path = OffPath(stages[0].off_path.offered[:1] * horizon)
    stages = tuple(replace(stage, off_path=off_path) for stage in stages)
    stages += stages[-1:] * (horizon - len(stages))
    column = PeriodColumn("period", Labels("period", horizon))
    return with_horizon(replace(stages[0], period=column, stages=stages), horizon)


def _in_period(lines: Lines, kept: Ints) -> Lines:
    """A state without lines becomes terminal."""
    if not len(kept):
        raise InputError("a period has lines for terminal states only. Remove it, or add others.")
    return replace(
        lines,
        terminal=np.bincount(lines.state[kept], minlength=len(lines.states)) == 0,
        state=lines.state[kept],
        action=lines.action[kept],
        successor=lines.successor[kept],
        masses={name: values[kept] for name, values in lines.masses.items()},
        signals={name: values[kept] for name, values in lines.signals.items()},
        scenario=None if lines.scenario is None else lines.scenario[kept],
        draw=None if lines.draw is None else lines.draw[kept],
        counts=None,
        where=lambda line: lines.where(int(kept[line])),
    )


def _sharing(stage: Model, earlier: Model) -> Model:
    """Arrays that equal the earlier period's are held once."""
    arrays = {name: value for name, value in vars(earlier).items() if isinstance(value, np.ndarray)}
    same: dict[str, Any] = {
        n: array for n, array in arrays.items() if np.array_equal(array, vars(stage).get(n, ()))
    }
    return replace(stage, **same)


def _original_stages(model: Model) -> list[Model]:
    if model.origin is None:
        return model.distinct_stages
    copied = model.distinct_stages if model.stages else model.origin.models
    return [stage for model in copied for stage in _original_stages(model)]


def pooled_rows(model: Model) -> Model:
    """A model with a row for each of the user's states and actions, of any period.

    That is the first period's if it has them all. Otherwise only its labels and rows have meaning.
    """
    stages, model = _original_stages(model), model.original
    width = len(model.actions)
    keys = [
        (stage.row_state * width + stage.row_action)[~stage.terminal[stage.row_state]]
        for stage in stages
    ]
    if np.isin(every := np.unique(np.concatenate(keys)), keys[0]).all():
        return model
    ends = np.bincount(every // width, minlength=model.state_count) == 0
    stays = np.flatnonzero(ends) * width + model.row_action[model.state_start[:-1][ends]]
    state, action = np.divmod(np.union1d(every, stays), width)
    return Model(
        states=model.states,
        actions=model.actions,
        state_start=offsets(np.bincount(state)),
        row_start=np.arange(len(state) + 1),
        row_action=action,
        successor=state,
        probability=np.ones(len(state)),
        signals={},
        discount=model.discount,
        initial=model.initial,
        initial_stated=model.initial_stated,
        terminal=ends,
        substep=model.substep,
        table_options=model.table_options,
    )
