"""What every ambiguity set offers, and the intersection of sets."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from rgu_opt.model.checks import check_choice
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.conic.nature import ConicNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.reductions.base import Reduction
from rgu_opt.reductions.full_support import FullSupport
from rgu_opt.support.arrays import Ints
from rgu_opt.support.errors import InputError

Rectangular = Literal["s", "sa"]
Support = Literal["listed", "all"]


AnySet = TypeVar("AnySet", bound="AmbiguitySet")


class Confidence(NamedTuple):
    """What a set that was made from data promises. No proof rests on it."""

    level: float
    is_exact: bool
    words: str


class AmbiguitySet(ABC):
    """The kernels that nature may choose from. Subclasses are frozen dataclasses."""

    _by_constraints = False  # True: it has no compiled loops
    _confidence: Confidence | None = None  # no field, so that a changed copy loses it

    def _holds_nominal(self) -> bool:
        """True: the table's kernel is in the set by definition."""
        return False

    def _leaves_alone(self, model: Model) -> bool:
        """Whether a shared set moves nothing in this part of the user's model."""
        return False

    def _is_of_rates(self) -> bool:
        """True: in continuous time, it does not depend on the rate of our steps."""
        return self._settings()["set"] in ("none", "models", "scenarios")

    def _follows_support(self) -> bool:
        """True: in an intersection, the other sets choose the support."""
        return False

    @abstractmethod
    def _nature(self, model: Model) -> Nature:
        """`model` already has the entries that `_spare` asked for."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The set in the words of a model file; at least set, rectangular and support."""

    def __and__(self, other: AmbiguitySet) -> AmbiguitySet:
        return Intersection.of(self, other)

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        """Each state's constraints, for a combination of sets."""
        return self._nature(model).as_rectangular().form

    def _listing(self, every: bool) -> Reduction:
        """The reduction that gives the model the entries that the set needs."""
        return FullSupport(partial(self._spare, every=every))

    def _spare(self, model: Model, every: bool) -> Ints:
        """Per row, how many unlisted successors a worst kernel may need (`every`: may reach)."""
        wanted = model.state_count if self._settings()["support"] == "all" else 0
        return np.minimum(wanted, wanted if every else self._spare_needed(model))

    def _spare_needed(self, model: Model) -> Any:
        return model.state_count

    def _state_by_state(self, model: Model) -> AmbiguitySet:
        """A rectangular set in its place, in which nature chooses anew in each state."""
        return self

    def _worst_case(self) -> AmbiguitySet:
        """The same kernels, of which only the worst counts."""
        return self


class ConstrainedSet(AmbiguitySet):
    """A set without compiled loops. Under full support, it lists every successor."""

    _by_constraints = True

    @abstractmethod
    def _forms(self, model: Model) -> Callable[[int], ConeForm]: ...

    def _nature(self, model: Model) -> Nature:
        nature = ConicNature(model, forms_of(self, model), np.arange(model.state_count))
        if not self._holds_nominal():
            nature.warn_if_nominal_outside()
        return nature


@dataclass(frozen=True, eq=False)
class Intersection(ConstrainedSet):
    """The kernels that lie in each of several sets."""

    parts: tuple[AmbiguitySet, ...]

    @staticmethod
    def of(*sets: AmbiguitySet) -> Intersection:
        nested = (s.parts if isinstance(s, Intersection) else (checked_set(s),) for s in sets)
        return Intersection(tuple(part for parts in nested for part in parts))

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        forms = [part._forms(model) for part in self.parts]
        return lambda state: ConeForm.meet([form(state) for form in forms])

    def _follows_support(self) -> bool:
        return all(part._follows_support() for part in self.parts)

    def _holds_nominal(self) -> bool:
        return all(part._holds_nominal() for part in self.parts)

    def _deciding(self) -> list[AmbiguitySet]:
        """The parts that have a say in the support."""
        opinionated = [part for part in self.parts if not part._follows_support()]
        wide = [part for part in self.parts if part._settings()["support"] == "all"]
        return opinionated or wide or list(self.parts)

    def _spare(self, model: Model, every: bool) -> Ints:
        return functools.reduce(np.minimum, (part._spare(model, True) for part in self._deciding()))

    def _settings(self) -> dict[str, Any]:
        wide = all(part._settings()["support"] == "all" for part in self._deciding())
        parts = " & ".join(f"({described(part._settings())})" for part in self.parts)
        shape = {"rectangular": "s", "support": "all" if wide else "listed"}
        return {"set": "intersection", "of": parts, **shape}


def forms_of(ambiguity: AmbiguitySet, model: Model) -> Callable[[int], ConeForm]:
    """A copied state has the constraints of its original, by whose labels they are written."""
    if (origin := model.origin) is None:
        return ambiguity._forms(model)
    forms = [functools.cache(forms_of(ambiguity, model)) for model in origin.models]
    return lambda state: forms[origin.part[state]](int(origin.state[state]))


def checked_set(part: object) -> AmbiguitySet:
    """Refuse anything that is no ambiguity set."""
    if not isinstance(part, AmbiguitySet):
        raise InputError(f"{part!r} is no ambiguity set. Give one, such as L1(0.2).")
    return part


def settings_of(ambiguity: AmbiguitySet) -> dict[str, Any]:
    """The set in the words of a model file."""
    return ambiguity._settings()


def rectangular_counterpart(ambiguity: AmbiguitySet, model: Model) -> AmbiguitySet:
    """A rectangular set that holds every kernel which this one has on the model."""
    return with_confidence(ambiguity._state_by_state(model), ambiguity._confidence)


def with_confidence(ambiguity: AnySet, confidence: Confidence | None) -> AnySet:
    """Return a copy of the set that says at what confidence it holds."""
    if confidence is None:
        return ambiguity
    object.__setattr__(other := copy.copy(ambiguity), "_confidence", confidence)
    return other


def confidence_of(ambiguity: AmbiguitySet) -> Confidence | None:
    """Return what the set promises, if it was made from data."""
    return ambiguity._confidence


def worst_case_of(ambiguity: AmbiguitySet) -> AmbiguitySet:
    """Return the same set, with its worst case in place of any other risk."""
    return ambiguity._worst_case()


def support_of(ambiguity: AmbiguitySet, all_successors: bool = False) -> Reduction:
    """The reduction that lists the successors which the set may use."""
    return ambiguity._listing(all_successors)


def nature_of(ambiguity: AmbiguitySet, model: Model) -> Nature:
    """Return nature for a set on a model that has been through the set's `support_of`."""
    return ambiguity._nature(model)


def bind(ambiguity: AmbiguitySet, model: Model, all_successors: bool = False) -> Nature:
    """Return nature for a set on a model, whose rows first get the successors that she needs."""
    return nature_of(ambiguity, support_of(ambiguity, all_successors).apply(model))


def described(settings: dict[str, Any]) -> str:
    """Name a set and its settings in one line."""
    unsaid = "set", "rectangular", "support", "shared"
    details = (f"{k} {v}" for k, v in settings.items() if k not in unsaid)
    if settings["rectangular"] == "non":
        return ", ".join((settings["set"], *details, "shared by all states"))
    shape = f"{settings['rectangular']}-rectangular", f"support {settings['support']}"
    return ", ".join((settings["set"], *details, *shape))


def check_shape(rectangular: object, support: object) -> None:
    """Refuse a `rectangular` or a `support` that is none of the choices."""
    if isinstance(rectangular, float):
        raise InputError(
            f'rectangular cannot be {rectangular}. Write "s" or "sa". If that is a radius, use a '
            "ball such as Linf."
        )
    check_choice("rectangular", rectangular, ("s", "sa"))
    check_choice("support", support, ("listed", "all"))


def holds_nominal(ambiguity: AmbiguitySet) -> bool:
    """Say whether the model's own kernel is in the set by definition."""
    return ambiguity._holds_nominal()


def suits_rates(ambiguity: AmbiguitySet) -> bool:
    """Say whether the set has a meaning for a model in continuous time."""
    return ambiguity._is_of_rates()
