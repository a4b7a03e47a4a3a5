"""The best deterministic policy for a set of models, beside HiGHS on the mixed-integer model."""

import time

import numpy as np
from scipy import optimize, sparse

import rgu_opt as rgu
from benchmarks.synthetic import Arrays, random_sparse
from benchmarks.timing import header, row

DISCOUNT, ACTIONS, SECONDS, FINEST = 0.9, 3, 10.0, 1e-4
SIZES = (3, 10), (10, 10), (100, 10), (3, 50), (10, 50), (30, 50), (3, 200), (10, 200), (100, 200)


def family(count: int, states: int) -> list[Arrays]:
    """Each model redraws the chances of one random model around their own values."""
    base, random, found = random_sparse(states, ACTIONS, 5), np.random.default_rng(1), []
    for _ in range(count):
        kernel = base.kernel.copy()
        weights = random.gamma(5 * kernel.data.reshape(-1, 5) + 0.1)
        kernel.data = (weights / weights.sum(axis=1, keepdims=True)).ravel()
        found.append(Arrays(kernel, base.cost))
    return found


def _values(model: Arrays, best: np.ufunc) -> np.ndarray:
    values = np.zeros(len(model.cost))
    for _ in range(300):
        values = best.reduce(
            model.cost + DISCOUNT * (model.kernel @ values).reshape(-1, ACTIONS), 1
        )
    return values


def mixed_integer(models: list[Arrays]) -> optimize.OptimizeResult:
    """The extensive form of Steimle, Kaufman and Denton (2021), with each row's own big M."""
    states, blocks, slack, ranges = len(models[0].cost), [], [], []
    owner = sparse.kron(sparse.eye_array(states), np.ones((ACTIONS, 1))).tocsr()
    for model in models:
        low, high = _values(model, np.minimum) - 1e-9, _values(model, np.maximum) + 1e-9
        blocks.append(owner - DISCOUNT * model.kernel)
        slack.append(model.cost.ravel() + DISCOUNT * model.kernel @ high - owner @ low)
        ranges.append((low, high))
    choices = sparse.vstack([sparse.diags_array(-own) for own in slack])
    matrix = sparse.block_array([[sparse.block_diag(blocks), choices], [None, owner.T]])
    least = np.concatenate(
        [*(m.cost.ravel() - own for m, own in zip(models, slack, strict=True)), np.ones(states)]
    )
    most = np.r_[np.full(len(least) - states, np.inf), np.ones(states)]
    (low, high), rows = np.concatenate(ranges, axis=1), states * ACTIONS
    return optimize.milp(
        np.r_[np.full(len(low), 1 / len(low)), np.zeros(rows)],
        constraints=optimize.LinearConstraint(matrix, least, most),
        bounds=optimize.Bounds(np.r_[low, np.zeros(rows)], np.r_[high, np.ones(rows)]),
        integrality=np.r_[np.zeros(len(low)), np.ones(rows)],
        options={"time_limit": SECONDS, "mip_rel_gap": FINEST},
    )


def main() -> None:
    header(
        "models x states",
        "gap at 0.1 s",
        "1 s",
        "10 s",
        "HiGHS's gap",
        "after s",
        "ours to it, s",
        "ratio",
    )
    for place, (count, states) in enumerate([SIZES[1], *SIZES]):
        models = family(count, states)
        mdp = rgu.MDP.from_models([own.mdp(DISCOUNT) for own in models])
        problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.Models("mean"))
        solution = problem.solve(deterministic=True, time_limit=SECONDS if place else 2, gap=FINEST)
        if not place:  # that run loaded the compiled loops
            continue
        started, peer = time.perf_counter(), mixed_integer(models)
        seconds, history = time.perf_counter() - started, solution.history.dropna()
        if peer.x is not None and not (
            solution.bound <= peer.fun + 1e-6 and peer.mip_dual_bound <= solution.value + 1e-6
        ):
            raise AssertionError(f"the answers contradict: {solution!r} and {peer.fun}")
        gap = np.inf if peer.x is None else max(peer.mip_gap, FINEST)
        own = history.seconds[history.gap <= gap].min()
        gaps = (history.gap[history.seconds <= 1.05 * at].min() for at in (0.1, 1, SECONDS))
        shown = ("-" if not np.isfinite(x) else f"{max(x, FINEST):.2%}" for x in (*gaps, gap))
        row(f"{count} x {states}", *shown, seconds, float(own), float(seconds / own))
