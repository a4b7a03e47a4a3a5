"""Building a model from dynamics, beside the bare calls of `step` and beside `read_csv`."""

import tempfile
from collections import namedtuple
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import rgu_opt as rgu
from benchmarks.timing import header, in_turns, row

Stock = namedtuple("Stock", "on_hand on_order")


def lost_sales(state: Stock, order: int, demand: int) -> tuple[Stock, dict[str, float]]:
    sold = min(state.on_hand, demand)
    left = state.on_hand - sold
    return Stock(min(left + state.on_order, 60), order), {"cost": left + 9 * (demand - sold)}


def perishable(state: Any, order: Any, demand: Any, least: Callable[..., Any] = min) -> Any:
    """Two periods of shelf life, and the oldest is sold first."""
    on_order, fresh, old = state
    sold_old = least(old, demand)
    sold_fresh = least(fresh, demand - sold_old)
    lost = demand - sold_old - sold_fresh
    cost = 3 * order + fresh - sold_fresh + 5 * lost + 7 * (old - sold_old)
    return (order, on_order, fresh - sold_fresh), {"cost": cost, "lost": lost, "demand": demand}


def builder(step: Callable[..., Any], start: Any, orders: int, demands: int, **more: Any) -> Any:
    noise = dict(enumerate(stats.binom.pmf(range(demands), demands - 1, 0.4)))
    given = {"initial": start, "actions": range(orders), "noise": noise, "discount": 0.99}
    return partial(rgu.MDP.from_dynamics, step, **given, progress=False, **more)


def bare_calls(step: Callable[..., Any], states: Any, orders: int, demands: int) -> None:
    for state in states:
        for order in range(orders):
            for demand in range(demands):
                step(state, order, demand)


def main() -> None:
    header("step", "transitions", "bare calls, s", "building, s", "ratio")
    for name, step, start, *sizes in (
        ("lost sales", lost_sales, Stock(0, 0), 16, 24),
        ("perishable", perishable, (4, 4, 0), 11, 13),
        ("perishable", perishable, (4, 4, 0), 17, 23),
    ):
        states = (build := builder(step, start, *sizes))().states
        (bare, _), (own, _) = in_turns([partial(bare_calls, step, states, *sizes), build], 10)
        row(name, f"{len(states) * np.prod(sizes):,}", bare, own, own / bare)
    print()
    header("vectorised: transitions", "read_csv, s", "building, s", "ratio")
    for sizes in (15, 20), (20, 26):  # past 5 million transitions, no table would be built
        build = builder(partial(perishable, least=np.minimum), (4, 4, 0), *sizes, vectorized=True)
        with tempfile.TemporaryDirectory() as folder:
            (table := build().to_table()).to_csv(path := Path(folder, "table.csv"), index=False)
            (peer, _), (own, _) = in_turns([partial(pd.read_csv, path), build], 20)
        row(f"{len(table):,}", peer, own, own / peer)
