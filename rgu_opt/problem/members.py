"""Reduces a problem under a shared set to that of one model, or of a part of the region."""

from __future__ import annotations

from dataclasses import replace

from rgu_opt.model.region import Region
from rgu_opt.oracles.affine import AffineNature
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.problem.goals import (
    Goal,
)
from rgu_opt.problem.instance import Instance
from rgu_opt.sets.nominal import Nominal
from rgu_opt.support.arrays import Floats, Ints


def under_kernel(instance: Instance, entries: Ints, probability: Floats) -> Instance:
    """Return the problem of one model, with no ambiguity. It lists only these entries."""
    model = instance.nature.model.with_entries(entries, probability)
    models = {goal.model: model.under(goal.model.criterion) for goal in instance.goals}
    objective, *constraints = (goal.on(models[goal.model], entries) for goal in instance.goals)
    if instance.objective.risk.is_regret:
        objective = replace(objective, sign=instance.specification.sign)
    return replace(
        instance,
        specification=instance.specification._replace(ambiguity=Nominal()),
        formulation=instance.formulation._replace(nature=FixedNature(objective.model)),
        objective=objective,
        constraints=tuple(constraints),
        deterministic=False,
        policy_class=None,
    )


def member_of(instance: Instance, place: int) -> Instance:
    """Return the problem of one of a set of models."""
    assert isinstance(instance.nature, ModelsNature)
    if place not in instance.derived:
        instance.derived[place] = under_kernel(instance, *instance.nature.listed(place))
    return instance.derived[place]


def goal_in(instance: Instance, goal: Goal, member: int) -> Goal:
    """Return a goal in one of a set of models. It needs only the model of one of `goals`."""
    member_goals = member_of(instance, member).goals
    if goal in instance.goals:
        return member_goals[instance.goals.index(goal)]
    alike = [other.model for other in instance.goals].index(goal.model)
    return goal.on(member_goals[alike].model, member_entries(instance, member))


def member_entries(instance: Instance, member: int) -> Ints:
    """Return the entries that one of a set of models lists."""
    assert isinstance(instance.nature, ModelsNature)
    return instance.nature.listed(member)[0]


def within_region(instance: Instance, region: Region) -> Instance:
    """Return the problem in which each state has its own parameters, in a part of the region."""
    assert isinstance(instance.nature, AffineNature)
    return replace(
        instance, formulation=instance.formulation._replace(nature=instance.nature.within(region))
    )
