"""What a policy does in a period in which, by the model, no run can be in the state.

Real runs leave the model's path, so the policy must act there too. No proof depends on how. It
follows a *guide*, such as the best policy of the completed model, where there is one. Else it acts
as in the nearest period that has the state, or takes the first action that is offered.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.mdp import Model
from rgu_opt.policies.event_copies import label_in_force
from rgu_opt.support.arrays import Bools, Floats, Ints

Stage = tuple[Model, Floats]  # one period's model, and a policy's weights on its rows


def as_table(model: Model, weights: Floats) -> Any:
    """Sparse, (states, actions): the actions that are played, in the order of the model's rows."""
    rows = np.flatnonzero((weights > 0) & model.deciding[model.row_state])
    start = np.searchsorted(rows, model.state_start)
    shape = model.state_count, len(model.actions)
    return sparse.csr_array((weights[rows], model.row_action[rows], start), shape)


def nearest_periods(known: Bools) -> Ints:
    """Return, for each period and state, the nearest period in which it is `known`, or -1."""
    periods, far = np.arange(len(known), dtype=np.int32)[:, None], 2 * len(known)
    before = np.maximum.accumulate(np.where(known, periods, -far))
    after = np.minimum.accumulate(np.where(known, periods, 2 * far)[::-1])[::-1]
    return np.where(after - periods < periods - before, after, np.maximum(before, -1))


def tables_off_path(stages: Sequence[Stage], guide: Sequence[Stage]) -> list[Any]:
    """Decide what the policy does where the model has no lines.

    Each period gets a table like `as_table` for the states without lines. `guide` may be empty.
    """
    first = stages[0][0]
    planned = np.array([~model.terminal for model, _ in stages])
    nearest, count, tables = nearest_periods(planned), first.state_count, []
    played = sparse.vstack(
        [*(as_table(*stage) for stage in stages), _empty(1, first)], format="csr"
    )
    in_guide = _places_in(guide[0][0], first) if guide else None
    for period, (model, _) in enumerate(stages):
        rows = np.where(nearest[period] < 0, -1, nearest[period] * count + np.arange(count))
        options = [played[rows]]
        if (off_path := model.off_path) is not None:
            offered = sparse.csr_array(off_path.offered[period][model.original_state], copy=True)
            offered.resize(options[0].shape)
            options = [_within(options[0], offered), _first_actions(offered)]
        if in_guide is not None:
            options.insert(0, _moved(guide[period], model, *in_guide))
        table, wanted = _empty(count, first), model.terminal & ~model.always_terminal
        for option in options:
            table += _rows(option, wanted & (np.diff(table.indptr) == 0))
        tables.append(table)
    return tables


def _empty(count: int, model: Model) -> Any:
    return sparse.csr_array((count, len(model.actions)))


def _rows(table: Any, kept: Bools) -> Any:
    found = sparse.csr_array(sparse.diags_array(1.0 * kept) @ table)
    found.eliminate_zeros()
    return found


def _within(table: Any, offered: Any) -> Any:
    """The rows that play only what is offered, and those where that is unknown."""
    inside = np.diff(sparse.csr_array(table * offered).indptr) == np.diff(table.indptr)
    return _rows(table, inside | (np.diff(offered.indptr) == 0))


def _first_actions(offered: Any) -> Any:
    states = np.flatnonzero(np.diff(offered.indptr))
    actions = offered.indices[offered.indptr[states]]
    return sparse.csr_array((np.ones(len(states)), (states, actions)), offered.shape)


def _places_in(guide: Model, model: Model) -> tuple[Ints, Any]:
    """Each state's position in the guide, and a matrix that turns its actions into the model's."""
    ours = [model.original.states.find(label) for label in guide.original.states]
    state = np.array([-1 if member is None else member for member in ours])[guide.original_state]
    past = np.zeros_like(state)
    if guide.past is not None and model.past is not None:
        past[len(ours) :] = guide.past[len(ours) :]
    shared = np.flatnonzero(state >= 0)
    states = np.r_[shared, -1][label_in_force(model, state[shared], past[shared])]
    pairs = [
        (k, code)
        for k, code in enumerate(map(model.actions.find, guide.actions))
        if code is not None
    ]
    shape = len(guide.actions), len(model.actions)
    return states, sparse.csr_array((np.ones(len(pairs)), np.array(pairs).T), shape)


def _moved(guide: Stage, model: Model, states: Ints, actions: Any) -> Any:
    """The guide's table in the model's terms, less the rows that play an action unknown to it."""
    table = sparse.csr_array(as_table(*guide)[states] @ actions)
    return _rows(table, (states >= 0) & np.isclose(table.sum(axis=1), 1))
