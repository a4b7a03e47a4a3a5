"""A policy, by label."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.model.agent import Agent
from rgu_opt.model.arrays import Floats, frozen
from rgu_opt.model.labels import Labels, as_label
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy_grid import PolicyStage, action_grid


class Policy(Mapping[Any, dict[Any, float]]):
    """`policy[state]` maps the actions played there to their probabilities.

    With a horizon it is `policy[period, state]`. Terminal states have no decision, and are left
    out. Where the policy knows that an event has happened, the state is `"label (after event)"`.
    """

    def __init__(self, model: Model, weights: Floats) -> None:
        self._model = model
        self._weights = frozen(weights)

    def __getitem__(self, state: object) -> dict[Any, float]:
        position = self._model.states.find(state)
        if position is None or self._model.terminal[position]:
            raise KeyError(state)
        played = (row for row in self._model.rows_of(position) if self._weights[row] > 0)
        actions, row_action = self._model.actions.own, self._model.row_action
        return {actions[row_action[row]]: float(self._weights[row]) for row in played}

    def __iter__(self) -> Iterator[Any]:
        return (self._model.states.own[state] for state in np.flatnonzero(~self._model.terminal))

    def __len__(self) -> int:
        return int((~self._model.terminal).sum())

    def __repr__(self) -> str:
        return f"Policy({self.to_dict()})" if len(self) <= 20 else f"Policy({len(self)} states)"

    def to_dict(self) -> dict[Any, Any]:
        """`{state: {action: probability}}`; with a horizon, one of these for each period."""
        return {state: dict(mix) for state, mix in self._record("own").items()}

    def _record(self, form: str = "texts") -> dict[Any, Any]:
        """`form` is the list of `Labels` to name things by."""
        model = self._model
        states, actions = getattr(model.states, form), getattr(model.actions, form)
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

    def pivot(
        self, index: str | int, columns: str | int | None = None, /, **fixed: Any
    ) -> pd.DataFrame:
        """The actions, with one field down the side and another across.

        `period` and `state` count as fields. Any other field on which the action depends must be
        `fixed`, as in `pivot("age", "risk", on=0)`.
        """
        return action_grid(stages_of(self), [index] if columns is None else [index, columns], fixed)

    def agent(self, seed: int = 0) -> Agent:
        """For a simulator: call its `reset(state)`, and then `act(state)` at each step."""
        return Agent(stages_of(self), self._model.horizon is not None, seed)


class PolicyByPeriod(Policy):
    def __init__(self, model: Model, weights: Floats) -> None:
        super().__init__(model, weights)
        ends = np.cumsum([stage.row_count for stage in model.by_period])[:-1]
        pairs = zip(model.by_period, np.split(self._weights, ends), strict=True)
        self.periods = dict(zip(model.period_labels, (Policy(*own) for own in pairs), strict=True))

    def __getitem__(self, key: object) -> dict[Any, float]:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise KeyError(f"{key!r}: with a horizon, write policy[period, state]")
        if (period := find_period(self._model, key[0])) is None:
            raise KeyError(key)
        return self.periods[period][key[1]]

    def __iter__(self) -> Iterator[Any]:
        return ((period_key(now), state) for now, own in self.periods.items() for state in own)

    def __len__(self) -> int:
        return sum(map(len, self.periods.values()))

    def __repr__(self) -> str:
        return f"Policy({self.to_dict() if len(self) <= 20 else f'{len(self.periods)} periods'})"

    def to_dict(self) -> dict[str, Any]:
        return {period: own.to_dict() for period, own in self.periods.items()}

    def _record(self, form: str = "texts") -> dict[Any, Any]:
        return {period: own._record(form) for period, own in self.periods.items()}

    def to_array(self) -> Floats:
        return np.array([own.to_array() for own in self.periods.values()])

    def to_frame(self) -> pd.DataFrame:
        frames = {period_key(period): own.to_frame() for period, own in self.periods.items()}
        return pd.concat(frames, names=["period"]).reset_index("period").reset_index(drop=True)


def period_key(label: str) -> int | str:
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


def rows_by_action(model: Model, kernels: list[Floats]) -> Floats:
    """One kernel, with action n's rows from kernel n, or from the last."""
    place = np.minimum(
        np.arange(model.row_count) - model.state_start[model.row_state], len(kernels) - 1
    )
    return np.array(kernels)[place[model.entry_row], np.arange(model.entry_count)]


def stages_of(policy: Policy) -> list[PolicyStage]:
    periods = policy.periods if isinstance(policy, PolicyByPeriod) else {"": policy}
    return [PolicyStage(period_key(now), own._model, own._weights) for now, own in periods.items()]


def policy_texts(policy: Any) -> dict[str, Any]:
    """As `to_dict`, with text for the user's objects."""
    if not isinstance(policy, Policy):  # it has memory
        return policy.to_dict()
    if isinstance(policy, PolicyByPeriod):
        return {period: policy_texts(own) for period, own in policy.periods.items()}
    return {state: dict(mix) for state, mix in policy._record().items()}


def policy_record(policy: Any) -> dict[str, Any] | None:
    """As `policy_texts`, but states that surely play the same action share one object."""
    if isinstance(policy, Policy):
        return policy._record()
    return None if policy is None else policy.to_dict()


def policy_on(model: Model, weights: Floats) -> Policy:
    return (Policy if model.horizon is None else PolicyByPeriod)(model, weights)
