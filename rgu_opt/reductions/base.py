"""The interface of a reduction, and a model made of copies of other models' states."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from rgu_opt.model.mdp import Event, Model, Signal
from rgu_opt.model.origin import Origin
from rgu_opt.support.arrays import Floats, frozen

MOST_COPIED_ENTRIES = 20_000_000


class Reduction(ABC):
    """Solvers and the checker work on the reduced model. Users see their own."""

    purpose: str  # what it does, as a sentence for `problem.plan()`. Empty if it does nothing

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """A model on which every policy has the same worst case."""

    def invert(self, policy: Floats) -> Floats:
        """From a policy of the reduced model, the same policy in the rows of the original."""
        return policy

    def lift(self, policy: Floats) -> Floats:
        """From a policy of the original, the same policy in the rows of the reduced model."""
        return policy


def copied_model(origin: Origin[Model], with_signals: bool = True, **others: Any) -> Model:
    """Build a model whose states are copies of other models' states.

    `others` are the fields that cannot be copied: at least states, successor and initial.
    """
    models, first = origin.models, origin.models[0]

    def masses(name: str) -> Floats | None:
        absent = getattr(first, name) is None
        return None if absent else origin.per_entry(lambda model: getattr(model, name), 1)

    def signal(name: str) -> Signal:
        if any(model.signals[name].per_entry for model in models):
            return Signal(frozen(origin.per_entry(lambda m: m.entry_signal(name))), True, {})
        return Signal(frozen(origin.per_row(lambda m: m.signals[name].values)), False, {})

    def event(name: str) -> Event:
        return Event(origin.per_entry(lambda m: m.events[name].first), first.events[name].at_start)

    names = [name for name in first.signals if all(name in model.signals for model in models)]
    return replace(
        first,
        state_start=origin.state_start,
        row_start=origin.row_start,
        row_action=origin.per_row(lambda model: model.row_action),
        terminal=origin.per_state(lambda model: model.terminal, True),
        absent=origin.per_state(lambda model: model.terminal & ~model.always_terminal, False),
        probability=origin.per_entry(lambda model: model.probability, 1),
        lower=masses("lower"),
        upper=masses("upper"),
        scenarios=None,
        signals={name: signal(name) for name in names if with_signals},
        events={name: event(name) for name in first.events},
        unusable={name: why for model in models for name, why in model.unusable.items()},
        substep=None if first.substep is None else origin.per_state(lambda model: model.substep),
        spare=None,
        noise=None,
        counts=None,
        formulas=None,
        past=None,
        origin=origin,
        **others,
    )
