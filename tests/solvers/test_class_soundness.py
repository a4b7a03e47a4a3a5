"""Random tiny problems within each class of policies, against enumeration of the class.

CLASS_TRIALS=3000 runs the full campaign.
"""

import itertools
import json
import os

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from support import SETS, random_table
from tiny_problems import pick

import rgu_opt as rgu

TRIALS = int(os.environ.get("CLASS_TRIALS", "60"))
CELLS = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]  # each state's x and y


def ball(_, p):
    return cp.norm1(p.vector - p.nominal.vector) <= 0.2


class Tiny:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.kind = pick(
            random, ["monotone"] * 3 + ["tied", "tied-mixed", "family", "deterministic"]
        )
        self.criterion = pick(random, ["discounted"] * 3 + ["horizon", "total", "average"])
        name = pick(
            random, [*SETS, "none", "none", "models", "models", "models", "all", "declared"]
        )
        self.count = pick(random, [3, 4, 4, 5]) if self.criterion != "horizon" else 3
        self.periods = 2 if self.criterion == "horizon" else 1
        few = self.criterion == "horizon" or self.count == 5
        table = random_table(
            seed, self.count, 2 if few else 3, 3, "scenarios" if name == "models" else name
        )
        table = table.drop(columns=["target", "fee"] if name == "all" else "target")
        if self.criterion == "total":  # the first listed move of each row ends the run
            moves = table.groupby([c for c in ("state", "action", "scenario") if c in table])
            table.loc[moves.cumcount() == 1, "next_state"] = 99
        others = {
            "none": None,
            "all": rgu.L1(0.2, support="all"),
            "declared": rgu.Declared.from_cvxpy(ball),
        }
        others["models"] = rgu.Models(pick(random, ["worst", "mean", "regret"]))
        self.ambiguity = (SETS | others)[name]
        self.mdp = rgu.MDP.from_table(
            table,
            discount={"discounted": 0.9}.get(self.criterion, 1),
            horizon=2 if self.criterion == "horizon" else None,
            initial=pick(random, [{0: 1}, {0: 0.5, 2: 0.5}]),
            terminal=[99] * (self.criterion == "total"),
            fields=pd.DataFrame(
                [(s, *CELLS[s]) for s in range(self.count)], columns=["state", "x", "y"]
            ),
        )
        self.actions = [sorted(map(int, self.mdp.actions_at(s))) for s in range(self.count)]
        self.places = [(t, s) for t in range(self.periods) for s in range(self.count)]

    def fields(self, place):
        return dict(zip(("x", "y", "period"), (*CELLS[place[1]], place[0]), strict=True))

    def policy_class(self):
        """With its deterministic members, each an action for each place."""
        random, names = self.random, ["x", "y", "period"][: 1 + self.periods]
        every = list(itertools.product(*(self.actions[s] for _, s in self.places)))
        chosen = random.permutation(names)[: random.integers(1, len(names) + 1)].tolist()
        pairs = [
            (i, j, self.fields(p), self.fields(q))
            for i, p in enumerate(self.places)
            for j, q in enumerate(self.places)
        ]
        if self.kind == "deterministic":
            return None, every
        if self.kind == "family":
            listed = [every[k] for k in random.integers(len(every), size=6)]

            def rule(state, a, b, period=0):
                return listed[2 * a + b][self.places.index((period, int(state)))]

            plain = rule if self.periods > 1 else lambda state, a, b: rule(state, a, b)
            return rgu.Family(plain, a=range(3), b=(0, 1)), listed
        if self.kind != "monotone":
            by = chosen[: len(names) - 1]
            tied = [(i, j) for i, j, p, q in pairs if all(p[n] == q[n] for n in by)]
            return rgu.Tied(by), [own for own in every if all(own[i] == own[j] for i, j in tied)]
        order = random.permutation(1 + max(map(max, self.actions))).tolist()
        signs = {name: pick(random, [1, -1]) for name in chosen}
        rising = [
            (i, j)
            for i, j, p, q in pairs
            for name, sign in signs.items()
            if sign * p[name] < sign * q[name] and all(p[n] == q[n] for n in names if n != name)
        ]
        members = [
            own
            for own in every
            if all(order.index(own[i]) <= order.index(own[j]) for i, j in rising)
        ]
        return rgu.Monotone(order, *([n for n in signs if signs[n] == s] for s in (1, -1))), members

    def as_policy(self, member):
        by_place = dict(zip(self.places, member, strict=True))
        return by_place if self.periods > 1 else {s: action for (_, s), action in by_place.items()}

    def as_member(self, policy):
        return tuple(int(*policy[place if self.periods > 1 else place[1]]) for place in self.places)


def trial(seed, time_limit=2.0):
    tiny = Tiny(seed)
    (policies, members), measure = (
        tiny.policy_class(),
        "total" if tiny.criterion == "total" else "per_step",
    )
    objectives = ["{}(cost)"] * 4 + ["maximum({0}(cost), {0}(risk))"]
    objective = pick(
        tiny.random,
        objectives + ["{0}(cost) + square({0}(risk))"] * (tiny.criterion == "discounted"),
    )
    goals = {"minimize": objective.format(measure), "ambiguity": tiny.ambiguity}
    deterministic = tiny.kind in ("tied", "deterministic")
    if not members:
        with pytest.raises(rgu.InputError, match="holds no policy"):
            rgu.Problem(tiny.mdp, **goals).solve(policy=policies)
        return tiny, None
    tried_all = len(members) <= 20
    rivals = [members[k] for k in tiny.random.permutation(len(members))[:20]]
    try:
        if tiny.random.random() < 0.7:
            alone = rgu.Problem(tiny.mdp, minimize=f"{measure}(risk)", ambiguity=tiny.ambiguity)
            level = (
                alone.evaluate(tiny.as_policy(rivals[0]), time_limit=1)
                .measure(f"{measure}(risk)", time_limit=1)
                .worst
                or 1.0
            )
            goals["subject_to"] = (
                f"{measure}(risk) <= {level * pick(tiny.random, [1.001, 1.001, 1.1, 0.9])!r}"
            )
        problem = rgu.Problem(tiny.mdp, **goals)
        solution = problem.solve(
            policy=policies, deterministic=deterministic, time_limit=time_limit, seed=seed
        )
        scored = [problem.evaluate(tiny.as_policy(own), time_limit=0.3) for own in rivals]
    except rgu.InputError as error:
        assert "may be infinite" in str(error) and tiny.criterion == "total"
        return tiny, error
    result = json.loads(solution.to_json())
    assert (found := rgu.verify(problem, result, among=policies)), str(found)
    if seed % 4 == 0:
        assert not (found := rgu.verify(problem, result, exact=True)).failed, str(found)
    assert str(solution)
    if solution.policy is not None and tiny.kind != "tied-mixed":
        assert tiny.as_member(solution.policy) in members
    feasible = [own.value for own in scored if own.status == "feasible" and own.value is not None]
    if feasible:
        best, noise = min(feasible), 1e-7 * (1 + abs(min(feasible)))
        assert solution.status != "infeasible"
        assert all(
            own is None or own <= best + noise
            for own in (solution.bound, solution.unrestricted_bound)
        )
        if solution.status == "optimal":
            assert solution.value <= best + 1.001e-4 * abs(best) + noise
    if tried_all and tiny.kind != "tied-mixed" and solution.value is not None:
        found = [own.attained for own in scored if own.status != "infeasible"]
        assert None in found or solution.value >= min(found) - 1e-7 * (1 + abs(solution.value))
    return tiny, solution


@pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")
@pytest.mark.parametrize("seed", range(TRIALS))
def test_no_claim_is_contradicted(seed):
    trial(seed)
