"""Nature is an ambiguity set on one model.

Every nature has kernels to choose from, so a policy can be scored against it, and scoring supplies
a bad kernel. A rectangular nature also chooses in each state separately. Only then is there a
Bellman operator, and with it dynamic programming.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.model.risk import WORST_CASE
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.stage import Response, StageGame, VectorisedUpdate
from rgu_opt.policies.parameterisation import Parameterisation, centred
from rgu_opt.support.arrays import EPSILON, Bools, Floats, Ints, frozen
from rgu_opt.support.errors import InputError
from rgu_opt.support.threads import copied

# Per part of a set: the dual values behind a response's upper bounds. None if no part needs any.
Multipliers = list[Floats] | None


class Nature(ABC):
    """What the solvers and the checker may ask of any set, once it is bound to a model."""

    kind: str  # its name in the checker's `DEFINITIONS`
    coupled = False  # True: the rows of a state share one budget
    rectangular = False
    risks = WORST_CASE, WORST_CASE  # of the objective, and of the constraints

    def __init__(self, model: Model, center: Floats | None = None) -> None:
        self.model = model
        self.center = model.probability if center is None else frozen(center)  # in the set
        # How far, in the L1 norm, a returned row may lie from the set.
        self.precision = 4 * EPSILON

    @abstractmethod
    def fixed_rows(self) -> Bools:
        """The rows that are the same in every kernel of the set."""

    def can_move(self) -> bool:
        return not self.fixed_rows().all()

    def surely_fixed_rows(self) -> Bools:
        """Where `fixed_rows` is a numerical judgement, the part of it that a proof may use."""
        return self.fixed_rows()

    def arrays(self) -> list[Floats]:
        """The numbers that define the set, beyond the nominal kernel."""
        return []

    def describe(self, states: Ints) -> SetDescription:
        return SetDescription(self.kind, states, self.coupled, self.arrays())

    @cached_property
    def descriptions(self) -> list[SetDescription]:
        """All that the checker and the hash know of the set."""
        return [self.describe(np.arange(self.model.state_count))]

    def as_rectangular(self) -> RectangularNature:
        raise InputError(
            "this set ties the states together, so it cannot be combined with other sets or "
            "split by state. Use it alone."
        )


class RectangularNature(Nature):
    """Nature who chooses anew in each state, so that she has a Bellman step."""

    rectangular = True
    compiled = False  # True: its sweeps are cheap, and honour `StageGame.feedback`
    # True: where an update plays one action, its value is that action's worst case, to rounding.
    exact_if_pure = False
    only_responds = False  # True: it has no `update`, `form` or `project`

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
    def form(self, state: int) -> ConeForm:
        """The state's set, as conic constraints."""

    @abstractmethod
    def project(self, point: Floats) -> Floats:
        """The kernel of the set that is nearest to `point`, which has a number per entry."""

    def as_rectangular(self) -> RectangularNature:
        return self

    def parameterisation(self) -> Parameterisation:
        """Its kernels as a function of parameters, for gradient ascent."""
        return DirectKernel(self)

    def row_by_row(self) -> RectangularNature | None:
        """The set in which each row does all that it can do here, whatever the others do.

        A deterministic policy cannot tell the two apart. None if it is not known.
        """
        return None

    def vectorised(self) -> VectorisedUpdate | None:
        """An update across many states at once, if it has one. Making it costs several updates."""
        return None

    def working_kernel(self, kernel: Floats) -> Floats:
        """A copy for sweeps to write in."""
        return copied(kernel)

    def parts(self) -> list[tuple[RectangularNature, Ints]]:
        """The sets that it is made of, each with the states that it plays in."""
        return [(self, np.arange(self.model.state_count))]

    @cached_property
    def descriptions(self) -> list[SetDescription]:
        return [part.describe(states) for part, states in self.parts()]

    def multipliers(self, gain: Callable[[], Floats], states: Ints) -> Floats:
        """Whatever the checker needs to bound gain . p in these states."""
        return np.empty(0)

    def witness(self, kernel: Floats, states: Ints) -> Floats:
        """Whatever the checker needs to see that a kernel is in the set in these states."""
        return np.empty(0)

    def all_multipliers(self, gain: Callable[[], Floats]) -> list[Floats]:
        return [part.multipliers(gain, states) for part, states in self.parts()]

    def all_witnesses(self, kernel: Floats) -> list[Floats]:
        return [part.witness(kernel, states) for part, states in self.parts()]


class DirectKernel(Parameterisation):
    """The parameters are the probabilities themselves."""

    def __init__(self, nature: RectangularNature) -> None:
        self._nature, self.start = nature, np.array(nature.center)
        far = nature.project(self.start + np.random.default_rng(0).normal(size=len(self.start)))
        self.stride = float(np.linalg.norm(far - self.start))

    def probabilities(self, parameters: Floats) -> Floats:
        return parameters

    def pull_back(self, parameters: Floats, gradient: Floats) -> Floats:
        return centred(gradient, self._nature.model.row_start)

    def project(self, parameters: Floats) -> Floats:
        return self._nature.project(parameters)
