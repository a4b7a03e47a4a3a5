"""The three one-player problems whose values make a proof without a discount.

    nature against a policy       an upper bound on the policy's worst case
    the policy against a kernel   a lower bound on every policy's
    a policy and a kernel         a lower bound on what that pair attains

The last two minimise, so `majorant.py` gets their costs, and gives their values, with the sign
changed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.majorant import Majorant
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.support.arrays import EPSILON, Bools, Floats, maxima, normalised, pure_at, spread, sums
from rgu_opt.support.clock import Clock, run_is_late


class Player(NamedTuple):
    """The arguments of `Majorant`."""

    best_choice: Callable[[Floats], Floats]
    choice: Floats
    weight: Any
    possible: Bools

    def majorant(self, model: Model, paid: Floats, stop: Floats | None = None) -> Majorant:
        return Majorant(model, paid, *self, stop)


def without_leaks(bellman: Bellman, kernel: Floats) -> Floats:
    """Drop the chances that are only rounding, which over endless steps would be certainties."""
    nature = bellman.nature
    least = 4 * EPSILON * nature.center if nature.compiled else min(nature.precision, 1e-11)
    if not (leaks := (kernel != 0) & (kernel <= least) & (kernel < nature.center / 2)).any():
        return kernel
    return normalised(np.where(leaks, 0.0, kernel), bellman.model.row_start)


def without_trickles(bellman: Bellman, kernel: Floats) -> Floats:
    """Close the tiny chances by which a discounted game's kernel leaves a cycle.

    With a discount, a nature who stalls lets a trickle through, to save some of her budget.

    It is closed here. A share of the kernel that does nothing else makes room for that.
    """
    model, center = bellman.model, bellman.nature.center
    if not (trickles := (kernel > 0) & (kernel <= TUNING.trickle * center)).any():
        return kernel
    closed = trickles | ((kernel == 0) & (center > 0))
    idle = bellman.worst_kernel(model.uniform_policy(), -1.0 * closed)
    changed = (sums(1.0 * trickles, model.entry_start) > 0) & (
        sums(idle * closed, model.entry_start) <= 1e-12
    )
    share = sums(kernel * trickles, model.entry_start) / TUNING.room_for_trickles
    share = spread(np.minimum(share, 1.0), model.entry_start)
    mixed = normalised(np.where(closed, 0.0, kernel + share * (idle - kernel)), model.row_start)
    mixed = np.where(spread(changed, model.entry_start), mixed, kernel)
    return np.where(spread(_in_the_set(bellman, mixed), model.entry_start), mixed, kernel)


def _in_the_set(bellman: Bellman, kernel: Floats) -> Bools:
    """Per state. A thin set, such as a few scenarios, may have no room for a change."""
    model, members = (
        bellman.model,
        bellman.kernels_by_action(Kernel(kernel, bellman.model.successor)),
    )
    try:
        played = [bellman.lower_bound_checker.member(*member).probability for member in members]
    except Uncheckable:
        return np.zeros(model.state_count, dtype=bool)
    moved = [
        np.abs(repaired - given.kernel.probability)
        for repaired, given in zip(played, members, strict=True)
    ]
    return maxima(np.max(moved, axis=0), model.entry_start) <= 1e-7


def _settled_entries(model: Model) -> Bools:
    """Those after which nothing is paid. The policy that a result states may differ there."""
    return np.equal(model.criterion.carried_to(model.entry_state), 0)


def nature_against(bellman: Bellman, policy: Floats, kernel: Floats) -> Player:
    """Return nature as the one player, who maximises the cost of a fixed policy."""
    weight = spread(policy, bellman.model.row_start)

    def best_choice(gain: Floats) -> Floats:
        return without_leaks(bellman, bellman.worst_kernel(policy, gain))

    return Player(
        best_choice,
        without_leaks(bellman, kernel),
        weight,
        (weight > 0) | _settled_entries(bellman.model),
    )


def policy_against(model: Model, policy: Floats, kernel: Floats) -> Player:
    """Return the policy as the one player, against a fixed kernel."""

    def best_choice(gain: Floats) -> Floats:
        best = pure_at(sums(kernel * gain, model.row_start), model.state_start)
        return spread(best, model.row_start)

    return Player(best_choice, spread(policy, model.row_start), kernel, kernel > 0)


def no_choice(model: Model, policy: Floats, kernel: Floats) -> Player:
    """Return a player with no choice, as both the policy and the kernel are fixed."""
    choice = spread(policy, model.row_start)
    return Player(lambda _: choice, choice, kernel, (choice * kernel > 0) | _settled_entries(model))


def settled(majorant: Majorant, excess: Callable[[], Floats | None], clock: Clock) -> None:
    """Solve until the checker accepts the values. Until then, `excess` says where it does not."""
    for turn in range(2 * TUNING.most_checks):
        majorant.solve(clock)
        if (past := excess()) is None:
            return
        if run_is_late():
            break
        if turn < TUNING.most_checks - 2:
            majorant.widen(past)
        else:
            majorant.abandon(past > 0)
    majorant.abandon(np.ones(len(majorant.values), dtype=bool))
    excess()
