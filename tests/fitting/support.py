"""What the tests of whole models share."""

import numpy as np

from symem.backends import build_engine
from symem.data import load_dataset
from symem.model import check_model


def engine_for(source, data, backend="numpy", threads=None, **options):
    model = check_model(source.replace(";", "\n"))
    return build_engine(model, load_dataset(model.schema, data, **options), backend=backend, threads=threads)


def single(theta):
    return {name: value[0] for name, value in theta.items()}


def slope_along(function, layout, theta, seed, step=1e-5):
    """A function's derivative along a random direction that keeps to the domains, and that direction."""
    free = layout.to_free(theta)
    direction = np.random.default_rng(seed).normal(size=free.shape)
    ahead, behind = (layout.from_free(free + sign * step * direction) for sign in (1, -1))
    change = {name: (ahead[name] - behind[name]) / (2 * step) for name in theta}
    return (function(ahead) - function(behind)) / (2 * step), change
