"""Policies with memory under a long-run average, against value iteration on their own tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import rgu_opt as rgu

SPEEDS, PRICES, LENGTHS = (0.2, 0.6), (0.1, 2.0), 5


def moves(length, speed, arrival):
    up, down = arrival * (1 - SPEEDS[speed]), (1 - arrival) * SPEEDS[speed]
    chances = np.zeros(LENGTHS)
    np.add.at(
        chances,
        np.clip([length + 1, length - 1, length], 0, LENGTHS - 1),
        [up, down, 1 - up - down],
    )
    return chances


@pytest.fixture(scope="module")
def solved():
    lines = [
        (length, speed, target, chance, PRICES[speed], length, arrival)
        for length in range(LENGTHS)
        for speed in (0, 1)
        for arrival in (0.25, 0.45)
        for target, chance in enumerate(moves(length, speed, arrival))
        if chance
    ]
    names = ["state", "action", "next_state", "probability", "cost", "wait", "scenario"]
    mdp = rgu.MDP.from_table(pd.DataFrame(lines, columns=names), discount=1, initial={0: 1})
    problem = rgu.Problem(
        mdp,
        minimize="per_step(cost)",
        subject_to="per_step(wait) <= 2",
        ambiguity=rgu.Scenarios("sa"),
    )
    return problem, problem.solve(policy=rgu.Adaptive(), gap=0.03, time_limit=120)


def worst_average(policy, paid):
    """Both ends, by relative value iteration: nature picks a rate for each node and action."""
    actions, updates = (own.apply(pd.to_numeric) for own in (policy.to_frame(), policy.updates()))
    node = {
        key: k
        for k, key in enumerate(dict.fromkeys(zip(actions.state, actions.memory, strict=True)))
    }
    row = {key: k for k, key in enumerate(actions.iloc[:, :3].itertuples(index=False, name=None))}
    kernels = []
    for arrival in (0.25, 0.45):
        entries = [
            (share * moves(s, a, arrival)[t], row[s, m, a], node[t, n])
            for s, m, a, t, n, share in updates.itertuples(index=False)
        ]
        weights, *places = zip(*entries, strict=True)
        kernels.append(sparse.csr_array((weights, tuple(places)), (len(row), len(node))))
    owner, values = [node[key[:2]] for key in row], np.zeros(len(node))
    costs = np.array([paid(s, a) for s, _, a in row])
    for _ in range(30_000):
        ahead = costs + np.maximum(*(own @ values for own in kernels))
        residual = np.bincount(owner, actions.probability * ahead) - values
        values += residual - residual[0]
        if np.ptp(residual) < 1e-5:
            break
    return residual.min(), residual.max()


def test_its_levels_are_those_of_value_iteration(solved):
    _, solution = solved
    for claim, paid in (
        (solution.value, lambda _, speed: PRICES[speed]),
        (solution.constraints[0].worst_case, lambda length, _: length),
    ):
        low, high = worst_average(solution.policy, paid)
        assert low - 1e-9 <= claim <= high + 1e-6 and high - low < 1e-4


def test_it_beats_every_stationary_policy_and_closes_on_the_lagrangian(solved):
    problem, solution = solved
    assert solution.status == "optimal" and rgu.verify(problem, solution, among=rgu.Adaptive())
    assert solution.value < problem.solve(gap=0.02).bound


def test_it_is_scored_again_from_its_file_and_a_broken_limit_is_proved(solved, tmp_path):
    problem, solution = solved
    solution.to_json(path := tmp_path / "result.json")
    assert problem.evaluate(path).value == pytest.approx(solution.value, rel=1e-7)
    tighter = rgu.Problem(
        problem.mdp,
        minimize="per_step(cost)",
        subject_to="per_step(wait) <= 1.9",
        ambiguity=problem.ambiguity,
    )
    assert (broken := tighter.evaluate(path)).status == "infeasible" and rgu.verify(tighter, broken)
