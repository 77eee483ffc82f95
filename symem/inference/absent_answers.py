"""Items share one axis of answers, but an answer that an item never has is not a parameter of it."""

from __future__ import annotations

import numpy as np
from sympy import Expr, S

from ..algebra.nodes import Ref, free_indices, has_role
from ..model.checked import CheckedModel, Draw
from ..model.values import options_of
from ..runtime.schema import Arrays

_ZERO = 1e-100


def absent_answers(model: CheckedModel, params: Arrays) -> Arrays:
    """For each table of answers that has some, a mask that broadcasts to it.

    An answer that no one gave to an item has the estimate 0 in every class, unless a prior says otherwise.
    """
    classes: dict[str, set[int]] = {}
    for draw in (draw for draw in model.draws if draw.var.role == "observed"):
        for (p,) in (branch.arguments for branch in draw.branches if branch.name == "Categorical"):
            for table in options_of(S(p.value)):
                if isinstance(table, Ref) and table.var.role == "param" and table.positions[-1:] == p.axes:
                    others = (n for n, at in enumerate(table.positions[:-1]) if not _names_an_item(at, draw))
                    classes.setdefault(table.var.name, set()).update(others)
    masks = {name: np.all(params[name] < _ZERO, axis=tuple(axes), keepdims=True) for name, axes in classes.items()}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _names_an_item(position: Expr, draw: Draw) -> bool:
    """A column, a factor of the row or a constant does. A latent or an earlier answer does not."""
    return free_indices(position) <= set(draw.plates) and not has_role(position, "latent", "observed")
