"""`symem derive`."""

from typing import Any

import click

from .options import model_options
from .terminal import check_output, deliver


@click.command("derive")
@click.argument("model")
@click.option("--format", type=click.Choice(["text", "latex", "markdown", "json"]), help="The default is text.")
@click.option("--standalone", is_flag=True, help="Make a whole LaTeX document.")
@click.option("--proof", is_flag=True, help="Append the proof that the likelihood rises.")
@model_options
@click.option("-o", "--output", metavar="FILE", help="Write to this file.")
def derive_command(
    model: str, format: str | None, standalone: bool, proof: bool, output: str | None, **options: Any
) -> None:
    """Print the derivation of EM for a model."""
    from ..api.model import load

    check_output(output, model)
    derivation = load(model).derive(**options)
    deliver(derivation.render(format or ("latex" if standalone else "text"), standalone, proof), output)
