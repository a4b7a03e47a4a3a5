"""Chooses a policy on one half of a log, and tests it on the other."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rgu_opt.policies.policy import Policy
from rgu_opt.problem.instance import Instance
from rgu_opt.results.summary import rounded_up, text_table
from rgu_opt.studies.improvement.candidate import LEAST_COUNT, candidate, easier_to_test
from rgu_opt.studies.improvement.evidence import Evidence, Observed
from rgu_opt.support.arrays import Floats, sums
from rgu_opt.support.errors import InputError

_BACK_OFF = 1.5  # margins, by which the chosen policy keeps off a limit, so that it passes the test


class ConstraintGain(NamedTuple):
    """One constraint under the returned policy. A gain is a move away from its limit."""

    name: str
    limit: float
    today: float
    """The estimated level under today's rule."""
    level: float
    """The estimated level."""
    worst_level: float
    """At the confidence, the level is no worse."""
    gain: float
    """The estimated gain over today's rule."""
    gain_at_least: float
    """At the confidence, the gain is no less."""
    satisfied: bool
    """Whether `worst_level` keeps the limit."""


@dataclass(frozen=True, eq=False)
class Improvement:
    """A policy from a log, and what it gains over today's rule. Nothing in it is proved."""

    policy: Policy
    """Today's own, if nothing was shown to be better."""
    gain: float
    """An estimate, in the objective's units. It is positive if the policy is better."""
    gain_at_least: float
    """A lower limit on the true gain, at about the `confidence`."""
    today: float
    """The estimated objective under today's rule."""
    confidence: float
    """It holds for all the limits together."""
    constraints: list[ConstraintGain]
    """The same figures for each constraint."""
    objective: str = field(repr=False)
    changed_states: int = field(repr=False)
    notes: tuple[str, ...] = field(repr=False, default=())

    def sentences(self) -> list[str]:
        """The finding in words."""
        level = f"about {100 * self.confidence:g}% confidence"
        if not self.changed_states:
            return [
                f"Keep today's rule: the log shows no policy to be better, at {level}.",
                *self.notes,
            ]
        found = (
            f"Change today's rule in {self.changed_states:,} states. At {level}, {self.objective} "
            f"then improves by at least {-rounded_up(-self.gain_at_least, 3):g}. The estimated "
            f"gain is {self.gain:.3g}, from an estimated {self.today:.4g} today."
        )
        return [found, *self.notes]

    def constraint_rows(self) -> list[tuple[str, ...]]:
        """The constraints' figures as a table of texts."""
        head = (
            "Constraint",
            "Limit",
            "Today, estimated",
            "Estimated",
            "No worse than",
            "Gain at least",
            "Holds",
        )
        numbers = [
            (
                constraint.limit,
                constraint.today,
                constraint.level,
                constraint.worst_level,
                constraint.gain_at_least,
            )
            for constraint in self.constraints
        ]
        rows = [
            (
                constraint.name,
                *(f"{x:.4g}" for x in figures),
                "yes" if constraint.satisfied else "not shown",
            )
            for constraint, figures in zip(self.constraints, numbers, strict=True)
        ]
        return [head, *rows] if rows else []

    def __str__(self) -> str:
        first, *others = (textwrap.fill(sentence, 96) for sentence in self.sentences())
        return "\n\n".join(filter(None, [first, text_table(self.constraint_rows()), *others]))


class _Tested(NamedTuple):
    """One goal, to be made small: its estimated level and rise over today's, and their limits."""

    level: float
    highest: float
    rise: float
    highest_rise: float


def _tested(evidence: Evidence, goal: int, policy: Floats, today: Floats, risk: float) -> _Tested:
    new, base = (evidence.assess(evidence.cost(goal), played) for played in (policy, today))
    rise, margins = (
        new.level - base.level,
        [evidence.margin(goal, new, baseline, risk) for baseline in (None, base)],
    )
    return _Tested(new.level, new.level + margins[0], rise, rise + margins[1])


def split_test(
    instance: Instance, today: Floats, halves: tuple[Observed, Observed], confidence: float
) -> Improvement:
    """Return the first half's policy if the second shows it to be better, or else today's."""
    for goal in instance.goals:
        if (cost := goal.function.as_linear()) is None or cost.entropy:
            raise InputError(
                f"improve needs linear goals, and {goal.name} is not. Use fit and solve."
            )
    fitted = instance.model.original
    if (most := sums(halves[0].counts, fitted.row_start).max()) < LEAST_COUNT:
        raise InputError(
            f"the log is too small to split: in half of it, no state and action occurs more than "
            f"{most:g} times, and {LEAST_COUNT} are needed. Log more, or merge states."
        )
    first, second = (
        Evidence(instance, half, halves[0].counts + halves[1].counts) for half in halves
    )
    goals = range(1, len(instance.goals))
    risk = (1 - confidence) / (1 + 2 * len(goals))
    allowed = np.array([goal.aim for goal in instance.constraints])
    policy, limits = today, allowed
    for _ in range(2 if goals else 1):  # again, with the margins that the first choice has
        each = [_tested(first, goal, policy, today, risk) for goal in goals]
        limits = allowed - _BACK_OFF * np.array([tested.highest - tested.level for tested in each])
        policy = candidate(first, today, limits)
    policy = policy if goals else easier_to_test(first, policy, today, risk)
    found = [_tested(second, goal, policy, today, risk) for goal in (0, *goals)]
    broken = [
        g.name
        for g, tested in zip(instance.constraints, found[1:], strict=True)
        if not tested.highest <= g.allowed
    ]
    notes = []
    if broken or not found[0].highest_rise < 0:
        if not np.allclose(policy, today, 0, 1e-9):
            why = f"keep {broken[0]!r}" if broken else "gain more than its margin of error"
            notes.append(
                f"The best policy on half of the log was not shown to {why} on the other half."
            )
        policy = today
        found = [_tested(second, goal, today, today, risk) for goal in (0, *goals)]
    objective, moved = instance.objective, sums(np.abs(policy - today), instance.state_start)
    return Improvement(
        instance.labelled(policy),
        -found[0].rise + 0.0,
        -found[0].highest_rise + 0.0,
        objective.sign * (found[0].level - found[0].rise),
        confidence,
        [_constraint_gain(second, goal, found[goal], policy, today) for goal in goals],
        objective.name,
        int(np.count_nonzero(moved > 1e-9)),
        tuple(notes),
    )


def _constraint_gain(
    evidence: Evidence, place: int, found: _Tested, policy: Floats, today: Floats
) -> ConstraintGain:
    """A ratio's figures follow from those of its excess over the limit, to first order."""
    goal, zero, below = evidence.instance.goals[place], 0.0, (1.0, 1.0)
    if goal.ratio is not None:
        divisor, zero = goal.ratio.denominator, goal.ratio.allowed
        below = (
            evidence.assess(divisor, policy).level or math.nan,
            evidence.assess(divisor, today).level or math.nan,
        )
    level, before = zero + found.level / below[0], zero + (found.level - found.rise) / below[1]
    doubt = (found.highest_rise - found.rise) / below[0]
    return ConstraintGain(
        goal.name,
        goal.stated_limit,
        goal.sign * before,
        goal.sign * level,
        goal.sign * (zero + found.highest / below[0]),
        before - level + 0.0,
        before - level - doubt + 0.0,
        found.highest <= goal.allowed,
    )


def with_notes(found: Improvement, *notes: str) -> Improvement:
    """Return the same finding, with more that its reader must know."""
    return replace(found, notes=(*found.notes, *notes))
