"""Conditions such as `over and not agreed`, on labels or signals. They are parsed, never run."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable
from functools import reduce

import numpy as np

from rgu_opt.support.arrays import Bools
from rgu_opt.support.errors import InputError

MOST_CONDITION_CHARACTERS = 500
_HOW = "Join names with and, or and not, and put one that is not one word in quotes."


def is_condition(node: ast.expr) -> bool:
    return isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)


def parsed_condition(text: str) -> ast.expr | None:
    """Return None unless the text joins something with and, or or not."""
    if len(text) > MOST_CONDITION_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the compiler's advice is about Python
            node = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return node if is_condition(node) else None


def holds(node: ast.expr, marks: Callable[[str], Bools]) -> Bools:
    """Say where the condition holds, given where each name does."""
    match node:
        case ast.Name(id=name) | ast.Constant(value=str() as name):
            return marks(name)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return ~holds(operand, marks)
        case ast.BoolOp(op=op, values=parts):
            join = np.logical_and if isinstance(op, ast.And) else np.logical_or
            return reduce(join, (holds(part, marks) for part in parts))
    raise InputError(f"a condition has something that is no name of a label or signal. {_HOW}")


def condition_text(node: ast.expr) -> str:
    """Check a condition that was parsed as part of a longer text, and write it in one spelling."""
    if (node.end_col_offset or 0) - node.col_offset <= MOST_CONDITION_CHARACTERS:
        names_in(node)
        if len(text := ast.unparse(node)) <= MOST_CONDITION_CHARACTERS:
            return text
    raise InputError(
        f"the condition is over {MOST_CONDITION_CHARACTERS} characters. Give the event a signal "
        "of its own."
    )


def names_in(node: ast.expr) -> list[str]:
    names: list[str] = []

    def noted(name: str) -> Bools:
        names.append(name)
        return np.zeros(1, dtype=bool)

    holds(node, noted)
    return names
