"""100 periods under an L1 set, beside QuantEcon's backward induction without ambiguity."""

import tempfile
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

from quantecon.markov import backward_induction

import rgu_opt as rgu
from benchmarks.speed import MODELS, discrete_dp
from benchmarks.timing import agree, apart, header, in_turns, peak_bytes, row

PERIODS = 100
NAMES = "random 1,000", "random 10,000", "inventory 500", "gridworld 10,000"
SETS = {"none": None, "L1 s": rgu.L1(0.2), "L1 sa": rgu.L1(0.2, "sa")}


def solved(mdp: rgu.MDP, ambiguity: rgu.L1 | None) -> rgu.Solution:
    return rgu.Problem(mdp, minimize="total(cost)", ambiguity=ambiguity).solve(time_limit=None)


def whole_job(name: str) -> list[float]:
    """Seconds to solve, to write and to verify; the file's MB; and the process's peak MB."""
    mdp, times = MODELS[name]().mdp(1, horizon=PERIODS), list[float]()
    solved(mdp, SETS["L1 s"]).to_dict()  # it loads the compiled code
    times.append(time.perf_counter())
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=SETS["L1 s"])
    with tempfile.TemporaryDirectory() as folder:
        solution, path = problem.solve(time_limit=None), Path(folder, "result.json")
        times.append(time.perf_counter())
        solution.to_json(path)
        times.append(time.perf_counter())
        if solution.status != "optimal" or not rgu.verify(problem, path):
            raise AssertionError(repr(solution))
        times.append(time.perf_counter())
        sizes = [round(size / 1e6) for size in (path.stat().st_size, peak_bytes())]
    return [*(end - start for start, end in pairwise(times)), *sizes]


def main() -> None:
    warnings.filterwarnings("ignore", "infinite horizon solution methods are disabled")
    header("model", "QuantEcon, s", *SETS)
    for name in NAMES:
        arrays = MODELS[name]()
        mdp = arrays.mdp(1, horizon=PERIODS)
        rival = partial(backward_induction, discrete_dp(arrays, 1.0), PERIODS)
        (peer, (values, _)), *found = in_turns(
            [rival, *(partial(solved, mdp, own) for own in SETS.values())], 10
        )
        agree(-values[0].mean(), found[0][1].value, 1e-9)
        row(name, peer, *(seconds / peer for seconds, _ in found))
    print()
    header("model", "solve, s", "write, s", "verify, s", "file, MB", "peak, MB")
    for name in NAMES:
        row(name, *apart(whole_job, name))
