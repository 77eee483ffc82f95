"""Made-up inputs that suit a model's bounds and known conditions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sympy import Expr, S

from ...algebra.nodes import Both, Ref, has_role
from ...model.checked import CheckedModel, Draw
from ...model.draws import inputs_of
from ...model.intervals import contains
from ...model.reading import refs_in
from ...runtime.data.dataset import Dataset
from ...runtime.data.lists import lists_in, without_repeats
from ...runtime.domains.registry import entry_bounds
from ...runtime.errors import DataError
from ...runtime.schema import Arrays, firsts_of
from ...simulation.evaluator import At, Evaluator, as_stored

_TRIES = 300


def with_bounds_in_order(model: CheckedModel, like: Dataset, rng: np.random.Generator) -> Dataset:
    """With other inputs where a lower bound is above the upper, or where a value is censored on both sides."""
    evaluator = Evaluator.of(like, {}, padded=True)
    for draw in (draw for draw in model.draws if draw.intervals or draw.truncation):
        needs = (S(need) for need, _ in draw.branches[0].needs)
        _meet(
            draw,
            Both(*(need for need in needs if not has_role(need, "param", "latent", "observed"))),
            evaluator,
            set(),
            rng,
        )
    inputs = [variable for variable in like.schema.having("input") if not like.schema.is_list(variable)]
    return replace(
        like, arrays=like.arrays | {v.name: as_stored(like, v.name, evaluator.arrays[v.name]) for v in inputs}
    )


def with_events_holding(model: CheckedModel, like: Dataset, truth: Arrays, rng: np.random.Generator) -> Arrays:
    """The drawn values, with other inputs where a known condition fails, or a value is not between its bounds."""
    evaluator = Evaluator.of(like, {}, padded=True)
    evaluator.arrays |= truth
    kept = {*model.schema.lists, *(ref.var.name for draw in model.draws for ref in refs_in(inputs_of(draw)))}
    for draw, condition in _events(model):
        _meet(draw, condition, evaluator, kept, rng)
    return {name: evaluator.arrays[name] for name in truth}


def with_lists_of(like: Dataset, values: Arrays) -> Dataset:
    """With the items of these padded lists, [row, place]."""
    schema, arrays = like.schema, dict[str, Any](like.arrays)
    for name in (variable.name for variable in schema.having("input") if schema.is_list(variable)):
        old = lists_in(arrays, name)
        items = values[name][np.arange(old.width) < old.lengths[:, None]]
        arrays[name] = replace(old, items=items, starts=np.cumsum(old.lengths) - old.lengths)
        if firsts_of(name) in arrays:
            arrays[firsts_of(name)] = without_repeats(arrays[name])
    return replace(like, arrays=arrays)


def _events(model: CheckedModel) -> Iterator[tuple[Draw, Expr]]:
    yield from ((draw, contains(draw.intervals[0], draw.target)) for draw in model.draws if draw.exact is not None)
    yield from ((event, S(event.branches[0].support)) for event in model.events)


def _meet(draw: Draw, condition: Expr, evaluator: Evaluator, kept: set[str], rng: np.random.Generator) -> None:
    """Draw the inputs of each place again until a condition holds there, near what they are compared with."""
    refs = refs_in([condition])
    own = [ref for ref in refs if ref.var.role == "input" and ref.var.name not in kept and _is_on_plate(ref, draw)]
    if not own:
        return
    compared = [np.ravel(evaluator.arrays[ref.var.name]) for ref in refs if ref.var.role != "seen" and not ref.var.of]
    pool, at = np.concatenate([np.arange(3.0), *compared]), At().spanning(draw.plates, evaluator.sizes)
    for _ in range(_TRIES):
        failing = ~np.broadcast_to(evaluator.value(condition, at) > 0, at.shape)
        if not failing.any():
            return
        for var in (ref.var for ref in own):
            cells = evaluator.arrays[var.name]
            new = rng.choice(pool, cells.shape) + rng.normal(size=cells.shape) * rng.choice([0.1, 1.0], cells.shape)
            new = rng.integers(evaluator.sizes[var.of], size=cells.shape) if var.of else new
            new = np.rint(new).astype(cells.dtype) if var.domain in ("count", "binary", "level") else new
            low, high = entry_bounds(var.domain)
            fails = failing if failing.shape == cells.shape else failing.reshape(len(cells), -1).any(axis=1)
            fails = fails.reshape(fails.shape + (1,) * (cells.ndim - fails.ndim))
            evaluator.arrays[var.name] = np.where(fails & (low <= new) & (new <= high), new, cells)
    raise DataError("no made-up inputs meet its bounds and known conditions")


def _is_on_plate(ref: Ref, draw: Draw) -> bool:
    return ref.positions[:1] == draw.plates[:1]
