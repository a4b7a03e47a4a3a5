"""Models in continuous time, from functions, tables and model checkers' files."""

import math
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.cli.main import app


def queue(arrive=1.0, room=4, **options):
    def events(jobs, speed):
        yield arrive, min(jobs + 1, room), {"lost": int(jobs == room)}
        if jobs:
            yield speed, jobs - 1, {"served": 1}

    def flows(jobs, speed):
        return {"cost": jobs + 0.4 * speed}

    return rgu.MDP.from_rates(events, initial=0, actions=[1, 3], flows=flows, **options)


def generator(speeds, arrive=1.0):
    rates = np.diag(np.full(len(speeds) - 1, arrive), 1) + np.diag(speeds[1:], -1)
    return rates - np.diag(rates.sum(axis=1))


def stationary(rates):
    return expm(rates * 500)[0]


def erlang(load, servers):
    return (
        load**servers
        / math.factorial(servers)
        / sum(load**k / math.factorial(k) for k in range(servers + 1))
    )


def test_a_randomised_policy_mixes_the_rates():
    problem = rgu.Problem(queue(), minimize="per_time(cost)")
    solution, shares = (
        problem.evaluate(lambda _: {1: 0.25, 3: 0.75}),
        stationary(generator(np.full(5, 2.5))),
    )
    assert solution.value == pytest.approx(shares @ np.arange(5) + 1, rel=1e-6)
    assert solution.measure("per_time(lost)").nominal == pytest.approx(shares[-1], rel=1e-6)
    assert rgu.verify(problem, solution)


def test_a_discount_rate_matches_the_integral_of_the_matrix_exponential():
    solution = rgu.Problem(queue(discount_rate=0.5), maximize="total(served)").solve()
    rates, times = generator(np.full(5, 3.0)), np.linspace(0, 40, 4001)
    flow = [math.exp(-0.5 * t) * 3 * (1 - expm(rates * t)[0, 0]) for t in times]
    assert solution.value == pytest.approx(
        np.diff(times) @ (np.add(flow[1:], flow[:-1]) / 2), rel=1e-4
    )
    runs = rgu.simulate(solution, episodes=4000).summary.loc["served"]
    assert abs(runs["mean"] - solution.value) < 4 * runs.standard_error


def test_the_makespan_of_the_benchmark_set():
    def actions(left):
        waiting = [rate for rate, count in enumerate(left, 1) for _ in range(count)]
        return sorted(set(combinations(waiting, min(2, len(waiting)))))

    def events(left, running):
        return [(rate, tuple(n - (k == rate) for k, n in enumerate(left, 1))) for rate in running]

    mdp = rgu.MDP.from_rates(
        events,
        initial={(1, 2, 2): 1},
        actions=actions,
        flows=lambda *_: {"time": 1},
        terminal=lambda left: not any(left),
    )
    solution = rgu.Problem(mdp, minimize="total(time)").solve()
    assert solution.value == pytest.approx(1.6, rel=1e-6)
    runs = rgu.simulate(solution, episodes=4000)
    assert runs.ended == 1 and runs.summary["mean"]["time"] == pytest.approx(1.6, abs=0.05)


def test_a_chance_is_that_of_the_first_event():
    mdp = rgu.MDP.from_rates(
        lambda *_: [(2, "fixed"), (0.5, "lost", {"gone": 1})],
        initial="broken",
        actions=["try"],
        terminal=["fixed", "lost"],
        flows=lambda *_: {"time": 1},
    )
    assert rgu.Problem(mdp, minimize="probability(gone)").solve().value == pytest.approx(0.2)


def test_a_limit_and_a_class_work_per_unit_of_time():
    problem = rgu.Problem(
        queue(fields=["jobs"]), minimize="per_time(cost)", subject_to=["per_time(lost) <= 0.01"]
    )
    solution = problem.solve(policy=rgu.Monotone([1, 3], increasing=["jobs"]))
    speeds = np.array(
        [max(own, key=own.get) for own in map(solution.policy.to_dict().get, range(5))], float
    )
    shares = stationary(generator(speeds))
    assert shares[-1] <= 0.01 and rgu.verify(problem, solution)
    assert solution.value == pytest.approx(shares @ (np.arange(5) + 0.4 * speeds), rel=1e-6)
    assert rgu.simulate(solution, episodes=200).summary.per_time["cost"] == pytest.approx(
        solution.value, rel=0.03
    )


def test_the_worst_rates_of_a_loss_system_give_erlangs_formula():
    arrive, leave = rgu.Parameter("arrive", 4, 5), rgu.Parameter("leave", 0.9, 1.1)
    mdp = rgu.MDP.from_rates(
        lambda busy, _: [(arrive, min(busy + 1, 6)), (busy * leave, max(busy - 1, 0))],
        initial=0,
        actions=["admit"],
        flows=lambda busy, _: {"full": busy == 6},
    )
    problem = rgu.Problem(mdp, minimize="per_time(full)")
    solution = pickle.loads(pickle.dumps(problem)).solve()
    assert solution.value == pytest.approx(erlang(5 / 0.9, 6), rel=1e-4)
    assert solution.worst_parameters == pytest.approx({"arrive": 5, "leave": 0.9})
    assert rgu.verify(problem, solution)
    ends = solution.sensitivity().loc["arrive"]
    assert list(ends) == pytest.approx([4, 5, erlang(4, 6), erlang(5, 6)])
    loose = problem.rectangular()
    assert rgu.verify(loose, found := loose.solve()) and found.value >= solution.bound - 1e-9
    runs = rgu.simulate(solution, under="worst", episodes=200)
    assert runs.summary.per_time["full"] == pytest.approx(solution.value, rel=0.05)


def test_models_with_other_rates_stack():
    mdp = rgu.MDP.from_models([queue(1.0), queue(2.5)])
    found = rgu.Problem(mdp, minimize="per_time(lost)", ambiguity=rgu.Models()).evaluate(
        lambda _: 3
    )
    assert found.value == pytest.approx(
        2.5 * stationary(generator(np.full(5, 3.0), 2.5))[-1], rel=1e-6
    )


RATES = (
    "state,action,next_state,rate,cost\nup,run,down,{fail},5\ndown,fix,up,2,0\ndown,wait,up,0.1,0\n"
)
FLOWS = "state,cost\nup,0\ndown,{loss}\n"


def repair_cost(fail, loss=10):
    return (2 * fail * 5 + fail * loss) / (2 + fail)


def test_a_table_of_rates_and_its_export(tmp_path):
    (tmp_path / "rates.csv").write_text(RATES.format(fail=0.5))
    (tmp_path / "flows.csv").write_text(FLOWS.format(loss=10))
    mdp = rgu.MDP.from_table(tmp_path / "rates.csv", flows=tmp_path / "flows.csv")
    assert rgu.Problem(mdp, minimize="per_time(cost)").solve().value == pytest.approx(
        repair_cost(0.5)
    )
    with pytest.warns(rgu.ModelWarning, match="holds no flows"):
        exported = mdp.to_table().set_index(["state", "action"])
    assert exported.rate["up", "run"] == pytest.approx(0.5)


def semicolon_table(tmp_path, fail):
    text = RATES.replace(",", ";").replace(".", ",").format(fail=fail)
    (tmp_path / "rates.csv").write_text(text)
    return rgu.MDP.from_table(tmp_path / "rates.csv", parameters={"wear": (1, 2)})


@pytest.mark.parametrize("fail", ["0,25 * wear", "0.25 * wear", "wear / 4,000", "wear / 4.0000"])
def test_a_formula_takes_decimal_commas_between_semicolons(tmp_path, fail):
    problem = rgu.Problem(
        semicolon_table(tmp_path, fail), maximize="per_time(cost)", ambiguity="none"
    )
    assert problem.solve().value == pytest.approx(repair_cost(0.25 * 1.5, loss=0))


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        ("wear / 4.000", "line 2: rate: the '.' in '4.000' is ambiguous"),
        ("wear +", "line 2: rate: cannot read"),
        ("", "line 2: rate is blank"),
    ],
)
def test_a_bad_rate_is_named_as_a_rate(tmp_path, fail, words):
    with pytest.raises(rgu.InputError, match=words):
        semicolon_table(tmp_path, fail)


def test_formulas_in_cells_from_a_model_file_and_from_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rates.csv").write_text(RATES.format(fail="wear^2 / 2"))
    (tmp_path / "flows.csv").write_text(FLOWS.format(loss="10 * price"))
    (tmp_path / "model.toml").write_text(
        'format = 1\n[mdp]\ntransitions = "rates.csv"\nflows = "flows.csv"\ninitial = "up"\n'
        "[parameters]\n"
        'wear = [0.5, 1]\nprice = { low = 1, high = 1.2, prior = "norm(1.1, 0.1)" }\n'
        '[problem]\nminimize = "per_time(cost)"\n'
    )
    assert rgu.load("model.toml").solve(gap=1e-5).value == pytest.approx(
        repair_cost(0.5, 12), rel=1e-4
    )
    flags = "rates.csv --flows flows.csv --parameter wear=0.5:1 --parameter price=1:1.2"
    flags += " --minimize per_time(cost) --initial up"
    ran = CliRunner().invoke(app, f"solve {flags} --json out.json".split())
    assert ran.exit_code == 0 and "wear is 1, not 0.75" in ran.output
    assert CliRunner().invoke(app, ["verify", "rates.csv", "out.json"]).exit_code == 0
    (tmp_path / "flows.csv").write_text(FLOWS.format(loss="10 * price^1.01"))
    assert CliRunner().invoke(app, ["verify", "rates.csv", "out.json"]).exit_code == 1


def test_chains_of_storm_and_prism(tmp_path):
    (tmp_path / "chain.drn").write_text(
        "@type: CTMC\n@parameters\n\n@reward_models\ncost\n@nr_states\n2\n@nr_choices\n2\n@model\n"
        "state 0 !0.5 [0] init\n\taction 0 [5]\n\t\t1 : 0.5\n"
        "state 1 !2 [10] down\n\taction 0 [0]\n\t\t0 : 2\n"
    )
    stored = rgu.MDP.from_drn(tmp_path / "chain.drn")
    assert rgu.Problem(stored, minimize="per_time(cost)").solve().value == pytest.approx(
        repair_cost(0.5)
    )
    assert rgu.Problem(stored, minimize="per_time(down)").solve().value == pytest.approx(0.2)
    (tmp_path / "chain.tra").write_text("2 2\n0 1 0.5\n1 0 2\n")
    (tmp_path / "chain.lab").write_text('0="init" 1="down"\n0: 0\n1: 1\n')
    listed = rgu.MDP.from_prism(tmp_path / "chain.tra", discount_rate=0)
    assert rgu.Problem(listed, minimize="per_time(down)").solve().value == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: queue(-1.0), "state 0.*the rate is -1"),
        (lambda: queue(rgu.Parameter("x", 0, 3) - 1), "state 0.*the rate is -1 at x = 0"),
        (lambda: queue(horizon=5), "horizon in continuous time"),
        (lambda: queue(discount_rate=-1), "negative"),
        (
            lambda: rgu.Problem(queue(), minimize="per_time(cost)", ambiguity=rgu.L1(0.1)),
            "Parameter",
        ),
        (lambda: rgu.Problem(queue(), minimize="per_step(cost)"), "per_time"),
        (
            lambda: rgu.MDP.from_table(
                pd.DataFrame({"state": [0], "action": [0], "next_state": [0], "rate": [1]}),
                discount=0.9,
            ),
            "discount_rate",
        ),
    ],
)
def test_bad_input_names_the_cure(build, words):
    with pytest.raises(rgu.InputError, match=words):
        build()
