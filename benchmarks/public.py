"""Models of the Quantitative Verification Benchmark Set, beside stormpy's sound mode."""

import gzip
import json
import os
import tempfile
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

import stormpy

import rgu_opt as rgu
from benchmarks.timing import agree, header, row, timed

# The models are other people's, so they are not in this repository.
FOLDER = Path(os.environ.get("PUBLIC_CASES", Path(__file__).parents[2] / "shared/cases/public"))
PROPERTIES = {
    "large_consensus": 'R{"steps"}max=? [F "finished"]',
    "large_zeroconf": 'Pmax=? [F "goal"]',
    "large_firewire": 'R{"time"}max=? [F "done"]',
    "large_wlan": 'R{"cost"}max=? [F "goal"]',
    "resource_gold": 'R{"rew_gold"}max=? [C<=200]',
    "resource_in_time": 'Pmax=? [F<=200 "success"]',
}


def storm(zipped: Path, formula: str, intervals: bool = False) -> tuple[float, float, float]:
    """Seconds to read the unzipped file, seconds to solve, and the answer."""
    build, options = stormpy.build_model_from_drn, {"environment": stormpy.environments.sound()}
    if intervals:  # it has no sound mode for them
        build = build[stormpy.Interval]
        options = {"uncertainty_resolution_mode": stormpy.UncertaintyResolutionMode.ROBUST}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.drn")).write_bytes(gzip.decompress(zipped.read_bytes()))
        reading, model = timed(partial(build, path))
    check = partial(stormpy.model_checking, model, stormpy.parse_property(formula), **options)
    solving, found = timed(partial(check, only_initial_states=True))
    return reading, solving, found.get_value(model.initial_states[0])


def compare(name: str, case: dict[str, Any], formula: str, optimum: float | None) -> None:
    settings = dict(case["mdp"])
    zipped = FOLDER / settings.pop("transitions")
    peer_reading, peer, answer = storm(zipped, formula, intervals=optimum is None)
    reading, mdp = timed(partial(rgu.MDP.from_drn, zipped, **settings))

    def solved() -> tuple[rgu.Problem, rgu.Solution]:
        return (problem := rgu.Problem(mdp, **case["problem"])), problem.solve(time_limit=None)

    solving, (problem, solution) = timed(solved)
    agree(answer, solution.value, 1e-5 if optimum else 1e-3)
    agree(solution.value, optimum or solution.bound, 1e-9)
    if solution.status != "optimal" or not rgu.verify(problem, solution):
        raise AssertionError(repr(solution))
    row(name, f"{len(mdp.states):,}", peer_reading, reading / peer_reading, peer, solving / peer)


def main() -> None:
    if not FOLDER.is_dir():
        print("Set PUBLIC_CASES to the folder of their model files.")
        return
    answers = json.loads((FOLDER / "expected.json").read_text())
    header("model", "states", "stormpy reads, s", "our ratio", "stormpy solves, s", "our ratio")
    for name, formula in PROPERTIES.items():
        case = tomllib.loads((FOLDER / f"{name}.toml").read_text())
        compare(name, case, formula, answers[name]["optimum"])
    case = tomllib.loads((FOLDER / "large_consensus.toml").read_text())
    case["mdp"]["transitions"] = case["mdp"]["transitions"].replace("cons", "interval_cons")
    case["problem"] = {"minimize": "total(steps)"}
    compare("interval_consensus", case, 'R{"steps"}min=? [F "finished"]', None)
