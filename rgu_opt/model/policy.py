"""A policy, by label."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, listing, located
from rgu_opt.model import checks
from rgu_opt.model.arrays import Floats, first_true, frozen, normalised, spread, sums
from rgu_opt.model.labels import Labels, as_label
from rgu_opt.model.mdp import Model


class Policy(Mapping[Any, dict[str, float]]):
    """`policy[state]` maps the actions played there to their probabilities.

    With a horizon it is `policy[period, state]`. Terminal states have no decision, and are left
    out. Where the policy knows that an event has happened, the state is `"label (after event)"`.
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

    def __iter__(self) -> Iterator[Any]:
        return (self._model.states[state] for state in np.flatnonzero(~self._model.terminal))

    def __len__(self) -> int:
        return int((~self._model.terminal).sum())

    def __repr__(self) -> str:
        return f"Policy({self.to_dict()})" if len(self) <= 20 else f"Policy({len(self)} states)"

    def to_dict(self) -> dict[str, Any]:
        """`{state: {action: probability}}`; with a horizon, one of these for each period."""
        return {state: dict(mix) for state, mix in self._record().items()}

    def _record(self) -> dict[str, Any]:
        model = self._model
        states, actions = model.states.texts, model.actions.texts
        rows = np.flatnonzero((self._weights > 0) & ~model.terminal[model.row_state])
        state, action, weight = model.row_state[rows], model.row_action[rows], self._weights[rows]
        sure, mixed = [{name: 1.0} for name in actions], weight < 1
        mixes = dict(
            zip(
                map(states.__getitem__, state.tolist()),
                map(sure.__getitem__, action.tolist()),
                strict=True,
            )
        )
        mixed = np.isin(state, state[mixed]) if mixed.any() else mixed
        mixes |= {states[own]: {} for own in state[mixed].tolist()}
        for own, name, share in zip(
            *(a[mixed].tolist() for a in (state, action, weight)), strict=True
        ):
            mixes[states[own]][actions[name]] = share
        return mixes

    def to_array(self) -> Floats:
        """Shape (states, actions), in the order of `MDP.states` and `MDP.actions`.

        With a horizon, the periods come first. States after an event follow the others.
        """
        model = self._model
        array = np.zeros((model.state_count, len(model.actions)))
        array[model.row_state, model.row_action] = self._weights
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.to_array().astype(dtype or float)

    def to_frame(self) -> pd.DataFrame:
        """Columns period (with a horizon), state, action and probability: a policy file's form."""
        records = [(s, *choice) for s, mix in self.to_dict().items() for choice in mix.items()]
        return pd.DataFrame(records, columns=["state", "action", "probability"])


class PolicyByPeriod(Policy):
    def __init__(self, model: Model, weights: Floats) -> None:
        super().__init__(model, weights)
        ends = np.cumsum([stage.row_count for stage in model.by_period])[:-1]
        pairs = zip(model.by_period, np.split(self._weights, ends), strict=True)
        self.periods = dict(zip(model.period_labels, (Policy(*own) for own in pairs), strict=True))

    def __getitem__(self, key: object) -> dict[str, float]:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise KeyError(f"{key!r}: with a horizon, write policy[period, state]")
        if (period := find_period(self._model, key[0])) is None:
            raise KeyError(key)
        return self.periods[period][key[1]]

    def __iter__(self) -> Iterator[Any]:
        return ((_period_key(now), state) for now, own in self.periods.items() for state in own)

    def __len__(self) -> int:
        return sum(map(len, self.periods.values()))

    def __repr__(self) -> str:
        return f"Policy({self.to_dict() if len(self) <= 20 else f'{len(self.periods)} periods'})"

    def to_dict(self) -> dict[str, Any]:
        return {period: own.to_dict() for period, own in self.periods.items()}

    def _record(self) -> dict[str, Any]:
        return {period: own._record() for period, own in self.periods.items()}

    def to_array(self) -> Floats:
        return np.array([own.to_array() for own in self.periods.values()])

    def to_frame(self) -> pd.DataFrame:
        frames = {_period_key(period): own.to_frame() for period, own in self.periods.items()}
        return pd.concat(frames, names=["period"]).reset_index("period").reset_index(drop=True)


def _period_key(label: str) -> int | str:
    return int(label) if re.fullmatch(r"-?[1-9][0-9]{0,17}|0", label) else label


def find_period(model: Model, period: object) -> str | None:
    """By its label; or by its position from 0, if no label could be taken for one."""
    label, labels = as_label(period), model.period_labels
    if labels.find(label) is not None:
        return label
    positions = Labels("period", len(labels))
    if (place := positions.find(label)) is None or set(positions) & set(labels):
        return None
    return labels[place]


def nth_actions(model: Model) -> Iterator[Floats]:
    """Policy n plays each state's action n, or its last one."""
    last = np.diff(model.state_start)[model.row_state] - 1
    place = np.arange(model.row_count) - model.state_start[model.row_state]
    return ((np.minimum(n, last) == place).astype(float) for n in range(model.most_actions))


def policy_record(policy: Policy | None) -> dict[str, Any] | None:
    """As `to_dict`, but states that surely play the same action share one object."""
    return None if policy is None else policy._record()


def deciding_states(policy: Policy) -> list[str]:
    model = policy._model
    return [model.states[state] for state in np.flatnonzero(~model.always_terminal).tolist()]


def policy_on(model: Model, weights: Floats) -> Policy:
    return (Policy if model.horizon is None else PolicyByPeriod)(model, weights)


def _in_each_period(model: Model, policy: Any) -> list[Any]:
    """A policy that names no period holds in all."""
    labels = model.period_labels
    if isinstance(policy, PolicyByPeriod):
        policy = policy.periods
    elif not hasattr(policy, "items"):
        items = list(policy) if isinstance(policy, Iterable) and not isinstance(policy, str) else []
        if len(items) == len(labels) and _are_policies(model, items):
            return items
        return [items or policy] * len(labels)
    elif all(
        isinstance(k, tuple) and len(k) == 2 and model.states.find(k) is None
        for k, _ in policy.items()
    ):
        nested: dict[Any, dict[Any, Any]] = {}
        for (period, state), choice in policy.items():
            nested.setdefault(period, {})[state] = choice
        policy = nested
    elif not any(_is_by_state(own) for _, own in policy.items()):
        return [policy] * len(labels)
    found = {find_period(model, period): own for period, own in policy.items()}
    if missing := [label for label in labels if label not in found]:
        raise InputError(f"the policy has nothing for period {listing(missing)}. Give each one.")
    return [found[label] for label in labels]


def _is_by_state(choice: Any) -> bool:
    """A mixture of actions holds numbers, where a policy holds mixtures or labels."""
    return hasattr(choice, "items") and any(not isinstance(v, Real) for _, v in choice.items())


def _are_policies(model: Model, items: list[Any]) -> bool:
    """Whether each item is a whole policy, and not one state's part of a single one."""
    if not all(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return False
    if hasattr(items[0], "items") or isinstance(next(iter(items[0]), ""), Iterable):
        return True
    table = checks.float_array(items, "a policy that is no mapping or table")
    mixtures = table.shape == (model.original.state_count, len(model.actions))
    return not (mixtures and np.allclose(table.sum(axis=1), 1))


def policy_weights(model: Model, policy: Any) -> Floats:
    """One probability per row, period by period, from a `Policy`, a mapping or an array."""
    if model.horizon is not None:
        parts = zip(
            model.period_labels, model.by_period, _in_each_period(model, policy), strict=True
        )
        weights = []
        for label, stage, own in parts:
            with located(f"period {label}"):
                weights.append(policy_weights(stage, own))
        return np.concatenate(weights)
    if isinstance(policy, PolicyByPeriod):
        raise InputError("the policy depends on the period, and the model has no horizon. Set one.")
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
    counts = model.state_count, model.original.state_count
    if len(items) in counts and all(isinstance(item, str) for item in items):
        return policy_weights(model, dict(zip(model.states, items, strict=False)))
    if len(items) == counts[1] < counts[0] and model.origin is not None:
        return policy_weights(model.original, items)[model.origin.rows]
    return checked_weights(model, _from_array(model, items))


def checked_weights(model: Model, weights: Floats) -> Floats:
    """States with one action may be left out, and so may a state's copies after an event."""
    checks.check_non_negative(weights, "the probability", model.name_row)
    if model.origin is not None:
        stated = spread(sums(weights, model.state_start) > 0, model.state_start)
        weights = np.where(stated, weights, weights[model.origin.rows])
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


def _from_record(model: Model, policy: Any) -> Floats | None:
    """Quickly, if it is exactly as a result file has it. Else None."""
    if type(policy) is not dict or set(map(type, policy.values())) != {dict}:
        return None
    mixes, width = policy.values(), len(model.actions)
    shares = list(chain.from_iterable(map(dict.values, mixes)))
    states, actions = model.states.places(policy), model.actions.places(chain.from_iterable(mixes))
    if states is None or actions is None or set(map(type, shares)) != {float}:
        return None
    keys, wanted = (
        model.row_state * width + model.row_action,
        np.repeat(states, list(map(len, mixes))) * width + actions,
    )
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    if (keys[rows] != wanted).any() or model.terminal[states].any():
        return None
    return np.bincount(rows, shares, model.row_count)


def _from_mapping(model: Model, policy: Any) -> Floats:
    if (weights := _from_record(model, policy)) is not None:
        return weights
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
