"""Builds a model from arrays whose first axis is the period."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from scipy import sparse

from rgu_opt.model import checks
from rgu_opt.model.build.array_layouts import ArrayLayout, in_usual_types
from rgu_opt.model.build.from_arrays import model_from_arrays
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model, PeriodColumn
from rgu_opt.model.periods import with_horizon
from rgu_opt.support.errors import InputError, located, warn


def _shape(given: Any) -> tuple[int, ...]:
    """Also of a list or dict of sparse matrices."""
    if isinstance(given, list | tuple | Mapping) and not sparse.issparse(given):
        first = next(iter(given.values() if isinstance(given, Mapping) else given), None)
        return len(given), *_shape(first)
    return tuple(getattr(given, "shape", ()))


def warn_if_periods(kernel: Any, horizon: int | None) -> None:
    """Warn if the first axis is as long as the horizon, and yet is not read as the period."""
    shape = () if isinstance(kernel, Mapping) else _shape(kernel)
    holds_kernels = len(shape) == 4 or (len(shape) == 3 and shape[1] == shape[2])
    if holds_kernels and shape[0] == horizon != 1:
        warn(
            "the first axis of P is as long as the horizon, and is not read as the period. If it "
            "is the period, give by_period=True. If not, confirm that with by_period=False."
        )


def model_by_period(
    kernel: Any, signals: Mapping[str, Any], *, horizon: int | None, **settings: Any
) -> Model:
    """Each signal, each bound and `available` may have the period's axis in front too."""
    if isinstance(kernel := in_usual_types(kernel), Mapping) or len(shape := _shape(kernel)) < 3:
        raise InputError("with by_period, P has a kernel for each period. Give a list of them.")
    periods = checks.checked_horizon(shape[0]) or 0
    settings["discount"] = checks.checked_discount(settings["discount"], periods)
    settings = {
        n: list(setting) if isinstance(setting, Iterator) else setting
        for n, setting in settings.items()
    }
    with warnings.catch_warnings(), located(f"P has shape {shape}, so in each period"):
        warnings.simplefilter("ignore")
        form = ArrayLayout(
            kernel[0], *(settings[n] for n in ("states", "actions", "layout", "pairs"))
        )
    fitting = {*form.table_shapes, shape[1:]}

    def each(given: Any, name: str) -> list[Any]:
        lengths = () if isinstance(given := in_usual_types(given), Mapping) else _shape(given)
        varies = (
            lengths[:1] == (periods,) and lengths[1:] in fitting and not hasattr(given, "columns")
        )
        if varies and lengths in fitting and periods > 1:
            raise InputError(
                f"{name} has shape {lengths}, which may or may not begin with the period. Give it "
                f"the whole shape of P, {shape}."
            )
        return [given[now] if varies else given for now in range(periods)]

    paid = {name: each(signal, f"signal {name!r}") for name, signal in signals.items()}
    available = each(settings.pop("available"), "available")
    bounds = settings.pop("bounds")
    limits = [each(bound, "a bound") for bound in (() if bounds is None else bounds)]
    stages: list[Model] = []
    for now in range(periods):
        with located(f"period {now}"):
            stage = model_from_arrays(
                kernel[now],
                {name: amounts[now] for name, amounts in paid.items()},
                available=available[now],
                bounds=None if bounds is None else [limit[now] for limit in limits],
                **settings,
            )
            first = (stages or [stage])[0]
            if (stage.states.texts, stage.actions.texts) != (
                first.states.texts,
                first.actions.texts,
            ):
                raise InputError(
                    "its states or actions are not those of period 0. Give all the same."
                )
        stages.append(replace(stage, states=first.states, actions=first.actions))
    column = PeriodColumn("period", Labels("period", periods))
    return with_horizon(replace(stages[0], period=column, stages=tuple(stages)), horizon)
