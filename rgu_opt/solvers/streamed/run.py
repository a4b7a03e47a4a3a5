"""Solving and certifying on a streamed model, from its outline to an outcome on a kept model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.bellman.streamed.passes import ClusterPasses, Passes
from rgu_opt.checker.kept import family_settings, within_family
from rgu_opt.model.identity import label_of
from rgu_opt.model.streamed import DecisionRule
from rgu_opt.policies.classes import Family, combinations, member_rule, members_of
from rgu_opt.policies.streamed import rules_of
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import kept_instance, member_instance, whole_of
from rgu_opt.proofs.parts import MemberBounds
from rgu_opt.proofs.scores import Bound
from rgu_opt.proofs.writer import kept_record, member_record
from rgu_opt.results.outcome import ListedMembers, MemberLevels
from rgu_opt.solvers import run
from rgu_opt.solvers.plan import best_method
from rgu_opt.solvers.streamed.search import KeptOutcome, StreamedSearch
from rgu_opt.solvers.streamed.stages import StreamedStages
from rgu_opt.support.arrays import Floats, normalised
from rgu_opt.support.cluster import dask_client
from rgu_opt.support.errors import InputError, located
from rgu_opt.support.threads import one_blas_thread

METHOD = "streamed"


def solve(
    outline: Instance, start: list[DecisionRule] | None, request: run.Request, cluster: Any = None
) -> KeptOutcome:
    """Find the best policy. The result is no worse than a feasible `start`."""
    search, whole = StreamedSearch(outline, request), whole_of(outline)
    with search.clock.catching_interrupt(), one_blas_thread(), ExitStack() as stack:
        passes = Passes(whole)
        if cluster is not None:
            passes = ClusterPasses(whole, stack.enter_context(dask_client(cluster)))
        StreamedStages(search, passes).run(start)
        return search.finished(METHOD)


def certify(outline: Instance, given: list[DecisionRule], request: run.Request) -> KeptOutcome:
    """Score a policy and bound its rivals. A better one shares the kept model with it."""
    rival = solve(outline, given, request)
    others = rival.rules() if rival.value < math.inf else []
    instance, policies = kept_instance(outline.specification, [*given, *others])
    instance = problem_among(instance, outline.deterministic)
    # The rival has no decision in the states that only the given policy reaches.
    policies = np.array(
        [normalised(policy, instance.specification.model.state_start) for policy in policies]
    )
    brief = replace(request, time_limit=min(request.seconds / 4, 1e9), progress=False)
    outcome, *best = (
        run.evaluate(instance, instance.lifted(policy), brief)
        for policy in policies.reshape(1 + bool(others), -1)
    )
    assert outcome.best is not None
    if instance.first_outside(outcome.best.policy) is not None:
        raise InputError("the policy randomises. Give a deterministic one, or compare it with all.")
    shared: dict[str, Any] = {"bound": rival.outcome.bound, "settings": request.record()}
    shared |= {"seconds": rival.outcome.seconds + outcome.seconds, "stopped": rival.outcome.stopped}
    level = (
        outcome.best.scores[0].attained
        if KeptOutcome(instance, outcome).value < math.inf
        else math.inf
    )
    better = None
    if best and KeptOutcome(instance, best[0]).value < level - max(request.gap, 1e-9) * min(
        abs(level), 1e300
    ):
        better = replace(
            best[0], optimising=True, elsewhere=rival.outcome.elsewhere, method=METHOD, **shared
        )
    return KeptOutcome(instance, replace(outcome, method="certification", better=better, **shared))


def kept_members(
    outline: Instance, family: Family
) -> Iterator[tuple[Instance, Floats, Floats | None]]:
    """Yield each member's problem on the part that it reaches, and its policy there.

    The policy comes again as `shares`, unless it is the only one of that part.
    """
    stated = outline.specification
    for parameters in combinations(members_of(family)[0]):
        with located(
            "Family: " + ", ".join(f"{k}={label_of(value)}" for k, value in parameters.items())
        ):
            rules = rules_of(whole_of(outline), stated.model, member_rule(family, parameters))
            instance, policies = kept_instance(stated, rules)
        yield (
            instance,
            policies.ravel(),
            None if instance.specification.model.most_actions == 1 else policies.ravel(),
        )


def solve_family(outline: Instance, family: Family, request: run.Request) -> KeptOutcome:
    """Score each member on the part that it reaches, and bound it there."""
    search, (given, grid) = (
        StreamedSearch(replace(outline, deterministic=False), request),
        members_of(family),
    )
    levels, records = MemberLevels(*np.full((3, len(family), len(outline.goals)), np.nan)), []
    chosen, shares, least = None, None, math.inf
    with search.clock.catching_interrupt(), search.stage("members"):
        for place, (instance, policy, member) in enumerate(kept_members(outline, family)):
            if outline.deterministic and ((policy > 0) & (policy < 1)).any():
                raise InputError("the rule randomises. Drop deterministic=True.")
            alone, each = (
                member_instance(instance, member),
                search.inner(2 / (len(family) - place + 1), request.gap / 2),
            )
            if search.clock.expired and place:
                records.append(member_record(kept_record(instance), member, alone, None, None))
                least = -math.inf
                continue
            found = run.evaluate(alone, alone.lifted(policy), each)
            assert found.best is not None
            for table, read in zip(levels, ("attained", "high", "attained"), strict=True):
                scores = [
                    (s.ratio or s) if table is levels.ratios else s for s in found.best.scores
                ]
                table[place] = [getattr(score, read) for score in scores]
            bounding = run.solve(alone, best_method(alone), None, each)
            records.append(
                member_record(
                    kept_record(instance), member, alone, bounding.bound, bounding.unrestricted
                )
            )
            least = min(least, bounding.bound.value if bounding.bound else -math.inf)
            if search.offer(KeptOutcome(instance if member is None else alone, found), ()):
                chosen, shares, kept = place, member, instance
        search.offer_bound(Bound(least, MemberBounds()))
    outcome = search.finished(METHOD).outcome
    instance = within_family(
        outline if chosen is None else kept, shares, family_settings(grid, records)
    )
    instance = replace(
        instance, deterministic=False, policy_class=replace(instance.space, parameters=given)
    )
    return KeptOutcome(
        instance, replace(outcome, members=levels, listed_members=ListedMembers(records, chosen))
    )
