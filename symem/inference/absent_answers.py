"""Items share one axis of answers, but an answer that an item never has is not a parameter of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..cache import AnyModel, checked, remembered
from ..runtime.schema import Arrays

if TYPE_CHECKING:
    from ..model.checked import CheckedModel

_ZERO = 1e-100


def absent_answers(model: AnyModel, params: Arrays) -> Arrays:
    """For each table of answers that has some, a mask that broadcasts to it.

    An answer that no one gave to an item has the estimate 0 in every class, unless a prior says otherwise.
    """
    classes = remembered(model, "classes of answers", lambda: _class_axes(checked(model)))
    masks = {name: np.all(params[name] < _ZERO, axis=tuple(axes), keepdims=True) for name, axes in classes.items()}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _class_axes(model: CheckedModel) -> dict[str, set[int]]:
    """For each table of answers, the axes that a latent or an earlier answer picks along. The others name an item."""
    from sympy import S

    from ..algebra.nodes import Ref, free_indices, has_role
    from ..model.values import options_of

    classes: dict[str, set[int]] = {}
    for draw in (draw for draw in model.draws if draw.var.role == "observed"):
        for (p,) in (branch.arguments for branch in draw.branches if branch.name == "Categorical"):
            for table in options_of(S(p.value)):
                if isinstance(table, Ref) and table.var.role == "param" and table.positions[-1:] == p.axes:
                    classes.setdefault(table.var.name, set()).update(
                        n
                        for n, at in enumerate(table.positions[:-1])
                        if not free_indices(at) <= set(draw.plates) or has_role(at, "latent", "observed")
                    )
    return classes
