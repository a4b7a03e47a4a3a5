"""Exact solves for one policy under many kernels at once, on a small model."""

import numpy as np
from scipy import sparse

from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Model


def systems(model: Model, policy: Floats, kernels: Floats) -> Floats:
    """I - discount * P for each line of `kernels`."""
    count, entries = model.state_count, model.entry_count
    cells = model.row_state[model.entry_row] * count + model.successor
    data = model.discount * policy[model.entry_row], cells, np.arange(entries + 1)
    moves = kernels @ sparse.csr_array(data, shape=(entries, count * count))
    return np.eye(count) - moves.reshape(-1, count, count)


def occupancies_of(model: Model, matrices: Floats) -> Floats:
    start = (1 - model.discount) * model.initial[:, None]
    return np.maximum(np.linalg.solve(matrices.transpose(0, 2, 1), start)[..., 0], 0.0)
