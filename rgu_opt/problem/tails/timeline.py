"""The steps of a run under one rectangular set, with what each of them pays.

A horizon has a step for each period and substep, and counts all money as at the start. Without a
horizon one step repeats, and budgets are in the money of the present period. That needs every
payment to shrink alike, which a chance does not, nor the distance between two thresholds. For those
the run is cut off where the discount has fallen to `_NEGLIGIBLE`, and the rest is bracketed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.criteria.total import Total
from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import ROUNDING, RunningTotal, payments
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.policies.memories import period_discounts
from rgu_opt.problem.tails.goals import LinearTerms
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.copies import nature_on_copies
from rgu_opt.support.arrays import Bools, Floats, Ints, frozen, maxima, minima
from rgu_opt.support.digraph import reached_from

_NEGLIGIBLE = 1e-6
_LONGEST_RUN = 10_000  # that is followed for a total's law, without a discount
_RANGE_WORK, _MOST_RANGE_SWEEPS = 3e7, 2000


class Step(NamedTuple):
    """Steps that are equal have equal entries, costs and successors."""

    nature: RectangularNature
    substep: int | None  # that its states are before. None: it has all the states
    is_last: bool

    @property
    def stage(self) -> Model:
        return self.nature.model


class TotalRanges(NamedTuple):
    """Per state, of the total that is still to come. The first two are proved."""

    least: Floats
    most: Floats
    sure: Floats  # about the least that some policy never passes


def periods_until_negligible(discount: float) -> int:
    """Return the number of periods after which a run without a horizon is cut off."""
    return max(Discounted(discount, np.ones(1)).steps_to_simulate(_NEGLIGIBLE), 1)


def steps_to_follow(model: Model, discount: float) -> int:
    """Return the number of steps after which all but a negligible part of a total is paid."""
    periods = model.horizon or (
        _LONGEST_RUN if discount == 1 else periods_until_negligible(discount)
    )
    return periods * model.steps_per_period


def weight_of_periods(discount: float, horizon: int | None) -> float:
    """Return what a payment of 1 in every period adds up to."""
    if horizon is None:
        return float(Discounted(discount, np.ones(1)).accumulated(1.0))
    return math.fsum(discount ** np.arange(horizon))


class Timeline:
    """A side is 1 for numbers that are rounded up, and -1 for those rounded down."""

    def __init__(
        self,
        model: Model,
        ambiguity: AmbiguitySet,
        natures: Sequence[RectangularNature],
        total: RunningTotal,
        loops: bool,
    ) -> None:
        """`natures` has one for each step of a horizon, or else one for all steps."""
        self.model, self.ambiguity, self.total, self.loops = model, ambiguity, total, loops
        self.natures, each = list(dict.fromkeys(natures)), model.steps_per_period
        self.is_truncated = model.horizon is None and not loops
        self.is_endless = loops and model.discount == 1
        if self.is_truncated:
            natures = [natures[0]] * (periods_until_negligible(model.discount) * each)
        self.steps = [
            Step(nature, None if loops else now % each, not loops and now == len(natures) - 1)
            for now, nature in enumerate(natures)
        ]
        self.initial = natures[0].model.initial
        self.kernel_error = 0.0  # how far a fixed kernel's rows may lie from the set, in L1
        self._kept: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

    def _cached(self, make: Any) -> Any:
        """Steps are mostly alike, so the last few answers are kept."""
        if make.__name__ not in self._kept:
            self._kept[make.__name__] = lru_cache(16)(make)
        return self._kept[make.__name__]

    @cached_property
    def is_fixed(self) -> bool:
        """Whether nature is known to have no choice."""
        return all(nature.surely_fixed_rows().all() for nature in self.natures)

    @property
    def repetitions(self) -> float:
        """Under a discount: what 1 in every step adds up to, rounded up."""
        periods = weight_of_periods(self.model.discount, None)
        return self.model.steps_per_period * periods * (1 + 1e-6)

    def after(self, now: int) -> int:
        """The place of the next step. The last step has no moves that go on."""
        return min(now + 1, len(self.steps) - 1)

    def scale(self, now: int, discount: float | None = None) -> float:
        """By which the step's payments are discounted to the start."""
        return float((discount or self.total.discount) ** (now // self.model.steps_per_period))

    def discounts(self, stage: Model) -> Floats:
        """Per state: the weight of the next step's values."""
        return period_discounts(stage, self.model.discount if self.loops else 1.0)

    def _possible(self, step: Step) -> Any:
        return step.nature.center > 0 if self.is_fixed else True

    def on_copies(self, step: Step, states: Ints) -> RectangularNature:
        """Nature in copies of these states. She is told each entry's payoff, and no successor."""
        every = np.ones(len(states))
        criterion = {"chosen_criterion": Total(every, every > 0)} if self.is_endless else {}
        return nature_on_copies(self.ambiguity, step.stage, states, **criterion)

    def goes_on(self, step: Step) -> Bools:
        """Per entry: whether a run can take it, and has not ended then."""
        stage = step.stage
        live = ~stage.terminal[stage.entry_state] & ~stage.always_terminal[stage.successor]
        return live & self._possible(step) & (not step.is_last)

    def _with_the_rest(self, step: Step, costs: Floats, side: int) -> Floats:
        if self.is_truncated and step.is_last:
            costs = costs + side * self.repetitions * float((side * costs).max(initial=0.0))
        return frozen(costs)

    def costs(self, step: Step, side: int) -> Floats:
        """Per entry, in the total's units, and before the step's `scale`."""
        return self._cached(self._costs)(step, side)

    def _costs(self, step: Step, side: int) -> Floats:
        ends = step.is_last and not self.is_truncated
        return self._with_the_rest(step, self.total.costs(step.stage, ends, side), side)

    def linear_costs(self, now: int, terms: LinearTerms, side: int) -> Floats:
        """Per entry. It is empty if there are no terms."""
        scaled = tuple(
            (weight * self.scale(now, self._discount_of(atom)), atom) for weight, atom in terms
        )
        return self._cached(self._linear_costs)(self.steps[now], scaled, side)

    def _discount_of(self, atom: Any) -> float:
        return 1.0 if atom.measure == "chance" else atom.discount or self.model.discount

    def _linear_costs(self, step: Step, terms: LinearTerms, side: int) -> Floats:
        stage, model = step.stage, self.model
        costs, sizes = np.zeros((2, stage.entry_count * bool(terms)))
        for weight, atom in terms:
            name, ends = atom.arguments[0], step.is_last and not self.is_truncated
            if atom.measure == "chance":
                paid = size = stage.events[name].first
            else:
                paid, size = payments(stage, ((name, 1.0),), self._discount_of(atom), ends)
            if atom.measure == "mean":
                weight = weight / weight_of_periods(model.discount, model.horizon)
            costs, sizes = costs + weight * paid, sizes + abs(weight) * size
        return self._with_the_rest(step, costs + side * ROUNDING * len(terms) * sizes, side)

    def paid_at_start(self, terms: LinearTerms) -> float:
        """Of the events that hold before any move."""
        events = self.steps[0].stage.events
        chances = (term for term in terms if term[1].measure == "chance")
        return math.fsum(weight * events[atom.arguments[0]].at_start for weight, atom in chances)

    @cached_property
    def ranges(self) -> list[TotalRanges]:
        """Per step, under any policy and by any move that nature can open."""
        if self.loops:
            return [self._lasting_ranges()]
        found = [TotalRanges(*np.zeros((3, self.steps[0].stage.state_count)))]
        for now in reversed(range(len(self.steps))):
            found.append(self._ranges_before(now, found[-1]))
        return found[:0:-1]

    def _ranges_before(self, now: int, later: TotalRanges) -> TotalRanges:
        step, found = self.steps[now], []
        stage, goes_on = step.stage, self._cached(self.goes_on)(step)
        discount = self.discounts(stage)[stage.entry_state]
        for side, ahead in zip((-1, 1, 1), later, strict=True):
            paid = self.scale(now) * self.costs(step, side)
            rest = np.where(goes_on, discount * ahead[stage.successor], 0.0)
            # It is rounded further than a budget is, so that a budget at one end stays there.
            far = side * (paid + rest) + 8 * self.total.slack * (np.abs(paid) + np.abs(rest))
            found.append(maxima(np.where(self._possible(step), far, -np.inf), stage.row_start))
        start = stage.state_start
        return TotalRanges(
            -maxima(found[0], start), maxima(found[1], start), minima(found[2], start)
        )

    def _lasting_ranges(self) -> TotalRanges:
        """Each sweep narrows ranges that are valid already."""
        step, ends = self.steps[0], []
        stage = step.stage
        for side in (-1, 1):
            costs = side * self.costs(step, side)
            paying = np.bincount(stage.entry_state, costs > 0, stage.state_count) > 0
            paying = reached_from(paying, stage.successor, stage.entry_state)
            most = math.inf if self.is_endless else self.repetitions * max(costs.max(), 0.0)
            ends.append(np.where(paying, side * most, 0.0))
        found = TotalRanges(ends[0], ends[1], ends[1])
        with np.errstate(invalid="ignore"):
            for _ in range(min(int(_RANGE_WORK / stage.entry_count) + 8, _MOST_RANGE_SWEEPS)):
                new = self._ranges_before(0, found)
                new = TotalRanges(
                    np.fmax(new.least, found.least),
                    *(np.fmin(*pair) for pair in zip(new[1:], found[1:], strict=True)),
                )
                found, last = new, found
                if np.allclose(found, last, 1e-10, 0):
                    break
        return found

    @cached_property
    def whole_range(self) -> tuple[float, float]:
        """Of the total of a run from the start."""
        starts, (least, most, _) = self.initial > 0, self.ranges[0]
        return float(least[starts].min()), float(most[starts].max())
