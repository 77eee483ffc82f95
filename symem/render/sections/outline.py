"""The whole derivation, in the order of a textbook."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..document import Block, Display, Frame, heading, say
from ..formulas.boxes import Word
from .acceleration import acceleration_section
from .e_step import e_step_section
from .m_step import m_step_section, update_printers
from .statements import model_section
from .theory import Theory
from .variational import Variational


def outline(theory: Theory, proof: bool) -> Iterator[Block]:
    title = "Variational EM for {}" if theory.is_bound else "EM for {}" if theory.is_em else "Estimates for {}"
    yield heading(0, title, Word(theory.writer.schema.name))
    yield from model_section(theory.writer)
    yield from theory.likelihood_section()
    e_step: list[Block] = []
    argument = Variational(theory) if theory.is_bound else theory
    if theory.is_em:
        yield from argument.bound_section()
        section, e_step = e_step_section(theory)
        yield from section
    yield from theory.objective_section()
    if theory.writer.derivation.steps:
        yield from m_step_section(theory)
        yield heading(1, "The algorithm")
        yield Frame(tuple(_merged(_algorithm(theory, e_step))))
        if theory.writer.derivation.acceleration is not None:
            yield from acceleration_section(theory, theory.writer.derivation.acceleration)
    if proof:
        yield from argument.proof_section()


def _algorithm(theory: Theory, e_step: list[Block]) -> Iterator[Block]:
    started = say("{} and {}", theory.now, theory.factor) if theory.is_bound else theory.now
    height = say("the bound {}", theory.height()) if theory.is_bound else theory.height()
    yield say("Choose a start for {}, and repeat until {} stops rising.", started, height)
    if theory.is_em:
        yield heading(3, "E-step")
        yield from e_step
        yield heading(3, "M-step")
    solving = False
    for printer in update_printers(theory):
        blocks = list(printer.summary())
        if solving and len(blocks) == 1:
            yield say("Then set")
        solving = len(blocks) > 1
        yield from blocks


def _merged(blocks: Iterable[Block]) -> list[Block]:
    """With neighbouring updates in one display, so that their arrows line up."""
    merged: list[Block] = []
    for block in blocks:
        if merged and isinstance(block, Display) and isinstance(last := merged[-1], Display) and _assign(block, last):
            merged[-1] = Display(last.lines + block.lines)
        else:
            merged.append(block)
    return merged


def _assign(*displays: Display) -> bool:
    return all(line.relation == "←" for display in displays for line in display.lines)
