"""`symem report`."""

from typing import Any

import click

from .options import data_options
from .terminal import check_output, showing_warnings


@click.command("report")
@click.argument("fit")
@click.argument("data")
@data_options
@click.option("--weights", metavar="COLUMN", help="A column of frequency weights, if not the fit's own.")
@click.option("-o", "--output", metavar="FILE", required=True, help="Such as report.html, or table.tex.")
def report_command(fit: str, data: str, output: str, **options: Any) -> None:
    """Write one page of HTML: the model, estimates, plots and derivation.

    FIT is a result saved by `symem fit -o`, and DATA are the data that it was fitted to. The page needs no network.
    A file whose name ends in .tex gets just the table of estimates, as LaTeX.
    """
    from ..api.saved_fits import load_fit

    check_output(output, fit, data)
    with showing_warnings():
        load_fit(fit).report(data, output, **options)
