"""A user's own convex function, against the built-in term that it copies."""

import cvxpy as cp
import numpy as np
import pytest
from support import random_mdp, random_policy

import rgu_opt as rgu


def negative_entropies(separable=False):
    options = {"over": "states", "separable": separable}
    return [
        rgu.Convex(lambda x: x @ np.log(x), lambda x: np.log(x) + 1, **options),
        rgu.Convex.from_cvxpy(lambda x: -cp.sum(cp.entr(x)), **options),
    ]


@pytest.mark.parametrize("own", negative_entropies(), ids=["functions", "cvxpy"])
@pytest.mark.parametrize("role", ["objective", "constraint"])
def test_without_ambiguity_it_is_optimal(own, role):
    mdp, cost = random_mdp(1, 6, 3, 2), rgu.per_step("cost")

    def solve(term):
        if role == "objective":
            return rgu.Problem(mdp, minimize=term + cost).solve(gap=1e-6)
        return rgu.Problem(mdp, minimize=cost, subject_to=[term <= -1.72]).solve(gap=1e-6)

    found = solve(own)
    assert found.status == "optimal"
    assert found.value == pytest.approx(solve(-rgu.state_entropy()).value, rel=2e-6)


def test_a_kinked_expression_of_the_pairs_is_optimal():
    mdp = random_mdp(2, 5, 3, 3)
    own = rgu.Convex.from_cvxpy(lambda x: cp.sum(cp.abs(x - 1 / 15)) + cp.max(x))
    assert rgu.Problem(mdp, minimize=own + rgu.per_step("cost")).solve().status == "optimal"


@pytest.mark.parametrize(
    ("ambiguity", "separable", "states"),
    [(rgu.L1(0.3), False, 4), (rgu.L2(0.2), False, 3), (rgu.L2(0.2), True, 5)],
    ids=["enumeration", "simplices", "secants"],
)
def test_scoring(ambiguity, separable, states):
    mdp = random_mdp(3, states, 2, 2)
    own, built_in = (
        rgu.Problem(mdp, minimize=term, ambiguity=ambiguity).evaluate(random_policy(mdp, 0))
        for term in (negative_entropies(separable)[0], -rgu.state_entropy())
    )
    assert own.stopped == "converged"
    assert built_in.attained <= own.value
    assert own.attained <= built_in.value


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (rgu.Convex(lambda x: -(x**2).sum(), lambda x: -2 * x), "not convex"),
        (rgu.Convex(lambda x: (x**2).sum(), lambda x: x), "gradient"),
        (rgu.Convex(np.linalg.norm, lambda x: x / np.linalg.norm(x), separable=True), "not a sum"),
    ],
)
def test_spot_checks_warn(own, words):
    with pytest.warns(rgu.ModelWarning, match=words):
        rgu.Problem(random_mdp(0), minimize=own)


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (rgu.Convex(lambda x: x, lambda x: x), "Return one number"),
        (rgu.Convex(np.sum, lambda x: x[0]), r"shape \(4, 3\)"),
        (rgu.Convex(lambda x: np.nan, np.ones_like), "not finite"),
        (rgu.Convex.from_cvxpy(lambda x: cp.sum(cp.entr(x))), "of its negative"),
    ],
)
def test_refusals(own, words):
    with pytest.raises(rgu.InputError, match=words):
        rgu.Problem(random_mdp(0), minimize=own)


def test_enumeration_allows_for_vertices_too_close_to_tell_apart():
    mdp = rgu.MDP.from_arrays(np.full((2, 1, 2), 0.5), discount=0.5, initial="uniform")
    radius = 4e-12
    for slopes in ([1e9, -1e9], [-1e9, 1e9]):
        own = rgu.Convex(np.array(slopes).dot, lambda _, s=slopes: s, over="states")
        problem = rgu.Problem(mdp, minimize=own, ambiguity=rgu.Linf(radius))
        assert problem.evaluate({0: 0, 1: 0}).value >= 0.999 * 1e9 * radius
