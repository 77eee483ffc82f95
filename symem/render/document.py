"""A derivation as prose and displayed formulas, in no format yet. Only boxes hold a user's text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .formulas.boxes import EMPTY, WIDE, Box, Operator, Row

Inline = str | Box


@dataclass(frozen=True)
class Paragraph:
    parts: tuple[Inline, ...]


@dataclass(frozen=True)
class Heading:
    """Level 0 is the title, and level 3 a label inside a frame."""

    level: int
    text: Paragraph


@dataclass(frozen=True)
class Line:
    """One formula, in two parts. The lines of a display are aligned where these meet."""

    left: Box
    right: Row
    remark: Box | None = None

    @property
    def rest(self) -> Row:
        """All but the left part."""
        return self.right if self.remark is None else Row((*self.right.items, WIDE, self.remark))

    @property
    def inline(self) -> Box:
        return Row((self.left, *self.rest.items))

    @property
    def relation(self) -> str:
        first = self.right.items[0]
        return first.text if isinstance(first, Operator) else ""


@dataclass(frozen=True)
class Display:
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Frame:
    blocks: tuple[Block, ...]


Block = Heading | Paragraph | Display | Frame


def say(template: str, *fillings: Inline | Paragraph) -> Paragraph:
    """A paragraph, with a filling for each `{}`."""
    first, *texts = template.split("{}")
    parts: list[Inline] = [first]
    for filling, text in zip(fillings, texts, strict=True):
        parts += [*(filling.parts if isinstance(filling, Paragraph) else [filling]), text]
    return Paragraph(tuple(part for part in parts if part != ""))


def names(items: Iterable[Inline | Paragraph]) -> Paragraph:
    """a, b and c."""
    items = list(items)
    return say(" and ".join(filter(None, [", ".join(["{}"] * (len(items) - 1)), "{}" * bool(items)])), *items)


def heading(level: int, template: str, *fillings: Inline | Paragraph) -> Heading:
    return Heading(level, say(template, *fillings))


def line(left: Box | None, *rest: str | Box, remark: Box | None = None) -> Line:
    """A formula whose strings are relations: `line(a, "=", b, "=", c)`."""
    parts = [Operator(part) if isinstance(part, str) else part for part in rest]
    return Line(left or EMPTY, Row(tuple(parts)), remark)


def display(*lines: Line) -> Display:
    return Display(lines)
