"""Arrays of estimates whose axes have a meaning in the model. These need no data."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from ...algebra.nodes import Previous
from ...runtime.domains.registry import DOMAINS
from ...runtime.schema import Variable
from ..structure import parents, reads
from .canvas import MOST_PANELS, Chart, add_legend, colour, heat_map, name_ticks, short
from .fitted import Estimates, some_of


def _of_outcomes(estimates: Estimates) -> list[Variable]:
    """The parameters that observations read."""
    model = estimates.model
    read = (param for outcome in model.schema.having("observed") for param in parents(model, outcome.name, "param"))
    return list(dict.fromkeys(read))


def profiles(estimates: Estimates) -> Iterator[Chart]:
    """Of a parameter that has an entry for each class and each item."""
    classes = {latent.of: latent.name for latent in estimates.model.schema.having("latent") if latent.of}
    for param in _of_outcomes(estimates):
        own = param.dims[:-1] if param.domain == "simplex" and len(param.dims) == 3 else param.dims
        found = [axis for axis, dim in enumerate(own) if dim in classes]
        if len(own) != 2 or not found or DOMAINS[param.domain].rank == 2 or param.dims[0] == param.dims[1] == own[-1]:
            continue
        axis, title = found[0], f"Profiles: {param.name}"
        names = [f"{classes[own[axis]]} = {label}" for label in estimates.labels(own[axis])]
        items = len(estimates.labels(own[1 - axis]))
        if items < 3 and not DOMAINS[param.domain].is_share:  # a scatter says more
            continue
        if len(param.dims) == 2:
            bars = " Bars are confidence intervals." * (estimates.interval(param.name) is not None)
            caption = f"{param.name} along {own[1 - axis]}, with a line for each class.{bars}"
            yield Chart(title, caption, partial(_lines, estimates, param, axis, names), height=3.0)
        else:
            caption = f"For each class, the probabilities of {param.dims[2]} along {own[1 - axis]}."
            caption += some_of(MOST_PANELS, len(names), "classes")
            draw, across = partial(_stacks, estimates, param, axis, names), 1 if items > 10 else 3
            yield Chart(title, caption, draw, min(len(names), MOST_PANELS), across, height=2.4)


def _lines(estimates: Estimates, param: Variable, axis: int, names: list[str], panels: list[Axes]) -> None:
    (axes,), values, ends = panels, estimates.value(param.name), estimates.interval(param.name)
    labels = estimates.labels(param.dims[1 - axis])
    for n, name in enumerate(names):
        places = np.arange(len(labels)) + min(0.03 * len(labels), 0.3) * (n / max(len(names) - 1, 1) - 0.5)
        axes.plot(
            places, values.take(n, axis), "o-", color=colour(n), markersize=5 if len(labels) < 40 else 2, gid=name
        )
        if ends is not None:
            axes.vlines(places, *ends.take(n, axis + 1), color=colour(n), linewidth=1, alpha=0.7)
    if DOMAINS[param.domain].is_share:
        axes.set_ylim(-0.03, 1.03)
    axes.grid(axis="y", color="#e4e7eb")
    axes.set_ylabel(short(param.name))
    name_ticks(axes, "x", labels)
    add_legend(axes)


def _stacks(estimates: Estimates, param: Variable, axis: int, names: list[str], panels: list[Axes]) -> None:
    items, levels = estimates.labels(param.dims[1 - axis]), estimates.labels(param.dims[2])
    for n, axes in enumerate(panels):
        chances = estimates.value(param.name).take(n, axis).T
        for m, (level, part, top) in enumerate(zip(levels, chances, chances.cumsum(axis=0), strict=True)):
            axes.bar(range(len(items)), part, bottom=top - part, color=colour(m), gid=f"{param.dims[2]} = {level}")
        axes.set(title=short(names[n]), ylim=(0, 1), xlabel=short(param.dims[1 - axis]))
        name_ticks(axes, "x", items)
    add_legend(panels[0])


def transitions(estimates: Estimates) -> Iterator[Chart]:
    """Of a matrix of probabilities whose row is chosen by the step before."""
    model = estimates.model
    lagged = (ref.var for draw in model.draws for ref in reads(draw) if ref.var.role == "param" and ref.has(Previous))
    for var in dict.fromkeys(lagged):
        if var.domain == "simplex" and len(var.dims) == 2:
            caption = "The probability of moving from the state of each row to that of each column."
            yield _matrix(estimates, var.name, f"Transitions: {var.name}", caption, ("from", "to"))


def loadings(estimates: Estimates) -> Iterator[Chart]:
    """Of a matrix between the columns of an observation and the entries of a continuous latent."""
    schema = estimates.model.schema
    factors = {dim for latent in schema.having("latent") if not latent.of for dim in latent.dims[1:]}
    items = {dim for outcome in schema.having("observed") for dim in outcome.dims[1:]}
    for param in _of_outcomes(estimates):
        if len(param.dims) == 2 and param.domain == "real":
            down, across = param.dims
            if (down in items and across in factors) or (down in factors and across in items):
                caption = (
                    "How each column depends on each factor. Unless entries are fixed, a rotation may fit as well."
                )
                yield _matrix(estimates, param.name, f"Loadings: {param.name}", caption, (down, across))


def _matrix(estimates: Estimates, name: str, title: str, caption: str, sides: tuple[str, str]) -> Chart:
    param = estimates.model.schema.variables[name]
    down, across = map(estimates.labels, param.dims)
    height = min(0.9 + 0.38 * len(down), 6.5)

    def draw(panels: list[Axes]) -> None:
        heat_map(panels[0], estimates.value(name), down, across, signed=DOMAINS[param.domain].low < 0)
        panels[0].set(ylabel=short(sides[0]), xlabel=short(sides[1]))
        panels[0].set_box_aspect((height - 0.6) / min(0.9 * len(across), 6.5))

    return Chart(title, caption, draw, height=height)
