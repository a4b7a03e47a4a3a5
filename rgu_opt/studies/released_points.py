"""The sweep points that releases 0.1.0 and 0.2.0 saved, which were named by the unswept problem."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from rgu_opt.checker.fields import Field
from rgu_opt.formats.results import read_result
from rgu_opt.model.identity import identity, parts_of
from rgu_opt.problem.digest import first_digest, first_digest_is_complete, problem_digest
from rgu_opt.problem.goals import relative_gap
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.run import ABSOLUTE_GAP
from rgu_opt.studies.saved_points import NUMBERS, Point, empty_point, intact_point, point_path
from rgu_opt.support.errors import InputError
from rgu_opt.terms.entropy import RowTarget
from rgu_opt.terms.expression import atoms_of


def _were_right(instance: Instance, over: str, settings: dict[str, Any]) -> bool:
    """Whether those releases solved the problem that was meant, and their key covered it all."""
    stated, kind = instance.specification, settings.get("policy", {}).get("kind")
    if over == "discount" and stated.model.stages:  # the periods kept their own discount
        return False
    goals = stated.objective, *(constraint.expression for constraint in stated.constraints)
    targets = (argument for goal in goals for atom in atoms_of(goal) for argument in atom.arguments)
    if over in ("discount", "horizon") and any(
        isinstance(target, RowTarget) and target.policy is not None for target in targets
    ):
        return False  # a policy's occupancy was not worked out again
    states = stated.model.states
    by_state = kind == "tied" and not set(settings["policy"]["by"]) & set(states.fields)
    if kind not in ("tied", "monotone") or by_state or not states.fields:
        return True
    # The key had the states' labels, and so only the fields that are parts of the states.
    parts = [identity(tuple(parts_of(label).values()) or (label,)) for label in states.as_given]
    fields = map(identity, zip(*states.fields.values(), strict=True))
    return all(part == given for part, given in zip(parts, fields, strict=True))


class ReleasedPoints:
    """Reads the sweep points that earlier releases saved.

    `constraint` is the place of the one whose limit is swept.
    """

    def __init__(
        self,
        folder: Path,
        instance: Instance,
        over: str,
        constraint: int | None,
        settings: dict[str, Any],
    ) -> None:
        self._folder, self._instance = folder, instance
        self._constraint, self._gap = constraint, settings["gap"]
        self._key = self._first_key = None
        if not _were_right(instance, over, settings):
            return
        tolerance = instance.specification.tolerance
        self._key = [problem_digest(instance), over, constraint, repr(settings), tolerance]
        usual = tolerance is None and settings["absolute_gap"] == ABSOLUTE_GAP
        if usual and first_digest_is_complete(instance):
            known = {key: setting for key, setting in settings.items() if key != "absolute_gap"}
            self._first_key = [first_digest(instance), over, constraint, repr(known)]

    def load(self, value: float) -> Point | None:
        """None if no such release saved this point, or if its file is damaged."""
        if self._key is not None and (row := intact_point(self._folder, self._key, value)):
            return row
        with suppress(InputError):
            if self._first_key is not None:
                row = read_result(point_path(self._folder, self._first_key, value))
                return row if self._consistent(Field(row), value) else None
        return None

    def _consistent(self, row: Field, point: float) -> bool:
        """Release 0.1.0 wrote no checksum, and its tolerances grew with the largest cost."""
        status = row["status"].one_of("optimal", "feasible", "infeasible", "unknown")
        row["stopped"].one_of("converged", "method finished", "time limit")
        row["seconds"].number()
        value, bound, gap, _ = (row[name].number_or_none() for name in NUMBERS)
        worst = [
            entry.number_or_none()
            for entry in row["constraints"].items(len(self._instance.constraints))
        ]
        texts = all(isinstance(entry.data, str) for entry in row["warnings"])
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
