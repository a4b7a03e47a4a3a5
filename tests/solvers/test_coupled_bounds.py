"""The quadratic and the log-sum guarantee, against every vertex, and against forgery."""

import copy
import itertools
import os
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import rgu_opt as rgu
from rgu_opt.api.policies import stated_weights
from rgu_opt.api.problem import instance_of
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import evaluate
from rgu_opt.checker.divergence import ReferenceChain, cost_above_entropy
from rgu_opt.checker.next_states import NextStateLaws
from rgu_opt.checker.quadratic import Multipliers, QuadraticForm
from rgu_opt.results.outcome import Gaps
from rgu_opt.solvers.bounds import lagrangian
from rgu_opt.solvers.bounds.entropy_program import EntropyProgram
from rgu_opt.solvers.scoring import boxes, coupled
from rgu_opt.solvers.scoring.divergence import DivergenceGame
from rgu_opt.solvers.scoring.quadratic import QuadraticSearch
from rgu_opt.solvers.search import Search
from rgu_opt.support.clock import Clock
from rgu_opt.terms.entropy import entropy_parts

FIRST = int(os.environ.get("FIRST_COUPLED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("COUPLED_TRIALS", "24")))
SIZE = 3


def entropy_of(shares):
    return -(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=-1)


def tiny_case(seed):
    """A problem, a policy, and its goal's highest level over all vertices, from the arrays."""
    random = np.random.default_rng(seed)
    corners = random.dirichlet(np.full(SIZE, random.choice([0.3, 3])), (2, SIZE, 2))
    corners[corners < 0.1] = 0  # so that some ranges reach 0
    corners /= corners.sum(axis=-1, keepdims=True)
    corners[1] += random.choice([0, 0.8]) * (corners[0] - corners[1])
    policy, costs = random.dirichlet([1, 1], SIZE), random.normal(size=(2, SIZE, 2))
    moves, target = random.normal(size=(SIZE, 2, SIZE)), random.dirichlet(np.ones(2 * SIZE))
    discount, horizon = random.choice([0.5, 0.9, 0.99]), 4 if seed % 8 == 7 else None
    lines = [
        {"scenario": k, "state": s, "action": a, "next_state": t, "probability": chance}
        | {"u": costs[0, s, a], "v": costs[1, s, a], "move": moves[s, a, t]}
        | {"target": target[2 * s + a]}
        for (k, s, a, t), chance in np.ndenumerate(corners)
    ]
    mdp = rgu.MDP.from_table(
        pd.DataFrame(lines), discount=discount, horizon=horizon, initial={0: 1}
    )

    picks = np.array(list(itertools.product((0, 1), repeat=2 * SIZE))).reshape(-1, SIZE, 2)
    kernels = corners[picks, np.arange(SIZE)[:, None], np.arange(2)]
    chains, start = np.einsum("sa,ksat->kst", policy, kernels), np.eye(SIZE)[0]
    if horizon is None:
        visits = start @ np.linalg.inv(np.eye(SIZE) - discount * chains)
    else:  # nature chooses anew in each of the periods that matter
        now = visits = start[None]
        for _ in range(horizon - 1):
            now = discount * np.einsum("ns,kst->nkt", now, chains)
            visits, now = (visits[:, None] + now).reshape(-1, SIZE), now.reshape(-1, SIZE)
    visits = visits / visits.sum(axis=1, keepdims=True)
    pairs = (visits[..., None] * policy).reshape(len(visits), -1)
    u, v = costs.reshape(2, -1) @ pairs.T
    squares = rgu.Convex.from_cvxpy(cp.sum_squares, over="states", separable=True)
    goal, levels = [
        lambda: (-rgu.state_entropy(), -entropy_of(visits)),
        lambda: (rgu.kl_to("target"), -entropy_of(pairs) - pairs @ np.log(target)),
        lambda: (
            rgu.per_step("move") - 2 * rgu.state_entropy(),
            (pairs * (kernels * moves).sum(axis=-1).reshape(len(pairs), -1)).sum(axis=1)
            - 2 * entropy_of(visits),
        ),
        lambda: (
            rgu.square(rgu.per_step("u") - 1) + rgu.square(rgu.per_step("v")),
            (u - 1) ** 2 + v**2,
        ),
        lambda: (squares, (visits**2).sum(axis=1)),
    ][0 if horizon else seed % 5]()
    return rgu.Problem(mdp, minimize=goal, ambiguity=rgu.Scenarios("sa")), policy, levels.max()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_vertex_passes_either_bound(seed):
    problem, policy, highest = tiny_case(seed)
    instance, random = instance_of(problem), np.random.default_rng(seed)
    bellman, function = Bellman(instance.nature, instance.model), instance.objective.function
    policy = instance.lifted(stated_weights(policy, instance))
    search, laws = (
        boxes.BoxSearch(bellman, function, policy, Clock()),
        NextStateLaws(bellman.checker, policy),
    )
    search.open(random, Clock())
    slack = 1e-12 * (1 + abs(highest))
    for box in (search._box, function.whole_box(policy)):
        form = QuadraticForm(laws, function, box)
        quadratic = QuadraticSearch(form, search.worst.occupancy.of_state)
        while not quadratic.finished:
            quadratic.advance(Clock())
        assert quadratic.bound >= highest - slack
        for size in () if quadratic.multipliers is None else (1e-3, 0.1, 0.5):
            shaken = (
                own * np.exp(size * random.normal(size=len(own))) for own in quadratic.multipliers
            )
            assert form.bound(Multipliers(*shaken)) >= highest - slack
    if (parts := entropy_parts(function)) is not None:
        game = DivergenceGame(bellman, parts, policy)
        for done in range(10):
            game.play(done / 10, moves_policy=False)
        for size in (0, 0.01, 1):
            shaken = (own * np.exp(size * random.normal(size=len(own))) for own in game.reference)
            cost = cost_above_entropy(laws, parts, ReferenceChain(*shaken))
            assert evaluate(bellman, cost, policy, Clock()).high >= highest - slack


def ring(size=40):
    def step(place, move, slip):
        return (place + (slip or move)) % size, {"far": abs(place - size // 2) / size}

    noise = {0: 0.8, 1: 0.1, -1: 0.1}
    return rgu.MDP.from_dynamics(step, initial=0, actions=[-1, 1], noise=noise, discount=0.97)


def drift(place):
    return {1: 0.7, -1: 0.3}


def steps_of(record, kind):
    (steps,) = record["certificate"]["guarantees"][0]["covers"]
    return steps, next(step for step in steps if step[0] == kind)


SETS = [rgu.L1(0.1, "sa"), rgu.L1(0.1), rgu.Linf(0.05, "sa"), rgu.Contamination(0.05)]


@pytest.mark.parametrize("ambiguity", SETS, ids=repr)
def test_the_quadratic_bound_beats_the_secants_and_verifies(ambiguity):
    problem = rgu.Problem(ring(), maximize="state_entropy()", ambiguity=ambiguity)
    instance = instance_of(problem)
    bellman, policy = Bellman(instance.nature, instance.model), stated_weights(drift, instance)
    search = boxes.BoxSearch(bellman, instance.objective.function, policy, Clock())
    search.open(np.random.default_rng(0), Clock())
    before = search.bound - search.worst.value
    found = problem.evaluate(drift, time_limit=2)
    while not search.opened:
        search.open(np.random.default_rng(0), Clock())
    assert 0 < search.bound - search.worst.value < 0.7 * before
    assert rgu.verify(problem, found)


@pytest.fixture(scope="module")
def proved():
    problem, found = rgu.Problem(ring(), maximize="state_entropy()", ambiguity=SETS[0]), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boxes.BoxSearch, "exhausted", property(lambda search: search.opened))
        found["quadratic"] = problem.evaluate(drift).to_dict()
        patch.setattr(coupled, "MOST_STATES", 0)
        patch.setattr(boxes, "TUNING", replace(boxes.TUNING, most_proof_numbers=1000))
        found["divergence"] = problem.evaluate(drift).to_dict()
    return problem, found


@pytest.mark.parametrize("kind", ["quadratic", "divergence"])
def test_forged_multipliers_are_rejected(proved, kind):
    problem, honest = proved[0], proved[1][kind]
    assert rgu.verify(problem, honest)
    assert not rgu.verify(problem, honest | {"value": honest["value"] + 1e-4})
    for name, factor in itertools.product(steps_of(honest, kind)[1][1], (0, -1, 0.5, 3, 1e100)):
        numbers = steps_of(forged := copy.deepcopy(honest), kind)[1][1]
        numbers[name] = [
            own * factor if place % 2 else own for place, own in enumerate(numbers[name])
        ]
        assert not rgu.verify(problem, forged), (name, factor)


def test_a_bound_on_one_half_of_the_box_is_no_bound_on_the_whole(proved):
    steps, bound = steps_of(forged := copy.deepcopy(proved[1]["quadratic"]), "quadratic")
    place = steps.index(bound)
    steps[place:] = [["split", 0, 1.0], bound, steps[-1], steps[-1]]
    assert "does not hold" in str(rgu.verify(proved[0], forged))


@pytest.mark.parametrize(
    "goal",
    ["-state_entropy()", "per_step(far) - 0.3 * state_entropy() - 0.1 * policy_entropy()"],
)
def test_newtons_method_finds_what_the_conic_program_does(goal):
    problem = rgu.Problem(ring(), minimize=goal)
    instance, conic = instance_of(problem), problem.solve(gap=1e-7)
    bellman, function = Bellman(instance.nature, instance.model), instance.objective.function
    program = EntropyProgram(*entropy_parts(function), bellman.center)
    _, policy = program.solve(Gaps(1e-6, 0.0), Clock())
    level = function.value(bellman.occupancy(policy, bellman.center))
    assert level == pytest.approx(conic.value, rel=1e-5)


def test_a_large_model_without_ambiguity_is_solved_and_with_it_has_a_useful_guarantee():
    nominal = rgu.Problem(mdp := ring(1000), maximize="state_entropy()")
    assert (found := nominal.solve()).status == "optimal" and rgu.verify(nominal, found)
    problem = rgu.Problem(mdp, maximize="state_entropy()", ambiguity=SETS[0])
    scored = problem.evaluate(drift)
    assert scored.value > 0.75 * scored.attained and rgu.verify(problem, scored)


def test_the_quadratic_bound_stays_in_reach_where_nature_can_do_nothing():
    def step(place, move, slip):
        return (place + (slip or move)) % 9, {}

    noise = {0: 0.8, 1: 0.1, -1: 0.1}
    mdp = rgu.MDP.from_dynamics(step, initial=0, actions=[-1, 1], noise=noise, horizon=6)
    instance = instance_of(rgu.Problem(mdp, maximize="state_entropy()", ambiguity=SETS[0]))
    bellman, function = Bellman(instance.nature, instance.model), instance.objective.function
    search = boxes.BoxSearch(bellman, function, policy := instance.model.uniform_policy(), Clock())
    search.open(np.random.default_rng(0), Clock())
    form = QuadraticForm(NextStateLaws(bellman.checker, policy), function, search._box)
    quadratic = QuadraticSearch(form, search.worst.occupancy.of_state)
    while not quadratic.finished:
        quadratic.advance(Clock())
    assert search.worst.value <= quadratic.bound < search.worst.value + 0.1


def ring_in_substeps(size=40):
    def slip(place, draw):
        return (place + draw) % size, {}

    later = rgu.Substep(slip, noise={0: 0.8, 1: 0.1, -1: 0.1})
    return rgu.MDP.from_dynamics(
        lambda place, move: ((place + move) % size, {}),
        then=later,
        initial=0,
        actions=[-1, 1],
        discount=0.97,
    )


@pytest.mark.parametrize(
    ("mdp", "ambiguity", "policy"),
    [
        (ring_in_substeps, SETS[0], drift),
        (ring, rgu.PerState({0: rgu.Linf(0.05, "sa")}, default=SETS[0]), drift),
        (ring, SETS[1], lambda place: 1),
    ],
    ids=["substeps", "per state", "deterministic"],
)
def test_no_kernel_that_is_found_passes_the_guarantee(mdp, ambiguity, policy):
    problem = rgu.Problem(mdp(), maximize="state_entropy()", ambiguity=ambiguity)
    found = problem.evaluate(policy, time_limit=1.5)
    assert found.value <= found.attained <= found.nominal
    assert found.attained - found.value < 0.2
    assert rgu.verify(problem, found)


def test_the_nominal_optimum_is_tried_where_the_convex_program_is_too_large(monkeypatch):
    monkeypatch.setattr(lagrangian, "TUNING", replace(lagrangian.TUNING, most_rows=0))
    offered, offer = [], Search.offer

    def noted(search, policy, *rest, **more):
        offered.extend([policy] * (not search.instance.unambiguous))
        return offer(search, policy, *rest, **more)

    monkeypatch.setattr(Search, "offer", noted)
    goal = rgu.square(rgu.per_step("far") - 0.3) - 0.01 * rgu.policy_entropy()
    nominal = rgu.Problem(ring(), minimize=goal)
    problem = rgu.Problem(ring(), minimize=goal, ambiguity=SETS[0])
    found, trusting = problem.solve(time_limit=2), nominal.solve()
    assert "nominal start" in found.statistics.stage.tolist()
    levels = [nominal.evaluate(policy.reshape(-1, 2)).value for policy in offered[:20]]
    assert min(levels) == pytest.approx(trusting.value, rel=0.02)
    assert found.value <= problem.evaluate(trusting.policy).value + 1e-6
