"""The flow equations, which every occupancy measure solves. All solvers build them from here.

    x(t) - carry(t) * sum over s and a of x(s, a) P(t | s, a) = source(t),    x(t) = sum of x(t, a)

They are the constraints of the dual linear program of an MDP (Puterman, Markov Decision Processes,
1994, section 6.9). Under a fixed policy, x(s, a) = x(s) policy(a | s), and they read
(I - discount P)' x = source. The model's criterion gives the source, and the carry: the discount,
or 0 where the flow stops.
"""

from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.cone_form import row_sums
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.support.arrays import EPSILON, Floats, Ints, spread
from rgu_opt.support.digraph import recurrent_states, strong_components


class FlowEquations:
    """Builds one model's flow equations, as matrices or as lists of moves."""

    def __init__(self, model: Model) -> None:
        self._model, self._carried_to = model, model.criterion.carried_to
        self.source = model.criterion.source()

    def over_rows(self, kernel: Kernel) -> Any:
        """The sparse left side, (states, rows), with the occupancy of each row as the unknown."""
        model = self._model
        shape = model.state_count, model.row_count
        arrivals = sparse.csr_array(
            (
                self._carried_to(kernel.successor) * kernel.probability,
                (kernel.successor, model.entry_row),
            ),
            shape,
        )
        return row_sums(model.state_start) - arrivals

    def moves(self, policy: Floats, kernel: Kernel) -> tuple[Floats, Ints, Ints]:
        """The non-zeros of discount * P under a policy: their values, rows and columns."""
        model = self._model
        flow = spread(policy, model.row_start) * kernel.probability
        flow = self._carried_to(kernel.successor) * flow
        used = np.flatnonzero(flow)
        return flow[used], model.entry_state[used], kernel.successor[used]

    def transient_moves(self, policy: Floats, kernel: Kernel) -> tuple[Floats, Ints, Ints]:
        """As `moves`, without those of runs that never end."""
        weight, origin, target = self.moves(policy, kernel)
        if self._model.criterion.contracts:
            return weight, origin, target
        edges = self.edges(policy, kernel)
        kept = ~recurrent_states(strong_components(*edges, self._model.state_count), *edges)[origin]
        return weight[kept], origin[kept], target[kept]

    def edges(self, policy: Floats, kernel: Kernel) -> tuple[Ints, Ints]:
        """The origins and targets of all moves that can happen, whether or not flow stops there."""
        used = spread(policy > 0, self._model.row_start) & (kernel.probability > 0)
        return self._model.entry_state[used], kernel.successor[used]

    def system(self, policy: Floats, kernel: Kernel) -> Floats:
        """I - discount * P, dense."""
        count, (weights, origin, target) = self._model.state_count, self.moves(policy, kernel)
        moves = np.bincount(origin * count + target, weights, count * count)
        return np.eye(count) - moves.reshape(count, count)

    def systems(self, policy: Floats, kernels: Floats) -> Floats:
        """As `system`, for each line of `kernels`, which keep the model's successors."""
        model = self._model
        count, entries = model.state_count, model.entry_count
        cells = model.row_state[model.entry_row] * count + model.successor
        data = (
            self._carried_to(model.successor) * policy[model.entry_row],
            cells,
            np.arange(entries + 1),
        )
        moves = kernels @ sparse.csr_array(data, shape=(entries, count * count))
        return np.eye(count) - moves.reshape(-1, count, count)

    def occupancies(self, policy: Floats, kernels: Floats) -> list[Occupancy]:
        """By dense solves, which suit many kernels on a small model. `Chain` suits the others."""
        model, transposed = self._model, self.systems(policy, kernels).transpose(0, 2, 1)
        visits = np.maximum(np.linalg.solve(transposed, self.source[:, None])[..., 0], 0.0)
        return [
            Occupancy(model, policy, Kernel(kernel, model.successor), visit)
            for kernel, visit in zip(kernels, visits, strict=True)
        ]

    def residual(self, occupancy: Occupancy) -> float:
        """No less than the L1 norm of what an occupancy misses the equations by."""
        count, successor = self._model.state_count, occupancy.kernel.successor
        inflow = self.source + self._model.criterion.carry * np.bincount(
            successor, occupancy.flow, count
        )
        rounding = EPSILON * (8 + np.bincount(successor, minlength=count))
        return float(np.abs(inflow - occupancy.of_state).sum() + rounding @ inflow)
