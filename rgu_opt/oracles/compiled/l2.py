"""The Euclidean ball. A tilted row is the projection of `center + t * gain` onto the simplex."""

import math

import numpy as np
from scipy import sparse

from rgu_opt.compiled.loops import helper, inlined
from rgu_opt.model.arrays import Floats, frozen
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import Sweeps
from rgu_opt.oracles.compiled.projection import ball_projection
from rgu_opt.oracles.compiled.tilting import PRECISION, tilting_sweeps
from rgu_opt.sets.ball import Ball, BallNature
from rgu_opt.sets.base import Nature


@helper
def _tilt(
    gains: Floats, center: Floats, top: float, amount: float, out: Floats
) -> tuple[float, float, float]:
    """Michelot's method on the change, so that a tiny one keeps its digits. D is |change|^2 / 2."""
    for entry in range(len(gains)):
        out[entry] = amount * (gains[entry] - top) if gains[entry] < top else 0.0
    shift, count, mean = -1.0, len(gains) + 1, 0.0
    while True:
        active, total, mean = 0, 0.0, 0.0
        for entry in range(len(gains)):
            stays = out[entry] - shift >= -center[entry]
            active += stays
            total += out[entry] if stays else -center[entry]
            mean += gains[entry] - top if stays else 0.0
        mean /= active
        if active >= count:
            break
        shift, count = min(total / active, 0.0), active
    gain = divergence = slope = 0.0
    for entry in range(len(gains)):
        stays = out[entry] - shift >= -center[entry]
        change = out[entry] - shift if stays else -center[entry]
        out[entry] = center[entry] + change
        gain += change * gains[entry]
        divergence += change * change / 2
        slope += (gains[entry] - top - mean) ** 2 if stays else 0.0
    return gain, divergence, slope


@inlined
def _pull(target: float, center: float, price: float) -> tuple[float, float, float]:
    point = max((target + price * center) / (1 + price), 0.0)
    return point, (point > 0) / (1 + price), (point - center) ** 2 / 2


_SWEEPS = tilting_sweeps(_tilt, reaches_zeros=True)


class L2Nature(BallNature):
    kind = "l2"
    projection = staticmethod(ball_projection(_pull))

    def __init__(self, model: Model, radii: Floats, coupled: bool) -> None:
        super().__init__(model, radii, coupled)
        diameter = math.sqrt(2 * model.most_actions)
        self.data, self.precision = frozen(np.minimum(radii, 2 * diameter) ** 2 / 2), PRECISION

    @property
    def sweeps(self) -> Sweeps:
        return _SWEEPS.by_state if self.coupled else _SWEEPS.by_row

    def form(self, state: int) -> ConeForm:
        center = self.center[self.model.entries_of(state)]
        groups, radii = self.budgets(state)
        size, parts = len(center), []
        for first, last, radius in zip(groups, groups[1:], radii, strict=False):
            picked = sparse.eye_array(last - first, size, k=first)
            if radius == 0:  # a cone without an interior is hard on solvers
                parts.append(ConeForm.single(size, "zero", picked, center[first:last]))
                continue
            rows = sparse.vstack((sparse.csr_array((1, size)), picked))
            constant = np.r_[min(radius, 2 * size), center[first:last]]
            parts.append(ConeForm.single(size, "second-order", rows, constant))
        return ConeForm.stack(parts)


class L2(Ball):
    """Kernels within a Euclidean distance of the nominal one. The arguments are those of `L1`."""

    _name = "l2"

    def _nature(self, model: Model) -> Nature:
        return L2Nature(model, self._radii(model), self._coupled)
