"""One run on a streamed model: its best policy, each on its own kept model, and its best bound."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.streamed import DecisionRule, listed_rows
from rgu_opt.policies.streamed import Decisions
from rgu_opt.problem.goals import relative_gap
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import whole_of
from rgu_opt.proofs.scores import Bound
from rgu_opt.results.outcome import Outcome, Progress, StageStatistics, Stop
from rgu_opt.solvers.analysis import analysis_of
from rgu_opt.solvers.run import Request
from rgu_opt.solvers.schedule import apart, fall
from rgu_opt.solvers.settings import TUNING
from rgu_opt.support.clock import Clock

_LEAST_SECONDS = 1.0  # of a solve on a kept model, so that a late run still proves its policy

_log = logging.getLogger("rgu_opt")


class KeptOutcome(NamedTuple):
    """What the usual solvers found on a kept model."""

    instance: Instance
    outcome: Outcome

    @property
    def value(self) -> float:
        """Infinite unless its policy is proved feasible."""
        best = self.outcome.best
        return best.scores[0].high if best and best.meets(self.instance.constraints) else math.inf

    def rules(self) -> list[DecisionRule]:
        """Its policy, for each period."""
        kept = self.instance.specification.kept
        assert kept is not None and self.outcome.best is not None
        model, policy = kept.model, self.instance.inverted(self.outcome.best.policy)
        shares = policy.reshape(-1, model.row_count)[:, model.deciding[model.row_state]]
        return [listed_rows(kept.whole, *kept.rows(), share) for share in shares]


class StreamedSearch:
    """Keeps the best policy and the best bound, and tells the user of them."""

    def __init__(self, outline: Instance, request: Request) -> None:
        self.outline, self.request, self.whole = outline, request, whole_of(outline)
        self.clock = Clock(request.seconds)
        self.best: KeptOutcome | None = None
        self.bound: Bound | None = None
        self.elsewhere: Sequence[Decisions] = ()
        self.prices: Any = None
        self.stalled, self._reported = False, 0.0
        self._statistics, self._trace = dict[str, StageStatistics](), list[Progress]()

    @property
    def value(self) -> float:
        return math.inf if self.best is None else self.best.value

    @property
    def lower(self) -> float:
        return -math.inf if self.bound is None else self.bound.value

    @property
    def settled(self) -> bool:
        return self.lower == math.inf or self.request.gaps.closed(self.value, self.lower)

    @property
    def over(self) -> bool:
        return self.settled or self.clock.expired

    def inner(self, share: float, gap: float) -> Request:
        """The request for a solve on a kept model, with this share of the time that is left."""
        seconds = min(max(share * self.clock.remaining, _LEAST_SECONDS), 1e9)
        return replace(self.request, time_limit=seconds, gap=gap, progress=False)

    def offer(self, found: KeptOutcome, elsewhere: Sequence[Decisions]) -> bool:
        """Keep the policy if it counts, is feasible, and is better."""
        if not found.value < self.value:
            return False
        assert found.outcome.best is not None
        instance = replace(found.instance, deterministic=self.outline.deterministic)
        if instance.first_outside(found.outcome.best.policy) is not None:
            return False
        self.best, self.elsewhere = KeptOutcome(instance, found.outcome), elsewhere
        self.report()
        return True

    def offer_bound(self, bound: Bound) -> None:
        if bound.value > self.lower:
            self.bound = bound
        self.report()

    def report(self, bound: float = -math.inf) -> None:
        """`bound` is one that the work in hand will prove."""
        ends, sign = (self.value, max(bound, self.lower)), self.outline.objective.sign
        gap = relative_gap(*ends) if math.isfinite(ends[0] - ends[1]) else None
        high, low = (sign * end if math.isfinite(end) else None for end in ends)
        now = Progress(self.clock.elapsed, high, low, gap)
        if not self._trace or self._trace[-1][1:] != now[1:]:
            self._trace.append(now)
        reporter = self.request.reporter
        if reporter and now.seconds >= self._reported + TUNING.seconds_between_reports:
            self._reported = now.seconds
            reporter(now)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Log the block, and add it to the statistics."""
        _log.info("%s: begins", name)
        value, bound, timer = self.value, self.lower, Clock()
        with apart():
            yield
        row = self._statistics.setdefault(name, StageStatistics(name))
        row.calls, row.seconds = row.calls + 1, row.seconds + timer.elapsed
        row.value_gain += fall(value, self.value)
        row.bound_gain += fall(-bound, -self.lower)
        _log.info("%s: took %.2f s", name, timer.elapsed)

    def _why_stopped(self) -> Stop:
        if self.settled:
            return "converged"
        if self.clock.interrupted:
            return "interrupted"
        if self.clock.expired or self.clock.cut_short:
            return "time limit"
        return "stalled" if self.stalled else "method finished"

    def finished(self, method: str) -> KeptOutcome:
        """What a kept model proves about all its policies says nothing of the others."""
        instance, best = self.outline, None
        analysis, prices = analysis_of(instance, None, 0.0), None
        if self.best is not None:
            instance, best, analysis = (
                self.best.instance,
                self.best.outcome.best,
                self.best.outcome.analysis,
            )
            prices = self.prices if self.best.outcome.prices is None else self.best.outcome.prices
        outcome = Outcome(
            best,
            self.bound,
            analysis,
            method,
            self._why_stopped(),
            self.clock.elapsed,
            self.request.gaps,
            settings=self.request.record(),
            history=[progress._asdict() for progress in self._trace],
            prices=None if prices is None else np.asarray(prices),
            statistics=list(self._statistics.values()),
            elsewhere=self.elsewhere,
        )
        return KeptOutcome(instance, outcome)
