"""A model's strong components, each after all that it leads to (Tarjan, 1972).

scipy's routine, in `support/digraph.py`, only numbers the components. Gauss-Seidel sweeps also need
the order in which the search finishes the states within each one.
"""

from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import Ints
from rgu_opt.support.compiling.loops import compiled
from rgu_opt.support.compiling.primitives import unsigned


class ComponentOrder(NamedTuple):
    """The states, listed component by component, and the offsets of the components."""

    order: Ints  # of the states. Within a component, only moves that close a cycle lead on
    start: Ints  # offsets of the components into it


def components_of(model: Model) -> ComponentOrder:
    """Find the strong components of the graph of all the model's transitions."""
    count = model.state_count
    order, start = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    found = _tarjan(
        model.entry_start, model.successor, order, start, np.zeros((5, count), np.int64)
    )
    return ComponentOrder(order, start[: found + 1])


@compiled(seconds=0.5, per_unit=2e-6)
def _tarjan(entry_start: Ints, successor: Ints, order: Ints, start: Ints, work: Ints) -> int:
    """A state's `low` is 0 until it is found, and above all others once it is placed."""
    low, finished, path, following, rank = work[0], work[1], work[2], work[3], work[4]
    count, placed, held, done, components = len(order), 0, 0, 0, 0
    for root in range(count):
        depth, state = -1, root if low[root] == 0 else -1
        while state >= 0 or depth >= 0:
            if state >= 0:
                held, depth = held + 1, depth + 1
                path[depth], following[depth] = state, entry_start[state]
                low[state] = rank[depth] = held
            current, entry, state = unsigned(path[depth]), following[depth], -1
            least, last = low[current], entry_start[1:][current]
            while entry < last:
                known = low[unsigned(successor[unsigned(entry)])]
                if known == 0:
                    state = successor[unsigned(entry)]
                    break
                least, entry = min(least, known), entry + 1
            low[current], following[depth] = least, entry
            if state >= 0:
                continue
            finished[done], done = current, done + 1
            if least == rank[depth]:
                size = held - least + 1
                for member in finished[done - size : done]:
                    order[placed], low[unsigned(member)] = member, count + 1
                    placed += 1
                held, done, components = held - size, done - size, components + 1
                start[components] = placed
            depth -= 1
    return components
