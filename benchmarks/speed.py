"""Time from `Problem(...)` to a gap of 1e-8, over that of QuantEcon's fastest non-robust method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from quantecon.markov import DiscreteDP

import rgu_opt as rgu
from benchmarks.synthetic import Arrays, gridworld, inventory, puddles, random_sparse, waiting
from benchmarks.timing import agree, header, in_turns, row, timed

MODELS = {
    "random 1,000": partial(random_sparse, 1000),
    "random 10,000": partial(random_sparse, 10_000),
    "random 100,000": partial(random_sparse, 100_000),
    "inventory 500": inventory,
    "gridworld 10,000": partial(gridworld, 100),
    "puddles 8,100": partial(puddles, 90),
    "queue 10,000": partial(waiting, 10_000),
}
SETS = {
    "none": None,
    "L1 s": rgu.L1(0.2),
    "L1 sa": rgu.L1(0.2, "sa"),
    "Linf": rgu.Linf(0.02),
    "interval": rgu.Interval(),
    "L2 s": rgu.L2(0.05),
    "L2 sa": rgu.L2(0.05, "sa"),
    "KL s": rgu.KL(0.02),
    "KL sa": rgu.KL(0.02, "sa"),
    "likelihood s": rgu.Likelihood(0.02),
    "likelihood sa": rgu.Likelihood(0.02, "sa"),
}
COST, SOFT = "total(cost)", "total(cost) - policy_entropy()"


def _offered(arrays: Arrays) -> np.ndarray:
    return np.flatnonzero(
        np.ones_like(arrays.cost) if arrays.available is None else arrays.available
    )


def discrete_dp(arrays: Arrays, discount: float) -> DiscreteDP:
    rows = _offered(arrays)
    states, actions = np.divmod(rows, arrays.cost.shape[1])
    return DiscreteDP(-arrays.cost.flat[rows], arrays.kernel[rows], discount, states, actions)


def quantecon(arrays: Arrays, discount: float, value: float, structured: bool) -> Callable:
    """Its faster method. Policy iteration factorises, which takes minutes on a random model."""
    model, times = discrete_dp(arrays, discount), {}
    for method in ("mpi", "pi") if structured else ("mpi",):
        solve = partial(model.solve, method, epsilon=1e-8 * value, max_iter=2000)
        times[solve], found = timed(solve, 0.5)
        agree(-found.v.mean(), value, 1e-7)
    return min(times, key=times.get)


def mdpsolver(arrays: Arrays, discount: float, value: float) -> float:
    """By its own clock, which leaves out reading the lists."""
    import mdpsolver

    rows, kernel = _offered(arrays), arrays.kernel
    by_state = np.split(rows, np.flatnonzero(np.diff(rows // arrays.cost.shape[1])) + 1)
    given = {
        "discount": discount,
        "rewards": [(-arrays.cost.flat[own]).tolist() for own in by_state],
    }
    for name, flat in (("tranMatProbs", kernel.data), ("tranMatColumns", kernel.indices)):
        given[name] = [
            [flat[kernel.indptr[r] : kernel.indptr[r + 1]].tolist() for r in own]
            for own in by_state
        ]
    times = []
    while len(times) < 3 and sum(times) < 1:
        model = mdpsolver.model()
        model.mdp(**given)
        model.solve(tolerance=1e-8 * value)
        agree(-np.mean(model.getValueVector()), value, 1e-6)
        times.append(model.getRuntime() / 1000)
    return float(np.median(times))


def solved(mdp: rgu.MDP, objective: str, ambiguity: Any) -> tuple[rgu.Problem, rgu.Solution]:
    problem = rgu.Problem(mdp, minimize=objective, ambiguity=ambiguity)
    return problem, problem.solve(gap=1e-8, time_limit=None)


def checked(problem: rgu.Problem, solution: rgu.Solution) -> None:
    small = len(problem.mdp.states) <= 1000
    if solution.status != "optimal" or (small and not rgu.verify(problem, solution)):
        raise AssertionError(repr(solution))


def main() -> None:
    header("model", "discount", "QuantEcon, s", "mdpsolver", *SETS, "L1 s, entropy")
    for name, make in MODELS.items():
        arrays = make()
        for discount in (0.95, 0.99, 0.999):
            mdp = arrays.mdp(discount, bounded=True)
            solves = [partial(solved, mdp, COST, own) for own in SETS.values()]
            solves.append(partial(solved, mdp, SOFT, SETS["L1 s"]))
            value = solves[0]()[1].value
            rival = quantecon(arrays, discount, value, not name.startswith("random"))
            (before, _), *found, (after, _) = in_turns([rival, *solves, rival], 3)
            for _, pair in found:
                checked(*pair)
            times = [mdpsolver(arrays, discount, value), *(seconds for seconds, _ in found)]
            peer = (before + after) / 2
            row(name, discount, peer, *(f"{seconds / peer:.1f}" for seconds in times))
