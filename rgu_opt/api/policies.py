"""A policy in any of the forms that users may give."""

import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from rgu_opt.formats.policy_table import read_policy
from rgu_opt.formats.results import is_result_file, recorded_policy
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.mdp import Model
from rgu_opt.policies.adaptive import controller_from, is_adaptive
from rgu_opt.policies.classes import Adaptive
from rgu_opt.policies.event_copies import UnfollowedEvents
from rgu_opt.policies.given import policy_weights
from rgu_opt.policies.memories import GivenPolicy
from rgu_opt.policies.tail_record import is_tail_policy, memories_from
from rgu_opt.problem.building import build_instance, following_the_total
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.description import among_words
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.specification import Specification
from rgu_opt.solvers.pyomo_solver.model import policy_of
from rgu_opt.support.arrays import Floats
from rgu_opt.support.errors import InputError, ModelWarning, located

Read = TypeVar("Read")


def unwrapped(policy: Any) -> Any:
    """A solution stands for its policy, and so does a result file."""
    if hasattr(type(policy), "certificate") and (policy := policy.policy) is None:
        raise InputError("that solution has no policy. Give another.")
    if isinstance(policy, str | os.PathLike) and is_result_file(policy):
        return recorded_policy(policy)
    return as_pandas(policy)


def has_memory(policy: Any) -> bool:
    """Say whether an unwrapped policy remembers anything of the run."""
    return is_adaptive(policy) or is_tail_policy(policy)


def given_weights(policy: Any, model: Model) -> Floats:
    """One probability per row of the model, period by period."""
    if has_memory(plain := unwrapped(policy)):
        raise InputError("this takes no policy with memory. Use evaluate, or simulate.")
    if isinstance(plain, str | os.PathLike) or hasattr(plain, "columns"):
        return read_policy(plain, model)
    with located(str(policy) if isinstance(policy, str | os.PathLike) else ""):
        return policy_weights(model, plain)


def stated_weights(policy: Any, instance: Instance) -> Floats:
    """One probability per row of the user's model, with the copies after events that matter."""
    if hasattr(policy, "component_objects"):
        return instance.inverted(policy_of(policy, instance.model))
    return instance.without_idle_copies(given_weights(policy, instance.formulation.event_model))


def given_on(policy: Any, instance: Instance) -> tuple[Instance, GivenPolicy]:
    """The policy as `stated_weights` has it. One with memory takes the instance among all."""
    if not has_memory(plain := unwrapped(policy)):
        return instance, stated_weights(policy, instance)
    if instance.has_other_policies and not instance.has_memory:
        raise InputError(
            f"a policy with memory is not among {among_words(instance)}. Use Adaptive()."
        )
    if is_tail_policy(plain):
        with located("a policy that remembers the total"):
            tails = (instance := following_the_total(instance)).tails
            assert tails is not None
            return instance, memories_from(plain, tails.stages, tails.model)
    if instance.tails is not None:
        raise InputError(
            "the tail of a total has no proof under a policy from Adaptive. Use distribution, or "
            "simulate."
        )
    with located("a policy with memory"):
        instance = instance if instance.adaptive else problem_among(instance, False, Adaptive())
        periods = instance.specification.model.period_labels
        return instance, controller_from(plain, instance.model, periods)


def on_the_solvers_rows(policy: GivenPolicy, instance: Instance) -> GivenPolicy:
    """Lift a policy from `given_on` to the reduced model. One with memory is there already."""
    return instance.lifted(policy) if isinstance(policy, np.ndarray) else policy


def knowing_of(stated: Specification, events: Iterable[str] = ()) -> Instance:
    """The problem, on a model whose policies may know whether these events have happened."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        return build_instance(stated._replace(known_events=(*stated.known_events, *events)))


def known_events(instance: Instance) -> list[str]:
    """List the events on which the policies that are returned for this problem may depend."""
    shown = instance.has_memory or instance.formulation.policy_model.past is not None
    return list(instance.model.events) if shown else []


def following_its_events(
    read: Callable[[Any, Instance], Read], policy: Any, instance: Instance
) -> tuple[Instance, Read]:
    """Call `read(policy, instance)`, once the problem follows the events that the policy needs."""
    while True:
        try:
            return instance, read(policy, instance)
        except UnfollowedEvents as lacking:
            instance = knowing_of(instance.specification, lacking.names)
