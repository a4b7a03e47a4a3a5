"""The Kullback-Leibler ball. A tilted row is proportional to `center * exp(t * gain)`."""

import math

import numpy as np
from scipy import sparse

from rgu_opt.compiled.loops import helper
from rgu_opt.errors import warn
from rgu_opt.model.arrays import Bools, Floats, Ints, frozen, spread, sums
from rgu_opt.model.cone_form import Cone, ConeForm, row_sums
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import Sweeps
from rgu_opt.oracles.compiled.projection import ball_projection
from rgu_opt.oracles.compiled.tilting import PRECISION, tilting_sweeps
from rgu_opt.sets.ball import Ball, BallNature
from rgu_opt.sets.base import Nature

# No row of floats is further than this from any distribution on its support.
_FURTHEST = 750.0


@helper
def _tilt(
    gains: Floats, center: Floats, top: float, amount: float, out: Floats
) -> tuple[float, float, float]:
    """A slight tilt is computed as a change, so that its divergence keeps its digits."""
    slight = amount == 0 or 0 < amount * top < 0.05
    total = moment = 0.0
    for entry in range(len(gains)):
        if center[entry] == 0 or amount == 0:
            out[entry] = 0.0
        elif slight:
            out[entry] = center[entry] * math.expm1(amount * gains[entry])
        else:
            behind = gains[entry] - top
            out[entry] = center[entry] * (math.exp(amount * behind) if behind < 0 else 1.0)
        total += out[entry]
        moment += out[entry] * (gains[entry] if slight else gains[entry] - top)
    scale = 1 / (1 + total) if slight else 1 / total
    moment *= scale
    divergence = -math.log1p(total) if slight else -math.log(total)
    divergence += amount * moment if moment != 0 else 0.0
    gain, variance = moment if slight else top + moment, 0.0
    for entry in range(len(gains)):
        out[entry] = (center[entry] + out[entry] if slight else out[entry]) * scale
        variance += out[entry] * (gains[entry] - gain) ** 2
    return gain, max(divergence, 0.0), variance


@helper
def _distance(center: float, ratio: float) -> float:
    """p log(p / center) - p + center, at p = center * exp(ratio). Near 0, its terms cancel."""
    if abs(ratio) < 1e-3:
        return center * ratio**2 * (1 / 2 + ratio * (1 / 3 + ratio * (1 / 8 + ratio / 30)))
    if abs(ratio) > 1:
        return center * math.exp(ratio) * (ratio - 1) + center
    return center * ((ratio - 1) * math.expm1(ratio) + ratio)


@helper
def _pull(target: float, center: float, price: float) -> tuple[float, float, float]:
    """Newton's method from above on u = log(p / center), for which p + price * u = target."""
    if center == 0 or price == 0:
        point = max(target, 0.0) if center > 0 else 0.0
        distance = _distance(center, math.log(point / center)) if point > 0 else center
        return point, 1.0 * (point > 0), distance
    ratio = min(math.log(max(target / center, 1.0)), target / price)
    point = center * math.exp(ratio)
    for _ in range(800):
        step = (point + price * ratio - target) / (point + price)
        ratio -= step
        point = center * math.exp(ratio)
        if step <= 1e-8:
            break
    return point, point / (point + price), _distance(center, ratio)


_SWEEPS = tilting_sweeps(_tilt, reaches_zeros=False)


class KLNature(BallNature):
    kind = "kl"
    projection = staticmethod(ball_projection(_pull))

    def __init__(self, model: Model, radii: Floats, coupled: bool) -> None:
        super().__init__(model, radii, coupled)
        self.data = frozen(np.minimum(radii, _FURTHEST * model.most_actions))
        # Slight tilts end where the logarithm's rounding is 20 times that of the gains.
        self.precision = PRECISION + 10 * (model.longest_row + 2) * float(np.finfo(float).eps)

    @property
    def sweeps(self) -> Sweeps:
        return _SWEEPS.by_state if self.coupled else _SWEEPS.by_row

    def form(self, state: int) -> ConeForm:
        """w >= p log(p / center), as (-w, p, center) in the exponential cone."""
        center = self.center[self.model.entries_of(state)]
        groups, radii = self.budgets(state)
        radii = np.minimum(radii, _FURTHEST * len(self.model.rows_of(state)))
        # Entries that cannot move are equalities: a cone without an interior is hard on solvers.
        fixed = (center == 0) | (spread(radii, groups) == 0)
        size, live, dead = len(center), np.flatnonzero(~fixed), np.flatnonzero(fixed)
        unit, count = sparse.eye_array(size + len(live), format="csr"), len(live)
        triples = sparse.vstack((unit[size:], -unit[live], 0 * unit[live]), format="csr")
        order = np.arange(3 * count).reshape(3, count).T.ravel()
        constant = np.r_[np.zeros(2 * count), center[live]][order]
        parts = [
            ConeForm.single(size, "zero", unit[dead], center[dead]),
            ConeForm.single(size, "nonnegative", row_sums(groups)[:, live] @ unit[size:], radii),
            ConeForm(size, triples[order], constant, (Cone("exponential", 3),) * count),
        ]
        return ConeForm.stack(parts).within(radii.max() + len(self.model.rows_of(state)))

    def fixed_rows(self) -> Bools:
        possible = sums((self.center > 0).astype(float), self.model.row_start)
        return (self.radii == 0) | (possible == 1)


class KL(Ball):
    """Kernels whose KL divergence from the nominal one is at most `radius`.

    The arguments are those of `L1`. A successor of probability 0 is out of this set's reach.
    """

    _name = "kl"

    def _nature(self, model: Model) -> Nature:
        if self.support == "all":
            warn('support = "all" changes nothing: the kl set keeps a probability of 0 at 0.')
        return KLNature(model, self._radii(model), self._coupled)

    def _spare(self, model: Model, every: bool) -> Ints:
        return np.zeros(model.row_count, dtype=np.int64)
