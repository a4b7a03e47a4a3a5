"""Every feature under every criterion, against programs that share no code with the solvers."""

import pickle
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory
from support import POLYHEDRAL, SETS, definition, random_table, solved

import rgu_opt as rgu
from rgu_opt.api.mdp import model_of
from rgu_opt.api.solution import result_of

CRITERIA = {
    "horizon": {"horizon": 4},
    "discounted horizon": {"horizon": 4, "discount": 0.7},
    "total": {"discount": 1, "terminal": ["end"]},
    "average": {"discount": 1},
}
each_criterion = pytest.mark.parametrize("criterion", CRITERIA)


def mdp_under(criterion, seed=0, kind="", states=3):
    """Every row can reach every state, so that all policies end, or have one recurrent class."""
    table = random_table(seed, states + 1, 2, states + 1, kind=kind)
    table["harm"] = 1.0 * (table.next_state == 1)
    table["probability"] = 0.3 * table.probability + 0.7 / (states + 1)
    if kind == "interval":
        table["lower"], table["upper"] = 0.7 * table.probability, table.probability + 0.1
    if criterion == "total":
        table = table[table.state < states].replace({"next_state": {states: "end"}})
    return rgu.MDP.from_table(table, initial=0, **CRITERIA[criterion])


def term(criterion, signal):
    return f"{'per_step' if criterion == 'average' else 'total'}({signal})"


def robust_step(model, ambiguity):
    """One Bellman step, as a conic program for each state."""
    values, programs = cp.Parameter(model.state_count), {}
    for state in np.flatnonzero(~model.terminal):
        own, start = model.entries_of(state), model.local_start(state)
        p, least = cp.Variable(start[-1]), cp.Variable()
        gain = model.entry_signal("fee")[own] + model.discount * values[model.successor[own]]
        rows = [p[a:b] @ gain[a:b] >= least for a, b in pairwise(start)]
        programs[state] = cp.Problem(
            cp.Maximize(least), rows + definition(ambiguity, model, state, p)
        )

    def step(ahead):
        values.value, found = ahead, np.zeros(model.state_count)
        for state, program in programs.items():
            found[state] = program.solve(solver=cp.CLARABEL)
        return found

    return step


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("criterion", ["discounted horizon", "total", "average"])
def test_every_set_against_value_iteration(criterion, name):
    mdp = mdp_under(criterion, 1, name, 2)
    problem = rgu.Problem(mdp, minimize=term(criterion, "fee"), ambiguity=SETS[name])
    solution, model = problem.solve(), model_of(mdp)
    step, values = robust_step(model, SETS[name]), np.zeros(model.state_count)
    for _ in range(mdp.horizon or {"total": 120, "average": 15}[criterion]):
        before, values = values, step(values)
        if np.abs(values - before).max() < 1e-6:
            break
    expected = (values - before * (criterion == "average")) @ model.initial
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(expected, rel=2e-4)
    assert rgu.verify(problem, solution)
    assert bool(rgu.verify(problem, solution, exact=True)) == (name in POLYHEDRAL)


def nominal_flows(mdp):
    """The occupancy by row, pooled over periods; the weight of a total; and the constraints."""
    model = model_of(mdp)
    leaves = 1.0 * (model.row_state == np.arange(model.state_count)[:, None])
    arrives = np.zeros(leaves.shape)
    np.add.at(arrives, (model.successor, model.entry_row), model.probability)
    x = cp.Variable((mdp.horizon or 1, model.row_count), nonneg=True)
    if mdp.horizon:
        weights = model.discount ** np.arange(mdp.horizon)
        flows = [leaves @ x[0] == model.initial, leaves @ x[1:].T == arrives @ x[:-1].T]
        return weights @ x / weights.sum(), weights.sum(), flows, leaves
    net = (leaves - arrives) @ x[0]
    if mdp.terminal:
        return x[0], 1, [(net - model.initial)[~model.terminal] == 0], leaves
    return x[0], 1, [net == 0, cp.sum(x) == 1], leaves


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("goal", ["square", "maximum", "ratio", "entropy", "kl_to", "Convex"])
@each_criterion
def test_convex_utilities_against_a_conic_program(criterion, goal, seed):
    mdp = mdp_under(criterion, seed)
    (x, weight, flows, leaves), signals = nominal_flows(mdp), model_of(mdp).signals
    cost, risk = (weight * signals[name].values @ x for name in ("cost", "risk"))
    COST, RISK = term(criterion, "cost"), term(criterion, "risk")
    limits, own = [], rgu.Convex.from_cvxpy(cp.sum_squares, over="states", separable=True)
    objective, expected = {
        "square": (f"square({COST} - 0.3) + {RISK}", cp.square(cost - 0.3) + risk),
        "maximum": (f"maximum({COST}, {RISK})", cp.maximum(cost, risk)),
        "ratio": (RISK, risk),
        "entropy": (f"{COST} - 5 * state_entropy()", cost - 5 * cp.sum(cp.entr(leaves @ x))),
        "kl_to": ("kl_to(target)", cp.sum(cp.rel_entr(x, signals["target"].values))),
        "Convex": (own, cp.sum_squares(leaves @ x)),
    }[goal]
    if criterion == "total" and goal in ("entropy", "kl_to", "Convex"):
        with pytest.raises(rgu.InputError, match="do not mix"):
            rgu.Problem(mdp, minimize=objective, subject_to=f"{RISK} <= 9")
        return
    if goal == "ratio":
        solved(cp.Minimize(risk), flows)
        unconstrained = float(cost.value / risk.value)
        solved(cp.Minimize(cost - unconstrained * risk), flows)
        level = (unconstrained + float(cost.value / risk.value)) / 2 + 1e-4
        limits, flows = [f"{COST} / {RISK} <= {level}"], [*flows, cost <= level * risk]
    problem = rgu.Problem(mdp, minimize=objective, subject_to=limits)
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(solved(cp.Minimize(expected), flows), rel=2e-4)
    assert not rgu.verify(problem, solution).failed
    if limits:
        assert solution.constraints[0].worst_case == pytest.approx(
            cost.value / risk.value, rel=1e-3
        )


def budgeted(criterion, ambiguity, seed=3, states=3):
    """A robust limit that binds."""
    mdp, cost, risk = (
        mdp_under(criterion, seed, "", states),
        term(criterion, "cost"),
        term(criterion, "risk"),
    )
    safest = rgu.Problem(mdp, minimize=risk, ambiguity=ambiguity)
    cheapest = rgu.Problem(mdp, minimize=cost, ambiguity=ambiguity).solve().policy
    limit = (safest.solve().value + safest.evaluate(cheapest).value) / 2
    return rgu.Problem(
        mdp, minimize=cost, subject_to={"risk": f"{risk} <= {limit}"}, ambiguity=ambiguity
    )


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("criterion", ["horizon", "total", "average"])
@pytest.mark.long
def test_the_global_solver_against_scip(criterion, deterministic):
    problem = budgeted(criterion, rgu.L1(0.2), states=2)
    ours = problem.solve(gap=1e-3, deterministic=deterministic)
    assert ours.status == "optimal" and rgu.verify(problem, ours, exact=True)
    pytest.importorskip("pyscipopt")
    theirs = problem.solve(method="pyomo", gap=2e-2, time_limit=1, deterministic=deterministic)
    assert theirs.bound is None or theirs.bound <= ours.value + 1e-6
    exported = problem.to_pyomo(deterministic=deterministic)
    weights = result_of(ours).outcome.best.policy
    for variable, weight in zip(exported.policy.values(), weights, strict=True):
        variable.fix(float(weight))
    SolverFactory("highs").solve(exported)
    assert exported.level["objective"].value == pytest.approx(ours.value, rel=1e-6)


@pytest.mark.parametrize(
    "objective", ["-state_entropy()", "per_step(cost) - 0.3 * policy_entropy()"]
)
@pytest.mark.parametrize("criterion", ["discounted horizon", "average"])
def test_a_robust_entropy_is_no_better_than_the_nominal_one(criterion, objective):
    mdp = mdp_under(criterion, 2, "", 2)
    problem = rgu.Problem(mdp, minimize=objective, ambiguity=rgu.L1(0.1))
    solution, nominal = problem.solve(gap=0.05, time_limit=5), rgu.Problem(mdp, minimize=objective)
    assert nominal.solve().bound <= solution.nominal <= solution.attained <= solution.value
    assert solution.nominal == pytest.approx(nominal.evaluate(solution.policy).value, rel=1e-6)
    assert solution.bound <= solution.attained and rgu.verify(problem, solution)


@each_criterion
def test_certify_finds_a_better_policy(criterion):
    mdp = mdp_under(criterion)
    problem = rgu.Problem(mdp, minimize=term(criterion, "cost"), ambiguity=rgu.L1(0.2))
    best = problem.solve()
    found = problem.certify(
        {state: dict.fromkeys(own := mdp.actions_at(state), 1 / len(own)) for state in mdp.states}
    )
    assert found.status == "feasible" and found.value > best.value
    assert (found.bound, found.better.value) == pytest.approx((best.bound, best.value))
    assert rgu.verify(problem, found)
    assert problem.certify(best.policy).status == "optimal"


@each_criterion
def test_the_studies(criterion, tmp_path):
    problem = budgeted(criterion, rgu.L1(0.1))
    solution = pickle.loads(pickle.dumps(problem.solve(gap=0.02)))
    assert rgu.verify(pickle.loads(pickle.dumps(problem)), solution)
    sampled = rgu.simulate(
        solution,
        under="risk",
        episodes=400 if criterion == "average" else 20_000,
        horizon=problem.mdp.horizon or 500,
    )
    level = sampled.summary.loc["risk", "per_step" if criterion == "average" else "mean"]
    assert level == pytest.approx(solution.constraints[0].attained, rel=0.02)
    points = rgu.sweep(problem, "radius", [0, 0.1], jobs=1, gap=0.02)
    assert points.value[0] <= points.value[1] == pytest.approx(solution.value, rel=0.03)
    holds, breaks = rgu.breaking_radius(problem, solution.policy).iloc[0][
        ["holds_up_to", "breaks_at"]
    ]
    assert 0.099 <= holds < breaks
    rgu.report(problem, tmp_path / "page.html", solution=solution, frontier=points)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    words = page + str(solution) + str(sampled) + solution._repr_html_()
    assert ("discounted" in words.lower()) == (criterion == "discounted horizon")
    assert len(solution.worst_kernel("risk")) > 0


def test_a_sweep_over_the_horizon():
    table = pd.DataFrame(
        {"state": "a", "action": "x", "next_state": ["a", "b"], "probability": 0.5}
    )
    mdp = rgu.MDP.from_table(table.assign(out=[0, 1]), horizon=9, terminal="b", initial="a")
    points = rgu.sweep(rgu.Problem(mdp, maximize="probability(out)"), "horizon", [1, 2, 3], jobs=1)
    assert points.value.tolist() == pytest.approx([0.5, 0.75, 0.875])


def loop(**settings):
    """Wait at no cost, or toss a coin between a prize and a trap. Only the prize is terminal."""
    lines = [
        ("home", "wait", "home", 1, 0, 0, 0),
        ("home", "toss", "won", 0.5, 1, 1, 0),
        ("home", "toss", "trap", 0.5, 1, 0, 0),
        ("trap", "stay", "trap", 1, 0, 0, 1),
    ]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "cost", "win", "pain"]
    )
    return rgu.MDP.from_table(
        table, **({"discount": 1, "initial": "home", "terminal": "won"} | settings)
    )


def test_the_policy_does_not_circle_among_equally_good_actions():
    solution = rgu.Problem(loop(), maximize="probability(win)").solve()
    assert (solution.policy["home"], solution.value) == ({"toss": 1}, pytest.approx(0.5))


def test_idling_is_allowed_and_is_said():
    solution = rgu.Problem(loop(), minimize="total(cost)").solve()
    assert (solution.status, solution.value) == ("optimal", pytest.approx(0))
    assert "never end" in str(solution)


def test_a_chance_beside_a_discounted_objective_is_not_discounted():
    lines = [("a", "x", "a", 0.9, 1, 0), ("a", "x", "b", 0.1, 1, 1), ("a", "y", "b", 1, 3, 0)]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "cost", "fall"]
    )
    mdp = rgu.MDP.from_table(table, discount=0.5, initial="a", terminal="b")
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to="probability(fall) <= 0.5")
    solution = problem.solve()
    x = 10 / 11  # 0.1 x / (1 - 0.9 x) = 0.5
    assert solution.value == pytest.approx((x + 3 * (1 - x)) / (1 - 0.45 * x), rel=1e-4)
    assert solution.bound <= solution.value and rgu.verify(problem, solution)


def test_the_average_of_a_periodic_chain():
    mdp = rgu.MDP.from_arrays(
        np.roll(np.eye(3), 1, 1)[:, None], {"c": [1, 2, 6]}, discount=1, initial=0
    )
    solution = rgu.Problem(mdp, minimize="per_step(c)").solve()
    assert (solution.status, solution.value) == ("optimal", pytest.approx(3))


@pytest.mark.parametrize(
    ("settings", "goal", "message"),
    [
        ({}, {"maximize": "total(pain)"}, "may be infinite.*'trap' -stay-> 'trap'"),
        ({}, {"minimize": "total(cost) + per_step(pain)"}, "do not mix"),
        ({}, {"minimize": "per_step(cost)", "subject_to": "probability(win) >= 0.1"}, "do not mix"),
        ({}, {"minimize": "total(cost, discount=0.9)"}, "needs a horizon"),
        ({"discount": 0.9}, {"minimize": "total(cost) - probability(win)"}, "one expression"),
        ({}, {"minimize": "total(cost) / total(win)"}, "can only be limited"),
        (
            {},
            {"minimize": "total(cost)", "subject_to": "total(win) / -total(cost) <= 1"},
            "negative",
        ),
    ],
)
def test_refusals(settings, goal, message):
    with pytest.raises(rgu.InputError, match=message):
        rgu.Problem(loop(**settings), **goal).solve()


@pytest.mark.parametrize(("chance", "tolerance"), [(0.5, None), (1e-12, None), (1e-3, 1e-3)])
def test_a_ratios_tolerance_does_not_grow_as_its_divisor_shrinks(chance, tolerance):
    lines = [("s", "cheap", "hit", chance, 0, 1, 1), ("s", "safe", "hit", chance, 1, 0, 1)]
    lines += [("s", "cheap", "end", 1 - chance, 0, 0, 0), ("s", "safe", "end", 1 - chance, 1, 0, 0)]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "c", "death", "crash"]
    )
    mdp = rgu.MDP.from_table(table, discount=1, initial="s", terminal=["hit", "end"])
    limit = "probability(death) / probability(crash) <= 0.1"
    problem = rgu.Problem(mdp, minimize="total(c)", subject_to=limit, tolerance=tolerance)
    solution = problem.solve(time_limit=2)
    assert solution.policy["s"].get("cheap", 0) <= solution.constraints[0].worst_case <= 0.1011
    assert solution.bound <= 0.9 and rgu.verify(problem, solution, exact=True)
    assert not problem.evaluate({"s": "cheap"}).constraints[0].satisfied


@pytest.mark.parametrize("horizon", [1, 2, 3])
@pytest.mark.parametrize("year", [0, 1])
def test_the_last_state_is_judged_in_its_own_period(horizon, year):
    moves = pd.DataFrame(
        {"state": [*"stu"], "action": "a", "next_state": [*"tuu"], "probability": 1}
    )
    marks = [
        (state, now, float((state, now) == ("t", year))) for state in "stu" for now in range(3)
    ]
    signals = pd.DataFrame(marks, columns=["state", "year", "e"])
    mdp = rgu.MDP.from_table(moves, horizon=horizon, period="year", signals=signals, initial="s")
    assert rgu.Problem(mdp, minimize="probability(e)").solve().value == pytest.approx(year)


def test_a_nonlinear_total_that_is_always_infinite():
    problem = rgu.Problem(
        loop(initial="trap"), minimize="square(total(pain))", ambiguity=rgu.L1(0.1)
    )
    with pytest.raises(rgu.InputError, match="may be infinite"):
        problem.solve(time_limit=30)
