"""The flags that commands share."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from rgu_opt.cli.console import check_output, plain_messages
from rgu_opt.support.errors import InputError

if TYPE_CHECKING:
    from rgu_opt.api.problem import Problem


def _model_option(*names: str, help: str, metavar: str | None = None) -> Any:
    panel = "Model (these override the file)"
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


ModelPath = Annotated[Path, typer.Argument(help="A model file (.toml), or a transition table.")]
Discount = Annotated[float | None, _model_option(help="Above 0, and at most 1.")]
DiscountRate = Annotated[
    float | None, _model_option(help="For a table of rates: the discount per unit of time.")
]
Flows = Annotated[
    str | None, _model_option(help="For rates: signals paid per unit of time.", metavar="FILE")
]
Parameters = Annotated[
    list[str] | None,
    _model_option(
        help="The range of a name in the cells, as in arrive=4.5:5.5. May be repeated.",
        metavar="NAME=LOW:HIGH",
    ),
]
Horizon = Annotated[int | None, _model_option(help="The number of periods.")]
Period = Annotated[str | None, _model_option(help="The column that names each line's period.")]
FinalTable = Annotated[
    str | None, _model_option(help="Signals by state, paid once as a run ends.", metavar="FILE")
]
Initial = Annotated[
    str | None, _model_option(help="The start: uniform, a state, or new=0.7,worn=0.3.")
]
Terminal = Annotated[
    list[str] | None, _model_option(help="A state where the process ends. May be repeated.")
]
Signals = Annotated[str | None, _model_option(help="A table of more signals.", metavar="FILE")]
Fields = Annotated[
    str | None, _model_option(help="A table of what describes each state.", metavar="FILE")
]
Column = Annotated[
    list[str] | None,
    _model_option(
        help="Your name for a column, as in state=before. May be repeated.", metavar="NAME=YOURS"
    ),
]
Ignore = Annotated[list[str] | None, _model_option(help="A column to leave out. May be repeated.")]
Encoding = Annotated[
    str | None, _model_option(help="Of text tables, such as cp1252 or utf-16. Default: UTF-8.")
]
Normalize = Annotated[
    bool | None, _model_option("--normalize", help="Rescale rows that do not sum to 1.")
]
Dialect = Annotated[
    str | None, _model_option(help="Of the transitions: table, prism (as for .tra), drn or bmdp.")
]
Set = Annotated[
    str | None,
    _model_option(
        "--set",
        help="none, l1, l2, linf, kl, likelihood, band, interval, contamination, scenarios, "
        "polyhedron, models or parameters.",
    ),
]
Radius = Annotated[str | None, _model_option(help="A number, or a column's name.")]
Weights = Annotated[
    str | None,
    _model_option(
        help="Of an l1 set: a column's name, or new=1,worn=2 by next state. Of models: a=1,b=2."
    ),
]
Noise = Annotated[str | None, _model_option(help="The column with each line's draw of a noise.")]
Law = Annotated[str | None, _model_option(help="The column that says which law a draw has.")]
Shared = Annotated[
    bool | None, _model_option("--shared", help="One law of the noise holds in all states.")
]
Risk = Annotated[str | None, _model_option(help="Over the models: worst, mean, cvar or regret.")]
Level = Annotated[float | None, _model_option(help="For cvar: the share of worst models, as 0.1.")]
ConstraintRisk = Annotated[
    str | None, _model_option(help="How constraints hold over the models: worst, mean or cvar.")
]
Rows = Annotated[
    str | None, _model_option(help="A table of linear rows on the probabilities.", metavar="FILE")
]
Rectangular = Annotated[
    str | None, _model_option(help="s: a state's actions share the radius. sa: each has its own.")
]
Support = Annotated[str | None, _model_option(help="Where nature may move mass: listed or all.")]
Minimize = Annotated[str | None, _model_option(help='Such as "total(cost)".')]
Maximize = Annotated[str | None, _model_option(help='Such as "total(reward)".')]
SubjectTo = Annotated[
    list[str] | None,
    _model_option(help='Such as "total(downtime) <= 4". May be repeated; replaces all others.'),
]
Tolerance = Annotated[
    float | None, _model_option(help="By how much any constraint may pass its limit.")
]
Nature = Annotated[str | None, _model_option(help="worst, or best if nature helps.")]

Kind = Annotated[str | None, _model_option(help="A class of policies: monotone, tied or adaptive.")]
Adaptive = Annotated[
    bool | None, _model_option("--adaptive", help="Allow policies that remember their budget.")
]
Order = Annotated[str | None, _model_option(help="For monotone: the actions, as wait,start.")]
Increasing = Annotated[str | None, _model_option(help="The fields that the action rises with.")]
Decreasing = Annotated[str | None, _model_option(help="The fields that the action falls with.")]
By = Annotated[str | None, _model_option(help="For tied: the fields that decide, as age,risk.")]
TimeLimit = Annotated[float, typer.Option(help="Seconds. The best answer so far then comes back.")]
OpenTimeLimit = Annotated[
    float | None,
    typer.Option(help="Seconds. Without it: 60, or fewer if the gap stops falling. Or inf."),
]
Gap = Annotated[float, typer.Option(help="The relative gap that is good enough.")]
AbsoluteGap = Annotated[
    float, typer.Option(help="The gap in the objective's own units that is good enough too.")
]
Seed = Annotated[int, typer.Option(help="For random starts.")]
Json = Annotated[
    str | None, typer.Option("--json", metavar="FILE|-", help="Write the full result as JSON.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print no progress.")]

Measures = Annotated[
    list[str] | None,
    typer.Option(
        "--measure", metavar="TERM", help='Also show this, such as "total(cost)". May be repeated.'
    ),
]
OccupancyOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the time in each state and action.")
]
ValuesOut = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Write the objective's value by state, and after each action."
    ),
]
ByModelOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write each goal's level in each model.")
]
HeldOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of other models, for --by-model.")
]
Under = Annotated[str, typer.Option(help="The kernel: nominal, worst, or a constraint's name.")]

MethodName = Annotated[
    str,
    typer.Option(
        help="auto, dynamic-programming, convex, global, local, vertex-descent, descent-ascent "
        "or pyomo."
    ),
]
MethodOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="A setting of the method. May be repeated."),
]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="Allow only policies that never randomise.")
]

_MODEL_FLAGS = {
    "discount": Discount,
    "discount_rate": DiscountRate,
    "flows": Flows,
    "parameter": Parameters,
    "horizon": Horizon,
    "period": Period,
    "noise": Noise,
    "law": Law,
    "final": FinalTable,
    "initial": Initial,
    "terminal": Terminal,
    "signals": Signals,
    "fields": Fields,
    "column": Column,
    "ignore": Ignore,
    "encoding": Encoding,
    "normalize": Normalize,
    "dialect": Dialect,
    "set": Set,
    "radius": Radius,
    "weights": Weights,
    "rows": Rows,
    "rectangular": Rectangular,
    "support": Support,
    "shared": Shared,
    "risk": Risk,
    "level": Level,
    "constraint_risk": ConstraintRisk,
    "minimize": Minimize,
    "maximize": Maximize,
    "subject_to": SubjectTo,
    "tolerance": Tolerance,
    "nature": Nature,
    "kind": Kind,
    "adaptive": Adaptive,
    "order": Order,
    "increasing": Increasing,
    "decreasing": Decreasing,
    "by": By,
}


class Source(NamedTuple):
    """The file that a command is given, and the flags that override its keys."""

    path: Path
    overrides: dict[str, Any]

    def load(self, outputs: Sequence[Any] = (), inputs: Sequence[Any] = ()) -> "Problem":
        from rgu_opt.api.loading import load
        from rgu_opt.api.problem import origin_of

        problem = load(self.path, **self.overrides)
        read = [self.path, *inputs, *origin_of(problem).files]
        for place, output in enumerate(outputs):
            check_output(output, *read, *outputs[:place])
        return problem


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the model's path and flags, which reach it as its first argument."""
    keyword, (_, *declared) = Parameter.KEYWORD_ONLY, signature(command).parameters.values()
    # A command's own flag of the same name keeps its meaning.
    shared = {n: a for n, a in _MODEL_FLAGS.items() if n not in signature(command).parameters}

    @functools.wraps(command)
    def wrapped(model: Path, **given: Any) -> None:
        with plain_messages():
            flags = {name: given.pop(name) for name in shared}
            command(Source(model, overrides(flags)), **given)

    parameters = [Parameter("model", keyword, annotation=ModelPath)]
    parameters += [parameter.replace(kind=keyword) for parameter in declared]
    parameters += [Parameter(n, keyword, default=None, annotation=a) for n, a in shared.items()]
    wrapped.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


def pairs(texts: Iterable[str], flag: str, example: str) -> dict[str, str]:
    """Read a flag's `NAME=VALUE` arguments."""
    split = [text.rpartition("=") for text in texts]
    found = {key.strip(): value.strip() for key, sign, value in split if sign}
    if len(found) < len(split):
        raise InputError(f"{flag} takes pairs with distinct names. Write, say, {example}.")
    return found


def named_policies(texts: Iterable[str]) -> dict[str, str]:
    """Read arguments of the form NAME=FILE. A file by itself is named by its stem."""
    split = [text.partition("=")[::2] if "=" in text else (Path(text).stem, text) for text in texts]
    if len(dict(split)) < len(split):
        raise InputError("two policies have one name. Name each, as in today=today.csv.")
    return dict(split)


def method_of(name: str, settings: list[str] | None) -> Any:
    """Return the method of `--method`, with the settings of `--option`."""
    from rgu_opt.solvers.registry import configured

    if not settings:
        return name
    if name == "auto":
        raise InputError("--option sets a method's settings. Name the method with --method.")
    given = pairs(settings, "--option", "--option iterations=200")
    return configured(
        name, {key.replace("-", "_"): _setting(value) for key, value in given.items()}
    )


def _setting(text: str) -> Any:
    value = {"true": True, "false": False, "none": None}.get(text.lower(), number_or_text(text))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def overrides(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The model flags that were given, as the values of a model file."""
    given = {key: value for key, value in flags.items() if value not in (None, (), [])}
    if given.pop("adaptive", False) and given.setdefault("kind", "adaptive") != "adaptive":
        raise InputError("--adaptive is a class of its own. Drop it, or --kind.")
    if "column" in given:
        given["columns"] = pairs(given.pop("column"), "--column", "--column state=before")
    if "parameter" in given:
        ranges = pairs(given.pop("parameter"), "--parameter", "--parameter arrive=4.5:5.5")
        given["parameters"] = {
            name: list(map(number_or_text, text.split(":"))) for name, text in ranges.items()
        }
    for key in given.keys() & {"order", "increasing", "decreasing", "by"}:
        given[key] = [name.strip() for name in given[key].split(",") if name.strip()]
    if "radius" in given:
        given["radius"] = number_or_text(given["radius"])
    for key, example in ("initial", "new=0.7,worn=0.3"), ("weights", "new=1,worn=2"):
        if "=" in given.get(key, ""):
            by_state = pairs(given[key].split(","), f"--{key}", example)
            given[key] = {state: number_or_text(text) for state, text in by_state.items()}
    return given


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
