"""The public load."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rgu_opt.api.mdp import MDP
from rgu_opt.api.polyhedra import Polyhedron
from rgu_opt.api.problem import Problem, SourceFile, set_class, set_origin
from rgu_opt.api.targets import goals_with_targets
from rgu_opt.formats.model_file import is_bare_table, read_model
from rgu_opt.formats.results import is_result_file
from rgu_opt.support.errors import InputError, located
from rgu_opt.support.files import PathLike


def load(path: PathLike, **overrides: Any) -> Problem:
    """The problem in a model file, or in a bare table. Keywords override the file's keys."""
    if is_result_file(path):
        raise InputError(
            f"{path} is a result, and holds no model. Give it to verify, or to problem.evaluate, "
            "which returns its policy."
            + " If it has your own arrays, give them to MDP.from_arrays."
            * str(path).lower().endswith(".npz")
        )
    declared = read_model(path, overrides, Polyhedron)
    own_goals = not (is_bare_table(path) or {"minimize", "maximize", "subject_to"} & set(overrides))
    with located(str(path)):
        goals = [declared.minimize, declared.maximize, *declared.constraints]
        minimize, maximize, *constraints = goals_with_targets(
            goals, declared.model, Path(path).parent if own_goals else Path()
        )
        problem = Problem(
            MDP(declared.model),
            minimize=minimize,
            maximize=maximize,
            subject_to=constraints,
            ambiguity=declared.ambiguity,
            tolerance=declared.tolerance,
            nature=declared.nature,
        )
        set_class(problem, declared.policy_class)
    changed = {key: _plain(value) for key, value in overrides.items()}
    set_origin(problem, SourceFile(changed, declared.files, declared.notes))
    return problem


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else str(value)
