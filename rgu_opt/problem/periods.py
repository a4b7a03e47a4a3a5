"""A horizon that is not unrolled, as one stage game for each period."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np

from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.problem.formulation import discount_of
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import Floats
from rgu_opt.terms.composition import function_of
from rgu_opt.terms.expression import atoms_of
from rgu_opt.terms.function import Linear


def _has_steady_costs(instance: Instance) -> bool:
    """A term at another discount than the flow's has other costs in each period."""
    model, terms = instance.model, atoms_of(instance.specification.objective)
    return all(discount_of(atom, model) == model.criterion.discount for atom in terms)


def alike_periods(instance: Instance, policy: Floats | None = None) -> int:
    """Count the first periods that all have one set and one cost, and one policy if it is given.

    The last period is never among them, as it pays the final costs.
    """
    natures = instance.by_period[:-1] if _has_steady_costs(instance) else ()
    count = sum(1 for _ in takewhile(lambda nature: nature is natures[0], natures))
    if policy is None:
        return count
    policies = period_policies(instance, policy)[:count]
    return sum(1 for _ in takewhile(lambda part: np.array_equal(part, policies[0]), policies))


def costs_in(instance: Instance, periods: Iterable[int]) -> Iterator[tuple[int, Linear]]:
    """Yield the objective's costs in some periods. Equal ones in a row are one object."""
    given, first, known = instance.specification, instance.model.criterion, None
    assert isinstance(first, Horizon)
    steady = _has_steady_costs(instance)
    for period in periods:
        nature, criterion = instance.by_period[period], Horizon(first.schedule, first.start, period)
        if not steady or known != (nature, criterion.ends_now):
            cost = function_of(given.objective * given.sign, nature.model.under(criterion))
        assert isinstance(cost, Linear)
        known = nature, criterion.ends_now
        yield period, cost


def costs_backwards(instance: Instance) -> Iterator[tuple[int, Linear]]:
    """Yield each period with the objective's costs in it, from the last to the first."""
    return costs_in(instance, reversed(range(len(instance.by_period))))


def period_policies(instance: Instance, policy: Floats) -> list[Floats]:
    """Split a policy into the rows of each period."""
    return np.split(
        policy, np.cumsum([nature.model.row_count for nature in instance.by_period])[:-1]
    )
