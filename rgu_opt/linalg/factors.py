"""LU factors of a chain's system I - discount P, and whether their fill can be afforded.

The estimate is the least of three: a band after reverse Cuthill-McKee ordering, nested dissection,
and a tree with a few cycles (George and Liu, Computer Solution of Large Sparse Positive Definite
Systems, 1981).
"""

from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.linalg.settings import TUNING
from rgu_opt.support.arrays import Bools, Floats
from rgu_opt.support.deferred import csgraph, linalg, sparse_linalg


def _hubs(degree: Any) -> Bools:
    return degree > max(50, 10 * degree.mean())


def factor_cost(matrix: Any) -> float:
    """A rough count of the operations that factorising a matrix of this pattern takes."""
    graph = (matrix + matrix.T).tocsr()
    ordinary = np.flatnonzero(~_hubs(np.diff(graph.indptr)))
    count, hubs = len(ordinary), graph.shape[0] - len(ordinary)
    graph = (graph[ordinary][:, ordinary] + sparse.eye_array(count)).tocsr()
    place = np.argsort(csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[graph.indices], graph.indptr[:-1]) + float(hubs)
    banded = widths @ widths
    dissected = 10 * widths.sum() + widths.max() ** 3
    # Trees have wide bands but no fill: only their cycles count.
    cycles = (
        (graph.nnz - count) / 2 - count + csgraph.connected_components(graph, directed=False)[0]
    )
    tree_like = count * (1.0 + hubs) ** 2 + (cycles + hubs) ** 3
    return float(min(banded, dissected, tree_like))


def solve_dense(system: Floats, right: Floats) -> Floats:
    """A band is far cheaper, and starts no BLAS threads to compete with the sweeps."""
    count, (below, above) = len(right), map(int, linalg.bandwidth(system))
    if 2 * (below + above) > count:
        return np.linalg.solve(system, right)
    band = np.zeros((below + above + 1, count))
    for offset in range(-below, above + 1):
        band[above - offset, max(offset, 0) : count + min(offset, 0)] = system.diagonal(offset)
    return linalg.solve_banded((below, above), band, right, check_finite=False)


class DenseFactors:
    """LAPACK's factors of I - matrix, with the interface of SuperLU's."""

    def __init__(self, matrix: Any) -> None:
        # The transpose has diagonally dominant columns, so no row is exchanged.
        system = np.eye(matrix.shape[0]) - matrix.toarray()
        self._factors = linalg.lu_factor(system.T, overwrite_a=True, check_finite=False)
        self.perm_c, self.nnz = np.arange(len(system)), system.size

    def solve(self, right: Floats, transposed: str = "N") -> Floats:
        return linalg.lu_solve(self._factors, right, int(transposed == "N"), check_finite=False)


def factorise(matrix: Any, keep_order: bool = False) -> Any:
    """The factors of I - matrix, which is diagonally dominant and so needs no pivoting."""
    count = matrix.shape[0]
    crowded = count <= TUNING.most_dense_factors and matrix.nnz > TUNING.crowded * count**2
    if crowded and not keep_order and factor_cost(matrix) > TUNING.dense_fill * count**3:
        return DenseFactors(matrix)
    system = (sparse.eye_array(matrix.shape[0]) - matrix).tocsc()
    # Minimum degree halves the fill, but takes quadratic time around a hub.
    has_hubs = _hubs(np.diff(system.indptr) + np.diff(matrix.indptr)).any()
    order = "NATURAL" if keep_order else "COLAMD" if has_hubs else "MMD_AT_PLUS_A"
    options = {"SymmetricMode": keep_order or not has_hubs}
    return sparse_linalg.splu(
        system, order, diag_pivot_thresh=0.0, relax=1, panel_size=2, options=options
    )
