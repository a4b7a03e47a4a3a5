"""A nature who helps, against the model in which each vertex of each row is an action."""

import copy
import os

import numpy as np
import pandas as pd
import pytest
from support import CASES

import rgu_opt as rgu

# In these averages nature can avoid the absorbing state, and a discount near 1 loses digits.
HARD_SEEDS = {28, 40, 112, 220, 292, 1006, 1120, 2554}
SEEDS = sorted({*range(int(os.environ.get("BEST_TRIALS", "24"))), *HARD_SEEDS})
GOALS = [
    ("total(pay)", {"discount": 0.9}),
    ("total(pay)", {"horizon": 4}),
    ("probability(hit)", {"discount": 1}),
    ("probability(hit and not odd)", {"horizon": 3}),
    ("per_step(pay)", {"discount": 1}),
    ("total(pay)", {"discount": 1, "terminal": [4]}),
]


def case(seed):
    random, (goal, timing) = np.random.default_rng(seed), GOALS[seed % len(GOALS)]
    kernels = random.dirichlet(np.full(5, 0.4), (2, 5, 2))
    kernels[kernels < 0.15] = 0
    kernels[..., 4] += 0.1 * ("terminal" in timing)
    kernels[:, 4] = np.eye(5)[4]
    kernels /= kernels.sum(axis=-1, keepdims=True)
    pay = random.normal(size=(5, 2)) * (np.arange(5) < 4)[:, None]
    lines = [
        (k, s, a, t, chance, pay[s, a], t == 3 and s == 2, a % 2)
        for (k, s, a, t), chance in np.ndenumerate(kernels)
        if s not in timing.get("terminal", ()) and kernels[:, s, a, t].any()
    ]
    keys = ["scenario", "state", "action", "next_state", "probability"]
    table = pd.DataFrame(lines, columns=[*keys, "pay", "hit", "odd"]).astype({"hit": float})
    joined = table.assign(action=2 * table.action + table.scenario).drop(columns="scenario")
    goals = {("minimize", "maximize")[seed // len(GOALS) % 2]: goal}
    ours, plain = (rgu.MDP.from_table(own, initial={0: 1}, **timing) for own in (table, joined))
    best = rgu.Problem(ours, **goals, ambiguity=rgu.Scenarios("sa"), nature="best")
    return best, rgu.Problem(plain, **goals)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_is_the_optimum_of_the_model_whose_actions_are_the_vertices(seed):
    problem, plain = case(seed)
    found, known = problem.solve(), plain.solve()
    sign = (1, -1)[seed // len(GOALS) % 2]
    assert sign * (found.bound - known.value) <= 1e-12
    assert sign * (known.bound - found.value) <= 1e-12
    truth, error = known.value, 1e-4 if GOALS[seed % len(GOALS)][0] == "per_step(pay)" else 1e-6
    assert found.status == "optimal" and rgu.verify(problem, found)
    assert (found.value, found.bound) == pytest.approx((truth, truth), abs=error)
    assert problem.evaluate(found.policy).value == pytest.approx(truth, abs=error)


def test_it_says_so_and_forged_numbers_are_rejected():
    problem = case(0)[0]
    found = problem.solve()
    assert "Best case (value)" in str(found) and rgu.verify(problem, found, exact=True)
    assert found.values().iloc[0] == pytest.approx(found.value)
    assert problem.certify(found.policy).status == "optimal"
    for key, change in (("value", -1e-3), ("bound", 1e-3)):
        forged = copy.deepcopy(found.to_dict())
        forged[key] += change
        assert any(own.startswith(key) for own in rgu.verify(problem, forged).failed)
    robust = rgu.Problem(problem.mdp, minimize="total(pay)", ambiguity=problem.ambiguity)
    assert not rgu.verify(robust, found) and not rgu.verify(problem, robust.solve())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subject_to": "total(hit) <= 1"}, "no constraints"),
        ({"minimize": "square(total(pay))"}, "linear objective"),
        ({"minimize": "cvar(total(pay), 0.5)"}, "linear objective"),
        ({"ambiguity": rgu.Models()}, "rectangular"),
    ],
)
def test_what_has_no_method_is_refused(settings, message):
    with pytest.raises(rgu.InputError, match=message):
        rgu.Problem(case(0)[0].mdp, **({"minimize": "total(pay)"} | settings), nature="best")


def test_the_studies_follow_it_or_refuse_it(tmp_path):
    path = CASES.parents[1] / "models/maintenance/pump.toml"
    problem = rgu.load(path, nature="best", subject_to=[])
    found, worst = problem.solve(), rgu.load(path, subject_to=[]).solve()
    assert found.value < found.nominal < worst.value
    assert problem.solve(start=worst.policy).value == pytest.approx(found.value)
    points = rgu.sweep(problem, "radius", [0.0, 0.06, 0.2], jobs=1)
    assert points.value[1] == pytest.approx(found.value)
    assert points.value.is_monotonic_decreasing
    runs = rgu.simulate(found, episodes=4000, under="worst", seed=0)
    assert runs.totals.cost.mean() == pytest.approx(found.value, rel=0.03)
    with pytest.raises(rgu.InputError, match="about guarantees"):
        rgu.report(problem, tmp_path / "page.html")
