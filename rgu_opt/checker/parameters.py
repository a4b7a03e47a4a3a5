"""Sets that all states share. `model/region.py` defines the kernels of shared parameters.

`most` lets each state choose its own parameters, which bounds what one choice for all can gain.
`inside` gives the kernel of one choice.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW, Arithmetic, distributions, double, rational
from rgu_opt.checker.bands import laws_in_band, most_in_band
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.likelihood import LEAST_SHARE, likelihood_terms
from rgu_opt.checker.sets import Definition, Member
from rgu_opt.model.formulas import SLIGHT, values_between
from rgu_opt.model.mdp import Model
from rgu_opt.model.region import (
    BAND,
    KL_BALL,
    L1_BALL,
    L2_BALL,
    LIKELIHOOD_BALL,
    NO_BALL,
    Region,
    RegionPart,
    part_uses,
)
from rgu_opt.model.set_description import SetDescription
from rgu_opt.support.arrays import EPSILON, Floats, Ints, added_up, offsets, spread, sums


class ModelsDefinition(Definition):
    """A finite set of models. Its proofs are of each model, or of a batch of them."""

    def _not_by_state(self, *_: object) -> NoReturn:
        raise Rejected("this kind of proof needs a rectangular set")

    most = inside = fixed_rows = _not_by_state  # type: ignore[assignment]


class _Part:
    """One part of a region: what a linear function can gain on it, and a point that is in it."""

    def __init__(self, region: RegionPart, arithmetic: Arithmetic, rate: float) -> None:
        self.region, self._arithmetic, self._rate = region, arithmetic, rate
        self.polyhedral = region.ball in (NO_BALL, L1_BALL, BAND)
        self._middle = rational(region.center)
        if region.is_law:
            self._middle = self._middle / self._middle.sum()

    def most(self, slopes: Any, multipliers: Floats) -> tuple[Any, Any]:
        """Bound each line of slopes, and give the size of the bound's terms beyond the slopes'.

        At any price of distance and any shift, slopes . t is at most
        shift + price * budget + sum of max over t_i of (slope_i - shift) t_i - price d(t_i).
        """
        region, convert = self.region, self._arithmetic.convert
        if region.ball == BAND:
            return most_in_band(slopes, region.lower, region.upper, convert)[0], 0
        price, shift = convert(multipliers.T)
        price, shift = np.maximum(price, 0) * region.has_distance, shift * region.is_law
        terms = self._highest_terms(slopes - shift[:, None], price[:, None]).sum(axis=1)
        size = price * region.distance_size + np.abs(shift) * (1 + region.reach.sum())
        return shift + terms + price * convert(region.budget), size

    def _highest_terms(self, net: Any, price: Any) -> Any:
        region = self.region
        lower, upper, weights = map(self._arithmetic.convert, region[1:4])
        center = self._middle if self._arithmetic.exact else double(self._middle)
        if self.polyhedral:  # the term is linear on either side of the center
            points = lower, np.minimum(np.maximum(center, lower), upper), upper
            return np.max([net * t - price * weights * np.abs(t - center) for t in points], axis=0)
        ratio = net / np.maximum(price, 1e-250)
        if region.ball == L2_BALL:
            best = np.clip(center + ratio / 2, lower, upper)
            distance, rise = (best - center) ** 2, 2 * (best - center)
        elif region.ball == KL_BALL:
            center = np.maximum(center, 1e-300)  # where it is 0, so is `upper`
            best = np.clip(center * np.exp(np.minimum(ratio, 700.0)), lower, upper)
            rise = np.log((best := np.maximum(best, 1e-300)) / center)
            distance = best * rise - best + center
        else:
            best = np.where(ratio < 1, center / np.maximum(1 - ratio, 1e-300), upper)
            best = np.maximum(np.clip(best, lower, upper), 1e-280)
            rise = 1 - center / best
            distance = center * np.log(np.maximum(center, 1e-300) / best) - center + best
        # The term is concave, so its tangent at the best point covers that point's rounding.
        slope = net - price * rise
        tangent = np.maximum(slope * (lower - best), slope * (upper - best))
        return net * best - price * distance + tangent

    def _distance(self, point: Any) -> Any:
        """From the center, and not underestimated."""
        region, change = self.region, point - self._middle
        if region.ball == L1_BALL:
            return (rational(region.weights) * np.abs(change)).sum()
        if region.ball == L2_BALL:
            return (change**2).sum()
        center, change = double(self._middle), double(change)
        if region.ball == LIKELIHOOD_BALL:
            return rational(min(likelihood_terms(center, change).sum() * (1 + self._rate), 1e300))
        ratio = np.maximum(change / np.where(center > 0, center, 1), 1e-16 - 1)
        first = (center + change) * np.log1p(ratio)
        return rational((first - change + self._rate * (np.abs(first) + np.abs(change))).sum())

    def within(self, given: Floats) -> Any:
        """In rationals, which keep a law's sum exactly."""
        region = self.region
        if region.ball == BAND:
            return laws_in_band(given[None], region.lower, region.upper, rational)[0]
        if region.ball == LIKELIHOOD_BALL:
            given = np.maximum(given, LEAST_SHARE * region.center)
        point, lower, upper = map(rational, (np.clip(given, *region[1:3]), *region[1:3]))
        if region.is_law and (missing := 1 - point.sum()):
            room = upper - point if missing > 0 else point - lower
            # A chance of 0 stays 0, if the others have room.
            room = used if (used := np.minimum(room, point)).sum() >= abs(missing) else room
            if room.sum() < abs(missing):
                raise Uncheckable("bounds on a law that no law meets")
            point = point + room * (missing / room.sum())
        if region.has_distance and (distance := self._distance(point)) > region.budget:
            share = rational(region.budget) / distance  # enough, as the distance is convex
            if region.ball == LIKELIHOOD_BALL and distance >= 1e300:
                share = 0
            point = self._middle + (point - self._middle) * share
        return point


class SharedDefinition(Definition):
    """The kernels of a region of parameters, from which each state may choose."""

    def __init__(self, model: Model, description: SetDescription, arithmetic: Arithmetic) -> None:
        super().__init__(model, description, arithmetic)
        parameter, self._entry, amount, *arrays = description.arrays
        self._parameter, self._amount = parameter, self.convert(amount)
        self._region = region = Region.from_arrays(arrays)
        self.witness_count = count = len(region.center)
        self._rate = (model.most_entries + count + 16) * EPSILON
        self._parts = [_Part(part, arithmetic, self._rate) for part in region.parts]
        self.polyhedral = all(part.polyhedral for part in self._parts)
        state = model.entry_state[self._entry]
        self._uses, self._use = part_uses(region, state, parameter, model.state_count)
        self.multiplier_count = 2 * len(self._uses)
        # Each draw has all its outcomes in a row, or the row has none.
        if region.is_law and (amount != 1).any():
            pair = np.unique(model.entry_row[self._entry] * count + parameter, return_inverse=True)
            self._amount = self._amount / added_up(pair[1], self._amount, len(pair[0]))[pair[1]]

    def _added(self, places: Ints, terms: Any, count: int) -> Any:
        exact = self.arithmetic.exact
        return added_up(places, terms, count) if exact else np.bincount(places, terms, count)

    def most(self, gain: Any, multipliers: Floats) -> Any:
        """In each state gain . P(t) = mean + slopes . t, and each part bounds its own slopes."""
        model, region, (state, part) = (
            self.model,
            self._region,
            np.divmod(self._uses, len(self._parts)),
        )
        mean = spread(sums(self.center * gain, model.row_start), model.row_start)
        terms = np.flatnonzero(((gain != 0) | (mean != 0))[self._entry])
        entry, parameter, amount = self._entry[terms], self._parameter[terms], self._amount[terms]
        first = offsets(np.diff(region.start)[part])  # of each use's slopes
        place = (first[:-1] - region.start[part])[self._use[terms]] + parameter
        slopes = self._added(place, amount * (gain[entry] - mean[entry]), first[-1])
        bound = sums(self.center * gain, model.entry_start)
        size = np.zeros(model.state_count)
        for k, parameter_part in enumerate(self._parts):
            uses = np.flatnonzero(part == k)
            lines = slopes[first[uses, None] + np.arange(len(parameter_part.region.center))]
            most, own_size = parameter_part.most(lines, multipliers.reshape(-1, 2)[uses])
            bound[state[uses]] += most
            size[state[uses]] += double(own_size)
        if self.arithmetic.exact:
            return bound
        reach = np.concatenate([part.region.reach for part in self._parts])[parameter]
        each = np.abs(amount) * (np.abs(gain[entry]) + np.abs(mean[entry])) * reach
        size += np.bincount(model.entry_state[entry], each, model.state_count)
        size += sums(self.center * np.abs(gain), model.entry_start)
        return bound + self._rate * size + UNDERFLOW * (size > 0)

    def inside(self, kernel: Floats, witness: Floats) -> Member:
        model, start, spans = self.model, self.model.row_start, self._region.spans
        each = zip(self._parts, spans, strict=True)
        point = np.concatenate([part.within(witness[span]) for part, span in each])
        terms = self._amount * (point if self.arithmetic.exact else double(point))[self._parameter]
        moved, size = (
            self._added(self._entry, amounts, model.entry_count)
            for amounts in (terms, np.abs(terms))
        )
        if self._region.is_law:
            free = np.bincount(model.entry_row[self._entry], minlength=model.row_count) == 0
            inside = moved + spread(free, start) * self.center
            return Member(inside, inside * len(point))
        inside = moved + spread(1 - sums(moved, start), start) * self.center
        size = (size + spread(1 + sums(size, start), start) * self.center) * len(point)
        if (inside >= 0).all():
            return Member(inside, size)
        # At the region's edge, rounding may take a chance just below 0.
        below = spread(sums(np.maximum(-inside, 0), start), start) * (size > 0)
        size = size + below * self.convert(2 / self.arithmetic.rate)
        return Member(distributions(np.maximum(inside, 0), start), size)


class FormulaDefinition(Definition):
    """Chances that are formulas. A point's kernel comes from the formulas' own enclosure there.

    A box is enclosed in the same way, which gives an affine set (`oracles/formulas.py`).
    """

    polyhedral = False

    def __init__(self, model: Model, description: SetDescription, arithmetic: Arithmetic) -> None:
        super().__init__(model, description, arithmetic)
        self._entries: Any
        self._tape: Any
        self._entries, self._tape = description.arrays
        self.witness_count = len(self._tape.parameters)

    def most(self, gain: Any, multipliers: Floats) -> NoReturn:
        raise Rejected("a guarantee under parameters needs a tree of boxes")

    def inside(self, kernel: Floats, witness: Floats) -> Member:
        point, start = values_between(self._tape, witness.clip(0, 1)), self.model.row_start
        found, chances, error = (
            self._tape.enclosure(point, point),
            self.center.copy(),
            0 * self.center,
        )
        chances[self._entries], error[self._entries] = found.center, found.remainder
        if not np.isfinite(error).all() or chances.min() < -2 * SLIGHT:
            raise Rejected("the formulas give no kernel at a point of the box")
        # Rounding may leave a chance just below 0, or a row's sum just off 1.
        error += np.maximum(-chances, 0)
        inside = distributions(np.maximum(chances, 0), start)
        error += np.abs(inside - chances) + inside * spread(sums(error, start), start)
        return Member(inside, inside + 4 * error / self.arithmetic.rate)
