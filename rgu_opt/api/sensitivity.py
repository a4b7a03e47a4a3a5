"""A policy's levels at other values of a model's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rgu_opt.api.policies import given_on, knowing_of, known_events, on_the_solvers_rows
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.checks import checked_confidence, whole_number
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.parameter_points import drawn_points, parameters_of, parametric_source
from rgu_opt.model.periods import with_timing_of
from rgu_opt.policies.adaptive import is_adaptive
from rgu_opt.results.result import Result
from rgu_opt.sets.confidence import intervals
from rgu_opt.sets.parameters import Parameters
from rgu_opt.solvers.tails.scoring import levels_on
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError

MOST_DRAWS = 1_000_000


def worst_parameters(result: Result, goal: int) -> dict[str, float] | None:
    """Return the worst point found for a goal, if the set is one of parameters."""
    parameters, best = result.instance.parameters, result.outcome.best
    if parameters is None or best is None or (point := best.scores[goal].choice) is None:
        return None
    nominal = {
        parameter.name: parameter.nominal
        for parameter in parameters_of(result.instance.specification.model)
    }
    named = result.instance.set_settings["set"] == "parameters"
    found = zip(parameters.names, parameters.values_at(point).tolist(), strict=True)
    return (nominal if named else {}) | dict(found)


class PointLevels:
    """Each goal's level under the result's policy, at any point of the parameters."""

    def __init__(self, result: Result) -> None:
        result.goal_place(None)
        if is_adaptive(result.policy):
            raise InputError("this takes no policy from Adaptive. Solve without it.")
        stated = result.instance.specification
        self.model = with_timing_of(stated.model, parametric_source(stated.model))
        other = stated._replace(model=self.model, ambiguity=Parameters(), policy_class=None)
        instance, policy = given_on(result.policy, knowing_of(other, known_events(result.instance)))
        self._instance, self._policy = instance, on_the_solvers_rows(policy, instance)
        self._chains = {goal.model: chain_of(goal.model) for goal in instance.goals}
        self._by_name = {parameter.name: parameter for parameter in parameters_of(self.model)}
        self.names = [
            str(stated.objective),
            *(constraint.name or str(constraint.subject) for constraint in stated.constraints),
        ]

    def __call__(self, values: Mapping[str, float]) -> Floats:
        def probabilities(nature: Any) -> Floats:
            used = [self._by_name[name] for name in nature.parameters.names]
            shares = [
                (values[parameter.name] - parameter.low) / (parameter.high - parameter.low or 1)
                for parameter in used
            ]
            return nature.parameters.probabilities(np.array(shares))

        if (tails := self._instance.tails) is not None:
            found = levels_on(self._instance, [tails.under(probabilities)], self._policy, Clock())
            return found[0] * [goal.sign for goal in self._instance.goals]
        assert isinstance(self._policy, np.ndarray)
        kernel = Kernel(probabilities(self._instance.nature), self._instance.model.successor)
        visits = {
            model: chain.occupancy(self._policy, kernel) for model, chain in self._chains.items()
        }
        goals = self._instance.goals
        return np.array([g.sign * (g.ratio or g.function).value(visits[g.model]) for g in goals])


def sensitivity(result: Result) -> pd.DataFrame:
    """Tabulate each goal at the ends of each range, with the other parameters nominal."""
    levels = PointLevels(result)
    nominal, lines = (
        {parameter.name: parameter.nominal for parameter in parameters_of(levels.model)},
        {},
    )
    for parameter in parameters_of(levels.model):
        ends = {"low": parameter.low, "high": parameter.high}
        found = {end: levels(nominal | {parameter.name: value}) for end, value in ends.items()}
        lines[parameter.name] = ends | {
            f"{name}, at {end}": found[end][place]
            for place, name in enumerate(levels.names)
            for end in ends
        }
    frame = pd.DataFrame.from_dict(lines, "index").rename_axis("parameter")
    frame.attrs["nominal"] = dict(zip(levels.names, levels(nominal).tolist(), strict=True))
    return frame.iloc[
        np.argsort(-np.abs(frame.iloc[:, 3] - frame.iloc[:, 2]).to_numpy(), kind="stable")
    ]


def validate(result: Result, count: int, seed: int, confidence: float) -> pd.DataFrame:
    """Tabulate the share of fresh draws in which each claim holds, and its exact lower limit."""
    risk, levels = 1 - checked_confidence(confidence), PointLevels(result)
    if whole_number(count, "count", 1) > MOST_DRAWS:
        raise InputError(f"validate takes at most {MOST_DRAWS:,} draws. Ask for fewer.")
    # Its stream is not that of `sample`, so the draws are fresh even with the same seed.
    random = np.random.default_rng([whole_number(seed, "seed"), *b"validate"])
    found = np.array(list(map(levels, drawn_points(levels.model, count, random))))
    stated, claims = result.instance.specification, {}
    if result.value is not None and not result.instance.objective.risk.is_regret:
        holds = stated.sign * (found[:, 0] - result.value) <= 1e-9 * abs(result.value)
        claims[f"{levels.names[0]} {'<=' if stated.sign > 0 else '>='} {result.value:.7g}"] = holds
    for place, (given, goal) in enumerate(
        zip(stated.constraints, result.instance.constraints, strict=True), 1
    ):
        claims[goal.name] = ~(given.sign * (found[:, place] - given.limit) > goal.stated_tolerance)
    if len(claims) > 1:
        claims["all of these"] = np.all(list(claims.values()), axis=0)
    counts = np.array([claim.sum() for claim in claims.values()], dtype=float)
    least = intervals(counts, np.full(len(counts), float(count)), 2 * risk, True)[0]
    index = pd.Index(list(claims), name="claim")
    return pd.DataFrame({"share": counts / count, "at_least": least}, index)
