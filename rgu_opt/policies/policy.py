"""A policy, by label."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.policies.agent import Agent, acting_neighbours
from rgu_opt.policies.grid import PolicyStage, action_grid
from rgu_opt.policies.off_path import Stage, as_table, tables_off_path
from rgu_opt.support.arrays import Floats, frozen, owners
from rgu_opt.support.deferred import pd


class Policy(Mapping[Any, dict[Any, float]]):
    """`policy[state]` maps the actions played there to their probabilities.

    With a horizon it is `policy[period, state]`, for every state in every period. Terminal states
    have no decision, and are left out. Where the policy knows that an event has happened, the
    state is `"label (after event)"`.
    """

    def __init__(
        self,
        model: Model,
        weights: Floats,
        off_path: Callable[[], Any] | None = None,
        period: int = 0,
    ) -> None:
        self._period = period
        self._model, self._weights, self._off_path = model, frozen(weights), off_path

    @cached_property
    def _table(self) -> Any:
        """Sparse, (states, actions). It has the states that are off the model's path too."""
        table = as_table(self._model, self._weights)
        if self._off_path is None or not (more := self._off_path()).nnz:
            return table
        states, count = np.arange(table.shape[0]), table.shape[0]
        return sparse.vstack([table, more], "csr")[states + count * (np.diff(more.indptr) > 0)]

    def __getitem__(self, state: object) -> dict[Any, float]:
        table, position = self._table, self._model.states.find(state)
        if position is None and self._model.grid is not None and not isinstance(state, str):
            return self._off_the_grid(state)
        if position is None or (ends := table.indptr[position : position + 2])[0] == ends[1]:
            raise KeyError(state)
        actions, shares = table.indices[slice(*ends)].tolist(), table.data[slice(*ends)].tolist()
        for names in self._model.actions.as_given, self._model.actions.dict_keys:
            if len(mix := dict(zip((names[k] for k in actions), shares, strict=True))) == len(
                shares
            ):
                break
        return mix

    def _off_the_grid(self, state: Any) -> dict[Any, float]:
        """Each neighbour has a say, by its share."""
        grid, mix = self._model.grid, dict[Any, float]()
        assert grid is not None
        for place, share in acting_neighbours(self._model, self._table, state):
            for action, chance in self[self._model.states.as_given[place]].items():
                allowed = grid.allowed(state, action, self._period)
                mix[allowed] = mix.get(allowed, 0.0) + share * chance
        if not mix:
            raise KeyError(state)
        return mix

    def __iter__(self) -> Iterator[Any]:
        deciding = np.flatnonzero(np.diff(self._table.indptr))
        return (self._model.states.as_given[state] for state in deciding)

    def __len__(self) -> int:
        return int(np.count_nonzero(np.diff(self._table.indptr)))

    def __repr__(self) -> str:
        return f"Policy({self.to_dict()})" if len(self) <= 20 else f"Policy({len(self)} states)"

    def to_dict(self) -> dict[Any, Any]:
        """`{state: {action: probability}}`; with a horizon, one of these for each period.

        States that a dict would take for one, as `Working(0)` and `Broken(0)`, are given as text.
        """
        states, actions = self._model.states, self._model.actions
        if actions.dict_keys is not actions.as_given:
            return {states.dict_keys[states.index(label)]: mix for label, mix in self.items()}
        return {state: dict(mix) for state, mix in self._record("dict_keys").items()}

    def _record(self, form: str = "texts") -> dict[Any, Any]:
        """`form` is the list of `Labels` to name things by."""
        model, table = self._model, self._table
        states, actions = getattr(model.states, form), getattr(model.actions, form)
        state, action, weight = owners(table.indptr), table.indices, table.data
        sure, mixed = [{name: 1.0} for name in actions], weight < 1
        mixes = dict(
            zip(
                map(states.__getitem__, state.tolist()),
                map(sure.__getitem__, action.tolist()),
                strict=True,
            )
        )
        mixed = np.isin(state, state[mixed]) if mixed.any() else mixed
        mixes |= {states[place]: {} for place in state[mixed].tolist()}
        for place, name, share in zip(
            *(a[mixed].tolist() for a in (state, action, weight)), strict=True
        ):
            mixes[states[place]][actions[name]] = share
        return mixes

    def to_array(self) -> Floats:
        """Shape (states, actions), in the order of `MDP.states` and `MDP.actions`.

        With a horizon, the periods come first. States after an event follow the others.
        """
        model, array = self._model, self._table.toarray()
        idle = np.flatnonzero(np.diff(self._table.indptr) == 0)
        array[idle, model.row_action[model.state_start[idle]]] = 1.0
        return array[~model.between]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.to_array().astype(dtype or float)

    def to_frame(self) -> pd.DataFrame:
        """Columns period (with a horizon), state, action and probability: a policy file's form."""
        model, table = self._model, sparse.vstack(tables_of(self), "csr")
        period, state = np.divmod(owners(table.indptr), model.state_count)
        columns = {
            "state": model.states.column(state),
            "action": model.actions.column(table.indices),
        }
        if model.horizon is not None:
            columns = {
                "period": pd.Series(map(period_key, model.period_labels)).array[period]
            } | columns
        return pd.DataFrame(columns | {"probability": table.data})

    def pivot(
        self, index: str | int, columns: str | int | None = None, /, **fixed: Any
    ) -> pd.DataFrame:
        """The actions, with one field down the side and another across.

        `period` and `state` count as fields. Any other field on which the action depends must be
        `fixed`, as in `pivot("age", "risk", on=0)`.
        """
        axes = [index] if columns is None else [index, columns]
        return action_grid(stages_of(self), axes, fixed)

    def agent(self, seed: int = 0) -> Agent:
        """For a simulator: call its `reset(state)`, and then `act(state)` at each step."""
        return Agent(stages_of(self), tables_of(self), self._model.horizon is not None, seed)


Guide = Callable[[], Policy | None]


class PolicyByPeriod(Policy):
    """A policy with a horizon: a `Policy` for each period."""

    def __init__(self, model: Model, weights: Floats, guide: Guide | None = None) -> None:
        """`guide` gives the policy to follow off the model's path. It is asked on first use."""
        super().__init__(model, weights)
        ends = np.cumsum([stage.row_count for stage in model.by_period])[:-1]
        stages = list(zip(model.by_period, np.split(self._weights, ends), strict=True))
        tables = _TablesOffPath(stages, guide)
        lacking = {
            stage: (stage.terminal & ~stage.always_terminal).any()
            for stage in model.distinct_stages
        }
        self.periods = {
            label: Policy(*stage, partial(tables.of, now) if lacking[stage[0]] else None, now)
            for now, (label, stage) in enumerate(zip(model.period_labels, stages, strict=True))
        }

    def __getitem__(self, key: object) -> dict[Any, float]:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise KeyError(f"{key!r}: with a horizon, write policy[period, state]")
        if (period := find_period(self._model, key[0])) is None:
            raise KeyError(key)
        return self.periods[period][key[1]]

    def __iter__(self) -> Iterator[Any]:
        return (
            (period_key(now), state) for now, period in self.periods.items() for state in period
        )

    def __len__(self) -> int:
        return sum(map(len, self.periods.values()))

    def __repr__(self) -> str:
        return f"Policy({self.to_dict() if len(self) <= 20 else f'{len(self.periods)} periods'})"

    def to_dict(self) -> dict[str, Any]:
        return {period: policy.to_dict() for period, policy in self.periods.items()}

    def _record(self, form: str = "texts") -> dict[Any, Any]:
        """A period that repeats the one before shares its record."""
        records, last, record = {}, None, dict[Any, Any]()
        for period, policy in self.periods.items():
            is_alike = (
                last is not None and last._model is policy._model and policy._off_path is None
            )
            if not (
                last is not None and is_alike and np.array_equal(last._weights, policy._weights)
            ):
                record = policy._record(form)
            records[period], last = record, policy
        return records

    def to_array(self) -> Floats:
        return np.array([period.to_array() for period in self.periods.values()])


class _TablesOffPath:
    """Works out all periods' tables at once, when one is first asked for."""

    def __init__(self, stages: list[Stage], guide: Guide | None) -> None:
        self._stages, self._guide, self._tables = stages, guide, list[Any]()

    def of(self, period: int) -> Any:
        if not self._tables:
            guide = None if self._guide is None else self._guide()
            stages = [] if guide is None else [stage[1:] for stage in stages_of(guide)]
            self._tables, self._guide = tables_off_path(self._stages, stages), None
        return self._tables[period]


def period_key(label: str) -> int | str:
    """Return a period's label as an integer, if it is written as one."""
    return int(label) if re.fullmatch(r"-?[1-9][0-9]{0,17}|0", label) else label


def find_period(model: Model, period: object) -> str | None:
    """Find a period by its label; or by its position from 0, if no label looks like one."""
    label, labels = label_of(period), model.period_labels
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
    """List the policy period by period. One without a horizon has a single stage."""
    periods = policy.periods if isinstance(policy, PolicyByPeriod) else {"": policy}
    return [
        PolicyStage(period_key(now), period._model, period._weights)
        for now, period in periods.items()
    ]


def tables_of(policy: Policy) -> list[Any]:
    """Return each period's probabilities as a sparse table of states by actions."""
    periods = policy.periods.values() if isinstance(policy, PolicyByPeriod) else [policy]
    return [period._table for period in periods]


def policy_texts(policy: Any) -> dict[str, Any]:
    """Return the policy's `to_dict`, with text in place of the user's objects."""
    if not isinstance(policy, Policy):  # it has memory
        return policy.to_dict()
    if isinstance(policy, PolicyByPeriod):
        return {
            period: policy_texts(stage_policy) for period, stage_policy in policy.periods.items()
        }
    return {state: dict(mix) for state, mix in policy._record().items()}


def policy_record(policy: Any) -> dict[str, Any] | None:
    """Return `policy_texts`, in which states that surely play one action share one object."""
    if isinstance(policy, Policy):
        return policy._record()
    return None if policy is None else policy.to_dict()


def policy_on(model: Model, weights: Floats, guide: Guide | None = None) -> Policy:
    """Build the public policy of a model.

    `weights` has a probability for each row. With a horizon, the periods' rows follow one another.
    """
    return (
        Policy(model, weights) if model.horizon is None else PolicyByPeriod(model, weights, guide)
    )
