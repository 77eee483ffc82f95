"""Counting the directions that data can determine, by the way that suits the size and kind of the model."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..model.checked import CheckedModel
from ..runtime.data.cells import some_names
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine
from ..runtime.errors import FitError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Arrays
from ..runtime.search.starts import pass_work
from .coordinates import count_free
from .identifiability import Identifiability, identify
from .many_levels import MOST_AT_ALL, identify_large, most_direct
from .subtables import growing_subtables

_MOST_ON_ONE_UNIT = 100_000_000  # free parameters × the work of a pass
_MOST_ENTRIES_NAMED = 6
_FAR = 30.0  # where a logistic function is level to rounding

Count = tuple[int, list[dict[str, str]]]  # n_params, and warnings


def counted(model: CheckedModel, engine: Engine, layout: Layout, theta: Arrays, forced: bool) -> Count:
    """Raises `FitError` with the cause if it cannot be had."""
    found = first = _identified(model, engine, layout, theta, forced)
    if found is None or first is None:
        cause = f"they cannot be reduced to {MOST_AT_ALL:,} that stand for the rest"
        raise FitError(f"{cause} (--identify checks all the same)")
    if any(np.abs(theta[name]).max() > _FAR for name in first.params if layout.domains[name].is_place):
        with suppress(FitError):  # a ridge is there at the neutral values too, and a plateau far out is not
            neutral = _identified(model, engine, layout, layout.default(1), forced)
            found = min(found, neutral or found, key=lambda one: one.n_null)
    if found.n_null:
        return found.n_params, [{"code": "not_identifiable", "message": _ridge_words(model, engine, found)}]
    if first.n_null:
        cause = "the likelihood is level there, as when an input separates the outcomes. A prior would give an estimate"
        return found.n_params, [{"code": "degenerate", "message": f"{_listed(engine, first)} ran far out: {cause}"}]
    return found.n_params, []


def _identified(
    model: CheckedModel, engine: Engine, layout: Layout, theta: Arrays, forced: bool
) -> Identifiability | None:
    free = count_free(layout)
    if engine.data.schema.is_one_unit:
        for part in growing_subtables(engine.data):
            if not forced and free * pass_work(engine.on(part)) > _MOST_ON_ONE_UNIT:
                raise FitError("it would be slow here (--identify checks all the same)")
            # What a part of the data can determine, the whole can.
            if not (whole := identify(model, engine, theta, layout, part)).n_null:
                break
        return whole
    is_large = free > most_direct(engine.data) and can_be_cut(engine.data.schema) and not engine.data.schema.lists
    found = identify_large(model, engine, layout, theta) if is_large else None
    return identify(model, engine, theta, layout) if found is None and (forced or free <= MOST_AT_ALL) else found


def _listed(engine: Engine, found: Identifiability) -> str:
    names = []
    for name in found.params:
        places = np.argwhere(np.atleast_1d(found.entries[name]))[: _MOST_ENTRIES_NAMED + 1].tolist()
        few = len(places) <= _MOST_ENTRIES_NAMED and not found.entries[name].all()
        names += [engine.layout.entry_name(name, tuple(place)) for place in places] if few else [name]
    return ", ".join(names) if len(names) <= 2 * _MOST_ENTRIES_NAMED else some_names(found.params)


def _ridge_words(model: CheckedModel, engine: Engine, found: Identifiability) -> str:
    listed = _listed(engine, found)
    prior = ", so only the prior can choose among them" if model.priors else ""
    hold = "If it is not meant to, hold" if model.priors else "Hold"
    hint = found.hint or f"{hold} {found.n_null} of these entries with `fix`, or simplify the model."
    return (
        f"data like these can determine only {found.n_params} of the {found.n_params + found.n_null} free "
        f"directions: other values of {listed} fit exactly as well{prior}. {hint}"
    )
