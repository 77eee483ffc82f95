"""The checks that suit one fit, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...model.checked import CheckedModel
from ...runtime.engine import Engine
from ...runtime.errors import ModelError, OptionError
from ...runtime.schema import Array, Arrays
from ..resampling import EngineMaker
from ..residuals import quantile_residuals
from .classes import class_tables
from .contingency import Unsuited, bivariate_residuals, column_label, finite_items, whole_table
from .residual_tests import residual_summary


def diagnose(
    model: CheckedModel, engine: Engine, engine_on: EngineMaker, theta: Arrays, n_params: int, has_absent: bool
) -> dict[str, Any]:
    """`notes` says why any check that one might expect is left out."""
    data, notes = engine.data, list[str]()
    found: dict[str, Any] = dict.fromkeys(("g2", "chi2", "df", "p_value"))
    found |= {"bivariate_residuals": [], "classes": class_tables(engine, theta), "residuals": {}, "notes": notes}
    if items := finite_items(model, data, theta, has_absent):
        try:
            found |= whole_table(model, engine, theta, items, n_params)
        except Unsuited as cause:
            notes.append(f"there is no G² or χ²: {cause}")
        if found["g2"] is not None and found["p_value"] is None:
            why = "the table is too sparse for the χ² law" if found["df"] > 0 else "no degrees of freedom are left"
            notes.append(f"G² has no p-value: {why}")
    if len(items) > 1:
        try:
            found["bivariate_residuals"] = bivariate_residuals(engine_on, data, theta, items)
        except (Unsuited, ModelError) as cause:
            notes.append(f"there are no bivariate residuals: {str(cause).splitlines()[0]}")
    # The residual of a 0 or a 1 says nothing of shape, but along a sequence it shows dependence.
    is_binary = bool(items) and all(item.counts.max() <= 2 for item in items) and data.first is None
    if found["p_value"] is None and not found["bivariate_residuals"] and not is_binary:
        for name, at, values in residual_columns(model, engine, theta, notes.append):
            if summary := residual_summary(data, values, is_smooth(model, name)):
                found["residuals"][column_label(data, name, at)] = summary
        if any(summary["normality_p"] is None for summary in found["residuals"].values()):
            notes.append(
                "residuals of counts and censored cells lie at the middle of a jump, so are not tested for normality"
            )
    if not any(found.values()) and found["g2"] is None:
        notes.append("no check suits this model: it has no table of responses, no classes and no residuals")
    return found


def is_smooth(model: CheckedModel, name: str) -> bool:
    """Whether a variable's distribution function has no jumps, so that its residuals are normal."""
    draw = next(draw for draw in model.draws if draw.var.name == name)
    return not draw.intervals and all(branch.continuous for branch in draw.branches)


def residual_columns(
    model: CheckedModel, engine: Engine, theta: Arrays, note: Callable[[str], None]
) -> Iterator[tuple[str, tuple[int, ...], Array]]:
    """A variable, an entry of it, and that entry's quantile residuals [row]. `note` is told of those that have none."""
    try:
        residuals, refusals = quantile_residuals(model, engine, theta, note)
    except (ModelError, OptionError) as cause:
        note(f"there are no residuals: {str(cause).splitlines()[0]}")
        return
    for name, cause_words in refusals.items():
        note(f"'{name}' has no residuals: {cause_words}")
    for name, values in residuals.items():
        yield from ((name, at, values[:, *at]) for at in np.ndindex(values.shape[1:]))
