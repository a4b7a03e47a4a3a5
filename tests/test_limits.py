"""Input past a stated limit is refused, in a process whose memory and processor time are capped."""

import gzip
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import rgu_opt as rgu

pytestmark = pytest.mark.long

MOST_BYTES, MOST_SECONDS = 3 * 2**30, 30  # beyond the libraries; for each refusal


def ring(states, **settings):
    kernel = sparse.csr_array(np.roll(np.eye(states), 1, axis=1).repeat(2, axis=0))
    signals = {f"e{k}": 1.0 * (np.arange(2 * states) % 9 == k).reshape(-1, 2) for k in range(9)}
    settings = {"discount": 0.9, "initial": "uniform", "layout": "state-first"} | settings
    return rgu.MDP.from_arrays(kernel, signals, **settings)


def counter(**settings):
    return rgu.MDP.from_dynamics(
        lambda state, action, draw: (state + 1, {"cost": 1}),
        **{"initial": 0, "actions": [0], "noise": {0: 1}, "discount": 0.9} | settings,
    )


def chances(mdp, count):
    limits = [f"probability(e{k}) <= 1" for k in range(1, count)]
    return rgu.Problem(mdp, minimize="probability(e0)", subject_to=limits)


def family(states, members):
    rule = rgu.Family(lambda state, level: 0, level=range(members))
    return rgu.Problem(ring(states), minimize="total(e0)").solve(policy=rule)


def models(count, horizon):
    lines = pd.MultiIndex.from_product([range(count), range(10), [0], range(10)]).to_frame()
    table = lines.set_axis(["scenario", "state", "action", "next_state"], axis=1)
    table = table.reset_index(drop=True).assign(probability=0.1, cost=1.0)
    mdp = rgu.MDP.from_table(table, horizon=horizon, initial="uniform")
    return rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.Models())


def controller(memories, targets, successors=1):
    moves = [(0, 0, 0, 1 / successors, cost) for cost in range(successors)]
    table = pd.DataFrame(moves, columns=["state", "action", "next_state", "probability", "cost"])
    problem = rgu.Problem(
        rgu.MDP.from_table(table, discount=0.9, initial={0: 1}), minimize="total(cost)"
    )
    played = {"state": 0, "action": 0, "probability": 1.0}
    updates = played | {
        "memory": 0,
        "next_state": 0,
        "next_memory": range(targets),
        "probability": 1 / targets,
    }
    tables = {
        "start": pd.DataFrame({"state": [0], "memory": 0, "probability": 1.0}),
        "actions": pd.DataFrame(played | {"memory": range(memories)}),
        "updates": pd.DataFrame(updates),
    }
    return problem.evaluate(tables)


def unzipping():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.drn.gz")).write_bytes(gzip.compress(b" " * 2**24) * 65)
        rgu.MDP.from_drn(path, discount=0.9)


def labels():
    names = " ".join(f"label{k}" for k in range(1001))
    with tempfile.TemporaryDirectory() as folder:
        text = f"@type: MDP\n@nr_states\n1\n@model\nstate 0 {names}\naction 0\n0 : 1\n"
        (path := Path(folder, "model.drn")).write_text(text)
        rgu.MDP.from_drn(path, discount=0.9)


def with_parameters(count):
    shares = [rgu.Parameter(f"p{k}", 0, 1) for k in range(count)]
    return rgu.MDP.from_rates(
        lambda state, action: [(1 + sum(shares), 1 - state, {"cost": 1})], initial=0, actions=[0]
    )


def formula(length):
    line = {"state": 0, "action": 0, "next_state": 0, "rate": "x + " * length + "1", "cost": 1}
    rgu.MDP.from_table(pd.DataFrame([line]), parameters={"x": [0, 1]})


def validated(count):
    mdp = with_parameters(1).sample(2)
    rgu.Problem(mdp, minimize="per_time(cost)", ambiguity=rgu.Models()).solve().validate(count)


def laws(count):
    mdp = rgu.MDP.from_dynamics(
        lambda state, action, draw: ((state + 1) % count, {"cost": draw}),
        noise=lambda state, action: {0: 1 / (state + 2), 1: 1 - 1 / (state + 2)},
        initial=0,
        actions=[0],
        discount=0.9,
    )
    rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.Shared(rgu.L1(0.1)))


def shift_register(digits, **settings):
    """It has 10 ** digits states."""
    return rgu.MDP.from_dynamics(
        lambda state, action, draw: ((*state[1:], action), {"cost": state[0] * draw}),
        initial=(0,) * digits,
        actions=range(10),
        noise={0: 0.5, 1: 0.5},
        vectorized=True,
        progress=False,
        **{"discount": 0.9, "max_states": 10**12} | settings,
    )


def whole_periods():
    noise = dict.fromkeys(range(300), 1 / 300)

    def move(state, draw):
        return (state + draw) % 300, {"cost": draw}

    rgu.MDP.from_dynamics(
        lambda state, action, draw: move(state, draw),
        then=[rgu.Substep(move, noise), rgu.Substep(move, noise)],
        initial=0,
        actions=[0],
        noise=noise,
        discount=0.9,
        progress=False,
    ).to_table()


def tails(count):
    limits = [f"excess(total(e0), {k}) <= 9" for k in range(count)]
    rgu.Problem(ring(9, horizon=3), minimize="total(e0)", subject_to=limits)


def archive():
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(path := Path(folder, "result.npz"), "w") as file:
            file.writestr("result.npy", b"")
            file.infolist()[0].file_size = 2**33  # as its directory states it
        rgu.verify(rgu.Problem(ring(3), minimize="total(e0)"), path)


def oracle_kernels():
    oracle = rgu.Problem(ring(1000), minimize="total(e0)").oracle()
    return oracle(np.full((300, 1000, 2), 0.5)).kernels


LIMITS = {
    "parameters": (lambda: with_parameters(65), "64"),
    "formula": (lambda: formula(10**6), "2,000"),
    "sampled": (lambda: with_parameters(1).sample(10**9), "50,000,000"),
    "validated": (lambda: validated(10**9), "1,000,000"),
    "laws": (lambda: laws(1002), "1,000"),
    "streamed states": (lambda: shift_register(12), "30,000,000"),
    "streamed decisions": (lambda: shift_register(6, horizon=5000), "2,147,483,648"),
    "whole periods": (whole_periods, "20,000,000"),
    "tail terms": (lambda: tails(9), "8"),
    "condition": (lambda: rgu.Problem(ring(9), minimize=f"probability({'e0 or ' * 200}e1)"), "500"),
    "archive": (archive, "4 GiB"),
    "oracle": (oracle_kernels, "500,000,000"),
    "states": (counter, "max_states"),
    "transitions": (
        lambda: counter(actions=range(2000), noise=dict.fromkeys(range(100_000), 1e-5)),
        "100,000,000 transitions",
    ),
    "transitions of the states found": (
        lambda: rgu.MDP.from_dynamics(
            lambda state, action, draw: (draw, {"cost": 1}),
            initial=0,
            actions=range(2),
            noise=dict.fromkeys(range(10_000), 1e-4),
            discount=0.9,
        ),
        "100,000,000 transitions",
    ),
    "draws": (lambda: counter(noise=stats.randint(0, 10**12)), "100,000 values"),
    "listed draws": (lambda: counter(noise=dict.fromkeys(range(200_000), 5e-6)), "100,000 values"),
    "periods": (lambda: ring(3, horizon=10**9), "100,000"),
    "periods x rows": (lambda: ring(1000, horizon=100_000), "100,000,000 numbers"),
    "events": (lambda: chances(ring(9), 9), "the limit is 8"),
    "copies": (lambda: chances(ring(1000, horizon=40_000), 2), "20,000,000"),
    "models": (lambda: models(1000, 1000), "50,000,000 numbers"),
    "budgets": (
        lambda: rgu.Problem(ring(1000, horizon=40_000), minimize="cvar(total(e0), 0.1)"),
        "cannot fit",
    ),
    "members": (lambda: family(3, 10**9), "10,000"),
    "members x states": (lambda: family(1000, 9000), "5,000,000"),
    "memories": (lambda: controller(60_000, 1, 1000), "50,000,000"),
    "next memories": (lambda: controller(65, 65), "at most 64"),
    "episodes": (
        lambda: rgu.simulate(
            rgu.Problem(ring(3, horizon=1), minimize="total(e0)").solve(), episodes=10**9
        ),
        "100,000,000 numbers",
    ),
    "unzipped": (unzipping, "unzips to more"),
    "labels": (labels, "at most 1,000"),
}


def refuse_each():
    import resource

    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MOST_BYTES, -1))
    for name, (attempt, _) in LIMITS.items():
        used = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
        resource.setrlimit(resource.RLIMIT_CPU, (int(used) + MOST_SECONDS, -1))
        try:
            attempt()
        except (rgu.InputError, MemoryError) as error:
            print(f"{name}\t{error!r}", flush=True)


@pytest.fixture(scope="module")
def refusals():
    finished = subprocess.run(
        [sys.executable, __file__], capture_output=True, text=True, check=False
    )
    return dict(line.split("\t") for line in finished.stdout.splitlines()), finished.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")
def test_each_limit_is_named(refusals):
    found, errors = refusals
    for name, (_, words) in LIMITS.items():
        assert words in found.get(name, ""), (name, found.get(name), errors[-1000:])


if __name__ == "__main__":
    refuse_each()
