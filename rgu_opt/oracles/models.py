"""Nature who picks one of several models once, for all states."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.risk import Risk
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.nature import Nature
from rgu_opt.support.arrays import Bools, Floats, Ints, sums


class ModelsNature(Nature):
    """Holds each model's kernel, and the risks by which their levels are combined."""

    kind = "models"

    def __init__(self, model: Model, kernels: Any, names: Labels, risks: tuple[Risk, Risk]) -> None:
        """`kernels` is sparse, (models, entries). The objective has the first of the `risks`."""
        super().__init__(model)
        kernels.eliminate_zeros()
        kernels.sort_indices()
        self.kernels, self.names, self.risks = kernels, names, risks

    def listed(self, place: int) -> tuple[Ints, Floats]:
        """One model's entries, and their chances."""
        span = slice(*self.kernels.indptr[place : place + 2])
        return self.kernels.indices[span], self.kernels.data[span]

    def probabilities(self, place: int) -> Floats:
        (entries, chances), kernel = self.listed(place), np.zeros(self.model.entry_count)
        kernel[entries] = chances
        return kernel

    def fixed_rows(self) -> Bools:
        entry, model = self.kernels.indices, self.model
        moved = np.abs(self.kernels.data - model.probability[entry]) > 1e-14
        return sums(np.bincount(entry, moved, model.entry_count), model.row_start) == 0

    def describe(self, states: Ints) -> SetDescription:
        weights = [risk.weights for risk in self.risks if risk.weights is not None]
        return SetDescription(self.kind, states, arrays=[self.kernels, *weights])
