"""The derivation as it is printed: the equations that a script runs, with their symbols and their text."""

from __future__ import annotations

from collections.abc import Iterable

from sympy import Expr, S

from ...algebra.nodes import Var, replace_entries, variables
from ...derive import Derivation
from ...derive.derivation import Update
from ...derive.stage import Definition
from ...render.document import Display, Line
from ...render.formulas.text import spell
from ...render.formulas.writer import Writer, finite
from ...render.pages import display_text
from ...render.sections.m_step import UpdatePrinter
from ...render.sections.stage import StagePrinter
from ...render.sections.theory import Theory
from .names import spelt

_UNBROKEN = 10_000  # columns


class _Stage(StagePrinter):
    def text_of(self, equation: Definition) -> str:
        """An equation as it is printed. Of one that is written out where it is read, only its densities are."""
        if equation.target.var in self._shown:
            return _text(self._lines(equation))
        if equation.densities is None or not self.by_name:
            return ""
        return f"the log of {spell(self.write(self.product(equation.densities)))}, up to a constant"


class Printed:
    """`steps` are the updates. `named` defines the design vectors and moments that they and `expression` bring in."""

    def __init__(self, derivation: Derivation) -> None:
        self._writer = Writer(derivation)
        self._theory = Theory(self._writer)
        self._stages = {
            equation.target.var: printer
            for printer in (_Stage(self._theory, stage) for stage in derivation.stages)
            for equation in printer.stage.equations
        }
        self.steps, self.named = self._writer.equations.steps, self._writer.equations.named

    def expression(self, expr: Expr) -> Expr:
        """An expression of the derivation in its printed form, with every row counted once."""
        return unweighted(self._writer.equations.expression(expr))

    def name(self, var: Var) -> str:
        """An array's printed symbol in ASCII, or the derivation's own name for one that has none."""
        array = self._writer.symbols.arrays.get(var)
        return var.name if array is None or array.old else "log_" * array.logged + spelt(array.symbol)

    def definition(self, definition: Definition) -> str:
        """An equation of the E-step, or the definition of a named array."""
        var, writer = definition.target.var, self._writer
        if var in self._stages:
            return self._stages[var].text_of(definition)
        sides = [definition.target, writer.readable(finite(definition.value))]
        return " = ".join(map(spell, writer.shaped(definition.target, sides)))

    def update(self, update: Update) -> str:
        """The update's formula, or the equations that it solves."""
        return _text(UpdatePrinter(self._theory, update).result())


def unweighted(expr: Expr) -> Expr:
    return replace_entries(expr, {var: lambda *_: S.One for var in variables(expr) if var.role == "weight"})


def _text(lines: Iterable[Line]) -> str:
    return ";  ".join(" ".join(display_text(Display((line,)), _UNBROKEN).split()) for line in lines)
