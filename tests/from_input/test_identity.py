"""Which states, actions, draws and labels are the same."""

import enum
import io
import math
import pickle
from collections import namedtuple
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rgu_opt as rgu

Working, Broken = namedtuple("Working", "age"), namedtuple("Broken", "age")
COIN = {0: 0.5, 1: 0.5}


def cost(mdp, **settings):
    return rgu.Problem(mdp, minimize="total(cost)").solve(**settings).value


def queue(**settings):
    def step(jobs, action, arrival):
        return (*jobs[1:], "job")[:2] if arrival else jobs[1:], {"cost": 1 + len(jobs)}

    return rgu.MDP.from_dynamics(
        step, initial=("job",), actions=["serve"], noise=COIN, discount=0.9, **settings
    )


def test_an_empty_tuple_ends_nothing_unless_it_is_listed():
    assert queue().terminal == () and cost(queue()) == pytest.approx(15.5)
    assert cost(queue(terminal=[()])) == pytest.approx(2 / 0.55)
    with pytest.warns(rgu.ModelWarning, match=r"write \[\(\)\]"):
        assert cost(queue(terminal=())) == pytest.approx(15.5)


def test_a_tuple_that_is_a_state_and_lists_states_is_refused():
    def step(state, action):
        return {0: 1, 1: (1, 2), (1, 2): 2}.get(state, 2), {"cost": 1}

    settings = {"initial": 0, "actions": ["go"], "discount": 0.5}
    assert cost(rgu.MDP.from_dynamics(step, terminal=[(1, 2)], **settings)) == pytest.approx(1.5)
    with pytest.raises(rgu.InputError, match="is a state, and also lists states"):
        rgu.MDP.from_dynamics(
            lambda s, a: ({0: 0.5, (1, 2): 0.25, 1: 0.25}, {}), terminal=(1, 2), **settings
        )


@dataclass(frozen=True)
class Plant:
    machine: object


@pytest.mark.parametrize(
    "wrap", [lambda own: own, lambda own: (own, 1), Plant, lambda own: frozenset([own])]
)
def test_named_tuples_of_two_types_stay_apart(wrap):
    working, broken = wrap(Working(0)), wrap(Broken(0))

    def step(state, action, shock):
        is_broken = "Broken" in repr(state)
        return (broken if shock and not is_broken else working), {"cost": 10 * is_broken}

    mdp = rgu.MDP.from_dynamics(step, initial=working, actions=["run"], noise=COIN, horizon=3)
    solution = pickle.loads(pickle.dumps(rgu.Problem(mdp, minimize="total(cost)").solve()))
    assert solution.value == pytest.approx(5 + 2.5)
    assert len(solution.policy.to_dict()["1"]) == 2 and solution.policy[1, broken] == {"run": 1}


def test_members_of_two_enumerations_are_not_merged():
    first, second = enum.IntEnum("First", "A"), enum.IntEnum("Second", "B")

    def step(state, action):
        return (second.B, 0), {"cost": state[0] is second.B}

    mdp = rgu.MDP.from_dynamics(step, initial=(first.A, 0), actions=[0], discount=0.5)
    assert cost(mdp) == pytest.approx(1)
    counted = rgu.MDP.from_dynamics(
        lambda s, a: (1, {}), initial=first.A, actions=[0], discount=0.5
    )
    assert len(counted.states) == 1


def test_a_plain_tuple_beside_a_named_one():
    def step(state, action):
        return Broken(0), {"cost": isinstance(state, Broken)}

    with pytest.raises(rgu.InputError, match="treat them differently"):
        rgu.MDP.from_dynamics(step, initial=(0,), actions=[0], discount=0.5)
    reset = rgu.MDP.from_dynamics(
        lambda s, a: ((0,) if s.age else Working(1), {}),
        initial=Working(0),
        actions=[0],
        discount=1,
    )
    assert reset.states == (Working(0), Working(1))
    ended = rgu.MDP.from_dynamics(
        lambda s, a: (Working(1), {}), initial=Working(0), actions=[0], terminal=[(1,)], discount=1
    )
    assert ended.terminal == (Working(1),) and ended.actions_at((0,)) == (0,)


def test_every_nan_is_one_value():
    def step(state, action):
        return (float("nan"), 1), {"cost": math.isnan(state[0])}

    mdp = rgu.MDP.from_dynamics(step, initial=(0.0, 1), actions=[0], discount=0.5)
    assert len(mdp.states) == 2 and cost(mdp) == pytest.approx(1)
    assert mdp.actions_at((np.nan, 1)) == (0,) and mdp.fields["0"].isna().sum() == 1


def test_observations_and_actions_of_two_types():
    seen = rgu.Empirical([Working(1)] * 3 + [Broken(1)])
    assert (seen[Working(1)], seen[Broken(1)]) == (0.75, 0.25)

    def step(state, action, draw):
        return 0, {"cost": isinstance(draw, Broken) + isinstance(action, Working)}

    actions = [Working(0), Broken(0)]
    mdp = rgu.MDP.from_dynamics(step, initial=0, actions=actions, noise=seen, horizon=1)
    solution = rgu.Problem(mdp, minimize="total(cost)").solve()
    assert solution.value == pytest.approx(0.25) and type(*solution.policy[0, 0]) is Broken


def test_numpy_numbers_in_the_tuples_of_a_table_or_a_graph():
    spellings = [(0, 1), (np.int64(0), np.int64(1)), (0.0, True)]
    table = pd.DataFrame({"state": spellings, "next_state": spellings[::-1], "probability": 1 / 3})
    mdp = rgu.MDP.from_table(table.assign(cost=1), discount=0.5, initial={(0.0, 1.0): 1})
    assert mdp.states == ("(0, 1)",)
    roads = nx.path_graph([tuple(own) for own in np.eye(2, dtype=int)])
    assert rgu.MDP.from_networkx(roads, discount=1, terminal=[(0, 1)]).terminal == ("(0, 1)",)


def test_a_state_that_is_named_uniform():
    with pytest.raises(rgu.InputError, match="also a state"):
        rgu.MDP.from_arrays(np.eye(2), states=["uniform", "b"], initial="uniform", discount=0.5)


def test_a_state_that_is_named_like_the_end():
    table = pd.DataFrame({"state": ["(end)"], "next_state": "(end)", "probability": 1, "cost": 3})
    assert cost(rgu.MDP.from_table(table.assign(terminated=1), discount=0.5)) == pytest.approx(3)


@pytest.mark.parametrize("name", ["condition", "state", "period", "items"])
@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 4}])
def test_a_field_may_have_a_name_of_ours(name, timing):
    machine = namedtuple("Machine", [name, "age"])

    def step(state, action, shock):
        if action == "repair":
            return machine(0, 0), {"cost": 3}
        return machine(max(state[0], shock), min(state.age + 1, 3)), {"cost": 10 * state[0]}

    actions, noise = ["run", "repair"], {0: 0.8, 1: 0.2}
    mdp = rgu.MDP.from_dynamics(step, initial=machine(0, 0), actions=actions, noise=noise, **timing)
    problem = rgu.Problem(mdp, minimize="total(cost)")
    best = problem.evaluate(lambda state: actions[state[0]]).value
    for policies in rgu.Monotone(actions, increasing=["age"]), rgu.Tied(by=[name]):
        found = problem.solve(policy=policies)
        assert found.value == pytest.approx(best) and "repair" in str(found)
    column = f"{name}_" if name in ("state", *["period"] * ("horizon" in timing)) else name
    assert set(found.occupancy()[column]) == {0, 1}


def test_monotone_compares_states_of_one_type():
    def step(state, action):
        return state, {"cost": (action == "fix") != isinstance(state, Broken)}

    states = [kind(age) for kind in (Working, Broken) for age in range(2)]
    mdp = rgu.MDP.from_dynamics(step, initial=states, actions=["run", "fix"], discount=0.5)
    found = rgu.Problem(mdp, minimize="total(cost)").solve(
        policy=rgu.Monotone(["run", "fix"], "age")
    )
    assert found.value == pytest.approx(0, abs=1e-9)
    assert found.rule().set_index("type")["fix from age"].dropna().to_dict() == {"Broken": 0}


@pytest.mark.parametrize("name", ["probability", "state", "count", "lower", "terminated"])
def test_a_signal_may_have_the_name_of_a_column(name):
    mdp = rgu.MDP.from_arrays(np.eye(2), {name: [1, 0]}, discount=0.5, initial=0)
    wider = mdp.with_successors({0: [1]})
    problem = rgu.Problem(wider, maximize=rgu.total(name), ambiguity=rgu.L1(1.0))
    assert problem.solve().value == pytest.approx(1 / 0.75)
    with pytest.warns(rgu.ModelWarning, match=f"signal_{name}"):
        assert mdp.to_table()[f"signal_{name}"].tolist() == [1, 0]


def one_draw(law, amount=lambda draw: draw):
    def step(state, action, draw):
        return 0, {"cost": amount(draw)}

    return cost(rgu.MDP.from_dynamics(step, initial=0, actions=[0], noise=law, horizon=1))


def test_a_scipy_law_keeps_its_own_values():
    law = stats.rv_discrete(values=([0.1, 0.2, 0.3], [0.25, 0.5, 0.25]))
    assert one_draw(law, lambda draw: draw in (0.2, 0.3)) == pytest.approx(0.75)
    assert one_draw(law(loc=0.7), lambda draw: draw == 0.2 + 0.7) == pytest.approx(0.5)


@pytest.mark.filterwarnings("ignore:the noise is truncated")
@pytest.mark.parametrize(
    "law",
    [
        stats.binom(200_000, 1e-5),
        stats.poisson(150_000),
        stats.binom(5, 0.5, loc=0.1),
        stats.binom(5, 0.5, 0.1),
        stats.binom(10**6, 0.999),
        stats.skellam(3, 2, loc=0.3),
    ],
)
def test_a_scipy_law_that_uses_little_of_its_support(law):
    assert one_draw(law) == pytest.approx(law.mean())


def test_actions_of_two_enumerations_with_one_value():
    drive, repair = enum.IntEnum("Drive", "ON"), enum.IntEnum("Repair", "FIX")
    mdp = rgu.MDP.from_dynamics(
        lambda s, a: (1 - s, {"cost": a is repair.FIX}),
        initial=0.0,
        actions=lambda s: repair if s else drive,
        discount=0.5,
    )
    problem = rgu.Problem(mdp, minimize="total(cost)")
    policy = problem.solve().policy
    assert next(iter(policy[1])) is repair.FIX
    saved = pd.read_csv(io.StringIO(policy.to_frame().to_csv()), dtype=str, index_col=0)
    assert problem.evaluate(saved).value == pytest.approx(2 / 3)


def test_periods_whose_actions_python_takes_for_equal_stay_apart():
    buy, sell = namedtuple("Buy", "amount")(1), namedtuple("Sell", "amount")(1)
    mdp = rgu.MDP.from_dynamics(
        lambda state, action, _: (state, {"cost": 1 if type(action) is type(buy) else 10}),
        initial=0,
        actions=[buy, sell],
        noise={0: 1.0},
        horizon=2,
    )
    policy = {"0": {0: {buy: 1.0}}, "1": {0: {sell: 1.0}}}
    assert rgu.Problem(mdp, minimize="total(cost)").evaluate(policy).value == pytest.approx(11)
