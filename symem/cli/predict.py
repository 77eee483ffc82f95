"""`symem predict`."""

from typing import Any

import click

from .options import data_options
from .terminal import check_output, showing_warnings


@click.command("predict")
@click.argument("fit")
@click.argument("data")
@data_options
@click.option("--latent", metavar="NAME", help="Only this latent, with a line for each of its rows or groups.")
@click.option("--by-row", is_flag=True, help="A line for each row, even where the latents belong to groups.")
@click.option("--filtered", is_flag=True, help="Add each state's posterior given only the rows up to its own.")
@click.option("--residuals", is_flag=True, help="Add fitted values, and quantile residuals given the earlier rows.")
@click.option("--ahead", type=int, metavar="H", help="Forecast H steps of each sequence instead.")
@click.option("-o", "--output", metavar="FILE", help="Write to this .csv, .tsv or .parquet file.")
def predict_command(fit: str, data: str, output: str | None, **options: Any) -> None:
    """Write posteriors, log-likelihoods, imputed cells, residuals or forecasts, as CSV.

    FIT is a result saved by `symem fit -o`. Rows keep the order that they have in DATA.
    """
    from ..api.saved_fits import load_fit
    from ..api.table_files import write_table

    check_output(output, fit, data)
    with showing_warnings():
        write_table(load_fit(fit).predict(data, **options), output)
