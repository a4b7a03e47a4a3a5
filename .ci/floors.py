"""Prints pip constraints that hold each package in pyproject.toml at its floor."""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if floor := re.match(r"([\w.-]+)(?:\[\w+\])?>=([\w.]+)", requirement):
        print(*floor.groups(), sep="==")
    elif not requirement.startswith(f"{project['name']}["):
        sys.exit(f"pyproject.toml: {requirement!r} has no floor. Write name>=version.")
