"""Checks a result's plain data against a problem, and reads it back if it holds."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rgu_opt.api.policies import knowing_of
from rgu_opt.api.streamed import settings_of_family
from rgu_opt.bellman.batch_offer import Batches
from rgu_opt.bellman.induction import kernel_offer
from rgu_opt.bellman.interpolation import split_weights
from rgu_opt.bellman.streamed.block_step import block_kernel
from rgu_opt.bellman.tails.backup import StepOffers
from rgu_opt.checker.check import Verification, check
from rgu_opt.checker.classes import with_stated_class
from rgu_opt.checker.fields import Field
from rgu_opt.checker.replay import Offers
from rgu_opt.model.periods import with_timing_of
from rgu_opt.policies.classes import Family, PolicyClass
from rgu_opt.problem.digest import problem_digest
from rgu_opt.problem.instance import Instance
from rgu_opt.results.outcome import Gaps, Outcome
from rgu_opt.results.result import Result
from rgu_opt.results.stored import stored_result
from rgu_opt.solvers import run
from rgu_opt.solvers.analysis import analysis_of
from rgu_opt.support.errors import InputError, quietly, warn

_SCORING_SECONDS = 10.0


def checked(
    stated: Instance,
    stored: Callable[[str], Instance],
    data: Any,
    exact: bool,
    among: PolicyClass | None,
) -> Verification:
    """Check it in the form that its release built. `stored` gives a streamed model its table."""
    offers, outline = (
        Offers(kernel_offer, Batches, split_weights, block_kernel, StepOffers()),
        None if stated.specification.kept is None else stated,
    )
    if outline is not None and Field(data)["certificate"].get("kept") is not None:
        found = check(outline, data, exact, offers)
        if among is not None:
            meant = settings_of_family(outline, among) if isinstance(among, Family) else among
            if Field(data)["problem"].data.get("policy") != meant:
                wrong = "the problem: the result is among other policies than `among` says"
                return replace(found, failed=(wrong, *found.failed))
        return found
    instance = stored("checking a result of the stored model")
    given, digest = instance.specification, Field(data)["model_hash"].data
    if given.model.released_form is not None and digest != problem_digest(instance):
        with suppress(InputError), quietly():  # if it fails, no stored result is of that form
            earlier = with_timing_of(given.model, given.model.released_form())
            other = knowing_of(given._replace(model=earlier))
            instance = other if digest == problem_digest(other) else instance
    return check(instance, data, exact, offers, among)


def restored(
    stated: Instance, verdict: Verification, data: Any, score: Callable[[Any, run.Request], Result]
) -> Result:
    """Return the result of data that has this verdict. `score` evaluates a policy."""
    if verdict.failed:
        raise InputError(
            f"the result does not hold for this problem ({verdict.failed[0]}). Build the problem "
            "as it was, or give the file to evaluate, which takes only its policy."
        )
    if verdict.unchecked:
        warn(f"a claim of this result has no proof that can be checked ({verdict.unchecked[0]}).")
    for key in ("method", "stopped", "seconds", "attained"):
        Field(data)[key]
    if data["policy"] is None:
        nothing = analysis_of(stated, None, 0.0)
        return stored_result(
            stated, Outcome(None, None, nothing, "", "converged", 0.0, Gaps(0, 0)), None, data
        )
    found = score(data["policy"], run.Request(_SCORING_SECONDS, 1e-2))
    instance = found.instance
    if instance.specification.kept is None and not instance.has_memory:
        within = with_stated_class(instance, Field(data))
        instance = within if within.model is instance.model else instance
    return stored_result(instance, found.outcome, found.policy, data)
