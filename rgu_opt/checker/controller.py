"""Replays the guarantees of a policy with memory: the usual Bellman step, on its nodes.

Nature sees the node, so she may use all that the policy remembers. The value after a move is the
mean over the memories that may follow.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgu_opt.checker.arithmetic import distributions
from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.checker.steps import Cost, Envelope, RepairedKernel, Steps
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.set_description import DescribedSet
from rgu_opt.policies.controller import Controller
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces, nature_on_nodes
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.terms.function import Linear


class ControllerSteps(Steps):
    """The Bellman steps on a controller's nodes, for the goals of one criterion."""

    def __init__(
        self,
        controller: Controller,
        model: Model,
        nature: Any,
        exact: bool,
        with_margin: bool = False,
    ) -> None:
        nodes, product = controller.nodes, nature.model
        super().__init__(
            product.under(model.criterion.on_copies(nodes.state, product.initial)),
            nature.descriptions,
            exact,
            with_margin,
        )
        self._nodes, self._target = nodes, controller.target
        self.policy = distributions(self.convert(controller.policy), nodes.row_start)
        self._share = (share := self.convert(controller.share)) / share.sum(axis=1, keepdims=True)
        initial = distributions(self.convert(model.initial), np.array([0, model.state_count]))
        self.flow.restart(
            initial[nodes.state] * distributions(self.convert(controller.start), nodes.start)
        )

    def cost(self, linear: Linear) -> Cost:
        origin = self._nodes.origin
        entry = linear.entry[origin.entries] if len(linear.entry) else linear.entry
        return super().cost(
            Linear(self.model, linear.row[origin.rows], entry, 0.0, linear.constant)
        )

    def _payoffs(self, cost: Cost, values: Any, successor: Ints) -> tuple[Any, Any]:
        if self.in_differences:
            terms = values[self._target] - values[self._nodes.move_node, None]
        else:
            terms = (self.flow.carry * values)[self._target]
        terms, move = terms * self._share, self._nodes.entry_move
        size = np.abs(terms).sum(axis=1) * (2 + terms.shape[1])
        return cost.entry + terms.sum(axis=1)[move], np.abs(cost.entry) + size[move]

    def highest(
        self, linear: Linear, values: Floats, multipliers: list[Floats], unreached: Floats | None
    ) -> Any:
        """`unreached` is an envelope that is higher where the start does not lead."""
        envelope = (
            None
            if unreached is None
            else Envelope(unreached, [0 * multiplier for multiplier in multipliers])
        )
        return self.upper_bound(
            self.cost(linear), self.policy, self.convert(values), multipliers, envelope
        ).bound

    def highest_residual(self, linear: Linear, values: Floats, multipliers: list[Floats]) -> Any:
        return self.upper_bound(self.cost(linear), self.policy, values, multipliers).stepped

    def negated_lowest_residual(
        self, linear: Linear, kernel: RepairedKernel, values: Floats
    ) -> Any:
        return -self.policy_lower_bound(self.cost(linear), self.policy, kernel, values).stepped

    def lowest(
        self, linear: Linear, kernel: RepairedKernel, values: Floats, unreached: Floats | None
    ) -> Any:
        envelope = None if unreached is None else Envelope(-unreached)
        return self.policy_lower_bound(
            self.cost(linear), self.policy, kernel, self.convert(values), envelope
        ).bound


def read_kernel(steps: Steps, field: Field) -> RepairedKernel:
    """Read a kernel from packed probabilities and witnesses, and move it into the set."""
    model, pairs = (
        steps.model,
        zip(steps.parts, field["witness"].items(len(steps.parts)), strict=True),
    )
    witnesses = [entry.unpacked(part.witness_count) for part, entry in pairs]
    return steps.member(
        Kernel(field["probability"].unpacked(model.entry_count), model.successor), witnesses
    )


class ControllerReplay:
    """Proves a controller's worst case, or that it breaks a constraint."""

    def __init__(self, instance: Instance, controller: Controller, exact: bool) -> None:
        self._instance, self.controller, self._exact = instance, controller, exact
        self._nature: DescribedSet = nature_on_nodes(instance, controller.nodes)
        self._steps, self.largest = dict[Model, ControllerSteps](), 0.0

    def _of(self, model: Model) -> ControllerSteps:
        if model not in self._steps:
            self._steps[model] = ControllerSteps(self.controller, model, self._nature, self._exact)
        return self._steps[model]

    def _values(self, field: Field) -> tuple[Floats, Floats | None]:
        count, unreached = len(self.controller.nodes), field.get("unreached")
        values = field["values"].unpacked(count)
        self.largest = max(self.largest, float(np.abs(values).max()))
        return values, None if unreached is None else unreached.unpacked(count)

    def guaranteed(self, instance: Instance, goal: int, proof: Field) -> Any:
        """`instance` may have a ratio at another level."""
        proof["kind"].one_of("memory")
        steps, found = self._of(instance.goals[goal].model), []
        pieces = [cost for place, cost in linear_pieces(instance) if place == goal]
        for linear, field in zip(pieces, proof["cases"].items(len(pieces)), strict=True):
            pairs = zip(steps.parts, field["multipliers"].items(len(steps.parts)), strict=True)
            values, unreached = self._values(field)
            found.append(
                steps.highest(
                    linear,
                    values,
                    [entry.unpacked(part.multiplier_count) for part, entry in pairs],
                    unreached,
                )
            )
        if not all(level < math.inf for level in found):
            raise Rejected("its values break their inequalities")
        return max(found)

    def violated(self, goal: int, proof: Field) -> Any:
        steps, pieces = (
            self._of(self._instance.goals[goal].model),
            [cost for place, cost in linear_pieces(self._instance) if place == goal],
        )
        return steps.lowest(
            pieces[proof["case"].index(len(pieces))],
            read_kernel(steps, proof["kernel"]),
            *self._values(proof),
        )
