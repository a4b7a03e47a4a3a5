"""Random tiny problems under every criterion, against exact rational answers.

They have cycles that cost nothing, traps, periodic and separate classes, and sets that let nature
take a chance to 0. CRITERIA_TRIALS=5000 runs the full campaign.
"""

import itertools
import json
import math
import os
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import rational
from rational import Outcome, Row
from tiny_problems import pick

import rgu_opt as rgu

# Closing a trickle took a kernel out of the set; and corrections grew without limit.
ONCE_FAILED = 5439, 2497
TRIALS = int(os.environ.get("CRITERIA_TRIALS", "120"))
END, AFTER = "end", " (after harm)"
KINDS = (
    "none",
    "none",
    "interval",
    "interval",
    "l1-sa",
    "l1-sa",
    "l1-s",
    "scenarios-s",
    "scenarios-sa",
    "declared",
)
# The text of a term, its signal, and the signal's sign in it.
TERMS = {
    "total": [("total(cost)", "cost", 1), ("total(fee)", "fee", 1), ("-total(prize)", "prize", -1)],
    "chance": [("probability(harm)", "harm", 1), ("-probability(harm)", "harm", -1)],
    "mean": [
        ("per_step(cost)", "cost", 1),
        ("per_step(fee)", "fee", 1),
        ("-per_step(fee)", "fee", -1),
    ],
}


class Tiny:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.criterion = pick(
            random, ["total"] * 4 + ["average"] * 3 + ["horizon"] * 3 + ["discounted"]
        )
        self.kind, self.parts = pick(random, KINDS), pick(random, [8, 8, 10])
        self.radius = Fraction(pick(random, [1, 2, 2, 4, 6]), self.parts)
        self.scale, self.huge = (
            pick(random, [1, 1, 1, 2**-20, 2**30]),
            pick(random, [1] * 5 + [2**30]),
        )
        self.states = [f"s{k}" for k in range(random.integers(2, 5))]
        self.ends = random.random() < (0.2 if self.criterion == "average" else 0.8)
        self.harm_ends = random.random() < 0.6
        self.horizon = int(random.integers(1, 5)) if self.criterion == "horizon" else None
        self.varies = bool(self.horizon and random.random() < 0.5)
        choices = {"horizon": [1, 1, Fraction(3, 4)], "discounted": [Fraction(7, 8)]}
        self.discount = pick(random, choices.get(self.criterion, [1]))
        self.lines = []
        tables = [self.stage(period) for period in range(self.horizon if self.varies else 1)]
        self.stages = tables if self.varies else tables * (self.horizon or 1)
        named = self.states + [END] * self.ends
        pays_final = (
            self.criterion != "average" and (self.horizon or self.ends) and random.random() < 0.3
        )
        self.final = {
            s: Fraction(int(random.integers(-2, 4)) * bool(pays_final)) * Fraction(self.scale)
            for s in named
        }
        self.final |= {END: Fraction(self.scale) * bool(pays_final)} if self.ends else {}
        self.start = pick(random, [{"s0": 1}, {"s0": Fraction(1, 2), "s1": Fraction(1, 2)}])
        self.mdp = rgu.MDP.from_table(
            pd.DataFrame(self.lines),
            discount=float(self.discount),
            horizon=self.horizon,
            period="year" if self.varies else None,
            initial={s: float(p) for s, p in self.start.items()},
            terminal=[END] * self.ends,
            final={"cost": {s: float(v) for s, v in self.final.items()}} if pays_final else None,
        )

    def distribution(self, count):
        cuts = sorted(self.random.integers(0, self.parts + 1, count - 1).tolist())
        return tuple(
            Fraction(b - a, self.parts) for a, b in itertools.pairwise([0, *cuts, self.parts])
        )

    def stage(self, period):
        random, named = self.random, self.states + [END] * self.ends
        model = {s: {} for s in self.states}
        for state in self.states:
            for action in "abc"[: pick(random, [1, 2, 2, 2, 3])]:
                targets = random.permutation(named)[: pick(random, [1, 1, 2, 2, 2, 3])].tolist()
                if self.ends and (state, action) == (self.states[-1], "a") and END not in targets:
                    targets[0] = END
                model[state][action] = self.row(period, state, action, targets)
        stay = Row(
            [Outcome(END, dict.fromkeys(("cost", "fee", "prize", "harm"), 0))], (1,), [(1,)] * 2
        )
        return model | ({END: {"stay": stay}} if self.ends else {})

    def row(self, period, state, action, targets):
        random, nominal, columns = self.random, self.distribution(len(targets)), [{}]
        cost = pick(random, [0, 0, 1, 2, 3 * self.huge]) * Fraction(self.scale)
        outcomes = [
            Outcome(
                target,
                {
                    "cost": cost,
                    "fee": pick(random, [0, 0, 1, 2]) * Fraction(self.scale),
                    "prize": (target == END or random.random() < 0.03) * int(random.integers(4)),
                    "harm": int(
                        random.random() < (0.5 * (target == END) if self.harm_ends else 0.2)
                    ),
                },
            )
            for target in targets
        ]
        vertices, columns = [nominal], [{"probability": nominal}]
        if self.kind == "interval":
            lower = tuple(p * pick(random, [0, 0, Fraction(1, 2), 1]) for p in nominal)
            upper = tuple(
                min(p + Fraction(pick(random, [0, 1, 4]), self.parts), 1) for p in nominal
            )
            vertices = rational.interval_vertices(lower, upper)
            columns[0] |= {"lower": lower, "upper": upper}
        elif self.kind.startswith("scenarios"):
            vertices = [nominal, self.distribution(len(targets))]
            columns = [{"probability": own, "scenario": [k] * 3} for k, own in enumerate(vertices)]
        elif self.kind != "none":
            vertices = rational.l1_vertices(nominal, self.radius)
        for own, (place, (target, signals)) in itertools.product(columns, enumerate(outcomes)):
            numbers = signals | {name: cells[place] for name, cells in own.items()}
            line = {"state": state, "action": action, "next_state": target}
            self.lines.append(
                line
                | {k: float(v) for k, v in numbers.items()}
                | ({"year": period} if self.varies else {})
            )
        return Row(outcomes, nominal, vertices)

    @property
    def ambiguity(self):
        radius = float(self.radius)

        def ball(_, p):
            return [cp.norm1(p[action] - p.nominal[action]) <= radius for action in p.actions]

        name, _, shape = self.kind.partition("-")
        sets = {
            "none": lambda: None,
            "interval": rgu.Interval,
            "l1": lambda: rgu.L1(radius, shape),
            "scenarios": lambda: rgu.Scenarios(shape),
            "declared": lambda: rgu.Declared.from_cvxpy(ball),
        }
        return sets[name]()

    @property
    def coupling(self):
        return {"l1-s": "budget", "scenarios-s": "scenario"}.get(self.kind)

    def terms(self):
        kinds = {"average": ["mean"], "total": ["total", "total", "chance"]}
        kinds = kinds.get(self.criterion, ["total", "chance", "mean"])
        count = pick(self.random, [1, 1, 1, 2, 2, 3])
        chosen = [pick(self.random, TERMS[pick(self.random, kinds)]) for _ in range(count)]
        return [*chosen[:-1], TERMS["chance"][0]] if self.criterion == "discounted" else chosen

    def flagged(self, stage, remembers):
        """Each state also after the harm, where it is paid no more."""

        def moved(row, after):
            outcomes = [
                Outcome(
                    own.target
                    + AFTER
                    * (remembers and own.target != END and bool(after or own.signals["harm"])),
                    own.signals
                    | {
                        "harm": own.signals["harm"] * (not after),
                        "final": self.final[own.target],
                        "ends": own.target == END,
                    },
                )
                for own in row.outcomes
            ]
            return row._replace(outcomes=outcomes)

        copies = [
            (s, after) for s in stage for after in (False, True)[: 1 + (remembers and s != END)]
        ]
        model = {
            s + AFTER * after: {a: moved(row, after) for a, row in stage[s].items()}
            for s, after in copies
        }
        return model | ({END: stage[END]} if self.ends else {})

    def models(self, terms):
        return [
            self.flagged(stage, any(term[1] == "harm" for term in terms)) for stage in self.stages
        ]

    def worst(self, models, policies, term):
        """`policies` has one for each period. None stands for the best deterministic one."""
        text, name, sign = term
        discount = 1 if name == "harm" else self.discount

        def cost(signals):
            ending = name == "cost" and self.criterion != "average" and signals.get("ends", 0)
            return sign * (signals[name] + (discount * signals["final"] if ending else 0))

        if self.horizon:
            last = {
                s: (name == "cost" and s != END) * self.final[s.removesuffix(AFTER)]
                for s in models[0]
            }
            found = rational.worst_by_period(
                models, policies, self.start, self.coupling, cost, last, discount
            )
            return found / (
                sum(Fraction(discount) ** t for t in range(self.horizon))
                if "per_step" in text
                else 1
            )
        criterion = "total" if name == "harm" else self.criterion
        found = rational.worst_for_ever(
            models[0], policies[0], self.start, self.coupling, cost, criterion, discount, 300
        )
        return (
            found
            if found is None or criterion != "discounted" or "per_step" not in text
            else found * (1 - discount)
        )

    def exact_policies(self, models, policy):
        record = policy.to_dict()
        periods = list(record.values()) if self.horizon else [record]
        mixes = [
            {s: own.get(s) or own.get(s.removesuffix(AFTER), {"stay": 1}) for s in model}
            for model, own in zip(models, periods, strict=True)
        ]
        return [
            {
                s: {a: Fraction(p) / sum(map(Fraction, mix.values())) for a, p in mix.items()}
                for s, mix in own.items()
            }
            for own in mixes
        ]

    def rivals(self, models, mixing):
        """All deterministic policies if they are few, and some that randomise."""
        keys = [(period, s) for period, model in enumerate(models) for s in model]
        actions = [list(models[period][s]) for period, s in keys]
        few = math.prod(map(len, actions)) <= 40
        chosen = (
            itertools.product(*actions)
            if few
            else ([pick(self.random, own) for own in actions] for _ in range(20))
        )
        pure = [[{action: 1} for action in own] for own in chosen]
        mixed = [
            [dict(zip(own, self.distribution(len(own)), strict=True)) for own in actions]
            for _ in range(8 * mixing)
        ]
        for mixes in pure + mixed:
            policies = [{} for _ in models]
            for (period, state), mix in zip(keys, mixes, strict=True):
                policies[period][state] = {action: p for action, p in mix.items() if p}
            yield policies
        self.tried_all = few


def at_most(exact, claim, tiny):
    """Tenths are not doubles, so there the model itself is off by a rounding."""
    slack = 1e-12 * (abs(claim) + tiny.scale) * (tiny.parts == 10 or tiny.discount != 1)
    return exact is None or exact <= Fraction(claim) + Fraction(slack)


def trial(seed, time_limit=0.5):
    """Returns the solution or the refusal, once nothing has contradicted it."""
    tiny = Tiny(seed)
    terms, deterministic = tiny.terms(), bool(tiny.random.random() < 0.2)
    models = tiny.models(terms)
    mixing = (
        not deterministic and tiny.coupling != "budget" and (len(terms) > 1 or bool(tiny.coupling))
    )
    rivals = [
        [tiny.worst(models, own, term) for term in terms] for own in tiny.rivals(models, mixing)
    ]
    scored = [own for own in rivals if all(v is not None and v == v for v in own)]
    finite = [own for own in scored if all(abs(v) < math.inf for v in own)] or [[1] * len(terms)]
    shift = pick(tiny.random, [0, 0, 0.25, 0.25, -0.25])
    limits = [float(level) + shift * abs(float(level)) for level in pick(tiny.random, finite)[1:]]
    constraints = {
        f"c{k}": f"{t[0]} <= {x!r}" for k, (t, x) in enumerate(zip(terms[1:], limits, strict=True))
    }
    problem = rgu.Problem(
        tiny.mdp, minimize=terms[0][0], subject_to=constraints, ambiguity=tiny.ambiguity
    )
    try:
        solution = problem.solve(time_limit=time_limit, deterministic=deterministic, seed=seed)
    except rgu.InputError as error:
        assert "may be infinite" in str(error) and tiny.criterion == "total"
        if tiny.tried_all and len(scored) == len(rivals) and not tiny.coupling:
            earns = any(term[1] == "prize" for term in terms)
            assert earns or min(own[0] for own in scored) == math.inf, str(error)
        return tiny, error
    result = json.loads(solution.to_json())
    assert (found := rgu.verify(problem, result)), str(found)
    assert not (found := rgu.verify(problem, result, exact=True)).failed, str(found)
    assert str(solution)
    if solution.policy is not None:
        policies = tiny.exact_policies(models, solution.policy)
        claims = [solution.value, *(own.worst_case for own in solution.constraints)]
        for term, claim in zip(terms, claims, strict=True):
            assert at_most(level := tiny.worst(models, policies, term), claim, tiny), (
                term,
                level,
                claim,
            )
        assert all(own.satisfied for own in solution.constraints)
    best = min(
        (own[0] for own in scored if all(v <= x for v, x in zip(own[1:], limits, strict=True))),
        default=None,
    )
    if tiny.horizon and len(terms) == 1:
        best = tiny.worst(models, None, terms[0])
    if best is not None and best < math.inf:
        assert solution.status != "infeasible"
        assert solution.bound is None or at_most(-best, -solution.bound, tiny), (
            best,
            solution.bound,
        )
        if solution.status == "optimal":
            assert solution.value - best <= max(
                1.0001e-4 * max(abs(solution.value), abs(best)), 1.1e-9
            )
    return tiny, solution


@pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")
@pytest.mark.parametrize("seed", sorted({*range(TRIALS), *ONCE_FAILED}))
def test_no_claim_is_contradicted(seed):
    trial(seed)


@pytest.mark.filterwarnings("ignore::rgu_opt.ModelWarning")
def test_rationals_may_prove_more_of_a_tree_than_was_claimed():
    solution = trial(6812, time_limit=2.0)[1]
    assert solution.bound <= -2.54
