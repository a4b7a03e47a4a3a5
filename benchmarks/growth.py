"""Time and memory at ten times the size, for each criterion and for a set of models."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

import rgu_opt as rgu
from benchmarks.synthetic import gridworld, inventory, random_sparse, waiting
from benchmarks.timing import header, row, timed

SET, COST = rgu.L1(0.1), {"minimize": "per_step(cost)"}


def emptying(states: int) -> rgu.MDP:
    """A queue that runs until it is empty."""
    arrays = waiting(states)
    arrays.cost[0] = 0.0
    return arrays.mdp(1, terminal=[0])


def pits(states: int) -> rgu.MDP:
    """A run ends in one cell of 25. Half of those are pits."""
    arrays = gridworld(round(states**0.5))
    kind = np.random.default_rng(0).integers(50, size=len(arrays.cost))
    return arrays.mdp(1, terminal=np.flatnonzero(kind < 2).tolist(), pit=1.0 * (kind == 0))


def models(states: int, count: int) -> rgu.MDP:
    """Random models on the same successors."""
    arrays, random, found = random_sparse(states, 3, 5), np.random.default_rng(0), []
    for _ in range(count):
        kernel = arrays.kernel.copy()
        kernel.data *= random.uniform(0.8, 1.2, kernel.nnz)
        found.append(
            arrays._replace(kernel=kernel.multiply(1 / kernel.sum(axis=1)[:, None])).mdp(0.9)
        )
    return rgu.MDP.from_models(found)


ROBUST = COST | {"ambiguity": SET}
MEAN = COST | {"ambiguity": rgu.Models("mean")}
# The model at a size, the smaller size, the problem, and the gap.
JOBS = {
    "discounted, gridworld": (lambda n: gridworld(round(n**0.5)).mdp(0.95), 20_000, ROBUST, 1e-6),
    "discounted, inventory": (lambda n: inventory(n, 8, 3.0).mdp(0.99), 10_000, ROBUST, 1e-6),
    "horizon, gridworld": (
        lambda n: gridworld(round(n**0.5)).mdp(1, horizon=50),
        5000,
        ROBUST,
        1e-6,
    ),
    "total, queue": (emptying, 10_000, ROBUST | {"minimize": "total(cost)"}, 1e-6),
    "chance, gridworld": (pits, 2500, ROBUST | {"minimize": "probability(pit)"}, 1e-6),
    "average, random": (lambda n: random_sparse(n, 4, 5).mdp(1), 10_000, ROBUST, 1e-6),
    "average, inventory": (lambda n: inventory(n, 8, 3.0).mdp(1), 2000, ROBUST, 1e-6),
    "`Models`, by states": (lambda n: models(n, 10), 1000, MEAN, 0.02),
    "`Models`, by models": (lambda n: models(200, n), 30, MEAN, 0.02),
}


def measured(solve: Callable[[], rgu.Solution]) -> tuple[float, int]:
    """Seconds, and the peak of the bytes that solving allocates."""
    seconds, solution = timed(solve)
    if solution.status != "optimal":
        raise AssertionError(repr(solution))
    tracemalloc.start()
    solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def solved(mdp: rgu.MDP, goals: dict, gap: float) -> rgu.Solution:
    return rgu.Problem(mdp, **goals).solve(gap=gap, time_limit=30)


def main() -> None:
    header("job", "size", "seconds", "MB", "time at ten times the size", "memory")
    for name, (make, size, goals, gap) in JOBS.items():
        small, large = (measured(partial(solved, make(n), goals, gap)) for n in (size, 10 * size))
        row(
            name, f"{size:,}", small[0], round(small[1] / 1e6), *map(float, np.divide(large, small))
        )
