"""Other people's tables, unedited, against the optima that CRAAM computed."""

import csv

import pytest
from support import ROOT

import rgu_opt as rgu

DATA = ROOT.parent / "shared" / "data"

if not (DATA / "expected.csv").is_file():
    pytest.skip("the public models are absent", allow_module_level=True)

ROWS = list(csv.DictReader((DATA / "expected.csv").read_text().splitlines()))


@pytest.mark.filterwarnings("ignore::rgu_opt.errors.ModelWarning")
@pytest.mark.parametrize("row", ROWS, ids="{0[file]}-{0[radius]}-{0[rectangular]}".format)
def test_optimum_and_rescoring(row):
    mdp = rgu.MDP.from_table(DATA / row["file"], discount=float(row["discount"]), initial="uniform")
    ambiguity = rgu.L1(float(row["radius"]), rectangular=row["rectangular"])
    problem = rgu.Problem(mdp, maximize=rgu.total("reward"), ambiguity=ambiguity)
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(float(row["value"]), rel=1e-6)
    rescored = problem.evaluate(solution.policy.to_dict())
    assert rescored.value == pytest.approx(solution.value, rel=1e-6)
