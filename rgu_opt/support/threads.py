"""Work on several cores. A pool per call leaves no thread behind for a fork to lose."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Part = TypeVar("Part")
Returned = TypeVar("Returned")

# Below this many numbers, starting a thread costs more than it saves.
_WORK_PER_THREAD = 150_000
_MOST_THREADS = 8  # for work that is partly Python, which only one of them runs at a time
_is_a_part = ContextVar("is_a_part", default=False)  # of work that keeps all cores busy already


def _cores() -> int:
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def on_each(work: Callable[[Part], Returned], parts: Sequence[Part]) -> list[Returned]:
    """Do the work on many parts, with a thread for each core, and return the results in order."""
    if len(parts) < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(min(_cores(), _MOST_THREADS)) as pool:
        return list(pool.map(work, parts))  # an error cancels those that have not begun


def shares(count: int, work: int) -> list[slice]:
    """Even parts of range(count): one for each thread that `work` numbers can keep busy."""
    threads = min(work // _WORK_PER_THREAD, count)
    if threads < 2 or _is_a_part.get():
        return [slice(0, count)]
    threads = min(threads, _cores())
    return [
        slice(*pair)
        for pair in pairwise(count * thread // threads for thread in range(threads + 1))
    ]


def on_threads(work: Callable[[Part], Returned], parts: Sequence[Part]) -> list[Returned]:
    """Do the work on each part, with a thread for each, and return the results in order."""
    if len(parts) == 1:
        return [work(parts[0])]

    def as_a_part(part: Part) -> Returned:
        token = _is_a_part.set(True)
        try:
            return work(part)
        finally:
            _is_a_part.reset(token)

    with ThreadPoolExecutor(len(parts) - 1) as pool:
        pending = [pool.submit(as_a_part, part) for part in parts[1:]]
        return [as_a_part(parts[0]), *(future.result() for future in pending)]


def copied(array: Any) -> Any:
    """Copy a long array on several threads."""
    copy = np.empty(len(array), array.dtype)
    on_threads(lambda part: np.copyto(copy[part], array[part]), shares(len(array), len(array) // 4))
    return copy


@cache
def _libraries(with_scipy: bool) -> ThreadpoolController:
    """Finding them takes milliseconds. scipy has a BLAS of its own, which it loads late."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Our dense systems are small. On a busy machine, threads make them tens of times slower."""
    return _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")
