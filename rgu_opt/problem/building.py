"""Checks a stated problem and reduces it to an instance, in the form that a method needs."""

from __future__ import annotations

import warnings
from dataclasses import replace

from rgu_opt.problem.formulation import formulate
from rgu_opt.problem.goals import (
    Goal,
    check_curvature,
    checked_function,
    constraint_goal,
    verb_of,
)
from rgu_opt.problem.instance import Instance, kept_with_instance
from rgu_opt.problem.specification import Specification
from rgu_opt.problem.tails.goals import StatedGoal
from rgu_opt.problem.tails.problem import TailProblem
from rgu_opt.support.errors import InputError, ModelWarning, located, quietly, warn
from rgu_opt.terms.expression import atoms_of
from rgu_opt.terms.tails import has_tail

_DEPENDS_ON_THE_START = (
    'the best policy depends on the start. Give initial = "uniform", or '
    'initial = {{ "{}" = 1.0 }} (flag: --initial).'
)


def build_instance(
    specification: Specification,
    all_successors: bool = False,
    every_state: bool = False,
    follows_total: bool = False,
) -> Instance:
    """Check and reduce a problem. `formulate` explains the options."""
    model, ambiguity, objective, sign, constraints, tolerance, _, events, _, nature = specification
    all_successors, every_state = (
        all_successors or nature == "best",
        every_state or nature == "best",
    )
    check_curvature(objective, sign)
    terms = [
        objective,
        *(constraint.expression + (constraint.denominator or 0) for constraint in constraints),
    ]
    atoms = [list(atoms_of(term)) for term in terms]
    follows_total = follows_total or any(map(has_tail, terms))
    if follows_total and any(constraint.denominator is not None for constraint in constraints):
        raise InputError(
            "a ratio has no method beside a tail, or under a policy that remembers the total. "
            "Multiply it out, as in total(lost) <= 0.05 * total(demand)."
        )
    form = formulate(model, ambiguity, atoms, events, all_successors, every_state, follows_total)
    with located(verb_of(sign)):
        function = checked_function(objective * sign, form.models[0])
    risk, others = form.nature.risks
    first = Goal(
        str(objective), function, sign, form.models[0], expression=objective * sign, risk=risk
    )
    if risk.is_regret:
        first = replace(first, name=f"the regret in {objective}", sign=1)
    pairs = zip(constraints, form.models[1:], strict=True)
    limits = tuple(replace(constraint_goal(*pair, tolerance), risk=others) for pair in pairs)
    instance = Instance(specification, form, first, limits)
    if follows_total:
        goals = [StatedGoal(objective * sign)]
        goals += [
            StatedGoal(given.expression * given.sign, goal.limit, goal.allowed)
            for given, goal in zip(constraints, limits, strict=True)
        ]
        natures = form.by_period or [form.nature]
        instance = replace(instance, tails=TailProblem(model, ambiguity, natures, goals))
    if instance.is_optimistic:
        _check_optimistic(instance)
    if not model.initial_stated and not instance.is_dynamic_program:
        raise InputError(
            "with constraints, a nonlinear objective or a set that all states share, "
            + _DEPENDS_ON_THE_START.format(model.states[0])
        )
    if instance.set_settings["set"] != "none" and not any(
        nature.can_move() for nature in {form.nature, *form.by_period}
    ):
        warn(
            "nature can move no row, so this is the nominal model. Use a positive radius, and "
            'list other successors with probability 0 or set support = "all".'
        )
    return instance


def _check_optimistic(instance: Instance) -> None:
    cost = instance.objective.function.as_linear()
    if cost is None or cost.entropy or instance.constraints or instance.tails is not None:
        raise InputError(
            'nature="best" needs a linear objective, such as a total or a chance, and no '
            "constraints. For a given policy, measure gives the best level of any linear term."
        )
    if not (instance.rectangular and instance.nature.as_rectangular().compiled):
        raise InputError(
            'nature="best" needs one of the built-in rectangular sets, such as Interval or L1. For '
            "a set that states share, start from problem.rectangular()."
        )


@kept_with_instance
def with_all_successors(instance: Instance) -> Instance:
    """Return the same problem with an entry for every successor in reach, as conic forms need."""
    if instance.model.support_complete:
        return instance
    whole = build_instance(instance.specification, all_successors=True)
    whole = whole if instance.only_goal is None else whole.alone(instance.only_goal)
    pairs = zip(whole.constraints, instance.constraints, strict=True)
    constraints = tuple(replace(new, tolerance=old.tolerance) for new, old in pairs)
    return replace(whole, constraints=constraints, deterministic=instance.deterministic)


@kept_with_instance
def for_classes(instance: Instance) -> Instance:
    """Return the same problem with every state in every period, and with every successor.

    A class speaks of all those states, and its proofs of all those successors.
    """
    if not instance.specification.model.initial_stated:
        raise InputError(
            f"within a class, {_DEPENDS_ON_THE_START.format(instance.model.states[0])}"
        )
    if instance.tails or (
        instance.specification.model.horizon is None and instance.model.support_complete
    ):
        return instance
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        return replace(build_instance(instance.specification, True, True), stated=instance)


@kept_with_instance
def following_the_total(instance: Instance) -> Instance:
    """Return the same problem in the form in which a policy may remember the total so far."""
    if instance.tails is not None:
        return instance
    with quietly():
        return replace(build_instance(instance.specification, follows_total=True), stated=instance)
