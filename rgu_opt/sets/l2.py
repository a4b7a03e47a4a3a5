"""The Euclidean ball."""

from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.l2 import L2Nature
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.ball import Ball


class L2(Ball):
    """Kernels within a Euclidean distance of the nominal one.

    The arguments are those of `L1`, without `weights`.
    """

    _name = "l2"

    def _nature(self, model: Model) -> Nature:
        return L2Nature(model, self._radii(model), self._coupled)
