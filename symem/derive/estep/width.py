"""Whether quadrature would need too many dimensions. It is the one thing in a derivation that sizes decide."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from ...runtime.schema import Schema
from ..joint.log_joint import Joint
from ..stage import Stage
from .methods.quadrature import MOST_QUADRATURE_DIMENSIONS

_MANY = MOST_QUADRATURE_DIMENSIONS + 1


def deciding_sizes(schema: Schema, sizes: Mapping[str, float]) -> tuple[tuple[str, int], ...]:
    """For `Gaps.sizes`: those of the axes of continuous latents, as far as they differ from what the model declares."""
    dims = {dim for latent in schema.having("latent") if latent.of is None for dim in latent.dims} - {*schema.plates}
    found = {dim: min(int(sizes[dim]), _MANY) for dim in sorted(dims & sizes.keys())}
    return tuple((dim, size) for dim, size in found.items() if size != _declared(schema, dim))


def _declared(schema: Schema, name: str) -> int:
    """A dim whose size is left to the data is taken to be large."""
    dim = schema.dims[name]
    return min(dim.size or len(dim.levels or ()) or _MANY, _MANY)


def is_too_wide(joint: Joint, stages: Iterable[Stage]) -> bool:
    """Whether the latents that any stage has on nodes hold more numbers than quadrature covers."""
    sizes, schema = dict(joint.gaps.sizes), joint.model.schema
    for stage in stages:
        numeric = (joint.states[state] for state in stage.given + stage.states if joint.states[state].numeric)
        counts = (math.prod(sizes.get(i.dim) or _declared(schema, i.dim) for i in one.axes) for one in numeric)
        if sum(counts) > MOST_QUADRATURE_DIMENSIONS:
            return True
    return False
