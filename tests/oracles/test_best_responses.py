"""Each compiled loop against a conic program written from the set's definition."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from support import SETS, definition, random_mdp, solved

import rgu_opt as rgu
from rgu_opt.bellman.operator import Bellman
from rgu_opt.sets.base import bind
from rgu_opt.support.arrays import normalised
from rgu_opt.terms.function import Linear

every_set = pytest.mark.parametrize("name", SETS)


def stage(name, seed, entropy=0.0):
    model, random = random_mdp(seed, 4, 3, 4, kind=name)._model, np.random.default_rng(seed)
    rows, entries = 0.3 * random.random(model.row_count), random.random(model.entry_count)
    cost, values = Linear(model, rows, entries, entropy), random.random(model.state_count)
    return model, Bellman(bind(SETS[name], model)), cost, values


def action_values(model, cost, values, state, p):
    own, start = model.entries_of(state), model.local_start(state)
    payoff = cost.entry[own] + model.discount * values[model.successor[own]]
    future = [payoff[a:b] @ p[a:b] for a, b in itertools.pairwise(start)]
    return cost.row[model.rows_of(state)] + cp.hstack(future)


def assert_inside(name, model, kernel):
    for state in range(model.state_count):
        own = kernel[model.entries_of(state)]
        p = cp.Variable(len(own))
        assert (
            solved(cp.Minimize(cp.norm1(p - own)), definition(SETS[name], model, state, p)) < 1e-6
        )


@every_set
@pytest.mark.parametrize("seed", range(2))
def test_response(name, seed):
    model, bellman, cost, values = stage(name, seed)
    policy = normalised(
        np.random.default_rng(seed).normal(0.7, 1, model.row_count), model.state_start
    )
    step = bellman.respond(cost, policy, values)
    for state in range(model.state_count):
        p = cp.Variable(model.local_start(state)[-1])
        mean = policy[model.rows_of(state)] @ action_values(model, cost, values, state, p)
        worst = solved(cp.Maximize(mean), definition(SETS[name], model, state, p))
        assert step.residual[state] + values[state] == pytest.approx(worst, abs=1e-6)
    allowed = 1e-11 + 10 * bellman.nature.precision
    assert step.high - step.low == pytest.approx(model.discount * step.span, abs=allowed)
    assert_inside(name, model, bellman.kernel.probability)


@every_set
@pytest.mark.parametrize("entropy", [0.0, 0.01, 0.3])
def test_update_is_a_saddle_point(name, entropy):
    model, bellman, cost, values = stage(name, 3, entropy)
    policy = np.empty(model.row_count)
    residual = bellman.update(cost, policy, values).residual
    assert_inside(name, model, bellman.kernel.probability)
    for state in range(model.state_count):
        p = cp.Variable(model.local_start(state)[-1])
        q = action_values(model, cost, values, state, p)
        least = -entropy * cp.log_sum_exp(-q / entropy) if entropy else cp.min(q)
        best = solved(cp.Maximize(least), definition(SETS[name], model, state, p))
        assert residual[state] + values[state] == pytest.approx(best, abs=1e-6)
    assert bellman.respond(cost, policy, values).residual == pytest.approx(residual, abs=1e-10)


@every_set
@pytest.mark.parametrize("distance", [0.01, 0.3, 30])
def test_projection(name, distance):
    model, bellman, _, _ = stage(name, 5)
    point = model.probability + distance * np.random.default_rng(0).normal(size=model.entry_count)
    nearest = bellman.nature.project(point)
    assert_inside(name, model, nearest)
    for state in range(model.state_count):
        own, p = model.entries_of(state), cp.Variable(model.local_start(state)[-1])
        least = solved(
            cp.Minimize(cp.norm2(p - point[own])), definition(SETS[name], model, state, p)
        )
        assert np.linalg.norm(nearest[own] - point[own]) == pytest.approx(least, rel=1e-6, abs=1e-6)


@every_set
@pytest.mark.parametrize("objective", ["total(fee)", "total(cost) - policy_entropy()"])
def test_constraint_form_solves_like_the_compiled_loops(name, objective):
    mdp = random_mdp(7, kind=name)
    fast, slow = (
        rgu.Problem(mdp, minimize=objective, ambiguity=ambiguity).solve()
        for ambiguity in (SETS[name], SETS[name] & rgu.Polyhedron({}))
    )
    assert fast.gap <= 1e-8
    assert slow.gap <= 1e-6
    assert slow.bound <= fast.value
    assert fast.bound <= slow.value


def test_each_state_may_have_its_own_set():
    mdp, radii = random_mdp(2), {0: 0.1, 1: 0.5, 2: 0.0, 3: 0.3}
    declared = rgu.Declared.from_cvxpy(lambda _, p: cp.norm1(p.vector - p.nominal.vector) <= 0.5)
    mixed = rgu.PerState({0: rgu.L1(0.1), 1: declared, 2: None}, default=rgu.L1(0.3))
    values = [
        rgu.Problem(mdp, minimize="total(fee)", ambiguity=ambiguity).solve().value
        for ambiguity in (rgu.L1(radii), mixed, mixed & rgu.Linf(1))
    ]
    assert values == pytest.approx([values[0]] * 3, rel=1e-7)


@pytest.mark.parametrize(
    "ambiguity", [rgu.Contamination(1), rgu.L1(2, "sa"), rgu.Linf(1), rgu.L2(9), rgu.L2(9, "sa")]
)
def test_a_row_that_ties_at_the_center_still_meets_its_worst_case(ambiguity):
    lines = [("risky", 1, 1), ("risky", 0, 5), ("safe", 0.5, 0), ("safe", 0.5, 1)]
    table = pd.DataFrame(lines, columns=["action", "probability", "fee"])
    mdp = rgu.MDP.from_table(table.assign(state=0, next_state=0), discount=0.5)
    solution = rgu.Problem(mdp, minimize="total(fee)", ambiguity=ambiguity).solve()
    assert solution.value == pytest.approx(2)


@pytest.mark.parametrize("seed", range(6))
def test_a_vanishing_entropy_weight_leaves_the_scenario_game_solved(seed):
    mdp = random_mdp(seed, kind="scenarios")
    hard, soft = (
        rgu.Problem(mdp, minimize=objective, ambiguity=rgu.Scenarios()).solve()
        for objective in ("total(fee)", "total(fee) - 1e-15 * policy_entropy()")
    )
    assert soft.value == pytest.approx(hard.value, rel=1e-7)


def test_projection_stays_inside_a_tiny_kl_ball():
    model, radius = random_mdp(0)._model, 1e-15
    center = model.probability
    point = center + np.random.default_rng(0).normal(size=len(center))
    change = bind(rgu.KL(radius, "sa"), model).project(point) - center
    divergence = np.bincount(model.entry_row, change**2 / np.maximum(2 * center, 1e-300))
    assert divergence.max() == pytest.approx(radius, rel=1e-4, abs=0)
