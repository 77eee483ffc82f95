"""Sharing work among threads. Results keep their order, so the number of threads changes no bit."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..schema import Array

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_SHORTEST_BUFFER = 128
_idle_threads: ContextVar[Mapper] = ContextVar("idle threads", default=map)
_spare_blocks: ContextVar[list[Array] | None] = ContextVar("spare blocks", default=None)
_LARGE_ENTRIES = 1 << 19


def mapped_over(mapper: Mapper, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function of each item, with the settings of numpy, which do not pass from one thread to another."""

    def settled(item: Any) -> Any:
        with np.errstate(all="ignore"):
            np.setbufsize(_SHORTEST_BUFFER)  # or numpy copies each short row of a broadcast into a buffer
            return function(item)

    return list(mapper(settled, items) if len(items) > 1 else map(settled, items))


@contextmanager
def lending(mapper: Mapper, spares: list[Array] | None = None) -> Iterator[None]:
    """Let the routines of a pass that has just one tile, such as a long sequence, use the threads and spare memory."""
    tokens = _idle_threads.set(mapper), _spare_blocks.set(spares)
    try:
        yield
    finally:
        _idle_threads.reset(tokens[0])
        _spare_blocks.reset(tokens[1])


def large_empty(shape: tuple[int, ...], dtype: DTypeLike = float) -> Array:
    """`np.empty`, in memory that an earlier run of the pass has done with. New pages cost as much as a pass does."""
    spares, size = _spare_blocks.get(), math.prod(shape)
    if spares is None or size < _LARGE_ENTRIES:
        return np.empty(shape, dtype)
    at = next((n for n, block in enumerate(spares) if (block.size, block.dtype) == (size, dtype)), None)
    if at is None:
        spares.clear()
    block = np.empty(size, dtype) if at is None else spares.pop(at)
    lent = np.frombuffer(block.data, dtype)  # every view of it keeps this array alive, and not the block itself
    weakref.finalize(lent, spares.append, block)
    return lent.reshape(shape)


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function of each item, on any threads that are lent."""
    return mapped_over(_idle_threads.get(), function, items)
