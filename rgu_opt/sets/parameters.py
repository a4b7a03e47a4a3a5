"""The box of a model's named parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rgu_opt.model.formula import are_formulas
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.affine import AffineNature
from rgu_opt.oracles.formulas import FormulaParameters
from rgu_opt.reductions.base import Reduction
from rgu_opt.reductions.signal_ranges import SignalRanges
from rgu_opt.sets.affine import IntervalsAround
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Parameters(AmbiguitySet):
    """Each of the model's parameters lies anywhere in its range, and has one value in all states.

    It is the default for a model that has a `Parameter`.
    """

    def _listing(self, every: bool) -> Reduction:
        return SignalRanges()

    def _nature(self, model: Model) -> AffineNature:
        if not are_formulas(chances := _chances(model)).any():
            raise InputError(
                "no run of this model meets a Parameter. Put one in a rate, a chance or a signal, "
                "or choose another set."
            )
        return AffineNature(FormulaParameters(model, chances))

    def _leaves_alone(self, model: Model) -> bool:
        """Copies of a few of the model's states need not meet a parameter."""
        is_part = model.origin is not None and any(
            source.formulas for source in model.origin.models
        )
        return is_part and not are_formulas(_chances(model)).any()

    def _settings(self) -> dict[str, Any]:
        return {"set": "parameters", "rectangular": "non", "support": "listed"}

    def _state_by_state(self, model: Model) -> AmbiguitySet:
        return IntervalsAround(self)

    def _is_of_rates(self) -> bool:
        return True


def _chances(model: Model) -> Any:
    if model.origin is not None:
        return model.origin.per_entry(_chances, 1.0)
    return model.probability.astype(object) if model.formulas is None else model.formulas.chance
