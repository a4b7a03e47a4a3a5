"""Expressions from text. They are parsed into the objects that Python users build, never run."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from rgu_opt.model.conditions import condition_text, is_condition
from rgu_opt.support.errors import InputError, located, suggestion
from rgu_opt.terms.expression import Constraint, Expression, Ratio, as_expression, constant_of
from rgu_opt.terms.registry import TERMS

MOST_CHARACTERS = 20_000
MOST_DEPTH = 30

_OPERATORS: dict[type, Callable[[Any, Any], Expression]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_RELATIONS: dict[type, Callable[[Any, Any], Constraint]] = {
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
}
_STRICT = "strict inequalities are not supported as constraints. Write <= or >=."
_USUAL_NAMES = {
    "CVaR": "cvar",
    "VaR": "quantile",
    "max": "maximum",
    "min": "minimum",
    "sum": "total",
    "chance": "probability",
    "entropy": "state_entropy",
}
_PASTED = {"\u2264": "<=", "\u2265": ">=", "\u2212": "-", "\u2013": "-", "\u00d7": "*"}
_PIECES = re.compile(
    r"""(?P<quoted>"[^"]*"|'[^']*')|(?P<comment>\#.*)|\(\s*(?P<column>[^\W\d]\w*)\s*\)|[^!-~]"""
)


def parse_expression(text: str) -> Expression:
    """Read an objective such as `total(cost) - state_entropy()`."""
    with located(_quoted(text)):
        return as_expression(_expression(_tree(text), 0))


def parse_constraint(text: str) -> Constraint:
    with located(_quoted(text)):
        node = _tree(text)
        if not isinstance(node, ast.Compare):
            raise InputError("a constraint needs <= or >=, as in total(cost) <= 4.")
        return _not_strict(_inequality(node, 0))


def _inequality(node: ast.Compare, depth: int) -> Constraint:
    if len(node.ops) > 1 or type(node.ops[0]) not in _RELATIONS:
        raise InputError(
            "a constraint has exactly one <= or >=. Write a range, or an equality, as two."
        )
    left, right = _expression(node.left, depth), _expression(node.comparators[0], depth)
    if isinstance(node.ops[0], ast.Lt | ast.Gt) and Ratio in (type(left), type(right)):
        raise InputError(_STRICT)
    return _RELATIONS[type(node.ops[0])](left, right)


def _not_strict(constraint: Constraint) -> Constraint:
    if constraint.is_strict:
        raise InputError(_STRICT)
    return constraint


def constraint_list(given: Any) -> list[Constraint]:
    """List constraints that are given alone, together or by name. Each may be text."""
    if isinstance(given, Mapping):
        return [_constraint(item).named(name) for name, item in given.items()]
    several = hasattr(given, "__iter__") and not isinstance(given, str)
    return [_constraint(item) for item in (given if several else [given])]


def parse_measure(given: Any) -> Expression | Ratio:
    """An expression or a ratio, which may be text."""
    if not isinstance(given, str):
        return given if isinstance(given, Ratio) else as_expression(given)
    with located(_quoted(given)):
        return _expression(_tree(given), 0)


def _constraint(item: object) -> Constraint:
    if isinstance(item, str):
        return parse_constraint(item)
    if not isinstance(item, Constraint):
        raise InputError(
            f"{item!r} is no constraint. Write, say, total('downtime') <= 4; an equality is two."
        )
    return _not_strict(item)


def _quoted(text: str) -> str:
    return f"in {text if len(text) <= 80 else text[:77] + '...'!r}"


def _tree(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"the text is over {MOST_CHARACTERS:,} characters. Combine columns instead."
        )
    if not (plain := _PIECES.sub(_as_python, text).strip()):
        raise InputError("the text is empty. Write, say, total(cost).")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the compiler's advice is about Python
            node = ast.parse(plain, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "too long or too deep"
        raise InputError(
            f"cannot be read ({reason}). Write, say, total(cost) + 2 * total('repair time'): "
            "a column whose name is not one word goes in straight quotes. Compare with <= or >=."
        ) from None
    if isinstance(node, ast.Tuple):
        raise InputError(
            "a comma is out of place. Write numbers as 1234.5, and give each constraint by itself."
        )
    return node


def _as_python(piece: re.Match[str]) -> str:
    if piece["column"]:  # unquoted, `yield` would be a keyword
        return f"({piece['column']!r})"
    return " " if piece["comment"] or piece[0].isspace() else _PASTED.get(piece[0], piece[0])


def _expression(node: ast.expr, depth: int) -> Expression:
    if depth > MOST_DEPTH:
        raise InputError(f"it is nested over {MOST_DEPTH} deep. Flatten it.")
    # A long sum leans left, and is walked without recursion.
    steps = []
    while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        steps.append((_OPERATORS[type(node.op)], node.right))
        node = node.left
    result = _operand(node, depth)
    for apply, right in reversed(steps):
        result = apply(result, _expression(right, depth + 1))
    return result


def _operand(node: ast.expr, depth: int) -> Expression:
    match node:
        case ast.Constant(value=int() | float() as value):
            return as_expression(value)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _expression(operand, depth + 1) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
            return _call(name, arguments, keywords, depth)
        case ast.Name(id=name) | ast.Constant(value=str() as name) if name in TERMS:
            raise InputError(f"{name} needs brackets. Write {name}(...).")
        case ast.Name(id=name) | ast.Constant(value=str() as name):
            raise InputError(
                f"{name!r} alone is no term. Write total({name!r}) or per_step({name!r})."
            )
        case ast.BinOp(op=ast.Pow() | ast.BitXor()):
            raise InputError("powers are not supported. For a square, write square(...).")
        case ast.Compare():
            raise InputError("a comparison is a constraint. Move it to subject_to.")
    raise InputError(f"only numbers, + - * / and these terms are allowed: {', '.join(TERMS)}.")


def _call(
    name: str, arguments: list[ast.expr], keywords: list[ast.keyword], depth: int
) -> Expression:
    if name not in TERMS:
        hint = suggestion(_USUAL_NAMES.get(name, name), TERMS)
        raise InputError(f"unknown term {name!r}. {hint}")
    build, takes, known = TERMS[name]
    settings: dict[str, Any] = {}
    for keyword in keywords:
        if keyword.arg not in known or keyword.arg in settings:
            only = f" but one {' and one '.join(known)}" if known else ""
            raise InputError(f"{name}() takes no argument by name{only}. Remove {keyword.arg}=.")
        if keyword.arg == "over" and isinstance(keyword.value, ast.Constant):
            settings["over"] = keyword.value.value
            continue
        value = as_expression(_expression(keyword.value, depth + 1))
        if value.curvature != "constant":
            raise InputError(f"{keyword.arg} must be a number, as in {keyword.arg}=0.97.")
        settings[keyword.arg] = constant_of(value)
    count = 2 - len(settings) if takes == "a total and a number" else takes != "nothing"
    if takes != "terms" and len(arguments) != count:
        raise InputError(f"{name}() takes {takes}, but is given {len(arguments)}.")
    if takes != "one column":
        return build(*(_expression(argument, depth + 1) for argument in arguments), **settings)
    match arguments[0]:
        case ast.Compare() as event if name == "probability":
            return build(_inequality(event, depth + 1))
        case ast.Name(id=column) | ast.Constant(value=str() as column):
            return build(column, **settings)
        case event if name == "probability" and is_condition(event):
            return build(condition_text(event))
        case _ if name == "probability":
            raise InputError(
                "probability() takes one column's name, in quotes if it is not one word; names "
                "joined by and, or and not; or an inequality such as total(cost) > 30."
            )
    raise InputError(
        f"{name}() takes one column's name, in quotes if it is not one word. "
        f"Combine columns outside it: {name}(a) + 2 * {name}(b)."
    )
