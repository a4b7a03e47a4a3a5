"""The L1 ball."""

from typing import Any

from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.l1 import L1Nature
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.ball import Ball


class L1(Ball):
    """Kernels within an L1 distance of the nominal one, which moves mass `radius / 2`.

    `radius` is a number, a column's name, a mapping by state or (state, action), or an array.
    With `rectangular="s"` the actions of a state share it; with "sa" each has it to itself.
    `support="all"` lets nature reach states that the table does not list.
    """

    _name = "l1"

    def _nature(self, model: Model) -> Nature:
        return L1Nature(model, self._radii(model), self._coupled)

    def _spare_needed(self, model: Model) -> Any:
        return 1
