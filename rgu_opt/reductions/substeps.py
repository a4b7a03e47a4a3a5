"""Substeps: the states between them are states of the model, so a period takes several steps.

Without a horizon only the criterion needs to know (`model/criteria/`). With one, each period is
repeated once for each of its steps.
"""

from dataclasses import replace

import numpy as np

from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model, PeriodColumn
from rgu_opt.reductions.base import Reduction
from rgu_opt.support.arrays import Floats


class Substeps(Reduction):
    """Turns a horizon in periods into one in steps."""

    purpose = "The states between substeps are added, and the discount is paid once in a period."

    def apply(self, model: Model) -> Model:
        self._stages = model.by_period
        self._repeats = 1 if model.horizon is None else model.steps_per_period
        if model.horizon is None:
            return model
        suffixes = ["", *(f" at substep {step}" for step in range(1, self._repeats))]
        labels = Labels(
            "period", [now + suffix for now in model.period_labels for suffix in suffixes]
        )
        stages = tuple(stage for stage in self._stages for _ in suffixes)
        return replace(
            model, period=PeriodColumn("period", labels), stages=stages, horizon=len(stages)
        )

    def _split(self, policy: Floats, repeats: int) -> list[Floats]:
        sizes = np.repeat([stage.row_count for stage in self._stages], repeats)
        return np.split(policy, np.cumsum(sizes)[:-1])

    def invert(self, policy: Floats) -> Floats:
        firsts = zip(
            self._split(policy, self._repeats)[:: self._repeats], self._stages, strict=True
        )
        return np.concatenate([np.where(s.between[s.row_state], 1.0, part) for part, s in firsts])

    def lift(self, policy: Floats) -> Floats:
        return np.concatenate([np.tile(part, self._repeats) for part in self._split(policy, 1)])
