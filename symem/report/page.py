"""The report: one page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from ..derive.derivation import Derivation
from .markup import Child, stylesheet, tag, written
from .mathml import derivation_html
from .parts import Grid, model_html, tables_html, warnings_html
from .plots import Chart, as_figure, as_image, traces

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_STARTS = 200


def report_page(
    derivation: Derivation, result: Mapping[str, Any], summary: Sequence[str], grids: list[Grid], charts: list[Chart]
) -> str:
    """`result` is as in the result file, `summary` has its first lines in words, and `grids` its estimates."""
    sections: dict[str, Child] = {
        "Warnings": list(warnings_html(result["warnings"])),
        "Model": [model_html(derivation.model), _options(result)],
        "Estimates": [tables_html(grids)],
        "Plots": [_figure(chart) for chart in charts],
        "Starts": [_figure(traces(result)), _starts(result["starts"])],
        "Derivation": [derivation_html(derivation)],
    }
    sections = {title: content for title, content in sections.items() if content}
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{result['name']}: a symem report"),
        stylesheet("parts", "page"),
    )
    header = tag(
        "header",
        tag("h1", result["name"]),
        (tag("p", line) for line in summary),
        tag("nav", (tag("a", title, href=f"#{title.lower()}") for title in sections)),
    )
    body = (tag("section", tag("h2", title), content, id=title.lower()) for title, content in sections.items())
    return f"<!DOCTYPE html>\n{written(tag('html', head, tag('body', header, body, class_='symem'), lang='en'))}\n"


def _options(result: Mapping[str, Any]) -> Element:
    def items() -> Iterator[tuple[str, Iterable[str]]]:
        yield "columns", (f"{name} = {', '.join(columns)}" for name, columns in result["bind"].items() if columns)
        yield "weights", filter(None, [result["weights"]])
        yield "set", (f"{name} = {value:.15g}" for name, value in result["set"].items())
        held = (result.get("first_step") or {}).get("held", [])
        yield "fixed", result["fix"][len(held) :]
        yield "from the first step", held

    given = ((term, "; ".join(values)) for term, values in items())
    return tag("dl", ((tag("dt", term), tag("dd", words)) for term, words in given if words))


def _figure(chart: Chart) -> Element:
    image = base64.b64encode(as_image(as_figure([chart], titled=False), "svg")).decode()
    picture = tag("img", src=f"data:image/svg+xml;base64,{image}", alt=chart.title)
    return tag("figure", tag("h3", chart.title), picture, tag("figcaption", chart.caption))


def _starts(starts: Sequence[Mapping[str, Any]]) -> Element:
    rows = [
        (
            str(n),
            ": ".join(map(str, filter(None, [start["status"].replace("_", " "), start.get("reason")]))),
            str(start.get("n_iter", "")),
            "" if start["objective"] is None else f"{start['objective']:.4f}",
        )
        for n, start in enumerate(starts[:_MOST_STARTS], 1)
    ]
    note = f"and {len(starts) - len(rows)} more, in the JSON result" if len(starts) > len(rows) else ""
    grid = Grid(("start", "how it ended", "iterations", "objective"), rows, labels=2, note=note)
    return tag("details", tag("summary", "How each start ended"), tables_html([grid]))
