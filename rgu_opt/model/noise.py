"""A noise that rows share: its laws, and the outcomes of each draw."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.checks import SUM_TOLERANCE
from rgu_opt.model.labels import Labels
from rgu_opt.support.arrays import Floats, Ints, first_true, offsets
from rgu_opt.support.errors import InputError

NO_DRAW = -1  # of a line whose row does not depend on the noise


class NoiseLaw(NamedTuple):
    """One law of a noise, such as Monday's demand. A row uses at most one."""

    name: str  # empty if it is the only one
    draws: Labels
    observations: int | None = None  # behind its chances, if it is an `Empirical`


def joined_draws(laws: Sequence[NoiseLaw]) -> Labels:
    """Name the draws of all laws, end to end."""
    if len(laws) == 1:
        return laws[0].draws
    return Labels("draw", [f"{draw} ({law.name})" for law in laws for draw in law.draws])


def law_offsets(laws: Sequence[NoiseLaw]) -> Ints:
    """Return where each law's draws begin among those of all, and where the last ones end."""
    return offsets(np.array([len(law.draws) for law in laws]))


class Noise(NamedTuple):
    """The laws, and the entry to which each draw leads in each row. Draws count across all laws."""

    laws: tuple[NoiseLaw, ...]
    # Per draw: its probability, lower and upper, as far as given. NaN if no row has its law.
    masses: Mapping[str, Floats]
    # Per line of the rows that depend on the noise:
    draw: Ints
    entry: Ints
    share: Floats | None = None  # of its draw's chance. None: each draw has one line in each row
    from_function: bool = False

    @property
    def start(self) -> Ints:
        return law_offsets(self.laws)

    def masses_of(self, place: int) -> dict[str, Floats]:
        draws = slice(*self.start[place : place + 2])
        return {name: values[draws] for name, values in self.masses.items()}

    def outcomes(self, entry_count: int) -> Any:
        """Sparse, (draws, entries). The laws times this are their rows of the kernel."""
        share = np.ones(len(self.entry)) if self.share is None else self.share
        return sparse.csr_array((share, (self.draw, self.entry)), (self.start[-1], entry_count))

    def hashed_as(self) -> Any:
        """As format 1 has it, in which a function's laws are known only through the kernel."""
        if self.from_function:
            return None
        return joined_draws(self.laws), self.masses, self.draw, self.entry, self.share


def noise_of_lines(
    laws: tuple[NoiseLaw, ...],
    draw: Ints,
    row: Ints,
    entry: Ints,
    masses: Mapping[str, Floats],
    name_line: Callable[[int], str],
) -> Noise:
    """Read each law from the lines that have its draws, and check that all its rows agree."""
    named, start = draw != NO_DRAW, law_offsets(laws)
    depends = np.bincount(row, named) > 0
    if (bad := first_true(depends[row] & ~named)) is not None:
        raise InputError(
            f"{name_line(bad)}: the noise is blank here, but not in the row's other lines. Name "
            "the draw in all of them, or in none if the row does not depend on it."
        )
    law, law_of_row = np.searchsorted(start, draw, "right") - 1, np.zeros(len(depends), int)
    law_of_row[row] = law
    if (bad := first_true(law_of_row[row] != law)) is not None:
        raise InputError(f"{name_line(bad)}: the row has lines of two laws. Give it one.")
    common = {name: np.full(start[-1], np.nan) for name in masses}
    share = np.full(len(draw), np.nan)
    for place in np.unique(law[named]).tolist():
        lines = np.flatnonzero(law == place)
        found, share[lines] = _one_law(
            laws[place].draws, draw - start[place], row, lines, masses, name_line
        )
        for name, amounts in found.items():
            common[name][start[place] : start[place + 1]] = amounts
    shares = None if np.isnan(share).all() else np.nan_to_num(share[named], nan=1.0)
    return Noise(laws, common, draw[named], entry[named], shares)


def _one_law(
    draws: Labels,
    draw: Ints,
    row: Ints,
    lines: Ints,
    masses: Mapping[str, Floats],
    name_line: Callable[[int], str],
) -> tuple[dict[str, Floats], Any]:
    """Its masses, and each line's share of its draw's chance. NaN if no draw has several lines."""
    _, first, place = np.unique(row[lines], return_index=True, return_inverse=True)
    first, pair, count = lines[first], place * len(draws) + draw[lines], len(draws)

    def by_draw(values: Floats | None) -> Floats:
        return np.bincount(pair, values, len(first) * count).reshape(-1, count)

    def refuse(bad: int, fault: str) -> InputError:
        return InputError(
            f"{name_line(first[bad // count])}: the draw {draws[bad % count]!r} {fault}"
        )

    listed = by_draw(None)
    if (bad := first_true(listed.ravel() == 0)) is not None:
        raise refuse(bad, "has no line. List every draw in each row, even at a probability of 0.")
    laws = {name: by_draw(mass[lines]) for name, mass in masses.items()}
    for name, law in laws.items():
        if (bad := first_true(np.abs(law - law[0]).ravel() > SUM_TOLERANCE)) is not None:
            raise refuse(
                bad,
                f"has the {name} {law.flat[bad]:.9g}, but {law[0, bad % count]:.9g} at "
                f"{name_line(first[0])}. A noise has one law in all rows: correct it, or name the "
                "column that says which law holds (law).",
            )
    common = {name: law[0] for name, law in laws.items()}
    if listed.max() == 1:
        return common, np.nan
    whole = laws.get("probability", 0.0 * listed).ravel()
    if (bad := first_true((listed.ravel() > 1) & (whole == 0))) is not None:
        raise refuse(bad, "has several lines, and no probability to divide among them. Keep one.")
    share = np.divide(
        masses["probability"][lines], whole[pair], np.ones(len(pair)), where=whole[pair] > 0
    )
    return common, share
