"""A policy in any of the forms that users may give."""

import os
import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from rgu_opt.errors import InputError, ModelWarning, located
from rgu_opt.files import unzipped_name
from rgu_opt.formats.policy_table import read_policy
from rgu_opt.formats.results import recorded_policy
from rgu_opt.model.adaptive_policy import (
    AdaptivePolicy,
    controller_from,
    controller_of,
    is_adaptive,
)
from rgu_opt.model.arrays import Floats
from rgu_opt.model.controller import Controller
from rgu_opt.model.given_policy import policy_weights
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy import Policy, stages_of
from rgu_opt.model.policy_classes import Adaptive
from rgu_opt.problem import Instance, Specification, build_instance
from rgu_opt.solvers.pyomo_solver.model import policy_of
from rgu_opt.terms.linear import probability


def given_policy(policy: Any, instance: Instance) -> Floats:
    """One probability per row of the reduced model."""
    if hasattr(policy, "component_objects"):
        return policy_of(policy, instance.model)
    return instance.lifted(
        given_weights(policy, instance.formulation.policy_model, instance.model.events)
    )


def given_on(policy: Any, instance: Instance) -> tuple[Instance, Floats | Controller]:
    """A policy with memory takes the instance among all policies."""
    own = policy.policy if hasattr(policy, "certificate") else policy
    if isinstance(own, str | os.PathLike) and unzipped_name(own).lower().endswith(".json"):
        own = recorded_policy(own)
    if not is_adaptive(own):
        return instance, given_policy(policy, instance)
    if instance.among_words and not instance.adaptive:
        raise InputError(
            f"a policy with memory is not among {instance.among_words}. Use Adaptive()."
        )
    with located("a policy with memory"):
        instance = instance if instance.adaptive else instance.among(False, Adaptive())
        return instance, controller_from(
            own, instance.model, instance.specification.model.period_labels
        )


def knowing_of(stated: Specification, events: Iterable[str]) -> Instance:
    """The problem, on a model whose policies may know whether these events have happened."""
    idle = [probability(name) <= 2 for name in events]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        instance = build_instance(stated._replace(constraints=[*stated.constraints, *idle]))
    own = instance.constraints[: len(stated.constraints)]
    return replace(instance, specification=stated, constraints=own)


def events_known_to(policy: Any) -> list[str]:
    """Those after which a `Policy`, or a solution's, has states of its own."""
    policy = policy.policy if hasattr(policy, "certificate") else policy
    if isinstance(policy, AdaptivePolicy):
        return list(controller_of(policy).nodes.model.events)
    model = stages_of(policy)[0].model if isinstance(policy, Policy) else None
    return [] if model is None or model.past is None else list(model.events)


def given_weights(policy: Any, model: Model, events: Collection[str] = ()) -> Floats:
    """A solution stands for its policy. What a policy does after all `events` does not count."""
    if hasattr(policy, "certificate") and (policy := policy.policy) is None:
        raise InputError("that solution has no policy. Give another.")
    if is_adaptive(policy):
        raise InputError("this takes no policy with memory. Use evaluate, or simulate.")
    known = events_known_to(policy)
    if unknown := [name for name in known if name not in {*events, *model.events}]:
        raise InputError(
            f"the policy knows whether {unknown[0]!r} has happened, and this problem does not "
            f"follow that. Add the constraint probability({unknown[0]}) <= 1, or use compare."
        )
    if known and model.past is None:
        stages = stages_of(policy)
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
