"""A limit on the expected number of steps, which a tree for totals for ever needs.

If the total of (1 - weight * a goal's tangent) is at most H for every policy and kernel, then a
policy that keeps the goal within a limit takes at most H + weight * limit steps. A weight of 0 will
do if every run ends. Otherwise every cycle must cost something.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.players import Player, settled, without_leaks
from rgu_opt.policies.policy import nth_actions
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.tree import StepLimit
from rgu_opt.support.arrays import Floats, pure_at, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear
from rgu_opt.terms.linear import steps_less


def step_limit(
    instance: Instance, cutoff: float | None, dual_points: list[Floats], clock: Clock
) -> StepLimit | None:
    """Prove a limit on the expected steps of the policies below the cutoff, if there is one.

    `dual_points` name a tangent of each goal.
    """
    bellman, limits = Bellman(instance.nature, instance.model), [cutoff]
    limits += [goal.allowed for goal in instance.constraints]
    for scale in (0, 2, 2 * instance.model.state_count):
        for place, (goal, limit) in enumerate(zip(instance.goals, limits, strict=True)):
            if limit is None or clock.expired:
                continue
            paid = goal.function.tangent(dual_points[place])
            costs = paid.by_entry()
            weight = scale / float(costs[costs > 0].min(initial=math.inf))
            if (found := highest_total(bellman, steps_less(paid, weight), clock)) is not None:
                steps = found[0] + weight * limit + 1e-9 * (abs(found[0]) + abs(weight * limit))
                return StepLimit(
                    place, dual_points[place], weight, found[1], found[2], max(steps, 1.0)
                )
    return None


def highest_total(
    bellman: Bellman, cost: Linear, clock: Clock
) -> tuple[float, Floats, list[list[Floats]]] | None:
    """Bound a total from above.

    The bound is over all policies and kernels, and comes with its values and multipliers. It is
    None if it is not proved.
    """
    model, pures = bellman.model, list(nth_actions(bellman.model))

    def best_choice(gain: Floats) -> Floats:
        kernel = np.empty(len(gain))
        for pure in pures:
            worst = without_leaks(bellman, bellman.worst_kernel(pure, gain))
            np.copyto(kernel, worst, where=spread(pure > 0, model.row_start))
        best = pure_at(sums(kernel * gain, model.row_start), model.state_start)
        return kernel * spread(best, model.row_start)

    first = spread(pures[0], model.row_start) * bellman.nature.center
    everywhere = replace(model, initial=np.full(model.state_count, 1 / model.state_count))
    player = Player(best_choice, first, 1.0, np.ones(len(first), dtype=bool))
    majorant, checks = player.majorant(everywhere, cost.by_entry()), list[Any]()

    def excess() -> Floats | None:
        checks[:] = [bellman.checked_upper_bound(cost, pure, majorant.values) for pure in pures]
        past = np.max([check[0].stepped for check in checks], axis=0)
        broken = np.where(majorant.values < 0, past >= 0, past > 0)
        return (
            np.maximum(past, 1e-300) * broken
            if broken.any() and not majorant.infinite.any()
            else None
        )

    settled(majorant, excess, clock)
    if (highest := max(float(check[0].bound) for check in checks)) == math.inf:
        return None
    return highest, majorant.values, [check[1] for check in checks]
