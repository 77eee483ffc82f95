"""Newton directions without the whole Hessian, by conjugate gradients with the EM step as preconditioner.

An EM step is about C⁻¹g, where g is the score and C the complete-data information (Jamshidian and Jennrich, 1993). So a
difference of two scores gives Hv, and a difference of two EM steps gives C⁻¹Hv, with no matrix formed.
"""

import numpy as np

from ..schema import Array
from .surface import LOG_UNIT, Quadratic, Sites, Surface, representable

_MOST_DIRECTIONS = 30
_KEPT_ENTRIES = 5_000_000
_CG_DIFFERENCE = 1e-2  # in complete-data standard errors: a numeric M-step does not resolve much less
_SLOWEST_RATE = 1e-5  # a gain of `tol` is found although an EM step takes only this share of it
_MULTIPLYING = 1e-3  # an EM step in a logarithm that, near the end, only an entry close to its boundary takes


def conjugate_quadratic(surface: Surface, sites: Sites, mapped: Array, tol: float) -> Quadratic:
    """The directions that conjugate gradients visit from each site. `mapped` is the EM step's end, [point, entry]."""
    em_steps = _em_steps(surface, sites, np.arange(len(mapped)), sites.free, mapped)
    # Such an entry would set the length of every difference, and yet bears on nothing.
    idle = surface.logs & (np.abs(em_steps) > _MULTIPLYING) & (np.abs(sites.gradient) < tol / 100)
    found = [_directions(surface, sites, at, em_steps[at], ~idle[at], tol) for at in range(len(mapped))]
    width = max(1, *map(len, found))
    directions, bends = np.zeros((len(found), width, surface.layout.size)), np.ones((len(found), width))
    for at, pairs in enumerate(found):
        for n, (direction, bend) in enumerate(pairs):
            directions[at, n], bends[at, n] = direction, bend
    returning = surface.logs & (np.abs(em_steps) > _MULTIPLYING) & (em_steps * sites.free < 0)
    slopes = (directions @ sites.gradient[..., None])[..., 0]
    return Quadratic(directions, slopes, np.maximum(np.abs(bends), 1e-15), bends < 0, 1.0 * returning)


def _em_steps(surface: Surface, sites: Sites, at: Array, free: Array, mapped: Array) -> Array:
    """In the coordinates. A redundant one, such as a simplex's largest entry, takes its part too."""
    steps = surface.layout.to_free(surface.layout.unflatten(mapped)) - free
    return np.where(np.isfinite(steps) & sites.moving[at], steps, 0.0)


def _directions(
    surface: Surface, sites: Sites, at: int, em_step: Array, active: Array, tol: float
) -> list[tuple[Array, float]]:
    """Conjugate directions at one site, each with minus the second derivative along it."""
    here, layout, widest = np.array([at]), surface.layout, surface.widest(sites)[at]
    residual, guess = sites.gradient[at] * active, em_step * active
    found: list[tuple[Array, float]] = []
    products: list[Array] = []
    first, promised = abs(residual @ guess), 0.0
    while len(found) < min(_MOST_DIRECTIONS, max(_KEPT_ENTRIES // layout.size, 5)):
        left = abs(residual @ guess)  # twice what an EM step would gain at the model's maximum so far
        if not left > max(_SLOWEST_RATE * tol, 1e-4 * first * (promised > 100 * tol)):
            break
        move = guess - sum(way * (guess @ product) / bend for (way, bend), product in zip(found, products, strict=True))
        length = min(left**-0.5, 1 / np.abs(move / widest).max())
        moves = representable(sites, here, _CG_DIFFERENCE * length * move[None])
        move, response = moves[0], surface.responses(sites, here, moves)[0] * active
        if not np.isfinite(bend := move @ response) or not bend:
            break
        unit = min(abs(bend) ** -0.5, 1e3 / _CG_DIFFERENCE, LOG_UNIT / np.abs(move * surface.logs).max())
        found.append((move * unit, bend * unit**2))
        products.append(response * unit)
        if bend < 0:
            break
        theta = layout.unflatten(surface.points(sites, here, moves))
        mapped = layout.flatten(surface.engine.step(theta)[1])
        change = em_step - _em_steps(surface, sites, here, layout.to_free(theta), mapped)[0]
        # Near a boundary C shrinks with the entry, so the EM step does not change as the score does.
        change += np.abs(em_step) * surface.logs * move
        share = residual @ move / bend
        residual, guess, promised = (
            residual - share * response,
            guess - share * change * active,
            promised + share**2 * bend,
        )
    return found
