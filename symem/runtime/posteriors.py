"""Each latent's marginal posterior, turned from the engine's order to the user's."""

from collections.abc import Callable

import numpy as np

from .engine import Engine
from .errors import DataError
from .schema import TABLE, Array, Arrays, is_sound

Amendment = Callable[[dict[str, Arrays]], dict[str, Arrays]]  # of `Engine.marginals`


def latent_posteriors(engine: Engine, theta: Arrays, amended: Amendment = dict) -> dict[str, Array | Arrays]:
    """With S = 1: probabilities [*declared axes, state] for a discrete latent, and else its `mean` and `sd`."""
    with np.errstate(all="ignore"):
        if not is_sound(engine.evaluate(theta)[1]).all():
            raise DataError(f"the fit gives these data no probability: {engine.explain_unsound(theta)}")
        marginals = amended(engine.marginals(theta))
    found: dict[str, Array | Arrays] = {}
    # A variable that is censored between two bounds is declared as a latent, but has no posterior of its own.
    for latent in (latent for latent in engine.data.schema.having("latent") if latent.name in marginals):
        plate = engine.data.schema.plate_of(latent)
        order = 0 if plate == TABLE else np.argsort(engine.data.members[plate])
        parts = {key: np.moveaxis(value[0], -1, 0)[order] for key, value in marginals[latent.name].items()}
        found[latent.name] = np.moveaxis(parts["probability"], int(plate != TABLE), -1) if latent.of else parts
    return found
