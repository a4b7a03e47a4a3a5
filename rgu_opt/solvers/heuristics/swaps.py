"""Descent among deterministic policies: many swaps of actions at once, and then one or two.

The cuts' first-order models rank the swaps, and the best are evaluated. Without constraints, the
first kind improves each state against the members' values, weighted by their visits to it (Su and
Petrik, UAI 2023).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rgu_opt.solvers.heuristics.linear_model import Evaluated, Evaluator, Limits, LinearModel
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.clock import Clock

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
    reach = np.inf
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
        for options, largest in _proposals(model, merit, size, reach):
            trial = evaluator.at(space.on_rows(space.moved(completed, options)))
            best = min(best, trial, key=limits.rank)
            if merit(trial.levels) < level - 1e-13 * abs(level) or clock.expired:
                point, size, reach = trial, max(4 * len(options), size // 2), 3 * largest
                break
        else:
            if reach == np.inf and (
                limits.met(point) or (rises := rises + 1) > TUNING.penalty_rises
            ):
                break
            factor, reach = factor * (TUNING.penalty_growth if reach == np.inf else 1), np.inf
    return best


def kicked(evaluator: Evaluator, policy: Floats, random: np.random.Generator) -> Floats:
    """Make a few random swaps, mostly ones that cost little for the difference that they make."""
    (model := evaluator.linearised(evaluator.at(policy), [])).weigh({})
    space = model.space
    effects = np.nan_to_num(space.move_effects(model.choice, model.slopes))
    options = np.flatnonzero((model.choice == 0) & space.cells.allowed)
    if not len(options):
        return policy
    # A total for ever may be infinite, and its effects and weights then mean nothing.
    sizes = np.minimum(np.nan_to_num(np.abs(effects[options]) @ np.abs(model.weights)), 1e100)
    chances = np.sqrt(sizes) / (1 + (sizes / (np.median(sizes[sizes > 0]) if sizes.any() else 1.0)))
    chances = chances + 1e-3 * chances.mean() + 1e-300
    options = random.choice(options, random.choice(TUNING.kicks), p=chances / chances.sum())
    options = options[np.unique(space.owner[options], return_index=True)[1]]
    return space.on_rows(space.moved(model.choice, options))


def _proposals(
    model: LinearModel, merit: Merit, most: int, reach: float
) -> Iterator[tuple[Ints, float]]:
    """Options to take, and the limit on their sizes: a swap's weighted effect on all cuts.

    Large swaps are poorly predicted, so after each round of failures only smaller ones are tried.
    """
    space = model.space
    effects = space.move_effects(model.choice, model.slopes)
    options = np.flatnonzero((model.choice == 0) & effects.any(axis=1) & space.cells.allowed)
    sizes = np.nan_to_num(np.abs(effects) @ model.weights)
    for _ in range(TUNING.size_rounds):
        tried = []
        for ranking in _ranked(
            model, merit, effects, sizes, options[sizes[options] <= reach], most
        ):
            yield ranking, reach
            tried.append(sizes[ranking].max())
        if not tried:
            return
        reach = float(np.median(tried)) / 3


def _ranked(
    model: LinearModel, merit: Merit, effects: Floats, sizes: Floats, options: Ints, most: int
) -> Iterator[Ints]:
    """Sets of at `most` so many options in distinct groups, whose first-order merit is best."""

    def change(moves: Floats) -> Floats:
        return merit(model.minimax.levels(model.levels + moves)) - merit(
            model.minimax.levels(model.levels)
        )

    group, ordered = model.space.owner, bool(model.space.chains)
    alone, weighted, sizes = (
        change(effects[options]),
        effects[options] @ model.weights,
        sizes[options] + 1e-300,
    )
    # Many at once: those that the weights favour, or that gain most for their size.
    for gains in () if ordered else (weighted, alone / sizes)[: 1 + model.minimax.has_choice]:
        favoured = options[np.argsort(gains, kind="stable")[: np.count_nonzero(gains < 0)]]
        favoured, count = favoured[np.sort(np.unique(group[favoured], return_index=True)[1])], most
        while (count := min(count, len(favoured))) > 2:
            changes = change(np.cumsum(effects[favoured[:count]], axis=0))
            if (count := int(changes.argmin()) + 1) > 2 and changes[count - 1] < 0:
                yield favoured[:count]
            count //= 4
    # Pairs keep a limit spent: one of the two frees what the other needs.
    ranked, share = (alone, weighted, weighted / sizes), TUNING.paired_swaps // 3
    options = np.unique([options[np.argsort(keys, kind="stable")[:share]] for keys in ranked])
    first, second = (options[side] for side in np.triu_indices(len(options)))
    fitting = (first == second) | (group[first] != group[second])
    first, second = first[fitting], second[fitting]
    changes = change(effects[first] + effects[second] * (first != second)[:, None])
    order, tries = (
        np.argsort(changes, kind="stable"),
        TUNING.swaps_tried_in_order if ordered else TUNING.swaps_tried,
    )
    order = order[(changes[order] < 0) | (len(order) <= TUNING.few_swaps)]
    singles = order[(first == second)[order]][: tries // 3]
    for pair in np.r_[singles, order[(first != second)[order]]][:tries]:
        yield np.unique([first[pair], second[pair]])
