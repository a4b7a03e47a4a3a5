"""Linear solves with moves W that come to an end:   (D - W) v = right.

W has no self-loops, and the diagonal D is the chance of leaving each state. Given as a sum, D keeps
its digits where 1 - W(s, s) would not (Grassmann, Taksar and Heyman, 1985). The factors are of a
slightly larger D, so they exist however long the runs are, and refinement removes the difference
unless runs pass about 1e11 steps.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.linalg.factors import factor_cost, factorise
from rgu_opt.linalg.incomplete import ChainSystem
from rgu_opt.linalg.krylov import solve_iteratively
from rgu_opt.linalg.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.deferred import linalg, sparse_linalg
from rgu_opt.support.digraph import strong_components


class TransientSystem:
    """One such system. It chooses its solver on first use, and keeps the factors."""

    def __init__(self, weight: Floats, origin: Ints, target: Ints, leaving: Floats) -> None:
        """A state whose chance of `leaving` is 0 gets the equation v = right."""
        self._count, self._leaving = len(leaving), np.where(leaving > 0, leaving, 1.0)
        self._moves = weight / self._leaving[origin], origin, target
        self._factors: Any = None
        self._order: Any = slice(None)

    @cached_property
    def _matrix(self) -> Any:
        """Of the jumps, each shortened a little."""
        weight, origin, target = self._moves
        shape = self._count, self._count
        return sparse.csr_array((weight * (1 - TUNING.solve_leak), (origin, target)), shape)

    @cached_property
    def _dense_factors(self) -> Any:
        """Of the transpose, whose columns are diagonally dominant: no row is exchanged."""
        (weight, origin, target), count = self._moves, self._count
        moves = np.bincount(target * count + origin, weight * (1 - TUNING.solve_leak), count**2)
        return linalg.lu_factor(np.eye(count) - moves.reshape(count, count), check_finite=False)

    @cached_property
    def _direct(self) -> bool:
        """In the order of its strong components the matrix is block triangular: it fills little."""
        component = strong_components(*self._moves[1:], self._count)
        large = np.flatnonzero(np.bincount(component)[component] > TUNING.largest_natural_block)
        place = np.zeros(self._count, dtype=int)
        if len(large):
            inner = self._matrix[large][:, large]
            if factor_cost(inner) > TUNING.cheap_factors * self._matrix.nnz:
                return False
            if 2 * len(large) > self._count:
                self._factors = factorise(self._matrix)
                return True
            place[large] = factorise(inner).perm_c
        self._order = np.lexsort((place, component))
        self._factors = factorise(self._matrix[self._order][:, self._order], keep_order=True)
        return True

    @np.errstate(over="ignore")  # a chance of leaving may be as small as 5e-324
    def estimate(self, right: Floats, transposed: bool = False) -> Floats:
        """Without refinement."""
        scaled = right if transposed else right / self._leaving
        if self._count <= TUNING.dense_states:
            found = linalg.lu_solve(self._dense_factors, scaled, not transposed, check_finite=False)
        elif self._direct or self._factors or (found := self._krylov(scaled, transposed)) is None:
            found = np.empty(self._count)
            self._factors = self._factors or factorise(self._matrix)
            found[self._order] = self._factors.solve(
                scaled[self._order], "T" if transposed else "N"
            )
        return found / self._leaving if transposed else found

    def _krylov(self, right: Floats, transposed: bool) -> Floats | None:
        """None if it fails, and a factorisation can be afforded."""
        start, weight = self._matrix.indptr.astype(np.int64), self._matrix.data
        columns = self._matrix.indices.astype(np.int32, copy=False)
        system = ChainSystem(start[:-1], start[1:], columns, weight, transposed)
        size = np.abs(right).sum() if transposed else np.abs(right).max()
        found, converged = solve_iteratively(system, right, TUNING.transient_accuracy * size)
        if converged:
            return found
        if factor_cost(self._matrix) <= TUNING.affordable_factors:
            return None
        # LGMRES is slower, but cannot break down.
        matrix = sparse.eye_array(self._count) - (self._matrix.T if transposed else self._matrix)
        accuracy = TUNING.transient_accuracy
        return size * sparse_linalg.lgmres(matrix, right / size, rtol=accuracy, maxiter=20)[0]

    def solve(self, right: Floats, transposed: bool = False) -> tuple[Floats, bool]:
        """Also whether refinement converged."""
        (weight, origin, target), found = self._moves, self.estimate(right, transposed)
        weight, last = weight * self._leaving[origin], np.inf
        receiver, other = (target, origin) if transposed else (origin, target)
        for _ in range(TUNING.most_solve_refinements):
            brought = np.bincount(receiver, weight * found[other], self._count)
            change = self.estimate(right + brought - self._leaving * found, transposed)
            size, found = np.abs(change).max() / (np.abs(found).max() or 1.0), found + change
            if size <= 1e-9 or size > last / 2:
                break
            last = size
        return found, bool(size <= 1e-5)
