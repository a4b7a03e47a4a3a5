"""One law of the noise, which holds in all states and for good."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import Noise, joined_draws
from rgu_opt.model.region import NO_BALL, Region, RegionPart
from rgu_opt.oracles.affine import AffineNature, AffineParameters
from rgu_opt.sets.affine import IntervalsAround
from rgu_opt.sets.ball import Ball
from rgu_opt.sets.band import Band
from rgu_opt.sets.base import AmbiguitySet, checked_set
from rgu_opt.sets.by_law import ByLaw, can_choose_by_law
from rgu_opt.sets.interval import Interval
from rgu_opt.sets.l1 import L1
from rgu_opt.sets.l2 import L2
from rgu_opt.sets.laws import LawRegion, law_region, noise_of
from rgu_opt.sets.linf import Linf
from rgu_opt.sets.models import scenario_kernels, scenario_names
from rgu_opt.sets.scenarios import Scenarios
from rgu_opt.support.arrays import Floats, onto_simplices
from rgu_opt.support.errors import InputError, located

MOST_LAWS = 1000


@dataclass(frozen=True, eq=False)
class Shared(AmbiguitySet):
    """One law of the model's noise holds in all states and periods. It lies in the set `around`.

    That is `L1`, `L2`, `Linf`, `KL`, `Likelihood` or `Contamination` with one radius, around the
    nominal law, or a `Band`. An `L1`'s weights are by draw. `Interval()` takes each draw's bounds
    from the table. The model is from dynamics with a `noise`, or from a table with a `noise`
    column. If the noise has several laws, each lies in such a set, and holds wherever it is used.

    `Shared(Scenarios())` needs no noise: one mixture of the table's scenarios holds everywhere.
    """

    around: AmbiguitySet

    def __post_init__(self) -> None:
        around = checked_set(self.around)
        if not isinstance(around, Ball | Band | Interval | Scenarios):
            raise InputError(
                "Shared takes one of L1, L2, Linf, KL, Likelihood, Band, Contamination, Interval "
                "and Scenarios, as in Shared(L1(0.2))."
            )
        if isinstance(getattr(around, "radius", None), Iterable):
            raise InputError("one law has one radius. Give a number, as in Shared(L1(0.2)).")
        if isinstance(getattr(around, "weights", None), str):
            raise InputError("the weights of a shared set are by draw. Give a mapping or a list.")
        if around._settings()["support"] != "listed":
            raise InputError(
                "a shared law keeps to the noise's draws. List more of them at a chance of 0, "
                'and use support = "listed".'
            )

    def _sets_for(self, noise: Noise) -> Sequence[AmbiguitySet | None]:
        """The set of each of the noise's laws. None for one that is known."""
        return [self.around] * len(noise.laws)

    def _resized(self, resized: Callable[[AmbiguitySet], AmbiguitySet]) -> Shared:
        return Shared(resized(self.around))

    def _nature(self, model: Model) -> AffineNature:
        if isinstance(self.around, Scenarios):
            return _mixture_of_scenarios(model)
        noise, regions = noise_of(model), dict[int, LawRegion]()
        sets = self._sets_for(noise)
        if sum(ambiguity is not None for ambiguity in sets) > MOST_LAWS:
            raise InputError(
                f"the noise has {len(sets):,} different laws, and a shared set takes "
                f"{MOST_LAWS:,}. Let step work out the outcome from a draw with fewer laws, or use "
                "a set that is not shared."
            )
        for place, around in enumerate(sets):
            with located(noise.laws[place].name):
                if around is not None and (found := law_region(around, noise, place)) is not None:
                    regions[place] = found
        if not regions:
            raise InputError(
                "no period of the horizon has a law of this set. Lengthen the horizon."
            )
        draws = np.concatenate(
            [noise.start[place] + region.draws for place, region in regions.items()]
        )
        outcomes = sparse.csr_array(model.sparse_per_entry(_outcomes, 0.0))[draws]
        every, region = (
            joined_draws(noise.laws),
            Region.of(*(region.part for region in regions.values())),
        )
        names = Labels("draw", [every[draw] for draw in draws])
        project = partial(_onto_each, region, [region.project for region in regions.values()])
        return AffineNature(AffineParameters(model, outcomes, region, names, project))

    def _settings(self) -> dict[str, Any]:
        return self.around._settings() | {"shared": True, "rectangular": "non"}

    def _state_by_state(self, model: Model) -> AmbiguitySet:
        """Draws with the same outcome add their changes up. That cannot lengthen an L1 distance or
        a divergence, but it can lengthen the largest change and the Euclidean one.
        """
        around = self.around
        if isinstance(around, Scenarios):
            return around
        sets = self._sets_for(noise := noise_of(model))
        alike = all(ambiguity is around for ambiguity in sets)
        if isinstance(around, Band) and alike and noise.share is None:
            return around
        if not alike:
            return ByLaw(tuple(sets)) if can_choose_by_law(sets, noise) else IntervalsAround(self)
        if isinstance(around, L1):  # weights by draw say nothing of the next states
            return L1(around.radius, "sa") if around.weights is None else IntervalsAround(self)
        if not isinstance(around, Ball):
            return IntervalsAround(self)
        merged = isinstance(around, L2 | Linf) and any(map(_merges_draws, model.distinct_stages))
        return IntervalsAround(self) if merged else replace(around, rectangular="sa")


def _outcomes(model: Model) -> Any:
    assert model.noise is not None
    return model.noise.outcomes(model.entry_count)


def _merges_draws(model: Model) -> bool:
    return model.noise is not None and np.bincount(model.noise.entry).max() > 1


def _mixture_of_scenarios(model: Model) -> AffineNature:
    names = scenario_names(model, "a shared mixture of scenarios")
    none, whole = np.zeros(len(names)), np.ones(len(names))
    region = Region.of(RegionPart(whole / len(names), none, whole, whole, 0.0, NO_BALL, True))
    project = partial(onto_simplices, start=region.start)
    return AffineNature(AffineParameters(model, scenario_kernels(model), region, names, project))


def _onto_each(region: Region, projections: list[Any], point: Floats) -> Floats:
    each = zip(projections, region.spans, strict=True)
    return np.concatenate([project(point[columns]) for project, columns in each])


def with_each_set(shared: Shared, change: Callable[[AmbiguitySet], AmbiguitySet]) -> Shared:
    """Return the shared set with this change to the set of each law."""
    return shared._resized(change)
