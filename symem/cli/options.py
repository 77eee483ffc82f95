"""Options that several commands share."""

import ast
import os
from collections.abc import Callable
from typing import Any

import click

from ..runtime.errors import OptionError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _stack(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _assignments(ctx: click.Context, option: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise OptionError(f"{option.opts[0]} {item}: write it as {option.metavar}")
        if found.setdefault(name, value) != value:
            raise OptionError(f"{option.opts[0]} gives {name} twice, as {found[name]} and as {value}")
    return found


def _starting_values(ctx: click.Context, option: click.Parameter, items: tuple[str, ...]) -> dict[str, Any] | None:
    """Later values replace earlier ones, so that one entry of a file can be changed."""
    values: dict[str, Any] = {}
    for item in items:
        if "=" in item and not os.path.exists(item):
            name, _, text = item.partition("=")
            values[name.strip()] = _numbers(name, text)
        else:
            from ..api.result_file import read_init

            values.update(read_init(item))
            init_files().append(item)
    return values or None


def init_files() -> list[str]:
    """The files that `--init` has read in this command."""
    return click.get_current_context().meta.setdefault("symem.init_files", [])


def _numbers(name: str, text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise OptionError(f"--init {name}: {text!r} is not a number, or a list such as [50,80]") from None


model_options = _stack(
    click.option(
        "--set", multiple=True, metavar="NAME=VALUE", callback=_assignments, help="A dim's size or a const's value."
    ),
    click.option("--fix", multiple=True, metavar="ENTRY=VALUE", help="Hold a parameter or an entry, as in 'A[1,0]=0'."),
)

data_options = _stack(
    click.option(
        "--bind",
        multiple=True,
        metavar="NAME=COLUMNS",
        callback=_assignments,
        help="The columns that a variable reads: x=waiting, x=a,b,c, 'x=item*' or 'x=*'.",
    ),
    click.option("--sep", metavar="CHAR", help="The separator of a text file, or 'tab'."),
    click.option("--decimal", metavar="CHAR", help="The decimal mark of a text file."),
    click.option("--encoding", metavar="NAME", help="The encoding of a text file, if it is not UTF-8."),
    click.option("--skip-rows", type=int, metavar="N", help="Lines to skip above the header."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, by its name or its number from 1."),
    click.option("--names", metavar="A,B,C", help="The columns' names, for a file with no header."),
    click.option(
        "--missing",
        multiple=True,
        metavar="[COLUMN=]CODE",
        callback=lambda ctx, option, codes: codes or None,
        help="A code for a missing cell, such as -99, in every column or in one.",
    ),
    click.option(
        "--drop-incomplete/--no-drop-incomplete", default=None, help="Leave out the rows that have a gap in an input."
    ),
)

fit_options = _stack(
    click.option("--weights", metavar="COLUMN", help="A column of frequency weights."),
    click.option(
        "--init",
        multiple=True,
        metavar="FILE|NAME=VALUE",
        callback=_starting_values,
        help="Start here: a JSON object of values, a saved result, or one value such as 'mu=[50,80]'.",
    ),
    click.option("--starts", type=int, metavar="N", help="How many starts. The default depends on the work."),
    click.option("--seed", type=int, metavar="S", help="Seeds the starts. A run is reproducible without it."),
    click.option("--max-iter", type=int, metavar="N", help="The most iterations of a start; 0 only evaluates it."),
    click.option("--tol", type=float, metavar="X", help="Stop when the gain left is below X; 0 runs all iterations."),
    click.option("--param-tol", type=float, metavar="X", help="Stop when no parameter moves by as much as X."),
    click.option("--accelerate", type=click.Choice(["squarem", "none"]), help="'none' is plain EM."),
    click.option(
        "--backend",
        type=click.Choice(["auto", "numpy", "native"]),
        default="auto",
        help="What runs the passes over the data; 'auto' picks by the size of the work.",
    ),
    click.option("--threads", type=int, metavar="N", help="Threads for the passes over the data."),
    click.option("--nodes", type=int, metavar="N", help="Quadrature nodes, where the E-step needs them."),
    click.option("--order-by", metavar="PARAM", help="Relabel interchangeable components so that this ascends."),
    click.option(
        "--stderr", is_flag=True, help="Add standard errors and 95% intervals, from the observed information."
    ),
)
