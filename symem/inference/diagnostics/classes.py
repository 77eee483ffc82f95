"""How sharply the posterior sorts rows or groups into the states of each discrete latent."""

from typing import Any

import numpy as np
from scipy.special import entr

from ...runtime.engine import Engine
from ...runtime.schema import Arrays

_MOST_STATES = 100


def class_tables(engine: Engine, theta: Arrays) -> dict[str, dict[str, Any]]:
    """`classification[a][b]` is the mean probability of state b, where a is the likeliest. Further axes are pooled."""
    data, schema = engine.data, engine.data.schema
    latents = [v for v in schema.having("latent") if v.of and not schema.list_of(v)]
    marginals, found = engine.marginals(theta) if latents else {}, {}
    for latent in latents:
        chances = np.clip(marginals[latent.name]["probability"][0], 0, 1)
        if not 1 < (count := len(chances)) <= _MOST_STATES:
            continue
        weights = np.broadcast_to(data.weights[schema.plate_of(latent)], chances.shape[1:]).ravel()
        chances = chances.reshape(count, -1)
        joint = np.stack([np.bincount(chances.argmax(axis=0), own * weights, count) for own in chances], axis=1)
        entropy, total = float((entr(chances) @ weights).sum()), weights.sum()
        found[latent.name] = {
            "levels": data.levels.get(str(latent.of)) or [str(state) for state in range(count)],
            "shares": (joint.sum(axis=0) / total).tolist(),
            "modal_shares": (joint.sum(axis=1) / total).tolist(),
            "classification": [(row / row.sum()).tolist() if row.any() else None for row in joint],
            "entropy": entropy,
            "relative_entropy": float(1 - entropy / (total * np.log(count))),
        }
    return found
