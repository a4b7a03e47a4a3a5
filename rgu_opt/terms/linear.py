"""The linear terms.

per_step(c) = occupancy . c,        total(c) = per_step(c) times the criterion's total weight
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.errors import InputError
from rgu_opt.model.mdp import Model
from rgu_opt.terms.expression import Atom, Expression
from rgu_opt.terms.function import (
    Linear,
    combination,
)


def _per_step(model: Model, name: str) -> Linear:
    signal = model.signal(name)
    if signal.per_entry:
        return Linear(model, np.zeros(model.row_count), signal.values.copy())
    return Linear(model, signal.values.copy())


def _total(model: Model, name: str) -> Linear:
    return combination([(model.criterion.total_weight, _per_step(model, name))])


def column_text(term: str, name: Any) -> str:
    if not isinstance(name, str):
        raise InputError(
            f'{term}() takes the name of a signal column, as in {term}("cost"), not '
            f"{type(name).__name__}. Arrays become signals in MDP.from_arrays(signals=...)."
        )
    return f"{term}({name if name.isidentifier() else repr(name)})"


def per_step(signal: str) -> Expression:
    """The signal's mean under the occupancy measure: (1 - discount) times its `total`."""
    return Expression.of(Atom(column_text("per_step", signal), _per_step, (signal,), affine=True))


def total(signal: str) -> Expression:
    """The expected discounted sum of a signal."""
    return Expression.of(Atom(column_text("total", signal), _total, (signal,), affine=True))
