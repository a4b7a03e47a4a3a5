"""Each row chooses anew within the set of its own law: a shared set, made rectangular."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import Noise
from rgu_opt.oracles.nature import Nature
from rgu_opt.reductions.base import Reduction
from rgu_opt.reductions.draws import EntryPerDraw
from rgu_opt.sets.ball import Ball, RowRadii
from rgu_opt.sets.band import Band
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.laws import band_nature, row_laws


def can_choose_by_law(sets: Sequence[AmbiguitySet | None], noise: Noise) -> bool:
    """Say whether `ByLaw` takes these sets: bands, or balls of one kind."""
    kinds = {type(ambiguity) for ambiguity in sets if ambiguity is not None}
    return len(kinds) == 1 and (
        noise.share is None if Band in kinds else issubclass(kinds.pop(), Ball)
    )


@dataclass(frozen=True, eq=False)
class ByLaw(AmbiguitySet):
    """A set for each of the noise's laws, or None where that law is known."""

    sets: tuple[AmbiguitySet | None, ...]

    @property
    def _first(self) -> Any:
        return next(ambiguity for ambiguity in self.sets if ambiguity is not None)

    def _listing(self, every: bool) -> Reduction:
        return EntryPerDraw() if isinstance(self._first, Band) else super()._listing(every)

    def _nature(self, model: Model) -> Nature:
        if isinstance(self._first, Band):
            return band_nature(model, self.sets)
        by_law = np.array([*(getattr(ambiguity, "radius", 0.0) for ambiguity in self.sets), 0.0])
        radii = RowRadii(lambda model: by_law[row_laws(model)])
        return replace(self._first, radius=radii, rectangular="sa")._nature(model)

    def _settings(self) -> dict[str, Any]:
        radius = {} if isinstance(self._first, Band) else {"radius": "by law"}
        return self._first._settings() | radius | {"rectangular": "sa"}
