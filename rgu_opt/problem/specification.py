"""The problem as the user states it, before any reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rgu_opt.model.end_components import endless_state
from rgu_opt.model.mdp import Model
from rgu_opt.model.streamed import KeptModel
from rgu_opt.policies.classes import (
    PolicyClass,
)
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.terms.expression import Constraint, Expression, atoms_of


class Specification(NamedTuple):
    """The problem as the user states it. Other processes can be sent it."""

    model: Model
    ambiguity: AmbiguitySet
    objective: Expression
    sign: int  # 1 to minimise, and -1 to maximise
    constraints: Sequence[Constraint]
    tolerance: float | None  # the least that any limit gets
    policy_class: PolicyClass | None = None  # a model file's. It holds unless a solve names another
    known_events: tuple[str, ...] = ()  # that policies may know of, beside those of the goals
    kept: KeptModel | None = None  # if the model is only a part of a streamed one
    nature: str = "worst"  # or "best", if she helps


def missed_goal_note(stated: Specification) -> str | None:
    """Return a warning's text if a model checker would call this total infinite, and we do not."""
    model, goals = stated.model, [stated.objective, *(c.expression for c in stated.constraints)]
    if not (model.exported and model.terminal.any() and model.discount == 1) or model.horizon:
        return None
    if {atom.measure for goal in goals for atom in atoms_of(goal)} - {None} != {"total"}:
        return None
    if (state := endless_state(model)) is None:
        return None
    return (
        f"from state {model.states[state]!r}, a policy can miss the terminal states for ever. "
        "PRISM and Storm count such a run as infinite, and here it counts what it pays. To keep "
        "to the policies that reach the goal, add a constraint such as probability(goal) >= 1."
    )
