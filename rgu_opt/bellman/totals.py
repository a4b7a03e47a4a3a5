"""Robust evaluation and optimisation of a total for ever.

A policy is evaluated by nature's own policy iteration (`majorant.py`). A good one comes from the
game with a discount very near 1, whose best choices make progress where equally good ones could
circle for ever (Blackwell, Discrete Dynamic Programming, 1962). It is then improved wherever the
undiscounted values show a strict gain. The bound is the best policy against that game's kernel.
The game is solved roughly at first, and more exactly while the gap stays open.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rgu_opt.bellman import iteration
from rgu_opt.bellman.answers import Evaluation, LowerBound, SaddlePoint, best_of
from rgu_opt.bellman.majorant import Majorant
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.players import (
    Player,
    nature_against,
    policy_against,
    settled,
    without_leaks,
    without_trickles,
)
from rgu_opt.bellman.settings import TUNING
from rgu_opt.bellman.topological import solve_by_components
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.checker.steps import Envelope, Proved
from rgu_opt.linalg.settings import LEAKS
from rgu_opt.model.mdp import Kernel
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.support.arrays import EPSILON, Floats, dot, minima, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

# The checker's step, from values and their envelope.
Check = Callable[[Floats, Floats | None], Proved]


def proved(majorant: Majorant, side: int, check: Check, clock: Clock) -> LowerBound:
    """With `side` 1, the bound is an upper one."""
    found: list[LowerBound] = []

    def excess() -> Floats | None:
        values, exempt = majorant.values, majorant.exempt
        # Large, so that a search which reads these values keeps away.
        values = np.where(majorant.infinite, 1e6 * (np.abs(values).max() or 1.0), values)
        envelope = side * 1.0 * exempt if exempt.any() else None
        step = check(side * values, envelope)
        found.append(LowerBound(float(step.bound), side * values, envelope))
        past = side * step.stepped
        broken = np.where(values < 0, past >= 0, past > 0) & ~exempt
        return np.maximum(past, 1e-300) * broken if broken.any() else None

    settled(majorant, excess, clock)
    return found[-1]._replace(bound=found[-1].bound + side * 4 * EPSILON * abs(found[-1].bound))


@np.errstate(all="ignore")  # a run may be too long for floating point. The checker then says so
def evaluate(
    bellman: Bellman, cost: Linear, policy: Floats, clock: Clock, start: Floats | None = None
) -> Evaluation:
    """Find and prove the worst total of one policy. It may be infinite."""
    model, paid, kernel = bellman.model, cost.by_entry(), bellman.nature.center
    if start is not None:
        kernel = bellman.worst_kernel(
            policy, paid + (start[model.successor] - start[model.entry_state])
        )
    return _evaluated(bellman, cost, policy, kernel, clock)


def _evaluated(
    bellman: Bellman, cost: Linear, policy: Floats, kernel: Floats, clock: Clock
) -> Evaluation:
    model, checked = bellman.model, []
    majorant = nature_against(bellman, policy, kernel).majorant(model, cost.by_entry())

    def check(values: Floats, envelope: Floats | None) -> Proved:
        checked.append(bellman.checked_upper_bound(cost, policy, values, envelope))
        return checked[-1][0]

    high, values, _ = proved(majorant, 1, check, clock)
    worst = Kernel(majorant.choice, model.successor)
    occupancy = bellman.occupancy(policy, worst)
    attained = min(cost.value(occupancy), high) if occupancy.accurate else math.nan
    roundoff = 1e-13 * cost.magnitudes().value(occupancy)
    return Evaluation(attained - roundoff, high, roundoff, values, worst, *checked[-1][1:])


def lower_bound(cost: Linear, player: Player, check: Check, clock: Clock) -> LowerBound:
    """Prove how low the player can make the total."""
    return proved(player.majorant(cost.model, -cost.by_entry()), -1, check, clock)


def _advantages(cost: Linear, values: Floats) -> tuple[Linear, Floats]:
    """As costs per entry; and per entry, a size below which they are rounding."""
    model, paid = cost.model, cost.by_entry()
    here, there = values[model.entry_state], values[model.successor]
    size = (np.abs(paid) + np.abs(here) + np.abs(there)) * (model.entry_state != model.successor)
    return Linear(model, np.zeros(model.row_count), paid + (there - here)), 1e-11 * size


def _improved(
    bellman: Bellman, cost: Linear, policy: Floats, kernel: Floats, clock: Clock
) -> tuple[Floats, Evaluation]:
    """Only a strict gain changes an action, so no change starts to circle."""
    model, nothing = bellman.model, np.zeros(bellman.model.state_count)
    worst = _evaluated(bellman, cost, policy, kernel, clock)
    for _ in range(TUNING.most_improvements):
        (gain, rounding), greedy = _advantages(cost, worst.values), np.empty(len(policy))
        if clock.expired or worst.high == math.inf:
            break
        bellman.update(gain, greedy, nothing)
        room = sums(
            spread(greedy, model.row_start) * bellman.kernel.probability * rounding,
            model.entry_start,
        )
        bellman.respond(gain, greedy, nothing)
        if not (better := bellman.stepped(upper=True) < -room).any():
            break
        trial = np.where(spread(better, model.state_start), greedy, policy)
        found = _evaluated(bellman, cost, trial, bellman.kernel.probability, clock)
        if not found.high <= worst.high + 1e-12 * abs(worst.high):
            break
        gained = dot(np.ones(len(nothing)), np.maximum(worst.values - found.values, 0.0))
        policy, worst = trial, found
        if gained <= 1e-10 * np.abs(found.values).max():
            break
    return policy, worst


def _saddle_kernel(bellman: Bellman, cost: Linear, suggested: Floats, values: Floats) -> Floats:
    """The suggested kernel, except where the undiscounted values show that it loses."""
    model, (gain, rounding) = bellman.model, _advantages(cost, values)
    bellman.update(gain, np.empty(model.row_count), np.zeros(model.state_count))
    least_gain = minima(
        sums(suggested * (gain.entry + rounding), model.row_start), model.state_start
    )
    loses = spread(least_gain < np.minimum(bellman.stepped(), 0.0), model.entry_start)
    return np.where(loses, bellman.kernel.probability, suggested)


def _bound_under(
    bellman: Bellman, cost: Linear, policy: Floats, kernel: Floats, worst: Evaluation, clock: Clock
) -> SaddlePoint:
    model, checker = bellman.model, bellman.lower_bound_checker
    chosen = Kernel(without_trickles(bellman, without_leaks(bellman, kernel)), model.successor)
    members = bellman.kernels_by_action(chosen)
    played = [checker.member(*member) for member in members]
    player = policy_against(model, policy, bellman.joined(played))

    def check(values: Floats, envelope: Floats | None) -> Proved:
        whole = None if envelope is None else Envelope(envelope)
        return checker.lower_bound(checker.cost(cost), played, values, bellman.deterministic, whole)

    majorant = player.majorant(model, -cost.by_entry())
    bound, values, envelope = proved(majorant, -1, check, clock)
    whole = None if envelope is None else Envelope(envelope)
    reply = majorant.choice[model.row_start[:-1]]
    runaway = reply if bound == -math.inf else None
    if worst.high == math.inf and runaway is None:
        # Beside a huge penalty, idling can look cheap to a discounted game, but not to this reply.
        other = _improved(bellman, cost, reply, bellman.nature.center, clock)
        policy, worst = other if other[1].high < math.inf else (policy, worst)
    roundoff = 1e-13 * abs(bound) if runaway is None else 0.0
    return SaddlePoint(policy, worst, bound, roundoff, values, chosen, members, whole, runaway)


def _suggestions(
    bellman: Bellman, cost: Linear, clock: Clock, start: Floats | None
) -> Iterator[tuple[Floats, Floats]]:
    """Policies and kernels, from ever costlier solves of a discounted game."""
    nearly, cost = bellman.discounted(LEAKS[0]), replace(cost, constant=0.0)
    if bellman.nature.compiled:
        start, played = nearly.value_iteration(cost, clock.share(TUNING.game_share))
        if played is not None:
            yield played
    for leak in LEAKS:
        nearly, share = bellman.discounted(leak), clock.share(TUNING.game_share)
        refine = leak == LEAKS[-1]
        game = iteration.optimise(
            nearly,
            replace(cost, model=nearly.model),
            share,
            start,
            TUNING.game_gap,
            most_rounds=TUNING.game_refinement_rounds * refine,
        )
        start = game.values
        yield game.policy, game.kernel.probability


@np.errstate(all="ignore")
def optimise(
    bellman: Bellman, cost: Linear, clock: Clock, start: Floats | None, gap: float
) -> SaddlePoint:
    found: list[SaddlePoint] = []
    large = bellman.model.state_count >= TUNING.components_from_states
    if large and isinstance(bellman.nature, FixedNature):
        quick = solve_by_components(bellman, cost)
        if quick is not None and quick.closed(gap):
            return quick
    for suggested, kernel in _suggestions(bellman, cost, clock, start):
        # Against pure actions, a suggested kernel joins rows of several kernels of the set.
        played = bellman.nature.center if bellman.deterministic else kernel
        policy, worst = _improved(bellman, cost, suggested, played, clock)
        if worst.high < math.inf:
            kernel = _saddle_kernel(bellman, cost, kernel, worst.values)
        try:
            found.append(_bound_under(bellman, cost, policy, kernel, worst, clock))
        except Uncheckable:  # a set so thin that no kernel can be placed in it
            found.append(SaddlePoint(policy, worst, -math.inf, 0.0, worst.values, worst.kernel))
        if (best := best_of(found)).closed(gap) or clock.expired or best.runaway is not None:
            break
    return best
