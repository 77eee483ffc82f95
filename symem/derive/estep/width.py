"""Whether quadrature would need too many dimensions. It is the one thing in a derivation that sizes decide."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ...runtime.gaps import MOST_QUADRATURE_DIMENSIONS, declared_size
from ..joint.log_joint import Joint
from ..stage import Stage


def is_too_wide(joint: Joint, stages: Iterable[Stage]) -> bool:
    """Whether the latents that any stage has on nodes hold more numbers than quadrature covers."""
    sizes, schema = dict(joint.gaps.sizes), joint.model.schema
    for stage in stages:
        numeric = (joint.states[state] for state in stage.given + stage.states if joint.states[state].numeric)
        counts = (math.prod(sizes.get(i.dim) or declared_size(schema, i.dim) for i in one.axes) for one in numeric)
        if sum(counts) > MOST_QUADRATURE_DIMENSIONS:
            return True
    return False
