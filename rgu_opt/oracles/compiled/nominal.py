"""No ambiguity: one kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.compiled.loops import inlined
from rgu_opt.model.arrays import Bools, Floats
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.by_row import CompiledNature, row_sweeps
from rgu_opt.oracles.compiled.steps import Response, StageGame, Workspace, expected
from rgu_opt.sets.base import AmbiguitySet, Nature


@inlined
def _only_row(
    stage: StageGame, data: Any, row: int, response: Response, work: Workspace
) -> tuple[float, float]:
    value = expected(stage, stage.center, row)
    return value, value


class FixedNature(CompiledNature):
    kind = "fixed"
    sweeps = row_sweeps(_only_row)
    data = 0

    @cached_property
    def _only_kernel(self) -> Floats:
        return np.array(self.center)

    def working_kernel(self, kernel: Floats) -> Floats:
        return self._only_kernel

    def form(self, state: int) -> ConeForm:
        return ConeForm.point(self.center[self.model.entries_of(state)])

    def project(self, point: Floats) -> Floats:
        return np.array(self.center)

    def fixed_rows(self) -> Bools:
        return np.ones(self.model.row_count, dtype=bool)


@dataclass(frozen=True)
class Nominal(AmbiguitySet):
    def _nature(self, model: Model) -> Nature:
        return FixedNature(model)

    def _settings(self) -> dict[str, Any]:
        return {"set": "none", "rectangular": "sa", "support": "listed"}
