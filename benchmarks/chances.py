"""FrozenLake 8x8: the fewest steps, with a chance of falling of at most 5%, solved for 30 s."""

import gymnasium
import numpy as np

import rgu_opt as rgu
from benchmarks.timing import header, row, timed


def main() -> None:
    lake = gymnasium.make("FrozenLake-v1", map_name="8x8")
    holes = np.ravel(lake.unwrapped.desc == b"H")
    signals = {"steps": lambda *_: 1.0, "fall": lambda _, __, to, *___: float(holes[to])}
    mdp = rgu.MDP.from_gymnasium(lake.unwrapped, discount=1, signals=signals)
    header("L1 radius", "rectangular", "steps", "gap", "seconds", "falls in 100,000 episodes")
    for radius in (0.01, 0.02, 0.05, 0.1):
        for shape in ("sa", "s"):
            problem = rgu.Problem(
                mdp,
                minimize="total(steps)",
                subject_to="probability(fall) <= 0.05",
                ambiguity=rgu.L1(radius, shape),
            )
            seconds, solution = timed(lambda own=problem: own.solve(gap=0.02, time_limit=30))
            if not rgu.verify(problem, solution):
                raise AssertionError(repr(solution))
            sampled = rgu.simulate(solution, under=0, episodes=100_000, horizon=4000)
            falls = sampled.summary.ever["fall"]
            row(radius, shape, solution.value, f"{solution.gap:.1%}", seconds, f"{falls:.2%}")
