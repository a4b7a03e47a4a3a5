"""Looks for the multipliers whose quadratic bound is least (`checker/quadratic.py`).

That is a semidefinite program. L-BFGS follows its central path: a log-determinant keeps the
quadratic concave, and each parabola's intercept is a soft maximum. The gradients are moments of a
Gaussian occupancy, whose mean is the quadratic's top.
"""

from __future__ import annotations

import math
from collections import deque
from contextlib import suppress

import numpy as np

from rgu_opt.checker.quadratic import Multipliers, QuadraticForm, positive_inverse
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.support.arrays import Floats, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import optimize, special
from rgu_opt.support.threads import one_blas_thread
from rgu_opt.support.work import count_work


class QuadraticSearch:
    """Each call of `advance` takes a few steps along the path. `bound` is always valid."""

    def __init__(self, form: QuadraticForm, visits: Floats) -> None:
        """`visits` is a typical occupancy."""
        self._form, self.bound = form, math.inf
        self.multipliers: Multipliers | None = None
        nodes, heights = form.nodes, form.heights
        self._middle, self._half = (nodes[-1] + nodes[0]) / 2, (nodes[-1] - nodes[0]) / 2
        self._half = np.where(is_open := self._half > 1e-14, self._half, 1.0)
        self._secant = (heights[-1] - heights[0]) / (2 * self._half)
        errors = (heights[-1] + heights[0]) / 2 - heights[len(nodes) // 2]
        is_curved = is_open & ~form.is_capped & (errors > 1e-12 * np.abs(heights).max(axis=0))
        # A parabola is the secant plus `errors` times one in a place from -1 to 1 on the range.
        self._errors, self._whole = errors * is_curved, float(errors @ is_curved)
        # The barrier pulls on every feature alike, also on one that hardly curves.
        self._errors += TUNING.least_parabola * self._whole / len(errors) * is_curved
        self._places = (nodes - self._middle) / self._half
        self._path = list(TUNING.quadratic_path) if self._whole > 0 else []
        count, self._visits = len(visits), visits + 1e-9
        by_state = self._whole * (self._visits + 0.1 / count)
        self._scales = np.sqrt(np.r_[by_state, np.tile(self._errors + self._whole / count / 10, 2)])
        self._largest_weights: Floats | float = math.inf
        self._pairs = deque[tuple[Floats, Floats]](maxlen=TUNING.quadratic_memory)
        self._length, self._descents = 0.1, 0
        self._point = self._first_point()
        self._largest_weights = TUNING.weight_growth * self._multipliers(self._point).weights

    @property
    def finished(self) -> bool:
        return not self._path

    def _first_point(self) -> Floats:
        """Parabolas that bend down leave room for small weights."""
        form, count = self._form, len(self._errors)
        bends = form.features.power(2).T @ (self._errors / self._half**2)
        weights = (bends + 1e-9 * self._whole) / (form.radii + 1e-3 * form.radii.max() + 1e-100)
        for share in TUNING.quadratic_starts if self._path else ():
            logs = np.log(share * weights)
            point = self._scales * np.r_[logs, np.zeros(count), np.full(count, -0.3)]
            with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                self._barrier(point, 1.0)
                return point
        self._path = []
        return self._scales

    def _multipliers(self, point: Floats) -> Multipliers:
        count = len(self._visits)
        logs, tilts, bends = np.split(point / self._scales, [count, count + len(self._errors)])
        curvatures = self._errors * bends / self._half**2
        slopes = self._secant + self._errors * tilts / self._half - 2 * curvatures * self._middle
        return Multipliers(np.exp(logs), slopes, curvatures)

    def _barrier(self, point: Floats, smoothing: float) -> tuple[float, Floats]:
        """The smoothed bound and its gradient."""
        form, given, count = self._form, self._multipliers(point), len(self._visits)
        count_work(1e-3 + 1e-7 * count**2 * (0.5 + count / 1000))
        barrier = smoothing * self._whole / count
        inverse, (convex, rise, level) = (
            form.inverse_laplacian(given.weights),
            form.parabolas(given),
        )
        response, shift = form.flow.T @ inverse, inverse @ form.source
        covariance, log_determinant = positive_inverse(form.flow.T @ response.T - convex)
        rise = rise + 2 * form.flow.T @ shift
        mean, ones = covariance @ rise / 2, covariance.sum(axis=1) / 2
        price = (1 - mean.sum()) / ones.sum()
        mean, rise, level = mean + price * ones, rise + price, level - price
        level += rise @ mean / 2 - shift @ form.source - barrier * log_determinant
        covariance *= barrier

        values = mean @ response - shift
        products = response.T @ (covariance @ response) + np.outer(values, values)
        squares = form.deviations.multiply(form.deviations @ products).sum(axis=1)
        spent = sums(squares, form.laws.start) + form.ridge_gradient(products.diagonal())
        by_weight = given.weights * form.radii * (mean**2 + covariance.diagonal())
        # Where nature can do nothing, a weight costs nothing, and the barrier would drive it away.
        restraint = barrier * given.weights / self._largest_weights
        level, by_weight = level + restraint.sum(), by_weight + restraint - spent / given.weights

        place = (form.features @ mean + form.offsets - self._middle) / self._half
        variance = form.features.multiply(form.features @ covariance).sum(axis=1) / self._half**2
        above = form.heights - (given.slopes + given.curvatures * form.nodes) * form.nodes
        softness = TUNING.quadratic_softness * smoothing * self._errors + 1e-100
        shares = special.softmax((above := above - (top := above.max(axis=0))) / softness, axis=0)
        level += top.sum() - softness @ np.log(shares.max(axis=0))
        by_tilt = place - (shares * self._places).sum(axis=0)
        by_bend = place**2 + variance - (shares * self._places**2).sum(axis=0)
        return level, np.r_[
            by_weight, self._errors * by_tilt, self._errors * by_bend
        ] / self._scales

    def _descend(self, smoothing: float, clock: Clock) -> float:
        """Return by how much the smoothed bound fell.

        scipy's line search cannot step back from where the quadratic is not concave.
        """
        level, gradient = self._barrier(self._point, smoothing)
        first = level
        for _ in range(TUNING.quadratic_steps):
            direction = -self._length * gradient
            if self._pairs:
                steps, changes = np.array(self._pairs).transpose(1, 0, 2)
                direction = optimize.LbfgsInvHessProduct(steps, self._length * changes) @ direction
            for _ in range(TUNING.quadratic_backtracks):
                if clock.expired:
                    return first - level
                with suppress(np.linalg.LinAlgError):
                    found = self._barrier(self._point + direction, smoothing)
                    if found[0] <= level + 1e-4 * gradient @ direction:
                        break
                direction = direction / 3
            else:
                self._pairs.clear()
                break
            if (bend := direction @ (change := found[1] - gradient)) > 0:
                self._pairs.append((direction, change))
                self._length = bend / (change @ change)
            self._point, (level, gradient) = self._point + direction, found
        return first - level

    def advance(self, clock: Clock) -> None:
        """Leave a point of the path only once it is reached, for later ones allow shorter steps."""
        with np.errstate(all="ignore"), one_blas_thread():
            fall = self._descend(smoothing := self._path[0], clock.limit)
            is_falling = fall > TUNING.least_quadratic_fall * smoothing * self._whole
            self._descents += 1
            is_stuck = self._descents >= TUNING.most_quadratic_descents
            if (is_stuck or not is_falling) and not clock.limit.expired:
                self._path, self._descents = self._path[1:], 0
            given = self._multipliers(self._point)
            is_modest = (
                max(np.abs(array).max() for array in given) < 1e100
            )  # as a result file needs
            if is_modest and (bound := self._form.bound(given)) < self.bound:
                self.bound, self.multipliers = bound, given
