"""A policy as JSON, and its hash. With a horizon it may have millions of states and periods."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.model.labels import Labels
from rgu_opt.policies.policy import Policy, PolicyByPeriod, policy_record, stages_of, tables_of
from rgu_opt.support.arrays import Ints, owners

_dumps = partial(json.dumps, check_circular=False)


def policy_json(policy: Any) -> str:
    """Return the JSON text of a policy's record. The record itself may be given too."""
    return "".join(_pieces(policy, partial(_dumps, ensure_ascii=False, allow_nan=False), False))


def policy_digest(policy: Any) -> str:
    """Hash a policy's record, which ties a certificate to it. The record may be given too."""
    digest = hashlib.sha256()
    for piece in _pieces(policy, partial(_dumps, sort_keys=True), True):
        digest.update(piece.encode())
    return f"sha256:{digest.hexdigest()}"


def _pieces(policy: Any, encode: Callable[[Any], str], in_order: bool) -> Iterator[str]:
    """The text that `encode` gives the record. It sorts the keys if they are `in_order`."""
    if isinstance(policy, PolicyByPeriod):
        periods, each = list(policy.periods), tables_of(policy)
        model = stages_of(policy)[0].model
        text_of: Any = _TableText(model.states, model.actions, encode, in_order)
        is_same: Any = _is_same_table
    elif _is_by_period(policy):
        periods, each, text_of, is_same = list(policy), list(policy.values()), encode, _is_equal
    else:
        yield encode(policy_record(policy) if isinstance(policy, Policy) else policy)
        return
    first = 0  # of the periods that repeat each other, whose text is made once
    firsts = [first := first if is_same(each[first], part) else k for k, part in enumerate(each)]
    repeated = {k: text_of(each[k]) for k, count in Counter(firsts).items() if count > 1}
    order = sorted(range(len(each)), key=periods.__getitem__) if in_order else range(len(each))
    for turn, k in enumerate(order):
        yield f"{', ' if turn else '{'}{encode(periods[k])}: "
        yield repeated.get(firsts[k]) or text_of(each[k])
    yield "}"


def _is_by_period(record: Any) -> bool:
    part = record
    for _ in range(3):
        if not (isinstance(part, dict) and part):
            return False
        part = next(iter(part.values()))
    return all(isinstance(key, str) for key in record)


def _is_equal(record: Any, other: Any) -> bool:
    return record is other or record == other


def _is_same_table(table: Any, other: Any) -> bool:
    parts = "indptr", "indices", "data"
    return all(np.array_equal(getattr(table, name), getattr(other, name)) for name in parts)


class _TableText:
    """Writes `{state: {action: probability}}` straight from a sparse table."""

    def __init__(
        self, states: Labels, actions: Labels, encode: Callable[[Any], str], in_order: bool
    ) -> None:
        self._opening = np.array([f"}}, {encode(name)}: {{" for name in states.texts], object)
        self._action = np.array([f"{encode(name)}: " for name in actions.texts], object)
        self._ranks = (_ranks(states), _ranks(actions)) if in_order else None

    def __call__(self, table: Any) -> str:
        state, action, share = owners(table.indptr), table.indices, table.data
        if not len(state):
            return "{}"
        if self._ranks is not None:
            order = np.argsort(self._ranks[0][state] * len(self._action) + self._ranks[1][action])
            state, action, share = state[order], action[order], share[order]
        words = np.empty((len(state), 3), object)
        words[:, 0], words[:, 1], words[:, 2] = self._opening[state], self._action[action], "1.0"
        words[1:, 0][state[1:] == state[:-1]] = ", "
        is_mixed = np.bincount(state, share < 1)[state] > 0
        words[is_mixed, 2] = list(map(repr, share[is_mixed].tolist()))
        return "{" + "".join(words.ravel().tolist()).removeprefix("}, ") + "}}"


def _ranks(labels: Labels) -> Ints:
    return np.argsort(sorted(range(len(labels)), key=labels.texts.__getitem__))
