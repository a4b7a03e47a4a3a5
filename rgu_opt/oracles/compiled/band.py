"""Each row has its own law of the noise, within a band. Its entries are the draws, in order."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.band_law import onto_band, worst_law_in_band
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.nature import CompiledNature, Sweeps
from rgu_opt.oracles.compiled.steps import expected, payoff
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import EPSILON, Bools, Floats, Ints, frozen, runs
from rgu_opt.support.compiling.loops import compiled, helper

NO_BAND = -1


class Bands(NamedTuple):
    """The laws' bands lie end to end."""

    first: Ints  # per row: where its band begins, or `NO_BAND` if the row is fixed
    lower: Floats
    upper: Floats


@helper
def _worst_row(
    stage: StageGame, bands: Bands, row: int, response: Response, gains: Floats
) -> tuple[float, float]:
    if bands.first[row] == NO_BAND:
        value = expected(stage, stage.center, row)
        return value, value
    first, last = stage.row_start[row], stage.row_start[row + 1]
    for entry in range(first, last):
        gains[entry - first] = payoff(stage, entry)
    first_band, response.moved[row] = bands.first[row], True
    value = stage.row_cost[row] + worst_law_in_band(
        gains, bands.lower[first_band:], bands.upper[first_band:], response.kernel[first:last]
    )
    return value, value


_SWEEPS = row_sweeps(_worst_row, seconds=2.0)


@compiled(seconds=1.0, per_unit=5e-5)
def _onto_bands(row_start: Ints, bands: Bands, point: Floats, out: Floats, work: Floats) -> None:
    for row in range(len(row_start) - 1):
        first, last, first_band = row_start[row], row_start[row + 1], bands.first[row]
        if first_band != NO_BAND:
            onto_band(
                point[first:last],
                bands.lower[first_band:],
                bands.upper[first_band:],
                out[first:last],
                work,
            )


def nearest_law_in_band(lower: Floats, upper: Floats, point: Floats) -> Floats:
    """Return the law of the band that is nearest to the point."""
    bands, out = Bands(frozen(np.zeros(1, int)), frozen(lower), frozen(upper)), np.empty(len(point))
    _onto_bands(frozen(np.array([0, len(point)])), bands, frozen(point), out, np.empty(len(point)))
    return out


def _projected(model: Model, bands: Bands, point: Floats) -> Floats:
    out = np.array(model.probability)
    _onto_bands(model.row_start, bands, frozen(point), out, np.empty(model.longest_row))
    return out


class BandNature(CompiledNature):
    """Nature who keeps each row's cumulative chances within their bounds."""

    kind = "band"

    def __init__(self, model: Model, bands: Bands, holds_nominal: bool) -> None:
        center = None if holds_nominal else _projected(model, bands, model.probability)
        super().__init__(model, center)
        self.data, self.precision = bands, 4 * model.longest_row * EPSILON

    @property
    def sweeps(self) -> Sweeps:
        return _SWEEPS

    def workspace(self) -> Floats:
        return np.empty(self.model.longest_row)

    def project(self, point: Floats) -> Floats:
        return _projected(self.model, self.data, point)

    def form(self, state: int) -> ConeForm:
        bands, rows = self.data, self.model.rows_of(state)
        sizes, first = np.diff(self.model.local_start(state)), bands.first[rows]
        fixed = np.repeat(first == NO_BAND, sizes)
        size, places = len(fixed), runs(first, sizes)[~fixed]
        cumulative = sparse.block_diag([np.tri(size) for size in sizes], format="csr")[~fixed]
        center, unit = (
            self.center[self.model.entries_of(state)],
            sparse.eye_array(size, format="csr"),
        )
        # The last bounds of each row say only that it sums to 1.
        inner = ~np.isin(np.arange(size), sizes.cumsum() - 1)[~fixed]
        above, below = bands.upper[places] < 1, inner & (bands.lower[places] > 0)
        rows_of_both = sparse.vstack((cumulative[above], -cumulative[below]))
        limits = np.r_[bands.upper[places][above], -bands.lower[places][below]]
        return ConeForm.stack(
            [
                ConeForm.single(size, "zero", unit[fixed], center[fixed]),
                ConeForm.single(size, "nonnegative", rows_of_both, limits),
            ]
        )

    def arrays(self) -> list[Floats]:
        return list(self.data)

    def fixed_rows(self) -> Bools:
        return (self.data.first == NO_BAND) | (np.diff(self.model.row_start) == 1)
