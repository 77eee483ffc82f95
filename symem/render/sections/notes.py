"""Explaining the symbols that the formulas so far have brought in."""

from __future__ import annotations

from collections.abc import Hashable

from ...algebra.nodes import Choose, Ref, Select, Var, fresh
from ...model.cuts import is_piece
from ..document import Block, Line, Paragraph, display, line, names, say
from ..formulas.boxes import (
    EQUALS,
    GIVEN,
    MINUS,
    ONE,
    Box,
    Fenced,
    Glyph,
    Letter,
    Operator,
    Word,
    call,
    indexed,
    raised,
    row,
)
from ..formulas.writer import Writer


def notes(writer: Writer) -> list[Block]:
    """`Here ψ is the digamma function`, and the like, for what has not been explained yet."""
    lines: list[Line] = []
    clauses: list[Paragraph] = []
    while new := writer.glossary.take_new():
        lines += (one for key in new for one in _definition(writer, key))
        clauses += filter(None, (_clause(writer, key) for key in new))
    blocks: list[Block] = [say("where"), display(*lines)] if lines else []
    return [*blocks, say("Here {}.", names(clauses))] if clauses else blocks


def _definition(writer: Writer, key: Hashable) -> list[Line]:
    """The lines that define a stack, a design vector, a moment or an array of cases."""
    for stack in writer.derivation.stacks:
        if key == stack.var:
            *leading, member = map(fresh, stack.var.dims)
            members = Choose(member, *(var.at(*leading) for var in stack.members))
            name, value = writer.equation(stack.var.at(*leading, member), members)
            return [line(name, "=", value)]
    if not isinstance(key, Var) or key not in writer.equations.named:
        return []
    target, value = writer.equations.named[key].target, writer.equations.named[key].value
    if isinstance(value, Select):
        letters = writer.symbols.letters(target.positions)
        name, cases = writer.write(target, letters), writer.atoms.cases(value, letters)
        return [line(name, "=", writer.write(option, letters), remark=when) for option, when in cases]
    name, formula = writer.shaped(target, [target, writer.readable(value)])
    return [line(name, "=", formula)]


def _clause(writer: Writer, key: Hashable) -> Paragraph | None:
    if isinstance(key, Var):
        return _mask_clause(writer, key.at(*map(fresh, key.dims)))
    if key == "mean":
        is_bound = writer.derivation.objective == "elbo"
        under = "the newest factors" if writer.derivation.carried else "the " + "approximate " * is_bound + "posterior"
        return say("{} is a mean under " + under, Glyph("𝔼"))
    if key == "conditional mean":
        return say("{} is a mean under the posterior, given the state in its subscript", Glyph("𝔼"))
    if key == "polygamma":
        digamma = writer.glossary.function("digamma")
        return say("{} is the derivative of {}", raised(digamma, Fenced(ONE)), digamma)
    if key == "tail slope":
        return say("{} is a derivative by the distribution's argument in its subscript", Glyph("∂"))
    if key == "pi":
        circle = writer.symbols.general["pi"]
        return None if circle == Letter("π") else say("{}", row(circle, EQUALS, Glyph("3.14159…")))
    if key == "firsts":
        return say("{} is the set of the sequences' first rows", writer.symbols.general["firsts"])
    return _function_clause(str(key), writer.glossary.function(str(key)))


def _mask_clause(writer: Writer, ref: Ref) -> Paragraph | None:
    if ref.var.role == "digits":
        letters = writer.symbols.letters(ref.positions)
        state, latent = letters[ref.positions[0]], writer.symbols.user(ref.var.name)
        return say("{} runs over the joint values of {}, with entries {}", state, latent, writer.write(ref, letters))
    if is_piece(ref.var):
        latent = writer.symbols.user(str(ref.var.of).partition(":")[2])
        words = "{} counts the points below {}, of those with which it is compared"
        return say(words, writer.symbols.user(ref.var.name), latent)
    if ref.var.role == "lost":
        letters = writer.symbols.letters(ref.positions)
        *rows, each = letters.values()
        kept = indexed(writer.symbols.user(ref.var.name), *rows)
        return say(
            "{} runs over the draws {} that were lost before {} was kept", each, writer.write(ref, letters), kept
        )
    if ref.var.role not in ("seen", "label", "uncensored"):
        return None
    source = writer.derivation.model.variables[ref.var.name]
    letters = writer.symbols.letters(ref.positions)
    own, cell = writer.write(ref, letters), indexed(writer.symbols.user(source.name), *letters.values())
    if ref.var.role == "seen":
        return say("{} is 1 where the data give {}, and 0 elsewhere", own, cell)
    return say("{} is the " + ("given" if ref.var.role == "label" else "true") + " value of {}", own, cell)


_OF_A_MATRIX = ("exponential", "exponential_slopes", "stationary", "deviation")


def _matrix_clause(name: str, symbol: Box) -> Paragraph:
    matrix, (a, b, c, d) = Letter("M"), map(Letter, "abcd")
    whole = call(symbol, matrix)
    if name == "exponential":
        return say("{} is the matrix exponential", symbol)
    if name == "exponential_slopes":
        entry = indexed(call(Word("expm"), matrix), a, b)
        return say("{} is the derivative of {} by {}", indexed(whole, a, b, c, d), entry, indexed(matrix, c, d))
    if name == "stationary":
        return say("{} is the stationary distribution of the chain with the matrix {}", whole, matrix)
    inverse = row(Letter("I"), MINUS, matrix)
    return say("{} is the group inverse of {} (of minus a generator)", whole, inverse)


def _function_clause(name: str, symbol: Box) -> Paragraph | None:
    a, x = Letter("a"), Letter("X")

    def beyond(moment: Box, value: Box, relation: str, bound: Box) -> Box:
        given = Fenced(row(value, GIVEN, x, Operator(relation), bound), "[]")
        return row(call(symbol, a), EQUALS, moment, given)

    meanings = {
        "digamma": "the digamma function",
        "normal_cdf": "the standard normal distribution function",
        "normal_pdf": "the standard normal density",
        "besseli": "the modified Bessel function of the first kind",
    }
    if name in _OF_A_MATRIX:
        return _matrix_clause(name, symbol)
    if name in meanings:
        return say("{} is " + meanings[name], symbol)
    if name == "normal_excess":
        return say("{} for a standard normal {}", beyond(Glyph("𝔼"), row(x, MINUS, a), ">", a), x)
    if name == "normal_tail_variance":
        return say("{} for a standard normal {}", beyond(Word("Var"), x, ">", a), x)
    if name in ("normal_mean_between", "normal_variance_between"):
        b, moment = Letter("b"), Glyph("𝔼") if name == "normal_mean_between" else Word("Var")
        given = Fenced(row(x, GIVEN, a, Operator("<"), x, Operator("<"), b), "[]")
        return say("{} for a standard normal {}", row(call(symbol, a, b), EQUALS, moment, given), x)
    if name == "ranked":
        return say("{} is the value at position {} of the rest, once they are sorted", call(symbol, a, Glyph("…")), a)
    if name == "exponential_head_mean":
        return say("{} for an exponential {} of rate {}", beyond(Glyph("𝔼"), x, "<", ONE), x, a)
    return None
