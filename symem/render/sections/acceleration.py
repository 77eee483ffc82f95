"""The section on the moves of a coupled normal posterior that the default fit makes before each M-step."""

from __future__ import annotations

from collections.abc import Iterator

from ...derive.stage import Acceleration
from ..document import Block, display, heading, line, names, say
from ..formulas.boxes import (
    MINUS,
    PLUS,
    THIN,
    Box,
    Fenced,
    Glyph,
    Word,
    call,
    indexed,
    inverted,
    row,
    times,
    transposed,
)
from .theory import Theory

_SCALES = {"one": "a number for {}", "each": "a number for each entry of {}", "matrix": "a matrix for {}"}


def acceleration_section(theory: Theory, acceleration: Acceleration) -> Iterator[Block]:
    """It is written in the whole arrays of the E-step."""
    writer = theory.writer
    symbols, stacks = writer.symbols, {stack.var: stack.members for stack in writer.derivation.stacks}
    mean, covariance, precision, shift = (symbols.array(var).symbol for var in acceleration.wholes)
    yield heading(1, "Two faster moves" if acceleration.coefficients and acceleration.scaled else "A faster move")
    yield say(
        "Plain EM can be slow here. Unless acceleration is turned off, the posterior is moved between the E-step and "
        "the M-step, which stays as it is. A move maximises the lower bound over something, so it cannot go downhill."
    )
    if acceleration.coefficients:
        listed = names(symbols.user(one.name) for var in acceleration.coefficients for one in stacks.get(var, (var,)))
        slope, own, link, step = (symbols.invent(letters) for letters in ("gGs", "CDH", "BFK", "δΔε"))
        yield say(
            "The log joint is quadratic in {} together with the latents. Let {} be its gradient in those parameters "
            "where the latents are 0, {} minus its Hessian in them, and {} minus its mixed derivatives. Generalised "
            "least squares changes them by {}, and the latents follow:",
            *(listed, slope, own, link, step),
        )
        schur = Fenced(row(own, MINUS, times(transposed(link), covariance, link)))
        yield display(
            line(step, "=", times(inverted(schur), Fenced(row(slope, MINUS, times(transposed(link), mean))))),
            line(shift, "←", row(shift, MINUS, times(link, step))),
            line(mean, "←", times(covariance, shift)),
        )
    if acceleration.scaled:
        scale, rest = symbols.invent("AWT"), symbols.invent("RMN")
        kinds = names(say(_SCALES[kind], symbols.user(var.name)) for var, kind in acceleration.scaled.items())
        yield say(
            "A latent that is normal about 0 can be rescaled together with its spread, and the model stays the same. "
            "This is parameter expansion. Let {} hold {}, and let {} be {} without the priors of those latents. Then",
            *(scale, kinds, rest, precision),
        )
        second = Fenced(row(covariance, PLUS, times(mean, transposed(mean))))
        spread = call(Word("tr"), times(rest, scale, second, transposed(scale)))
        aim: Box = Fenced(row(times(Glyph("2"), transposed(shift), scale, mean), MINUS, spread), "[]")
        yield display(
            line(scale, "=", row(indexed(Word("arg max"), scale), THIN, aim)),
            line(mean, "←", times(scale, mean)),
            line(covariance, "←", times(scale, covariance, transposed(scale))),
        )
        yield say("The first line is quadratic in {}, so it is one linear solve.", scale)
