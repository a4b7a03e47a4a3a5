"""Conditions on labels and signals, and the variables of a DRN file."""

import pandas as pd
import pytest

import rgu_opt as rgu

DRN = """@type: MDP
@nr_states
4
@model
state 0 init agreed
//[!done\t& round=0]
\taction 0
\t\t1 : 0.5
\t\t2 : 0.3
\t\t3 : 0.2
state 1 over agreed
//[done\t& round=1]
\taction 0
\t\t1 : 1
state 2 over
//[done\t& round=-2]
\taction 0
\t\t2 : 1
state 3 "half way"
//[!done\t& round=1]
\taction 0
\t\t1 : 1
\taction 1
\t\t2 : 1
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.drn").write_text(DRN)
    return tmp_path / "m.drn"


@pytest.mark.parametrize("terminal", [(), "over", "over and agreed or not (agreed or 'half way')"])
@pytest.mark.parametrize(
    ("event", "least", "most"),
    [
        ("over and not agreed", 0.3, 0.5),
        ("not agreed", 0.5, 0.5),
        ("not over", 1, 1),
        ("'half way' or (over and agreed)", 0.7, 0.7),
    ],
)
def test_events(path, terminal, event, least, most):
    mdp = rgu.MDP.from_drn(path, discount=1, terminal=terminal)
    assert set(mdp.terminal) == ({"1", "2"} if terminal else set())
    low = rgu.Problem(mdp, minimize=f"probability({event})")
    high = rgu.Problem(mdp, maximize=rgu.probability(event))
    assert (low.solve().value, high.solve().value) == pytest.approx((least, most))
    assert rgu.verify(low, low.solve().to_dict())


def test_a_policy_remembers_a_condition_on_moves():
    def step(state, action, draw):
        return 0, {"rain": draw, "out": action, "fun": action}

    mdp = rgu.MDP.from_dynamics(step, initial=0, actions=[0, 1], noise={0: 0.9, 1: 0.1}, horizon=3)
    goals = {"maximize": "total(fun)", "subject_to": "probability(rain and out) <= 0.1"}
    found = (problem := rgu.Problem(mdp, **goals)).solve()
    # One outing spends the limit. After a wet one, the two that are left cost nothing more.
    assert found.value == pytest.approx(1.2) and rgu.verify(problem, found.to_dict())


def test_unknown_names_are_named(path):
    with pytest.raises(rgu.InputError, match=r"label 'agred'.*agreed"):
        rgu.MDP.from_drn(path, discount=1, terminal="over and agred")
    mdp = rgu.MDP.from_drn(path, discount=1)
    for event, message in (
        ("not agred", "agred"),
        ("over & agreed", "and, or and not"),
        ("not 3", "no name"),
    ):
        with pytest.raises(rgu.InputError, match=message):
            rgu.Problem(mdp, maximize=f"probability({event})")


def test_variables_are_fields(path):
    fields = rgu.MDP.from_drn(path, discount=1).fields
    assert fields["round"].tolist() == [0, 1, -2, 1]
    assert fields["done"].tolist() == [False, True, True, False]


def test_a_condition_and_its_two_events_are_told_apart():
    # On the way to the choice, a and b come either on one move or on two.
    lines = [
        ("start", "go", "choice", 0.5, 1, 1, 0),
        ("start", "go", "between", 0.5, 1, 0, 0),
        ("between", "go", "choice", 1.0, 0, 1, 0),
        ("choice", "cheap", "end", 1.0, 0, 0, 0),
        ("choice", "dear", "end", 1.0, 0, 0, 10),
        ("end", "go", "end", 1.0, 0, 0, 0),
    ]
    columns = ["state", "action", "next_state", "probability", "a", "b", "cost"]
    mdp = rgu.MDP.from_table(
        pd.DataFrame(lines, columns=columns), discount=1, initial="start", terminal="end"
    )
    rule = {"start": "go", "between": "go", "choice": "cheap"}
    policies = {
        "at once": rule | {"choice (after (a and b))": "dear"},
        "both": rule | {"choice (after a and b)": "dear"},
    }
    following = rgu.Problem(mdp, minimize="total(cost)", subject_to="probability(a and b) <= 1")
    scored = following.evaluate(policies["at once"])
    assert scored.value == pytest.approx(5)
    assert "choice (after (a and b))" in scored.policy
    for problem in (rgu.Problem(mdp, minimize="total(cost)"), following):
        table = problem.compare(policies | {"read back": scored.policy})
        assert table["total(cost), worst"].tolist() == pytest.approx([5, 10, 5])
