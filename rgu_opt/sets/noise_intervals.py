"""Bounds on the chance of each draw of a model's noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Floats
from rgu_opt.model.checks import attainable_bounds
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.box import IntervalNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.base import AmbiguitySet


@dataclass(frozen=True)
class NoiseIntervals(AmbiguitySet):
    """Each row may have its own law within the bounds. Draws with one outcome add theirs up."""

    draws: tuple[str, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def _nature(self, model: Model) -> Nature:
        lower, upper = (self._by_entry(model, own) for own in (self.lower, self.upper))
        return IntervalNature(model, *attainable_bounds(lower, upper, model.row_start))

    def _by_entry(self, model: Model, bounds: tuple[float, ...]) -> Floats:
        if model.origin is not None:
            return model.origin.per_entry(lambda own: self._by_entry(own, bounds), 1)
        if model.noise is None or tuple(model.noise.draws) != self.draws:
            raise InputError(
                "this set bounds a noise that the model lacks. Give the same Empirical to "
                "from_dynamics, as its noise."
            )
        entry = model.noise.entry
        added = np.bincount(entry.ravel(), np.tile(bounds, len(entry)), model.entry_count)
        return np.where(model.terminal[model.entry_state], 1.0, np.minimum(added, 1.0))

    def _settings(self) -> dict[str, Any]:
        return {"set": "intervals on the noise", "rectangular": "sa", "support": "listed"}
