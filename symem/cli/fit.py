"""`symem fit`."""

import os
from typing import Any

import click

from ..runtime.errors import OptionError
from .options import data_options, fit_options, init_files, model_options
from .progress import progress_bar
from .terminal import check_output, complain, deliver


@click.command("fit")
@click.argument("model")
@click.argument("data")
@model_options
@data_options
@fit_options
@click.option("--stderr-kind", metavar="information|robust", help="Robust errors hold even where the model is wrong.")
@click.option("--cluster", metavar="COLUMN", help="Robust errors that allow for dependence within these clusters.")
@click.option("--bootstrap", type=int, metavar="N", help="Take standard errors and intervals from N refits instead.")
@click.option(
    "--identify/--no-identify", default=None, help="Check identifiability. By default only large models skip it."
)
@click.option("--first-step", metavar="FIT", help="Hold the parameters that this fit has too; errors allow for that.")
@click.option("--stream", is_flag=True, help="Read the data in chunks on each pass, so that it need not fit in memory.")
@click.option("--scheduler", metavar="ADDRESS|local", help="Run the passes on this Dask cluster, or start one here.")
@click.option("-o", "--output", metavar="FILE", help="Save the result here, at the end and at intervals before it.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, in place of the table.")
@click.option("--latex", is_flag=True, help="Print the table as LaTeX.")
def fit_command(model: str, data: str, output: str | None, as_json: bool, latex: bool, **options: Any) -> None:
    """Fit a model to data, and print the estimates.

    DATA is a file, a folder or a glob. --set, --fix, --bind and --init may be repeated. Ctrl-C ends the search and
    keeps the best fit so far.
    """
    from ..api.model import load
    from ..api.raised_warnings import quietly
    from ..api.result_file import is_fit_of
    from ..api.saved_fits import load_fit

    if as_json and latex:
        raise OptionError("give --json or --latex, but not both. To have both, save the JSON with -o")
    loaded = load(model)
    if options["first_step"] is not None:
        options["first_step"] = load_fit(options["first_step"])
    check_output(
        output, *(file for file in init_files() if os.path.isfile(file) and not is_fit_of(file, loaded.source))
    )
    with progress_bar() as progress, quietly():
        fit = loaded.fit(data, output=output, progress=progress, **options)
    deliver(fit.to_json() if as_json else fit.to_latex() if latex else str(fit), None)
    for warning in fit.warnings:
        complain("warning", f"{warning['message']} [{warning['code']}]")
