"""The constraint form of one state's set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.support.arrays import Bools, Floats, Ints, owners

_EVEN_ENOUGH = 4  # powers of 2 by which a variable's unit may be off


class Cone(NamedTuple):
    """One cone, which constrains the next `size` rows of a `ConeForm`."""

    kind: Literal["zero", "nonnegative", "second-order", "exponential", "power", "semidefinite"]
    size: int  # rows
    parameter: float = 0.0  # a power cone's exponent; a semidefinite cone's side


@dataclass(frozen=True, eq=False)
class ConeForm:
    """The p for which some w puts `constant - matrix @ [p, w]` in the product of `cones`.

    That each row of p is a distribution goes without saying. With `x * constant` and rows
    that sum to x, the same data give the cone {(y, x): y in x * set}.
    """

    size: int  # of p: the state's entries
    matrix: Any
    constant: Floats
    cones: tuple[Cone, ...]
    # Each p of the set has a w with no entry larger than this.
    reach: float = math.inf

    def within(self, reach: float) -> ConeForm:
        return replace(self, reach=float(reach))

    @staticmethod
    def single(size: int, kind: Any, matrix: Any, constant: Any) -> ConeForm:
        """All rows in one cone."""
        constant = np.asarray(constant, dtype=float)
        cones = (Cone(kind, len(constant)),) if len(constant) else ()
        return ConeForm(size, sparse.csr_array(matrix, dtype=float), constant, cones)

    @staticmethod
    def point(probability: Floats) -> ConeForm:
        size = len(probability)
        return ConeForm.single(size, "zero", sparse.eye_array(size), probability)

    @staticmethod
    def box(lower: Floats, upper: Floats) -> ConeForm:
        identity = sparse.eye_array(len(lower), format="csr")
        rows = sparse.vstack((-identity, identity))
        return ConeForm.single(len(lower), "nonnegative", rows, np.r_[-lower, upper])

    @staticmethod
    def stack(parts: Sequence[ConeForm]) -> ConeForm:
        """All the constraints, on the same p and the same w."""
        return ConeForm(
            parts[0].size,
            sparse.vstack([part.matrix for part in parts], format="csr"),
            np.concatenate([part.constant for part in parts]),
            tuple(cone for part in parts for cone in part.cones),
        )

    @staticmethod
    def free(size: int) -> ConeForm:
        return ConeForm.single(size, "zero", sparse.csr_array((0, size)), [])

    @staticmethod
    def meet(parts: Sequence[ConeForm]) -> ConeForm:
        """The intersection: the same p, and each part's own w."""
        size = parts[0].size
        shared = sparse.vstack([part.matrix[:, :size] for part in parts])
        extra_columns = sparse.block_diag([part.matrix[:, size:] for part in parts])
        return ConeForm(
            size,
            sparse.csr_array(sparse.hstack((shared, extra_columns))),
            np.concatenate([part.constant for part in parts]),
            tuple(cone for part in parts for cone in part.cones),
            max((part.reach for part in parts if part.auxiliaries), default=0.0),
        )

    def balanced(self) -> ConeForm:
        """With each linear row scaled, by a power of 2, to a largest coefficient near 1.

        Tolerances then mean the same in every form, whatever units its author chose.
        """
        matrix = sparse.csr_array(self.matrix, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if self.auxiliaries and self.reach == math.inf:
            matrix.data *= self._units(matrix)[matrix.indices]
        row, largest = owners(matrix.indptr), np.zeros(len(self.constant))
        np.maximum.at(largest, row, np.abs(matrix.data))
        linear = self._rows_in("zero", "nonnegative") & (largest > 0)
        scale = np.where(linear, 2.0 ** (1 - np.frexp(largest)[1]), 1.0)
        matrix.data *= scale[row]
        return replace(self, matrix=matrix, constant=self.constant * scale)

    def _units(self, matrix: Any) -> Floats:
        """Per column: each w is measured against the p, or earlier w, that share a row with it."""
        row, column, size = owners(matrix.indptr), matrix.indices, np.abs(matrix.data)
        unit, known = np.ones(matrix.shape[1]), np.arange(matrix.shape[1]) < self.size
        known[column[~self._rows_in("zero", "nonnegative")[row]]] = True
        while True:
            largest, ratio = np.zeros(matrix.shape[0]), np.zeros(len(unit))
            np.maximum.at(largest, row, size * (unit * known)[column])
            reached = (largest[row] > 0) & ~known[column]
            if not reached.any():
                return unit
            np.maximum.at(ratio, column[reached], size[reached] / largest[row[reached]])
            exponent = 1 - np.frexp(ratio)[1]
            unit = np.where(np.abs(exponent) > _EVEN_ENOUGH, 2.0**exponent, unit)
            known |= ratio > 0

    def _rows_in(self, *kinds: str) -> Bools:
        chosen = np.array([cone.kind in kinds for cone in self.cones], dtype=bool)
        return np.repeat(chosen, [cone.size for cone in self.cones])

    @property
    def auxiliaries(self) -> int:
        return int(self.matrix.shape[1]) - self.size

    @property
    def polyhedral(self) -> bool:
        return all(cone.kind in ("zero", "nonnegative") for cone in self.cones)

    @property
    def equalities(self) -> Bools:
        return self._rows_in("zero")


def row_sums(start: Ints) -> Any:
    """The matrix that sums each segment."""
    size = int(start[-1])
    return sparse.csr_array((np.ones(size), np.arange(size), start), shape=(len(start) - 1, size))
