"""Linear solves with the chain of a controller and one kernel on its nodes."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from rgu_opt.linalg.incomplete import ChainSystem
from rgu_opt.linalg.krylov import solve_with_restarts
from rgu_opt.linalg.transient import TransientSystem
from rgu_opt.linalg.undiscounted_chain import UndiscountedChain
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.policies.controller import Controller
from rgu_opt.policies.moves import Moves
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.support.arrays import Floats, normalised, owners, spread, sums
from rgu_opt.support.compiling.loops import compiled


def carry_of(model: Model, leak: float) -> Floats:
    """Return the share of the flow that goes on from each state. A leak may replace a discount."""
    criterion = model.criterion
    return np.broadcast_to(criterion.carry, model.state_count) * (
        1.0 if criterion.unit_mass else 1 - leak
    )


class ControllerChain:
    """Finds the values and the visits of a controller's nodes under one kernel."""

    def __init__(self, controller: Controller, model: Model, kernel: Floats, leak: float) -> None:
        """`model` has the criterion."""
        nodes, self._criterion = controller.nodes, model.criterion
        chance = (
            nodes.by_move(kernel)
            * controller.policy[nodes.move_row]
            * carry_of(model, leak)[nodes.successor]
        )
        weight = (chance[:, None] * controller.share).ravel()
        used = np.flatnonzero(weight)
        start = np.searchsorted(used, nodes.move_start * controller.share.shape[1])
        self._system = ChainSystem(
            start[:-1],
            start[1:],
            controller.target.ravel()[used].astype(np.int32),
            weight[used],
        )
        self._average = None
        if self._criterion.is_average:
            initial = model.initial[nodes.state] * controller.start
            moves = Moves(np.arange(len(start)), start, *self._system[2:4])
            product = moves.as_model(
                model, moves.chance, self._criterion.on_copies(nodes.state, initial)
            )
            self._average = UndiscountedChain(product)
            self._average.load(np.ones(len(nodes)), product.nominal_kernel)

    @cached_property
    def _transient(self) -> TransientSystem:
        start, stop, target, weight = self._system[:4]
        origin = owners(np.r_[start, stop[-1]])
        away = origin != target
        leaving = 1 - np.bincount(origin, weight * ~away, len(start))
        return TransientSystem(weight[away], origin[away], target[away], leaving)

    def solve(self, right: Floats, accuracy: float, transposed: bool = False) -> Floats:
        """Of an average, the values are relative."""
        if self._average is not None:
            found = self._average.values(right)
            return found - np.median(found)
        system = self._system._replace(transposed=transposed)
        if self._criterion.layers is not None:
            _in_order(system, found := np.array(right))
            return found
        if self._criterion.contracts:
            return solve_with_restarts(system, right, accuracy)
        return self._transient.solve(right, transposed)[0]

    def visits(self, source: Floats) -> Floats:
        if (chain := self._average) is not None:
            return chain.occupancy(np.ones(len(source)), chain.model.nominal_kernel).of_state
        return np.maximum(self.solve(source, 1e-15, True), 0.0)


def pooled_occupancy(controller: Controller, model: Model, kernel: Floats) -> Occupancy:
    """Add the occupancy up over all memories, with a policy and a kernel that have the same one."""
    nodes, origin = controller.nodes, controller.nodes.origin
    source = model.criterion.source()[nodes.state] * controller.start
    visits = ControllerChain(controller, model, kernel, TUNING.proof_leak).visits(source)
    by_row = spread(visits + 1e-200, nodes.row_start) * controller.policy
    flow = np.bincount(
        origin.entries, spread(by_row + 1e-250, origin.row_start) * kernel, model.entry_count
    )
    policy, of_state = (
        normalised(np.bincount(origin.rows, by_row), model.state_start),
        sums(visits, nodes.start),
    )
    endless = None if model.criterion.unit_mass or of_state.max() < 1e11 else of_state >= 1e11
    return Occupancy(
        model, policy, Kernel(normalised(flow, model.row_start), model.successor), of_state, endless
    )


@compiled(seconds=0.5, per_unit=1e-6)
def _in_order(system: ChainSystem, found: Floats) -> None:
    """Each node leads only to later ones. `found` holds the right side at first."""
    for turn in range(len(found)):
        node = turn if system.transposed else len(found) - 1 - turn
        for place in range(system.start[node], system.stop[node]):
            if system.transposed:
                found[system.column[place]] += system.weight[place] * found[node]
            else:
                found[node] += system.weight[place] * found[system.column[place]]
