"""An update as an equation in plain sympy: `Sum`, `IndexedBase` and `Symbol`, with positions from 0."""

from __future__ import annotations

import sympy
from sympy import Expr, S

from ..algebra import functions
from ..algebra.functions import IMPOSSIBLE
from ..algebra.markov import OfMatrix
from ..algebra.nodes import (
    Binder,
    Both,
    Choose,
    Early,
    First,
    Index,
    Indicator,
    Inverse,
    Less,
    Level,
    LogAbsDet,
    LogDet,
    LogSumExp,
    Matrix,
    Not,
    Previous,
    Ref,
    Same,
    Select,
    Size,
    Total,
    Var,
    free_indices,
    parts_of,
)
from ..algebra.tails import LogMass
from ..derive.derivation import Update
from ..derive.joint.stacking import unstacked
from .formulas.rewriting import plain
from .formulas.symbols import Letters
from .formulas.text import spell
from .formulas.writer import Writer, finite

_FORMULAS = {
    functions.log: sympy.log,
    functions.Polygamma: sympy.polygamma,
    functions.LogGamma: sympy.loggamma,
    functions.Sign: sympy.sign,
    functions.Logistic: lambda x: 1 / (1 + sympy.exp(-x)),
    functions.Softplus: lambda x: sympy.log(1 + sympy.exp(x)),
    functions.LogNormalCdf: lambda x: sympy.log(sympy.erfc(-x / sympy.sqrt(2)) / 2),
    functions.LogNormalBetween: lambda a, b: (
        sympy.log(sympy.erf(b / sympy.sqrt(2)) - sympy.erf(a / sympy.sqrt(2))) - sympy.log(2)
    ),
    functions.LogBesselI: lambda order, x: sympy.log(sympy.besseli(order, x)),
    functions.FallingRoot: lambda a, b, c: (-b - sympy.sqrt(b**2 - 4 * a * c)) / (2 * a),
    Previous: lambda index, lag=1: index - lag,
    Inverse: sympy.Function("inverse"),
    LogDet: sympy.Function("logdet"),
    LogAbsDet: sympy.Function("logabsdet"),
}


def exported(writer: Writer, update: Update, param: Var) -> sympy.Eq:
    """`param = formula`, or else `expression = 0` for the equation that belongs to the parameter."""
    stacks = writer.derivation.stacks
    stack = next((stack for stack in stacks if param in stack.members), None)
    n, entry = next((n, ref) for n, ref in enumerate(update.entries) if ref.var == (stack.var if stack else param))
    sides = (entry, update.value) if update.value is not None else (update.equations[n], S.Zero)
    member = {entry.positions[-1]: S(stack.members.index(param))} if stack else {}
    left, right = (plain(unstacked(finite(side).xreplace(member), stacks), writer.symbols) for side in sides)
    free = [part for part in parts_of(left + right) if part in free_indices(left) | free_indices(right)]
    letters = writer.symbols.letters([*(index for index in entry.positions if index not in member), *free])
    return sympy.Eq(_Export(writer).value(left, letters), _Export(writer).value(right, letters), evaluate=False)


class _Export:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def value(self, expr: Expr, letters: Letters) -> Expr:
        if isinstance(expr, Index):
            return sympy.Symbol(spell(letters[expr]), integer=True)
        if isinstance(expr, Size):
            return self._size(expr.dim)
        if isinstance(expr, Level):
            levels = self._writer.schema.dims[expr.dim].levels
            return S(levels.index(expr.label)) if levels else sympy.Symbol(expr.label, integer=True)
        if isinstance(expr, Ref):
            return self._entry(expr, letters)
        if isinstance(expr, Binder):
            return self._bound(expr, letters)
        if isinstance(expr, Indicator | Select | Choose):
            return self._selection(expr, letters)
        if not expr.args:
            return -sympy.oo if expr == IMPOSSIBLE else expr
        if isinstance(expr, LogMass):
            family, orders, *values = expr.args
            name = "_".join(["log", family.name, "mass", *(f"d{order}" for order in orders)])
            return sympy.Function(name)(*(self.value(value, letters) for value in values))
        if isinstance(expr, functions.LogRising | functions.LogGrowth):
            return self.value(expr.written(), letters)
        own = sympy.Function(expr.runtime) if isinstance(expr, functions.Special | OfMatrix) else expr.func
        return _FORMULAS.get(type(expr), own)(*(self.value(arg, letters) for arg in expr.args))

    def _size(self, dim: str) -> Expr:
        known = self._writer.schema.dims.get(dim)
        if dim.startswith("#") and known and known.size:
            return S(known.size)
        name = "n_" + dim[1:].replace(":", "_") if dim.startswith("#") else dim
        return sympy.Symbol(name, integer=True, positive=True)

    def _entry(self, ref: Ref, letters: Letters) -> Expr:
        array, positions = self._writer.symbols.array(ref.var), self._writer.atoms.positions(ref)
        made_up = ref.var.role in ("posterior", "seen", "label")
        name = spell(array.symbol) if made_up else ref.var.name + "_state" * (ref.var.role == "digits")
        name = name.replace(" ", "_") if array.old else name
        at = [self.value(position, letters) for position in positions]
        if array.binary and at[-1].is_Integer:
            on = sympy.IndexedBase(sympy.Symbol(name))[tuple(at[:-1])]
            return on if at[-1] == 1 else 1 - on
        return sympy.IndexedBase(sympy.Symbol(name))[tuple(at)] if at else sympy.Symbol(name)

    def _bound(self, binder: Binder, letters: Letters) -> Expr:
        body, indices = binder.opened()
        letters = self._writer.symbols.letters(indices, letters)
        value, names = self.value(body, letters), tuple(self.value(index, letters) for index in indices)
        limits = [(name, 0, self._size(index.dim) - 1) for name, index in zip(names, indices, strict=True)]
        if isinstance(binder, Total):
            return sympy.Sum(value, *limits)
        if isinstance(binder, LogSumExp):
            return sympy.log(sympy.Sum(sympy.exp(value), *limits))
        entries = sympy.Lambda(names, value)
        return entries if isinstance(binder, Matrix) else sympy.Function("largest")(entries)

    def _selection(self, expr: Expr, letters: Letters) -> Expr:
        if isinstance(expr, Same):
            return sympy.KroneckerDelta(*(self.value(side, letters) for side in expr.args))
        if isinstance(expr, Early):
            return sympy.Function("first")(*(self.value(arg, letters) for arg in expr.args[1:]))
        if isinstance(expr, First):
            row = self.value(expr.args[0], letters)
            by = self._writer.schema.by
            return sympy.KroneckerDelta(row, 0) if by is None else sympy.Function("first")(row)
        parts = [self.value(arg, letters) for arg in expr.args]
        if isinstance(expr, Not | Both):
            return 1 - parts[0] if isinstance(expr, Not) else sympy.Mul(*parts)
        if isinstance(expr, Select):
            return sympy.Piecewise((parts[1], sympy.Eq(parts[0], 1)), (parts[2], True))
        if isinstance(expr, Choose):
            return sympy.Add(*(sympy.KroneckerDelta(parts[0], n) * option for n, option in enumerate(parts[1:])))
        holds = parts[0] < parts[1] if isinstance(expr, Less) else sympy.Eq(sympy.floor(parts[0]), parts[0])
        return sympy.Piecewise((1, holds), (0, True))
