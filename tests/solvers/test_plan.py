"""The plan says what runs, the statistics say what it gave, and a stalled run ends."""

import dataclasses
import logging
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT
from typer.testing import CliRunner

import rgu_opt as rgu
from benchmarks.recorded_problems import JOBS
from rgu_opt.api.problem import instance_of
from rgu_opt.cli.main import app
from rgu_opt.solvers import schedule, stall
from rgu_opt.solvers.run import Request
from rgu_opt.solvers.schedule import run_stages
from rgu_opt.solvers.stage import Stage, Work, in_rounds
from rgu_opt.solvers.trees.rectangular import stages as tree_stages
from rgu_opt.solvers.trees.rectangular.stages import SpatialTree
from rgu_opt.support import clock
from rgu_opt.support.work import THREAD, count_work

TRAP = ROOT / "models/paper/trap_budget.toml"
MONOTONE = {"policy": rgu.Monotone(["run", "repair"], increasing=["wear"])}
LIMIT, BALL = "per_step(wear) <= 0.9", rgu.L1(0.1, "sa")


def machine(ageing=0.3, **criterion):
    @dataclasses.dataclass(frozen=True)
    class Machine:
        wear: int

    def step(state, action, ages):
        wear = 0 if action == "repair" else min(state.wear + ages, 4)
        return Machine(wear), {"cost": 0.1 * wear**2 + 6 * (action == "repair"), "wear": wear}

    noise, actions = {0: 1 - ageing, 1: ageing}, ["run", "repair"]
    timing = criterion or {"discount": 0.9}
    return rgu.MDP.from_dynamics(step, initial=Machine(0), noise=noise, actions=actions, **timing)


def worn(limit=(), ambiguity=BALL, **criterion):
    mdp = machine(**criterion)
    return rgu.Problem(mdp, minimize="per_step(cost)", subject_to=limit, ambiguity=ambiguity)


CASES = {
    "plain": (worn, {}, "policy iteration"),
    "nominal": (lambda: worn(LIMIT, "none"), {}, "Lagrangian"),
    "robust": (lambda: worn(LIMIT), {}, "Lagrangian"),
    "deterministic": (lambda: worn(LIMIT), {"deterministic": True}, "Lagrangian"),
    "local": (lambda: worn(LIMIT), {"method": "local"}, "Lagrangian"),
    "memory": (lambda: worn(LIMIT), {"policy": rgu.Adaptive()}, "stationary start"),
    "class": (lambda: worn(LIMIT, horizon=4), MONOTONE, "without the class"),
    "shared": (lambda: worn(ambiguity=rgu.Shared(rgu.L1(0.1))), {}, "rectangular start"),
    "infeasible": (lambda: worn("per_step(wear) <= -1"), {}, "Lagrangian"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_run_keeps_to_its_plan(name, caplog):
    build, keywords, first = CASES[name]
    problem = build()
    plan = problem.plan(**keywords)
    with caplog.at_level(logging.INFO, "rgu_opt"):
        found = problem.solve(gap=0.01, time_limit=5, **keywords)
    began = [line.removesuffix(": begins") for line in caplog.messages if line.endswith("begins")]
    planned, table = plan.stages, found.statistics
    assert began[0] == first and all(stage in planned for stage in began)
    assert dict(zip(table.stage, table.calls, strict=True)) == {s: began.count(s) for s in began}
    assert plan.method == found.method and not set(plan.declined) & set(plan.stages)
    assert 0 < table.seconds.sum() <= found.seconds and (table.bound_gain >= 0).all()
    assert np.isinf(table.value_gain).sum() == (found.policy is not None)
    assert all(f" {stage}" in str(plan) for stage in [*plan.stages, *plan.declined])


def test_the_gains_add_up_from_a_start():
    problem, always = worn(LIMIT), lambda state: "repair"
    found = problem.solve(start=always, gap=0.01)
    table = found.statistics.set_index("stage")
    assert table.value_gain["given policy"] == math.inf
    gained = table.value_gain.drop("given policy").sum()
    assert gained == pytest.approx(problem.evaluate(always).value - found.value)
    assert problem.certify(always, gap=0.01).statistics.stage[:2].tolist() == [
        "given policy",
        "Lagrangian",
    ]


def test_the_plan_names_its_reductions_and_reasons():
    assert "unrolled" in str(worn(LIMIT, horizon=4).plan())
    assert "Reductions" not in str(worn(LIMIT).plan())
    assert worn(LIMIT, "none").plan(method="global").declined["tree"] == "the problem is convex"
    with pytest.raises(rgu.InputError, match="needs a linear objective"):
        worn(LIMIT).plan(method="dynamic-programming")


def test_the_command_prints_the_plan_and_solves_nothing(tmp_path):
    result = tmp_path / "result.json"
    ran = CliRunner().invoke(app, ["solve", str(TRAP), "--plan", "--json", str(result)])
    assert ran.exit_code == 2 and not result.exists()
    ran = CliRunner().invoke(app, ["solve", str(TRAP), "--plan"])
    assert ran.exit_code == 0 and ran.stdout == f"{rgu.load(TRAP).plan()}\n"


@pytest.fixture
def slow_tree(monkeypatch):
    """A tree each of whose steps takes a simulated second, and shrinks the gap by a factor."""

    def install(factor):
        gaps = []

        def run(self, work, timer):
            gaps[:] = gaps or [work.search.value - work.search.lower]
            while timer.limit.elapsed < 100 and not timer.expired:
                clock.excuse(-1.0)
                count_work(1.0)
                gaps[0] *= factor
                work.search.report(bound=work.search.value - gaps[0])

        monkeypatch.setattr(SpatialTree, "run", run)
        monkeypatch.setattr(stall, "TUNING", dataclasses.replace(stall.TUNING, stall_seconds=20))
        return rgu.load(TRAP)

    return install


def test_a_run_without_a_limit_ends_when_it_stalls(slow_tree):
    problem = slow_tree(0.999)
    found = problem.solve()
    assert found.stopped == "stalled" and 20 <= found.seconds < 50
    assert found.to_dict()["settings"]["may_stall"]
    assert "time_limit=300" in str(found) and rgu.verify(problem, found)


@pytest.mark.parametrize(
    ("factor", "keywords", "seconds"),
    [(0.97, {}, 60), (1, {"time_limit": 60}, 60), (1, {"time_limit": None}, 100)],
)
def test_progress_or_a_given_limit_keeps_a_run_going(slow_tree, factor, keywords, seconds):
    found = slow_tree(factor).solve(**keywords)
    assert found.stopped != "stalled" and found.seconds >= seconds


def test_a_work_clock_ignores_time_and_stays_expired():
    limit = clock.Clock(1000)
    turn = clock.WorkClock(5, limit)
    half, capped = turn.share(0.5), turn.share(0.5, at_most=1)
    clock.excuse(-100.0)
    count_work(2)
    assert capped.expired and not (half.expired or turn.cut_short)
    count_work(1)
    assert half.expired and turn.cut_short and not turn.expired
    count_work(3)
    turn.postpone(100)
    assert turn.expired and not (limit.expired or limit.cut_short)
    clock.excuse(-1000.0)
    assert clock.WorkClock(outer=limit).expired


@pytest.mark.parametrize("name", ["random 20, three limits", "shop, shared"])
def test_a_slower_machine_and_another_limit_take_the_same_path(name, caplog, monkeypatch):
    def turns(limit):
        caplog.clear()
        with caplog.at_level(logging.INFO, "rgu_opt"):
            JOBS[name]()[0].solve(time_limit=limit)
        return [re.sub(r"took \S+", "", line) for line in caplog.messages if "took" in line]

    monkeypatch.setattr(schedule, "TUNING", dataclasses.replace(schedule.TUNING, first_round=0.04))
    monkeypatch.setattr(clock.Clock, "_now", lambda _: 7 * THREAD.tally.work)
    short = turns(7 * 0.4)
    monkeypatch.setattr(clock.Clock, "_now", lambda _: THREAD.tally.work)
    long, whole = turns(0.8), len(short) - 4  # the last turn is cut, and the result is finished
    assert whole >= 4 and long[:whole] == short[:whole]


def test_more_time_does_not_spoil_a_controller():
    """From the best stationary start, one node's program ends in a basis without any strategy."""
    length, speed = np.mgrid[:30, :3].reshape(2, -1)
    served, kernel = np.array([0.2, 0.4, 0.6])[speed], np.zeros((30, 3, 30))
    up, down = 0.35 * (1 - served), (1 - 0.35) * served
    for move, chance in (1, up), (-1, down), (0, 1 - up - down):
        np.add.at(kernel, (length, speed, (length + move).clip(0, 29)), chance)
    signals = {"cost": np.tile([0.1, 0.6, 2.0], (30, 1)), "length": 1.0 * length.reshape(30, 3)}
    mdp = rgu.MDP.from_arrays(
        kernel, signals, discount=0.95, initial="uniform", layout="state-first"
    )
    limit = "per_step(length) <= 15.213572025822632"
    problem = rgu.Problem(mdp, minimize="per_step(cost)", subject_to=limit, ambiguity=BALL)
    found = problem.solve(policy=rgu.Adaptive(), gap=0.005, time_limit=100)
    assert found.status == "optimal" and found.value < 0.6215 and rgu.verify(problem, found)


def test_an_own_optimum_of_zero_needs_no_relative_gap(caplog):
    def model(ending):
        def step(state, action, ends):
            return int(ends), {"cost": 1 + (action == "b"), "use": 1 + (action == "a")}

        noise = {True: ending, False: 1 - ending}
        return rgu.MDP.from_dynamics(
            step, initial=0, terminal=[1], actions=["a", "b"], noise=noise, discount=1
        )

    mdp, limit = rgu.MDP.from_models([model(0.3), model(0.6)]), "per_step(use) <= 1.5"
    problem = rgu.Problem(mdp, minimize="per_step(cost)", subject_to=limit, ambiguity=rgu.Models())
    found = problem.solve(absolute_gap=1e-5)
    with caplog.at_level(logging.INFO, "rgu_opt"):
        assert found.value_of_information() == pytest.approx(0, abs=1e-9)
    assert "Lagrangian: begins" in caplog.messages and "repair: begins" not in caplog.messages


def test_rounds_double_and_favour_the_stages_that_gain(monkeypatch):
    search, turns = Request(1000, 1e-9).search(instance_of(worn(LIMIT))), {}
    monkeypatch.setattr(type(search), "value", 1e6)
    monkeypatch.setattr(type(search), "lower", 0.0)

    def stage(name, rate, **more):
        def run(self, work, timer):
            turns.setdefault(name, []).append(allowed := timer.remaining)
            count_work(allowed * 1.000001)
            type(search).lower += rate * allowed
            return len(turns[name]) == 3 or timer.expired

        return type(name, (Stage,), {"name": name, "run": run, **more})()

    starting = stage("starting", 0, is_starting=lambda *_: len(turns["starting"]) < 2)
    stages = starting, stage("quick", 4), stage("slow", 1), stage("idle", 0)
    run_stages(in_rounds(*stages), Work(search))
    assert turns["starting"] == pytest.approx([0.25, 0.5, 1 / 8], rel=1e-3)
    assert turns["quick"] == pytest.approx([0.25, 0.5, 1], rel=1e-3)
    assert [turns["slow"][1], turns["idle"][1]] == pytest.approx([0.5 / 2, 0.5 / 8], rel=1e-3)


def test_a_start_that_uses_all_the_time_still_gets_a_bound():
    problem = worn(ambiguity=rgu.Shared(rgu.L1(0.1)))
    found = problem.solve(start=lambda state: "repair", time_limit=1e-6)
    assert found.bound is not None and found.bound <= found.value and rgu.verify(problem, found)


@pytest.mark.parametrize(
    ("later_value", "tree_bound", "trees"), [(9.0, 4.0, 2), (9.99, 4.0, 1), (9.0, 6.0, 1)]
)
def test_a_tree_that_proved_nothing_begins_anew_from_a_better_policy(
    monkeypatch, later_value, tree_bound, trees
):
    search, begun = Request(1000, 1e-9).search(instance_of(worn(LIMIT))), []
    monkeypatch.setattr(type(search), "value", 10.0)
    monkeypatch.setattr(type(search), "lower", 5.0)

    def tree(*_):
        begun.append(search.value)
        return SimpleNamespace(lower=tree_bound, finished=False, grow=lambda _: count_work(0.2))

    monkeypatch.setattr(tree_stages, "BranchAndBound", tree)
    work = Work(search)
    for value in 10.0, later_value:
        type(search).value = value
        tree_stages.SpatialTree().run(work, clock.WorkClock(0.1, search.clock))
    assert begun == [10.0, later_value][:trees]
