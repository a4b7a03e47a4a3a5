"""A kernel as a table of what differs from the nominal one."""

from typing import Any

import numpy as np

from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy


def moved_transitions(occupancy: Occupancy, best_case: Kernel | None) -> dict[str, list[Any]]:
    """Columns. `shift` is the change in probability times the occupancy of the row."""
    model, kernel = occupancy.model, occupancy.kernel
    entries = np.flatnonzero(np.abs(kernel.probability - model.probability) > 1e-15)
    rows = np.searchsorted(model.row_start, entries, side="right") - 1
    change = kernel.probability[entries] - model.probability[entries]
    shift = occupancy.of_row[rows] * change
    order = np.lexsort((-change, -np.abs(shift).round(14)))
    order = order[occupancy.policy[rows[order]] > 0]
    entries, rows = entries[order], rows[order]
    states, actions = np.array(list(model.states), object), np.array(list(model.actions), object)
    columns = {
        "state": states[model.row_state[rows]].tolist(),
        "action": actions[model.row_action[rows]].tolist(),
        "next_state": states[kernel.successor[entries]].tolist(),
        "nominal": model.probability[entries].tolist(),
        "worst": kernel.probability[entries].tolist(),
        "shift": shift[order].tolist(),
    }
    if best_case is not None:
        same = best_case.successor[entries] == kernel.successor[entries]
        columns["best"] = (best_case.probability[entries] * same).tolist()
    return columns
