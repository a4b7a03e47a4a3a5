"""Nature with a different set in different states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.nature import Multipliers, RectangularNature
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import Bools, Floats, Ints, spread


class PerStateNature(RectangularNature):
    """Nature with different sets in different states. `owner` is each state's place in them."""

    def __init__(self, model: Model, parts: list[RectangularNature], owner: Ints) -> None:
        self.natures, self.owner = parts, owner
        super().__init__(model, self._pieced(lambda part: part.center, model.entry_start))
        self.precision = max(part.precision for part in parts)
        self.compiled = all(part.compiled for part in parts)

    def _pieced(self, of: Callable[[RectangularNature], Any], start: Ints) -> Any:
        owner, whole = spread(self.owner, start), of(self.natures[0])
        for place, part in enumerate(self.natures[1:], 1):
            whole = np.where(owner == place, of(part), whole)
        return whole

    def respond(
        self, stage: StageGame, states: Ints, policy: Floats, response: Response
    ) -> Multipliers:
        multipliers = []
        for place, part in enumerate(self.natures):
            found = part.respond(stage, states[self.owner[states] == place], policy, response)
            multipliers += found or [np.empty(0)] * len(part.parts())
        return None if self.compiled else multipliers

    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        for place, part in enumerate(self.natures):
            part.update(stage, states[self.owner[states] == place], entropy, policy, response)

    def form(self, state: int) -> ConeForm:
        return self.natures[self.owner[state]].form(state)

    def project(self, point: Floats) -> Floats:
        return self._pieced(lambda part: part.project(point), self.model.entry_start)

    def row_by_row(self) -> RectangularNature | None:
        parts = [by_row for part in self.natures if (by_row := part.row_by_row()) is not None]
        return (
            PerStateNature(self.model, parts, self.owner)
            if len(parts) == len(self.natures)
            else None
        )

    def fixed_rows(self) -> Bools:
        return self._pieced(lambda part: part.fixed_rows(), self.model.state_start)

    def surely_fixed_rows(self) -> Bools:
        return self._pieced(lambda part: part.surely_fixed_rows(), self.model.state_start)

    def parts(self) -> list[tuple[RectangularNature, Ints]]:
        nested = (
            (place, *pair) for place, part in enumerate(self.natures) for pair in part.parts()
        )
        return [(part, states[self.owner[states] == place]) for place, part, states in nested]
