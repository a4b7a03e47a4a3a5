"""Policies with memory, against one convex program over all histories of a short run.

ADAPTIVE_TRIALS=3000 runs the full campaign.
"""

import json
import os
from collections import defaultdict

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from tiny_problems import pick

import rgu_opt as rgu

TRIALS = int(os.environ.get("ADAPTIVE_TRIALS", "50"))
DEPTH, SIGNALS = 3, ["cost", "risk", "fee"]
DUAL_NORMS = {"l1": "inf", "l2": 2, "linf": 1}


class Tiny:
    """Runs end within DEPTH steps, or are discounted so hard that little comes after them."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.kind = pick(random, ["l1", "l1", "l2", "linf", "contamination", "scenarios"])
        self.criterion = pick(random, ["horizon", "horizon", "acyclic", "total", "cyclic"])
        self.radius, self.shape = pick(random, [0.05, 0.3, 0.8]), pick(random, ["s", "sa"])
        self.scale, coarse = pick(random, [1.0, 1.0, 1e-4, 1e5]), random.random() < 0.25
        self.discount = {"total": 1.0, "cyclic": 0.1}.get(self.criterion, 0.8)
        self.ends = self.criterion in ("acyclic", "total")
        self.rows, lines = defaultdict(dict), []
        for state in range(5 if self.ends else 3):
            later = [[1, 2], [3, 4, 5], [3, 4], [5], [5]][state] if self.ends else [0, 1, 2]
            for action in range(pick(random, [2, 2, 2, 1]) if state else 2):
                targets = random.permutation(later)[:2].tolist()
                chances = random.dirichlet(np.ones(len(targets)), 3)
                paid = random.random((len(targets), 3))
                paid = (2 * paid).round() / 2 if coarse else paid
                self.rows[state][action] = targets, chances, paid
                lines += [
                    (state, action, target, chances[k, place], *self.scale * paid[place], k)
                    for place, target in enumerate(targets)
                    for k in range(3 if self.kind == "scenarios" else 1)
                ]
        names = ["state", "action", "next_state", "probability", *SIGNALS, "scenario"]
        table = pd.DataFrame(lines, columns=names)
        self.initial = pick(random, [{0: 1.0}, {0: 0.6, 1: 0.4}])
        self.mdp = rgu.MDP.from_table(
            table if self.kind == "scenarios" else table.drop(columns="scenario"),
            discount=self.discount,
            initial=self.initial,
            horizon=DEPTH if self.criterion == "horizon" else None,
            terminal=[5] * self.ends,
        )
        self.ambiguity = {
            "l1": rgu.L1(self.radius, self.shape),
            "l2": rgu.L2(self.radius, self.shape),
            "linf": rgu.Linf(self.radius),
            "contamination": rgu.Contamination(self.radius),
            "scenarios": rgu.Scenarios(self.shape),
        }[self.kind]
        self.tail = (self.criterion == "cyclic") * self.discount**DEPTH / (1 - 0.1)

    def support(self, state, payoffs, constraints):
        """Nature's best, for one vector of payoffs per action."""
        chances = [own[1] for own in self.rows[state].values()]
        if self.kind == "scenarios":
            means = [p @ y for p, y in zip(chances, payoffs, strict=True)]
            return cp.max(sum(means)) if self.shape == "s" else sum(map(cp.max, means))
        mean = sum(p[0] @ y for p, y in zip(chances, payoffs, strict=True))
        if self.kind == "contamination":
            return (1 - self.radius) * mean + self.radius * sum(map(cp.max, payoffs))
        lifts = [cp.Variable(y.size, nonneg=True) for y in payoffs]
        sizes = [cp.Variable(y.size) for y in payoffs]
        for y, lift, size in zip(payoffs, lifts, sizes, strict=True):
            constraints.append(size == y + lift - cp.Variable())
        parts = [cp.hstack(sizes)] if self.shape == "s" else sizes
        lifted = sum(p[0] @ lift for p, lift in zip(chances, lifts, strict=True))
        return mean + lifted + self.radius * sum(cp.norm(x, DUAL_NORMS[self.kind]) for x in parts)

    def levels(self, constraints, plan=None):
        """Each signal's worst total. A history's mass is the product of the policy's chances."""

        def from_history(history, mass):
            state = history[-1]
            if state == 5 or len(history) > 2 * DEPTH:
                return np.zeros(3)
            rows, found = self.rows[state], cp.Variable(3)
            if plan is None:
                constraints.append(cp.sum(played := cp.Variable(len(rows), nonneg=True)) == mass)
            else:
                played = [plan[(*history, action)] for action in rows]
            payoffs = [
                played[action] * paid
                + self.discount
                * cp.vstack([from_history((*history, action, t), played[action]) for t in targets])
                for action, (targets, _, paid) in rows.items()
            ]
            for k in range(3):
                worst = self.support(state, [own[:, k] for own in payoffs], constraints)
                constraints.append(found[k] >= worst)
            return found

        return sum(share * from_history((state,), 1.0) for state, share in self.initial.items())

    def plan(self, policy):
        """The mass of each history and action, from the policy's three tables alone."""
        tables, plan = [], defaultdict(float)
        for table, keys in (policy.start(), 1), (policy.to_frame(), 2), (policy.updates(), 4):
            tables.append(found := defaultdict(list))
            for line in table.apply(pd.to_numeric).itertuples(index=False):
                period, *line = line if "period" in table else (None, *line)
                found[period, *line[:keys]].append(line[keys:])

        def follow(history, memory, mass):
            state, period = history[-1], len(history) // 2 if "period" in table else None
            for action, chance in tables[1][period, state, memory]:
                plan[(*history, action)] += mass * chance
                for target in self.rows[state][action][0] * (len(history) < 2 * DEPTH - 1):
                    for after, share in tables[2][period, state, memory, action, target]:
                        follow((*history, action, target), after, mass * chance * share)

        for state in self.initial:
            for memory, chance in tables[0][0 if "period" in table else None, state]:
                follow((state,), memory, chance)
        return plan


def least(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


def trial(seed, time_limit=3.0):
    tiny, limits, tree = Tiny(seed), {}, []
    levels, both = tiny.levels(tree), tiny.random.random() < 0.2
    objective = cp.maximum(levels[0], levels[2]) if both else levels[0]
    for k in pick(tiny.random, [[1], [1], [1, 2]] if not both else [[], [1]]):
        limits[k] = least(levels[k], tree) + pick(tiny.random, [-0.02, 0.01, 0.05, 0.1, 0.3])
    problem = rgu.Problem(
        tiny.mdp,
        minimize="maximum(total(cost), total(fee))" if both else "total(cost)",
        subject_to=[rgu.total(SIGNALS[k]) <= float(own * tiny.scale) for k, own in limits.items()],
        ambiguity=tiny.ambiguity,
    )
    short = pick(tiny.random, [time_limit] * 4 + [0.02])
    solution = problem.solve(policy=rgu.Adaptive(), time_limit=short, gap=1e-3, seed=seed)
    result = json.loads(solution.to_json())
    assert (found := rgu.verify(problem, result, among=rgu.Adaptive())), str(found)
    if seed % 4 == 0:
        assert not (found := rgu.verify(problem, result, exact=True)).failed, str(found)
    assert str(solution)
    tight = [levels[k] + tiny.tail + 1e-6 <= own for k, own in limits.items()]
    if (best := least(objective + tiny.tail, tree + tight)) < np.inf:
        assert solution.status != "infeasible"
        assert solution.bound is None or solution.bound <= (best + 1e-6) * tiny.scale
    if solution.value is not None:
        claims = [(k, solution.value) for k in (0, 2)[: 1 + both]]
        claims += [(k, own.worst_case) for k, own in zip(limits, solution.constraints, strict=True)]
        plan, played = tiny.plan(solution.policy), []
        assert sum(own for key, own in plan.items() if len(key) == 2) == pytest.approx(
            len(tiny.initial)
        )
        least(cp.sum(reached := tiny.levels(played, plan)), played)
        assert all(reached.value[k] <= claim / tiny.scale + 1e-6 for k, claim in claims)
    return tiny, solution


@pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")
@pytest.mark.parametrize("seed", range(TRIALS))
def test_no_claim_is_contradicted(seed):
    trial(seed)


@pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")
@pytest.mark.parametrize("seed", [130, 173, 228, 257])
def test_the_gap_closes_where_the_frontier_has_kinks(seed):
    assert trial(seed, time_limit=30)[1].status == "optimal"


@pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")
def test_exact_splits_may_lead_to_nodes_that_rounded_ones_never_reach():
    assert trial(284, time_limit=30)[1].bound == pytest.approx(123_887, rel=2e-3)
