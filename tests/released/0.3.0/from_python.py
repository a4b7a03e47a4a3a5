"""Problems that release 0.3.0 built in Python. The result of each lies beside this file."""

import numpy as np
from scipy import stats

import rgu_opt as rgu


def deliver(stock, order, spoilt):
    return stock + order - spoilt, {"cost": 2 * order}


def sell(stock, demand):
    left, lost = max(stock - demand, 0), max(demand - stock, 0)
    return left, {"cost": left + 9 * lost}


def month(level, release, inflow):
    given = min(release, level)
    return min(0.9 * (level - given) + inflow, 1.0), {"cost": 100 * (0.2 - given) ** 2}


def ring(size):
    def walk(place, move, slip):
        return (place + move + slip) % size, {"cost": place % 7}

    return walk


def age(state, order, demand):
    fresh, old = state
    sold = np.minimum(old, demand)
    left, lost = np.maximum(fresh - demand + sold, 0), np.maximum(demand - old - fresh, 0)
    return (order, left), {"cost": 3 * order + 5 * lost + 7 * (old - sold)}


def problems():
    substeps = rgu.MDP.from_dynamics(
        deliver,
        noise=lambda stock, order: stats.binom(order, 0.1),
        then=[rgu.Substep(sell, noise=stats.binom(3, 0.4))],
        initial=0,
        actions=lambda stock: range(4 - stock),
        discount=0.9,
    )
    grid = rgu.MDP.from_dynamics(
        month,
        initial=0.5,
        actions=[0.1, 0.2],
        noise={0.0: 0.5, 0.4: 0.5},
        discount=0.9,
        grid={"level": np.linspace(0, 1, 6)},
    )
    walking = {"initial": 0, "actions": [-1, 1], "noise": {-1: 0.25, 0: 0.5, 1: 0.25}}
    streamed = rgu.MDP.from_dynamics(
        age,
        initial=(0, 0),
        actions=range(48),
        noise=dict.fromkeys(range(64), 1 / 64),
        discount=0.9,
        vectorized=True,
        progress=False,
    )
    costs = {
        "substeps": substeps,
        "grid": grid,
        "settled_horizon": rgu.MDP.from_dynamics(ring(20), horizon=2000, **walking),
        "streamed": streamed,
    }
    explored = {"quadratic_guarantee": 40, "log_sum_guarantee": 1000}
    ambiguity = rgu.L1(0.1, "sa")
    return {
        name: rgu.Problem(mdp, minimize="total(cost)", ambiguity=ambiguity)
        for name, mdp in costs.items()
    } | {
        name: rgu.Problem(
            rgu.MDP.from_dynamics(ring(size), discount=0.95, **walking),
            maximize="state_entropy()",
            ambiguity=ambiguity,
        )
        for name, size in explored.items()
    }
