"""Synthetic models, as arrays that every peer can read."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats

import rgu_opt as rgu


class Arrays(NamedTuple):
    kernel: sparse.csr_array  # (states * actions, states)
    cost: np.ndarray  # (states, actions)
    available: np.ndarray | None = None

    def bounds(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Within a fifth of each probability."""
        return 0.8 * self.kernel, (1.2 * self.kernel).minimum(1.0)

    def mdp(
        self,
        discount: float,
        bounded: bool = False,
        horizon: int | None = None,
        initial: Any = "uniform",
        terminal: Any = (),
        **signals: np.ndarray,
    ) -> rgu.MDP:
        return rgu.MDP.from_arrays(
            self.kernel,
            {"cost": self.cost, **signals},
            discount=discount,
            horizon=horizon,
            layout="state-first",
            initial=initial,
            terminal=terminal,
            available=self.available,
            bounds=self.bounds() if bounded else None,
        )


def random_sparse(states: int, actions: int = 10, successors: int = 20, seed: int = 0) -> Arrays:
    """Each row has distinct successors spread over all states, and a uniform cost."""
    random, rows = np.random.default_rng(seed), states * actions
    columns = random.integers(0, states - successors + 1, (rows, successors), dtype=np.int32)
    columns.sort(axis=1)
    columns += np.arange(successors, dtype=np.int32)
    weights = random.exponential(size=(rows, successors))
    weights /= weights.sum(axis=1, keepdims=True)
    start = np.arange(rows + 1, dtype=np.int32) * successors
    kernel = sparse.csr_array((weights.ravel(), columns.ravel(), start), shape=(rows, states))
    return Arrays(kernel, random.random((states, actions)))


def gridworld(side: int, slip: float = 0.2, seed: int = 0) -> Arrays:
    """Four moves that may slip sideways. Each cell has a toll, and the far corner is free."""
    count, moves = side * side, [(0, 1), (1, 0), (0, -1), (-1, 0)]
    across, down = np.divmod(np.arange(count), side)
    rows, columns, weights = [], [], []
    for action in range(4):
        for turn, weight in ((0, 1 - slip), (1, slip / 2), (3, slip / 2)):
            x, y = moves[(action + turn) % 4]
            rows.append(np.arange(count) * 4 + action)
            columns.append((across + x).clip(0, side - 1) * side + (down + y).clip(0, side - 1))
            weights.append(np.full(count, weight))
    data = np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))
    toll = 1 + np.random.default_rng(seed).random(count)
    toll[-1] = 0
    return Arrays(sparse.csr_array(data, shape=(4 * count, count)), np.repeat(toll[:, None], 4, 1))


def puddles(side: int, share: float = 0.1, seed: int = 0) -> Arrays:
    """The same moves. A step costs 1, a scattered share of puddles 10, and a few cells nothing."""
    random, count = np.random.default_rng(seed), side * side
    toll = np.where(random.random(count) < share, 10.0, 1.0)
    toll[random.choice(count, max(count // 2000, 1), replace=False)] = 0.0
    return gridworld(side)._replace(cost=np.repeat(toll[:, None], 4, 1))


def inventory(states: int = 500, orders: int = 50, mean_demand: float = 20.0) -> Arrays:
    """A banded model. An order that would overfill the store does not exist."""
    demand = stats.poisson.pmf(np.arange(2 * int(mean_demand) + 1), mean_demand)
    demand /= demand.sum()
    stock, order, asked = np.ogrid[:states, :orders, : len(demand)]
    held = np.minimum(stock + order, states - 1)
    left = np.maximum(held - asked, 0)
    rows = np.broadcast_to(stock * orders + order, left.shape)
    data = np.broadcast_to(demand, left.shape).ravel(), (rows.ravel(), left.ravel())
    cost = (0.1 * left + 4 * np.maximum(asked - held, 0)) @ demand + (order + 10 * (order > 0))[
        ..., 0
    ]
    return Arrays(sparse.csr_array(data), cost, (stock + order)[..., 0] < states)


def queue(states: int, arrival: float = 0.35) -> Arrays:
    """One server with three speeds. The cost is that of the speed."""
    length, speed = np.mgrid[:states, :3].reshape(2, -1)
    served = np.array([0.2, 0.4, 0.6])[speed]
    up, down = arrival * (1 - served), (1 - arrival) * served
    columns = np.r_[length + 1, length - 1, length].clip(0, states - 1)
    data = np.r_[up, down, 1 - up - down], (np.tile(np.arange(3 * states), 3), columns)
    return Arrays(sparse.csr_array(data), np.tile([0.1, 0.6, 2.0], (states, 1)))


def waiting(states: int) -> Arrays:
    """That queue, where waiting costs too. Its last tenth overflows, at a penalty."""
    arrays, length = queue(states), np.arange(states)[:, None]
    return arrays._replace(cost=arrays.cost + 0.02 * length + 20 * (length > 0.9 * states))


def with_limits(mdp: rgu.MDP, names: list[str], ambiguity: Any) -> rgu.Problem:
    """Each limit lies between its signal's least level and its level under the cheapest policy."""
    cheapest = rgu.Problem(mdp, minimize="per_step(cost)", ambiguity=ambiguity).solve().policy
    limits, share = [], 0.5 if len(names) == 1 else 0.7
    for name in names:
        alone = rgu.Problem(mdp, minimize=rgu.per_step(name), ambiguity=ambiguity)
        low, high = alone.solve().value, alone.evaluate(cheapest).value
        limits.append(rgu.per_step(name) <= low + share * (high - low))
    return rgu.Problem(mdp, minimize="per_step(cost)", subject_to=limits, ambiguity=ambiguity)


def budgeted(
    states: int, actions: int, ambiguity: Any, seed: int, constraints: int = 1
) -> rgu.Problem:
    random = np.random.default_rng(seed + 99)
    risks = {f"risk{k}": random.random((states, actions)) for k in range(constraints)}
    mdp = random_sparse(states, actions, min(5, states), seed).mdp(0.9, **risks)
    return with_limits(mdp, list(risks), ambiguity)
