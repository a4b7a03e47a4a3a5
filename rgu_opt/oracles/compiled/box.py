"""Bounds on each probability. Nature fills a row's dearest successors first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rgu_opt.compiled.loops import helper
from rgu_opt.errors import InputError, warn
from rgu_opt.model.arrays import Bools, Floats, first_true, maxima, spread, sums
from rgu_opt.model.checks import SUM_TOLERANCE, attainable_bounds, between_bounds
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import CompiledNature, row_sweeps
from rgu_opt.oracles.compiled.projection import onto_box
from rgu_opt.oracles.compiled.steps import (
    Response,
    StageGame,
    Workspace,
    make_heap,
    payoff,
    pop_heap,
)
from rgu_opt.sets.base import AmbiguitySet, Nature, Rectangular, Support, check_shape


@helper
def fill_dearest(
    stage: StageGame, row: int, lower: Floats, upper: Floats, response: Response, work: Workspace
) -> float:
    """`lower` and `upper` start at the row's first entry."""
    first = stage.row_start[row]
    value, item = work.entries[0], work.order
    count, free, total = 0, 1.0, 0.0
    for place in range(stage.row_start[row + 1] - first):
        response.kernel[first + place] = lower[place]
        value[count], item[count] = payoff(stage, first + place), place
        free -= lower[place]
        total += lower[place] * value[count]
        count += upper[place] > lower[place]
    make_heap(value, item, count)
    while count > 0 and free > 0:
        mass = min(free, upper[item[0]] - lower[item[0]])
        response.kernel[first + item[0]] += mass
        free -= mass
        total += mass * value[0]
        count = pop_heap(value, item, count)
    response.moved[row] = True
    return stage.row_cost[row] + total


@helper
def _worst_row(
    stage: StageGame, bounds: tuple[Floats, Floats], row: int, response: Response, work: Workspace
) -> tuple[float, float]:
    first = stage.row_start[row]
    value = fill_dearest(stage, row, bounds[0][first:], bounds[1][first:], response, work)
    return value, value


class IntervalNature(CompiledNature):
    kind = "interval"
    sweeps = row_sweeps(_worst_row)

    def __init__(self, model: Model, lower: Floats, upper: Floats) -> None:
        start = model.row_start
        outside = maxima(np.maximum(lower - model.probability, model.probability - upper), start)
        if (row := first_true(outside > 2 * SUM_TOLERANCE)) is not None:
            warn(
                f"{model.name_row(row)}: the probability lies outside [lower, upper], so the "
                "guarantee does not cover the nominal model."
            )
        inside = between_bounds(lower, upper, start)
        super().__init__(model, np.where(spread(outside > 0, start), inside, model.probability))
        self.data = lower, upper

    def form(self, state: int) -> ConeForm:
        return ConeForm.box(*(bound[self.model.entries_of(state)] for bound in self.data))

    def project(self, point: Floats) -> Floats:
        return onto_box(point, self.data[0], self.data[1], self.model.row_start)

    def parameters(self) -> list[Floats]:
        return list(self.data)

    def fixed_rows(self) -> Bools:
        (lower, upper), start = self.data, self.model.row_start
        few_free = sums((upper > lower).astype(float), start) < 2
        return few_free | (sums(lower, start) >= 1) | (sums(upper, start) <= 1)


@dataclass(frozen=True)
class Interval(AmbiguitySet):
    """Kernels between the table's `lower` and `upper` columns.

    Rows move alone whatever `rectangular` says. Under `support="all"`, an unlisted successor
    may have any probability that the bounds of the listed ones leave.
    """

    rectangular: Rectangular = "s"
    support: Support = "listed"

    def __post_init__(self) -> None:
        check_shape(self.rectangular, self.support)

    def _nature(self, model: Model) -> Nature:
        if model.lower is None or model.upper is None:
            raise InputError(
                "the interval set needs the columns 'lower' and 'upper' in the transition table "
                "(bounds= for arrays). For one half-width everywhere, use the linf set."
            )
        return IntervalNature(model, *attainable_bounds(model.lower, model.upper, model.row_start))

    def _settings(self) -> dict[str, Any]:
        return {"set": "interval", "rectangular": self.rectangular, "support": self.support}

    def _spare_needed(self, model: Model) -> Any:
        return 1
