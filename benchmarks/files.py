"""Writing a result and verifying it, over the time to read the model from its CSV file."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import rgu_opt as rgu
from benchmarks.synthetic import Arrays, gridworld, random_sparse
from benchmarks.timing import header, row, timed

MODELS = {"gridworld": partial(gridworld, 447), "random": partial(random_sparse, 200_000, 4, 3)}


def table_of(arrays: Arrays) -> pd.DataFrame:
    kernel, actions = arrays.kernel.tocoo(), arrays.cost.shape[1]
    keys = {
        "state": kernel.row // actions,
        "action": kernel.row % actions,
        "next_state": kernel.col,
    }
    return pd.DataFrame(keys | {"probability": kernel.data, "cost": arrays.cost.flat[kernel.row]})


def measure(name: str, table: Path, result: Path) -> None:
    reading, mdp = timed(partial(rgu.MDP.from_table, table, discount=0.95, initial="uniform"))
    state = partial(rgu.Problem, mdp, minimize="total(cost)", ambiguity=rgu.L1(0.2))
    # A solution keeps what it has worked out for its file, so each writing needs a new one.
    solutions = [state().solve() for _ in range(2)]
    writing = timed(lambda: solutions.pop().to_json(result), 1e-9)[0]
    verifying, verdict = timed(lambda: rgu.verify(state(), result))
    if not verdict:
        raise AssertionError(str(verdict))
    megabytes = round(result.stat().st_size / 1e6)
    row(name, f"{len(mdp.states):,}", reading, writing / reading, verifying / reading, megabytes)


def main() -> None:
    header("model", "states", "reading, s", "writing", "verifying", "result, MB")
    for name, make in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            table_of(make()).to_csv(table := Path(folder, "model.csv"), index=False)
            measure(name, table, Path(folder, "result.json"))
