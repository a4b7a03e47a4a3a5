"""Formulas in the cells of a table. They are parsed into the objects that Python users build."""

from __future__ import annotations

import ast
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rgu_opt.formats.columns import LABELS
from rgu_opt.formats.table import Table
from rgu_opt.model.formula import Formula, Parameter, nominal_of, numbers_or_formulas
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, located, suggestion, warn

MOST_CHARACTERS = 2000

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt}
_FORM = "Write numbers and parameters, with + - * / ^, exp(), log() and sqrt()"
_PASTED = str.maketrans({"\u2212": "-", "\u00d7": "*", "^": "**"})


def named_parameters(given: Any) -> dict[str, Parameter]:
    """Read parameters from their objects, or from ranges by name, as a model file has them."""
    if isinstance(given, Mapping):
        given = [_parameter(str(name), settings) for name, settings in given.items()]
    listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(parameter, Parameter) for parameter in listed):
        raise InputError('parameters must list Parameters, or map names to ranges: {"a": [1, 2]}.')
    named = dict[str, Parameter]()
    for parameter in listed:
        if named.setdefault(parameter.name, parameter) is not parameter:
            raise InputError(
                f"two parameters are named {parameter.name!r}. Give each its own name."
            )
        if (
            not parameter.name.isidentifier()
            or keyword.iskeyword(parameter.name)
            or parameter.name in _FUNCTIONS
        ):
            raise InputError(
                f"a formula cannot name the parameter {parameter.name!r}. Use one plain word, such "
                "as rate_1."
            )
    return named


def _parameter(name: str, given: Any) -> Parameter:
    if isinstance(given, Parameter):
        return given
    if isinstance(given, list | tuple) and len(given) == 2:
        return Parameter(name, *given)
    if isinstance(given, Mapping) and {"low", "high"} <= given.keys() <= {
        "low",
        "high",
        "nominal",
        "prior",
    }:
        return Parameter(name, **{**given, "prior": _prior(name, given.get("prior"))})
    raise InputError(
        f"the parameter {name!r} cannot be {given!r:.60}. Write {name} = [4.5, 5.5], or "
        f"{name} = {{ low = 4.5, high = 5.5, nominal = 5 }}."
    )


def _prior(name: str, given: Any) -> Any:
    """As text, it is a continuous law of scipy with its numbers, such as norm(5, 0.2)."""
    if not isinstance(given, str):
        return given
    from scipy import stats

    found = re.fullmatch(r"\s*(\w+)\s*\(([-+.,\deE ]*)\)\s*", given)
    try:
        if found and isinstance(law := getattr(stats, found[1], None), stats.rv_continuous):
            return law(*map(float, found[2].split(",")))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f'the prior of {name!r} is {given[:60]!r}. Name a law of scipy, as in "norm(5, 0.2)".'
    )


def parse_formula(text: str, parameters: Mapping[str, Parameter]) -> Any:
    """Read a cell such as `2 * arrive`. It is never run."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"the formula is over {MOST_CHARACTERS:,} characters. Shorten it.")
    try:
        with warnings.catch_warnings(), np.errstate(all="raise"):
            warnings.simplefilter("ignore")
            value = _value(
                ast.parse(text.translate(_PASTED).strip(" ='"), mode="eval").body, parameters
            )
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"cannot read {text[:60]!r}. {_FORM}.") from None
    except ArithmeticError:
        value = np.nan
    if not np.isfinite(nominal_of(value)):
        raise InputError(f"{text[:60]!r} has no value. Correct it.")
    return value


def _value(node: ast.expr, parameters: Mapping[str, Parameter]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return np.float64(value)
        case ast.Name(id=name):
            if name not in parameters:
                raise InputError(f"unknown parameter {name!r}. {suggestion(name, parameters)}")
            return parameters[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _value(operand, parameters) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=kind, right=right) if type(kind) in _OPERATORS:
            first, second = (_value(node, parameters) for node in (left, right))
            return _OPERATORS[type(kind)](
                first if isinstance(first, Formula) else np.float64(first), second
            )
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_value(argument, parameters))
    raise SyntaxError


def _with_points(formula: str, table: Table) -> str:
    """Semicolons between cells come with decimal commas. A point there may group thousands."""
    if table.separator != ";":
        return formula
    if grouped := re.search(r"(?<![\w.,])[1-9]\d{0,2}\.\d{3}(?![\deE])", formula):
        raise InputError(
            f"the '.' in {grouped[0]!r} is ambiguous. Use no thousands separator. If it is a "
            "decimal mark, add a 0 at the end."
        )
    return re.sub(r"(?<=\d),(?=\d)", ".", formula)


def with_nominal_cells(
    table: Table, parameters: Mapping[str, Parameter]
) -> tuple[Table, dict[str, Any], dict[str, str]]:
    """Put each formula's nominal value in its cell.

    Also returns those columns with their formulas, and the fault of each that cannot be read.

    A column in which no cell names a parameter stays as it is.
    """
    columns, faults, names = {}, {}, "|".join(map(re.escape, parameters))
    for column in table.frame.columns.difference(LABELS, sort=False) if parameters else ():
        if pd.api.types.is_numeric_dtype(table.frame[column]):
            continue
        codes, texts = pd.factorize(np.array(table.texts(column), dtype=object))
        if not any(re.search(rf"\b({names})\b", text) for text in texts):
            continue
        numbers, first, values = (
            table.numbers_or_nan(column),
            np.unique(codes, return_index=True)[1],
            [],
        )
        try:
            for text, line in zip(texts, first.tolist(), strict=True):
                with located(f"{table.where(line)}: {table.shown(column)}"):
                    if text and np.isnan(numbers[line]):
                        values.append(parse_formula(_with_points(text, table), parameters))
                    else:
                        values.append(numbers[line])
        except InputError as error:
            if column == "probability":
                raise
            faults[column] = str(error)  # it may hold notes, which no goal uses
            continue
        columns[column] = numbers_or_formulas(values)[codes]
        table = table.with_column(
            column, np.array(list(map(nominal_of, values)), dtype=float)[codes]
        )
    return table, columns, faults


def warn_of_unused(parameters: Mapping[str, Parameter], used: Iterable[Parameter]) -> None:
    """A parameter that no cell names is likely a slip."""
    if unused := sorted(parameters.keys() - {parameter.name for parameter in used}):
        warn(
            f"no cell uses the parameter {listing(unused)}. Write it into a formula, or remove it."
        )
