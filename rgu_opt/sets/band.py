"""Bounds on each cumulative chance of a noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import NoiseLaw
from rgu_opt.model.region import BAND, RegionPart
from rgu_opt.oracles.nature import Nature
from rgu_opt.reductions.base import Reduction
from rgu_opt.reductions.draws import EntryPerDraw, numeric_order
from rgu_opt.sets.laws import SetOfLaws, band_nature, noise_of
from rgu_opt.support.arrays import Floats, first_true
from rgu_opt.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Band(SetOfLaws):
    """Laws of a numeric noise whose cumulative chances lie within `radius` of the nominal ones.

    Or give `lower` and `upper`: the bounds on the chance of each value or less, from the least
    value up. Each action has a law of its own, unless the set is `Shared`.
    """

    radius: float | None = None
    lower: Sequence[float] | None = None
    upper: Sequence[float] | None = None

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.lower, self.upper) if bound is not None]
        if len(bounds) != (2 if self.radius is None else 0):
            raise InputError("give a Band either a radius, or both lower and upper.")
        if self.radius is not None and checks.number(self.radius, "radius") < 0:
            raise InputError(f"radius is negative ({self.radius}). Write 0 or more.")

    def _bounds(self, law: NoiseLaw, center: Floats) -> tuple[Floats, Floats]:
        if self.radius is not None:
            return center.cumsum() - self.radius, center.cumsum() + self.radius
        lower, upper = (checks.float_array(bound, "a band") for bound in (self.lower, self.upper))
        if not lower.shape == upper.shape == center.shape or not np.isfinite([lower, upper]).all():
            raise InputError(
                f"the band needs {len(center)} numbers in lower and in upper: one for each value "
                "of the noise, from the least up. Both end with 1."
            )
        if upper[-1] < 1:
            raise InputError("the band's last bound is below 1. Give cumulative chances.")
        return lower, upper

    def _region_of(self, law: NoiseLaw, masses: dict[str, Floats]) -> RegionPart:
        if (order := numeric_order(law)) is None:
            raise InputError(
                f"a band needs draws that are numbers, and these are like {law.draws[0]!r}. Use "
                "Likelihood or Interval."
            )
        if "probability" not in masses:
            raise InputError("a band lies around the noise's law. Give the table a probability.")
        center = masses["probability"][order]
        lower, upper = (np.r_[bound[:-1].clip(0, 1), 1.0] for bound in self._bounds(law, center))
        lower, upper = np.maximum.accumulate(lower), np.minimum.accumulate(upper[::-1])[::-1]
        if (bad := first_true(lower > upper)) is not None:
            raise InputError(
                f"the band is empty at the value {law.draws[order[bad]]}: a cumulative chance must "
                f"be at least {lower[bad]:g} and at most {upper[bad]:g}. Correct the bounds."
            )
        return RegionPart(center, lower, upper.copy(), np.ones(len(center)), 0.0, BAND, True)

    def _is_one_law(self) -> bool:
        return self.radius == 0

    def _listing(self, every: bool) -> Reduction:
        return EntryPerDraw()

    def _nature(self, model: Model) -> Nature:
        return band_nature(model, [self] * len(noise_of(model).laws))

    def _settings(self) -> dict[str, Any]:
        size = {} if self.radius is None else {"radius": float(self.radius)}
        return {"set": "band", **size, "rectangular": "sa", "support": "listed"}

    def __repr__(self) -> str:
        if self.radius is None:
            return f"Band(of {np.array(self.lower).size} cumulative chances)"
        return f"Band(radius={self.radius})"
