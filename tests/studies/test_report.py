"""Simulation, figures and the report."""

import io
from html.parser import HTMLParser

import pandas as pd
import pytest
from support import CASES, random_mdp, random_table
from typer.testing import CliRunner

import rgu_opt as rgu
from rgu_opt.api.solution import result_of
from rgu_opt.cli.main import app
from rgu_opt.studies.priorities import losses_by_entry
from rgu_opt.support.arrays import sums

OPTIONS = {"cheap": (1, 5), "usual": (4, 3), "careful": (8, 2)}  # their cost and downtime
NASTY = '<script>alert("x")</script> $\\frac$ &amp;'


def losses_by_row(solution):
    return sums(losses_by_entry(result_of(solution)), result_of(solution).instance.model.row_start)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def problem():
    table = (
        random_table(0)
        .astype({"state": str, "action": str, "next_state": str})
        .replace({"1": NASTY})
    )
    mdp = rgu.MDP.from_table(table, discount=0.8, initial="uniform")
    return rgu.Problem(
        mdp, minimize="total(fee)", subject_to={NASTY: "total(risk) <= 2.4"}, ambiguity=rgu.L1(0.2)
    )


def test_simulated_means_agree_with_the_exact_values(problem):
    solution = problem.solve()
    exact = [
        ("nominal", "fee", solution.nominal),
        ("worst", "fee", solution.attained),
        (NASTY, "risk", solution.constraints[0].attained),
    ]
    for under, signal, expected in exact:
        found = rgu.simulate(solution, under=under, episodes=20_000, horizon=60).summary.loc[signal]
        assert abs(found["mean"] - expected) < 4 * found.standard_error < 0.02


def test_a_discounted_total_hides_the_chance_of_falling():
    fall = {
        "fall": lambda state, action, target, reward, done: done and not reward and state != target
    }
    mdp = rgu.MDP.from_gymnasium("FrozenLake-v1", discount=0.95, signals=fall)
    solution = rgu.Problem(mdp, maximize="total(reward)", subject_to="total(fall) <= 0.05").solve()
    simulation = rgu.simulate(solution, episodes=4000)
    assert simulation.summary.loc["fall", "mean"] == pytest.approx(0.05, abs=0.01)
    assert simulation.summary.loc["fall", "ever"] == pytest.approx(0.21, abs=0.03)
    assert simulation.ended == 1


def test_the_losses_of_the_rows_add_up():
    solution = rgu.Problem(
        random_mdp(1), minimize="total(cost)", ambiguity=rgu.L1(0.3, support="all")
    ).solve()
    assert losses_by_row(solution).sum() == pytest.approx(solution.attained - solution.nominal)


def test_the_page_is_whole_and_labels_stay_text(problem, tmp_path):
    today = dict.fromkeys(problem.mdp.states, "0")
    solution = rgu.report(problem, tmp_path / "page.html", today=today, title=NASTY, gap=1e-2)
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    wanted = {
        NASTY,
        "Recommended",
        "Ignoring uncertainty",
        "Today's rule",
        "The worst case",
        "Where more data would help most",
    }
    assert wanted <= set(page.texts)
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 3
    assert "script" not in page.tags | Page(solution._repr_html_()).tags
    assert NASTY in Page(solution._repr_html_()).texts


def test_figures_stand_alone(problem):
    solution = problem.solve(gap=1e-2)
    figures = [
        draw(solution)
        for draw in (rgu.plot.policy, rgu.plot.occupancy, rgu.plot.bounds, rgu.plot.graph)
    ]
    figures += [
        rgu.plot.graph(random_mdp(0, 80)),
        rgu.plot.frontier(rgu.sweep(problem, "limit", [0, 3], jobs=1)),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO())
        assert figure.axes[0].has_data()
    bars = [bar for action in figures[0].axes[0].collections for bar in action.get_paths()]
    assert sum(bar.get_extents().width for bar in bars) == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize(("name", "code"), [("budget_infeasible", 1), ("nominal", 0), ("l1_s", 0)])
def test_the_command_reports_every_outcome(name, code, tmp_path):
    result = CliRunner().invoke(
        app,
        [
            "report",
            str(CASES / f"{name}.toml"),
            "--out",
            str(tmp_path / "page.html"),
            "--gap",
            "0.1",
        ],
    )
    assert result.exit_code == code
    assert "What this rests on" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_rare_costly_move_is_ranked_by_its_harm(tmp_path):
    P = [[[0.5, 0.499, 0.001]], [[0.5, 0.5, 0.0]], [[0.0, 0.0, 1.0]]]
    lower = [[[0.3, 0.3, 0.0]], [[0.3, 0.3, 0.0]], [[0.0, 0.0, 1.0]]]
    upper = [[[0.7, 0.7, 0.01]], [[0.7, 0.7, 0.0]], [[0.0, 0.0, 1.0]]]
    mdp = rgu.MDP.from_arrays(
        P,
        {"cost": [[0], [1], [1000]]},
        discount=0.9,
        initial="well",
        states=["well", "ill", "dead"],
        bounds=(lower, upper),
    )
    problem = rgu.Problem(mdp, minimize="total(cost)", ambiguity=rgu.Interval())
    rgu.report(problem, tmp_path / "page.html")
    texts = Page((tmp_path / "page.html").read_text()).texts
    cells = [text for text in texts[texts.index("Harm") + 1 :] if text.strip()]
    assert cells[:5] == ["well", "0", "dead", "0.001", "0.01"]


def test_the_page_repeats_the_caveats_of_a_fit(tmp_path):
    log = pd.DataFrame({"state": [*"aab"], "action": "x", "next_state": "b", "cost": [1, 2, 0]})
    rgu.fit(log).save(tmp_path / "model.toml", discount=0.9)
    rgu.report(rgu.load(tmp_path / "model.toml"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "95% confidence, provided that" in page
    assert "is noisy" in page


def test_a_broken_rule_does_not_make_the_frontier_infeasible(tmp_path):
    table = {"state": "a", "action": ["safe", "bold"], "next_state": "a", "probability": 1}
    mdp = rgu.MDP.from_table(
        pd.DataFrame(table | {"cost": [2, 1], "risk": [0, 1]}), discount=0.5, initial="a"
    )
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to=["total(risk) <= 1"])
    broken = problem.evaluate({"a": "bold"})
    assert broken.status == "infeasible"
    rgu.report(problem, tmp_path / "page.html", solution=broken)
    texts = Page((tmp_path / "page.html").read_text()).texts
    assert "optimal" in texts
    assert "infeasible" not in texts


def test_an_exchange_says_which_way_both_goals_go(tmp_path):
    lines = [("s", name, "s", 1.0, *paid) for name, paid in OPTIONS.items()]
    columns = ["state", "action", "next_state", "probability", "cost", "downtime"]
    mdp = rgu.MDP.from_table(pd.DataFrame(lines, columns=columns), discount=0.5, initial="s")
    problem = rgu.Problem(mdp, minimize="total(cost)", subject_to="total(downtime) <= 10")
    others = {"Careful": {"s": "careful"}}
    rgu.report(problem, path := tmp_path / "page.html", today={"s": "usual"}, compare=others)
    texts = Page(path.read_text("utf-8")).texts
    place = texts.index("total(cost) against total(downtime)")
    assert texts[place + 1 : place + 3] == [
        "1.5 less for each unit more",
        "4 more for each unit less",
    ]


def test_the_page_has_a_grid_for_each_day(tmp_path):
    def step(state, order, demand):
        day, old, new = state
        return ((day + 1) % 2, new, order), {"cost": abs(old + new - demand - 2 * day)}

    given = {"initial": (0, 0, 0), "actions": range(3), "noise": {0: 0.5, 1: 0.5}, "discount": 0.9}
    mdp = rgu.MDP.from_dynamics(step, fields=["day", "old", "new"], **given)
    rgu.report(rgu.Problem(mdp, minimize="total(cost)"), path := tmp_path / "page.html")
    assert all(f"where day is {day}" in path.read_text("utf-8") for day in (0, 1))
