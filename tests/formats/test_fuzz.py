"""Mutated input to our own parsers: only InputError may come out.

FUZZ_SECONDS gives each parser that much processor time, in place of a seeded slice.
"""

import itertools
import json
import os
import random
import re
import time

import numpy as np
import pytest
from support import CASES, ROOT, random_table
from test_model_checkers import DRN, STORM
from test_periods import BY_PERIOD
from test_sources import PRISM

import rgu_opt as rgu
from rgu_opt.formats.results import read_result

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
SLICE = 300
PIECES = [
    *"()[]{}\"'\\,.=#*/+-<>:;_ \t\n\r\0\u2212\u0663\ufeff",
    *("0", "1", "2", "-1", "0.5", "1e308", "1e-320", "1e999", "9" * 30, "nan", "inf", "0x10", "1j"),
    *("true", "None", "[]", "{}", '""', "1979-05-27", "[[a]]", "**", "<=", ">=", "==", "1/0"),
    *(
        "total",
        "square",
        "maximum",
        "kl_to",
        "abs",
        "pos",
        "state_entropy()",
        "lambda",
        "not",
        "if",
    ),
    *(
        "cost",
        "l1",
        "kl",
        "polyhedron",
        "all",
        "sa",
        "rows",
        "radius",
        "terminal",
        "dialect",
        "bmdp",
    ),
]
VALUES = [
    None,
    True,
    False,
    0,
    1,
    -1,
    2,
    0.5,
    -1e199,
    1e199,
    1e-320,
    10**30,
    10**400,
    "",
    "x",
    [],
    [[]],
    {},
    [0],
    [1.5],
]
TABLE = """state,action,next_state,probability,cost
a,go,a,0.5,1
a,go,b,0.5,1
a,stop,b,1,2
b,go,a,1,0.5
"""
MODEL = """format = 1
[mdp]
transitions = "table.csv"
discount = 0.9
initial = { a = 1.0 }
terminal = ["b"]
normalize = true
[ambiguity]
set = "l1"
radius = { a = 0.2, b = 0.1 }
rectangular = "s"
support = "all"
[problem]
minimize = "total(cost)"
subject_to = { limit = "per_step(cost) <= 4" }
"""
EXPRESSIONS = [
    "2 * total(cost) - 0.5 * policy_entropy() + square(per_step('cost') - 1) / 3 <= 1e3",
    "-maximum(abs(total(cost)), pos(kl_to(cost) - 1), 0) >= -state_entropy() * -0 - 7",
    "probability(cost and not (cost or 'cost')) <= 0.5",
    "cvar(total(cost), 0.1) + 2 * excess(total(cost) - total(cost, discount=0.9), 30) <= 99",
    "probability(2 * total(cost) >= 3.5) <= 0.1",
    "quantile(-total(cost), 0.9) >= -8",
]
LAYOUTS = {
    "usual names": "from,act,to,prob,done,cost\na,go,a,0.5,0,1\na,go,b,0.5,1,2\n",
    "matrix": ",a,b\na,0.75,0.25\nb,0.4,0.6\n",
    "row names": '"a" "b"\n"a" 0.75 0.25\n"b" 0.4 0.6\n',
    "chain": "from;to;p\na;b;1\nb;a;0,5\nb;b;0,5\n",
    "fields": "state,age,kind\na,1,good\nb,2.5,bad\n",
    "steps": "unit,week,state,action,cost\nA,1,a,go,1\nA,2,b,go,2\nA,3,a,go,1\nB,1,b,go,2\n",
}
MODELS = """scenario,state,action,next_state,probability,cost
x,a,go,a,0.5,1
x,a,go,b,0.5,1
x,a,stop,b,1,2
x,b,go,a,1,0.5
y,a,go,b,1,3
y,a,stop,b,1,2
y,b,go,a,1,0.5
"""
SHARED = {
    "models.csv": MODELS,
    "held_out.csv": MODELS,
    "models.toml": """[mdp]
transitions = "models.csv"
discount = 0.9
initial = "a"
[ambiguity]
set = "models"
risk = "cvar"
level = 0.5
weights = { x = 1, y = 2 }
[problem]
minimize = "total(cost)"
[policy]
kind = "monotone"
order = ["go", "stop"]
increasing = ["state"]
""",
    "law.csv": """state,action,next_state,probability,demand,cost
a,go,a,0.25,0,1
a,go,b,0.75,1,2
b,go,a,0.25,0,0
b,go,a,0.75,1,3
""",
    "law.toml": """[mdp]
transitions = "law.csv"
noise = "demand"
discount = 0.9
initial = "a"
[ambiguity]
set = "l1"
radius = 0.2
shared = true
[problem]
minimize = "total(cost)"
""",
}
BMDP = "3\n2\n1\n2\n0 0 0 0.2 0.6\n0 0 1 0.3 0.9\n0 1 2 1 1\n1 0 2 1.0 1.0\n"


def mutated(text, chance):
    parts = re.findall(r"[\w.]+|\W", text)
    for _ in range(chance.choice([1, 1, 2, 3, 8])):
        first = chance.randrange(len(parts) + 1)
        last = first + chance.choice([0, 1, 1, 1, 2, 10])
        repeated = parts[first:last] * chance.choice([2, 3, 500])
        other = chance.sample(parts, min(len(parts), 1))
        parts[first:last] = chance.choice(
            [[], [chance.choice(PIECES)], [chance.choice(PIECES)], other, repeated[:5000]]
        )
    return "".join(parts)


def damage(data, chance):
    """Change one place of plain data, most often a deep one."""
    while True:
        key = chance.choice(list(data) if isinstance(data, dict) else range(len(data)))
        if not (isinstance(data[key], dict | list) and data[key] and chance.random() < 0.9):
            break
        data = data[key]
    if chance.random() < 0.2:
        del data[key]
    elif isinstance(data[key], str) and chance.random() < 0.5:
        data[key] = mutated(data[key], chance)
    else:
        data[key] = json.loads(json.dumps(chance.choice(VALUES)))


def expressions(folder):
    mdp = rgu.MDP.from_table(folder / "table.csv", discount=0.9, initial="uniform")
    return lambda chance: rgu.Problem(
        mdp, minimize="total(cost)", subject_to=mutated(chance.choice(EXPRESSIONS), chance)
    )


def model_files(folder):
    def attempt(chance):
        (folder / "model.toml").write_text(mutated(MODEL, chance), encoding="utf-8")
        rgu.load(folder / "model.toml")

    return attempt


def prism(folder):
    def attempt(chance):
        chosen = chance.choice([".tra", *PRISM])
        for suffix, text in PRISM.items():
            text = text.replace("0.5", "[0.4,0.6]") if chance.random() < 0.3 else text
            (folder / f"m{suffix}").write_text(
                mutated(text, chance) if suffix == chosen else text, encoding="utf-8"
            )
        rgu.load(folder / "m.tra", discount=0.9, maximize="total(reward)")

    return attempt


def storm(folder):
    def attempt(chance):
        files = STORM | {".drn": DRN}
        chosen = chance.choice([".drn", *files])
        for suffix, text in files.items():
            changed = mutated(text, chance) if suffix == chosen else text
            (folder / f"m{suffix}").write_text(changed, encoding="utf-8")
        path = folder / ("m.drn" if chosen == ".drn" else "m.tra")
        rgu.load(path, discount=1, maximize="probability(goal)")

    return attempt


def write_with_one_mutated(folder, files, chance):
    """Write `files`, texts by name, and return the name of the one that is mutated."""
    chosen = chance.choice(list(files))
    for name, text in files.items():
        changed = mutated(text, chance) if name == chosen else text
        (folder / name).write_text(changed, encoding="utf-8")
    return chosen


def periods(folder):
    def attempt(chance):
        write_with_one_mutated(folder, BY_PERIOD, chance)
        rgu.load(folder / "model.toml")

    return attempt


def layouts(folder):
    def attempt(chance):
        name = chance.choice(list(LAYOUTS))
        (path := folder / "held.csv").write_text(mutated(LAYOUTS[name], chance), encoding="utf-8")
        if name == "steps":
            rgu.fit(path, id="unit", time="week")
        elif name == "fields":
            assert len(rgu.MDP.from_table(folder / "table.csv", discount=0.9, fields=path).fields)
        else:
            rgu.MDP.from_table(path, discount=0.9)

    return attempt


def bmdp(folder):
    def attempt(chance):
        (folder / "m.txt").write_text(mutated(BMDP, chance), encoding="utf-8")
        rgu.load(folder / "m.txt", dialect="bmdp", discount=0.9, maximize="total(enter_reach)")

    return attempt


def shared_sets(folder):
    def attempt(chance):
        chosen = write_with_one_mutated(folder, SHARED, chance)
        problem = rgu.load(folder / ("law.toml" if "law" in chosen else "models.toml"))
        if chosen == "held_out.csv":
            problem.evaluate({"a": "go", "b": "go"}).by_model(folder / chosen)
        elif chosen == "models.toml":
            problem.solve(time_limit=0.01)  # only then is the class of policies built

    return attempt


RATES = {
    "rates.csv": """state,action,next_state,rate,cost
idle,wait,busy,2 * arrive + sqrt(serve) / 3,0
busy,slow,idle,serve ** 2 - exp(-arrive),log(1 + serve)
busy,fast,idle,3,(2 - arrive) * 4
""",
    "flows.csv": "state,holding\nidle,0\nbusy,1.5 * serve\n",
    "rates.toml": """[mdp]
transitions = "rates.csv"
flows = "flows.csv"
discount_rate = 0.1
initial = "idle"
[parameters]
arrive = [0.5, 1.5]
serve = { low = 1, high = 2, nominal = 1.2 }
[problem]
minimize = "per_time(cost) + per_time(holding)"
""",
}
VALUATIONS = """@type: MDP
@nr_states
3
@model
state 0 init agreed
//[!done\t& round=0]
\taction 0
\t\t1 : 0.5
\t\t2 : 0.5
state 1 over agreed
//[done\t& round=1]
\taction 0
\t\t1 : 1
state 2 over
//[done\t& round=-2]
\taction 0
\t\t2 : 1
"""


def formulas(folder):
    def attempt(chance):
        write_with_one_mutated(folder, RATES, chance)
        rgu.load(folder / "rates.toml")

    return attempt


def conditions(folder):
    def attempt(chance):
        texts = [
            VALUATIONS,
            "over and not (agreed or 'agreed')",
            "probability(over and not agreed)",
        ]
        place = chance.randrange(4)
        model, ends, goal = (mutated(t, chance) if k == place else t for k, t in enumerate(texts))
        (folder / "m.drn").write_text(model, encoding="utf-8")
        problem = rgu.load(folder / "m.drn", discount=1, terminal=ends, maximize=goal)
        if place == 3:
            problem.evaluate({mutated("2 (after (over and not agreed))", chance): "0"})

    return attempt


def archives(folder):
    table = random_table(0, 300, 2, 3)
    mdp = rgu.MDP.from_table(table, discount=0.9, initial="uniform")
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.L1(0.2))
    problem.solve().save(path := folder / "result.npz")
    honest, arrays = path.read_bytes(), dict(np.load(path))
    odd = [np.zeros(0), np.zeros((2, 2)), np.array(["a"]), np.full(300, np.nan), np.array(1.0)]
    odd += [np.ones(300, kind) for kind in (bool, complex, "uint8", "float16", "M8[s]", object)]

    def attempt(chance):
        changed, name = dict(arrays), chance.choice(list(arrays))
        if (way := chance.randrange(4)) == 0:
            data = bytearray(honest)
            for _ in range(chance.choice([0, 1, 5])):
                data[chance.choice([1, -1]) * chance.randrange(400)] = chance.randrange(256)
            path.write_bytes(data[: chance.choice([None, chance.randrange(len(data))])])
        else:
            if way == 1:
                damage(skeleton := json.loads(bytes(arrays["result"])), chance)
                changed["result"] = np.frombuffer(json.dumps(skeleton).encode(), np.uint8)
            elif way == 2:
                changed[name] = chance.choice([*odd, *arrays.values()])
            else:
                del changed[name]
            np.savez(path, **changed)
        rgu.verify(problem, path)

    return attempt


def controllers(folder):
    problem = rgu.load(CASES / "budget_6x2_r20.toml")
    policy = problem.solve(policy=rgu.Adaptive(), gap=0.05).policy
    tables = {"start": policy.start(), "actions": policy.to_frame(), "updates": policy.updates()}
    texts = {name: table.to_csv(index=False) for name, table in tables.items()}

    def attempt(chance):
        chosen = chance.choice(list(texts))
        header, *lines = (line.split(",") for line in mutated(texts[chosen], chance).splitlines())
        columns = {
            name: [line[k] for line in lines if k < len(line)] for k, name in enumerate(header)
        }
        problem.evaluate(tables | {chosen: columns}, time_limit=0.05)

    return attempt


def results(folder):
    names = (
        "trap_budget",
        "l1_all",
        "kl_s",
        "entropy_robust",
        "entropy_nominal",
        "budget_infeasible",
        "criteria/horizon_chance",
        "criteria/until_chance",
        "criteria/reach_l1",
        "criteria/average_l1",
    )
    problems = [rgu.load(CASES / f"{name}.toml") for name in names]
    pairs = [(problem, problem.solve(gap=0.01).to_json()) for problem in problems]
    for name in ("models", "regret", "law", "monotone", "tied", "memory", "memory_average"):
        model = ROOT / f"tests/released/0.2.0/{name}.toml"
        pairs.append((rgu.load(model), json.dumps(read_result(model.with_suffix(".json.gz")))))

    def attempt(chance):
        problem, text = chance.choice(pairs)
        data = json.loads(text)
        damage(data["certificate"] if chance.random() < 0.7 else data, chance)
        text = mutated(text, chance) if chance.random() < 0.1 else json.dumps(data)
        (folder / "result.json").write_text(text, encoding="utf-8")
        rgu.verify(problem, folder / "result.json", exact=chance.random() < 0.2)

    return attempt


@pytest.mark.filterwarnings("ignore::rgu_opt.support.errors.ModelWarning")
@pytest.mark.parametrize(
    "parser",
    [
        expressions,
        model_files,
        prism,
        storm,
        periods,
        layouts,
        bmdp,
        shared_sets,
        formulas,
        conditions,
        archives,
        controllers,
        results,
    ],
)
def test_only_our_error_comes_out(parser, tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    attempt, deadline, refused = parser(tmp_path), time.process_time() + SECONDS, 0
    for seed in itertools.count() if SECONDS else range(SLICE):
        try:
            attempt(random.Random(seed))
        except rgu.InputError:
            refused += 1
        if SECONDS and time.process_time() > deadline:
            break
    print(f"{parser.__name__}: {seed + 1:,} inputs, {refused:,} refused")
    assert 0 < refused < seed
