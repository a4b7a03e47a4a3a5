"""The vertices of a polyhedral set, as a product of independent factors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.cone_form import row_sums
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.oracles.polytope import double_description
from rgu_opt.oracles.polytope.nearest_point import nearest_mixture
from rgu_opt.support.arrays import Bools, Floats, Ints, normalised
from rgu_opt.support.deferred import csgraph, linalg
from rgu_opt.support.errors import InputError

MOST_VARIABLES = 400
_DISTINCT = 1e-10
# How far a row of the set may lie from the vertices' hull: ordinarily, and where the set has
# detail so fine that some of it was merged.
CLEAR_ERROR, BLURRED_ERROR = 1e-11, 1e-7


class Factor(NamedTuple):
    """Entries that constraints tie together, and their vertices."""

    entries: Ints
    points: Floats
    error: float = CLEAR_ERROR


class Product:
    """Numbers the kernels that take one vertex from each factor, and `base` elsewhere."""

    def __init__(self, base: Floats, factors: Sequence[Factor]) -> None:
        self.base, self.factors = np.array(base), [f for f in factors if len(f.points) > 1]
        for factor in factors:
            self.base[factor.entries] = factor.points[0]
        self.error = max((factor.error for factor in factors), default=CLEAR_ERROR)
        self.count = math.prod(len(factor.points) for factor in self.factors)

    def kernels(self, numbers: range) -> Floats:
        kernels = np.tile(self.base, (len(numbers), 1))
        rest = np.array(numbers, dtype=object if numbers.stop >= 2**62 else np.int64)
        for entries, points, _ in reversed(self.factors):
            kernels[:, entries] = points[(rest % len(points)).astype(np.int64)]
            rest = rest // len(points)
        return kernels

    def batches(self, size: int) -> Iterator[Floats]:
        for first in range(0, self.count, size):
            yield self.kernels(range(first, min(first + size, self.count)))


class VertexFinder:
    """Remembers each state's factors. The model must spell out its support."""

    def __init__(self, nature: RectangularNature) -> None:
        self.nature = nature
        self._found: dict[int, list[Factor]] = {}

    def product(self) -> Product:
        states = range(self.nature.model.state_count)
        return Product(self.nature.center, [factor for s in states for factor in self.factors(s)])

    def product_within(self, most: int) -> Product | None:
        """None, as soon as that is clear, if the set is curved or has more vertices."""
        model, count = self.nature.model, 1
        moving = np.unique(model.row_state[~self._fixed])
        if len(moving) > math.log2(most) or not model.support_complete:
            return None
        try:
            for state in moving.tolist():
                count *= math.prod(len(factor.points) for factor in self.factors(state))
                if count > most:
                    return None
        except InputError:
            return None
        return self.product()

    @cached_property
    def _fixed(self) -> Bools:
        return self.nature.surely_fixed_rows()

    def factors(self, state: int) -> list[Factor]:
        if state not in self._found:
            settled = self._fixed[self.nature.model.rows_of(state)].all()
            self._found[state] = [] if settled else list(self._factors(state))
        return self._found[state]

    def _factors(self, state: int) -> Iterator[Factor]:
        model, form = self.nature.model, self.nature.form(state).balanced()
        name, state_entries = f"the set of state {model.states[state]!r}", model.entries_of(state)
        if not form.polyhedral:
            raise InputError(f"{name} is curved, so it has no list of vertices. Use a linear set.")
        picked, start = sparse.eye_array(form.size, form.matrix.shape[1]), model.local_start(state)
        matrix = sparse.vstack((form.matrix, -picked, row_sums(start) @ picked), format="csr")
        limits = np.r_[form.constant, np.zeros(form.size), np.ones(len(start) - 1)]
        equal = np.r_[form.equalities, np.zeros(form.size, bool), np.ones(len(start) - 1, bool)]
        group = csgraph.connected_components(abs(matrix).T @ abs(matrix), directed=False)[1]
        center = np.r_[self.nature.center[state_entries], np.zeros(form.auxiliaries)]
        for label in np.unique(group[: form.size]):
            columns = np.flatnonzero(group == label)
            rows, entries = (
                np.flatnonzero(abs(matrix) @ (group == label)),
                columns[columns < form.size],
            )
            cure = "Use fewer successors or a smaller set, or a method that needs no vertices."
            if len(columns) > MOST_VARIABLES:
                raise InputError(
                    f"{name} ties {len(columns):,} variables together, and the limit for vertices "
                    f"is {MOST_VARIABLES}. {cure}"
                )
            try:
                system = matrix[rows][:, columns].toarray(), limits[rows], equal[rows]
                points, clear = _solved(*system, center[columns])
            except double_description.TooManyRays:
                raise InputError(
                    f"listing the vertices of {name} needs more than "
                    f"{double_description.MOST_RAYS:,} points, which is the limit. {cure}"
                ) from None
            if not len(points):
                raise InputError(f"{name} is empty but for rounding. Loosen a constraint.")
            cuts = np.searchsorted(entries, start[np.isin(start, entries)])
            points = points[:, : len(entries)]
            points = normalised(np.where(points < 1e-14, 0.0, points), np.r_[cuts, len(entries)])
            points = _extreme(points) if len(entries) < len(columns) else points
            points = points[np.lexsort(-points.round(10).T[::-1])]
            yield Factor(
                state_entries.start + entries, points, CLEAR_ERROR if clear else BLURRED_ERROR
            )


def _solved(matrix: Floats, limits: Floats, equal: Bools, center: Floats) -> tuple[Floats, bool]:
    """Rows that are tight near the center go first, which keeps the early polyhedra small."""
    origin = center + linalg.lstsq(matrix[equal], limits[equal] - matrix[equal] @ center)[0]
    basis = linalg.null_space(matrix[equal], rcond=1e-11)
    slack = (limits - matrix @ origin)[~equal]
    order = np.argsort(slack.round(12), kind="stable")
    found, clear = double_description.polytope_vertices(
        (matrix[~equal] @ basis)[order], slack[order]
    )
    return origin + found @ basis.T, clear


def _extreme(points: Floats) -> Floats:
    """The shadow of a lifted polytope's vertex need not be a vertex."""
    points = points[np.unique(points.round(11), axis=0, return_index=True)[1]]
    kept = np.ones(len(points), dtype=bool)
    # The innermost go first, and so drop out of the later tests.
    for place in np.argsort(np.square(points - points.mean(axis=0)).sum(axis=1)):
        kept[place] = False
        others = points[kept] - points[place]
        kept[place] = not len(others) or np.abs(nearest_mixture(others) @ others).max() > _DISTINCT
    return points[kept]
