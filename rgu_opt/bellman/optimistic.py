"""The highest level of a linear cost when the policy and nature are one player."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rgu_opt.bellman import averages, totals
from rgu_opt.bellman.answers import LowerBound
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.players import Player, without_leaks
from rgu_opt.bellman.settings import TUNING
from rgu_opt.bellman.solving import evaluate
from rgu_opt.checker.best_case import highest_level
from rgu_opt.checker.steps import Envelope, Proved
from rgu_opt.policies.policy import nth_actions
from rgu_opt.support.arrays import Floats, maxima, normalised, pure_at, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


def row_by_row(bellman: Bellman, gain: Floats) -> Floats:
    """Return the chances that gain most in each row, if that row alone is played."""
    model, found = bellman.model, bellman.nature.center.copy()
    for pure in nth_actions(model):
        answered = without_leaks(bellman, bellman.worst_kernel(pure, gain))
        np.copyto(found, answered, where=spread(pure > 0, model.row_start))
    return found


def _together(bellman: Bellman, policy: Floats) -> Player:
    model = bellman.model

    def best_choice(gain: Floats) -> Floats:
        kernel = row_by_row(bellman, gain)
        best = pure_at(sums(kernel * gain, model.row_start), model.state_start)
        return kernel * spread(best, model.row_start)

    first = spread(policy, model.row_start) * bellman.nature.center
    return Player(best_choice, first, np.ones(len(first)), np.ones(len(first), dtype=bool))


def _improved(
    bellman: Bellman, cost: Linear, policy: Floats, clock: Clock
) -> tuple[Floats, Floats]:
    """Howard's iteration, in which only a strict gain changes an action."""
    model, values = bellman.model, None
    for _ in range(10 * TUNING.most_improvements + model.state_count):
        values = evaluate(bellman, cost, policy, clock, values).values
        gain = cost.by_entry() + (model.criterion.carry * values)[model.successor]
        rows = sums(row_by_row(bellman, gain) * gain, model.row_start)
        lead = maxima(rows, model.state_start) - sums(policy * rows, model.state_start)
        is_better = lead > 1e-13 * maxima(np.abs(rows), model.state_start)
        if clock.expired or not is_better.any():
            break
        policy = np.where(is_better[model.row_state], pure_at(rows, model.state_start), policy)
    assert values is not None
    return policy, values


@np.errstate(all="ignore")
def highest_together(bellman: Bellman, cost: Linear, clock: Clock) -> tuple[Floats, LowerBound]:
    """Return the best policy, and a level that no policy passes under any kernel."""
    model, checker, policy = bellman.model, bellman.checker, next(nth_actions(bellman.model))

    def check(paid: Linear, values: Floats, envelope: Floats | None) -> Proved:
        whole = None if envelope is None else Envelope(envelope)
        return highest_level(checker, checker.cost(paid), values, whole)

    if not model.criterion.unit_mass:
        majorant = _together(bellman, policy).majorant(model, cost.by_entry())
        found = totals.proved(majorant, 1, lambda *claimed: check(cost, *claimed), clock)
        played = sums(majorant.choice, model.row_start) + 1e-200 * policy
        return normalised(played, model.state_start), found
    if model.criterion.contracts:
        policy, values = _improved(bellman, cost, policy, clock)
        return policy, LowerBound(float(check(cost, values, None).bound), values)
    # A discount near 1 tells the recurrent classes apart, which relative values do not.
    for nearly in map(bellman.discounted, (1e-3, 1e-5, 1e-7)):
        policy, discounted = _improved(nearly, replace(cost, model=nearly.model), policy, clock)
    # The policy's own values are more exact, but may say little of the actions that it avoids.
    bounds = [
        averages.proved(cost, values, 1, lambda: _together(bellman, policy), check, clock)
        for values in (evaluate(bellman, cost, policy, clock).values, discounted)
    ]
    return policy, min(bounds, key=lambda found: found.bound)
