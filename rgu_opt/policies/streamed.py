"""Policies on a streamed model: as rules on its blocks, and as the user reads them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model import checks
from rgu_opt.model.build.from_lines import STAY
from rgu_opt.model.identity import Numbering, is_mapping, label_of
from rgu_opt.model.mdp import Model
from rgu_opt.model.streamed import DecisionRule, StreamedModel, listed_rows, rows_without_moves
from rgu_opt.model.transitions import RowBlock
from rgu_opt.model.user_functions import is_function, takes_period
from rgu_opt.policies.given import in_each_period, policy_failure, policy_weights
from rgu_opt.policies.policy import Policy, PolicyByPeriod, policy_on, stages_of, tables_of
from rgu_opt.support.arrays import Floats, Ints, first_true, offsets, owners, spread, sums
from rgu_opt.support.errors import InputError, located, suggestion


class Decisions(NamedTuple):
    """One period's decisions in all states: an action, or else some rows with their shares."""

    action: Ints  # per state: the likeliest, or -1 where there is none
    mixed_state: Ints
    mixed_action: Ints
    mixed_share: Floats

    def rule(self, whole: StreamedModel) -> DecisionRule:
        mixed = listed_rows(whole, *self[1:])

        def played(block: RowBlock) -> Floats:
            pure = block.row_action == spread(self.action[block.states], block.state_start)
            if not len(self.mixed_state):
                return 1.0 * pure
            shares, start = mixed(block), block.state_start
            return np.where(spread(sums(shares, start) > 0, start), shares, pure)

        return played

    def table(self, width: int) -> Any:
        """Sparse, (states, actions)."""
        pure = self.action >= 0
        pure[self.mixed_state] = False
        state = np.r_[np.flatnonzero(pure), self.mixed_state]
        action = np.r_[self.action[pure], self.mixed_action]
        shares = np.r_[np.ones(pure.sum()), self.mixed_share]
        return sparse.csr_array((shares, (state, action)), (len(pure), width))

    def overridden(self, states: Ints, table: Any) -> Decisions:
        """Where the table, which is of these states, has a decision, that one holds."""
        state, listed = states[owners(table.indptr)], np.diff(table.indptr) > 0
        action, order = self.action.copy(), np.argsort(table.data, kind="stable")
        action[state[order]] = table.indices[order]
        kept, mixed = ~np.isin(self.mixed_state, states[listed]), table.data < 1
        parts = zip(self[1:], (state, table.indices, table.data), strict=True)
        return Decisions(action, *(np.r_[old[kept], new[mixed]] for old, new in parts))


def whole_policy(whole: StreamedModel, like: Model, periods: Sequence[Decisions]) -> Policy:
    """Return the public policy of all states. It holds only the rows that some period plays."""
    actions, idle = whole.by_state.actions, np.flatnonzero(~whole.has_rows)
    if len(idle) and actions.find(STAY) is None:
        actions = actions.extended([STAY])
    shape = len(whole.labels), len(actions)
    stays = sparse.csr_array((np.ones(len(idle)), (idle, 0 * idle + len(actions) - 1)), shape)
    rows = stays
    for period in periods:
        rows = rows + period.table(len(actions))
    rows.sort_indices()
    by_state = replace(
        whole.by_state, actions=actions, terminal=~whole.has_rows, horizon=like.horizon
    )
    model = rows_without_moves(by_state, rows.indptr, rows.indices)
    if like.horizon is None:
        return policy_on(model, rows.data)
    each = (period.table(len(actions)) + stays for period in periods)
    return policy_on(
        model, np.concatenate([table[model.row_state, model.row_action] for table in each])
    )


def with_all_rows(whole: StreamedModel, like: Model) -> Model:
    """Return a model with every state's actions and no moves, on which any policy can be read."""
    first, width = whole.steps[0], len(whole.by_state.actions)
    counts = np.ones(len(whole.labels), dtype=np.int64)
    parts = [
        actions
        for part in range(first.part_count)
        for actions in map(_actions_of, first.blocks(part))
    ]
    for states, start, _ in parts:
        counts[states] = np.diff(start)
    state_start = offsets(counts)
    actions = np.zeros(state_start[-1], dtype=np.min_scalar_type(-width))
    for states, start, action in parts:
        actions[spread(state_start[states] - start[:-1], start) + np.arange(start[-1])] = action
    by_state = replace(whole.by_state, terminal=~whole.has_rows, horizon=like.horizon)
    return rows_without_moves(by_state, state_start, actions)


def _actions_of(block: RowBlock) -> tuple[Ints, Ints, Ints]:
    return block.states, block.state_start, block.row_action


def rules_of_weights(whole: StreamedModel, model: Model, weights: Floats) -> list[DecisionRule]:
    """Return each period's rule, from a policy on `with_all_rows`."""
    rules = []
    for stage_weights in weights.reshape(-1, model.row_count):
        rows = np.flatnonzero(stage_weights)
        rules.append(
            listed_rows(whole, model.row_state[rows], model.row_action[rows], stage_weights[rows])
        )
    return rules


def rules_of(whole: StreamedModel, like: Model, policy: Any) -> list[DecisionRule]:
    """Return a rule for each period, from a policy in any form that Python holds.

    A function or a mapping is asked only about the states that it reaches.
    """
    if like.horizon is None:
        if takes_period(policy) or isinstance(policy, PolicyByPeriod):
            raise InputError("the policy takes a period, and the model has no horizon. Set one.")
        return [_rule_of(whole, like, policy)]
    each, known = in_each_period(replace(whole.by_state, horizon=like.horizon), policy), {}
    for period, table in enumerate(each):
        with located(f"period {period}"):
            if id(table) not in known:
                known[id(table)] = _rule_of(whole, like, table)
    return [known[id(table)] for table in each]


def _rule_of(whole: StreamedModel, like: Model, policy: Any) -> DecisionRule:
    labels = whole.labels
    if isinstance(policy, Policy) and stages_of(policy)[0].model.states is labels:
        (table,) = tables_of(policy)
        return listed_rows(whole, owners(table.indptr), table.indices, table.data)
    if is_function(policy):
        return partial(_shares, whole, partial(_asked, whole, policy))
    if is_mapping(policy):
        known = {labels.index(state): choice for state, choice in policy.items()}
        return partial(_shares, whole, lambda states: [known.get(k, {}) for k in states.tolist()])
    model = with_all_rows(whole, replace(like, horizon=None))
    return rules_of_weights(whole, model, policy_weights(model, policy))[0]


def _asked(whole: StreamedModel, rule: Callable[[Any], Any], states: Ints) -> list[Any]:
    choices = []
    for state in whole.labels.space.objects(states):
        try:
            choices.append(dict(choice) if is_mapping(choice := rule(state)) else choice)
        except Exception as error:
            raise policy_failure(label_of(state), error) from error
    return choices


def _shares(whole: StreamedModel, choose: Callable[[Ints], list[Any]], block: RowBlock) -> Floats:
    """It is not asked where there is one action only."""
    start, actions = block.state_start, whole.by_state.actions
    choosing, codes, lines = np.flatnonzero(np.diff(start) > 1), Numbering(), list[Any]()
    for place, choice in zip(choosing.tolist(), choose(block.states[choosing]), strict=True):
        try:
            mix = choice.items() if is_mapping(choice) else [(choice, 1.0)]
            lines += ((place, codes(action), share) for action, share in mix)
        except TypeError:
            raise InputError(
                f"the policy has {choice!r:.60} for state {whole.labels[block.states[place]]!r}. "
                "Give one action, or {action: probability}."
            ) from None
    state, code, share = checks.float_array(lines, "the policy's probabilities").reshape(-1, 3).T
    state, code = state.astype(np.int64), code.astype(np.int64)
    found = np.array(
        [-1 if (k := actions.find(action)) is None else k for action in codes.listed], int
    )
    keys, wanted = (
        owners(start) * len(actions) + block.row_action,
        state * len(actions) + found[code],
    )
    order = np.argsort(keys)
    rows = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    if (bad := first_true((keys[rows] != wanted) | (found[code] < 0))) is not None:
        name, state_rows = (
            label_of(codes.listed[code[bad]]),
            slice(*start[state[bad] : state[bad] + 2]),
        )
        raise InputError(
            f"state {whole.labels[block.states[state[bad]]]!r} has no action {name!r}. "
            + suggestion(name, [actions[k] for k in block.row_action[state_rows]])
        )
    shares = np.bincount(rows, share, len(keys)) + spread(np.diff(start) == 1, start)
    totals = sums(shares, start)
    wrong = (totals != 0) & ~(np.abs(totals - 1) <= checks.SUM_TOLERANCE)
    if (bad := first_true(wrong | (sums(1 * (shares < 0), start) > 0))) is not None:
        raise InputError(
            f"the policy's probabilities in state {whole.labels[block.states[bad]]!r} sum to "
            f"{totals[bad]:.9g}. Make them sum to 1, with none below 0."
        )
    return shares / spread(np.where(totals > 0, totals, 1.0), start)
