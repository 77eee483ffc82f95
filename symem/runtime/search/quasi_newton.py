"""L-BFGS over many nonnegative entries, where multiplicative updates crawl.

An entry near 0 barely moves under such an update, or in its logarithm. In its square root, 0 is an ordinary point, and
the information of a count is about the same whatever its size. A probability takes the angle whose sine that is.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from ..schema import Array
from .surface import Surface

_MOST_SCORES = 1500
_PATIENCE = 25  # steps, over which it stops unless it gains the tolerance
_SCALE_RANGE = 3.0  # the factor by which an entry's scale may differ from its parameter's median


def suits_roots(surface: Surface) -> bool:
    """Whether nothing is hidden, and every free entry is a positive number or a probability with no other bound."""
    layout, engine = surface.layout, surface.engine
    others = layout.mask_of(lambda domain: domain.name not in ("positive", "probability", "simplex"))
    return not (others.any() or engine.data.schema.having("latent") or engine.outline.walls)


def climb_in_roots(
    surface: Surface, flat: Array, mapped: Array, tol: float, tick: Callable[[], None]
) -> tuple[Array, float]:
    """The highest point that is found from `flat`, and its objective. `mapped` is where an EM step leads."""
    layout, sites, here = surface.layout, surface.sites(flat[None]), np.zeros(1, dtype=int)
    moving = sites.moving[0]
    is_angle = layout.mask_of(lambda domain: domain.name == "probability")[moving]
    origin = np.exp(sites.free[0, moving] / 2)
    origin = np.where(is_angle, np.arctan(origin), origin)

    def rate(roots: Array) -> Array:
        """Of the logarithms and logits."""
        return np.where(is_angle, 4 / np.sin(2 * roots), 2 / roots)

    # An EM step is about the score times a variance, which tells each entry's scale.
    em_step = layout.to_free(layout.unflatten(mapped[None]))[0] - sites.free[0]
    scale = np.full(len(flat), np.nan)
    scale[moving] = np.sqrt(np.abs(em_step / sites.gradient[0]))[moving] / rate(origin)
    scale = layout.by_domain(lambda _, part: _near_median(part), scale)[moving]
    best, heights = flat, [float(surface.heights(flat[None])[0])]
    highest = heights[0]

    def loss(step: Array) -> tuple[float, Array]:
        nonlocal best, highest
        roots, moves = origin + scale * step, np.zeros((1, len(flat)))
        moves[0, moving] = 2 * np.log(np.abs(np.where(is_angle, np.tan(roots), roots))) - sites.free[0, moving]
        point = surface.points(sites, here, moves)
        height = float(surface.heights(point)[0])
        if height > highest:
            best, highest = point[0], height
        slope = (sites.gradient - surface.responses(sites, here, moves))[0, moving] * rate(roots) * scale
        return min((heights[0] - height) / surface.weight, 1e100), -np.nan_to_num(slope, posinf=0, neginf=0)

    def after_step(intermediate_result: OptimizeResult) -> None:
        tick()
        heights.append(highest)
        if len(heights) > _PATIENCE and highest - heights[-_PATIENCE] < tol:
            raise StopIteration

    if moving.any():
        options = {"maxfun": _MOST_SCORES, "ftol": 0, "gtol": 0}
        minimize(loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", callback=after_step, options=options)
    return best, highest


def _near_median(scales: Array) -> Array:
    known = np.isfinite(scales) & (scales > 0)
    median = np.median(scales[known]) if known.any() else 1.0
    return np.where(known, np.clip(scales, median / _SCALE_RANGE, median * _SCALE_RANGE), median)
