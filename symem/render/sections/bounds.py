"""The lower bound that stands in for Q where sums of parameters lie inside its logarithms."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Tuple

from ...algebra.nodes import free_indices, parts_of
from ...derive.derivation import Bound, Relation
from ..document import Block, Line, display, heading, line, names, say
from ..formulas.boxes import PLUS, Word, call
from ..formulas.rewriting import gathered
from ..formulas.writer import Writer, finite
from .notes import notes
from .theory import Theory

_REASONS = {
    "identity": "Write each difference in terms that are not negative:",
    "split": "The logarithm is concave, so by Jensen's inequality a sum splits among its terms:",
    "tangent": "Minus the logarithm is convex, so it lies above its tangent:",
    "mean": "A geometric mean is at most the arithmetic mean, which parts the entries of a product:",
}
_CONSTANT = (PLUS, Word("const"))


def bound_blocks(theory: Theory, bound: Bound) -> Iterator[Block]:
    """Each relation that is used, and the bound that they give."""
    writer = theory.writer
    params = names(writer.entry(var) for var in bound.old.values())
    yield heading(2, "A bound for {}", params)
    yield say(
        "{} has a sum inside a logarithm, and no closed-form maximum in {}. So bound it at the newest values, {}.",
        theory.objective,
        params,
        theory.old,
    )
    for rule, reason in _REASONS.items():
        if used := [relation for relation in bound.relations if relation.rule == rule]:
            yield say(reason)
            yield display(*(_relation(writer, relation) for relation in used))
            if shares := {share.target.var: share for relation in used for share in relation.shares}:
                yield say("Each weight is a term's share of its sum, and need never be stored:")
                sides = (writer.sides(None, [share.target, share.value]) for share in shares.values())
                yield display(*(line(name, "=", value) for name, value in sides))
    yield say("So, up to a constant, {} is at least", theory.objective)
    value = gathered(finite(writer.equations.expression(bound.value)), writer.symbols)
    yield display(line(call(theory.minorant, theory.now, theory.old), "=", writer.write(value)))
    yield from notes(writer)
    yield say("The two touch at {}, so whatever raises {} raises {}.", theory.old, theory.minorant, theory.objective)


def _relation(writer: Writer, relation: Relation) -> Line:
    both = Tuple(relation.left, relation.right)
    letters = writer.symbols.letters(part for part in parts_of(both) if part in free_indices(both))
    left, right = writer.sides(None, both.args, letters)
    if relation.rule in ("identity", "mean"):
        return line(left, "=" if relation.rule == "identity" else "≤", right)
    return line(left, "≥", right, *_CONSTANT)
