"""The public oracle: robust levels, values and gradients of many policies, for other algorithms."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.api.values import first_copies, paid_at_once, value_scale
from rgu_opt.model.build.from_lines import END, STAY
from rgu_opt.model.checks import SUM_TOLERANCE, float_array
from rgu_opt.problem.building import build_instance
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.scoring.many_policies import ManyPolicies, WorstCases
from rgu_opt.support.arrays import Floats
from rgu_opt.support.errors import InputError, quietly
from rgu_opt.support.threads import one_blas_thread

MOST_NUMBERS = 500_000_000  # in one array of an answer


def _check_size(count: int, what: str) -> None:
    if count > MOST_NUMBERS:
        raise InputError(
            f"{what} would take {count:,} numbers, and the limit is {MOST_NUMBERS:,}. Ask for "
            "fewer policies at a time."
        )


class OracleAnswer:
    """Arrays whose first two axes are the policies and the goals, with the objective first.

    All is in your own signs, under each goal's worst kernel found. For a curved goal, that is a
    local maximum, and the values are those of the goal's tangent, less its constant. With a
    horizon or events, the values and kernels are those at the start of a run.
    """

    def __init__(self, instance: Instance, found: WorstCases, shape: tuple[int, int]) -> None:
        model, signs = instance.model, np.array([float(goal.sign) for goal in instance.goals])
        self._model, self._found, self._shape, self._signs = model, found, shape, signs[:, None]
        self._instance = instance
        self._first = first_copies(model, shape[0])
        self._is_first = np.isin(model.row_state, self._first) & (model.row_action < shape[1])
        self.levels: Floats = signs * found.levels
        """`(n, goals)`. A ratio's constraint has its excess, numerator - limit * denominator."""

    @cached_property
    def _at_once(self) -> Floats:
        """(goals, states): what a linear goal has before the first move."""
        instance, stated = self._instance, self._instance.specification
        found = np.zeros((len(instance.goals), stated.model.state_count))
        expressions = [
            stated.objective,
            *(constraint.expression for constraint in stated.constraints),
        ]
        for place, goal in enumerate(instance.goals):
            if goal.function.as_linear() is not None and goal.ratio is None:
                found[place] = paid_at_once(instance, expressions[place])
        return found[:, : self._shape[0]]

    def _by_action(self, by_row: Floats, rows: Any, fill: float) -> Floats:
        model, (states, actions) = self._model, self._shape
        cells = (model.original_state[model.row_state] * actions + model.row_action)[rows]
        table = np.full((*self.levels.shape, states * actions), fill)
        table[..., cells] = 0.0
        np.add.at(table.T, cells, (self._signs * by_row[..., rows]).T)
        return table.reshape(*self.levels.shape, states, actions)

    @cached_property
    def values(self) -> Floats:
        """`(n, goals, S)`: the level from each state."""
        scaled = self._signs * value_scale(self._model) * self._found.values[..., self._first]
        return scaled + self._at_once

    @cached_property
    def action_values(self) -> Floats:
        """`(n, goals, S, A)`: the same after each action. It is NaN where a state lacks that."""
        scaled = value_scale(self._model) * self._found.action_values
        return self._by_action(scaled, self._is_first, np.nan) + self._at_once[..., None]

    @cached_property
    def gradients(self) -> Floats:
        """`(n, goals, S, A)`: of the level, in each action's probability."""
        model = self._model
        return self._by_action(self._found.gradients, model.deciding[model.row_state], 0.0)

    @cached_property
    def kernels(self) -> Floats:
        """`(n, goals, S, A, S)`: the chance of each next state."""
        model, (states, actions) = self._model, self._shape
        if model.substep is not None:
            raise InputError("with substeps, a kernel is not by next state. Use worst_kernel.")
        _check_size(self.levels.size * states * actions * states, "the kernels")
        used, row = self._is_first[model.entry_row], model.entry_row
        cells = model.original_state[model.entry_state] * actions + model.row_action[row]
        table = np.zeros((*self.levels.shape, states * actions * states))
        cells = (cells * states + model.original_successor)[used]
        np.add.at(table.T, cells, self._found.kernels[..., used].T)
        return table.reshape(*self.levels.shape, states, actions, states)


class Oracle:
    """Call it with policies `(n, S, A)`, in the order of `MDP.states` and `MDP.actions`.

    It returns an `OracleAnswer`. It is quick, and proves nothing: `Problem.evaluate` does that.
    """

    def __init__(self, instance: Instance) -> None:
        if instance.tails is not None:
            raise InputError("the oracle has no method for the tail of a total. Use evaluate.")
        if instance.parameters is not None or instance.objective.risk.is_regret:
            raise InputError(
                "the oracle needs a rectangular set, or Models without regret. Use evaluate, or "
                "problem.rectangular()."
            )
        if not all(goal.model.criterion.contracts for goal in instance.goals):
            raise InputError(
                "the oracle needs a discount below 1 or a horizon, and a chance needs a horizon. "
                "Set one, or use evaluate."
            )
        # With a trace of the start in every state, each has a copy in which nothing has happened.
        start = (stated := instance.specification.model).initial + 1e-200 * ~stated.between
        model = stated.each_stage(lambda model: replace(model, initial=start))
        with quietly():
            self._instance = build_instance(
                instance.specification._replace(model=model), True, True
            )
        self._solver = ManyPolicies(self._instance)
        self._stated, self._shape = stated, (stated.shown_count, len(stated.actions))

    def _weights(self, policies: Any) -> Floats:
        """By row of the reduced model. A terminal state's line does not count."""
        model, stated, shape = self._instance.model, self._stated, self._shape
        array = float_array(policies, "the policies")
        users_shape = (
            shape[0] - (stated.states[shape[0] - 1] == END),
            shape[1] - (stated.actions[-1] == STAY),
        )
        if (
            array.ndim != 3
            or array.shape[1] not in (users_shape[0], shape[0])
            or array.shape[2] not in (users_shape[1], shape[1])
            or not len(array)
        ):
            raise InputError(
                f"the policies have shape {array.shape}. Give (n, {users_shape[0]}, "
                f"{users_shape[1]}): policies "
                "by states by actions. For one policy, write policy[None]."
            )
        _check_size(len(array) * len(self._instance.goals) * model.entry_count, "the answer")
        room = stated.state_count - array.shape[1], shape[1] - array.shape[2]
        array = np.pad(array, [(0, 0), (0, room[0]), (0, room[1])])
        state, deciding = model.original_state, model.deciding
        rows = array[:, state[model.row_state], model.row_action]
        rows = np.where(deciding[model.row_state], rows, 1.0)
        totals = np.add.reduceat(rows, model.state_start[:-1], axis=1)
        lowest = np.minimum.reduceat(rows, model.state_start[:-1], axis=1)
        for line, place in np.argwhere(~(np.abs(totals - 1) <= SUM_TOLERANCE) | (lowest < 0))[:1]:
            raise InputError(
                f"policy {line} is no distribution over the actions of state "
                f"{stated.states[state[place]]!r}. Give probabilities that sum to 1."
            )
        return rows / totals[:, model.row_state]

    def __call__(self, policies: Any) -> OracleAnswer:
        weights, solver, goals = self._weights(policies), self._solver, self._instance.goals
        batches = np.array_split(weights, -(-len(weights) // solver.batch_size))
        with one_blas_thread():
            each = [[solver.worst_cases(goal, batch) for batch in batches] for goal in goals]
        by_goal = [map(np.concatenate, zip(*batches, strict=True)) for batches in each]
        found = WorstCases(*(np.stack(of_goals, axis=1) for of_goals in zip(*by_goal, strict=True)))
        return OracleAnswer(self._instance, found, self._shape)
