"""Nature who sets a few parameters once, for all states. `model/region.py` defines the kernels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.region import (
    BAND,
    KL_BALL,
    L2_BALL,
    LIKELIHOOD_BALL,
    Region,
    RegionPart,
    part_uses,
)
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.compiled.nature import played_share, sweep
from rgu_opt.oracles.compiled.region import highest_points, region_workspace
from rgu_opt.oracles.compiled.statewise import (
    Directions,
    RoundingSizes,
    StatewiseWorkspace,
    respond_by_state,
)
from rgu_opt.oracles.nature import Multipliers, Nature, RectangularNature
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.policies.parameterisation import Parameterisation
from rgu_opt.support.arrays import (
    EPSILON,
    Bools,
    Floats,
    Ints,
    frozen,
    maxima,
    spread,
    sums,
)
from rgu_opt.support.errors import InternalError

_NUMBERS_AT_ONCE = 2_000_000


class SharedParameters(Parameterisation):
    """The kernel as a function of a few parameters, which lie in a region."""

    model: Model
    region: Region
    names: Labels

    @property
    @abstractmethod
    def fixed_rows(self) -> Bools:
        """The rows that no parameter moves."""

    @abstractmethod
    def slopes_by_state(self, gain: Floats, point: Floats) -> Floats:
        """Near the point, each state's gain . P(t) is a constant plus its slopes . t."""

    @abstractmethod
    def on_box(self, region: Region) -> tuple[AffineParameters, Region]:
        """Affine kernels that hold all those of a part of the region, and the region of theirs."""

    @abstractmethod
    def chance_ranges(self) -> tuple[Floats, Floats]:
        """Ends that hold each entry's probability."""

    @abstractmethod
    def description(self, states: Ints) -> SetDescription:
        """All that the checker and the hash know of the set."""

    def curvature(self, gain: Floats, region: Region) -> Floats:
        """About what `on_box` overstates gain . P by, for the width of each parameter."""
        return np.zeros(len(region.center))

    def values_at(self, point: Floats) -> Floats:
        """The point in the user's units."""
        return point


class AffineParameters(SharedParameters):
    """The kernel as an affine function of the parameters, which lie in a region."""

    def __init__(
        self,
        model: Model,
        directions: Any,
        region: Region,
        names: Labels,
        project: Callable[[Floats], Floats],
    ) -> None:
        """`directions` is sparse, (parameters, entries). `project` is onto the region."""
        self.model, self.region, self.names, self._project = model, region, names, project
        listed = sparse.csc_array(directions)
        listed.eliminate_zeros()
        self.directions, self.amount = listed, listed.data
        self.parameter = listed.indices.astype(np.int64)
        self.entry = np.repeat(np.arange(model.entry_count), np.diff(listed.indptr))
        self.start = project(region.center)
        ends = highest_points(region, np.outer((1, -1), np.cos(np.arange(len(names)))))
        self.stride = float(np.linalg.norm(ends[0] - ends[1])) / 2

    @cached_property
    def terms(self) -> Directions:
        model, count = self.model, len(self.region.balls)
        state = model.entry_state[self.entry]
        uses = part_uses(self.region, state, self.parameter, model.state_count)[0]
        use_start = np.searchsorted(uses, np.arange(model.state_count + 1) * count)
        term_start = self.directions.indptr.astype(np.int64)
        return Directions(
            term_start, self.parameter, self.amount, model.probability, use_start, uses % count
        )

    def probabilities(self, parameters: Floats) -> Floats:
        moved, start = parameters @ self.directions, self.model.row_start
        left = 1 - sums(moved, start)
        if (left := np.where(np.abs(left) < 1e-9, 0.0, left)).any():
            moved += spread(left, start) * self.model.probability
        np.maximum(moved, 0.0, out=moved)
        return moved / spread(sums(moved, start), start)

    def _centred(self, gain: Floats) -> Floats:
        start = self.model.row_start
        return gain - spread(sums(self.model.probability * gain, start), start)

    def pull_back(self, parameters: Floats, gradient: Floats) -> Floats:
        slopes, start = self.directions @ self._centred(gradient), self.region.start
        return slopes - spread(sums(slopes, start) / np.diff(start), start) * self.region.is_law

    def project(self, parameters: Floats) -> Floats:
        return self._project(parameters)

    def slopes_by_state(self, gain: Floats, point: Floats) -> Floats:
        count, states = len(self.names), self.model.state_count
        place = self.model.entry_state[self.entry] * count + self.parameter
        terms = self.amount * self._centred(gain)[self.entry]
        return np.bincount(place, terms, states * count).reshape(states, count)

    def on_box(self, region: Region) -> tuple[AffineParameters, Region]:
        return self, region

    def chance_ranges(self) -> tuple[Floats, Floats]:
        lower, upper = np.tile(self.probabilities(self.start), (2, 1))
        size = _NUMBERS_AT_ONCE // len(self.start) + 1
        for first in range(0, self.model.entry_count, size):
            columns = slice(first, first + size)
            slopes, place = np.unique(
                self.directions[:, columns].T.toarray(), axis=0, return_inverse=True
            )
            for ends, side in (lower, -1), (upper, 1):
                moved = highest_points(self.region, side * slopes) - self.start
                ends[columns] += (moved * slopes).sum(axis=1)[place.ravel()]
        return lower, upper

    def description(self, states: Ints) -> SetDescription:
        return self.described(AffineNature.kind, self.region, states)

    @cached_property
    def fixed_rows(self) -> Bools:
        model, free = self.model, list[Bools]()
        for part in self.region.parts:
            wide = (part.upper - part.lower > 1e-14) & (part.budget > 0 or not part.has_distance)
            free.append(wide | np.r_[False, wide[:-1]] if part.ball == BAND else wide)
        moves = np.concatenate(free)[self.parameter]
        moving = np.bincount(model.entry_row[self.entry], moves, model.row_count)
        return (moving == 0) | (np.diff(model.row_start) == 1)

    def described(self, kind: str, region: Region, states: Ints) -> SetDescription:
        arrays = [self.parameter, self.entry, self.amount, *region.as_arrays()]
        return SetDescription(kind, states, True, arrays, precision=1e-9)


class AffineNature(Nature):
    """Nature who sets shared parameters. `within` gives the rectangular set that bounds her."""

    kind = "shared"

    def __init__(self, parameters: SharedParameters, first_arrays: Sequence[Floats] = ()) -> None:
        """`first_arrays` are what release 0.1.0 hashed."""
        super().__init__(parameters.model, parameters.probabilities(parameters.start))
        self.parameters, self._first_arrays = parameters, list(first_arrays)

    def parameterisation(self) -> Parameterisation:
        return self.parameters

    def fixed_rows(self) -> Bools:
        return self.parameters.fixed_rows

    def arrays(self) -> list[Floats]:
        return self._first_arrays

    def describe(self, states: Ints) -> SetDescription:
        return self.parameters.description(states)

    def within(self, region: Region) -> StatewiseNature:
        return StatewiseNature(*self.parameters.on_box(region), self.center)


class StatewiseNature(RectangularNature):
    """Each state sets the parameters anew, within a part of the region. Her worst case bounds that
    of the nature who must set them once. She only responds: no policy is chosen against her.
    """

    kind = "shared"
    coupled = only_responds = True

    def __init__(self, parameters: AffineParameters, region: Region, center: Floats) -> None:
        super().__init__(parameters.model, center)
        self._parameters, self.region, self.precision = parameters, region, 64 * EPSILON
        parts = region.parts
        self._effort = max(map(_effort_in, parts))
        self._sizes = RoundingSizes(
            4 * (self.model.most_entries + len(region.center) + 16) * EPSILON,
            np.concatenate([part.reach for part in parts]),
            np.array([1 + part.reach.sum() for part in parts]),
            np.array([part.distance_size for part in parts]),
        )

    def _workspace(self) -> StatewiseWorkspace:
        slopes, point = np.empty((2, len(self.region.center)))
        return StatewiseWorkspace(slopes, point, region_workspace(self.region))

    def respond(
        self, stage: StageGame, states: Ints, policy: Floats, response: Response
    ) -> Multipliers:
        terms = self._parameters.terms
        duals = np.empty(2 * len(terms.part))
        given = terms, self.region, self._sizes, policy, response, duals
        sweep(
            respond_by_state,
            self._workspace,
            states,
            stage,
            *given,
            effort=self._effort * played_share(policy),
        )
        return [duals] if len(states) == self.model.state_count else None

    def multipliers(self, gain: Callable[[], Floats], states: Ints) -> Floats:
        model, paid = self.model, frozen(gain())
        by_row, by_state = np.zeros(model.row_count), np.zeros((3, model.state_count))
        layout = model.state_start, model.row_start, model.successor, self.center
        stage = StageGame(*layout, frozen(0 * by_row), paid, by_state[0])
        response = Response(np.empty(len(paid)), by_row > 0, by_row, by_state[1], by_state[2])
        played = frozen(1.0 * (maxima(np.abs(paid), model.row_start) > 0))
        found = self.respond(stage, np.arange(model.state_count), played, response)
        assert found is not None
        return found[0]

    def describe(self, states: Ints) -> SetDescription:
        return self._parameters.described(self.kind, self.region, states)

    def fixed_rows(self) -> Bools:
        return np.zeros(self.model.row_count, dtype=bool)

    def _only_responds(self, *_: object) -> NoReturn:
        raise InternalError("a policy was optimised against a bound on its own worst case")

    update = form = project = _only_responds  # type: ignore[assignment]


def _effort_in(part: RegionPart) -> float:
    """The work of maximising over it, against that of a closed form."""
    boxed = part.lower.any() or (part.upper < 1).any()
    if part.ball == BAND or (part.ball == LIKELIHOOD_BALL and not boxed):
        return 2.0
    return 150.0 if part.ball in (L2_BALL, KL_BALL, LIKELIHOOD_BALL) else 10.0
