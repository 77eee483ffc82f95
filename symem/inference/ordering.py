"""Relabelling interchangeable components, so that one parameter ascends."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..runtime.data.cells import nearest_name_hint, some_names
from ..runtime.engine import Engine
from ..runtime.errors import OptionError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays, Schema
from ..runtime.search.outcome import Outcome

_MOST_COMPLEMENTS = 3
_NAMING_COMPONENTS = ("degenerate", "empty_component")


def component_dim(schema: Schema, name: str) -> str:
    """The axis of a parameter along which it is to ascend: the first that a latent takes values in or runs along."""
    params = {param.name: param for param in schema.having("param")}
    if not isinstance(name, str) or name not in params:
        hint = nearest_name_hint(str(name), params) or f" It has {some_names(list(params))}."
        raise OptionError(f"--order-by {name}: the model has no such parameter.{hint}")
    latents, dims = schema.having("latent"), params[name].dims
    if not dims:
        raise OptionError(
            f"--order-by {name}: that is a single number, and one with an entry for each component is needed"
        )
    preferred = [dim for dim in dims if any(latent.of == dim for latent in latents)]
    preferred += [dim for dim in dims if any(dim in latent.dims[1:] for latent in latents)]
    return (*preferred, dims[0])[0]


def ordered(engine: Engine, outcome: Outcome, name: str) -> Outcome:
    """The same fit with its components relabelled, or else with a warning that says why they cannot be."""
    layout, dim = engine.layout, component_dim(engine.data.schema, name)
    order = _ascending(outcome.params[name], layout.dims[name], dim)
    if (np.diff(order) > 0).all():
        return outcome
    theta = {param: value[None] for param, value in outcome.params.items()}
    permuted = {param: _permuted(value, layout.dims[param], dim, order) for param, value in theta.items()}
    (height,), _ = engine.evaluate(theta)
    cause = "a fixed entry would change"
    for trial in _relabellings(layout, permuted, dim, len(order)):
        if all((np.abs(trial[param][0] - theta[param][0])[held] == 0).all() for param, held in layout.fixed.items()):
            if np.isclose(engine.evaluate(trial)[0][0], height, rtol=1e-10, atol=1e-7):
                params = {param: value[0, ...] for param, value in trial.items()}
                return replace(outcome, params=params, warnings=[_renumbered(w, dim, order) for w in outcome.warnings])
            cause = "the fit would change, as it does where labels, a prior or the model itself tell them apart"
    message = f"the levels of {dim} are not ordered by {name}, because they are not interchangeable: {cause}"
    return replace(outcome, warnings=[*outcome.warnings, {"code": "not_ordered", "message": message}])


def _ascending(value: Array, dims: tuple[str, ...], dim: str) -> Array:
    """By the first entry along the other axes, and then by the next. A transition matrix goes by its diagonal."""
    each = np.arange(value.shape[dims.index(dim)])
    keys = np.stack([value[tuple(k if axis == dim else slice(None) for axis in dims)].ravel() for k in each])
    return np.asarray(np.lexsort(keys.T[::-1]))


def _permuted(value: Array, dims: tuple[str, ...], dim: str, order: Array) -> Array:
    for axis, name in enumerate(dims, 1):
        value = np.take(value, order, axis=axis) if name == dim else value
    return value


def _relabellings(layout: Layout, permuted: Arrays, dim: str, size: int) -> Iterator[Arrays]:
    """Where a Bernoulli latent picks one of two components, swapping them also turns its probability p into 1 - p."""
    chances = [name for name, domain in layout.domains.items() if domain == "probability" and size == 2]
    for count in range(_MOST_COMPLEMENTS + 1):
        for names in combinations(sorted(chances, key=lambda name: dim in layout.dims[name]), count):
            yield permuted | {name: 1 - permuted[name] for name in names}


def _renumbered(warning: dict[str, str], dim: str, order: Array) -> dict[str, str]:
    if warning["code"] not in _NAMING_COMPONENTS:
        return warning
    moves = ", ".join(f"{old} is now {new}" for new, old in enumerate(order.tolist()) if old != new)
    return warning | {"message": f"{warning['message']} (this numbers {dim} as it was before ordering: {moves})"}
