"""Cores, size, memory and bandwidth, for s-rectangular L1 at discount 0.99."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import rgu_opt as rgu
from benchmarks.synthetic import random_sparse
from benchmarks.timing import agree, apart, header, peak_bytes, row, timed
from rgu_opt.bellman.operator import Bellman


def problem_of(*sizes: int) -> rgu.Problem:
    return rgu.Problem(
        random_sparse(*sizes).mdp(0.99), minimize="total(cost)", ambiguity=rgu.L1(0.2)
    )


def measured(sizes: tuple[int, int, int], cores: int) -> tuple[float, float, int, int, int]:
    """Seconds, the value, the process's peak bytes, its growth, and the model's arrays."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    problem_of(1000).solve()
    idle, problem = peak_bytes(), problem_of(*sizes)
    model = problem.mdp._model
    arrays = [
        model.state_start,
        model.row_start,
        model.row_action,
        model.successor,
        model.probability,
    ]
    own = sum(array.nbytes for array in (*arrays, model.initial, model.signals["cost"].values))
    seconds, value = timed(lambda: problem.solve(gap=1e-8, time_limit=None).value, 10)
    return seconds, value, peak_bytes(), peak_bytes() - idle, own


def bandwidth() -> None:
    instance = problem_of(100_000)._instance
    model, bellman = instance.model, Bellman(instance.nature)
    values = np.random.default_rng(0).random(model.state_count)
    sweep = timed(
        partial(bellman.update, instance.objective.function, np.empty(model.row_count), values)
    )[0]
    halves = [np.ones(30_000_000) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        read = timed(lambda: list(pool.map(np.max, halves)))[0]
    streamed = model.probability.nbytes + model.successor.nbytes
    print(
        f"\nA sweep reads the kernel at {streamed / sweep / 1e9:.1f} GB/s; two cores read memory "
        f"at {2 * halves[0].nbytes / read / 1e9:.1f} GB/s."
    )


def main() -> None:
    header(
        "states x actions x successors",
        "cores",
        "seconds",
        "ns per transition",
        "peak MB",
        "peak / model",
        "less the libraries",
    )
    values = {}
    for sizes, cores in (
        ((100_000, 10, 20), 1),
        ((100_000, 10, 20), 2),
        ((100_000, 4, 10), 2),
        ((1_000_000, 4, 10), 2),
    ):
        seconds, value, bad, growth, own = apart(measured, sizes, cores)
        agree(value, values.setdefault(sizes, value), 0)
        row(
            " x ".join(f"{n:,}" for n in sizes),
            cores,
            seconds,
            1e9 * seconds / np.prod(sizes),
            round(bad / 1e6),
            bad / own,
            growth / own,
        )
    bandwidth()
