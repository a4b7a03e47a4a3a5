"""Confidence sets around the law of a model's noise."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgu_opt.errors import InputError, warn
from rgu_opt.model.arrays import Floats
from rgu_opt.model.checks import attainable_bounds
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.box import IntervalNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.l1 import L1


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


@dataclass(frozen=True, eq=False, repr=False)
class NoiseL1(L1):
    """A ball that is a confidence set only around the law `center`."""

    center: tuple[float, ...] = field(default=(), kw_only=True)

    def _nature(self, model: Model) -> Nature:
        own = model.original
        if own.noise is not None:
            entry, live = own.noise.entry, ~own.terminal[own.entry_state]
            fits = entry.shape[1] == len(self.center)
            if fits:
                added = np.bincount(
                    entry.ravel(), np.tile(self.center, len(entry)), own.entry_count
                )
                fits = np.allclose(added[live], own.probability[live], 0, 1e-9)
            if not fits:
                warn(
                    "this set comes from other observations than the model's noise, so its "
                    "confidence does not hold. Give the same Empirical to from_dynamics."
                )
        return super()._nature(model)
