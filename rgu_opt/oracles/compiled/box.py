"""Sets that bound each probability: intervals, the L-infinity ball, and contamination.

    lower <= p <= upper,   and each row sums to 1

Nature starts at the lower bounds, and gives the mass that is left to the successors of highest
payoff first (Givan, Leach and Dean, Bounded-Parameter MDPs, 2000). For the L-infinity ball the
bounds are center -/+ radius. For contamination they are (1 - radius) center and 1.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.checks import SUM_TOLERANCE, between_bounds
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.heap import make_heap, pop_heap
from rgu_opt.oracles.compiled.nature import BallNature, CompiledNature, Sweeps
from rgu_opt.oracles.compiled.projection import onto_box
from rgu_opt.oracles.compiled.steps import payoff
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true, frozen, maxima, spread, sums
from rgu_opt.support.compiling.loops import helper, inlined
from rgu_opt.support.compiling.primitives import unsigned
from rgu_opt.support.errors import warn

_INTERVAL, _LINF, _CONTAMINATION = range(3)
_SHORT_ROW = 6


class BoxBounds(NamedTuple):
    """A ball's bounds are not stored, which would double the model's memory."""

    shape: int
    radii: Floats  # per row, of a ball
    lower: Floats  # per entry, of intervals
    upper: Floats


class BoxWorkspace(NamedTuple):
    # A heap of the row's entries that can take more mass, by payoff.
    payoffs: Floats
    places: Ints
    room: Floats  # per entry of the row: upper - lower


@inlined
def _lower_and_room(
    bounds: BoxBounds, center: float, row: int, entry: int
) -> tuple[float, float, float]:
    """Also what the entry adds to the row's free mass. For a ball that keeps a tiny one exact."""
    if bounds.shape == _INTERVAL:
        lower = bounds.lower[unsigned(entry)]
        return lower, bounds.upper[unsigned(entry)] - lower, -lower
    radius = bounds.radii[row]
    given = min(radius, center) if bounds.shape == _LINF else radius * center
    return center - given, given + radius, given


@inlined
def _if_still_worst(stage: StageGame, bounds: BoxBounds, row: int, response: Response) -> float:
    """The row's value as it stands, or NaN if some mass could move to a higher payoff."""
    total, taker, giver = 0.0, -math.inf, math.inf
    for entry in range(stage.row_start[row], stage.row_start[row + 1]):
        lower, room, _ = _lower_and_room(bounds, stage.center[unsigned(entry)], row, entry)
        value, chance = payoff(stage, entry), response.kernel[unsigned(entry)]
        taker = max(taker, value if chance < lower + room else -math.inf)
        giver = min(giver, value if chance > lower else math.inf)
        total += chance * value
    return stage.row_cost[row] + total if taker <= giver else math.nan


@helper
def _worst_row(
    stage: StageGame, bounds: BoxBounds, row: int, response: Response, work: BoxWorkspace
) -> tuple[float, float]:
    # From one sweep to the next, the order of a long row's payoffs seldom changes.
    if response.moved[row] and stage.row_start[row + 1] - stage.row_start[row] > _SHORT_ROW:
        known = _if_still_worst(stage, bounds, row, response)
        if known == known:
            return known, known
    first, payoffs, places = stage.row_start[row], work.payoffs, work.places
    count, free, total = 0, 1.0 if bounds.shape == _INTERVAL else 0.0, 0.0
    for entry in range(first, stage.row_start[row + 1]):
        lower, room, freed = _lower_and_room(bounds, stage.center[unsigned(entry)], row, entry)
        response.kernel[unsigned(entry)], work.room[unsigned(entry - first)] = lower, room
        payoffs[unsigned(count)] = value = payoff(stage, entry)
        places[unsigned(count)] = entry - first
        free, total, count = free + freed, total + lower * value, count + (room > 0)
    make_heap(payoffs, places, count)
    while count > 0 and free > 0:
        mass = min(free, work.room[places[0]])
        response.kernel[first + places[0]] += mass
        free, total = free - mass, total + mass * payoffs[0]
        count = pop_heap(payoffs, places, count)
    response.moved[row] = True
    return stage.row_cost[row] + total, stage.row_cost[row] + total


_SWEEPS = row_sweeps(_worst_row, seconds=2.0)
_FIRST_ROWS = 1000  # a look at these mostly shows that nature can move
_NONE = frozen(np.empty(0))


class BoxNature(CompiledNature):
    """Nature on any set that gives each probability a lower and an upper bound."""

    exact_if_pure = True

    @property
    def sweeps(self) -> Sweeps:
        return _SWEEPS

    @abstractmethod
    def bounds(self) -> tuple[Floats, Floats]:
        """Per entry."""

    def workspace(self) -> BoxWorkspace:
        size = self.model.longest_row
        return BoxWorkspace(np.empty(size), np.empty(size, np.int64), np.empty(size))

    def project(self, point: Floats) -> Floats:
        return onto_box(point, *self.bounds(), self.model.row_start)


class LinfNature(BoxNature, BallNature):
    """Nature who may move each probability by at most the radius."""

    kind = "linf"

    def __init__(self, model: Model, radii: Floats) -> None:
        super().__init__(model, radii, coupled=False)
        self.data = BoxBounds(_LINF, radii, _NONE, _NONE)

    def bounds(self) -> tuple[Floats, Floats]:
        width = spread(np.minimum(self.radii, 1.0), self.model.row_start)
        return np.maximum(self.center - width, 0.0), self.center + width

    def form(self, state: int) -> ConeForm:
        center = self.center[self.model.entries_of(state)]
        groups, radii = self.budgets(state)
        width = spread(np.minimum(radii, 1.0), groups)
        return ConeForm.box(center - width, center + width)


class ContaminationNature(BoxNature, BallNature):
    """Nature who may replace a share of each row by any distribution."""

    kind = "contamination"

    def __init__(self, model: Model, radii: Floats) -> None:
        super().__init__(model, radii, coupled=False)
        self.data = BoxBounds(_CONTAMINATION, radii, _NONE, _NONE)

    def bounds(self) -> tuple[Floats, Floats]:
        kept = (1 - spread(self.radii, self.model.row_start)) * self.center
        return kept, np.ones(len(kept))

    def form(self, state: int) -> ConeForm:
        groups, radii = self.budgets(state)
        kept = (1 - spread(radii, groups)) * self.center[self.model.entries_of(state)]
        return ConeForm.single(len(kept), "nonnegative", -sparse.eye_array(len(kept)), -kept)


class IntervalNature(BoxNature):
    """Nature who keeps each probability within its stated bounds."""

    kind = "interval"

    def __init__(self, model: Model, lower: Floats, upper: Floats) -> None:
        start = model.row_start
        self.data = BoxBounds(_INTERVAL, _NONE, frozen(lower), frozen(upper))
        if (lower <= model.probability).all() and (model.probability <= upper).all():
            super().__init__(model)
            return
        outside = maxima(np.maximum(lower - model.probability, model.probability - upper), start)
        if (row := first_true(outside > 2 * SUM_TOLERANCE)) is not None:
            warn(
                f"{model.name_row(row)}: the probability lies outside [lower, upper], so the "
                "guarantee does not cover the nominal model."
            )
        inside = between_bounds(lower, upper, start)
        super().__init__(model, np.where(spread(outside > 0, start), inside, model.probability))

    def form(self, state: int) -> ConeForm:
        return ConeForm.box(*(bound[self.model.entries_of(state)] for bound in self.bounds()))

    def bounds(self) -> tuple[Floats, Floats]:
        return self.data.lower, self.data.upper

    def arrays(self) -> list[Floats]:
        return list(self.bounds())

    def can_move(self) -> bool:
        return not (self._fixed_rows(_FIRST_ROWS).all() and self.fixed_rows().all())

    def fixed_rows(self) -> Bools:
        return self._fixed_rows(self.model.row_count)

    def _fixed_rows(self, count: int) -> Bools:
        start = self.model.row_start[: count + 1]
        lower, upper = (end[: start[-1]] for end in self.bounds())
        few_free = sums((upper > lower).astype(float), start) < 2
        return few_free | (sums(lower, start) >= 1) | (sums(upper, start) <= 1)
