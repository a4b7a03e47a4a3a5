"""Observed draws of a noise, and sets that hold their true law."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rgu_opt.model.frames import as_pandas
from rgu_opt.model.identity import Numbering, is_missing, label_of
from rgu_opt.model.labels import Labels
from rgu_opt.model.noise import NoiseLaw
from rgu_opt.sets.observed import ObservedLaw, SetKind, confidence_set
from rgu_opt.sets.shared import Shared
from rgu_opt.support.errors import InputError, listing, warn


def plain_values(values: Any, name: str) -> list[Any]:
    """Read a list, an array, a Series or a frame as Python's own values, with none missing."""
    if not isinstance(values, Iterable) or isinstance(values, str | Mapping):
        raise InputError(f"the {name} must be a list of values, not {type(values).__name__}.")
    listed = as_pandas(values)
    if hasattr(listed, "itertuples"):  # one array would make each number a text, if any cell is
        listed = listed.itertuples(index=False, name=None)
    elif hasattr(listed, "to_numpy"):
        listed = listed.to_numpy().tolist()
    listed = (
        value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in listed
    )
    found = [tuple(value) if isinstance(value, list) else value for value in listed]
    for place, value in enumerate(found):
        if any(map(is_missing, value if type(value) is tuple else [value])):
            raise InputError(f"the {name} have a missing value at position {place}. Drop it.")
    return [
        int(value) if isinstance(value, float) and value.is_integer() else value for value in found
    ]


class Empirical(Mapping[Any, float]):
    """The share of the `observations` that each value has. It serves as a model's noise.

    `support` lists every value that can occur, and by default those that were seen. A value that
    was never seen has a chance of 0, which nature may raise.
    """

    def __init__(self, observations: Iterable[Any], support: Iterable[Any] | None = None) -> None:
        tallied = getattr(observations, "name", None) in ("count", "proportion")
        if tallied and getattr(observations, "is_monotonic_decreasing", False):
            warn(
                "each number is taken as one observation. Give the values, not their value_counts."
            )
        seen = plain_values(observations, "observations")
        if not seen:
            raise InputError("there are no observations. Give one or more.")
        possible = Numbering(
            seen if support is None else plain_values(support, "values of the support")
        )
        known, counts = len(possible), Counter(map(possible, seen))
        if outside := possible.listed[known:]:
            raise InputError(
                f"the support lacks the observed {listing(map(label_of, outside))}, first at "
                f"position {list(map(possible, seen)).index(known)}. Widen it, or correct the data."
            )
        order = list(range(known))
        with suppress(TypeError):
            order = sorted(order, key=possible.listed.__getitem__)
        self._values = Labels("draw", ordered := [possible.listed[k] for k in order], ordered)
        self._counts, self._size = np.array([counts[k] for k in order]), len(seen)

    def __getitem__(self, value: Any) -> float:
        place = self._values.find(value)
        if place is None or isinstance(value, str) != isinstance(self._values.as_given[place], str):
            raise KeyError(value)
        return int(self._counts[place]) / self._size

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values.as_given)

    def __len__(self) -> int:
        return len(self._counts)

    def __repr__(self) -> str:
        return f"Empirical({self._size:,} observations of {len(self):,} possible values)"

    @property
    def observations(self) -> int:
        """How many there are."""
        return self._size

    def confidence_set(self, confidence: float = 0.95, set: SetKind | None = None) -> Shared:
        """A `Shared` set around the law of this noise.

        `"band"` bounds each cumulative chance, and is the default for numbers. `"interval"` bounds
        each value's chance, and is the default for other values. They and `"l1"` hold the whole
        true law at this `confidence`. `"likelihood"` is the narrowest: it covers each goal's true
        level, at about that confidence.

        All need independent observations, whose number was fixed beforehand, and a support that
        lists every value that can occur.
        """
        law = NoiseLaw("", self._values, self._size)
        return confidence_set([ObservedLaw(law, self._counts / self._size)], confidence, set)
