"""One problem in the checker's numbers, and the parts of a certificate that its steps read."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW, double
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.steps import Envelope, RepairedKernel, Steps
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.set_description import DescribedSet, SetDescription
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import Floats
from rgu_opt.terms.function import Function


def described_sets(nature: DescribedSet, rows_alone: bool) -> list[SetDescription]:
    """Return nature's sets as plain data.

    With `rows_alone` each row gets its state's whole budget, as when it is played alone.
    """
    return [
        replace(description, coupled=description.coupled and not rows_alone)
        for description in nature.descriptions
    ]


class CheckContext(Steps):
    """The Bellman steps of one problem, with readers for a certificate's values and kernels."""

    def __init__(
        self, instance: Instance, exact: bool, model: Model | None = None, rows_alone: bool = False
    ) -> None:
        """`model` is a goal's, if that is not the objective."""
        super().__init__(
            model or instance.model, described_sets(instance.nature, rows_alone), exact
        )
        self.instance = instance
        self.largest = 0.0  # of the values read so far

    def doubt(self, rounding: float) -> float:
        """What a step in doubles is charged."""
        if not rounding < np.inf:
            raise Rejected("a number overflows")
        return 0 if self.exact or not rounding else rounding + UNDERFLOW

    def function(self, goal: int) -> Function:
        return self.checkable(self.instance.goals[goal])

    def checkable(self, goal: Goal) -> Function:
        name, function = goal.name, goal.function
        if function.black_box:
            raise Uncheckable(f"the Python function in {name}")
        cases = (function.case(k).as_linear() for k in range(min(function.case_count(), 1000)))
        if self.exact and not all(case is not None and case.entropy == 0 for case in cases):
            raise Uncheckable(f"the curved term in {name}, in exact arithmetic")
        return function

    def values(self, field: Field) -> Any:
        values = field.numbers(self.model.state_count)
        self.largest = max(self.largest, float(np.abs(values).max()))
        return self.convert(values)

    def multipliers(self, field: Field) -> list[Floats]:
        pairs = zip(self.parts, field.items(len(self.parts)), strict=True)
        return [entry.numbers(part.multiplier_count) for part, entry in pairs]

    def envelope(self, proof: Field, by_nature: bool = False) -> Envelope | None:
        if (field := proof.get("envelope")) is None:
            return None
        values = field["values"].numbers(self.model.state_count)
        return Envelope(values, self.multipliers(field["multipliers"]) if by_nature else ())

    def kernel(self, field: Field) -> RepairedKernel:
        model, successor = self.model, self.model.successor.copy()
        entries, stored = field["entries"].indices(model.entry_count), model.probability.copy()
        stored[entries] = field["probability"].numbers(len(entries))
        if not model.support_complete:
            successor[entries] = field["successor"].indices(model.state_count, len(entries))
        pairs = zip(self.parts, field["witness"].items(len(self.parts)), strict=True)
        witnesses = [entry.numbers(part.witness_count) for part, entry in pairs]
        played = self.member(Kernel(stored, successor), witnesses)
        moved = np.abs(double(played.probability) - stored)
        if not moved.max() <= 1e-6 + 100 * self.precision:
            row = model.entry_row[moved.argmax()]
            raise Rejected(f"a kernel leaves the set at {model.name_row(row)}")
        return played

    @property
    def precision(self) -> float:
        """The solvers' own estimate. It decides only whether a true claim looks altered."""
        return max(description.precision for description in self.instance.nature.descriptions)
