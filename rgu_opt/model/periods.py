"""A model's horizon, its final payments, and the states that each period can be in."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.identity import is_mapping
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Bools, Floats, first_true, frozen, spread
from rgu_opt.support.errors import InputError, located, warn

MOST_POLICY_NUMBERS = 100_000_000  # periods x state-action rows


def states_by_period(model: Model, any_listed: bool) -> Iterator[Bools]:
    """Yield the states that a run can be in, period by period.

    It goes by moves of positive probability, or by `any_listed` one, as nature may make it so.
    """
    reached = model.initial > 0
    for stage in model.by_period:
        yield reached
        for _ in range(model.steps_per_period):
            reached = next_states(stage, reached, any_listed)


def next_states(stage: Model, states: Bools, any_listed: bool) -> Bools:
    """Mark the states to which one step from these can lead."""
    moves = spread(states, stage.entry_start) & (any_listed | (stage.probability > 0))
    reached = np.bincount(stage.successor[moves], minlength=stage.state_count) > 0
    return reached | (not stage.support_complete)


def check_lines_in_every_period(model: Model, any_listed: bool) -> None:
    """Refuse a model in which a run can reach a state that has no lines in that period."""
    if model.period is None:
        return
    periods = zip(model.period_labels, model.by_period, strict=True)
    for (label, stage), reached in zip(periods, states_by_period(model, any_listed), strict=True):
        if (state := first_true(reached & stage.terminal & ~model.always_terminal)) is not None:
            how = "by a move that nature can open " * any_listed
            first = ", or start elsewhere (initial)" * (stage is model.by_period[0])
            if model.states.objects:
                raise InputError(
                    f"nature can reach state {model.states[state]!r} in period {label}, where no "
                    "run of the model is, so step was not asked there. Give the noise draws of "
                    'chance 0 that lead there; or use support = "listed".'
                )
            raise InputError(
                f"state {model.states[state]!r} can be reached {how}in {model.period.name} "
                f"{label}, and has no lines there. Add some; a line with a blank "
                f"{model.period.name} holds in every period. Or declare the state terminal{first}."
            )


def with_horizon(model: Model, horizon: object) -> Model:
    """A table with a period column has as many periods as it lists, unless fewer are asked for."""
    periods = checks.checked_horizon(horizon)
    if model.period is not None:
        if (periods := periods or len(model.stages)) > len(model.stages):
            raise InputError(
                f"the horizon has {periods:,} periods, but the column {model.period.name!r} lists "
                f"{len(model.stages):,}. Add lines for the others, or shorten the horizon. From "
                "dynamics, build the model with the longest horizon that you need."
            )
    elif periods is None:
        return model
    if periods * model.row_count > MOST_POLICY_NUMBERS:
        raise InputError(
            f"a policy for {periods:,} periods of {model.row_count:,} state-action rows passes the "
            f"limit of {MOST_POLICY_NUMBERS:,} numbers. Shorten the horizon, or use none."
        )
    check_lines_in_every_period(model := replace(model, horizon=periods), False)
    return model


def with_final(model: Model, final: Mapping[str, Any]) -> Model:
    """Each signal is a number per state, or a mapping from some states to numbers."""
    payments = {}
    for name, given in final.items():
        with located(f"final {name!r}"):
            payments[str(name)] = frozen(_by_state(given, model))
    if model.horizon is None and not any(
        payment[model.terminal].any() for payment in payments.values()
    ):
        warn("the final payments are never paid: they need a horizon, or a terminal state.")
    return model.each_stage(lambda model: replace(model, final=payments))


def _by_state(given: Any, model: Model) -> Floats:
    if is_mapping(given):
        values = np.zeros(model.state_count)
        for label, amount in given.items():
            values[model.states.index(label)] = checks.number(amount, f"that of {label!r}")
        return values
    values = checks.float_array(given, "it")
    if values.shape != (model.shown_count,):
        raise InputError(
            f"it has shape {values.shape}. Give one number per state ({model.shown_count})."
        )
    checks.check_finite(values, "it", lambda state: f"state {model.states[state]!r}")
    return np.pad(values, (0, model.state_count - len(values)))


def with_discount(model: Model, discount: float) -> Model:
    """The model at another discount, in every period."""
    return model.each_stage(lambda model: replace(model, discount=discount))


def with_timing_of(like: Model, model: Model) -> Model:
    """The model at the discount and the horizon of `like`, which a sweep may have changed."""
    return with_discount(with_horizon(model, like.horizon), like.discount)
