"""A model with parameters, at given values of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rgu_opt.model.formula import Parameter
from rgu_opt.model.mdp import Model, Signal
from rgu_opt.support.arrays import Floats, normalised
from rgu_opt.support.errors import InputError


def parameters_of(model: Model) -> list[Parameter]:
    """List the parameters of all the model's periods, by name."""
    named = dict[str, Parameter]()
    for stage in model.stages or [model]:
        for parameter in stage.formulas.tape.parameters if stage.formulas else ():
            if repr(named.setdefault(parameter.name, parameter)) != repr(parameter):
                raise InputError(
                    f"two parameters are named {parameter.name!r}. Give each its own name."
                )
    return [named[name] for name in sorted(named)]


def parametric_source(model: Model) -> Model:
    """Return the model with parameters: this one, or that of which it is a sample."""
    source = model.sampled_from or model
    if not parameters_of(source):
        raise InputError("the model has no Parameter. Put one in a rate, a chance or a signal.")
    return source


def at_point(model: Model, values: Mapping[str, float]) -> Model:
    """Return the ordinary model in which each parameter has this value."""

    def fixed(stage: Model) -> Model:
        if stage.formulas is None:
            return stage
        point = np.array([values[parameter.name] for parameter in stage.formulas.tape.parameters])
        chance, paid = stage.formulas.at(point)
        signals = {
            name: Signal.from_entries(paid[name], stage.row_start, signal.at_terminal)
            if name in paid
            else signal
            for name, signal in stage.signals.items()
        }
        probability = normalised(chance, stage.row_start)
        return replace(stage, probability=probability, signals=signals, formulas=None, noise=None)

    off_path = model.off_path and model.off_path._replace(completed=None)
    return model.each_stage(
        lambda model: replace(fixed(model), off_path=off_path, released_form=None)
    )


def drawn_points(model: Model, count: int, random: np.random.Generator) -> list[dict[str, float]]:
    """Draw independent values of the parameters from their priors."""
    columns: dict[str, Floats] = {
        parameter.name: parameter.draws(random.random(count)) for parameter in parameters_of(model)
    }
    return [{name: float(column[k]) for name, column in columns.items()} for k in range(count)]
