"""How the levels of several models make one number.

Each risk is the highest mean of the levels, over all weights that sum to 1 and keep within caps:
1 for the worst case, a model's own weight for the mean, and that over `level` for the conditional
value at risk (Rockafellar and Uryasev, 2000). Regret is the worst case of shifted levels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.support.arrays import Floats, Ints, dot


@dataclass(frozen=True, eq=False)
class Risk:
    """The worst case, the mean, a CVaR or the regret, over the levels of a set of models."""

    name: str = "worst"
    weights: Floats | None = None  # per model, in any unit. None: only the worst model counts
    level: float = 1.0

    @property
    def is_regret(self) -> bool:
        return self.name == "regret"

    @cached_property
    def _exact_caps(self) -> list[Fraction]:
        assert self.weights is not None
        weights = list(map(Fraction, self.weights.tolist()))
        whole = sum(weights) * Fraction(self.level)
        return [min(weight / whole, Fraction(1)) for weight in weights]

    def exact_cap(self, model: int) -> Fraction:
        return Fraction(1) if self.weights is None else self._exact_caps[model]

    @cached_property
    def _caps(self) -> Floats:
        return np.array(self._exact_caps, dtype=float)

    def caps(self, count: int) -> Floats:
        return np.ones(count) if self.weights is None else self._caps

    def worst_weights(self, levels: Floats) -> Floats:
        order, weights = np.argsort(-levels, kind="stable"), np.empty(len(levels))
        caps = self.caps(len(levels))[order]
        weights[order] = np.clip(1 - (np.cumsum(caps) - caps), 0, caps)
        return caps[np.argsort(order)] if self.name == "mean" else weights

    def admissible(self, masses: Any, models: Ints) -> Any:
        """Near these positive masses, of doubles or rationals: weights that keep within the caps.

        They sum to 1, unless the caps of these models do not.
        """
        weights = masses / masses.sum()
        if self.weights is None:
            return weights
        caps = np.array(self._exact_caps)[models] if masses.dtype == object else self._caps[models]
        room = caps - (weights := np.minimum(weights, caps))
        missing = max(1 - weights.sum(), 0)
        return caps if room.sum() <= missing else weights + room * (missing / room.sum())

    def of(self, levels: Floats) -> float:
        if self.weights is None:
            return float(levels.max())
        weights = self.worst_weights(levels)
        return dot(weights[weights > 0], levels[weights > 0])

    def exactly(self, levels: Sequence[Fraction | float]) -> Fraction | float:
        """Of levels that are rationals or infinite."""
        left, found = Fraction(1), Fraction(0)
        for model in sorted(range(len(levels)), key=levels.__getitem__, reverse=True):
            if weight := min(left, self.exact_cap(model)):
                if abs(levels[model]) == np.inf:
                    return levels[model]
                left, found = left - weight, found + weight * Fraction(levels[model])
        return found

    def words(self) -> str:
        if self.name == "cvar":
            return f"the mean of the worst {100 * self.level:.4g}% of the models"
        return {"mean": "the mean over the models", "regret": "the largest regret"}.get(
            self.name, "the worst model"
        )


WORST_CASE = Risk()
