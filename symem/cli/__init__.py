"""The `symem` command. A command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
from typing import Any

import click

from ..runtime.errors import SymemError
from .check import check_command
from .compile import compile_command
from .derive import derive_command
from .diagnose import diagnose_command
from .fit import fit_command
from .lsp import lsp_command
from .new import new_command
from .predict import predict_command
from .report import report_command
from .select import select_command
from .simulate import simulate_command
from .terminal import complain, prepare_streams

REFUSED = 2
INTERRUPTED = 130


class _Commands(click.Group):
    """Turns a refusal into a message and an exit status. click itself ends quietly on a broken pipe."""

    def invoke(self, ctx: click.Context) -> Any:
        prepare_streams()
        try:
            return super().invoke(ctx)
        except SymemError as error:
            complain("error", str(error))
        except click.UsageError as error:
            path = (error.ctx or ctx).command_path
            complain("error", f"{error.format_message()}\nSee '{path} --help'.")
        except MemoryError:
            complain("error", "there is not enough memory for this model on these data")
        except KeyboardInterrupt:
            complain("error", "interrupted before there was a result")
            raise click.exceptions.Exit(INTERRUPTED) from None
        raise click.exceptions.Exit(REFUSED)


@click.group(
    "symem",
    cls=_Commands,
    commands=[
        derive_command,
        fit_command,
        compile_command,
        predict_command,
        diagnose_command,
        select_command,
        simulate_command,
        report_command,
        check_command,
        new_command,
        lsp_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="symem")
def main() -> None:
    """An EM compiler: declare a latent-variable model, read its derivation, run its fitter."""
    # sympy's many long-lived objects make the collector take a fifth of a small fit, much of it at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
