"""A model's text, places in it, and errors that point at them."""

from dataclasses import dataclass

from ..runtime.errors import ModelError


@dataclass(frozen=True)
class Span:
    """The characters from `start` up to `end`."""

    start: int
    end: int


@dataclass(frozen=True)
class Source:
    """A model's text, and the name by which messages call it."""

    text: str
    name: str = "<model>"

    def line_of(self, span: Span) -> int:
        """The line on which a span starts, from 1."""
        return self.text.count("\n", 0, span.start) + 1

    def error(self, message: str, *spans: Span, hint: str = "") -> ModelError:
        """An error with an excerpt and carets for each span. The hint follows the last carets."""
        excerpts = [self._excerpt(span) for span in spans]
        error = ModelError(("\n".join([message, *excerpts]) + " " + hint).rstrip())
        error.places, error.brief = tuple((span.start, span.end) for span in spans), f"{message}\n{hint}".rstrip()
        return error

    def _excerpt(self, span: Span) -> str:
        number = self.line_of(span)
        line = self.text.split("\n")[number - 1].replace("\t", " ").rstrip()
        column = span.start - (self.text.rfind("\n", 0, span.start) + 1)
        width = max(1, min(span.end - span.start, len(line) - column))
        margin = " " * len(str(number))
        return (
            f"{margin}--> {self.name}:{number}:{column + 1}\n{margin} |\n"
            f"{number} | {line}\n{margin} | {' ' * column}{'^' * width}"
        )
