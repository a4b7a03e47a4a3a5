"""The exact model in Pyomo: each linear case's robust Bellman inequality, with nature dualised.

    future(s) >= max over p in the state's set of  policy(s) . q(p)

For a polyhedron {p: A p <= b}, the maximum equals  min b . y + sum of row prices,  over y >= 0 with
policy(a) (cost + discount future(t)) <= row price(a) + (A' y)(a, t). What stays non-convex is the
product of the policy and `future` (Wiesemann, Kuhn and Rustem, 2013).

A long-run average has two such inequalities: future >= P future, and future + bias >= T bias.
For a total for ever, the least solution is the total if every run ends; or, among solutions that
are not negative, if no cost is negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import evaluate, optimise
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.problem.building import with_all_successors
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.sets.entries import Entries
from rgu_opt.solvers.trees.rectangular.step_limit import highest_total
from rgu_opt.support.arrays import Floats, first_true, minima, normalised, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import pyo
from rgu_opt.support.errors import InputError
from rgu_opt.terms.function import Linear
from rgu_opt.terms.linear import steps_less

MOST_TERMS = 1_000_000  # transitions x linear cases
_POLICY_TOLERANCE = 1e-3  # looser than any solver's feasibility tolerance


def _pairs(model: Model) -> list[tuple[str, str]]:
    return [(model.states[s], model.action_of(row)) for row, s in enumerate(model.row_state)]


def _linear_cases(goal: Goal) -> list[Linear]:
    function = goal.function
    cases = [function.case(index).as_linear() for index in range(function.case_count())]
    linear = [case for case in cases if case is not None and case.entropy == 0]
    if len(linear) < len(cases):
        raise InputError(
            f"{goal.name} is curved, and the Pyomo model takes piecewise-linear terms only: total, "
            'per_step, abs, pos and maximum. Use the method "auto".'
        )
    return linear


def pyomo_model(instance: Instance, clock: Clock | None = None) -> Any:
    """Build the exact model. Return None if the clock expires first."""
    if instance.by_period:
        raise InputError("a horizon of this size is too large for the Pyomo model. Shorten it.")
    instance, clock = with_all_successors(instance), clock or Clock()
    model, goals = instance.model, instance.goals
    if (terms := model.entry_count * sum(g.function.case_count() for g in goals)) > MOST_TERMS:
        raise InputError(
            f"the Pyomo model would have {terms:,} products, and the limit is {MOST_TERMS:,}. "
            'Use the method "auto".'
        )
    cases = [_linear_cases(goal) for goal in goals]
    forms = [instance.nature.as_rectangular().form(state) for state in range(model.state_count)]
    for state, form in zip(model.states, forms, strict=True):
        if not form.polyhedral:
            raise InputError(
                f"the set of state {state!r} is curved, and the Pyomo model takes polyhedra only."
            )
    top = pyo.ConcreteModel("rgu_opt")
    top.states, top.pairs = (
        pyo.Set(initialize=list(model.states)),
        pyo.Set(initialize=_pairs(model)),
    )
    domain = pyo.Binary if instance.deterministic else pyo.UnitInterval
    top.policy = pyo.Var(top.pairs, within=domain)
    policy = list(top.policy.values())
    top.one_action = pyo.Constraint(
        top.states,
        rule=lambda _, s: sum(policy[r] for r in model.rows_of(model.states.index(s))) == 1,
    )
    top.goals = pyo.Set(initialize=["objective", *(f"constraint{k}" for k in range(1, len(goals)))])
    top.level = pyo.Var(top.goals, doc="Each goal's worst case, in the user's sign")
    top.worst = pyo.Block(
        [
            (name, k + 1)
            for name, case in zip(top.goals, cases, strict=True)
            for k in range(len(case))
        ]
    )
    for name, goal, case in zip(top.goals, goals, cases, strict=True):
        for count, cost in enumerate(case, 1):
            block = top.worst[name, count]
            _worst_case(
                block,
                goal,
                instance,
                cost,
                partial(_bellman_inequality, forms, policy, clock),
                clock,
            )
            if clock.expired:
                return None
            start = sum(
                p * v
                for p, v in zip(model.initial.tolist(), block.future.values(), strict=True)
                if p
            )
            block.covers = pyo.Constraint(expr=start + cost.constant <= goal.sign * top.level[name])
    limits = dict(zip(list(top.goals)[1:], instance.constraints, strict=True))
    top.limit = pyo.Constraint(
        list(limits), rule=lambda _, n: limits[n].sign * top.level[n] <= limits[n].limit
    )
    sense = pyo.minimize if instance.objective.sign > 0 else pyo.maximize
    top.objective = pyo.Objective(expr=top.level["objective"], sense=sense)
    return top


def _worst_case(
    block: Any,
    goal: Goal,
    instance: Instance,
    cost: Linear,
    inequality: Callable[..., None],
    clock: Clock,
) -> None:
    """`future` is each state's worst case, on the goal's scale and as a cost."""
    criterion, states = cost.model.criterion, list(cost.model.states)
    low, high = (float(end[0]) - cost.constant for end in cost.feature_bounds())
    if not criterion.unit_mass:
        low, high = _range_of_total(goal, instance, cost, clock)
    block.future = pyo.Var(states, bounds=(low, high))
    future = list(block.future.values())
    if criterion.contracts or not criterion.unit_mass:
        return inequality(block, cost, future, future)
    block.bias, block.of_bias = pyo.Var(states), pyo.Block()
    bias = list(block.bias.values())
    bias[0].fix(0)  # a constant added to all would change nothing, and upsets solvers
    inequality(block, Linear.flat(cost.model), future, future)
    return inequality(block.of_bias, cost, bias, [a + b for a, b in zip(future, bias, strict=True)])


def _range_of_total(goal: Goal, instance: Instance, cost: Linear, clock: Clock) -> tuple[Any, Any]:
    """It holds the values of every state, for some optimal policy."""
    bellman, paid = Bellman(instance.nature, cost.model), cost.by_entry()
    steps = steps_less(cost, 0.0)
    if (longest := highest_total(bellman, steps, clock)) is not None:
        most = float(longest[1].max())
        return most * min(float(paid.min()), 0.0), most * max(float(paid.max()), 0.0)
    if paid.min() >= 0:
        if (highest := highest_total(bellman, replace(cost, constant=0.0), clock)) is not None:
            return 0.0, float(highest[1].max())
        # Where a policy never goes, it may as well be one that ends every run.
        if _ends_from_everywhere(bellman, optimise(bellman, steps, clock).policy, clock):
            return 0.0, None
    raise InputError(
        f"{goal.name} has no exact Pyomo model, as some runs never end. Declare terminal states "
        'that all runs reach, set a horizon, or use the method "auto".'
    )


def _ends_from_everywhere(bellman: Bellman, policy: Floats, clock: Clock) -> bool:
    model = bellman.model
    everywhere = replace(model, initial=np.full(model.state_count, 1 / model.state_count))
    steps = steps_less(Linear.flat(everywhere), 0.0)
    return evaluate(Bellman(bellman.nature, everywhere), steps, policy, clock).high < math.inf


def _bellman_inequality(
    forms: list[ConeForm],
    policy: list[Any],
    clock: Clock,
    block: Any,
    cost: Linear,
    future: list[Any],
    at_most: list[Any],
) -> None:
    model, criterion, states = cost.model, cost.model.criterion, list(cost.model.states)
    carry = np.broadcast_to(criterion.carry, model.state_count).tolist()
    block.row_price = pyo.Var(_pairs(model), doc="Of each row's probabilities summing to 1")
    block.set_price = pyo.Var(
        [
            (s, k + 1)
            for s, form in zip(states, forms, strict=True)
            for k in range(len(form.constant))
        ]
    )
    row_price = list(block.row_price.values())
    bellman, outcomes, auxiliaries = {}, {}, {}
    for state, (name, form) in enumerate(zip(states, forms, strict=True)):
        if clock.expired:
            return
        prices = [block.set_price[name, k + 1] for k in range(len(form.constant))]
        for price, equal in zip(prices, form.equalities, strict=True):
            price.setlb(None if equal else 0)
        matrix = sparse.csc_array(form.matrix)
        paid = [
            sum(
                c * prices[k]
                for c, k in zip(matrix.data[a:b].tolist(), matrix.indices[a:b], strict=True)
            )
            for a, b in zip(matrix.indptr, matrix.indptr[1:], strict=False)
        ]
        first, rows = model.entries_of(state).start, model.rows_of(state)
        for place, key in enumerate(Entries(model, state).keys()):
            entry = first + place
            row, fee = model.entry_row[entry], float(cost.entry[entry]) if len(cost.entry) else 0.0
            target = model.successor[entry]
            payoff = policy[row] * (criterion.per_step(fee) + carry[target] * future[target])
            outcomes[(name, *key, "1")[:4]] = payoff <= row_price[row] + paid[place]
        for count, total in enumerate(paid[form.size :], 1):
            if not isinstance(total, int):
                auxiliaries[name, count] = total == 0
        now = sum(
            criterion.per_step(float(cost.row[row])) * policy[row] + row_price[row] for row in rows
        )
        bellman[name] = (
            now + sum(b * y for b, y in zip(form.constant.tolist(), prices, strict=True))
            <= at_most[state]
        )
    for title, listed in (("bellman", bellman), ("outcome", outcomes), ("auxiliary", auxiliaries)):
        block.add_component(title, pyo.Constraint(list(listed), rule=listed))


def policy_of(top: Any, model: Model, strict: bool = True) -> Floats:
    """Read the policy of a solved Pyomo model.

    Unless `strict`, a point that is far from a policy is rescaled to one.
    """
    policy, pairs = getattr(top, "policy", None), _pairs(model)
    if not isinstance(policy, pyo.Var) or set(policy.keys()) != set(pairs):
        raise InputError("the Pyomo model is not this problem's. Build it by to_pyomo().")
    weights = np.array([policy[pair].value for pair in pairs], dtype=float)
    if np.isnan(weights).any():
        raise InputError("the Pyomo model holds no policy yet. Solve it, and load the solution.")
    start = model.state_start
    errors = np.maximum(np.abs(sums(weights, start) - 1), -minima(weights, start))
    if strict and (state := first_true(~(errors <= _POLICY_TOLERANCE))) is not None:
        raise InputError(
            f"in the Pyomo model, the policy of state {model.states[state]!r} is not a "
            "distribution. Load a feasible solution, with the constraint one_action active."
        )
    return normalised(weights * (weights > 1e-9), model.state_start)
