"""Mapping the chunks of a pass over threads."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

from ..runtime.arrays.sharing import Mapper


def threaded(threads: int | None, lapack: bool = False) -> Mapper:
    """A map that keeps order. BLAS is held to one thread inside it, so that no result depends on how many there are.

    With `lapack`, so is scipy's own BLAS, which must be loaded to be held.
    """
    if lapack:
        import_module("scipy.linalg")
    count = threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1

    def mapper(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with _blas("scipy.linalg" in sys.modules).limit(limits=1):
            return list(map(function, items) if count == 1 else _pool(count, os.getpid()).map(function, items))

    return mapper


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="symem")
