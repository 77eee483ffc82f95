"""Expressions as boxes: sums, products and matrix products. What they are made of is written by `atoms`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from sympy import Expr, Mul, Rational, S, exp

from ..algebra.logs import IMPOSSIBLE
from ..algebra.nodes import First, Index, Indicator, Largest, Not, Ref, Same, Total, free_indices, parts_of
from ..derive.derivation import Derivation
from .atoms import Atoms, Axes
from .boxes import (
    ONE,
    THIN,
    Binding,
    Box,
    Fenced,
    Fraction,
    Glyph,
    Operator,
    Row,
    Script,
    Series,
    Word,
    added,
    binding_of,
    call,
    enclosed,
    joined,
    listed,
    raised,
    row,
    times,
    transposed,
)
from .contraction import Link, NoMatrixForm, contract
from .glossary import Glossary
from .ordering import Order, oriented
from .rewriting import Each, readable
from .symbols import Letters, Symbols


class Writer:
    """Writes the expressions of one derivation."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.schema = derivation, derivation.model.schema
        self.symbols = Symbols(derivation)
        self.glossary = Glossary(self.symbols)
        self.order = Order(list(self.schema.variables))
        self.atoms = Atoms(self.symbols, self.glossary, self.form)

    def write(self, expr: Expr, letters: Letters | None = None) -> Box:
        """One expression, with all its free indices showing."""
        return self.sides(None, [expr], letters)[0]

    def equation(self, target: Ref, *values: Expr, letters: Letters | None = None) -> list[Box]:
        """An entry and expressions at its indices, as vectors or matrices if all of them can be."""
        return self.sides(target, [target, *values], letters)

    def sides(self, target: Ref | None, exprs: Sequence[Expr], letters: Letters | None = None) -> list[Box]:
        """Expressions in the one shape that suits them all: that of the target's last axes, or of fewer."""
        exprs = [readable(self.glossary.abbreviated(S(expr)), self.symbols) for expr in exprs]
        shown = self.atoms.positions(target) if isinstance(target, Ref) else ()
        free = [part for expr in exprs for part in parts_of(expr) if part in free_indices(expr)]
        vector = tuple(itertools.takewhile(self._is_vector_axis, shown[::-1]))[:2][::-1]
        for axes in (vector[n:] for n in range(len(vector))):
            try:
                known = self.symbols.letters((i for i in (*shown, *free) if self._shows(i, axes)), letters)
                return [self.form(expr, known, axes) for expr in exprs]
            except NoMatrixForm:
                continue
        known = self.symbols.letters((index for index in (*shown, *free) if self._shows(index, ())), letters)
        return [self.form(expr, known, ()) for expr in exprs]

    def readable(self, expr: Expr) -> Expr:
        return readable(expr, self.symbols)

    def finite(self, expr: Expr) -> Expr:
        """Without the terms that only rule out impossible values."""
        return expr.xreplace({IMPOSSIBLE: S.Zero})

    def condition(self, condition: Expr, letters: Letters) -> Box:
        return self.atoms.condition(self.readable(condition), letters)

    def remark(self, word: str, condition: Expr, letters: Letters) -> Box:
        """`if x > 0`, to stand beside a formula."""
        return row(Word(word), Operator(""), self.condition(condition, letters))

    def _shows(self, position: Expr, axes: Axes) -> bool:
        return isinstance(position, Index) and position not in axes

    def _is_vector_axis(self, position: Expr) -> bool:
        return isinstance(position, Index) and position.dim in self.symbols.vector_dims

    def form(self, expr: Expr, letters: Letters, axes: Axes = ()) -> Box:
        """A readable expression, as a number or as the vector or matrix along `axes`."""
        if expr == 0:
            return Glyph("0")
        if expr.is_Add:
            return added(self._signed(term, letters, axes) for term in self.order.terms(expr))
        if expr.is_Mul or expr.is_Number or isinstance(expr, Total | Each | Largest) or _is_reciprocal(expr):
            return added([self._signed(expr, letters, axes)])
        if expr.is_Pow and expr.base.is_Add and not axes:
            (expr,), sign = oriented([expr], S.One)
            return added([(sign < 0, self.atoms.form(expr, letters, axes))])
        return self.atoms.form(expr, letters, axes)

    def _signed(self, term: Expr, letters: Letters, axes: Axes) -> tuple[bool, Box]:
        coefficient, body = term.as_coeff_Mul()
        if isinstance(body, Total | Each | Largest) and abs(coefficient) == 1:
            negative, box = self._series(body, letters, axes, coefficient < 0)
            return negative, box
        factors, coefficient = oriented([f for f in Mul.make_args(body) if f != 1], coefficient)
        return bool(coefficient < 0), self._product(abs(coefficient), factors, letters, axes, ())

    def _series(self, series: Expr, letters: Letters, axes: Axes, negative: bool) -> tuple[bool, Box]:
        """A sum, with as many of its vector axes as possible absorbed into matrix products."""
        body, indices = series.opened()
        sign = S.NegativeOne if negative else S.One
        factors, sign = (
            oriented([f for f in Mul.make_args(body) if f != 1], sign) if not body.is_Add else ([body], sign)
        )
        vector = [index for index in indices if self._is_vector_axis(index)] if isinstance(series, Total) else []
        choices = [c for size in range(min(len(vector), 6), 0, -1) for c in itertools.combinations(vector, size)]
        for absorbed in choices[:64]:
            try:
                shown = [index for index in indices if index not in absorbed]
                return bool(sign < 0), self._ranged(series, factors, shown, letters, axes, absorbed)
            except NoMatrixForm:
                continue
        return bool(sign < 0), self._ranged(series, factors, list(indices), letters, axes, ())

    def _ranged(
        self, series: Expr, factors: list[Expr], indices: list[Index], letters: Letters, axes: Axes, absorbed: Axes
    ) -> Box:
        plates = self.schema.plates
        indices = sorted(indices, key=lambda index: -plates.index(index.dim) - 1 if index.dim in plates else 0)
        letters, signs = self.symbols.letters(indices, letters), []
        for n, index in enumerate(indices):
            hidden = {*indices[n + 1 :], *absorbed, *axes}
            limits = [f for f in factors if self._restricts(f, index) and free_indices(f).isdisjoint(hidden)]
            factors = [factor for factor in factors if factor not in limits]
            if First(index) in limits and self.schema.by is None:
                letters = letters | {index: ONE}
                factors += [limit for limit in limits if limit != First(index)]
            else:
                signs.append(self._sign(series, index, limits, letters))
        if not factors and len(signs) == 1 and isinstance(signs[0], Series) and isinstance(series, Total):
            members = [
                signs[0].range,
                *([Glyph(":"), THIN, listed(signs[0].conditions)] if signs[0].conditions else []),
            ]
            return row(Glyph("#"), Fenced(row(*members), "{}"))
        body = self._product(S.One, factors, letters, axes, absorbed)
        return Row((*joined([*signs, enclosed(body, Binding.SERIES)], THIN),), Binding.SERIES) if signs else body

    def _restricts(self, factor: Expr, index: Index) -> bool:
        on_data = isinstance(factor, Indicator) and index.dim in self.schema.plates and index in free_indices(factor)
        return on_data and self.atoms.as_number(factor) is None

    def _sign(self, series: Expr, index: Index, limits: list[Expr], letters: Letters) -> Box:
        if isinstance(series, Largest):
            return Script(Word("max"), (letters[index],))
        start = [limit for limit in limits if limit in (First(index), Not(First(index)))]
        others = sorted((limit for limit in limits if limit not in start), key=self.order.factor)
        over = self.atoms.condition(start[0], letters) if start else letters[index]
        conditions = tuple(self.atoms.condition(limit, letters) for limit in others)
        return Series("Σ" if isinstance(series, Total) else "Π", over, conditions)

    def _product(self, coefficient: Expr, factors: list[Expr], letters: Letters, axes: Axes, absorbed: Axes) -> Box:
        """coefficient × Σ_absorbed Π factors, as a fraction or with one in front."""
        active = {*axes, *absorbed}
        shaped = [factor for factor in factors if not free_indices(factor).isdisjoint(active)]
        scalars = sorted((factor for factor in factors if factor not in shaped), key=self.order.factor)
        above = [factor for factor in scalars if not _is_reciprocal(factor)]
        below = [factor.base**-factor.exp for factor in scalars if _is_reciprocal(factor)]
        matrices = self._matrices(shaped, letters, axes, absorbed) if active else []
        numerator, denominator = (
            (coefficient.p, coefficient.q) if isinstance(coefficient, Rational) else (coefficient, 1)
        )
        sums = [factor for factor in above if isinstance(factor, Total | Each)]
        top = [self.form(factor, letters) for factor in above]
        top = top[: len(top) - len(sums)] + matrices + top[len(top) - len(sums) :] if not axes else top + matrices
        bottom = _scaled(denominator, [self.form(factor, letters) for factor in below])
        if denominator == 1 and not below:
            return _scaled(numerator, top)
        long = bool(sums or absorbed) or any(binding_of(box) == Binding.SERIES for box in matrices)
        halved = not below and any(
            not isinstance(factor, Ref) and factor.has(Ref) and not factor.is_Pow for factor in above
        )
        if top and (long or halved) and not any(factor.has(Total) for factor in below):
            return times(Fraction(number(numerator), bottom), *top)
        return Fraction(_scaled(numerator, top), bottom)

    def _matrices(self, factors: list[Expr], letters: Letters, axes: Axes, absorbed: Axes) -> list[Box]:
        if len(factors) == 1 and len(absorbed) == 1 and not axes and _is_diagonal(factors[0], absorbed[0]):
            return [call(Word("tr"), self.atoms.whole_diagonal(factors[0], letters))]
        contraction = contract(factors, axes, absorbed, self.order.vector)
        numbers = [self._inner(links, letters) for links in contraction.inner]
        numbers += [call(Word("tr"), self._chain(links, letters)) for links in contraction.traces]
        if len(numbers) + bool(axes) > 1:
            numbers = [enclosed(number) for number in numbers]
        return numbers + ([self._chain(contraction.main, letters)] if axes else [])

    def _inner(self, links: list[Link], letters: Letters) -> Box:
        if len(links) == 2 and links[0].factor == links[1].factor:
            return raised(Fenced(self._link(links[1], letters), "‖‖"), Glyph("2"))
        return self._chain(links, letters)

    def _chain(self, links: Iterable[Link], letters: Letters) -> Box:
        links = list(links)
        shown = [link for link in links if not (isinstance(link.factor, Same) and link.rows and link.columns)]
        boxes = [self._link(link, letters) for link in shown or links[:1]]
        if len(boxes) > 1:
            boxes = [enclosed(box, Binding.CALL) for box in boxes[:-1]] + boxes[-1:]
        return times(*boxes, tight=True)

    def _link(self, link: Link, letters: Letters) -> Box:
        axes = tuple(dict.fromkeys(index for index in (link.rows, link.columns) if index is not None))
        if link.rows == link.columns:
            base, power = link.factor.as_base_exp() if not isinstance(link.factor, exp) else (link.factor, S.One)
            diagonal = call(Word("diag"), self.form(base, letters, axes))
            return diagonal if power == 1 else raised(diagonal, self.atoms.exponent(power, letters))
        if link.factor.is_Pow:
            raise NoMatrixForm
        box = self.form(link.factor, letters, axes)
        return transposed(box) if link.rows is None else box


def _is_reciprocal(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)


def _is_diagonal(factor: Expr, index: Index) -> bool:
    return isinstance(factor, Ref) and factor.positions.count(index) == 2


def number(value: Expr | int) -> Box:
    text = str(value) if S(value).is_Integer else f"{float(value):.15g}"
    mantissa, _, power = text.partition("e")
    if not power:
        return Glyph(text)
    ten = raised(Glyph("10"), Glyph(str(int(power)).replace("-", "−")))
    return ten if mantissa == "1" else Row((Glyph(mantissa), Operator("×"), ten), Binding.PRODUCT)


def _scaled(scale: Expr | int, factors: list[Box]) -> Box:
    if scale == 1:
        return times(*factors)
    return times(number(scale), *factors, tight=len(factors) == 1)
