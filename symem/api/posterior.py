"""Posteriors, turned from the engine's order to the user's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.errors import DataError
from ..runtime.schema import Array, Arrays, is_sound

if TYPE_CHECKING:
    from ..runtime.engine import Engine


@dataclass(frozen=True)
class Moments:
    """The posterior of a continuous latent. The axes are as the latent declares them."""

    mean: Array
    sd: Array


def posteriors(engine: Engine, theta: Arrays) -> dict[str, Array | Moments]:
    with np.errstate(all="ignore"):
        if not is_sound(engine.evaluate(theta)[1]).all():
            raise DataError(f"the fit gives these data no probability: {engine.explain_unsound(theta)}")
        marginals = engine.marginals(theta)
    found: dict[str, Array | Moments] = {}
    for latent in engine.data.schema.having("latent"):
        order = np.argsort(engine.data.members[latent.dims[0]])
        parts = {key: np.moveaxis(value[0], -1, 0)[order] for key, value in marginals[latent.name].items()}
        found[latent.name] = np.moveaxis(parts["probability"], 1, -1) if latent.of else Moments(**parts)
    return found
