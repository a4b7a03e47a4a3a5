"""Nature with one kernel, whose sweeps are those of an ordinary MDP."""

from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.model.cone_form import ConeForm
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.nature import CompiledNature, Sweeps
from rgu_opt.oracles.compiled.short_rows import ShortRowUpdate
from rgu_opt.oracles.compiled.steps import expected
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import Bools, Floats
from rgu_opt.support.compiling.loops import inlined


@inlined
def _only_row(
    stage: StageGame, data: Any, row: int, response: Response, work: Any
) -> tuple[float, float]:
    value = expected(stage, stage.center, row)
    return value, value


_SWEEPS = row_sweeps(_only_row, seconds=1.5)


class FixedNature(CompiledNature):
    """Nature who has no choice, and always plays the nominal kernel."""

    kind = "fixed"
    exact_if_pure = True
    data = 0

    @property
    def sweeps(self) -> Sweeps:
        return _SWEEPS

    def workspace(self) -> int:
        return 0

    @cached_property
    def _only_kernel(self) -> Floats:
        return np.array(self.center)

    def working_kernel(self, kernel: Floats) -> Floats:
        return self._only_kernel

    def vectorised(self) -> ShortRowUpdate | None:
        return ShortRowUpdate.of(self.model, None, False)

    def form(self, state: int) -> ConeForm:
        return ConeForm.point(self.center[self.model.entries_of(state)])

    def project(self, point: Floats) -> Floats:
        return np.array(self.center)

    def fixed_rows(self) -> Bools:
        return np.ones(self.model.row_count, dtype=bool)
