"""Starts for the parameters that no guess at the latents informs, as those in a `Delta`."""

import numpy as np

from ..engine import Engine
from ..schema import Array, is_sound

_GUESSES = 4


def scanned(engine: Engine, flat: Array, pivot: Array, cells: Array, rng: np.random.Generator) -> Array:
    """The starts `flat` [S, entry], with each such entry chosen in turn by the objective, the others at `pivot`.

    An entry may be a multiplier or a location, so it is tried in (−1, 1) and at some of the observed `cells`. Newton's
    method from 0 would have a multiplier take over a location's work, and reach the same wrong hill from every start.
    """
    layout, outline = engine.layout, engine.outline
    names = {one.name for block in outline.blocks if block.rule == "likelihood" for one in block.unknowns}
    names = {member for name in names for member in outline.stacks.get(name, (name,))}
    chosen = layout.flatten({name: np.full((1, *shape), name in names) for name, shape in layout.shapes.items()})[0]
    entries = np.flatnonzero((chosen > 0) & layout.mask_of())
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
