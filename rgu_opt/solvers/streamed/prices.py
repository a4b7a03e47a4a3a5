"""Chooses the constraints' next prices from the levels of the policies so far.

Without ambiguity, the best prices are those at which the best of these policies costs most (Dantzig
and Wolfe, 1960). With it, a policy that is best for the priced sum need not be best for the
separate worst cases. So a few more are then sought between the nearest on either side of the
limits.
"""

from __future__ import annotations

import numpy as np

from rgu_opt.support.arrays import Floats

_FIRST_SHARE = 0.02  # of the objective, that the first excess may cost
# A price grows until its limit is met. Now and then, a pass tries to prove that none will do.
_GROWTH, _GROWTHS_BETWEEN_DOUBTS, _MOST_GROWTHS = 4.0, 8, 17
_BISECTIONS = 2


class PriceMaster:
    """Levels are the objective's, and then each constraint's excess over its limit."""

    def __init__(self, first: Floats, is_unambiguous: bool) -> None:
        excess = np.abs(first[1:])
        self._caps = _FIRST_SHARE * (abs(first[0]) or 1.0) / np.where(excess > 0, excess, 1.0)
        self._levels, self._weights = np.empty((2, 0, len(first)))
        self._growths, self._bisections = 0, 0 if is_unambiguous else _BISECTIONS
        self._is_bisecting, self._mixture = False, np.empty(0)

    @property
    def _priced_levels(self) -> Floats:
        return np.where(self._weights[:, 0], (self._weights * self._levels).sum(axis=1), -np.inf)

    @property
    def best_weights(self) -> Floats:
        return self._weights[self._priced_levels.argmax()]

    def after(self, weights: Floats, levels: Floats, gap: float) -> Floats | None:
        """Note the policy that was best at these weights. Return the next, or None to stop."""
        self._levels, self._weights = np.r_[self._levels, [levels]], np.r_[self._weights, [weights]]
        prices, self._mixture, level = _best_prices(self._levels, self._caps)
        capped = prices >= self._caps * (1 - 1e-9)
        if capped.any() and not self._is_bisecting:
            grows = capped & (weights[1:] >= self._caps * (1 - 1e-9))
            self._caps = np.where(grows, _GROWTH * self._caps, self._caps)
            self._growths += bool(weights[0])
            doubts = weights[0] and not self._growths % _GROWTHS_BETWEEN_DOUBTS
            following = np.r_[0.0 if doubts else 1.0, np.where(capped, self._caps, prices)]
            return None if self._growths > _MOST_GROWTHS else following
        self._is_bisecting |= level - self._priced_levels.max() <= gap * abs(level)
        if not self._is_bisecting:
            return np.r_[1.0, prices]
        self._bisections -= 1
        sides = self._nearest()
        return (
            None
            if self._bisections < 0 or len(sides) < 2
            else np.r_[1.0, self._weights[sides, 1:].mean(axis=0)]
        )

    def _nearest(self) -> list[int]:
        """The best policy that meets the limits, and the one that breaks them least."""
        excess = (self._levels[:, 1:].clip(0) * self._caps).sum(axis=1)
        keys = (
            np.where(excess > 0, np.inf, self._levels[:, 0]),
            np.where(excess > 0, excess, np.inf),
        )
        return [int(key.argmin()) for key in keys if key.min() < np.inf]

    def useful(self) -> list[int]:
        """The places of the policies whose actions are worth keeping."""
        mixed = np.flatnonzero(self._mixture > 1e-9).tolist()
        return list(dict.fromkeys([*mixed, *self._nearest()]))


def _best_prices(levels: Floats, caps: Floats) -> tuple[Floats, Floats, float]:
    """The prices up to their caps, the best mixture of the policies, and what that costs."""
    from scipy.optimize import linprog

    least = levels[:, 0].min()
    lines = np.c_[levels[:, 0] - least, levels[:, 1:] * caps]
    lines /= (scale := np.abs(lines).max() or 1.0)
    found = linprog(
        np.r_[-1.0, 0 * caps],
        np.c_[np.ones(len(lines)), -lines[:, 1:]],
        lines[:, 0],
        bounds=[(None, None)] + [(0, 1)] * len(caps),
    )
    return found.x[1:].clip(0, 1) * caps, -found.ineqlin.marginals, least + scale * found.x[0]
