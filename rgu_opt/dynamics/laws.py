"""The law of a step's noise: a mapping, a scipy distribution, or observed frequencies."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.dynamics.empirical import Empirical
from rgu_opt.model import checks
from rgu_opt.model.formula import Formula, ParameterError, nominal_of, numbers_or_formulas
from rgu_opt.model.formulas import ranges_of
from rgu_opt.model.identity import identity, is_mapping, plain
from rgu_opt.support.arrays import Floats
from rgu_opt.support.errors import InputError

TAIL = 1e-9  # the most that is cut from each end of a law with too many values
MOST_DRAWS = 100_000
_MOST_KEPT = 10_000  # laws that are remembered by their object, so that each is checked once


class Law(NamedTuple):
    """The draws of a noise, their chances, and the chance that truncation has cut off."""

    draws: list[Any]
    chances: Floats
    lost: float = 0.0  # the chance of the draws that were cut off
    observations: int | None = None  # of an `Empirical`
    formulas: Any = None  # the chances as objects, if they depend on parameters

    @property
    def stated_chances(self) -> Any:
        return self.chances if self.formulas is None else self.formulas


def law_of(given: Any) -> Law:
    """Read a noise in any form that users may give, and check its chances."""
    if is_mapping(given):
        draws, chances, lost = (
            [draw for draw, _ in given.items()],
            [p for _, p in given.items()],
            0.0,
        )
    elif _has_parameters(given):
        draws, chances, lost = _from_formulas(given)
    elif hasattr(given, "support") and hasattr(given, "cdf"):
        draws, chances, lost = _from_scipy(given)
    else:
        raise InputError(
            f"the noise cannot be of type {type(given).__name__}. Give {{draw: chance}}, a "
            "discrete "
            "scipy distribution, or Empirical(observations)."
        )
    _check_count(len(draws))
    formulas = None
    if isinstance(chances, list) and any(isinstance(chance, Formula) for chance in chances):
        formulas, chances = numbers_or_formulas(chances), list(map(nominal_of, chances))
    masses = checks.float_array(chances, "the noise's chances").ravel()
    masses = checks.checked_masses(masses, "the chance", lambda k: f"the noise's draw {draws[k]!r}")
    if not abs(masses.sum() - 1) <= checks.SUM_TOLERANCE or len(masses) != len(draws):
        raise InputError(f"the noise's chances sum to {masses.sum():.9g}. Make them sum to 1.")
    count = given.observations if isinstance(given, Empirical) else None
    return Law(list(map(plain, draws)), masses / masses.sum(), lost, count, formulas)


def _check_count(count: float) -> None:
    if not count <= MOST_DRAWS:
        raise InputError(f"the noise has over {MOST_DRAWS:,} values. Group them: {{draw: chance}}.")


def _has_parameters(law: Any) -> bool:
    given = *getattr(law, "args", ()), *getattr(law, "kwds", {}).values()
    return any(isinstance(chance, Formula) for chance in given)


def _from_formulas(law: Any) -> tuple[list[Any], list[Any], float]:
    """scipy cannot compute with a parameter, so a few usual laws are written out."""
    name, given = law.dist.name, [*law.args, *law.kwds.values()]
    others, last = given[:-1], given[-1]
    if (name, len(others)) in (("binom", 1), ("bernoulli", 0)) and "n" not in list(law.kwds)[1:]:
        count = int(others[0]) if others else 1
        draws = list(range(count + 1))
        return (
            draws,
            [math.comb(count, k) * last**k * (1 - last) ** (count - k) for k in draws],
            0.0,
        )
    if (name, others) != ("poisson", []):
        raise InputError(
            f"scipy's {name} cannot take a Parameter here. Write the chances out, as "
            "{draw: formula}. Only poisson, binom and bernoulli take one directly."
        )
    widest = law.dist(ranges_of(np.array([last], dtype=object), 0.0, lambda _: "the mean")[1][0])
    _check_count(size := widest.isf(TAIL) + 1)
    draws, log = list(range(int(size))), np.log(last)
    chances = [np.exp(k * log - last - math.lgamma(k + 1)) for k in draws]
    return draws, chances, float(widest.sf(size - 1))


def _without_shift(law: Any) -> tuple[Any, Any]:
    """A frozen law without its `loc`, and that. scipy finds no mass at 1.1 - 0.1."""
    if not hasattr(law, "dist"):
        return law, 0
    count, named = law.dist.numargs, dict(law.kwds)
    shift = named.pop("loc", (*law.args[count:], 0)[0])
    if not hasattr(law.dist, "pmf") or np.ndim(shift):
        return law, 0
    return law.dist(*law.args[:count], **named), int(shift) if shift % 1 == 0 else shift


def _from_scipy(given: Any) -> tuple[list[Any], Any, float]:
    law, shift = _without_shift(given)
    if hasattr(listed := getattr(law, "dist", law), "xk"):
        return (listed.xk + shift).tolist(), listed.pk, 0.0
    try:
        low, high = map(float, law.support())
        quantile = getattr(law, "ppf", None) or law.icdf
        discrete = hasattr(law, "pmf") and law.pmf(median := float(quantile(0.5))) > 0
    except (TypeError, ValueError):
        raise InputError(
            "the noise needs one number for each parameter, as in poisson(5)."
        ) from None
    if not discrete:
        raise InputError(
            "the noise must be a discrete law with valid parameters. Round a continuous one, as in "
            "{k: law.cdf(k + 0.5) - law.cdf(k - 0.5) for k in range(...)}."
        )
    first, last = low, high
    if not high - low < MOST_DRAWS:
        # The search for a quantile may never end in a heavy tail, so the tails are weighed first.
        beyond = max(law.cdf(median - MOST_DRAWS), 1 - law.cdf(median + MOST_DRAWS))
        _check_count(0 if beyond <= TAIL else np.inf)
        last = float(quantile(1 - TAIL))
        if not last - low < MOST_DRAWS:
            first = float(quantile(TAIL))
    _check_count(last - first + 1)
    draws = first + np.arange(round(last - first) + 1)
    chances, draws = law.pmf(draws), draws.astype(int) if first.is_integer() else draws
    lost = max(1 - float(chances.sum()), 1e-16) if (first, last) != (low, high) else 0.0
    return (draws + shift).tolist(), chances, lost


class KnownLaws:
    """The distinct laws that a function returns. Each is one object, wherever it is used.

    Laws with the same draws and chances are one. But two `Empirical`s that the user keeps are
    estimates of two laws, even if their frequencies agree.
    """

    def __init__(self) -> None:
        self._by_content: dict[Any, Law] = {}
        self._kept: dict[int, tuple[Any, Any, Law]] = {}  # by id: the object, its content, its law

    def for_another_step(self) -> KnownLaws:
        """It knows the same objects, and takes no other law for one of these."""
        other = KnownLaws()
        other._kept = self._kept
        return other

    def known(self, given: Any) -> Law | None:
        """The law of an object that has been read before, and has not changed since."""
        kept = self._kept.get(id(given))
        try:
            if kept and (type(given) is not dict or given == kept[1]):
                return kept[2]
        except ParameterError:  # it has been refilled with other formulas
            pass
        return None

    def __call__(self, given: Any, ask_again: Callable[[], Any]) -> Law:
        if (known := self.known(given)) is not None:
            return known
        law = law_of(given)
        if law.formulas is None and not (law.observations and ask_again() is given):
            content = identity(tuple(law.draws)), law.chances.tobytes(), law.observations
            law = self._by_content.setdefault(content, law)
            if not (type(given) is dict or hasattr(given, "dist")):
                return law
            if len(self._kept) > _MOST_KEPT:
                for key in [k for k, law in self._kept.items() if not law[2].observations]:
                    del self._kept[key]
        self._kept[id(given)] = given, dict(given) if type(given) is dict else None, law
        return law
