"""A result's warnings, as Python's."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from ..runtime.errors import SymemWarning

_quiet = ContextVar("quiet", default=False)


def raise_warnings(notes: Iterable[Mapping[str, str]]) -> None:
    """At the line that called the caller."""
    for note in () if _quiet.get() else notes:
        warnings.warn(SymemWarning(f"{note['message']} [{note['code']}]", note["code"]), stacklevel=3)


@contextmanager
def quietly() -> Iterator[None]:
    """For a caller that reports the warnings of its fits itself."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
