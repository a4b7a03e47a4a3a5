"""Tails at their edges: refusals, forged results, and models that are awkward for the grid."""

import base64
import copy
import zlib

import pandas as pd
import pytest
from shop import CVAR, shop, solved, solved_shop

import rgu_opt as rgu
from rgu_opt.checker.fields import Field, packed
from rgu_opt.policies.texts import policy_digest


@pytest.fixture(scope="module")
def robust():
    return solved_shop()


@pytest.mark.parametrize(
    ("goal", "timing", "message"),
    [
        ("cvar(total(cost), 0)", {}, "level of cvar must be above 0"),
        ("quantile(total(cost), 90)", {}, "at most 1, not 90"),
        ("cvar(cost, 0.1)", {}, r"total\('cost'\)"),
        ("cvar(total(cost))", {}, "a total and a number"),
        ("cvar(total(price), 0.1)", {}, "no signal column 'price'"),
        ("cvar(per_step(cost), 0.1)", {"discount": 1}, "is an average"),
        (f"{CVAR} + cvar(total(lost), 0.1)", {}, "two totals.*the limit is one"),
        (f"{CVAR} - cvar(total(cost), 0.5)", {}, "both ends of one"),
        (f"{CVAR} + quantile(total(cost), 0.5)", {}, "cannot be added"),
        (f"pos({CVAR})", {}, "has no method beside a tail"),
        (f"{CVAR} - state_entropy()", {}, "has no method beside a tail"),
        (
            " + ".join(f"excess(total(cost), {k})" for k in range(9)),
            {},
            "9 tail terms, and the limit is 8",
        ),
        (
            "probability(total(cost) > 9)",
            {"discount": 0.99999},
            "grid for the total so far cannot fit",
        ),
    ],
)
def test_refusals(goal, timing, message):
    with pytest.raises(rgu.InputError, match=message):
        rgu.Problem(shop(**timing), minimize=goal)


def test_what_has_no_method_is_refused_by_name(robust):
    problem = robust[0]
    adaptive = rgu.Problem(shop(), minimize="total(cost)").solve(policy=rgu.Adaptive())
    for call, message in [
        (lambda: problem.solve(deterministic=True), "deterministic=True has no method"),
        (lambda: problem.solve(policy=rgu.Tied("state")), "Tied has no method"),
        (lambda: problem.solve(method="global"), "has one method"),
        (lambda: problem.evaluate(adaptive.policy), "from Adaptive"),
        (problem.to_pyomo, "no tail"),
        (
            lambda: rgu.Problem(shop(), minimize=CVAR, subject_to="total(lost) / total(cost) <= 1"),
            "a ratio has no",
        ),
        (lambda: rgu.Problem(shop(), minimize=CVAR, subject_to=rgu.total("lost") < 1), "strict"),
    ]:
        with pytest.raises(rgu.InputError, match=message):
            call()
    assert "exact arithmetic" in rgu.verify(*robust, exact=True).unchecked[0]


def forgeries(record):
    """Each claims more than is true, or damages a proof."""

    def changed(*path, to):
        other = part = copy.deepcopy(record)
        for key in path[:-1]:
            part = part[key]
        part[path[-1]] = to(part[path[-1]])
        apart = other["value"] - other["bound"]
        return other | {
            "absolute_gap": abs(apart),
            "gap": abs(apart) / max(abs(other["value"]), abs(other["bound"])),
        }

    yield changed("value", to=lambda own: own - 0.5 * record["absolute_gap"] - 1e-7)
    yield changed("bound", to=lambda own: own + 0.5 * record["absolute_gap"] + 1e-7)
    yield changed("constraints", 0, "worst_case", to=lambda own: own - 1e-3)
    yield changed(
        "certificate", "guarantees", 1, "cases", 0, "thresholds", to=lambda own: [own[0] - 3]
    )
    yield changed(
        "certificate", "bound", "cases", 0, "passes", 0, "prices", to=lambda own: [2.0, *own[1:]]
    )
    yield changed("certificate", "bound", "cases", 0, "places", to=lambda own: [own[0]] * len(own))
    yield changed("policy", "choices", "action", to=lambda own: ["0"] * len(own))
    if "values" in record["certificate"]["guarantees"][0]["cases"][0]:
        for path, shift in (
            (("guarantees", 0, "cases", 0), -0.5),
            (("bound", "cases", 0, "passes", 0), 0.5),
        ):
            yield changed(
                "certificate",
                *path,
                "values",
                to=lambda own, shift=shift: packed(_unpacked(own) * (1 + shift)),
            )


def _unpacked(text):
    return Field(text).unpacked(len(zlib.decompress(base64.b64decode(text))) // 8)


@pytest.mark.parametrize("timing", [{"horizon": 4}, {"discount": 0.5}], ids=str)
def test_forged_results_are_rejected(timing):
    best = rgu.Problem(shop(**timing), minimize=CVAR).solve(gap=0.01).value
    problem = rgu.Problem(
        shop(**timing), minimize="total(cost)", subject_to=f"{CVAR} <= {1.02 * best}"
    )
    for forged in forgeries(solved(problem, gap=0.003).to_dict()):
        assert not rgu.verify(problem, forged)


def table(lines, **settings):
    columns = ["state", "action", "next_state", "probability", "cost"]
    return rgu.MDP.from_table(pd.DataFrame(lines, columns=columns), initial="a", **settings)


@pytest.mark.parametrize("limit", [7, 13, 29, 50])
@pytest.mark.parametrize("price", [1, 5e-324])
def test_a_rounding_in_the_limit_of_a_quantile_proves_no_infeasibility(limit, price):
    mdp = table([("a", "x", "a", 0.5, 0), ("a", "x", "a", 0.5, 1)], horizon=2, discount=0.9)
    limited = f"quantile({3 if price == 1 else 0.6} * total(cost) + 0.1, 0.9) <= {limit}"
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to=limited)
    record = problem.solve().to_dict()
    record["certificate"]["bound"]["cases"][0]["passes"][0]["prices"] = [0, price, 0]
    record |= dict.fromkeys(["policy", "value", "bound", "gap", "absolute_gap"])
    record["status"], record["certificate"]["policy_hash"] = "infeasible", policy_digest(None)
    record["constraints"][0].update(worst_case=None, satisfied=None)
    assert not rgu.verify(problem, record)


def test_a_policy_cannot_remember_a_total_that_depends_on_a_parameter():
    def game(first):
        def step(state, action, draw):
            return min(state + 1, 2), {"cost": (4, 100 * draw)[action] if state else first(draw)}

        noise = {0: 0.5, 1: 0.5}
        return rgu.MDP.from_dynamics(step, initial=0, actions=[0, 1], noise=noise, horizon=2)

    found = solved(rgu.Problem(game(lambda draw: 9 * draw), minimize="cvar(total(cost), 0.5)"))
    price = rgu.Parameter("price", 0, 20)
    with pytest.raises(rgu.InputError, match="remembers its total"):
        rgu.Problem(game(lambda _: price), minimize="total(cost)").evaluate(found.policy)


@pytest.mark.parametrize("timing", [{"horizon": 1}, {"discount": 1}])
def test_a_set_for_each_state(timing):
    mdp = table([("a", "x", "f", 0.5, 0), ("a", "x", "e", 0.5, 1)], terminal=["e", "f"], **timing)
    ambiguity = rgu.PerState({}, default=rgu.L1(0.1))
    found = solved(rgu.Problem(mdp, minimize="cvar(total(cost), 0.8)", ambiguity=ambiguity))
    assert found.value == pytest.approx(0.55 / 0.8, rel=1e-4)


def test_a_parameter_that_only_one_step_meets():
    chance = rgu.Parameter("chance", 0.1, 0.3)
    mdp = rgu.MDP.from_dynamics(
        lambda state, action, draw: (1, {"cost": draw}),
        initial=0,
        actions=[0],
        horizon=2,
        noise=lambda state, action: {0: 0.5, 1: 0.5} if state else {0: 1 - chance, 1: chance},
    )
    found = solved(rgu.Problem(mdp, minimize="cvar(total(cost), 0.5)"))
    assert found.value == pytest.approx(1.3, rel=1e-4)


def test_a_cycle_that_pays_is_used_to_pass_a_threshold():
    mdp = table([("a", "x", "a", 1, 1), ("a", "y", "e", 1, 0)], discount=1, terminal=["e"])
    problem = rgu.Problem(mdp, maximize="probability(total(cost) > 2)")
    found = problem.solve()
    assert found.value == pytest.approx(1, abs=1e-4) and rgu.verify(problem, found)


def test_the_tail_of_a_signal_that_a_fit_averaged_is_refused(tmp_path):
    log = pd.DataFrame({"state": 0, "action": 0, "next_state": [0, 1] * 50})
    log = pd.concat([log.assign(cost=0), log.assign(cost=10), log.assign(state=1, cost=0)])
    fitted, goal = rgu.fit(log), "probability(total(cost) > 12)"
    fitted.save(tmp_path / "fitted.toml", discount=0.5, initial="0")
    with pytest.raises(rgu.InputError, match="only its means"):
        rgu.Problem(fitted.mdp(discount=0.5, initial=0), minimize=goal)
    with pytest.raises(rgu.InputError, match="only its means"):
        rgu.load(tmp_path / "fitted.toml", minimize=goal)


def test_a_chance_limit_closes_where_runs_may_end_at_the_least_total():
    """No shortage at all is likely, and the other amounts are no round numbers."""

    def month(level, release, inflow):
        short = (3 - min(release, level + inflow)) * 2**0.5
        left = min(max(level + inflow - release, 0), 8)
        return left, {"short": short, "cost": short**2}

    inflows = {0: 0.2, 2: 0.3, 4: 0.3, 6: 0.2}
    mdp = rgu.MDP.from_dynamics(month, initial=4, actions=[2, 3], noise=inflows, horizon=12)
    late = "probability(total(short) > 3)"
    levels = [rgu.Problem(mdp, minimize=goal).solve() for goal in ("total(cost)", late)]
    limit = (levels[0].measure(late).nominal + levels[1].value) / 2
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to=f"{late} <= {limit}")
    found = problem.solve(gap=1e-3)
    assert found.status == "optimal" and found.bound > 1.001 * levels[0].value
    assert found.attained == pytest.approx(found.nominal, rel=1e-4)
    assert rgu.verify(problem, found)
