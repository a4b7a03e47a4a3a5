"""What users write: weighted sums of terms, with the rules that keep them convex."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from rgu_opt.model.checks import number
from rgu_opt.support.errors import InputError
from rgu_opt.terms.function import Function
from rgu_opt.terms.scalar import absolute_value

Curvature = Literal["constant", "linear", "convex", "concave", "neither convex nor concave"]

# What a term is of. A term that is made of others has none.
Measure = Literal["total", "mean", "chance", "policy entropy", "distribution", "tail", None]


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
    measure: Measure = None  # of a total, a mean or a chance, the first argument is the signal
    discount: float | None = None  # a total's own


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
        if isinstance(other, Ratio):
            return NotImplemented
        other = as_expression(other)
        return Expression(self._parts + other._parts, self._constant + other._constant)

    def __radd__(self, other: float) -> Expression:
        return self + other

    def __neg__(self) -> Expression:
        return self * -1

    def __pos__(self) -> Expression:
        return self

    def __sub__(self, other: Expression | float) -> Expression:
        return self + (-other if isinstance(other, Ratio) else -as_expression(other))

    def __rsub__(self, other: float) -> Expression:
        return -self + other

    def __mul__(self, other: Expression | float) -> Expression:
        if isinstance(other, Ratio):
            return NotImplemented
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

    def __truediv__(self, other: Expression | float) -> Any:
        other = as_expression(other)
        if other._parts and self._affine and other._affine:
            return Ratio(self, other)
        if other._parts or other._constant == 0:
            raise InputError(
                f"cannot divide by {other}. Divide by a number other than 0; or, in a constraint, "
                "one linear term by another."
            )
        return self * (1 / other._constant)

    def __rtruediv__(self, other: float) -> Any:
        return as_expression(other) / self

    def __pow__(self, exponent: float) -> NoReturn:
        raise InputError("powers are not supported. For a square, write square(...).")

    def __abs__(self) -> Expression:
        return absolute(self)

    def __le__(self, other: Expression | float) -> Constraint:
        if isinstance(other, Ratio):
            return NotImplemented
        return Constraint.between(self, as_expression(other), 1)

    def __ge__(self, other: Expression | float) -> Constraint:
        if isinstance(other, Ratio):
            return NotImplemented
        return Constraint.between(self, as_expression(other), -1)

    def __lt__(self, other: Expression | float) -> Constraint:
        return replace(Constraint.between(self, as_expression(other), 1), is_strict=True)

    def __gt__(self, other: Expression | float) -> Constraint:
        return replace(Constraint.between(self, as_expression(other), -1), is_strict=True)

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


@dataclass(frozen=True, eq=False, repr=False)
class Ratio:
    """The ratio of two linear terms.

    It combines with numbers only, and `<=` or `>=` make it a constraint.
    """

    numerator: Expression
    denominator: Expression

    __array_ufunc__ = None

    def _number(self, other: Expression | float) -> float:
        if isinstance(other, Ratio) or (given := as_expression(other))._parts:
            raise InputError(f"the ratio {self} combines with numbers only, not with {other}.")
        return given._constant

    def __add__(self, other: Expression | float) -> Ratio:
        return replace(self, numerator=self.denominator * self._number(other) + self.numerator)

    def __mul__(self, other: Expression | float) -> Ratio:
        return replace(self, numerator=self.numerator * self._number(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Ratio:
        return self * -1

    def __sub__(self, other: Expression | float) -> Ratio:
        return self + -self._number(other)

    def __rsub__(self, other: Expression | float) -> Ratio:
        return -self + other

    def __truediv__(self, other: Expression | float) -> Ratio:
        return replace(self, numerator=self.numerator / self._number(other))

    def __le__(self, other: Expression | float) -> Constraint:
        return Constraint(self.numerator, self._number(other), 1, denominator=self.denominator)

    def __ge__(self, other: Expression | float) -> Constraint:
        return Constraint(self.numerator, self._number(other), -1, denominator=self.denominator)

    def __repr__(self) -> str:
        sides = self.numerator, self.denominator
        alone = (
            len(side._parts) == 1 and side._parts[0][0] == 1 and not side._constant
            for side in sides
        )
        return " / ".join(str(s) if a else f"({s})" for s, a in zip(sides, alone, strict=True))


def atoms_of(expression: Expression) -> Iterator[Atom]:
    """Yield the expression's terms, and those inside them too."""
    for _, atom in expression._parts:
        yield atom
        for argument in atom.arguments:
            if isinstance(argument, Expression):
                yield from atoms_of(argument)


def signed_atoms(expression: Expression) -> Iterator[tuple[float, Atom]]:
    """The atoms, each with the direction in which it moves the expression: 0 if in both."""
    for weight, atom in expression._parts:
        yield weight, atom
        for argument in (
            argument for argument in atom.arguments if isinstance(argument, Expression)
        ):
            even = atom.text.startswith(("abs(", "square("))
            yield from ((0 if even else weight * w, atom) for w, atom in signed_atoms(argument))


def split_by_curvature(expression: Expression) -> tuple[Expression, Expression]:
    """A convex part, and a concave one."""
    concave = tuple((w, atom) for w, atom in expression._parts if w < 0 and not atom.affine)
    rest = tuple((w, atom) for w, atom in expression._parts if w > 0 or atom.affine)
    return Expression(rest, expression._constant), Expression(concave)


def with_atoms(expression: Expression, change: Callable[[Atom], Atom]) -> Expression:
    """Change each of the expression's terms, and those inside them too."""

    def changed(atom: Atom) -> Atom:
        arguments, text = list(atom.arguments), atom.text
        for place, argument in enumerate(arguments):
            if isinstance(argument, Expression):
                arguments[place] = with_atoms(argument, change)
                for old, new in zip(atoms_of(argument), atoms_of(arguments[place]), strict=True):
                    text = text.replace(old.text, new.text)
        return change(replace(atom, arguments=tuple(arguments), text=text))

    return Expression(
        tuple((w, changed(atom)) for w, atom in expression._parts), expression._constant
    )


def signed_argument(name: str, term: Expression) -> Expression:
    """Return the term or its negative, whichever keeps an even function of it convex."""
    for candidate in (term, -term):
        if candidate._affine or (candidate._convex and candidate._non_negative):
            return candidate
    raise InputError(
        f"{name}({term}) is not convex, as its argument is {term.curvature} and may have either "
        f"sign. Give it a linear term, or write {name}(pos(...)) around a convex one."
    )


def absolute(term: Expression | float) -> Expression:
    """The absolute value of a linear term. It is convex."""
    term = as_expression(term)
    if not term._parts:
        return Expression((), abs(term._constant))
    argument = signed_argument("abs", term)
    if not argument._affine:
        return argument
    return Expression.of(Atom(f"abs({term})", absolute_value, (argument,), non_negative=True))


def is_convex(expression: Expression) -> bool:
    """Say whether the rules of composition show the expression to be convex."""
    return expression._convex


def constant_of(expression: Expression) -> float:
    """Return the expression's constant part."""
    return expression._constant


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def as_expression(value: Expression | float) -> Expression:
    """Accept a term or a number as an expression, and refuse anything else."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, Ratio):
        raise InputError(
            f"cannot divide by {value.denominator} here: a ratio can only be limited, as in "
            f"{value} <= 0.1. To optimise it, sweep over that limit."
        )
    if isinstance(value, str):
        raise InputError(f"{value!r} is text, not a term. Write total({value!r}), say.")
    return Expression((), number(value, "what is combined with a term"))


@dataclass(frozen=True, eq=False)
class Constraint:
    """The demand that `sign * expression <= sign * limit` under every kernel in the set."""

    expression: Expression
    limit: float
    sign: int
    name: str = ""
    denominator: Expression | None = None  # it is of the ratio of `expression` to this
    is_strict: bool = False  # True: it can only be the event of a `probability`

    @property
    def subject(self) -> Expression | Ratio:
        divisor = self.denominator
        return self.expression if divisor is None else Ratio(self.expression, divisor)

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
        relation = ("<" if self.sign > 0 else ">") + "=" * (not self.is_strict)
        return f"{self.subject} {relation} {number_text(self.limit)}"

    def __bool__(self) -> NoReturn:
        raise InputError("a constraint has no truth value. Write a <= x <= b as two constraints.")


def weighted_atoms(expression: Expression) -> tuple[tuple[float, Atom], ...]:
    """Return the expression's outermost terms, each with its weight."""
    return expression._parts
