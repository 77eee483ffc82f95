"""The elementary functions of whole arrays, for the steps that no kernel takes. Without AVX-512, numpy's are slow."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from ...runtime.arrays import special
from ...runtime.schema import Array
from . import elementary
from .jit import INT, REALS, Builder, stored_function, vectors_then_scalars

_FEWEST_ENTRIES = 1024  # that repay the call


def quick_exp(x: Array, reuse: bool = False) -> Array:
    """As `runtime.arrays.special.quick_exp`, and likewise below."""
    return _applied("exp", x, reuse) if np.size(x) >= _FEWEST_ENTRIES else special.quick_exp(x, reuse)


def safe_log(x: Array) -> Array:
    return _applied("log", x) if np.size(x) >= _FEWEST_ENTRIES else special.safe_log(x)


def logistic(x: Array) -> Array:
    return _applied("logistic", x) if np.size(x) >= _FEWEST_ENTRIES else special.logistic(x)


def softplus(x: Array) -> Array:
    return _applied("softplus", x) if np.size(x) >= _FEWEST_ENTRIES else special.softplus(x)


def _applied(name: str, x: Array, reuse: bool = False) -> Array:
    # The code runs along memory, so it takes arrays without gaps, whose axes lie in the same order.
    result = x if reuse and x.flags.carray and x.dtype == float else np.empty_like(x, float)
    if (x.strides, x.dtype, x.flags.aligned) != (result.strides, result.dtype, True):
        result[...], x = x, result
    _kernel(name)(x.size, x.ctypes.data, result.ctypes.data)
    return result


@cache
def _kernel(name: str) -> Callable[..., int]:
    """kernel(count, x, result)."""

    def write() -> Builder:
        builder = Builder(INT, REALS, REALS)
        count, source, target = builder.arguments
        for at, lanes in vectors_then_scalars(builder, INT(0), count):
            builder.write(getattr(elementary, name)(builder, builder.read(source, at, lanes)), target, at)
        builder.ret(INT(0))
        return builder

    return stored_function(("elementwise", name), write)
