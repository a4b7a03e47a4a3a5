"""How loops are compiled: cached on disk, free of the GIL, and without allocation."""

import functools
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

from rgu_opt.clock import excuse

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime a loop cannot allocate, and pays no reference counts on its arrays.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract"}}


class _OffTheClock(event.Listener):
    """Compiling cannot be cut short, and would leave a first run no time to solve."""

    _depth, _began = 0, 0.0

    def on_start(self, _: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._began = time.monotonic()

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            excuse(time.monotonic() - self._began)


event.register("numba:compile", _OffTheClock())


def helper(function: Function) -> Function:
    """A function for compiled loops to call."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def helper_around(inner: Callable[..., Any]) -> Callable[[Function], Function]:
    """As `helper`, under a name that includes `inner`'s.

    numba tells functions of one name apart by a count within the process. Two that different
    processes cached can have the same count, and then one set would run the other's code.
    """

    def decorate(function: Function) -> Function:
        function.__qualname__ += f".{inner.__module__}.{inner.__qualname__}"
        return helper(function)

    return decorate


def inlined(function: Function) -> Function:
    """A short helper in a hot loop. Its sums may be reordered."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc"}, "forceinline": True}
    return cast(Function, register_jitable(**options)(function))


def merged(function: Function) -> Function:
    """A helper with one caller, compiled as part of it. Alone, it would be optimised twice."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for array[index] to be brought into the cache. An index past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # to read, to keep, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, *flags],
        )

    return numba.void(array, numba.intp), emit


def compiled(function: Function) -> Function:
    """A loop for Python to call."""
    # numba's cache watches only the loop's own file, so the helpers' files go into its name.
    files = sorted(_files_behind(cast(FunctionType, function)))
    stamp = zlib.crc32(repr([_checksum(file) for file in files]).encode())
    function.__qualname__ = f"{function.__name__}_{stamp:08x}"
    loop = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written, so each run compiles anew
        loop.enable_caching()
    return cast(Function, loop)


@functools.cache
def _checksum(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes())


def _files_behind(function: FunctionType) -> set[str]:
    called = [function.__globals__.get(name) for name in function.__code__.co_names]
    called += [cell.cell_contents for cell in function.__closure__ or ()]
    files = {function.__code__.co_filename}
    for callee in (getattr(found, "py_func", found) for found in called):
        if isinstance(callee, FunctionType) and callee.__module__.startswith("rgu_opt"):
            files |= _files_behind(callee)
    return files
