"""Named parameters, and the formulas that arithmetic on them records."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from rgu_opt.model.checks import number
from rgu_opt.support.errors import InputError

# The second argument of POWER is a number.
ADD, MULTIPLY, POWER, EXP, LOG = range(5)
_ALLOWED = "Combine it with + - * / **, np.exp, np.log and np.sqrt only"


class ParameterError(InputError):
    """A parameter is used in a way that no formula can record."""


class Formula:
    """A number that depends on parameters. `nominal` is its value at their nominal ones."""

    __slots__ = "arguments", "example", "nominal", "operation"

    def __init__(self, operation: int, *arguments: Formula | float) -> None:
        self.operation, self.arguments = operation, arguments
        # One of its parameters, for messages.
        self.example: str = next(
            argument.example for argument in arguments if isinstance(argument, Formula)
        )
        try:
            self.nominal: float = _PLAIN[operation](*map(nominal_of, arguments))
        except (ArithmeticError, ValueError):
            raise ParameterError(
                f"a formula in {self.example!r} has no value at the nominal parameters. Keep "
                "divisors away from 0, and the arguments of logarithms and roots above it."
            ) from None

    def __add__(self, other: Any) -> Any:
        if (other := _operand(other)) is None:
            return NotImplemented
        return self if _is(other, 0) else Formula(ADD, self, other)

    def __mul__(self, other: Any) -> Any:
        if (other := _operand(other)) is None:
            return NotImplemented
        return 0.0 if _is(other, 0) else self if _is(other, 1) else Formula(MULTIPLY, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Formula:
        return self * -1.0

    def __pos__(self) -> Formula:
        return self

    def __sub__(self, other: Any) -> Any:
        return NotImplemented if (other := _operand(other)) is None else self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return NotImplemented if (other := _operand(other)) is None else self * other**-1

    def __rtruediv__(self, other: Any) -> Any:
        return self**-1 * other

    def __pow__(self, exponent: Any) -> Any:
        if (exponent := _operand(exponent)) is None:
            return NotImplemented
        if isinstance(exponent, Formula):
            return Formula(EXP, exponent * self.log())
        return 1.0 if exponent == 0 else self if exponent == 1 else Formula(POWER, self, exponent)

    def __rpow__(self, base: Any) -> Any:
        if (base := _operand(base)) is None:
            return NotImplemented
        if not base > 0:
            raise ParameterError(f"{base:g} is raised to a formula. Use a base above 0.")
        return 1.0 if base == 1 else Formula(EXP, self * math.log(base))

    # numpy calls these for an array of objects.
    def exp(self) -> Formula:
        return Formula(EXP, self)

    def log(self) -> Formula:
        return Formula(LOG, self)

    def sqrt(self) -> Formula:
        return self**0.5

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _OF_UFUNC:
            self._refuse(f"np.{ufunc.__name__}")
        boxed = (np.asarray(operand).astype(object) for operand in inputs)
        return np.frompyfunc(_OF_UFUNC[ufunc], len(inputs), 1)(*boxed)

    def _refuse(self, use: str) -> NoReturn:
        raise ParameterError(
            f"the parameter {self.example!r} is used in {use}, whose answer could change within "
            f"its range. {_ALLOWED}."
        )

    def _compared(self, *_: object) -> NoReturn:
        self._refuse("a comparison, such as an if, a max or a min")

    def _converted(self, *_: object) -> NoReturn:
        self._refuse("a function of plain numbers, such as math.exp, abs or int")

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _compared  # type: ignore[assignment]
    __float__ = __int__ = __index__ = __round__ = __abs__ = __floordiv__ = __mod__ = _converted

    def __hash__(self) -> NoReturn:
        raise ParameterError(
            f"the parameter {self.example!r} is part of a state, an action or a draw. It may stand "
            "in rates, chances and signals only."
        )

    def __repr__(self) -> str:
        return f"(a formula in {self.example}, nominally {self.nominal:g})"


class Parameter(Formula):
    """An unknown number from `low` to `high`, which has one value in all states.

    It may stand in any rate, chance or signal, under `+ - * / **`, `np.exp`, `np.log` and
    `np.sqrt`. `nominal` is the best guess, and by default the middle of the range. `prior` is a
    scipy law for `MDP.sample`. It is cut to the range, and is by default uniform.
    """

    def __init__(
        self, name: str, low: float, high: float, *, nominal: float | None = None, prior: Any = None
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputError('a Parameter needs a name first, as in Parameter("arrive", 4.5, 5.5).')
        self.name = self.example = name
        self.low, self.high = (number(end, f"the range of {name!r}") for end in (low, high))
        middle = (self.low + self.high) / 2
        self.nominal = middle if nominal is None else number(nominal, f"the nominal {name!r}")
        if not self.low <= self.nominal <= self.high:
            raise InputError(
                f"{name!r} runs from {self.low:g} to {self.high:g}, with the nominal value "
                f"{self.nominal:g}. Put them in order: low <= nominal <= high."
            )
        if prior is not None:
            if not (hasattr(prior, "cdf") and (hasattr(prior, "ppf") or hasattr(prior, "icdf"))):
                raise InputError(
                    f"the prior of {name!r} must be a scipy law, such as norm(5, 0.2)."
                )
            if self.low < self.high and not prior.cdf(self.high) > prior.cdf(self.low):
                raise InputError(f"the prior of {name!r} has no mass in its range. Widen either.")
        self.prior, self.operation, self.arguments = prior, -1, ()

    def draws(self, shares: Any) -> Any:
        """The prior's quantiles within the range, at these shares of its mass there."""
        if self.prior is None or self.low == self.high:
            return self.low + shares * (self.high - self.low)
        first, last = self.prior.cdf(np.nextafter(self.low, -np.inf)), self.prior.cdf(self.high)
        quantile = getattr(self.prior, "ppf", None) or self.prior.icdf
        return np.clip(quantile(first + shares * (last - first)), self.low, self.high)

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.low:g}, {self.high:g})"


_PLAIN: dict[int, Callable[..., float]] = {
    ADD: operator.add,
    MULTIPLY: operator.mul,
    POWER: math.pow,
    EXP: math.exp,
    LOG: math.log,
}
_OF_UFUNC: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.square: lambda base: base**2,
    np.exp: Formula.exp,
    np.log: Formula.log,
    np.sqrt: Formula.sqrt,
}


def _operand(other: Any) -> Any:
    if isinstance(other, Formula):
        return other
    return float(other) if isinstance(other, Real | np.bool_) else None


def _is(operand: Formula | float, value: float) -> bool:
    return not isinstance(operand, Formula) and operand == value


def nominal_of(value: Any) -> Any:
    """Return a formula's nominal value. Anything else stays as it is."""
    return value.nominal if isinstance(value, Formula) else value


def are_formulas(values: Any) -> Any:
    """Mark the formulas in a flat array."""
    if values.dtype != object:
        return np.zeros(len(values), dtype=bool)
    return np.fromiter((isinstance(value, Formula) for value in values), bool, len(values))


def numbers_or_formulas(values: Any) -> Any:
    """Return an array of floats; or of objects, if there is a formula among the values."""
    try:
        return np.array(values, dtype=float)
    except ParameterError:
        flat = np.asarray(values, dtype=object).ravel()
        kept = [value if isinstance(value, Formula) else float(value) for value in flat]
        return np.fromiter(kept, object, len(kept))


def nominal_values(values: Any) -> Any:
    """Return the array with each formula's nominal value in its place."""
    if values.dtype != object:
        return values
    return np.fromiter(map(nominal_of, np.ma.filled(values, 0.0)), float, len(values))
