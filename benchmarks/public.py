"""Models of the Quantitative Verification Benchmark Set, beside stormpy's sound mode."""

import gzip
import json
import os
import tempfile
import tomllib
from functools import partial
from pathlib import Path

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


def storm(case: Path, formula: str) -> tuple[float, float, float]:
    """Seconds to read the unzipped file, seconds to solve, and the answer."""
    zipped = case.parent / tomllib.loads(case.read_text())["mdp"]["transitions"]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.drn")).write_bytes(gzip.decompress(zipped.read_bytes()))
        reading, model = timed(partial(stormpy.build_model_from_drn, path))
    options = {"only_initial_states": True, "environment": stormpy.environments.sound()}
    check = partial(stormpy.model_checking, model, stormpy.parse_property(formula), **options)
    solving, found = timed(check)
    return reading, solving, found.get_value(model.initial_states[0])


def main() -> None:
    if not FOLDER.is_dir():
        print("Set PUBLIC_CASES to the folder of their model files.")
        return
    answers = json.loads((FOLDER / "expected.json").read_text())
    header(
        "model", "states", "stormpy reads, s", "we read, s", "stormpy, s", "we solve, s", "ratio"
    )
    for name, formula in PROPERTIES.items():
        case = FOLDER / f"{name}.toml"
        peer_reading, peer, answer = storm(case, formula)
        reading, problem = timed(partial(rgu.load, case))
        solving, solution = timed(partial(problem.solve, time_limit=None))
        agree(answer, solution.value, 1e-5)
        agree(solution.value, answers[name]["optimum"], 1e-9)
        if solution.status != "optimal" or not rgu.verify(problem, solution):
            raise AssertionError(repr(solution))
        row(
            name,
            f"{len(problem.mdp.states):,}",
            peer_reading,
            reading,
            peer,
            solving,
            solving / peer,
        )
