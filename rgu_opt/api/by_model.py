"""One policy in each of several models, and what knowing the true one would be worth."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.api.mdp import MDP, model_of
from rgu_opt.api.policies import given_policy, knowing_of
from rgu_opt.clock import Clock
from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, located
from rgu_opt.goals import Goal
from rgu_opt.model.arrays import Floats
from rgu_opt.model.mdp import Model
from rgu_opt.problem import Instance
from rgu_opt.proofs.scores import BestLevel
from rgu_opt.results.result import Result
from rgu_opt.sets.models import Models
from rgu_opt.solvers.own_optima import own_optima
from rgu_opt.solvers.scoring.shared import ModelsScorer, SharedScoring
from rgu_opt.terms.function import Function


def by_model(result: Result, models: Any, regret: bool | None, seconds: float) -> pd.DataFrame:
    result.goal_place(None)
    instance, clock = result.instance, Clock(seconds)
    if models is not None or instance.model_names is None:
        with located("by_model"):
            instance = _on_models(instance, models)
    policy, shared = given_policy(result.policy, instance), SharedScoring(instance)
    stated, columns = instance.specification, dict[str, Any]()
    weights = [goal.risk.weights for goal in instance.goals if goal.risk.weights is not None]
    if weights and np.ptp(weights[0]):
        columns["weight"] = weights[0] / weights[0].sum()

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
            above, below = (levels(goal, own) for own in goal.ratio[:2])
            found = np.divide(above, below, out=np.full(len(above), math.nan), where=below > 0)
        columns[given.name or str(given.subject)] = goal.sign * found + 0.0
    if result.instance.objective.risk.is_regret if regret is None else regret:
        best = _own_levels(result, instance, clock)
        columns |= {"own optimum": stated.sign * best + 0.0, "regret": objective - best}
    return pd.DataFrame(columns, index=pd.Index(list(instance.model_names or ()), name="model"))


def _own_levels(result: Result, instance: Instance, clock: Clock) -> Floats:
    """NaN where no policy was found that keeps the model's constraints."""
    found: list[BestLevel] | None = (
        result.outcome.own_optima if instance is result.instance else None
    )
    with clock.running():
        found = found or own_optima(instance, clock)
    return np.array([own.scores[0].high if own else math.nan for own, _ in found])


def value_of_information(result: Result, seconds: float) -> float | None:
    result.goal_place(None)
    instance = result.instance
    if instance.model_names is None:
        raise InputError("the value of information is over a set of models. Solve with Models().")
    if any(goal.risk.weights is not None for goal in instance.constraints):
        raise InputError(
            "with constraints that hold only over the models together, a model has no optimum of "
            'its own. Use constraint_risk = "worst".'
        )
    if result.value is None or result.status not in ("optimal", "feasible"):
        return None
    if instance.objective.risk.is_regret:
        return result.value
    if np.isnan(best := _own_levels(result, instance, Clock(seconds))).any():
        return None
    return max(instance.objective.sign * result.value - instance.objective.risk.of(best), 0.0)


def _on_models(instance: Instance, models: Any) -> Instance:
    """The same goals under a set of other models, or of the table's own scenarios."""
    stated, flagged = instance.specification, instance.formulation.policy_model
    model = stated.model if models is None else _other_models(stated.model, models)
    if model.scenarios is None and all(own.scenarios is None for own in model.stages or ()):
        if models is None:
            raise InputError("the table has no scenarios. Give the models to test the policy on.")
        model = model_of(MDP.from_models([MDP(model)]))
    stated = stated._replace(model=replace(model, initial_stated=True), ambiguity=Models())
    return knowing_of(stated, flagged.events if flagged.origin else ())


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
    return model.each_stage(lambda own: replace(own, initial=initial))
