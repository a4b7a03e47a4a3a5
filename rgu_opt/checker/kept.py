"""The part of a streamed model that a result is about, and the family that it states."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.checker.fields import Field, Rejected
from rgu_opt.model.streamed import listed_rows
from rgu_opt.policies.classes import MOST_MEMBERS
from rgu_opt.policies.space import PolicySpace
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import kept_instance, member_instance, whole_of
from rgu_opt.support.arrays import Floats, sums
from rgu_opt.support.errors import InputError
from rgu_opt.support.hashing import digest_of


def stated_part(outline: Instance, kept: Field) -> Instance:
    """Build the problem on the rows that a certificate lists, from the model itself."""
    whole = whole_of(outline)
    state = kept["states"].indices(len(whole.labels))
    action = kept["actions"].indices(len(whole.by_state.actions), len(state))
    if not len(state):
        return outline
    try:
        return kept_instance(outline.specification, [listed_rows(whole, state, action)])[0]
    except InputError as error:
        raise Rejected(f"the kept actions leave a state without one ({error})") from None


def shares_of(instance: Instance, member: Field) -> Floats | None:
    """Read a member's policy on its kept model. None if that has no other."""
    model = instance.specification.model
    if member.get("shares") is None:
        if model.most_actions > 1:
            raise Rejected("a member does not say which of its actions it plays")
        return None
    shares = member["shares"].numbers(model.row_count * len(model.by_period))
    totals = sums(shares.reshape(-1, model.row_count), model.state_start)
    if shares.min() < 0 or np.abs(totals - 1).max() > 1e-9:
        raise Rejected("a member is no policy")
    return shares


def family_settings(grid: dict[str, list[Any]], members: list[Any]) -> dict[str, Any]:
    """Describe a family by its parameters, and by a hash of each member's rows and shares."""
    parts = [
        [
            np.asarray(part, dtype=float)
            for part in (
                *member["kept"].values(),
                member["shares"] if member["shares"] is not None else (),
            )
        ]
        for member in members
    ]
    return {"kind": "family", "parameters": grid, "members": digest_of(parts)}


def within_family(instance: Instance, shares: Floats | None, settings: dict[str, Any]) -> Instance:
    """Return the problem on one member's kept model, as one among the members of its family."""
    if shares is None:
        space = PolicySpace.whole(instance.state_start)
        return replace(instance, policy_class=replace(space, settings=settings))
    alone = member_instance(instance, shares)
    space = replace(alone.space, settings=settings)
    stated = instance.specification
    return replace(
        alone, specification=stated, policy_class=space, stated=None, deterministic=False
    )


def with_stated_family(instance: Instance, result: Field) -> Instance:
    """The result's policy must be one of the members that it lists."""
    stated, proof = result["problem"]["policy"], result["certificate"]
    stated["kind"].one_of("family")
    if not isinstance(grid := stated["parameters"].data, dict) or not all(
        isinstance(choices, list) for choices in grid.values()
    ):
        stated["parameters"].malformed("an object of lists")
    if not 0 < (count := math.prod(map(len, grid.values()))) <= MOST_MEMBERS:
        stated["parameters"].malformed("a family within the limits of size")
    listed: list[Any] = [
        {
            "kept": {key: entry["kept"][key].numbers() for key in ("states", "actions")},
            "shares": None if entry.get("shares") is None else entry["shares"].numbers(),
        }
        for entry in proof["members"].items(count)
    ]
    shares = None
    if result["policy"].data is not None:
        place = proof["member"].index(count)
        actions = listed[place]["kept"]
        if not all(np.array_equal(actions[key], proof["kept"][key].numbers()) for key in actions):
            raise Rejected("the policy is no member of the family")
        shares = shares_of(instance, proof["members"][place])
    return within_family(instance, shares, family_settings(grid, listed))
