"""Whether each distribution of a model has a total probability of 1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.checked import Branch, CheckedModel, Draw
from ...model.ordinal import ORDINAL
from ...runtime.schema import Array
from ...simulation.evaluator import At, Evaluator
from ...simulation.grid import can_have_unit_mass, total_mass
from .report import Finding

_PLACES = 6
_ALLOWED = 2e-5


def density_findings(model: CheckedModel, evaluator: Evaluator) -> Iterator[Finding]:
    """One for each distribution, at arguments that it takes in the evaluator's arrays."""
    for draw in (*model.draws, *model.priors):
        at = At().spanning(draw.plates, evaluator.sizes)
        for branch in draw.branches:
            mask = np.broadcast_to(evaluator.value(branch.guard, at), at.shape) > 0
            if branch.name in ("Delta", "Flat") or not mask.any():
                continue
            places = np.argwhere(mask)
            places = places[np.unique(np.linspace(0, len(places) - 1, _PLACES).astype(int))].tolist()
            spots = [At(dict(zip(draw.plates, place, strict=True))) for place in places]
            masses = _masses(draw, branch, evaluator, spots)
            worst = masses[np.argmax(np.nan_to_num(np.abs(masses - 1), nan=np.inf))]
            verb = "integrates" if branch.continuous else "sums"
            claim = f"{branch.name} (line {model.source.line_of(draw.span)}) {verb} to 1"
            note = "" if abs(worst - 1) <= _ALLOWED else f"it {verb} to {worst:.6g}"
            yield Finding("density", claim, float(abs(worst - 1)), _ALLOWED, note)


def _masses(draw: Draw, branch: Branch, evaluator: Evaluator, spots: list[At]) -> Array:
    if branch.family is not None:
        arguments = [np.array([evaluator.value(held.value, at) for at in spots], float) for held in branch.arguments]
        masses = total_mass(branch.family, arguments, len(spots))
        # A density with a cured share falls short of 1 at some arguments only.
        return (
            np.where(masses > 0, np.maximum(masses, 1), masses)
            if not branch.family.built_in and can_have_unit_mass(branch.family)
            else masses
        )
    if branch.continuous:
        return np.array([_ratio_to_scipy(draw, branch, evaluator, at) for at in spots])
    if not draw.axes:
        is_ordinal = branch.name in ORDINAL
        outcomes: list[Any] = list(range(evaluator.sizes[branch.arguments[-1].axes[0].dim] + is_ordinal))
    else:  # every way to spread two counts
        units = np.eye(evaluator.sizes[draw.axes[0].dim])
        outcomes = [a + b for a, b in itertools.combinations_with_replacement(units, 2)]
    total, lengths = np.zeros(len(spots)), evaluator.arrays.get(draw.var.of or "")  # of the lists that it picks from
    length = None if lengths is None else [lengths[at.positions[draw.plates[0]]] for at in spots]
    for outcome in outcomes:
        for n, at in enumerate(spots):
            values = evaluator.arrays[draw.var.name].copy()
            values[tuple(at.positions.values())] = outcome
            trial = replace(evaluator, arrays=evaluator.arrays | {draw.var.name: values})
            total[n] += np.exp(trial.value(branch.log_density, at)) * (length is None or outcome < length[n])
    return total


def _ratio_to_scipy(draw: Draw, branch: Branch, evaluator: Evaluator, at: At) -> float:
    """A density of several dimensions is compared with one that is known to be normalised."""
    from scipy import stats

    peer = {"MultivariateNormal": stats.multivariate_normal, "Dirichlet": stats.dirichlet}.get(
        branch.name, stats.invwishart
    )
    arguments = [evaluator.entries(held.value, held.axes, at) for held in branch.arguments]
    value = evaluator.entries(draw.target, draw.axes, at)
    if branch.name == "Dirichlet" and not value.all():  # an entry is fixed at 0, where there is no density to compare
        value, name = np.full(value.shape, 1 / len(value)), draw.var.name
        evaluator = replace(
            evaluator, arrays=evaluator.arrays | {name: np.broadcast_to(value, evaluator.arrays[name].shape)}
        )
    return float(np.exp(evaluator.value(branch.log_density, at) - peer(*arguments).logpdf(value)))
