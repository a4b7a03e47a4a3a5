"""The checker, against forged and damaged results. FUZZ_TRIALS sets the mutations per result."""

import base64
import json
import os
import sys
import zlib
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from support import CASES, random_mdp
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.checker.fields import packed
from rgu_opt.cli.main import app
from rgu_opt.policies.texts import policy_digest
from rgu_opt.problem.digest import problem_digest

pytestmark = pytest.mark.filterwarnings("ignore:.*ragged.*(are different states|is read like)")

FUZZ_TRIALS = int(os.environ.get("FUZZ_TRIALS", "120"))
NAMES = ["dynamic", "all", "kl", "declared", "cone", "convex", "covers", "tree", "pure"]
WITHOUT_POLICY = ["infeasible"]
HUGE = [sign * 10.0**power for power in (8, 12, 14, 15, 16, 17, 18, 30, 199) for sign in (1, -1)]
JUNK = [None, True, 0, 1, -1, 2, 64, 10**400, 0.5, -0.0, 5e-324, 1e-300, 1e18, 1e200, -1e200]
JUNK += [float("nan"), float("inf"), "", "leaf", "tree", "\ud800", [], [[]], [0], {}, {"a": {}}]


def ball(norm):
    return rgu.Declared.from_cvxpy(lambda _, p: cp.norm(p.vector - p.nominal.vector, norm) <= 0.2)


def build(name):
    files = {"tree": "trap_budget", "pure": "budget_6x2_r20", "infeasible": "budget_infeasible"}
    if name in files:
        return rgu.load(CASES / f"{files[name]}.toml")
    objective, ambiguity, *constraints = {
        "dynamic": ("total(cost) + total(fee)", rgu.L1(0.3)),
        "all": ("total(cost)", rgu.Linf(0.1, support="all")),
        "kl": ("per_step(cost) - 0.1 * policy_entropy()", rgu.KL(0.1)),
        "declared": ("total(cost)", ball(1)),
        "cone": ("total(cost)", ball(2)),
        "convex": ("kl_to(target)", None, "per_step(risk) <= 0.6"),
        "covers": ("per_step(cost) - state_entropy()", rgu.Contamination(0.1)),
    }[name]
    mdp = random_mdp(1, 3, 2, 2 if name == "all" else 3)
    return rgu.Problem(mdp, minimize=objective, subject_to=constraints, ambiguity=ambiguity)


@cache
def saved(name):
    problem = build(name)
    return problem, problem.solve(gap=1e-3, deterministic=name == "pure").to_json()


def fresh(name):
    problem, text = saved(name)
    return problem, json.loads(text)


def accepted(problem, result, exact=False):
    try:
        return bool(rgu.verify(problem, result, exact=exact))
    except rgu.InputError:
        return False


def claim(result, **numbers):
    """Changes the value or the bound, and keeps the rest in step."""
    result |= numbers
    apart = result["value"] - result["bound"]
    gap = apart / max(abs(result["value"]), abs(result["bound"]))
    result |= {"gap": gap, "absolute_gap": apart, "attained": result["value"]}
    result["status"] = "optimal" if gap <= result["settings"]["gap"] else "feasible"
    return result


def overstated(name, side):
    """Both ends moved by 1%: down for a false value, and up for a false bound."""
    problem, result = fresh(name)
    shift = side * 0.01 * abs(result["value"])
    return problem, claim(result, value=result["value"] + shift, bound=result["bound"] + shift)


def holds(problem, result, step, exact=False):
    """Whether that one step passes, whatever becomes of the others."""
    try:
        return any(s.startswith(step) for s in rgu.verify(problem, result, exact=exact).checked)
    except rgu.InputError:
        return False


def as_infeasible(result):
    result |= dict.fromkeys(["value", "attained", "bound", "gap", "absolute_gap", "policy"])
    for row in result["constraints"]:
        row |= dict.fromkeys(["worst_case", "attained", "satisfied"])
    result["certificate"]["policy_hash"], result["status"] = policy_digest(None), "infeasible"
    return result


def unpacked(text):
    raw = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return raw.reshape(8, -1).T.copy().view("<f8").ravel()


@pytest.mark.parametrize("name", NAMES + WITHOUT_POLICY)
def test_honest_results_pass(name):
    assert rgu.verify(*fresh(name))
    exact = rgu.verify(*fresh(name), exact=True)
    assert not exact.failed
    assert bool(exact) == (name not in ("kl", "cone", "convex", "covers"))


def test_a_kernel_at_the_edge_of_a_power_cone_passes():
    def rule(state, p):
        return cp.sum(cp.power(p.vector - p.nominal.vector, 2, approx=False)) / 0.2 <= 0.2

    mdp, ambiguity = random_mdp(452, 6, 3, 4, discount=0.5), rgu.Declared.from_cvxpy(rule)
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=ambiguity)
    assert rgu.verify(problem, problem.solve())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("exact", [False, True])
def test_false_numbers_fail(name, exact):
    assert not holds(*overstated(name, -1), "value", exact)
    assert not holds(*overstated(name, 1), "bound", exact)
    problem, result = fresh(name)
    assert not accepted(problem, as_infeasible(result), exact)


@pytest.mark.parametrize("name", NAMES + WITHOUT_POLICY)
def test_another_status_fails(name):
    problem, result = fresh(name)
    for status in {"optimal", "feasible", "infeasible", "unknown"} - {result["status"]}:
        assert not accepted(problem, result | {"status": status})


@pytest.mark.parametrize("name", NAMES)
def test_another_policy_fails_even_with_its_hash(name):
    problem, result = fresh(name)
    for state in result["policy"]:
        actions = problem.mdp.actions_at(state)
        result["policy"][state] = dict.fromkeys(actions, 1 / len(actions))
    result["certificate"]["policy_hash"] = policy_digest(result["policy"])
    assert rgu.verify(problem, result).failed


def test_another_model_fails_even_with_its_hash():
    other, result = rgu.load(CASES / "budget_6x2_r20.toml", radius=0.3), fresh("pure")[1]
    assert "another model" in rgu.verify(other, result).failed[0]
    assert not holds(other, result | {"model_hash": problem_digest(other._instance)}, "value")


@pytest.mark.parametrize(
    "change",
    [{"limit": 9.0}, {"sense": ">="}, {"tolerance": 1.0}, {"satisfied": None}, {"attained": 9.0}],
)
def test_another_constraint_fails(change):
    problem, result = fresh("tree")
    result["constraints"][0] |= change
    assert rgu.verify(problem, result).failed


def test_a_worst_case_needs_a_policy():
    problem, result = fresh("infeasible")
    result["constraints"][0]["worst_case"] = 0.0
    assert rgu.verify(problem, result).failed


def test_a_bound_among_deterministic_policies_is_no_bound_for_all():
    problem, result = fresh("pure")
    assert "among deterministic stationary policies" in str(rgu.verify(problem, result))
    result["problem"]["deterministic"] = False
    assert not holds(problem, result, "bound")


def test_the_requested_gap_is_shown():
    assert "'optimal', within a gap of 0.001" in str(rgu.verify(*fresh("tree")))


def test_a_large_unused_cost_does_not_hide_a_gap():
    costs = {"cost": np.array([[1.0, 2.0, 1e9]])}
    mdp = rgu.MDP.from_arrays(np.ones((1, 3, 1)), costs, discount=0.5)
    problem = rgu.Problem(mdp, minimize="per_step(cost)")
    result = json.loads(problem.certify({0: 1}).to_json())
    assert result["status"] == "feasible"
    assert not accepted(problem, result | {"gap": 0.0, "status": "optimal"})


@pytest.mark.parametrize("name", ["dynamic", "all", "kl", "declared", "cone", "covers"])
def test_huge_values_buy_no_rounding(name):
    """A constant added to the values changes nothing but the rounding."""
    for offset in HUGE:
        problem, result = overstated(name, -1)
        for ceiling in result["certificate"]["guarantees"][0]["ceilings"]:
            ceiling["values"] = [value + offset for value in ceiling["values"]]
        assert not holds(problem, result, "value")
        problem, result = overstated(name, 1)
        if (proof := result["certificate"]["bound"])["kind"] == "lagrangian":
            proof["values"] = [value + offset for value in proof["values"]]
            assert not holds(problem, result, "bound")
            proof["tangents"] = []
            assert not accepted(problem, as_infeasible(result))


@pytest.mark.parametrize("size", [*HUGE, 1e-323, 5e-324, -5e-324, 1e-320])
def test_rounding_in_a_dual_proves_nothing(size):
    problem, result = fresh("tree")
    proof, states = result["certificate"]["bound"], len(problem.mdp.states)
    scenario, random = proof["steps"][0], np.random.default_rng(0)
    proof |= {"level": None, "cutoff": None}
    duals = [np.full(states, size * random.uniform(1, 9)) for _ in range(40)]
    proof["steps"] = [scenario, *(["floor", packed(dual)] for dual in duals), ["leaf"]]
    for exact in (False, True):
        assert not accepted(problem, as_infeasible(result), exact)


@pytest.mark.parametrize("key", ["level", "cutoff"])
def test_a_huge_cutoff_buys_no_rounding(key):
    for size in HUGE:
        problem, result = overstated("tree", 1)
        result["certificate"]["bound"][key] = size
        assert not holds(problem, result, "bound")


def test_a_tiny_weight_buys_no_rounding():
    for weight in (5e-324, 1e-322, 1e-300, 1e-20):
        problem, result = overstated("dynamic", 1)
        proof = result["certificate"]["bound"]
        proof["tangents"][0]["weight"] = weight
        proof["values"] = [weight * value for value in proof["values"]]
        assert not holds(problem, result, "bound")


def test_multipliers_that_cancel_buy_no_rounding():
    mdp = rgu.MDP.from_arrays(np.full((2, 1, 2), 0.5), {"cost": np.eye(2, 1)}, discount=0.5)
    rows = [({(0, 0): 1}, ">=", 0.5), ({(0, 1): 1}, ">=", 0.5)]
    with pytest.warns(rgu.ModelWarning):
        pinned = rgu.Polyhedron({0: rows, 1: rows})
        problem = rgu.Problem(mdp, minimize="per_step(cost)", ambiguity=pinned)
    result = json.loads(problem.solve().to_json())
    (ceiling,) = result["certificate"]["guarantees"][0]["ceilings"]
    ceiling["values"] = [1.0, 0.5]
    for size in HUGE:
        ceiling["multipliers"] = [[size] * len(own) for own in ceiling["multipliers"]]
        for value in (0.25, 0.3, 0.375, 0.4):
            assert not holds(problem, result | {"value": value, "attained": value}, "value")


def test_a_tree_must_be_whole():
    problem, result = fresh("pure")
    steps = result["certificate"]["bound"]["steps"]
    needed = [place for place, step in enumerate(steps) if step[0] in ("cells", "leaf", "floor")]
    assert len(needed) > 3
    for place in needed[:20]:
        result["certificate"]["bound"]["steps"] = steps[:place] + steps[place + 1 :]
        assert not accepted(problem, result)


def mutate(data, random):
    """Changes one place, found by a random walk so that long lists do not get every turn."""
    while True:
        key = list(data if isinstance(data, dict) else range(len(data)))[random.integers(len(data))]
        own = data[key]
        if not (isinstance(own, dict | list) and own and random.random() < 0.85):
            break
        data = own
    move, factor = random.integers(4), [*HUGE, 0, -1, 1.01, 1e-320][random.integers(len(HUGE) + 4)]
    if move == 0:
        del data[key]
    elif move == 1 and isinstance(own, list | str):
        data[key] = own[: len(own) // 2] if random.random() < 0.5 else own * 2
    elif move == 2 and isinstance(own, str) and own.startswith("eF"):
        with np.errstate(all="ignore"):
            data[key] = packed(unpacked(own) * factor)
    elif move == 2 and isinstance(own, float | list):
        scaled = [
            x * factor if isinstance(x, float) else x
            for x in (own if isinstance(own, list) else [own])
        ]
        data[key] = scaled if isinstance(own, list) else scaled[0]
    else:
        data[key] = json.loads(json.dumps(JUNK[random.integers(len(JUNK))]))


@pytest.mark.parametrize("name", NAMES + WITHOUT_POLICY)
def test_damage_is_refused_or_harmless(name):
    random, honest = np.random.default_rng(0), fresh(name)[1]
    for turn in range(FUZZ_TRIALS):
        problem, result = fresh(name)
        mutate(result if turn % 2 else result["certificate"], random)
        if accepted(problem, result, exact=turn % 8 < 2):
            for key in ("status", "value", "bound", "policy"):
                assert result[key] == honest[key]


@pytest.mark.parametrize("name", NAMES)
def test_no_damage_proves_a_false_number(name):
    random = np.random.default_rng(1)
    for turn in range(FUZZ_TRIALS):
        side, step, part = [(-1, "value", "guarantees"), (1, "bound", "bound")][turn % 2]
        problem, result = overstated(name, side)
        mutate(result["certificate"][part], random)
        assert not holds(problem, result, step, exact=turn % 8 < 2)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_an_input_error(share, tmp_path):
    problem, text = saved("tree")
    (path := tmp_path / "result.json").write_text(text[: int(share * len(text))])
    with pytest.raises(rgu.InputError, match="cut short"):
        rgu.verify(problem, path)


@pytest.mark.parametrize("content", [b"[" * 100_000, b"\xff\xfe\x00", b"[]", b"1" * 5000, b"null"])
def test_a_file_that_is_no_result_is_an_input_error(content, tmp_path):
    (path := tmp_path / "result.json").write_bytes(content)
    with pytest.raises(rgu.InputError):
        rgu.verify(saved("tree")[0], path)


def test_a_python_function_is_named_and_not_passed():
    own = rgu.Convex(lambda x: (x**2).sum(), lambda x: 2 * x)
    problem = rgu.Problem(random_mdp(0, 3, 2), minimize=own)
    found = rgu.verify(problem, problem.solve(time_limit=2))
    assert not found and not found.failed
    assert "Python function" in found.unchecked[0]


@pytest.mark.parametrize("name", NAMES + WITHOUT_POLICY)
def test_checking_calls_no_solver_and_no_compiled_code(name):
    problem, result, called = build(name), fresh(name)[1], set()

    def note(frame, event, argument):
        called.add((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
        if event == "c_call":
            called.add((argument.__module__ or "", argument.__name__))

    sys.setprofile(note)
    try:
        assert rgu.verify(problem, result)
    finally:
        sys.setprofile(None)
    solvers = (
        "rgu_opt.solvers",
        "rgu_opt.bellman",
        "rgu_opt.support.compiling",
        "numba",
        "cvxpy",
        "highspy",
        "clarabel",
    )
    assert not [own for own in called if own[0].startswith((*solvers, "scipy.optimize"))]
    moves = {"respond", "update", "sweep", "project", "maximise", "multipliers", "witness"}
    assert not [own for own in called if own[0].startswith("rgu_opt.oracles") and own[1] in moves]


def test_exit_codes(tmp_path):
    path = tmp_path / "result.json"

    def code(model, text, *flags):
        path.write_text(text)
        arguments = ["verify", str(CASES / f"{model}.toml"), str(path), *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code

    text, curved = saved("tree")[1], rgu.load(CASES / "kl_s.toml").solve().to_json()
    assert code("trap_budget", text) == code("trap_budget", text, "--exact") == 0
    assert code("budget_infeasible", saved("infeasible")[1]) == 0
    assert code("trap_budget", json.dumps(overstated("tree", 1)[1])) == code("trap", text) == 1
    assert code("trap_budget", text[:-20]) == code("trap_budget", "{}") == 2
    assert (code("kl_s", curved), code("kl_s", curved, "--exact")) == (0, 3)
    for key in ("radius", "set", "discount", "initial", "minimize", "subject_to", "terminal", "x"):
        for junk in JUNK:
            result = fresh("tree")[1]
            result["settings"]["overrides"] = {key: junk}
            assert code("trap_budget", json.dumps(result)) in (0, 1, 2)


def test_the_entropy_of_a_nearly_pure_policy_passes():
    problem = rgu.Problem(random_mdp(0, 2, 3), maximize="policy_entropy()", ambiguity=rgu.L1(0.2))
    for rare in np.random.default_rng(0).uniform(0, 1e-7, (40, 2, 2)):
        policy = np.column_stack((rare, 1 - rare.sum(axis=1) + 1e-9))
        assert rgu.verify(problem, problem.evaluate(policy))
