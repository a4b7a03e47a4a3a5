"""The constraint forms of several states as one program, whose answers are checked.

    maximise  gain . p   subject to   constant - matrix [p, w] in the cones,   rows of p sum to 1

The states do not interact, so one call of the solver serves them all. Its kernel gives a lower
bound, and its multipliers an upper one by weak duality (Ben-Tal and Nemirovski, Lectures on Modern
Convex Optimization, 2001, chapter 2).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.cone_form import Cone, ConeForm, row_sums
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.conic.cones import Cones, ConicSolution
from rgu_opt.support.arrays import (
    EPSILON,
    Floats,
    Ints,
    maxima,
    minima,
    normalised,
    offsets,
    owners,
    spread,
    sums,
)
from rgu_opt.support.clock import run_is_late
from rgu_opt.support.errors import InputError
from rgu_opt.support.linear_program import LinearProgram

# By how much a kernel may break a constraint whose largest coefficient is 1.
LINEAR_TOLERANCE, CONIC_TOLERANCE = 2e-13, 1e-9
# Assumed of auxiliary variables that the constraints leave unbounded.
LARGEST_AUXILIARY = 1e6
# HiGHS's finest tolerance, and the coefficients that it takes for 0.
_SIMPLEX_TOLERANCE, _DROPPED = 1e-10, 1e-12
_MOST_COLUMNS_FOR_SIMPLEX = 1500


def suits_the_simplex_method(form: ConeForm) -> bool:
    """Say whether a form is polyhedral, and small enough for the simplex method to win."""
    return form.polyhedral and form.matrix.shape[1] <= _MOST_COLUMNS_FOR_SIMPLEX


class BlockMaximum(NamedTuple):
    point: Floats  # in the set: each state's p, then its w
    upper: Floats  # per state: no kernel of the set exceeds it
    multipliers: Floats  # per constraint of the forms; they prove `upper`


class ConicBlock:
    """Small polyhedral forms go to a warm HiGHS model, and others to Clarabel."""

    def __init__(self, model: Model, states: Ints, forms: Sequence[ConeForm]) -> None:
        self.states, self.forms, self._model = states, list(forms), model
        self._by_simplex = all(map(suits_the_simplex_method, forms))
        self.rows = np.concatenate([model.rows_of(state) for state in states])
        self.entries = np.r_[tuple(map(model.entries_of, states))]
        self.row_start = offsets(np.diff(model.row_start)[self.rows])
        self.state_start = offsets(np.diff(model.state_start)[states])
        self.column_start = offsets(np.array([form.matrix.shape[1] for form in forms]))
        self.constraint_start = offsets(np.array([len(form.constant) for form in forms]))
        self._column_state, self._constraint_state = map(
            owners, (self.column_start, self.constraint_start)
        )
        self.is_entry = np.concatenate([np.arange(f.matrix.shape[1]) < f.size for f in forms])
        self._matrix = sparse.csr_array(sparse.block_diag([form.matrix for form in forms]))
        self._constant = np.concatenate([form.constant for form in forms])
        cones = [cone for form in forms for cone in form.cones]
        self._cones = Cones(cones)
        self._program: Any = None
        self._rounding = (model.longest_row + model.most_actions + 8) * EPSILON
        dropped = abs(self._matrix)
        dropped.data[dropped.data > _DROPPED] = 0.0
        self._linear_tolerance = max(LINEAR_TOLERANCE, 8 * dropped.sum(axis=1).max(initial=0.0))
        # The simplex method works on this multiple of the set, so as to meet that tolerance.
        self._stretch = 2.0 ** math.ceil(math.log2(4 * _SIMPLEX_TOLERANCE / self._linear_tolerance))
        pick = sparse.eye_array(len(self.is_entry), format="csr")[self.is_entry]
        self._totals = row_sums(self.row_start) @ pick
        whole = ConeForm.stack(
            [
                ConeForm(0, self._matrix, self._constant, tuple(cones)),
                ConeForm.single(0, "zero", self._totals, np.ones(len(self.rows))),
                ConeForm.single(0, "nonnegative", -pick, np.zeros(len(self.entries))),
            ]
        )
        self._whole, self._all_cones = whole, Cones(whole.cones)
        self.inside = self._some_point()
        self._room = self._margins(self.inside)
        self._measure_leeway()
        self._measure_reach()

    def _by_interior_points(
        self, cost: Floats, curvature: Floats | None = None
    ) -> ConicSolution | None:
        whole = self._whole
        return self._all_cones.minimise(
            cost, whole.matrix, whole.constant, self.is_entry, curvature
        )

    def _solve(self, gain: Floats) -> ConicSolution | None:
        if not self._by_simplex:
            return self._by_interior_points(-gain)
        if self._program is None:
            self._program = LinearProgram(_SIMPLEX_TOLERANCE)
            self._program.add_columns(gain, np.where(self.is_entry, 0, -np.inf), np.inf)
            upper = self._stretch * self._constant
            lower = np.where(self._cones.equalities, upper, -np.inf)
            self._program.add_rows(self._matrix, lower, upper)
            self._program.add_rows(self._totals, self._stretch, self._stretch)
        self._program.set_costs(np.arange(len(gain)), -gain)
        if run_is_late() or (found := self._program.solve()) is None:
            return None
        dual = -found.dual[: len(self._constant)]
        dual = np.where(self._cones.equalities, dual, np.maximum(dual, 0))
        return ConicSolution(found.primal / self._stretch, dual)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_program": None}

    def _some_point(self) -> Floats:
        """Away from the boundary where that is possible."""
        tilt = np.random.default_rng(0).standard_normal((3, len(self.is_entry))) * self.is_entry
        gains = [*tilt, *-tilt] if self._by_simplex else [0 * tilt[0]]
        found = [answer.primal for answer in map(self._solve, gains) if answer is not None]
        if found:
            point = self._on_simplices(np.mean(found, axis=0))
            if self._margins(point).min(initial=0.0) >= -CONIC_TOLERANCE:
                return self._off_the_faces(point) if self._by_simplex else point
        if self._by_simplex and self._stretch > 1:  # the set may be empty by rounding alone
            self._stretch, self._program, self._linear_tolerance = 1.0, None, 4 * _SIMPLEX_TOLERANCE
            return self._some_point()
        if len(self.states) == 1:
            fault = (
                "or too thin to compute with. Loosen a constraint, or write it as equalities."
                if found
                else "as no probabilities on its successors meet all its constraints. Loosen one."
            )
            name = self._model.states[self.states[0]]
            raise InputError(f"the set of state {name!r} is empty, {fault}")
        alone = (ConicBlock(self._model, self.states[[k]], [f]) for k, f in enumerate(self.forms))
        return np.concatenate([block.inside for block in alone])

    def _off_the_faces(self, point: Floats) -> Floats:
        """A few vertices may share a face, where an interior-point method's answer has room."""
        found = self._by_interior_points(0 * point)
        if found is None:
            return point
        moved = self._on_simplices(point + (found.primal - point) / 32)
        violation = self._by_state(-self._margins(moved) > self._linear_tolerance / 4)
        return np.where(violation[self._column_state] > 0, point, moved)

    def _measure_leeway(self) -> None:
        """Per constraint, the violation that a kernel may keep; and how far from the set that is.

        A violation b of a curved set of margin d puts a point about b / sqrt(d + b) outside it, as
        |p - center|^2 <= d shows: far more than b where the set is thin.
        """
        state, curved = self._constraint_state, self._cones.curved
        depth, violation = np.ones(len(self.states)), np.zeros(len(self.states))
        np.minimum.at(depth, state[curved], np.maximum(self._room[curved], 0.0))
        np.maximum.at(violation, state, -self._room)
        conic = CONIC_TOLERANCE * np.clip(10 * np.sqrt(depth), 0.01, 1.0)
        allowed = np.maximum(self._linear_tolerance if self._by_simplex else conic, 2 * violation)
        distance = allowed * np.maximum(1, 2 * (1 - depth) / np.sqrt(depth + allowed))
        # With no depth to lean on, small coefficients let p stray further still.
        weight = abs(self._matrix[:, self.is_entry]).max(axis=1).toarray().ravel()
        weakest = np.ones(len(self.states))
        np.minimum.at(weakest, state[weight > 0], weight[weight > 0])
        distance = np.minimum(np.where(depth > allowed, distance, distance / weakest), 2.0)
        self.precision, self.least_precise = float(distance.max()), self.states[distance.argmax()]
        # Room like a thin set's own depth is real, and no accident of rounding: use all of it.
        real = (depth > allowed)[state] & (self._room > depth[state] / 100)
        self._leeway = np.where(real, 4 * EPSILON, allowed[state] / 2)

    def _measure_reach(self) -> None:
        """Bounded slacks bound the least w that gives them."""
        self._reach = np.array([form.reach if form.auxiliaries else 0.0 for form in self.forms])
        if np.isfinite(self._reach).all():
            return
        gauge = self._cones.gauge()
        found, slack = self._solve(-(gauge @ self._matrix)), np.full(len(self.forms), math.inf)
        if found is not None:
            slack = self._by_state(gauge * (self._constant - self._matrix @ found.primal))
        for place in np.flatnonzero(np.isinf(self._reach)):
            form = self.forms[place]
            if found is None and len(self.forms) > 1:
                reach = ConicBlock(self._model, self.states[[place]], [form]).forms[0].reach
            elif found is None:
                reach = LARGEST_AUXILIARY
            else:
                matrix = form.matrix.toarray()
                size = np.abs(form.constant) + np.abs(matrix[:, : form.size]).sum(axis=1)
                inverse = np.abs(np.linalg.pinv(matrix[:, form.size :]))
                bound = (inverse @ (size + abs(slack[place]) + 1)).max()
                reach = 2.0 ** math.ceil(math.log2(2 * bound + 1))
            self._reach[place], self.forms[place] = reach, form.within(reach)

    def _by_state(self, per_constraint: Floats) -> Floats:
        return np.bincount(self._constraint_state, per_constraint, len(self.states)).astype(float)

    def _margins(self, point: Floats) -> Floats:
        return self._cones.margins(self._constant - self._matrix @ point)

    def _on_simplices(self, point: Floats) -> Floats:
        point[self.is_entry] = normalised(point[self.is_entry], self.row_start)
        return point

    def _repaired(self, found: ConicSolution | None) -> Floats:
        """Each state goes as far towards the inner point as its constraints ask."""
        if found is None:
            return self.inside
        point = self._on_simplices(found.primal.copy())
        violation, room = -self._margins(point), np.maximum(self._room, 0.0)
        curable = (violation > 4 * EPSILON) & (room > 1e4 * np.abs(violation))
        broken = np.flatnonzero((violation > self._leeway) | curable)
        share = np.zeros(len(self.states))
        needed = violation[broken] / (violation[broken] + room[broken])
        np.maximum.at(share, self._constraint_state[broken], needed)
        return point + share[self._column_state] * (self.inside - point)

    def maximise(self, gain: Floats) -> BlockMaximum:
        """Of gain . p in each state. If the solver fails, the two ends are merely far apart."""
        entry_start = self.row_start[self.state_start]
        top = maxima(gain, self.row_start)
        behind = gain - spread(top, self.row_start)
        scale = np.maximum(-minima(behind, entry_start), 1e-280)
        cost = np.zeros(len(self.is_entry))
        cost[self.is_entry] = behind / spread(scale, entry_start)
        # Large costs make the simplex method's absolute tolerance a fine one.
        boost = 1024.0 if self._by_simplex else 1.0
        found = self._solve(boost * cost)
        dual = np.zeros(len(self._constant)) if found is None else found.dual / boost
        dual = dual[: len(self._constant)]
        # gain . p <= gain . p + dual . (constant - matrix @ [p, w]), whose p is on simplices.
        left = cost - dual @ self._matrix
        bound = self._by_state(dual * self._constant)
        bound += sums(maxima(left[self.is_entry], self.row_start), self.state_start)
        terms = (dual != 0) @ abs(self._matrix.sign()) + 2
        size = terms * (np.abs(dual) @ abs(self._matrix))
        unpaid = np.where(self.is_entry, 0.0, np.abs(left) + EPSILON * size)
        bound += self._reach * sums(unpaid, self.column_start)
        size = sums(size * self.is_entry, self.column_start)
        bound += EPSILON * size + self._rounding * self._by_state(np.abs(dual * self._constant))
        upper = sums(top, self.state_start) + scale * np.minimum(bound, 0.0)
        multipliers = dual * (scale * (bound < 0))[self._constraint_state]
        return BlockMaximum(self._repaired(found), upper, multipliers)

    def auxiliaries(self, kernel: Floats) -> list[Floats]:
        """Per state: the w with which `kernel` comes nearest to meeting the constraints."""
        counts = np.array([form.auxiliaries for form in self.forms])
        if not counts.any() or run_is_late():
            return np.split(self.inside[~self.is_entry], np.cumsum(counts)[:-1])
        equal, extra_columns = self._cones.equalities, self._matrix[:, ~self.is_entry]
        slack = self._constant - self._matrix[:, self.is_entry] @ kernel
        by_state = sparse.eye_array(len(counts), format="csr")
        # Each state's violation t >= 0 loosens all its cones, and its equalities both ways.
        loosened = (
            sparse.diags_array(self._cones.gauge() + equal) @ by_state[self._constraint_state]
        )
        matrix = sparse.block_array(
            [
                [extra_columns, -loosened],
                [-extra_columns[equal], -loosened[equal]],
                [None, -by_state],
            ]
        )
        cones = [
            c._replace(kind="nonnegative") if c.kind == "zero" else c
            for f in self.forms
            for c in f.cones
        ]
        cones.append(Cone("nonnegative", int(equal.sum()) + len(counts)))
        cost = np.r_[np.zeros(counts.sum()), np.ones(len(counts))]
        found = Cones(cones).minimise(
            cost, matrix, np.r_[slack, -slack[equal], 0 * counts], cost < 0
        )
        point = self.inside[~self.is_entry] if found is None else found.primal[: counts.sum()]
        return np.split(point, np.cumsum(counts)[:-1])

    def nearest(self, target: Floats) -> Floats:
        cost = np.zeros(len(self.is_entry))
        cost[self.is_entry] = -target
        return self._repaired(self._by_interior_points(cost, self.is_entry.astype(float)))
