"""A problem with one number changed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from rgu_opt.api.mdp import MDP
from rgu_opt.api.problem import Problem
from rgu_opt.errors import InputError, listing
from rgu_opt.model.checks import checked_discount, number
from rgu_opt.model.mdp import Model
from rgu_opt.sets.base import AmbiguitySet, check_choice
from rgu_opt.sets.per_state import Intersection
from rgu_opt.terms.expression import Constraint, Expression


class Recipe(NamedTuple):
    """A problem as plain data, which other processes can be sent."""

    model: Model
    ambiguity: AmbiguitySet
    goal: dict[str, Expression]
    constraints: list[Constraint]
    tolerance: float | None

    @staticmethod
    def of(problem: Problem) -> Recipe:
        if not isinstance(problem, Problem):
            raise InputError(f"a Problem must come first, not {type(problem).__name__}.")
        instance = problem._instance
        goal = {"minimize" if instance.objective.sign > 0 else "maximize": problem._objective}
        return Recipe(
            problem.mdp._model, instance.ambiguity, goal, problem._constraints, problem._tolerance
        )

    def build(self) -> Problem:
        return Problem(
            MDP(self.model),
            subject_to=self.constraints,
            ambiguity=self.ambiguity,
            tolerance=self.tolerance,
            **self.goal,
        )

    def constraint_place(self, constraint: int | str | None) -> int:
        names = [given.name or str(given) for given in self.constraints]
        if not names:
            raise InputError("the problem has no constraint. Add one, or vary something else.")
        if constraint in names:
            return names.index(str(constraint))
        if constraint is None and len(names) == 1:
            return 0
        if str(constraint) in map(str, range(len(names))):
            return int(str(constraint))
        raise InputError(
            f"say which constraint, by its position from 0 or its name: {listing(names)}."
        )

    def varied(self, over: str, value: Any, constraint: int | str | None = None) -> Recipe:
        check_choice("what to vary", over, ("radius", "limit", "discount"))
        if over == "discount":
            return self._replace(model=replace(self.model, discount=checked_discount(value)))
        if over == "radius":
            return self._replace(ambiguity=_resized(self.ambiguity, number(value, "a radius")))
        place, constraints = self.constraint_place(constraint), list(self.constraints)
        constraints[place] = replace(constraints[place], limit=number(value, "a limit"))
        return self._replace(constraints=constraints)


def _resized(ambiguity: Any, radius: float) -> AmbiguitySet:
    parts: list[Any] = list(ambiguity.parts) if isinstance(ambiguity, Intersection) else [ambiguity]
    sized = [place for place, part in enumerate(parts) if getattr(part, "radius", None) is not None]
    if len(sized) != 1:
        raise InputError(
            "the set has no one radius to vary. Choose a set that has (--set l1 --radius 0.1)."
        )
    parts[sized[0]] = replace(parts[sized[0]], radius=radius)
    return parts[0] if len(parts) == 1 else Intersection.of(*parts)
