"""The solves behind a report."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from rgu_opt.api.measures import checked_policies, comparison, listed
from rgu_opt.api.problem import (
    Problem,
    instance_of,
    origin_of,
    outline_of,
    problem_from,
    set_origin,
)
from rgu_opt.api.solution import Solution, result_of
from rgu_opt.formats.expressions import parse_measure
from rgu_opt.model.labels import unused_name
from rgu_opt.policies.classes import PolicyClass
from rgu_opt.problem.digest import problem_digest
from rgu_opt.sets.nominal import Nominal
from rgu_opt.solvers.run import ABSOLUTE_GAP, Request
from rgu_opt.studies.improvement.from_log import improve_fitted
from rgu_opt.studies.improvement.trial import Improvement
from rgu_opt.studies.margins import margin_note
from rgu_opt.studies.page import FromData, Sharing, page
from rgu_opt.studies.sweeping import sweep
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, located, warn
from rgu_opt.support.files import PathLike, check_writable, write_text

_SOLVING_SHARE = 0.9  # of the time limit; the rest is for the page
_PAGE_SECONDS = 2.0  # kept for the page at the least, but never more than half the time limit
_LEAST_SECONDS = 0.2  # of one solve


def report(
    problem: Problem,
    path: PathLike,
    *,
    solution: Solution | None = None,
    today: Any = None,
    frontier: pd.DataFrame | bool = True,
    title: str = "Decision report",
    time_limit: float | None = 60.0,
    gap: float = 1e-4,
    absolute_gap: float = ABSOLUTE_GAP,
    deterministic: bool = False,
    policy: PolicyClass | None = None,
    compare: Mapping[str, Any] | None = None,
    measures: Any = (),
    improvement: Improvement | None = None,
) -> Solution:
    """Write an HTML page, and return the solution that it describes.

    `today` is the policy now in use; if it is feasible, nothing worse is recommended. `frontier`
    is a table from `sweep`; True makes one over the first constraint's limit, or else the radius.
    `compare` names more policies to show, and `measures` lists more expressions to show them by.
    `policy` is a class, as in `solve`, and then today's rule must belong to it to be recommended.
    `improvement` is a result of `improve` to show. A fitted problem with `today` gets one anyway.
    `time_limit` covers all the solves, and writing the page.
    """
    stated, clock = (
        instance_of(problem, "a report").specification,
        Clock(Request(time_limit, gap, absolute_gap).seconds),
    )
    if instance_of(problem).is_optimistic:
        raise InputError('a report is about guarantees. Drop nature="best", or print the solution.')
    check_writable(path)
    if (outline := outline_of(problem)) is not None:
        problem = problem_from(stated)
        if isinstance(solution, Solution) and solution.model_hash == problem_digest(outline):
            solution = None if solution.policy is None else problem.certify(solution.policy)
    if not isinstance(improvement, Improvement | None):
        raise InputError("improvement must be what improve returns.")
    if solution is not None and (
        not isinstance(solution, Solution)
        or solution.model_hash != problem_digest(instance_of(problem))
    ):
        raise InputError(
            "the solution is not of this problem. Leave it out, and it is solved anew."
        )

    if policy is not None:
        origin, stated = origin_of(problem), stated._replace(policy_class=policy)
        set_origin(problem := problem_from(stated), origin)

    def within(share: float) -> dict[str, Any]:
        seconds = min(max(share * clock.remaining, _LEAST_SECONDS), 1e9)
        return {"time_limit": seconds, "gap": gap, "absolute_gap": absolute_gap}

    solving = max(clock.remaining - _PAGE_SECONDS, clock.remaining / 2)
    clock = clock.share(_SOLVING_SHARE, at_most=solving)
    rules = {} if today is None else {"Today's rule": problem.evaluate(today, **within(0.2))}
    for name, other in (checked_policies(compare) if compare else {}).items():
        with located(f"policy {name!r}"):
            title_of_rule = unused_name(name, {*rules, "Recommended", "Ignoring uncertainty"})
            rules[title_of_rule] = problem.evaluate(other, **within(0.2 / len(compare or ())))
    base, measures = next(iter(rules), None), list(map(parse_measure, listed(measures)))
    stopped = any(rule.stopped == "interrupted" for rule in rules.values())
    if solution is None:
        solution = problem.solve(
            start=today, deterministic=deterministic, **within(0 if stopped else 0.5)
        )
    deterministic = result_of(solution).instance.deterministic
    stopped = stopped or solution.stopped == "interrupted"
    with clock.catching_interrupt():
        if not (stopped or instance_of(problem).unambiguous or clock.expired):
            nominal = problem_from(stated._replace(ambiguity=Nominal()))
            trusting = nominal.solve(deterministic=deterministic, **within(0.25))
            if trusting.policy is not None and not clock.interrupted:
                rules = {
                    "Ignoring uncertainty": problem.evaluate(trusting.policy, **within(0.3))
                } | rules
        for rule in rules.values():
            result = result_of(solution)
            if (better := result.or_better(result_of(rule))) is not result:
                solution = Solution(better)
        rules = ({} if solution.policy is None else {"Recommended": solution}) | rules
        results, figures = {name: result_of(rule) for name, rule in rules.items()}, None
        if results:
            first = base or list(results)[-1]
            request = Request(within(0.3)["time_limit"], gap)
            figures = comparison({first: results[first]} | results, measures, request)
        sharing = Sharing()
        # A given solution may be of a class that further solves would lack.
        comparable = stated.policy_class or not result_of(solution).instance.class_settings
        if not (stopped or instance_of(problem).rectangular or clock.expired):
            with suppress(InputError):  # a model may have no optimum of its own
                information = solution.value_of_information(time_limit=within(0.3)["time_limit"])
                sharing = Sharing(information)
            with suppress(InputError):  # the larger set may pass a limit of size, or be infinite
                if comparable:
                    loose = problem.rectangular().solve(deterministic=deterministic, **within(0.4))
                    sharing = sharing._replace(rectangular=result_of(loose))
        data = FromData(improvement)
        if not (stopped or clock.expired):
            data = _from_data(problem, solution, today, improvement, within(0.3)["time_limit"])
        if frontier is True and not comparable:
            frontier = False
        notes = origin_of(problem).notes
        if frontier is True and not stopped:
            settings = within(0) | {"gap": max(gap, 1e-3), "deterministic": deterministic}
            frontier = _usual_frontier(problem, solution, rules, settings, clock)
            notes = notes + ["There was no time for a frontier."] * (frontier is None)
        if find_spec("matplotlib") is None:
            warn("the page has no figures. For them: pip install 'rgu-opt[plot]'.")
        write_text(
            path,
            page(
                title,
                result_of(solution),
                results,
                figures,
                frontier is not True and frontier,
                notes,
                sharing,
                data,
            ),
        )
    return solution


def _from_data(
    problem: Problem, solution: Solution, today: Any, given: Improvement | None, seconds: float
) -> FromData:
    """A fitted table has lost the noise of its signals, without which no gain can be tested."""
    noisy = any("is noisy" in note for note in origin_of(problem).notes)
    if given is None and today is not None and not noisy:
        with suppress(InputError):  # too few data, or goals that are not linear
            given = improve_fitted(problem, today)
    return FromData(given, margin_note(problem, solution, seconds))


def _usual_frontier(
    problem: Problem,
    solution: Solution,
    rules: dict[str, Solution],
    settings: dict[str, Any],
    clock: Clock,
) -> Any:
    """The points that there is time for, nearest to the problem's own first. None if too few."""

    present: Any = instance_of(problem).set_settings.get("radius")
    if constraints := result_of(solution).constraints:
        first, others = constraints[0], (result_of(rule).constraints[0] for rule in rules.values())
        levels = [first.best_level, *(other.worst_case for other in others)]
        apart = [abs(level - first.limit) for level in levels if level is not None]
        reach = max([0.3 * abs(first.limit), *apart]) or 1.0
        looser = float(f"{reach / 4:.1g}") * (1 if first.sense == "<=" else -1)
        present, values = first.limit, first.limit + looser * np.arange(-2, 6)
        # A limit that is tightened past 0 seldom means anything.
        over, values = "limit", values[(np.arange(-2, 6) >= 0) | (values * first.limit > 0)]
    elif isinstance(present, float) and present > 0:
        over, values, looser = (
            "radius",
            present * np.linspace(0, min(2, max(1, 1 / present)), 7),
            -1,
        )
    else:
        return False
    found, slowest = [], 0.0
    for done, value in enumerate(sorted(values, key=lambda value: abs(value - present))):
        if clock.remaining <= slowest:
            break
        timer, seconds = Clock(), max(clock.remaining / (len(values) - done), _LEAST_SECONDS)
        timed: dict[str, Any] = settings | {"time_limit": min(seconds, 1e9)}
        with suppress(KeyboardInterrupt):
            found.append(sweep(problem, over, [value], constraint=0, jobs=1, **timed))
        slowest = max(slowest, timer.elapsed - seconds)
    if len(found) < 2:
        return None
    points = pd.concat(found).sort_values(over, ignore_index=True)
    # The problem's own point has had more time. Without a gap, it may speak of one policy only.
    if solution.gap is not None:
        is_present = np.isclose(points[over], present, 1e-12, 0)
        for column in ("status", "value", "bound", "nominal"):
            points.loc[is_present, column] = getattr(solution, column)
    # A policy's guarantee holds at every looser point too.
    sign, best = instance_of(problem).objective.sign, None
    for place in points.index[:: 1 if looser > 0 else -1]:
        if best is not None and not sign * (points.value[place] - points.value[best]) <= 0:
            points.loc[place, ["value", "nominal"]] = points.loc[best, ["value", "nominal"]]
            if points.status[place] != "optimal":
                points.loc[place, "status"] = "feasible"
        elif pd.notna(points.value[place]):
            best = place
    return points
