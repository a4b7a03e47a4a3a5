"""The commands sweep, simulate and report."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rgu_opt.cli import options
from rgu_opt.cli.console import EXIT_CODES, show
from rgu_opt.cli.options import Source
from rgu_opt.support.errors import InputError
from rgu_opt.support.files import check_ours, opens_with

PolicyFile = Annotated[
    Path | None, typer.Option(help="A table: state, action and maybe probability.")
]
TableOut = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", help="Write the table as CSV.")
]


def _values(text: str) -> list[Any]:
    import numpy as np

    from rgu_opt.studies.sweeping import MOST_POINTS

    try:
        if ":" not in text:
            return [float(part) for part in text.split(",")]
        first, last, count = text.split(":")
        return [
            float(f"{x:.12g}")
            for x in np.linspace(float(first), float(last), min(int(count), MOST_POINTS + 1))
        ]
    except ValueError:
        raise InputError(
            f"--values cannot be {text!r}. Write 0.1,0.2,0.4 or first:last:count."
        ) from None


def sweep(
    source: Source,
    over: Annotated[
        str, typer.Option(help="radius, limit, discount, horizon or level.")
    ] = "radius",
    values: Annotated[str | None, typer.Option(help="0.1,0.2,0.4 or first:last:count.")] = None,
    constraint: Annotated[
        str | None, typer.Option(help="Whose limit: a name, or a position from 0.")
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(help="Instead, find the radius at which this policy breaks each constraint."),
    ] = None,
    held_out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Add each policy's level on a log, or on a column of draws."
        ),
    ] = None,
    out: TableOut = None,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Keep finished points here, and resume from them. Default: beside --out.",
        ),
    ] = None,
    jobs: Annotated[int | None, typer.Option(help="Processes. Default: one per core.")] = None,
    cluster: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
    time_limit: options.TimeLimit = 60.0,
    gap: options.Gap = 1e-4,
    absolute_gap: options.AbsoluteGap = 1e-9,
    method: options.MethodName = "auto",
    deterministic: options.Deterministic = False,
    seed: options.Seed = 0,
    quiet: options.Quiet = False,
) -> None:
    """Solve at each value of the radius, a limit, the discount or the horizon."""
    from rgu_opt.formats.saving import save_table
    from rgu_opt.studies import breaking, sweeping

    problem = source.load(outputs=[out], inputs=[policy, held_out])
    if (values is None) == (policy is None):
        raise InputError("give either --values, or a --policy whose breaking radius to find.")
    if values is None:
        frame = breaking.breaking_radius(problem, policy, time_limit=time_limit, gap=gap)
    else:
        frame = sweeping.sweep(
            problem,
            over,
            _values(values),
            constraint=constraint,
            held_out=held_out,
            save=save or (out and out.with_name(f"{out.name}.points")),
            jobs=jobs,
            cluster=cluster,
            time_limit=time_limit,
            gap=gap,
            absolute_gap=absolute_gap,
            method=method,
            deterministic=deterministic,
            seed=seed,
            progress=not quiet,
        )
    if out is not None:
        save_table(frame, out)
    shown = frame.drop(columns=["policy", "stopped", "seconds", "advice"], errors="ignore").dropna(
        axis=1, how="all"
    )
    show(shown.to_string(index=False, na_rep="-"))
    if "advice" in frame:
        for advice, points in frame.groupby("advice", sort=False)[over]:
            show(f"At {over} {', '.join(f'{point:g}' for point in points)}: {advice}")
    if "status" in frame and frame.status.isin(["error", "unknown"]).any():
        raise typer.Exit(EXIT_CODES["unknown"])


def simulate(
    source: Source,
    policy: PolicyFile = None,
    under: options.Under = "nominal",
    episodes: Annotated[int, typer.Option(help="How many to run.")] = 10_000,
    horizon: Annotated[
        int | None, typer.Option(help="Steps per episode. Default: the horizon, or 1,000 or more.")
    ] = None,
    out: TableOut = None,
    time_limit: options.TimeLimit = 60.0,
    seed: options.Seed = 0,
) -> None:
    """Run a policy, or else the best one: the spread of outcomes, and plain frequencies."""
    from rgu_opt.formats.model_file import is_bare_table
    from rgu_opt.formats.saving import save_table
    from rgu_opt.studies.simulation import steps as simulation

    if horizon is not None and is_bare_table(source.path) and "discount" not in source.overrides:
        source.overrides["horizon"] = horizon  # it is all that says how payments add up
    problem = source.load(outputs=[out], inputs=[policy])
    solution = (
        problem.solve(time_limit=time_limit)
        if policy is None
        else problem.evaluate(policy, time_limit=time_limit)
    )
    found = simulation.simulate(
        solution, under=under, episodes=episodes, horizon=horizon, seed=seed
    )
    if out is not None:
        save_table(found.totals, out)
    show(found)


def report(
    source: Source,
    out: Annotated[Path | None, typer.Option(help="The page. Default: report.html.")] = None,
    today: Annotated[
        Path | None,
        typer.Option("--today", "--policy", help="The policy now in use, to compare with."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Another policy to show. May be repeated."),
    ] = None,
    measure: options.Measures = None,
    title: Annotated[str, typer.Option(help="The page's heading.")] = "Decision report",
    frontier: Annotated[bool, typer.Option(help="Also solve at other limits or radii.")] = True,
    deterministic: options.Deterministic = False,
    time_limit: options.TimeLimit = 60.0,
    gap: options.Gap = 1e-4,
    absolute_gap: options.AbsoluteGap = 1e-9,
) -> None:
    """Write one HTML page: the decision, its guarantee, the worst case and the frontier."""
    from rgu_opt.api.solution import result_of
    from rgu_opt.results.summary import headline
    from rgu_opt.studies import reporting
    from rgu_opt.studies.page import OPENING

    if out is None:
        out = Path("report.html")
        check_ours(out, partial(opens_with, out, OPENING), "Move it, or name the page with --out.")
    others = options.named_policies(compare or ())
    solution = reporting.report(
        source.load(outputs=[out], inputs=[today, *others.values()]),
        out,
        today=today,
        compare=others,
        measures=measure or (),
        frontier=frontier,
        title=title,
        time_limit=time_limit,
        gap=gap,
        absolute_gap=absolute_gap,
        deterministic=deterministic,
    )
    show(headline(result_of(solution)))
    print(f"Wrote {out}.", file=sys.stderr)
    raise typer.Exit(EXIT_CODES[solution.status])
