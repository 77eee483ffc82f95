"""The Hessian and the step of a numeric update."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Expr, Mul, Tuple

from ...algebra.nodes import Ref, Same, free_indices, parts_of
from ...derive.derivation import Update
from ..document import Block, Line, display, line, names, say
from ..formulas.boxes import MINUS, THIN, Fraction, Glyph, inverted, raised, row, times, transposed
from ..formulas.contraction import NoMatrixForm
from ..formulas.rewriting import with_normal_densities
from ..formulas.symbols import Letters
from ..formulas.writer import finite
from .notes import notes
from .theory import Theory

_MOST_PARTS = 4000  # nodes in a Hessian
_PARTIAL, _TWO = Glyph("∂"), Glyph("2")


def newton_blocks(theory: Theory, update: Update, letters: Letters) -> Iterator[Block]:
    """The Hessian's blocks on and above its diagonal, and then the step."""
    writer, entries = theory.writer, update.entries + update.companions
    hessian, length, collected = theory.newton_symbols
    every = [
        (ref, twin, finite(value))
        for n, ref in enumerate(entries)
        for twin, value in zip(update.twins[n:], update.hessian[n][n:], strict=True)
    ]
    blocks = [_on_diagonal(theory, *block) for block in every if block[2] != 0]
    values = Tuple(*(with_normal_densities(value) for *_, value in blocks))
    if blocks and sum(1 for _ in parts_of(values)) <= _MOST_PARTS:
        entries_are = "has these entries" + ", apart from those that are 0" * (blocks != every) + ":"
        yield say("The Hessian {} " + ("is" if blocks == every[:1] == every else entries_are), hessian)
        pairs = zip(blocks, writer.equations.shortened(values), strict=True)
        yield display(*(_second_derivative(theory, update, *block[:2], value, letters) for block, value in pairs))
        yield from notes(writer)
    else:
        yield say("The Hessian {} is " + ("too long to print." if blocks else "0."), hessian)

    unknowns = [writer.equation(ref, letters=letters)[0] for ref in entries]
    shown = [at for ref in entries for at in ref.positions if not writer.symbols.is_vector_axis(at)]
    each = [letters[index] for index in update.batch if index in shown]
    repeats = say("Newton's method repeats" + ", for each {}," * bool(each), *[names(each)] * bool(each))
    if entries[1:] or not set(shown) <= set(update.batch):
        yield say("With {} for the vector that holds all of {}, {}", collected, names(unknowns), repeats)
    else:
        collected = unknowns[0]
        yield repeats
    gradient = row(Glyph("∇"), theory.objective)
    yield display(line(collected, "←", collected, MINUS, times(length, inverted(hessian), gradient)))
    text = "The step length {} is cut back until {} does not fall, and {} is made negative definite if it is not."
    text += " A parameter that has a closed form takes that, and not its step." * bool(update.companions)
    text += " A constrained parameter moves on an unconstrained scale." * any(r.var.domain != "real" for r in entries)
    yield say(text, length, theory.objective, hessian)


def _on_diagonal(theory: Theory, ref: Ref, twin: Ref, value: Expr) -> tuple[Ref, Ref, Expr]:
    """A block that is 0 unless two of its indices are equal, as its entries where they are."""
    for delta in Mul.make_args(value):
        if isinstance(delta, Same) and not theory.writer.symbols.is_vector_axis(delta.args[0]):
            for own, other in (delta.args, delta.args[::-1]):
                if own in ref.positions and other in twin.positions:
                    return _on_diagonal(theory, ref, *Tuple(twin, value).xreplace({other: own}))
    return ref, twin, value


def _second_derivative(theory: Theory, update: Update, ref: Ref, twin: Ref, value: Expr, known: Letters) -> Line:
    """A block of the Hessian: as a matrix or a vector if it can be, and else by its typical entry."""
    writer, value = theory.writer, theory.writer.readable(value)
    ends = [
        tuple(at for at in one.positions[-1:] if writer.symbols.is_vector_axis(at) and at not in update.batch)
        for one in (ref, twin)
    ]
    indices = [*ref.positions, *twin.positions, *sorted(free_indices(value), key=str)]
    for rows, columns in (ends, ((), ())):
        letters = writer.symbols.letters((at for at in indices if at not in rows + columns), known)
        try:
            formula = writer.form(value, letters, rows + columns)
            break
        except NoMatrixForm:
            continue
    first, second = writer.form(ref, letters, rows), writer.form(twin, letters, columns)
    both = row(first, THIN, _PARTIAL, transposed(second) if rows and columns else second)
    by = row(_PARTIAL, raised(first, _TWO) if ref == twin else both)
    return line(Fraction(row(raised(_PARTIAL, _TWO), theory.objective), by), "=", formula)
