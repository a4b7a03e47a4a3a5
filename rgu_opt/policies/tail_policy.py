"""A policy that remembers the total so far, by label. Its tables are those of `AdaptivePolicy`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.policies.memories import Memories
from rgu_opt.policies.policy import period_key
from rgu_opt.policies.tail_agent import TailAgent
from rgu_opt.policies.tail_record import chosen_actions, tail_record
from rgu_opt.support.arrays import Floats, Ints, owners, runs
from rgu_opt.support.deferred import pd


class TailPolicy:
    """A policy that remembers its budget: how much more a run may pay before it is in the tail.

    Where low totals are the bad ones, the budget is how much the run must still earn. A `memory`
    is a whole number that stands for one budget. With a horizon, each table has the `period` too.
    """

    def __init__(self, memories: Memories, stages: Sequence[Model], model: Model) -> None:
        """`stages` are the reduced model's steps, and `model` is the user's."""
        self._memories, self._stages, self._model = memories, stages, model
        group, self._state = np.divmod(memories.key, stages[0].state_count)
        self._step = memories.groups.step[group]

    def __repr__(self) -> str:
        return f"TailPolicy({len(self._deciding):,} pairs of a state and a memory)"

    @property
    def remembered_total(self) -> str:
        """The total that the budget is of."""
        signals, sign = self._memories.total.signals, self._sign
        terms = (f"{sign * w:g} * " * (sign * w != 1) + f"total({name})" for name, w in signals)
        return " + ".join(terms).replace("+ -", "- ") or "nothing"

    @property
    def _sign(self) -> float:
        return next((weight for _, weight in self._memories.total.signals), 1.0)

    @cached_property
    def _number(self) -> Ints:
        """Each memory's number among those of its step and state."""
        place = self._step * self._stages[0].state_count + self._state
        order, found = np.argsort(place, kind="stable"), np.empty(len(place), dtype=np.int64)
        found[order] = np.arange(len(place)) - np.searchsorted(place[order], place[order])
        return found

    @cached_property
    def _deciding(self) -> Ints:
        ended = {stage: stage.terminal for stage in self._stages}
        terminal = np.array([ended[stage] for stage in self._stages])
        return np.flatnonzero(~terminal[self._step, self._state])

    def _named(self, memories: Ints, prefix: str = "") -> dict[str, Any]:
        columns = {
            f"{prefix}state": self._stages[0].states.column(self._state[memories]),
            f"{prefix}memory": self._number[memories],
        }
        if self._model.horizon is None or prefix:
            return columns
        periods = pd.Series(map(period_key, self._model.period_labels)).array
        return {"period": periods[self._step[memories] // self._model.steps_per_period]} | columns

    def _budget(self, memories: Ints) -> Floats:
        total = self._memories.total
        return self._sign * self._memories.budget[memories] * total.multiple / total.divisor + 0.0

    def start(self) -> pd.DataFrame:
        """Columns state, memory and probability: the first memory, in each state of the start."""
        first = self._memories.first
        starting = self._deciding[
            (first * self._stages[0].initial[self._state])[self._deciding] > 0
        ]
        return pd.DataFrame(self._named(starting) | {"probability": first[starting]})

    def to_frame(self) -> pd.DataFrame:
        """Columns state, memory, action and probability."""
        policy, stage = self._memories, self._stages[0]
        choices, start = policy.choices_of(self._deciding)
        actions = stage.actions.column(chosen_actions(policy, self._stages)[choices])
        played = {"action": actions, "probability": policy.share[choices]}
        return pd.DataFrame(self._named(self._deciding[owners(start)]) | played)

    def updates(self) -> pd.DataFrame:
        """Columns state, memory, action, next_state, next_memory, paid and probability.

        `paid` is the step's part of the total. It tells apart the moves to one next state.
        """
        policy, parts = self._memories, []
        for now, stage in enumerate(self._stages):
            nodes = self._deciding[self._step[self._deciding] == now]
            choices, start = policy.choices_of(nodes)
            counts = np.diff(stage.row_start)[policy.row[choices]]
            entries = runs(stage.row_start[policy.row[choices]], counts)
            before, arrived = np.repeat(nodes[owners(start)], counts), stage.successor[entries]
            after = policy.following(
                stage, before, policy.total.costs(stage, False, 1)[entries], arrived
            )
            is_last = self._model.horizon is not None and now == len(self._stages) - 1
            live = ~stage.always_terminal[arrived] & (after >= 0) & (not is_last)
            paid = policy.total.costs(stage, False, 0)[entries] * policy.total.multiple
            moves = before, stage.row_action[stage.entry_row[entries]], after, paid
            parts.append([move[live] for move in moves])
        before, action, after, paid = map(np.concatenate, zip(*parts, strict=True))
        columns = self._named(before) | {"action": self._stages[0].actions.column(action)}
        columns |= self._named(after, "next_")
        paid = self._sign * paid / policy.total.divisor + 0.0
        return pd.DataFrame(columns | {"paid": paid, "probability": 1.0})

    def budgets(self) -> pd.DataFrame:
        """Columns state, memory and budget."""
        return pd.DataFrame(self._named(self._deciding) | {"budget": self._budget(self._deciding)})

    def to_dict(self) -> dict[str, Any]:
        """The policy as a result file has it."""
        return tail_record(self._memories, self._stages)

    def agent(self, seed: int = 0) -> TailAgent:
        """For a simulator: call its `reset(state)`, and `act(state, paid=...)` at each step."""
        return TailAgent(self._memories, self._stages, self._model, self._number, seed)


def choices_by_budget(policy: TailPolicy, step: int, state: int) -> tuple[Floats, Floats]:
    """Return one state's budgets in rising order, and its rows' probabilities at each."""
    nodes = np.flatnonzero((policy._step == step) & (policy._state == state))
    nodes = nodes[np.argsort(policy._budget(nodes), kind="stable")]
    (choices, start), rows = policy._memories.choices_of(nodes), policy._stages[step].rows_of(state)
    shares = np.zeros((len(nodes), len(rows)))
    shares[owners(start), policy._memories.row[choices] - rows.start] = policy._memories.share[
        choices
    ]
    return policy._budget(nodes), shares


def remembered_words(policy: TailPolicy) -> str:
    """Say what the budget is. It is empty if the policy remembers nothing."""
    if not policy._memories.total.signals:
        return ""
    verb = "may still be paid" if policy._sign > 0 else "must still be earned"
    return f"how much of {policy.remembered_total} {verb}"
