"""Narrows a problem to a class of policies, or widens it to the policies with memory."""

from __future__ import annotations

from dataclasses import replace

from rgu_opt.policies.classes import (
    Adaptive,
    Family,
    Monotone,
    PolicyClass,
    Tied,
    family_space,
    space_of,
)
from rgu_opt.policies.space import PolicySpace
from rgu_opt.problem.building import for_classes
from rgu_opt.problem.goals import (
    is_maximum_of_linear,
)
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import first_true
from rgu_opt.support.errors import InputError
from rgu_opt.terms.function import MOST_CASES


def problem_among(
    instance: Instance, deterministic: bool, policies: PolicyClass | None = None
) -> Instance:
    """Return the problem in which these policies count, or refuse a class that has no method."""
    if not isinstance(deterministic, bool):
        raise InputError(f"deterministic cannot be {deterministic!r}. Give True or False.")
    if instance.tails is not None:
        _check_class_for_tails(deterministic, policies)
        if isinstance(policies, Family):
            members = family_space(policies, instance.state_start, instance.weights_of)
            return within_class(instance, members, deterministic)
        policies = None if isinstance(policies, Adaptive) else policies
    if policies is None:
        return replace(instance, deterministic=True) if deterministic else instance
    if instance.is_optimistic:
        raise InputError('nature="best" has no method for a class of policies. Drop it.')
    if not isinstance(policies, PolicyClass):
        raise InputError(
            f"a class cannot be {policies!r}. Give Monotone(...), Tied(...), Family(...) or "
            "Adaptive()."
        )
    if isinstance(policies, Adaptive):
        return _with_memory(instance, deterministic)
    whole = for_classes(instance)
    space, pure = space_of(policies, whole.model, instance.specification.model, whole.weights_of)
    return within_class(instance, space, deterministic or pure)


def within_class(instance: Instance, space: PolicySpace, deterministic: bool) -> Instance:
    """Return the problem within a space of policies.

    A family whose members never randomise counts as deterministic.
    """
    if space.members is not None:
        mixed = first_true(space.members.data < 1)
        if deterministic and mixed is not None:
            whole, row = for_classes(instance), space.members.indices[mixed]
            place = "" if whole.by_period else f" at {whole.model.name_row(row)}"
            raise InputError(f"the rule randomises{place}. Drop deterministic=True.")
        deterministic = mixed is None
    return replace(for_classes(instance), deterministic=deterministic, policy_class=space)


def _with_memory(instance: Instance, deterministic: bool) -> Instance:
    if deterministic:
        raise InputError("Adaptive randomises its actions and its memory. Drop deterministic=True.")
    if instance.model.time is not None:
        raise InputError(
            "Adaptive has no method in continuous time, where its memory would have to change "
            "between events. Solve without it."
        )
    if not instance.rectangular:
        raise InputError(
            "Adaptive needs a rectangular set. Use problem.rectangular(), or no memory."
        )
    for goal in instance.goals:
        if not is_maximum_of_linear(goal):
            raise InputError(
                f"Adaptive needs linear goals, or maxima of up to {MOST_CASES} of them, and "
                f"{goal.name} is neither. Solve without it."
            )
    return replace(for_classes(instance), adaptive=True)


def _check_class_for_tails(deterministic: bool, policies: object) -> None:
    if isinstance(policies, Monotone | Tied) or (
        deterministic and not isinstance(policies, Family)
    ):
        name = "deterministic=True" if policies is None else type(policies).__name__
        raise InputError(
            f"{name} has no method for the tail of a total. List the rules as a Family, or solve "
            "among all policies."
        )
