"""The MDP. A state owns a run of rows (its actions); a row owns a run of entries (outcomes)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.criteria.base import Criterion
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.formulas import Formulas
from rgu_opt.model.grid import Grid
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import Labels, by_name, header_key
from rgu_opt.model.noise import Noise
from rgu_opt.model.origin import Origin
from rgu_opt.model.scenarios import ScenarioKernels
from rgu_opt.model.table_options import PLAIN, TableOptions
from rgu_opt.support.arrays import (
    Bools,
    Floats,
    Ints,
    frozen,
    maxima,
    minima,
    normalised,
    owners,
    spread,
)
from rgu_opt.support.errors import InputError, suggestion


class Signal(NamedTuple):
    """A column of numbers: per entry if it varies with the next state, else per row."""

    values: Floats
    per_entry: bool
    # Terminal rows hold 0. What the user wrote there is kept for use as a target occupancy.
    at_terminal: Mapping[int, float]

    @staticmethod
    def from_entries(values: Floats, row_start: Ints, at_terminal: Mapping[int, float]) -> Signal:
        highest = maxima(values, row_start)
        if np.array_equal(highest, minima(values, row_start)):
            return Signal(frozen(highest), False, at_terminal)
        return Signal(frozen(values), True, at_terminal)


class Kernel(NamedTuple):
    """Each entry's probability and successor. Only spare entries have other successors."""

    probability: Floats
    successor: Ints


class Event(NamedTuple):
    """Something that happens at most once in a run."""

    first: Floats  # per entry: 1 where it happens for the first time
    at_start: float  # the chance that it holds before any move


class ContinuousTime(NamedTuple):
    """Steps come at this rate, whatever the state. Those that are no event lead nowhere."""

    rate: float
    discount_rate: float

    @property
    def discount(self) -> float:
        return self.rate / (self.rate + self.discount_rate)

    @property
    def steps_per_time(self) -> float:
        """A flow pays its rate over this in each step."""
        return self.rate + self.discount_rate


FLOW = "\0flow of "  # opens the name of a signal that we add: a flow's own rate


class PeriodColumn(NamedTuple):
    """The name of the table's column of periods, and its labels in their order."""

    name: str
    labels: Labels


class OffPath(NamedTuple):
    """What is known of the states that have no lines in a period, as no run is there then."""

    # Per period, sparse, (states, actions): the actions that they offer. An empty row is unknown.
    offered: tuple[Any, ...]
    completed: Model | None = None  # the same model, with lines for them all


@dataclass(frozen=True, eq=False)
class Model:
    """A validated MDP, whose arrays are read-only. The public `MDP` wraps one."""

    states: Labels
    actions: Labels
    state_start: Ints  # states + 1 offsets into the rows
    row_start: Ints  # rows + 1 offsets into the entries
    row_action: Ints
    successor: Ints
    probability: Floats  # the nominal kernel
    signals: Mapping[str, Signal]
    discount: float
    initial: Floats
    initial_stated: bool
    terminal: Bools  # a terminal state has one row, of one entry, and pays nothing
    source: str = ""
    lower: Floats | None = None
    upper: Floats | None = None
    scenarios: ScenarioKernels | None = None
    partial_scenario_row: int | None = None  # a row that lacks one of its state's scenarios
    nominal_stated: bool = True  # False: `probability` is the middle of the bounds or scenarios
    spare: Ints | None = None  # per row, trailing entries that stand for unlisted successors
    support_complete: bool = True  # False: the spare entries are re-pointed before each sweep
    # Columns that are no signal, and why.
    unusable: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # of signals
    # A model checker's labels whose name is taken, each with the signal that marks its states.
    renamed_labels: Mapping[str, str] = field(default_factory=dict)
    horizon: int | None = None
    # A table that varies by period has a model for each, and the rows above are the first one's.
    period: PeriodColumn | None = None
    stages: tuple[Model, ...] = ()
    absent: Bools | None = None  # the states without lines in a period. They are terminal in it
    off_path: OffPath | None = None
    # Builds what 0.2.0 built from the same input, if that differs. Its results are checked on that.
    released_form: Callable[[], Model] | None = None
    final: Mapping[str, Floats] | None = None  # per state of the user's: paid as the run ends
    # The signals that were given by state, with their values at terminal states too.
    of_states: Mapping[str, Floats] = field(default_factory=dict)
    noise: Noise | None = None
    # Per state: the substep that comes next, or 0 where a period begins. The states between
    # substeps follow the user's, and have one row each, whose action has no meaning.
    substep: Ints | None = None
    formulas: Formulas | None = None  # if it has parameters. Its numbers are the nominal ones
    sampled_from: Model | None = None  # the model with parameters whose draws its scenarios are
    time: ContinuousTime | None = None  # if it was given by rates
    grid: Grid | None = None  # if its states stand for continuous ones
    counts: Floats | None = None  # per entry: how often a log shows it, if the table says so
    averaged: tuple[str, ...] = ()  # the signals that hold only the means of what a log shows
    notes: tuple[str, ...] = ()  # on how it was built
    table_options: TableOptions = PLAIN
    exported: bool = False  # by a model checker
    # The rest is set by reductions, and follows from the problem.
    events: Mapping[str, Event] = field(default_factory=dict)
    # Per state: one bit for each of `events`, which is set if that has happened.
    past: Ints | None = None
    origin: Origin[Model] | None = None
    chosen_criterion: Criterion | None = None

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(value, np.ndarray):
                object.__setattr__(self, item.name, frozen(value))

    @property
    def state_count(self) -> int:
        return len(self.state_start) - 1

    @property
    def row_count(self) -> int:
        return len(self.row_start) - 1

    @property
    def entry_count(self) -> int:
        return len(self.successor)

    @cached_property
    def steps_per_period(self) -> int:
        return 1 if self.substep is None else int(self.substep.max()) + 1

    @cached_property
    def between(self) -> Bools:
        """The states between two substeps, which users do not see."""
        return np.zeros(self.state_count, bool) if self.substep is None else self.substep > 0

    @property
    def shown_count(self) -> int:
        return self.state_count - int(self.between.sum())

    @property
    def deciding(self) -> Bools:
        """The states in which a policy acts."""
        return ~self.terminal & ~self.between

    @property
    def period_weights(self) -> Floats:
        """Per state: what turns its occupancy by steps into that by whole periods, or by time."""
        steps = 1.0 if self.time is None or self.criterion.unit_mass else self.time.rate
        return self.criterion.period_weights(self.terminal) * ~self.between / steps

    @cached_property
    def criterion(self) -> Criterion:
        return self.chosen_criterion or Discounted(self.discount, self.initial, self.substep)

    def under(self, criterion: Criterion) -> Model:
        """The same arrays, and all that was worked out from them."""
        other = copy.copy(self)
        vars(other).update(chosen_criterion=criterion, criterion=criterion)
        return other

    @cached_property
    def by_period(self) -> tuple[Model, ...]:
        """The model of each period, with no horizon of its own. Without a horizon, itself."""
        if self.horizon is None:
            return (self,)
        return self.stages[: self.horizon] or (replace(self, horizon=None),) * self.horizon

    @cached_property
    def arrivals(self) -> tuple[Model, ...]:
        """Per period: the model of the next one. Past the table's last period, that one stands."""
        listed = self.stages or self.by_period
        return (*listed[1:], listed[-1])[: len(self.by_period)]

    @property
    def distinct_stages(self) -> list[Model]:
        return list(dict.fromkeys(self.by_period))

    @cached_property
    def period_labels(self) -> Labels:
        listed = self.period and self.period.labels.texts[: self.horizon]
        return Labels("period", listed or self.horizon or 0)

    def with_stages(self, stages: Sequence[Model]) -> Model:
        """With these in the place of `by_period`."""
        whole: dict[str, Any] = {"discount": self.discount, "horizon": self.horizon}
        if self.period is not None:
            whole |= {"period": self.period, "stages": tuple(stages)}
        return replace(stages[0], **whole)

    def each_stage(self, change: Callable[[Model], Model]) -> Model:
        """The same change to this model and to that of every period, past the horizon too."""
        changed = {stage: change(stage) for stage in dict.fromkeys(self.stages)}
        return replace(change(self), stages=tuple(changed[stage] for stage in self.stages))

    def with_note(self, note: str) -> Model:
        """With a sentence on how it was built, which every summary repeats."""
        return self.each_stage(lambda model: replace(model, notes=(*model.notes, note)))

    def without_signals(self, reasons: Mapping[str, str]) -> Model:
        lost = set(map(header_key, reasons))
        kept = {
            name: signal for name, signal in self.signals.items() if header_key(name) not in lost
        }
        return replace(self, signals=kept, unusable={**self.unusable, **reasons})

    @cached_property
    def always_terminal(self) -> Bools:
        return self.terminal if self.absent is None else self.terminal & ~self.absent

    @property
    def original(self) -> Model:
        """The model whose states these are copies of. Of several periods, the first."""
        return self if self.origin is None else self.origin.models[0].original

    @cached_property
    def original_state(self) -> Ints:
        if self.origin is None:
            return np.arange(self.state_count)
        return self.origin.per_state(lambda model: model.original_state)

    @cached_property
    def original_successor(self) -> Ints:
        if self.origin is None:
            return self.successor
        return self.origin.per_entry(lambda model: model.original_successor)

    @property
    def nominal_kernel(self) -> Kernel:
        return Kernel(self.probability, self.successor)

    @cached_property
    def row_state(self) -> Ints:
        return frozen(owners(self.state_start))

    @cached_property
    def entry_row(self) -> Ints:
        return frozen(owners(self.row_start))

    @cached_property
    def entry_state(self) -> Ints:
        return frozen(owners(self.entry_start))

    @cached_property
    def entry_start(self) -> Ints:
        """States + 1 offsets into the entries."""
        return frozen(self.row_start[self.state_start])

    @cached_property
    def longest_row(self) -> int:
        return int(np.diff(self.row_start).max())

    @cached_property
    def most_actions(self) -> int:
        return int(np.diff(self.state_start).max())

    @cached_property
    def most_entries(self) -> int:
        """Of any one state."""
        return int(np.diff(self.entry_start).max())

    def rows_of(self, state: int) -> range:
        return range(self.state_start[state], self.state_start[state + 1])

    def entries_of(self, state: int) -> slice:
        return slice(int(self.entry_start[state]), int(self.entry_start[state + 1]))

    def local_start(self, state: int) -> Ints:
        """Offsets of a state's rows into its own entries."""
        start = self.row_start[self.state_start[state] : self.state_start[state + 1] + 1]
        return start - start[0]

    def action_of(self, row: int) -> str:
        return self.actions[self.row_action[row]]

    def row_of(self, state: int, action: object) -> int:
        code = self.actions.find(action)
        for row in self.rows_of(state):
            if self.row_action[row] == code:
                return row
        name = label_of(action)
        hint = suggestion(name, map(self.action_of, self.rows_of(state)))
        raise InputError(f"state {self.states[state]!r} has no action {name!r}. {hint}")

    def name_row(self, row: int) -> str:
        if self.between[self.row_state[row]]:
            return f"state {self.states[self.row_state[row]]!r}"
        return f"state {self.states[self.row_state[row]]!r}, action {self.action_of(row)!r}"

    def check_rows_in_every_scenario(self) -> None:
        assert self.scenarios is not None
        if missing := self.scenarios.first_missing(~self.terminal[self.row_state]):
            raise InputError(
                f"model {self.scenarios.names[missing[1]]!r} has no lines for "
                f"{self.name_row(missing[0])}. Give all models the same states and actions."
            )

    def sparse_per_entry(self, of: Callable[[Model], Any], fill: float) -> Any:
        """A sparse matrix with a column per entry, which `of` gives for the user's own models."""
        if self.origin is None:
            return of(self)
        parts = [model.sparse_per_entry(of, fill) for model in self.origin.models]
        parts.append(sparse.csr_array(np.full((parts[0].shape[0], 1), fill)))
        return sparse.csr_array(sparse.hstack(parts, format="csc")[:, self.origin.entries])

    def with_entries(self, entries: Ints, probability: Floats) -> Model:
        """A model of one kernel, which lists only these entries: at least one of each row."""
        row_start = np.searchsorted(entries, self.row_start)
        signals = {
            name: Signal.from_entries(signal.values[entries], row_start, signal.at_terminal)
            if signal.per_entry
            else signal
            for name, signal in self.signals.items()
        }
        part = replace(
            self,
            row_start=row_start,
            successor=self.successor[entries],
            probability=probability,
            signals=signals,
            events={
                n: event._replace(first=event.first[entries]) for n, event in self.events.items()
            },
            lower=None,
            upper=None,
            scenarios=None,
            noise=None,
            counts=None,
            formulas=None,
        )
        vars(part)["original_successor"] = self.original_successor[entries]
        return part

    def uniform_policy(self) -> Floats:
        return normalised(np.ones(self.row_count), self.state_start)

    @property
    def shown_signals(self) -> list[str]:
        return [name for name in self.signals if not name.startswith(FLOW)]

    def signal(self, name: str) -> Signal:
        for known in (name, self.aliases.get(name, name)):
            if (signal := by_name(self.signals, known)) is not None:
                return signal
        for other, reason in self.unusable.items():
            if header_key(other) == header_key(name):
                raise InputError(reason)
        place = f" in {self.source}" if self.source else ""
        raise InputError(
            f"no signal column {name!r}{place}. {suggestion(name, self.shown_signals)}"
        )

    def entry_signal(self, name: str) -> Floats:
        values, per_entry, _ = self.signal(name)
        return values if per_entry else spread(values, self.row_start)

    def row_signal(self, name: str, role: str) -> Signal:
        signal = self.signal(name)
        if signal.per_entry:
            varies = maxima(signal.values, self.row_start) > minima(signal.values, self.row_start)
            raise InputError(
                f"column {name!r} is {role}, but varies with the next state at "
                f"{self.name_row(int(np.argmax(varies)))}. Give one number per state and action."
            )
        return signal
