"""How the search went: the trace of each start, and the criteria of several fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...runtime.schema import Array
from .canvas import ACCENT, INK, Chart, add_legend, colour, name_ticks

Record = Mapping[str, Any]

_CRITERIA = {"bic": "BIC", "aic": "AIC", "icl": "ICL"}
_OTHER, _DISCARDED = "#9aa5b1", "#c9443a"


def traces(result: Record) -> Chart:
    best = np.array(result["trace"], dtype=float)
    kept = [start for start in result["starts"] if start.get("trace")]

    def draw(panels: list[Axes]) -> None:
        whole, top = panels
        for axes in panels:
            for start in kept if len(result["starts"]) > 1 else ():
                shade, name = (_DISCARDED, "discarded") if start["objective"] is None else (_OTHER, "other starts")
                steps, heights = np.array(start["trace"]).T
                axes.plot(steps, heights, color=shade, linewidth=0.8, marker="o", ms=2.5, markevery=[-1], gid=name)
            axes.plot(best, color=ACCENT, linewidth=2, marker="o", ms=4.5, markevery=[-1], gid="best start")
            axes.set_xlabel("iteration")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.ticklabel_format(axis="y", useOffset=False)
        whole.set(title="All iterations", ylabel="objective")
        depth = _depth(best, [start["objective"] for start in result["starts"] if start["objective"] is not None])
        top.set(title="Near the top", ylim=(best[-1] - depth, best[-1] + depth / 12))
        add_legend(whole)

    name = "lower bound on the log-likelihood" if result.get("objective") == "elbo" else "log-likelihood"
    caption = f"The {name}, with the log prior if there is one, after each iteration. A dot ends each start."
    return Chart("The trace of each start", caption, draw, panels=2)


def _depth(best: Array, ends: list[float]) -> float:
    """How far below the top to look, so as to see where most starts ended."""
    shortfall = best[-1] - np.quantile(ends or best[-1], 0.25)
    return float(max(1.3 * shortfall, min(5.0, (best[-1] - best[0]) / 10), 1e-3, 1e-9 * abs(best[-1])))


def criteria(table: Sequence[Record], labels: Sequence[str]) -> Chart:
    """`table` has a record for each fit of a selection."""
    held_out = any(record.get("held_out_loglik") is not None for record in table)

    def line(axes: Axes, key: str, name: str, shade: str, sign: int) -> None:
        values = np.array([record.get(key) for record in table], dtype=float)
        for model in dict.fromkeys(record["model"] for record in table):
            own = [n for n, record in enumerate(table) if record["model"] == model]
            axes.plot(own, values[own], "o-", color=shade, markersize=4.5, gid=name)
        if not np.isnan(values).all():
            best = np.nanargmin(sign * values)
            axes.plot(best, values[best], "o", color=shade, markersize=11, markerfacecolor="none")

    def draw(panels: list[Axes]) -> None:
        for n, (key, name) in enumerate(_CRITERIA.items()):
            line(panels[0], key, name, colour(n), 1)
        panels[0].set_ylabel("criterion (lower is better)")
        if held_out:
            line(panels[1], "held_out_loglik", "held out", INK, -1)
            panels[1].set_ylabel("held-out log-likelihood")
        for axes in panels:
            axes.grid(axis="y", color="#e4e7eb")
            name_ticks(axes, "x", labels)
        add_legend(panels[0])

    rough = " Those from a lower bound are approximate." * any(record.get("objective") == "elbo" for record in table)
    return Chart("Comparison of fits", "A ring marks the best by each criterion." + rough, draw, 1 + held_out)
