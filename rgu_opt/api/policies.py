"""A policy in any of the forms that users may give."""

import os
from typing import Any

from rgu_opt.errors import located
from rgu_opt.files import unzipped_name
from rgu_opt.formats.policy_table import read_policy
from rgu_opt.formats.results import recorded_policy
from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy import policy_weights
from rgu_opt.problem import Instance
from rgu_opt.solvers.pyomo_solver.model import policy_of


def given_policy(policy: Any, instance: Instance) -> Floats:
    """One probability per row of the reduced model."""
    if hasattr(policy, "component_objects"):
        return policy_of(policy, instance.model)
    return instance.lifted(_weights(policy, instance.formulation.policy_model))


def _weights(policy: Any, model: Model) -> Floats:
    if isinstance(policy, str | os.PathLike) and unzipped_name(policy).lower().endswith(".json"):
        recorded = recorded_policy(policy)
        with located(str(policy)):
            return policy_weights(model, recorded)
    if isinstance(policy, str | os.PathLike) or hasattr(policy, "columns"):
        return read_policy(policy, model)
    return policy_weights(model, policy)
