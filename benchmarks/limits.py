"""Seconds past a time limit of 5 s and past Ctrl-C, and the time to build a problem."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import rgu_opt as rgu
from benchmarks.synthetic import random_sparse
from benchmarks.timing import header, row, timed

_LIMIT = 5.0
_MOMENTS = 1.0, 2.5, 4.0  # of Ctrl-C


def _problem(shape: tuple[int, int, int], ambiguity: Any, limits: list[float]) -> rgu.Problem:
    random = np.random.default_rng(1)
    risks = {f"risk{k}": random.random(shape[:2]) for k in range(len(limits))}
    constraints = [rgu.total(name) <= limit for name, limit in zip(risks, limits, strict=True)]
    mdp = random_sparse(*shape).mdp(0.95, **risks)
    return rgu.Problem(mdp, minimize="total(cost)", subject_to=constraints, ambiguity=ambiguity)


def _after_ctrl_c(run: Callable[..., Any], moment: float) -> float:
    started = time.perf_counter()
    command = f"sleep {moment}; kill -{signal.SIGINT.value} {os.getpid()}"
    with subprocess.Popen(["sh", "-c", command]) as sender:
        try:
            run(time_limit=60)
        finally:
            sender.kill()
    return max(time.perf_counter() - started - moment, 0.0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    both = rgu.L1(0.1) & rgu.Linf(0.02)
    jobs = {
        "dense rows, 300 x 100 x 300": ((300, 100, 300), rgu.L1(0.1), [5.6]),
        "1,000 actions, KL": ((100, 1000, 10), rgu.KL(0.1), [6.0]),
        "20 constraints, 20,000 states": ((20_000, 4, 5), rgu.L1(0.1), [10.6] * 20),
        "300 actions, L1 & Linf": ((30, 300, 10), both, [5.6]),
    }
    header("model", "call", "past the limit", "worst past Ctrl-C")
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs.items():
            problem = _problem(*job)
            calls: dict[str, Callable[..., Any]] = {
                "solve": problem.solve,
                "deterministic": partial(problem.solve, deterministic=True),
                "report": partial(rgu.report, problem, f"{folder}/page.html"),
            }
            for call, run in calls.items():
                late = max(timed(partial(run, time_limit=_LIMIT))[0] - _LIMIT, 0.0)
                row(name, call, late, max(_after_ctrl_c(run, moment) for moment in _MOMENTS))
    print()
    header(
        "L1 & Linf: states x actions x successors",
        "seconds to build",
        "microseconds per transition",
    )
    for shape in (30, 30, 10), (30, 300, 10), (300, 300, 10):
        seconds = timed(partial(_problem, shape, both, []))[0]
        row(" x ".join(map(str, shape)), seconds, 1e6 * seconds / float(np.prod(shape)))
