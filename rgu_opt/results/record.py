"""A solution as the result file's plain data."""

from __future__ import annotations

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rgu_opt.checker.check import FORMAT
from rgu_opt.version import VERSION

if TYPE_CHECKING:
    from rgu_opt.results.solution import Solution

_LIBRARIES = ("numpy", "scipy", "numba", "cvxpy", "highspy", "clarabel")


def result_record(solution: Solution) -> dict[str, Any]:
    instance, outcome, policy = solution._instance, solution._outcome, solution.policy
    numbers = "status", "value", "attained", "bound", "gap", "absolute_gap", "nominal", "best_case"
    kernels, better = None, solution.better
    if policy is not None:
        objective, *constraints = map(solution._moved, range(len(instance.goals)))
        kernels = {"objective": objective, "constraints": constraints}
    return {
        "format": FORMAT,
        **{name: getattr(solution, name) for name in numbers},
        "constraints": [asdict(constraint) for constraint in solution.constraints],
        "bound_from_solver": solution.bound_from_solver,
        "better": None
        if better is None
        else {"value": better.value, "gap": better.gap, "policy": dict(better.policy or {})},
        "method": solution.method,
        "stopped": solution.stopped,
        "seconds": solution.seconds,
        "settings": outcome.settings,
        "problem": instance.record()
        | {"fixed_rows": instance.fixed_row_count, "policy_given": not outcome.optimising},
        "model_hash": solution.model_hash,
        "versions": {"rgu_opt": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "policy": None if policy is None else policy.to_dict(),
        "worst_kernels": kernels,
        "certificate": solution.certificate,
    }
