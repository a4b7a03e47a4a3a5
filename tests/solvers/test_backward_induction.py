"""A horizon that is not unrolled, against the same one unrolled."""

import hashlib
import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import POLYHEDRAL, SETS, random_policy, random_table

import rgu_opt as rgu
from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.some_rows import PeriodSteps
from rgu_opt.oracles.compiled.short_rows import ShortRowUpdate
from rgu_opt.policies.policy import policy_record
from rgu_opt.policies.texts import policy_digest, policy_json
from rgu_opt.problem import formulation
from rgu_opt.support.arrays import pure_at

pytestmark = pytest.mark.filterwarnings("ignore:.*is never paid")

GOALS = (
    "total(cost) + total(fee, discount=0.5) + 2",
    "per_step(fee) - 0.3 * policy_entropy()",
    "total(cost) - 3 * probability(harm)",
)


@pytest.fixture
def both(monkeypatch):
    def problems(mdp, **settings):
        unrolled = rgu.Problem(mdp, **settings)
        monkeypatch.setattr(formulation, "MOST_UNROLLED_IF_PLAIN", 0)
        return unrolled, rgu.Problem(mdp, **settings)

    return problems


def varying(kind, seed):
    years = [random_table(seed + year, 5, 2, 2, kind=kind).assign(year=year) for year in range(3)]
    table = pd.concat(years).assign(harm=lambda own: 1.0 * (own.next_state == 3))
    final = {"cost": np.random.default_rng(seed).normal(size=5)}
    return rgu.MDP.from_table(
        table, period="year", discount=0.9, initial=0, terminal=[4], final=final
    )


WIDE = {
    f"{name}-all": replace(SETS[name], support="all") for name in ("l1-s", "linf", "contamination")
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [*SETS, *WIDE])
def test_the_same_answers(both, name, seed):
    mdp = varying(name, seed)
    goal = GOALS[seed].replace("fee", "risk") if name in WIDE else GOALS[seed]
    if name in WIDE:
        goal = goal.replace(" - 3 * probability(harm)", "")
    unrolled, staged = both(mdp, minimize=goal, ambiguity=(SETS | WIDE)[name])
    for deterministic in (False, True):
        expected, found = (own.solve(deterministic=deterministic) for own in (unrolled, staged))
        assert (found.status, found.certificate["bound"]["kind"]) == ("optimal", "induction")
        assert found.value == pytest.approx(expected.value, rel=1e-7)
        assert rgu.verify(
            staged, json.loads(found.to_json()), exact=name in POLYHEDRAL and seed != 1
        )
    policy = random_policy(mdp, seed)
    expected, found = (own.evaluate(policy) for own in (unrolled, staged))
    for field in ("value", "nominal", "best_case"):
        assert getattr(found, field) == pytest.approx(getattr(expected, field), rel=1e-7)


def test_altered_claims_are_rejected(both):
    problem = both(varying("", 0), minimize=GOALS[0], ambiguity=rgu.L1(0.3))[1]
    text = problem.solve().to_json()
    for shift in (-1e-6, 1e-6):
        result = json.loads(text)
        for field in ("value", "attained", "bound"):
            result[field] += shift
        assert rgu.verify(problem, result).failed


def test_a_cost_that_is_never_met_leaves_no_gap(both):
    table = random_table(0, 4, 3)
    table.loc[table.action == 1, "cost"] = 1e13
    mdp = rgu.MDP.from_table(table, horizon=5, initial=0)
    unrolled, staged = both(mdp, minimize="total(cost)", ambiguity=rgu.L1(0.3, "sa"))
    solution = staged.solve(gap=1e-8)
    assert solution.status == "optimal" and rgu.verify(staged, solution, exact=True)
    assert solution.value == pytest.approx(unrolled.solve().value, rel=1e-8)


def test_the_studies(both, tmp_path):
    problem = both(varying("", 2), minimize="total(cost)", ambiguity=rgu.L1(0.3))[1]
    solution = problem.solve()
    mean, error = rgu.simulate(solution, under="worst").summary.loc[
        "cost", ["mean", "standard_error"]
    ]
    assert abs(mean - solution.value) < 4 * error < solution.value - solution.nominal
    assert set(solution.worst_kernel().period) == {"0", "1", "2"}
    rgu.report(problem, tmp_path / "page.html", solution=solution)
    assert "3 periods" in (tmp_path / "page.html").read_text(encoding="utf-8")
    certified = problem.certify(random_policy(problem.mdp, 0))
    assert certified.better.value == pytest.approx(solution.value) and rgu.verify(
        problem, certified
    )


def awkward_grid(seed, periods):
    """Over a block of states, with uneven actions and rows, ties, and chances of 0."""
    random, lines, count = np.random.default_rng(seed), [], 120
    for state in range(count):
        for action in range(random.integers(3, 5)):
            targets = (state + random.choice(7, random.integers(2, 5), replace=False)) % count
            masses = random.integers(0, 4, len(targets)) + (np.arange(len(targets)) == 0)
            cost = random.integers(3) if seed % 2 else random.normal() * 10.0 ** (seed % 5)
            for target, mass in zip(targets, masses / masses.sum(), strict=True):
                lines.append((state, action, target, mass, cost, random.integers(2)))
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "cost", "fee"]
    )
    final = {"cost": random.normal(size=count)}
    discount = (1, 0.9)[seed % 3 == 0]
    return rgu.MDP.from_table(table, horizon=periods, discount=discount, final=final)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "ambiguity", [None, rgu.L1(0), rgu.L1(0.3), rgu.L1(0.3, "sa"), rgu.L1(3), rgu.L1(1e9)], ids=str
)
@pytest.mark.filterwarnings("ignore:nature can move no row")
def test_the_update_across_states_is_the_sweeps(both, monkeypatch, ambiguity, seed):
    steps, update = [], ShortRowUpdate.update
    monkeypatch.setattr(ShortRowUpdate, "update", lambda *a: steps.append(update(*a)) or steps[-1])
    goal = "total(cost)" + " + total(fee)" * (seed > 1)
    unrolled, staged = both(awkward_grid(seed, 9), minimize=goal, ambiguity=ambiguity)
    for deterministic in (False, True):
        expected, found = (own.solve(deterministic=deterministic) for own in (unrolled, staged))
        assert found.value == pytest.approx(expected.value, rel=1e-9)
        assert unrolled.evaluate(found.policy).value == pytest.approx(found.value, rel=1e-9)
        assert rgu.verify(staged, found)
    assert len(steps) == 18
    assert all(step is not None for step in steps)


@pytest.mark.parametrize("name", SETS)
def test_settled_values_skip_the_earlier_periods(both, monkeypatch, name):
    table = random_table(1, 6, 4, 5, kind=name)
    mdp = rgu.MDP.from_table(table, horizon=150, discount=0.97 if len(name) % 2 else 1)
    unrolled, staged = both(mdp, minimize="total(cost) + total(fee)", ambiguity=SETS[name])
    expected, periods, step = unrolled.solve(), [], PeriodSteps.best_step
    monkeypatch.setattr(PeriodSteps, "best_step", lambda *a: periods.append(1) or step(*a))
    found = staged.solve()
    assert (found.value, found.bound) == pytest.approx((expected.value,) * 2, rel=1e-7)
    assert found.nominal == pytest.approx(unrolled.evaluate(found.policy).nominal, rel=1e-9)
    result = json.loads(found.to_json())
    assert result["policy"] == found.policy.to_dict()
    assert rgu.verify(staged, result)
    assert len(periods) < 100
    for field, shift in (("value", -1e-9), ("bound", 1e-9)):
        claim = expected.bound if field == "value" else expected.value
        verdict = rgu.verify(staged, result | {field: claim * (1 + shift)})
        assert any(line.startswith(field) for line in verdict.failed)


def test_a_change_in_the_first_period_is_not_skipped(both):
    mdp = rgu.MDP.from_table(random_table(1, 6, 4, 5), horizon=150)
    unrolled, staged = both(mdp, minimize="total(cost)", ambiguity=rgu.L1(0.3))
    result = json.loads(staged.solve().to_json())
    first = result["policy"]["0"]
    first["0"] = {next(action for action in "0123" if action not in first["0"]): 1.0}
    result["certificate"]["policy_hash"] = policy_digest(result["policy"])
    assert [line.split()[0] for line in rgu.verify(staged, result).failed] == ["value"]
    expected = unrolled.evaluate(result["policy"]).value
    assert staged.evaluate(result["policy"]).value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", [name for name in SETS if "scenarios" not in name])
def test_steps_on_some_rows_are_those_on_all(name):
    problem = rgu.Problem(
        rgu.MDP.from_table(random_table(2, 7, 5, 4, kind=name), discount=0.9),
        minimize="total(cost) + total(fee)",
        ambiguity=SETS[name],
    )
    instance, random = problem._instance, np.random.default_rng(0)
    model, cost = instance.model, instance.objective.function.as_linear()
    steps = PeriodSteps(instance.nature, model.criterion, False, False)
    values, policy = (
        random.normal(size=7),
        pure_at(random.random(model.row_count), model.state_start),
    )
    whole, none = steps.whole, [np.empty(0)]
    expected = whole.worst_step(whole.cost(cost), policy, values, none)
    assert steps.worst_step(cost, policy, values) == pytest.approx(expected, abs=1e-11)
    (bellman := Bellman(instance.nature)).respond(cost, policy, values)
    expected = whole.best_step(
        whole.cost(cost), [whole.member(bellman.kernel, none)], values, False
    )
    found = steps.best_step(cost, bellman.kernel, none, values, False)
    assert found == pytest.approx(expected, abs=1e-11)
    assert len(steps._last.rows) == 7
    if name.endswith("-s"):  # a row that stays must use none of its state's budget
        assert (whole.member(model.nominal_kernel, none).probability == whole.parts[0].center).all()


def test_a_policys_text_and_hash_are_those_of_its_record():
    names = ['z"', "é", "10", "9", "a\\"]
    table = random_table(0, 5, 3).replace({"state": dict(enumerate(names))})
    table = table.replace({"next_state": dict(enumerate(names)), "action": {0: "ü", 1: "b"}})
    mdp = rgu.MDP.from_table(table, horizon=12, terminal=["9"])
    policy = rgu.Problem(mdp, minimize="total(fee)", ambiguity=rgu.L1(0.9)).solve().policy
    record = policy_record(policy)
    assert any(len(mix) > 1 for mix in record["0"].values())
    assert policy_json(policy) == policy_json(record) == json.dumps(record, ensure_ascii=False)
    expected = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    assert policy_digest(policy) == policy_digest(record) == f"sha256:{expected}"


def from_lines(lines, **settings):
    table = pd.DataFrame(lines, columns=["state", "action", "next_state", "probability", "cost"])
    return rgu.MDP.from_table(table, initial=0, **settings)


COIN = [(state, "a", target, 0.5, (state + 1) / 3) for state in (0, 1) for target in (0, 1)]


def test_a_huge_cost_that_is_never_met_skips_no_period_too_soon(both):
    lines = [(0, "stay", 0, 1, 1), (0, "go", 1, 1, 1.02), (8, "x", 8, 1, 0.95)]
    lines += [(state, "x", state + 1, 1, 1.02) for state in range(1, 8)]
    lines += [(0, "banned", 0, 0.5, 1e13), (0, "banned", 1, 0.5, 0)]
    mdp = from_lines(lines, horizon=200)
    found = both(mdp, minimize="total(cost)", ambiguity=rgu.L1(0.2))[1].solve()
    assert found.status == "optimal"
    assert (found.value, found.best_case) == pytest.approx((8 * 1.02 + 192 * 0.95,) * 2)


def test_a_huge_cost_that_is_never_met_stops_no_mixing(both):
    lines = [(63, "a", 63, 1, 1e13)]
    for k, action in itertools.product(range(0, 63, 3), "ab"):
        lines += [(k, action, k + 1, 0.5, 0), (k, action, k + 2, 0.5, 0)]
        lines += [(k + 1, action, k, 1, 1), (k + 2, action, k, 1, 0)]
    mdp = from_lines(lines, horizon=20)
    found = both(mdp, minimize="total(cost)", ambiguity=rgu.L1(0.4))[1].solve()
    assert (found.status, found.value) == ("optimal", pytest.approx(6))


def test_periods_that_share_a_model_keep_their_names(both):
    problems = both(from_lines(COIN, horizon=30), minimize="total(cost)", ambiguity=rgu.L1(0.2))
    expected, found = (problem.solve() for problem in problems)
    for under in ("nominal", "worst"):
        each = (own.occupancy(under).groupby(["period", "state"]) for own in (found, expected))
        pd.testing.assert_series_equal(*(groups.occupancy.sum() for groups in each))
    assert set(found.worst_kernel().period) == set(expected.worst_kernel().period)


@pytest.mark.parametrize("discount", [1, 0.999])
def test_a_long_horizon_verifies_exactly(both, discount):
    mdp = from_lines(COIN, horizon=3000, discount=discount)
    problem = both(mdp, minimize="total(cost)", ambiguity=rgu.L1(0.2))[1]
    assert rgu.verify(problem, problem.solve(), exact=True)


@pytest.mark.parametrize("radius", [0.5, 5, 50])
def test_a_likelihood_that_empties_a_successor_verifies(both, radius):
    lines = [(s, "a", *move) for s in (0, 1) for move in [(0, 0.99, 1), (1, 0.01, 0)]]
    ambiguity = rgu.Likelihood(radius, "sa")
    for problem in both(from_lines(lines, horizon=12), minimize="total(cost)", ambiguity=ambiguity):
        assert rgu.verify(problem, problem.solve())
