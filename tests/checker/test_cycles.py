"""Certificates that satisfy the Bellman equations on a cycle, and yet claim something false."""

import json

import pandas as pd
import pytest
from support import random_table

import rgu_opt as rgu
from rgu_opt.checker.check import policy_digest

LINES = [
    ("a", "wait", "b", 1, 0, 0, 0),
    ("b", "wait", "a", 1, 0, 0, 0),
    ("a", "toss", "won", 0.5, 1, 1, 0),
    ("a", "toss", "lost", 0.5, 1, 0, 0),
    ("won", "stay", "won", 1, 0, 0, 1),
    ("lost", "stay", "lost", 1, 0, 0, 0),
]
TABLE = pd.DataFrame(
    LINES, columns=["state", "action", "next_state", "probability", "cost", "win", "joy"]
)
MDP = rgu.MDP.from_table(TABLE, discount=1, initial="a")
exactness = pytest.mark.parametrize("exact", [False, True])


def solved(**goal):
    problem = rgu.Problem(MDP, **goal)
    result = json.loads(problem.solve().to_json())
    assert rgu.verify(problem, result)
    return problem, result


def failure(problem, result, exact):
    return " ".join(rgu.verify(problem, result, exact=exact).failed)


def idle(result):
    result["policy"]["a"] = {"wait": 1.0}
    result["certificate"]["policy_hash"] = policy_digest(result["policy"])


@exactness
def test_a_policy_that_circles_cannot_keep_the_optimal_values(exact):
    problem, result = solved(maximize="total(win)")
    idle(result)
    assert "break their inequalities" in failure(problem, result, exact)


@exactness
@pytest.mark.parametrize(
    "envelope", [[1, 1, 0, 0], [0, 1, 0, 0], [-1, -1, 0, 0], [1e-300, 1e-300, 0, 0]]
)
def test_no_envelope_excuses_a_cycle_that_is_reached(exact, envelope):
    problem, result = solved(maximize="total(win)")
    idle(result)
    proof = result["certificate"]["guarantees"][0]["ceilings"][0]
    proof["values"] = [-0.5, -0.5, 0, 0]
    proof["envelope"] = {"values": envelope, "multipliers": [[]]}
    assert "break their inequalities" in failure(problem, result, exact)


@exactness
def test_a_bound_cannot_charge_for_a_free_cycle(exact):
    problem, result = solved(minimize="total(cost)")
    assert result["value"] == pytest.approx(0)
    result["certificate"]["bound"]["values"] = [0.5, 0.5, 0, 0]
    result["bound"] = 0.5
    assert "bound" in failure(problem, result, exact)


@exactness
def test_an_average_cannot_borrow_from_a_class_that_is_not_reached(exact):
    problem, result = solved(maximize="per_step(joy)")
    assert result["value"] == pytest.approx(0.5)
    proof = result["certificate"]["guarantees"][0]["ceilings"][0]
    proof["envelope"]["values"] = [-1, -1, -1, 0]
    result["value"] = result["attained"] = 1.0
    assert "break their inequalities" in failure(problem, result, exact)


def test_a_tree_cannot_understate_the_number_of_steps():
    mdp = rgu.MDP.from_table(random_table(3, 3, 2, 3), discount=1, initial=0, terminal=[2])
    goal = "maximum(total(cost), total(risk))"
    problem = rgu.Problem(mdp, minimize=goal, ambiguity=rgu.L1(0.1))
    result = json.loads(problem.solve(gap=1e-5).to_json())
    mass = result["certificate"]["bound"]["mass"]
    mass["values"] = [own / 2 for own in mass["values"]]
    assert rgu.verify(problem, result).failed
