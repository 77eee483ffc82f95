"""`symem lsp`."""

import os
from importlib.util import find_spec

import click

from ..runtime.errors import OptionError


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, help="Has no effect. Some editors always pass it.")
def lsp_command() -> None:
    """Run a language server for an editor, on standard input and output."""
    if find_spec("pygls") is None:
        raise OptionError(
            "the language server needs pygls. Install it with: pip install pygls "
            "(or, in symem's clone: pip install '.[editor]')"
        )
    from ..editor.server import server

    os.environ["SYMEM_CACHE"] = "off"  # or every draft of a model would be kept on disk
    server.start_io()
