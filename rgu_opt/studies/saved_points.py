"""A sweep's finished points: a file each, named by everything that its answer depends on."""

import dataclasses
import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rgu_opt.api.policies import knowing_of
from rgu_opt.api.targets import with_current_targets
from rgu_opt.formats.results import read_result
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.digest import problem_digest
from rgu_opt.problem.specification import Specification
from rgu_opt.support.errors import InputError, warn
from rgu_opt.support.files import PathLike, check_writable, write_text
from rgu_opt.support.hashing import digest_of

NUMBERS = "value", "bound", "gap", "nominal"
Point = dict[str, Any]


def empty_point(status: str, error: str | None = None) -> Point:
    """A line of a sweep with no numbers."""
    empty = dict.fromkeys((*NUMBERS, "policy", "stopped", "seconds"))
    return {"status": status, **empty, "error": error, "constraints": [], "warnings": []}


def short_hash(data: Any) -> str:
    """Of plain data, for a file's name or its checksum."""
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]


def point_path(folder: Path, key: Any, value: float) -> Path:
    """The file of the point at `value`, among those with this key."""
    return folder / f"{value!r}-{short_hash([key, value])}.json"


def intact_point(folder: Path, key: Any, value: float) -> Point | None:
    """Read a saved point. A missing or damaged file gives None, so that it is solved again."""
    with suppress(InputError):
        row = read_result(point_path(folder, key, value))
        if isinstance(row, dict) and row.pop("checksum", None) == short_hash([key, value, row]):
            return row
    return None


def _content(setting: Any) -> Any:
    """All that a setting holds, where its `repr` may leave some out."""
    if dataclasses.is_dataclass(setting):
        return [type(setting).__name__, {n: _content(value) for n, value in vars(setting).items()}]
    if isinstance(setting, list | tuple):
        return list(map(_content, setting))
    return setting if isinstance(setting, np.ndarray) else repr(setting)


class SavedPoints:
    """A point's key is made from the very problem that is solved there, and from the settings.

    So no change of the model, the set, the goals or the class can be missed.
    """

    def __init__(self, folder: PathLike, settings: dict[str, Any]) -> None:
        self.folder, self._settings, self._warned = Path(folder), settings, False
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
        check_writable(self.folder / "point.json")

    def key(self, stated: Specification) -> str | None:
        """None if the problem cannot be built. Its point is then an error, and is not kept."""
        try:
            instance = knowing_of(with_current_targets(stated))
            restricted = problem_among(
                instance, self._settings["deterministic"], stated.policy_class
            )
        except InputError:
            return None
        if not self._warned and any(goal.function.black_box for goal in instance.goals):
            self._warned = True
            warn(
                "saved points know a Python function by a few of its values only. If it has "
                "changed, save elsewhere."
            )
        space = restricted.policy_class
        members = space and [space.group, space.start, space.option, space.chains, space.members]
        names = [goal.name for goal in instance.constraints]
        settings = {name: _content(setting) for name, setting in self._settings.items()}
        return digest_of(
            [problem_digest(instance), names, restricted.class_settings, members, settings]
        )

    def keep(self, key: str | None, value: float, row: Point) -> None:
        if key is not None and row["status"] != "error":
            text = json.dumps(row | {"checksum": short_hash([key, value, row])})
            write_text(point_path(self.folder, key, value), text)
