"""Standard errors of derived quantities, from their exact slopes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from sympy import Expr, Mul, S

from ..algebra.calculus import tangent
from ..algebra.nodes import Index, Ref, Same, fresh, variables
from ..model.checked import Argument, CheckedModel
from ..runtime.engine import Engine
from ..runtime.schema import Array, Arrays
from ..simulation.evaluator import At, Evaluator
from .information import Information

_CANCELLED = 1e-4  # what may be left of the changes along a ridge, in a quantity that it leaves alone


@np.errstate(all="ignore")
def delta_errors(model: CheckedModel, engine: Engine, flat: Array, found: Information) -> Arrays:
    """√(gᵀ V g) for each entry, with g its gradient. Entries of the parameters that lie on a boundary are known.

    It is NaN if the entry changes along a direction that the data do not determine, or that has a kink. So a contrast
    has an error, although its terms may have none.
    """
    errors = {}
    for name, quantity in model.derived.items():
        slopes, shape = _slopes(model, engine, flat, quantity)
        slopes[:, found.boundary | ~engine.layout.mask_of()] = 0
        used = slopes.any(axis=0)
        slopes, ridges = slopes[:, used], found.ridges[used]
        error = np.sqrt(np.maximum(((slopes @ found.covariance[np.ix_(used, used)]) * slopes).sum(axis=1), 0))
        along = np.abs(slopes @ ridges)
        moves = (along > _CANCELLED * (np.abs(slopes) @ np.abs(ridges))) & (along > error[:, None])
        errors[name] = np.where(moves.any(axis=1), np.nan, error).reshape(shape)
    return errors


def _slopes(model: CheckedModel, engine: Engine, flat: Array, quantity: Argument) -> tuple[Array, tuple[int, ...]]:
    """[entry of the quantity, flat entry of the parameters], and the quantity's shape."""
    layout, evaluator = engine.layout, Evaluator.of(engine.data, engine.layout.unflatten(flat[None]))
    shape = tuple(evaluator.sizes[axis.dim] for axis in quantity.axes)
    slopes = np.zeros((math.prod(shape), layout.size))
    for var in (var for var in variables(S(quantity.value)) if var.role == "param"):
        entry = tuple(map(fresh, var.dims))
        slope = tangent(S(quantity.value), [var], partial(_is_entry, entry))
        slopes[:, layout.slices[var.name]] = np.reshape(
            evaluator.entries(slope, (*quantity.axes, *entry), At()), (len(slopes), -1)
        )
    return slopes, shape


def _is_entry(entry: tuple[Index, ...], ref: Ref) -> Expr:
    return Mul(*map(Same, entry, ref.positions))
