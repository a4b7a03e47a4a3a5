"""The L1 ball, with or without weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.identity import is_mapping
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.l1 import L1Nature, WeightedL1Nature
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.ball import Ball
from rgu_opt.support.arrays import Floats, first_true, frozen, maxima, minima
from rgu_opt.support.errors import InputError, located

Weights = str | Mapping[Any, float] | Iterable[Any]

# Among the weights of one budget. The allowance for rounding grows with it, here to about 1e-7.
LARGEST_WEIGHT_RATIO = 1e8


@dataclass(frozen=True, eq=False, repr=False)
class L1(Ball):
    """Kernels within an L1 distance of the nominal one, which moves mass `radius / 2`.

    `radius` is a number, a column's name, a mapping by state or (state, action), or an array.
    With `rectangular="s"` the actions of a state share it; with "sa" each has it to itself.
    `support="all"` lets nature reach states that the table does not list.

    With `weights`, the distance is the sum of weight * |p - nominal|. They are positive: a column's
    name, a mapping by next state, or an array per next state or of shape (S, A, S).
    """

    weights: Weights | None = field(default=None, kw_only=True)

    _name = "l1"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.weights, Iterable | None):
            raise InputError(
                f"weights cannot be {self.weights!r}. Give a column's name, a mapping by next "
                "state, or an array. For one weight everywhere, divide the radius by it."
            )

    def __repr__(self) -> str:
        plain = super().__repr__()
        return plain if self.weights is None else f"{plain[:-1]}, weights={self.weights!r})"

    def _settings(self) -> dict[str, Any]:
        if self.weights is None:
            return super()._settings()
        weights = self.weights if isinstance(self.weights, str) else "given"
        return super()._settings() | {"weights": weights}

    def _nature(self, model: Model) -> Nature:
        if self.weights is None:
            return L1Nature(model, self._radii(model), self._coupled)
        return WeightedL1Nature(model, self._radii(model), self._coupled, self._weights(model))

    def _spare_needed(self, model: Model) -> Any:
        # Under full support a column is the same for all successors, or is refused. With other
        # weights, the best receiver need not be the successor of highest value.
        return 1 if isinstance(self.weights, str | None) else model.state_count

    def _weights(self, model: Model) -> Floats:
        """One per entry."""
        if model.origin is not None:
            return frozen(model.origin.per_entry(self._weights, 1))
        given: Any = self.weights
        row, live = model.entry_row, ~model.terminal[model.entry_state]
        with located("weights"):
            if isinstance(given, str):
                weights = model.entry_signal(given)
            elif is_mapping(given):
                by_state = np.full(model.state_count, np.nan)
                for label, value in given.items():
                    weight = checks.number(value, f"the weight of {label!r}")
                    by_state[model.states.index(label)] = weight
                weights = by_state[model.successor]
                if (missing := first_true(np.isnan(weights) & live)) is not None:
                    raise InputError(
                        f"{_name_entry(model, missing)} has no weight. Give one for every next "
                        "state that nature may use."
                    )
            else:
                array, count = checks.float_array(given, "the weights"), model.state_count
                if array.shape == (count,):
                    weights = array[model.successor]
                elif array.shape == (count, len(model.actions), count):
                    weights = array[model.row_state[row], model.row_action[row], model.successor]
                else:
                    raise InputError(
                        f"the array has shape {array.shape}. Give one number per next state "
                        f"({count}), or (S, A, S) = {count, len(model.actions), count}."
                    )
            weights = np.where(live, weights, 1.0)  # a terminal row cannot move
            _check_weights(weights, model, self._coupled)
        return frozen(weights)


def _name_entry(model: Model, entry: int) -> str:
    successor = model.states[model.successor[entry]]
    return f"{model.name_row(model.entry_row[entry])}, next state {successor!r}"


def _check_weights(weights: Floats, model: Model, coupled: bool) -> None:
    most = checks.LARGEST_NUMBER
    if (bad := first_true(~((weights >= 1 / most) & (weights <= most)))) is not None:
        raise InputError(
            f"{_name_entry(model, bad)} has the weight {weights[bad]:g}. Write a positive, finite "
            f"number, from {1 / most:g} to {most:g}."
        )
    groups = model.entry_start if coupled else model.row_start
    uneven = maxima(weights, groups) > LARGEST_WEIGHT_RATIO * minima(weights, groups)
    if (group := first_true(uneven)) is not None:
        group_weights = weights[groups[group] : groups[group + 1]]
        raise InputError(
            f"{_name_entry(model, groups[group] + group_weights.argmax())} has the weight "
            f"{group_weights.max():g}, and "
            f"shares its radius with one of {group_weights.min():g}. Keep them within a factor of "
            f"{LARGEST_WEIGHT_RATIO:g}. To fix a probability, intersect with a Polyhedron."
        )
