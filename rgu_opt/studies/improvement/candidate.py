"""The policy to test: today's where the data are thin, and elsewhere cautiously greedy.

It keeps today's probabilities on rows that were seldom seen (Laroche, Trichelair and Tachet des
Combes, 2019). Each state moves the rest to one action, if that gains more than its standard error.
"""

from __future__ import annotations

from functools import reduce
from operator import add, mul

import numpy as np

from rgu_opt.studies.improvement.evidence import Evidence
from rgu_opt.support.arrays import Floats, maxima, minima, normalised, pure_at, spread, sums
from rgu_opt.support.deferred import optimize

LEAST_COUNT = 15
_IMPROVEMENTS, _PRICINGS = 8, 25
_WEIGHT_CAPS = 0.5, 0.3, 0.15  # of one observation, in standard errors of the gain


def _improved(evidence: Evidence, today: Floats, weights: Floats) -> tuple[Floats, float]:
    """Improve today's policy for a weighted sum of the goals. Also return its charge for luck."""
    model, used = evidence.instance.model, np.flatnonzero(weights).tolist()
    start, known = model.state_start, evidence.row_counts >= LEAST_COUNT
    costs = [evidence.cost(goal) * float(weights[goal]) for goal in used]
    noise = (weights[used] @ np.sqrt([evidence.noise(goal) for goal in used])) ** 2
    free, policy, best = spread(sums(today * known, start), start), today, (np.inf, 0.0, today)
    charges = np.zeros(model.state_count)
    for _ in range(_IMPROVEMENTS):
        each = [evidence.assess(cost, policy) for cost in costs]
        found = each[0]._replace(
            payoffs=np.sum([assessment.payoffs for assessment in each], axis=0)
        )
        charge = float(sums(found.visits, start) @ charges)
        if not (level := sum(assessment.level for assessment in each) + charge) < best[0]:
            break
        best, values = (level, charge, policy), evidence.action_values(found)
        errors = evidence.row_errors(found, noise)
        # Moving to an action changes today's mixture, whose own error counts too.
        kept = (today * known * errors) ** 2
        error = np.sqrt(
            spread(sums(kept, start), start) - kept + ((free - today) * errors) ** 2 + 1e-300
        )
        change = free * values - spread(sums(today * known * values, start), start)
        cautious = np.where(known, change + error, np.inf)
        moves = spread(minima(cautious, start) < -1e-12 * np.abs(values).max(), start)
        chosen = pure_at(-np.minimum(cautious, 1e300), start)
        policy = np.where(moves, today * ~known + free * chosen, today)
        charges = sums(error * chosen * moves, start)
    return best[2], best[1]


def candidate(evidence: Evidence, today: Floats, limits: Floats) -> Floats:
    """Return a policy whose estimated constraints keep these limits, as far as any can.

    It mixes the occupancies of policies that are improved at some prices (column generation).
    """
    goals, weights = range(len(limits) + 1), np.eye(len(limits) + 1)[0]
    if not len(limits):
        return _improved(evidence, today, weights)[0]
    columns = [[evidence.assess(evidence.cost(goal), today) for goal in goals]]
    levels, shares = [np.array([assessment.level for assessment in columns[0]])], np.ones(1)
    for _ in range(_PRICINGS):
        policy, charge = _improved(evidence, today, weights)
        columns.append([evidence.assess(evidence.cost(goal), policy) for goal in goals])
        levels.append(
            np.array([assessment.level for assessment in columns[-1]])
            + charge * np.eye(len(goals))[0]
        )
        if (solved := _mixture(np.array(levels), limits)) is None:
            break
        shares, (before, weights) = solved[0], (weights, solved[1])
        if np.allclose(before, weights, 1e-6, 0):
            break
    visits = reduce(add, map(mul, shares, (column[0].visits for column in columns)))
    return normalised(visits + 1e-200 * today, evidence.instance.model.state_start)


def easier_to_test(evidence: Evidence, policy: Floats, today: Floats, risk: float) -> Floats:
    """Go only part of the way in states where one observation would weigh much, if that pays.

    The data that chose the policy flatter it, so only half of its gain counts.
    """
    cost, start = evidence.cost(0), evidence.instance.model.state_start
    base = evidence.assess(cost, today)

    def promise(policy_weights: Floats) -> float:
        found = evidence.assess(cost, policy_weights)
        return (base.level - found.level) / 2 - evidence.margin(0, found, base, risk)

    errors = evidence.errors(0, evidence.assess(cost, policy), base)
    weight = np.maximum(maxima(errors.one_more, start), 1e-300)
    shares = (np.minimum(cap * errors.deviation, weight) / weight for cap in _WEIGHT_CAPS)
    return max(
        [policy, *(today + spread(share, start) * (policy - today) for share in shares)],
        key=promise,
    )


def _mixture(levels: Floats, limits: Floats) -> tuple[Floats, Floats] | None:
    """The policies' shares, and the goals' prices. A limit may be broken, at a high price."""
    count, sizes = len(levels), np.abs(levels).max(axis=0) + 1e-100
    scaled = levels / sizes
    found = optimize.linprog(
        np.r_[scaled[:, 0], np.full(len(limits), 1e3)],
        np.c_[scaled[:, 1:].T, -np.eye(len(limits))],
        limits / sizes[1:],
        np.r_[np.ones(count), 0 * limits][None],
        [1.0],
    )
    if not found.success:
        return None
    return found.x[:count], np.r_[1.0, -found.ineqlin.marginals * sizes[0] / sizes[1:]]
