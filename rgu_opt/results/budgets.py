"""What a policy with memory does in its most visited states, against its remaining budget."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.policies.adaptive import budgets_of, controller_of
from rgu_opt.policies.tail_policy import TailPolicy, choices_by_budget, remembered_words
from rgu_opt.results.result import Result
from rgu_opt.support.arrays import Floats

NO_MEMORY = "nothing, as no memory was found to help"


class BudgetLine(NamedTuple):
    state: str
    budgets: Floats  # in rising order
    actions: list[str]
    shares: Floats  # (budgets, actions)


def _actions(model: Model, state: int) -> list[str]:
    return list(map(model.action_of, model.rows_of(state)))


def budget_lines(result: Result, most: int) -> tuple[str, list[BudgetLine]]:
    """Return what is remembered, which may be empty, and a line for each of some states."""
    each = list(result.analysis.occupancies(None))
    visits = np.array(
        [
            np.where(np.diff(occupancy.model.state_start) > 1, occupancy.of_state, -1.0)
            for occupancy in each
        ]
    )
    busiest = np.sort(np.argsort(-visits, axis=None, kind="stable")[:most])
    places = [divmod(cell, visits.shape[1]) for cell in busiest.tolist() if visits.flat[cell] >= 0]
    if isinstance(policy := result.policy, TailPolicy):
        stated, lines = result.instance.specification.model, []
        for step, state in (place for place in places if visits[place] > 0):
            budgets, shares = choices_by_budget(policy, step, state)
            label = (model := each[step].model).states[state]
            if stated.horizon is not None:
                label += f" in period {stated.period_labels[step // stated.steps_per_period]}"
            lines.append(BudgetLine(label, budgets, _actions(model, state), shares))
        return remembered_words(policy), lines
    (nodes, _, shares, _, _), model = controller_of(policy), result.instance.model
    name, levels, lines = "", np.zeros(len(nodes)), []
    if known := budgets_of(policy):
        goal, levels = list(known.items())[min(len(known) - 1, 1)]
        name = f"what is left for {goal}"
    for _, state in places:
        first, end = nodes.start[state : state + 2]
        order = np.argsort(levels[first:end], kind="stable")
        of_state = shares[nodes.row_start[first] : nodes.row_start[end]].reshape(end - first, -1)
        lines.append(
            BudgetLine(
                model.states[state],
                levels[first:end][order],
                _actions(model, state),
                of_state[order],
            )
        )
    return name, lines
