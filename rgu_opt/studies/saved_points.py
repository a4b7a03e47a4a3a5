"""A sweep's finished points: a file each, named by everything that its answer depends on."""

import hashlib
import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from rgu_opt.api.problem import Problem, instance_of
from rgu_opt.checker.fields import Field
from rgu_opt.errors import InputError, warn
from rgu_opt.files import PathLike, check_writable, write_text
from rgu_opt.first_release import first_digest, first_digest_is_complete
from rgu_opt.formats.results import read_result
from rgu_opt.goals import relative_gap
from rgu_opt.solvers.run import ABSOLUTE_GAP

NUMBERS = "value", "bound", "gap", "nominal"

Point = dict[str, Any]


def empty_point(status: str, error: str | None = None) -> Point:
    empty = dict.fromkeys((*NUMBERS, "policy", "stopped", "seconds"))
    return {"status": status, **empty, "error": error, "constraints": [], "warnings": []}


def _name(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]


class SavedPoints:
    """`constraint` is the place of the one whose limit is swept."""

    def __init__(
        self,
        folder: PathLike | None,
        problem: Problem,
        over: str,
        constraint: int | None,
        settings: dict[str, Any],
    ) -> None:
        self._folder = None if folder is None else Path(folder)
        if self._folder is None:
            return
        instance = self._instance = instance_of(problem)
        if any(goal.function.black_box for goal in instance.goals):
            warn(
                "saved points know a Python function by a few of its values only. If it has "
                "changed, save elsewhere."
            )
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        check_writable(self._folder / "point.json")
        self._constraint, self._gap = constraint, settings["gap"]
        self._key = [
            instance.digest,
            over,
            constraint,
            repr(settings),
            instance.specification.tolerance,
        ]
        self._first_release_key = None
        usual = (
            instance.specification.tolerance is None and settings["absolute_gap"] == ABSOLUTE_GAP
        )
        if usual and first_digest_is_complete(instance):
            known = {key: own for key, own in settings.items() if key != "absolute_gap"}
            self._first_release_key = [first_digest(instance), over, constraint, repr(known)]

    def _path(self, key: list[Any], value: float) -> Path:
        assert self._folder is not None
        return self._folder / f"{value!r}-{_name([key, value])}.json"

    def keep(self, value: float, row: Point) -> None:
        if self._folder is not None and row["status"] != "error":
            checksum = _name([self._key, value, row])
            write_text(self._path(self._key, value), json.dumps(row | {"checksum": checksum}))

    def load(self, value: float) -> Point | None:
        """None for a file that is missing or damaged, so that its point is solved again."""
        if self._folder is None:
            return None
        with suppress(InputError):
            row = read_result(self._path(self._key, value))
            if isinstance(row, dict) and row.pop("checksum", None) == _name(
                [self._key, value, row]
            ):
                return row
        with suppress(InputError):
            if self._first_release_key is not None:
                row = read_result(self._path(self._first_release_key, value))
                return row if self._consistent(Field(row), value) else None
        return None

    def _consistent(self, row: Field, point: float) -> bool:
        """Release 0.1.0 wrote no checksum, and its tolerances grew with the largest cost."""
        status = row["status"].one_of("optimal", "feasible", "infeasible", "unknown")
        row["stopped"].one_of("converged", "method finished", "time limit")
        row["seconds"].number()
        value, bound, gap, _ = (row[name].number_or_none() for name in NUMBERS)
        worst = [
            own.number_or_none()
            for own in row["constraints"].items(len(self._instance.constraints))
        ]
        texts = all(isinstance(own.data, str) for own in row["warnings"])
        if not texts or row.data.keys() != empty_point("").keys() or row["error"].data is not None:
            return False
        if status in ("infeasible", "unknown"):
            return gap is None and (value is None or status == "unknown")
        if value is None or not isinstance(row["policy"].data, dict):
            return False
        for place, (goal, level) in enumerate(zip(self._instance.constraints, worst, strict=True)):
            limit = goal.sign * point if place == self._constraint else goal.limit
            if level is None or goal.sign * level > limit + (1.001e-8 * abs(limit) or 1e-9):
                return False
        if bound is None or gap is None:
            return bound is None and gap is None and status == "feasible"
        rounding = gap == 0 and abs(value - bound) <= ABSOLUTE_GAP
        agrees = rounding or math.isclose(gap, relative_gap(value, bound), abs_tol=1e-12)
        return agrees and (status == "optimal") == (gap <= self._gap)
