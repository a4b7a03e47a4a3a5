"""The command: exit codes, streams, output files and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import CASES
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.cli.main import app
from rgu_opt.support.files import replacing

COMMAND = [sys.executable, "-m", "rgu_opt"]
TABLE = """state,action,next_state,probability,cost
good,run,good,0.9,0
good,run,us\u00e9,0.1,0
good,guard,good,1,1
us\u00e9,run,us\u00e9,1,4
"""
MODEL = ["table.csv", "--discount", "0.5", "--initial", "good=1", "--set", "l1", "--radius", "0.2"]
RUNNING = 0.5 * 0.2 * 8 / (1 - 0.5 * 0.8)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text(TABLE, encoding="utf-8")
    Path("policy.csv").write_text("state,action\ngood,guard\n")
    Path("old.json").write_text("old")


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_solve_prints_a_summary_and_replaces_the_file():
    result = run("solve", *MODEL, "--json", "old.json")
    assert (result.exit_code, result.stderr) == (0, "")
    for words in "1.33333", "discounted", "l1", "s-rectangular", "listed", "cannot move":
        assert words in result.stdout
    record = json.loads(Path("old.json").read_text(encoding="utf-8"))
    assert (record["format"], record["value"]) == (1, pytest.approx(RUNNING))
    assert record["policy"]["good"] == {"run": 1.0}
    assert record["settings"]["overrides"]["radius"] == 0.2
    assert sorted(os.listdir()) == ["old.json", "policy.csv", "table.csv"]


def test_json_on_stdout_is_alone_there():
    result = run("solve", *MODEL, "--radius", "0", "--json", "-")
    assert json.loads(result.stdout)["value"] == pytest.approx(0.4 / 0.55)
    assert result.stderr.startswith("warning: nature can move no row")


@pytest.mark.parametrize(("limit", "code"), [(3, 0), (1, 1)])
def test_evaluate_exits_1_on_a_broken_constraint(limit, code):
    flags = "--policy", "policy.csv", "--subject-to", f"total(cost) <= {limit}", "--json", "-"
    result = run("evaluate", *MODEL, *flags)
    record = json.loads(result.stdout)
    assert (result.exit_code, record["constraints"][0]["satisfied"]) == (code, code == 0)
    assert record["value"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("flags", "code", "status"), [((), 1, "infeasible"), (("--time-limit", "1e-9"), 3, "unknown")]
)
def test_exit_codes_without_a_policy(flags, code, status):
    result = run("solve", str(CASES / "budget_infeasible.toml"), "--json", "-", *flags)
    record = json.loads(result.stdout)
    assert (result.exit_code, record["status"], record["value"]) == (code, status, None)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.toml"], "cannot read absent.toml"),
        (["absent.csv"], "cannot read absent.csv"),
        (["table.csv"], "Pass --discount"),
        (["policy.csv", "--discount", "0.5"], "policy.csv: no column 'next_state'"),
        ([*MODEL, "--discount", "95"], "above 0 and at most 1"),
        ([*MODEL, "--discount", "high"], "--discount"),
        ([*MODEL, "--radios", "1"], "No such option"),
        ([*MODEL, "--radius", "0,2"], "Write a number"),
        ([*MODEL, "--initial", "good=0,5"], "--initial takes pairs"),
        ([*MODEL, "--initial", "good=0.5,good=0.5"], "distinct names"),
        ([*MODEL, "--minimize", "policy_entropy()"], "Write maximize"),
        ([*MODEL, "--time-limit", "0"], "seconds above 0"),
        ([*MODEL, "--gap", "-1"], "gap is negative"),
        ([*MODEL, "--seed", "-1"], "seed must be"),
        ([*MODEL, "--method", "magic"], "unknown method 'magic'"),
        ([*MODEL, "--start", "absent.csv"], "cannot read absent.csv"),
        ([*MODEL, "--json", "absent/out.json"], "cannot write absent/out.json"),
        ([*MODEL, "--json", "."], "it is a folder"),
        ([*MODEL, "--json", "x" * 300], "cannot write"),
        ([*MODEL, "--json", "./table.csv"], "also an input"),
    ],
)
def test_bad_input_exits_2_and_touches_nothing(arguments, words):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run("solve", "--json", "old.json", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_crash_is_no_proved_no(monkeypatch):
    monkeypatch.setattr(rgu.Problem, "solve", lambda *_, **__: 1 / 0)
    result = run("solve", *MODEL, "--json", "old.json")
    assert (result.exit_code, Path("old.json").read_text()) == (3, "old")
    assert "ZeroDivisionError" in result.stderr


def test_a_write_that_fails_halfway_leaves_the_old_file():
    with pytest.raises(rgu.InputError, match="No space"), replacing("old.json") as scratch:
        scratch.write_text("ha")
        raise OSError(28, "No space left on device")
    assert Path("old.json").read_text() == "old"
    assert not scratch.exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "solve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "numba", "scipy", "cvxpy"}


@pytest.mark.parametrize(("flags", "label"), [((), b"us\\xe9"), (("--json", "-"), b"us\xc3\xa9")])
def test_labels_survive_an_ascii_console(flags, label):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [*COMMAND, "solve", *MODEL, *flags]
    assert label in subprocess.run(command, capture_output=True, env=environment, check=True).stdout


def test_a_closed_pipe_does_not_lose_the_result():
    command = [*COMMAND, "solve", *MODEL, "--json", "old.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert json.loads(Path("old.json").read_bytes())["value"] == pytest.approx(RUNNING)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_returns_the_best_so_far():
    model = CASES / "budget_50x4_r05.toml"
    with subprocess.Popen(
        [*COMMAND, "solve", model, "--gap", "0", "--time-limit", "600", "--json", "-"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job would otherwise pass on that it ignores the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stderr.readline()  # progress: the search is under way
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    record = json.loads(output)
    assert record["stopped"] == "interrupted"
    assert process.returncode == {"feasible": 0, "unknown": 3}[record["status"]]
    assert b"Traceback" not in errors


def test_a_nature_who_helps_and_values_by_state():
    flags = ["--nature", "best", "--values", "values.csv", "--json", "result.json"]
    assert CliRunner().invoke(app, ["solve", *MODEL, *flags]).exit_code == 0
    assert CliRunner().invoke(app, ["verify", "table.csv", "result.json"]).exit_code == 0
    # She takes the whole chance of 0.1 away, so running is free.
    header, good, used = Path("values.csv").read_text("utf-8-sig").splitlines()
    assert header == "state,value,after run,after guard"
    assert list(map(float, good.split(",")[1:])) == pytest.approx([0, 0, 1], abs=1e-9)
    assert float(used.split(",")[1]) == pytest.approx(8)
