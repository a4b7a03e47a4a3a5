"""Contamination: a share of each row goes wherever nature likes."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.compiled.loops import helper
from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Floats, first_true, spread
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.projection import onto_box
from rgu_opt.oracles.compiled.steps import Response, StageGame, Workspace, payoff
from rgu_opt.sets.ball import Ball, BallNature
from rgu_opt.sets.base import Nature


@helper
def _worst_row(
    stage: StageGame, radii: Floats, row: int, response: Response, work: Workspace
) -> tuple[float, float]:
    top, highest, total = 0, -math.inf, 0.0
    for entry in range(stage.row_start[row], stage.row_start[row + 1]):
        value = payoff(stage, entry)
        response.kernel[entry] = (1 - radii[row]) * stage.center[entry]
        total += response.kernel[entry] * value
        top, highest = entry if value > highest else top, max(highest, value)
    response.kernel[top] += radii[row]
    response.moved[row] = True
    value = stage.row_cost[row] + total + radii[row] * highest
    return value, value


class ContaminationNature(BallNature):
    kind = "contamination"
    sweeps = row_sweeps(_worst_row)

    def form(self, state: int) -> ConeForm:
        groups, radii = self.budgets(state)
        kept = (1 - spread(radii, groups)) * self.center[self.model.entries_of(state)]
        return ConeForm.single(len(kept), "nonnegative", -sparse.eye_array(len(kept)), -kept)

    def project(self, point: Floats) -> Floats:
        kept = (1 - spread(self.radii, self.model.row_start)) * self.center
        return onto_box(point, kept, np.ones(len(kept)), self.model.row_start)


class Contamination(Ball):
    """Kernels (1 - radius) * nominal + radius * q, with any distribution q in each row.

    The arguments are those of `L1`. Rows move alone whatever `rectangular` says.
    """

    _name = "contamination"
    _rows_share_radius = False

    def _nature(self, model: Model) -> Nature:
        radii = self._radii(model)
        if (row := first_true(radii > 1)) is not None:
            raise InputError(
                f"{model.name_row(row)}: the radius is {radii[row]:g}, but that of a "
                "contamination set is a share. Write at most 1."
            )
        return ContaminationNature(model, radii, coupled=False)

    def _spare_needed(self, model: Model) -> Any:
        return 1
