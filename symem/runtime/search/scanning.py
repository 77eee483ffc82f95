"""Starts for the parameters that no guess at the latents informs, as those in a `Delta` or on a plateau."""

import numpy as np

from ..engine import Engine
from ..schema import Array, is_sound

_GUESSES = 4
_STEPS = 4.0 ** np.arange(-15, 15)
_MOST_LEVEL, _NOTICEABLE = 8, 1e-3
_AT_ONCE, _CLEAR_FALL = 4, 50.0


def scanned(engine: Engine, flat: Array, pivot: Array, cells: Array, rng: np.random.Generator) -> Array:
    """The starts `flat` [S, entry], with each such entry chosen in turn by the objective, the others at `pivot`.

    An entry may be a multiplier or a location, so it is tried in (−1, 1) and at some of the observed `cells`. Newton's
    method from 0 would have a multiplier take over a location's work, and reach the same wrong hill from every start.
    """
    layout, chosen = engine.layout, updated_by(engine, "likelihood")
    entries = np.flatnonzero(chosen & layout.mask_of())
    if not len(entries):
        return flat
    starts = layout.to_free(layout.unflatten(np.where(chosen, pivot, flat)))
    for start in starts:
        for entry in np.tile(rng.permutation(entries), 2):
            guesses = [start[entry], cells.mean(), *rng.choice(cells, 1), *rng.uniform(-1, 1, _GUESSES)]
            trials = np.repeat(start[None], len(guesses), axis=0)
            trials[:, entry] = guesses
            objectives = engine.quick_objective(layout.hold(layout.from_free(trials)))
            start[entry] = guesses[np.argmax(np.where(is_sound(objectives), objectives, -np.inf))]
    return np.where(chosen, layout.flatten(layout.hold(layout.from_free(starts))), flat)


def updated_by(engine: Engine, rule: str) -> Array:
    """[entry]: whether the M-step has this rule for it."""
    layout, outline = engine.layout, engine.outline
    names = {one.name for block in outline.blocks if block.rule == rule for one in block.unknowns}
    names = {member for name in names for member in outline.stacks.get(name, (name,))}
    return layout.flatten({name: np.full((1, *shape), name in names) for name, shape in layout.shapes.items()})[0] > 0


def off_plateaus(engine: Engine, flat: Array, pivot: Array) -> Array:
    """The starts [S, entry], but where Newton's method moved no real entry from its `pivot`, at the plateau's edge.

    A predictor that is far off, as beside a fixed intercept, can saturate its function in every row.
    """
    entries = np.flatnonzero(updated_by(engine, "newton") & engine.layout.mask_of(lambda d: d.is_unconstrained))
    flat, ways = flat.copy(), np.arange(flat.shape[1]) == entries[:_MOST_LEVEL, None]
    for start in np.flatnonzero((flat == pivot)[:, entries].all(axis=1)) if len(entries) else ():
        edges = [_near_edge(engine, flat[start], sign * way) for way in ways for sign in (1.0, -1.0)]
        flat[start] = max(edges, key=lambda edge: edge[0])[1]
    return flat


def _near_edge(engine: Engine, point: Array, way: Array) -> tuple[float, Array]:
    """The highest objective, and its point, on ever finer grids about where it first changes along a ray."""
    steps, best = np.append(0, _STEPS), (-np.inf, point)
    for _ in range(3):
        trials = point + steps[:, None] * way
        values = _until_it_falls(engine, trials)
        if not (edge := int(np.argmax(np.abs(values - values[0]) > _NOTICEABLE))):
            break
        best = max(best, (values.max(), trials[values.argmax()]), key=lambda found: found[0])
        steps = np.linspace(steps[edge - 1], steps[edge], 16)
    return best


def _until_it_falls(engine: Engine, trials: Array) -> Array:
    """The objective at each point, a few at a time, as far as a clear fall. Beyond, an E-step may hardly settle."""
    values = np.empty(0)
    for at in range(0, len(trials), _AT_ONCE):
        more = engine.quick_objective(engine.layout.unflatten(trials[at : at + _AT_ONCE]))
        values = np.append(values, np.where(is_sound(more), more, -np.inf))
        if values[-1] < values.max() - _CLEAR_FALL:
            break
    return values
