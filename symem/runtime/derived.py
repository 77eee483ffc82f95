"""The values of a model's derived quantities."""

from typing import Any

import numpy as np

from .engine import Engine
from .mstep.blocks import as_params
from .schema import Array, Arrays


@np.errstate(all="ignore")
def derived_values(engine: Engine, theta: Arrays) -> Arrays:
    """Each [S, *axes], with NaN where it is undefined. That includes whatever holds log 0, which is -1e100 here."""
    names = [quantity.name for quantity in engine.data.schema.derived]
    count = max(map(len, theta.values()), default=1)
    values = engine.runner.run("derived", as_params(theta), count)[1] if names else ()
    return {name: np.where(_is_defined(value), value, np.nan) for name, value in zip(names, values, strict=True)}


def _is_defined(value: Array) -> Array:
    return np.asarray(np.abs(value) < 1e90)


def derived_result(engine: Engine, params: Arrays) -> dict[str, Any]:
    """A result's `derived`, if the model has any, ready for JSON."""
    values = derived_values(engine, {name: value[None] for name, value in params.items()})
    return {"derived": {name: with_nulls(value[0]) for name, value in values.items()}} if values else {}


def with_nulls(values: Array) -> Any:
    """Nested lists, with None for what is not finite."""
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]
