"""Kernels center + sum of parameter[i] * directions[i], with parameters in a box or a ball."""

import numpy as np

from rgu_opt.model.arrays import Bools, Floats, maxima, normalised
from rgu_opt.model.mdp import Model
from rgu_opt.model.parameters import Parameterisation
from rgu_opt.oracles.nature import Nature


class AffineParameters(Parameterisation):
    def __init__(self, model: Model, directions: Floats, box: Floats | None, radius: float) -> None:
        self._model, self.directions, self._box, self._radius = model, directions, box, radius
        self.region = np.array([radius]) if box is None else box
        self.start = self.project(np.zeros(len(directions)))
        self.stride = radius if box is None else float(np.linalg.norm(box[1] - box[0])) / 2

    def lowest(self) -> Floats:
        """Each probability's least value over the parameters."""
        if self._box is None:
            return self._model.probability - self._radius * np.linalg.norm(self.directions, axis=0)
        return self._model.probability + (self._box[:, :, None] * self.directions).min(axis=0).sum(
            axis=0
        )

    def probabilities(self, parameters: Floats) -> Floats:
        return normalised(
            self._model.probability + parameters @ self.directions, self._model.row_start
        )

    def pull_back(self, parameters: Floats, gradient: Floats) -> Floats:
        return self.directions @ gradient

    def project(self, parameters: Floats) -> Floats:
        if self._box is not None:
            return np.clip(parameters, *self._box)
        length = float(np.linalg.norm(parameters))
        return parameters * (self._radius / length if length > self._radius else 1.0)


class AffineNature(Nature):
    kind = "affine"

    def __init__(self, model: Model, parameters: AffineParameters) -> None:
        super().__init__(model)
        self._parameters = parameters

    def parameterisation(self) -> Parameterisation:
        return self._parameters

    def fixed_rows(self) -> Bools:
        moved = np.abs(self._parameters.directions).max(axis=0)
        return maxima(moved, self.model.row_start) == 0

    def arrays(self) -> list[Floats]:
        return [self._parameters.directions, self._parameters.lowest(), self._parameters.region]
