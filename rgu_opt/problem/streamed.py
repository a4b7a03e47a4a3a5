"""A problem on a streamed model: which ones have a method, their costs, and their kept parts.

Such a problem is stated on the model's outline. Everything about one policy is worked out on the
ordinary model that the policy reaches. Only a bound on all policies needs a pass over all rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.criteria.base import Criterion
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.criteria.horizon import Horizon, Schedule
from rgu_opt.model.labels import Labels, by_name
from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import Noise
from rgu_opt.model.streamed import DecisionRule, KeptModel, StreamedModel
from rgu_opt.model.transitions import LawTable, RowBlock
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.policies.classes import listed_space
from rgu_opt.problem.building import build_instance, for_classes
from rgu_opt.problem.classes import within_class
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.specification import Specification
from rgu_opt.sets.ball import Ball, is_coupled
from rgu_opt.sets.band import Band
from rgu_opt.sets.base import AmbiguitySet, described, nature_of, settings_of
from rgu_opt.sets.by_law import ByLaw
from rgu_opt.sets.l2 import L2
from rgu_opt.sets.linf import Linf
from rgu_opt.sets.nominal import Nominal
from rgu_opt.sets.scenarios import Scenarios
from rgu_opt.sets.shared import Shared
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.errors import quietly
from rgu_opt.terms.expression import Expression, atoms_of, constant_of, weighted_atoms


def on_outline(whole: StreamedModel, stated: Specification) -> Specification:
    """Return the problem on the model's outline, which stands for all of it."""
    kept = KeptModel(whole, whole.outline, np.empty(0, dtype=np.int64))
    return stated._replace(model=whole.outline, kept=kept)


def whole_of(instance: Instance) -> StreamedModel:
    """Return the streamed model of which the instance has a part."""
    assert instance.specification.kept is not None
    return instance.specification.kept.whole


def has_passes(ambiguity: AmbiguitySet) -> bool:
    """Say whether a rectangular set is the same for all rows of a pattern, and is compiled."""
    if isinstance(ambiguity, ByLaw):
        return all(
            ambiguity_of_law is None
            or (has_passes(ambiguity_of_law) and not isinstance(ambiguity_of_law, L2 | Linf))
            for ambiguity_of_law in ambiguity.sets
        )
    if isinstance(ambiguity, Ball):
        settings = settings_of(ambiguity)
        plain = "weights" not in settings and settings["support"] == "listed"
        return plain and isinstance(settings["radius"], float)
    return isinstance(ambiguity, Nominal | Band)


def lacking_a_method(stated: Specification) -> str | None:
    """Name the first part of a problem that needs a stored model, if any does."""
    if stated.nature == "best":
        return 'nature="best"'
    model, ambiguity = stated.model, stated.ambiguity
    sides = (
        side
        for constraint in stated.constraints
        for side in (constraint.expression, constraint.denominator)
    )
    for atom in (a for side in (stated.objective, *sides) if side for a in atoms_of(side)):
        if atom.measure not in ("total", "mean") or atom.discount not in (None, model.discount):
            return atom.text
        if atom.measure == "total" and model.discount == 1 and model.horizon is None:
            return f"{atom.text} without a discount or a horizon"
    shared = isinstance(ambiguity, Shared) and not isinstance(ambiguity.around, Scenarios)
    return (
        None if shared or has_passes(ambiguity) else f"the set {described(settings_of(ambiguity))}"
    )


def kept_instance(stated: Specification, rules: Sequence[DecisionRule]) -> tuple[Instance, Floats]:
    """Return the problem on the part that the rules reach, and each rule's policy there."""
    assert stated.kept is not None
    kept, policies = stated.kept.whole.kept(rules, stated.model)
    with quietly():  # the outline has drawn the problem's warnings
        return build_instance(stated._replace(model=kept.model, kept=kept)), policies


def member_instance(instance: Instance, shares: Floats | None) -> Instance:
    """Return the ordinary problem whose one policy is a family's member, on its kept model.

    It needs no `shares` if that model has one action in each state.
    """
    with quietly():
        alone = build_instance(instance.specification._replace(kept=None))
    if shares is None:
        return alone
    whole = for_classes(alone)
    member = sparse.csr_array(whole.lifted(shares)[None])
    return within_class(alone, listed_space(whole.state_start, member, {"member": [0]}), False)


def excess_expressions(instance: Instance) -> list[Expression]:
    """Return the objective to minimise, and by how much each constraint passes its limit."""
    stated = instance.specification
    found = [stated.objective * stated.sign]
    for given, goal in zip(stated.constraints, instance.constraints, strict=True):
        allowed: Any = goal.allowed
        if goal.ratio is not None and given.denominator is not None:
            allowed = given.denominator * goal.ratio.allowed + allowed
        found.append(given.expression * given.sign - allowed)
    return found


class SignalCosts(NamedTuple):
    """A weighted sum of the goals: a weight for each signal, a final payment and a constant."""

    signals: dict[str, float]
    final: Floats  # per state
    constant: float
    size: float  # of the constants that were added up


def signal_costs(instance: Instance, weights: Floats) -> SignalCosts:
    """Return the Lagrangian with these weights on the goals, as totals or long-run means."""
    whole, model = whole_of(instance), instance.specification.model
    criterion: Criterion = Discounted(model.discount, model.initial)  # of whole periods
    is_average = instance.model.criterion.is_average
    if model.horizon is not None:
        criterion = Horizon(
            Schedule(model.horizon, model.discount, model.discount), model.initial, 0
        )
    periods = 1 if is_average else criterion.total_weights(model.discount).scale
    amounts, constants = defaultdict[str, Fraction](Fraction), []
    for weight, goal in zip(map(Fraction, weights), excess_expressions(instance), strict=True):
        constants.append(weight * Fraction(constant_of(goal)))
        for atom_weight, atom in weighted_atoms(goal):
            amounts[atom.arguments[0]] += (
                weight * Fraction(atom_weight) / periods ** (atom.measure == "mean")
            )
    signals, final = defaultdict[str, Fraction](Fraction), np.zeros(len(whole.labels))
    for name, amount in amounts.items():
        if (known := by_name({signal: signal for signal in whole.signals}, name)) is not None:
            signals[known] += amount
        if not is_average and (paid := by_name(whole.by_state.final or {}, name)) is not None:
            final += float(amount) * paid
    floats = {name: float(signal) for name, signal in signals.items() if signal}
    return SignalCosts(floats, final, float(sum(constants)), float(sum(map(abs, constants))))


class BlockSet:
    """A rectangular set on one block. All rows of a pattern have the same set of laws."""

    def __init__(self, block: RowBlock, laws: LawTable, ambiguity: AmbiguitySet) -> None:
        self._laws, self._ambiguity = laws, ambiguity
        self.block, self.chances = block, block.of_laws(laws, laws.chances)
        self.is_nominal = isinstance(ambiguity, Nominal)
        self.is_coupled = isinstance(ambiguity, Ball) and is_coupled(ambiguity)
        if isinstance(ambiguity, L2 | Linf):  # only these change if equal outcomes are joined
            self.block, self.chances = block.with_distinct_outcomes(self.chances)

    def nature(self, patterns: Ints, state_start: Ints | None = None) -> RectangularNature:
        """Nature on rows of these patterns. Each is a state, unless `state_start` joins them.

        Their successors have no meaning: she is told what each outcome is worth.
        """
        block, laws, noise = self.block, self._laws, None
        state_start = np.arange(len(patterns) + 1) if state_start is None else state_start
        count, start = len(state_start) - 1, block.line_start(patterns)
        if isinstance(self._ambiguity, Band | ByLaw):
            draw = block.lines_of(block.of_laws(laws, laws.draw), patterns)
            entry = np.flatnonzero(draw >= 0)
            noise = Noise(laws.named, {"probability": laws.chances_by_draw}, draw[entry], entry)
        model = Model(
            states=Labels("state", count),
            actions=Labels("action", 1),
            state_start=state_start,
            row_start=start,
            row_action=np.zeros(len(patterns), dtype=np.int64),
            successor=np.zeros(start[-1], dtype=np.int32),
            probability=block.lines_of(self.chances, patterns),
            signals={},
            discount=0.5,
            initial=np.full(count, 1 / count),
            initial_stated=True,
            terminal=np.zeros(count, dtype=bool),
            noise=noise,
        )
        with quietly():
            return nature_of(self._ambiguity, model).as_rectangular()


class BlockKernel(NamedTuple):
    """A kernel on a block: a law for some patterns, and one of its own for some rows.

    Each part of `rows` has whole states' rows in order, their offsets by state, and their laws.
    """

    patterns: Ints
    laws: Floats
    rows: list[tuple[Ints, Ints, Floats]]
