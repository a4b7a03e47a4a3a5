"""One self-contained page for those who decide."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from html import escape
from importlib.util import find_spec
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.api.by_model import weights_and_levels
from rgu_opt.api.distribution import tails_of
from rgu_opt.api.solution import Solution
from rgu_opt.model.parameter_points import parameters_of
from rgu_opt.policies.classes import MOST_MEMBERS
from rgu_opt.policies.policy import Policy
from rgu_opt.problem.description import covered_words
from rgu_opt.problem.digest import problem_digest
from rgu_opt.problem.goals import Goal
from rgu_opt.results import summary
from rgu_opt.results.decisions import further_grids, policy_sections
from rgu_opt.results.kernels import named_moves
from rgu_opt.results.markup import section, table, tag
from rgu_opt.results.result import Result
from rgu_opt.sets.base import confidence_of
from rgu_opt.studies import plot
from rgu_opt.studies.improvement.trial import Improvement
from rgu_opt.studies.priorities import losses_by_entry
from rgu_opt.support.arrays import Floats, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import InputError

_MOST_STATES, _MOST_MOVES = 60, 8
_PER_UNIT = " per unit gained in "
OPENING = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a202c }
table { display: block; overflow-x: auto }
body { max-width: 54rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: .5rem } h2 { margin-top: 2.2rem; border-bottom: 1px solid #e2e8f0 }
h1, p, td { overflow-wrap: break-word }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.4rem .25rem 0 }
tr { border-bottom: 1px solid #e2e8f0 }
img { max-width: 100% } .note { color: #4a5568; font-size: .9rem }
.good, .bad { padding: .8rem 1rem; border-left: 4px solid #2f855a; background: #f0fff4 }
.bad { border-color: #c05621; background: #fffaf0 }
"""


class Sharing(NamedTuple):
    """What a report says of a set that all states share. What there was no time for is None."""

    information: float | None = None  # the value of knowing the true model
    rectangular: Result | None = None  # where nature chooses anew in each state


class FromData(NamedTuple):
    """What a report says of the log behind a problem."""

    improvement: Improvement | None = None
    wide_margin: str | None = None


def page(
    title: str,
    result: Result,
    rules: dict[str, Result],
    figures: Any,
    frontier: Any,
    notes: list[str],
    sharing: Sharing,
    data: FromData,
) -> str:
    """Return the report's HTML."""
    sections = [
        tag("h1", title),
        *_verdict(result),
        *([] if data.wide_margin is None else [tag("p", data.wide_margin)]),
        *_comparison(rules, figures),
        *_improvement(data.improvement),
        *_decisions(result, rules),
        *_tail(result),
        *_models(result, sharing),
        *_parameters(result),
        *_uncertainty(result),
        *_frontier(frontier, covered_words(result.instance)),
        *_basis(result),
        *(tag("p", note, "note") for note in notes),
    ]
    lines = [
        OPENING,
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{tag('title', title)}<style>{_STYLE}</style></head><body>",
        *sections,
        "</body></html>\n",
    ]
    return "\n".join(lines)


def _number(number: float | None, digits: int = 4) -> str:
    return (
        "not proved"
        if number is None or np.isnan(number)
        else f"{float(f'{number:.{digits}g}'):,.12g}"
    )


def _promise(number: float | None, side: int) -> str:
    """Rounded up (1) or down (-1), so that the sentence stays true."""
    if number is None:
        return _number(number)
    return _number(side * summary.rounded_up(side * number, 4) + 0.0)


def _picture(draw: Callable[[Any], Any], subject: Any, words: str) -> str:
    if find_spec("matplotlib") is None:
        return ""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing", UserWarning)
        draw(subject).savefig(image, format="png", dpi=130)
    data = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{escape(words)}" width="780" src="data:image/png;base64,{data}">'


def _verdict(result: Result) -> Iterator[str]:
    instance, good = result.instance, result.status in ("optimal", "feasible")
    yield tag("p", summary.headline(result), "good" if good else "bad")
    if result.value is not None:
        sign = instance.objective.sign
        worse = "at most" if sign > 0 else "at least"
        where = (
            "In the model"
            if instance.unambiguous
            else "Whichever of the allowed transition probabilities are true"
        )
        if (risk := instance.objective.risk).weights is not None:
            where = f"In {risk.words()}"
        words = (
            f"{where}, {instance.objective.name} is {worse} {_promise(result.value, sign)} "
            "with the recommended policy."
        )
        if not (instance.unambiguous or risk.is_regret):
            words += f" If the estimates are exact, it is {_number(result.nominal)}."
        if result.gap is not None:
            best = _promise(result.bound, -sign)
            words += f" Among {covered_words(instance)}, none can guarantee better than {best}."
        yield tag("p", words)
        if (confidence := confidence_of(instance.specification.ambiguity)) is not None:
            about = "" if confidence.is_exact else "about "
            yield tag(
                "p",
                "Those limits are proved for the allowed probabilities. They carry over to the "
                f"true ones at {about}{100 * confidence.level:g}% confidence, on the conditions at "
                "the end of this page. Figures that are called estimates have neither backing.",
                "note",
            )
    notes = (*summary.criterion_notes(result), *summary.constraint_notes(result))
    yield from (tag("p", note) for note in notes)


def _apart(numbers: Any) -> list[str]:
    """With enough digits to tell apart those that differ by more than rounding."""
    known = {
        float(f"{number:.9g}") for number in numbers if number is not None and not np.isnan(number)
    }
    digits = next(
        d for d in range(4, 10) if len({f"{value:.{d}g}" for value in known}) == len(known)
    )
    return [_number(number, digits) for number in numbers]


def _level_words(goal: Goal) -> str:
    return "worst case" if goal.risk.weights is None else goal.risk.words()


def _comparison(rules: dict[str, Result], figures: Any) -> Iterator[str]:
    """`figures` is their table from `comparison`. Its increments count from its first line."""
    if not rules:
        return
    first, base, figures = next(iter(rules.values())), figures.index[0], figures.loc[list(rules)]
    marks, rows, changes = (
        {True: "holds", False: "BROKEN", None: "not proved"},
        [("", *rules)],
        [("", *rules)],
    )
    limits: dict[str, list[int]] = {}
    for place, stated in enumerate(first.instance.specification.constraints):
        limits.setdefault(stated.name or str(stated.subject), []).append(place)
    for column in figures.columns.drop("feasible", errors="ignore"):
        (name, _, kind), cells = column.rpartition(", "), _apart(figures[column])
        if kind == "worst":
            for place in limits.get(name, ()):
                given, each = (
                    first.constraints[place],
                    [rule.constraints[place] for rule in rules.values()],
                )
                pairs = zip(_apart([result.worst_case for result in each]), each, strict=True)
                cells = [f"{cell} ({marks[result.satisfied]})" for cell, result in pairs]
                level = _level_words(first.instance.constraints[place])
                rows.append((f"{name} {given.sense} {_number(given.limit)}, {level}", *cells))
            if name == (objective := first.instance.objective).name:
                rows.append((f"{name}, {_level_words(objective)}", *cells))
            elif name not in limits:
                rows.append((f"{name}, worst case", *cells))
        elif kind == "nominal":
            rows.append((f"{name}, as estimated", *cells))
        elif _PER_UNIT in column and figures[column].notna().any():
            changes.append(_exchange(column, figures))
        elif kind != "worst increment" and figures[column].notna().any():
            title = f"Change in {name}" if kind == "nominal increment" else column
            shown = zip(rules, figures[column], strict=True)
            changes.append(
                (title, *("" if np.isnan(x) or rule == base else _number(x) for rule, x in shown))
            )
    yield from (tag("h2", "The options side by side"), table(rows))
    discounted = any(goal.model.criterion.discount < 1 for goal in first.instance.goals)
    note = "Totals are discounted sums over time, not counts or chances. " * discounted
    yield tag("p", f"{note}Each line has its own worst case.", "note")
    if len(rules) > 1:
        yield from (tag("p", f"Against the option “{base}”, as estimated:"), table(changes))


def _exchange(column: str, figures: Any) -> tuple[str, ...]:
    """An option may pay for a gain or save by a loss, so each cell says which way both go."""
    cost, gain = column.split(_PER_UNIT, 1)
    ways = (
        np.where(figures[f"{name}, nominal increment"] > 0, "more", "less") for name in (cost, gain)
    )
    cells = (
        "" if np.isnan(rate) else f"{_number(rate)} {paid} for each unit {got}"
        for rate, paid, got in zip(figures[column], *ways, strict=True)
    )
    return f"{cost} against {gain}", *cells


def _improvement(found: Improvement | None) -> Iterator[str]:
    if found is None:
        return
    yield tag("h2", "What the log shows against today's rule")
    first, *notes = found.sentences()
    yield tag("p", f"This is a statistical test, with a policy of its own, and no proof. {first}")
    if found.constraints:
        yield table(found.constraint_rows())
    if found.changed_states:
        mixes = [(str(state), found.policy[state]) for state in islice(found.policy, _MOST_STATES)]
        rows = [
            (s, ", ".join(f"{a} ({p:.0%})" if p < 1 else str(a) for a, p in mix.items()))
            for s, mix in mixes
        ]
        yield table([("State", "The tested policy"), *rows])
        notes += [f"The first {_MOST_STATES} states are shown."] * (
            len(found.policy) > _MOST_STATES
        )
    yield from (tag("p", note, "note") for note in notes)


def _decisions(result: Result, rules: dict[str, Result]) -> Iterator[str]:
    if result.policy is None:
        return
    policies = {
        name: rule.policy for name, rule in rules.items() if isinstance(rule.policy, Policy)
    }
    sections = policy_sections(
        result, policies if len(policies) > 1 else None, _MOST_STATES, MOST_MEMBERS
    )
    yield from (tag("h2", "What to do"), *map(section, sections))
    if grids := "".join(map(section, further_grids(result))):
        yield f"<details>{tag('summary', 'The other grids')}{grids}</details>"
    if any("%)" in cell for row in sections[-1].rows for cell in row[1:]):
        yield tag("p", "Percentages mean: choose at random with these odds, each time.", "note")
    yield _picture(plot.policy, Solution(result), "The recommended action in each state")


def _tail(result: Result) -> Iterator[str]:
    if result.policy is None or not any(tails_of(result)):
        return
    with suppress(InputError):  # a signal depends on a parameter
        picture = _picture(
            plot.distribution, Solution(result), "The law of the total, with its tail"
        )
        yield from (tag("h2", "How bad a bad run is"), picture)


def _models(result: Result, sharing: Sharing) -> Iterator[str]:
    instance, name = result.instance, result.instance.specification.objective
    if result.policy is None or instance.rectangular:
        return
    yield tag("h2", "One unknown for all states")
    if instance.model_names is not None:
        _, levels = weights_and_levels(result, None)
        rows = [
            (
                goal,
                *_apart(level.quantile([0, 0.5, 1], interpolation="lower")),
                str(level.idxmin()),
                str(level.idxmax()),
            )
            for goal, level in levels.items()
            if level.notna().any()
        ]
        yield tag("p", f"The recommended policy in each of the {len(levels):,} models:")
        yield table([("", "Lowest", "Median", "Highest", "Lowest in", "Highest in"), *rows])
        yield _picture(plot.models, Solution(result), "The spread of each goal over the models")
    else:
        yield table(
            [row for row in summary.figures(result) if row[0].endswith("found")], header=False
        )
    if sharing.information is not None:
        freed = ", and being free to leave the class," * result.instance.has_other_policies
        yield tag(
            "p",
            f"Knowing the true model beforehand{freed} would improve the guarantee by "
            f"{_number(sharing.information)}. No study can be worth more than that.",
        )
    elif instance.model_names is not None:
        yield tag("p", "The value of knowing the true model was not found in the time.", "note")
    if (other := sharing.rectangular) is not None:
        found = f"the best guarantee found for {name} would be {_number(other.value, 6)}"
        if other.value is None:
            found = "no policy was found that meets the constraints"
        yield tag("p", f"If the probabilities could be chosen anew in each state, {found}.")


def _parameters(result: Result) -> Iterator[str]:
    model = result.instance.specification.model
    if not isinstance(result.policy, Policy) or not parameters_of(model.sampled_from or model):
        return
    solution, each = Solution(result), Clock()
    levels = solution.sensitivity()
    seconds = each.elapsed / (2 * len(levels) + 1)
    yield tag("h2", "Which parameter matters most")
    yield _picture(plot.tornado, solution, "How far each parameter's range moves the objective")
    rows = [(str(name), *map(_number, line)) for name, line in levels.iterrows()]
    yield table(
        [("Parameter", *summary.move_headings(levels.columns[:2]), *levels.columns[2:]), *rows]
    )
    if model.sampled_from is not None or result.instance.parameters is None:
        count = max((count for count in (200, 1000) if count * seconds < 5), default=50)
        rows = [
            (str(k), f"{claim.share:.1%}", f"{np.floor(1000 * claim.at_least) / 1000:.1%}")
            for k, claim in solution.validate(count).iterrows()
        ]
        yield tag("p", f"On {count:,} fresh draws of the parameters from their priors:")
        yield table([("Claim", "Holds in", "At least, at 95% confidence"), *rows])


def _uncertainty(result: Result) -> Iterator[str]:
    if result.policy is None or result.instance.unambiguous:
        return
    if not result.instance.rectangular or result.instance.adaptive:
        yield _time_picture(result)
        return
    if result.instance.by_period or result.instance.tails or result.instance.model.time is not None:
        yield from (tag("h2", "The worst case"), table(summary.move_rows(result, _MOST_MOVES)))
        yield _time_picture(result)
        return
    losses = losses_by_entry(result)
    yield from _worst_case(result, losses)
    yield from _more_data(result, sums(losses, result.instance.model.row_start))


def _worst_case(result: Result, by_entry: Floats) -> Iterator[str]:
    yield tag("h2", "The worst case")
    model, goals = result.instance.model, result.instance.goals
    periods = result.instance.specification.model.period_labels
    assert result.outcome.best is not None
    for goal, score, losses in zip(goals, result.outcome.best.scores, by_entry, strict=True):
        harmful, total = np.flatnonzero(losses > score.roundoff), np.maximum(losses, 0).sum()
        worst = harmful[np.argsort(-losses[harmful])[: _MOST_MOVES if goal is goals[0] else 5]]
        named = named_moves(model, periods, worst, score.kernel.successor)
        moves = [
            (
                *place,
                *map(_number, (model.probability[entry], score.kernel.probability[entry])),
                f"{losses[entry] / total:.0%}",
            )
            for entry, *place in zip(worst, *named.values(), strict=True)
        ]
        if moves:
            yield tag("p", f"The changes of probability that hurt {goal.name} most:")
            yield table([(*summary.move_headings(named), "Estimated", "Worst", "Harm"), *moves])
    yield _time_picture(result)


def _time_picture(result: Result) -> str:
    return _picture(
        plot.occupancy, Solution(result), "Time in each state, as estimated and in the worst case"
    )


def _more_data(result: Result, losses: Floats) -> Iterator[str]:
    instance = result.instance
    model, prices = (
        instance.model,
        [1.0, *(abs(constraint.price or 0.0) for constraint in result.constraints)],
    )
    total, names = prices @ losses, [goal.name for goal in instance.goals]
    rows = [row for row in np.argsort(-total)[:_MOST_MOVES] if total[row] > 0.01 * total.max() > 0]
    cells = [
        (
            model.states[model.row_state[r]],
            model.action_of(r),
            f"{total[r] / np.maximum(total, 0).sum():.0%}",
            *map(_number, losses[:, r].round(12) + 0.0),
        )
        for r in rows
    ]
    yield tag("h2", "Where more data would help most")
    yield tag(
        "p", "What the uncertainty about each action's outcomes costs the recommended policy:"
    )
    yield table([("State", "Action", "Share of the loss", *names), *cells])
    yield tag(
        "p",
        "These are estimates. Data on an action that is not used now could also change the policy.",
        "note",
    )


def _frontier(points: Any, covered: str) -> Iterator[str]:
    if points is False or points is None:
        return
    if not {"status", "value", "bound", "nominal"} <= set(getattr(points, "columns", ())):
        raise InputError("frontier must be a table from sweep, True or False.")
    over = str(points.columns[0])
    shown = {"value": "Guaranteed", "bound": "Best possible", "nominal": "As estimated"}
    shown |= {"held_out": "On held-out data"} if "held_out" in points else {}
    levels = (zip(points[c], _apart(points[c]), strict=True) for c in shown)
    cells = (["" if np.isnan(level) else text for level, text in line] for line in levels)
    rows = zip(_apart(points[over]), points.status, *cells, strict=True)
    yield tag("h2", f"What another {over} would bring")
    yield _picture(plot.frontier, points, f"The guarantee against the {over}")
    yield table([(over.capitalize(), "Status", *shown.values()), *rows])
    yield tag(
        "p",
        "Other points may have had less time, and a looser gap. At each, the best guarantee among "
        f"{covered} lies between the two figures.",
        "note",
    )
    for advice, spell in points.groupby("advice")[over] if "advice" in points else ():
        yield tag("p", f"At {over} {', '.join(map(_number, spell))}: {advice}", "note")


def _basis(result: Result) -> Iterator[str]:
    instance = result.instance
    stated = [
        ("Objective", instance.statement[0]),
        *(("Constraint", text) for text in instance.statement[1:]),
    ]
    ran = [
        ("Method", f"{result.outcome.method}, {result.outcome.seconds:.1f} s"),
        ("Model hash", problem_digest(result.instance)),
    ]
    yield tag("h2", "What this rests on")
    yield table([*stated, *summary.assumptions(result), *ran], header=False)
    steady = "even if they change from period to period"
    if instance.specification.model.horizon is None and instance.tails is None:
        steady = "and do not change over time"
    if not instance.rectangular:
        steady = "and one member of it holds in all states and at all times"
    yield tag(
        "p",
        f"The guarantee holds if the true probabilities lie in the set, {steady}. It takes the "
        f"costs and other signals{' of each model' * bool(instance.model_names)} as exact.",
        "note",
    )
