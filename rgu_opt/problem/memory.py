"""What a policy with memory needs of a problem: linear pieces, and nature in its nodes."""

from __future__ import annotations

import numpy as np

from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.policies.controller import Nodes
from rgu_opt.problem.goals import (
    is_maximum_of_linear,
)
from rgu_opt.problem.instance import Instance, kept_with_instance
from rgu_opt.sets.copies import nature_on_copies
from rgu_opt.terms.function import Linear


@kept_with_instance
def linear_pieces(instance: Instance) -> list[tuple[int, Linear]]:
    """List each goal's linear cases, with its place. It is empty unless all goals are maxima."""
    if not all(map(is_maximum_of_linear, instance.goals)):
        return []
    cases = (
        (place, case.as_linear())
        for place, goal in enumerate(instance.goals)
        for case in goal.function.cases()
    )
    return [(place, cost) for place, cost in cases if cost is not None]


def nature_on_nodes(instance: Instance, nodes: Nodes) -> RectangularNature:
    """Return nature in each node of a controller. Her model's successors only hold a place."""
    model, first = nodes.model, np.zeros(len(nodes))
    first[nodes.start[:-1]] = model.initial
    return nature_on_copies(
        instance.specification.ambiguity,
        instance.nature.model,
        nodes.state,
        successor=nodes.start[nodes.successor[nodes.entry_move]].astype(np.int32),
        initial=first,
        chosen_criterion=model.criterion.on_copies(nodes.state, first),
    )
