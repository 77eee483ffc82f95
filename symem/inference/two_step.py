"""The covariance of estimates that were found with other parameters held at those of an earlier fit.

With θ₁ held, the second step solves s₂(θ₁, θ₂) = 0. So a change δ in θ₁ moves θ₂ by V₂ (∂s₂/∂θ₁) δ, where V₂ is the
inverse information of the second step. The first estimates are consistent whatever θ₂ is, so they are uncorrelated with
s₂, and the two sources of error add (Gong and Samaniego 1981; for latent classes, Bakk and Kuha 2018).
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from ..runtime.engine import Engine
from ..runtime.schema import Array
from .coordinates import entry_names, outside_domains
from .information import Information

_STEP = 1e-3  # in standard errors


@np.errstate(all="ignore")
def with_first_step(
    engine: Engine, flat: Array, found: Information, labels: list[str], covariance: Array
) -> tuple[Engine, Information]:
    """The engine with the held entries counted as estimated, and the covariance of both steps' estimates.

    `covariance` is the first fit's, over the entries that `labels` names. One that has no error there is known here.
    """
    layout = engine.layout
    places = {name: at for at, name in enumerate(entry_names(layout, np.ones(layout.size, dtype=bool)))}
    kept = [n for n, label in enumerate(labels) if label in places]
    at, covariance = np.array([places[labels[n]] for n in kept], dtype=np.intp), covariance[np.ix_(kept, kept)]
    positions = layout.unflatten(np.arange(layout.size)[None])
    turned = {name: v.swapaxes(-1, -2) if layout.domains[name].is_symmetric else v for name, v in positions.items()}
    mirror = layout.flatten(turned)[0].astype(np.intp)[at]

    errors = np.sqrt(np.diag(covariance))
    scales = np.where(errors > 0, errors, 1.0)
    roots, vectors = np.linalg.eigh(np.nan_to_num(covariance / scales / scales[:, None]))
    moves = np.zeros((np.count_nonzero(roots > 1e-12), layout.size))  # [direction, entry], each one standard error long
    moves[:, at] = moves[:, mirror] = (vectors * np.sqrt(np.abs(roots))).T[roots > 1e-12] * np.nan_to_num(errors)

    freed = copy(engine)
    freed.layout, estimated, lost = copy(layout), np.zeros(layout.size, dtype=bool), np.zeros(layout.size, dtype=bool)
    estimated[at] = estimated[mirror] = True
    lost[at] = lost[mirror] = np.isnan(errors)
    masks = layout.unflatten(estimated[None])
    freed.layout.fixed = {name: np.asarray(fixed & ~masks[name][0]) for name, fixed in layout.fixed.items()}

    moving = layout.mask_of() & ~found.boundary
    for move in moves:
        step = _STEP
        while any((outside_domains(freed.layout, flat + side * move) & (move != 0)).any() for side in (step, -step)):
            if (step := step / 10) < 1e-12:
                break
        ahead, behind = layout.flatten(engine.score(layout.unflatten(flat + np.outer([step, -step], move))))
        move += found.covariance @ np.where(moving, (ahead - behind) / (2 * step), 0.0)
    return freed, replace(found, covariance=found.covariance + moves.T @ moves, boundary=found.boundary | lost)
