"""Any set as a set of laws of a model's noise, which `Shared` or each row can choose from."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rgu_opt.model.checks import SUM_TOLERANCE, between_bounds, checked_bounds
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import Noise, NoiseLaw, joined_draws
from rgu_opt.model.region import (
    BAND,
    KL_BALL,
    L1_BALL,
    L2_BALL,
    LIKELIHOOD_BALL,
    NO_BALL,
    RegionPart,
)
from rgu_opt.oracles.compiled.band import NO_BAND, BandNature, Bands, nearest_law_in_band
from rgu_opt.oracles.compiled.box import BoxNature
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.reductions.draws import draw_order, numeric_order
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.linf import Linf
from rgu_opt.support.arrays import EPSILON, Floats, Ints, frozen, offsets
from rgu_opt.support.errors import InputError, warn

_BALLS = {
    "l1": L1_BALL,
    "weighted l1": L1_BALL,
    "l2": L2_BALL,
    "kl": KL_BALL,
    "likelihood": LIKELIHOOD_BALL,
}


class SetOfLaws(AmbiguitySet):
    """A set that speaks of the order of a noise's draws, and so has no meaning for next states."""

    @abstractmethod
    def _region_of(self, law: NoiseLaw, masses: dict[str, Floats]) -> RegionPart:
        """Its parameters are the draws in their numeric order."""

    @abstractmethod
    def _is_one_law(self) -> bool:
        """True: it holds the nominal law alone."""


class LawRegion(NamedTuple):
    """A set of one law's chances, with the draw that each parameter is, and its projection."""

    part: RegionPart
    draws: Ints
    project: Callable[[Floats], Floats]


def user_models(model: Model) -> list[Model]:
    """List the models that this one's states are copies of, or else its own periods' models."""
    if model.origin is None:
        return [model]
    return [stated for source in model.origin.models for stated in user_models(source)]


def noise_of(model: Model) -> Noise:
    """Return the model's noise, with each law as the periods that use it have it."""
    noises = [stage.noise for each in user_models(model) for stage in each.stages or [each]]
    if noises[0] is None or any(noise is None for noise in noises):
        raise InputError(
            f"{model.original.source or 'the model'} has no noise that states share. Give "
            "from_dynamics a noise, or name the table's column of draws: "
            'noise = "demand" (--noise demand).'
        )
    first, masses = noises[0], {}
    for name in first.masses:
        each = np.array([noise.masses[name] for noise in noises if noise is not None])
        masses[name] = each[np.isnan(each).argmin(axis=0), np.arange(each.shape[1])]
        if (apart := np.nan_to_num(np.abs(each - masses[name])).max(axis=0)).max() > 1e-6:
            draw = joined_draws(first.laws)[apart.argmax()]
            raise InputError(
                f"the {name} of the draw {draw!r} differs between periods, so no one law holds in "
                "all. Give every period the same, name the column that says which law holds "
                "(law), or use a set that is not shared."
            )
    return first._replace(masses=masses)


def law_region(around: AmbiguitySet, noise: Noise, place: int) -> LawRegion | None:
    """Bind a set to one of the noise's laws. Return None if that law cannot change."""
    law, masses = noise.laws[place], noise.masses_of(place)
    if any(np.isnan(mass).any() for mass in masses.values()):  # no period has it
        return None
    if isinstance(around, SetOfLaws):
        part, order = around._region_of(law, masses), numeric_order(law)
        assert order is not None
        if around._is_one_law():
            return law_region(Linf(0), noise, place)
        cumulative = part.center.cumsum()
        if np.abs(cumulative - cumulative.clip(part.lower, part.upper)).max() > SUM_TOLERANCE:
            warn("the nominal law lies outside the band, so the guarantee does not cover it.")
        return LawRegion(part, order, partial(nearest_law_in_band, part.lower, part.upper))
    nature = around._nature(_model_of_one_draw(law.draws, masses)).as_rectangular()
    return LawRegion(
        _first_row_region(nature), np.arange(len(law.draws)), partial(_onto_first_row, nature)
    )


def row_laws(model: Model) -> Ints:
    """Return the place of each row's law, or -1 where the row does not depend on the noise."""
    if model.origin is not None:
        return model.origin.per_row(row_laws, -1)
    laws = np.full(model.row_count, -1)
    if (noise := model.noise) is not None:
        laws[model.entry_row[noise.entry]] = np.searchsorted(noise.start, noise.draw, "right") - 1
    return laws


def check_entry_per_draw(model: Model) -> None:
    """Refuse a model that has not been through `EntryPerDraw`, as in a combination of sets."""
    for stated in user_models(model):
        if (noise := stated.noise) is not None:
            first = np.repeat(noise.start[:-1], np.diff(noise.start))
            place = (np.argsort(draw_order(noise)) - first)[noise.draw]
            if (stated.row_start[stated.entry_row[noise.entry]] + place != noise.entry).any():
                raise InputError(
                    "a set of the noise's law cannot be combined with other sets, or split by "
                    "state. Use it alone."
                )


def band_nature(model: Model, sets: Sequence[AmbiguitySet | None]) -> BandNature:
    """Return nature who chooses each row's law within a band. There is a set for each law."""
    noise, first, parts = noise_of(model), np.full(len(sets) + 1, NO_BAND), list[RegionPart]()
    check_entry_per_draw(model)
    for place, around in enumerate(sets):
        found = None if around is None else law_region(around, noise, place)
        if found is not None and found.part.ball == BAND:
            first[place] = sum(len(part.center) for part in parts)
            parts.append(found.part)
    lower, upper = (np.concatenate([[], *(part[k] for part in parts)]) for k in (1, 2))
    cumulative = np.concatenate([[], *(part.center.cumsum() for part in parts)])
    inside = np.allclose(cumulative, cumulative.clip(lower, upper), 0, 4 * EPSILON)
    bands = Bands(frozen(first[row_laws(model)]), frozen(lower), frozen(upper))
    return BandNature(model, bands, inside)


def _model_of_one_draw(draws: Labels, given: dict[str, Floats]) -> Model:
    """Its states are the draws, and its first row is their law. So any set on it is one of laws."""
    count = len(draws)
    row_start = offsets(np.r_[count, np.ones(count - 1, dtype=np.int64)])
    masses = {name: np.r_[values, np.ones(count - 1)] for name, values in given.items()}
    lower = upper = None
    if "lower" in masses:
        lower, upper = checked_bounds(
            masses["lower"], masses["upper"], row_start, lambda _: "the noise"
        )
        masses.setdefault("probability", between_bounds(lower, upper, row_start))
    return Model(
        states=draws,
        actions=Labels("action", ["(draw)"]),
        state_start=np.arange(count + 1),
        row_start=row_start,
        row_action=np.zeros(count, dtype=np.int64),
        successor=np.r_[0:count, 1:count].astype(np.int32),
        probability=masses["probability"],
        signals={},
        discount=0.5,
        initial=np.eye(1, count)[0],
        initial_stated=True,
        terminal=np.arange(count) > 0,
        lower=lower,
        upper=upper,
    )


def _onto_first_row(nature: RectangularNature, point: Floats) -> Floats:
    return nature.project(np.r_[point, np.ones(len(point) - 1)])[: len(point)]


def _first_row_region(nature: RectangularNature) -> RegionPart:
    count = nature.model.state_count
    center, weights, budget, ball = np.array(nature.center[:count]), np.ones(count), 0.0, NO_BALL
    if isinstance(nature, BoxNature):
        lower, upper = (bound[:count] for bound in nature.bounds())
    elif (budget := min(float(nature.arrays()[0][0]), 1e100)) == 0:
        lower = upper = center
    else:
        ball, lower, upper = _BALLS[nature.kind], 0 * center, np.ones(count)
        weights = np.array(nature.arrays()[1][:count]) if len(nature.arrays()) > 1 else weights
        upper = upper * (center > 0) if ball == KL_BALL else upper
        if ball != LIKELIHOOD_BALL:  # which no finite radius exhausts
            budget = min(budget**2 if ball == L2_BALL else budget, 2e3 * weights.max())
    # The bounds are rounded outwards, so that some law within them sums to exactly 1.
    slack = (count + 4) * EPSILON
    lower, upper = lower * (1 - slack), np.minimum(upper * (1 + slack), 1.0)
    return RegionPart(center, lower, upper, weights, budget, ball, True)
