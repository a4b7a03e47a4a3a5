"""A set that is known by its constraints: `constant - matrix @ [p, w]` lies in some cones.

For multipliers y in the dual cones, y . (constant - matrix @ [p, w]) >= 0 on the set. Adding that
to gain . p leaves a linear function on a product of simplices, whose maximum is the bound
(Boyd and Vandenberghe, Convex Optimization, 2004, section 5.9).
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import Arithmetic, distributions
from rgu_opt.checker.cones import axis, curved_cones, dual_violation
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.repair import Repair
from rgu_opt.checker.sets import Definition, Member
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.model.set_description import SetDescription
from rgu_opt.support.arrays import EPSILON, Floats, maxima


class ConicDefinition(Definition):
    """Bounds nature's gain in a set of conic constraints, from stored multipliers."""

    def __init__(self, model: Model, description: SetDescription, arithmetic: Arithmetic) -> None:
        super().__init__(model, description, arithmetic)
        self._forms, self._interior = description.forms, description.interior
        self._matrices = [form.matrix.tocoo() for form in self._forms]
        self.polyhedral = all(form.polyhedral for form in self._forms)
        self._multiplier_ends = np.cumsum([0, *(len(form.constant) for form in self._forms)])
        self._witness_ends = np.cumsum([0, *(form.auxiliaries for form in self._forms)])
        self.multiplier_count = int(self._multiplier_ends[-1])
        self.witness_count = int(self._witness_ends[-1])

    def most(self, gain: Any, multipliers: Floats) -> Any:
        most = self.convert(np.zeros(self.model.state_count))
        duals = np.split(multipliers, self._multiplier_ends[1:-1])
        for place, state in enumerate(self.states):
            state_gain, dual = (
                gain[self.model.entries_of(state)],
                _in_dual_cones(self._forms[place], duals[place]),
            )
            # A slightly larger multiplier takes a huge payoff out of a tie, and its rounding too.
            most[state] = min(
                self._bound(place, state_gain, dual * (1 + k * EPSILON)) for k in (0, 32)
            )
        return most

    def _bound(self, place: int, gain: Any, dual: Floats) -> Any:
        form, matrix, convert = self._forms[place], self._matrices[place], self.convert
        paid, terms = (
            convert(np.zeros(matrix.shape[1])),
            convert(matrix.data) * convert(dual)[matrix.row],
        )
        np.add.at(paid, matrix.col, terms)
        error: Any = np.zeros(len(paid), dtype=int)
        if not self.arithmetic.exact:
            counts = np.bincount(matrix.col, terms != 0, len(paid))
            error = (counts + 1) * EPSILON / 2 * np.bincount(matrix.col, np.abs(terms), len(paid))
        left = gain - paid[: form.size] + error[: form.size]
        parts = np.r_[
            convert(dual) * convert(form.constant),
            maxima(left, self.model.local_start(self.states[place])),
        ]
        bound = parts.sum() + self.arithmetic.error(np.abs(parts).sum() / 2)
        if form.auxiliaries:
            bound += convert(form.reach) * np.abs(paid[form.size :]).sum()
            bound += convert(form.reach) * error[form.size :].sum()
        return bound

    @cached_property
    def _repairs(self) -> list[Repair]:
        model = self.model
        return [
            Repair(
                form, model.local_start(state), inside, model.probability[model.entries_of(state)]
            )
            for state, form, inside in zip(self.states, self._forms, self._interior, strict=True)
        ]

    def inside(self, kernel: Floats, witness: Floats) -> Member:
        inside, auxiliaries = kernel.copy(), np.split(witness, self._witness_ends[1:-1])
        doubt = np.zeros(len(kernel))
        for state, repair, auxiliary in zip(self.states, self._repairs, auxiliaries, strict=True):
            entries = self.model.entries_of(state)
            if (found := repair(np.r_[inside[entries], auxiliary])) is None:
                name = self.model.states[state]
                raise Uncheckable(
                    f"a kernel for state {name!r}, whose set has no room to move it in"
                )
            inside[entries], doubt[entries] = found[0][: entries.stop - entries.start], found[1]
        doubt = self.convert(np.clip(inside, 0.0, doubt))
        inside = distributions(self.convert(inside), self.model.row_start)
        return Member(inside, inside, doubt)


def _in_dual_cones(form: ConeForm, dual: Floats) -> Floats:
    """Multipliers that stray from their cones are moved back in."""
    dual = dual.copy()
    signed = ~form.equalities
    for cone, rows in curved_cones(form):
        signed[rows], step = False, EPSILON * np.abs(dual[rows]).max()
        while not dual_violation(cone, dual[rows]) <= 0:
            if not 0 < step < np.inf:
                raise Rejected("a multiplier lies outside its cone")
            dual[rows] += step * axis(cone)
            step *= 2
    return np.where(signed, np.maximum(dual, 0.0), dual)
