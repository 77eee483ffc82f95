"""Mapping the chunks of a pass over threads."""

import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from threading import Lock, get_ident
from typing import Any

from threadpoolctl import LibController, ThreadpoolController

from ..runtime.arrays.sharing import Mapper


def threaded(threads: int | None, lapack: bool = False) -> Mapper:
    """A map that keeps order. BLAS is held to one thread inside it, so that no result depends on how many there are.

    With `lapack`, so is scipy's own BLAS, which must be loaded to be held.
    """
    if lapack:
        import_module("scipy.linalg")
    count = threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1

    def mapper(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with one_blas_thread():
            return _shared_out(function, items, count)

    return mapper


def _shared_out(function: Callable[[Any], Any], items: Sequence[Any], count: int) -> list[Any]:
    """The caller works too. Were it to sleep, two threads that it woke would often begin on one core."""
    results, waiting = [None] * len(items), deque(enumerate(items))

    def work() -> None:
        try:
            while waiting:
                try:
                    place, item = waiting.popleft()
                except IndexError:  # another thread took the last
                    return
                results[place] = function(item)
        finally:
            waiting.clear()  # after an error or Ctrl-C, nothing more is begun

    others = min(count, len(items)) - 1
    helpers = [_pool(count - 1, os.getpid()).submit(_limit(os.getpid()).held()(work)) for _ in range(others)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


def one_blas_thread() -> AbstractContextManager[None]:
    """For a run of passes. After a small product between two, BLAS's threads would spin on the cores of the next."""
    return _limit(os.getpid()).held()


class _BlasLimit:
    """The first to hold a limit sets it, and the last to let go restores it, in whatever order passes end."""

    def __init__(self) -> None:
        self._lock, self._holders = Lock(), Counter[tuple[str, int]]()
        self._before: dict[tuple[str, int], int] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        libraries = {_scope(library): library for library in _blas("scipy.linalg" in sys.modules).lib_controllers}
        with self._lock:
            for scope, library in libraries.items():
                if not self._holders[scope]:
                    self._before[scope] = library.num_threads
                    _set_threads(library, 1)
                self._holders[scope] += 1
        try:
            yield
        finally:
            with self._lock:
                for scope, library in libraries.items():
                    self._holders[scope] -= 1
                    if not self._holders[scope]:
                        _set_threads(library, self._before.pop(scope))


def _scope(library: LibController) -> tuple[str, int]:
    """MKL and OpenMP have a limit for each thread. Other libraries have one for the process."""
    is_local = library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"
    return library.filepath, get_ident() if is_local else 0


def _set_threads(library: LibController, count: int) -> None:
    # Unless it does so within a limit, here an empty one, a thread keeps the sole right to set OpenBLAS's threads.
    with _no_libraries().limit(limits={}):
        library.set_num_threads(count)


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _no_libraries() -> ThreadpoolController:
    return _blas(False).select(user_api=[])


@cache
def _limit(process: int) -> _BlasLimit:
    return _BlasLimit()


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="symem")
