"""Equally weighted draws from the posterior that a fit has saved, with its exact means and variances."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from ..runtime.schema import Array, Arrays
from .saved_precisions import Precision


def posterior_draws(
    saved: Mapping[str, Arrays],
    domains: Mapping[str, str],
    entries: Mapping[str, Array],
    precisions: Sequence[Precision],
    pairs: int,
) -> Arrays:
    """For each latent, [entry, 2 × pairs] at its flat `entries`. `saved` has each one's mean and sd.

    Latents that share no precision are independent, as the factors of q are. A positive one is taken to be Gamma, and
    a probability Beta.
    """
    counts = [len(at) for at in entries.values()]
    normals = dict(zip(entries, np.split(_normals(sum(counts), pairs), np.cumsum(counts)[:-1]), strict=True))
    for precision in precisions:
        sizes = [saved[name]["mean"].size for name in precision.latents]
        starts = dict(zip(precision.latents, np.cumsum([0, *sizes]), strict=False))
        if names := [name for name in precision.latents if name in entries]:
            places = np.concatenate([starts[name] + entries[name] for name in names])
            joint = precision.deviations(places, np.concatenate([normals[name] for name in names]))
            normals |= zip(names, np.split(joint, np.cumsum([len(entries[name]) for name in names])[:-1]), strict=True)
    draws = {}
    for name, at in entries.items():
        mean, sd = (saved[name][key].reshape(-1, 1)[at] for key in ("mean", "sd"))
        z = np.concatenate([normals[name], -normals[name]], axis=1)
        draws[name] = _with_moments(z / z.std(axis=1, keepdims=True), mean, sd, domains[name])
    return draws


def _normals(count: int, pairs: int) -> Array:
    """[count, pairs]. Where there are enough pairs they are quasi-random, with exactly the identity as covariance."""
    from scipy.stats import qmc

    if count > pairs:
        return np.random.default_rng(1).standard_normal((count, pairs))
    points = special.ndtri(qmc.Sobol(count, rng=0).random(pairs))
    left, _, right = np.linalg.svd(points, full_matrices=False)
    return np.asarray(np.sqrt(pairs) * (left @ right).T)


@np.errstate(all="ignore")
def _with_moments(z: Array, mean: Array, sd: Array, domain: str) -> Array:
    if domain == "real":
        return mean + sd * z
    shares = (z.argsort(axis=1).argsort(axis=1) + 0.5) / z.shape[1]
    if domain == "probability":
        size = mean * (1 - mean) / sd**2 - 1
        values, top = special.betaincinv(mean * size, (1 - mean) * size, shares), 1.0
    else:
        values, top = special.gammaincinv((mean / sd) ** 2, shares) * sd**2 / mean, np.inf
    exact = mean + sd * (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    for fallback in (values, mean):  # so that no draw leaves the domain
        exact = np.where(((exact > 0) & (exact < top)).all(axis=1, keepdims=True), exact, fallback)
    return exact
