"""A whole M-step as one set of formulas, where every update is one in the sweep's statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from sympy import Expr, S

from ..algebra.nodes import Less, Select, Var, fresh, replace_entries, total, variables
from ..derive.derivation import Derivation
from ..derive.stage import Definition
from ..runtime.data.dataset import can_be_renumbered
from ..runtime.domains.registry import DOMAINS
from .passes import Output
from .updates import LoweredUpdate


def is_closed(derivation: Derivation, updates: Sequence[LoweredUpdate]) -> bool:
    """Whether the parameters are all that an iteration hands on, and formulas that read no plate give them."""
    is_plain = not (derivation.carried or derivation.stacks) and can_be_renumbered(derivation.model.schema)
    formulas = [item.block.rule == "formula" and not (item.block.late or item.update.bound) for item in updates]
    return is_plain and bool(formulas) and all(formulas)


def closed_m_step(updates: Sequence[LoweredUpdate]) -> tuple[list[Output], dict[Var, Definition]]:
    """Each parameter's new value, and then without its shifts each that has any; and the arrays that those read."""
    new: dict[str, Var] = {}
    definitions: dict[Var, Definition] = {}
    outputs: list[Output] = []
    unshifted: list[Output] = []

    def entry(var: Var, is_shifted: bool, *positions: Expr) -> Expr:
        value = new[var.name].at(*positions) if var.name in new else None
        if var.role == "param":
            return var.at(*positions) if value is None else value
        return value - Var(var.name, "param", var.dims).at(*positions) if is_shifted and value is not None else S.Zero

    for item in updates:
        ((formula, axes),), target = item.outputs, item.update.entries[0].var
        read = [var for var in variables(S(formula)) if var.role in ("param", "shift")]
        value, plain = (replace_entries(S(formula), {v: partial(entry, v, way) for v in read}) for way in (True, False))
        if item.update.rule == "simplex":
            other = fresh(axes[-1].dim)
            value /= total(value.xreplace({axes[-1]: other}), other)
        elif not (domain := DOMAINS[target.domain]).rank:  # as `project` does, or rounding could take it outside
            value = Select(Less(value, domain.low), domain.low, value) if math.isfinite(domain.low) else value
            value = Select(Less(domain.high, value), domain.high, value) if math.isfinite(domain.high) else value
        new[target.name] = var = Var(f"new {target.name}", "posterior", target.dims)
        definitions[var] = Definition(var.at(*axes), value)
        outputs.append((var.at(*axes), axes))
        unshifted += [(plain, axes)] * bool(item.block.shifted)
    return [*outputs, *unshifted], definitions
