"""A policy with memory, by label: three tables, and the way from them back to a controller."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model import checks
from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.identity import Numbering, label_of
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.policies.agent import drawn_action, drawn_neighbour, no_decision, state_between
from rgu_opt.policies.controller import Controller, Nodes
from rgu_opt.policies.event_copies import label_in_force, state_and_past
from rgu_opt.policies.policy import Policy, period_key, tables_of
from rgu_opt.policies.state_fields import past_of
from rgu_opt.support.arrays import Floats, Ints, first_true, normalised, offsets, owners, runs, sums
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, suggestion

MOST_NODE_ENTRIES = 50_000_000
MOST_TARGETS = 64  # of one update
Table = dict[str, list[Any]]
TABLES = {
    "start": ("state", "memory", "probability"),
    "actions": ("state", "memory", "action", "probability"),
    "updates": ("state", "memory", "action", "next_state", "next_memory", "probability"),
}


class _StateNames:
    """Each state of a reduced model is a period, and a state that may know of events."""

    def __init__(self, model: Model, periods: Labels) -> None:
        self.stage, self.place = model, np.arange(model.state_count)
        self.period, self.periods = 0 * self.place, None
        if isinstance(model.criterion, Horizon) and model.origin is not None:
            self.stage, self.place = model.origin.models[0], model.origin.state
            self.period, self.periods = np.asarray(model.criterion.period), periods
        self.period_count = int(self.period.max()) + 1


class AdaptivePolicy:
    """A policy that remembers a whole number, which stands for the budget that it has left.

    It draws its first memory from `start`, acts by `to_frame`, and after each move draws its next
    memory from `updates`. Where those are silent, it takes the state's lowest memory. With a
    horizon, each table has the `period` too.
    """

    def __init__(
        self,
        controller: Controller,
        periods: Labels,
        budgets: Mapping[str, Floats],
        lowest: Policy,
    ) -> None:
        """`lowest` plays as the lowest memories do. It acts where the model has no run."""
        self._lowest = lowest
        self._controller, self._budgets, self._model = controller, budgets, controller.nodes.model
        self._names = _StateNames(self._model, periods)

    def __repr__(self) -> str:
        return f"AdaptivePolicy({int(self._deciding.sum()):,} pairs of a state and a memory)"

    @cached_property
    def _deciding(self) -> Any:
        return ~self._model.terminal[self._controller.nodes.state]

    def _named(self, nodes: Ints, form: str, prefix: str = "") -> Table:
        names, layout = self._names, self._controller.nodes
        state = layout.state[nodes]
        columns = {"state": _picked(getattr(names.stage.states, form), names.place[state])}
        columns["memory"] = (nodes - layout.start[state]).tolist()
        if names.periods is not None and not prefix:
            labels = (
                names.periods.texts if form == "texts" else list(map(period_key, names.periods))
            )
            columns = {"period": _picked(labels, names.period[state])} | columns
        return {prefix + name: column for name, column in columns.items()}

    def _table(self, name: str, form: str) -> Table:
        (nodes, start, policy, target, share), model = self._controller, self._model
        if name == "start":
            selected = np.flatnonzero((start * model.initial[nodes.state] > 0) & self._deciding)
            return self._named(selected, form) | {"probability": start[selected].tolist()}
        node, actions = owners(nodes.row_start), getattr(model.actions, form)
        played, action = (policy > 0) & self._deciding[node], model.row_action[nodes.origin.rows]
        if name == "actions":
            selected, (idle, taken, shares) = np.flatnonzero(played), self._off_path()
            return self._named(np.r_[node[selected], idle], form) | {
                "action": _picked(actions, np.r_[action[selected], taken]),
                "probability": np.r_[policy[selected], shares].tolist(),
            }
        move, place = np.nonzero(
            (share > 0) & (played[nodes.move_row] & ~model.terminal[nodes.successor])[:, None]
        )
        columns = self._named(nodes.move_node[move], form) | {
            "action": _picked(actions, action[nodes.move_row[move]])
        }
        return (
            columns
            | self._named(target[move, place], form, "next_")
            | {"probability": share[move, place].tolist()}
        )

    def _off_path(self) -> tuple[Ints, Ints, Floats]:
        """The nodes of the states that have no lines in their period, with actions and shares."""
        model, names = self._model, self._names
        states = np.flatnonzero(model.terminal & ~model.always_terminal)
        if not len(states):
            return states, states, np.empty(0)
        rows = names.period[states] * names.stage.state_count + names.place[states]
        table = sparse.vstack(tables_of(self._lowest), format="csr")[rows]
        return self._controller.nodes.start[states[owners(table.indptr)]], table.indices, table.data

    def start(self) -> pd.DataFrame:
        """Columns state, memory and probability: the first memory, in each state of the start."""
        return pd.DataFrame(self._table("start", "as_given"))

    def to_frame(self) -> pd.DataFrame:
        """Columns state, memory, action and probability."""
        return pd.DataFrame(self._table("actions", "as_given"))

    def updates(self) -> pd.DataFrame:
        """Columns state, memory, action, next_state, next_memory and probability."""
        return pd.DataFrame(self._table("updates", "as_given"))

    def budgets(self) -> pd.DataFrame:
        """Columns state and memory, and each goal's worst case from there on."""
        deciding = np.flatnonzero(self._deciding)
        return pd.DataFrame(
            self._named(deciding, "as_given")
            | {name: levels[deciding] for name, levels in self._budgets.items()}
        )

    def to_dict(self) -> dict[str, Table]:
        """The three tables by column, as a result file has them."""
        return {name: self._table(name, "texts") for name in TABLES}

    def agent(self, seed: int = 0) -> AdaptiveAgent:
        """For a simulator: call its `reset(state)`, and then `act(state)` at each step."""
        return AdaptiveAgent(self._controller, self._off_path(), seed)


def _picked(labels: list[Any], places: Ints) -> list[Any]:
    return list(map(labels.__getitem__, places.tolist()))


class AdaptiveAgent:
    """It keeps track of its memory, of the period, and of the events that the policy knows of."""

    def __init__(
        self, controller: Controller, off_path: tuple[Ints, Ints, Floats], seed: int
    ) -> None:
        self._controller, self._model = controller, controller.nodes.model
        shape = len(controller.nodes), len(self._model.actions)
        self._off_path = sparse.csr_array((off_path[2], off_path[:2]), shape)
        self._random = np.random.default_rng([checks.whole_number(seed, "seed"), *b"agent"])
        self._past, self._period = (
            past_of(self._model),
            getattr(self._model.criterion, "period", None),
        )
        self._last: tuple[int, int] | None = None  # the node, and the row that it played

    @property
    def memory(self) -> int | None:
        """That with which it last acted."""
        nodes = self._controller.nodes
        return (
            None
            if self._last is None
            else int(self._last[0] - nodes.start[nodes.state[self._last[0]]])
        )

    def reset(self, state: Any = None) -> None:
        """Begin a new run, in this state."""
        if state is not None and self._model.grid is None:
            self._model.original.states.index(state)
        self._last = None

    def _drawn(self, chances: Floats) -> int:
        totals = np.cumsum(chances)
        return int(np.searchsorted(totals, self._random.random() * totals[-1], "right"))

    def act(
        self,
        state: Any,
        events: Iterable[str] | None = None,
        *,
        paid: Any = None,
        between: Iterable[Any] = (),
    ) -> Any:
        """As `Agent.act`.

        The memory changes at each substep. `between` has the states that the last period's steps
        returned before this one. It is needed only where there are several ways here.
        """
        (nodes, _, policy, _, _), model = self._controller, self._model
        place = drawn_neighbour(model.original, None, state, self._random)
        self._follow_substeps(place, list(between))
        node = self._next_node(place, self._bits(events))
        if model.terminal[nodes.state[node]]:
            if (action := drawn_action(self._off_path, node, self._random)) is None:
                raise no_decision(label_of(state))
            self._last = node, nodes.row_start[node]
            return model.actions.natural[action]
        row = nodes.row_start[node] + self._drawn(
            policy[nodes.row_start[node] : nodes.row_start[node + 1]]
        )
        self._last = node, row
        chosen = model.actions.natural[model.row_action[nodes.origin.rows[row]]]
        period = 0 if self._period is None else int(self._period[nodes.state[node]])
        return chosen if model.grid is None else model.grid.allowed(state, chosen, period)

    def _follow_substeps(self, arrival: int, told: list[Any]) -> None:
        nodes, model = self._controller.nodes, self._model.original
        for step in range(1, model.steps_per_period if self._last else 0):
            assert self._last is not None
            moves = slice(*nodes.row_moves[self._last[1] : self._last[1] + 2])
            ways = np.unique(self._model.original_state[nodes.successor[moves]])
            if len(told) >= step:
                ways = np.array([state_between(model, told[step - 1], step)])
            elif step == model.steps_per_period - 1:
                ways = ways[[arrival in model.successor[model.entries_of(way)] for way in ways]]
            if len(ways) != 1:
                raise InputError(
                    f"the memory depends on the state before substep {step}, which state "
                    f"{model.states[arrival]!r} does not show. Say it: act(state, between=[...])."
                )
            node = self._next_node(int(ways[0]), 0)
            self._last = node, nodes.row_start[node]

    def _bits(self, events: Iterable[str] | None) -> int | None:
        if events is None:
            return None
        names, told = list(self._model.events), {events} if isinstance(events, str) else set(events)
        for name in told - set(names):
            raise InputError(f"the policy knows of no event {name!r}. {suggestion(name, names)}")
        return sum(1 << names.index(name) for name in told)

    def _next_node(self, original: int, told: int | None) -> int:
        (nodes, start, _, target, share), model = self._controller, self._model
        past, period, moves = told or 0, 0, np.empty(0, dtype=np.int64)
        if self._last is None:
            states = np.flatnonzero((model.original_state == original) & (model.initial > 0))
        else:
            before, row = nodes.state[self._last[0]], self._last[1]
            past, begins = past | self._past[before], not model.original.between[original]
            period = 0 if self._period is None else self._period[before] + begins
            moves = np.arange(nodes.row_moves[row], nodes.row_moves[row + 1])
            if self._period is not None and period == self._period[-1]:
                raise InputError(f"all {period:,} periods are over. Call reset to begin a new run.")
            moves = moves[model.original_state[nodes.successor[moves]] == original]
            states = nodes.successor[moves]
        if len(states) > 1 and told is None:
            raise InputError(
                f"the move to state {model.original.states[original]!r} does not show whether "
                f"{listing(model.events)} happened. Say so: act(state, events=[...])."
            )
        if not len(states):  # the model does not expect this
            states = np.flatnonzero(
                (model.original_state == original)
                & ((self._period is None) | (self._period == period))
            )
        place = int(np.where(self._past[states] & past == past, self._past[states], 2**20).argmin())
        if len(moves):
            return int(target[moves[place], self._drawn(share[moves[place]])])
        first, last = nodes.start[states[place] : states[place] + 2]
        return int(first + (self._drawn(start[first:last]) if self._last is None else 0))


def is_adaptive(policy: Any) -> bool:
    """An `AdaptivePolicy`, or its three tables by name."""
    if isinstance(policy, Mapping) and policy.keys() == TABLES.keys():
        return all(
            hasattr(table, "keys") and "memory" in table and "probability" in table
            for table in policy.values()
        )
    return isinstance(policy, AdaptivePolicy)


class _NumberedTable:
    """One table, in numbers."""

    def __init__(
        self, name: str, table: Any, names: _StateNames, model: Model, labels: dict[Any, int]
    ) -> None:
        """`labels` numbers the policy's states, each as `state_and_past` has it."""
        wanted = (*["period"] * (names.periods is not None), *TABLES[name])
        try:
            self._cells = {column: list(table[column]) for column in wanted}
        except (KeyError, TypeError):
            self._cells = {}
        if len(set(map(len, self._cells.values()))) != 1 or ("period" in table) != (
            "period" in wanted
        ):
            raise InputError(f"the table {name!r} needs exactly the columns {', '.join(wanted)}.")

        def number(label: Any) -> int:
            return labels.setdefault(state_and_past(names.stage, label), len(labels))

        period = 0 if names.periods is None else self._codes("period", names.periods.index)
        count, self.name = names.period_count, name
        self.key, self.memory = self._codes("state", number) * count + period, self._whole("memory")
        self.probability = checks.float_array(
            self._cells["probability"], "the probabilities"
        ).reshape(len(self.key))
        if not ((self.probability >= 0) & (self.probability <= 1 + 1e-6)).all():
            raise InputError(f"the table {name!r} has a probability outside 0 to 1. Correct it.")
        if name != "start":
            self.action = self._codes("action", model.actions.index)
        if name == "updates":
            after = self._codes("next_state", number)
            begins = ~names.stage.between[[state for state, _ in labels]][after]
            self.next_key = after * count + period + begins * (names.periods is not None)
            self.next_memory = self._whole("next_memory")

    def _codes(self, column: str, number: Callable[[Any], int]) -> Ints:
        try:
            codes = list(map(distinct := Numbering(), self._cells[column]))
        except TypeError:
            raise InputError(
                f"the column {column} holds a list. Give one label per line."
            ) from None
        return np.array(list(map(number, distinct.listed)), dtype=np.int64)[codes]

    def _whole(self, column: str) -> Ints:
        numbers = checks.float_array(self._cells[column], column).reshape(len(self._cells[column]))
        if not ((numbers == numbers.round()) & (numbers >= 0) & (numbers < 2**20)).all():
            raise InputError(f"{column} must be a whole number from 0 to a million.")
        return numbers.astype(np.int64)


def _matches(keys: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """All pairs of a place in `wanted` and one in `keys` that are equal."""
    order = np.argsort(keys, kind="stable")
    first, last = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
    return owners(offsets(last - first)), order[runs(first, last - first)]


def controller_from(policy: Any, model: Model, periods: Labels) -> Controller:
    """Read a policy's three tables as a controller.

    The model is a reduced one. A state after events that the tables lack plays as it does before.
    """
    tables, names = (
        policy.to_dict() if isinstance(policy, AdaptivePolicy) else policy,
        _StateNames(model, periods),
    )
    labels: dict[Any, int] = {}
    start, actions, updates = (
        _NumberedTable(name, tables[name], names, model, labels) for name in TABLES
    )
    state, past = np.array(list(labels), dtype=np.int64).reshape(-1, 2).T
    key = label_in_force(names.stage, state, past)[names.place] * names.period_count + names.period
    plain = np.full(names.stage.original.state_count, len(labels))
    plain[state[past == 0]] = np.flatnonzero(past == 0)
    before = plain[model.original_state] * names.period_count + names.period
    key = np.where(np.isin(key, actions.key) & (key >= 0), key, before)
    key[model.terminal] = -1
    # A node is named by its place among the pairs of a key and a memory.
    pairs, width = np.unique(actions.key * 2**20 + actions.memory), len(model.actions)
    state, pair = _matches(pairs // 2**20, key)
    counts = np.bincount(state, minlength=model.state_count)
    if (missing := first_true((counts == 0) & (np.diff(model.state_start) > 1))) is not None:
        raise InputError(
            f"the policy has no action for state {model.states[missing]!r}. Give it one."
        )
    if np.maximum(counts, 1) @ np.diff(model.entry_start) > MOST_NODE_ENTRIES:
        raise InputError(
            f"memories times transitions pass the limit of {MOST_NODE_ENTRIES:,}. "
            "Use fewer memories."
        )
    nodes = Nodes(model, np.maximum(counts, 1))
    named = np.full(len(nodes), -1)
    named[counts[nodes.state] > 0] = pair

    def pair_of(keys: Ints, memories: Ints) -> Ints:
        places = np.minimum(
            np.searchsorted(pairs, wanted := keys * 2**20 + memories), len(pairs) - 1
        )
        if len(wanted) and (not len(pairs) or (pairs[places] != wanted).any()):
            raise InputError("the policy may come to a memory for which it has no action. Add one.")
        return places

    row_name = named[owners(nodes.row_start)] * width + model.row_action[nodes.origin.rows]
    row, line = _matches(pair_of(actions.key, actions.memory) * width + actions.action, row_name)
    weights = np.bincount(row, actions.probability[line], len(row_name)) + (row_name < 0)
    node, line = _matches(pair_of(start.key, start.memory), named)
    first = np.bincount(node, start.probability[line], len(nodes)).astype(float)
    first[nodes.start[:-1]] += sums(first, nodes.start) == 0
    keys = int(key.max()) + 2
    listed = (pair_of(updates.key, updates.memory) * width + updates.action) * keys + np.minimum(
        updates.next_key, keys - 1
    )
    move, line = _matches(
        listed,
        np.where(
            key[nodes.successor] < 0, -1, row_name[nodes.move_row] * keys + key[nodes.successor]
        ),
    )
    target, share = _slots(
        nodes,
        move,
        pair_of(updates.next_key, updates.next_memory)[line]
        - named[nodes.start[nodes.successor[move]]],
        updates.probability[line],
    )
    for totals, owner, what in (
        (sums(weights, nodes.row_start), nodes.state, "its allowed actions"),
        (sums(first, nodes.start), np.arange(model.state_count), "the first memory"),
        (share.sum(axis=1), nodes.state[nodes.move_node], "the next memory"),
    ):
        if (bad := first_true(np.abs(totals - 1) > checks.SUM_TOLERANCE)) is not None:
            raise InputError(
                f"in state {model.states[owner[bad]]!r}, the chances of {what} sum to "
                f"{totals[bad]:.9g}. Make them sum to 1."
            )
    share /= share.sum(axis=1, keepdims=True)
    return Controller(
        nodes, normalised(first, nodes.start), normalised(weights, nodes.row_start), target, share
    )


def _slots(nodes: Nodes, move: Ints, memory: Ints, chance: Floats) -> tuple[Ints, Floats]:
    """The updates as a controller holds them. `move` is in order."""
    counts = np.bincount(move, minlength=len(nodes.move))
    if counts.max() > MOST_TARGETS:
        raise InputError(f"an update may have at most {MOST_TARGETS} next memories.")
    share, place = (
        np.zeros((len(counts), max(counts.max(), 1))),
        np.arange(len(move)) - offsets(counts)[move],
    )
    target = np.repeat(nodes.start[nodes.successor][:, None], share.shape[1], axis=1)
    target[move, place] += memory
    share[move, place], share[counts == 0, 0] = chance, 1.0
    return target, share


def controller_of(policy: AdaptivePolicy) -> Controller:
    """Return the flat arrays behind a public `AdaptivePolicy`."""
    return policy._controller


def budgets_of(policy: AdaptivePolicy) -> Mapping[str, Floats]:
    """Return each goal's remaining budget in each node."""
    return policy._budgets
