"""Generated numpy code as a value: it can be called, and pickled, without sympy."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from ..runtime.arrays import deviations, incomplete, markov, special, tensors
from ..runtime.schema import LOG_ZERO, Array
from ..runtime.solvers import primitives, sites, turns
from ..runtime.solvers.coupled import blocks, expansion

Compiled = Callable[..., tuple[Array, ...]]

NAMESPACE: dict[str, Any] = {
    name: value
    for module in (blocks, expansion, deviations, markov, incomplete, primitives, sites, special, tensors, turns)
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
} | {"np": np, "LOG_ZERO": LOG_ZERO}


class Generated:
    """A function from its marshalled code. It reads the `NAMESPACE`, and some names of its `own`."""

    def __init__(self, code: bytes, own: dict[str, Any]) -> None:
        self._parts, self._function = (code, own), FunctionType(marshal.loads(code), NAMESPACE | own)

    def __call__(self, *arguments: Any) -> tuple[Array, ...]:
        return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Generated, self._parts
