"""The entry to all simulations, and episodes in steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.api.policies import given_on, knowing_of, known_events, on_the_solvers_rows
from rgu_opt.api.sensitivity import worst_parameters
from rgu_opt.api.solution import Solution, result_of
from rgu_opt.bellman.trajectories import Simulator, walk_with_memory
from rgu_opt.model.checks import whole_number
from rgu_opt.model.parameter_points import at_point, parameters_of
from rgu_opt.results.result import Result
from rgu_opt.results.visits import stretches
from rgu_opt.sets.nominal import Nominal
from rgu_opt.solvers import run
from rgu_opt.solvers.tails.analysis import TailAnalysis
from rgu_opt.studies.simulation.continuous_time import in_continuous_time
from rgu_opt.studies.simulation.episodes import (
    STEPS_AT_ONCE,
    EpisodeSums,
    Simulation,
    check_size,
    summarised,
)
from rgu_opt.studies.simulation.true_step import under_the_true_step
from rgu_opt.support.arrays import offsets
from rgu_opt.support.errors import InputError

_CHECK_EVERY = 50  # steps
_RUNS_AT_ONCE = 100_000


def simulate(
    solution: Solution,
    *,
    under: str | int = "nominal",
    episodes: int = 10_000,
    horizon: Any = None,
    seed: int = 0,
) -> Simulation:
    """Run the solution's policy `under` the "nominal" kernel, the objective's "worst" one, or
    that of a constraint, by name or position. Episodes last for the model's horizon. Without one
    the default is 1,000 steps, or more if the discount needs them to fall to 1e-4; and 10,000 for
    totals and chances that are not discounted.

    With rates, the `horizon` is a length of time. With a grid, `under="true step"` runs the
    user's own step on continuous states.
    """
    if not isinstance(solution, Solution):
        raise InputError("simulate takes the result of solve or evaluate.")
    result = result_of(solution)
    if under == "true step":
        return under_the_true_step(result, episodes, horizon, whole_number(seed, "seed"))
    if any(
        stage.formulas and stage.formulas.signals
        for stage in result.instance.specification.model.distinct_stages
    ):
        result, under = _with_whole_signals(result, under)
    if result.instance.model.time is not None:
        return in_continuous_time(result, under, episodes, horizon, whole_number(seed, "seed"))
    instance, given = result.instance, result.instance.specification.model
    place = result.kernel_place(under)
    if horizon is None:
        needed = (goal.model.criterion.steps_to_simulate(1e-4) for goal in instance.goals)
        horizon = given.horizon or max(1000, *needed)
    if whole_number(horizon, "horizon", 1) > (given.horizon or horizon):
        raise InputError(
            f"the policy has {given.horizon:,} periods, so an episode cannot take {horizon:,} "
            "steps. Ask for fewer, or lengthen the model's horizon."
        )
    check_size(episodes, horizon)
    random, recorded = (
        np.random.default_rng(whole_number(seed, "seed")),
        EpisodeSums(given, instance.model, episodes),
    )
    record = _with_the_total if instance.tails else _in_stretches
    ended = record(result, place, recorded, random, episodes, horizon * given.steps_per_period)
    means = {
        "per_step": recorded.plain / max(recorded.lived, 1),
        "ever": recorded.ever.mean(axis=1),
    }
    return summarised(recorded.totals, recorded.names, means, horizon, ended, given.discount)


def _in_stretches(
    result: Result,
    place: int | None,
    recorded: EpisodeSums,
    random: np.random.Generator,
    episodes: int,
    length: int,
) -> int:
    """Record the episodes, and return how many have ended."""
    instance, given, best = (
        result.instance,
        result.instance.specification.model,
        result.outcome.best,
    )
    assert best is not None
    ended, size = 0, max(STEPS_AT_ONCE // (1 if instance.by_period else length), 1)
    for first in range(0, episodes, size):
        batch, step = slice(first, min(first + size, episodes)), 0
        states = Simulator(instance.model, random).starts(batch.stop - first)
        recorded.start(batch, instance.model, states)
        for model, policy, kernel, steps in stretches(result, place, length):
            if best.controller is None:
                entries = Simulator(model, random, kernel.successor).walk(
                    policy, kernel.probability, states, steps
                )
            else:
                on_nodes = None if place is None else best.scores[place].choice
                entries = walk_with_memory(best.controller, on_nodes, random, states, steps)
            # Once all runs have ended, nothing is left to count.
            going = (~model.terminal[model.entry_state[entries[:, ::_CHECK_EVERY]]]).any(axis=0)
            most = max(_CHECK_EVERY * int(going.sum()), 1) if given.horizon is None else None
            recorded.add(batch, model, kernel, entries[:, :most], step)
            step += steps
        last = entries[:, -1]
        arrived = (kernel.successor if model.origin is None else model.original_successor)[last]
        ended += int(given.always_terminal[arrived].sum())
    return ended


def _with_the_total(
    result: Result,
    place: int | None,
    recorded: EpisodeSums,
    random: np.random.Generator,
    episodes: int,
    length: int,
) -> int:
    """As `_in_stretches`, where the policy or nature may remember the total so far."""
    analysis, problem, ended = result.analysis, result.instance.tails, 0
    assert isinstance(analysis, TailAnalysis) and problem is not None
    weights, each = zip(*analysis.runs(place), strict=True)
    ends = offsets(random.multinomial(episodes, np.divide(weights, sum(weights))))
    for runs, first, end in zip(each, ends.tolist(), ends[1:].tolist(), strict=False):
        for runs_part in (
            slice(k, min(k + _RUNS_AT_ONCE, end)) for k in range(first, end, _RUNS_AT_ONCE)
        ):
            for step, entries in enumerate(
                runs.walk(random, runs_part.stop - runs_part.start, length)
            ):
                stage = problem.stages[min(step, len(problem.stages) - 1)]
                if not step:
                    recorded.start(runs_part, stage, stage.entry_state[entries])
                recorded.add(runs_part, stage, stage.nominal_kernel, entries[:, None], step)
            ended += int(stage.always_terminal[stage.successor[entries]].sum())
    return ended


def _with_whole_signals(result: Result, under: str | int) -> tuple[Result, str | int]:
    """The solvers split a signal that depends on parameters, which keeps only its mean."""
    stated, place = result.instance.specification, result.kernel_place(under)
    if place is not None and result.instance.set_settings["set"] != "parameters":
        return result, under
    point = {parameter.name: parameter.nominal for parameter in parameters_of(stated.model)}
    point |= {} if place is None else worst_parameters(result, place) or {}
    other = stated._replace(
        model=at_point(stated.model, point), ambiguity=Nominal(), policy_class=None
    )
    instance, policy = given_on(result.policy, knowing_of(other, known_events(result.instance)))
    policy = on_the_solvers_rows(policy, instance)
    return Result(instance, run.evaluate(instance, policy, run.Request(10.0, 1.0))), "nominal"
