"""Files written by each release still load, verify and solve alike. Never edit them."""

import json
import runpy
import shutil

import pytest
from support import ROOT

import rgu_opt as rgu
from rgu_opt.formats.results import read_result

RELEASED = ROOT / "tests/released"
MODELS = sorted(RELEASED.glob("*/*.toml"))


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_and_its_result(model):
    problem, stored = rgu.load(model), read_result(next(model.parent.glob(f"{model.stem}.json*")))
    assert (verification := rgu.verify(problem, stored)), str(verification)
    fresh = json.loads(problem.solve(gap=0.05).to_json())
    assert fresh.keys() >= stored.keys()
    assert fresh["status"] == stored["status"]
    if stored["status"] != "infeasible":
        assert fresh["value"] == pytest.approx(stored["value"], rel=0.05, abs=1e-9)


def test_a_released_family_is_checked_without_its_rule():
    folder = RELEASED / "0.2.0"
    problem = rgu.load(folder / "weighted.toml")
    assert rgu.verify(problem, folder / "family.json.gz")
    stored = read_result(folder / "family.json.gz")
    assert problem.evaluate(folder / "family.json.gz").value == pytest.approx(stored["value"])


def test_released_sweep_points_with_memory_are_not_solved_again(tmp_path):
    folder = shutil.copytree(RELEASED / "0.2.0/points", tmp_path / "points")
    files = set(folder.iterdir())
    problem = rgu.load(RELEASED / "0.2.0/memory.toml")
    points = rgu.sweep(problem, "limit", [0.42, 0.45], save=folder, jobs=1, gap=0.05)
    assert set(points.seconds) == {json.loads(file.read_text())["seconds"] for file in files}


def test_released_sweep_points_are_not_solved_again(tmp_path):
    folder = shutil.copytree(RELEASED / "0.1.0/points", tmp_path / "points")
    problem = rgu.load(RELEASED / "0.1.0/tree.toml")
    files = sorted(folder.iterdir())
    stored = [json.loads(file.read_text()) for file in files]
    points = rgu.sweep(problem, "limit", [0.1, 4.0], save=folder, jobs=1)
    assert points.seconds.tolist() == [row["seconds"] for row in stored]
    assert points.policy.tolist() == [row["policy"] for row in stored]
    for damage in ({"value": stored[1]["value"] - 30}, {"constraints": [9.0]}, {"warnings": None}):
        files[1].write_text(json.dumps(stored[1] | damage))
        again = rgu.sweep(problem, "limit", [4.0], save=folder, jobs=1)
        assert again.seconds[0] != stored[1]["seconds"]
        assert again.value[0] == pytest.approx(stored[1]["value"], rel=1e-4)
        for fresh in set(folder.iterdir()) - set(files):
            fresh.unlink()


def test_released_results_of_models_from_python():
    folder = RELEASED / "0.2.0"
    for name, problem in runpy.run_path(folder / "from_python.py")["problems"]().items():
        assert rgu.verify(problem, stored := folder / f"{name}.json.gz"), name
        assert problem.solve().value == pytest.approx(read_result(stored)["value"])


def test_released_results_of_each_kind_of_model_from_python():
    folder = RELEASED / "0.3.0"
    for name, problem in runpy.run_path(folder / "from_python.py")["problems"]().items():
        (stored,) = folder.glob(f"{name}.*")
        assert (verification := rgu.verify(problem, stored)), f"{name}: {verification}"
        assert rgu.Solution.from_json(stored, problem).value == read_result(stored)["value"]


def test_released_sweep_points_of_a_tail_are_not_solved_again(tmp_path):
    folder = shutil.copytree(RELEASED / "0.3.0/points", tmp_path / "points")
    seconds = {json.loads(file.read_text())["seconds"] for file in folder.iterdir()}
    problem = rgu.load(RELEASED / "0.3.0/cvar.toml")
    assert set(rgu.sweep(problem, "level", [0.1, 0.5], save=folder, jobs=1).seconds) == seconds
