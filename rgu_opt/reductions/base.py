"""The interface of a reduction."""

from abc import ABC, abstractmethod

from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Model


class Reduction(ABC):
    """Solvers and the checker work on the reduced model. Users see their own."""

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """A model on which every policy has the same worst case."""

    @abstractmethod
    def invert(self, policy: Floats) -> Floats:
        """From a policy of the reduced model, the same policy in the rows of the original."""
