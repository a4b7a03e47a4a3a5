"""Linear solves with the Markov chain P of one policy and one kernel.

    values:     (I - discount P) v = cost
    occupancy:  (I - discount P)' x = source

A small chain is solved densely. A larger one gets the Neumann series, sum of (discount P)^n, while
that converges fast; and then BiCGSTAB with incomplete factors. If those fail, it gets a sparse LU
where its pattern fills little, and else BiCGSTAB alone. Adding a constant to v changes no decision,
so the series is centred and converges at the rate of mixing (Puterman, Markov Decision Processes,
1994, section 6.6).
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.linalg.factors import factor_cost, factorise, solve_dense
from rgu_opt.linalg.incomplete import ChainSystem, IncompleteFactors, incomplete_factors
from rgu_opt.linalg.krylov import solve_iteratively
from rgu_opt.linalg.settings import TUNING
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.support.arrays import EPSILON, Floats, Ints, frozen, offsets
from rgu_opt.support.compiling.loops import compiled, inlined
from rgu_opt.support.compiling.primitives import prefetch, unsigned
from rgu_opt.support.threads import on_threads, shares

_AHEAD = 6  # rows that are fetched before they are needed


class Chain:
    """Solves with the discounted chain that was last loaded. It remembers which solver worked."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._start, self._stop = np.zeros((2, model.state_count), dtype=np.int64)
        self._parts = [slice(0, model.state_count)]
        self._column = np.empty(model.entry_count, dtype=np.int32)
        self._weight = np.empty(model.entry_count)
        self._played = np.empty(model.row_count, dtype=np.int64)
        self._factors: Any = None
        self._incomplete: IncompleteFactors | None = None
        self._drop_tolerances = list(TUNING.drop_tolerances)  # each is used until it fails
        self._steps = TUNING.preconditioned_steps
        self._values: Floats | None = None
        self.slow = self._krylov_failed = False
        self._solves_to_skip = 0  # before the fill is estimated again

    def load(self, policy: Floats, kernel: Kernel, values: Floats | None = None) -> None:
        """`values` are about the chain's. They only order the states, until others are given."""
        model, self._factors, self._incomplete = self.model, None, None
        if values is not None:
            if self._values is None:  # what failed in the states' own order may work in this one
                self._drop_tolerances = list(TUNING.drop_tolerances)
            self._values = values
        given: tuple[Any, ...] = (
            frozen(policy),
            frozen(kernel.probability),
            frozen(kernel.successor),
        )
        self._parts = shares(model.state_count, model.entry_count // model.most_actions // 2)
        given = (
            model.state_start,
            model.row_start,
            *given,
            model.criterion.discount,
            self._played,
            *self._packed,
        )
        on_threads(lambda part: _pack(part.start, part.stop, *given), self._parts)

    @property
    def _packed(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self._start, self._stop, self._column, self._weight

    @property
    def _size(self) -> int:
        return int(sum(self._stop[part.stop - 1] - self._start[part.start] for part in self._parts))

    @property
    def density(self) -> float:
        """The share of the model's entries that the chain uses."""
        return self._size / self.model.entry_count

    def future(self, values: Floats) -> Floats:
        """discount * P values"""
        product = np.empty(len(values))
        _pull(0, len(values), *self._packed, np.array(values), product)
        return product

    def _pulled(self, vector: Floats, product: Floats) -> float:
        """Write the centred product, and return its span."""
        ends = on_threads(
            lambda part: _pull(part.start, part.stop, *self._packed, vector, product), self._parts
        )
        low, high = min(ends)[0], max(end for _, end in ends)
        product -= (low + high) / 2
        return high - low

    def correction(self, residual: Floats, target: float) -> Floats:
        """An e for which `residual + discount * P e - e` spans `target` or less, if it can."""
        residual = residual - (residual.max() + residual.min()) / 2
        return self._solve(residual, target, transposed=False)

    def values(self, costs: Floats) -> Floats:
        """The discounted totals of `costs`, to about 13 digits of the largest."""
        found = self.correction(costs, 1e-14 * float(np.abs(costs).max()))
        left = costs + self.future(found) - found
        return found + self.model.criterion.accumulated(float(np.median(left)))

    def occupancy(self, policy: Floats, kernel: Kernel) -> Occupancy:
        self.load(policy, kernel)
        return Occupancy(self.model, policy, kernel, self.state_occupancy())

    def state_occupancy(self, start: Floats | None = None) -> Floats:
        """Accurate in each state, however small it is there: the state's cost may be huge."""
        model = self.model
        source, flow = model.criterion.source(start), np.empty(model.state_count)
        if model.state_count <= TUNING.dense_states:
            # Its columns are diagonally dominant, so elimination never cancels.
            occupancy = self._solve(source, 0.0, transposed=True)
            return occupancy / occupancy.sum()
        occupancy = (model.initial if start is None else start).copy()
        for turn in range(TUNING.most_occupancy_refinements):
            _push(*self._packed, occupancy, flow)
            residual, size = source + flow - occupancy, source + flow + occupancy
            if turn and (np.abs(residual) <= 1e-10 * size + 1e-30).all():
                break
            residual[np.abs(residual) <= 1e-13 * size * (turn > 0)] = 0.0
            # A correction that sums to 0 shrinks at the rate of mixing.
            residual -= residual.sum() * occupancy
            target = 8 * EPSILON * (np.abs(residual).sum() * 1e4 if turn else 1.0)
            occupancy += (change := self._solve(residual, target, transposed=True))
            occupancy[occupancy <= 4 * EPSILON * np.abs(change).max()] = 0.0
            occupancy /= occupancy.sum()
        return occupancy

    def _solve(self, right: Floats, target: float, transposed: bool) -> Floats:
        count = len(right)
        found = np.zeros(count)
        crowded = count <= TUNING.dense_states_if_slow and 2 * self._size > count**2
        if count > TUNING.dense_states and not crowded:
            if not self.slow and self._sweep(found, right.copy(), target, transposed):
                return found
            self.slow = True
        if count <= min(max(self._size // 20, TUNING.dense_states), TUNING.dense_states_if_slow):
            dense = np.eye(count)
            _subtract(*self._packed, dense)
            dense = dense.T if transposed else dense
            if count <= TUNING.dense_states:
                return np.linalg.solve(dense, right)
            return solve_dense(dense, right)
        system = ChainSystem(*self._packed, transposed)
        if (solved := self._preconditioned(system, right, target)) is not None:
            return solved
        cheap = TUNING.cheap_factors * self._size
        self._solves_to_skip -= 1
        most = TUNING.affordable_factors if self._krylov_failed else cheap
        if (self._krylov_failed or self._solves_to_skip < 0) and not self._factorise_within(most):
            self._solves_to_skip = TUNING.solves_between_fill_estimates
        if self._factors is None:
            discount = float(self.model.criterion.discount)
            found, converged = solve_iteratively(system, right, target, deflation=discount)
            self._krylov_failed = not converged
            if converged or not self._factorise_within(TUNING.affordable_factors):
                return found
        return self._factors.solve(right, "T" if transposed else "N")

    def _preconditioned(self, system: ChainSystem, right: Floats, target: float) -> Floats | None:
        while self._drop_tolerances and self._factors is None:
            if self._incomplete is None:
                known = self._values
                order = np.arange(len(right)) if known is None else np.argsort(known)
                room = TUNING.most_fill * (self._size + len(right))
                self._incomplete = incomplete_factors(system, order, self._drop_tolerances[0], room)
            if self._incomplete is None:
                self._drop_tolerances.clear()
                break
            given = partial(solve_iteratively, system, right, target, self._incomplete)
            found, converged = given(steps=self._steps)
            if not converged and self._steps < self._affordable_steps:
                self._steps = self._affordable_steps
                found, converged = given(steps=self._steps)
            if (
                not converged
                and self._steps > TUNING.preconditioned_steps
                and not system.transposed
            ):
                # The iteration that asks for values takes another step from what is left.
                converged = np.ptp(right + self.future(found) - found) < np.ptp(right) / 10
            if converged:
                return found
            self._incomplete = None
            del self._drop_tolerances[0]
        return None

    @cached_property
    def _affordable_steps(self) -> int:
        """With three fields or more, an LU fills so much that many steps are cheaper."""
        steps = factor_cost(self._matrix()) / (TUNING.step_operations * self._size)
        return int(min(steps, TUNING.most_preconditioned_steps)) * (steps > 100)

    def _sweep(self, found: Floats, step: Floats, target: float, transposed: bool) -> bool:
        """Add the Neumann series to `found`, unless that would take too long."""
        following, sizes = np.empty_like(step), list[float]()
        multiply: Callable[..., float] = (
            partial(_push, *self._packed) if transposed else self._pulled
        )
        for _ in range(TUNING.most_series_terms * (3 if transposed else 1)):
            found += step
            sizes.append(size := multiply(step, following))
            step, following = following, step
            if size <= target:
                found += step
                return True
            rate = (size / sizes[-5]) ** 0.25 if len(sizes) > 5 else 0.0
            if rate > TUNING.slow_series_rate and size * min(rate, 1.0) ** 10 > target:
                break
        return False

    def _matrix(self) -> Any:
        used = [slice(self._start[part.start], self._stop[part.stop - 1]) for part in self._parts]
        weight, column = (
            np.concatenate([a[part] for part in used]) for a in (self._weight, self._column)
        )
        start, count = offsets(self._stop - self._start).astype(np.int32), len(self._start)
        return sparse.csr_array((weight, column, start), shape=(count, count))

    @cached_property
    def _always_cheap(self) -> bool:
        """Whether every policy's chain has a pattern that factorises cheaply."""
        model = self.model
        if not model.support_complete or model.entry_count > 50 * self._size:
            return False
        pattern = np.ones(model.entry_count), model.successor.copy(), model.entry_start.copy()
        matrix = sparse.csr_array(pattern, shape=(model.state_count, model.state_count))
        return factor_cost(matrix) <= TUNING.cheap_factors * self._size

    def _factorise_within(self, cost: float) -> bool:
        if self._factors is None and (self._always_cheap or factor_cost(self._matrix()) <= cost):
            self._factors = factorise(self._matrix())
        return self._factors is not None


@compiled(seconds=0.5, per_unit=1e-6)
def _pack(
    first: int,
    last: int,
    state_start: Ints,
    row_start: Ints,
    policy: Floats,
    kernel: Floats,
    successor: Ints,
    discount: float,
    played: Ints,
    start: Ints,
    stop: Ints,
    column: Ints,
    weight: Floats,
) -> None:
    """The non-zeros of discount * P, for a run of states, from where its entries begin."""
    used = row_start[state_start[first]]
    count = state_start[first]
    # The played rows lie far apart. Listed first, they can be fetched ahead.
    for state in range(first, last):
        for row in range(state_start[state], state_start[state + 1]):
            played[unsigned(count)] = row
            count += policy[unsigned(row)] > 0
        stop[state] = count
    place = state_start[first]
    for state in range(first, last):
        start[state] = used
        while place < stop[state]:
            if place + _AHEAD < count:
                soon = played[place + _AHEAD]
                for entry in range(row_start[soon], row_start[soon + 1] + 7, 8):
                    prefetch(kernel, entry)
                    prefetch(successor, entry)
            row, place = played[place], place + 1
            share = discount * policy[row]
            for entry in range(row_start[row], row_start[row + 1]):
                column[unsigned(used)] = successor[unsigned(entry)]
                weight[unsigned(used)] = share * kernel[unsigned(entry)]
                used += kernel[unsigned(entry)] > 0
        stop[state] = used


@compiled(seconds=0.5, per_unit=1e-6)
def _subtract(start: Ints, stop: Ints, column: Ints, weight: Floats, system: Floats) -> None:
    for state in range(len(system)):
        for place in range(start[state], stop[state]):
            system[state, column[place]] -= weight[place]


@inlined
def _weighted(column: Ints, weight: Floats, first: int, last: int, vector: Floats) -> float:
    total = 0.0
    for place in range(first, last):
        total += weight[unsigned(place)] * vector[unsigned(column[unsigned(place)])]
    return total


@compiled(seconds=0.5, per_unit=1e-6)
def _pull(
    first: int,
    last: int,
    start: Ints,
    stop: Ints,
    column: Ints,
    weight: Floats,
    vector: Floats,
    product: Floats,
) -> tuple[float, float]:
    """Write the product for a run of states, and return its least and largest entry."""
    low, high = math.inf, -math.inf
    for state in range(first, last):
        product[state] = total = _weighted(column, weight, start[state], stop[state], vector)
        low, high = min(low, total), max(high, total)
    return low, high


@compiled(seconds=0.5, per_unit=1e-6)
def _push(
    start: Ints, stop: Ints, column: Ints, weight: Floats, vector: Floats, product: Floats
) -> float:
    """Write the product with the transpose, and return its L1 norm."""
    for state in range(len(vector)):
        product[state] = 0.0
    for state in range(len(vector)):
        for place in range(start[state], stop[state]):
            product[unsigned(column[unsigned(place)])] += weight[unsigned(place)] * vector[state]
    size = 0.0
    for state in range(len(vector)):
        size += abs(product[state])
    return size
