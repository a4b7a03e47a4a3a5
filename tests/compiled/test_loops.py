"""Loops give the same bits whether or not they are compiled. Uncompiled, every index is checked."""

import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from support import CASES, SETS, random_mdp

import rgu_opt as rgu
from rgu_opt.api.mdp import model_of
from rgu_opt.bellman.operator import Bellman
from rgu_opt.sets.base import bind
from rgu_opt.support.clock import Clock
from rgu_opt.support.compiling import loops, native, primitives  # noqa: F401 (native times compiling)
from rgu_opt.support.compiling.loops import compiling
from rgu_opt.support.compiling.primitives import unsigned
from rgu_opt.terms.function import Linear

pytestmark = pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")


def both_ways(work):
    found = []
    for mode in ("never", "always"):
        with compiling(mode):
            found.append(work())
    return found


def record(solution):
    return {key: value for key, value in solution.to_dict().items() if key != "seconds"}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("scale", [0.0, 1e-160, 1.0, 1e90])
@pytest.mark.long
def test_each_sweep(name, scale):
    def work():
        model, random, found = (
            model_of(random_mdp(1, 5, 3, 4, kind=name)),
            np.random.default_rng(0),
            [],
        )
        bellman = Bellman(bind(SETS[name], model))
        for entropy in (0.0, 1e-9, 0.3):
            rows, entries = (
                scale * random.integers(0, 3, n) for n in (model.row_count, model.entry_count)
            )
            cost, policy = Linear(model, rows, entries, entropy), np.empty(model.row_count)
            values = scale * random.random(model.state_count)
            found += [
                bellman.update(cost, policy, values).residual,
                policy,
                bellman.kernel[0].copy(),
            ]
            found += [bellman.respond(cost, policy, values).residual, bellman.kernel[0].copy()]
        point = model.probability + random.normal(size=model.entry_count)
        return np.concatenate([*found, bellman.nature.project(point)])

    np.testing.assert_array_equal(*both_ways(work))


RUNS = {
    "a tree": ("trap_budget", {}, {"gap": 1e-3}),
    "a deterministic tree": ("budget_6x2_r20", {}, {"deterministic": True}),
    "full support": ("l1_all", {}, {}),
    "vertex descent": (
        "trap",
        {},
        {"method": rgu.VertexDescent(3, "enumerate", "subgradient", 50), "gap": 0.9},
    ),
    "sampling": (
        "trap",
        {},
        {
            "method": rgu.DescentAscent("direct", rgu.Sampling(2, 2), 2, 2, second_rounds=2),
            "gap": 0.9,
        },
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_whole_run(name):
    case, changes, settings = RUNS[name]
    problem = rgu.load(CASES / f"{case}.toml", **changes)
    first, second = both_ways(lambda: record(problem.solve(time_limit=None, **settings)))
    assert first == second


def test_a_chain_too_large_for_a_dense_solve():
    problem = rgu.Problem(random_mdp(0, 130, 2, 3), minimize="total(cost)", ambiguity=rgu.L1(0.1))
    first, second = both_ways(lambda: record(problem.solve()))
    assert first == second


def test_a_negative_index_is_an_error_and_does_not_wrap():
    with pytest.raises(IndexError):
        unsigned(-1)


@pytest.mark.parametrize("name", ["sqrt", "exp", "expm1", "log", "log1p"])
def test_a_primitive_never_raises(name):
    for x in (-math.inf, -2.0, -1.0, 0.0, 1e-320, 709.78, 710.0, math.inf, math.nan):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(
                getattr(primitives, name)(x), getattr(np, name)(x), rtol=1e-15
            )


def test_a_loop_is_compiled_once_that_pays(monkeypatch):
    """Each uncompiled call seems to take a second, and compiling five."""
    ticks, calls = itertools.count(), []
    monkeypatch.setattr(time, "thread_time", lambda: next(ticks))
    monkeypatch.setattr(loops, "excuse", lambda _: None)
    monkeypatch.setattr(loops.Loop, "_total_seconds", 0.0)

    def modes(*sizes, cached=False):
        loop = loops.Loop(lambda _: calls.append("python"), 5.0, 1e-3, loops.largest_array, 500)
        loop._native = lambda _: calls.append("native"), cached
        calls.clear()
        with compiling("auto"):
            for size in sizes:
                loop(np.empty(size))
        return calls

    assert modes(10, 10, 10, 10) == ["python", "python", "native", "native"]
    assert modes(10_000, 10) == ["native", "native"]
    assert modes(10, cached=True) == ["native"]


def test_a_variant_is_compiled_apart_from_its_loop():
    @loops.compiled(seconds=1e9)
    def count(items):
        return len(items)

    twin = loops.variant(count, "whole")
    with compiling("always"):
        assert (count(np.empty(2)), twin(np.empty(3, np.int64))) == (2, 3)
    assert [len(loop._native[0].signatures) for loop in (count, twin)] == [1, 1]
    assert count.function.__qualname__ != twin.function.__qualname__  # which names the cache


def solve_with_an_empty_cache(folder, mode):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "RGU_OPT_COMPILE": mode}
    command = [sys.executable, "-m", "rgu_opt", "solve", str(CASES / "trap.toml"), "--quiet"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_a_small_model_is_not_compiled(tmp_path):
    assert solve_with_an_empty_cache(tmp_path, "auto").stderr == ""
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.long
def test_compiling_is_announced_once_and_cached(tmp_path):
    assert solve_with_an_empty_cache(tmp_path, "always").stderr.count("is compiling") == 1
    assert solve_with_an_empty_cache(tmp_path, "always").stderr == ""


def test_compiling_is_off_the_clock(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    clock = Clock()
    numba.njit(lambda: 0)()
    assert next(ticks) == 3  # the clock's start, and both ends of the compilation
    assert clock.elapsed == pytest.approx(3)


def test_an_install_with_nowhere_to_write(tmp_path):
    # A file in a folder's place stops even the superuser.
    package = shutil.copytree(
        Path(rgu.__path__[0]), tmp_path / "rgu_opt", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = str(package / "__pycache__")
    environment = os.environ | {
        "HOME": nowhere,
        "XDG_CACHE_HOME": nowhere,
        "NUMBA_CACHE_DIR": "",
        "RGU_OPT_COMPILE": "always",
    }
    command = [sys.executable, "-m", "rgu_opt", "solve", str(CASES / "nominal.toml"), "--json", "-"]
    finished = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout)["value"] == pytest.approx(14.448144)
