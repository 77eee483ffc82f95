"""The forms in which a caller may give `init` and `fix`, each brought to one."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..runtime.errors import OptionError
from .files import PathLike
from .fit import Fit
from .result_file import is_result, read_init

Init = Mapping[str, Any] | Fit | PathLike
Fixes = Mapping[str, Any] | Iterable[str] | str


def starting_values(init: Init | None) -> Mapping[str, Any] | None:
    if isinstance(init, Fit):
        return init.params
    if isinstance(init, str | os.PathLike):
        return read_init(init)
    return init["params"] if isinstance(init, Mapping) and is_result(init) else init


def fix_statements(fix: Fixes | None) -> list[str]:
    """Such as ["sigma=1", "A[1,0]=0"], which is how a result records them."""
    if isinstance(fix, Mapping):
        return [f"{target}={_literal(target, value)}" for target, value in fix.items()]
    statements = [] if fix is None else list(fix) if isinstance(fix, Iterable) and not isinstance(fix, str) else [fix]
    if not all(isinstance(statement, str) for statement in statements):
        raise OptionError("fix must be a dict such as {'sigma': 1}, or statements such as ['A[1, 0] = 0']")
    return statements


def require_mapping(name: str, value: Any, example: str) -> None:
    if value is not None and not isinstance(value, Mapping):
        raise OptionError(f"{name} must be a dict, such as {example}, and cannot be a {type(value).__name__}")


def _literal(target: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise OptionError(f"fix: {target} needs a finite number, or nested lists of them of equal lengths")
    return repr(numbers.tolist())
