"""`symem diagnose`."""

from typing import Any

import click

from .options import data_options
from .terminal import check_output, deliver, showing_warnings


@click.command("diagnose")
@click.argument("fit")
@click.argument("data")
@data_options
@click.option("--weights", metavar="COLUMN", help="A column of frequency weights, if not the fit's own.")
@click.option("-o", "--output", metavar="FILE", help="Write to this file.")
@click.option("--json", "as_json", is_flag=True, help="Give JSON, in place of the tables.")
def diagnose_command(fit: str, data: str, output: str | None, as_json: bool, **options: Any) -> None:
    """Check how well a fit describes its data.

    FIT is a result saved by `symem fit -o`. The checks suit the model: the table of discrete responses and its pairs,
    the separation of latent classes, and the normality and autocorrelation of residuals.
    """
    from ..api.saved_fits import load_fit

    check_output(output, fit, data)
    with showing_warnings():
        found = load_fit(fit).diagnose(data, **options)
        deliver(found.to_json() if as_json else str(found), output)
