"""Goals with tails, as rows that are linear once each tail's threshold z is chosen.

With X the run's total, of which high is bad:

    cvar(X, a)      = min over z of  z + E (X - z)^+ / a          (Rockafellar and Uryasev, 2000)
    quantile(X, q)  = min over z of  z,  where  P(X > z) <= 1 - q

The first is convex in z and linear in the law of X. Nature's laws form a convex set, since she may
see the past, so her maximum and the minimum over z can be swapped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgu_opt.model.labels import header_key
from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import RunningTotal, Signals
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.errors import InputError
from rgu_opt.terms.expression import Atom, Expression, constant_of, weighted_atoms

MOST_TAILS = 8
# What a term pays at the end of a run: the excess over z, 1 above z, or 1 from z on.
EXCESS, ABOVE, FROM = range(3)
# Relative. A chance that is this close to a quantile's level counts as equal to it.
_QUANTILE_TOLERANCE = 1e-9

LinearTerms = tuple[tuple[float, Atom], ...]


class StatedGoal(NamedTuple):
    """An expression to minimise, or to keep at most `limit`, and in any case `allowed`."""

    expression: Expression
    limit: float = math.nan
    allowed: float = math.nan


class TailTerm(NamedTuple):
    """Its threshold is chosen by the solver, unless it is given."""

    goal: int
    pays: int
    weight: float  # of that payment
    direct: float = 0.0  # the weight of the threshold itself
    threshold: float | None = None
    chance: float | None = None  # of a quantile: the most that the payment's mean may be


class GoalRow(NamedTuple):
    """constant + direct . z + the worst case of E[linear terms + weights . payments]"""

    goal: int
    constant: float
    linear: LinearTerms
    direct: Floats
    weights: Floats
    limit: float = 0.0  # at which a search aims
    allowed: float = 0.0

    @property
    def is_random(self) -> bool:
        return bool(self.linear or self.weights.any())


def signed_total(atom: Atom, weight: float) -> Expression:
    """Return the total whose high end is bad, if the goal has the term with this weight."""
    return atom.arguments[0] * (1 if weight > 0 else -1)


def _signals_of(total: Expression) -> dict[str, tuple[str, float]]:
    found: dict[str, tuple[str, float]] = {}
    for weight, atom in weighted_atoms(total):
        name, known = found.get(key := header_key(atom.arguments[0]), (atom.arguments[0], 0.0))
        found[key] = name, known + weight
    return {key: entry for key, entry in found.items() if entry[1]}


def running_total(total: Expression, model: Model) -> RunningTotal:
    """Return a sum of totals as a run counts it, with a weight of 1 or -1 on its first signal."""
    discounts = {atom.discount or model.discount for _, atom in weighted_atoms(total)}
    if len(discounts) > 1:
        raise InputError(f"the totals in {total} have different discounts. Give them the same.")
    if not (signals := list(_signals_of(total).values())):
        raise InputError(f"{total} is a constant, which has no tail. Give a total.")
    first = abs(signals[0][1])
    return RunningTotal(tuple((name, weight / first) for name, weight in signals), discounts.pop())


def signals_and_discount(total: Expression, model: Model) -> tuple[Signals, float]:
    """Return each signal's weight in a sum of totals, and their discount."""
    return tuple(_signals_of(total).values()), running_total(total, model).discount


def multiple_of(total: Expression, signals: Signals) -> float:
    """Return the factor that turns the signals into the total, or 0 if there is none."""
    weights, keys = _signals_of(total), [header_key(name) for name, _ in signals]
    if weights.keys() != set(keys) or not keys:
        return 0.0
    factors = [weights[key][1] / weight for key, (_, weight) in zip(keys, signals, strict=True)]
    return factors[0] * (np.ptp(factors) <= 4 * EPSILON * abs(factors[0]))


def common_total(goals: Sequence[StatedGoal], model: Model) -> RunningTotal:
    """Return the one total that all the tails are of, and refuse goals that have no method."""
    found, first = RunningTotal((), model.discount), ""
    for goal in goals:
        for weight, atom in weighted_atoms(goal.expression):
            _check_term(atom, goal.expression)
            if atom.measure != "tail":
                continue
            tracked = running_total(total := signed_total(atom, weight), model)
            found, first = (found, first) if first else (tracked, atom.text)
            if tracked.discount != found.discount or not multiple_of(total, found.signals) > 0:
                raise InputError(
                    f"{first} and {atom.text} are tails of two totals, or of both ends of one, and "
                    "the limit is one. Keep one of them, and measure the other afterwards."
                )
    return found


def _check_term(atom: Atom, goal: Expression) -> None:
    if atom.measure not in ("tail", "total", "mean", "chance"):
        raise InputError(
            f"{atom.text} has no method beside a tail, around one, or under a policy that "
            "remembers the total. Keep to linear terms, cvar and excess, or simulate."
        )
    stands_alone = atom.measure == "tail" and atom.arguments[2] not in ("cvar", "excess")
    if stands_alone and len(weighted_atoms(goal)) > 1:
        raise InputError(
            f"{atom.text} cannot be added to other terms. Make it a constraint of its own."
        )


class TailGoals:
    """The objective is the first row. A quantile has a second row, which limits its chance."""

    def __init__(self, goals: Sequence[StatedGoal], total: RunningTotal) -> None:
        self.stated, self.total, self.terms = tuple(goals), total, list[TailTerm]()
        parts = [self._read(place, goal) for place, goal in enumerate(goals)]
        if len(self.terms) > MOST_TAILS:
            raise InputError(
                f"the problem has {len(self.terms)} tail terms, and the limit is {MOST_TAILS}. "
                "Drop some."
            )
        self.pays = np.array([term.pays for term in self.terms], dtype=np.int64)
        self.rows = [row for place, part in enumerate(parts) for row in self._rows(place, *part)]

    def alone(self, goal: int) -> TailGoals:
        """One goal as the objective. Its terms keep their order."""
        return TailGoals([StatedGoal(self.stated[goal].expression)], self.total)

    def terms_of(self, goal: int) -> list[int]:
        return [place for place, term in enumerate(self.terms) if term.goal == goal]

    def _read(self, goal: int, stated: StatedGoal) -> tuple[float, LinearTerms]:
        constant, linear = constant_of(stated.expression), list[tuple[float, Atom]]()
        for weight, atom in weighted_atoms(stated.expression):
            if atom.measure != "tail":
                linear.append((weight, atom))
            elif atom.arguments[1:] == (1.0, "cvar"):
                constant += weight * constant_of(atom.arguments[0])
                linear += weighted_atoms(atom.arguments[0] * weight)
            else:
                term, added = self._term(goal, weight, atom)
                self.terms, constant = [*self.terms, term], constant + added
        return constant, tuple(linear)

    def _term(self, goal: int, weight: float, atom: Atom) -> tuple[TailTerm, float]:
        """Return the term, and what it adds to the goal's constant."""
        (_, number, kind), total, size = atom.arguments, signed_total(atom, weight), abs(weight)
        factor, shift = multiple_of(total, self.total.signals), constant_of(total)
        per_unit = size * factor * self.total.unit
        if kind == "cvar":
            return TailTerm(goal, EXCESS, per_unit / number, per_unit), size * shift
        if kind == "quantile":
            # The low side needs a chance strictly below the level.
            above = (1 - number) * (1 + _QUANTILE_TOLERANCE) + EPSILON * (number < 1)
            chance = above if weight > 0 else number * (1 - _QUANTILE_TOLERANCE)
            return TailTerm(goal, ABOVE, 1.0, per_unit, chance=chance), size * shift
        limit = number if weight > 0 else -number
        threshold = float(
            self.total.in_units((limit - shift) / factor, (abs(limit) + abs(shift)) / factor)
        )
        if kind == "excess":
            return TailTerm(goal, EXCESS, per_unit, threshold=threshold), 0.0
        # A chance with a negative weight is 1 less that of the opposite event.
        pays = ABOVE if (kind == "above") == (weight > 0) else FROM
        if self.total.is_whole:
            threshold = math.floor(threshold) if pays == ABOVE else math.ceil(threshold) - 1
            pays = ABOVE
        return TailTerm(goal, pays, size, threshold=threshold), min(weight, 0.0)

    def _rows(self, goal: int, constant: float, linear: LinearTerms) -> list[GoalRow]:
        in_goal = np.array([term.goal == goal for term in self.terms], dtype=float)
        direct, weights = (
            in_goal * np.array([(t.direct, t.weight) for t in self.terms]).reshape(-1, 2).T
        )
        limits = self.stated[goal][1:] if goal else (0.0, 0.0)
        chances = [t.chance for t in self.terms if t.goal == goal and t.chance is not None]
        if not chances:
            return [GoalRow(goal, constant, linear, direct, weights, *limits)]
        return [
            GoalRow(goal, constant, (), direct, 0 * weights, *limits),
            GoalRow(
                goal,
                0.0,
                (),
                0 * direct,
                weights,
                chances[0] * (1 - _QUANTILE_TOLERANCE / 4),
                chances[0],
            ),
        ]

    def ranges(self, least: float, most: float) -> Floats:
        """(2, terms): ends between which some best thresholds lie, if the total does.

        A limit on a quantile fixes its threshold, as the chance can only fall with it.
        """
        found = np.empty((2, len(self.terms)))
        for place, term in enumerate(self.terms):
            found[:, place] = (least, most) if term.threshold is None else term.threshold
            if term.chance is not None and term.goal:
                row = next(row for row in self.rows if row.goal == term.goal)
                highest = (row.allowed - row.constant) / term.direct
                found[:, place] = math.floor(highest) if self.total.is_whole else highest
        return found
