"""The progress bar of a fit."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..runtime.search.multistart import Progress


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None] | None]:
    """A callback that draws on standard error and leaves nothing behind, or None where that is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.SpinnerColumn(), bars.BarColumn(20), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("preparing", total=None)

        def show(state: Progress) -> None:
            words = f"{state.finished}/{state.starts} starts, iteration {state.iteration}, best {state.objective:.4f}"
            bar.update(task, description=words, completed=state.finished, total=state.starts)

        yield show
