"""Where the whole table is one unit: the posteriors of its latents, as a fit saves them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.posteriors import latent_posteriors
from ..runtime.schema import Arrays, Schema, Variable
from .saved_precisions import saved_precisions


def lasting_latents(schema: Schema) -> list[Variable]:
    """Those whose posteriors a fit saves in this way: all but the rows' own."""
    return [v for v in schema.having("latent") if schema.is_one_unit and schema.plate_of(v) != schema.rows]


def saved_latents(engine: Engine, params: Arrays) -> dict[str, Any]:
    """A result's `latents` and `precisions`, where it has them.

    Each latent has its mean and sd, or its probability with the states last, with its axes as declared.
    """
    lasting, saved = lasting_latents(engine.data.schema), {}
    found = latent_posteriors(engine, {name: value[None] for name, value in params.items()}) if lasting else {}
    for name in (latent.name for latent in lasting):
        parts = own if isinstance(own := found[name], dict) else {"probability": own}
        saved[name] = {key: np.where(np.isfinite(value), value, None).tolist() for key, value in parts.items()}  # type: ignore[call-overload]
    precisions = saved_precisions(engine, saved) if saved else []
    return {key: value for key, value in (("latents", saved), ("precisions", precisions)) if value}


def loaded_latents(schema: Schema, result: Mapping[str, Any]) -> dict[str, Arrays]:
    """The same as arrays. Raises `ValueError`, `KeyError` or `TypeError` if they are damaged."""
    found = {}
    for latent in lasting_latents(schema) if "latents" in result else ():
        keys = ["probability"] if latent.of else ["mean", "sd"]
        found[latent.name] = {key: np.array(result["latents"][latent.name][key], dtype=float) for key in keys}
        for value in found[latent.name].values():
            sizes = [result["dims"].get(dim, size) for dim, size in zip(latent.dims, value.shape, strict=False)]
            if value.ndim != len(latent.dims) + bool(latent.of) or list(value.shape[: len(sizes)]) != sizes:
                raise ValueError(f"{latent.name} does not have the shape of its dims")
    return found
