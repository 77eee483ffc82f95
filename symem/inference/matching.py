"""Solving for the parameters at which one expression equals another, whatever the data.

If a + b (1 − z) at new parameters is to equal a + b z at the old ones, then a′ = a + b and b′ = −b. The coefficients of
each product of data are equated, and the equations are solved one unknown at a time. One that cannot be met is passed
over, so a solution is only a candidate, which the caller checks by the likelihood.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from sympy import Add, Dummy, Expr, Mul, S, Symbol, cancel, expand, lambdify

from ..algebra.nodes import Level, Ref, Total, Var, addends, parts_of
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays

Axis = tuple[str, int]  # a dim, and how many earlier axes of the same array have it


@dataclass(frozen=True)
class _Entries:
    """The entries of a parameter that one reference reads: a position on each axis, or None for any."""

    var: Var
    at: tuple[int | str | None, ...]

    def index(self, layout: Layout) -> tuple[int | slice, ...]:
        """Into an array with a leading axis of starts."""
        places = (
            layout.levels[dim].index(at) if isinstance(at, str) else slice(None) if at is None else at
            for dim, at in zip(self.var.dims, self.at, strict=True)
        )
        return (slice(None), *places)

    @property
    def axes(self) -> list[Axis]:
        dims = [dim for dim, at in zip(self.var.dims, self.at, strict=True) if at is None]
        return [(dim, dims[:n].count(dim)) for n, dim in enumerate(dims)]


class Matching:
    """Equations between old and new parameters. Those that are `held` keep their values."""

    def __init__(self, held: Collection[str] = ()) -> None:
        self._held = held
        self._symbols: dict[_Entries, Symbol] = {}
        self._primed: dict[Symbol, Symbol] = {}  # the unknown new value of each old one
        self._equations: list[Expr] = []

    def symbolic(self, expr: Expr) -> Expr:
        """With a symbol for each reference to a parameter, and each sum replaced by its general term."""
        refs = (part for part in parts_of(expr) if isinstance(part, Ref) and part.var.role == "param")
        return S(expr.xreplace({ref: self._symbol(ref) for ref in refs})).replace(Total, lambda term, *_: term)

    def equate(self, new: Expr, old: Expr) -> None:
        """Ask that `new` at the new parameters be `old` at the old ones. Both come from `symbolic`."""
        self._equations += self._matched(S(new).xreplace(self._primed), S(old))

    def solved(self) -> Substitution:
        unprimed = {new: old for old, new in self._primed.items()}
        equations = list(dict.fromkeys(self._equations))
        found: dict[Symbol, Expr] = {}
        while equations:
            equations.sort(key=lambda equation: len(equation.free_symbols & unprimed.keys()))
            equation = equations.pop(0)
            for unknown in (new for new in unprimed if new in equation.free_symbols):
                slope = equation.diff(unknown)
                if not slope.has(unknown):
                    root = {unknown: cancel(-equation.xreplace({unknown: S.Zero}) / slope)}
                    found = {new: S(value.xreplace(root)) for new, value in found.items()} | root
                    equations = [_numerator(e.xreplace(root)) if e.has(unknown) else e for e in equations]
                    break
        values = {unprimed[new]: cancel(value.xreplace(unprimed)) for new, value in found.items()}
        entries = {symbol: entries for entries, symbol in self._symbols.items()}
        return Substitution({old: value for old, value in values.items() if value != old}, entries)

    def _symbol(self, ref: Ref) -> Symbol:
        at = tuple(int(p) if p.is_Integer else p.label if isinstance(p, Level) else None for p in ref.positions)
        entries = _Entries(ref.var, at)
        if entries not in self._symbols:
            self._symbols[entries] = symbol = Dummy()
            if ref.var.name not in self._held:
                self._primed[symbol] = Dummy()
        return self._symbols[entries]

    def _matched(self, new: Expr, old: Expr) -> Iterator[Expr]:
        """Polynomials in the parameters that must be 0. A function of them must meet the same function on each side."""
        params = {*self._symbols.values(), *self._primed.values()}
        unprimed = {after: before for before, after in self._primed.items()}
        names = {part: Dummy() for part in _atoms(old) if part not in params}
        for part in _atoms(new):
            if part in params or part in names:
                continue
            if part.free_symbols.isdisjoint(params):
                names[part] = Dummy()
                continue
            alike = [other for other in _atoms(old) if other.func == part.func and len(other.args) == len(part.args)]
            if not alike:
                return
            partner = next((other for other in alike if other == part.xreplace(unprimed)), alike[0])
            for inner in zip(part.args, partner.args, strict=True):
                yield from self._matched(*inner)
            names[part] = names[partner]
        coefficients = defaultdict(list)
        for term in addends(_numerator(S(new.xreplace(names)) - old.xreplace(names))):
            factors = Mul.make_args(term)
            data = Mul(*(factor for factor in factors if not factor.free_symbols <= params))
            coefficients[data].append(term / data)
        yield from (Add(*terms) for terms in coefficients.values())


@dataclass(frozen=True)
class Substitution:
    """New values of some entries, as formulas in the old ones."""

    values: dict[Symbol, Expr]
    entries: dict[Symbol, _Entries]

    def applied(self, layout: Layout, theta: Arrays) -> Arrays:
        """Axes of one dim are lined up. An entry is left alone if its formula varies along an axis that it lacks."""
        moved = dict(theta)
        for symbol, formula in self.values.items():
            target, sources = self.entries[symbol], sorted(formula.free_symbols, key=str)
            arrays = [_along(target.axes, self.entries[source], layout, theta) for source in sources]
            if all(array is not None for array in arrays):
                value = moved[target.var.name] = moved[target.var.name].copy()
                value[target.index(layout)] = lambdify(sources, formula, [])(*arrays)
        return moved


def _along(axes: list[Axis], entries: _Entries, layout: Layout, theta: Arrays) -> Array | None:
    """[S, *axes], with length 1 where the entries lack an axis."""
    value, own = theta[entries.var.name][entries.index(layout)], entries.axes
    sizes = dict(zip(own, value.shape[1:], strict=True))
    if any(size > 1 for axis, size in sizes.items() if axis not in axes):
        return None
    order = sorted(range(len(own)), key=lambda n: axes.index(own[n]) if own[n] in axes else -1)
    return value.transpose(0, *(n + 1 for n in order)).reshape(len(value), *(sizes.get(axis, 1) for axis in axes))


def _numerator(expr: Expr) -> Expr:
    return expand(S(expr).as_numer_denom()[0])


def _atoms(expr: Expr) -> Iterable[Expr]:
    """The parts in which an expression is a rational function."""
    if isinstance(expr, Add | Mul) or (expr.is_Pow and expr.exp.is_Integer):
        return dict.fromkeys(atom for arg in expr.args for atom in _atoms(arg))
    return () if expr.is_Number else (expr,)
