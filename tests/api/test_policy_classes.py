"""Classes of policies, as a user meets them."""

import copy
import itertools
import json
import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from support import CASES, random_table
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.cli.main import app
from rgu_opt.policies.texts import policy_digest

Machine = namedtuple("Machine", "wear load")
ORDER = ["run", "repair"]


def step(state, action, draw):
    """An even wear is cheap to repair, so the best policy is not monotone."""
    wear = 0 if action == "repair" else min(state.wear + draw * (1 + state.load), 5)
    cost = (action == "repair") * (2 + 5 * (state.wear % 2)) + 0.4 * state.wear * (1 + state.load)
    return Machine(wear, draw), {"cost": cost, "down": float(action == "repair")}


def plant(**settings):
    given = {"initial": Machine(0, 0), "actions": ORDER, "noise": {0: 0.6, 1: 0.4}, "discount": 0.9}
    return rgu.MDP.from_dynamics(step, **given | settings)


def problem_on(mdp, limit=1.0):
    return rgu.Problem(
        mdp, minimize="total(cost)", subject_to=f"total(down) <= {limit}", ambiguity=rgu.L1(0.1)
    )


def threshold(state, idle, busy):
    return ORDER[state.wear >= (idle, busy)[state.load]]


MONOTONE = rgu.Monotone(ORDER, increasing=["wear"])
FAMILY = rgu.Family(threshold, idle=range(7), busy=range(7))


@pytest.fixture(scope="module")
def solved():
    problem = problem_on(plant())
    return problem, problem.solve(policy=MONOTONE), problem.solve(policy=FAMILY)


def test_the_thresholds_are_those_of_the_best_member(solved):
    problem, monotone, family = solved
    scores = [
        problem.evaluate(lambda s, own=own: threshold(s, *own))
        for own in itertools.product(range(7), repeat=2)
    ]
    best = min(own.value for own in scores if own.status == "feasible")
    assert monotone.value == pytest.approx(best) == family.value
    assert monotone.status == family.status == "optimal"
    ages = monotone.rule()["repair from wear"].tolist()
    assert problem.evaluate(lambda state: threshold(state, *ages)).policy == monotone.policy
    assert (
        problem.evaluate(lambda state: threshold(state, **family.parameters)).policy
        == family.policy
    )
    table = family.rule()
    assert table["total(cost), worst found"].tolist() == pytest.approx(
        [own.value for own in scores]
    )
    assert (table.verdict == "breaks a limit").tolist() == [
        own.status == "infeasible" for own in scores
    ]
    assert "repair from wear" in str(monotone) and "The rule has idle =" in str(family)
    assert pickle.loads(pickle.dumps(family)).to_dict() == family.to_dict()


@pytest.mark.long
def test_the_price_of_simplicity_covers_the_best_policy(solved):
    problem, monotone, _ = solved
    free = problem.solve()
    assert monotone.unrestricted_bound <= free.value < monotone.bound
    assert monotone.price_of_simplicity == pytest.approx(
        monotone.value - monotone.unrestricted_bound
    )
    assert free.price_of_simplicity is None and "unrestricted_bound" not in free.to_dict()


def failures(problem, result, **settings):
    try:
        return " ".join(rgu.verify(problem, result, **settings).failed)
    except rgu.InputError as error:
        return str(error)


@pytest.mark.parametrize("which", [1, 2])
def test_a_policy_outside_the_class_fails(solved, which):
    problem, result = solved[0], json.loads(solved[which].to_json())
    assert rgu.verify(problem, result, exact=True)
    other = problem.evaluate(lambda state: ORDER[state.wear == 4]).to_dict()
    result["policy"], result["certificate"]["policy_hash"] = (
        other["policy"],
        policy_digest(other["policy"]),
    )
    assert "leaves its class" in failures(problem, result)


def test_a_proof_for_one_class_is_none_for_another(solved):
    problem, monotone, family = solved
    for change in (
        lambda r: r["problem"].pop("policy"),
        lambda r: r["problem"].update(policy={"kind": "tied", "by": ["wear", "load"]}),
        lambda r: r["certificate"]["bound"].update(
            steps=[["probability", 0, 0, 2**39], *r["certificate"]["bound"]["steps"]]
        ),
        lambda r: r["certificate"].update(bound={"kind": "unrestricted"}),
        lambda r: r.update(unrestricted_bound=r["bound"], price_of_simplicity=r["absolute_gap"]),
        lambda r: r.update(price_of_simplicity=0.0),
    ):
        change(result := copy.deepcopy(monotone.to_dict()))
        assert failures(problem, result)
    fewer = copy.deepcopy(family.to_dict())
    fewer["certificate"]["bound"]["steps"].pop()
    assert failures(problem, fewer)
    other = rgu.Family(
        lambda state, idle, busy: threshold(state, busy, idle), idle=range(7), busy=range(7)
    )
    assert "among other policies" in failures(problem, family, among=other)
    assert rgu.verify(problem, family, among=FAMILY)


def test_a_tied_policy_randomises_unless_it_is_told_not_to():
    problem = problem_on(plant())
    mixed, pure = (problem.solve(policy=rgu.Tied([]), deterministic=own) for own in (False, True))
    scores = [
        problem.evaluate(lambda _, p=p: {"run": 1 - p, "repair": p})
        for p in np.linspace(0, 0.2, 21)
    ]
    assert mixed.value == pytest.approx(
        min(own.value for own in scores if own.status == "feasible"), rel=1e-6
    )
    assert mixed.value < pure.value == pytest.approx(scores[0].value)
    assert mixed.status == "optimal" and rgu.verify(problem, mixed) and len(mixed.rule()) == 1


def test_the_period_is_a_field():
    problem = rgu.Problem(plant(horizon=4), minimize="total(cost)", ambiguity=rgu.L1(0.1))
    steady = problem.solve(policy=rgu.Tied(["wear", "load"]), deterministic=True)
    falling = problem.solve(policy=rgu.Monotone(ORDER, decreasing="period"))
    table = steady.policy.to_array()
    assert (table == table[0]).all() and (
        np.diff(falling.policy.to_array()[..., 1], axis=0) <= 0
    ).all()
    assert problem.solve().value <= falling.value + 1e-9 <= steady.value + 2e-9
    assert rgu.verify(problem, steady) and rgu.verify(problem, falling)


def test_certify_within_a_class(solved):
    problem, monotone, _ = solved
    never = problem.certify(lambda _: "run", among=MONOTONE)
    assert never.bound == pytest.approx(monotone.bound, rel=2e-4)
    assert never.better.value == pytest.approx(monotone.value) and rgu.verify(problem, never)
    with pytest.raises(rgu.InputError, match=r"not among .* see state"):
        problem.certify(lambda state: ORDER[state.wear == 2], among=MONOTONE)


def test_a_class_in_a_model_file_a_sweep_and_a_report(tmp_path):
    random_table(1).to_csv(tmp_path / "table.csv", index=False)
    text = '[mdp]\ntransitions = "table.csv"\ndiscount = 0.8\ninitial = "uniform"\n'
    text += '[ambiguity]\nset = "l1"\nradius = 0.2\n[problem]\nminimize = "total(cost)"\n'
    (free := tmp_path / "free.toml").write_text(text)
    (path := tmp_path / "model.toml").write_text(
        f'{text}[policy]\nkind = "monotone"\norder = [2, 0, 1]\nincreasing = "state"\n'
    )
    policies = rgu.Monotone([2, 0, 1], increasing="state")
    value = rgu.load(free).solve(policy=policies).value
    assert rgu.load(path).solve().value == pytest.approx(value) != rgu.load(free).solve().value
    flags = ["--kind", "monotone", "--order", "2,0,1", "--increasing", "state"]
    for command in (
        ["solve", str(free), *flags, "--json", f"{path}.json"],
        ["verify", str(free), f"{path}.json"],
    ):
        assert (
            "rises with state" in (run := CliRunner().invoke(app, command)).output
            and run.exit_code == 0
        )
    swept = [
        rgu.sweep(rgu.load(free), "radius", [0.2], policy=own, jobs=1, save=tmp_path / "points")
        for own in (None, policies)
    ]
    assert swept[0].value[0] < swept[1].value[0] == pytest.approx(value)
    rgu.report(rgu.load(free), tmp_path / "page.html", policy=policies, frontier=False)
    assert all(
        words in (tmp_path / "page.html").read_text()
        for words in ("from state", "price of simplicity")
    )


def two_states(first, second):
    lines = [(s, a, 1 - s, 1.0, 1.0) for s, own in enumerate((first, second)) for a in own]
    table = pd.DataFrame(lines, columns=["state", "action", "next_state", "probability", "cost"])
    mdp = rgu.MDP.from_table(
        table, discount=0.5, initial="uniform", fields={"kind": ["x", "x"], "size": [1, None]}
    )
    return rgu.Problem(mdp, minimize="total(cost)")


@pytest.mark.parametrize(
    ("actions", "make", "words"),
    [
        (("ab", "ab"), lambda: rgu.Tied("sise"), "state '0' has no field 'sise'.*'size'"),
        (("ab", "ab"), lambda: rgu.Tied("period"), "Set a horizon"),
        (("ab", "ab"), lambda: rgu.Tied("size"), "state '1' has a choice of actions, but no value"),
        (("ab", "cd"), lambda: rgu.Tied("kind"), "holds no policy: the states '0', '1'"),
        (
            ("ab", "ac"),
            lambda: rgu.Monotone(["a", "b"], "state"),
            "state '1', action 'c' is missing",
        ),
        (("ab", "ab"), lambda: rgu.Monotone(["a", "bb"], "state"), "order: .*'bb'"),
        (
            ("cd", "ab"),
            lambda: rgu.Monotone(list("abcd"), "state"),
            "holds no policy: .* state '.'",
        ),
        (
            ("ab", "ab"),
            lambda: rgu.Monotone(["a", "b"], "kind"),
            "kind of state '0' is 'x', which has no order",
        ),
        (("ab", "ab"), lambda: rgu.Monotone(["a", "b"]), "name a field"),
        (("ab", "ab"), lambda: rgu.Monotone(["a", "b"], "size", "size"), "twice"),
        (("ab", "ac"), lambda: rgu.Family(lambda _, x: x, x="ab"), "Give its values"),
        (
            ("ab", "ac"),
            lambda: rgu.Family(lambda _, x: x, x=["a", "b"]),
            "x=b: state '1' has no action 'b'",
        ),
        (("ab", "ab"), lambda: rgu.Family(lambda _, x: 1 / x, x=[0]), "x=0: .* failed in state 0"),
        (("ab", "ab"), lambda: rgu.Family(max, x=itertools.count(), y=[1]), "over 10,000 members"),
        (("ab", "ab"), lambda: "monotone", r"Give Monotone.*or Adaptive\(\)"),
    ],
)
def test_refusals(actions, make, words):
    with pytest.raises(rgu.InputError, match=words):
        two_states(*actions).solve(policy=make())


def test_a_family_past_its_size_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr("rgu_opt.policies.classes.MOST_DECISIONS", 5)
    with pytest.raises(rgu.InputError, match="pass the limit"):
        two_states("ab", "ab").solve(
            policy=rgu.Family(lambda *_, x: pytest.fail("called"), x=range(3))
        )
    with pytest.raises(rgu.InputError, match="cannot keep to a class"):
        two_states("ab", "ab").solve(policy=rgu.Tied([]), method="pyomo")


def test_a_deterministic_search_beats_every_feasible_lagrangian_policy():
    problem = rgu.load(CASES / "budget_50x4_r05.toml")
    found = problem.solve(deterministic=True, method="local")
    for price in np.geomspace(0.1, 10, 15):
        weighted = rgu.load(
            CASES / "budget_50x4_r05.toml",
            minimize=f"per_step(cost) + {price} * per_step(risk)",
            subject_to=[],
        )
        scored = problem.evaluate(weighted.solve(deterministic=True).policy.to_dict())
        assert scored.status == "infeasible" or found.value <= scored.value + 1e-9


def three_states(**fields):
    """Going is cheap in the first and the last. A field may give `forced` states no choice."""
    lines = [
        (state, action, (state + 1) % 3, 1.0, float((action == "go") == (state == 1)))
        for state in range(3)
        for action in ["wait", "go"][fields.get("forced", [0] * 3)[state] :]
    ]
    table = pd.DataFrame(lines, columns=["state", "action", "next_state", "probability", "cost"])
    fields.pop("forced", None)
    given = {"fields": pd.DataFrame({"state": range(3)} | fields)} if fields else {}
    mdp = rgu.MDP.from_table(table, discount=0.5, initial="uniform", **given)
    return rgu.Problem(mdp, minimize="total(cost)")


def test_a_field_that_orders_nothing_is_pointed_out():
    problem = three_states(age=[50, 60, 70], name=["a", "b", "c"])
    with pytest.warns(rgu.ModelWarning, match=r"differ in age alone.*name"):
        problem.solve(policy=rgu.Monotone(["wait", "go"], increasing="age"))


def test_a_rule_keeps_forced_states_and_the_users_names():
    monotone = rgu.Monotone(["wait", "go"], increasing="state")
    rule = (
        three_states(forced=[0, 1, 0]).certify({0: "wait", 1: "go", 2: "go"}, among=monotone).rule()
    )
    assert rule["go from state"].tolist() == [1]
    rule = three_states(action=[5, 6, 5]).solve(policy=rgu.Tied("action")).rule()
    assert rule.to_dict("list") == {"action": [5, 6], "action_": ["go", "wait"]}


def test_a_family_returns_the_values_it_was_given_and_names_a_better_member():
    family = rgu.Family(lambda state, k: "go" if state < k else "wait", k=[0, np.inf])
    assert three_states().solve(policy=family).parameters == {"k": np.inf}
    found = three_states().certify(lambda state: "wait", among=family)
    assert found.rule().verdict.tolist() == ["returned", "better"] and str(found)


def test_the_smallest_chance_unties_a_policy():
    policy = {0: {"wait": 1 - 1e-13, "go": 1e-13}, 1: "wait", 2: "wait"}
    with pytest.raises(rgu.InputError, match="not among"):
        three_states().certify(policy, among=rgu.Tied([]))


def test_verify_holds_a_result_to_the_class_of_the_model_file():
    problem = rgu.load(CASES / "budget_6x2_r20.toml", kind="tied", by=["state"], subject_to=[])
    other = rgu.Family(lambda state, k: k, k=["a0"])
    found = problem.solve(policy=other)
    assert "other policies" in str(rgu.verify(problem, found))
    assert rgu.verify(problem, found, among=other) and rgu.verify(problem, problem.evaluate(found))
