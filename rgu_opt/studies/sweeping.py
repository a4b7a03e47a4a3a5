"""One solve for each value of a radius, a limit, the discount or the horizon."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from rgu_opt.api.problem import Problem, instance_of, problem_from
from rgu_opt.api.solution import Solution, result_of
from rgu_opt.model.checks import whole_number
from rgu_opt.policies.classes import Adaptive, PolicyClass
from rgu_opt.policies.policy import policy_texts
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.specification import Specification
from rgu_opt.results.result import Result
from rgu_opt.results.summary import limit_advice
from rgu_opt.sets.base import settings_of
from rgu_opt.solvers.method import Method
from rgu_opt.solvers.registry import choose
from rgu_opt.solvers.run import ABSOLUTE_GAP, Request, solve_for_limits, solve_in_turn
from rgu_opt.studies.held_out import HeldOut
from rgu_opt.studies.released_points import ReleasedPoints
from rgu_opt.studies.saved_points import NUMBERS, Point, SavedPoints, empty_point, intact_point
from rgu_opt.studies.variation import constraint_place, varied
from rgu_opt.studies.workers import Finished, in_processes, on_cluster
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, ModelWarning, warn
from rgu_opt.support.files import PathLike

MOST_POINTS = 10_000


def sweep(
    problem: Problem,
    over: str,
    values: Iterable[float],
    *,
    constraint: int | str | None = None,
    held_out: Any = None,
    save: PathLike | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    time_limit: float | None = 60.0,
    gap: float = 1e-4,
    absolute_gap: float = ABSOLUTE_GAP,
    method: str | Method = "auto",
    deterministic: bool = False,
    policy: PolicyClass | None = None,
    seed: int = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """Solve at each value of `over`: "radius", "discount", "horizon", a `constraint`'s "limit", or
    the "level" of a `cvar` or a `quantile`.

    Points run in `jobs` processes (None: one per core), or on a Dask `cluster`: a client, a
    cluster or an address. With a folder to `save` in, each finished point is kept there, and a
    later call solves only the others. A point that fails has the status "error". Where no
    policy was found, `advice` says which limit would be feasible. `policy` is a class, as
    in `solve`. Under `Adaptive`, one solve of `time_limit` gives all the limits. With a tail of
    the total, the limits or levels are solved in turn, each on the grid that the last has refined.

    `held_out` adds each policy's level on data that it has not seen: other draws of the noise,
    another log, or another `MDP`. The level is exact for those data's frequencies.
    """

    base = instance_of(problem, "a sweep").specification
    base = base if policy is None else base._replace(policy_class=policy)
    listed = values if isinstance(values, Iterable) and not isinstance(values, str) else ()
    points = list(islice(listed, MOST_POINTS + 1))  # it may be endless
    if not 0 < len(points) <= MOST_POINTS:
        raise InputError(f"a sweep takes from 1 to {MOST_POINTS:,} values, as in [0.1, 0.2].")
    variants = [varied(base, over, value, constraint) for value in points]
    Request(time_limit, gap, absolute_gap, seed)
    unseen = None if held_out is None else HeldOut(held_out, base.model)
    choose(
        method, restricted := problem_among(instance_of(problem), deterministic, base.policy_class)
    )
    settings = {
        "gap": gap,
        "method": method,
        "deterministic": deterministic,
        "seed": seed,
        "time_limit": time_limit,
        "absolute_gap": absolute_gap,
    }
    which = constraint_place(base, constraint) if over == "limit" else None
    named = {"policy": restricted.class_settings} if restricted.class_settings else {}
    rows: list[Point | None] = [None] * len(points)
    if (store := None if save is None else SavedPoints(save, settings)) is not None:
        keys = list(map(store.key, variants))
        earlier = ReleasedPoints(store.folder, instance_of(problem), over, which, settings | named)
        rows = [
            intact_point(store.folder, key, float(value)) or earlier.load(float(value))
            for key, value in zip(keys, points, strict=True)
        ]
    waiting = (place for place, row in enumerate(rows) if row is None)
    tasks = {place: partial(_solved, variants[place], settings) for place in waiting}
    workers = -1 if jobs is None else whole_number(jobs, "jobs", 1)
    finished = in_processes(tasks, workers) if cluster is None else on_cluster(tasks, cluster)
    if restricted.adaptive and which is not None and base.constraints[which].denominator is None:
        finished = _one_frontier({place: variants[place] for place in tasks}, settings)
    if (
        restricted.tails
        and restricted.has_memory
        and over in ("level", "limit")
        and cluster is None
    ):
        finished = _on_one_grid({place: variants[place] for place in tasks}, settings)
    with closing(finished):
        for place, found in finished:
            row = found or empty_point("error", "its worker died, perhaps for lack of memory")
            if row["stopped"] == "interrupted":
                raise KeyboardInterrupt
            rows[place] = row
            if store is not None:
                store.keep(keys[place], float(points[place]), row)
            if progress:
                print(f"{over} {points[place]:g}: {row['status']}", file=sys.stderr, flush=True)
    frame = pd.DataFrame(
        [{over: float(value), **(row or {})} for value, row in zip(points, rows, strict=True)]
    )
    frame["advice"] = frame.pop("advice") if "advice" in frame else None
    for message in dict.fromkeys(text for texts in frame.pop("warnings") for text in texts):
        warn(message)
    worst = pd.DataFrame(frame.pop("constraints").tolist(), dtype=float)
    worst = worst.reindex(columns=range(len(base.constraints)))
    names = [str(given.name or given.subject) for given in base.constraints]
    worst.columns = [f"worst {name}" for name in names]
    if unseen is not None:
        pairs = zip(variants, frame["policy"], strict=True)
        levels = [unseen.levels(*pair) if pair[1] else [None] * (1 + len(names)) for pair in pairs]
        titles = ["held_out", *(f"held_out {name}" for name in names)]
        worst = pd.concat([worst, pd.DataFrame(levels, columns=titles, dtype=float)], axis=1)
    frame = frame.astype(dict.fromkeys(NUMBERS, float))
    frame = pd.concat([frame.iloc[:, :6], worst, frame.iloc[:, 6:]], axis=1)
    frame.attrs["objective"] = instance_of(problem).statement[0]
    return frame


def _point_of(solution: Solution) -> Point:
    row, constraints = empty_point(solution.status), result_of(solution).constraints
    row |= {name: getattr(solution, name) for name in (*NUMBERS, "stopped", "seconds")}
    row["policy"] = None if solution.policy is None else policy_texts(solution.policy)
    row["constraints"] = [constraint.worst_case for constraint in constraints]
    return row | {"advice": " ".join(filter(None, map(limit_advice, constraints))) or None}


def _one_frontier(variants: dict[int, Specification], settings: dict[str, Any]) -> Finished[Point]:
    """A policy with memory serves every limit, and only its first memory differs."""
    if not variants:
        return
    first = problem_among(
        instance_of(problem_from(next(iter(variants.values())))), False, Adaptive()
    )
    instances = [first.with_limits_of(variant) for variant in variants.values()]
    request = Request(*(settings[key] for key in ("time_limit", "gap", "absolute_gap", "seed")))
    for place, instance, outcome in zip(
        variants, instances, solve_for_limits(instances, request), strict=True
    ):
        yield place, _point_of(Solution(Result(instance, outcome)))


def _on_one_grid(variants: dict[int, Specification], settings: dict[str, Any]) -> Finished[Point]:
    """The values on a grid of budgets serve every level, and nearly every limit."""
    request = Request(*(settings[key] for key in ("time_limit", "gap", "absolute_gap", "seed")))
    instances = [instance_of(problem_from(variant)) for variant in variants.values()]
    for place, instance, outcome in zip(
        variants, instances, solve_in_turn(instances, request), strict=True
    ):
        yield place, _point_of(Solution(Result(instance, outcome)))


def _solved(stated: Specification, settings: dict[str, Any]) -> Point:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ModelWarning)
            solution = problem_from(stated).solve(**settings)
        row = _point_of(solution)
    except Exception as error:
        return empty_point("error", str(error) if isinstance(error, InputError) else repr(error))
    # A sweep from radius 0 means to include the nominal model.
    messages = (str(found.message) for found in caught if found.category is ModelWarning)
    row["warnings"] = [
        text for text in messages if settings_of(stated.ambiguity).get("radius") != 0
    ]
    return row
