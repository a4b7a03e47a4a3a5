"""A check that a vectorised `step` answers for arrays what it would for plain numbers.

numpy's rules differ from Python's: the sum of two Boolean arrays is their logical "or", whole
numbers wrap around, and a member of an enumeration may be compared as its name. So a sample of the
lines is called with plain numbers, and also with arrays that follow Python's rules, since a step
may take arrays only. If those arrays meet such an operation, they are tried on every line.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.dynamics.calls import call_text
from rgu_opt.dynamics.vectorised import VectorAnswer, VectorCall
from rgu_opt.model.formula import nominal_of, nominal_values
from rgu_opt.model.identity import identity, label_of, plain
from rgu_opt.model.structure import leaves_of
from rgu_opt.support.errors import InputError

_FIRST_CALLS = 500  # every line is checked, until there have been this many
_LINES_PER_CALL = 20_000  # of later lines, one in so many
_MOST_EXTREMES = 24  # per batch


_WRAPPING = np.add, np.subtract, np.multiply, np.power, np.square


def _by_python_rules(ufunc: Any, given: list[Any]) -> Any:
    """The result that Python would give, where numpy's may differ. Else None."""
    if any(isinstance(value, Enum) and isinstance(value, str) for value in given):
        return ufunc(*(np.array(value, dtype=object) for value in given))
    kinds = {np.asarray(value).dtype.kind for value in given}
    if kinds == {"b"} and ufunc is np.add:
        return np.add(*given, dtype=np.int64)
    if kinds != {"b"} and kinds <= {"b", "i", "u"} and ufunc in _WRAPPING:
        wide = ufunc(*(np.asarray(value, dtype=float) for value in given))
        return None if np.allclose(ufunc(*given), wide) else wide
    return None


class _Findings:
    """What the arrays of `python_arrays` have met."""

    differs = inverts = False

    def python_arrays(self) -> type:
        """A kind of array that follows Python's rules."""
        findings = self

        def bare(value: Any) -> Any:
            return value.view(np.ndarray) if isinstance(value, PythonArray) else value

        def wrapped(value: Any) -> Any:
            return value.view(PythonArray) if isinstance(value, np.ndarray) else value

        class PythonArray(np.ndarray):
            def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
                given = list(map(bare, inputs))
                findings.inverts |= ufunc is np.invert and given[0].dtype == bool
                if method == "__call__" and (found := _by_python_rules(ufunc, given)) is not None:
                    findings.differs = True
                    return wrapped(found)
                if "out" in options:
                    options["out"] = tuple(map(bare, options["out"]))
                return wrapped(getattr(ufunc, method)(*given, **options))

            def __array_function__(self, *arguments: Any) -> Any:
                return wrapped(super().__array_function__(*arguments))

        return PythonArray


class PlainNumberCheck:
    """Compares each vectorised answer with plain calls, and refuses the first difference."""

    def __init__(self) -> None:
        self._findings, self._allowance = _Findings(), float(_FIRST_CALLS)
        self._kind, self._random = self._findings.python_arrays(), np.random.default_rng(0)

    @property
    def needs_every_line(self) -> bool:
        """Whether the step has used an operation in which numpy's rules may differ."""
        return self._findings.differs

    def __call__(self, step: Callable[..., Any], call: VectorCall, answer: VectorAnswer) -> None:
        self._allowance += call.size / _LINES_PER_CALL
        self._allowance -= (count := min(int(self._allowance), call.size))
        extremes = self._random.permutation(call.extreme_lines())[:_MOST_EXTREMES]
        lines = np.union1d(self._random.choice(call.size, count, replace=False), [0, *extremes])
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            with suppress(Exception):
                step(*call.arrays(lines, self._kind))
            if self._findings.differs:
                self._with_python_arrays(step, call, answer)
            # For a plain truth value, ~ is not "not". A step that uses it is meant for arrays only.
            for line in () if self._findings.inverts else lines:
                try:
                    state, signals = step(*call.arguments(line))
                except Exception:  # it takes arrays only
                    continue
                _compare(call, answer, line, state, signals)

    def _with_python_arrays(
        self, step: Callable[..., Any], call: VectorCall, answer: VectorAnswer
    ) -> None:
        try:
            other = call.read(step(*call.arrays(kind=self._kind)))
            pairs = zip(answer.columns, other.columns, strict=True)
            columns = [
                *pairs,
                *(
                    map(nominal_values, (signal, other.signals[n]))
                    for n, signal in answer.signals.items()
                ),
            ]
            differ = np.any([(a != b) & (a == a) for a, b in columns], axis=0)
        except Exception:  # it needs the sum as truth values, to index with
            return
        for line in np.flatnonzero(differ)[:1]:
            signals = {name: signal[line] for name, signal in other.signals.items()}
            _compare(call, answer, line, other.states([line])[0], signals)


def _compare(
    call: VectorCall, answer: VectorAnswer, line: int, state: Any, signals: Mapping[str, Any]
) -> None:
    leaves = leaves_of(state), [column[line] for column in answer.columns]
    if len(leaves[0]) != len(leaves[1]) or any(map(_differ, *leaves)):
        raise _refusal(call, line, "the next state", answer.states([line])[0], state)
    for name, values in answer.signals.items():
        if _differ(signals.get(name, 0.0), values[line]):
            raise _refusal(call, line, str(name), values[line], signals.get(name, 0.0))


def _differ(wanted: Any, found: Any) -> bool:
    if isinstance(wanted, np.ndarray):
        if wanted.size != 1:  # an answer for arrays only
            return False
        wanted = wanted.item()
    wanted, found = nominal_of(wanted), nominal_of(found)
    if identity(wanted := plain(wanted)) == identity(found := plain(found)):
        return False
    # numpy's functions of arrays and of single numbers may round differently.
    rounded = isinstance(wanted, Real) and isinstance(found, float)
    return not (rounded and math.isclose(wanted, found, rel_tol=1e-6, abs_tol=1e-9))


def _refusal(call: VectorCall, line: int, what: str, found: Any, wanted: Any) -> InputError:
    return InputError(
        f"for {call_text(*call.arguments(line))}, step gave two different answers: {what} is "
        f"{label_of(found)[:80]} for arrays, and {label_of(wanted)[:80]} for plain numbers. numpy "
        "adds two truth values as their 'or': write 1 * a + b to count them, or a | b. Look too "
        "for a max or a sum over a whole array, an overflow, random numbers, and a comparison with "
        "a member of an enumeration of texts, which needs its .value."
    )
