"""A guarantee that knows that occupancies move together: the S-procedure (Yakubovich, 1971).

Fix the policy. Each state's law P of the next state lies in an ellipsoid of radius R around a
centre M. With A = I - carry M', the occupancy x has A x - source = carry sum x(s) (P - M)(s). So
for any vector v and any weights d > 0, by the inequality of Cauchy and Schwarz,

    2 v . (A x - source) <= sum d R^2 x^2 + v' L v,

where L is a graph Laplacian with the weights 1 / d. Put a parabola above each feature's curve on
its range, add the slack of this inequality, and let v be affine in x. The result is a quadratic in
x that lies above the goal. If it is concave, a Cholesky factor gives its maximum. The factor need
not be accurate, since what it misses is charged.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.checker.next_states import NextStateLaws
from rgu_opt.support.arrays import EPSILON, Floats, sums
from rgu_opt.support.deferred import linalg
from rgu_opt.terms.function import FeatureBox, Function

MOST_STATES = 1200  # its matrices are dense
RIDGE = 1e-6  # on the Laplacian's diagonal, which keeps v small
_MASS_PRICE = 30  # of (sum x - 1)^2, relative to how much the curves vary
_PIECES = 64  # of a range, on each of which a curve lies below its secant


class Multipliers(NamedTuple):
    """The weights d per state, and per feature z the parabola `slopes z + curvatures z^2`."""

    weights: Floats
    slopes: Floats
    curvatures: Floats


class QuadraticForm:
    """What the bound needs of one policy, goal and box of features."""

    def __init__(self, laws: NextStateLaws, function: Function, box: FeatureBox) -> None:
        """The function must have `curves`."""
        self.laws, self.source, count = laws, laws.steps.flow.source, len(laws.start) - 1
        carry, origin, target = laws.steps.flow.carry, laws.origin, laws.target
        arrivals = sparse.csr_array((carry[target] * laws.centre, (target, origin)), (count, count))
        self.flow, self._flow_size = (sparse.eye_array(count) + k * arrivals for k in (-1, 1))
        axes = (laws.upper - laws.lower + 1e-6) ** 1.5
        self.radii = laws.highest(lambda chances: (chances - laws.centre) ** 2 / axes)  # squared
        # P - M sums to 0, so v counts only by its distance from a mean over the successors.
        moves = np.arange(len(origin))
        ahead = sparse.csr_array((carry[target], (moves, target)), (len(moves), count))
        shares = axes / sums(axes, laws.start)[origin]
        mean = (sparse.csr_array((shares, moves, laws.start)) @ ahead)[origin]
        root = sparse.diags_array(np.sqrt(axes))
        self.deviations, self._deviation_size = (root @ (ahead + k * mean) for k in (-1, 1))
        self._is_unfed = np.bincount(target, carry[target], count) == 0  # so L has no row for it
        self._read_features(function)
        self.nodes = np.linspace(box.lower, box.upper, _PIECES + 1)
        self.heights = np.array([function.curves(node, laws.policy) for node in self.nodes])
        self._mass_price = _MASS_PRICE * float(np.ptp(self.heights, axis=0).sum())

    def _read_features(self, function: Function) -> None:
        """Each is `features @ x + offsets`; or at most that, if it is paid on the moves."""
        laws, model, rows, sizes, self.offsets = (
            self.laws,
            self.laws.steps.model,
            [],
            [],
            np.empty(0),
        )
        self.is_capped = np.zeros(function.feature_count, dtype=bool)
        for place in range(function.feature_count):
            cost = function.combine(1.0 * (np.arange(function.feature_count) == place))
            paid = laws.policy * cost.row_cost(laws.policy)
            self.is_capped[place] = capped = bool(cost.entry.any())
            dearest = (
                laws.dearest_step(laws.steps.cost(cost))
                if capped
                else sums(paid, model.state_start)
            )
            size = sums(np.abs(paid) + laws.policy * np.abs(cost.row), model.state_start)
            rows.append(sparse.csr_array(dearest[None]))
            sizes.append(sparse.csr_array((size + np.abs(dearest))[None]))
            self.offsets = np.append(self.offsets, cost.constant)
        self.features, self._feature_size = sparse.vstack(rows).tocsr(), sparse.vstack(sizes)

    def ridge(self, weights: Floats) -> Floats:
        inverse = 1 / weights[self.laws.origin]
        stiffness = self._deviation_size.power(2).T @ inverse + 1e-3 / weights
        return RIDGE * (stiffness + self._is_unfed * np.mean(1 / weights))

    def ridge_gradient(self, squares: Floats) -> Floats:
        """Of `ridge . squares`, in the inverse weights."""
        by_move = self._deviation_size.power(2) @ squares
        return RIDGE * (
            sums(by_move, self.laws.start) + 1e-3 * squares + np.mean(self._is_unfed * squares)
        )

    def scaled_deviations(self, weights: Floats) -> Any:
        """The matrix B with L = B' B."""
        return sparse.diags_array(weights[self.laws.origin] ** -0.5) @ self.deviations

    def inverse_laplacian(self, weights: Floats) -> Floats:
        scaled = self.scaled_deviations(weights)
        laplacian = (scaled.T @ scaled).toarray() + np.diag(ridge := self.ridge(weights))
        # A constant in v is free to L. Giving it a cost keeps v small, and so its rounding.
        return positive_inverse(laplacian + np.outer(ridge, ridge) / (100 * RIDGE * ridge.sum()))[0]

    def parabolas(self, given: Multipliers) -> tuple[Floats, Floats, float]:
        """The terms without v: their matrix, their slopes in x and their level at 0."""
        features, (weights, slopes, curvatures), price = self.features, given, self._mass_price
        matrix = features.T @ sparse.diags_array(curvatures) @ features
        matrix = (matrix + sparse.diags_array(weights * self.radii)).toarray()
        level = (slopes + curvatures * self.offsets) @ self.offsets
        rise = features.T @ (slopes + 2 * curvatures * self.offsets)
        return matrix - price, rise + 2 * price, float(level) - price

    def _most_visits(self) -> Floats:
        """A state's occupancy is at most 1, and at most what any feature's range leaves it."""
        found, entries = np.ones(len(self.source)), self.features.tocoo()
        is_positive = (self.features.min(axis=1).toarray().ravel() >= 0) & ~self.is_capped
        room = np.abs(self.nodes[-1]) + np.abs(self.offsets)
        sizes = self._feature_size.tocsr()[entries.row, entries.col]
        used = is_positive[entries.row] & (self.offsets == 0)[entries.row]
        used &= np.bincount(entries.row, sizes > 4 * entries.data, len(room))[entries.row] == 0
        np.minimum.at(found, entries.col[used], 2 * room[entries.row[used]] / entries.data[used])
        return found

    def bound(self, given: Multipliers) -> float:
        """It is infinite if the multipliers prove nothing."""
        weights, slopes, curvatures = given
        wrong_way = self.is_capped & ((curvatures != 0) | (slopes < 0))
        if wrong_way.any() or not (weights > 1e-100).all():
            return math.inf
        try:
            with np.errstate(all="ignore"):
                found = self._maximum(given) + self._intercepts(slopes, curvatures)
        except np.linalg.LinAlgError:
            return math.inf
        return float(found) if math.isfinite(found) else math.inf

    def _intercepts(self, slopes: Floats, curvatures: Floats) -> float:
        """A secant less a parabola rises above its ends by a quarter of the bend at most."""
        nodes, piece = self.nodes, np.diff(self.nodes, axis=0).max(axis=0)
        terms = np.array([self.heights, -slopes * nodes, -curvatures * nodes**2])
        found = terms.sum(axis=0).max(axis=0) + np.maximum(curvatures, 0) * piece**2 / 4
        return math.fsum(found) + 16 * EPSILON * float(np.abs(terms).max(axis=1).sum())

    def _maximum(self, given: Multipliers) -> float:
        """Of the parabolas plus the slack, which is `level + rise . x - x' bend x`."""
        inverse, source = self.inverse_laplacian(given.weights), self.source
        response, shift = (self.flow.T @ inverse).T, inverse @ source  # v = response x - shift
        scaled, (convex, rise, level) = self.scaled_deviations(given.weights), self.parabolas(given)
        moved, moved_shift, crossed = scaled @ response, scaled @ shift, self.flow.T @ response
        bend = crossed + crossed.T - moved.T @ moved - convex
        rise = rise + 2 * (source @ response + self.flow.T @ shift - moved_shift @ moved)
        level += moved_shift @ moved_shift - 2 * shift @ source
        factor = np.linalg.cholesky(bend)
        sides = np.c_[rise, np.ones(len(rise))] / 2
        top, ones = linalg.solve_triangular(factor, sides, lower=True, check_finite=False).T
        # Any multiple of sum x - 1 may be added. This one puts the top where that is 0.
        price = (0.5 - top @ ones) / (ones @ ones)
        top, rise, level = top + price * ones, rise + price, level - price
        # The quadratic is level + |top|^2 - |factor' x - top|^2, but for what the factor misses.
        most = self._most_visits()
        missed = np.abs(bend - factor @ factor.T) @ most + np.abs(rise - 2 * factor @ top)
        reach = np.abs(response) @ most + np.abs(shift)  # of v
        features = self._feature_size @ most + np.abs(self.offsets)
        deviations = np.abs(moved) @ most + np.abs(moved_shift)
        # Products with a sparse matrix are short sums, and all others are charged as long ones.
        short = EPSILON * (int(np.diff(self.laws.start).max()) + 20)
        blur = short * (self._deviation_size @ reach) / np.sqrt(given.weights[self.laws.origin])
        rounding = (2 * deviations + blur) @ blur + 2 * short * reach @ (self._flow_size @ most)
        size = (
            deviations @ deviations
            + 2 * reach @ source
            + (np.abs(given.slopes) + np.abs(given.curvatures) * features) @ features
            + (given.weights * self.radii) @ most**2
            + (self._mass_price + abs(price)) * (most.sum() + 1) ** 2
            + ((most @ np.abs(factor) + np.abs(top)) ** 2).sum()
        )
        long = short + EPSILON * (len(moved) + len(features) + self.laws.steps.model.most_actions)
        return level + top @ top + missed @ most + rounding + long * size


def positive_inverse(matrix: Floats) -> tuple[Floats, float]:
    """Return a positive definite matrix's inverse, and the logarithm of its determinant."""
    factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True)
    if failed or not np.isfinite(diagonal := factor.diagonal().copy()).all():
        raise np.linalg.LinAlgError
    half = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return np.ascontiguousarray(whole), 2 * float(np.log(diagonal).sum())
