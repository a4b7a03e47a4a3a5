"""Each way of solving a chain against a dense solve, and simulated steps against their odds."""

import numpy as np
import pytest

import rgu_opt as rgu
from rgu_opt.bellman.chain import Chain
from rgu_opt.bellman.trajectories import Simulator
from rgu_opt.model.mdp import Kernel


def walk(states, actions, steps, wraps):
    random, kernel = np.random.default_rng(0), np.zeros((states, actions, states))
    for step in steps:
        target = np.arange(states) + step
        target = target % states if wraps else target.clip(0, states - 1)
        kernel[np.arange(states), :, target] += random.random((states, actions))
    kernel /= kernel.sum(axis=2, keepdims=True)
    return kernel, rgu.MDP.from_arrays(kernel, {}, discount=0.999, initial=0)._model


@pytest.mark.parametrize(
    ("states", "actions", "steps", "wraps"),
    [
        (50, 2, (-1, 2), False),
        (200, 8, range(-9, 6), False),
        (200, 8, range(-9, 6), True),
        (700, 2, (-1, 1), False),
        (700, 2, (1, 37, 290, 555), True),
    ],
    ids=["small", "banded", "dense", "sparse", "mixing"],
)
def test_a_chain_agrees_with_a_dense_solve(states, actions, steps, wraps):
    kernel, model = walk(states, actions, steps, wraps)
    system, chain = np.eye(states) - 0.999 * kernel.mean(axis=1), Chain(model)
    chain.load(model.uniform_policy(), Kernel(model.probability, model.successor))
    cost = np.random.default_rng(1).random(states)
    assert np.ptp(chain.correction(cost, 1e-12) - np.linalg.solve(system, cost)) < 1e-7
    expected = np.linalg.solve(system.T, 0.001 * model.initial)
    assert chain.state_occupancy() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("successors", [3, 150])
def test_simulated_steps_follow_their_odds(successors):
    kernel, model = walk(150, 2, range(successors), True)
    simulator, count = Simulator(model, np.random.default_rng(0)), 200_000
    first = simulator.entries(model.uniform_policy(), model.probability, count, 1).ravel()
    odds = kernel[0][kernel[0] > 0] / 2
    assert np.all(
        abs(np.bincount(first, minlength=len(odds)) / count - odds) < 5 * np.sqrt(odds / count)
    )
