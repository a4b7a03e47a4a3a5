"""The result of `solve` and `evaluate`, in the user's own sign and units."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rgu_opt.bellman.answers import Evaluation
from rgu_opt.bellman.iteration import evaluate
from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.errors import InputError, InternalError
from rgu_opt.files import PathLike, write_text
from rgu_opt.model.occupancy import Kernel, Occupancy
from rgu_opt.model.policy import Policy
from rgu_opt.problem import Instance, relative_gap
from rgu_opt.results.kernels import moved_transitions
from rgu_opt.results.outcome import Outcome, Scored, Status, Stop

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ConstraintResult:
    """`worst_case` is proved, and a kernel in the set gives `attained`. See docs/results.md."""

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


class Solution:
    """A policy, its worst case, and how far from optimal it can be. See docs/results.md.

    A number that was not proved is None.
    """

    def __init__(self, instance: Instance, outcome: Outcome) -> None:
        self._instance, self._outcome = instance, outcome
        sign, best, bound = instance.objective.sign, outcome.best, outcome.bound
        self.method, self.seconds = outcome.method, outcome.seconds
        self.stopped: Stop = outcome.stopped
        self.policy = None if best is None else Policy(instance.model, best.policy)
        self.value = self.attained = self.bound = self.gap = self.absolute_gap = None
        if best is not None:
            self.value = _signed(sign, best.scores[0].high)
            self.attained = _signed(sign, best.scores[0].attained)
            self._check_scores(best)
        if bound is not None:
            self.bound = _signed(sign, bound.value)
        if best is not None and bound is not None and self._feasible:
            high = best.scores[0].high
            if bound.value > high:
                raise InternalError(f"the bound {bound.value!r} passes the value {high!r}")
            self.gap = float(relative_gap(high, bound.value))
            self.absolute_gap = float(high - bound.value)
        self.status: Status = self._status()
        self.bound_from_solver = bound is not None and bound.proof is None
        self.better = None if outcome.better is None else Solution(instance, outcome.better)

    def _check_scores(self, best: Scored) -> None:
        for goal, score in zip(self._instance.goals, best.scores, strict=True):
            if not score.attained <= score.high + score.roundoff + 1e-9 * abs(score.high):
                raise InternalError(f"a kernel passes the guarantee of {goal.name}")

    @cached_property
    def _verdicts(self) -> list[bool | None]:
        best, constraints = self._outcome.best, self._instance.constraints
        if best is None:
            return [None] * len(constraints)
        return [score.meets(goal) for score, goal in zip(best.scores[1:], constraints, strict=True)]

    @property
    def _feasible(self) -> bool:
        return self.policy is not None and all(self._verdicts)

    def _status(self) -> Status:
        outcome = self._outcome
        if self._feasible:
            value, bound = self.value, self.bound
            closed = (
                value is not None and bound is not None and outcome.requested.closed(value, bound)
            )
            return "optimal" if closed else "feasible"
        if outcome.bound is not None and outcome.bound.value == math.inf:
            return "infeasible"
        return "infeasible" if not outcome.optimising and False in self._verdicts else "unknown"

    def _or_better(self, other: Solution) -> Solution:
        """This result, or its bound with the other's policy if that is feasible and better."""
        found, own = other._outcome.best, self._outcome.best
        if found is None or not other._feasible:
            return self
        if self._instance.deterministic and not np.isin(found.policy, (0, 1)).all():
            return self
        if own is not None and self._feasible and own.scores[0].high <= found.scores[0].high:
            return self
        outcome = replace(
            self._outcome, best=found, optimising=True, prices=None, alone=None, better=None
        )
        return Solution(self._instance, outcome)

    def _occupancy(self, kernel: Kernel) -> Occupancy:
        assert self._outcome.best is not None
        return Bellman(self._instance.nature).occupancy(self._outcome.best.policy, kernel)

    @cached_property
    def _nominal_values(self) -> list[float | None]:
        model, goals = self._instance.model, self._instance.goals
        if self.policy is None:
            return [None] * len(goals)
        occupancy = self._occupancy(Kernel(model.probability, model.successor))
        return [_signed(goal.sign, goal.function.value(occupancy)) for goal in goals]

    @property
    def nominal(self) -> float | None:
        """The objective of the policy under the nominal kernel."""
        return self._nominal_values[0]

    @cached_property
    def _best_cases(self) -> list[Evaluation | None]:
        """Nature as a friend: the worst case of each linear goal's negative."""
        best, goals = self._outcome.best, self._instance.goals
        costs = [None if best is None else goal.function.as_linear() for goal in goals]
        bellman, clock = Bellman(self._instance.nature), Clock(0.5 + self.seconds / 4)
        found: list[Evaluation | None] = [None] * len(goals)
        with clock.running():
            for place, cost in enumerate(costs):
                if best and cost and self._instance.rectangular and not clock.expired:
                    friendly = evaluate(bellman, cost * -1, best.policy, clock, gap=1e-9)
                    found[place] = None if clock.expired else friendly
        return found

    def _best_case(self, place: int) -> float | None:
        found = self._best_cases[place]
        return None if found is None else _signed(-self._instance.goals[place].sign, found.high)

    @property
    def best_case(self) -> float | None:
        """A linear objective under the kindest kernel in the set; None for other objectives."""
        return self._best_case(0)

    @cached_property
    def constraints(self) -> list[ConstraintResult]:
        best, results, sign = self._outcome.best, [], self._instance.objective.sign
        prices, alone = self._outcome.prices, self._outcome.alone
        for place, goal in enumerate(self._instance.constraints, 1):
            score = None if best is None else best.scores[place]
            reached, limit = (None, None) if alone is None else alone[place - 1]
            result = ConstraintResult(
                name=goal.name,
                sense="<=" if goal.sign > 0 else ">=",
                limit=goal.sign * goal.limit + 0.0,
                tolerance=goal.tolerance,
                worst_case=None if score is None else _signed(goal.sign, score.high),
                attained=None if score is None else _signed(goal.sign, score.attained),
                nominal=self._nominal_values[place],
                best_case=self._best_case(place),
                satisfied=self._verdicts[place - 1],
                price=None if prices is None else _signed(-sign * goal.sign, prices[place]),
                best_level=None if reached is None else _signed(goal.sign, reached.scores[0].high),
                best_level_bound=None if limit is None else _signed(goal.sign, limit.value),
            )
            results.append(result)
        return results

    def worst_kernel(self, constraint: int | str | None = None) -> pd.DataFrame:
        """The transitions that nature moved against the objective, or against one constraint.

        Those that shift the most occupancy come first. All others are as in the nominal model.
        """
        import pandas as pd

        return pd.DataFrame(self._moved(self._goal_place(constraint)))

    @property
    def history(self) -> pd.DataFrame:
        """A gradient method's iterations; for the others, the value and the bound over time."""
        import pandas as pd

        return pd.DataFrame(self._outcome.history).apply(pd.to_numeric)

    def _goal_place(self, constraint: int | str | None) -> int:
        names = [goal.name for goal in self._instance.constraints]
        if self.policy is None:
            raise InputError(f"there is no policy, as the status is {self.status!r}.")
        if constraint is None:
            return 0
        if constraint in names:
            return names.index(str(constraint)) + 1
        if constraint in range(len(names)):
            return int(constraint) + 1
        raise InputError(f"no constraint {constraint!r}. Give a position or a name from {names}.")

    def _moved(self, place: int) -> dict[str, list[Any]]:
        assert self._outcome.best is not None
        worst, kindest = self._outcome.best.scores[place].kernel, self._best_cases[place]
        return moved_transitions(
            self._occupancy(worst), None if kindest is None else kindest.kernel
        )

    @cached_property
    def certificate(self) -> dict[str, Any]:
        """The proof of `value`, of each `worst_case` and of `bound`, as plain data."""
        from rgu_opt.proofs.writer import certificate_record

        return certificate_record(self._instance, self._outcome)

    @property
    def model_hash(self) -> str:
        return self._instance.digest

    def to_dict(self) -> dict[str, Any]:
        """The result file's content."""
        from rgu_opt.results.record import result_record

        return result_record(self)

    def to_json(self, path: PathLike | None = None) -> str:
        """The result file's text, also written to `path` if one is given."""
        lines = (
            f"{json.dumps(key)}: {json.dumps(value, allow_nan=False, ensure_ascii=False)}"
            for key, value in self.to_dict().items()
        )
        text = "{\n " + ",\n ".join(lines) + "\n}\n"
        if path is not None:
            write_text(path, text)
        return text

    def __str__(self) -> str:
        from rgu_opt.results.summary import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from rgu_opt.results.markup import notebook_view

        return notebook_view(self)

    def __repr__(self) -> str:
        return f"Solution({self.status}, value={self.value}, bound={self.bound}, gap={self.gap})"


def _signed(sign: int, number: float) -> float | None:
    return float(sign * number) + 0.0 if math.isfinite(number) else None
