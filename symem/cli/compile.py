"""`symem compile`."""

from typing import Any

import click

from .options import model_options
from .terminal import check_output, deliver


@click.command("compile")
@click.argument("model")
@model_options
@click.option("--plain", is_flag=True, help="Write the printed algorithm as a short script, to read or to change.")
@click.option("--gaps", is_flag=True, help="Let a plain script take empty cells and known latents.")
@click.option("-o", "--output", metavar="FILE", help="Write to this file, such as fitter.py.")
def compile_command(model: str, output: str | None, **options: Any) -> None:
    """Write a fitter that runs on numpy and scipy alone."""
    from ..api.model import load

    check_output(output, model)
    deliver(load(model).compile(**options), output)
