"""Any expression under one policy, and several policies side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgu_opt.api.by_model import weights_and_levels
from rgu_opt.api.policies import given_on, knowing_of, known_events, on_the_solvers_rows
from rgu_opt.api.targets import with_targets
from rgu_opt.formats.expressions import parse_measure
from rgu_opt.model.checks import check_choice
from rgu_opt.model.labels import header_key
from rgu_opt.problem.specification import Specification
from rgu_opt.results.result import Result
from rgu_opt.results.summary import figure
from rgu_opt.sets.base import worst_case_of
from rgu_opt.solvers import run
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError
from rgu_opt.terms.expression import (
    Constraint,
    Expression,
    Ratio,
    atoms_of,
    is_convex,
    signed_atoms,
    split_by_curvature,
)
from rgu_opt.terms.tails import has_tail

Subject = Expression | Ratio
_GAP_ON_A_GRID = 1e-4


@dataclass(frozen=True)
class Measurement:
    """An expression's level under one policy. It is proved to lie from `lowest` to `highest` under
    every kernel in the set. An end that was not proved is `None`, as a curved term's best is.
    """

    name: str
    nominal: float | None
    lowest: float | None
    highest: float | None
    sense: str  # "minimize" if a high level is bad, and else "maximize"

    @property
    def worst(self) -> float | None:
        return self.highest if self.sense == "minimize" else self.lowest

    @property
    def best(self) -> float | None:
        return self.lowest if self.sense == "minimize" else self.highest

    def __str__(self) -> str:
        worst, best, nominal = map(figure, (self.worst, self.best, self.nominal))
        return f"{self.name}: nominal {nominal}, worst {worst}, best {best}"


def sign_of(subject: Subject, stated: Specification) -> int:
    """1 if a high level is bad: by its curvature, or as the problem treats its signals."""
    expression = subject.numerator if isinstance(subject, Ratio) else subject
    if is_convex(expression) != is_convex(-expression):
        return 1 if is_convex(expression) else -1
    goals = [stated.objective * stated.sign, *(c.expression * c.sign for c in stated.constraints)]

    def signals(expressions: Iterable[Expression]) -> dict[str, float]:
        atoms = [
            pair
            for expression in expressions
            for pair in signed_atoms(expression)
            if pair[0] and pair[1].measure in ("total", "mean", "chance")
        ]
        return {header_key(atom.arguments[0]): weight for weight, atom in reversed(atoms)}

    known, alone = {"reward": -1.0, "profit": -1.0} | signals(goals), signals([expression])
    return next(
        (1 if w * known[name] > 0 else -1 for name, w in reversed(alone.items()) if name in known),
        1,
    )


def _scored(result: Result, subject: Subject, sign: int, request: run.Request) -> tuple[Any, Any]:
    """The nominal level, and the worst for that sign."""
    stated = result.instance.specification
    objective: Any = subject
    ratios = []
    if isinstance(subject, Ratio):
        objective = Expression()
        ratios = [Constraint(subject.numerator, 0.0, sign, str(subject), subject.denominator)]
    model = replace(stated.model, initial_stated=True)
    alone = Specification(model, worst_case_of(stated.ambiguity), objective, sign, ratios, None)
    instance = knowing_of(alone, known_events(result.instance))
    instance, policy = given_on(result.policy, instance)
    policy = on_the_solvers_rows(policy, instance)
    found = Result(instance, run.evaluate(instance, policy, request))
    return (
        (found.constraints[0].nominal, found.constraints[0].worst_case)
        if ratios
        else (found.nominal, found.value)
    )


def measure(result: Result, given: Any, sense: str | None, request: run.Request) -> Measurement:
    """Find the nominal, worst and best level of an expression, under the result's policy."""
    result.goal_place(None)
    stated, subject = result.instance.specification, parse_measure(given)
    if sense is not None:
        check_choice("sense", sense, ("minimize", "maximize"))
    sense = sense or ("minimize" if sign_of(subject, stated) > 0 else "maximize")
    name, half = str(subject), replace(request, time_limit=min(request.seconds / 2, 1e9))
    if not isinstance(subject, Ratio):
        subject = with_targets(subject, stated.model)
        if subject.curvature == "neither convex nor concave":
            parts = zip(split_by_curvature(subject), (1, -1), strict=True)
            levels = [_scored(result, *part, half)[0] for part in parts]
            return Measurement(name, None if None in levels else sum(levels), None, None, sense)
    signs = [side for side in (1, -1) if isinstance(subject, Ratio) or is_convex(subject * side)]
    if not isinstance(subject, Ratio) and has_tail(subject):
        # The other end of a cvar would be the mean of the other tail.
        kinds = {atom.arguments[-1] for atom in atoms_of(subject)}
        signs = [1 if sense == "minimize" else -1] if "cvar" in kinds and len(signs) > 1 else signs
    if result.instance.tails or (not isinstance(subject, Ratio) and has_tail(subject)):
        request, half = (
            replace(asked, gap=max(asked.gap, _GAP_ON_A_GRID)) for asked in (request, half)
        )
    found = {
        sign: _scored(result, subject, sign, half if len(signs) > 1 else request) for sign in signs
    }
    ends = {side: found.get(side, (None, None))[1] for side in (1, -1)}
    for sign, level in _proved_levels(result, name):
        ends[sign] = level if ends[sign] is None else sign * min(sign * level, sign * ends[sign])
    return Measurement(name, found[signs[0]][0], ends[-1], ends[1], sense)


def _proved_levels(result: Result, name: str) -> Iterator[tuple[int, float]]:
    """Of the goals that are this expression, with their signs. The run may have proved more."""
    stated = result.instance.specification
    subjects = stated.objective, *(constraint.subject for constraint in stated.constraints)
    levels = result.value, *(constraint.worst_case for constraint in result.constraints)
    for subject, goal, level in zip(subjects, result.instance.goals, levels, strict=True):
        worst = goal.risk.weights is None and not goal.risk.is_regret
        if worst and level is not None and str(subject) == name and goal.function.as_linear():
            yield goal.sign, level


def listed(measures: Any) -> list[Any]:
    """Accept one measure or several, and return a list."""
    return [measures] if isinstance(measures, str | Expression | Ratio) else list(measures)


def _goals(result: Result) -> list[Measurement]:
    """With their worst ends only, which the result has already."""
    instance, found = result.instance, []
    names = [
        instance.objective.name,
        *(c.name or str(c.subject) for c in instance.specification.constraints),
    ]
    levels = [
        (result.nominal, result.value),
        *((c.nominal, c.worst_case) for c in result.constraints),
    ]
    for name, goal, (nominal, worst) in zip(names, instance.goals, levels, strict=True):
        ends = (None, worst, "minimize") if goal.sign > 0 else (worst, None, "maximize")
        found.append(Measurement(name, nominal, *ends))
    return found


def comparison(
    results: Mapping[str, Result], measures: Sequence[Any], request: run.Request
) -> pd.DataFrame:
    """A line for each result. `request` covers all the measures."""
    each = replace(
        request, time_limit=min(request.seconds / (len(results) * len(measures) or 1), 1e9)
    )
    rows = [
        [*_goals(result), *(measure(result, given, None, each) for given in measures)]
        for result in results.values()
    ]
    columns: dict[str, Any] = {}
    if next(iter(results.values())).constraints:
        verdicts = ([c.satisfied for c in result.constraints] for result in results.values())
        columns["feasible"] = [
            False if False in verdict else all(verdict) or None for verdict in verdicts
        ]
    figures = {measured[0].name: measured for measured in reversed(list(zip(*rows, strict=True)))}
    gains = {}
    for name in dict.fromkeys(measurement.name for measurement in rows[0]):
        for kind in ("worst", "nominal"):
            levels = pd.Series([getattr(figure, kind) for figure in figures[name]], dtype=float)
            columns[f"{name}, {kind}"] = levels
            columns[f"{name}, {kind} increment"] = levels - levels[0]
        gains[name] = (levels - levels[0]) * (1 if figures[name][0].sense == "maximize" else -1)
    objective, *others = gains
    for other in others:
        cost, gain = (other, objective) if rows[0][0].sense == "maximize" else (objective, other)
        traded = gains[cost] * gains[gain] < 0  # else one policy is better in both
        columns[f"{cost} per unit gained in {gain}"] = (-gains[cost] / gains[gain]).where(
            traded, math.nan
        )
    if next(iter(results.values())).instance.model_names is not None:
        columns |= _paired_differences(list(results.values()))
    return pd.DataFrame(columns).set_axis(pd.Index(list(results), name="policy"))


def _paired_differences(results: list[Result]) -> dict[str, Any]:
    """Each goal's increment over the first policy, within the same model."""
    weights, first = weights_and_levels(results[0], None)
    each = np.array(
        [(weights_and_levels(result, None)[1] - first).to_numpy() for result in results]
    )
    columns = {}
    for place, name in enumerate(first.columns):
        stated = results[0].instance.specification
        sign, changes = (
            stated.constraints[place - 1].sign if place else stated.sign,
            each[..., place],
        )
        columns[f"{name}, paired mean increment"] = changes @ weights
        columns[f"{name}, paired worst increment"] = sign * (sign * changes).max(axis=1) + 0.0
        columns[f"{name}, paired best increment"] = sign * (sign * changes).min(axis=1) + 0.0
        better = sign * changes < -1e-9 * np.abs(first.iloc[:, place].to_numpy())
        columns[f"{name}, paired share better"] = better @ weights
    return columns


def checked_policies(policies: Any) -> Mapping[str, Any]:
    """Refuse anything but a mapping from names to policies."""
    if not isinstance(policies, Mapping) or not policies:
        raise InputError('name the policies to compare, as in {"today": ..., "never": ...}.')
    return {str(name): policy for name, policy in policies.items()}
