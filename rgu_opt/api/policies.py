"""A policy in any of the forms that users may give."""

import os
from collections.abc import Collection
from typing import Any

from rgu_opt.errors import InputError, located
from rgu_opt.files import unzipped_name
from rgu_opt.formats.policy_table import read_policy
from rgu_opt.formats.results import recorded_policy
from rgu_opt.model.arrays import Floats
from rgu_opt.model.given_policy import policy_weights
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy import Policy, stages_of
from rgu_opt.problem import Instance
from rgu_opt.solvers.pyomo_solver.model import policy_of


def given_policy(policy: Any, instance: Instance) -> Floats:
    """One probability per row of the reduced model."""
    if hasattr(policy, "component_objects"):
        return policy_of(policy, instance.model)
    return instance.lifted(
        given_weights(policy, instance.formulation.policy_model, instance.model.events)
    )


def given_weights(policy: Any, model: Model, events: Collection[str] = ()) -> Floats:
    """A solution stands for its policy. What a policy does after all `events` does not count."""
    if hasattr(policy, "certificate") and (policy := policy.policy) is None:
        raise InputError("that solution has no policy. Give another.")
    if isinstance(policy, Policy) and model.past is None:
        stages = stages_of(policy)
        if stages[0].model.past is not None and stages[0].model.events.keys() <= set(events):
            before = [own.weights[: own.model.original.row_count] for own in stages]
            originals = [own.model.original for own in stages]
            policy = [Policy(*own) for own in zip(originals, before, strict=True)]
            policy = policy if stages[0].period != "" else policy[0]
    if isinstance(policy, str | os.PathLike) and unzipped_name(policy).lower().endswith(".json"):
        recorded = recorded_policy(policy)
        with located(str(policy)):
            return policy_weights(model, recorded)
    if isinstance(policy, str | os.PathLike) or hasattr(policy, "columns"):
        return read_policy(policy, model)
    return policy_weights(model, policy)
