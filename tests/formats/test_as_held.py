"""Data in the forms that other tools leave it in: the right value, or the cause by name."""

import bz2
import io
import lzma
import types
import warnings
import zipfile

import gymnasium
import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.cli.main import app

pytestmark = pytest.mark.filterwarnings("error::rgu_opt.ModelWarning")

LINES = "ok,run,ok,0.9,1\nok,run,bad,0.1,1\nbad,fix,ok,1,20\n"
TABLE = f"state,action,next_state,probability,cost\n{LINES}"
VALUE = 2.8 / 0.109


@pytest.fixture
def file(tmp_path):
    def written(text, name="t.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return written


def cost(source, **settings):
    mdp = rgu.MDP.from_table(source, **({"discount": 0.9, "initial": "ok"} | settings))
    return rgu.Problem(mdp, minimize="total(cost)").solve().value


@pytest.mark.parametrize(
    "text",
    [
        f"from,act,to,prob,cost\n{LINES}",
        f"From State,action,To State,p,cost\n{LINES}",
        f"s,a,s',P,cost\n{LINES}",
        f"source,action,target,probability,cost\n{LINES}",
        "to,from,probability,cost\nok,ok,0.9,1\nbad,ok,0.1,1\nok,bad,1,20\n",
        "state,next_state,probability,cost\nok,ok,0.9,1\nok,bad,0.1,1\nbad,ok,1,20\n",
        ",bad,ok,cost\nok,0.1,0.9,1\nbad,0,1,20\n",
        "A title\n\nfrom/to;ok;bad;cost\nok;0,9;0,1;1\nbad;1;0;20\n",
        "state,action,ok,bad,cost\nok,run,0.9,0.1,1\nok,drop,0,1,50\nbad,fix,1,0,20\n",
        '"ok" "bad" "cost"\n"ok" 0.9 0.1 1\n"bad" 1 0 20\n',
        '"state"\t"next_state"\t"probability"\t"cost"\n"1"\t"ok"\t"ok"\t0.9\t1\n"2"\t"ok"\t"bad"\t0.1\t1\n"7"\t"bad"\t"ok"\t1\t20\n',
        f"{TABLE}bad,fix,bad,-5.55e-17,20\n",
        'state,action,next_state,probability,cost,sum,x,x,y\nok,run,ok,0.9,1,,1,2,"1,5"\nok,run,bad,0.1,1,1,1,2,inf\nbad,fix,ok,1,20,1,1,2,3\n',
    ],
)
def test_the_same_chain(file, text):
    assert cost(file(text)) == pytest.approx(VALUE)
    assert rgu.load(file(text), discount=0.9, initial="ok").solve().value == pytest.approx(VALUE)


def test_a_matrix_whose_states_look_like_column_names(file):
    assert cost(file(",a,to,cost\na,0.9,0.1,1\nto,1,0,20\n"), initial="a") == pytest.approx(VALUE)
    assert cost(file(",1,0,cost\n0,0.1,0.9,1\n1,0,1,20\n"), initial=0) == pytest.approx(VALUE)


def test_a_labelled_matrix_in_a_frame_or_a_workbook(tmp_path):
    matrix = pd.DataFrame([[0.1, 0.9], [0, 1]], ["ok", "bad"], ["bad", "ok"])
    costs = pd.Series({"bad": 20, "ok": 1}, name="cost").rename_axis("state")
    matrix.to_excel(tmp_path / "m.xlsx")
    for source in (matrix, tmp_path / "m.xlsx"):
        assert cost(source, signals=costs.to_frame()) == pytest.approx(VALUE)
    mdp = rgu.MDP.from_arrays(matrix, {"cost": costs}, discount=0.9, initial="ok")
    assert rgu.Problem(mdp, minimize="total(cost)").solve().value == pytest.approx(VALUE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"from_state,action,state,probability,cost\n{LINES}",
            "state=from_state --column next_state=state",
        ),
        (f"was,action,to_state,probability,cost\n{LINES}", "no column 'state'.*Add it"),
        (f"stat,action,next_stat,probability,cost\n{LINES}", "Rename 'stat'"),
        (f"next_stat,action,was,probability,cost\n{LINES}", "no column 'state'.*Add it"),
        (f"from,source,to,probability,cost\n{LINES}", "could each be state"),
        (f"{TABLE}bad,fix,bad,1,0\n", "line 4.*given twice.*line 5"),
        (f"{TABLE}bad,wait,bad,1,0\n".replace("action", "move"), "--column action=YOURS"),
        (",ok,bad,cost\nok,0.9,1,1\nbad,0.1,0,20\n", "Transpose"),
        (",ok,bad,cost\nok,0.9,0.1,1\nbad,1,,20\n", "line 3: bad is blank"),
        (",ok,dead,cost\nok,0.9,0.1,1\n", "'dead', and no such row"),
        (TABLE.replace("0.1,1", "0.1,"), "line 3: cost is blank"),
        (TABLE.replace("probability", "count"), "give it to fit"),
        (
            "state,action,next_state,probability,cost\nok,a,1.0,1,1\n1,a,ok,1,1\n",
            "'1' and '1.0' are different",
        ),
    ],
)
def test_the_cause_is_named(file, text, message):
    with pytest.raises(rgu.InputError, match=message):
        cost(file(text))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (TABLE, {"discount": 0.03}, "0.970874"),
        (f"{TABLE}*,fix,ok,1,20\n", {}, "not as every state"),
        (TABLE.replace("bad", "NA"), {}, "value is missing"),
        (f"{TABLE}in_use,a,ok,1,1\nIn use,a,ok,1,1\n", {}, "'in_use' and 'In use' are different"),
        (f"{TABLE}bad,fix,bad,1,0\n", {"normalize": True}, "given twice"),
        (TABLE, {"terminal": "bad"}, "terminal state 'bad' is never paid.*final"),
        (
            TABLE.replace("cost", "cost,done").replace(",1\n", ",1,0\n").replace("20", "20,1"),
            {},
            "terminated=done",
        ),
    ],
)
def test_slips(file, text, settings, message):
    with pytest.warns(rgu.ModelWarning, match=message):
        cost(file(text), **settings)


def test_done_ends_the_process_where_nothing_follows(file):
    assert cost(
        file("state,action,next_state,probability,cost,done\nok,a,ok,0.5,1,0\nok,a,out,0.5,1,1\n")
    ) == pytest.approx(1 / 0.55)


def test_columns_ignore_and_encoding_reach_every_table(file, monkeypatch):
    monkeypatch.chdir(file("").parent)
    lines = LINES.replace("bad", "défaut").replace(",1\n", ",7\n")
    file(f"before,move,after,probability,cost\n{lines}".encode("cp1252"))
    file("before,price,cost\nok,1,\ndéfaut,20,\n".encode("cp1252"), "s.csv")
    file("before,move\nok,run\ndéfaut,fix\n".encode("cp1252"), "p.csv")
    flags = "--column state=before --column next_state=after --column action=move --ignore cost "
    flags += "--encoding cp1252 --signals s.csv --discount 0.9 --initial ok "
    flags += "--minimize total(price) --policy p.csv --json r.json"
    assert "25.68807" in CliRunner().invoke(app, ["evaluate", "t.csv", *flags.split()]).stdout
    assert CliRunner().invoke(app, ["verify", "t.csv", "r.json"]).exit_code == 0
    for settings, message in [
        ({}, "--encoding cp1252"),
        ({"encoding": "klingon"}, "no encoding"),
        ({"encoding": "cp1252", "columns": {"state": "befor"}}, "Did you mean 'before'"),
    ]:
        with pytest.raises(rgu.InputError, match=message):
            cost("t.csv", **settings)
    assert cost(
        file(TABLE.replace(",", "\t").encode("utf-16")), encoding="utf-16"
    ) == pytest.approx(VALUE)


def test_compression(file):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("t.csv", TABLE)
    for suffix, data in {
        "bz2": bz2.compress(TABLE.encode()),
        "xz": lzma.compress(TABLE.encode()),
        "zip": archive.getvalue(),
    }.items():
        assert cost(file(data, f"t.csv.{suffix}")) == pytest.approx(VALUE)
        with pytest.raises(rgu.InputError, match="cannot be unzipped"):
            cost(file(data[:40], f"t.csv.{suffix}"))


def test_merged_cells_are_read_and_a_formula_is_named(tmp_path):
    path = tmp_path / "t.xlsx"
    pd.read_csv(io.StringIO(TABLE)).set_index(["state", "action", "next_state"]).to_excel(path)
    assert cost(path) == pytest.approx(VALUE)
    book = openpyxl.load_workbook(path)
    book.active["D2"] = "=1-D3"
    book.save(path)
    with pytest.raises(rgu.InputError, match=r"line 2: probability is a formula that was never"):
        cost(path)


WAIT, FIX = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]), np.array([[1.0, 0, 0]] * 3)
REWARD = np.array([[4, 0], [0, -2], [0, -5]])
BEST = 3.1 / 0.145


def reward(P, signal=REWARD, **settings):
    mdp = rgu.MDP.from_arrays(P, {"reward": signal}, **({"discount": 0.9, "initial": 0} | settings))
    return rgu.Problem(mdp, maximize="total(reward)").solve().value


def labelled(matrix, order):
    return pd.DataFrame(matrix, [*"xyz"], [*"xyz"]).iloc[order, ::-1]


def test_every_layout_of_arrays():
    both, by_move = np.array([WAIT, FIX]), np.repeat(REWARD.T[:, :, None], 3, 2)
    pairs = {"s_indices": [2, 0, 1, 1], "a_indices": [1, 0, 0, 1]}
    frames = {"wait": labelled(WAIT, [0, 1, 2]), "fix": labelled(FIX, [2, 0, 1])}
    by_label = pd.DataFrame(REWARD, [*"xyz"], ["wait", "fix"]).iloc[::-1, ::-1]
    found = [
        reward(both.transpose(1, 0, 2)),
        reward(both),
        reward([WAIT, FIX], by_move),
        reward(
            [sparse.csr_array(WAIT), sparse.csr_matrix(FIX)], list(map(sparse.csr_array, by_move))
        ),
        reward({"wait": WAIT, "fix": FIX}, {"fix": REWARD[:, 1], "wait": REWARD[:, 0]}),
        reward(frames, by_label, initial="x"),
        reward(
            sparse.vstack([sparse.csr_array(WAIT), sparse.csr_array(FIX)]),
            REWARD.T.ravel(),
            layout="action-first",
        ),
        reward(both.transpose(1, 0, 2).reshape(6, 3), REWARD.ravel(), layout="state-first"),
        reward([FIX[2], WAIT[0], WAIT[1], FIX[1]], [-5, 4, 0, -2], **pairs),
        reward(both, np.where([[0, 1], [0, 0], [1, 0]], -np.inf, REWARD)),
    ]
    assert found == pytest.approx([BEST] * len(found))


def test_a_stack_of_models_is_a_set_of_scenarios():
    stack = np.array([[WAIT, FIX], [[[0, 1, 0], *WAIT[1:]], FIX]]).transpose(0, 2, 1, 3)
    assert reward(stack) == pytest.approx(reward(stack[1])) and reward(stack[1]) < BEST


def test_an_ambiguous_shape_is_never_guessed_in_silence():
    square, signal = [np.array([[0.5, 0.5], [0, 1]]), np.array([[1.0, 0], [1, 0]])], REWARD[:2]
    assert reward(square, signal, layout="action-first") == pytest.approx(BEST)
    with pytest.warns(rgu.ModelWarning, match="action-first"):
        assert reward(square, signal) == reward(square, signal, layout="state-first")
    with pytest.warns(rgu.ModelWarning, match="s_indices"):
        reward([(0, 1), (0, 1), (1, 0), (0, 1)], [1, 2, 3, 0])
    with pytest.raises(rgu.InputError, match="inf"):
        reward([WAIT, FIX], np.where(REWARD == 4, np.inf, REWARD))


def lake(environment, **settings):
    mdp = rgu.MDP.from_gymnasium(environment, discount=0.9, **settings)
    return rgu.Problem(mdp, maximize="total(reward)").solve().value


def test_gymnasium_tables_and_wrappers():
    three = {0: {0: [(1.0, 1, 1.0)]}, 1: {0: [(1.0, 1, 0.0)]}}
    for table in (three, [[[(1.0, 1, 1.0, False)]], [[(1.0, 1, 0.0, True)]]]):
        for given in (table, types.SimpleNamespace(P=table)):
            assert lake(given, initial=0) == pytest.approx(1)
    inner = gymnasium.make("FrozenLake-v1", desc=["SG"], is_slippery=False)
    assert lake(gymnasium.wrappers.TransformReward(inner, lambda r: 100 * r)) == pytest.approx(100)
    own = gymnasium.Wrapper(inner)
    with pytest.warns(rgu.ModelWarning, match="wrapper Wrapper is ignored"):
        lake(own)
    own.P = {0: {0: [(1.0, 1, 7.0, True)]}}
    assert lake(own) == pytest.approx(7)
    with pytest.raises(rgu.InputError, match=r"P\[0\]\[0\] has the outcome"):
        lake({0: {0: [(1.0, 0)]}})


@pytest.mark.parametrize(
    ("flag", "ends"),
    [(1, True), (np.True_, True), ("yes", True), ("False", False), (np.nan, False)],
)
def test_a_terminal_flag_of_networkx(flag, ends):
    graph = nx.path_graph(2)
    graph.nodes[1]["terminal"] = flag
    assert rgu.MDP.from_networkx(graph, discount=0.9).terminal == ("1",) * ends


def counts(source, **settings):
    table = rgu.fit(source, possible="seen", **settings).table
    return {(own.state, own.next_state): own.count for own in table.itertuples()}


STEPS = (
    "unit,week,state,action,cost\nA,1,ok,run,0\nB,2,ok,,\nA,3,bad,,\nB,1,bad,fix,9\nA,2,ok,run,0\n"
)
MOVES = {("ok", "ok"): 1, ("ok", "bad"): 1, ("bad", "ok"): 1}


def test_a_log_with_a_line_per_step(file, monkeypatch):
    assert counts(file(STEPS)) == MOVES
    assert counts(file(STEPS.replace("unit,week", "who,when")), id="who", time="when") == MOVES
    dated = (
        STEPS.replace(",1,", ",2030-01-31,")
        .replace(",2,", ",2030-02-28,")
        .replace(",3,", ",2030-03-31,")
    )
    assert counts(file(dated)) == MOVES
    for text, message in [
        (STEPS.replace("unit", "who"), "--id"),
        (STEPS.replace("A,3", "A,2"), "same week"),
    ]:
        with pytest.raises(rgu.InputError, match=message):
            counts(file(text))
    with pytest.warns(rgu.ModelWarning, match="not evenly spaced"):
        counts(file(STEPS.replace("A,3", "A,5")))
    monkeypatch.setattr("rgu_opt.studies.logs._LINES_AT_ONCE", 2)
    table = pd.read_csv(io.StringIO(STEPS))
    assert counts(table.sort_values("week")) == MOVES
    with pytest.raises(rgu.InputError, match="sort the log"):
        counts(table)


def test_the_usual_columns_of_a_log(file):
    assert counts(file("from_state,action,to_state\nok,run,ok\nok,run,bad\nbad,fix,ok\n")) == MOVES
    log = file("state,action,next_state,Freq,done\nok,run,ok,98,0\nok,run,ok,2,1\n")
    with pytest.warns(rgu.ModelWarning, match="is read as"):
        assert counts(log) == {("ok", "ok"): 98, ("ok", "(end)"): 2}
    assert counts(log, columns={"Freq": "Freq", "done": "done"}) == {("ok", "ok"): 2}
    with pytest.warns(rgu.ModelWarning, match="Markov chain"):
        assert counts(file("state,next_state\nok,ok\nok,bad\nbad,ok\n")) == MOVES
    with pytest.raises(rgu.InputError, match="--column action=move"):
        counts(file("state,move,next_state\nok,run,ok\n"))
    with pytest.warns(rgu.ModelWarning, match="'x' is left out"):
        counts(file("state,action,next_state,x\nok,run,ok,1\nok,run,ok,\n"))
    with (
        warnings.catch_warnings(),
        pytest.raises(rgu.InputError, match=r"'1' and '1\.0' are different"),
    ):
        warnings.simplefilter("ignore")
        counts(file("state,action,next_state\n1,a,1.0\n"))


def test_a_series_or_frame_by_state_and_action_is_read_by_label():
    names = ["new", "used", "bad"]
    moves = {
        "run": pd.DataFrame([[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]], names, names),
        "fix": pd.DataFrame([[1.0, 0, 0]] * 3, names, names),
    }
    cost = pd.DataFrame([[0, 5], [1, 6], [9, 7]], names, list(moves))
    for kernel in moves, pd.concat(moves), pd.concat(moves).swaplevel():
        for signal in cost, cost.stack(), cost.stack().sort_index(), cost.unstack():
            mdp = rgu.MDP.from_arrays(kernel, {"cost": signal}, discount=0.9, initial="new")
            assert rgu.Problem(mdp, minimize="total(cost)").solve().value == pytest.approx(540 / 47)
    with pytest.raises(rgu.InputError, match="Transpose it"):
        rgu.MDP.from_arrays(moves["run"].T, discount=0.9)


def test_a_log_with_a_line_per_step_may_say_where_runs_end():
    steps = {"unit": [1, 1, 1, 2, 2, 2], "week": [1, 2, 3] * 2, "state": list("abaabb")}
    log = pd.DataFrame(steps | {"action": "run", "cost": 1, "terminated": [0, 0, 1] * 2})
    mdp = rgu.fit(log, id="unit", time="week").mdp(discount=1, initial="a")
    assert rgu.Problem(mdp, minimize="total(cost)").solve().value == pytest.approx(3)


def test_a_word_among_the_numbers_of_a_field_is_named():
    table = pd.DataFrame({"state": list("abc"), "next_state": "a", "probability": 1})
    fields = pd.DataFrame({"state": list("abc"), "age": [1, 2, "n/a"]})
    with pytest.warns(rgu.ModelWarning, match="'n/a', so the whole field is text"):
        rgu.MDP.from_table(table, discount=0.9, fields=fields)
