"""The interface of a set: what the user declares, and nature playing it on one model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rgu_opt.errors import InputError, suggestion
from rgu_opt.model.arrays import EPSILON, Bools, Floats, Ints, frozen
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.model.parameters import Parameterisation
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.compiled.steps import Response, StageGame, Workspace
from rgu_opt.oracles.compiled.unlisted import widened
from rgu_opt.threads import copied, on_threads, shares

Rectangular = Literal["s", "sa"]
Support = Literal["listed", "all"]
# Per part of a set: those behind a response's upper bounds. None if it used no outside solver.
Multipliers = list[Floats] | None


class Nature(ABC):
    """A set on one model."""

    kind = ""  # its name in certificate/sets.py. Without one, it is checked by its forms
    coupled = False  # True: the rows of a state share one budget
    compiled = False  # True: its sweeps are cheap, and honour `StageGame.feedback`
    shared_parameters: Parameterisation | None = None  # of a set that is not rectangular
    matrix_room = 0, 0, 0  # the shape of `Workspace.matrices`

    def __init__(self, model: Model, center: Floats | None = None) -> None:
        self.model = model
        self.center = model.probability if center is None else frozen(center)
        # How far, in the L1 norm, a returned row may lie from the set.
        self.precision = 4 * EPSILON

    @abstractmethod
    def respond(
        self, stage: StageGame, states: Ints, policy: Floats, response: Response
    ) -> Multipliers:
        """Write the kernel that costs `policy` most, and bounds on that cost."""

    @abstractmethod
    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        """Write a saddle point. `response.lower` is the best that any policy does against it."""

    @abstractmethod
    def form(self, state: int) -> ConeForm: ...

    @abstractmethod
    def project(self, point: Floats) -> Floats:
        """The kernel of the set that is nearest to `point`, which has a number per entry."""

    @abstractmethod
    def fixed_rows(self) -> Bools:
        """The rows that are the same in every kernel of the set."""

    def can_move(self) -> bool:
        return not self.fixed_rows().all()

    def surely_fixed_rows(self) -> Bools:
        """Where `fixed_rows` is a numerical judgement, the part of it that a proof may use."""
        return self.fixed_rows()

    def parameters(self) -> list[Floats]:
        """The numbers that define the set, beyond the nominal kernel."""
        return []

    def row_by_row(self) -> Nature | None:
        """The set in which each row does all that it can do here, whatever the others do.

        A deterministic policy cannot tell the two apart. None if it is not known.
        """
        return None

    def working_kernel(self, kernel: Floats) -> Floats:
        """A copy for sweeps to write in."""
        return copied(kernel)

    def parts(self) -> list[tuple[Nature, Ints]]:
        """What a certificate's checker must know, each with the states that it plays in."""
        states = np.arange(self.model.state_count)
        return [(self if self.kind else self._by_constraints, states)]

    def describe(self, states: Ints) -> SetDescription:
        return SetDescription(self.kind, states, self.coupled, self.parameters())

    @cached_property
    def descriptions(self) -> list[SetDescription]:
        return [part.describe(states) for part, states in self.parts()]

    def all_multipliers(self, gain: Callable[[], Floats]) -> list[Floats]:
        return [part.multipliers(gain, states) for part, states in self.parts()]

    def all_witnesses(self, kernel: Floats) -> list[Floats]:
        return [part.witness(kernel, states) for part, states in self.parts()]

    @cached_property
    def _by_constraints(self) -> Nature:
        from rgu_opt.oracles.conic.nature import ConicNature

        return ConicNature(self.model, self.form, np.arange(self.model.state_count))

    def multipliers(self, gain: Callable[[], Floats], states: Ints) -> Floats:
        """Whatever the checker needs to bound gain . p in these states."""
        return np.empty(0)

    def witness(self, kernel: Floats, states: Ints) -> Floats:
        """Whatever the checker needs to see that a kernel is in the set in these states."""
        return np.empty(0)

    def sweep(
        self, loop: Callable[..., None], states: Ints, stage: StageGame, *arguments: Any
    ) -> None:
        """Call `loop(states, work, stage, *arguments)`, on several threads if that pays."""
        model = self.model

        def run(part: Ints) -> None:
            entries, actions = model.most_entries, model.most_actions
            work = Workspace(
                np.empty((4, entries)),
                np.empty(entries, dtype=np.int64),
                np.empty((6, actions)),
                np.empty((3, actions), dtype=np.int64),
                np.empty(self.matrix_room),
            )
            loop(part, work, stage, *arguments)

        work = 0 if stage.feedback else model.entry_count * len(states) // model.state_count
        on_threads(run, [states[own] for own in shares(len(states), work)])


class AmbiguitySet(ABC):
    """The kernels that nature may choose from. Subclasses are frozen dataclasses."""

    _by_constraints = False  # True: it has no compiled loops

    def _holds_nominal(self) -> bool:
        """True: the table's kernel is in the set by definition."""
        return False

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
        from rgu_opt.sets.per_state import Intersection

        return Intersection.of(self, other)

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        """Each state's constraints, for a combination of sets."""
        return self._nature(model).form

    def _spare(self, model: Model, every: bool) -> Ints:
        """Per row, how many unlisted successors a worst kernel may need (`every`: may reach)."""
        wanted = model.state_count if self._settings()["support"] == "all" else 0
        return np.minimum(wanted, wanted if every else self._spare_needed(model))

    def _spare_needed(self, model: Model) -> Any:
        return model.state_count


def bind(ambiguity: AmbiguitySet, model: Model, every_successor: bool = False) -> Nature:
    """With `every_successor`, full support is spelt out, as constraint forms need it to be."""
    spare = np.broadcast_to(ambiguity._spare(model, every_successor), model.row_count)
    return ambiguity._nature(widened(model, spare) if spare.any() else model)


def described(settings: dict[str, Any]) -> str:
    details = (
        f"{k} {v}" for k, v in settings.items() if k not in ("set", "rectangular", "support")
    )
    shape = f"{settings['rectangular']}-rectangular", f"support {settings['support']}"
    return ", ".join((settings["set"], *details, *shape))


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = suggestion("", choices)
        raise InputError(f"{name} cannot be {value!r}. {hint}")


def check_shape(rectangular: object, support: object) -> None:
    if isinstance(rectangular, float):
        raise InputError(
            f'rectangular cannot be {rectangular}. Write "s" or "sa". If that is a radius, use a '
            "ball such as Linf."
        )
    check_choice("rectangular", rectangular, ("s", "sa"))
    check_choice("support", support, ("listed", "all"))
