"""What all charts share: their look, and their way into a figure or an image."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from ...runtime.schema import Array
from ..markup import legible

INK, DATA, ACCENT = "#1f2933", "#c5ccd6", "#2a6fb0"
MOST_PANELS = 9
_COLOURS = (ACCENT, "#e08214", "#2f9e73", "#b8548f", "#7561b5", "#c9443a", "#3fb0c9", "#8a6d3b", "#9aa528", "#6b7785")
_WIDTH = 8.4  # inches
_MOST_TICKS = 40
_LONGEST_LABEL = 28
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "symem",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.axisbelow": True,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": "#616e7c",
    "ytick.color": "#616e7c",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "axes.formatter.limits": (-4, 7),
}


@dataclass(frozen=True)
class Chart:
    """A grid of panels. `draw` is given their axes, in reading order."""

    title: str
    caption: str
    draw: Callable[[list[Axes]], object]
    panels: int = 1
    across: int = 3
    height: float | None = None  # of a row, in inches

    @property
    def grid(self) -> tuple[int, int]:
        across = 2 if self.panels == 4 and self.across == 3 else min(self.across, self.panels)
        return math.ceil(self.panels / across), across

    @property
    def inches(self) -> float:
        down, across = self.grid
        return down * (self.height or (3.4, 2.7, 2.2)[min(across, 3) - 1])

    def draw_on(self, figure: FigureBase) -> None:
        self.draw([figure.add_subplot(*self.grid, n + 1) for n in range(self.panels)])


class _Figure(Figure):
    """It shows itself in a notebook without pyplot, and keeps its style for the ticks that are made as it is drawn."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        return as_image(self, "png")


def as_figure(charts: Sequence[Chart], titled: bool = True) -> Figure:
    """The charts, one above another."""
    heights = [chart.inches + 0.4 * titled for chart in charts]
    with matplotlib.rc_context(_STYLE):
        figure = _Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(charts), height_ratios=heights, squeeze=False)
        for chart, part in zip(charts, parts.flat, strict=True):
            chart.draw_on(part)
            if titled:
                part.suptitle(legible(chart.title), x=0.01, ha="left", weight="bold", size=11)
    return figure


def as_image(figure: Figure, format: str) -> bytes:
    sink = io.BytesIO()
    with warnings.catch_warnings():
        if format == "svg":  # its viewer sets the text, in fonts of its own
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(sink, format=format, dpi=110, metadata={"Date": None} if format == "svg" else None)
    return sink.getvalue()


def colour(n: int) -> str:
    return _COLOURS[n % len(_COLOURS)]


def short(text: str) -> str:
    """A user's text, as a label."""
    text = legible(" ".join(text.split()))
    return text if len(text) <= _LONGEST_LABEL else f"{text[:16]}…{text[-11:]}"


def name_ticks(axes: Axes, side: str, labels: Sequence[str]) -> None:
    """Names at 0, 1, … along "x" or "y"; only some of them, if they are many."""
    places = range(0, len(labels), math.ceil(len(labels) / _MOST_TICKS))
    names = [short(labels[at]) for at in places]
    crowded = side == "x" and len(names) * (1 + max(map(len, names))) > 110 * axes.get_position().width
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    getattr(axes, f"set_{side}ticks")(places, names, **slant)


def add_legend(axes: Axes) -> None:
    """Beside the chart, from what is labelled on one of its panels."""
    # matplotlib's own search would skip a label that starts with an underscore.
    named = {a.get_gid(): a for a in (*axes.get_children(), *(bars[0] for bars in axes.containers)) if a.get_gid()}
    if 1 < len(named) <= len(_COLOURS) + 2:
        axes.figure.legend(list(named.values()), [short(str(name)) for name in named], loc="outside right upper")


def heat_map(axes: Axes, values: Array, down: Sequence[str], across: Sequence[str], signed: bool) -> None:
    """With each value written in its cell, where there is room."""
    top = float(np.abs(values).max()) or 1.0
    shading: dict[str, Any] = {"cmap": "RdBu", "vmin": -top, "vmax": top} if signed else {"cmap": "Blues", "vmin": 0}
    image = axes.imshow(values, aspect="auto", interpolation="nearest", **shading)
    name_ticks(axes, "x", across)
    name_ticks(axes, "y", down)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(down) > 25 or len(across) > 12:
        axes.figure.colorbar(image, ax=axes)
        return
    for (row, column), value in np.ndenumerate(values):
        words = f"{value:.2f}" if 0.1 <= top < 100 else f"{value:.3g}"
        axes.text(column, row, words, ha="center", va="center", color="white" if abs(value) > 0.62 * top else INK)
