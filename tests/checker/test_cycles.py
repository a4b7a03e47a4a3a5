"""Certificates that satisfy the Bellman equations on a cycle, and yet claim something false."""

import json

import pandas as pd
import pytest
from support import random_table

import rgu_opt as rgu
from rgu_opt.policies.texts import policy_digest

pytestmark = pytest.mark.filterwarnings("ignore:.*is never paid")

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


@pytest.mark.parametrize(
    "ambiguity", [None, rgu.L1(0.1), rgu.KL(0.1), rgu.Linf(0.1), rgu.Likelihood(0.1)]
)
@pytest.mark.parametrize("start", [{"s": 1}, {"s": 0.5, "t": 0.5}])
@pytest.mark.parametrize("mixed", [False, True])
def test_an_underflow_is_no_free_cycle(ambiguity, start, mixed):
    lines = [("s", action, to, 0.5, 0) for action in "ab" for to in "tu"]
    lines += [(state, "a", "end", 1, 100) for state in "tu"]
    table = pd.DataFrame(lines, columns=TABLE.columns[:5])
    mdp = rgu.MDP.from_table(table, discount=1, initial=start, terminal="end")
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=ambiguity)
    result = problem.evaluate({"s": {"a": 0.5, "b": 0.5} if mixed else "a"}).to_dict()
    envelope = {"values": [0, 5e-324, 5e-324, 5e-324], "multipliers": [[]]}
    result["certificate"]["guarantees"][0]["ceilings"][0].update(values=[0] * 4, envelope=envelope)
    result.update(value=0.0, attained=None)
    assert "break their inequalities" in failure(problem, result, False)


def test_the_least_chance_of_a_trap_decides_an_average():
    lines = [("s", "stay", "s", 1, 0), ("s", "go", "t", 1, 0), ("t", "stay", "t", 1, 0.25)]
    mdp = rgu.MDP.from_table(
        pd.DataFrame(lines, columns=TABLE.columns[:5]), discount=1, initial="s"
    )
    scored = rgu.Problem(mdp, minimize="per_step(cost)").evaluate({"s": {"stay": 1, "go": 5e-324}})
    assert scored.value >= 0.25


@pytest.mark.parametrize("least", [1e-9, 1e-15, 1e-18, 1e-30])
def test_a_positive_lower_bound_is_sure_to_come_about(least):
    moves = {"state": "s", "action": "a", "next_state": ["s", "goal"], "win": [0, 1]}
    table = pd.DataFrame(moves | {"lower": [0, least], "upper": 1})
    mdp = rgu.MDP.from_table(table, discount=1, initial="s", terminal="goal")
    assert rgu.Problem(mdp, maximize="probability(win)").solve().bound >= 1
    limited = rgu.Problem(mdp, minimize="1", subject_to="probability(win) >= 0.5")
    assert limited.solve(time_limit=1).status != "infeasible"


@pytest.mark.parametrize("ambiguity", [rgu.L2(0.75, "sa"), rgu.KL(0.75, "sa")])
@pytest.mark.parametrize("seed", range(6))
def test_an_average_that_nature_can_stall_is_accepted(ambiguity, seed):
    mdp = rgu.MDP.from_table(random_table(seed, 4, 1, 3), discount=1, initial=0, terminal=[3])
    problem = rgu.Problem(mdp, minimize="per_step(cost)", ambiguity=ambiguity)
    assert rgu.verify(problem, problem.solve(time_limit=1))
