"""`symem select`."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from ..api.text import printable
from ..runtime.errors import OptionError
from .options import data_options, fit_options, init_files, model_options
from .terminal import check_output, complain, deliver


def _ranges(ctx: click.Context, option: click.Parameter, items: tuple[str, ...]) -> dict[str, Sequence[str | int]]:
    found: dict[str, Sequence[str | int]] = {}
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        ends = re.fullmatch(r"(-?[0-9]{1,9}) *\.\. *(-?[0-9]{1,9})", text)
        if name in found:
            raise OptionError(f"--over gives {name} twice")
        found[name] = range(int(ends[1]), int(ends[2]) + 1) if ends else text.split(",")
        if not (name and text and found[name]) or (".." in text and not ends):
            raise OptionError(f"--over {item}: write it as K=1..6, with the smaller number first, or as K=2,4,8")
    return found


@contextmanager
def _status_line() -> Iterator[Callable[[str], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("preparing") as status:
        yield lambda words: status.update(Text(printable(words)))


@click.command("select")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.argument("data")
@click.option("--over", multiple=True, metavar="NAME=A..B", callback=_ranges, help="Values to try: K=1..6, or K=2,4,8.")
@click.option("--folds", type=int, metavar="N", help="Add the held-out log-likelihood, by N-fold cross-validation.")
@click.option("--bootstrap", type=int, metavar="N", help="Test each fit against the one before, on N simulations.")
@click.option("--nested", is_flag=True, help="Each model is nested with the one before: add a chi-squared test.")
@click.option("--stream", is_flag=True, help="Read the data in chunks on each pass, so that it need not fit in memory.")
@model_options
@data_options
@fit_options
@click.option("-o", "--output", metavar="FILE", help="Save the comparison here, as JSON.")
@click.option("--save-best", metavar="FILE", help="Save the fit of lowest BIC here, as `symem fit -o` would.")
@click.option("--plot", metavar="FILE", help="Plot the criteria, in this .png, .svg or .pdf file.")
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON, in place of the table.")
def select_command(
    models: tuple[str, ...],
    data: str,
    output: str | None,
    save_best: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit each model at each size, and compare the fits.

    Several --over options give every combination. A fit that fails is reported, and the rest go on.
    """
    from ..api.raised_warnings import quietly
    from ..api.selection import select

    outputs = [path for path in (output, save_best, plot) if path is not None]
    for path in outputs:
        check_output(path, *models, data, *init_files())
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise OptionError("-o, --save-best and --plot each need a file of their own")
    if plot is not None:
        from ..api.reporting import image_format, save_figure

        image_format(plot)
    with _status_line() as progress, quietly():
        selection = select(models, data, progress=progress, **options)
    if output is not None:
        selection.save(output)
    if save_best is not None:
        selection.best.save(save_best)
    if plot is not None:
        save_figure(selection.plot(), plot)
    deliver(selection.to_json() if as_json else str(selection), None)
    for warning in selection.warnings:
        complain("warning", f"{warning['message']} [{warning['code']}]")
