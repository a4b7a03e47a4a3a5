"""The linear terms. Each is a multiple of occupancy . c, and the criterion says which.

A final payment is a cost of the moves that end the run, one step later. A chance is the total of
the event's first happening, which `reductions/events.py` marks.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.checks import checked_discount
from rgu_opt.model.criteria.base import Weights
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Floats, dot, spread
from rgu_opt.support.errors import InputError
from rgu_opt.terms.expression import Atom, Constraint, Expression, number_text
from rgu_opt.terms.function import Linear, combination, rounded_sum
from rgu_opt.terms.tails import chance_of


def payments(model: Model, name: str, discount: float) -> Linear:
    """Return a signal's payments as a linear function of the occupancy.

    They are those of one step, with the final ones. The constant is what is paid before any step.
    """
    final, nothing = by_name(model.final or {}, name), np.zeros(model.row_count)
    paid = Linear(model, nothing)
    if final is None or by_name({**model.signals, **model.unusable}, name) is not None:
        values, per_entry, _ = model.signal(name)
        paid = Linear(model, nothing, values.copy()) if per_entry else Linear(model, values.copy())
    if final is None or not model.criterion.counts_single_payments:
        return paid
    ended = model.always_terminal
    ending = ~model.terminal[model.entry_state] & (
        ended[model.successor] | model.criterion.ends_now
    )
    entry = discount * final[model.original_successor] * ending
    return paid + Linear(
        model, nothing, entry, 0, dot(model.initial * ended, final[model.original_state])
    )


def _weighted(paid: Linear, weights: Weights, at_start: float) -> Linear:
    model, (scale, by_state) = paid.model, weights

    def discounted(costs: Floats, start: Any) -> Floats:
        if np.ndim(by_state) and len(costs):
            return costs * spread(np.asarray(by_state), start)
        return costs if np.ndim(by_state) or by_state == 1 else costs * by_state

    row, entry = discounted(paid.row, model.state_start), discounted(paid.entry, model.entry_start)
    costs = Linear(model, row, entry)
    return replace(costs if scale == 1 else combination([(scale, costs)]), constant=at_start)


def _total(model: Model, name: str, discount: float | None = None) -> Linear:
    paid = payments(model, name, discount := discount or model.discount)
    return _weighted(paid, model.criterion.total_weights(discount), paid.constant)


def _per_step(model: Model, name: str) -> Linear:
    if model.time is not None:
        raise InputError(f"a model of rates has no steps. Write {column_text('per_time', name)}.")
    return _mean(model, name)


def _per_time(model: Model, name: str) -> Linear:
    if model.time is None:
        raise InputError(
            f"this model has steps, and no rates. Write {column_text('per_step', name)}."
        )
    return combination([(model.time.steps_per_time, _mean(model, name))])


def _mean(model: Model, name: str) -> Linear:
    paid, weights = payments(model, name, model.discount), model.criterion.mean_weights()
    share = weights.scale / model.criterion.total_weights(model.discount).scale
    return _weighted(paid, weights, paid.constant * float(share))


def _probability(model: Model, name: str) -> Linear:
    first, at_start = model.events[name]
    paid = Linear(model, np.zeros(model.row_count), first)
    return _weighted(paid, model.criterion.total_weights(1.0), at_start)


def column_text(term: str, name: Any, more: str = "") -> str:
    """Write a term as text, such as `total(cost)`, and refuse a name that is not text."""
    if not isinstance(name, str):
        raise InputError(
            f'{term}() takes the name of a signal column, as in {term}("cost"), not '
            f"{type(name).__name__}. Arrays become signals in MDP.from_arrays(signals=...)."
        )
    return f"{term}({name if name.isidentifier() else repr(name)}{more})"


def total(signal: str, discount: float | None = None) -> Expression:
    """The expected sum of a signal, at the model's discount.

    With a horizon, the term may have a `discount` of its own.
    """
    term_discount = None if discount is None else checked_discount(discount)
    text = column_text(
        "total", signal, "" if term_discount is None else f", discount={number_text(term_discount)}"
    )
    return Expression.of(
        Atom(text, _total, (signal, term_discount), True, measure="total", discount=term_discount)
    )


def per_step(signal: str) -> Expression:
    """The signal's `total`, divided by that of 1. With neither discount nor horizon, its long-run
    average.
    """
    text = column_text("per_step", signal)
    return Expression.of(Atom(text, _per_step, (signal,), True, measure="mean"))


def per_time(signal: str) -> Expression:
    """In a model of rates, the signal's long-run average per unit of time.

    With a `discount_rate`, it is the `total` times that rate.
    """
    return Expression.of(
        Atom(column_text("per_time", signal), _per_time, (signal,), True, measure="mean")
    )


def probability(event: str | Constraint) -> Expression:
    """The chance that a signal is ever other than 0, within the horizon if there is one.

    It is never discounted. A signal of states counts in every state visited, the last one too.

    Given an inequality such as `total("cost") > 30`, it is the chance that a run's total meets it.
    """
    if isinstance(event, Constraint):
        return chance_of(event)
    text = column_text("probability", event)
    return Expression.of(Atom(text, _probability, (event,), True, measure="chance"))


def steps_less(paid: Linear, weight: float) -> Linear:
    """The number of steps until the flow stops, less `weight` times a total. Rounded up."""
    model = paid.model
    steps = Linear(
        model, np.broadcast_to(model.criterion.carry, model.state_count)[model.row_state]
    )
    return rounded_sum([steps, paid * -weight], 1)
