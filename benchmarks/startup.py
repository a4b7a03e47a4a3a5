"""The command line on small models: beside the libraries' imports, and with an empty cache."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.speed import SETS
from benchmarks.timing import header, in_turns, row

ROOT = Path(__file__).resolve().parents[1]
PUMP = ROOT / "models/maintenance/pump.toml"
_SLOW_CASES = "budget_6x2", "budget_10x3", "budget_20x4", "budget_50x4"  # see the part `gaps`


def command(*arguments: str) -> partial:
    options = {
        "capture_output": True,
        "check": True,
        "env": os.environ | {"RGU_OPT_COMPILE": "auto"},
    }
    return partial(subprocess.run, [sys.executable, *arguments], **options)


def _seconds(model: Path, cache: str, mode: str) -> float:
    policy = model.with_suffix(".policy.csv")
    job = ["evaluate", "--policy", str(policy)] if policy.exists() else ["solve"]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "RGU_OPT_COMPILE": mode}
    started = time.perf_counter()
    run = command("-m", "rgu_opt", *job, str(model))
    if (done := run(env=environment, check=False)).returncode > 1:  # 1 is "infeasible"
        raise AssertionError(done.stderr)
    return time.perf_counter() - started


def first_answers() -> None:
    """Warm is the faster of the default and of compiled code alone, both from a full cache."""
    cases = sorted(ROOT.glob("tests/cases/*.toml"))
    header("model", "empty cache, s", "warm, s", "ratio")
    with tempfile.TemporaryDirectory() as full:
        for model in [PUMP, *(case for case in cases if not case.name.startswith(_SLOW_CASES))]:
            _seconds(model, full, "always")
            with tempfile.TemporaryDirectory() as empty:
                cold = _seconds(model, empty, "auto")
            warm = min(_seconds(model, full, mode) for mode in ("auto", "always"))
            row(model.stem, cold, warm, cold / warm)


_FIRST_LARGE = """
import sys, time
from benchmarks.speed import COST, MODELS, SETS, solved
mdp, began = MODELS["gridworld 10,000"]().mdp(0.99, bounded=True), time.perf_counter()
solved(mdp, COST, SETS[sys.argv[1]])
print(time.perf_counter() - began)
"""


def first_large_solves() -> None:
    """Nearly all of that time is compiling."""
    header("set", "the first large solve, s")
    for name in SETS:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"NUMBA_CACHE_DIR": empty, "RGU_OPT_COMPILE": "auto"}
            row(name, float(command("-c", _FIRST_LARGE, name)(env=environment, cwd=ROOT).stdout))


def main() -> None:
    flags = ["--discount=0.95", "--set=l1", "--radius=0.1", "--minimize=total(cost)"]
    commands = {
        "the imports": command("-c", "import numpy, pandas, numba"),
        "solve": command("-m", "rgu_opt", "solve", str(PUMP.with_suffix(".csv")), *flags),
        "--help": command("-m", "rgu_opt", "--help"),
    }
    compileall.compile_dir(ROOT / "rgu_opt", quiet=1)  # as an install does
    header("command", "seconds", "ratio")
    found = in_turns(list(commands.values()), 10)
    for name, (seconds, _) in zip(commands, found, strict=True):
        row(name, seconds, seconds / found[0][0])
    print()
    first_answers()
    print()
    first_large_solves()
