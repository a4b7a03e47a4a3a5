"""The radius at which a policy first breaks each constraint."""

from __future__ import annotations

import math
import warnings
from typing import Any

from rgu_opt.api.policies import known_events, stated_weights
from rgu_opt.api.problem import Problem, instance_of, problem_from
from rgu_opt.api.solution import result_of
from rgu_opt.policies.policy import Policy, policy_on
from rgu_opt.problem.specification import Specification
from rgu_opt.solvers.run import Request
from rgu_opt.studies.variation import constraint_place, varied
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, ModelWarning

_RADII = 0.0, 0.25, 1.0, 4.0, 64.0, 1e6
_MOST_HALVINGS = 40


def breaking_radius(
    problem: Problem, policy: Any, *, time_limit: float | None = 60.0, gap: float = 1e-4
) -> pd.DataFrame:
    """Find the radius of the set at which a policy stops meeting each constraint.

    A constraint is proved to hold at `holds_up_to`, and to break at `breaks_at`.

    The first is NaN if it holds at no radius. The second is infinite if none broke it.
    """

    base, clock = instance_of(problem).specification, Clock(Request(time_limit, gap).seconds)
    constraint_place(varied(base, "radius", 0.0), 0)
    instance, rows = instance_of(problem), []
    given = policy_on(instance.formulation.policy_model, stated_weights(policy, instance))
    for place, constraint in enumerate(base.constraints):
        # Scoring the objective would only take time.
        alone = base._replace(
            objective=constraint.expression * 0,
            constraints=[constraint],
            known_events=tuple(known_events(instance)),
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)
            found = _bisect(alone, given, gap, clock.share(1 / (len(base.constraints) - place)))
        rows.append((constraint.name or str(constraint), *found))
    return pd.DataFrame(rows, columns=["constraint", "holds_up_to", "breaks_at"])


def _bisect(stated: Specification, policy: Policy, gap: float, clock: Clock) -> tuple[float, float]:
    safe, broken, growing = math.nan, math.inf, iter(_RADII)
    for _ in range(len(_RADII) + _MOST_HALVINGS):
        radius = next(growing, None) if broken == math.inf else (safe + broken) / 2
        if radius is None or math.isnan(radius) or broken - safe <= gap * safe or clock.expired:
            break
        try:
            problem = problem_from(varied(stated, "radius", radius))
        except InputError:  # too small a radius leaves an intersection empty; a share stops at 1
            if radius < 1:
                continue
            break
        seconds = max(min(clock.remaining / 3, 1e9), 1e-3)
        scored = result_of(problem.evaluate(policy, time_limit=seconds, gap=0.1))
        verdict = scored.constraints[0].satisfied
        if verdict is None:
            break
        safe, broken = (radius, broken) if verdict else (safe, radius)
    return safe, broken
