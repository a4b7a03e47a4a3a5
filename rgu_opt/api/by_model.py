"""One policy in each of several models, and what knowing the true one would be worth."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.api.mdp import MDP, model_of
from rgu_opt.api.policies import (
    given_on,
    knowing_of,
    known_events,
    on_the_solvers_rows,
    stated_weights,
)
from rgu_opt.model.labels import unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.policies.tail_policy import TailPolicy
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.scores import BestLevel
from rgu_opt.results.outcome import CONVERGED
from rgu_opt.results.result import Result
from rgu_opt.sets.models import Models
from rgu_opt.solvers.plan import best_stages
from rgu_opt.solvers.scoring.shared import ModelsScorer, SharedScoring
from rgu_opt.solvers.subproblems import own_optima
from rgu_opt.solvers.tails.scoring import levels_on
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, located
from rgu_opt.terms.function import Function


def weights_and_levels(result: Result, models: Any) -> tuple[Floats, pd.DataFrame]:
    """Each model's weight, and the table of `by_model` with the goals' levels alone."""
    table = by_model(result, models, False, math.inf)
    if table.columns[0] == str(result.instance.specification.objective):
        return np.full(len(table), 1 / len(table)), table
    return table.iloc[:, 0].to_numpy(), table.iloc[:, 1:]


def by_model(result: Result, models: Any, regret: bool | None, seconds: float) -> pd.DataFrame:
    """Tabulate each goal's level in each model, and maybe the regret. See `Solution.by_model`."""
    result.goal_place(None)
    instance, clock = result.instance, Clock(seconds)
    if models is not None or instance.model_names is None:
        with located("by_model"):
            instance = _on_models(instance, models)
    if instance.tails is not None or isinstance(result.policy, TailPolicy):
        if regret:
            raise InputError("a regret has no method for the tail of a total. Leave it out.")
        return _by_model_with_the_total(result, instance, clock)
    policy, shared = (
        instance.lifted(stated_weights(result.policy, instance)),
        SharedScoring(instance),
    )
    stated, columns = instance.specification, dict[str, Any]()
    weights = [goal.risk.weights for goal in instance.goals if goal.risk.weights is not None]

    def levels(goal: Goal, function: Function) -> Floats:
        goal = goal if function is goal.function else replace(goal, function=function)
        scorer = ModelsScorer(shared, goal, policy)
        highs, found, _, _ = scorer.levels(np.random.default_rng(0), Clock())
        return np.where(highs == math.inf, math.inf, found)

    objective = levels(instance.objective, instance.objective.function)
    columns[str(stated.objective)] = stated.sign * objective + 0.0
    for goal, given in zip(instance.constraints, stated.constraints, strict=True):
        if goal.ratio is None:
            found = levels(goal, goal.function)
        else:
            above, below = (levels(goal, cost) for cost in goal.ratio[:2])
            found = np.divide(above, below, out=np.full(len(above), math.nan), where=below > 0)
        columns[given.name or str(given.subject)] = goal.sign * found + 0.0
    if result.instance.objective.risk.is_regret if regret is None else regret:
        best = _own_levels(result, instance, clock)
        for name, column in ("own optimum", stated.sign * best + 0.0), ("regret", objective - best):
            columns[unused_name(name, columns)] = column
    if weights and np.ptp(weights[0]):
        columns = {unused_name("weight", columns): weights[0] / weights[0].sum()} | columns
    return pd.DataFrame(columns, index=pd.Index(list(instance.model_names or ()), name="model"))


def _by_model_with_the_total(result: Result, instance: Instance, clock: Clock) -> pd.DataFrame:
    instance, policy = given_on(result.policy, instance)
    stated, names = instance.specification, list(instance.model_names or ())
    goals = [
        str(stated.objective),
        *(constraint.name or str(constraint.subject) for constraint in stated.constraints),
    ]
    signs = np.array([goal.sign for goal in instance.goals])
    assert instance.tails is not None
    policy = on_the_solvers_rows(policy, instance)
    levels = signs * levels_on(instance, instance.tails.covering, policy, clock) + 0.0
    columns = dict(zip(goals, levels.T, strict=True))
    if (weights := instance.objective.risk.weights) is not None and np.ptp(weights):
        columns = {unused_name("weight", columns): weights / weights.sum()} | columns
    return pd.DataFrame(columns, index=pd.Index(names, name="model"))


def _own_levels(result: Result, instance: Instance, clock: Clock) -> Floats:
    """Each model's own optimum. NaN where its gap was not closed, or it has no feasible policy."""
    known = result.outcome.own_optima if instance is result.instance else None
    levels = np.array(list(map(_converged, known or ())))
    if not known or np.isnan(levels).any():
        with clock.running():
            again = np.array(list(map(_converged, own_optima(instance, best_stages, clock))))
        levels = np.fmin(levels, again) if known else again
    return levels


def _converged(optimum: BestLevel) -> float:
    best, bound = optimum
    if best is None or bound is None or not CONVERGED.closed(best.scores[0].high, bound.value):
        return math.nan
    return best.scores[0].high


def value_of_information(result: Result, seconds: float) -> float | None:
    """Return what knowing the true model would gain, or None if that is not proved."""
    result.goal_place(None)
    instance = result.instance
    if instance.model_names is None:
        raise InputError("the value of information is over a set of models. Solve with Models().")
    if instance.tails is not None:
        raise InputError(
            "the value of information has no method for the tail of a total. It is at most the "
            "absolute gap, as the bound is for a policy that is told the true model."
        )
    if any(goal.risk.weights is not None for goal in instance.constraints):
        raise InputError(
            "with constraints that hold only over the models together, a model has no optimum of "
            'its own. Use constraint_risk = "worst".'
        )
    if result.value is None or result.status not in ("optimal", "feasible"):
        return None
    if np.isnan(best := _own_levels(result, instance, Clock(seconds))).any():
        return None
    if instance.objective.risk.is_regret:
        return result.value
    return max(instance.objective.sign * result.value - instance.objective.risk.of(best), 0.0)


def _on_models(instance: Instance, models: Any) -> Instance:
    """The same goals under a set of other models, or of the table's own scenarios."""
    stated = instance.specification
    model = stated.model if models is None else _other_models(stated.model, models)
    if model.scenarios is None and all(stage.scenarios is None for stage in model.stages or ()):
        if models is None:
            raise InputError("the table has no scenarios. Give the models to test the policy on.")
        model = model_of(MDP.from_models([MDP(model)]))
    stated = stated._replace(model=replace(model, initial_stated=True), ambiguity=Models())
    return knowing_of(stated, known_events(instance))


def _other_models(like: Model, models: Any) -> Model:
    """A table gets the settings of `like`. So does the start, wherever none is stated."""
    start = {like.states[s]: float(like.initial[s]) for s in np.flatnonzero(like.initial)}
    if isinstance(models, list | tuple | dict):
        models = MDP.from_models(models)
    if not isinstance(models, MDP):
        if like.final or like.stages:
            raise InputError(
                "a table cannot take over this model's periods or final signals. Read it with "
                "MDP.from_table, and give that."
            )
        ends = [like.states[s] for s in np.flatnonzero(like.terminal)]
        models = MDP.from_table(
            models, discount=like.discount, horizon=like.horizon, initial=start, terminal=ends
        )
    if (model := model_of(models)).initial_stated:
        return model
    initial = np.zeros(model.state_count)
    initial[[model.states.index(state) for state in start]] = list(start.values())
    return model.each_stage(lambda model: replace(model, initial=initial))
