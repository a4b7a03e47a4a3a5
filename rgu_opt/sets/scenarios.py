"""The convex hull of listed kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.scenarios import ScenarioNature
from rgu_opt.sets.base import AmbiguitySet, Rectangular, Support, check_shape
from rgu_opt.support.arrays import Floats, Ints, frozen
from rgu_opt.support.errors import InputError


@dataclass(frozen=True)
class Scenarios(AmbiguitySet):
    """Mixtures of the kernels that the table's `scenario` column lists.

    With `rectangular="s"` each state has its own mixture; with "sa", each of its actions.
    """

    rectangular: Rectangular = "s"
    support: Support = "listed"

    def __post_init__(self) -> None:
        check_shape(self.rectangular, self.support)

    def _nature(self, model: Model) -> ScenarioNature:
        return ScenarioNature(model, self._kernels(model), self.rectangular == "s")

    def _kernels(self, model: Model) -> Floats:
        if model.origin is not None:
            # Padded by repeats, as periods may have different numbers of them.
            found = {source: self._kernels(source) for source in model.origin.models}
            places = np.arange(max(map(len, found.values())))
            return frozen(model.origin.per_entry(lambda m: found[m][places % len(found[m])], 1))
        if model.scenarios is None:
            raise InputError("the scenarios set needs a column 'scenario' in the transition table.")
        if self.rectangular == "s" and model.partial_scenario_row is not None:
            raise InputError(
                f"{model.name_row(model.partial_scenario_row)} lacks a scenario that the state's "
                'other actions have. List it there too, or use rectangular = "sa".'
            )
        return frozen(model.scenarios.by_state())

    def _settings(self) -> dict[str, Any]:
        return {"set": "scenarios", "rectangular": self.rectangular, "support": self.support}

    def _spare(self, model: Model, every: bool) -> Ints:
        return np.zeros(model.row_count, dtype=np.int64)
