"""`symem new`."""

import click

from ..api.gallery import DATA, MODEL, examples, find_example


@click.command("new")
@click.argument("example", required=False)
def new_command(example: str | None) -> None:
    """List the examples, or copy one here with its data."""
    if example is None:
        _list()
    else:
        _copy(example)


def _list() -> None:
    known = examples()
    width = max(map(len, known))
    for name, example in known.items():
        click.echo(f"{name:{width}}  {example.about}")
    click.echo("\nCopy one here, as in: symem new three_coins")


def _copy(name: str) -> None:
    example = find_example(name)
    example.copy_here()
    click.echo(f"{example.about}.\nData: {example.credit}\n\nCopied to {name}/. Now run:\n")
    click.echo(f"  symem derive {name}/{MODEL}")
    click.echo(f"  symem fit {name}/{MODEL} {name}/{DATA} {example.options}".rstrip())
