"""One budget or two: the best stationary policy found, beside the best policy with memory."""

import os
from functools import partial

import numpy as np

import rgu_opt as rgu
from benchmarks.dynamics import builder, perishable
from benchmarks.synthetic import budgeted, gridworld, queue, with_limits
from benchmarks.timing import header, row

SECONDS, GAP = 45.0, 1e-3


def grid(side: int, discount: float) -> rgu.Problem:
    """A fifth of the cells are hazards."""
    hazard = np.random.default_rng(1).random(side * side) < 0.2
    mdp = gridworld(side).mdp(discount, hazard=np.repeat(1.0 * hazard[:, None], 4, 1))
    return with_limits(mdp, ["hazard"], rgu.L1(0.1))


def service(states: int, discount: float) -> rgu.Problem:
    waiting = np.repeat(np.linspace(0, 1, states)[:, None], 3, 1)
    return with_limits(queue(states).mdp(discount, waiting=waiting), ["waiting"], rgu.L1(0.1))


def stock() -> rgu.Problem:
    return rgu.Problem(
        builder(perishable, (4, 4, 0), 11, 13)(),
        minimize="per_step(cost)",
        subject_to="per_step(lost) / per_step(demand) <= 0.1",
        ambiguity=rgu.L1(0.2, "sa"),
    )


PROBLEMS = {
    **{f"random-{n}": partial(budgeted, n, 4, rgu.L1(0.2), 0) for n in (10, 100, 1000, 10_000)},
    "two-limits-20": partial(budgeted, 20, 4, rgu.L1(0.2), 0, constraints=2),
    "three-limits-20": partial(budgeted, 20, 4, rgu.L1(0.2), 0, constraints=3),
    "queue-41": partial(service, 41, 0.98),
    "queue-41-0.99": partial(service, 41, 0.99),
    "queue-21-average": partial(service, 21, 1.0),
    "grid-64": partial(grid, 8, 0.95),
    "grid-64-0.99": partial(grid, 8, 0.99),
    "grid-900": partial(grid, 30, 0.95),
    "perishable-1331": stock,
}


def main() -> None:
    """The variables ROWS and SECONDS_EACH choose some of the problems, and their time."""
    seconds = float(os.environ.get("SECONDS_EACH", SECONDS))
    header("model", "stationary", "its bound", "s", "with memory", "its bound", "gap", "s", "gain")
    for name in os.environ.get("ROWS", ",".join(PROBLEMS)).split(","):
        problem = PROBLEMS[name]()
        plain = problem.solve(time_limit=seconds / 4, gap=GAP)
        found = problem.solve(policy=rgu.Adaptive(), time_limit=seconds, gap=GAP)
        if not rgu.verify(problem, found):
            raise AssertionError(f"{found!r} does not verify")
        ends = [f"{end:.5g}" for own in (plain, found) for end in (own.value, own.bound)]
        gap, gain = f"{found.gap:.2%}", f"{1 - found.value / plain.value:.1%}"
        row(name, *ends[:2], plain.seconds, *ends[2:], gap, found.seconds, gain)
