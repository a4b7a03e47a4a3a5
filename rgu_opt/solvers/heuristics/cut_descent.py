"""Descent among randomised policies, by linear programs in a trust region.

Each step minimises the risk of the cuts' first-order models. It is taken if it lowers
    objective + sum of penalty * excess over a limit,
with penalties above the program's prices. A step that curvature spoils is solved again with the
errors that it showed (a second-order correction: Fletcher, 1982).
"""

import math
from typing import Any

import numpy as np

from rgu_opt.solvers.heuristics.linear_model import Evaluated, Evaluator, Limits
from rgu_opt.solvers.heuristics.settings import TUNING
from rgu_opt.support.arrays import Floats, sums
from rgu_opt.support.clock import Clock


def descend(
    evaluator: Evaluator, policy: Floats, limits: Limits, gap: float, clock: Clock
) -> tuple[Evaluated, Floats | None]:
    """The best policy met, and the goals' prices if the descent has ended by itself."""
    best = point = evaluator.at(policy)
    space, held, known = evaluator.instance.space, list[Any](), dict[Any, float]()
    radii, penalties = (
        np.full(len(space.start) - 1, TUNING.first_radius),
        np.zeros(len(point.levels)),
    )
    last_step, prices, completions = np.zeros(space.start[-1]), None, 0

    def merit(evaluated: Evaluated) -> float:
        return float(limits.merit(evaluated.levels, penalties))

    for _ in range(TUNING.most_steps):
        if clock.expired or not np.isfinite(point.levels).all():
            return best, None
        (model := evaluator.linearised(point, held)).weigh(known)
        if (stepped := model.step(radii, limits.aims, clock)) is None:
            break
        choice, weights, prices = model.completed(stepped[0], stepped[1].weights), *stepped[1][1:3]
        penalties = np.maximum(2 * prices, penalties / 4)
        hoped = merit(point) - limits.merit(
            model.minimax.levels(model.predicted(choice)), penalties
        )
        enough = TUNING.descent_gap * gap * abs(point.levels[0]) * math.sqrt(radii.max())
        if hoped <= max(enough * limits.met(point), 1e-14 * abs(merit(point))):
            choice, completions = model.completed(model.choice, weights), completions + 1
            if completions > TUNING.most_completions or (choice == model.choice).all():
                break
            point, best = (
                (evaluated := evaluator.at(space.on_rows(choice))),
                evaluated if best is point else best,
            )
            continue
        trials = [evaluator.at(space.on_rows(choice))]
        if merit(point) - merit(trials[0]) < 0.7 * hoped and model.minimax.has_choice:
            errors = evaluator.cut_levels(model, trials[0]) - model.predicted(choice)
            if (again := model.step(radii, limits.aims, clock, errors)) is not None:
                trials.append(evaluator.at(space.on_rows(model.completed(again[0], weights))))
        best, trial = min(best, *trials, key=limits.rank), min(trials, key=merit)
        held = list(known := model.known(weights))
        if (ratio := (merit(point) - merit(trial)) / hoped) > 0:
            # A state that turns back is near its optimum, and takes shorter steps.
            step, factor = (
                space.on_options(trial.policy) - model.choice,
                2.0 if ratio > 0.5 else 1.0 if ratio > 0.1 else 0.5,
            )
            radii = radii * np.where(sums(step * last_step, space.start) < 0, 0.5, factor)
            point, last_step, radii = trial, step, np.minimum(radii, 1.0)
        else:
            held += evaluator.deciding_cuts(trial)
            radii = np.minimum(radii, np.abs(choice - model.choice).max()) / 3
        if radii.max() < TUNING.least_radius:
            break
    return best, prices
