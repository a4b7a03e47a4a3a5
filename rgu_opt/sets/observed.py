"""Confidence sets around the observed laws of a model's noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import Noise, NoiseLaw
from rgu_opt.oracles.nature import Nature
from rgu_opt.reductions.draws import numeric_order
from rgu_opt.sets.band import Band
from rgu_opt.sets.base import AmbiguitySet, Confidence, with_confidence
from rgu_opt.sets.confidence import intervals, l1_radii, likelihood_radii
from rgu_opt.sets.interval import Interval
from rgu_opt.sets.l1 import L1
from rgu_opt.sets.laws import noise_of
from rgu_opt.sets.likelihood import Likelihood
from rgu_opt.sets.shared import Shared
from rgu_opt.support.arrays import Floats
from rgu_opt.support.errors import InputError, warn

SetKind = Literal["band", "likelihood", "interval", "l1"]
_SAME_EMPIRICAL = "Give the same Empirical to from_dynamics, as its noise."


class ObservedLaw(NamedTuple):
    """A law, and the frequencies that its observations have."""

    law: NoiseLaw
    frequencies: Floats

    def is_of(self, noise: Noise, place: int) -> bool:
        other, chances = noise.laws[place], noise.masses_of(place).get("probability")
        alike = other.draws.texts == self.law.draws.texts and chances is not None
        counted = other.observations in (None, self.law.observations)
        return alike and counted and np.allclose(chances, self.frequencies, 0, 1e-9)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class _DrawIntervals(Interval):
    """Bounds on the chance of each draw."""

    lower: tuple[float, ...] = field(repr=False)
    upper: tuple[float, ...] = field(repr=False)

    def _nature(self, model: Model) -> Nature:
        others = np.ones(len(self.lower) - 1)
        bounds = np.r_[self.lower, others], np.r_[self.upper, others]
        return super()._nature(replace(model, lower=bounds[0], upper=bounds[1]))


@dataclass(frozen=True, eq=False, repr=False)
class AroundObservations(Shared):
    """Each of the `observed` laws has its own set. `around` is the first of them."""

    others: tuple[AmbiguitySet, ...] = ()
    observed: tuple[ObservedLaw, ...] = ()

    def _sets_for(self, noise: Noise) -> Sequence[AmbiguitySet | None]:
        known = list(zip(self.observed, (self.around, *self.others), strict=True))
        found = [
            next((ambiguity for seen, ambiguity in known if seen.is_of(noise, place)), None)
            for place in range(len(noise.laws))
        ]
        if len(known) == len(found) == 1 and found[0] is None:
            same_draws = noise.laws[0].draws.texts == self.observed[0].law.draws.texts
            if not (same_draws or isinstance(self.around, L1 | Likelihood)):
                raise InputError(f"this set bounds a noise that the model lacks. {_SAME_EMPIRICAL}")
            warn(
                "this set comes from other observations than the model's noise, so its "
                f"confidence does not hold. {_SAME_EMPIRICAL}"
            )
            return [self.around]
        if not any(found):
            raise InputError(f"this set bounds a noise that the model lacks. {_SAME_EMPIRICAL}")
        if any(
            counts is None and law.observations
            for counts, law in zip(found, noise.laws, strict=True)
        ):
            raise InputError(
                "the model uses other observations too, which this set does not cover. Use "
                "mdp.confidence_set(), which covers them all."
            )
        return found

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        return settings | ({"radius": "by law"} if self.others and "radius" in settings else {})

    def _resized(self, resized: Callable[[AmbiguitySet], AmbiguitySet]) -> Shared:
        return replace(self, around=resized(self.around), others=tuple(map(resized, self.others)))

    def __repr__(self) -> str:
        return f"Shared({', '.join(map(repr, (self.around, *self.others)))})"


def observed_laws(model: Model) -> list[ObservedLaw]:
    """List the model's laws that are an `Empirical`."""
    laws = model.noise.laws if model.noise else ()
    if not any(law.observations for law in laws):
        raise InputError(
            "the model uses no observations. Give from_dynamics an Empirical as its noise, or a "
            "function that returns one."
        )
    noise = noise_of(model)
    return [
        ObservedLaw(law, noise.masses_of(place)["probability"])
        for place, law in enumerate(laws)
        if law.observations
    ]


def confidence_set(observed: Sequence[ObservedLaw], level: float, kind: SetKind | None) -> Shared:
    """Return a set for each law. The exact kinds divide the chance of error among the laws."""
    risk = 1 - checks.checked_confidence(level)
    if kind is not None:
        checks.check_choice("set", kind, ("band", "likelihood", "interval", "l1"))
    exact = kind != "likelihood"
    first, *others = (_set_around(law, risk / len(observed) ** exact, kind) for law in observed)
    count, laws = sum(law.law.observations or 0 for law in observed), "law" + "s" * bool(others)
    promise = (
        f"the set holds the true {laws} at {100 * level:g}% confidence"
        if exact
        else f"each goal's true level is covered at about {100 * level:g}% confidence"
    )
    words = (
        f"From {count:,} observations: {promise}, provided that they are independent, and that "
        "the support lists every value that can occur."
    )
    shared = AroundObservations(first, tuple(others), tuple(observed))
    return with_confidence(shared, Confidence(level, exact, words))


def _set_around(observed: ObservedLaw, risk: float, kind: SetKind | None) -> AmbiguitySet:
    law, frequencies = observed
    size = np.full(len(frequencies), float(law.observations or 0))
    counts, order = np.rint(frequencies * size), numeric_order(law)
    if kind == "l1":
        return L1(float(l1_radii(size[:1], np.array([len(size)]), risk, True)[0]), "sa")
    if kind == "likelihood":
        return Likelihood(float(likelihood_radii(size[:1], risk)[0]), "sa")
    if kind == "interval" or (kind is None and order is None):
        lower, upper = intervals(counts, size, risk / len(size), True)
        return _DrawIntervals(lower=tuple(lower.tolist()), upper=tuple(upper.tolist()))
    if order is None:
        raise InputError(
            f"a band needs values that are numbers, and these are like {law.draws[0]!r}. Use "
            '"interval" or "likelihood".'
        )
    lower, upper = intervals(counts[order].cumsum(), size, risk / max(len(size) - 1, 1), True)
    return Band(lower=(*lower[:-1].tolist(), 1.0), upper=tuple(upper.tolist()))
