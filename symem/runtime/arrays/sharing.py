"""Sharing work among threads. Results keep their order, so the number of threads changes no bit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_SHORTEST_BUFFER = 128
_idle_threads: ContextVar[Mapper] = ContextVar("idle threads", default=map)


def mapped_over(mapper: Mapper, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function of each item, with the settings of numpy, which do not pass from one thread to another."""

    def settled(item: Any) -> Any:
        with np.errstate(all="ignore"):
            np.setbufsize(_SHORTEST_BUFFER)  # or numpy copies each short row of a broadcast into a buffer
            return function(item)

    return list(mapper(settled, items) if len(items) > 1 else map(settled, items))


@contextmanager
def lending(mapper: Mapper) -> Iterator[None]:
    """Let the routines of a pass that has just one tile, such as a long sequence, use the threads."""
    token = _idle_threads.set(mapper)
    try:
        yield
    finally:
        _idle_threads.reset(token)


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function of each item, on any threads that are lent."""
    return mapped_over(_idle_threads.get(), function, items)
