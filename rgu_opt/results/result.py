"""The numbers of a run, in the user's own sign and units. `Solution` is their public face."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.policies.classes import combinations
from rgu_opt.policies.policy import tables_of
from rgu_opt.policies.streamed import Decisions, whole_policy
from rgu_opt.problem.goals import relative_gap
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.memory import labelled_policy
from rgu_opt.proofs.scores import Scored
from rgu_opt.proofs.writer import certificate_record
from rgu_opt.results.kernels import moved_transitions, pooled
from rgu_opt.results.outcome import CONVERGED, Outcome, Status
from rgu_opt.support.arrays import Floats, spread
from rgu_opt.support.digraph import reached_from, recurrent_states, strong_components
from rgu_opt.support.errors import InputError, InternalError


@dataclass(frozen=True)
class ConstraintResult:
    """One constraint's levels. `worst_case` is proved, and a kernel in the set gives `attained`."""

    name: str
    sense: str
    limit: float
    tolerance: float
    worst_case: float | None
    attained: float | None
    nominal: float | None
    best_case: float | None
    satisfied: bool | None
    price: float | None  # an estimate of the change in `value` per unit added to the limit
    best_level: float | None  # reached by some policy, if the others are ignored
    best_level_bound: float | None


def _signed(sign: int, number: float) -> float | None:
    return float(sign * number) + 0.0 if math.isfinite(number) else None


class Result:
    """A number that was not proved is None."""

    def __init__(self, instance: Instance, outcome: Outcome, policy: Any = None) -> None:
        """`policy` is the outcome's by label, if more is known of it than the solvers hold."""
        self.instance, self.outcome, self.analysis = instance, outcome, outcome.analysis
        sign, best, bound = instance.objective.sign, outcome.best, outcome.bound
        if policy is None and best is not None:
            policy = labelled_policy(instance, best)
        self.policy: Any = None if best is None else policy
        self.value = self.attained = self.bound = self.gap = self.absolute_gap = None
        if best is not None:
            self.value = _signed(sign, best.scores[0].high)
            self.attained = _signed(sign, best.scores[0].attained)
            self._check_scores(best)
        if bound is not None:
            self.bound = _signed(sign, bound.value)
        if best and bound and self._feasible and None not in (self.value, self.bound):
            high = best.scores[0].high
            if bound.value > high:
                raise InternalError(f"the bound {bound.value!r} passes the value {high!r}")
            self.gap = float(relative_gap(high, bound.value))
            self.absolute_gap = float(high - bound.value)
        self.unrestricted_bound = self.price_of_simplicity = None
        if outcome.unrestricted is not None:
            self.unrestricted_bound = _signed(sign, outcome.unrestricted.value)
        if self._feasible and self.value is not None and self.unrestricted_bound is not None:
            self.price_of_simplicity = abs(self.value - self.unrestricted_bound)
        self.status: Status = self._status()
        self.stored: dict[str, Any] | None = None  # its file's content, if it was read back
        self.bound_from_solver = bound is not None and bound.proof is None
        self.better = None if outcome.better is None else Result(instance, outcome.better)

    def _check_scores(self, best: Scored) -> None:
        for goal, score in zip(self.instance.goals, best.scores, strict=True):
            if score.attained > score.high + score.roundoff + 1e-9 * abs(score.high):
                raise InternalError(f"a kernel passes the guarantee of {goal.name}")

    @cached_property
    def _verdicts(self) -> list[bool | None]:
        best, constraints = self.outcome.best, self.instance.constraints
        if best is None:
            return [None] * len(constraints)
        return [score.meets(goal) for score, goal in zip(best.scores[1:], constraints, strict=True)]

    @property
    def _feasible(self) -> bool:
        return self.policy is not None and all(self._verdicts)

    @property
    def _has_converged(self) -> bool:
        return (
            self.value is not None
            and self.bound is not None
            and CONVERGED.closed(self.value, self.bound)
        )

    def _status(self) -> Status:
        outcome = self.outcome
        if self._feasible:
            value, bound = self.value, self.bound
            closed = (
                value is not None and bound is not None and outcome.requested.closed(value, bound)
            )
            return "optimal" if closed else "feasible"
        if outcome.bound is not None and outcome.bound.value == math.inf:
            return "infeasible"
        return "infeasible" if not outcome.optimising and False in self._verdicts else "unknown"

    def or_better(self, other: Result) -> Result:
        """This result, or its bound with the other's policy if that is feasible and better."""
        found, best = other.outcome.best, self.outcome.best
        if found is None or other.status not in ("optimal", "feasible"):
            return self
        if other.instance.model is not self.instance.model and self.instance.class_settings:
            return self  # its proofs are of another form of the model
        if found.controller or (self.instance.tails is None) != (other.instance.tails is None):
            return self
        if self.instance.first_outside(found.policy) is not None:
            return self
        if best is not None and self._feasible and best.scores[0].high <= found.scores[0].high:
            return self
        outcome = replace(self.outcome, best=found, analysis=other.analysis, optimising=True)
        outcome = replace(outcome, prices=None, alone=None, better=None)
        return Result(self.instance, outcome, None if self.instance.adaptive else other.policy)

    @property
    def member(self) -> int | None:
        """The policy's place in its family."""
        if self.outcome.listed_members is not None:
            return self.outcome.listed_members.chosen
        space, best = self.instance.policy_class, self.outcome.best
        if space is None or space.members is None or best is None:
            return None
        return space.nearest_member(best.policy)

    @property
    def parameters(self) -> dict[str, Any] | None:
        """Of a family's member, as JSON can hold them."""
        if (member := self.member) is None:
            return None
        return combinations(self.instance.space.settings["parameters"])[member]

    @property
    def given_parameters(self) -> dict[str, Any] | None:
        """As the user gave them."""
        if (member := self.member) is None or (grid := self.instance.space.parameters) is None:
            return self.parameters
        return combinations(grid)[member]

    def nominal_level(self, goal: int) -> float | None:
        if self.policy is None:
            return None
        return _signed(self.instance.goals[goal].sign, self.analysis.nominal_level(goal))

    def best_case_level(self, goal: int) -> float | None:
        found = None if self.policy is None else self.analysis.best_case(goal)
        return None if found is None else _signed(self.instance.goals[goal].sign, found[0])

    @property
    def nominal(self) -> float | None:
        return self.nominal_level(0)

    @property
    def best_case(self) -> float | None:
        return self.best_case_level(0)

    @cached_property
    def constraints_with_best_cases(self) -> list[ConstraintResult]:
        places = enumerate(self.constraints, 1)
        return [replace(result, best_case=self.best_case_level(place)) for place, result in places]

    @cached_property
    def constraints(self) -> list[ConstraintResult]:
        """Without their best cases, which take a solve each."""
        best, results, sign = self.outcome.best, [], self.instance.objective.sign
        prices, alone = self.outcome.prices, self.outcome.alone
        for place, goal in enumerate(self.instance.constraints, 1):
            score = None if best is None else best.scores[place].ratio or best.scores[place]
            price = math.nan if prices is None else prices[place]
            if price == 0 and not self._has_converged:  # a better policy may need the whole limit
                price = math.nan
            if goal.ratio is not None and best is not None:
                (worst,) = self.analysis.occupancies(place)
                price *= goal.ratio.denominator.value(worst)
            reached, limit = (None, None) if alone is None else alone[place - 1]
            result = ConstraintResult(
                name=goal.name,
                sense="<=" if goal.sign > 0 else ">=",
                limit=goal.stated_limit,
                tolerance=goal.stated_tolerance,
                worst_case=None if score is None else _signed(goal.sign, score.high),
                attained=None if score is None else _signed(goal.sign, score.attained),
                nominal=self.nominal_level(place),
                best_case=None,
                satisfied=self._verdicts[place - 1],
                price=_signed(-sign * goal.sign, price),
                best_level=None if reached is None else _signed(goal.sign, reached.scores[0].high),
                best_level_bound=None if limit is None else _signed(goal.sign, limit.value),
            )
            results.append(result)
        return results

    def goal_place(self, constraint: int | str | None) -> int:
        names = [goal.name for goal in self.instance.constraints]
        if self.policy is None:
            raise InputError(f"there is no policy, as the status is {self.status!r}.")
        if constraint is None:
            return 0
        if constraint in names:
            return names.index(str(constraint)) + 1
        if constraint in range(len(names)):
            return int(constraint) + 1
        raise InputError(f"no constraint {constraint!r}. Give a position or a name from {names}.")

    def kernel_place(self, under: int | str) -> int | None:
        """The goal whose worst kernel is meant. None for the nominal one."""
        names = [goal.name for goal in self.instance.constraints]
        if under in ("nominal", "worst") and under in names:
            raise InputError(
                f"{under!r} is also the name of a constraint. Rename that; its position, "
                f"{names.index(str(under))}, names it too."
            )
        place = self.goal_place(None if under in ("nominal", "worst") else under)
        return None if under == "nominal" else place

    def moved_transitions(self, goal: int) -> dict[str, list[Any]]:
        best_case = self.analysis.best_case(goal)
        best = None if best_case is None else best_case[1]
        instance, occupancies = self.instance, self.analysis.occupancies(goal)
        periods = instance.specification.model.period_labels
        formulas = instance.specification.model.formulas
        has_twins = formulas and formulas.signals and (instance.tails or not instance.by_period)
        if instance.model_names is not None or has_twins:
            pairs = [pooled(occupancy, best) for occupancy in occupancies]
            occupancies, best = [occupancy for occupancy, _ in pairs], pairs[0][1]
        return moved_transitions(occupancies, periods, best, bool(instance.by_period))

    def time_in_states(self, goal: int | None) -> Floats:
        """The occupancy of the user's states, over all periods. Endless visits count as none."""
        total = np.zeros(self.instance.specification.model.state_count)
        for occupancy in self.analysis.occupancies(goal):
            visits = (
                occupancy.of_state
                if occupancy.endless is None
                else occupancy.of_state * ~occupancy.endless
            )
            visits = visits * occupancy.model.period_weights
            total += np.bincount(occupancy.model.original_state, visits, len(total))
        return total

    @cached_property
    def idling_state(self) -> str | None:
        """Of a total for ever: a state that a run may keep coming back to, and never end."""
        model = self.instance.model
        if self.policy is None or model.criterion.unit_mass:
            return None
        for goal in (None, 0):
            (occupancy,) = self.analysis.occupancies(goal)
            used = spread(occupancy.policy > 0, model.row_start) & (
                occupancy.kernel.probability > 0
            )
            edges = model.entry_state[used], occupancy.kernel.successor[used]
            idle = recurrent_states(strong_components(*edges, model.state_count), *edges)
            idle &= reached_from(model.initial > 0, *edges) & model.deciding
            if idle.any():
                return model.states[int(idle.argmax())]
        return None

    @cached_property
    def certificate(self) -> dict[str, Any]:
        outcome, listed = self.outcome, self.outcome.listed_members
        better = None if outcome.better is None else outcome.better.best
        return certificate_record(
            self.instance,
            outcome.best,
            outcome.bound,
            better,
            outcome.alone,
            outcome.own_optima,
            outcome.unrestricted,
            [self.policy, self.better and self.better.policy],
        ) | ({} if listed is None else {"members": listed.records, "member": listed.chosen})

    @cached_property
    def decisions(self) -> list[Decisions]:
        """On a streamed model: each period's decisions in all states, if they are known."""
        if (kept := self.instance.specification.kept) is None or self.policy is None:
            return []
        pairs = zip(self.outcome.elsewhere, tables_of(self.policy), strict=False)
        return [
            decisions.overridden(kept.states, table[: len(kept.states)])
            for decisions, table in pairs
        ]

    @cached_property
    def public_policy(self) -> Any:
        if not self.decisions or (kept := self.instance.specification.kept) is None:
            return self.policy
        return whole_policy(kept.whole, kept.model, self.decisions)
