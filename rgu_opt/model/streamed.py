"""A model too large to store, and the ordinary model of the part that some policies reach."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.build.from_lines import Lines
from rgu_opt.model.build.stages import model_of_lines
from rgu_opt.model.labels import Labels, with_states_between
from rgu_opt.model.mdp import Model, Signal
from rgu_opt.model.noise import Noise
from rgu_opt.model.state_space import SpaceLabels, StateSpace
from rgu_opt.model.transitions import LawTable, RowBlock, Transitions
from rgu_opt.support.arrays import Bools, Floats, Ints, distinct, first_true, offsets, spread, sums
from rgu_opt.support.errors import InputError

MOST_KEPT_LINES = 60_000_000

# One period's decisions: the probability of each row of a block.
DecisionRule = Callable[[RowBlock], Floats]


class KeptModel(NamedTuple):
    """An ordinary model with some of a streamed one's rows, and all the states that they reach."""

    whole: StreamedModel
    model: Model
    states: Ints  # the first of its states, among the streamed model's

    def rows(self) -> tuple[Ints, Ints]:
        """The state and the action of each decision, as the streamed model numbers them."""
        rows = np.flatnonzero(self.model.deciding[self.model.row_state])
        return self.states[self.model.row_state[rows]], self.model.row_action[rows]


@dataclass(frozen=True, eq=False)
class StreamedModel:
    """A model whose rows come block by block."""

    steps: Sequence[Transitions]
    by_state: Model  # it has the states, the start and the final payments, but none of the rows
    has_rows: Bools  # per state. False if it ends the process, or is first reached at the horizon
    laws: LawTable
    signals: tuple[str, ...]
    row_count: int
    line_count: int
    fingerprint: str  # of all transitions
    notes: tuple[str, ...]
    store: Callable[[], Model]  # builds the ordinary model
    most_stored: Callable[[], int]  # the lines that this may have

    @property
    def labels(self) -> SpaceLabels:
        assert isinstance(self.by_state.states, SpaceLabels)
        return self.by_state.states

    @property
    def size_words(self) -> str:
        return f"{len(self.labels):,} states and {self.line_count:,} transitions"

    def space_after(self, step: int) -> StateSpace:
        return self.steps[(step + 1) % len(self.steps)].space

    @cached_property
    def outline(self) -> Model:
        """A model of one state with the same signals and laws, on which a problem is checked.

        It has a row for each law, and a last one in which draws have the same outcome.
        """
        named, like = self.laws.named, self.by_state
        sizes = [len(law.draws) for law in named] or [2]
        chances = self.laws.chances_by_draw if named else np.full(2, 0.5)
        draws, first = np.arange(len(chances)), np.arange(sizes[0])
        lines = np.r_[draws, first], np.r_[draws, 0 * first + len(draws)]
        paid = Signal(np.zeros(len(sizes) + 1), False, {})
        return Model(
            states=Labels("state", 1),
            actions=Labels("action", len(sizes) + 1),
            state_start=np.array([0, len(sizes) + 1]),
            row_start=offsets(np.array([*sizes, 1])),
            row_action=np.arange(len(sizes) + 1),
            successor=np.zeros(len(chances) + 1, dtype=np.int32),
            probability=np.r_[chances, 1.0],
            signals=dict.fromkeys(self.signals, paid),
            discount=like.discount,
            initial=np.ones(1),
            initial_stated=True,
            terminal=np.zeros(1, dtype=bool),
            horizon=like.horizon,
            final=like.final and {name: np.zeros(1) for name in like.final},
            noise=Noise(named, {"probability": chances}, *lines) if named else None,
        )

    def kept(self, rules: Sequence[DecisionRule], like: Model) -> tuple[KeptModel, Floats]:
        """Keep the rows that any of the rules plays, as far as the start reaches them.

        It has the discount and the horizon of `like`. Also returns each rule's policy on it.
        """
        found = _KeptLines(self, rules)
        frontier = found.new_among(0, np.flatnonzero(self.by_state.initial))
        while len(frontier):
            for step in range(len(self.steps)):
                frontier = found.expand(step, frontier)
        states, lines, whole = np.flatnonzero(found.seen[0]), found.lines(), self.by_state
        hidden = 0, len(lines.states) - len(states)
        note = (
            f"the model has {self.size_words}, and is not stored. Tables show the "
            f"{len(states):,} states that the kept actions reach"
        )
        shared = {
            "discount": like.discount,
            "initial": np.pad(whole.initial[states], hidden),
            "initial_stated": True,
            "final": whole.final and {n: np.pad(v[states], hidden) for n, v in whole.final.items()},
            "notes": (note, *self.notes),
        }
        kept = KeptModel(self, model_of_lines(lines, like.horizon, shared), states)
        return kept, found.policies_on(kept)


class _KeptLines:
    """The lines of the rows that some rules play, found level by level from the start."""

    def __init__(self, whole: StreamedModel, rules: Sequence[DecisionRule]) -> None:
        self._whole, self._rules, self._count = whole, rules, 0
        self.seen = [np.zeros(len(step.space), dtype=bool) for step in whole.steps]
        self._parts: list[list[tuple[Any, ...]]] = [[] for _ in whole.steps]
        self._keys: list[Ints] = []  # of the first step's rows
        self._shares: list[Floats] = []

    def new_among(self, step: int, states: Ints) -> Ints:
        new = states[~self.seen[step][states]]
        self.seen[step][new] = True
        return new if step else new[self._whole.has_rows[new]]

    def expand(self, step: int, states: Ints) -> Ints:
        """Keep these states' rows, and return the new states that they lead to."""
        whole, arrivals = self._whole, [np.empty(0, dtype=np.int64)]
        for block in whole.steps[step].rows_of(states):
            state = spread(block.states, block.state_start)
            rows = np.arange(len(state)) if step else self._played(block, state)
            patterns = block.row_pattern[rows]
            start = block.line_start(patterns)
            if (count := self._count + int(start[-1])) > MOST_KEPT_LINES:
                raise InputError(
                    f"of the model's {whole.size_words}, the policy alone reaches over "
                    f"{MOST_KEPT_LINES:,} transitions, which is the limit. Use fewer draws, or "
                    "split the step into substeps."
                )
            positions, place = distinct(block.positions(rows))
            arrivals.append(reached := whole.space_after(step).states_at(positions))
            first = whole.laws.start[block.pattern_law[patterns]] - start[:-1]
            signals = np.zeros((len(whole.signals), start[-1]))
            for paid, name in zip(signals, whole.signals, strict=True):
                if name in block.signals:
                    paid += block.lines_of(block.signals[name], patterns)
                if name in block.row_signals:
                    paid += spread(block.row_signals[name][rows], start)
            law_line = spread(first, start) + np.arange(start[-1])
            keys = spread(state[rows], start), spread(block.row_action[rows], start)
            self._parts[step].append((*keys, reached[place], law_line, signals))
            self._count = count
        return self.new_among((step + 1) % len(whole.steps), np.unique(np.concatenate(arrivals)))

    def _played(self, block: RowBlock, state: Ints) -> Ints:
        answers = {
            id(rule): rule(block) for rule in {id(rule): rule for rule in self._rules}.values()
        }
        shares = np.array([answers[id(rule)] for rule in self._rules])
        rows = np.flatnonzero(played := shares.sum(axis=0))
        if (idle := first_true(sums(played, block.state_start) == 0)) is not None:
            label = self._whole.labels[block.states[idle]]
            raise InputError(f"the policy has no action for state {label!r}. Give each state one.")
        self._keys.append(self._key(state[rows], block.row_action[rows]))
        self._shares.append(shares[:, rows])
        return rows

    def _key(self, state: Ints, action: Ints) -> Ints:
        return state.astype(np.int64) * len(self._whole.by_state.actions) + action

    def lines(self) -> Lines:
        whole, kept = self._whole, list(map(np.flatnonzero, self.seen))
        first = offsets(np.array(list(map(len, kept))))
        places = [
            (np.cumsum(marks) - 1 + k).astype(np.int32)
            for marks, k in zip(self.seen, first[:-1], strict=True)
        ]
        parts = [
            (places[step][state], action, places[(step + 1) % len(places)][after], *others)
            for step, part in enumerate(self._parts)
            for state, action, after, *others in part
        ]
        state, action, successor, law_line, signals = (
            np.concatenate(pieces, axis=-1) for pieces in zip(*parts, strict=True)
        )
        between = [step.space.objects(k) for step, k in zip(whole.steps[1:], kept[1:], strict=True)]
        labels, laws = with_states_between(whole.labels.part(kept[0]), between), whole.laws
        return Lines(
            states=labels,
            actions=whole.by_state.actions,
            terminal=np.pad(whole.by_state.terminal[kept[0]], (0, first[-1] - first[1])),
            state=state,
            action=action.astype(np.int32),
            successor=successor,
            masses={"probability": laws.chances[law_line]},
            signals=dict(zip(whole.signals, signals, strict=True)),
            at_terminal={name: {} for name in whole.signals},
            scenario=None,
            scenario_names=Labels("scenario", 0),
            where=lambda line: f"state {labels[state[line]]!r}",
            laws=laws.named,
            draw=laws.draw.astype(np.int32)[law_line],
            law_chances=laws.chances_by_draw if laws.named else None,
            substep=spread(np.arange(len(kept)), first) if between else None,
        )

    def policies_on(self, kept: KeptModel) -> Floats:
        keys, shares = np.concatenate(self._keys), np.concatenate(self._shares, axis=1)
        order, model = np.argsort(keys), kept.model
        policies = np.ones((len(shares), model.row_count))
        places = order[np.searchsorted(keys, self._key(*kept.rows()), sorter=order)]
        policies[:, model.deciding[model.row_state]] = shares[:, places]
        return policies


def listed_rows(
    whole: StreamedModel, state: Ints, action: Ints, shares: Floats | float = 1.0
) -> DecisionRule:
    """Return a rule that gives each of these rows its share, and 0 to all others."""
    width, last = len(whole.by_state.actions), np.iinfo(np.int64).max
    order = np.argsort(keys := state.astype(np.int64) * width + action)
    keys, given = np.r_[keys[order], last], np.r_[np.broadcast_to(shares, len(order))[order], 0.0]

    def rule(block: RowBlock) -> Floats:
        row_keys = (
            spread(block.states.astype(np.int64), block.state_start) * width + block.row_action
        )
        places = np.searchsorted(keys, row_keys)
        return given[places] * (keys[places] == row_keys)

    return rule


def rows_without_moves(like: Model, state_start: Ints, row_action: Ints) -> Model:
    """Return a model with these rows, on which policies are held. Its moves have no meaning."""
    count = len(row_action)
    return replace(
        like,
        state_start=state_start,
        row_start=np.arange(count + 1),
        row_action=row_action,
        successor=spread(np.arange(len(state_start) - 1, dtype=np.int32), state_start),
        probability=np.broadcast_to(1.0, count),
    )
