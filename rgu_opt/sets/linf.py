"""The L-infinity ball: intervals of one half-width around the nominal kernel."""

from typing import Any

import numpy as np

from rgu_opt.compiled.loops import helper
from rgu_opt.model.arrays import Floats, spread
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.box import fill_dearest
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.projection import onto_box
from rgu_opt.oracles.compiled.steps import Response, StageGame, Workspace
from rgu_opt.sets.ball import Ball, BallNature
from rgu_opt.sets.base import Nature


@helper
def _worst_row(
    stage: StageGame, radii: Floats, row: int, response: Response, work: Workspace
) -> tuple[float, float]:
    first = stage.row_start[row]
    lower, upper = work.entries[1], work.entries[2]
    for place in range(stage.row_start[row + 1] - first):
        lower[place] = max(stage.center[first + place] - radii[row], 0.0)
        upper[place] = stage.center[first + place] + radii[row]
    value = fill_dearest(stage, row, lower, upper, response, work)
    return value, value


class LinfNature(BallNature):
    kind = "linf"
    sweeps = row_sweeps(_worst_row)

    def form(self, state: int) -> ConeForm:
        center = self.center[self.model.entries_of(state)]
        groups, radii = self.budgets(state)
        width = spread(np.minimum(radii, 1.0), groups)
        return ConeForm.box(center - width, center + width)

    def project(self, point: Floats) -> Floats:
        center, start = self.center, self.model.row_start
        width = spread(np.minimum(self.radii, 1.0), start)
        return onto_box(point, np.maximum(center - width, 0.0), center + width, start)


class Linf(Ball):
    """Kernels whose every probability is within `radius` of the nominal one.

    The arguments are those of `L1`. Rows move alone whatever `rectangular` says.
    """

    _name = "linf"
    _rows_share_radius = False

    def _nature(self, model: Model) -> Nature:
        return LinfNature(model, self._radii(model), coupled=False)

    def _spare_needed(self, model: Model) -> Any:
        # Each listed successor gives at most what one unlisted successor can take.
        return np.diff(model.row_start)
