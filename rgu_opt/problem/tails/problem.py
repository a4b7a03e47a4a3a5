"""A problem about the law of a total, and the timelines on which it is solved.

A set that all states share has no Bellman step. A policy's guarantee then comes from timelines that
together *cover* the set, and a bound from timelines that lie *inside* it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import RunningTotal
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.oracles.nature import Nature
from rgu_opt.policies.memories import Memories
from rgu_opt.problem.tails.goals import EXCESS, StatedGoal, TailGoals, common_total
from rgu_opt.problem.tails.timeline import Timeline, periods_until_negligible
from rgu_opt.sets.base import AmbiguitySet, nature_of, rectangular_counterpart
from rgu_opt.sets.nominal import Nominal
from rgu_opt.support.arrays import Floats
from rgu_opt.support.errors import InputError, quietly
from rgu_opt.terms.expression import atoms_of

MOST_BUDGETS = 8_000_000  # on a grid, over all steps and states
MOST_MOVES_IN_A_PASS = 4_000_000_000
MOST_STEPS = 100_000
_FIRST_BUDGETS = 5  # of each state
_STEPS_OF_AN_ENDLESS_RUN = 1000  # for which whole costs must leave room


class TailProblem:
    """`natures` has one for each step of a horizon, or else one for all steps."""

    def __init__(
        self,
        model: Model,
        ambiguity: AmbiguitySet,
        natures: Sequence[Nature],
        goals: Sequence[StatedGoal],
    ) -> None:
        self.model, self._ambiguity, self.natures = model, ambiguity, natures
        self.stages = [nature.model for nature in natures]
        total = common_total(goals, model)
        _check_model(model, natures[0], goals, total)
        steps = [(stage, False) for stage in dict.fromkeys(self.stages)]
        steps += [(self.stages[-1], True)] * (model.horizon is not None)
        length = _STEPS_OF_AN_ENDLESS_RUN if model.horizon is None else len(natures)
        self.goals = TailGoals(goals, total.in_whole_units(steps, length))
        shrinks_alike = self.goals.pays.tolist() in ([], [EXCESS])
        self._loops = model.horizon is None and (model.discount == 1 or shrinks_alike)
        self._check_size()

    def _check_size(self) -> None:
        stage, periods = self.stages[0], self.model.horizon or 1
        cure = "Shorten the horizon, or use fewer states."
        if self.model.horizon is None and not self._loops:
            periods = periods_until_negligible(self.model.discount)
            cure = "Set a horizon, lower the discount, or keep to one cvar or excess."
        budgets, moves = (
            _FIRST_BUDGETS * periods * n for n in (stage.state_count, stage.entry_count)
        )
        if budgets > MOST_BUDGETS or moves > MOST_MOVES_IN_A_PASS or periods > MOST_STEPS:
            raise InputError(
                f"the coarsest grid for the total so far cannot fit: it has {periods:,} periods, "
                f"{budgets:,} points and {moves:,} moves, and the limits are {MOST_STEPS:,}, "
                f"{MOST_BUDGETS:,} and {MOST_MOVES_IN_A_PASS:,}. {cure}"
            )

    def _timeline(self, ambiguity: AmbiguitySet, of: Callable[[Nature], Nature]) -> Timeline:
        with quietly():
            made = {nature: of(nature).as_rectangular() for nature in dict.fromkeys(self.natures)}
        natures = [made[nature] for nature in self.natures]
        return Timeline(self.model, ambiguity, natures, self.goals.total, self._loops)

    def under(self, kernel: Callable[[Nature], Floats]) -> Timeline:
        """With no ambiguity, and a kernel of its own in each step."""
        return self._timeline(
            Nominal(), lambda nature: FixedNature(replace(nature.model, probability=kernel(nature)))
        )

    @cached_property
    def nominal(self) -> Timeline:
        return self._timeline(Nominal(), lambda nature: FixedNature(nature.model))

    @cached_property
    def rectangular(self) -> Timeline:
        """Of the set itself, or of a rectangular one around it."""
        if self.natures[0].rectangular:
            return self._timeline(self._ambiguity, lambda nature: nature)
        wider = rectangular_counterpart(self._ambiguity, self.model)
        return self._timeline(wider, lambda nature: nature_of(wider, nature.model))

    @cached_property
    def covering(self) -> list[Timeline]:
        """A goal's level is at most its risk over these: each of `Models`, or else one."""
        if not isinstance(first := self.natures[0], ModelsNature):
            return [self.rectangular]
        return [self._member(place) for place in range(len(first.names))]

    def _member(self, place: int) -> Timeline:
        def kernel(nature: Nature) -> Floats:
            assert isinstance(nature, ModelsNature)
            return nature.probabilities(place)

        return self.under(kernel)

    @property
    def has_parameters(self) -> bool:
        """Then the timelines inside the set are those of its points, and else they cover it."""
        return not (self.natures[0].rectangular or isinstance(self.natures[0], ModelsNature))

    def without_memory(self, policy: Floats) -> Memories:
        """A policy that has the rows of one step after another."""
        ends = np.cumsum([stage.row_count for stage in self.stages])[:-1]
        return Memories.without_memory(self.stages, np.split(policy, ends))


def _check_model(
    model: Model, nature: Nature, goals: Sequence[StatedGoal], total: RunningTotal
) -> None:
    if model.time is not None:
        raise InputError(
            "the tail of a total has no method in continuous time. Use simulate for its spread."
        )
    if any(risk.name != "worst" for risk in nature.risks[1:]) or nature.risks[0].is_regret:
        raise InputError(
            "the tail of a total has no method under a regret, or under a constraint_risk. Use the "
            'risk "worst", "mean" or "cvar", and let constraints hold in every model.'
        )
    total.check_known_in(model)
    for atom in (atom for goal in goals for atom in atoms_of(goal.expression)):
        if model.horizon is None and atom.measure == ("chance" if model.discount < 1 else "mean"):
            raise InputError(
                f"without a horizon, {atom.text} has no method beside a tail, or under a policy "
                "that remembers the total. Set a horizon."
            )
