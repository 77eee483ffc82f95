"""The relabellings that follow from what a model's statements say of its labels.

The formulas are read only on a model's first fit, or where a relabelling must do more than permute axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..cache import AnyModel, checked, remembered
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays
from .components import Components, Labelling, ParamAxis

Move = Callable[[Arrays], Arrays]  # of a theta, with its leading axis


def labelling_of(model: AnyModel) -> Labelling:
    def read() -> Labelling:
        from .symmetry import read_labelling

        return read_labelling(checked(model))

    return remembered(model, "labelling", read)


def along_dim(layout: Layout, dim: str) -> frozenset[ParamAxis]:
    return frozenset((name, n) for name, dims in layout.dims.items() for n, each in enumerate(dims) if each == dim)


def permutations(model: AnyModel, layout: Layout, components: Components, order: Array) -> Iterator[Move]:
    """Ways to make level k what level `order[k]` was, the simplest first."""
    others: Move = dict
    if components.in_formulas:
        from .symmetry import for_new_levels

        others = partial(for_new_levels(checked(model), layout, components.latents, order.tolist()).applied, layout)

    def permuted(axes: frozenset[ParamAxis], theta: Arrays) -> Arrays:
        theta = dict(theta)
        for name, axis in axes:
            theta[name] = np.take(theta[name], order, axis=axis + 1)
        return others(theta)

    def with_references(axes: frozenset[ParamAxis], theta: Arrays) -> Arrays:
        from .symmetry import rebased

        return rebased(checked(model), layout, components.latents, axes, permuted(axes, theta))

    # A parameter of a prior, or one that is read in a sum over the levels, has the dim but is not indexed by a latent.
    dims = {layout.dims[name][axis] for name, axis in components.axes}
    every = components.axes.union(*(along_dim(layout, dim) for dim in dims))
    for axes in dict.fromkeys([components.axes, every]):
        yield partial(permuted, axes)
        if any(layout.fixed[name].any() for name, _ in axes):
            yield partial(with_references, axes)
