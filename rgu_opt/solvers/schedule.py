"""Runs a plan's stages: once each, or by turns in rounds of growing work.

The rounds depend on the problem and on what the stages gain. The time limit, the requested gap and
a stall only say when to stop. So a longer run does all that a shorter one did, and then goes on.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import groupby

from rgu_opt.results.outcome import StageStatistics
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stage import Stage, Work, accepting
from rgu_opt.support.clock import Clock, WorkClock

_LOG = logging.getLogger("rgu_opt")
_depth = ContextVar("depth", default=0)  # of stages within stages


def run_stages(stages: Iterable[Stage], work: Work) -> None:
    """Run the stages that accept the problem. Given the same `work` again, the rounds go on."""
    search = work.search
    for by_turns, group in groupby(accepting(stages, search.instance), lambda s: s.takes_turns):
        if by_turns:
            work.state(_Rounds).run(list(group), work)
            continue
        for stage in group:
            if stage.is_due(search):
                with recorded(stage.name, search):
                    stage.run(work, search.clock.share(stage.share))


@dataclass
class _Record:
    """How a stage's last turn went."""

    finished: bool = False
    overrun: float = 0.0  # work beyond its turns so far, which its next turns lose
    rate: float = math.nan  # the fall of the gap per unit of work. NaN while there is no gap


class _Rounds:
    """Each round has twice the work of the last. A stage's turn is its share of that, or less."""

    def __init__(self, search: Search) -> None:
        instance = search.instance
        numbers = instance.model.entry_count * len(instance.goals)
        self._size = max(TUNING.first_round, TUNING.first_round_per_entry * numbers)
        self._records: list[_Record] = []
        self._next, self._is_first = 0, True  # the stage whose turn it is, and in which round

    def run(self, stages: Sequence[Stage], work: Work) -> None:
        search, idle = work.search, 0
        self._records = self._records or [_Record() for _ in stages]
        with search.until_stalled() as outer:
            while self._is_first or not (idle >= len(stages) or work.settled or outer.expired):
                stage, record = stages[self._next], self._records[self._next]
                before = search.value, search.lower
                if stage.repeats or not record.finished:
                    self._turn(stage, record, work, outer)
                idle = idle + 1 if record.finished and before == (search.value, search.lower) else 0
                self._next = (self._next + 1) % len(stages)
                if self._next == 0:
                    self._size, self._is_first = self._size * TUNING.round_growth, False

    def _weight(self, record: _Record) -> float:
        """A stage that gained slower gets less. It is never 0, for a tree may gain late."""
        best = max((record.rate for record in self._records if record.rate > 0), default=0.0)
        if not (best > 0 and record.rate >= 0):
            return 1.0
        return max(math.sqrt(record.rate / best), TUNING.least_weight)

    def _turn(self, stage: Stage, record: _Record, work: Work, outer: Clock) -> None:
        """The search's clock outlasts the turn's, so that a stage can prove what it has found."""
        search, allowed = work.search, self._size * stage.share * self._weight(record)
        allowed, record.overrun = allowed - record.overrun, max(record.overrun - allowed, 0.0)
        if allowed <= 0:
            return
        gap, whole = search.value - search.lower, search.clock
        clock, search.clock = WorkClock(allowed, outer), WorkClock(allowed + self._size / 2, outer)
        try:
            if stage.is_due(search):
                with recorded(stage.name, search):
                    stage.run(work, clock)
            record.finished = not (clock.cut_short or search.clock.cut_short)
        finally:
            search.clock = whole
        record.overrun = 0.0 if record.finished else max(clock.elapsed - allowed, 0.0)
        gain = gap - (search.value - search.lower)
        known = math.isfinite(gain) and not (record.finished or stage.is_starting(work))
        record.rate = max(gain, 0.0) / max(clock.elapsed, allowed / 10) if known else math.nan


@contextmanager
def recorded(name: str, search: Search) -> Iterator[None]:
    """Log the block, and add it to the statistics. An inner stage is only logged, as DEBUG."""
    level, indent = logging.DEBUG if _depth.get() else logging.INFO, "  " * _depth.get()
    _LOG.log(level, "%s%s: begins", indent, name)
    value, bound, timer = search.value, search.lower, Clock()
    with apart():
        yield
    if not indent:
        row = search.statistics.setdefault(name, StageStatistics(name))
        row.calls, row.seconds = row.calls + 1, row.seconds + timer.elapsed
        row.value_gain += fall(value, search.value)
        row.bound_gain += fall(-bound, -search.lower)
    ends = (search.instance.objective.sign * end for end in (search.value, search.lower))
    proved = "value {}, bound {}".format(*(f"{x:.8g}" if math.isfinite(x) else "-" for x in ends))
    proved = "no policy is feasible" if search.lower == math.inf else proved
    _LOG.log(level, "%s%s: took %.2f s; %s", indent, name, timer.elapsed, proved)


@contextmanager
def apart() -> Iterator[None]:
    """Treat the stages that run in the block as inner ones, which are only logged as DEBUG."""
    token = _depth.set(_depth.get() + 1)
    try:
        yield
    finally:
        _depth.reset(token)


def fall(before: float, after: float) -> float:
    """Return by how much a level has fallen. One that stays infinite has not."""
    return 0.0 if before == after else before - after
