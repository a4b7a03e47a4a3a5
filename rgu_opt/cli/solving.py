"""The commands solve, evaluate, compare, verify and export."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rgu_opt.cli import options
from rgu_opt.cli.console import finish, plain_messages, show
from rgu_opt.cli.options import Source
from rgu_opt.support.errors import InputError, located, warn

PolicyOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the policy as a table.")
]


def solve(
    source: Source,
    time_limit: options.OpenTimeLimit = None,
    gap: options.Gap = 1e-4,
    absolute_gap: options.AbsoluteGap = 1e-9,
    method: options.MethodName = "auto",
    option: options.MethodOptions = None,
    deterministic: options.Deterministic = False,
    start: Annotated[Path | None, typer.Option(help="A policy table to start from.")] = None,
    seed: options.Seed = 0,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the stages that would run, and solve nothing.")
    ] = False,
    json: options.Json = None,
    save_policy: PolicyOut = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the iterations as a table.")
    ] = None,
    measure: options.Measures = None,
    occupancy: options.OccupancyOut = None,
    under: options.Under = "nominal",
    values: options.ValuesOut = None,
    by_model: options.ByModelOut = None,
    held_out: options.HeldOut = None,
    quiet: options.Quiet = False,
) -> None:
    """Find a policy, its worst case, and how far from optimal it can be."""
    from rgu_opt.formats.saving import save_table

    problem = source.load(
        outputs=[json, save_policy, history, occupancy, values, by_model], inputs=[start, held_out]
    )
    measures, models = _parsed(measure), _models_to_test(source, problem, by_model, held_out)
    chosen = options.method_of(method, option)
    if plan:
        if any(
            path is not None for path in (json, save_policy, history, occupancy, values, by_model)
        ):
            raise InputError("--plan solves nothing, so it writes no result. Drop one of the two.")
        show(problem.plan(method=chosen, deterministic=deterministic))
        return
    solution = problem.solve(
        time_limit="auto" if time_limit is None else time_limit,
        gap=gap,
        absolute_gap=absolute_gap,
        method=chosen,
        start=start,
        deterministic=deterministic,
        seed=seed,
        progress=not quiet,
    )
    if history is not None:
        save_table(solution.history, history)
    if save_policy is not None and solution.policy is not None:
        if hasattr(solution.policy, "updates"):
            warn("the table has the actions only. For the whole policy, give --json to evaluate.")
        save_table(solution.policy.to_frame(), save_policy)
    finish(
        solution,
        json,
        partial(_follow_up, solution, measures, occupancy, under, values, by_model, models),
    )


def evaluate(
    source: Source,
    policy: Annotated[Path, typer.Option(help="A table: state, action and maybe probability.")],
    certify: Annotated[
        bool,
        typer.Option(
            "--certify", help="Also bound how far from optimal it is, and look for a better one."
        ),
    ] = False,
    deterministic: options.Deterministic = False,
    time_limit: options.TimeLimit = 60.0,
    gap: options.Gap = 1e-4,
    absolute_gap: options.AbsoluteGap = 1e-9,
    seed: options.Seed = 0,
    json: options.Json = None,
    measure: options.Measures = None,
    occupancy: options.OccupancyOut = None,
    under: options.Under = "nominal",
    values: options.ValuesOut = None,
    by_model: options.ByModelOut = None,
    held_out: options.HeldOut = None,
    quiet: options.Quiet = False,
) -> None:
    """Score a given policy: its worst case, and whether it meets the constraints."""
    problem = source.load(outputs=[json, occupancy, values, by_model], inputs=[policy, held_out])
    measures, models = _parsed(measure), _models_to_test(source, problem, by_model, held_out)
    if deterministic and not certify:
        raise InputError("--deterministic says what to compare the policy with. Add --certify.")
    score = partial(problem.certify, deterministic=deterministic) if certify else problem.evaluate
    solution = score(
        policy,
        time_limit=time_limit,
        gap=gap,
        absolute_gap=absolute_gap,
        seed=seed,
        progress=not quiet,
    )
    finish(
        solution,
        json,
        partial(_follow_up, solution, measures, occupancy, under, values, by_model, models),
    )


def _parsed(measures: list[str] | None) -> list[Any]:
    from rgu_opt.formats.expressions import parse_measure

    return list(map(parse_measure, measures or ()))


def _models_to_test(source: Source, problem: Any, out: Path | None, held_out: Path | None) -> Any:
    """They are read before the solve, so that a fault in them loses nothing."""
    from rgu_opt.api.loading import load
    from rgu_opt.api.mdp import model_of
    from rgu_opt.formats.model_file import without_set

    if held_out is not None and out is None:
        raise InputError("--held-out says which models to test on. Add --by-model FILE.")
    if held_out is not None:
        return load(
            source.path, **without_set(source.overrides) | {"transitions": str(held_out)}
        ).mdp
    if out is not None and model_of(problem.mdp).by_period[0].scenarios is None:
        raise InputError("--by-model needs a column 'scenario' in the table, or --held-out FILE.")
    return None


def _follow_up(
    solution: Any,
    measures: list[Any],
    occupancy: Path | None,
    under: str,
    values: Path | None,
    by_model: Path | None,
    models: Any,
) -> list[str]:
    from rgu_opt.formats.saving import save_table

    if solution.policy is None:
        return []
    if occupancy is not None:
        save_table(solution.occupancy(under), occupancy)
    if values is not None:
        table = solution.action_values().add_prefix("after ")
        table.insert(0, "value", solution.values())
        save_table(table.reset_index(), values)
    if by_model is not None:
        save_table(solution.by_model(models).reset_index(), by_model)
    return [str(solution.measure(measure)) for measure in measures]


def compare(
    source: Source,
    policy: Annotated[
        list[str],
        typer.Option(metavar="NAME=FILE", help="A policy. Increments are over the first."),
    ],
    best: Annotated[
        bool, typer.Option("--best", help="Also solve, and show the best one.")
    ] = False,
    measure: options.Measures = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table as CSV.")
    ] = None,
    time_limit: options.TimeLimit = 60.0,
) -> None:
    """Policies side by side: their levels, increments, and cost per unit gained."""
    from rgu_opt.formats.saving import save_table

    policies: dict[str, Any] = options.named_policies(policy)
    problem, seconds = (
        source.load(outputs=[out], inputs=list(policies.values())),
        time_limit / (1 + best),
    )
    if best and (found := problem.solve(time_limit=seconds).policy) is not None:
        policies["best found"] = found
    frame = problem.compare(policies, measure or (), time_limit=seconds)
    if out is not None:
        save_table(frame.reset_index(), out)
    show(frame.T.to_string(na_rep="-", float_format="{:.7g}".format))


def verify(
    model: options.ModelPath,
    result: Annotated[Path, typer.Argument(help="The file that --json wrote.")],
    exact: Annotated[bool, typer.Option("--exact", help="Use rational arithmetic.")] = False,
) -> None:
    """Recheck a result's proofs, with no solver. The flags that it records are applied again."""
    with plain_messages():
        from rgu_opt.api.loading import load
        from rgu_opt.api.problem import checked_against
        from rgu_opt.formats.model_file import is_bare_table
        from rgu_opt.formats.results import read_result, recorded_overrides

        data = read_result(result)
        with located(str(result)):
            overrides = recorded_overrides(data)
        if is_bare_table(model) and not overrides:
            raise InputError(
                f"{result} was not solved from a bare table. Give its model file. For a model that "
                "was built in Python, call verify(problem, result) there."
            )
        if overrides:
            show(f"The result is of the model with these settings changed: {overrides}")
        problem = load(model, **overrides)
        with located(str(result)):
            found = checked_against(problem, data, exact, None)
        show(found)
        raise typer.Exit(0 if found else 1 if found.failed else 3)


def export(
    source: Source,
    file: Annotated[Path, typer.Argument(help="The file to write: .lp or .nl.")],
    deterministic: options.Deterministic = False,
) -> None:
    """Write the exact, non-convex model for another solver."""
    from rgu_opt.formats.algebraic import write_algebraic

    write_algebraic(source.load(outputs=[file]).to_pyomo(deterministic=deterministic), file)
    print(f"Wrote {file}.", file=sys.stderr)
