"""The hash and the tolerance that release 0.1.0 wrote, by which its files are recognised."""

import hashlib
import json
from typing import Any

import numpy as np

from rgu_opt.goals import Goal
from rgu_opt.model.arrays import EPSILON
from rgu_opt.oracles.conic.nature import ConicNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.oracles.per_state import PerStateNature
from rgu_opt.problem import Instance


def first_digest(instance: Instance) -> str:
    """Two problems can share it. See `first_digest_is_complete`."""
    model, digest = instance.model, hashlib.sha256()
    words = [list(model.states), list(model.actions), sorted(model.signals), instance.statement]
    settings = instance.set_settings
    digest.update(json.dumps([words, settings, model.discount], sort_keys=True).encode())
    arrays = [model.state_start, model.row_start, model.row_action, model.successor]
    arrays += [model.probability, model.initial, *_parameters(instance.nature)]
    for array in arrays + [model.signals[name].values for name in sorted(model.signals)]:
        digest.update(np.ascontiguousarray(array).data)
    return f"sha256:{digest.hexdigest()}"


def first_digest_is_complete(instance: Instance) -> bool:
    """It missed the shape of a combined or declared set, and the targets of terminal states."""
    plain = not isinstance(instance.nature, PerStateNature | ConicNature) and instance.rectangular
    return (
        plain
        and first_release_could_state(instance)
        and not (instance.model.terminal.any() and "kl_to(" in "".join(instance.statement))
    )


def _parameters(nature: Nature) -> list[Any]:
    if isinstance(nature, PerStateNature):
        return [nature.owner, *(array for part in nature.natures for array in _parameters(part))]
    if isinstance(nature, ConicNature):
        forms = nature.describe(nature.states).forms
        return [
            a for f in forms for a in (f.matrix.data, f.matrix.indices.astype(float), f.constant)
        ]
    return nature.arrays()[:2]


def first_tolerance(instance: Instance, constraint: Goal) -> float:
    """It grew with the range of the constraint's values."""
    function, limit = constraint.function, abs(constraint.limit)
    low, high = function.range_on(function.whole_box(instance.model.uniform_policy()))
    spread = float(high - low or abs(high) or 1.0)
    return 1e-8 * min(limit or 0.01 * spread, spread) + 256 * EPSILON * limit


def first_release_could_state(instance: Instance) -> bool:
    """Its hash would miss all that later releases added to a model."""
    return instance.is_discounted and instance.model.final is None
