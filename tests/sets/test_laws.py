"""Bands, likelihood regions and several laws, against programs written from the user's input."""

import itertools
import json
from collections import namedtuple
from functools import wraps

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import rgu_opt as rgu
from rgu_opt.oracles.compiled.band import nearest_law_in_band
from rgu_opt.oracles.compiled.band_law import worst_law_in_band
from rgu_opt.oracles.compiled.likely_law import worst_likely_law

DRAWS = 3, 0, 2, 1  # not in their order
DAYS = [0, 1, 1, 2, 0, 1, 3, 1] * 5, [2, 2, 1, 0, 2, 1] * 10


def step(state, order, demand):
    day, stock = state
    left, lost = max(stock + order - demand, 0), max(demand - stock - order, 0)
    return (1 - day, left), {"cost": 0.7 * order + left + 4 * lost, "lost": lost}


def shop(noise, **criterion):
    return rgu.MDP.from_dynamics(
        step,
        initial=(0, 0),
        noise=noise,
        actions=lambda s: range(3 - s[1]),
        **criterion or {"discount": 0.8},
    )


def two_days(**criterion):
    laws = [rgu.Empirical(own, support=range(4)) for own in DAYS]
    return shop(lambda state, order: laws[state[0]], **criterion), laws


def random_band(random, count):
    cumulative = random.dirichlet(np.full(count, 0.5)).cumsum()
    lower, upper = (
        np.sort((cumulative + side * random.random(count) * 0.3).clip(0, 1)) for side in (-1, 1)
    )
    lower[-1] = upper[-1] = 1.0
    return lower, upper


def in_band(law, lower, upper):
    return [law >= 0, cp.cumsum(law) >= lower, cp.cumsum(law) <= upper]


@pytest.mark.parametrize("seed", range(12))
def test_the_worst_and_the_nearest_law_of_a_band(seed):
    random = np.random.default_rng(seed)
    (lower, upper), gains = (
        random_band(random, count := 2 + seed),
        random.normal(size=count).round(1),
    )
    law, found = cp.Variable(count), np.empty(count)
    best = cp.Problem(cp.Maximize(gains @ law), in_band(law, lower, upper)).solve(cp.CLARABEL)
    assert worst_law_in_band(gains, lower, upper, found) == pytest.approx(best, abs=1e-6)
    assert found @ gains == pytest.approx(best, abs=1e-6)
    cp.Problem(cp.Minimize(cp.sum_squares(law - gains)), in_band(law, lower, upper)).solve(
        cp.CLARABEL
    )
    assert nearest_law_in_band(lower, upper, gains) == pytest.approx(law.value, abs=1e-3)


@pytest.mark.parametrize("radius", [1e-12, 1e-3, 0.3, 20])
@pytest.mark.parametrize("chance", [0, 1e-12, 1e-3, 0.5])
def test_the_likeliest_harm_of_two_outcomes(radius, chance):
    def excess(p):
        lost = (1 - chance) * np.log1p((p - chance) / (1 - p))
        return lost + (chance and chance * np.log(chance / p)) - radius

    top = 1 - 1e-16
    worst = top if excess(top) < 0 else optimize.brentq(excess, chance or 1e-300, top, xtol=1e-300)
    with np.errstate(all="ignore"):
        found = worst_likely_law(
            np.array([0.0, 1.0]), np.array([1 - chance, chance]), radius, np.empty(2)
        )
    assert found[:2] == pytest.approx([worst] * 2, rel=1e-8, abs=3e-15)


def highest_in(band):
    def most(gains):
        sums = np.tri(len(gains))
        limits = np.r_[band.upper, -np.array(band.lower)]
        return -optimize.linprog(-np.array(gains), np.r_[sums, -sums], limits).fun

    return most


def by_value_iteration(most_by_day, periods, discount):
    values = dict.fromkeys(itertools.product(range(2), range(3)), 0.0)
    for _ in range(periods):
        outcomes = {s: [[step(s, a, d) for d in range(4)] for a in range(3 - s[1])] for s in values}
        values = {
            s: min(
                most_by_day[s[0]]([paid["cost"] + discount * values[t] for t, paid in own])
                for own in each
            )
            for s, each in outcomes.items()
        }
    return values[0, 0]


@pytest.mark.parametrize(("criterion", "periods"), [({"horizon": 4}, 4), ({"discount": 0.3}, 16)])
def test_a_rectangular_band_for_each_day(criterion, periods):
    mdp, _ = two_days(**criterion)
    shared = mdp.confidence_set(0.9)
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=shared).rectangular()
    expected = by_value_iteration(
        list(map(highest_in, (shared.around, *shared.others))), periods, mdp.discount
    )
    assert (found := problem.solve()).value == pytest.approx(expected, 1e-7)
    assert rgu.verify(problem, found, exact=True)


@pytest.mark.parametrize("criterion", [{"discount": 0.8}, {"horizon": 3}, {"discount": 1}])
@pytest.mark.parametrize("kind", [None, "likelihood", "interval", "l1"])
def test_each_law_is_shared_wherever_it_is_used(kind, criterion):
    mdp, laws = two_days(**criterion)
    problem = rgu.Problem(mdp, minimize="per_step(cost)", ambiguity=mdp.confidence_set(0.9, kind))
    found, loose = problem.solve(gap=0.02, time_limit=1), problem.rectangular().solve()
    assert rgu.verify(problem, found) and found.bound <= found.value <= loose.value * (1 + 1e-6)
    assert "From 100 observations" in str(found) and ("about 90%" in str(found)) == (
        kind == "likelihood"
    )
    # The laws behind the bound, as a model of the user's, have an optimum that the policy cannot
    # beat.
    for point in found.certificate["bound"]["parameters"][-2:]:
        other = shop(lambda s, _, p=point: dict(enumerate(p[4 * s[0] :][:4])), **criterion)
        level = rgu.Problem(other, minimize="per_step(cost)").evaluate(found.policy).value
        assert level <= found.value * (1 + 1e-7)
    with pytest.raises(rgu.InputError, match="other observations too"):
        rgu.Problem(mdp, minimize="per_step(cost)", ambiguity=laws[0].confidence_set(0.9, kind))


def test_a_band_follows_the_values_and_not_their_listing():
    law = dict(zip(DRAWS, (0.1, 0.2, 0.3, 0.4), strict=True))
    values = [
        rgu.Problem(shop(own), minimize="total(cost)", ambiguity=around).solve(gap=1e-3).value
        for around in (rgu.Band(0.1), rgu.Shared(rgu.Band(0.1)))
        for own in (law, dict(sorted(law.items())))
    ]
    band = rgu.Band(lower=[0.1, 0.5, 0.8, 1], upper=[0.3, 0.7, 1, 1])
    assert values[:2] == pytest.approx(
        [by_value_iteration([highest_in(band)] * 2, 70, 0.8)] * 2, 1e-6
    )
    assert values[2] == pytest.approx(values[3], 1e-3) and values[2] <= values[0] * (1 + 1e-9)


@pytest.mark.parametrize("policy", [None, rgu.Adaptive()])
def test_a_band_with_a_limit_has_a_tree_and_a_controller(policy):
    mdp, limit = shop({0: 0.2, 1: 0.4, 2: 0.3, 3: 0.1}), "per_step(lost) <= 0.45"
    problem = rgu.Problem(
        mdp, minimize="per_step(cost)", subject_to=limit, ambiguity=rgu.Band(0.05)
    )
    found = problem.solve(gap=0.01, time_limit=10, policy=policy)
    assert found.status == "optimal" and rgu.verify(problem, found)


@pytest.mark.parametrize("kind", ["band", "likelihood"])
@pytest.mark.parametrize("shared", [True, False])
def test_a_narrower_set_does_not_pass_for_a_wider_one(kind, shared):
    seen = rgu.Empirical(DAYS[0], support=range(5))
    wide, narrow = (
        rgu.Problem(shop(seen), minimize="total(cost)", ambiguity=seen.confidence_set(c, kind))
        for c in (0.99, 0.5)
    )
    wide, narrow = (wide, narrow) if shared else (wide.rectangular(), narrow.rectangular())
    honest, forged = (json.loads(own.solve(gap=0.05).to_json()) for own in (wide, narrow))
    assert rgu.verify(wide, honest)
    assert not rgu.verify(wide, forged | {key: honest[key] for key in ("model_hash", "problem")})


def test_the_band_is_clopper_and_pearsons():
    band = rgu.Empirical(DAYS[0], support=range(4)).confidence_set(0.94).around
    exact = [stats.binomtest(k, 40).proportion_ci(0.98) for k in (10, 30, 35)]
    assert np.c_[band.lower, band.upper][:3] == pytest.approx(np.array(exact))
    assert isinstance(rgu.Empirical(["a", "b"]).confidence_set().around, rgu.Interval)


def test_kept_observations_are_two_laws_and_fresh_ones_are_one():
    kept = [rgu.Empirical(DAYS[0]) for _ in range(2)]
    assert len(shop(lambda s, _: kept[s[0]]).confidence_set().others) == 1
    assert not shop(lambda s, _: rgu.Empirical(DAYS[0])).confidence_set().others


def test_a_known_law_beside_an_observed_one_stays_fixed():
    seen = rgu.Empirical(DAYS[0])
    mdp = shop(lambda s, _: seen if s[0] else {1: 0.5, 2: 0.5}, horizon=1)
    goal = {"minimize": "total(cost)"}
    with pytest.raises(rgu.InputError, match="uses no observations"):
        mdp.confidence_set()
    mdp = shop(lambda s, _: seen if s[0] else {1: 0.5, 2: 0.5}, horizon=2)
    moved = rgu.Problem(mdp, ambiguity=seen.confidence_set(), **goal).solve(gap=0.01).worst_kernel()
    assert {state[:2] for state in moved.state} == {"(1"}


def test_a_table_names_each_lines_law(tmp_path):
    mdp, laws = two_days()
    lines = [
        (str(s), a, str(step(s, a, d)[0]), laws[s[0]][d], step(s, a, d)[1]["cost"], d, "ab"[s[0]])
        for s in mdp.states
        for a in mdp.actions_at(s)
        for d in DRAWS
    ]
    table = pd.DataFrame(
        lines, columns=["state", "action", "next_state", "probability", "cost", "demand", "day"]
    )
    table.to_csv(path := tmp_path / "shop.csv", index=False)
    given = {"discount": 0.8, "initial": "(0, 0)", "noise": "demand", "minimize": "total(cost)"}
    read = rgu.load(path, law="day", set="band", radius=0.1, shared=True, **given).solve(gap=1e-3)
    built = rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.Shared(rgu.Band(0.1))).solve(
        gap=1e-3
    )
    assert read.value == pytest.approx(built.value, 2e-3)
    with pytest.raises(rgu.InputError, match=r"which law holds \(law\)"):
        rgu.load(path, **given)


@pytest.mark.parametrize(
    ("noise", "band", "words"),
    [
        ({0: 0.5, 1: 0.5}, rgu.Band(lower=[0.1], upper=[1]), "needs 2 numbers"),
        ({0: 0.5, 1: 0.5}, rgu.Band(lower=[0.7, 1], upper=[0.6, 1]), "empty at the value 0"),
        ({0: 0.5, 1: 0.5}, rgu.Band(lower=[0.4, 0.4], upper=[0.6, 0.6]), "cumulative"),
        ({5: 0.5, 3: 0.5}, rgu.Band(0.1) & rgu.L1(0.1), "cannot be combined"),
    ],
)
def test_a_faulty_band_is_named(noise, band, words):
    with pytest.raises(rgu.InputError, match=words):
        rgu.Problem(shop(noise), minimize="total(cost)", ambiguity=band)


@pytest.mark.parametrize(
    ("noise", "options", "words"),
    [
        (
            lambda state, _: state.day,
            {"discount": 0.9},
            "law 1 where day is 0; law 2 where day is 1",
        ),
        (lambda _, order: order, {"discount": 0.9}, "law 2 first in state Week(stock=0, day=0)"),
        (lambda state, _, period: period // 2, {"horizon": 3}, "of period 2"),
    ],
)
def test_the_summary_says_where_each_law_holds(noise, options, words):
    week, laws = namedtuple("Week", "stock day"), [{0: 0.5, 1: 0.5}, {0: 0.25, 1: 0.75}]

    def step(state, order, demand):
        stock = min(max(state.stock + order - demand, 0), 1)
        return week(stock, 1 - state.day), {"cost": order + 3 * (demand > state.stock)}

    @wraps(noise)
    def law(*given, **named):
        return laws[noise(*given, **named)]

    mdp = rgu.MDP.from_dynamics(step, initial=week(0, 0), actions=[0, 1], noise=law, **options)
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.Shared(rgu.L1(0.1)))
    assert words in str(problem.solve(gap=0.2))
