"""Named parameters as a user meets them: errors, laws, samples and figures."""

import math

import numpy as np
import pytest
from scipy import stats

import rgu_opt as rgu

SHARE = rgu.Parameter("share", 0.2, 0.6, prior=stats.beta(4, 6))


def coin(chance, cost=lambda: 1.0):
    def step(state, action):
        return [(chance(), 1, {"cost": cost()}), (1 - chance(), 0, {"cost": 0})]

    return rgu.MDP.from_dynamics(step, initial=0, actions=["toss"], discount=0.5)


@pytest.mark.parametrize(
    ("chance", "words"),
    [
        (lambda: 2 * SHARE, r"state 0.*chance is -0.2 at share = 0.6"),
        (lambda: 50 * (SHARE - 0.3) ** 2 / 10 - 1e-3, r"state 0.*at share = 0\.(2[89]|3)"),
        (lambda: 0.01 / (SHARE - 0.31) ** 2 / 100, "state 0.*share = 0"),
        (lambda: 0.1 if SHARE > 0.3 else 0.2, "(?s)state 0.*'share'.*an if"),
        (lambda: max(SHARE, 0.3), "a max"),
        (lambda: np.maximum(SHARE, 0.3), "np.maximum"),
        (lambda: math.exp(-SHARE), "np.exp"),
        (lambda: SHARE * rgu.Parameter("share", 0, 1), "two parameters are named 'share'"),
    ],
)
def test_a_formula_that_is_no_chance_is_refused(chance, words):
    with pytest.raises(rgu.InputError, match=words):
        coin(chance)


def test_a_parameter_is_no_part_of_a_state():
    with pytest.raises(rgu.InputError, match="rates, chances and signals only"):
        rgu.MDP.from_dynamics(
            lambda s, a: [(1, (SHARE,), {"c": 1})], initial=0, actions=[0], discount=0.5
        )


@pytest.mark.filterwarnings("ignore:the noise is truncated")
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("law", [stats.poisson, lambda mean: stats.binom(6, mean / 6)])
def test_scipys_laws_take_a_parameter(law, vectorized):
    def step(stock, order, demand):
        left = np.maximum(stock + order - demand, 0)
        return left, {"cost": 0.5 * left + 3 * np.maximum(demand - stock - order, 0)}

    def shop(mean):
        mdp = rgu.MDP.from_dynamics(
            step,
            initial=0,
            actions=lambda stock: range(5 - stock),
            noise=law(mean),
            discount=0.9,
            vectorized=vectorized,
        )
        return rgu.Problem(mdp, minimize="total(cost)")

    solution = shop(rgu.Parameter("mean", 1.5, 2.5)).evaluate(lambda stock: 4 - stock, gap=1e-3)
    levels = [
        shop(mean).evaluate(lambda stock: 4 - stock).value for mean in np.linspace(1.5, 2.5, 5)
    ]
    assert max(levels) - 1e-7 <= solution.value <= 1.002 * max(levels)


def test_a_signal_keeps_its_whole_value_in_simulations():
    price = rgu.Parameter("price", 1, 3)
    problem = rgu.Problem(coin(lambda: SHARE, lambda: price), minimize="total(cost)")
    solution = problem.solve()
    assert solution.value == pytest.approx(2 * 0.6 * 3, rel=1e-4) and rgu.verify(problem, solution)
    for under, paid in ("nominal", 2), ("worst", 3):
        runs = rgu.simulate(solution, under=under, episodes=50, horizon=1)
        assert sorted(set(runs.totals.cost.round(9))) == [0, paid]


def test_the_lower_limit_of_validate_covers():
    """The claim of a sample holds exactly for the shares up to its largest."""
    sample = coin(lambda: SHARE).sample(4, seed=3)
    solution = rgu.Problem(sample, minimize="total(cost)", ambiguity=rgu.Models()).solve()
    ends = SHARE.prior.cdf([0.2, solution.value / 2, 0.6])
    true = (ends[1] - ends[0]) / (ends[2] - ends[0])
    found = [solution.validate(40, seed, confidence=0.8).iloc[0] for seed in range(100)]
    assert 0.1 < true < 0.99
    assert np.mean([own.share for own in found]) == pytest.approx(true, abs=0.03)
    assert 0.75 <= np.mean([own.at_least <= true for own in found]) < 1


def test_the_report_shows_the_worst_point_and_the_tornado(tmp_path):
    solution = (problem := rgu.Problem(coin(lambda: SHARE), minimize="total(cost)")).solve()
    assert "share is 0.6, not 0.4" in str(solution)
    assert len(rgu.plot.tornado(solution).axes[0].patches) == 2
    rgu.report(problem, tmp_path / "page.html", solution=solution)
    page = (tmp_path / "page.html").read_text()
    assert "total(cost), at high" in page and "Which parameter matters most" in page


def call_centre(limit):
    arrive, serve = rgu.Parameter("arrive", 4.5, 5.5), rgu.Parameter("serve", 1.8, 2.2)

    def events(calls, agents):
        yield arrive, min(calls + 1, 12), {"lost": calls == 12}
        yield serve * min(calls, agents), calls - 1

    mdp = rgu.MDP.from_rates(
        events, initial=0, actions=[2, 3, 4, 5], flows=lambda n, c: {"cost": 3 * c + n}
    )
    return rgu.Problem(mdp, minimize="per_time(cost)", subject_to=f"per_time(lost) <= {limit}")


def test_a_broken_limit_is_proved_under_several_parameters():
    found = (problem := call_centre(0.01)).evaluate(lambda calls: 3)
    # By the balance equations at the worst corner, where the load is 5.5 / 1.8.
    weights = np.cumprod([1, *(5.5 / 1.8 / min(calls, 3) for calls in range(1, 13))])
    assert found.constraints[0].attained == pytest.approx(5.5 * weights[-1] / weights.sum())
    assert found.status == "infeasible" and rgu.verify(problem, found)


def test_randomisation_that_gains_nothing_is_dropped_under_parameters():
    found = (problem := call_centre(0.05)).solve(gap=0.02)
    assert min(min(mix.values()) for mix in found.policy.values()) > 1e-3
    assert rgu.verify(problem, found)
