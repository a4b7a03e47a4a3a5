"""Policies that are chosen for what can be proved of them."""

import numpy as np
import pytest
from support import random_mdp

import rgu_opt as rgu
from benchmarks.exploration import expert, rooms
from rgu_opt.api.problem import instance_of
from rgu_opt.bellman.operator import Bellman
from rgu_opt.solvers.heuristics.ranges import RangeEstimator
from rgu_opt.solvers.heuristics.robust import RobustEvaluator
from rgu_opt.solvers.scoring.boxes import BoxSearch
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.support.arrays import normalised, sums
from rgu_opt.support.clock import Clock, WorkClock


def ring(states):
    """Left or right, with a slip. A random walk on it is easy to push aside."""

    def step(state, action, slip):
        return (state + (action if slip else -action)) % states, {"left": float(action < 0)}

    noise = {True: 0.9, False: 0.1}
    return rgu.MDP.from_dynamics(step, initial=0, actions=[-1, 1], noise=noise, discount=0.98)


@pytest.mark.parametrize("term", ["-state_entropy()", "kl_to(target) + per_step(fee)"])
@pytest.mark.parametrize("ambiguity", [rgu.L1(0.1, "sa"), rgu.L2(0.05), rgu.KL(0.01)], ids=repr)
def test_the_gradient_is_that_of_finite_differences(term, ambiguity):
    instance = instance_of(rgu.Problem(random_mdp(2, 7), minimize=term, ambiguity=ambiguity))
    bellman, start = Bellman(instance.nature), instance.state_start
    evaluator = RobustEvaluator(instance, bellman, Clock(), 1e-12, for_proof=True)
    logits, direction = np.random.default_rng(0).standard_normal((2, start[-1]))
    above, below, point = (
        evaluator.at(normalised(np.exp(logits + step * direction), start))
        for step in (1e-4, -1e-4, 0)
    )
    assert point.worst[0].ranges is not None
    slopes = np.multiply(*evaluator.first_order(point))[:, 0] * point.policy
    assert np.abs(sums(slopes, start)).max() < 1e-12
    assert slopes @ direction == pytest.approx((above.levels - below.levels)[0] / 2e-4, rel=2e-3)


def searches(ambiguity, count):
    """Proofs of a random walk's entropy, none of them begun."""
    instance = instance_of(rgu.Problem(ring(40), maximize="state_entropy()", ambiguity=ambiguity))
    given = Bellman(instance.nature), instance.objective.function, instance.model.uniform_policy()
    return given, [BoxSearch(*given, Clock()) for _ in range(count)]


@pytest.mark.parametrize("ambiguity", [rgu.L1(0.1, "sa"), rgu.KL(0.01)], ids=repr)
def test_the_estimated_ranges_are_near_the_exact_ones(ambiguity):
    (bellman, function, policy), (exact,) = searches(ambiguity, 1)
    exact.open(np.random.default_rng(0), Clock())
    estimator = RangeEstimator.of(bellman, function)
    estimated = estimator.box(estimator.at(policy).ends, policy)
    assert np.abs(np.log(estimated.lower / exact._box.lower)).max() < 0.45
    assert np.abs(np.log(estimated.upper / exact._box.upper)).max() < 0.2


def test_the_quadratic_search_ends_at_its_optimum():
    """The expert visits some rooms far more than others, which makes the search slow."""
    problem = rgu.Problem(rooms(12), minimize=rgu.kl_to(expert), ambiguity=rgu.L1(0.1, "sa"))
    instance, policy = instance_of(problem), np.tile(list(expert(None).values()), 144)
    search = BoxSearch(Bellman(instance.nature), instance.objective.function, policy, Clock())
    while not search.opened:
        search.open(np.random.default_rng(0), Clock())
    quadratic, bound = search._coupled._search, search.bound
    for _ in range(10):
        quadratic._path = [TUNING.quadratic_path[-1]]
        quadratic.advance(Clock())
    assert quadratic.bound == pytest.approx(bound, abs=1e-3)


@pytest.mark.parametrize("first_turn", [0.0005, 0.005])
def test_an_interrupted_proof_goes_on_where_it_was(first_turn):
    _, (whole, parts) = searches(rgu.L1(0.1), 2)
    random = np.random.default_rng(0)
    whole.open(random, Clock())
    bounds = []
    while not parts._has_secants:
        parts.open(random, WorkClock(first_turn * 1.5 ** len(bounds)))
        bounds.append(parts.bound)
    assert len(bounds) > 1 and (np.diff(bounds) <= 1e-12).all()
    # Each range is found once, and again only where a turn ended on it.
    assert 0 <= len(parts.root.tightenings) - len(whole.root.tightenings) < len(bounds)
    assert parts.bound == pytest.approx(whole.bound, rel=1e-4)
    while not parts.opened:
        parts.open(random, WorkClock(first_turn))
    assert parts.bound < whole.bound - 0.01


@pytest.mark.parametrize("limit", [[], ["per_step(left) >= 0.1"]], ids=["free", "limited"])
def test_exploration_is_proved_far_better_than_a_random_walk(limit):
    problem = rgu.Problem(
        ring(40), maximize="state_entropy()", subject_to=limit, ambiguity=rgu.L1(0.1, "sa")
    )
    found = problem.solve(time_limit=20, gap=0.08)
    walk = problem.evaluate(lambda state: {-1: 0.5, 1: 0.5}, time_limit=1)
    assert found.status == "optimal" and rgu.verify(problem, found)
    assert walk.attained < found.value <= found.bound <= np.log(40) + 1e-9


def test_imitation_is_no_worse_than_the_expert_and_its_bound_is_not_negative():
    def drift(state):
        return {-1: 0.2, 1: 0.8}

    problem = rgu.Problem(ring(40), minimize=rgu.kl_to(drift), ambiguity=rgu.L1(0.1, "sa"))
    found = problem.solve(time_limit=3)
    assert found.bound >= -1e-9 and rgu.verify(problem, found)
    assert found.value <= problem.evaluate(drift, gap=0.5, time_limit=0.5).value * 1.02
