"""Decorators for loops that run as plain Python until compiling them pays.

A small model is solved sooner than its loops could be compiled. So each loop counts the time that
it has run uncompiled, and is compiled once that time, with the next call's, reaches a share of
what compiling would take. This is the ski-rental rule. Both forms give the same bits, so a result
does not depend on the moment of the switch.

`RGU_OPT_COMPILE=always` or `never` overrides the rule, and so does `NUMBA_DISABLE_JIT=1`.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from rgu_opt.support.clock import excuse
from rgu_opt.support.work import COMPILED_SPEEDUP, LOOP_CALL, count_work

LoopFunction = TypeVar("LoopFunction", bound=Callable[..., Any])

_PAYBACK = 0.5  # below 1, as the cache also serves later runs
_LOOKUP_SECONDS = 0.1  # of uncompiled work, after which numba is imported to look in its cache
_NATIVE = "rgu_opt.support.compiling.native"
_ONE_AT_A_TIME = threading.Lock()
_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0").strip() not in ("", "0")
_mode = "never" if _DISABLED else os.environ.get("RGU_OPT_COMPILE", "auto")


@contextmanager
def compiling(mode: str) -> Iterator[None]:
    """Run the block with the mode "always", "never" or "auto"."""
    global _mode
    before, _mode = _mode, "never" if _DISABLED else mode
    try:
        yield
    finally:
        _mode = before


def helper(function: LoopFunction) -> LoopFunction:
    """A function for loops to call."""
    function.forceinline = False  # type: ignore[attr-defined]
    return function


def inlined(function: LoopFunction) -> LoopFunction:
    """A helper that is short and hot."""
    function.forceinline = True  # type: ignore[attr-defined]
    return function


def largest_array(*arguments: Any) -> int:
    """Return the size of the largest array among the arguments, or within a tuple of them."""
    largest = 0
    for argument in arguments:
        size = (
            argument.size
            if type(argument) is np.ndarray
            else isinstance(argument, tuple) and largest_array(*argument)
        )
        if size > largest:
            largest = size
    return largest


def compiled(
    seconds: float,
    per_unit: float = 5e-6,
    work: Callable[..., float] = largest_array,
    speedup: float = COMPILED_SPEEDUP,
) -> Callable[[LoopFunction], LoopFunction]:
    """A loop for Python to call.

    Compiling it takes about `seconds`. Uncompiled, a call takes up to `per_unit` seconds for each
    unit of `work(*arguments)`. A typical compiled call takes `speedup` times less.
    """
    return lambda function: cast(Any, Loop(function, seconds, per_unit, work, speedup))


def variant(loop: LoopFunction, name: str) -> LoopFunction:
    """The same loop for other types of argument, which is timed, compiled and cached apart."""
    return cast(Any, loop).renamed(name)


class Loop:
    _total_seconds = 0.0  # that all loops have run uncompiled

    def __init__(
        self,
        function: Any,
        seconds: float,
        per_unit: float,
        work: Callable[..., float],
        speedup: float,
    ) -> None:
        self.function, self._budget = function, _PAYBACK * seconds
        self._per_unit, self._work, self._speedup = per_unit, work, speedup
        self._seconds, self._units, self._switched = 0.0, 0.0, False

    def renamed(self, suffix: str) -> "Loop":
        loop_function = self.function
        name = f"{loop_function.__name__}_{suffix}"
        twin = FunctionType(
            loop_function.__code__,
            loop_function.__globals__,
            name,
            loop_function.__defaults__,
            loop_function.__closure__,
        )
        return Loop(twin, self._budget / _PAYBACK, self._per_unit, self._work, self._speedup)

    def __call__(self, *arguments: Any) -> Any:
        units = self._work(*arguments)
        count_work(LOOP_CALL + units * self._per_unit / self._speedup)
        if self._switched and _mode != "never":
            return self._native[0](*arguments)
        if _mode == "always" or (_mode != "never" and self._compiling_pays(units)):
            self._switched = True
            return self._native[0](*arguments)
        began = time.thread_time()
        with np.errstate(all="ignore"):
            result = self.function(*(np.float64(a) if type(a) is float else a for a in arguments))
        spent = time.thread_time() - began
        if _mode != "never":
            excuse(spent)  # it stands in for compiling, which is off the clock too
            self._seconds, self._units = self._seconds + spent, self._units + units
            Loop._total_seconds += spent
        return result

    def _compiling_pays(self, units: float) -> bool:
        known = self._seconds / self._units if units <= self._units > 0 else self._per_unit
        if self._seconds + known * units >= self._budget:
            return True
        worth_a_look = Loop._total_seconds + known * units >= _LOOKUP_SECONDS
        return (worth_a_look or _NATIVE in sys.modules) and self._native[1]

    @cached_property
    def _native(self) -> tuple[Any, bool]:
        """The loop as numba runs it, and whether its code is in the cache."""
        with _ONE_AT_A_TIME:
            began = time.monotonic()
            from rgu_opt.support.compiling import native  # it imports numba, which is slow

            loop = native.dispatcher(self.function)
            cached = native.is_cached(loop)
            excuse(time.monotonic() - began)
        return loop, cached
