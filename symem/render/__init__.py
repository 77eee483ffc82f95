"""A `Derivation` as a reader sees it.

`outline` lays out one document of prose and formulas, which `pages` prints as text, LaTeX or Markdown. The `writer`
turns each expression into `boxes`, once `rewriting` has made it readable. `text` and `latex` are the two notations.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

import sympy

from ..derive.derivation import Derivation, Update
from ..derive.stage import Stage
from .document import Block, Display
from .export import exported
from .formulas.latex import Latex
from .formulas.text import spell
from .formulas.writer import Writer
from .pages import as_latex, as_markdown, as_text, display_text, formula_latex
from .sections.e_step import stage_blocks
from .sections.m_step import UpdatePrinter, update_printers
from .sections.notes import notes
from .sections.outline import outline
from .sections.theory import Theory

__all__ = ["equation", "formula_text", "render", "stage_text", "update_text", "variable_text"]

_DOCSTRING_COLUMNS = 100


def render(derivation: Derivation, format: str = "text", standalone: bool = False, proof: bool = False) -> str:
    """The derivation as text, latex, markdown or json. `standalone` makes a whole LaTeX document."""
    theory = Theory(Writer(derivation))
    if format == "json":
        return json.dumps(_record(theory, proof), indent=2) + "\n"
    blocks = list(outline(theory, proof))
    if format == "latex":
        return as_latex(blocks, standalone)
    return {"text": as_text, "markdown": as_markdown}[format](blocks)


def equation(derivation: Derivation, param: str) -> sympy.Eq:
    """A parameter's update, or else the equation that its update solves."""
    return exported(Writer(derivation), derivation.updates[param], derivation.model.variables[param])


def update_text(derivation: Derivation, update: Update) -> str:
    """One update as plain text. It holds the user's levels, so it must be escaped before it stands in code."""
    theory = Theory(Writer(derivation))
    if update.rule == "newton" and not derivation.stacks:  # its Hessian is not shown, and is slow to rewrite
        update = replace(update, hessian=tuple((sympy.S.Zero,) * len(line) for line in update.hessian))
    shown = theory.writer.equations.update(update)
    blocks = [block for part in (shown, *shown.profiled) for block in UpdatePrinter(theory, part).summary()]
    return _plain([*blocks, *notes(theory.writer)])


def stage_text(derivation: Derivation, stage: Stage) -> str:
    """One stage of the E-step as plain text, which must be escaped in the same way."""
    return _plain(stage_blocks(Theory(Writer(derivation)), stage)[0])


def variable_text(derivation: Derivation, name: str) -> str:
    """A parameter's update, or the stages that find a hidden variable's posterior. It is empty for anything else."""
    theory = Theory(Writer(derivation))
    own = (printer for printer in update_printers(theory) if any(var.name == name for var in printer.params))
    if blocks := [block for printer in own for block in printer.summary()]:
        return _plain([*blocks, *notes(theory.writer)])
    stages = (stage for stage in derivation.stages if any(var.name == name for var in stage.latents))
    return _plain(block for stage in stages for block in stage_blocks(theory, stage)[0])


def formula_text(derivation: Derivation, expr: sympy.Expr) -> str:
    """One of a derivation's expressions as a line of plain text, which must be escaped in the same way."""
    return spell(Writer(derivation).write(expr))


def _plain(blocks: Iterable[Block]) -> str:
    return as_text(blocks, _DOCSTRING_COLUMNS).rstrip()


def _record(theory: Theory, proof: bool) -> dict[str, object]:
    derivation = theory.writer.derivation
    whole = as_latex(list(outline(theory, proof)), standalone=False)
    updates = []
    for printer in update_printers(theory):
        result = Display(tuple(printer.result()))
        formulas = {"latex": formula_latex(result, Latex()), "text": display_text(result, _DOCSTRING_COLUMNS)}
        updates += [{"param": var.name, "method": printer.update.method, **formulas} for var in printer.params]
    return {
        "model": derivation.model.schema.name,
        "e_step": [
            {"latents": [var.name for var in stage.latents], "method": stage.method} for stage in derivation.stages
        ],
        "updates": updates,
        "fixed": [var.name for var in derivation.held],
        "latex": whole,
    }
