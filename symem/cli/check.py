"""`symem check`."""

from typing import Any

import click

from .options import model_options
from .terminal import deliver

FAILED = 1


@click.command("check")
@click.argument("model")
@model_options
@click.option("--seed", type=int, metavar="S", help="Seeds the data and the parameters that are made up.")
@click.option("--gaps", is_flag=True, help="Test the derivation for data with empty cells and known latents.")
def check_command(model: str, **options: Any) -> None:
    """Test a model's derivation numerically, on data drawn from it. The exit status is 1 if a test fails."""
    from ..api.model import load

    report = load(model).check(**options)
    deliver(str(report), None)
    if not report.passed:
        raise click.exceptions.Exit(FAILED)
