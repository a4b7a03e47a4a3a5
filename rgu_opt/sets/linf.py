"""The L-infinity ball: intervals of one half-width around the nominal kernel."""

from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.box import LinfNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.ball import Ball


class Linf(Ball):
    """Kernels whose every probability is within `radius` of the nominal one.

    The arguments are those of `L1`, without `weights`.
    Rows move alone whatever `rectangular` says.
    """

    _name = "linf"
    _rows_share_radius = False

    def _nature(self, model: Model) -> Nature:
        return LinfNature(model, self._radii(model))

    def _spare_needed(self, model: Model) -> Any:
        # Each listed successor gives at most what one unlisted successor can take.
        return np.diff(model.row_start)
