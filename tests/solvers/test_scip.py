"""A SCIP run returns, whatever it prints and however it is stopped."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import CASES

import rgu_opt as rgu

pytest.importorskip("pyscipopt")

# The command, with a SCIP that prints more than a pipe holds and gets a Ctrl-C at its first
# solution. Like SCIP's own, these writes keep the GIL.
NOISY = """
import ctypes, signal, pyscipopt
from rgu_opt.__main__ import main

def disturb(model, event):
    for descriptor in (1, 2):
        ctypes.PyDLL(None).write(descriptor, b"x" * 2**21, 2**21)
    signal.raise_signal(signal.SIGINT)

class Model(pyscipopt.Model):
    def optimize(self):
        done = []
        once = lambda *given: done or done.append(disturb(*given))
        self.attachEventHandlerCallback(once, [pyscipopt.SCIP_EVENTTYPE.BESTSOLFOUND])
        super().optimize()

pyscipopt.Model = Model
main()
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_a_long_log_and_ctrl_c():
    given = ["solve", CASES / "budget_6x2_r20.toml", "--method", "pyomo", "--gap", "0"]
    done = subprocess.run(
        [sys.executable, "-c", NOISY, *given, "--time-limit", "600", "--json", "-"],
        capture_output=True,
        timeout=500,  # a hang fails
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.stdout.startswith(b"{"), (done.stdout[:200], done.stderr[-2000:])
    record = json.loads(done.stdout)
    assert (record["stopped"], record["status"]) == ("interrupted", "feasible")


def test_the_time_limit_stops_it():
    solution = rgu.load(CASES / "budget_20x4_r20.toml").solve(method="pyomo", time_limit=1, gap=0)
    assert solution.stopped == "time limit"


def test_no_time_to_build_the_model():
    solution = rgu.load(CASES / "budget_20x4_r20.toml").solve(method="pyomo", time_limit=1e-6)
    assert (solution.stopped, solution.bound_from_solver) == ("time limit", False)
