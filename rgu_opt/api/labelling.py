"""The policy that a result shows, which acts also where the model has no run."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.api.policies import given_weights
from rgu_opt.model.periods import with_timing_of
from rgu_opt.policies.classes import Family, PolicyClass, member_rule
from rgu_opt.policies.given import policy_weights
from rgu_opt.policies.memories import GivenPolicy
from rgu_opt.policies.policy import Policy, policy_on, policy_texts, stages_of
from rgu_opt.problem.building import build_instance
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.specification import Specification
from rgu_opt.results.result import Result
from rgu_opt.solvers import run
from rgu_opt.solvers.plan import best_method
from rgu_opt.support.arrays import spread
from rgu_opt.support.errors import InputError, ModelWarning

_NEGLIGIBLE = 1e-30  # the say of a state off the path, against one on it


@contextmanager
def _if_possible() -> Iterator[None]:
    """A set or a rule need not be defined where no run is. The policy then has no guide."""
    with suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        yield


def _completed(stated: Specification) -> Specification | None:
    """The same problem, on the model that has lines for every state in every period."""
    model = stated.model
    if model.off_path is None or (whole := model.off_path.completed) is None:
        return None
    return stated._replace(model=with_timing_of(model, whole))


def _best_everywhere(whole: Specification, request: run.Request) -> Policy | None:
    with _if_possible():
        instance = build_instance(whole)
        best = run.solve(instance, best_method(instance), None, request).best
        return None if best is None else instance.labelled(best.policy)
    return None


def _within_the_class(
    whole: Specification, policies: PolicyClass, deterministic: bool, found: Policy
) -> Policy | None:
    """The member of the class that agrees with `found` where that has lines."""
    with _if_possible():
        instance = problem_among(build_instance(whole), deterministic, policies)
        layout, given, planned = instance.formulation.event_model, [], []
        for stage, (_, model, weights), mixes in zip(
            layout.by_period, stages_of(found), policy_texts(found).values(), strict=True
        ):
            given.append(policy_texts(Policy(stage, stage.uniform_policy())) | mixes)
            lined = policy_texts(Policy(model, weights))
            planned.append(spread(np.array([k in lined for k in stage.states]), stage.state_start))
        mass = policy_weights(layout, given) * np.where(np.concatenate(planned), 1.0, _NEGLIGIBLE)
        mass = instance.lifted(instance.without_idle_copies(mass))
        member = instance.space.rounded(mass, instance.deterministic)
        return instance.labelled(member * (member > math.sqrt(_NEGLIGIBLE)))
    return None


def _as_given(policy: Any, instance: Instance) -> Callable[[], Policy | None] | None:
    """It is read at once, as the user may change it later."""
    if (whole := _completed(instance.specification)) is not None:
        with _if_possible():
            model = (
                build_instance(whole).formulation.event_model
                if instance.model.events
                else whole.model
            )
            return partial(policy_on, model, given_weights(policy, model))
    return None


def solved(instance: Instance, outcome: Any, request: run.Request, policies: Any = None) -> Result:
    """The result of a solve within the class `policies`.

    Off the path, a dynamic program's policy is optimal, and that of a class keeps to it.
    """
    result = Result(instance, outcome)
    if (
        outcome.best is None
        or outcome.best.memories
        or (whole := _completed(instance.specification)) is None
    ):
        return result
    if isinstance(policies, Family) and result.given_parameters is not None:
        guide = _as_given(member_rule(policies, result.given_parameters), instance)
    elif instance.policy_class is not None:
        guide = partial(_within_the_class, whole, policies, instance.deterministic, result.policy)
    elif instance.is_dynamic_program:
        guide = partial(_best_everywhere, whole, replace(request, progress=False))
    else:
        return result
    weights = instance.inverted(outcome.best.policy)
    return Result(instance, outcome, policy_on(instance.formulation.policy_model, weights, guide))


def scored(
    score: Callable[..., Any],
    instance: Instance,
    policy: Any,
    weights: GivenPolicy,
    request: run.Request,
) -> Result:
    """The result of `run.evaluate` or `run.certify`, whose policy stays the one that was given.

    `weights` are as `given_on` reads that policy.
    """
    if not isinstance(weights, np.ndarray):
        return Result(instance, score(instance, weights, request))
    outcome = score(instance, instance.lifted(weights), request)
    if instance.adaptive:
        return Result(instance, outcome)
    guide = _as_given(policy, instance)
    return Result(instance, outcome, policy_on(instance.formulation.policy_model, weights, guide))
