"""Which criterion each goal has, and the reductions that bring the model to the solvers' form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.model.build.rates import NO_HORIZON
from rgu_opt.model.criteria.average import Average
from rgu_opt.model.criteria.horizon import Horizon, Schedule
from rgu_opt.model.criteria.total import Total
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.model.periods import check_lines_in_every_period
from rgu_opt.oracles.nature import Nature
from rgu_opt.reductions.base import Reduction
from rgu_opt.reductions.events import Events
from rgu_opt.reductions.periods import Unrolling
from rgu_opt.reductions.substeps import Substeps
from rgu_opt.sets.base import AmbiguitySet, nature_of, settings_of, suits_rates, support_of
from rgu_opt.support.digraph import reached_from
from rgu_opt.support.errors import InputError, located
from rgu_opt.terms.expression import Atom
from rgu_opt.terms.linear import payments

# A plain problem with more transitions over all periods is not unrolled. Its certificate has
# another form, so this number is part of the result's format.
MOST_UNROLLED_IF_PLAIN = 200_000
_LINEAR = "total", "mean", "chance", "policy entropy"
_OF_THE_OCCUPANCY = "policy entropy", "distribution"


class Formulation(NamedTuple):
    """The reductions that were applied, the models that they gave, and nature on those."""

    reductions: tuple[Reduction, ...]
    policy_model: Model  # the policies that we return are of its states and periods
    event_model: Model  # as that, with every copy after an event. Given policies are read on it
    models: list[Model]  # per goal: the reduced model, under that goal's criterion
    nature: Nature
    # Per period, if a horizon is not unrolled. Then the two above are of the first period.
    by_period: tuple[Nature, ...] = ()


def formulate(
    model: Model,
    ambiguity: AmbiguitySet,
    goals: Sequence[Sequence[Atom]],
    known_events: Sequence[str],
    all_successors: bool,
    every_state: bool,
    follows_total: bool,
) -> Formulation:
    """Apply the reductions that the problem needs, and bind the set to the result.

    `goals` has the terms of the objective, and then those of each constraint.

    Policies know of the goals' events, and of the `known_events` too. With `every_state`, a horizon
    is unrolled whole, whatever its size and whatever is reached. If the problem `follows_total`,
    it is never unrolled, for `tails/` takes it step by step.
    """
    atoms, settings = [atom for goal in goals for atom in goal], settings_of(ambiguity)
    _check_combination(model, goals)
    _check_rates_and_parameters(model, ambiguity, atoms)
    counted = [atom.arguments[0] for atom in atoms if atom.measure == "chance"]
    events = list(dict.fromkeys([*counted, *known_events]))
    plain = len(goals) == 1 and all(atom.measure in _LINEAR for atom in atoms)
    dense = settings["support"] == "all"
    if dense and model.substep is not None:
        raise InputError(
            'support = "all" would let nature skip a substep. Give the noise draws of chance 0, '
            'and use support = "listed".'
        )
    size = sum(s.row_count * s.state_count if dense else s.entry_count for s in model.by_period)
    size *= model.steps_per_period
    large = model.horizon is not None and plain and size > MOST_UNROLLED_IF_PLAIN
    large = large and settings["rectangular"] != "non" and not every_state
    # Spare entries stand for any state, which suits neither copied states nor costs of arrival.
    spare = large if model.horizon is not None else model.discount < 1
    with located("ambiguity"):
        every = all_successors or follows_total or not spare or bool(events or model.final)
        reductions: list[Reduction] = [support_of(ambiguity, every)]
        reduced, named = reductions[0].apply(model), (model, model)
    check_lines_in_every_period(reduced, settings["set"] != "none")
    if events:
        only_chances = all(atom.measure in ("chance", None) for atom in atoms)
        only_chances = only_chances and not (known_events or follows_total)
        reductions.append(flags := Events(events, only_chances, model.arrivals))
        reduced = flags.apply(reduced)
        named = reduced if flags.shown else model, reduced
    if model.substep is not None:
        reductions.append(Substeps())
        reduced = reductions[-1].apply(reduced)
    if model.horizon is None:
        models = _under_criteria(reduced, goals)
        nature = _nature(ambiguity, models[0])
        return Formulation(tuple(reductions), *named, models, nature)
    schedule = _schedule(model, atoms)
    if large or follows_total:
        natures = {stage: _nature(ambiguity, stage) for stage in reduced.distinct_stages}
        if follows_total or all(nature.as_rectangular().compiled for nature in natures.values()):
            by_period = tuple(natures[stage] for stage in reduced.by_period)
            first = by_period[0].model.under(Horizon(schedule, reduced.initial, 0))
            return Formulation(
                tuple(reductions), *named, [first] * len(goals), by_period[0], by_period
            )
    if not all(stage.support_complete for stage in reduced.distinct_stages):
        reduced = support_of(ambiguity, True).apply(model)
    # Backward induction has a best action for every state, whatever the start.
    reductions.append(unrolling := Unrolling(schedule, every_state or plain))
    unrolled = unrolling.apply(reduced)
    return Formulation(
        tuple(reductions), *named, [unrolled] * len(goals), _nature(ambiguity, unrolled)
    )


def _nature(ambiguity: AmbiguitySet, model: Model) -> Nature:
    with located("ambiguity"):
        return nature_of(ambiguity, model)


def discount_of(atom: Atom, model: Model) -> float:
    """Return a term's discount: its own, or the model's. A chance has none."""
    return 1.0 if atom.measure == "chance" else atom.discount or model.discount


def _schedule(model: Model, atoms: Sequence[Atom]) -> Schedule:
    """Entropies need the flow to be discounted. Else no cost should grow with the period."""
    flow = max((discount_of(atom, model) for atom in atoms), default=model.discount)
    if any(atom.measure in _OF_THE_OCCUPANCY for atom in atoms):
        flow = model.discount
    return Schedule(len(model.by_period), model.discount, flow, model.steps_per_period)


def _first(atoms: Sequence[Atom], *measures: str) -> Atom | None:
    return next((atom for atom in atoms if atom.measure in measures), None)


def _check_combination(model: Model, goals: Sequence[Sequence[Atom]]) -> None:
    atoms = [atom for goal in goals for atom in goal]
    if model.horizon is not None:
        return
    for atom in atoms:
        if atom.discount not in (None, model.discount):
            raise InputError(
                f"{atom.text} has a discount of its own, which needs a horizon. Set one, or use "
                "the model's discount."
            )
    if model.discount == 1:
        summed, mean = _first(atoms, "total", "chance"), _first(atoms, "mean", *_OF_THE_OCCUPANCY)
        if summed and mean:
            raise InputError(
                f"{summed.text} adds up for ever, and {mean.text} is of the long run. Totals and "
                "averages do not mix in one problem: use one kind, or set a horizon or a discount."
            )
        return
    for goal in goals:
        chance, other = _first(goal, "chance"), _first(goal, "total", "mean", *_OF_THE_OCCUPANCY)
        if chance and other:
            raise InputError(
                f"{chance.text} is not discounted, and {other.text} is. They cannot be in one "
                "expression: make the chance a constraint of its own, or set a horizon."
            )


def _check_rates_and_parameters(
    model: Model, ambiguity: AmbiguitySet, atoms: Sequence[Atom]
) -> None:
    if model.time is not None and model.horizon is not None:
        raise InputError(NO_HORIZON)
    if model.time is not None and not suits_rates(ambiguity):
        raise InputError(
            f"the set {settings_of(ambiguity)['set']!r} is of a step's chances, and this model has "
            "rates. Make the uncertain ones Parameters, or use Models."
        )
    varying = {
        n: n for stage in model.distinct_stages if stage.formulas for n in stage.formulas.signals
    }
    for atom in atoms:
        if atom.measure == "chance" and by_name(varying, atom.arguments[0]):
            raise InputError(
                f"{atom.text} is of a signal that depends on a parameter. Return a signal that is "
                "just 1 or 0 for the event."
            )


def _under_criteria(model: Model, goals: Sequence[Sequence[Atom]]) -> list[Model]:
    """A goal without terms follows the others."""
    atoms = [atom for goal in goals for atom in goal]
    if model.discount == 1 and _first(atoms, "mean", *_OF_THE_OCCUPANCY):
        return [model.under(Average(model.initial, model.substep))] * len(goals)
    summed = [model.discount == 1 or bool(_first(goal or atoms, "chance")) for goal in goals]
    if not any(summed):
        return [model] * len(goals)
    paying = np.zeros(model.state_count, dtype=bool)
    for atom in atoms:
        if atom.measure == "chance":
            paying[model.entry_state[model.events[atom.arguments[0]].first != 0]] = True
        elif atom.measure == "total" and model.discount == 1:
            paying[model.entry_state[payments(model, atom.arguments[0], 1).by_entry() != 0]] = True
    paying = reached_from(paying, model.successor, model.entry_state)
    total = model.under(Total(model.initial, paying))
    return [total if is_summed else model for is_summed in summed]
