"""Time and memory at ten times the size, for each criterion, kind of model and kind of goal."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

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


def calls(room: int, arrive: Any = 5.0) -> rgu.MDP:
    """A queue in continuous time."""

    def events(waiting: int, speed: int) -> list[tuple[Any, int]]:
        return [(arrive, min(waiting + 1, room)), (3.0 * speed * (waiting > 0), waiting - 1)]

    return rgu.MDP.from_rates(
        events,
        initial=0,
        actions=[1, 2, 3],
        flows=lambda waiting, speed: {"cost": waiting + speed**2},
        discount_rate=0.1,
        progress=False,
    )


def store(room: int, **settings: Any) -> rgu.MDP:
    """A delivery that may fall short, and then a sale. Any stock may be the first."""

    def deliver(stock: float, order: int, missing: int) -> tuple[float, dict[str, float]]:
        return min(stock + max(order - missing, 0), room), {"cost": order}

    def sell(stock: float, demand: int) -> tuple[float, dict[str, float]]:
        return max(stock - demand, 0), {"cost": 5 * max(demand - stock, 0) + (stock > 9)}

    return rgu.MDP.from_dynamics(
        deliver,
        noise={0: 0.9, 1: 0.1},
        then=rgu.Substep(sell, noise={0: 0.3, 2: 0.4, 5: 0.3}),
        initial=list(range(room)),
        actions=range(5),
        progress=False,
        **settings,
    )


def lake(points: int) -> rgu.MDP:
    def month(level: float, release: float, inflow: float) -> tuple[float, dict[str, float]]:
        given = min(release, level)
        return min(0.99 * (level - given) + inflow, 1.0), {"cost": (0.2 - given) ** 2}

    return rgu.MDP.from_dynamics(
        month,
        initial=0.5,
        actions=[0.1, 0.15, 0.2],
        noise={0.0: 0.3, 0.15: 0.4, 0.4: 0.3},
        discount=0.9,
        grid={"level": np.linspace(0, 1, points)},
        progress=False,
    )


def grid(states: int) -> rgu.MDP:
    return gridworld(round(states**0.5)).mdp(0.95)


ROBUST = COST | {"ambiguity": SET}
MEAN = COST | {"ambiguity": rgu.Models("mean")}
# The model at a size, the smaller size, the problem, and the gap.
JOBS = {
    "discounted, gridworld": (grid, 20_000, ROBUST, 1e-6),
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
    "`Likelihood`, gridworld": (grid, 10_000, COST | {"ambiguity": rgu.Likelihood(0.02)}, 1e-6),
    "nature helps, gridworld": (grid, 2500, ROBUST | {"nature": "best"}, 1e-6),
    "entropy, gridworld": (grid, 1000, {"maximize": "state_entropy()"}, 1e-4),
    "substeps, inventory": (partial(store, discount=0.95), 5000, ROBUST, 1e-6),
    "rates, queue": (calls, 5000, {"minimize": "total(cost)"}, 1e-6),
    "a parameter, queue": (
        partial(calls, arrive=rgu.Parameter("arrive", 4.5, 5.5)),
        300,
        {"minimize": "total(cost)"},
        0.01,
    ),
    "a continuous level": (lake, 5000, ROBUST, 1e-6),
    "`cvar`, inventory": (
        partial(store, horizon=6),
        100,
        {"minimize": "cvar(total(cost), 0.1)"},
        1e-3,
    ),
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
