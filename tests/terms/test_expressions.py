"""The expression language: its values, its curvature rules, and what it refuses."""

import math

import pytest

import rgu_opt as rgu
from rgu_opt.formats.expressions import parse_constraint, parse_expression

# One state, whose two actions are played equally often.
SIGNALS = {"cost": [[1, 3]], "repair time": [[0, 1]], "yield": [[4, 4]], "aim": [[0.25, 0.75]]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("per_step(cost)", 2),
        ("total(cost)", 4),
        ("1 + 2 * total(cost) / 4 - per_step('repair time')", 2.5),
        ('-(total(cost) - 3 * total("repair time"))', -1),
        ("total(yield)", 8),
        ("total(cost)  # money\n + total(yield)  # crop", 12),
        ("2\u00a0\u00d7\u00a0total(cost) \u2212 1", 7),
        ("square(total(cost) - 1)", 9),
        ("abs(1 - total(cost))", 3),
        ("pos(1 - total(cost)) + pos(total(cost) - 1)", 3),
        ("maximum(total(cost), total(yield), 5)", 8),
        ("-minimum(total(cost), total(yield))", -4),
        ("-policy_entropy()", -math.log(2)),
        ("1 - state_entropy()", 1),
        ("kl_to(aim)", math.log(4 / 3) / 2),
        pytest.param(" + ".join(["per_step(cost)"] * 500), 1000, id="long sum"),
    ],
)
def test_values(text, expected):
    mdp = rgu.MDP.from_arrays([[[1], [1]]], SIGNALS, discount=0.5, initial="uniform")
    scored = rgu.Problem(mdp, minimize=text).evaluate([[0.5, 0.5]])
    assert scored.value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "built"),
    [
        ("total(cost) <= 4", rgu.total("cost") <= 4),
        ("4 >= total(cost)", rgu.total("cost") <= 4),
        ("total(cost) \u2264 4", rgu.total("cost") <= 4),
        ("state_entropy() \u2265 1e-1", rgu.state_entropy() >= 0.1),
        ("total('a # b') <= total('(c)')", rgu.total("a # b") - rgu.total("(c)") <= 0),
    ],
)
def test_text_builds_what_python_builds(text, built):
    assert repr(parse_constraint(text)) == repr(built) == repr(parse_constraint(repr(built)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "is empty"),
        ("cost", r"Write total\('cost'\)"),
        ("totl(cost)", "Did you mean 'total'"),
        ("max(total(a), total(b))", "Did you mean 'maximum'"),
        ("state_entropy", "needs brackets"),
        ("state_entropy(cost)", "takes nothing"),
        ("total(repair time)", "quotes"),
        ("total(a + b)", "Combine columns outside"),
        ("total(a) ** 2", "write square"),
        ("total(a) * total(b)", "multiplies two terms"),
        ("total(a) / 0", "cannot divide"),
        ("0,5 * total(a)", "comma is out of place"),
        ("1e999 * total(a)", "finite"),
        ("total(a) <= 4", "Move it to subject_to"),
        ("square(state_entropy())", "concave"),
        ("math.log(total(a))", "only numbers"),
        pytest.param("abs(" * 40 + "total(a)" + ")" * 40, "nested", id="deep"),
        pytest.param("1 + " * 6000 + "1", "characters", id="long"),
    ],
)
def test_bad_expressions(text, message):
    with pytest.raises(rgu.InputError, match=message):
        parse_expression(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("total(a)", "needs <= or >="),
        ("total(a) < 4", "strict"),
        ("total(a) == 4", "equality, as two"),
        ("1 <= total(a) <= 4", "range"),
        ("total(a) <= 4,5", "comma is out of place"),
        ("1 <= 2", "has no term"),
        ("square(total(a)) >= 1", "not convex.*Write convex <= number"),
        ("state_entropy() <= 1", "not convex.*concave >= number"),
    ],
)
def test_bad_constraints(text, message):
    with pytest.raises(rgu.InputError, match=message):
        parse_constraint(text)


def test_text_is_never_run(tmp_path):
    with pytest.raises(rgu.InputError, match="unknown term 'open'"):
        parse_expression(f"open({str(tmp_path / 'made')!r}, 'w')")
    assert not list(tmp_path.iterdir())
