"""What the commands write, and where."""

import io
import os
import sys

import click

from ..api.files import check_writable, write_text
from ..api.text import printable
from ..runtime.errors import OptionError


def prepare_streams() -> None:
    """A terminal that lacks a symbol should show an escape for it, and not stop the command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def complain(kind: str, message: str) -> None:
    """An error or a warning, on standard error."""
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow", bold=True)
    click.echo(f"{label} " + "\n".join(map(printable, message.split("\n"))), err=True)


def check_output(output: str | None, *inputs: str) -> None:
    """Refuse, before any work, a file that cannot be written or that the command reads."""
    if output is None:
        return
    check_writable(output)
    if os.path.isfile(output) and any(os.path.exists(name) and os.path.samefile(name, output) for name in inputs):
        raise OptionError(f"-o {output} would overwrite a file that this command reads")


def deliver(text: str, output: str | None) -> None:
    """To the file, or else to standard output."""
    text = text if text.endswith("\n") else text + "\n"
    if output is None:
        click.echo(text, nl=False)
    else:
        write_text(output, text)
