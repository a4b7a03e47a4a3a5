"""A policy that remembers its budget, as flat arrays.

Its memories fall into *groups*: one for each step of a horizon, and for each branch that the policy
draws at the start. Within a group, each state's memories are in the order of their budgets. After
a step, the policy updates its budget, and takes the last memory of the next group and state whose
`cut` that reaches, or else the first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import RunningTotal, budget_after, located_in
from rgu_opt.policies.controller import Controller
from rgu_opt.support.arrays import Floats, Ints, offsets, runs


class Groups(NamedTuple):
    step: Ints  # of the horizon, or 0 without one
    scale: Floats  # by which the group's costs are discounted to the start
    following: Ints


class Memories(NamedTuple):
    """The memories are in the order of their keys. A key is group * states + state."""

    total: RunningTotal
    rescales: bool  # True: budgets are in the money of the present period
    groups: Groups
    key: Ints
    budget: Floats
    cut: Floats
    first: Floats  # the chance of starting with the memory, if the run starts in its state
    start: Ints  # offsets into the choices
    row: Ints  # per choice, of its step's model
    share: Floats

    @staticmethod
    def without_memory(stages: Sequence[Model], policies: Sequence[Floats]) -> Memories:
        """A policy of the state, and of the step if there are several."""
        count, steps = stages[0].state_count, np.arange(len(stages))
        rows = [np.flatnonzero(policy) for policy in policies]
        states = np.concatenate(
            [now * count + stage.row_state[rows[now]] for now, stage in enumerate(stages)]
        )
        key = np.arange(len(stages) * count)
        return Memories(
            RunningTotal((), 1.0),
            False,
            Groups(steps, np.ones(len(steps)), np.minimum(steps + 1, steps[-1])),
            key,
            np.zeros(len(key)),
            np.zeros(len(key)),
            1.0 * (key < count),
            np.searchsorted(states, np.arange(len(key) + 1)),
            np.concatenate(rows),
            np.concatenate([policy[played] for policy, played in zip(policies, rows, strict=True)]),
        )

    def choices_of(self, memories: Ints) -> tuple[Ints, Ints]:
        """Their choices, and each one's offset into those."""
        counts = self.start[memories + 1] - self.start[memories]
        return runs(self.start[memories], counts), offsets(counts)

    def discounts(self, stage: Model) -> Floats:
        """Per state: what its step divides the budget by."""
        return period_discounts(stage, self.total.discount if self.rescales else 1.0)

    def following(self, stage: Model, memories: Ints, costs: Floats, arrived: Ints) -> Ints:
        """The next memory after each of some moves, or -1 where the policy has none."""
        group, state = np.divmod(self.key[memories], stage.state_count)
        left = budget_after(
            self.budget[memories],
            self.groups.scale[group] * costs,
            self.discounts(stage)[state],
            self.total.slack,
        )
        return self.at(self.groups.following[group] * stage.state_count + arrived, left)

    def at(self, keys: Ints, budgets: Floats) -> Ints:
        """The memory for each key and budget, or -1 if the key has none."""
        if not len(keys):
            return keys
        lowest = int(keys.min())
        start = np.searchsorted(self.key, np.arange(lowest, keys.max() + 2))
        cuts, offset = self.cut[start[0] : start[-1]], keys - lowest
        found = start[0] + located_in(start - start[0], cuts, offset, budgets)
        return np.where(start[offset] < start[offset + 1], found, -1)

    def starting_with(self, budget: float, state_count: int) -> Memories:
        keys = np.unique(self.key[: np.searchsorted(self.key, state_count)])
        first = np.zeros(len(self.key))
        first[self.at(keys, np.full(len(keys), budget))] = 1.0
        return self._replace(first=first)

    def reaching(self, reached: Ints) -> Memories:
        """With these memories and the first ones. A key that has none of them keeps its lowest."""
        kept = self.first > 0
        kept[reached] = True
        lowest = np.flatnonzero(np.diff(self.key, prepend=-1))
        kept[lowest[~np.logical_or.reduceat(kept, lowest)]] = True
        return self._only(np.flatnonzero(kept))

    def with_every_state(self, stage: Model) -> Memories:
        """A state that has no memory gets one, which plays its first action."""
        keys = np.setdiff1d(np.arange(len(self.groups.step) * stage.state_count), self.key)
        none, rows = np.zeros(len(keys)), stage.state_start[keys % stage.state_count]
        added = keys, none, none, 1.0 * (keys < stage.state_count)
        key, budget, cut, first = map(np.concatenate, zip(self[3:7], added, strict=True))
        start = np.r_[self.start, self.start[-1] + 1 + np.arange(len(keys))]
        choices = start, np.r_[self.row, rows], np.r_[self.share, none + 1]
        joined = Memories(*self[:3], key, budget, cut, first, *choices)
        return joined._only(np.argsort(joined.key, kind="stable"))

    def _only(self, places: Ints) -> Memories:
        choices, start = self.choices_of(places)
        each = self.key[places], self.budget[places], self.cut[places], self.first[places]
        return Memories(*self[:3], *each, start, self.row[choices], self.share[choices])


def period_discounts(stage: Model, discount: float) -> Floats:
    """Return the discount in the states whose step ends a period, and 1 in the others."""
    if stage.substep is None:
        return np.full(stage.state_count, discount)
    return np.where(stage.substep == stage.steps_per_period - 1, discount, 1.0)


def mixture(branches: Sequence[Memories], weights: Floats, state_count: int) -> Memories:
    """Return the policy that draws one of these at the start. They are of one total."""
    shifts = offsets(np.array([len(branch.groups.step) for branch in branches]))
    parts = [
        (
            *branch.groups._replace(following=branch.groups.following + shift),
            branch.key + shift * state_count,
            branch.budget,
            branch.cut,
            branch.first * weight,
            np.diff(branch.start),
            branch.row,
            branch.share,
        )
        for branch, weight, shift in zip(branches, weights, shifts, strict=False)
    ]
    *groups, key, budget, cut, first, counts, row, share = map(
        np.concatenate, zip(*parts, strict=True)
    )
    joined = key, budget, cut, first, offsets(counts), row, share
    return Memories(*branches[0][:2], Groups(*groups), *joined)


# A policy as the solvers are given it: by row, or with either kind of memory.
GivenPolicy = Floats | Controller | Memories
