"""The forms in which a caller may give `init` and `fix`, each brought to one."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..cache import AnyModel, checked
from ..runtime.data.cells import label_positions, some_names
from ..runtime.errors import OptionError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Fix
from .files import PathLike
from .fit import Fit
from .result_file import Estimate, estimates_of, is_result, read_init

Init = Mapping[str, Any] | Fit | PathLike
Fixes = Mapping[str, Any] | Iterable[str] | str


def starting_values(init: Init | None) -> Mapping[str, Any] | None:
    if isinstance(init, Fit):
        return estimates_of(init._result | {"params": init.params})
    if isinstance(init, str | os.PathLike):
        return read_init(init)
    return estimates_of(init) if isinstance(init, Mapping) and is_result(init) else init


def matched_by_level(init: Mapping[str, Any] | None, layout: Layout) -> dict[str, Any]:
    """Plain starting values. Those from a result follow their levels, which other data may give in another order."""
    return {
        name: _reordered(name, value, layout) if isinstance(value, Estimate) else value
        for name, value in (init or {}).items()
    }


def _reordered(name: str, estimate: Estimate, layout: Layout) -> Any:
    values = np.asarray(estimate.values)
    if values.shape != layout.shapes.get(name):
        return values
    for axis, dim in enumerate(layout.dims[name]):
        saved, levels = estimate.levels.get(dim, []), layout.levels.get(dim, [])
        places = label_positions(levels, saved)
        if sorted(places) == list(range(values.shape[axis])):
            values = values.take(places, axis)
        elif any(place not in (-1, here) for here, place in enumerate(places)):
            raise OptionError(
                f"init: the result gives {name} for the levels {some_names(saved)} of {dim}, "
                f"but these data have {some_names(levels)}"
            )
    return values


def fix_statements(fix: Fixes | None) -> list[str]:
    """Such as ["sigma=1", "A[1,0]=0"], which is how a result records them."""
    if isinstance(fix, Mapping):
        return [f"{target}={_literal(target, value)}" for target, value in fix.items()]
    statements = [] if fix is None else list(fix) if isinstance(fix, Iterable) and not isinstance(fix, str) else [fix]
    if not all(isinstance(statement, str) for statement in statements):
        raise OptionError("fix must be a dict such as {'sigma': 1}, or statements such as ['A[1, 0] = 0']")
    return statements


def parsed_fixes(model: AnyModel, statements: list[str]) -> tuple[Fix, ...]:
    if not statements:
        return ()
    from ..model import parse_fix

    return tuple(parse_fix(statement, checked(model)) for statement in statements)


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
