"""A result's warnings, as Python's."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_quiet = ContextVar("quiet", default=False)


class SymemWarning(UserWarning):
    """There is a result, but with something to know. `code` is as in a result's warnings, where it has one."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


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
