"""What the commands write, and where."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ..api.files import check_writable, input_files, write_text
from ..api.text import printable


def prepare_streams() -> None:
    """A pipe or a file gets UTF-8. A terminal that lacks a symbol shows an escape for it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def complain(kind: str, message: str) -> None:
    """An error or a warning, on standard error."""
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow", bold=True)
    click.echo(f"{label} " + "\n".join(map(printable, message.split("\n"))), err=True)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Show the Python warnings of a block as the command's own, once its work is done."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        yield
    for note in notes:
        complain("warning", str(note.message))


def check_output(output: str | None, *inputs: str) -> None:
    """Refuse, before any work, a file that cannot be written or that the command reads."""
    if output is not None:
        check_writable(output, input_files(*inputs))


def deliver(text: str, output: str | None) -> None:
    """To the file, or else to standard output."""
    text = text if text.endswith("\n") else text + "\n"
    if output is None:
        click.echo(text, nl=False)
    else:
        write_text(output, text)
