"""Descent among deterministic policies: many swaps of actions at once, and then one or two.

The cuts' first-order models rank the swaps, and the best are evaluated. Without constraints, the
first kind improves each state against the members' values, weighted by their visits to it (Su and
Petrik, UAI 2023).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.solvers.first_order.linear_model import Evaluated, Evaluator, Limits, LinearModel
from rgu_opt.solvers.first_order.settings import TUNING

Merit = Callable[[Floats], Floats]  # of the goals' levels


def swap(evaluator: Evaluator, policy: Floats, limits: Limits, clock: Clock) -> Evaluated:
    """The best policy met, from one of the class. The penalties rise until it meets the limits."""
    best = point = evaluator.at(policy)
    space, known, factor, rises = (
        evaluator.instance.space,
        dict[Any, float](),
        TUNING.first_penalty,
        0,
    )
    radii, penalties, size = np.ones(len(space.start) - 1), None, len(space.start)
    while not clock.expired and np.isfinite(point.levels).all():
        (model := evaluator.linearised(point, list(known))).weigh(known)
        if model.minimax.has_choice:
            if (step := model.step(radii, limits.aims, clock)) is None:
                break
            model.weigh(known := model.known(step[1].weights))
        if penalties is None or not limits.met(best):
            prices = np.bincount(model.minimax.goal, model.weights)
            penalties = prices if penalties is None else np.maximum(prices, penalties)
        merit = partial(limits.merit, penalties=factor * penalties)
        level, completed = float(merit(point.levels)), model.completed(model.choice, model.weights)
        for options in _proposals(model, merit, size):
            trial = evaluator.at(space.on_rows(space.moved(completed, options)))
            best = min(best, trial, key=limits.rank)
            if merit(trial.levels) < level - 1e-13 * abs(level) or clock.expired:
                point, size = trial, max(4 * len(options), size // 2)
                break
        else:
            if limits.met(point) or (rises := rises + 1) > TUNING.penalty_rises:
                break
            factor *= 10
    return best


def kicked(evaluator: Evaluator, policy: Floats, random: np.random.Generator) -> Floats:
    """After a few random swaps, mostly ones that cost little for the difference that they make."""
    (model := evaluator.linearised(evaluator.at(policy), [])).weigh({})
    space = model.space
    effects = np.nan_to_num(space.move_effects(model.choice, model.slopes))
    options = np.flatnonzero((model.choice == 0) & space.cells.allowed)
    if not len(options):
        return policy
    sizes = np.abs(effects[options]) @ model.weights
    chances = np.sqrt(sizes) / (1 + (sizes / (np.median(sizes[sizes > 0]) if sizes.any() else 1.0)))
    chances = chances + 1e-3 * chances.mean() + 1e-300
    options = random.choice(options, random.choice(TUNING.kicks), p=chances / chances.sum())
    options = options[np.unique(space.owner[options], return_index=True)[1]]
    return space.on_rows(space.moved(model.choice, options))


def _proposals(model: LinearModel, merit: Merit, most: int) -> Iterator[Ints]:
    """Options to take, in distinct groups, and at `most` so many."""

    def change(effects: Floats) -> Floats:
        return merit(model.minimax.levels(model.levels + effects)) - merit(
            model.minimax.levels(model.levels)
        )

    space, group = model.space, model.space.owner
    effects = space.move_effects(model.choice, model.slopes)
    options = np.flatnonzero((model.choice == 0) & effects.any(axis=1) & space.cells.allowed)
    alone, weighted = change(effects[options]), effects[options] @ model.weights
    # Many at once: those that the weights favour, for as long as the first-order merit falls.
    favoured = options[np.argsort(weighted, kind="stable")[: np.count_nonzero(weighted < 0)]]
    favoured = favoured[np.sort(np.unique(group[favoured], return_index=True)[1])]
    while not space.chains and (most := min(most, len(favoured))) > 2:
        changes = change(np.cumsum(effects[favoured[:most]], axis=0))
        if (most := int(changes.argmin()) + 1) > 2 and changes[most - 1] < 0:
            yield favoured[:most]
        most //= 3
    # Pairs keep a limit spent: one of the two frees what the other needs.
    ranked = alone, weighted, weighted / (np.abs(effects[options]) @ model.weights + 1e-300)
    share = TUNING.paired_swaps // len(ranked)
    options = np.unique([options[np.argsort(own, kind="stable")[:share]] for own in ranked])
    first, second = (options[side] for side in np.triu_indices(len(options)))
    fitting = (first == second) | (group[first] != group[second])
    first, second = first[fitting], second[fitting]
    changes = change(effects[first] + effects[second] * (first != second)[:, None])
    order = np.argsort(changes, kind="stable")
    if space.chains:  # single moves are predicted best
        singles = order[(first == second)[order] & (changes[order] < 0)][: TUNING.swaps_tried]
        order = np.r_[singles, order[(first != second)[order]]]
    for pair in order[: TUNING.swaps_tried_in_order if space.chains else TUNING.swaps_tried]:
        yield np.unique([first[pair], second[pair]])
