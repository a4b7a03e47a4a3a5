"""A problem with one number changed."""

from dataclasses import replace
from typing import Any

from rgu_opt.model.checks import check_choice, checked_discount, number
from rgu_opt.model.periods import with_discount, with_horizon
from rgu_opt.problem.specification import Specification
from rgu_opt.sets.affine import IntervalsAround
from rgu_opt.sets.base import AmbiguitySet, Intersection
from rgu_opt.sets.by_law import ByLaw
from rgu_opt.sets.shared import Shared, with_each_set
from rgu_opt.support.errors import InputError, listing
from rgu_opt.terms.expression import Atom, Expression, atoms_of, weighted_atoms, with_atoms
from rgu_opt.terms.tails import cvar, quantile

_WITH_A_LEVEL = {"cvar": cvar, "quantile": quantile}


def constraint_place(stated: Specification, constraint: int | str | None) -> int:
    """Find the constraint that the user means, by its position or its name."""
    names = [given.name or str(given) for given in stated.constraints]
    if not names:
        raise InputError("the problem has no constraint. Add one, or vary something else.")
    if constraint in names:
        return names.index(str(constraint))
    if constraint is None and len(names) == 1:
        return 0
    if str(constraint) in map(str, range(len(names))):
        return int(str(constraint))
    raise InputError(f"say which constraint, by its position from 0 or its name: {listing(names)}.")


def varied(
    stated: Specification, over: str, value: Any, constraint: int | str | None = None
) -> Specification:
    """Return the problem with another radius, limit, discount, horizon or level."""
    check_choice("what to vary", over, ("radius", "limit", "discount", "horizon", "level"))
    if over == "level":
        return _at_level(stated, number(value, "a level"), constraint)
    if over in ("discount", "horizon") and stated.model.time is not None:
        raise InputError(
            f"a model of rates has no {over} to vary. Build one for each discount_rate."
        )
    if over == "discount":
        return stated._replace(model=with_discount(stated.model, checked_discount(value)))
    if over == "horizon":
        return stated._replace(model=with_horizon(stated.model, number(value, "a horizon")))
    if over == "radius":
        return stated._replace(ambiguity=_resized(stated.ambiguity, number(value, "a radius")))
    place, constraints = constraint_place(stated, constraint), list(stated.constraints)
    constraints[place] = replace(constraints[place], limit=number(value, "a limit"))
    return stated._replace(constraints=constraints)


def _resized(ambiguity: Any, radius: float) -> AmbiguitySet:
    if isinstance(ambiguity, Shared):
        return with_each_set(ambiguity, lambda ambiguity: _resized(ambiguity, radius))
    if isinstance(ambiguity, ByLaw):
        return ByLaw(
            tuple(
                ambiguity_of_law and _resized(ambiguity_of_law, radius)
                for ambiguity_of_law in ambiguity.sets
            )
        )
    if isinstance(ambiguity, IntervalsAround):
        return IntervalsAround(_resized(ambiguity.shared, radius))
    parts: list[Any] = list(ambiguity.parts) if isinstance(ambiguity, Intersection) else [ambiguity]
    sized = [place for place, part in enumerate(parts) if getattr(part, "radius", None) is not None]
    if len(sized) != 1:
        raise InputError(
            "the set has no one radius to vary. Choose a set that has (--set l1 --radius 0.1)."
        )
    parts[sized[0]] = replace(parts[sized[0]], radius=radius)
    return parts[0] if len(parts) == 1 else Intersection.of(*parts)


def _at_level(stated: Specification, level: float, constraint: int | str | None) -> Specification:
    """Of the objective's cvar or quantile. If it has none, or one is named, of a constraint's."""

    def has_level(atom: Atom) -> bool:
        return atom.measure == "tail" and atom.arguments[2] in _WITH_A_LEVEL

    def changed(goal: Expression) -> Expression:
        if sum(map(has_level, atoms_of(goal))) != 1:
            raise InputError(
                f"{goal} has no one cvar or quantile whose level could vary. Name a constraint "
                "that has."
            )
        return with_atoms(goal, lambda atom: _with_level(atom, level) if has_level(atom) else atom)

    if constraint is None and (
        any(map(has_level, atoms_of(stated.objective))) or not stated.constraints
    ):
        return stated._replace(objective=changed(stated.objective))
    place, constraints = constraint_place(stated, constraint), list(stated.constraints)
    constraints[place] = replace(
        constraints[place], expression=changed(constraints[place].expression)
    )
    return stated._replace(constraints=constraints)


def _with_level(atom: Atom, level: float) -> Atom:
    return weighted_atoms(_WITH_A_LEVEL[atom.arguments[2]](atom.arguments[0], level))[0][1]
