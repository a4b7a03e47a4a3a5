"""A result that was read back. Its claims are the stored ones, and its other figures are new."""

from __future__ import annotations

import copy
from dataclasses import fields, replace
from typing import Any

from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.scores import Bound
from rgu_opt.results.outcome import Gaps, Outcome
from rgu_opt.results.result import ConstraintResult, Result

_CLAIMS = "status", "value", "attained", "bound", "gap", "absolute_gap", "bound_from_solver"


def stored_result(instance: Instance, scored: Outcome, policy: Any, data: dict[str, Any]) -> Result:
    """`scored` has the stored policy's worst kernels, from which tables and figures are made."""
    settings, stated = data["settings"], data["problem"]
    outcome = replace(
        scored,
        method=data["method"],
        stopped=data["stopped"],
        seconds=data["seconds"],
        requested=Gaps(settings["gap"], settings.get("absolute_gap", 0.0)),
        optimising=not stated["policy_given"],
        settings=settings,
        history=[],
        statistics=[],
    )
    result = Result(instance, outcome, policy)
    if data["bound"] is not None:
        result.outcome = replace(
            outcome, bound=Bound(instance.objective.sign * data["bound"], None)
        )
    for name in (*_CLAIMS, "unrestricted_bound", "price_of_simplicity"):
        setattr(result, name, data.get(name))
    names = [field.name for field in fields(ConstraintResult)]
    rows = [
        ConstraintResult(**{name: row.get(name) for name in names}) for row in data["constraints"]
    ]
    result.constraints = result.constraints_with_best_cases = rows
    result.certificate, result.stored = data["certificate"], copy.deepcopy(data)
    return result
