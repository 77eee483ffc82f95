"""Mapping the chunks of a pass over threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from ..runtime.arrays.sharing import Mapper


def threaded(threads: int | None) -> Mapper:
    """A map that keeps order. BLAS is held to one thread inside it, so that no result depends on how many there are."""
    count = threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1

    def mapper(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with _blas().limit(limits=1):
            return list(map(function, items) if count == 1 else _pool(count, os.getpid()).map(function, items))

    return mapper


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="symem")
