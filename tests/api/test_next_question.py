"""Occupancies, measures, comparisons, agents, and how a policy is shown."""

import io
import re

import gymnasium
import numpy as np
import pandas as pd
import pytest
from support import ROOT, occupancy, random_mdp, random_policy, vertex_kernels
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.api.mdp import model_of
from rgu_opt.cli.main import app

PUMP = ROOT / "models/maintenance"


def scored(seed=0):
    mdp = random_mdp(seed, 3, 2, 2)
    problem = rgu.Problem(
        mdp,
        minimize="total(cost)",
        subject_to={"risk": "total(risk) <= 9"},
        ambiguity=rgu.L1(0.2, "sa"),
    )
    solution = problem.evaluate(random_policy(mdp, seed))
    model = model_of(mdp)
    return problem, solution, model, solution.policy.to_array()[model.row_state, model.row_action]


@pytest.mark.parametrize("seed", range(3))
def test_measures_against_every_vertex(seed):
    problem, solution, model, policy = scored(seed)
    kernels = [model.probability, *vertex_kernels(problem.mdp, problem.ambiguity)]
    rows = [occupancy(model, policy, kernel) for kernel in kernels]
    cost, risk = (np.array(rows) @ model.signals[name].values for name in ("cost", "risk"))
    for text, levels in (
        ("per_step(risk) - 1", risk - 1),
        ("total(risk) / total(cost)", risk / cost),
    ):
        found = solution.measure(text)
        assert (found.nominal, found.worst, found.best) == pytest.approx(
            (levels[0], max(levels), min(levels))
        )
    assert solution.measure(-rgu.per_step("risk")).worst == pytest.approx(-max(risk))
    assert solution.measure("per_step(risk)", "maximize").worst == pytest.approx(min(risk))
    entropy = [-(x := np.bincount(model.row_state, own)) @ np.log(x) for own in rows]
    found = solution.measure("state_entropy()")
    assert (found.nominal, found.worst, found.best) == (
        pytest.approx(entropy[0]),
        pytest.approx(min(entropy), rel=1e-4),
        None,
    )
    mixed = solution.measure("state_entropy() + square(per_step(cost))")
    assert (mixed.nominal, mixed.worst) == (pytest.approx(entropy[0] + cost[0] ** 2), None)


def test_the_occupancy_under_each_kernel():
    _, solution, model, policy = scored()
    assert solution.occupancy().occupancy.tolist() == pytest.approx(
        occupancy(model, policy, model.probability)
    )
    for under, name, level in (
        ("worst", "cost", solution.value),
        ("risk", "risk", solution.constraints[0].worst_case),
    ):
        assert solution.occupancy(under).occupancy @ model.signals[
            name
        ].values / 0.2 == pytest.approx(level)


def remembering():
    """Once it has failed, the pump may as well run hot."""
    mdp = rgu.MDP.from_table(PUMP / "pump.csv", horizon=6, initial="new")
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to="probability(downtime) <= 0.1")
    return problem, problem.solve()


def test_a_policy_keeps_what_it_knows_of_events():
    _, solution = remembering()
    assert solution.measure("total(cost)").nominal == pytest.approx(solution.nominal)
    assert solution.measure("probability(downtime)").worst == pytest.approx(0.1)
    both = solution.measure("total(cost) + probability(cost)")
    assert both.nominal == pytest.approx(
        solution.nominal + solution.measure("probability(cost)").nominal
    )
    visits = solution.occupancy()
    assert visits.groupby("period").occupancy.sum().tolist() == pytest.approx([1 / 6] * 6)


def test_an_agent_earns_the_policys_value():
    problem, solution = remembering()
    rows = {
        key: own.to_dict("records")
        for key, own in problem.mdp.to_table().groupby(["state", "action"])
    }
    agent, random, totals = (
        solution.policy.agent(seed=1),
        np.random.default_rng(0),
        np.zeros((4000, 2)),
    )
    for total in totals:
        agent.reset(state := "new")
        for _ in range(6):
            lines = rows[state, agent.act(state)]
            line = lines[random.choice(len(lines), p=[own["probability"] for own in lines])]
            state, total[:] = (
                line["next_state"],
                (total[0] + line["cost"], total[1] or line["downtime"] > 0),
            )
    errors = (totals.mean(axis=0) - [solution.value, 0.1]) / totals.std(axis=0) * len(totals) ** 0.5
    assert (np.abs(errors) < 3).all()
    with pytest.raises(rgu.InputError, match="periods are over"):
        agent.act("new")


def test_an_agent_asks_for_an_event_that_the_states_do_not_show():
    lines = [("s", a, "s", 0.5, hit, cost) for a, cost in (("x", 0), ("y", 1)) for hit in (0, 1)]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "hit", "cost"]
    )
    mdp = rgu.MDP.from_table(table, discount=0.9, initial="s")
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to="probability(hit) <= 1")
    agent = problem.evaluate({"s": "x", "s (after hit)": "y"}).policy.agent()
    agent.reset("s")
    assert [agent.act("s"), agent.act("s", []), agent.act("s", ["hit"]), agent.act("s")] == [
        *"xxyy"
    ]
    agent.reset("s")
    agent.act("s")
    with pytest.raises(rgu.InputError, match="events="):
        agent.act("s")


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_gymnasium_policies_in_the_environments_shape(name):
    environment = gymnasium.make(name)
    problem = rgu.Problem(
        rgu.MDP.from_gymnasium(environment, discount=0.9), maximize="total(reward)"
    )
    solution, count = problem.solve(), environment.observation_space.n
    table = solution.policy.to_array()[:count, :4]
    numbers = table.argmax(axis=1)
    for form in (table, numbers, numbers.reshape(4, -1), lambda state: numbers[state]):
        assert problem.evaluate(form).value == pytest.approx(solution.value)
    agent, (state, _) = solution.policy.agent(), environment.reset(seed=0)
    agent.reset(state)
    environment.step(action := agent.act(state))
    assert action == numbers[state]


def test_compare():
    lines = [
        ("s", action, "s", 1, *amounts)
        for action, amounts in zip("abc", [(1, 10), (2, 40), (3, 5)], strict=True)
    ]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "qaly", "cost"]
    )
    mdp, policies = (
        rgu.MDP.from_table(table, discount=0.5, initial="s"),
        {a: {"s": a} for a in "abc"},
    )
    limited = rgu.Problem(mdp, maximize="total(qaly)", subject_to="total(cost) <= 50").compare(
        policies
    )
    assert limited["total(qaly), worst increment"].tolist() == pytest.approx([0, 2, 4])
    assert limited.feasible.tolist() == [True, False, True]
    cheapest = rgu.Problem(mdp, minimize="total(cost) - 0.001 * total(qaly)").compare(
        policies, "total(qaly)"
    )
    assert limited["total(cost) per unit gained in total(qaly)"].tolist() == pytest.approx(
        [np.nan, 30, np.nan], nan_ok=True
    )
    assert cheapest.iloc[1, -1] == pytest.approx(30 - 0.001)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, *flags):
        result = CliRunner().invoke(
            app, [command, str(PUMP / "pump.toml"), *flags], catch_exceptions=False
        )
        assert result.exit_code in (0, 1), result.output
        return result.stdout

    shown = run(
        "solve",
        "--measure",
        "per_step(downtime)",
        "--occupancy",
        "x.csv",
        "--save-policy",
        "p.csv",
        "--under",
        "worst",
    )
    assert re.search(r"per_step\(downtime\): nominal 0\.\d+, worst 0\.14, best 0\.\d+", shown)
    assert pd.read_csv("x.csv").occupancy.sum() == pytest.approx(1)
    shown = run(
        "compare", "--policy", f"today={PUMP / 'today.csv'}", "--policy", "p.csv", "--out", "c.csv"
    )
    assert "per unit gained" in shown and pd.read_csv("c.csv").policy.tolist() == ["today", "p"]
    run("report", "--no-frontier", "--compare", "mine=p.csv", "--measure", "per_step(cost)")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Change in per_step(cost)" in page and "mine" in page
    assert "Raise the limit" in run("sweep", "--over", "limit", "--values", "0.01", "--jobs", "1")
    assert "kl_to('target" in run(
        "solve", "--minimize", "kl_to('x.csv', smoothing=0.01)", "--set", "none"
    )


def test_the_advised_limit_is_feasible():
    advice = str(rgu.load(PUMP / "pump.toml", subject_to="total(downtime) <= 0.01").solve())
    (limit,) = re.findall(r"to ([\d.]+) or more, and a policy meets it", advice)
    for share, status in (1, "optimal"), (0.99, "infeasible"):
        problem = rgu.load(
            PUMP / "pump.toml", subject_to=f"total(downtime) <= {share * float(limit)}"
        )
        assert problem.solve(gap=0.01).status == status


@pytest.mark.parametrize("horizon", [None, 3])
def test_kl_to_a_policy_or_its_occupancy(horizon):
    mdp = rgu.MDP.from_table(
        random_mdp(0).to_table(), discount=0.8, initial="uniform", horizon=horizon
    )
    policy = random_policy(mdp, 1)
    shown = rgu.Problem(mdp, minimize="total(cost)").evaluate(policy)
    table = shown.occupancy()
    array = table.pivot_table("occupancy", "state", "action", "sum").fillna(0).to_numpy()
    hashes = set()
    for target in (policy, shown.policy, shown, table, array, policy.__getitem__):
        target = (lambda state: policy[str(state)]) if callable(target) else target
        problem = rgu.Problem(mdp, minimize=rgu.pos(rgu.kl_to(target)))
        assert problem.evaluate(policy).value == pytest.approx(0, abs=1e-9)
        hashes.add(problem.evaluate(policy).model_hash)
    other = rgu.Problem(mdp, minimize=rgu.pos(rgu.kl_to(random_policy(mdp, 2)))).evaluate(policy)
    assert other.value > 1e-3 and other.model_hash not in hashes
    with pytest.warns(rgu.ModelWarning, match="spread evenly"):
        imitating = rgu.Problem(mdp, minimize=rgu.kl_to(lambda _: 0))
    assert imitating.solve().policy.to_array()[..., 0].min() > 0.999


def stock(**settings):
    def step(state, order, demand):
        left = max(state[0] - demand, 0)
        return (min(left + state[1], 8), order, demand % 2), {
            "cost": left + 5 * max(demand - state[0], 0)
        }

    mdp = rgu.MDP.from_dynamics(
        step,
        initial=(2, 0, 0),
        actions=range(5),
        noise={1: 0.5, 2: 0.5},
        fields=["stock", "due", "odd"],
        **({"discount": 0.9} | settings),
    )
    return rgu.Problem(mdp, minimize="total(cost)")


def test_pivot():
    problem = stock()
    policy = problem.evaluate(lambda state: max(4 - state[0] - state[1] + state[2], 0) % 5).policy
    grid = policy.pivot("stock", "due", odd=0)
    assert (grid.loc[1, 2], grid.loc[3, 0], grid.index.name, grid.columns.name) == (
        1,
        1,
        "stock",
        "due",
    )
    with pytest.raises(rgu.InputError, match="depends on odd too"):
        policy.pivot("stock", "due")
    with pytest.raises(rgu.InputError, match="Did you mean 'stock'"):
        policy.pivot("stok", "due")


@pytest.mark.parametrize("horizon", [None, 12])
def test_a_large_policy_is_shown_in_short(horizon, tmp_path):
    solution = (problem := stock(horizon=horizon)).solve()
    assert "The action by stock and" in str(solution) and len(str(solution).splitlines()) < 60
    assert "never reached" in str(solution) and "The action by" in solution._repr_html_()
    for figure in (rgu.plot.policy(solution), rgu.plot.policy(solution, "due", "odd", stock=2)):
        figure.savefig(io.BytesIO())
        assert figure.axes[0].images
    rgu.report(problem, tmp_path / "page.html", solution=solution)
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<tr>") < 70
    plain = str(rgu.Problem(random_mdp(0, 300), minimize="total(cost)").solve())
    assert "Share of the decisions" in plain and len(plain.splitlines()) < 45


def test_fields_of_a_table(tmp_path):
    (tmp_path / "states.csv").write_text(
        "state,wear,kind\nnew,0,a\nused,1,a\nworn,2,b\nfailed,,b\n"
    )
    problem = rgu.load(PUMP / "pump.toml", fields=str(tmp_path / "states.csv"))
    assert problem.mdp.fields.loc["worn"].tolist() == [2, "b"]
    policy = problem.evaluate(lambda state: problem.mdp.actions_at(state)[state.kind == "b"]).policy
    assert policy.pivot("wear").action.tolist() == [
        problem.mdp.actions_at(s)[s == "worn"] for s in ("new", "used", "worn")
    ]


def test_slight_randomisation_is_dropped():
    lines = [("s", "cheap", "s", 1, 1, 1), ("s", "safe", "s", 1, 2, 0)]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "cost", "risk"]
    )
    mdp = rgu.MDP.from_table(table, discount=0.5, initial="s")
    problem = rgu.Problem(mdp, minimize="per_step(cost)", subject_to="per_step(risk) <= 1e-5")
    rough, fine = problem.solve(), problem.solve(gap=1e-7)
    assert (rough.status, rough.policy["s"]) == ("optimal", {"safe": 1}) and rgu.verify(
        problem, rough
    )
    assert fine.policy["s"]["cheap"] == pytest.approx(1e-5)


def test_the_nominal_model_of_a_table_with_scenarios():
    mdp = random_mdp(0, kind="scenarios")
    robust, nominal = (
        rgu.Problem(mdp, minimize="total(cost)", ambiguity=own) for own in (None, "none")
    )
    solution = nominal.solve()
    assert nominal.ambiguity is None and robust.ambiguity == rgu.Scenarios()
    assert solution.value == pytest.approx(robust.evaluate(solution).nominal)
