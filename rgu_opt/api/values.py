"""A linear goal's worst case from each state, and after each action."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.api.measures import sign_of
from rgu_opt.api.policies import given_on, has_memory, known_events
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.optimistic import row_by_row
from rgu_opt.bellman.solving import evaluate
from rgu_opt.formats.expressions import parse_measure
from rgu_opt.linalg.factors import factorise
from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.labels import Labels, NumberLabel, by_name
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.policies.policy import period_key
from rgu_opt.problem.building import build_instance
from rgu_opt.problem.instance import Instance
from rgu_opt.reductions.events import on_arrival
from rgu_opt.results.result import Result
from rgu_opt.support.arrays import Floats, Ints, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.deferred import pd
from rgu_opt.support.digraph import reached_from, recurrent_states, strong_components
from rgu_opt.support.errors import InputError, quietly
from rgu_opt.terms.expression import Expression, atoms_of, constant_of, weighted_atoms
from rgu_opt.terms.function import Linear


def value_scale(model: Model) -> float:
    """Return the factor that turns the values of a goal's cost into the goal's own units."""
    return float(model.criterion.source().sum()) if model.criterion.unit_mass else 1.0


def _periods(model: Model) -> Ints:
    period = model.criterion.period if isinstance(model.criterion, Horizon) else 0
    return np.broadcast_to(period, model.state_count)


def first_copies(model: Model, count: int, periods: int = 1) -> Ints:
    """For each period and each of the user's states, its copy in which least has happened."""
    state, period = model.original_state, _periods(model)
    kept = np.flatnonzero((state < count) & (period < periods) & ~model.between)
    keys, first = np.unique((period * count + state)[kept], return_index=True)
    found = np.full(periods * count, -1)
    found[keys] = kept[first]
    return found


def _from_every_state(result: Result, goal: Any) -> Instance:
    """The problem of this goal alone, from a start in any state."""
    stated, names = (
        result.instance.specification,
        [constraint.name for constraint in result.instance.constraints],
    )
    expression: Any
    expression, sign = stated.objective, stated.sign
    if goal is not None and (goal in names if isinstance(goal, str) else isinstance(goal, int)):
        constraint = stated.constraints[result.goal_place(goal) - 1]
        expression, sign = constraint.expression, constraint.sign
        if constraint.denominator is not None:
            raise InputError("a ratio has no values by state. Ask for those of its two totals.")
    elif goal is not None:
        if not isinstance(expression := parse_measure(goal), Expression):
            raise InputError("a ratio has no values by state. Ask for those of its two totals.")
        sign = sign_of(expression, stated)
    if has_memory(result.policy) or stated.kept is not None:
        raise InputError(
            "values are for a policy without memory, on a model that is stored. Use measure."
        )
    if any(
        atom.measure not in ("total", "mean", "chance", "policy entropy")
        for atom in atoms_of(expression)
    ):
        raise InputError(
            f"{expression} is not linear, so it has no values by state. Name a linear goal, as in "
            'values("total(cost)").'
        )
    start = ~stated.model.between / stated.model.shown_count
    model = stated.model.each_stage(
        lambda model: replace(model, initial=start, initial_stated=True)
    )
    alone = stated._replace(model=model, objective=expression, sign=sign, constraints=())
    alone = alone._replace(policy_class=None, known_events=tuple(known_events(result.instance)))
    with quietly():
        return build_instance(alone, True, True)


def _chain_values(cost: Linear, policy: Floats, kernel: Kernel) -> Floats:
    """Without a discount, they are infinite where a run may pay for ever."""
    model, flow, count = cost.model, FlowEquations(cost.model), cost.model.state_count
    paid = sums(
        policy * (cost.row_cost(policy) + cost.expected_entry_cost(kernel)), model.state_start
    )
    weight, origin, target = flow.transient_moves(policy, kernel)
    values = factorise(sparse.csr_array((weight, (origin, target)), (count, count))).solve(paid)
    if not model.criterion.contracts:
        edges = flow.edges(policy, kernel)
        lasting = recurrent_states(strong_components(*edges, count), *edges)
        for side in (1, -1):
            with np.errstate(invalid="ignore"):
                values[reached_from(lasting & (side * paid > 0), *edges[::-1])] += side * np.inf
    return values


def _worst_values(instance: Instance, policy: Floats) -> tuple[Floats, Floats]:
    """By state and by row, of the cost that is minimised. A row's is for playing it for sure."""
    cost, nature, model = instance.objective.function.as_linear(), instance.nature, instance.model
    assert cost is not None
    if model.criterion.is_average or instance.parameters or instance.objective.risk.is_regret:
        raise InputError(
            "values have no method for a long-run average, a regret or shared parameters. Set a "
            "discount, or start from problem.rectangular()."
        )

    def gains(values: Floats) -> Floats:
        return (
            cost.by_entry()
            + np.nan_to_num(model.criterion.carry * values, posinf=1e200, neginf=-1e200)[
                model.successor
            ]
        )

    if isinstance(nature, ModelsNature):
        kernels = [nature.probabilities(place) for place in range(len(nature.names))]
        each = [_chain_values(cost, policy, Kernel(kernel, model.successor)) for kernel in kernels]
        rows = [
            sums(kernel * gains(v), model.row_start)
            for kernel, v in zip(kernels, each, strict=True)
        ]
        values, by_row = (
            np.apply_along_axis(instance.objective.risk.of, 0, np.array(by_member))
            for by_member in (each, rows)
        )
    else:
        bellman, side = Bellman(nature, model), -1 if instance.is_optimistic else 1
        values = _chain_values(cost, policy, evaluate(bellman, cost * side, policy, Clock()).kernel)
        by_row = sums(row_by_row(bellman, side * gains(values)) * gains(values), model.row_start)
    return values, np.where(np.abs(by_row) > 1e150, np.copysign(np.inf, by_row), by_row)


def paid_at_once(instance: Instance, goal: Expression) -> Floats:
    """Per state of the user's: what a run that starts there has before its first move."""
    stated, model = instance.specification.model, instance.model
    found = np.full(stated.state_count, constant_of(goal))
    for weight, atom in weighted_atoms(goal):
        if atom.measure == "chance":
            found += weight * on_arrival(stated, atom.arguments[0])
        elif (
            atom.arguments and (final := by_name(stated.final or {}, atom.arguments[0])) is not None
        ):
            whole = model.criterion.total_weights(model.discount).scale
            share = 1 if atom.measure == "total" else model.criterion.mean_weights().scale / whole
            found += weight * float(share) * final * stated.always_terminal
    return found


def _keys(labels: Labels) -> list[Any]:
    """Whole numbers are numbers, as in the user's functions."""
    return [int(label) if isinstance(label, NumberLabel) else label for label in labels.natural]


def value_tables(result: Result, goal: Any) -> tuple[pd.Series, pd.DataFrame]:
    """Return the values by state, and by state and action. With a horizon, by period too."""
    result.goal_place(None)
    instance = _from_every_state(result, goal)
    stated, model = instance.specification.model, instance.model
    weights = given_on(result.policy, instance)[1]
    assert isinstance(weights, np.ndarray)
    values, by_row = _worst_values(instance, instance.lifted(weights))
    scale, at_once = (
        instance.objective.sign * value_scale(model),
        paid_at_once(instance, instance.specification.objective),
    )
    table = np.full((model.state_count, len(stated.actions)), np.nan)
    table[model.row_state, model.row_action] = by_row
    table[~model.deciding] = np.nan
    count, periods = stated.shown_count, stated.horizon or 1
    copies = first_copies(model, count, periods)
    index = pd.Index(_keys(stated.states)[:count], name="state", tupleize_cols=False)
    if stated.horizon is not None:
        labels = list(map(period_key, stated.period_labels))
        index = pd.MultiIndex.from_product([pd.Index(labels, name="period"), index])
    kept, added = copies >= 0, np.tile(at_once[:count], periods)
    actions = pd.Index(_keys(stated.actions), name="action", tupleize_cols=False)
    by_action = pd.DataFrame(scale * table[copies] + added[:, None], index, actions)[kept]
    by_state = pd.Series(scale * values[copies] + added + 0.0, index, name="value")[kept]
    return by_state, by_action.dropna(axis=1, how="all")
