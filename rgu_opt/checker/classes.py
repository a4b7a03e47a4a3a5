"""The class of policies that a result states. A family is the table of its members."""

import math

import numpy as np
from scipy import sparse

from rgu_opt.checker.fields import Field
from rgu_opt.checker.kept import with_stated_family
from rgu_opt.policies.classes import MOST_DECISIONS, MOST_MEMBERS, class_from, listed_space
from rgu_opt.problem.building import for_classes
from rgu_opt.problem.classes import problem_among, within_class
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import offsets, owners
from rgu_opt.support.errors import InputError


def with_stated_class(instance: Instance, result: Field) -> Instance:
    """Restrict the problem to the policies that the result says it has searched."""
    deterministic = result["problem"]["deterministic"].one_of(True, False)
    if (stated := result["problem"].get("policy")) is None:
        return problem_among(instance, deterministic)
    if instance.specification.kept is not None:
        return with_stated_family(instance, result)
    if stated["kind"].one_of("monotone", "tied", "adaptive", "family") != "family":
        try:
            return problem_among(instance, deterministic, class_from(stated.data))
        except (InputError, TypeError) as error:
            stated.malformed(f"a class of this model's policies ({error})")
    grid, listed = stated["parameters"].data, result["certificate"]["members"]
    state_start = for_classes(instance).state_start
    state_count, row_count = len(state_start) - 1, int(state_start[-1])
    if not isinstance(grid, dict) or not all(
        isinstance(choices, list) for choices in grid.values()
    ):
        stated["parameters"].malformed("an object of lists")
    lengths = listed["lengths"].indices(row_count + 1, math.prod(map(len, grid.values())))
    if not 0 < len(lengths) <= min(MOST_MEMBERS, MOST_DECISIONS / state_count):
        listed.malformed("a family within the limits of size")
    start = offsets(lengths)
    rows, shares = (listed[key].unpacked(int(start[-1])) for key in ("rows", "shares"))
    if not ((rows == rows.round()) & (rows >= 0) & (rows < row_count) & (shares > 0)).all():
        listed.malformed("rows of the model, with their probabilities")
    rows, member = rows.astype(np.int64), owners(start)
    totals = np.bincount(
        member * state_count + owners(state_start)[rows], shares, len(lengths) * state_count
    )
    if np.abs(totals - 1).max() > 1e-9 or (np.diff(member * row_count + rows) <= 0).any():
        listed.malformed("a policy for each member")
    members = sparse.csr_array((shares, rows, start), (len(lengths), row_count))
    return within_class(instance, listed_space(state_start, members, grid), deterministic)
