"""A solution as the result file's plain data."""

from __future__ import annotations

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from rgu_opt.checker.check import FORMAT
from rgu_opt.policies.policy import Policy, policy_record
from rgu_opt.problem.description import problem_record
from rgu_opt.problem.digest import problem_digest
from rgu_opt.results.result import Result
from rgu_opt.version import VERSION

_LIBRARIES = ("numpy", "scipy", "numba", "cvxpy", "highspy", "clarabel")


def result_record(result: Result, to_write: bool = False) -> dict[str, Any]:
    """Return the content of the result file, in format 1.

    If it is only `to_write`, a `Policy` stays one, as its text is made faster without a record.
    """
    if result.stored is not None:
        return result.stored
    instance, outcome, policy = result.instance, result.outcome, result.policy
    numbers = "status", "value", "attained", "bound", "gap", "absolute_gap", "nominal", "best_case"
    kernels, better = None, result.better
    if policy is not None:
        objective, *constraints = map(result.moved_transitions, range(len(instance.goals)))
        kernels = {"objective": objective, "constraints": constraints}
    of_class = ("unrestricted_bound", "price_of_simplicity", "parameters") * bool(
        instance.policy_class
    )
    return {
        "format": FORMAT,
        **{name: getattr(result, name) for name in (*numbers, *of_class)},
        "constraints": [asdict(case) for case in result.constraints_with_best_cases],
        "bound_from_solver": result.bound_from_solver,
        "better": None
        if better is None
        else {
            "value": better.value,
            "gap": better.gap,
            "policy": policy_record(better.policy),
        },
        "method": result.outcome.method,
        "stopped": result.outcome.stopped,
        "seconds": result.outcome.seconds,
        "settings": outcome.settings,
        "problem": problem_record(instance)
        | {"fixed_rows": result.analysis.fixed_row_count, "policy_given": not outcome.optimising},
        "model_hash": problem_digest(result.instance),
        "versions": {"rgu_opt": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "policy": policy if to_write and isinstance(policy, Policy) else policy_record(policy),
        **_in_all_states(result),
        "worst_kernels": kernels,
        "certificate": result.certificate,
    }


def _in_all_states(result: Result) -> dict[str, Any]:
    """Of a streamed model: the likeliest action of each state, period after period."""
    if not result.decisions or (kept := result.instance.specification.kept) is None:
        return {}
    played = np.concatenate([decision.action for decision in result.decisions])
    return {"all_states": {"actions": kept.whole.by_state.actions.texts, "played": played}}
