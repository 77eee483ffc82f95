"""`symem simulate`."""

from typing import Any

import click

from .options import data_options
from .terminal import check_output, showing_warnings


@click.command("simulate")
@click.argument("fit")
@click.option("-n", "n", type=int, metavar="ROWS", help="How many rows, for a model with no inputs.")
@click.option("--like", metavar="DATA", help="Take the inputs, groups and sequence lengths from these data.")
@click.option("--seed", type=int, metavar="S", help="Seeds the draws. A run is reproducible without it.")
@click.option("--total", type=int, metavar="N", help="The total of each Multinomial draw.")
@click.option("--latents", is_flag=True, help="Add columns for the latents.")
@data_options
@click.option("-o", "--output", metavar="FILE", help="Write to this .csv, .tsv or .parquet file.")
def simulate_command(fit: str, output: str | None, **options: Any) -> None:
    """Draw data from a saved fit, as a table that can be fitted again with the same options."""
    from ..api.saved_fits import load_fit
    from ..api.simulation import as_table
    from ..api.table_files import write_table

    check_output(output, fit, options["like"] or fit)
    with showing_warnings():
        write_table(as_table(load_fit(fit).simulate(**options)), output)
