"""Limits on time and on work, which solvers poll so that they stop with their proofs whole."""

from __future__ import annotations

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rgu_opt.support.work import THREAD

# After its time limit, a run has this long to finish its proofs.
_GRACE_SECONDS = 0.8
# If less than this share of a window's processor time was counted as work, all of it counts.
_AUDIT_SECONDS, _LEAST_COUNTED = 1.0, 1 / 12

_excused = 0.0
_running: ContextVar[Clock | None] = ContextVar("running", default=None)


def run_is_late() -> bool:
    """Say whether the run's time limit passed more than a moment ago.

    It is for work inside a Bellman step, which has no clock of its own and can fall back on less.
    """
    return (clock := _running.get()) is not None and clock.overdue > _GRACE_SECONDS


def excuse(seconds: float) -> None:
    """Take time that has just passed off every clock."""
    global _excused
    _excused += seconds


class _Expire:
    def __init__(self, interrupt: threading.Event) -> None:
        self.interrupt = interrupt

    def __call__(self, *_: object) -> None:
        self.interrupt.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)


class Clock:
    """A time limit. It also expires on Ctrl-C."""

    def __init__(self, seconds: float = math.inf, interrupt: threading.Event | None = None):
        self._started = self._now()
        self._deadline = self._started + seconds
        self._interrupt = interrupt or threading.Event()
        self._whole: Clock | None = None  # of which this one is a fraction
        self.cut_short = False  # True: with more on this clock, more would have been done

    def _now(self) -> float:
        return time.monotonic() - _excused

    @property
    def limit(self) -> Clock:
        """The time limit alone, for a step that is worth nothing unless it is completed."""
        return self

    @property
    def elapsed(self) -> float:
        return self._now() - self._started

    @property
    def interrupted(self) -> bool:
        return self._interrupt.is_set()

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self._deadline - self._now())

    @property
    def overdue(self) -> float:
        """Seconds since the deadline, or since Ctrl-C was first noticed."""
        if self.interrupted:
            self._deadline = min(self._deadline, self._now())
        return max(0.0, self._now() - self._deadline)

    @property
    def expired(self) -> bool:
        if self.remaining > 0.0:
            return False
        self.fall_short()
        return True

    def fall_short(self) -> None:
        """Note that work was left undone for lack of time."""
        self.cut_short = True
        if self._whole is not None:
            self._whole.fall_short()

    def share(self, fraction: float, at_most: float = math.inf) -> Clock:
        """A clock for one phase, with a fraction of what is left."""
        part = self._with(min(seconds := fraction * self.remaining, at_most))
        part._whole = self if seconds <= at_most else None
        return part

    def _with(self, seconds: float) -> Clock:
        return Clock(seconds, self._interrupt)

    def extended(self, seconds: float) -> Clock:
        """With this start and `seconds` left, even if this one has expired or been interrupted."""
        longer = Clock(seconds)
        longer._started = self._started
        return longer

    def with_grace(self, seconds: float = _GRACE_SECONDS) -> Clock:
        """The time limit and a little more, for finishing a proof. It outlasts Ctrl-C too."""
        return Clock(self.limit.remaining + seconds)

    def within(self, other: Clock) -> Clock:
        """This clock's time, and the other's Ctrl-C."""
        return Clock(self.remaining, other.limit._interrupt)

    @contextmanager
    def running(self) -> Iterator[None]:
        """For a whole run: it catches Ctrl-C, and is the clock that `run_is_late` reads."""
        token = _running.set(self)
        _audit.restart()
        try:
            with self.catching_interrupt():
                yield
        finally:
            _running.reset(token)

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C expires the clock; a second one raises as usual."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        handler = signal.getsignal(signal.SIGINT)
        if on_main_thread and isinstance(handler, _Expire):  # an outer run is listening already
            self._interrupt = handler.interrupt
        if not on_main_thread or handler is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, _Expire(self._interrupt))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


class WorkClock(Clock):
    """A limit on work (`work.py`), within an outer clock. So a seed alone decides when it ends."""

    def __init__(self, seconds: float = math.inf, outer: Clock | None = None) -> None:
        self._tally, self._outer = THREAD.tally, outer or Clock()
        super().__init__(seconds)

    def _now(self) -> float:
        _count_uncounted_work()
        return self._tally.work

    @property
    def limit(self) -> Clock:
        return self._outer.limit

    @property
    def interrupted(self) -> bool:
        return self._outer.interrupted

    @property
    def overdue(self) -> float:
        return self._outer.overdue

    @property
    def remaining(self) -> float:
        return 0.0 if self._outer.expired else max(0.0, self._deadline - self._now())

    def postpone(self, seconds: float) -> None:
        """Unless it has expired, leave it this much."""
        if not self.expired:
            self._deadline = self._now() + seconds

    def _with(self, seconds: float) -> Clock:
        return WorkClock(seconds, self._outer)


class _Audit(threading.local):
    """The wall time, the processor time and the count at the start of the present window."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.wall, self.work = time.monotonic(), THREAD.tally.work
        self.busy, self.modules = time.thread_time() - _excused, len(sys.modules)


_audit = _Audit()


def _count_uncounted_work() -> None:
    """A user's own function may take any time. So the count never falls far behind the time."""
    if time.monotonic() > _audit.wall + _AUDIT_SECONDS:
        busy = min(time.thread_time() - _excused - _audit.busy, 4 * _AUDIT_SECONDS)
        has_imported = len(sys.modules) > _audit.modules  # that is slow in a first run only
        if THREAD.tally.work < _audit.work + busy * _LEAST_COUNTED and not has_imported:
            THREAD.tally.work = _audit.work + busy
        _audit.restart()
