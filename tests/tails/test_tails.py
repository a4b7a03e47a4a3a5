"""The tails of a total, as users meet them."""

import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from shop import BALL, CVAR, DEMAND, shop, shop_step, solved, solved_shop

import rgu_opt as rgu


def betting(rounds=10):
    """The game of Rigter, Duckworth, Lacerda and Hawes (2022)."""
    return rgu.MDP.from_dynamics(
        lambda money, bet, factor: (min(money + factor * bet, 100), {"cost": 0}),
        initial=5,
        actions=lambda money: range(min(money, 5) + 1),
        noise={1: 0.7, 10: 0.05, -1: 0.25},
        horizon=rounds,
        final=lambda money: {"cost": 100 - money},
    )


def worst_mean(totals, chances, share):
    order = np.argsort(totals)[::-1]
    totals, chances = np.asarray(totals)[order], np.asarray(chances)[order]
    return totals @ np.diff(np.minimum(np.cumsum(chances), share), prepend=0) / share


def all_runs(agent, law=DEMAND, periods=4):
    """The total and the chance of each run of the shop, under a policy that does not randomise."""
    for demands in itertools.product(law, repeat=periods):
        stock, paid, total = 0, None, 0
        agent.reset(stock)
        for demand in demands:
            stock, paid = shop_step(stock, agent.act(stock, paid=paid), demand)
            total += paid["cost"]
        yield total, np.prod([law[own] for own in demands])


@pytest.fixture(scope="module")
def robust():
    return solved_shop()


@pytest.mark.parametrize(
    ("goal", "limits", "ambiguity", "answer"),
    [
        ("cvar(total(cost), 0.1)", [], "none", 93.494520),
        (CVAR, [], "none", 91.337584),
        ("probability(total(cost) > 90)", [], "none", 0.0456749),
        ("total(cost)", [f"{CVAR} <= 95"], "none", 59.375775),
        ("cvar(total(cost), 0.1)", [], BALL, 94.958973),
        (CVAR, [], BALL, 94.149369),
        ("probability(total(cost) > 90)", [], BALL, 0.1166231),
    ],
)
def test_the_betting_game(goal, limits, ambiguity, answer):
    solution = solved(rgu.Problem(betting(), minimize=goal, subject_to=limits, ambiguity=ambiguity))
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(answer, rel=2e-6)


def test_the_agent_reaches_the_value_and_the_law_is_that_of_its_runs():
    solution = solved(rgu.Problem(shop(), minimize=CVAR))
    totals, chances = zip(*all_runs(solution.policy.agent()), strict=True)
    assert worst_mean(totals, chances, 0.2) == pytest.approx(solution.value)
    law, expected = (
        solution.distribution("total(cost)"),
        pd.Series(chances).groupby(list(totals)).sum(),
    )
    assert law.attrs["exact"] and law.total.tolist() == expected.index.tolist()
    assert law.probability.tolist() == pytest.approx(expected.tolist())
    assert solution.measure("total(cost)").nominal == pytest.approx(np.dot(totals, chances))
    assert "remembers the total so far" in str(solution) and "may still be paid" in str(solution)


def test_an_agent_asks_for_a_payment_that_the_states_do_not_show():
    mdp = rgu.MDP.from_dynamics(
        lambda _, bold, draw: (0, {"cost": 10 * draw if bold else 4}),
        initial=0,
        actions=[0, 1],
        noise={0: 0.7, 1: 0.3},
        horizon=3,
    )
    agent = solved(rgu.Problem(mdp, minimize="probability(total(cost) > 10)")).policy.agent()
    for paid, action in (0, 0), (10, 1), (10.5, 1):  # the model does not expect the last
        agent.reset(0)
        assert agent.act(0) == 1
        with pytest.raises(rgu.InputError, match=r"act\(state, paid="):
            agent.act(0)
        assert agent.act(0, paid=paid) == action


def test_the_worst_case_is_attained_in_the_law_and_in_simulation(robust):
    solution = robust[1]
    law = solution.distribution(under="worst")
    assert worst_mean(law.total, law.probability, 0.2) == pytest.approx(solution.value, rel=2e-3)
    totals = rgu.simulate(solution, under="worst", episodes=40_000).totals["cost"]
    assert worst_mean(totals, np.full(len(totals), 1 / len(totals)), 0.2) == pytest.approx(
        solution.value, rel=0.02
    )
    totals, chances = zip(*all_runs(solution.policy.agent()), strict=True)
    assert solution.nominal == pytest.approx(worst_mean(totals, chances, 0.2))
    assert solution.occupancy().occupancy.sum() == pytest.approx(1)
    assert len(solution.worst_kernel())


def test_a_policy_survives_its_file_and_a_pickle(robust, tmp_path):
    problem, solution = robust
    for name in "result.json", "result.npz":
        solution.save(tmp_path / name)
        assert rgu.verify(problem, tmp_path / name)
        assert problem.evaluate(tmp_path / name).value == pytest.approx(solution.value, rel=1e-4)
    assert pickle.loads(pickle.dumps(solution)).nominal == solution.nominal
    plain = rgu.Problem(shop(), minimize="total(cost)")
    scored = plain.certify(solution.policy)
    assert rgu.verify(plain, scored) and scored.value > scored.bound
    assert scored.bound == pytest.approx(plain.solve().value)
    with pytest.raises(rgu.InputError, match="4 steps, and the problem 3"):
        rgu.Problem(shop(horizon=3), minimize=CVAR).evaluate(solution.policy)


def test_replay_tells_the_policy_what_was_paid(robust):
    lines, agent = robust[1].replay([4, 0, 2, 1]), robust[1].policy.agent()
    paid = [None, *lines.cost[:-1]]
    assert [agent.act(s, paid=own) for s, own in zip(lines.state, paid, strict=True)] == list(
        lines.action
    )


def test_decimals_are_what_the_user_meant():
    mdp = rgu.MDP.from_dynamics(
        lambda now, _, draw: (now + 1, {"cost": (0.1, 0.2)[now]}),
        initial=0,
        actions=[0],
        noise={0: 1},
        horizon=2,
    )
    for relation, chance in (">", 0), (">=", 1), ("<", 0), ("<=", 1):
        problem = rgu.Problem(mdp, minimize=f"probability(total(cost) {relation} 0.3)")
        assert solved(problem).value == pytest.approx(chance, abs=1e-9)
    assert solved(rgu.Problem(mdp, minimize="quantile(total(cost), 0.5)")).value == 0.3


def test_low_totals_are_the_tail_of_a_reward():
    cost = solved(rgu.Problem(shop(), minimize=CVAR))
    gain = solved(rgu.Problem(shop(), maximize=rgu.cvar(5 - 2 * rgu.total("cost"), 0.2)))
    assert gain.value == pytest.approx(5 - 2 * cost.value)


def test_a_measure_of_a_plain_policy():
    solution = rgu.Problem(shop(), minimize="total(cost)").solve()
    totals, chances = map(np.array, zip(*all_runs(solution.policy.agent()), strict=True))
    assert solution.measure(CVAR).worst == pytest.approx(worst_mean(totals, chances, 0.2), rel=1e-4)
    assert solution.measure("excess(total(cost), 20)").worst == pytest.approx(
        chances @ np.maximum(totals - 20, 0), rel=1e-4
    )
    chance = solution.measure("probability(total(cost) > 20)")
    assert (chance.best, chance.worst) == pytest.approx([chances[totals > 20].sum()] * 2, rel=1e-4)
    law = solution.distribution()
    assert law.total @ law.probability == pytest.approx(solution.value)


@pytest.mark.parametrize("policies", [None, rgu.Adaptive()])
def test_the_law_of_a_discounted_total_has_its_mean(policies):
    problem = rgu.Problem(
        shop(discount=0.6), minimize="total(cost)", subject_to="total(lost) <= 0.5", ambiguity=BALL
    )
    solution = problem.solve(policy=policies, gap=0.02, time_limit=3)
    law = solution.distribution()
    assert not law.attrs["exact"]
    assert law.total @ law.probability == pytest.approx(solution.nominal, rel=3e-3)


def order_up_to(stock, level):
    return max(level - stock, 0)


def test_a_family_is_held_to_a_limit_on_its_tail():
    plain, levels = rgu.Problem(shop(), minimize="total(cost)"), []
    for level in range(4):
        agent = plain.evaluate(lambda stock, level=level: order_up_to(stock, level)).policy.agent()
        totals, chances = zip(*all_runs(agent), strict=True)
        levels.append((np.dot(totals, chances), worst_mean(totals, chances, 0.2)))
    limit = min(tail for _, tail in levels) + 0.01
    assert min(levels)[1] > limit
    problem = rgu.Problem(shop(), minimize="total(cost)", subject_to=f"{CVAR} <= {limit}")
    solution = solved(problem, policy=rgu.Family(order_up_to, level=range(4)))
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(min(mean for mean, tail in levels if tail <= limit))
    assert solution.price_of_simplicity > 0 and "breaks a limit" in solution.rule().verdict.tolist()
    strict = rgu.Problem(shop(), minimize="total(cost)", subject_to=f"{CVAR} <= {limit - 0.1}")
    assert solved(strict, policy=rgu.Family(order_up_to, level=range(4))).status == "infeasible"
    assert (
        solved(rgu.Problem(shop(), minimize="total(cost)", subject_to=f"{CVAR} <= 5")).status
        == "infeasible"
    )


@pytest.mark.parametrize("risk", ["worst", "mean"])
def test_a_set_of_models(risk):
    laws = [DEMAND, {0: 0.2, 1: 0.3, 2: 0.3, 4: 0.2}]
    mdp = rgu.MDP.from_models([shop(own) for own in laws])
    solution = solved(rgu.Problem(mdp, minimize=CVAR, ambiguity=rgu.Models(risk)))
    levels = [
        worst_mean(*zip(*all_runs(solution.policy.agent(), own), strict=True), 0.2) for own in laws
    ]
    optima, combined = (
        [rgu.Problem(shop(own), minimize=CVAR).solve().value for own in laws],
        {"worst": max, "mean": np.mean}[risk],
    )
    assert solution.value == pytest.approx(combined(levels), rel=1e-4)
    assert solution.bound == pytest.approx(combined(optima), rel=1e-4)
    assert solution.by_model()[CVAR].tolist() == pytest.approx(levels, rel=1e-4)
    assert len(rgu.simulate(solution, under="worst", episodes=50).totals) == 50


def test_shared_parameters_and_a_shared_law():
    rare = rgu.Parameter("rare", 0.05, 0.15)
    solution = solved(rgu.Problem(shop({0: 0.4 - rare, 1: 0.4, 2: 0.2, 4: rare}), minimize=CVAR))
    corner = {0: 0.25, 1: 0.4, 2: 0.2, 4: 0.15}
    assert solution.worst_parameters == pytest.approx({"rare": 0.15})
    assert solution.bound == pytest.approx(
        rgu.Problem(shop(corner), minimize=CVAR).solve().value, rel=1e-4
    )
    level = worst_mean(*zip(*all_runs(solution.policy.agent(), corner), strict=True), 0.2)
    assert level <= solution.value and solution.gap < 0.01
    assert solution.sensitivity()[f"{CVAR}, at high"].tolist() == pytest.approx([level], rel=1e-4)
    shared = solved(rgu.Problem(shop(), minimize=CVAR, ambiguity=rgu.Shared(rgu.L1(0.1))))
    assert shared.gap < 0.01 and shared.value == pytest.approx(solution.value, rel=0.02)


@pytest.mark.parametrize(
    "ambiguity",
    [
        rgu.KL(0.02),
        rgu.KL(0.02, "sa"),
        rgu.L2(0.05),
        rgu.Likelihood(0.02),
        rgu.L1(0.1),
        rgu.L1(0.1, "sa") & rgu.L2(0.05, "sa"),
    ],
    ids=str,
)
def test_a_cvar_of_all_runs_is_the_mean_under_any_set(ambiguity):
    mdp = shop(horizon=2)
    mean = rgu.Problem(mdp, minimize="total(cost)", ambiguity=ambiguity).solve().value
    for goal in "cvar(total(cost), 1)", "excess(total(cost), -1) - 1":
        assert solved(rgu.Problem(mdp, minimize=goal, ambiguity=ambiguity)).value == pytest.approx(
            mean, rel=1e-4
        )
    assert (
        solved(rgu.Problem(mdp, minimize=CVAR, ambiguity=ambiguity), gap=0.01).status == "optimal"
    )


@pytest.mark.parametrize(
    "timing", [{"horizon": 3}, {"horizon": 3, "discount": 0.9}, {"discount": 0.5}], ids=str
)
@pytest.mark.long
def test_substeps_change_nothing(timing):
    def sell(state, demand):
        left, paid = shop_step(state[0], 0, demand)
        return left, paid

    split = rgu.MDP.from_dynamics(
        lambda stock, order: ((stock + order,), {"cost": 2 * order}),
        then=[rgu.Substep(sell, noise=DEMAND)],
        initial=0,
        actions=range(4),
        **timing,
    )
    for goal in CVAR, "probability(total(cost) > 9.05)":
        whole, parts = (
            solved(rgu.Problem(own, minimize=goal), gap=0.003) for own in (shop(**timing), split)
        )
        assert parts.value == pytest.approx(whole.value, rel=0.006)
        law = parts.distribution("total(cost)")
        totals = rgu.simulate(parts, episodes=4000).totals["cost"]
        assert law.total @ law.probability == pytest.approx(totals.mean(), rel=0.03)
        assert len(parts.replay([4, 0, 2])) == 3


def test_a_limit_on_an_event_beside_a_tail():
    problem = rgu.Problem(shop(), minimize=CVAR, subject_to="probability(lost) <= 0.2")
    solution = solved(problem)
    assert solution.status == "optimal" and solution.constraints[0].nominal == pytest.approx(
        0.2, abs=1e-6
    )
    assert rgu.simulate(solution, episodes=20_000).summary.ever["lost"] == pytest.approx(
        0.2, abs=0.01
    )
    assert len(solution.replay([4, 0, 2, 1])) == 4


def test_a_run_that_may_idle_for_ever():
    """Each throw wins 1 and goes on, or ends the run. Waiting is free, and wins nothing."""

    def step(_, action, draw):
        return (
            ("playing", {"won": 0})
            if action == "wait"
            else ("playing" if draw else "over", {"won": draw})
        )

    mdp = rgu.MDP.from_dynamics(
        step,
        initial="playing",
        actions=["wait", "throw"],
        noise={1: 0.8, 0: 0.2},
        terminal=lambda s: s == "over",
        discount=1,
    )
    solution = solved(rgu.Problem(mdp, maximize="cvar(total(won), 0.5)"))
    wins = np.arange(200)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(-worst_mean(-wins, 0.2 * 0.8**wins, 0.5), rel=1e-4)
    chance = solved(rgu.Problem(mdp, maximize="probability(total(won) >= 3)", ambiguity=BALL))
    assert chance.status == "optimal" and chance.value == pytest.approx(0.75**3, rel=1e-4)
    assert solved(rgu.Problem(mdp, minimize="excess(total(won), 1)")).value == pytest.approx(
        0, abs=1e-9
    )


def test_sweeps_give_what_fresh_solves_do():
    problem = rgu.Problem(shop(), minimize=CVAR, ambiguity=BALL)
    points = rgu.sweep(problem, "level", [0.1, 0.5, 1])
    fresh = [
        rgu.Problem(shop(), minimize=f"cvar(total(cost), {own})", ambiguity=BALL).solve().value
        for own in points.level
    ]
    assert points.value.tolist() == pytest.approx(fresh, rel=2e-4)
    limited = rgu.Problem(shop(), minimize="total(cost)", subject_to=f"{CVAR} <= 99")
    best = rgu.Problem(shop(), minimize=CVAR).solve().value
    frontier = rgu.sweep(limited, "limit", [best - 0.1, best + 0.1, 99])
    assert frontier.status.tolist() == ["infeasible", "optimal", "optimal"]
    assert (
        frontier.value[1]
        > frontier.value[2]
        == pytest.approx(rgu.Problem(shop(), minimize="total(cost)").solve().value)
    )


def test_the_report_the_plan_and_the_command_line(robust, tmp_path):
    problem, solution = robust
    assert "budget grid" in str(problem.plan())
    rgu.report(
        problem,
        tmp_path / "page.html",
        solution=solution,
        today=lambda stock: 1,
        frontier=False,
        time_limit=20,
    )
    assert "How bad a bad run is" in (tmp_path / "page.html").read_text()
    axes = rgu.plot.distribution(solution).axes[0]
    assert (
        axes.lines[0].get_xdata()[0]
        == solution.distribution(under="worst").query("cumulative >= 0.8").total.iloc[0]
    )
    shop(discount=0.5).to_table(table := tmp_path / "shop.csv")
    flags = [
        "--horizon",
        "4",
        "--initial",
        "0",
        "--minimize",
        CVAR,
        "--set",
        "l1",
        "--radius",
        "0.1",
        "--rectangular",
        "sa",
    ]
    for command in (
        ["solve", table, *flags, "--json", tmp_path / "r.json"],
        ["verify", table, tmp_path / "r.json"],
    ):
        subprocess.run([sys.executable, "-m", "rgu_opt", *command], check=True, capture_output=True)
    assert json.loads((tmp_path / "r.json").read_text())["value"] == pytest.approx(
        solution.value, rel=1e-4
    )


def test_a_function_of_the_expected_total_says_so():
    assert "write excess(" in " ".join(
        str(rgu.Problem(shop(), minimize="pos(total(cost) - 50)").solve()).split()
    )
    with pytest.raises(rgu.InputError, match="no variance") as caught:
        rgu.Problem(shop(), minimize="total(lost) - square(total(cost))")
    assert "maximize" not in str(caught.value)
