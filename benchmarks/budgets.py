"""One constraint on 50,000 states: the time to a feasible policy, and the gap over time."""

import numpy as np

import rgu_opt as rgu
from benchmarks.synthetic import gridworld, inventory, queue, with_limits
from benchmarks.timing import header, row

SECONDS, STATES, SET = 60, 50_000, rgu.L1(0.1)


def grid() -> rgu.Problem:
    arrays = gridworld(round(STATES**0.5))
    risk = np.random.default_rng(1).random((len(arrays.cost), 1)).repeat(4, axis=1)
    return with_limits(arrays.mdp(0.95, risk=risk), ["risk"], SET)


def server() -> rgu.Problem:
    """Runs start with a short queue, as a server's do."""
    arrays, length = queue(STATES), np.arange(STATES)
    mdp = arrays.mdp(0.98, initial={0: 1.0}, waiting=1.0 * length[:, None].repeat(3, axis=1))
    return with_limits(mdp, ["waiting"], SET)


def store() -> rgu.Problem:
    arrays = inventory(STATES, 8, 3.0)
    short = (np.arange(STATES)[:, None] + np.arange(8) < 8) * 1.0
    return with_limits(arrays.mdp(0.95, initial={0: 1.0}, short=short), ["short"], SET)


PROBLEMS = {"gridworld": grid, "queue": server, "inventory": store}


def main() -> None:
    header("model", "feasible after, s", "gap at 5 s", "at 20 s", "at the end", "seconds")
    for name, make in PROBLEMS.items():
        solution = (problem := make()).solve(time_limit=SECONDS, gap=0.01)
        if not rgu.verify(problem, solution):
            raise AssertionError(repr(solution))
        history = solution.history.dropna(subset="value")
        gaps = [history.gap[history.seconds <= moment].min() for moment in (5, 20, np.inf)]
        row(name, history.seconds.min(), *(f"{100 * own:.2g}%" for own in gaps), solution.seconds)
