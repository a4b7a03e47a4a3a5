"""The oracle and the values by state, against proved scores and finite differences."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import rgu_opt as rgu
from rgu_opt import plot
from rgu_opt.api.mdp import model_of

RANDOM = np.random.default_rng(5)
KERNELS = RANDOM.dirichlet(np.ones(4), (3, 4, 3))
SIGNALS = {"gain": RANDOM.normal(size=(4, 3)), "wear": RANDOM.random((4, 3, 4))}
POLICIES = RANDOM.dirichlet(np.ones(3), (5, 4))
SETS = [None, rgu.L1(0.2, "sa"), rgu.L1(0.2), rgu.KL(0.05, "sa"), rgu.Contamination(0.1)]


def model(initial=(0.4, 0.3, 0.2, 0.1), **timing):
    timing = timing or {"discount": 0.9}
    start = dict(enumerate(initial))
    return rgu.MDP.from_arrays(KERNELS[0], signals=SIGNALS, initial=start, **timing)


def scenarios(initial=0):
    lines = [
        (k, s, a, t, chance, SIGNALS["gain"][s, a], SIGNALS["wear"][s, a, t])
        for (k, s, a, t), chance in np.ndenumerate(KERNELS)
    ]
    columns = ["scenario", "state", "action", "next_state", "probability", "gain", "wear"]
    return rgu.MDP.from_table(
        pd.DataFrame(lines, columns=columns), discount=0.9, initial={initial: 1}
    )


def problems():
    goals = {"maximize": "total(gain) + 0.5 * policy_entropy()", "subject_to": "total(wear) <= 99"}
    for ambiguity in SETS:
        yield rgu.Problem(model(), **goals, ambiguity=ambiguity)
    yield rgu.Problem(model(horizon=3), **goals, ambiguity=SETS[1])
    yield rgu.Problem(scenarios(), **goals, ambiguity=rgu.Models())
    yield rgu.Problem(scenarios(), **goals, ambiguity=rgu.Models(risk="mean"))
    yield rgu.Problem(model(), minimize="square(per_step(gain) - 5)", ambiguity=SETS[1])
    yield rgu.Problem(model(), minimize="maximum(total(gain), total(wear) - 4)", ambiguity=SETS[3])


@pytest.mark.parametrize("problem", list(problems()), ids=repr)
def test_levels_are_the_proved_ones_and_gradients_match_finite_differences(problem):
    found = (oracle := problem.oracle())(POLICIES)
    proved = problem.evaluate(POLICIES[2], gap=1e-8)
    levels = [proved.value, *(own.worst_case for own in proved.constraints)]
    assert found.levels[2] == pytest.approx(levels, rel=1e-6)
    step = 1e-6 * (POLICIES[::-1] - POLICIES)
    change = (oracle(POLICIES + step).levels - oracle(POLICIES - step).levels) / 2
    assert np.einsum("ngsa,nsa->ng", found.gradients, step) == pytest.approx(
        change, rel=1e-3, abs=1e-11
    )
    assert found.kernels.sum(axis=-1) == pytest.approx(1)


def test_values_solve_the_bellman_equation_of_the_kernel_that_comes_with_them():
    found = rgu.Problem(model(), maximize="total(gain)", ambiguity=SETS[1]).oracle()(POLICIES)
    ahead = np.einsum("nsat,nt->nsa", found.kernels[:, 0], found.values[:, 0])
    assert found.action_values[:, 0] == pytest.approx(SIGNALS["gain"] + 0.9 * ahead)
    assert found.values[:, 0] == pytest.approx((POLICIES * found.action_values[:, 0]).sum(axis=-1))
    assert np.abs(found.kernels[:, 0] - KERNELS[0]).sum(axis=-1).max() <= 0.2 + 1e-12


def test_a_model_too_large_for_dense_solves():
    def step(place, move, slip):
        return (place + (slip or move)) % 150, {"cost": place % 7}

    noise = {0: 0.8, 1: 0.1, -1: 0.1}
    mdp = rgu.MDP.from_dynamics(step, initial=0, actions=[-1, 1], noise=noise, discount=0.9)
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=SETS[1])
    policies = np.random.default_rng(0).dirichlet([1, 1], (3, 150))
    assert problem.oracle()(policies).levels[1, 0] == pytest.approx(
        problem.evaluate(policies[1]).value
    )


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        (POLICIES[0], "policy.None"),
        (2 * POLICIES, "policy 0 .* state '0'"),
        (POLICIES * np.nan, "policy 0"),
    ],
)
def test_bad_policies_are_named(policies, message):
    with pytest.raises(rgu.InputError, match=message):
        rgu.Problem(model(), maximize="total(gain)").oracle()(policies)


@pytest.mark.parametrize("ambiguity", SETS[:3], ids=repr)
@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 3, "discount": 0.9}], ids=str)
def test_values_are_those_of_a_start_in_each_state(ambiguity, timing):
    goals = {"maximize": "2 * total(gain) + 1", "ambiguity": ambiguity}
    found = rgu.Problem(model((1, 0, 0, 0), **timing), **goals).evaluate(POLICIES[0])
    values, wear = found.values().to_numpy(), found.values("total(wear)").to_numpy()
    for state in range(4):
        own = rgu.Problem(model(np.eye(4)[state], **timing), **goals).evaluate(POLICIES[0])
        assert (values[state], wear[state]) == pytest.approx(
            (own.value, own.measure("total(wear)").worst)
        )
    if ambiguity is not SETS[2]:
        assert (found.action_values().to_numpy()[:4] * POLICIES[0]).sum(axis=1) == pytest.approx(
            values[:4]
        )
    if "horizon" in timing:
        assert values[-4:] == pytest.approx(2 * (SIGNALS["gain"] * POLICIES[0]).sum(axis=1) + 1)


def test_values_under_a_set_of_models():
    goals = {"maximize": "total(gain)", "ambiguity": rgu.Models()}
    each = [rgu.Problem(scenarios(own), **goals).evaluate(POLICIES[0]) for own in range(4)]
    assert each[0].values().tolist() == pytest.approx([own.value for own in each])


def lake(**settings):
    fields = {"row": np.arange(16) // 4, "column": np.arange(16) % 4}
    return rgu.MDP.from_gymnasium(
        gymnasium.make("FrozenLake-v1").unwrapped, fields=fields, **settings
    )


def test_a_hole_has_a_cost_and_a_chance_has_values_and_a_heat_map():
    holes = {"fall": dict.fromkeys([5, 7, 11, 12], 1.0)}
    mdp = lake(discount=1, final=holes)
    assert set(map(int, mdp.terminal)) == {5, 7, 11, 12, 15}
    found = rgu.Problem(mdp, maximize="probability(reward)").solve()
    assert found.values()[[0, 5, 14]].tolist() == pytest.approx([14 / 17, 0, 16 / 17])
    assert found.values("total(fall)")[[0, 5]].tolist() == pytest.approx([3 / 17, 1])
    assert found.action_values().max(axis=1)[14] == pytest.approx(16 / 17)
    shades = plot.values(found).axes[0].images[0].get_array()
    assert shades[3, 2] == pytest.approx(16 / 17)
    shares = plot.occupancy(found, "row").axes[0].images[0].get_array()
    assert shares.sum() == pytest.approx(found.occupancy().replace(np.inf, 0).occupancy.sum())
    with pytest.raises(rgu.InputError, match="no field 'rows'"):
        plot.values(found, "rows")


def test_a_result_of_the_model_with_one_end_state_still_verifies():
    mdp = lake(discount=0.9)
    earlier = rgu.MDP(model_of(mdp).released_form())
    record = rgu.Problem(earlier, maximize="total(reward)", ambiguity=SETS[1]).solve().to_dict()
    problem = rgu.Problem(mdp, maximize="total(reward)", ambiguity=SETS[1])
    assert "(end)" in earlier.terminal and rgu.verify(problem, record)
    assert problem.evaluate(record["policy"]).nominal == pytest.approx(record["nominal"])


def test_a_policy_function_may_return_a_vector():
    problem = rgu.Problem(model(), maximize="total(gain)")
    by_vector = problem.evaluate(lambda state: POLICIES[0, state].astype(np.float32))
    assert by_vector.value == pytest.approx(problem.evaluate(POLICIES[0]).value, rel=1e-5)
    with pytest.raises(rgu.InputError, match="each of the 3 actions"):
        problem.evaluate(lambda state: [0.5, 0.5])


@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 3}], ids=str)
def test_a_target_for_the_states_alone(timing):
    target, mdp = np.array([0.1, 0.2, 0.3, 0.4]), model(**timing)
    for given in (target, dict(enumerate(target))):
        problem = rgu.Problem(mdp, minimize=rgu.kl_to(given, over="states"))
        found = problem.evaluate(POLICIES[0])
        shares = found.occupancy().groupby("state").occupancy.sum().to_numpy()
        assert found.value == pytest.approx(shares @ np.log(shares / target)) and rgu.verify(
            problem, found
        )
    copied = rgu.Problem(mdp, minimize=rgu.kl_to(POLICIES[1], over="states")).solve()
    assert copied.value == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("limit", "settings"),
    [(99, {}), (-1, {}), (99, {"deterministic": True}), (99, {"policy": rgu.Adaptive()})],
    ids=str,
)
def test_a_solution_is_read_back(limit, settings, tmp_path):
    goals = {"maximize": "total(gain)", "subject_to": f"total(wear) <= {limit}"}
    found = (problem := rgu.Problem(model(), **goals, ambiguity=SETS[1])).solve(**settings)
    for source in (found.to_json(tmp_path / "r.json"), tmp_path / "r.json", found.to_dict()):
        read = rgu.Solution.from_json(source, problem)
        assert repr(read) == repr(found) and read.constraints == found.constraints
        assert read.to_json() == found.to_json() and rgu.verify(problem, read)
        assert str(read).splitlines()[0] == str(found).splitlines()[0]
    with pytest.raises(rgu.InputError, match="does not hold for this problem"):
        rgu.Solution.from_json(tmp_path / "r.json", rgu.Problem(model(), **goals))


def test_an_answer_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("rgu_opt.api.oracle.MOST_NUMBERS", 100)
    with pytest.raises(rgu.InputError, match="fewer policies"):
        rgu.Problem(model(), maximize="total(gain)").oracle()(POLICIES)


def falling(**timing):
    lines = [(0, 0, 0.4, 0), (0, 1, 0.1, 0), (0, 2, 0.3, 0), (0, 3, 0.2, 1), (1, 0, 1, 0)]
    table = pd.DataFrame(lines, columns=["state", "next_state", "probability", "crash"])
    marks = pd.DataFrame({"state": range(4), "hole": [0, 0, 1, 0], "home": [1, 0, 0, 0]})
    given = {"terminal": [2, 3], "initial": {0: 1}, "final": {"bonus": {2: 7}}, "signals": marks}
    return rgu.MDP.from_table(table.assign(action="go"), **given, **timing)


@pytest.mark.parametrize(
    "goal", ["probability(hole)", "probability(not home)", "probability(home)", "total(bonus) + 2"]
)
def test_the_oracles_values_count_what_a_start_has_at_once(goal):
    problem = rgu.Problem(falling(horizon=3), minimize=goal, ambiguity=SETS[1])
    found, proved = problem.oracle()(np.ones((1, 4, 1))), problem.solve()
    assert found.values[0, 0] == pytest.approx(proved.values().to_numpy()[:4])
    assert found.levels[0, 0] == pytest.approx(proved.value)


def test_either_a_terminal_state_or_a_move_is_an_event():
    either = rgu.Problem(falling(discount=1), minimize="probability(hole or crash)")
    assert either.solve().value == pytest.approx(1)
    with pytest.raises(rgu.InputError, match="Join them with or"):
        rgu.Problem(falling(discount=1), minimize="probability(hole and not crash)")


def test_a_stored_bound_without_a_proof_is_named():
    problem = rgu.Problem(model(), maximize="total(gain)")
    record = problem.solve().to_dict() | {"bound_from_solver": True}
    record["certificate"]["bound"] = {"kind": "solver"}
    with pytest.warns(rgu.ModelWarning, match="no proof that can be checked"):
        rgu.Solution.from_json(record, problem)
