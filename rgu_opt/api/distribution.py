"""The law of a run's total under a result's policy."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from rgu_opt.formats.expressions import parse_measure
from rgu_opt.linalg.law import TotalLaw, law_of_total
from rgu_opt.model.mdp import Model
from rgu_opt.model.running_total import payments
from rgu_opt.problem.tails.goals import signals_and_discount
from rgu_opt.problem.tails.timeline import steps_to_follow
from rgu_opt.results.result import Result
from rgu_opt.results.visits import stretches
from rgu_opt.solvers.tails.analysis import TailAnalysis
from rgu_opt.support.arrays import Floats, Ints, offsets, runs
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError
from rgu_opt.terms.expression import Atom, Expression, constant_of, weighted_atoms
from rgu_opt.terms.tails import checked_total


def tails_of(result: Result) -> Iterator[tuple[int, float, Atom]]:
    """Yield the goals' tail terms, each with its goal's place and its weight there."""
    stated = () if result.instance.tails is None else result.instance.tails.goals.stated
    for place, goal in enumerate(stated):
        yield from (
            (place, w, atom)
            for w, atom in weighted_atoms(goal.expression)
            if atom.measure == "tail"
        )


def chosen_total(result: Result, given: Any) -> Expression:
    """Return the total that the user names. By default it is that of a tail, or the objective."""
    if given is not None:
        return checked_total("distribution", parse_measure(given))
    for _, _, atom in tails_of(result):
        total = atom.arguments[0]
        return -total if atom.arguments[2] in ("above", "from") and " <" in atom.text else total
    return checked_total("distribution", result.instance.specification.objective)


def total_law(result: Result, total: Expression, goal: int | None) -> TotalLaw:
    """Return the law under a goal's worst case, or with None under the nominal kernel."""
    model = result.instance.specification.model
    if model.time is not None or any(
        stage.formulas and stage.formulas.signals for stage in model.distinct_stages
    ):
        raise InputError(
            "the law of a total has no method in continuous time, nor where a signal depends on a "
            "parameter. Use simulate."
        )
    if isinstance(analysis := result.analysis, TailAnalysis):
        return analysis.law(total, goal)
    best, (signals, discount) = result.outcome.best, signals_and_discount(total, model)
    assert best is not None
    steps, each = steps_to_follow(model, model.discount), model.steps_per_period
    stages = (kernel[:3] for kernel in stretches(result, goal, steps) for _ in range(kernel[3]))

    @lru_cache(2)
    def paid_in(stage: Model) -> Floats:
        return payments(stage, signals, discount, stage.criterion.ends_now)[0]

    def without_memory(now: int, states: Ints) -> tuple[Ints, Floats, Ints, Floats]:
        stage, policy, kernel = next(stages)
        counts = np.diff(stage.entry_start)[states]
        entries = runs(stage.entry_start[states], counts)
        chance, target = (
            policy[stage.entry_row[entries]] * kernel.probability[entries],
            kernel.successor[entries],
        )
        target = np.where(stage.always_terminal[target] | stage.criterion.ends_now, -1, target)
        return offsets(counts), chance, target, paid_in(stage)[entries] * discount ** (now // each)

    def with_memory(now: int, nodes: Ints) -> tuple[Ints, Floats, Ints, Floats]:
        start, entries, chance, target = _node_moves(controller, kernel, nodes)
        return (
            start,
            chance,
            target,
            paid_in(result.instance.model)[entries] * discount ** (now // each),
        )

    mass = result.instance.model.initial
    if (controller := best.controller) is not None:
        mass, kernel = (
            mass[controller.nodes.state] * controller.start,
            None if goal is None else best.scores[goal].choice,
        )
    moves, points = without_memory if controller is None else with_memory, np.flatnonzero(mass)
    found = law_of_total(points, mass[points], moves, steps, model.horizon is not None)
    return found._replace(values=found.values + constant_of(total))


def _node_moves(
    controller: Any, kernel: Floats | None, nodes_in_step: Ints
) -> tuple[Ints, Ints, Floats, Ints]:
    """A controller's moves from some nodes: one for each entry and each next memory."""
    nodes, _, policy, target, share = controller
    counts, model = np.diff(nodes.entry_start)[nodes_in_step], nodes.model
    copies, width = runs(nodes.entry_start[nodes_in_step], counts), share.shape[1]
    entries, move = nodes.origin.entries[copies], nodes.entry_move[copies]
    chance = policy[nodes.move_row[move]] * (
        model.probability[entries] if kernel is None else kernel[copies]
    )
    following = np.where(model.always_terminal[nodes.successor[move], None], -1, target[move])
    return (
        offsets(width * counts),
        np.repeat(entries, width),
        (chance[:, None] * share[move]).ravel(),
        following.ravel(),
    )


def distribution(result: Result, given: Any, under: str | int) -> pd.DataFrame:
    """Tabulate the law of a total. See `Solution.distribution`."""
    goal = result.kernel_place(under)
    values, chances, is_exact = total_law(result, total := chosen_total(result, given), goal)
    cumulative = np.minimum(np.cumsum(chances), 1.0)
    frame = pd.DataFrame({"total": values + 0.0, "probability": chances, "cumulative": cumulative})
    frame.attrs |= {"of": str(total), "exact": is_exact}
    return frame
