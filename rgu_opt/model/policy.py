"""A stationary policy, by label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, listing
from rgu_opt.model import checks
from rgu_opt.model.arrays import Floats, first_true, frozen, normalised, sums
from rgu_opt.model.mdp import Model


class Policy(Mapping[str, dict[str, float]]):
    """`policy[state]` maps the actions played there to their probabilities.

    Terminal states have no decision, and are left out.
    """

    def __init__(self, model: Model, weights: Floats) -> None:
        self._model = model
        self._weights = frozen(weights)

    def __getitem__(self, state: object) -> dict[str, float]:
        position = self._model.states.find(state)
        if position is None or self._model.terminal[position]:
            raise KeyError(state)
        played = (row for row in self._model.rows_of(position) if self._weights[row] > 0)
        return {self._model.action_of(row): float(self._weights[row]) for row in played}

    def __iter__(self) -> Iterator[str]:
        return (self._model.states[state] for state in np.flatnonzero(~self._model.terminal))

    def __len__(self) -> int:
        return int((~self._model.terminal).sum())

    def __repr__(self) -> str:
        return f"Policy({self.to_dict()})" if len(self) <= 20 else f"Policy({len(self)} states)"

    def to_dict(self) -> dict[str, dict[str, float]]:
        """`{state: {action: probability}}`"""
        return dict(self)

    def to_array(self) -> Floats:
        """Shape (states, actions), in the order of `MDP.states` and `MDP.actions`."""
        model = self._model
        array = np.zeros((model.state_count, len(model.actions)))
        array[model.row_state, model.row_action] = self._weights
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.to_array().astype(dtype or float)

    def to_frame(self) -> pd.DataFrame:
        """Columns state, action and probability: the form of a policy file."""

        records = [(state, *choice) for state, mix in self.items() for choice in mix.items()]
        return pd.DataFrame(records, columns=["state", "action", "probability"])


def policy_weights(model: Model, policy: Any) -> Floats:
    """One probability per row, from a `Policy`, a mapping by state, or an array."""
    if isinstance(policy, Policy) and policy._model.state_start is model.state_start:
        return policy._weights.copy()
    if hasattr(policy, "items"):
        return checked_weights(model, _from_mapping(model, policy))
    if isinstance(policy, str) or not isinstance(policy, Iterable):
        raise InputError(
            f"a policy cannot be of type {type(policy).__name__}. Give a solution's .policy, "
            "{state: action}, {state: {action: probability}}, a table or an array."
        )
    items = list(policy)
    if len(items) == model.state_count and all(isinstance(item, str) for item in items):
        return policy_weights(model, dict(zip(model.states, items, strict=True)))
    return checked_weights(model, _from_array(model, items))


def checked_weights(model: Model, weights: Floats) -> Floats:
    """States with one action may be left out."""
    checks.check_non_negative(weights, "the probability", model.name_row)
    totals = sums(weights, model.state_start)
    unstated = (totals == 0) & (np.diff(model.state_start) == 1)
    totals[unstated | model.terminal] = 1.0
    if (totals == 0).any():
        missing = listing(model.states[state] for state in np.flatnonzero(totals == 0))
        raise InputError(f"the policy has no action for state {missing}. Give each state one.")
    if (bad := first_true(np.abs(totals - 1) > checks.SUM_TOLERANCE)) is not None:
        raise InputError(
            f"the policy's probabilities in state {model.states[bad]!r} sum to "
            f"{totals[bad]:.9g}. Make them sum to 1."
        )
    return normalised(weights, model.state_start)


def _from_mapping(model: Model, policy: Any) -> Floats:
    weights = np.zeros(model.row_count)
    for label, choice in policy.items():
        state = model.states.index(label)
        if model.terminal[state]:
            continue
        if isinstance(choice, list | set | np.ndarray):
            raise InputError(
                f"the policy has a list for state {model.states[state]!r}. "
                "Give one action, or {action: probability}."
            )
        for action, mass in choice.items() if hasattr(choice, "items") else [(choice, 1.0)]:
            row = model.row_of(state, action)
            weights[row] += checks.number(mass, f"the probability of {model.name_row(row)}")
    return weights


def _from_action_numbers(model: Model, numbers: Floats) -> Floats:
    positions = np.arange(len(model.actions))
    for number in np.unique(numbers[~model.terminal]):
        if model.actions.find(number) not in (None, number):
            raise InputError(
                f"the policy's action {number:g} is ambiguous: the action with that label is at "
                "another position. Give labels as text, or as {state: action}."
            )
        if number not in positions:
            raise InputError(
                f"the policy has action number {number:g}. Use 0 to {positions[-1]}, or labels."
            )
    return (numbers[:, None] == positions).astype(float)


def _from_array(model: Model, policy: Any) -> Floats:
    array = checks.float_array(policy, "a policy that is no mapping or table")
    shape = model.state_count, len(model.actions)
    if array.shape == shape[:1]:
        array = _from_action_numbers(model, array)
    if array.shape != shape:
        raise InputError(
            f"the policy has shape {array.shape}. Give probabilities of shape {shape}, or "
            f"one action for each of the {shape[0]} states."
        )
    stray = array != 0
    stray[model.row_state, model.row_action] = False
    stray[model.terminal] = False
    for state, action in np.argwhere(stray)[:1]:
        model.row_of(state, model.actions[action])  # raises, naming the state's own actions
    return array[model.row_state, model.row_action]
