"""Binds a set to copies of states, in each of which nature chooses on her own."""

from typing import Any

import numpy as np

from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.origin import Origin
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.reductions.base import copied_model
from rgu_opt.sets.base import AmbiguitySet, nature_of
from rgu_opt.support.arrays import Ints
from rgu_opt.support.errors import quietly


def nature_on_copies(
    ambiguity: AmbiguitySet, model: Model, states: Ints, **fields: Any
) -> RectangularNature:
    """Return nature in copies of these states.

    She is told each entry's payoff. So the copies need successors, a start and a criterion only
    where the caller reads them, and then it gives them as `fields`.
    """
    origin, start = Origin([model], 0 * states, states), np.ones(len(states))
    placeholders = {
        "successor": np.zeros(len(origin.entries), dtype=np.int32),
        "initial": start,
        "chosen_criterion": Discounted(0.5, start),
    }
    labels = Labels("state", len(states))
    copies = copied_model(origin, with_signals=False, states=labels, **placeholders | fields)
    with quietly():
        return nature_of(ambiguity, copies).as_rectangular()
