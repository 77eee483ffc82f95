"""The posteriors of a fit's latents, and the residuals of its observations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..runtime.posteriors import Amendment, latent_posteriors
from ..runtime.schema import Array, Arrays

if TYPE_CHECKING:
    from ..runtime.engine import Engine


@dataclass(frozen=True)
class Moments:
    """The posterior of a continuous latent. The axes are as the latent declares them."""

    mean: Array
    sd: Array


@dataclass(frozen=True)
class Residuals:
    """Those of one observation, with its axes as it declares them. NaN marks a cell that has no such value."""

    fitted: Array
    residual: Array
    observed: Array


def posteriors(engine: Engine, theta: Arrays, amended: Amendment) -> dict[str, Array | Moments]:
    found = latent_posteriors(engine, theta, amended)
    return {name: Moments(**value) if isinstance(value, dict) else value for name, value in found.items()}
