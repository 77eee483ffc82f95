"""A saved fit, read back and checked against its own model."""

from pathlib import Path

import numpy as np

from ..inference.lasting_latents import loaded_latents
from ..inference.saved_precisions import loaded_precisions
from ..runtime.domains.registry import DOMAINS
from ..runtime.errors import DataError, SymemError
from .files import PathLike
from .fit import Fit
from .model import named_model
from .result_file import read_result
from .uncertainty import has_sound_uncertainty, labels_of


def load_fit(path: PathLike) -> Fit:
    """Read a result that `Fit.save` or `symem fit -o` wrote."""
    from ..inference.group_posteriors import loaded_groups  # it needs sympy, which `symem fit` may not

    result = read_result(path)
    try:
        model = named_model(result["model"], result["name"])
        model._settings(result["set"])
        model._fixes(result["fix"])
    except SymemError as error:
        raise DataError(f"{path} is damaged: its model, set or fix is refused: {error}") from None
    for param in model._checked.schema.having("param"):
        shape = tuple(result["dims"].get(dim) for dim in param.dims)
        if param.name not in result["params"] or np.shape(result["params"][param.name]) != shape:
            raise DataError(f"{path} is damaged: its values of {param.name} do not suit its model and dims")
        values = np.array(result["params"][param.name], dtype=float)
        if DOMAINS[param.domain].range_fault(values, np.ones(values.shape, dtype=bool), str, zero_ok=True):
            raise DataError(f"{path} is damaged: its values of {param.name} are outside the domain {param.domain}")
    for quantity in model._checked.schema.derived:
        try:
            labels_of(result, quantity)
        except (KeyError, TypeError, ValueError):
            raise DataError(f"{path} is damaged: its values of {quantity.name} do not suit its model") from None
    if not has_sound_uncertainty(result):
        raise DataError(f"{path} is damaged: its standard errors are not as symem writes them")
    try:
        loaded_groups(result.get("groups", {}))
        loaded_latents(model._checked.schema, result)
        loaded_precisions(result)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(
            f"{path} is damaged: the posteriors of its groups or latents are not as symem writes them"
        ) from None
    return Fit(result, model, saved_at=Path(path).absolute())
