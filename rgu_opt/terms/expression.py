"""What users write: weighted sums of terms, with the rules that keep them convex."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from rgu_opt.errors import InputError
from rgu_opt.model.checks import number
from rgu_opt.terms.function import Function
from rgu_opt.terms.scalar import absolute_value

Curvature = Literal["constant", "linear", "convex", "concave", "neither convex nor concave"]


@dataclass(frozen=True, eq=False)
class Atom:
    """A convex or affine function, before it meets a model."""

    text: str
    # Given the model and the arguments, of which expressions arrive as functions.
    make: Callable[..., Function]
    arguments: tuple[Any, ...] = ()
    affine: bool = False
    non_negative: bool = False
    negated: bool = False  # `text` names the concave negative of what `make` builds


class Expression:
    """Terms combined by `+ - * /`. `<=` and `>=` give a constraint."""

    __array_ufunc__ = None  # numpy's numbers then defer to the operators below

    def __init__(self, parts: tuple[tuple[float, Atom], ...] = (), constant: float = 0.0) -> None:
        self._parts = tuple((number(w, "a term's weight"), atom) for w, atom in parts if w != 0)
        self._constant = number(constant, "a constant")

    @staticmethod
    def of(atom: Atom) -> Expression:
        return Expression(((-1.0 if atom.negated else 1.0, atom),))

    @property
    def curvature(self) -> Curvature:
        signs = {weight > 0 for weight, atom in self._parts if not atom.affine}
        if len(signs) == 2:
            return "neither convex nor concave"
        if signs:
            return "convex" if True in signs else "concave"
        return "linear" if self._parts else "constant"

    @property
    def _affine(self) -> bool:
        return self.curvature in ("constant", "linear")

    @property
    def _convex(self) -> bool:
        return self._affine or self.curvature == "convex"

    @property
    def _non_negative(self) -> bool:
        return self._constant >= 0 and all(w > 0 and atom.non_negative for w, atom in self._parts)

    def __add__(self, other: Expression | float) -> Expression:
        other = as_expression(other)
        return Expression(self._parts + other._parts, self._constant + other._constant)

    def __radd__(self, other: float) -> Expression:
        return self + other

    def __neg__(self) -> Expression:
        return self * -1

    def __pos__(self) -> Expression:
        return self

    def __sub__(self, other: Expression | float) -> Expression:
        return self + -as_expression(other)

    def __rsub__(self, other: float) -> Expression:
        return -self + other

    def __mul__(self, other: Expression | float) -> Expression:
        other = as_expression(other)
        if self._parts and other._parts:
            raise InputError(
                f"({self}) * ({other}) multiplies two terms, which is not convex. "
                "Multiply by a number, or use square(...)."
            )
        terms, factor = (self, other._constant) if self._parts else (other, self._constant)
        parts = tuple((weight * factor, atom) for weight, atom in terms._parts)
        return Expression(parts, terms._constant * factor)

    def __rmul__(self, other: float) -> Expression:
        return self * other

    def __truediv__(self, other: Expression | float) -> Expression:
        other = as_expression(other)
        if other._parts or other._constant == 0:
            raise InputError(f"cannot divide by {other}. Divide by a number other than 0.")
        return self * (1 / other._constant)

    def __rtruediv__(self, other: float) -> Expression:
        return as_expression(other) / self

    def __pow__(self, exponent: float) -> NoReturn:
        raise InputError("powers are not supported. For a square, write square(...).")

    def __abs__(self) -> Expression:
        return absolute(self)

    def __le__(self, other: Expression | float) -> Constraint:
        return Constraint.between(self, as_expression(other), 1)

    def __ge__(self, other: Expression | float) -> Constraint:
        return Constraint.between(self, as_expression(other), -1)

    def __lt__(self, other: object) -> NoReturn:
        raise InputError("strict inequalities are not supported. Write <= or >=.")

    __gt__ = __lt__

    def __repr__(self) -> str:
        pieces = [(-w if atom.negated else w, atom.text) for w, atom in self._parts]
        if self._constant or not pieces:
            pieces.append((self._constant, ""))
        text = ""
        for weight, term in pieces:
            size = number_text(abs(weight))
            body = size if not term else term if size == "1" else f"{size} * {term}"
            text += f" {'-' if weight < 0 else '+'} {body}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


def signed_argument(name: str, term: Expression) -> Expression:
    """For an even function: the term or its negative, whichever keeps the result convex."""
    for candidate in (term, -term):
        if candidate._affine or (candidate._convex and candidate._non_negative):
            return candidate
    raise InputError(
        f"{name}({term}) is not convex, as its argument is {term.curvature} and may have either "
        f"sign. Give it a linear term, or write {name}(pos(...)) around a convex one."
    )


def absolute(term: Expression | float) -> Expression:
    """Of a linear term. Convex."""
    term = as_expression(term)
    if not term._parts:
        return Expression((), abs(term._constant))
    argument = signed_argument("abs", term)
    if not argument._affine:
        return argument
    return Expression.of(Atom(f"abs({term})", absolute_value, (argument,), non_negative=True))


def is_convex(expression: Expression) -> bool:
    return expression._convex


def constant_of(expression: Expression) -> float:
    return expression._constant


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def as_expression(value: Expression | float) -> Expression:
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        raise InputError(f"{value!r} is text, not a term. Write total({value!r}), say.")
    return Expression((), number(value, "what is combined with a term"))


@dataclass(frozen=True, eq=False)
class Constraint:
    """`sign * expression <= sign * limit`, under every kernel in the set."""

    expression: Expression
    limit: float
    sign: int
    name: str = ""

    @staticmethod
    def between(left: Expression, right: Expression, sign: int) -> Constraint:
        text = f"{left} {'<=' if sign > 0 else '>='} {right}"
        if not left._parts:
            left, right, sign = right, left, -sign
        if right._parts:
            left, right = left - right, Expression()
        if not left._parts:
            raise InputError(f"the constraint {text} has no term. Write, say, total(cost) <= 4.")
        if not (left * sign)._convex:
            raise InputError(
                f"the constraint {text} is not convex, as {left} is {left.curvature}. "
                "Write convex <= number, or concave >= number."
            )
        return Constraint(left, right._constant, sign)

    def named(self, name: str) -> Constraint:
        return replace(self, name=str(name))

    def __repr__(self) -> str:
        return f"{self.expression} {'<=' if self.sign > 0 else '>='} {number_text(self.limit)}"

    def __bool__(self) -> NoReturn:
        raise InputError("a constraint has no truth value. Write a <= x <= b as two constraints.")
